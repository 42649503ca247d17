//! Creating, destroying and waiting for events.

use crate::boundary::array;
use crate::ol::error::Result;
use crate::ol::event::Event;
use crate::ol::ffi::{Out, non_null};
use crate::ol::handles::Handle;
use crate::ol::session::Session;
use outboard_engine::place::follow;
use std::sync::Arc;

pub(in crate::ol) fn create(
    session: &Session,
    queue_handle: Handle,
    out: Out<'_, Handle>,
) -> Result<()> {
    let (queue, out) = (session.queues.get(queue_handle)?, out.required("Event")?);
    out.write(session.events.add(Arc::new(Event::record(&queue, queue_handle)?)));
    Ok(())
}

pub(in crate::ol) fn destroy(session: &Session, event: Handle) -> Result<()> {
    session.events.remove(event).map(drop)
}

pub(in crate::ol) fn sync(session: &Session, event: Handle) -> Result<()> {
    let event = session.events.get(event)?;
    event.check(|mark| event.device.executor().wait_mark(mark).map(|()| true))?;
    session.live_queues.flush_deferred_frees()
}

/// # Safety
///
/// `events` is null, or has `count` elements.
pub(in crate::ol) unsafe fn follow_all(
    session: &Session,
    queue_handle: Handle,
    events: *const Handle,
    count: usize,
) -> Result<()> {
    let queue = session.queues.get(queue_handle)?;
    non_null(events, "Events")?;
    // SAFETY: the caller's promise.
    let handles = unsafe { array(events, count) }.iter();
    // All handles are looked up first, so that a bad one leaves the queue unchanged.
    let events = handles.map(|&handle| session.events.get(handle)).collect::<Result<Vec<_>>>()?;
    for event in events.iter().filter(|event| event.queue_handle != queue_handle) {
        if let Some(mark) = &event.mark {
            queue.submit(|lease| follow(queue.device, lease, event.device, mark))?;
        }
    }
    Ok(())
}

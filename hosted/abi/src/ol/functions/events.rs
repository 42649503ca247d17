//! Creating, destroying, timing and waiting for events.

use crate::boundary::array;
use crate::objects::error::{Result, refuse};
use crate::objects::event::Event;
use crate::objects::handles::Handle;
use crate::ol::ffi::{Out, event_flags, non_null};
use crate::ol::session::Session;
use std::sync::Arc;

pub(in crate::ol) fn create(
    session: &Session,
    queue_handle: Handle,
    flags: u32,
    out: Out<'_, Handle>,
) -> Result<()> {
    let (queue, out) = (session.queues.get(queue_handle)?, out.required("Event")?);
    if flags & !event_flags::ENABLE_PROFILING != 0 {
        refuse!(InvalidEnumeration, "an event has no flags {flags:#x}");
    }
    out.write(session.events.add(Arc::new(Event::record(&queue, queue_handle, flags != 0)?)));
    Ok(())
}

/// Gives a queue work, and then records an event behind it if the program has a place for one.
pub(in crate::ol) fn after(
    session: &Session,
    queue_handle: Handle,
    out: Out<'_, Handle>,
    work: impl FnOnce() -> Result<()>,
) -> Result<()> {
    let Some(out) = out.optional() else { return work() };
    let Some(queue) = session.queues.get_optional(queue_handle)? else {
        refuse!(InvalidArgument, "EventOut is given, and the queue is null")
    };
    work()?;
    out.write(session.events.add(Arc::new(Event::record(&queue, queue_handle, false)?)));
    Ok(())
}

/// Waits for both events, and gives the milliseconds between them.
pub(in crate::ol) fn elapsed(
    session: &Session,
    start: Handle,
    end: Handle,
    out: Out<'_, f32>,
) -> Result<()> {
    let (start, end) = (session.events.get(start)?, session.events.get(end)?);
    let out = out.required("ElapsedTime")?;
    out.write((start.until(&end, "OL_EVENT_FLAGS_ENABLE_PROFILING")? as f64 / 1e6) as f32);
    Ok(())
}

pub(in crate::ol) fn destroy(session: &Session, event: Handle) -> Result<()> {
    session.events.remove(event).map(drop)
}

pub(in crate::ol) fn sync(session: &Session, event: Handle) -> Result<()> {
    session.events.get(event)?.wait()?;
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
    events.iter().try_for_each(|event| event.hold_back(&queue))
}

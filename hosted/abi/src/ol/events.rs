//! Events: points in a queue's work, which outlive the queue.

use super::error::{Error, Result};
use super::ffi::{self, Out, non_null};
use super::handles::Handle;
use super::info::{Subject, Value, no_such};
use super::queues::Queue;
use super::session::Session;
use crate::boundary::array;
use outboard_core::executor::Mark;
use outboard_engine::Device;
use outboard_engine::place::follow;
use std::sync::{Arc, Weak};

pub(super) struct Event {
    device: &'static Device,
    /// `None` if the queue had no work left.
    mark: Option<Mark>,
    queue_handle: Handle,
    queue: Weak<Queue>,
    /// The index of the queue's last submission before it.
    behind: u64,
}

impl Event {
    /// Asks or waits through `has_passed`, and lets the queue know the answer.
    fn check(&self, has_passed: impl FnOnce(&Mark) -> outboard_core::Result<bool>) -> Result<bool> {
        match (self.mark.as_ref().map_or(Ok(true), has_passed), self.queue.upgrade()) {
            (Ok(true), Some(queue)) => {
                queue.stream().progress().pass(self.behind);
                Ok(true)
            }
            (Err(error), Some(queue)) => Err(queue.blame(error)),
            (passed, _) => passed.map_err(Error::from),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.mark.take().into_iter().for_each(|mark| self.device.executor().release_mark(mark));
    }
}

pub(super) fn create(session: &Session, queue_handle: Handle, out: Out<'_, Handle>) -> Result<()> {
    let (queue, out) = (session.queues.get(queue_handle)?, out.required("Event")?);
    let (device, behind) = (queue.device, queue.stream().submitted());
    let mark = (!queue.stream().progress().has_passed(behind)).then(|| queue.mark()).transpose()?;
    let event = Event { device, mark, queue_handle, queue: Arc::downgrade(&queue), behind };
    out.write(session.events.add(Arc::new(event)));
    Ok(())
}

pub(super) fn destroy(session: &Session, event: Handle) -> Result<()> {
    session.events.remove(event).map(drop)
}

pub(super) fn sync(session: &Session, event: Handle) -> Result<()> {
    let event = session.events.get(event)?;
    event.check(|mark| event.device.executor().wait_mark(mark).map(|()| true))?;
    session.live_queues.end_frees()
}

/// # Safety
///
/// `events` is null, or has `count` elements.
pub(super) unsafe fn follow_all(
    session: &Session,
    queue_handle: Handle,
    events: *const Handle,
    count: usize,
) -> Result<()> {
    let queue = session.queues.get(queue_handle)?;
    non_null(events, "Events")?;
    // SAFETY: the caller's promise.
    let handles = unsafe { array(events, count) }.iter();
    // All are looked up first, so that a refused call holds back nothing.
    let events = handles.map(|&handle| session.events.get(handle)).collect::<Result<Vec<_>>>()?;
    for event in events.iter().filter(|event| event.queue_handle != queue_handle) {
        if let Some(mark) = &event.mark {
            queue.submit(|lease| follow(queue.device, lease, event.device, mark))?;
        }
    }
    Ok(())
}

impl Subject for Arc<Event> {
    fn find(session: &Session, handle: Handle) -> Result<Self> {
        session.events.get(handle)
    }

    fn property(&self, property: u32) -> Result<Value> {
        match property {
            ffi::event::QUEUE => Ok(self.queue_handle.into()),
            ffi::event::IS_COMPLETE => {
                self.check(|mark| self.device.executor().poll_mark(mark)).map(Value::from)
            }
            _ => no_such("an event", property),
        }
    }
}

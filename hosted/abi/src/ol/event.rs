//! An event: a point in a queue's work. It may outlive the queue.

use super::error::{Error, Result};
use super::handles::Handle;
use super::queue::Queue;
use outboard_core::executor::Mark;
use outboard_engine::Device;
use std::sync::{Arc, Weak};

pub(super) struct Event {
    pub(super) device: &'static Device,
    /// `None` if the queue had no work left, and the event is not timed.
    pub(super) mark: Option<Mark>,
    pub(super) is_timed: bool,
    pub(super) queue_handle: Handle,
    queue: Weak<Queue>,
    /// The index of the queue's last submission before the event.
    index: u64,
}

impl Event {
    /// Records an event behind the work that the queue has now.
    pub(super) fn record(queue: &Arc<Queue>, queue_handle: Handle, is_timed: bool) -> Result<Self> {
        let (device, index) = (queue.device, queue.stream().submitted());
        let mark = if is_timed {
            // It is started as work is, so that its time is taken now even on an idle queue.
            let marked = queue.submit(|lease| device.executor().mark(lease, true));
            Some(marked.map_err(|error| queue.with_last_kernel(error))?)
        } else {
            (!queue.stream().progress().has_passed(index)).then(|| queue.mark()).transpose()?
        };
        Ok(Self { device, mark, is_timed, queue_handle, queue: Arc::downgrade(queue), index })
    }

    /// Returns whether the event has completed, by `has_passed`, which polls or waits. If it has,
    /// the queue's progress advances too, which can save the queue a later wait.
    pub(super) fn check(
        &self,
        has_passed: impl FnOnce(&Mark) -> outboard_core::Result<bool>,
    ) -> Result<bool> {
        match (self.mark.as_ref().map_or(Ok(true), has_passed), self.queue.upgrade()) {
            (Ok(true), Some(queue)) => {
                queue.stream().progress().pass(self.index);
                Ok(true)
            }
            (Err(error), Some(queue)) => Err(queue.with_last_kernel(error)),
            (passed, _) => passed.map_err(Error::from),
        }
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.mark.take().into_iter().for_each(|mark| self.device.executor().release_mark(mark));
    }
}

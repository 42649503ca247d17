//! An event: a point in a queue's work. It may outlive the queue.

use super::error::{Error, Result, refuse};
use super::handles::Handle;
use super::queue::Queue;
use outboard_core::executor::Mark;
use outboard_engine::{Device, place};
use std::sync::{Arc, Weak};

pub(crate) struct Event {
    device: &'static Device,
    /// `None` if the queue had no work left, and the event is not timed.
    mark: Option<Mark>,
    is_timed: bool,
    pub(crate) queue_handle: Handle,
    queue: Weak<Queue>,
    /// The index of the queue's last submission before the event.
    index: u64,
}

impl Event {
    /// Records an event behind the work that the queue has now.
    pub(crate) fn record(queue: &Arc<Queue>, queue_handle: Handle, is_timed: bool) -> Result<Self> {
        let (device, index) = (queue.device, queue.stream().submitted());
        let mark = if is_timed {
            // It is started as work is, so that its time is taken now even on an idle queue.
            let marked = queue.submit(|lease| device.executor().mark(lease, true));
            Some(marked.map_err(|error| queue.with_last_kernel(error))?)
        } else {
            (!queue.stream().is_idle()).then(|| queue.mark()).transpose()?
        };
        Ok(Self { device, mark, is_timed, queue_handle, queue: Arc::downgrade(queue), index })
    }

    /// Returns whether the event has completed, by `has_passed`, which polls or waits. If it has,
    /// the queue's progress advances too, which can save the queue a later wait.
    fn check(&self, has_passed: impl FnOnce(&Mark) -> outboard_core::Result<bool>) -> Result<bool> {
        match (self.mark.as_ref().map_or(Ok(true), has_passed), self.queue.upgrade()) {
            (Ok(true), Some(queue)) => {
                queue.stream().progress().pass(self.index);
                Ok(true)
            }
            (Err(error), Some(queue)) => Err(queue.with_last_kernel(error)),
            (passed, _) => passed.map_err(Error::from),
        }
    }

    pub(crate) fn wait(&self) -> Result<()> {
        self.check(|mark| self.device.executor().wait_mark(mark).map(|()| true)).map(drop)
    }

    pub(crate) fn poll(&self) -> Result<bool> {
        self.check(|mark| self.device.executor().poll_mark(mark))
    }

    /// Holds back the queue's later work until the event has completed.
    pub(crate) fn hold_back(&self, queue: &Queue) -> Result<()> {
        match &self.mark {
            Some(mark) if !core::ptr::eq(self.queue.as_ptr(), queue) => {
                Ok(queue.submit(|lease| place::follow(queue.device, lease, self.device, mark))?)
            }
            _ => Ok(()),
        }
    }

    /// Waits for both events, and returns the nanoseconds from this one to `end`. `flag` is the
    /// header's name for the flag that makes an event timed.
    pub(crate) fn until(&self, end: &Self, flag: &str) -> Result<u64> {
        let (Some(from), Some(to), true) = (&self.mark, &end.mark, self.is_timed && end.is_timed)
        else {
            refuse!(InvalidArgument, "both events must be created with {flag}")
        };
        if !core::ptr::eq(self.device, end.device) {
            refuse!(
                InvalidDevice,
                "the events are on {} and {}",
                self.device.uid(),
                end.device.uid()
            );
        }
        Ok(self.device.executor().elapsed(from, to)?)
    }
}

impl Drop for Event {
    fn drop(&mut self) {
        self.mark.take().into_iter().for_each(|mark| self.device.executor().release_mark(mark));
    }
}

//! Every queue of a session that may have work. A queue that the program has destroyed stays here
//! until its work is over.

use super::devices;
use super::error::Result;
use super::queues::Queue;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::internal::WatchedQueues;
use outboard_core::internal::prelude::*;
use parking_lot::RwLock;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct LiveQueues {
    queues: RwLock<Vec<Arc<Queue>>>,
    /// Memory was freed while some had work.
    has_frees: AtomicBool,
}

impl LiveQueues {
    pub(super) fn add(&self, queue: Arc<Queue>) {
        self.queues.write().push(queue);
    }

    /// The list is not locked while the caller works on them.
    fn those(&self, wanted: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        self.queues.read().iter().filter(|queue| wanted(queue)).cloned().collect()
    }

    /// Gives the destroyed queues whose work is over back to their devices.
    pub(super) fn release_destroyed(&self) {
        for queue in self.those(Queue::is_destroyed).iter().filter(|queue| queue.has_ended()) {
            self.queues.write().retain(|other| !Arc::ptr_eq(other, queue));
        }
    }

    /// Whether all their work is known to have completed, without asking a driver.
    #[inline]
    pub(super) fn are_idle(&self) -> bool {
        self.queues.read().iter().all(|queue| queue.stream().is_idle())
    }

    pub(super) fn note_free(&self) {
        self.has_frees.store(true, Relaxed);
    }

    /// If no queue has work, lets the devices take the fences that frees have put off.
    #[inline]
    pub(super) fn end_frees(&self) -> Result<()> {
        if self.has_frees.load(Relaxed) && self.are_idle() {
            self.has_frees.store(false, Relaxed);
            devices::all().try_for_each(|device| device.executor().relieve(WatchedQueues::Idle))?;
        }
        Ok(())
    }

    /// Waits for the work that the queues have now.
    pub(super) fn drain(&self) {
        self.those(|queue| !queue.stream().is_idle()).iter().for_each(|queue| queue.drain());
    }

    /// Waits for every queue and lets go of it, and then reports the first failure.
    pub(super) fn finish(&self) -> Result<()> {
        let queues = core::mem::take(&mut *self.queues.write());
        queues.iter().map(|queue| queue.sync()).fold(Ok(()), Result::and)
    }
}

//! Every queue of a session that may have work. A queue that the program has destroyed stays here
//! until its work is over.

use super::devices;
use super::error::Result;
use super::queue::Queue;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::internal::WatchedQueues;
use outboard_core::internal::prelude::*;
use parking_lot::RwLock;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct LiveQueues {
    queues: RwLock<Vec<Arc<Queue>>>,
    /// Memory was freed while a queue had work.
    has_deferred_frees: AtomicBool,
}

impl LiveQueues {
    pub(super) fn add(&self, queue: Arc<Queue>) {
        self.queues.write().push(queue);
    }

    /// Returns a copy, so that the list is not locked while the caller works on the queues.
    fn matching(&self, wanted: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        self.queues.read().iter().filter(|queue| wanted(queue)).cloned().collect()
    }

    /// Returns each destroyed queue to its device's pool, if its work has completed.
    pub(super) fn release_destroyed(&self) {
        for queue in self.matching(Queue::is_destroyed).iter().filter(|queue| queue.has_ended()) {
            self.queues.write().retain(|other| !Arc::ptr_eq(other, queue));
        }
    }

    /// Whether all their work is known to have completed, without asking a driver.
    #[inline]
    pub(super) fn are_idle(&self) -> bool {
        self.queues.read().iter().all(|queue| queue.stream().is_idle())
    }

    pub(super) fn note_deferred_free(&self) {
        self.has_deferred_frees.store(true, Relaxed);
    }

    /// If frees were deferred and every queue is now idle, lets each device take the fence that
    /// they wait for.
    #[inline]
    pub(super) fn flush_deferred_frees(&self) -> Result<()> {
        if self.has_deferred_frees.load(Relaxed) && self.are_idle() {
            self.has_deferred_frees.store(false, Relaxed);
            devices::all()
                .try_for_each(|device| device.executor().process_frees(WatchedQueues::Idle))?;
        }
        Ok(())
    }

    /// Waits for the work that the queues have now.
    pub(super) fn drain(&self) {
        self.matching(|queue| !queue.stream().is_idle()).iter().for_each(|queue| queue.drain());
    }

    /// Waits for every queue and lets go of it, and then reports the first failure.
    pub(super) fn finish(&self) -> Result<()> {
        let queues = core::mem::take(&mut *self.queues.write());
        queues.iter().map(|queue| queue.sync()).fold(Ok(()), Result::and)
    }
}

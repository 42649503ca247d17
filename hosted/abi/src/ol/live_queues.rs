//! Every queue of a session that may have work. A queue that the program has destroyed stays here
//! until its work is over.

use super::error::Result;
use super::queues::Queue;
use parking_lot::RwLock;
use std::sync::Arc;

#[derive(Default)]
pub(super) struct LiveQueues(RwLock<Vec<Arc<Queue>>>);

impl LiveQueues {
    pub(super) fn add(&self, queue: Arc<Queue>) {
        self.0.write().push(queue);
    }

    /// The list is not locked while the caller works on them.
    fn those(&self, wanted: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        self.0.read().iter().filter(|queue| wanted(queue)).cloned().collect()
    }

    /// Gives the destroyed queues whose work is over back to their devices.
    pub(super) fn release_destroyed(&self) {
        for queue in self.those(Queue::is_destroyed).iter().filter(|queue| queue.has_ended()) {
            self.0.write().retain(|other| !Arc::ptr_eq(other, queue));
        }
    }

    /// Whether all their work is known to have completed, without asking a driver.
    #[inline]
    pub(super) fn are_idle(&self) -> bool {
        self.0.read().iter().all(|queue| queue.is_idle())
    }

    /// Waits for the work that the queues have now.
    pub(super) fn drain(&self) {
        self.those(|queue| !queue.is_idle()).iter().for_each(|queue| queue.drain());
    }

    /// Waits for every queue and lets go of it, and then reports the first failure.
    pub(super) fn finish(&self) -> Result<()> {
        let queues = core::mem::take(&mut *self.0.write());
        queues.iter().map(|queue| queue.sync()).fold(Ok(()), Result::and)
    }
}

//! What the program has let go of while queued work may still need it.
//!
//! A driver's free waits for the device, and programs rely on that. A pooled free does not, so the
//! memory is kept from reuse until every queue has passed the work that it had at the time.

use super::error::Result;
use super::queues::Queue;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use outboard::internal::Device;
use outboard_core::driver::MemoryKind;
use outboard_core::heap::Allocation;
use parking_lot::{Mutex, RwLock};
use smallvec::SmallVec;
use std::collections::VecDeque;
use std::sync::Arc;

/// With more bytes than this held back, an allocation waits for the queues.
const MOST_HELD: u64 = 1 << 30;
/// With fewer bytes than these held back, it asks the queues only once in so many frees: each
/// question to a driver costs as much as ten allocations.
const FEW_FREES: u64 = 256;
const FEW_BYTES: u64 = 32 << 20;

/// Queues, and how much work each had been given.
type Fence = SmallVec<[(Arc<Queue>, u64); 2]>;

struct Freed {
    device: &'static Device,
    allocation: Allocation,
    len: u64,
    fence: Fence,
}

#[derive(Default)]
pub(super) struct Backlog {
    /// Every queue that may have work, the destroyed ones too.
    queues: RwLock<Vec<Arc<Queue>>>,
    /// Oldest first. None is due before an older one, since it waits for all that that one does.
    freed: Mutex<VecDeque<Freed>>,
    held_bytes: AtomicU64,
    /// Frees since the queues were last asked. A count that is lost in a race only delays that.
    unasked: AtomicU64,
}

impl Backlog {
    pub(super) fn watch(&self, queue: Arc<Queue>) {
        self.queues.write().push(queue);
    }

    /// Gives the destroyed queues whose work is over back to their devices.
    pub(super) fn release_queues(&self) {
        let destroyed: Vec<_> =
            self.queues.read().iter().filter(|queue| queue.is_destroyed()).cloned().collect();
        for queue in destroyed.iter().filter(|queue| queue.has_reached(queue.given())) {
            self.queues.write().retain(|other| !Arc::ptr_eq(other, queue));
        }
    }

    /// The queues that may have work. Any device's can use host memory, or a peer's.
    #[inline]
    fn fence(&self) -> Fence {
        let queues = self.queues.read();
        let busy = queues.iter().filter(|queue| !queue.is_past(queue.given()));
        busy.map(|queue| (Arc::clone(queue), queue.given())).collect()
    }

    /// Waits for the work that the queues have now.
    pub(super) fn drain(&self) {
        self.fence().iter().for_each(|(queue, _)| queue.drain());
    }

    /// Frees the user's allocation that starts at `address`, without waiting.
    ///
    /// # Safety
    ///
    /// Nothing but the work that is queued now uses the memory any more.
    #[inline]
    pub(super) unsafe fn free(
        &self,
        device: &'static Device,
        address: u64,
        kind: MemoryKind,
        len: u64,
    ) -> Result<()> {
        let fence = self.fence();
        if fence.is_empty() {
            // SAFETY: the caller's promise, and no work is queued.
            return Ok(unsafe { device.executor().free(address, kind) }?);
        }
        let allocation = device.executor().retire(address, kind)?;
        self.held_bytes.fetch_add(len, Relaxed);
        self.unasked.store(self.unasked.load(Relaxed) + 1, Relaxed);
        self.freed.lock().push_back(Freed { device, allocation, len, fence });
        Ok(())
    }

    /// Lets the freed memory that the queues have passed be used again.
    #[inline]
    pub(super) fn reclaim(&self) -> Result<()> {
        if self.held_bytes.load(Relaxed) == 0 { Ok(()) } else { self.reclaim_down_to(u64::MAX) }
    }

    /// The same before an allocation, waiting if too much is held back.
    #[inline]
    pub(super) fn make_room(&self) -> Result<()> {
        match self.held_bytes.load(Relaxed) {
            0 => Ok(()),
            ..FEW_BYTES if self.unasked.load(Relaxed) < FEW_FREES => Ok(()),
            _ => self.reclaim_down_to(MOST_HELD),
        }
    }

    /// Reclaims what is due, and waits for more while over `most_held` bytes are held back.
    pub(super) fn reclaim_down_to(&self, most_held: u64) -> Result<()> {
        let mut outcome = Ok(());
        self.unasked.store(0, Relaxed);
        loop {
            // The driver is asked with no lock held.
            let oldest = self.freed.lock().front().map(|freed| freed.fence.clone());
            let Some(fence) = oldest else { return outcome };
            for (queue, _) in fence.iter().filter(|(queue, count)| !queue.has_reached(*count)) {
                if self.held_bytes.load(Relaxed) <= most_held {
                    return outcome;
                }
                queue.drain();
            }
            let is_due = |freed: &mut Freed| freed.fence.iter().all(|(queue, n)| queue.is_past(*n));
            while let Some(due) = { self.freed.lock().pop_front_if(is_due) } {
                self.held_bytes.fetch_sub(due.len, Relaxed);
                // SAFETY: the queues have completed all the work that could use it.
                let reclaimed = unsafe { due.device.executor().reclaim(due.allocation) };
                outcome = outcome.and(reclaimed.map_err(Into::into));
            }
        }
    }

    /// Waits for every queue and reclaims everything, and then reports the first failure.
    pub(super) fn finish(&self) -> Result<()> {
        let queues = core::mem::take(&mut *self.queues.write());
        let synced = queues.iter().map(|queue| queue.sync()).reduce(Result::and);
        synced.unwrap_or(Ok(())).and(self.reclaim_down_to(0))
    }
}

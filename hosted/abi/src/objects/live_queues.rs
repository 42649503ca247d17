//! Every queue of one front end that may have work, and the frees that must wait for that work. A
//! queue that the program has destroyed stays here until its work is over.

use super::error::Result;
use super::memory::locate;
use super::queue::Queue;
use core::sync::atomic::Ordering::{Acquire, Relaxed};
use core::sync::atomic::{AtomicBool, fence};
use outboard_core::Error;
use outboard_core::driver::MemoryKind;
use outboard_core::internal::WatchedQueues;
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use parking_lot::RwLock;
use std::sync::Arc;

pub(crate) struct LiveQueues {
    /// The devices that the front end lists.
    devices: Vec<&'static Device>,
    queues: RwLock<Vec<Arc<Queue>>>,
    /// Memory was freed while a queue had work.
    has_deferred_frees: AtomicBool,
}

impl LiveQueues {
    pub(crate) fn new(devices: Vec<&'static Device>) -> Self {
        Self { devices, queues: RwLock::default(), has_deferred_frees: AtomicBool::new(false) }
    }

    /// Makes a queue.
    pub(crate) fn create(&self, device: &'static Device) -> Result<Arc<Queue>> {
        self.release_destroyed();
        let queue = Arc::new(Queue::new(device)?);
        self.queues.write().push(Arc::clone(&queue));
        Ok(queue)
    }

    /// Returns a copy, so that the list is not locked while the caller works on the queues.
    pub(crate) fn matching(&self, wanted: impl Fn(&Queue) -> bool) -> Vec<Arc<Queue>> {
        self.queues.read().iter().filter(|queue| wanted(queue)).cloned().collect()
    }

    /// Returns each destroyed queue to its device's pool, if its work has completed.
    pub(crate) fn release_destroyed(&self) {
        // A call that looked the queue up before it was destroyed may yet give it work. There is none
        // if only the list and this copy of it hold the queue.
        let is_unused = |queue: &&Arc<Queue>| {
            let holders = Arc::strong_count(queue);
            fence(Acquire);
            holders == 2
        };
        let destroyed = self.matching(Queue::is_destroyed);
        for queue in destroyed.iter().filter(is_unused).filter(|queue| queue.has_ended()) {
            self.queues.write().retain(|other| !Arc::ptr_eq(other, queue));
        }
    }

    /// Whether all their work is known to have completed, without asking a driver.
    #[inline]
    fn are_idle(&self) -> bool {
        self.queues.read().iter().all(|queue| queue.stream().is_idle())
    }

    /// Frees an allocation of any kind, once the work that is queued now has completed.
    ///
    /// # Safety
    ///
    /// Nothing but that work uses the memory any more.
    #[inline]
    pub(crate) unsafe fn free(&self, address: u64) -> Result<()> {
        // An address that is in no heap goes to the first device, which refuses it and notifies the
        // tools.
        let anywhere = || Some((*self.devices.first()?, None));
        let (device, found) = locate(self.devices.iter().copied(), address)
            .or_else(anywhere)
            .ok_or(Error::NotAllocated(address))?;
        let (executor, kind) =
            (device.executor(), found.map_or(MemoryKind::Device, |it| it.pool.kind()));
        // SAFETY: the caller's promise, and fences wait for all these queues.
        unsafe {
            if self.are_idle() {
                self.flush_deferred_frees()?;
                executor.free_exposed(address, kind)?;
            } else {
                let is_due = executor.free_fenced(address, kind)?;
                self.has_deferred_frees.store(true, Relaxed);
                if is_due {
                    executor.process_frees(WatchedQueues::Busy)?;
                }
            }
        }
        executor.attach_thread();
        Ok(())
    }

    /// If frees were deferred and every queue is now idle, lets each device take the fence that
    /// they wait for.
    #[inline]
    pub(crate) fn flush_deferred_frees(&self) -> Result<()> {
        if self.has_deferred_frees.load(Relaxed) && self.are_idle() {
            self.has_deferred_frees.store(false, Relaxed);
            self.devices
                .iter()
                .try_for_each(|device| device.executor().process_frees(WatchedQueues::Idle))?;
        }
        Ok(())
    }

    /// Waits for the work that the queues have now.
    pub(crate) fn drain(&self) {
        self.matching(|queue| !queue.stream().is_idle()).iter().for_each(|queue| queue.drain());
    }

    /// Waits for every queue and lets go of it, and then reports the first failure.
    pub(crate) fn finish(&self) -> Result<()> {
        let queues = core::mem::take(&mut *self.queues.write());
        queues.iter().map(|queue| queue.sync()).fold(Ok(()), Result::and)
    }
}

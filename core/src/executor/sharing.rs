//! Shares a device's memory with other processes, and with other libraries in this one.
//!
//! None of them can ask for what our heap has cached. So the *idle trim* gives blocks back to the
//! driver once they have lain unused for a while. In turn, when our own allocation fails because
//! others hold the memory, we wait long enough for their idle trim to run, and try again.

use super::memory::Remedy;
use super::{Executor, Hooks, Ledger, Shell};
use crate::driver::{Failure, MemoryKind};
use crate::heap::{Allocation, Pool, PoolSettings, Request};
use crate::states::DeviceState;
use crate::{Error, Result};

fn device_pools() -> impl Iterator<Item = Pool> {
    Pool::ALL.into_iter().filter(|pool| pool.kind() == MemoryKind::Device)
}

impl<H: Shell> Executor<'_, H> {
    /// An amount of device memory that others will not miss.
    fn negligible_bytes(&self) -> u64 {
        PoolSettings::usual_keep(self.info().memory)
    }

    pub(super) fn cache_to_keep(&self) -> u64 {
        self.shell.tuning().cache_keep.unwrap_or(self.negligible_bytes())
    }

    /// Called after the heap got a block. Reports the device's free memory to the heap, and starts
    /// the idle trim once the heap holds more than it may keep unused.
    pub(super) fn note_growth(&self) {
        let ((in_use, spare), wants_report) =
            self.with(|Ledger { heap, .. }| (heap.held(Pool::Device), heap.wants_free_memory()));
        if wants_report {
            let unheld = self.info().memory.saturating_sub(in_use + spare);
            let free = self.driver().free_memory().unwrap_or(unheld);
            self.with(|ledger| ledger.heap.report_free_memory(free));
        }
        if self.needs_idle_trim() {
            self.shell.hooks().start_idle_trim();
        }
    }

    /// Whether some pool holds more than the idle trim leaves, so that the trim could find work.
    pub(crate) fn needs_idle_trim(&self) -> bool {
        self.with(|Ledger { heap, state, .. }| {
            let held = |pool| heap.stats(pool).reserved > self.cache_to_keep();
            matches!(state, DeviceState::Ready) && device_pools().any(held)
        })
    }

    /// Gives back the device's blocks that have been empty since the last call, down to
    /// [`Tuning::cache_keep`](super::Tuning::cache_keep) in each pool. It opens no device, and may
    /// be called while another thread shuts the device down.
    pub(crate) fn trim_idle(&self) -> Result<()> {
        let mut ledger = self.shell.ledger();
        if !matches!(ledger.state, DeviceState::Ready) || ledger.is_trimming {
            return Ok(());
        }
        ledger.is_trimming = true;
        drop(ledger);
        let fenced = self.advance_fence();
        self.reclaim_completed();
        let trimmed =
            fenced.and_then(|_| device_pools().try_for_each(|pool| self.trim_idle_pool(pool)));
        self.shell.ledger().is_trimming = false;
        trimmed
    }

    /// Blocks are taken one at a time and never left as surplus. The program's own threads would
    /// pick up surplus blocks, and give them back with a free that waits for the device.
    fn trim_idle_pool(&self, pool: Pool) -> Result<()> {
        let (keep, mut crowded) = (self.cache_to_keep(), None);
        while let Some(block) = self.with(|ledger| ledger.heap.take_idle(pool, keep)) {
            crowded.get_or_insert_with(|| self.is_crowded(block.len()));
            // SAFETY: the heap gave the block up, which it does only when nothing lives in it.
            unsafe { self.free_block(pool.kind(), block.start(), true) }?;
        }
        self.with(|ledger| ledger.heap.mark_idle(pool, keep));
        if crowded == Some(true) {
            self.cache_little();
        }
        Ok(())
    }

    /// The bytes of the device that are not the heap's, and how many of them are free.
    fn rest(&self) -> Option<(u64, u64)> {
        let (in_use, spare) = self.with(|ledger| ledger.heap.held(Pool::Device));
        Some((self.info().memory.saturating_sub(in_use + spare), self.driver().free_memory()?))
    }

    /// Whether little memory is free, and more is held outside the heap than our own context could
    /// explain. `leaving` bytes have left the heap but are not yet freed.
    fn is_crowded(&self, leaving: u64) -> bool {
        let memory = self.info().memory;
        self.rest()
            .is_some_and(|(rest, free)| free < memory / 4 && free + leaving + memory / 16 < rest)
    }

    /// The last remedy for a request that does not fit: if others hold the missing memory, waits
    /// for them to free it.
    pub(super) fn allocate_after_others(&self, request: &Request) -> Result<Option<Allocation>> {
        let others_are_why = |(rest, free): (u64, u64)| {
            request.size.max(free + 1) <= rest && free < request.size + self.negligible_bytes()
        };
        if !device_pools().any(|pool| pool == request.pool)
            || !self.rest().is_some_and(others_are_why)
        {
            return Ok(None);
        }
        for _ in (0..).take_while(|&attempt| self.shell.hooks().await_memory(attempt)) {
            if let Ok(allocation) = self.try_block(request, Remedy::ExactSize)? {
                self.cache_little();
                return Ok(Some(allocation));
            }
        }
        Ok(None)
    }

    /// Lowers the cache's cap to what the idle trim leaves. On a crowded device, processes that
    /// take turns would otherwise wait for each other's idle trim at every turn, which costs far
    /// more than a cache saves.
    fn cache_little(&self) {
        let keep = self.cache_to_keep();
        self.with(|ledger| {
            let settings = ledger.heap.settings(Pool::Device);
            let cache_cap = settings.cache_cap.min(keep);
            ledger.heap.configure(Pool::Device, PoolSettings { cache_cap, ..settings });
        });
    }

    /// Opens the driver. That takes device memory too, so it also waits for others to free some.
    pub(super) fn open_after_others(&self) -> Result<()> {
        let mut attempt = 0;
        loop {
            match self.open_driver() {
                Err(Error::Driver(error))
                    if error.failure == Failure::OutOfMemory
                        && self.shell.hooks().await_memory(attempt) =>
                {
                    attempt += 1
                }
                opened => return opened,
            }
        }
    }
}

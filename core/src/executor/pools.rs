//! Heap statistics and settings. Only asking for the available memory opens the device.

use super::{Executor, Ledger, Shell};
use crate::Result;
use crate::heap::{Found, Pool, PoolSettings, PoolStats};

impl<H: Shell> Executor<'_, H> {
    /// The live allocation that holds `address`.
    #[inline]
    pub fn allocation_at(&self, address: u64) -> Option<Found> {
        self.with(|ledger| ledger.heap.find(address))
    }

    /// Like `allocation_at`, but tells two misses apart: `None` is an address outside the heap, and
    /// `Some(None)` is heap memory that is not allocated, as after a free.
    #[inline]
    pub(crate) fn locate(&self, address: u64) -> Option<Option<Found>> {
        self.with(|Ledger { heap, .. }| {
            let found = heap.find(address);
            (found.is_some() || heap.manages(address)).then_some(found)
        })
    }

    /// A pool's statistics.
    pub fn pool_stats(&self, pool: Pool) -> PoolStats {
        self.with(|ledger| ledger.heap.stats(pool))
    }

    /// A pool's settings.
    pub fn pool_settings(&self, pool: Pool) -> PoolSettings {
        self.with(|ledger| ledger.heap.settings(pool))
    }

    /// Changes a pool's settings. Live allocations stay where they are. `change` runs under the
    /// lock, so it must not use the device.
    pub fn configure_pool(&self, pool: Pool, change: impl FnOnce(&mut PoolSettings)) {
        self.with(|Ledger { heap, .. }| {
            let mut settings = heap.settings(pool);
            change(&mut settings);
            heap.configure(pool, settings);
        });
    }

    /// Lets the scratch pool cache `bytes`, but no more than the cap of the device pool.
    pub(crate) fn expect_scratch(&self, bytes: u64) {
        let wanted = bytes.min(self.pool_settings(Pool::Device).cache_cap);
        // Small scratch requests occupy a separate block. Leave room for it, so that it does not
        // evict the large one.
        self.configure_pool(Pool::Scratch, |it| {
            it.cache_cap = it.cache_cap.max(wanted.saturating_add(it.block_capacity));
        });
    }

    /// Bytes of device memory that could still be allocated. What the heap keeps for later counts
    /// too, and so does freed memory that still waits for work on the device.
    pub(crate) fn available_memory(&self) -> Result<u64> {
        let unheld = self.free_memory()?.unwrap_or(0);
        let (_, spare) = self.with(|ledger| ledger.heap.held(Pool::Device));
        Ok(unheld + spare)
    }
}

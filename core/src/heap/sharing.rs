//! How much the heap caches on a device that other libraries and processes use too.
//!
//! They cannot ask for what is cached, so a cache must never be why their allocations fail. Two
//! things keep it below the pool's cap:
//!
//! - **What the device can spare.** The executor reports the free memory as the heap grows, so the
//!   last report is from when the program used the most. A program that fills the device and then
//!   frees everything leaves almost nothing cached.
//! - **What the program has shown that it reuses.** The limit starts low, and rises by what the heap
//!   gave back and then had to get again. A time loop is served from the cache from its third step
//!   on, while memory that was used once goes back when it is freed.

use super::{Heap, Pool, PoolSettings, PoolState};
use crate::lists::Storage;

/// The cache takes at most one part in so many of the memory that nobody uses.
const PARTS: u64 = 24;
/// This much may be cached before the program has shown that it reuses memory.
const ON_TRUST: u64 = 256 << 20;
/// This much may be cached on a full device, or every small map there would call the driver.
const LEAST: u64 = 16 << 20;

/// What decides the limit of one pool's cache.
pub(super) struct Allowance {
    /// A cap above this was raised on purpose, and is taken as it is. 0 for a pool without a limit.
    usual_cap: u64,
    /// What may stay cached however long it lies unused.
    keep: u64,
    /// The device's memory that was free or cached at the last report.
    headroom: u64,
    /// The bytes that the pool has got from the driver since then.
    grown: u64,
    /// The bytes that went back lately because of the limit, and the largest block among them.
    returned: u64,
    largest_returned: u64,
    /// How many of those the pool had to get again.
    earned: u64,
}

impl Allowance {
    pub(super) const NONE: Self = Self::new(0, 0, 0);

    const fn new(usual_cap: u64, keep: u64, headroom: u64) -> Self {
        let (returned, largest_returned) = (0, 0);
        // The first block asks for a report.
        Self { usual_cap, keep, headroom, grown: LEAST, returned, largest_returned, earned: 0 }
    }

    pub(super) fn limit(&self, cap: u64) -> u64 {
        if cap > self.usual_cap {
            return cap;
        }
        // With at most half of the headroom cached, whatever the program frees can be had by others.
        let spared = (self.headroom / PARTS).max(self.keep).min((self.headroom / 2).max(LEAST));
        cap.min(spared).min(self.keep.max(ON_TRUST).saturating_add(self.earned))
    }
}

impl PoolState {
    /// A block has gone back because the cache was over its limit.
    pub(super) fn note_overflow(&mut self, len: u64) {
        let it = &mut self.allowance;
        it.returned = it.returned.saturating_add(len);
        it.largest_returned = it.largest_returned.max(len);
    }

    /// The pool has a new block.
    pub(super) fn note_block(&mut self, len: u64) {
        let it = &mut self.allowance;
        it.grown = it.grown.saturating_add(len);
        // A block larger than any that went back would have been needed anyway.
        let again = if len <= it.largest_returned { len.min(it.returned) } else { 0 };
        it.returned -= again;
        it.earned = it.earned.saturating_add(again).min(it.usual_cap);
        self.set_limit();
    }

    /// A period of the idle trim has ended, in which `unused` cached bytes were of no use.
    pub(super) fn note_idle(&mut self, unused: u64) {
        let it = &mut self.allowance;
        (it.returned, it.largest_returned) = (0, 0);
        it.earned = it.earned.saturating_sub(unused);
    }
}

impl<S: Storage> Heap<S> {
    /// Makes the heap hold little more than is live, for a device of `memory` bytes that others use
    /// too. `keep` is [`Tuning::cache_keep`](crate::executor::Tuning::cache_keep).
    ///
    /// Large blocks are no longer cut up, small allocations share blocks only with others of about
    /// their size, and the cache of [`Pool::Device`] follows what the device can spare. That pool's
    /// cap falls to 1/24 of the memory; one that is set higher afterwards is taken as it is. Call it
    /// before the first allocation.
    pub fn share_device(&mut self, memory: u64, keep: Option<u64>) {
        let (usual_cap, keep) = (memory / PARTS, keep.unwrap_or(PoolSettings::usual_keep(memory)));
        // Scratch memory holds the stacks of kernels. They pin nothing, and the next launch needs
        // them again, in any size.
        for pool in Pool::ALL {
            self.pool_mut(pool).whole.is_on = pool != Pool::Scratch;
        }
        for pool in [Pool::Device, Pool::Zeroed] {
            let settings = self.settings(pool);
            let cache_cap = settings.cache_cap.min(usual_cap.max(keep));
            self.pool_mut(pool).allowance = Allowance::new(usual_cap, keep, memory);
            self.configure(pool, PoolSettings { cache_cap, ..settings });
        }
    }

    /// Whether the heap has grown enough to need a new [`Heap::report_free_memory`].
    pub(crate) fn wants_free_memory(&self) -> bool {
        self.pools.iter().any(|it| it.allowance.usual_cap != 0 && it.allowance.grown >= LEAST)
    }

    /// Tells the heap how much of the device's memory is free.
    pub(crate) fn report_free_memory(&mut self, free: u64) {
        for pool in &mut self.pools {
            (pool.allowance.headroom, pool.allowance.grown) = (free.saturating_add(pool.cached), 0);
            pool.set_limit();
            self.may_have_surplus |= pool.cached > pool.cache_limit;
        }
    }
}

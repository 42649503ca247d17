//! Limits the heap's cache on a device that other libraries and processes use too.
//!
//! They cannot ask us to release cached memory, so the cache must never be the reason that their
//! allocations fail. Two rules keep it below the pool's cap:
//!
//! - **Cache only what the device can spare.** The executor reports the device's free memory
//!   whenever the heap has grown, so the last report dates from the program's peak use. A program
//!   that fills the device and then frees everything leaves almost nothing cached.
//! - **Cache only what the program has been seen to reuse.** The limit starts low. It rises
//!   whenever the heap gives a block back and then has to get one again. A time-stepping loop is
//!   thus served from the cache from its third step on, while memory that was used once goes back
//!   when it is freed.

use super::{Heap, Pool, PoolSettings, PoolState};
use crate::lists::Storage;

/// The cache takes at most `1 / PARTS` of the device memory that is free or cached.
const PARTS: u64 = 24;
/// This much may be cached before the program has shown that it reuses memory.
const INITIAL_LIMIT: u64 = 256 << 20;
/// This much may be cached on a full device, or every small map there would call the driver.
const LEAST: u64 = 16 << 20;

/// What decides the limit of one pool's cache.
pub(super) struct CacheBudget {
    /// The pool's default cap. A higher cap was set on purpose, and then applies without these
    /// rules. It is 0 for a pool that the rules do not cover.
    usual_cap: u64,
    /// What may stay cached however long it lies unused.
    keep: u64,
    /// The device's memory that was free or cached at the last report.
    headroom: u64,
    /// The bytes that the pool has got from the driver since then.
    grown: u64,
    /// The bytes that recently went back to the driver because of the limit, and the largest block
    /// among them.
    returned: u64,
    largest_returned: u64,
    /// How many such bytes the pool had to get again. The limit rises by this much.
    reused: u64,
}

impl CacheBudget {
    pub(super) const NONE: Self = Self::new(0, 0, 0);

    const fn new(usual_cap: u64, keep: u64, headroom: u64) -> Self {
        let (returned, largest_returned) = (0, 0);
        // `grown` starts at the threshold, so that the first block triggers a report of free
        // memory.
        Self { usual_cap, keep, headroom, grown: LEAST, returned, largest_returned, reused: 0 }
    }

    pub(super) fn limit(&self, cap: u64) -> u64 {
        if cap > self.usual_cap {
            return cap;
        }
        // Caching at most half of the headroom leaves the rest of what the program frees to others.
        let spared = (self.headroom / PARTS).max(self.keep).min((self.headroom / 2).max(LEAST));
        cap.min(spared).min(self.keep.max(INITIAL_LIMIT).saturating_add(self.reused))
    }
}

impl<S: Storage> PoolState<S> {
    /// A block has gone back because the cache was over its limit.
    pub(super) fn note_overflow(&mut self, len: u64) {
        let it = &mut self.budget;
        it.returned = it.returned.saturating_add(len);
        it.largest_returned = it.largest_returned.max(len);
    }

    /// The pool has a new block.
    pub(super) fn note_block(&mut self, len: u64) {
        let it = &mut self.budget;
        it.grown = it.grown.saturating_add(len);
        // A block larger than any that went back is no sign of reuse: the cache could not have
        // served it.
        let again = if len <= it.largest_returned { len.min(it.returned) } else { 0 };
        it.returned -= again;
        it.reused = it.reused.saturating_add(again).min(it.usual_cap);
        self.set_limit();
    }

    /// Called by the idle trim, which found that `unused` cached bytes were not used for a whole
    /// period. They no longer count as evidence of reuse.
    pub(super) fn note_idle(&mut self, unused: u64) {
        let it = &mut self.budget;
        (it.returned, it.largest_returned) = (0, 0);
        it.reused = it.reused.saturating_sub(unused);
    }
}

impl<S: Storage> Heap<S> {
    /// Makes the heap hold little more than what is live, for a device of `memory` bytes that
    /// others use too. `keep` is [`Tuning::cache_keep`](crate::executor::Tuning::cache_keep). Call
    /// it before the first allocation.
    ///
    /// - A large block holds one allocation at a time, and is no longer split.
    /// - Small allocations share blocks only with others of about their size.
    /// - The cache of [`Pool::Device`] follows what the device can spare, and its cap falls to 1/24
    ///   of the memory. If you set a higher cap afterwards, that cap alone limits the cache.
    pub fn share_device(&mut self, memory: u64, keep: Option<u64>) {
        let (usual_cap, keep) = (memory / PARTS, keep.unwrap_or(PoolSettings::usual_keep(memory)));
        // The scratch pool still splits its large blocks. It holds kernels' stacks, which are too
        // short-lived to keep a block from going back, and which the next launch needs again,
        // perhaps in another size.
        for pool in Self::pools() {
            self.pools[pool].whole.is_on = pool != Pool::Scratch;
        }
        for pool in [Pool::Device, Pool::Zeroed].into_iter().filter(|&pool| Self::has_pool(pool)) {
            let settings = self.settings(pool);
            let cache_cap = settings.cache_cap.min(usual_cap.max(keep));
            self.pools[pool].budget = CacheBudget::new(usual_cap, keep, memory);
            self.configure(pool, PoolSettings { cache_cap, ..settings });
        }
    }

    /// Makes [`Pool::Device`] split its large blocks from now on, and mix all small sizes, as it did
    /// before [`Heap::share_device`]. That suits a program whose sizes keep changing, and which
    /// needs most of its memory again at every step.
    pub(crate) fn split_large_blocks(&mut self) {
        let whole = &mut self.pools[Pool::Device].whole;
        (whole.is_on, whole.was_on) = (false, true);
    }

    /// Whether the heap has grown enough to need a new [`Heap::report_free_memory`].
    pub(crate) fn wants_free_memory(&self) -> bool {
        self.pools.all().iter().any(|it| it.budget.usual_cap != 0 && it.budget.grown >= LEAST)
    }

    /// Tells the heap how much of the device's memory is free.
    pub(crate) fn report_free_memory(&mut self, free: u64) {
        for pool in self.pools.all_mut() {
            (pool.budget.headroom, pool.budget.grown) = (free.saturating_add(pool.cached), 0);
            pool.set_limit();
            self.may_have_surplus |= pool.cached > pool.cache_limit();
        }
    }
}

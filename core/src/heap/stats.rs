//! The heap's statistics, for each pool and for each size bucket within it.

use super::classes::{CLASSES, slot_size};
use super::{Allocation, Heap, Pool, PoolState};
use crate::lists::{Array, Empty, Storage};

/// The buckets are the slab classes, then pooled segments, then blocks of one allocation.
pub(super) const LARGE_BUCKET: usize = CLASSES;
pub(super) const DIRECT_BUCKET: usize = CLASSES + 1;
const BUCKETS: usize = CLASSES + 2;

/// The figures of one size bucket of a pool.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct BucketStats {
    /// Bytes that live allocations asked for.
    pub requested: u64,
    /// Bytes that they take, after rounding.
    pub in_use: u64,
    /// The most that `in_use` has been.
    pub peak: u64,
    /// Allocations made.
    pub allocations: u64,
    /// Those of them that needed a new block.
    pub misses: u64,
}

/// The figures of one pool.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolStats {
    /// Bytes that live allocations asked for.
    pub requested: u64,
    /// Bytes that they take, after rounding.
    pub in_use: u64,
    /// The most that `in_use` has been.
    pub peak: u64,
    /// Bytes of freed allocations that the heap cannot use yet, since work on the device may.
    pub deferred: u64,
    /// Bytes held from the driver.
    pub reserved: u64,
    /// The most that `reserved` has been.
    pub peak_reserved: u64,
    /// Bytes in blocks that hold no allocation.
    pub cached: u64,
    /// Allocations made in pooled blocks.
    pub pooled: u64,
    /// Allocations that got a block to themselves.
    pub direct: u64,
    /// Allocations that needed a new block.
    pub misses: u64,
}

impl PoolStats {
    /// The share of allocations that needed no driver call, from 0 to 1.
    pub fn hit_rate(&self) -> f64 {
        let all = self.pooled + self.direct;
        (all - self.misses) as f64 / all.max(1) as f64
    }
}

impl Empty for BucketStats {
    const EMPTY: Self = Self { requested: 0, in_use: 0, peak: 0, allocations: 0, misses: 0 };
}

#[repr(C)]
pub(super) struct Counters<S: Storage> {
    in_use: u64,
    peak: u64,
    reserved: u64,
    peak_reserved: u64,
    /// The length is a power of two so that masking the index replaces a bounds check.
    buckets: S::Extra<[BucketStats; BUCKETS.next_power_of_two()]>,
    /// Compact storage has no slabs, and uses these in their place: the last two buckets.
    last_buckets: [BucketStats; 2],
}

impl<S: Storage> Counters<S> {
    pub(super) const ZERO: Self = Self {
        in_use: 0,
        peak: 0,
        reserved: 0,
        peak_reserved: 0,
        buckets: Empty::EMPTY,
        last_buckets: Empty::EMPTY,
    };

    #[inline]
    fn bucket(&mut self, bucket: usize) -> &mut BucketStats {
        match self.buckets.optional_mut() {
            Some(buckets) => &mut buckets[bucket % BUCKETS.next_power_of_two()],
            None => &mut self.last_buckets[usize::from(bucket == DIRECT_BUCKET)],
        }
    }

    /// The buckets of the slab classes, if there are any, and the last two.
    fn buckets(&self) -> (&[BucketStats], [&BucketStats; 2]) {
        match self.buckets.optional() {
            Some(all) => (&all[..CLASSES], [&all[LARGE_BUCKET], &all[DIRECT_BUCKET]]),
            None => (&[], self.last_buckets.each_ref()),
        }
    }

    #[inline]
    pub(super) fn allocated(&mut self, bucket: usize, requested: u64, taken: u64) {
        self.in_use += taken;
        self.peak = self.peak.max(self.in_use);
        let bucket = self.bucket(bucket);
        bucket.requested += requested;
        bucket.in_use += taken;
        bucket.peak = bucket.peak.max(bucket.in_use);
        bucket.allocations += 1;
    }

    #[inline]
    pub(super) fn freed(&mut self, bucket: usize, requested: u64, taken: u64) {
        self.in_use -= taken;
        let bucket = self.bucket(bucket);
        bucket.requested -= requested;
        bucket.in_use -= taken;
    }

    pub(super) fn grew(&mut self, bucket: usize, bytes: u64) {
        self.reserved += bytes;
        self.peak_reserved = self.peak_reserved.max(self.reserved);
        self.bucket(bucket).misses += 1;
    }

    pub(super) fn shrank(&mut self, bytes: u64) {
        self.reserved -= bytes;
    }
}

impl<S: Storage> PoolState<S> {
    /// The bytes that are held from the driver, and that no live allocation takes.
    pub(super) fn unused(&self) -> u64 {
        self.counters.reserved - self.counters.in_use
    }
}

impl<S: Storage> Heap<S> {
    /// A pool's figures.
    pub fn stats(&self, pool: Pool) -> PoolStats {
        let Some(pool) = self.pools.get(pool) else { return PoolStats::default() };
        let Counters { in_use, peak, reserved, peak_reserved, .. } = pool.counters;
        let (slabs, [large, direct]) = pool.counters.buckets();
        let (mut requested, mut misses) =
            (large.requested + direct.requested, large.misses + direct.misses);
        let (mut pooled, direct, cached) = (large.allocations, direct.allocations, pool.cached);
        for bucket in slabs {
            requested += bucket.requested;
            pooled += bucket.allocations;
            misses += bucket.misses;
        }
        PoolStats {
            requested,
            in_use,
            peak,
            deferred: pool.retired.bytes,
            reserved,
            peak_reserved,
            cached,
            pooled,
            direct,
            misses,
        }
    }

    /// For the memory that `pool` draws on, the bytes that are live, and those that are held
    /// besides, retired ones included.
    pub(crate) fn held(&self, pool: Pool) -> (u64, u64) {
        let memory = |pool: Pool| (pool.kind(), pool.bank());
        let pools = Self::pools().filter(|&other| memory(other) == memory(pool));
        pools.map(|pool| &self.pools[pool]).fold((0, 0), |(live, unused), pool| {
            (live + pool.counters.in_use, unused + pool.unused())
        })
    }

    /// The bytes that a live allocation without guards takes, after rounding.
    pub(crate) fn footprint(&self, allocation: Allocation) -> Option<u64> {
        match Self::is_segment(allocation) {
            true => self.segments.get(allocation.record()).map(|segment| segment.size),
            false => self.slabs.get(allocation.record()).map(|slab| slab.slot_size.into()),
        }
    }

    /// A pool's buckets: the slab classes with their slot sizes, if the storage has slabs, then
    /// other pooled allocations, then those with a block of their own.
    pub fn buckets(&self, pool: Pool) -> impl Iterator<Item = (Option<u32>, BucketStats)> {
        self.pools.get(pool).into_iter().flat_map(|PoolState { counters, .. }| {
            let (slabs, others) = counters.buckets();
            let slabs =
                slabs.iter().enumerate().map(|(class, stats)| (Some(slot_size(class)), *stats));
            slabs.chain(others.map(|stats| (None, *stats)))
        })
    }
}

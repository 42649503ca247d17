//! The heap's statistics, for each pool and for each size bucket within it.

use super::classes::{CLASSES, slot_size};
use super::{Allocation, Heap, Pool, PoolState, WHOLE_SEGMENT};
use crate::driver::MemoryKind;
use crate::lists::Storage;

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

pub(super) struct Counters {
    buckets: [BucketStats; BUCKETS],
    in_use: u64,
    peak: u64,
    reserved: u64,
    peak_reserved: u64,
}

impl Counters {
    pub(super) const ZERO: Self = Self {
        buckets: [BucketStats { requested: 0, in_use: 0, peak: 0, allocations: 0, misses: 0 };
            BUCKETS],
        in_use: 0,
        peak: 0,
        reserved: 0,
        peak_reserved: 0,
    };

    #[inline]
    pub(super) fn allocated(&mut self, bucket: usize, requested: u64, taken: u64) {
        self.in_use += taken;
        self.peak = self.peak.max(self.in_use);
        if let Some(bucket) = self.buckets.get_mut(bucket) {
            bucket.requested += requested;
            bucket.in_use += taken;
            bucket.peak = bucket.peak.max(bucket.in_use);
            bucket.allocations += 1;
        }
    }

    #[inline]
    pub(super) fn freed(&mut self, bucket: usize, requested: u64, taken: u64) {
        self.in_use -= taken;
        if let Some(bucket) = self.buckets.get_mut(bucket) {
            bucket.requested -= requested;
            bucket.in_use -= taken;
        }
    }

    pub(super) fn grew(&mut self, bucket: usize, bytes: u64) {
        self.reserved += bytes;
        self.peak_reserved = self.peak_reserved.max(self.reserved);
        if let Some(bucket) = self.buckets.get_mut(bucket) {
            bucket.misses += 1;
        }
    }

    pub(super) fn shrank(&mut self, bytes: u64) {
        self.reserved -= bytes;
    }
}

impl PoolState {
    /// The bytes that are held from the driver, and that no live allocation takes.
    pub(super) fn unused(&self) -> u64 {
        self.counters.reserved - self.counters.in_use
    }
}

impl<S: Storage> Heap<S> {
    /// A pool's figures.
    pub fn stats(&self, pool: Pool) -> PoolStats {
        let pool = self.pool(pool);
        let Counters { ref buckets, in_use, peak, reserved, peak_reserved } = pool.counters;
        let (direct, cached) = (buckets[DIRECT_BUCKET].allocations, pool.cached);
        let (mut requested, mut all, mut misses) = (0, 0, 0);
        for bucket in buckets {
            requested += bucket.requested;
            all += bucket.allocations;
            misses += bucket.misses;
        }
        let pooled = all - direct;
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

    /// The bytes of this kind of memory that are live, and those that are held besides, retired
    /// ones included.
    pub(crate) fn held(&self, kind: MemoryKind) -> (u64, u64) {
        let pools = Pool::ALL.into_iter().filter(|pool| pool.kind() == kind);
        pools.map(|pool| self.pool(pool)).fold((0, 0), |(live, unused), pool| {
            (live + pool.counters.in_use, unused + pool.unused())
        })
    }

    /// The bytes that a live allocation without guards takes, after rounding.
    pub(crate) fn footprint(&self, allocation: Allocation) -> Option<u64> {
        match allocation.slot() {
            WHOLE_SEGMENT => self.segments.get(allocation.record()).map(|segment| segment.size),
            _ => self.slabs.get(allocation.record()).map(|slab| slab.slot_size.into()),
        }
    }

    /// A pool's buckets: the slab classes with their slot sizes, then larger pooled allocations,
    /// then those with a block of their own.
    pub fn buckets(&self, pool: Pool) -> impl Iterator<Item = (Option<u32>, BucketStats)> {
        let buckets = self.pool(pool).counters.buckets.iter().enumerate();
        buckets.map(|(index, stats)| ((index < CLASSES).then(|| slot_size(index)), *stats))
    }
}

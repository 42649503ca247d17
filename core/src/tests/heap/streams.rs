//! Frees in the order of other libraries' streams: who may reuse them, and when a fence is due.

use super::model::allocate;
use super::{KIB, MIB, device};
use crate::deferred::{Deferred, Freed, Policy};
use crate::heap::{Allocation, Heap, Pool, PoolSettings};
use crate::lists::Growable;
use std::boxed::Box;
use std::vec::Vec;

struct Rig {
    heap: Box<Heap<Growable>>,
    list: Deferred<Growable>,
}

impl Rig {
    fn new() -> Self {
        let mut rig = Self { heap: Box::default(), list: Deferred::new() };
        rig.heap.share_device(1 << 40, None);
        rig.heap.split_large_blocks();
        rig.configure(|it| it.cache_cap = 1 << 40);
        rig.list.configure(Policy { has_foreign_work: true, fence_blocks: true, keep: 1 << 40 });
        rig
    }

    /// With one free block of this size, and its address.
    fn with_block(size: u64) -> (Self, u64) {
        let mut rig = Self::new();
        let block = allocate(&mut rig.heap, device(size));
        rig.heap.free(block).unwrap();
        (rig, block.address())
    }

    fn configure(&mut self, change: impl FnOnce(&mut PoolSettings)) {
        let mut settings = self.heap.settings(Pool::Device);
        change(&mut settings);
        self.heap.configure(Pool::Device, settings);
    }

    fn reuse(&mut self, stream: u64, size: u64) -> Option<Allocation> {
        self.list.allocate_on_stream(&mut self.heap, stream, &device(size))
    }

    fn address(&mut self, stream: u64, size: u64) -> Option<u64> {
        self.reuse(stream, size).map(|it| it.address())
    }

    fn take(&mut self, stream: u64, size: u64) -> Allocation {
        self.reuse(stream, size).unwrap_or_else(|| allocate(&mut self.heap, device(size)))
    }

    fn free(&mut self, stream: u64, allocation: Allocation) {
        let size = self.heap.find(allocation.address()).unwrap().span.len();
        let freed = Freed { allocation, pool: Pool::Device, size };
        self.list.after_stream(&mut self.heap, stream, freed).unwrap();
    }

    fn fence(&mut self) {
        let fence = self.list.begin_fence();
        self.list.pass_fence(&mut self.heap, fence);
    }
}

#[test]
fn a_stream_joins_its_own_neighbours_and_no_others() {
    let (mut rig, start) = Rig::with_block(40 * MIB);
    let parts = [10 * MIB; 4].map(|size| rig.take(1, size));
    for (stream, part) in [(1, 0), (1, 2), (2, 3), (1, 1)] {
        rig.free(stream, parts[part]);
    }
    assert_eq!([(1, 31), (2, 11), (3, 2)].map(|it| rig.reuse(it.0, it.1 * MIB)), [None; 3]);
    assert_eq!([25, 5].map(|it| rig.address(1, it * MIB)), [start, start + 25 * MIB].map(Some));
}

#[test]
fn the_smallest_piece_that_fits_is_cut() {
    let mut rig = Rig::new();
    let blocks = [40, 10, 20].map(|size| rig.take(1, size * MIB));
    blocks.iter().for_each(|&it| rig.free(1, it));
    assert_eq!(rig.address(1, 15 * MIB), Some(blocks[2].address()));
}

#[test]
fn free_memory_is_cut_only_if_it_fits_better_than_any_piece() {
    for (free, is_free_cut) in [(18, true), (20, false)] {
        let mut rig = Rig::new();
        let [piece, free] = [20, free].map(|size| rig.take(1, size * MIB));
        rig.free(1, piece);
        rig.heap.free(free).unwrap();
        let expected = if is_free_cut { free } else { piece };
        assert_eq!(rig.address(1, 15 * MIB), Some(expected.address()));
    }
}

#[test]
fn empty_blocks_are_traded_for_one_of_just_the_size_that_is_needed() {
    let mut rig = Rig::new();
    for block in [60 * MIB; 2].map(|size| rig.take(1, size)) {
        rig.heap.free(block).unwrap();
    }
    assert_eq!(rig.heap.block_for(&device(100 * MIB), false).unwrap().size(), 100 * MIB);
    assert_eq!(core::iter::from_fn(|| rig.heap.take_surplus()).count(), 2);
}

#[test]
fn a_stream_takes_the_free_memory_beside_its_own_only_when_it_needs_it() {
    let (mut rig, start) = Rig::with_block(30 * MIB);
    let [below, middle] = [10 * MIB; 2].map(|size| rig.take(1, size));
    rig.heap.free(below).unwrap();
    rig.free(1, middle);
    assert_eq!(rig.heap.stats(Pool::Device).deferred, 10 * MIB);
    assert_eq!(rig.address(1, 30 * MIB), Some(start));
}

#[test]
fn a_slot_serves_its_own_size_on_its_own_stream() {
    let mut rig = Rig::new();
    let slot = rig.take(1, 256);
    rig.free(1, slot);
    let is_same =
        [(2, 256), (1, 512), (1, 256)].map(|it| rig.address(it.0, it.1) == Some(slot.address()));
    assert_eq!(is_same, [false, false, true]);
}

#[test]
fn a_piece_is_not_cut_for_a_request_that_it_may_misalign() {
    let (mut rig, _) = Rig::with_block(40 * MIB);
    let [_, odd] = [10 * MIB + 256, 30 * MIB - 256].map(|size| rig.take(1, size));
    rig.free(1, odd);
    assert_eq!(rig.list.allocate_on_stream(&mut rig.heap, 1, &device(2 * MIB).aligned(512)), None);
}

#[test]
fn a_fence_does_not_cover_a_piece_that_has_grown_since_it_began() {
    for early in [0, 1] {
        let (mut rig, start) = Rig::with_block(20 * MIB);
        let parts = [10 * MIB; 2].map(|size| rig.take(1, size));
        rig.free(1, parts[early]);
        let fence = rig.list.begin_fence();
        rig.free(1, parts[1 - early]);
        rig.list.pass_fence(&mut rig.heap, fence);
        assert!(rig.reuse(2, 2 * MIB).is_none() && rig.list.awaits_fence());
        rig.fence();
        assert!(rig.address(2, 20 * MIB) == Some(start) && !rig.list.awaits_fence());
    }
}

#[test]
fn a_fence_is_due_before_a_large_block_once_streams_hold_over_a_32nd() {
    let (mut rig, _) = Rig::with_block(64 * MIB);
    let parts = [2 * MIB; 2].map(|size| rig.take(1, size));
    for (part, is_due) in parts.into_iter().zip([false, true]) {
        rig.free(1, part);
        let wants = [MIB, MIB + 1].map(|it| rig.list.wants_fence_to_grow(&rig.heap, &device(it)));
        assert_eq!((wants, rig.list.wants_fence()), ([false, is_due], false));
    }
}

#[test]
fn a_fence_is_due_after_too_many_frees_and_at_the_caches_cap() {
    let mut rig = Rig::new();
    for slot in (0..4097).map(|_| rig.take(1, 16)).collect::<Vec<_>>() {
        assert!(!rig.list.wants_fence());
        rig.free(1, slot);
    }
    assert!(rig.list.wants_fence() && !rig.list.is_urgent());

    let mut rig = Rig::new();
    rig.configure(|it| it.cache_cap = 16 * MIB);
    for (block, is_due) in [10 * MIB; 2].map(|it| rig.take(1, it)).into_iter().zip([false, true]) {
        rig.free(1, block);
        assert_eq!((rig.list.wants_fence(), rig.list.is_urgent()), (is_due, is_due));
    }
}

/// The model is the ranges that are live, and those that a stream has freed since the last fence.
#[test]
fn random_streams_never_get_what_is_live_or_what_another_may_still_use() {
    for seed in 0..40 {
        let (mut rig, mut random) = (Rig::new(), fastrand::Rng::with_seed(seed));
        // The allocation, its size and its stream.
        let (mut live, mut pending) = (Vec::<(Allocation, u64, u64)>::new(), Vec::new());
        for _ in 0..600 {
            if random.u32(..60) == 0 {
                rig.fence();
                pending.clear();
            } else if random.usize(..40) < live.len() {
                let freed = live.swap_remove(random.usize(..live.len()));
                rig.free(freed.2, freed.0);
                assert_eq!(rig.heap.find(freed.0.address()), None);
                pending.push(freed);
            } else {
                let unit = random.choice([256, 30 * KIB, MIB + 256]).unwrap();
                let (stream, size) = (random.u64(..=seed % 3), random.u64(1..20) * unit);
                let made = rig.take(stream, size);
                let others = live.iter().chain(pending.iter().filter(|it| it.2 != stream));
                for &(other, len, _) in others {
                    let (start, at) = (made.address(), other.address());
                    assert!(start + size <= at || at + len <= start, "seed {seed}");
                }
                assert_eq!(rig.heap.find(made.address() + size - 1).unwrap().allocation, made);
                live.push((made, size, stream));
            }
            assert_eq!(rig.heap.stats(Pool::Device).requested, live.iter().map(|it| it.1).sum());
        }
        live.into_iter().for_each(|it| rig.free(it.2, it.0));
        rig.fence();
        let stats = rig.heap.stats(Pool::Device);
        assert_eq!((stats.in_use, stats.deferred, stats.cached), (0, 0, stats.reserved));
        assert_eq!(rig.heap.held_by_retired(Pool::Device), 0);
        while rig.heap.take_surplus().or_else(|| rig.heap.take_cached(Pool::Device)).is_some() {}
        assert_eq!(rig.heap.counts(), (0, 0, 0));
    }
}

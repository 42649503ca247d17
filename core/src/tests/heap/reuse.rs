//! Which memory the heap reuses, and that the usual requests stay on its fast path.
//!
//! Any free memory would be a correct answer, so the state machine cannot check these choices.

use super::model::{Checked, allocate};
use super::{KIB, MIB, device};
use crate::heap::{Allocation, Heap, Pool, PoolSettings};
use crate::lists::{Growable, Storage};

fn fast<S: Storage>(heap: &mut Heap<S>, size: u64) -> Option<u64> {
    heap.allocate_fast(&device(size)).map(|it| it.address())
}

fn free_all<S: Storage>(heap: &mut Heap<S>, allocations: &[Allocation]) {
    allocations.iter().for_each(|&it| heap.free(it).unwrap());
}

#[test]
fn the_segment_that_was_freed_last_serves_its_size_again_without_being_joined() {
    let heap = &mut Heap::<Growable>::new();
    let [first, second, _] = [8 * KIB; 3].map(|size| allocate(heap, device(size)));
    free_all(heap, &[first, second]);
    assert_eq!(fast(heap, 8 * KIB), Some(second.address()));
}

#[test]
fn the_fast_path_takes_a_hole_of_the_requests_own_bin_if_it_fits_and_else_a_larger_one() {
    for (size, hole) in [(32 * KIB, 0), (34 * KIB, 0), (36 * KIB, 1)] {
        let heap = &mut Heap::<Growable>::new();
        let holes = [34, 64, 8].map(|it| [it, 8].map(|it| allocate(heap, device(it * KIB)))[0]);
        // Joining this one to the rest of the block leaves a spare record for a split.
        let spare = allocate(heap, device(8 * KIB));
        free_all(heap, &[spare]);
        free_all(heap, &holes);
        assert_eq!(fast(heap, size), Some(holes[hole].address()), "{size}");
    }
}

#[test]
fn the_slot_that_was_freed_last_in_a_full_slab_is_reused_first() {
    let heap = &mut Heap::<Growable>::new();
    let slots = [16; 200].map(|size| allocate(heap, device(size)));
    free_all(heap, &[slots[3], slots[70]]);
    assert_eq!([70, 3].map(|it| Some(slots[it].address())), [16; 2].map(|it| fast(heap, it)));
}

#[test]
fn removing_an_empty_slab_leaves_the_other_open_ones_in_use() {
    let heap = &mut Heap::<Growable>::new();
    let slots = [16; 128].map(|size| allocate(heap, device(size)));
    free_all(heap, &[slots[0], slots[64]]);
    free_all(heap, &slots[1..64]);
    assert_eq!(fast(heap, 16), Some(slots[64].address()));
}

#[test]
fn only_the_last_open_slab_of_a_class_stays_when_it_is_empty() {
    let heap = &mut Heap::<Growable>::new();
    let slots = [16; 129].map(|size| allocate(heap, device(size)));
    assert_eq!(heap.counts(), (1, 4, 3));
    free_all(heap, &slots[..64]);
    assert_eq!(heap.counts().2, 2);
    free_all(heap, &slots[64..]);
    assert!(heap.counts().2 == 1 && fast(heap, 16).is_some());
}

#[test]
fn a_slab_takes_an_eighth_of_a_block_at_most_and_has_at_most_64_slots() {
    for (size, slab) in [(16, KIB), (80, 5 * KIB), (1024, 8 * KIB), (3072, 6 * KIB)] {
        let heap = &mut Heap::<Growable>::new();
        heap.configure(
            Pool::Device,
            PoolSettings { block_capacity: 64 * KIB, ..PoolSettings::DEFAULT },
        );
        let [slot, next] = [size, 8 * KIB].map(|it| allocate(heap, device(it).aligned(16)));
        assert_eq!(next.address() - slot.address(), slab, "{size}");
    }
}

#[test]
fn a_cache_that_is_exactly_full_has_no_surplus() {
    let heap = &mut Heap::<Growable>::new();
    heap.configure(Pool::Device, PoolSettings { cache_cap: 4 * MIB, ..PoolSettings::DEFAULT });
    assert_eq!(heap.take_surplus(), None);
    let allocation = allocate(heap, device(4 * MIB));
    free_all(heap, &[allocation]);
    assert!(!heap.may_have_surplus());
}

#[test]
fn a_block_that_is_larger_than_the_cache_goes_back_before_the_others() {
    for (size, kept) in [(8, [false, true]), (10, [true, false])] {
        let mut checked = Checked::<Growable>::new();
        let blocks = [4, size].map(|it| checked.allocate(device(it * MIB)).unwrap());
        checked.configure(Pool::Device, |it| it.cache_cap = 8 * MIB);
        blocks.into_iter().for_each(|address| checked.free(address));
        assert_eq!(blocks.map(|address| checked.heap.manages(address)), kept);
    }
}

#[test]
fn a_trade_takes_no_more_blocks_than_it_needs() {
    let mut checked = Checked::<Growable>::new();
    let blocks = [3, 3, 3].map(|size| checked.allocate(device(size * MIB)).unwrap());
    blocks.into_iter().for_each(|address| checked.free(address));
    checked.allocate(device(6 * MIB)).unwrap();
    assert_eq!(blocks.map(|address| checked.heap.manages(address)), [false, false, true]);
}

#[test]
fn a_retired_allocation_is_revived_only_for_a_valid_alignment() {
    let heap = &mut Heap::<Growable>::new();
    let allocation = allocate(heap, device(64));
    heap.retire(allocation).unwrap();
    assert_eq!(
        [0, 48, 64].map(|it| heap.revive(allocation, &device(64).aligned(it)).is_some()),
        [false, false, true]
    );
}

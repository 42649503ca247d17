//! The rules for a device that others use too: the cache's limit, whole blocks and the idle trim.
//!
//! `tests/sharing` checks what these rules achieve together, for whole programs.

use super::model::allocate;
use super::{KIB, MIB, device};
use crate::heap::{Heap, Pool, Request};
use crate::lists::Growable;
use std::vec::Vec;

type Checked = super::model::Checked<Growable>;
const GIB: u64 = 1 << 30;

/// A device of 24 GiB, so the usual cap is 1 GiB and the usual keep is 96 MiB.
fn shared(keep: Option<u64>) -> Checked {
    let mut checked = Checked::new();
    checked.configure(Pool::Device, |it| it.cache_cap = u64::MAX);
    checked.heap.share_device(24 * GIB, keep);
    checked.settle(Pool::Device);
    checked
}

/// Leaves empty blocks of these sizes, oldest first, and returns their addresses.
fn cache<const N: usize>(checked: &mut Checked, sizes: [u64; N]) -> [u64; N] {
    let blocks = sizes.map(|size| checked.allocate(device(size)).unwrap());
    blocks.into_iter().for_each(|address| checked.free(address));
    blocks
}

fn limit(checked: &Checked) -> u64 {
    checked.heap.cache_limit(Pool::Device)
}

#[test]
fn the_limit_follows_the_free_memory_unless_the_cap_was_raised() {
    let mut checked = shared(None);
    assert_eq!((checked.heap.settings(Pool::Device).cache_cap, limit(&checked)), (GIB, 256 * MIB));
    for (free, expected) in [(2400, 100), (240, 96), (100, 50), (0, 16)] {
        checked.heap.report_free_memory(free * MIB);
        assert_eq!(limit(&checked), expected * MIB, "with {free} MiB free");
    }
    checked.configure(Pool::Device, |it| it.cache_cap = GIB + 1);
    assert_eq!(limit(&checked), GIB + 1);
}

#[test]
fn a_report_of_little_free_memory_shrinks_the_cache() {
    let mut checked = shared(None);
    cache(&mut checked, [20 * MIB; 2]);
    checked.heap.report_free_memory(40 * MIB);
    assert!(limit(&checked) == 40 * MIB && !checked.heap.may_have_surplus());
    checked.heap.report_free_memory(0);
    checked.settle(Pool::Device);
    assert_eq!(checked.heap.stats(Pool::Device).cached, 20 * MIB);
}

#[test]
fn a_report_is_wanted_at_first_and_then_after_16_mib_of_growth() {
    assert!(!Checked::new().heap.wants_free_memory());
    let mut checked = shared(None);
    assert!(checked.heap.wants_free_memory());
    checked.heap.report_free_memory(GIB);
    let wanted = [14, 2].map(|size| {
        checked.allocate(device(size * MIB)).unwrap();
        checked.heap.wants_free_memory()
    });
    assert_eq!(wanted, [false, true]);
}

#[test]
fn the_limit_rises_by_what_went_back_and_had_to_be_got_again() {
    let mut checked = shared(None);
    cache(&mut checked, [300 * MIB]);
    let limits = [310, 200, 200, 200].map(|size| {
        checked.allocate(device(size * MIB)).unwrap();
        limit(&checked) / MIB
    });
    assert_eq!(limits, [256, 456, 556, 556]);
}

#[test]
fn an_idle_period_forgets_what_went_back() {
    let mut checked = shared(None);
    cache(&mut checked, [300 * MIB]);
    checked.heap.mark_idle(Pool::Device, 0);
    checked.allocate(device(300 * MIB)).unwrap();
    assert_eq!(limit(&checked), 256 * MIB);
}

#[test]
fn only_the_scratch_pool_splits_large_blocks() {
    for pool in Pool::ALL {
        let mut checked = shared(None);
        let old = checked.allocate(Request::new(pool, 40 * MIB)).unwrap();
        checked.free(old);
        let new = checked.allocate(Request::new(pool, 4 * MIB)).unwrap();
        assert_eq!(new == old, pool == Pool::Scratch, "{pool:?}");
    }
}

#[test]
fn small_allocations_share_a_block_only_within_their_band() {
    let mut checked = shared(None);
    checked.configure(Pool::Device, |it| it.block_capacity = 64 * MIB);
    let bands = [
        [1, KIB],
        [KIB + 1, 4 * KIB],
        [4 * KIB + 1, 16 * KIB],
        [16 * KIB + 1, 64 * KIB],
        [64 * KIB + 1, 256 * KIB],
        [256 * KIB + 1, 2 * MIB],
    ];
    for (blocks, band) in (1..).zip(bands) {
        for size in band {
            checked.allocate(device(size)).unwrap();
            assert_eq!(checked.heap.stats(Pool::Device).misses, blocks, "{size}");
        }
    }
    checked.allocate(device(32 * MIB)).unwrap();
    assert_eq!(checked.heap.stats(Pool::Device).misses, 6, "the last band has no end");
}

#[test]
fn the_tightest_block_serves_a_request_and_the_newest_among_equals() {
    let mut checked = shared(Some(GIB));
    let blocks = cache(&mut checked, [44, 50, 42, 44, 46, 48].map(|size| size * MIB));
    let served = [42, 41, 41, 41, 41, 41].map(|size| checked.allocate(device(size * MIB)).unwrap());
    assert_eq!(served, [2, 3, 0, 4, 5, 1].map(|index| blocks[index]));
}

#[test]
fn a_block_may_be_a_quarter_larger_than_the_request() {
    for (block, serves) in [(50 * MIB, true), (50 * MIB + 4 * KIB, false)] {
        let mut checked = shared(Some(GIB));
        let [block] = cache(&mut checked, [block]);
        assert_eq!(checked.allocate(device(40 * MIB)) == Ok(block), serves);
    }
}

#[test]
fn the_waste_in_all_blocks_stays_within_a_quarter_of_the_limit() {
    let mut checked = shared(None);
    checked.configure(Pool::Device, |it| it.cache_cap = 80 * MIB);
    let waste = |checked: &mut Checked| {
        let [block] = cache(checked, [50 * MIB]);
        checked.allocate(device(40 * MIB)).ok().filter(|&it| it == block)
    };
    let [first, second, third] = [(); 3].map(|()| waste(&mut checked));
    assert!(second.is_some() && third.is_none());
    checked.free(first.unwrap());
    checked.trim(Pool::Device);
    assert!(waste(&mut checked).is_some() && waste(&mut checked).is_none());
}

#[test]
fn a_new_block_replaces_one_that_is_up_to_a_fifth_smaller() {
    for (sizes, kept) in [
        ([80, 10, 20], [false, true, true]),
        ([10, 99, 20], [true, false, true]),
        ([10, 20, 80], [true, true, false]),
        ([10, 20, 79], [true; 3]),
    ] {
        let mut checked = shared(Some(GIB));
        let blocks = cache(&mut checked, sizes.map(|size| size * MIB));
        cache(&mut checked, [100 * MIB]);
        assert_eq!(blocks.map(|it| checked.heap.manages(it)), kept, "{sizes:?}");
        checked.check_empty();
    }
}

#[test]
fn a_smaller_block_is_replaced_however_it_is_aligned() {
    let mut checked = shared(Some(GIB));
    checked.next_block += 4 * KIB;
    let [block] = cache(&mut checked, [80 * MIB]);
    checked.allocate(device(96 * MIB).aligned(4 * MIB)).unwrap();
    assert!(!checked.heap.manages(block));
}

#[test]
fn an_aligned_array_takes_a_further_page_only_once_a_large_block_has_not_started_at_one() {
    let mut checked = shared(None);
    checked.configure(Pool::Device, |it| it.page_size = 2 * MIB);
    let requests = [(256, 16), (0, 2 * MIB), (0, 2 * MIB), (256, 2 * MIB), (0, 2 * MIB)];
    let blocks = requests.map(|(offset, size)| {
        checked.next_block = checked.next_block.next_multiple_of(2 * MIB) + offset;
        let address = checked.allocate(device(size).aligned(4096)).unwrap();
        checked.shadow.block_at(address).unwrap().0.len() / MIB
    });
    assert_eq!(blocks, [2, 2, 2, 4, 4]);
}

/// The sizes of the blocks that the idle trim's second pass gives back, in MiB.
fn take_idle(heap: &mut Heap<Growable>, keep: u64) -> Vec<u64> {
    core::iter::from_fn(|| heap.take_idle(Pool::Device, keep)).map(|it| it.len() / MIB).collect()
}

#[test]
fn the_idle_trim_leaves_exactly_the_keep() {
    let heap = &mut shared(None);
    cache(heap, [4 * MIB; 3]);
    let heap = &mut heap.heap;
    heap.mark_idle(Pool::Device, 12 * MIB);
    assert_eq!(take_idle(heap, 0), []);
    heap.mark_idle(Pool::Device, 8 * MIB);
    assert_eq!(take_idle(heap, 8 * MIB), [4]);
}

#[test]
fn the_idle_trim_spares_the_blocks_that_were_used_since_it_last_looked() {
    let heap = &mut shared(None);
    cache(heap, [4 * MIB, 8 * MIB, 16 * MIB]);
    let heap = &mut heap.heap;
    heap.mark_idle(Pool::Device, 0);
    for size in [4 * MIB, 8 * MIB] {
        let allocation = allocate(heap, device(size));
        heap.free(allocation).unwrap();
    }
    assert_eq!(take_idle(heap, 0), [16]);
}

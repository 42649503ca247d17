//! What depends on the storage: its pools, its defaults, and how it makes its records last.

use super::model::{Checked, allocate};
use super::{KIB, MIB, device};
use crate::driver::DeviceInfo;
use crate::heap::{Allocation, BlockSpec, Heap, Pool, PoolSettings, PoolStats, Refusal, Request};
use crate::lists::{Compact, Fixed, Growable, Storage};
use std::vec::Vec;

#[test]
fn a_pool_that_the_storage_lacks_is_refused_and_has_nothing() {
    type Two = Heap<Compact<8, 2, 2>>;
    let (heap, request) = (&mut Two::new(), Request::new(Pool::Shared, 8));
    assert_eq!([Pool::Device, Pool::Host, Pool::Shared].map(Two::has_pool), [true, true, false]);
    assert!(Two::pools().eq([Pool::Device, Pool::Host]));
    assert_eq!(heap.allocate(&request), Err(Refusal::NoSuchPool));
    assert_eq!(heap.block_for(&request, false), Err(Refusal::NoSuchPool));
    assert_eq!(
        (heap.stats(Pool::Shared), heap.take_cached(Pool::Shared)),
        (PoolStats::default(), None)
    );
}

#[test]
fn a_new_heap_has_the_default_settings_and_no_guards() {
    let heap = Heap::<Growable>::new();
    let PoolSettings { block_capacity, cache_cap, .. } = heap.settings(Pool::Host);
    assert_eq!((block_capacity, cache_cap, heap.is_guarding()), (2 * MIB, 256 * MIB, false));
}

#[test]
fn each_pool_has_one_kind_of_memory_and_one_bank() {
    for pool in [Pool::Device, Pool::Host, Pool::Shared] {
        assert_eq!(Pool::of(pool.kind()), pool);
    }
    assert_eq!((Pool::ALL.map(Pool::bank), Pool::BANKS.map(Pool::bank)), ([0; 5], [0, 1, 2, 3]));
}

#[test]
fn what_is_held_is_summed_over_the_pools_that_draw_on_the_same_memory() {
    let heap = &mut Heap::<Growable>::new();
    for (pool, size) in
        [(Pool::Device, 8), (Pool::Scratch, 16), (Pool::Host, 32), (Pool::Bank1, 64)]
    {
        allocate(heap, Request::new(pool, size * KIB));
    }
    assert_eq!(heap.held(Pool::Zeroed), (24 * KIB, 4 * MIB - 24 * KIB));
}

#[test]
fn a_handle_with_any_bit_changed_is_refused() {
    let heap = &mut Heap::<Growable>::new();
    for allocation in [16, 16, 8192, 8192].map(|size| allocate(heap, device(size))) {
        let bits = allocation.to_bits();
        assert_eq!(
            (bits[0], Allocation::from_bits(bits)),
            (allocation.address(), Some(allocation))
        );
        for (word, bit) in (0..128).map(|bit| (bit / 64, bit % 64)) {
            let mut changed = bits;
            changed[word] ^= 1 << bit;
            assert_eq!(
                heap.free(Allocation::from_bits(changed).unwrap()),
                Err(Refusal::NotAllocated)
            );
        }
    }
    assert_eq!(Allocation::from_bits([1, 0]), None);
}

/// The block capacity and the cache's cap of a pool, in KiB.
fn defaults<S: Storage>(pool: Pool, memory: u64, banks: [u64; 3]) -> [u64; 2] {
    let (mut heap, mut info) = (Heap::<S>::new(), DeviceInfo::MINIMAL);
    (info.memory, info.banks) = (memory * KIB, banks.map(|size| size * KIB));
    heap.configure_for(&info);
    [heap.settings(pool).block_capacity / KIB, heap.settings(pool).cache_cap / KIB]
}

#[test]
fn a_small_device_has_room_for_several_blocks_and_may_cache_them() {
    let sizes = [32, 256, 2048, 8192, 64 << 10]
        .map(|memory| defaults::<Growable>(Pool::Device, memory, [0; 3]));
    assert_eq!(sizes, [[4, 32], [16, 256], [64, 2048], [128, 2048], [1024, 8192]]);
}

#[test]
fn blocks_are_so_large_that_memory_runs_out_before_their_records() {
    assert_eq!(defaults::<Fixed<9, 8>>(Pool::Device, 64 << 10, [0; 3]), [16 << 10; 2]);
    assert_eq!(defaults::<Fixed<9, 8>>(Pool::Scratch, 64 << 10, [0; 3]), [1024, 2048]);
    assert_eq!(defaults::<Compact<9, 8>>(Pool::Device, 260, [0; 3]), [32, 260]);
    assert_eq!(defaults::<Compact<9, 8, 8>>(Pool::Bank2, 256, [0, 512, 0]), [128, 512]);
    assert_eq!(defaults::<Compact<9, 8, 8>>(Pool::Bank2, 256, [512; 3]), [256, 512]);
}

#[test]
fn one_block_takes_a_whole_bank_only_if_no_other_pool_draws_on_it() {
    assert_eq!(defaults::<Compact<9, 1>>(Pool::Device, 256, [0; 3]), [256; 2]);
    assert_eq!(defaults::<Compact<9, 1, 8>>(Pool::Device, 256, [512, 0, 0]), [128, 256]);
    assert_eq!(defaults::<Compact<9, 1, 8>>(Pool::Bank1, 256, [512, 0, 0]), [512; 2]);
}

#[test]
fn opening_a_device_changes_only_what_it_must_of_a_configured_pool() {
    let mut info = DeviceInfo::MINIMAL;
    (info.memory, info.page_size, info.transfer_alignment) = (MIB, 8192, 4);
    for (has_new_pages, page_size) in [(false, 4096), (true, 8192)] {
        let mut heap = Heap::<Growable>::new();
        let chosen = PoolSettings { cache_cap: 7, ..PoolSettings::DEFAULT };
        heap.configure(Pool::Device, chosen);
        heap.complete_settings(&info, has_new_pages);
        assert_eq!(heap.settings(Pool::Device), PoolSettings { page_size, isolation: 4, ..chosen });
        assert_eq!(heap.settings(Pool::Scratch), PoolSettings::for_device(Pool::Scratch, &info));
    }
}

/// The sizes of the blocks to try for a request, in KiB.
fn block_sizes<S: Storage>(size: u64) -> Vec<u64> {
    let mut heap = Heap::<S>::new();
    heap.configure(
        Pool::Device,
        PoolSettings { block_capacity: 96 * KIB, ..PoolSettings::DEFAULT },
    );
    let first = heap.block_for(&device(size * KIB), false).ok();
    let all = core::iter::successors(first, |&spec| BlockSpec::smaller(spec));
    all.take(9).map(|spec| spec.size() / KIB).collect()
}

#[test]
fn only_fixed_storage_offers_smaller_blocks() {
    assert_eq!(block_sizes::<Fixed<9, 8>>(16), [96, 64, 32, 16]);
    assert_eq!(block_sizes::<Compact<9, 8>>(60), [96, 64]);
    assert_eq!(block_sizes::<Growable>(16), [96]);
}

#[test]
fn a_request_needs_only_the_records_that_it_uses() {
    // Each list of records has one for its own use.
    assert!(Checked::<Fixed<2, 1>>::new().allocate(device(16).in_own_block()).is_ok());
    assert!(Checked::<Fixed<2, 1>>::new().allocate(device(4 * MIB)).is_ok());
    let mut checked = Checked::<Fixed<3, 1>>::new();
    assert!(checked.allocate(device(MIB)).is_ok());
    assert_eq!(checked.allocate(device(16)), Err(Refusal::Full));
    assert!(checked.allocate(device(MIB)).is_ok());
}

#[test]
fn without_a_record_for_a_slab_a_small_request_takes_an_empty_slabs_or_else_a_segment() {
    let mut checked = Checked::<Fixed<9, 2>>::new();
    let first = checked.allocate(device(16)).unwrap();
    checked.allocate(device(32)).unwrap();
    assert_eq!(checked.heap.stats(Pool::Device).in_use, 16 + 256);
    checked.free(first);
    checked.allocate(device(64)).unwrap();
    assert_eq!(checked.heap.stats(Pool::Device).in_use, 256 + 64);
}

/// Whether a request is served from memory that an empty slab has.
fn takes_an_empty_slabs_memory<S: Storage>() -> bool {
    let mut checked = Checked::<S>::new();
    let [slot, ..] = [4096, MIB, 768 * KIB].map(|size| checked.allocate(device(size)).unwrap());
    checked.free(slot);
    checked.allocate(device(256 * KIB)) == Ok(slot)
}

#[test]
fn only_in_fixed_storage_an_empty_slab_gives_up_its_memory() {
    assert!(takes_an_empty_slabs_memory::<Fixed<9, 4>>());
    assert!(!takes_an_empty_slabs_memory::<Growable>());
}

/// Whether a small request is served from a gap that is too small for a slab.
fn takes_a_gap<S: Storage>(is_short: bool) -> bool {
    let heap = &mut Heap::<S>::new();
    [MIB, MIB - 256].into_iter().for_each(|size| _ = allocate(heap, device(size)));
    heap.allocate_with_fallback(&device(16), is_short).is_ok()
}

#[test]
fn a_small_request_does_without_a_slab_when_fixed_storage_is_short_of_memory() {
    assert_eq!([false, true].map(takes_a_gap::<Fixed<9, 4>>), [false, true]);
    assert!(!takes_a_gap::<Growable>(true));
}

#[test]
fn compact_storage_takes_the_first_of_the_smallest_holes_and_rounds_to_the_alignment() {
    let mut checked = Checked::<Compact<20, 2>>::new();
    let holes = [96, 48, 48, 32]
        .map(|size| [size, 16].map(|it| checked.allocate(device(it).aligned(1)).unwrap())[0]);
    holes.into_iter().for_each(|hole| checked.free(hole));
    assert_eq!(checked.allocate(device(33).aligned(1)), Ok(holes[1]));
    for (size, align, taken) in [(1, 1, 16), (33, 32, 64), (257, 256, 512), (257, 4096, 512)] {
        let mut checked = Checked::<Compact<20, 2>>::new();
        checked.allocate(device(size).aligned(align)).unwrap();
        assert_eq!(checked.heap.stats(Pool::Device).in_use, taken);
    }
}

#[test]
fn compact_storage_tells_pooled_from_direct() {
    let mut checked = Checked::<Compact<20, 4>>::new();
    for request in [device(16), device(3 * MIB), device(32).in_own_block()] {
        checked.allocate(request).unwrap();
    }
    let buckets = checked.heap.buckets(Pool::Device).map(|(slot, it)| (slot, it.requested));
    assert!(buckets.eq([(None, 16 + 3 * MIB), (None, 32)]));
}

#[test]
fn slabs_serve_isolated_requests_up_to_a_unit_of_256_bytes() {
    for (isolation, taken, slabs) in [(64, 64, 1), (256, 256, 1), (512, 512, 0)] {
        let mut checked = Checked::<Growable>::new();
        checked.configure(Pool::Device, |it| it.isolation = isolation);
        checked.allocate(device(1)).unwrap();
        assert_eq!(
            (checked.heap.stats(Pool::Device).in_use, checked.heap.counts().2),
            (taken, slabs)
        );
    }
}

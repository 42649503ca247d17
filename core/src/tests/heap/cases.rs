//! What the heap must do in particular cases.

use super::{MIB, device};
use crate::driver::{Capabilities, DeviceInfo, MemoryKind};
use crate::heap::{Owner, Pool, PoolSettings, Refusal, Request};
use crate::lists::Growable;
use crate::testing::{Runner, strategies};
use crate::tests::no_setup;
use proptest::prelude::*;
use std::vec::Vec;

type Checked = super::model::Checked<Growable>;

#[test]
fn alignment_rounds_up_only_when_needed() {
    let cases = [(64, 64, 64), (65, 64, 128), (65, 1, 80), (4096, 4096, 4096), (8192, 4096, 8192)];
    for (size, align, taken) in
        cases.into_iter().chain([(4097, 1, 4352), (4097, 256, 4352), (5000, 1 << 20, 5120)])
    {
        let mut checked = Checked::new();
        checked.allocate(device(size).aligned(align)).unwrap();
        assert_eq!(checked.heap.stats(Pool::Device).in_use, taken, "{size} at {align}");
    }
    let natural = [1, 31, 32, 100, 255, 256, 5000].map(|size| device(size).align);
    assert_eq!(natural, [16, 16, 32, 64, 128, 256, 256]);
}

#[test]
fn each_change_to_a_request_leaves_the_rest() {
    let request = device(100).for_runtime().in_own_block().aligned(8);
    let (pool, owner) = (Pool::Device, Owner::Runtime);
    assert_eq!(request, Request { pool, size: 100, align: 8, owner, own_block: true });
}

#[test]
fn a_wrong_free_is_refused_with_its_reason() {
    let mut checked = Checked::new();
    for size in [65, 5000, 3 * MIB] {
        let at = checked.allocate(device(size).aligned(64)).unwrap();
        let claim = |address, kind, owner| {
            checked.heap.claim(address, kind, owner).map(|found| found.span.len())
        };
        assert_eq!(claim(at + 1, MemoryKind::Device, Owner::User), Err(Refusal::Interior));
        assert_eq!(claim(at + size, MemoryKind::Device, Owner::User), Err(Refusal::NotAllocated));
        assert_eq!(claim(at, MemoryKind::Host, Owner::User), Err(Refusal::WrongKind));
        assert_eq!(claim(at, MemoryKind::Device, Owner::Runtime), Err(Refusal::WrongOwner));
        assert_eq!(claim(at, MemoryKind::Device, Owner::User), Ok(size));
    }
}

#[test]
fn a_stale_handle_frees_nothing_that_took_over_its_record() {
    for size in [100, 5000] {
        let mut checked = Checked::new();
        let old = checked.allocate(device(size)).unwrap();
        let stale = checked.heap.find(old).unwrap().allocation;
        checked.free(old);
        checked.trim(Pool::Device);
        let new = checked.allocate(device(size)).unwrap();
        assert_eq!(checked.heap.free(stale), Err(Refusal::NotAllocated));
        assert_eq!(checked.heap.retire(stale), Err(Refusal::NotAllocated));
        checked.free(new);
    }
}

#[test]
fn an_impossible_request_is_refused_and_the_heap_still_works() {
    let mut checked = Checked::new();
    for size in [0, 1 << 60, u64::MAX - 4096, u64::MAX] {
        assert_eq!(checked.allocate(device(size)), Err(Refusal::BadSize));
    }
    for (size, align) in [(8, 1 << 63), (1 << 60, 1 << 60), (1 << 60 | 1, 1 << 60)] {
        assert_eq!(checked.allocate(device(size).aligned(align)), Err(Refusal::BadSize));
    }
    for (size, align) in [(8, 0), (8, 3), (8, 48), (9000, 48)] {
        assert_eq!(checked.allocate(device(size).aligned(align)), Err(Refusal::BadAlignment));
    }
    assert!(checked.allocate(device(5 << 30)).is_ok() && checked.allocate(device(1)).is_ok());
}

#[test]
fn a_block_holds_as_much_as_fits_and_is_whole_again_afterwards() {
    for size in [16, 256, 4096, 8192, 128 << 10, MIB] {
        let (mut checked, block) = (Checked::new(), (256 * size).clamp(32 << 10, 2 * MIB));
        checked.configure(Pool::Device, |settings| settings.block_capacity = block);
        let mut all: Vec<_> =
            (0..block / size).map(|_| checked.allocate(device(size)).unwrap()).collect();
        fastrand::Rng::with_seed(size).shuffle(&mut all);
        all.into_iter().for_each(|address| checked.free(address));
        // One empty slab may stay, somewhere.
        checked.allocate(device(block / 4)).unwrap();
        let stats = checked.heap.stats(Pool::Device);
        assert_eq!((stats.misses, stats.reserved), (1, block), "{size}");
    }
}

#[test]
fn what_was_just_freed_serves_the_same_request_again() {
    let requests = (strategies::sizes(64 * MIB), 0..22u32);
    let requests = requests.prop_map(|(size, bits)| device(size).aligned(1 << bits)).boxed();
    Runner::new(16, 100).check(no_setup(), requests, &|(), requests| {
        let mut checked = Checked::new();
        for &request in requests {
            let first = checked.allocate(request).unwrap();
            checked.free(first);
            let misses = checked.heap.stats(Pool::Device).misses;
            let second = checked.allocate(request).unwrap();
            assert_eq!(checked.heap.stats(Pool::Device).misses, misses);
            checked.free(second);
        }
    });
}

#[test]
fn the_cache_gives_up_its_oldest_block_and_no_more_than_it_must() {
    let mut checked = Checked::new();
    checked.configure(Pool::Device, |settings| settings.cache_cap = 8 * MIB);
    let blocks = [0; 3].map(|_| checked.allocate(device(4 * MIB)).unwrap());
    blocks.into_iter().for_each(|address| checked.free(address));
    assert_eq!(blocks.map(|address| checked.heap.manages(address)), [false, true, true]);
}

#[test]
fn empty_blocks_that_are_too_small_are_traded_for_one_oldest_first() {
    let mut checked = Checked::new();
    let blocks = [3, 4, 5].map(|size| checked.allocate(device(size * MIB)).unwrap());
    blocks.into_iter().for_each(|address| checked.free(address));
    checked.allocate(device(6 * MIB)).unwrap();
    assert_eq!(blocks.map(|address| checked.heap.manages(address)), [false, false, true]);
    assert_eq!(checked.heap.stats(Pool::Device).reserved, 12 * MIB);
    checked.allocate(device(8 * MIB)).unwrap();
    assert_eq!(checked.heap.stats(Pool::Device).peak_reserved, 15 * MIB);
}

#[test]
fn a_large_block_is_whole_pages_and_holds_two_if_one_would_waste_much() {
    let cases = [(9 * MIB, 99, 18), (9 * MIB, 17, 10), (10 * MIB, 99, 10), (33 * MIB, 99, 34)];
    for (size, cap, reserved) in cases.into_iter().chain([(9 * MIB, 10, 10), (9 * MIB, 9, 9)]) {
        let mut checked = Checked::new();
        checked.configure(Pool::Device, |it| (it.page_size, it.cache_cap) = (2 * MIB, cap * MIB));
        checked.allocate(device(size)).unwrap();
        assert_eq!(checked.heap.stats(Pool::Device).reserved, reserved * MIB, "{size} {cap}");
    }
}

#[test]
fn a_segment_that_fits_is_found_behind_others_that_do_not() {
    for (ample, align) in [(false, 256), (true, 256), (false, 4096), (true, 4096)] {
        let mut checked = Checked::new();
        checked.configure(Pool::Device, |settings| settings.block_capacity = MIB);
        // Holes of one bin, kept apart; only the first is long enough. Then the rest of the block.
        let sizes = (0..20).map(|n| if n == 0 { 36 << 10 } else { 32 << 10 });
        let holes: Vec<_> = sizes
            .map(|size| [size, 8192].map(|size| checked.allocate(device(size)).unwrap())[0])
            .collect();
        if !ample {
            let rest = MIB - checked.heap.stats(Pool::Device).in_use;
            checked.allocate(device(rest)).unwrap();
        }
        holes.iter().for_each(|&hole| checked.free(hole));
        let found = checked.allocate(device(33 << 10).aligned(align)).unwrap();
        assert_eq!((checked.heap.stats(Pool::Device).misses, found == holes[0]), (1, !ample));
    }
}

#[test]
fn a_request_takes_the_least_hole_that_is_clearly_large_enough() {
    for (unit, capacity) in [(8 << 10, 64 * MIB), (4 * MIB, 2 * MIB), (256 * MIB, 2 * MIB)] {
        let mut checked = Checked::new();
        checked
            .configure(Pool::Device, |it| (it.block_capacity, it.cache_cap) = (capacity, u64::MAX));
        let sizes = [6, 12, 4, 24, 5, 7, 16, 10, 8, 3];
        let holes =
            sizes.map(|n| [n * unit, 8192].map(|size| checked.allocate(device(size)).unwrap())[0]);
        holes.into_iter().for_each(|hole| checked.free(hole));
        for (n, hole) in sizes.into_iter().zip(holes) {
            assert_eq!(checked.allocate(device(n * unit - 256)), Ok(hole), "{n} of {unit}");
        }
    }
}

#[test]
fn nothing_small_goes_in_a_large_block() {
    let mut checked = Checked::new();
    let large = checked.allocate(device(64 * MIB)).unwrap();
    checked.free(large);
    for size in [1, 5000, MIB] {
        assert!(!(large..large + 64 * MIB).contains(&checked.allocate(device(size)).unwrap()));
    }
    assert_eq!(checked.allocate(device(MIB + 1)), Ok(large));
}

#[test]
fn any_loop_that_fits_the_cache_settles_to_getting_no_block() {
    // Each step replaces what a variable holds, so some allocations outlive a round.
    let steps = (0..30usize, prop::option::of((1..=256u64, 4..10u32))).boxed();
    Runner::new(12, 100).check((12..22u32, 0..22u32).boxed(), steps, &|&(page, unit), steps| {
        let (mut checked, mut variables, mut quiet) = (Checked::new(), [None; 30], 0);
        checked.configure(Pool::Device, |it| (it.cache_cap, it.page_size) = (u64::MAX, 1 << page));
        let settles = (0..400).any(|_| {
            let before = checked.heap.stats(Pool::Device).misses;
            for &(variable, wanted) in steps {
                let request =
                    wanted.map(|(units, align)| device(units << unit).aligned(1 << align));
                let new = request.map(|request| checked.allocate(request).unwrap());
                core::mem::replace(&mut variables[variable], new).inspect(|&old| checked.free(old));
            }
            quiet = if checked.heap.stats(Pool::Device).misses == before { quiet + 1 } else { 0 };
            quiet == 10
        });
        assert!(settles, "it never settled");
    });
}

#[test]
fn a_block_that_holds_only_retired_allocations_counts_in_full() {
    for size in [256, 8192] {
        let mut checked = Checked::new();
        let all = [0; 3].map(|_| checked.allocate(device(size)).unwrap());
        let held = all.map(|address| {
            checked.retire(address);
            checked.heap.held_by_retired(Pool::Device)
        });
        assert_eq!(held, [size, 2 * size, 2 * MIB]);
        let held = all.map(|address| {
            checked.free(address);
            checked.heap.held_by_retired(Pool::Device)
        });
        assert_eq!(held, [2 * MIB, 2 * MIB, 0]);
    }
}

#[test]
fn statistics_tell_buckets_and_pooled_from_direct() {
    let mut checked = Checked::new();
    checked.configure(Pool::Device, |settings| settings.largest_pooled = MIB);
    let [small, ..] = [100, 110, 5000, MIB + 1].map(|size| checked.allocate(device(size)).unwrap());
    checked.free(small);
    let used = checked.heap.buckets(Pool::Device).filter(|(_, bucket)| bucket.allocations != 0);
    let used: Vec<_> = used
        .map(|(slot, it)| (slot, it.requested, it.in_use, it.peak, it.allocations, it.misses))
        .collect();
    assert_eq!(checked.heap.buckets(Pool::Device).filter(|bucket| bucket.0.is_none()).count(), 2);
    let direct = (None, MIB + 1, MIB + 1, MIB + 1, 1, 1);
    assert_eq!(used, [(Some(128), 110, 128, 256, 2, 1), (None, 5000, 5120, 5120, 1, 0), direct]);
    let stats = checked.heap.stats(Pool::Device);
    assert_eq!((stats.pooled, stats.direct, stats.hit_rate()), (3, 1, 0.5));
    checked.allocate(device(100)).unwrap();
    assert_eq!(checked.heap.stats(Pool::Device).hit_rate(), 0.6);
}

#[test]
fn settings_are_rounded_to_what_the_arithmetic_needs() {
    let mut checked = Checked::new();
    let mut normalised = |values: [u64; 4]| {
        checked.configure(Pool::Host, |it| {
            [it.page_size, it.block_capacity, it.isolation, it.block_alignment] = values;
        });
        let it = checked.heap.settings(Pool::Host);
        [it.page_size, it.block_capacity, it.isolation, it.block_alignment]
    };
    assert_eq!(normalised([3000, 9000, 48, 48]), [4096, 12_288, 64, 16]);
    assert_eq!(normalised([1, 0, 0, 1]), [256, 4096, 1, 1]);
    assert_eq!([0, 1 << 63].map(|it| normalised([1, 0, 0, it])[3]), [1 << 63; 2]);
    assert_eq!(normalised([u64::MAX; 4]), [1 << 40, 1 << 40, 1 << 40, 1]);
}

#[test]
fn a_device_decides_its_pools_settings() {
    let mut info = DeviceInfo::MINIMAL;
    (info.memory, info.page_size, info.shared_page_size) = (64 << 30, 2 * MIB, 64 << 10);
    info.alignment = 512;
    let summary = |info: &DeviceInfo, pool| {
        let it = PoolSettings::for_device(pool, info);
        assert_eq!((it.block_alignment, it.largest_pooled), (512, u64::MAX));
        (it.page_size, it.block_capacity, it.isolation, it.cache_cap)
    };
    assert_eq!(summary(&info, Pool::Device), (2 * MIB, 2 * MIB, 1, 8192 * MIB));
    assert_eq!(summary(&info, Pool::Scratch), (2 * MIB, 2 * MIB, 1, 256 * MIB));
    assert_eq!(summary(&info, Pool::Host), (4096, 2 * MIB, 1, 256 * MIB));
    assert_eq!(summary(&info, Pool::Shared), (64 << 10, 2 * MIB, 64 << 10, 256 * MIB));
    (info.capabilities, info.memory, info.page_size) = (Capabilities::INTEGRATED, 16 * MIB, 4096);
    assert_eq!(summary(&info, Pool::Shared).2, 1);
    assert_eq!(summary(&info, Pool::Device), (4096, 256 << 10, 1, 2 * MIB));
}

use crate::{allocate, free, on_device};
use outboard_core::Error;
use outboard_core::driver::{Driver, Failure, MemoryKind};
use outboard_core::executor::Shell;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_faults::{Rig, Simulated};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const MEMORY: u64 = Simulated::MEMORY;
/// Small enough to be cached.
const BLOCK: u64 = MEMORY / 32;

fn cached(rig: &Rig<'_>) -> u64 {
    rig.ledger().heap.stats(Pool::Device).cached
}

#[test]
fn a_block_goes_back_only_after_a_whole_period_unused() {
    on_device(|rig, _| {
        let [live, reused, unused] = [BLOCK, BLOCK, 2 * BLOCK].map(|size| allocate(rig, size));
        [reused, unused].into_iter().for_each(|at| free(rig, at).unwrap());
        for left in [3, 1, 1, 1] {
            assert_eq!(allocate(rig, BLOCK), reused);
            free(rig, reused).unwrap();
            rig.executor().trim_idle().unwrap();
            assert_eq!(cached(rig), left * BLOCK);
        }
        rig.executor().trim_idle().unwrap();
        assert_eq!((cached(rig), rig.faults.count("free"), free(rig, live)), (0, 2, Ok(())));
    });
}

#[test]
fn tidying_leaves_what_may_be_kept_and_opens_no_device() {
    let device = Simulated::new(Simulated::EVERYTHING);
    let mut rig = Rig::new(&device);
    rig.tuning.cache_keep = Some(2 * BLOCK);
    rig.executor().trim_idle().unwrap();
    assert_eq!(rig.faults.count("open"), 0);
    [BLOCK; 4].map(|size| allocate(&rig, size)).into_iter().for_each(|at| free(&rig, at).unwrap());
    let mut ledger = rig.ledger();
    let settings = ledger.heap.settings(Pool::Device);
    ledger.heap.configure(Pool::Scratch, settings);
    drop(ledger);
    free(&rig, rig.executor().allocate(&Request::new(Pool::Scratch, 3 * BLOCK)).unwrap().address())
        .unwrap();
    (0..5).for_each(|_| rig.executor().trim_idle().unwrap());
    assert_eq!((cached(&rig), device.free_memory()), (2 * BLOCK, Some(MEMORY - 2 * BLOCK)));
    rig.shut_down().unwrap();
}

#[test]
fn a_cache_that_lay_unused_on_a_crowded_device_is_not_filled_again() {
    for (ours, theirs, cached_again) in [(1, 1, BLOCK), (26, 1, BLOCK), (1, 26, 0)] {
        on_device(|rig, device| {
            allocate(rig, ours * BLOCK);
            let theirs = device.allocate(MemoryKind::Device, theirs * BLOCK).unwrap();
            free(rig, allocate(rig, BLOCK)).unwrap();
            (0..2).for_each(|_| rig.executor().trim_idle().unwrap());
            assert_eq!(cached(rig), 0);
            free(rig, allocate(rig, BLOCK)).unwrap();
            assert_eq!(cached(rig), cached_again);
            unsafe { device.free(MemoryKind::Device, theirs) }.unwrap();
        });
    }
}

#[test]
fn tidying_may_meet_use_and_shutdown() {
    on_device(|rig, _| {
        std::thread::scope(|scope| {
            let user = scope.spawn(|| {
                for round in 0..2000 {
                    free(rig, allocate(rig, BLOCK + round % 3 * BLOCK)).unwrap();
                    std::thread::yield_now();
                    (round % 2 == 0).then(|| rig.shut_down().unwrap());
                }
            });
            while !user.is_finished() {
                rig.executor().trim_idle().unwrap();
            }
        })
    });
}

#[test]
fn a_shortage_that_others_cause_is_waited_out_and_ends_large_caching() {
    let device = Simulated::new(Simulated::EVERYTHING);
    let waits = AtomicU32::new(0);
    let theirs = std::sync::OnceLock::new();
    let others = |attempt| {
        if waits.fetch_add(1, Relaxed) == 7 {
            unsafe { device.free(MemoryKind::Device, *theirs.get().unwrap()) }.unwrap();
        }
        attempt < 4
    };
    let mut rig = Rig::new(&device);
    rig.others = &others;
    let ours = allocate(&rig, MEMORY / 2);
    theirs.set(device.allocate(MemoryKind::Device, MEMORY / 2 - BLOCK / 2).unwrap()).unwrap();
    let refused = |size| {
        let tried = rig.executor().allocate(&Request::new(Pool::Device, size));
        matches!(tried, Err(Error::OutOfMemory { .. }))
    };

    // It would not fit even if they left.
    assert!(refused(MEMORY / 2 + 1) && waits.load(Relaxed) == 0);
    assert!(refused(BLOCK) && waits.load(Relaxed) == 5);
    assert_eq!(rig.ledger().heap.settings(Pool::Device).cache_cap, MEMORY / 2);
    free(&rig, allocate(&rig, BLOCK)).unwrap();
    assert_eq!((waits.load(Relaxed), cached(&rig), free(&rig, ours)), (8, 0, Ok(())));
    rig.shut_down().unwrap();
}

#[test]
fn opening_a_full_device_is_tried_again() {
    let device = Simulated::new(Simulated::EVERYTHING);
    let mut rig: Rig<'_> = Rig::new(&device);
    rig.others = &|attempt| attempt < 3;
    rig.faults.fail_named("open", 0, Failure::OutOfMemory);
    assert_eq!((rig.executor().open(), rig.faults.count("open")), (Ok(()), 2));
    rig.shut_down().unwrap();
}

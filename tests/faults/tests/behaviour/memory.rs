use crate::{allocate, free, launch, on_device};
use outboard_core::Error;
use outboard_core::driver::{Advice, Capabilities, Driver, Failure, MemoryKind};
use outboard_core::executor::Shell;
use outboard_core::heap::{Pool, PoolSettings, Request};
use outboard_core::internal::prelude::*;
use outboard_core::storage::Fixed;
use outboard_faults::{Rig, Simulated};

const MEMORY: u64 = Simulated::MEMORY;

fn configure(rig: &Rig<'_>, pool: Pool, change: impl FnOnce(&mut PoolSettings)) {
    let mut ledger = rig.ledger();
    let mut settings = ledger.heap.settings(pool);
    change(&mut settings);
    ledger.heap.configure(pool, settings);
}

#[test]
fn an_impossible_size_is_an_error_and_the_heap_works_afterwards() {
    on_device(|rig, _| {
        let try_size = |size| rig.executor().allocate(&Request::new(Pool::Device, size));
        assert_eq!(try_size(u64::MAX), Err(Error::BadSize(u64::MAX)));
        assert!(matches!(try_size(1 << 59), Err(Error::OutOfMemory { .. })));
        assert_eq!(free(rig, allocate(rig, 65)), Ok(()));
    });
}

#[test]
fn a_second_foreign_interior_or_wrong_kind_of_free_is_refused() {
    on_device(|rig, _| {
        for size in [100, 10_000, 100_000] {
            let at = allocate(rig, size);
            assert!(
                matches!(free(rig, at + 1), Err(Error::Interior { allocation, .. }) if allocation.start() == at)
            );
            assert_eq!(
                unsafe { rig.executor().free(at, MemoryKind::Host) },
                Err(Error::WrongKind {
                    address: at,
                    actual: MemoryKind::Device,
                    asked: MemoryKind::Host
                })
            );
            assert_eq!(free(rig, 4096), Err(Error::NotAllocated(4096)));
            assert_eq!((free(rig, at), free(rig, at)), (Ok(()), Err(Error::NotAllocated(at))));
            assert_ne!(allocate(rig, size), allocate(rig, size));

            let request = Request::new(Pool::Device, size).for_runtime();
            let ours = rig.executor().allocate(&request).unwrap().address();
            assert_eq!(free(rig, ours), Err(Error::NotYours(ours)));
        }
    });
}

#[test]
fn zeroed_memory_is_zero_when_new_recycled_or_unpooled_with_or_without_a_fill() {
    for capabilities in [Capabilities::FILL, Capabilities::empty()] {
        let device = Simulated::new(capabilities);
        let rig = Rig::new(&device);
        configure(&rig, Pool::Zeroed, |it| (it.largest_pooled, it.cache_cap) = (50_000, MEMORY));
        for size in [1, 1, 999, 999, 40_001, 40_001, 100_000, 100_000] {
            let at = rig.executor().allocate(&Request::new(Pool::Zeroed, size)).unwrap().address();
            assert!(device.peek(at, size).iter().all(|&byte| byte == 0));
            unsafe { rig.executor().fill(at, &[0xff], size) }.unwrap();
            free(&rig, at).unwrap();
        }
        assert!(rig.ledger().heap.stats(Pool::Zeroed).hit_rate() > 0.0);
        rig.shut_down().unwrap();
    }
}

#[test]
fn the_cache_cap_is_not_overshot_and_pooling_can_be_turned_off() {
    on_device(|rig, device| {
        let held = || MEMORY - device.free_memory().unwrap();
        configure(rig, Pool::Device, |settings| settings.cache_cap = 250_000);
        let all = [0; 9].map(|_| allocate(rig, 100_000));
        all.into_iter().for_each(|at| free(rig, at).unwrap());
        assert!((100_000..=250_000).contains(&held()));
        rig.executor().trim().unwrap();
        assert_eq!(held(), 0);

        configure(rig, Pool::Device, |settings| settings.largest_pooled = 0);
        let at = allocate(rig, 100);
        assert_eq!((held(), free(rig, at), held()), (100, Ok(()), 0));
    });
}

#[test]
fn running_out_finishes_deferred_frees_releases_caches_and_retries_at_the_exact_size() {
    on_device(|rig, _| {
        let executor = rig.executor();
        for pool in [Pool::Device, Pool::Scratch, Pool::Zeroed] {
            configure(rig, pool, |settings| settings.cache_cap = MEMORY);
        }
        let mut lease = executor.lease().unwrap();
        executor.with_queue(|idle| executor.scratch(idle, 1000)).unwrap();
        free(rig, executor.allocate(&Request::new(Pool::Zeroed, 8)).unwrap().address()).unwrap();
        let (first, kept) = (allocate(rig, MEMORY / 2), Request::new(Pool::Device, 10));
        executor.allocate(&kept.in_own_block()).unwrap();
        unsafe {
            executor.launch(&mut lease, &launch(rig, c"add", &[first, 8, 1])).unwrap();
            executor.free_after(&mut lease, first, MemoryKind::Device).unwrap();
        }
        allocate(rig, MEMORY - 1010);

        let error = executor.allocate(&Request::new(Pool::Device, 1001)).unwrap_err();
        let in_use = MEMORY - 1000;
        assert_eq!(
            error.to_string(),
            format!(
                "out of device memory: 1001 bytes requested, {in_use} in use, 0 cached, 1000 free on the device"
            )
        );
        allocate(rig, 1000);
        executor.release(lease).unwrap();
    });
}

#[test]
fn running_out_counts_what_is_held_and_unused_in_every_pool_of_that_kind() {
    on_device(|rig, _| {
        for pool in [Pool::Device, Pool::Scratch, Pool::Host] {
            rig.executor().allocate(&Request::new(pool, 8192)).unwrap();
        }
        let (kind, block) = (MemoryKind::Device, 64 << 10);
        let (in_use, cached, free) = (2 * 8192, 2 * (block - 8192), Some(MEMORY - 2 * block));
        assert_eq!(
            rig.executor().allocate(&Request::new(Pool::Device, MEMORY)),
            Err(Error::OutOfMemory { kind, requested: MEMORY, in_use, cached, free })
        );
    });
}

#[test]
fn memory_freed_on_a_queue_is_not_reused_until_the_queue_has_passed_that_point() {
    on_device(|rig, _| {
        let executor = rig.executor();
        for size in [64, 10_000, 100_000] {
            let (mut lease, at) = (executor.lease().unwrap(), allocate(rig, size));
            unsafe {
                executor.launch(&mut lease, &launch(rig, c"add", &[at, size, 1])).unwrap();
                executor.free_after(&mut lease, at, MemoryKind::Device).unwrap();
            }
            assert_eq!(free(rig, at), Err(Error::NotAllocated(at)));
            executor.with_queue(|other| executor.wait(other)).unwrap();
            assert_ne!(allocate(rig, size), at);
            executor.wait(&mut lease).unwrap();
            assert_eq!(allocate(rig, size), at);
            executor.release(lease).unwrap();
        }
    });
}

#[test]
fn a_free_inside_a_callback_calls_no_driver_and_is_done_later() {
    on_device(|rig, device| {
        let request = Request::new(Pool::Device, 100).in_own_block();
        let at = rig.executor().allocate(&request).unwrap().address();
        assert_eq!(rig.as_callback(|| free(rig, at)), Ok(()));
        assert!(device.block_around(at).is_some());
        rig.executor().with_queue(|_| Ok(())).unwrap();
        assert_eq!(device.block_around(at), None);
    });
}

#[test]
fn advice_gets_a_block_of_its_own_and_shared_memory_is_not_split_below_a_page() {
    on_device(|rig, device| {
        let shared = || rig.executor().allocate(&Request::new(Pool::Shared, 8)).unwrap().address();
        let before = shared();
        let advised = rig.executor().allocate_advised(100, Advice::ReadMostly).unwrap().address();
        let after = shared();
        assert_eq!(device.advised(), [(advised, 100)]);
        assert_eq!(device.block_around(before), device.block_around(after));
        assert_ne!(device.block_around(before), device.block_around(advised));
        assert_ne!(before / 4096, after / 4096);
    });
}

#[test]
fn teardown_frees_everything_it_can_and_then_reports_the_failure() {
    on_device(|rig, _| {
        for pool in Pool::ALL {
            rig.executor().allocate(&Request::new(pool, 100).for_runtime()).unwrap();
        }
        rig.faults.fail_named("free", 1, Failure::Other);
        assert!(matches!(rig.shut_down(), Err(Error::Driver(error)) if error.call == "free"));
        assert_eq!(rig.faults.count("free"), 5);
    });
}

#[test]
fn cached_blocks_give_up_their_records_when_fixed_storage_is_full() {
    let device = Simulated::new(Capabilities::empty());
    let rig = Rig::<Fixed<32, 3>>::new(&device);
    rig.executor().configure_pool(Pool::Device, |it| it.block_capacity = 64 << 10);
    let allocate = |request| rig.executor().allocate(&request);
    let cached = [0; 3].map(|_| allocate(Request::new(Pool::Device, 50_000)).unwrap());
    let other = Request::new(Pool::Scratch, 8);
    assert_eq!(allocate(other), Err(Error::Full));
    cached.into_iter().for_each(|it| unsafe { rig.executor().free_allocation(it) }.unwrap());
    assert!(allocate(other).is_ok());
    rig.shut_down().unwrap();
}

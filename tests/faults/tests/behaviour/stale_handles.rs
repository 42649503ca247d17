//! A handle that has outlived what it named takes nothing from the next owner.

use crate::{allocate, on_device};
use outboard_core::Error;
use outboard_core::driver::MemoryKind;
use outboard_core::executor::Shell;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_faults::HostBuffer;

#[test]
fn an_allocation_cannot_free_the_next_one_at_its_address() {
    for (size, guards) in [(100, 0), (10_000, 0), (1 << 20, 0), (100, 256)] {
        on_device(|rig, _| {
            let (executor, request) = (rig.executor(), Request::new(Pool::Device, size));
            rig.ledger().heap.guard_with(guards);
            let free = |allocation| {
                let freed = unsafe { executor.free_allocation(allocation) };
                let quarantined = rig.ledger().heap.take_quarantined();
                if let Some(guarded) = quarantined {
                    unsafe { executor.release_quarantined(guarded) }.unwrap();
                }
                freed
            };
            let stale = executor.allocate(&request).unwrap();
            free(stale).unwrap();
            // More rounds than a number of 16 bits could tell apart.
            for _ in 0..if (size, guards) == (100, 0) { 70_000 } else { 3 } {
                let new = executor.allocate(&request).unwrap();
                assert_eq!(new.address(), stale.address());
                assert_eq!(free(stale), Err(Error::NotAllocated(stale.address())));
                assert_eq!(free(Allocation::from_bits(new.to_bits()).unwrap()), Ok(()));
            }
        });
    }
}

#[test]
fn a_handle_with_any_bit_changed_frees_nothing() {
    on_device(|rig, _| {
        let executor = rig.executor();
        let sizes = [16, 16, 16, 10_000, 10_000];
        let live = sizes.map(|size| executor.allocate(&Request::new(Pool::Device, size)).unwrap());
        for (allocation, bit) in live.into_iter().flat_map(|it| (0..128).map(move |n| (it, n))) {
            let mut bits = allocation.to_bits();
            bits[bit / 64] ^= 1 << (bit % 64);
            let changed = Allocation::from_bits(bits).unwrap();
            assert!(unsafe { executor.free_allocation(changed) }.is_err(), "bit {bit}");
        }
        assert_eq!(executor.pool_stats(Pool::Device).requested, sizes.iter().sum());
    });
}

#[test]
fn a_copy_of_a_lease_ends_with_the_lease() {
    on_device(|rig, _| {
        let executor = rig.executor();
        let lease = executor.lease().unwrap();
        // C can copy a lease like this.
        let mut copy = unsafe { std::ptr::read(&lease) };
        executor.release(lease).unwrap();
        let next = executor.lease().unwrap();
        assert!(next.queue() == copy.queue() && executor.holds(&next) && !executor.holds(&copy));

        let address = allocate(rig, 100);
        let freed = unsafe { executor.free_after(&mut copy, address, MemoryKind::Device) };
        assert_eq!((freed, executor.release(copy)), (Err(Error::Stale), Err(Error::Stale)));
        assert!(executor.allocation_at(address).is_some());
        assert_eq!(rig.ledger().queues().counts(), (1, 1));
        executor.release(next).unwrap();
    });
}

#[test]
fn a_copy_of_a_lease_or_mark_completes_no_free_of_the_next_lease() {
    on_device(|rig, _| {
        let executor = rig.executor();
        let free_after = |lease: &mut _| {
            unsafe { executor.free_after(lease, allocate(rig, 128), MemoryKind::Device) }.unwrap();
        };
        let mut lease = executor.lease().unwrap();
        let mut copy = unsafe { std::ptr::read(&lease) };
        // The copy gets ahead of the lease, to positions that the next lease will use again.
        free_after(&mut copy);
        let mark = executor.mark(&mut copy, false).unwrap();
        let mark_copy = unsafe { std::ptr::read(&mark) };
        executor.release_mark(mark);
        executor.wait(&mut lease).unwrap();
        executor.release(lease).unwrap();

        let mut next = executor.lease().unwrap();
        free_after(&mut next);
        assert_eq!(executor.wait(&mut copy), Err(Error::Stale));
        assert_eq!(executor.wait_mark(&mark_copy), Err(Error::Stale));
        assert_eq!(executor.pool_stats(Pool::Device).deferred, 256);
        executor.release(next).unwrap();
        assert_eq!(executor.pool_stats(Pool::Device).deferred, 0);
    });
}

#[test]
fn an_event_that_is_given_back_twice_is_lent_only_once() {
    on_device(|rig, _| {
        let executor = rig.executor();
        let [event, _kept] = [0; 2].map(|_| executor.take_event(false).unwrap());
        (0..2).for_each(|_| executor.give_event(false, event));
        let [first, second] = [0; 2].map(|_| executor.borrow_event(false).unwrap());
        assert!(first.event() == event && second.event() != event);

        executor.return_event(false, first).unwrap();
        assert_eq!(executor.borrow_event(false).unwrap().event(), event);
        assert_eq!(executor.return_event(false, first), Err(Error::Stale));
        assert_eq!(rig.ledger().events(false).counts().1, 3);
    });
}

#[test]
fn what_a_reset_took_back_frees_nothing_that_was_made_since() {
    on_device(|rig, _| {
        let (executor, host) = (rig.executor(), HostBuffer::new(4096, 1));
        let begin = || {
            let mut plan = Plan::new();
            plan.push(Item::data(host.at(0), host.span(0, 64), MapFlags::empty())).unwrap();
            let region = unsafe { executor.begin_region(&mut plan, || false) }.unwrap();
            let mut lease = executor.lease().unwrap();
            let mark = executor.mark(&mut lease, false).unwrap();
            executor.wait(&mut lease).unwrap();
            (plan, region, lease, mark)
        };
        let (mut old_plan, old_region, old_lease, old_mark) = begin();
        unsafe { executor.reset() }.unwrap();
        let (mut plan, region, lease, mark) = begin();

        assert_eq!(executor.end_region(old_region, &mut old_plan), Err(Error::Stale));
        assert_eq!(executor.release(old_lease), Err(Error::Stale));
        assert!(!executor.holds_mark(&old_mark));
        executor.release_mark(old_mark);

        assert!(executor.holds(&lease) && executor.holds_mark(&mark));
        let mapping = executor.mapping_from(host.at(0)).expect("still mapped");
        assert!(executor.allocation_at(mapping.device).is_some());
        executor.release(lease).unwrap();
        executor.end_region(region, &mut plan).unwrap();
        assert_eq!(executor.pool_stats(Pool::Device).in_use, 0);
    });
}

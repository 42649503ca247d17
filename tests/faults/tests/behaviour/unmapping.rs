//! Unmapped memory, while another library's work may still be using it.

use outboard_core::Span;
use outboard_core::driver::{Capabilities, Driver};
use outboard_core::executor::{Ledger, Shell};
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::storage::{Fixed, Growable, Storage};
use outboard_faults::{HostBuffer, Rig, Simulated};

const SHARED: Capabilities = Simulated::EVERYTHING.union(Capabilities::FOREIGN_WORK);

fn plan<S: Storage>(span: Span) -> Box<Plan<S>> {
    let mut plan = Box::new(Plan::new());
    plan.push(Item::data(span.start(), span, MapFlags::TO)).unwrap();
    plan
}

/// Maps and unmaps `span` in the way of that number, and has `meanwhile` use its device address.
fn map_briefly<S: Storage>(rig: &Rig<'_, S>, way: u8, span: Span, meanwhile: impl FnOnce(u64))
where
    Ledger<S>: Send,
{
    let (executor, mut inner) = (rig.executor(), plan(span));
    let enter = || unsafe { executor.enter(&mut plan(span)) }.unwrap();
    let exit = || unsafe { executor.exit(&mut plan(span)) }.unwrap();
    if way == 0 {
        enter();
        meanwhile(executor.translate(span.start()).unwrap());
        return exit();
    }
    let region = unsafe { executor.begin_region(&mut inner, || true) }.unwrap();
    if way == 1 {
        // The region is the first to map it and the last to let go.
        enter();
        meanwhile(executor.translate(span.start()).unwrap());
        exit();
    } else {
        meanwhile(executor.address_in_kernels(span.start()).unwrap());
    }
    executor.end_region(region, &mut inner).unwrap();
}

/// The simulated device panics if a block is freed under queued work.
fn outlives_foreign_work<S: Storage>(fence: Capabilities, way: u8, len: u64)
where
    Ledger<S>: Send,
{
    let device = Simulated::new(SHARED.union(fence));
    let (mut rig, host) = (Rig::<S>::new(&device), HostBuffer::new(2 * len as usize, 1));
    (rig.tuning.spare_captures, rig.tuning.cache_keep) = (fence.is_empty(), Some(1 << 20));
    rig.executor().open().unwrap();
    let foreign = device.create_queue().unwrap();
    for _ in 0..100 {
        map_briefly(&rig, way, host.span(0, len), |address| {
            unsafe { device.fill(foreign, address, &[0xee], len) }.unwrap();
        });
        map_briefly(&rig, 0, host.span(len, len), |address| {
            unsafe { device.wait(foreign) }.unwrap();
            let wanted = &host[len as usize..][..len as usize];
            assert!(device.peek(address, len) == wanted, "way {way}, {len} bytes");
        });
    }
    rig.executor().trim().unwrap();
    assert_eq!(rig.ledger().table.counts(), (0, 0, 0));
    let stats = rig.ledger().heap.stats(Pool::Device);
    assert_eq!((stats.in_use, stats.deferred), (0, 0));
    unsafe { device.destroy_queue(foreign) }.unwrap();
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn it_is_not_reused_or_given_back_until_that_work_is_over() {
    for (way, len) in (0..3).flat_map(|way| [64, 20_000, 1_500_000].map(|len| (way, len))) {
        for fence in [Capabilities::empty(), Capabilities::FENCE] {
            outlives_foreign_work::<Growable>(fence, way, len);
        }
    }
}

#[test]
fn none_is_lost_when_the_list_of_deferred_frees_is_full() {
    outlives_foreign_work::<Fixed<16, 16>>(Capabilities::empty(), 0, 64);
}

#[test]
fn what_lived_inside_one_region_is_reused_at_once_with_no_fence() {
    let device = Simulated::new(SHARED);
    let (rig, host) = (Rig::<Growable>::new(&device), HostBuffer::new(1 << 16, 1));
    let run = || {
        let mut plan = plan(host.span(0, 1 << 16));
        let region = unsafe { rig.executor().begin_region(&mut plan, || false) }.unwrap();
        rig.executor().end_region(region, &mut plan).unwrap();
        plan.items()[0].device_base()
    };
    let warm = (run(), run()).1;
    assert!((0..300).all(|_| run() == warm));
    assert_eq!(rig.faults.count("wait_idle"), 0);
    map_briefly(&rig, 0, host.span(0, 1 << 16), |_| {});
    assert_eq!(rig.faults.count("wait_idle"), 1);
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn a_fence_waits_for_a_watched_region_only_until_it_ends() {
    crate::on_device(|rig, _| {
        let (executor, mut plan) = (rig.executor(), Plan::new());
        let waits_in_fence = || {
            let before = rig.faults.count("wait");
            executor.finish_device(true).unwrap();
            rig.faults.count("wait") - before
        };
        let mut region = unsafe { executor.begin_region(&mut plan, || true) }.unwrap();
        executor.watch(region.lease());
        assert_eq!(waits_in_fence(), 1);
        executor.end_region(region, &mut plan).unwrap();
        assert_eq!(waits_in_fence(), 0);
    });
}

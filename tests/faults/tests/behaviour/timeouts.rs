//! A device that never answers, and resets.

use crate::{allocate, launch};
use outboard_core::Error;
use outboard_core::driver::{Capabilities, Direction::*, Driver};
use outboard_core::executor::Shell;
use outboard_core::heap::{Pool, Request};
use outboard_core::lifecycle::DeviceState;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_faults::{HostBuffer, Rig, Simulated};

pub(crate) const ABORTS: Capabilities = Simulated::EVERYTHING.union(Capabilities::ABORT);

/// The clock wraps around within every timeout.
pub(crate) fn with_clock(device: &Simulated, timeout_ms: Option<u32>) -> Rig<'_> {
    let mut rig = Rig::new(device);
    (rig.clock, rig.tuning.timeout_ms) = (Some((u32::MAX - 3).into()), timeout_ms);
    rig
}

fn timed<T>(rig: &Rig<'_>, work: impl FnOnce() -> T) -> (T, u32) {
    let start = rig.milliseconds().unwrap();
    (work(), rig.milliseconds().unwrap().wrapping_sub(start))
}

/// Resets the device, of which nothing may be left, and checks that it works afterwards.
pub(crate) fn reset_and_use(rig: &Rig<'_>, device: &Simulated) {
    assert_eq!(unsafe { rig.executor().reset() }, Ok(()));
    assert_eq!((rig.faults.live(), rig.executor().state()), (vec![], DeviceState::Closed));
    let (host, at) = (HostBuffer::new(100, 3), allocate(rig, 100));
    unsafe { rig.executor().copy(ToDevice, at, host.at(0), 100) }.unwrap();
    assert_eq!(device.peek(at, 100), host[..100]);
    assert_eq!(rig.shut_down(), Ok(()));
}

fn plan(host: &HostBuffer) -> Plan<outboard_core::storage::Growable> {
    let mut plan = Plan::new();
    plan.push(Item::data(host.at(0), host.span(0, 64), MapFlags::TO | MapFlags::FROM)).unwrap();
    plan
}

#[test]
fn every_operation_that_waits_gives_up_and_leaves_a_device_that_a_shutdown_revives() {
    type Operation = fn(&Rig<'_>, &HostBuffer, u64) -> outboard_core::Result<()>;
    let operations: [Operation; 7] = [
        |rig, host, at| unsafe { rig.executor().copy(ToDevice, at, host.at(0), 64) },
        |rig, host, at| unsafe { rig.executor().copy(ToHost, host.at(1), at, 200_000) },
        |rig, _, at| unsafe { rig.executor().fill(at + 1, &[1], 100) },
        |rig, _, _| rig.executor().allocate(&Request::new(Pool::Zeroed, 64)).map(drop),
        |rig, host, _| unsafe { rig.executor().enter(&mut plan(host)) },
        |rig, _, _| {
            let (executor, kernel) = (rig.executor(), launch(rig, c"fail", &[]));
            executor.with_queue(|lease| unsafe { executor.launch(lease, &kernel) })
        },
        |rig, _, _| {
            rig.executor().with_queue(|lease| {
                let mark = rig.executor().mark(lease, false)?;
                let waited = rig.executor().wait_mark(&mark);
                rig.executor().release_mark(mark);
                waited
            })
        },
    ];
    for device in
        [Simulated::new(ABORTS), Simulated::new(ABORTS).with_cache(32).with_limits(512, 4)]
    {
        for (index, operation) in operations.into_iter().enumerate() {
            let (rig, host) = (with_clock(&device, Some(20)), HostBuffer::new(200_001, 1));
            let at = allocate(&rig, 200_000);
            device.hang();
            let outcome = timed(&rig, || operation(&rig, &host, at));
            assert_eq!((outcome, device.pending()), ((Err(Error::TimedOut), 21), 0), "{index}");
            assert!(matches!(rig.executor().lease(), Err(Error::DeviceLost(_))));
            assert_eq!(rig.shut_down(), Ok(()));
            reset_and_use(&rig, &device);
        }
    }
}

#[test]
fn the_timeout_is_ten_seconds_unless_the_tuning_or_the_call_gives_one() {
    let device = Simulated::new(ABORTS);
    for (given, of_mark, waited) in [(None, false, 10_001), (Some(5), false, 6), (Some(0), true, 1)]
    {
        let rig = with_clock(&device, None);
        let (executor, mut lease) = (rig.executor(), rig.executor().lease().unwrap());
        device.hang();
        let mark = executor.mark(&mut lease, false).unwrap();
        let outcome = timed(&rig, || match given {
            None => executor.wait(&mut lease),
            Some(timeout) if of_mark => executor.wait_mark_timeout(&mark, timeout),
            Some(timeout) => executor.wait_timeout(&mut lease, timeout),
        });
        assert_eq!(outcome, (Err(Error::TimedOut), waited));
        reset_and_use(&rig, &device);
    }
}

#[test]
fn work_that_another_wait_aborted_never_counts_as_complete() {
    let device = Simulated::new(ABORTS);
    let rig = with_clock(&device, Some(5));
    let executor = rig.executor();
    let [mut first, mut second] = [(); 2].map(|()| executor.lease().unwrap());
    let marks = [&mut first, &mut second].map(|lease| executor.mark(lease, false).unwrap());
    device.hang();
    assert_eq!(executor.wait(&mut first), Err(Error::TimedOut));
    assert_eq!(unsafe { device.query(second.queue()) }, Ok(true));
    let DeviceState::Lost(cause) = executor.state() else { panic!("it was given up") };
    let lost = Error::DeviceLost(cause);
    assert_eq!((executor.poll(&mut second), executor.poll_mark(&marks[1])), (Err(lost), Err(lost)));
    assert_eq!((executor.wait_mark(&marks[1]), executor.release(second)), (Err(lost), Err(lost)));
    reset_and_use(&rig, &device);
}

#[test]
fn a_wait_with_a_timeout_reports_failed_work_only_once_the_queue_is_idle() {
    let device = Simulated::new(ABORTS);
    let rig = with_clock(&device, None);
    let (executor, at, kernel) = (rig.executor(), allocate(&rig, 8), launch(&rig, c"fail", &[]));
    let failed = executor.with_queue(|lease| unsafe {
        executor.launch(lease, &kernel)?;
        executor.launch(lease, &kernel)?;
        executor.queue_fill(lease, at, &[3], 8)
    });
    assert_eq!(failed, Err(Error::Driver(Simulated::KERNEL_FAILURE)));
    assert_eq!((device.peek(at, 8), executor.state()), (vec![3; 8], DeviceState::Ready));
    assert_eq!((rig.faults.count("wait"), rig.shut_down()), (0, Ok(())));
}

#[test]
fn a_construct_does_not_wait_for_ever_for_a_region_that_was_dropped() {
    let device = Simulated::new(ABORTS);
    let (rig, host) = (with_clock(&device, Some(20)), HostBuffer::new(64, 1));
    drop(unsafe { rig.executor().begin_region(&mut plan(&host), || false) }.unwrap());
    assert_eq!(unsafe { rig.executor().enter(&mut plan(&host)) }, Err(Error::TimedOut));
    reset_and_use(&rig, &device);
}

#[test]
fn a_timeout_that_cannot_be_kept_is_refused() {
    let foreign = ABORTS | Capabilities::FOREIGN_WORK;
    for (capabilities, has_clock, named) in [
        (ABORTS, false, "clock"),
        (Simulated::EVERYTHING, true, "ABORT"),
        (foreign, true, "FOREIGN"),
    ] {
        let device = Simulated::new(capabilities);
        let mut rig = with_clock(&device, Some(5));
        rig.clock = rig.clock.filter(|_| has_clock);
        assert!(rig.executor().open().unwrap_err().to_string().contains(named));
    }
    crate::on_device(|rig, _| {
        let waited = rig.executor().with_queue(|lease| rig.executor().wait_timeout(lease, 5));
        assert_eq!(waited, Err(Error::Unsupported("a timeout without a clock")));
    });
}

#[test]
fn a_reset_takes_back_what_was_dropped_with_its_work_still_queued() {
    for capabilities in [Simulated::EVERYTHING, ABORTS] {
        let device = Simulated::new(capabilities);
        let (rig, host) = (Rig::new(&device), HostBuffer::new(128, 1));
        let (executor, at) = (rig.executor(), allocate(&rig, 64));
        let mut lease = executor.lease().unwrap();
        unsafe { executor.queue_copy(&mut lease, ToHost, host.at(64), at, 64) }.unwrap();
        let mark = executor.mark(&mut lease, true).unwrap();
        unsafe { executor.free_after(&mut lease, at, Pool::Device.kind()) }.unwrap();
        let region = unsafe { executor.begin_region(&mut plan(&host), || true) }.unwrap();
        executor.take_event(false).unwrap();
        // Someone else's queue is not destroyed.
        let theirs = device.create_queue().unwrap();
        drop((lease, mark, region, unsafe { executor.adopt(theirs) }.unwrap()));
        if capabilities == ABORTS {
            device.hang();
        }
        assert_eq!(unsafe { executor.shut_down() }, Err(Error::InUse));
        reset_and_use(&rig, &device);
    }
}

use crate::{allocate, launch, on_device};
use outboard_core::Error;
use outboard_core::driver::{Capabilities, Direction, Failure, MemoryKind};
use outboard_core::executor::Shell;
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;
use outboard_faults::{HostBuffer, Rig, Simulated};

#[test]
fn a_queued_fill_reads_any_pattern_at_once_and_writes_only_its_range() {
    for lacking in [Capabilities::empty(), Capabilities::FILL, Capabilities::HOST_MEMORY] {
        let device = Simulated::new(Simulated::EVERYTHING - lacking);
        let rig = Rig::new(&device);
        let (executor, at) = (rig.executor(), allocate(&rig, 200_000));
        for (unit, count) in [(1, 9), (2, 1), (4, 999), (8, 7), (12, 9001), (64, 3000), (20_000, 3)]
        {
            for (offset, period) in [(0, 251), (1, 251), (4, 2), (3, 1)] {
                let mut pattern: Vec<u8> = (0..unit).map(|at| (at % period + 1) as u8).collect();
                let mut wanted = vec![0; 200_000];
                wanted[offset..][..unit * count].copy_from_slice(&pattern.repeat(count));
                let filled = executor.with_queue(|lease| unsafe {
                    executor.queue_fill(lease, at, &[0], 200_000)?;
                    executor.queue_fill(
                        lease,
                        at + offset as u64,
                        &pattern,
                        (unit * count) as u64,
                    )?;
                    pattern.fill(0xee);
                    Ok(())
                });
                assert!(filled.is_ok() && device.peek(at, 200_000) == wanted, "{unit} at {offset}");
            }
        }
        let stats = rig.ledger().heap.stats(Pool::Host);
        assert_eq!((stats.in_use, stats.deferred), (0, 0));
        for pattern in [&[][..], &[1, 2, 3]] {
            let filled =
                executor.with_queue(|lease| unsafe { executor.queue_fill(lease, at, pattern, 8) });
            assert!(matches!(filled, Err(Error::BadShape(_))));
        }
        assert_eq!(rig.shut_down(), Ok(()));
    }
}

#[test]
fn a_staged_transfer_keeps_its_place_in_the_queue() {
    const LEN: u64 = 600 << 10;
    let (source, back) = (HostBuffer::new(LEN as usize, 1), HostBuffer::new(LEN as usize, 2));
    let device = Simulated::new(Simulated::EVERYTHING);
    let mut rig = Rig::new(&device);
    rig.threads = 3;
    let (executor, at, shape) = (rig.executor(), allocate(&rig, LEN), Strided::row(LEN));
    let ran = executor.with_queue(|lease| unsafe {
        executor.queue_fill(lease, at, &[7], LEN)?;
        executor.queue_transfer(lease, Direction::ToDevice, at, source.at(0), &shape)?;
        executor.launch(lease, &launch(&rig, c"add", &[at, LEN, 1]))?;
        executor.queue_transfer(lease, Direction::ToHost, back.at(0), at, &shape)
    });
    assert_eq!(ran, Ok(()));
    assert!(back.iter().zip(source.iter()).all(|(&back, &sent)| back == sent.wrapping_add(1)));
    assert!(rig.faults.count("copy") > 10, "it was not staged");
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn a_small_strided_transfer_is_one_queued_call() {
    let host = HostBuffer::new(100, 3);
    on_device(|rig, device| {
        let (executor, at) = (rig.executor(), allocate(rig, 100));
        let mut shape = Strided::row(2);
        shape.repeat(3, 2, 10).unwrap();
        let mut lease = executor.lease().unwrap();
        unsafe { executor.queue_transfer(&mut lease, Direction::ToDevice, at, host.at(0), &shape) }
            .unwrap();
        assert_eq!((rig.faults.count("copy_rect"), device.pending()), (1, 3));
        executor.release(lease).unwrap();
        assert_eq!(device.peek(at, 6), [0, 1, 10, 11, 20, 21].map(|at| host[at]));
    });
}

#[test]
fn a_passed_mark_releases_only_the_frees_deferred_before_it() {
    on_device(|rig, _| {
        let (executor, [first, second]) = (rig.executor(), [0; 2].map(|_| allocate(rig, 256)));
        let deferred = || rig.ledger().heap.stats(Pool::Device).deferred;
        let mut lease = executor.lease().unwrap();
        unsafe { executor.free_after(&mut lease, first, MemoryKind::Device) }.unwrap();
        let mark = executor.mark(&mut lease, false).unwrap();
        unsafe { executor.free_after(&mut lease, second, MemoryKind::Device) }.unwrap();
        assert_eq!((deferred(), executor.wait_mark(&mark), deferred()), (512, Ok(()), 256));
        assert!(matches!(executor.elapsed(&mark, &mark), Err(Error::Unsupported(_))));
        executor.release_mark(mark);
        rig.faults.fail_named("record", 0, Failure::Other);
        assert!(executor.mark(&mut lease, false).is_err());
        assert_eq!(rig.ledger().events(false).counts().1, 0);
        executor.release(lease).unwrap();
    });
}

#[test]
fn a_transfer_of_a_pin_with_partial_pages_is_queued_run_by_run() {
    let host = HostBuffer::new(5 * 4096, 4);
    on_device(|rig, device| {
        let (executor, at, pinned) =
            (rig.executor(), allocate(rig, 15_000), host.span(100, 15_000));
        unsafe { executor.pin(pinned) }.unwrap();
        let queued = executor.with_queue(|lease| unsafe {
            let shape = Strided::row(15_000);
            executor.queue_transfer(lease, Direction::ToDevice, at, pinned.start(), &shape)?;
            Ok(device.pending())
        });
        assert!(queued == Ok(3) && device.peek(at, 15_000) == host[100..15_100]);
    });
}

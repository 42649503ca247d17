use crate::{allocate, free, on_device};
use outboard_core::driver::{Direction, MemoryKind};
use outboard_core::executor::Shell;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::Guarded;
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::{Error, Span};
use outboard_faults::{HostBuffer, Rig};

const WIDTH: u16 = 512;

fn guarded(rig: &Rig<'_>, address: u64) -> Guarded {
    let found = rig.ledger().heap.guarded(address).unwrap();
    assert!(found.body.start() - found.whole.start() >= WIDTH.into(), "{found:?}");
    assert!(found.whole.end() - found.body.end() >= WIDTH.into(), "{found:?}");
    found
}

fn release_all(rig: &Rig<'_>) -> usize {
    let taken = std::iter::from_fn(|| rig.ledger().heap.take_quarantined());
    taken.map(|one| unsafe { rig.executor().release_quarantined(one) }.unwrap()).count()
}

#[test]
fn a_guarded_allocation_looks_like_any_other_and_its_guards_like_no_allocation() {
    on_device(|rig, _| {
        rig.ledger().heap.guard_with(WIDTH);
        for (size, align) in [(1, 1), (65, 64), (4000, 4096), (100_000, 256)] {
            let request = Request::new(Pool::Device, size).aligned(align);
            let address = rig.executor().allocate(&request).unwrap().address();
            let allocation = Span::new(address, size).unwrap();
            assert_eq!((address % align, guarded(rig, address).body), (0, allocation));
            assert_eq!(rig.executor().check_range(address, size), Ok(()));
            let range = Span::new(address, size + 1).unwrap();
            let past = rig.executor().check_range(address, size + 1);
            assert_eq!(past, Err(Error::OutOfBounds { range, allocation }));
            for guard in [address - 1, address + size] {
                assert_eq!(rig.executor().check_range(guard, 1), Err(Error::NotAllocated(guard)));
            }
            let listed = |from| rig.ledger().heap.find_from(from).map(|found| found.span);
            assert_eq!([listed(0), listed(address + size)], [Some(allocation), None]);
            let as_host = unsafe { rig.executor().free(address, MemoryKind::Host) };
            assert!(matches!(as_host, Err(Error::WrongKind { .. })));
            assert_eq!(free(rig, address), Ok(()));
            assert_eq!(free(rig, address), Err(Error::NotAllocated(address)));
        }
        for size in [0, u64::MAX, (1 << 60) - 1] {
            let refused = rig.executor().allocate(&Request::new(Pool::Device, size));
            assert_eq!(refused, Err(Error::BadSize(size)));
        }
        assert_eq!((release_all(rig), rig.ledger().heap.stats(Pool::Device).in_use), (4, 0));
    });
}

#[test]
fn freed_memory_is_not_reused_until_its_queue_has_passed_and_its_quarantine_is_over() {
    on_device(|rig, _| {
        rig.ledger().heap.guard_with(WIDTH);
        let (executor, first) = (rig.executor(), allocate(rig, 5000));
        let mut lease = executor.lease().unwrap();
        unsafe { executor.free_after(&mut lease, first, MemoryKind::Device) }.unwrap();
        assert_eq!(release_all(rig), 0);
        executor.release(lease).unwrap();
        let second = allocate(rig, 5000);
        assert_ne!(second, first);
        assert!(unsafe { executor.release_quarantined(guarded(rig, second)) }.is_err());
        assert_eq!((release_all(rig), allocate(rig, 5000)), (1, first));
    });
}

#[test]
fn each_mapping_has_guards_of_its_own_which_no_upload_touches() {
    on_device(|rig, _| {
        rig.ledger().heap.guard_with(WIDTH);
        let (executor, host) = (rig.executor(), HostBuffer::new(8192, 1));
        let spans = [host.span(3, 5), host.span(8, 100), host.span(4100, 40)];
        let construct = |flags| {
            let mut plan = Plan::new();
            spans.iter().for_each(|&span| _ = plan.push(Item::data(host.at(0), span, flags)));
            plan
        };
        unsafe { executor.enter(&mut construct(MapFlags::empty())) }.unwrap();
        let devices = spans.map(|span| rig.ledger().table.translate(span.start()).unwrap());
        let copy = |direction, span, bytes: &mut [u8]| {
            let piece = (span, bytes.as_mut_ptr().expose_provenance() as u64);
            unsafe { executor.copy_unchecked(Pool::Device, direction, [piece].into_iter()) }
                .unwrap()
        };
        for device in devices {
            copy(Direction::ToDevice, guarded(rig, device).whole, &mut [7; 8192]);
        }
        unsafe { executor.update(&mut construct(MapFlags::TO)) }.unwrap();
        for (span, device) in spans.into_iter().zip(devices) {
            let Guarded { body, whole, .. } = guarded(rig, device);
            assert_eq!((body.start() % 64, body.len()), (span.start() % 64, span.len()));
            let (mut expected, mut found) = (vec![7; whole.len() as usize], [0; 8192]);
            expected[(device - whole.start()) as usize..][..span.len() as usize].copy_from_slice(
                &host[(span.start() - host.at(0)) as usize..][..span.len() as usize],
            );
            copy(Direction::ToHost, whole, &mut found);
            assert_eq!(found[..expected.len()], expected);
        }
        unsafe { executor.exit(&mut construct(MapFlags::empty())) }.unwrap();
        assert_eq!((release_all(rig), rig.ledger().heap.stats(Pool::Device).in_use), (3, 0));
    });
}

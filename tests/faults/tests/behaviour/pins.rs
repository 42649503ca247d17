use crate::{allocate, on_device};
use outboard_core::driver::{Direction, Driver, Failure};
use outboard_core::executor::Shell;
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;
use outboard_core::{Error, Result, Span};
use outboard_faults::{HostBuffer, Rig, Simulated};

fn pin(rig: &Rig<'_>, span: Span) -> Result<u64> {
    unsafe { rig.executor().pin(span) }
}

fn unpin(rig: &Rig<'_>, address: u64) -> Result<()> {
    unsafe { rig.executor().unpin(address) }
}

#[test]
fn a_contained_range_takes_a_reference_and_gets_its_own_device_address() {
    let host = HostBuffer::new(20_000, 0);
    on_device(|rig, device| {
        for (offset, len) in [(100, 10_000), (5000, 7)] {
            assert_eq!(
                pin(rig, host.span(offset, len)),
                Ok(host.at(offset) + Simulated::LOCK_OFFSET)
            );
        }
        assert_eq!(rig.ledger().pins().references(host.at(100)), 2);
        assert_eq!((unpin(rig, host.at(100)), device.locked_bytes()), (Ok(()), 3 * 4096));
        assert_eq!((unpin(rig, host.at(5000)), device.locked_bytes()), (Ok(()), 0));
    });
}

#[test]
fn memory_that_someone_else_pinned_is_used_at_the_right_offset_and_never_unpinned() {
    let host = HostBuffer::new(8192, 0);
    on_device(|rig, device| {
        rig.executor().open().unwrap();
        let seen = unsafe { device.lock_pages(host.at(0), 8192) }.unwrap();
        assert_eq!(pin(rig, host.span(5000, 10)), Ok(seen + 5000));
        assert_eq!(unpin(rig, host.at(5000)), Ok(()));
        assert_eq!(pin(rig, host.span(1, 10)), Ok(seen + 1));
        rig.shut_down().unwrap();
        assert_eq!((rig.faults.count("lock_pages"), device.locked_bytes()), (0, 8192));
    });
}

#[test]
fn a_partial_overlap_with_either_neighbour_leaves_no_entry_and_no_locked_page() {
    let host = HostBuffer::new(40_000, 0);
    on_device(|rig, device| {
        let pinned = host.span(16_384, 4096);
        pin(rig, pinned).unwrap();
        for range in [host.span(0, 16_385), host.span(20_479, 10_000), host.span(0, 40_000)] {
            assert_eq!(pin(rig, range), Err(Error::PinOverlap { range, pinned }));
            assert_eq!((rig.ledger().pins().counts(), device.locked_bytes()), ((1, 1), 4096));
        }
    });
}

#[test]
fn a_refused_release_or_a_failed_unlock_leaves_the_count_as_it_was() {
    let host = HostBuffer::new(20_000, 0);
    on_device(|rig, device| {
        let span = host.span(100, 10_000);
        pin(rig, span).unwrap();
        assert_eq!(unpin(rig, host.at(99)), Err(Error::NotPinned(host.at(99))));
        rig.faults.fail_named("unlock_pages", 1, Failure::Other);
        assert!(unpin(rig, span.start()).is_err());
        assert_eq!(rig.ledger().pins().references(span.start()), 1);
        // The next reference locks again what the failed release had unlocked.
        pin(rig, span).unwrap();
        assert_eq!(device.locked_bytes(), 3 * 4096);
        assert_eq!(unpin(rig, span.start()).and(unpin(rig, span.start())), Ok(()));
        assert_eq!(device.locked_bytes(), 0);
    });
}

#[test]
fn pinning_is_not_remembered_once_the_owner_has_released_the_memory() {
    let mut host = HostBuffer::new(40_960, 0);
    on_device(|rig, device| {
        let to = allocate(rig, 40_960);
        unsafe { device.lock_pages(host.at(0), 40_960) }.unwrap();
        pin(rig, host.span(0, 100)).unwrap();
        unsafe { rig.executor().copy(Direction::ToDevice, to, host.at(0), 40_960) }.unwrap();
        unsafe { device.unlock_pages(host.at(0), 40_960) }.unwrap();

        host.fill(9);
        unsafe { rig.executor().copy(Direction::ToDevice, to, host.at(0), 40_960) }.unwrap();
        assert!(device.peek(to, 40_960) == *host && device.locked_bytes() == 0);
        pin(rig, host.span(0, 100)).unwrap();
        assert_eq!(device.locked_bytes(), 4096);
    });
}

#[test]
fn unstaged_copies_are_cut_where_a_locked_run_ends() {
    type Copier = fn(&Rig<'_>, Direction, u64, u64, u64) -> Result<()>;
    let copies: [Copier; 3] = [
        |rig, direction, to, from, len| {
            let executor = rig.executor();
            executor
                .with_queue(|lease| unsafe { executor.queue_copy(lease, direction, to, from, len) })
        },
        |rig, direction, to, from, len| {
            let (executor, row) = (rig.executor(), Strided::row(len));
            executor.with_queue(|lease| unsafe {
                executor.queue_transfer(lease, direction, to, from, &row)
            })
        },
        |rig, direction, to, from, len| {
            let (host, at) = if direction == Direction::ToHost { (to, from) } else { (from, to) };
            let piece = (Span::new(at, len).unwrap(), host);
            unsafe { rig.executor().copy_unchecked(Pool::Device, direction, [piece].into_iter()) }
        },
    ];
    // The pin is three runs. The copies are the pin itself, and a neighbour that shares its last page.
    for (copy, start) in copies.into_iter().flat_map(|copy| [(copy, 100), (copy, 13_000)]) {
        const LEN: u64 = 12_800;
        let (source, back) = (HostBuffer::new(30_000, 1), HostBuffer::new(30_000, 2));
        let device = Simulated::new(Simulated::EVERYTHING);
        let rig = Rig::new(&device);
        let (at, copied) = (allocate(&rig, LEN), start as usize..(start + LEN) as usize);
        let mut wanted = back.to_vec();
        wanted[copied.clone()].copy_from_slice(&source[copied]);
        for host in [&source, &back] {
            pin(&rig, host.span(100, LEN)).unwrap();
        }
        copy(&rig, Direction::ToDevice, at, source.at(start), LEN).unwrap();
        copy(&rig, Direction::ToHost, back.at(start), at, LEN).unwrap();
        assert!(back[..] == wanted, "from {start}");
        assert_eq!(rig.shut_down(), Ok(()));
    }
}

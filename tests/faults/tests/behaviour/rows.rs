use crate::allocate;
use outboard_core::driver::{Capabilities, Direction, Failure};
use outboard_core::transfer::Strided;
use outboard_faults::{HostBuffer, Rig, Simulated};

const LEN: u64 = 1 << 20;

/// Three planes that are worth sharing, with gaps between the rows and between the planes.
fn planes(row: u64) -> Strided {
    let (mut shape, rows, pitch) = (Strided::row(row), 80_000 / row.max(32), row + 3);
    shape.repeat(rows, pitch, pitch).unwrap();
    shape.repeat(3, (rows + 1) * pitch, (rows + 1) * pitch).unwrap();
    shape
}

/// `base`, with the shape's bytes from `source`.
fn overlaid(base: &[u8], source: &[u8], shape: &Strided) -> Vec<u8> {
    let mut bytes = base.to_vec();
    let row = |at: u64, _| {
        let range = at as usize..(at + shape.row_len()) as usize;
        bytes[range.clone()].copy_from_slice(&source[range]);
        Ok::<_, ()>(())
    };
    shape.rows(row).unwrap();
    bytes
}

#[test]
fn many_rows_are_shared_between_threads_and_only_they_are_written() {
    // With one staging buffer the helpers have none, and meet the pin.
    for (row, buffers) in [(4, 48), (8, 48), (700, 48), (700, 1), (20_000, 48), (20_000, 1)] {
        let (source, back) = (HostBuffer::new(LEN as usize, 1), HostBuffer::new(LEN as usize, 2));
        let device = Simulated::new(Simulated::EVERYTHING);
        let mut rig = Rig::new(&device);
        (rig.threads, rig.tuning.staging_buffers) = (3, buffers);
        let (executor, at, shape) = (rig.executor(), allocate(&rig, LEN), planes(row));
        let wanted = overlaid(&back[..LEN as usize], &source, &shape);
        unsafe { executor.pin(source.span(30_000, 20_000)) }.unwrap();
        unsafe {
            executor.fill(at, &[7], LEN).unwrap();
            executor.copy_strided(Direction::ToDevice, at, source.at(0), &shape).unwrap();
            executor.copy_strided(Direction::ToHost, back.at(0), at, &shape).unwrap();
        }
        assert!(device.peek(at, LEN) == overlaid(&vec![7; LEN as usize], &source, &shape), "{row}");
        assert!(back[..LEN as usize] == wanted, "{row}");
        assert!(rig.faults.count("copy") + rig.faults.count("copy_rect") > 50, "it was not cut");
        assert_eq!(rig.shut_down(), Ok(()));
    }
}

#[test]
fn no_part_of_a_copy_leaves_a_pin_that_it_starts_in() {
    // Slices that are not a whole number of rows apart take a driver call each. The second starts
    // in the pin, and the pin ends in the middle of a row.
    let mut shape = Strided::row(700);
    shape.repeat(20, 703, 703).unwrap();
    shape.repeat(3, 17_000, 17_000).unwrap();
    let plain = Capabilities::PINNING;
    for (capabilities, queued) in
        [plain, Simulated::EVERYTHING].into_iter().flat_map(|it| [(it, false), (it, true)])
    {
        let (source, back) = (HostBuffer::new(LEN as usize, 1), HostBuffer::new(LEN as usize, 2));
        let device = Simulated::new(capabilities);
        let mut rig = Rig::new(&device);
        rig.tuning.staging_buffers = 0;
        let (executor, at) = (rig.executor(), allocate(&rig, LEN));
        let wanted = overlaid(&back[..LEN as usize], &source, &shape);
        for host in [&source, &back] {
            unsafe { executor.pin(host.span(16_384, 8_192)) }.unwrap();
        }
        for (direction, to, from) in
            [(Direction::ToDevice, at, source.at(0)), (Direction::ToHost, back.at(0), at)]
        {
            let copied = match queued {
                false => unsafe { executor.copy_strided(direction, to, from, &shape) },
                true => executor.with_queue(|lease| unsafe {
                    executor.queue_transfer(lease, direction, to, from, &shape)
                }),
            };
            copied.unwrap();
        }
        assert!(back[..LEN as usize] == wanted, "{capabilities:?}, queued: {queued}");
        assert_eq!(rig.shut_down(), Ok(()));
    }
}

#[test]
fn a_slab_that_fails_fails_the_copy_and_keeps_no_queue() {
    let (host, device) = (HostBuffer::new(LEN as usize, 1), Simulated::new(Simulated::EVERYTHING));
    let mut rig = Rig::new(&device);
    rig.threads = 3;
    let (executor, at) = (rig.executor(), allocate(&rig, LEN));
    rig.faults.fail_named("copy_rect", 5, Failure::Other);
    let copied = unsafe { executor.copy_strided(Direction::ToHost, host.at(0), at, &planes(700)) };
    assert!(copied.is_err());
    assert_eq!(rig.shut_down(), Ok(()));
}

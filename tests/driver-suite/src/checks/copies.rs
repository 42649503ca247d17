//! Copies, rectangles and fills. Each is compared whole, so a byte written beside it shows.

use outboard_core::driver::{Capabilities, Direction, Pitched, Queue, Rect};

use crate::rig::{Outcome, Rig, Span, assert_bytes, direction, noise};

checks!("copies":
    pageable_memory_goes_each_way,
    host_memory_goes_each_way,
    one_allocation_can_be_both_ends,
    rectangles_match_a_loop,
    fills_match_a_loop,
    a_fill_pattern_is_read_at_once,
);

const WAYS: [Direction; 3] = [Direction::ToDevice, Direction::ToHost, Direction::OnDevice];

/// Has `copy` move bytes between two buffers, and `model` do the same to two vectors.
fn compare(
    (rig, queue): (&Rig, Queue),
    way: Direction,
    on_host: &dyn Fn(&[u8]) -> Span,
    len: u64,
    copy: impl FnOnce(Span, Span),
    model: impl FnOnce(&mut [u8], &[u8]),
) {
    let (mut wanted, source) = (noise(1, len), noise(2, len));
    let place = |bytes, host| if host { on_host(bytes) } else { rig.upload(queue, bytes) };
    let to = place(&wanted, way == Direction::ToHost);
    copy(to, place(&source, way == Direction::ToDevice));
    rig.wait(queue);
    let got = if way == Direction::ToHost { to.read() } else { rig.download(queue, to) };
    model(&mut wanted, &source);
    assert_bytes(&got, &wanted, way);
}

fn each_way(rig: &Rig, on_host: &dyn Fn(&[u8]) -> Span) {
    let queue = rig.queue();
    let cases = [(1, 0, 0), (3, 1, 2), (255, 7, 0), (4096, 0, 0), (65_537, 3, 13), (3 << 20, 0, 1)];
    for (way, (len, at, start)) in WAYS.into_iter().flat_map(|way| cases.map(|case| (way, case))) {
        compare(
            (rig, queue),
            way,
            on_host,
            len + 32,
            |to, from| rig.copy(queue, to.part(at, len), from.part(start, len)),
            |to, from| {
                let (len, at, start) = (len as usize, at as usize, start as usize);
                to[at..][..len].copy_from_slice(&from[start..][..len]);
            },
        );
    }
}

fn pageable_memory_goes_each_way(rig: &Rig) -> Outcome {
    each_way(rig, &|bytes| rig.pageable(bytes));
    Ok(())
}

fn host_memory_goes_each_way(rig: &Rig) -> Outcome {
    rig.need(Capabilities::HOST_MEMORY).map(|()| each_way(rig, &|bytes| rig.pinned(bytes)))
}

fn one_allocation_can_be_both_ends(rig: &Rig) -> Outcome {
    let (queue, mut bytes) = (rig.queue(), noise(1, 2002));
    let span = rig.upload(queue, &bytes);
    rig.copy(queue, span.part(1001, 1001), span.part(0, 1001));
    bytes.copy_within(..1001, 1001);
    assert_bytes(&rig.download(queue, span), &bytes, "both halves");
    Ok(())
}

fn rectangles_match_a_loop(rig: &Rig) -> Outcome {
    rig.need(Capabilities::RECT_COPY)?;
    let queue = rig.queue();
    let side =
        |address, row_pitch, rows| Pitched { address, row_pitch, slice_pitch: row_pitch * rows };
    let shapes = [
        ([1, 1, 1], side(0, 1, 1), side(5, 1, 1)),
        ([13, 7, 1], side(3, 17, 7), side(1, 13, 9)),
        ([1, 50, 1], side(0, 9, 50), side(2, 64, 50)),
        ([64, 8, 4], side(0, 64, 8), side(0, 64, 8)),
        ([5, 1, 6], side(1, 5, 3), side(0, 8, 1)),
        ([33, 5, 3], side(41, 40, 6), side(7, 35, 11)),
        ([512, 33, 9], side(256, 1024, 40), side(0, 512, 33)),
    ];
    for ([width, height, depth], to, from) in shapes {
        let end = |side: Pitched| side.address + side.slice_pitch * depth;
        let row = |it: Pitched, y, z| (it.address + y * it.row_pitch + z * it.slice_pitch) as usize;
        let inside = |span: Span, it: Pitched| Pitched { address: span.address + it.address, ..it };
        for way in WAYS {
            compare(
                (rig, queue),
                way,
                &|bytes| rig.pageable(bytes),
                end(to).max(end(from)) + 16,
                |a, b| {
                    let rect =
                        Rect { to: inside(a, to), from: inside(b, from), width, height, depth };
                    rig.copy_rect(queue, direction(a, b), &rect);
                },
                |a, b| {
                    for (y, z) in (0..height).flat_map(|y| (0..depth).map(move |z| (y, z))) {
                        let bytes = &b[row(from, y, z)..][..width as usize];
                        a[row(to, y, z)..][..bytes.len()].copy_from_slice(bytes);
                    }
                },
            );
        }
    }
    Ok(())
}

fn fills_match_a_loop(rig: &Rig) -> Outcome {
    rig.need(Capabilities::FILL)?;
    let queue = rig.queue();
    for pattern in [&[0][..], &[0xA5], &[1, 2], &[7, 7], &[1, 2, 3, 4], &[1, 2, 1, 2], &[0; 4]] {
        for (skip, count) in [(0, 1), (1, 3), (3, 1025), (0, 100_003)] {
            let (at, len) = (skip * pattern.len(), count * pattern.len());
            let mut wanted = noise(1, (at + len + 9) as u64);
            let span = rig.upload(queue, &wanted);
            rig.fill(queue, span.address + at as u64, pattern, len as u64);
            wanted[at..][..len].copy_from_slice(&pattern.repeat(count));
            assert_bytes(&rig.download(queue, span), &wanted, (pattern, skip, count));
        }
    }
    Ok(())
}

fn a_fill_pattern_is_read_at_once(rig: &Rig) -> Outcome {
    rig.need(Capabilities::FILL | Capabilities::CALLBACKS)?;
    let queue = rig.queue();
    let span = rig.upload(queue, &[0; 64]);
    // The first fill of a kind may have to load a kernel, and wait for the device to do so.
    rig.fill(queue, span.address, &[5, 6, 7, 8], span.len);
    let (gate, mut pattern) = (rig.hold(queue), [1, 2, 3, 4]);
    rig.fill(queue, span.address, &pattern, span.len);
    std::hint::black_box(&mut pattern).fill(9);
    gate.open();
    assert_bytes(&rig.download(queue, span), &[1, 2, 3, 4].repeat(16), "the fill");
    Ok(())
}

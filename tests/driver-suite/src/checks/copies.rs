//! Copies, rectangles and fills. Each is compared whole, so a byte written beside it shows.

use outboard_core::driver::{Direction, Pitched, Queue, Rect};

use crate::arena::round_up;
use crate::rig::{Bytes, Rig, Span, direction, noise};
use crate::verdict::{Outcome, optional, skip_unless};

checks!("copies":
    pageable_memory_goes_each_way,
    host_memory_goes_each_way,
    the_largest_transfer_is_whole,
    one_allocation_can_be_both_ends,
    rectangles_match_a_loop,
    fills_match_a_loop,
    a_fill_pattern_is_read_at_once,
    words_reach_host_memory_in_order,
);

const WAYS: [Direction; 3] = [Direction::ToDevice, Direction::ToHost, Direction::OnDevice];

/// Has `copy` move bytes between two buffers, in each direction. `origin` says from which offset of
/// the source each byte of the destination should come, if it should change at all.
fn compare(
    (rig, queue): (&Rig, Queue),
    is_pinned: bool,
    len: u64,
    copy: &dyn Fn(Span, Span) -> Outcome,
    origin: &dyn Fn(u64) -> Option<u64>,
) -> Outcome {
    let place = |bytes: Bytes<'_>, on_host| match on_host {
        true if is_pinned => rig.pinned(len, bytes),
        true => rig.pageable(len, bytes),
        false => rig.upload(queue, len, bytes),
    };
    for way in WAYS {
        let what = match way {
            Direction::ToDevice => "a copy to the device is wrong",
            Direction::ToHost => "a copy to the host is wrong",
            Direction::OnDevice => "a copy on the device is wrong",
        };
        rig.scoped(&mut || {
            let to = place(&noise(1), way == Direction::ToHost)?;
            copy(to, place(&noise(2), way == Direction::ToDevice)?)?;
            rig.wait(queue)?;
            rig.expect(queue, to, &|at| origin(at).map_or_else(|| noise(1)(at), noise(2)), what)
        })?;
    }
    Ok(())
}

fn each_way(rig: &Rig, is_pinned: bool, cases: &[[u64; 3]]) -> Outcome {
    let queue = rig.queue()?;
    for &[len, to_offset, from_offset] in cases {
        let (len, at, start) = (rig.size(len), rig.size(to_offset), rig.size(from_offset));
        compare(
            (rig, queue),
            is_pinned,
            len + at.max(start) + rig.size(16),
            &|to, from| rig.copy(queue, to.part(at, len), from.part(start, len)),
            &|offset| (at <= offset && offset < at + len).then(|| offset - at + start),
        )?;
    }
    Ok(())
}

/// A length, and the offsets in the destination and in the source.
const CASES: &[[u64; 3]] =
    &[[1, 0, 0], [3, 1, 2], [255, 7, 0], [4096, 0, 0], [65_537, 3, 13], [3 << 20, 0, 1]];

fn pageable_memory_goes_each_way(rig: &Rig) -> Outcome {
    each_way(rig, false, CASES)
}

fn host_memory_goes_each_way(rig: &Rig) -> Outcome {
    need!(rig, HOST_MEMORY);
    each_way(rig, true, CASES)
}

/// A length register that is one bit too narrow shows only here.
fn the_largest_transfer_is_whole(rig: &Rig) -> Outcome {
    let len = rig.info().largest_piece();
    skip_unless(rig.info().max_transfer != u64::MAX, "the device lacks a largest transfer")?;
    let fits = len <= rig.arena.len() / 3 && len <= rig.info().memory / 4;
    skip_unless(fits, "there is too little memory for the largest transfer")?;
    let queue = rig.queue()?;
    compare((rig, queue), false, len, &|to, from| rig.copy(queue, to, from), &Some)
}

fn one_allocation_can_be_both_ends(rig: &Rig) -> Outcome {
    let (queue, half) = (rig.queue()?, rig.size(1001));
    let span = rig.upload(queue, 2 * half, &noise(1))?;
    rig.copy(queue, span.part(half, half), span.part(0, half))?;
    let wanted = |at: u64| noise(1)(at.checked_sub(half).unwrap_or(at));
    rig.expect(queue, span, &wanted, "a copy within one allocation is wrong")
}

fn rectangles_match_a_loop(rig: &Rig) -> Outcome {
    need!(rig, RECT_COPY);
    // The width, height and depth; then for each side its offset, row pitch and rows in a slice.
    const SHAPES: &[[[u64; 3]; 3]] = &[
        [[1, 1, 1], [0, 1, 1], [5, 1, 1]],
        [[1, 2, 2], [0, 2, 2], [1, 1, 3]],
        [[13, 7, 1], [3, 17, 7], [1, 13, 9]],
        [[1, 50, 1], [0, 9, 50], [2, 64, 50]],
        [[64, 8, 4], [0, 64, 8], [0, 64, 8]],
        [[5, 1, 6], [1, 5, 3], [0, 8, 1]],
        [[33, 5, 3], [41, 40, 6], [7, 35, 11]],
        [[512, 33, 9], [256, 1024, 40], [0, 512, 33]],
    ];
    let (queue, info, mut any_fits) = (rig.queue()?, rig.info(), false);
    let unit = info.transfer_alignment;
    let side = |[offset, pitch, rows]: [u64; 3]| Pitched {
        address: offset * unit,
        row_pitch: pitch * unit,
        slice_pitch: pitch * unit * rows,
    };
    for &[[width, height, depth], to, from] in SHAPES {
        let (width, to, from) = (width * unit, side(to), side(from));
        let end = |side: Pitched| side.address + side.slice_pitch * depth;
        let len = end(to).max(end(from)) + rig.size(16);
        if len > 2 * rig.room
            || width * height * depth > info.max_transfer
            || to.row_pitch.max(from.row_pitch) > info.max_pitch
        {
            continue;
        }
        any_fits = true;
        let inside = |span: Span, it: Pitched| Pitched { address: span.address + it.address, ..it };
        let copy = |a, b| {
            let rect = Rect { to: inside(a, to), from: inside(b, from), width, height, depth };
            rig.copy_rect(queue, direction(a, b), &rect)
        };
        let origin = |offset: u64| {
            let split = |bytes: u64, pitch| bytes.checked_div(pitch).zip(bytes.checked_rem(pitch));
            let (z, in_slice) = split(offset.checked_sub(to.address)?, to.slice_pitch)?;
            let (y, x) = split(in_slice, to.row_pitch)?;
            (x < width && y < height && z < depth).then(|| from.row_address(z, y) + x)
        };
        compare((rig, queue), false, len, &copy, &origin)?;
    }
    skip_unless(any_fits, "there is too little memory for a rectangle")
}

/// The byte at `offset` of a pattern of 1, 2 or 4 bytes that is repeated.
fn repeated(pattern: &[u8], offset: u64) -> u8 {
    pattern.get(offset as usize & (pattern.len() - 1)).copied().unwrap_or(0)
}

fn fills_match_a_loop(rig: &Rig) -> Outcome {
    need!(rig, FILL);
    let queue = rig.queue()?;
    for pattern in [&[0][..], &[0xA5], &[1, 2], &[7, 7], &[1, 2, 3, 4], &[1, 2, 1, 2], &[0; 4]] {
        for (skip, count) in [(0, 1), (1, 3), (3, 1025), (0, 100_003)] {
            let at = rig.size(skip * pattern.len() as u64);
            let len = rig.size(count * pattern.len() as u64).min(rig.info().largest_piece());
            let wanted = |offset| match at <= offset && offset < at + len {
                true => repeated(pattern, offset),
                false => noise(1)(offset),
            };
            rig.scoped(&mut || {
                let span = rig.upload(queue, at + len + rig.size(9), &noise(1))?;
                rig.fill(queue, span.address + at, pattern, len)?;
                rig.expect(queue, span, &wanted, "a fill is wrong")
            })?;
        }
    }
    Ok(())
}

fn a_fill_pattern_is_read_at_once(rig: &Rig) -> Outcome {
    need!(rig, FILL);
    let (queue, info) = (rig.queue()?, rig.info());
    let len = round_up(64, info.transfer_alignment).min(info.largest_piece());
    let span = rig.upload(queue, len, &|_| 0)?;
    // The first fill of a kind may have to load a kernel, and wait for the device to do so.
    rig.fill(queue, span.address, &[5, 6, 7, 8], len)?;
    let (gate, mut pattern) = (super::queues::hold_if_possible(rig, queue)?, [1, 2, 3, 4]);
    rig.fill(queue, span.address, &pattern, len)?;
    core::hint::black_box(&mut pattern).fill(9);
    core::hint::black_box(&pattern);
    gate.map_or(Ok(()), |gate| gate.open())?;
    rig.expect(queue, span, &|at| repeated(&[1, 2, 3, 4], at), "the pattern was read too late")
}

fn words_reach_host_memory_in_order(rig: &Rig) -> Outcome {
    need!(rig, HOST_MEMORY);
    let (queue, span) = (rig.queue()?, rig.pinned(12, &|_| 0)?);
    for word in [[9; 4], [1, 2, 3, 4]] {
        // SAFETY: the word is aligned, and lies in host memory that the rig keeps.
        let written =
            unsafe { rig.driver.write_word(queue, span.address + 4, u32::from_ne_bytes(word)) };
        optional(written, "the driver lacks `write_word`")?;
    }
    rig.wait(queue)?;
    let wanted = |at| if (4..8).contains(&at) { at as u8 - 3 } else { 0 };
    rig.expect(queue, span, &wanted, "a written word is wrong")
}

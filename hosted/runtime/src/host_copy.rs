//! Copies between the user's memory and a staging buffer.

use outboard_core::driver::Direction;

/// A download of this size would only push everything else out of the caches.
const LARGE: u64 = 8 << 20;

/// Copies one chunk of a copy of `total` bytes.
///
/// # Safety
///
/// As for [`core::ptr::copy_nonoverlapping`].
pub(crate) unsafe fn copy_chunk(
    direction: Direction,
    to: *mut u8,
    from: *const u8,
    len: usize,
    total: u64,
) {
    // The device reads a short upload at once, and is slow to take it from the cores' caches. In a
    // long one that wait is hidden, and ordinary stores are faster.
    let streaming = (total >= LARGE) == (direction == Direction::ToHost);
    if streaming && direction == Direction::ToHost {
        populate(to, len);
    }
    // SAFETY: the caller's promise.
    unsafe {
        if streaming { stream(to, from, len) } else { to.copy_from_nonoverlapping(from, len) }
    }
}

/// Gives memory that was never touched its pages in one call, instead of a fault for each.
fn populate(start: *mut u8, len: usize) {
    // A larger page size makes `mincore` refuse, and the faults happen as usual.
    const PAGE: usize = 4096;
    let skipped = start.addr().wrapping_neg() % PAGE;
    let (first, len) =
        (start.wrapping_add(skipped).cast(), len.saturating_sub(skipped) / PAGE * PAGE);
    let mut resident = 1;
    // SAFETY: both calls only consult and fill page tables, for pages that are about to be written.
    unsafe {
        if len != 0 && libc::mincore(first, PAGE, &mut resident) == 0 && resident & 1 == 0 {
            libc::madvise(first, len, libc::MADV_POPULATE_WRITE);
        }
    }
}

/// Copies with stores that bypass the cache, so that the destination is not read first.
unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    use core::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_sfence, _mm_stream_si128};
    const LINE: usize = 64;
    let head = (to.addr().wrapping_neg() % LINE).min(len);
    let tail = head + (len - head) / LINE * LINE;
    // SAFETY: every access is inside the caller's ranges, the streamed ones are aligned, and the
    // fence orders them before whatever tells another thread that the copy is done.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        for line in (head..tail).step_by(LINE) {
            let (to, from) = (to.add(line).cast::<__m128i>(), from.add(line).cast::<__m128i>());
            for part in 0..4 {
                _mm_stream_si128(to.add(part), _mm_loadu_si128(from.add(part)));
            }
        }
        _mm_sfence();
        to.add(tail).copy_from_nonoverlapping(from.add(tail), len - tail);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_streamed_chunk_writes_exactly_its_bytes_at_any_alignment() {
        let source: Vec<u8> = (0..20_000).map(|at| (at % 251 + 1) as u8).collect();
        for (skip, len) in
            (0..70).flat_map(|skip| [0, 1, 63, 64, 200, 13_000].map(|len| (skip, len)))
        {
            let mut target = vec![0; 20_000];
            // SAFETY: both ranges are inside their vectors.
            unsafe {
                copy_chunk(
                    Direction::ToHost,
                    target.as_mut_ptr().add(skip),
                    source.as_ptr().add(3),
                    len,
                    u64::MAX,
                )
            };
            assert_eq!(target[skip..skip + len], source[3..3 + len]);
            assert_eq!(target.iter().filter(|&&byte| byte != 0).count(), len);
        }
    }
}

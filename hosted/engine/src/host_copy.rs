//! Copies between the user's memory and a staging buffer.

use outboard_core::driver::Direction;

/// A download of this size would only push everything else out of the caches.
const LARGE: u64 = 8 << 20;
/// Streaming stores make one core faster, but more cores than this fill the link better without them.
const FEW_THREADS: usize = 4;
const LINE: usize = 64;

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
    let large_download = direction == Direction::ToHost && total >= LARGE;
    // The device is slow to take an upload from the cores' caches.
    let streaming = direction == Direction::ToDevice
        || large_download && crate::copy_threads::size() <= FEW_THREADS;
    if large_download {
        populate(to, len);
    }
    // SAFETY: the caller's promise.
    unsafe {
        if streaming { stream(to, from, len) } else { to.copy_from_nonoverlapping(from, len) }
    }
}

/// Gives memory that was never touched its pages in one call, instead of a fault for each.
fn populate(start: *mut u8, len: usize) {
    let page = rustix::param::page_size();
    let skipped = start.addr().wrapping_neg() % page;
    let (first, len) =
        (start.wrapping_add(skipped).cast(), len.saturating_sub(skipped) / page * page);
    let mut resident = 1;
    // SAFETY: both calls only consult and fill page tables, for pages that are about to be written.
    // One byte is in one page, so `mincore` writes one answer.
    unsafe {
        if len != 0 && libc::mincore(first, 1, &mut resident) == 0 && resident & 1 == 0 {
            let _ = rustix::mm::madvise(first, len, rustix::mm::Advice::LinuxPopulateWrite);
        }
    }
}

/// Copies with stores that bypass the cache, so that the destination is not read first.
unsafe fn stream(to: *mut u8, from: *const u8, len: usize) {
    /// A core fetches several distant runs of lines faster than one.
    const LANES: usize = 4;
    let head = (to.addr().wrapping_neg() % LINE).min(len);
    let lane = (len - head) / (LANES * LINE) * LINE;
    let tail = head + LANES * lane;
    // SAFETY: every access is inside the caller's ranges, the streamed ones are aligned, and the
    // fence orders them before whatever tells another thread that the copy is done.
    unsafe {
        to.copy_from_nonoverlapping(from, head);
        for first in (head..head + lane).step_by(LINE) {
            for index in 0..LANES {
                let line = first + index * lane;
                streaming::copy_line(to.add(line), from.add(line));
            }
        }
        streaming::fence();
        to.add(tail).copy_from_nonoverlapping(from.add(tail), len - tail);
    }
}

#[cfg(target_arch = "x86_64")]
mod streaming {
    pub(super) use core::arch::x86_64::_mm_sfence as fence;
    use core::arch::x86_64::{__m128i, _mm_loadu_si128, _mm_stream_si128};

    #[inline]
    pub(super) unsafe fn copy_line(to: *mut u8, from: *const u8) {
        let (to, from) = (to.cast::<__m128i>(), from.cast::<__m128i>());
        for part in 0..4 {
            // SAFETY: the caller gives a line to read and an aligned one to write, and then fences.
            unsafe { _mm_stream_si128(to.add(part), _mm_loadu_si128(from.add(part))) };
        }
    }
}

#[cfg(target_arch = "aarch64")]
mod streaming {
    use core::arch::asm;

    #[inline]
    pub(super) unsafe fn copy_line(to: *mut u8, from: *const u8) {
        // SAFETY: the caller gives a line to read and one to write.
        unsafe {
            asm!(
                "ldp {a:q}, {b:q}, [{from}]",
                "ldp {c:q}, {d:q}, [{from}, #32]",
                "stnp {a:q}, {b:q}, [{to}]",
                "stnp {c:q}, {d:q}, [{to}, #32]",
                to = in(reg) to,
                from = in(reg) from,
                a = out(vreg) _,
                b = out(vreg) _,
                c = out(vreg) _,
                d = out(vreg) _,
                options(nostack, preserves_flags),
            );
        }
    }

    /// Orders the stores for devices too, which are in the outer shareable domain.
    #[inline]
    pub(super) unsafe fn fence() {
        // SAFETY: a barrier changes no data.
        unsafe { asm!("dmb oshst", options(nostack, preserves_flags)) };
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_chunk_writes_exactly_its_bytes_at_any_alignment() {
        let source: Vec<u8> = (0..20_000).map(|at| (at % 251 + 1) as u8).collect();
        let lengths = [0, 1, 63, 64, 200, 255, 256, 319, 600, 13_000];
        for (skip, len) in (0..70).flat_map(|skip| lengths.map(|len| (skip, len))) {
            for direction in [Direction::ToDevice, Direction::ToHost] {
                let mut target = vec![0; 20_000];
                let (to, from) = (target[skip..].as_mut_ptr(), source[3..].as_ptr());
                // SAFETY: both ranges are inside their vectors.
                unsafe { copy_chunk(direction, to, from, len, u64::MAX) };
                assert_eq!(target[skip..skip + len], source[3..3 + len]);
                assert_eq!(target.iter().filter(|&&byte| byte != 0).count(), len);
            }
        }
    }
}

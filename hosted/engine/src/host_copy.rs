//! Copies between the user's memory and a staging buffer.

use crate::copy_threads;
use crate::raw::pointer;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use outboard_core::driver::Direction;
use rustix::mm::{Advice, madvise};

/// A download of this size would only push everything else out of the caches.
const LARGE: u64 = 8 << 20;
/// Streaming stores make one core faster, but more cores than this fill the link better without them.
const FEW_THREADS: usize = 4;
const LINE: usize = 64;

/// Copies one piece of a copy of `total` bytes.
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
    // The device is slow to reach lines that are in the cores' caches. But keeping them out slows the
    // thread down, so one that may be alone with a short copy does not try.
    let spares_device = total >= LARGE || !copy_threads::is_leading();
    let streams = match direction {
        Direction::ToDevice => spares_device,
        _ => total >= LARGE && copy_threads::size() <= FEW_THREADS,
    };
    // SAFETY: the caller's promise.
    unsafe {
        if streams {
            stream(to, from, len)
        } else {
            to.copy_from_nonoverlapping(from, len)
        }
        if direction == Direction::ToHost && spares_device && copy_threads::size() > FEW_THREADS {
            streaming::evict(from, len);
        }
    }
}

/// Gives the destination of a large download its pages, if it has never been touched. That takes one
/// call for each stretch instead of a fault for each page.
pub(crate) fn populate(start: u64, len: u64) {
    /// What one page table covers. Threads that fill the same table wait for each other.
    const STRETCH: u64 = 2 << 20;
    const SAMPLES: u64 = 4;
    let page = rustix::param::page_size() as u64;
    let (start, end) = (start.next_multiple_of(page), (start + len) / page * page);
    let is_absent = |address: u64| {
        let mut resident = 1;
        // SAFETY: one byte is in one page, so `mincore` writes one answer.
        unsafe {
            libc::mincore(pointer(address / page * page), 1, &mut resident) == 0
                && resident & 1 == 0
        }
    };
    let sample = |number| start + (end - start) / SAMPLES * number + (end - start) / (2 * SAMPLES);
    if len < LARGE || !(0..SAMPLES).map(sample).any(is_absent) {
        return;
    }
    let next = AtomicU64::new(start / STRETCH * STRETCH);
    let _ = copy_threads::fan_out(copy_threads::size(), &|| loop {
        let stretch = next.fetch_add(STRETCH, Relaxed);
        let (first, last) = (stretch.max(start), (stretch + STRETCH).min(end));
        if first >= last {
            return Ok(());
        }
        // SAFETY: this only fills page tables, for pages that are about to be written.
        let _ =
            unsafe { madvise(pointer(first), (last - first) as usize, Advice::LinuxPopulateWrite) };
    });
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
    use core::arch::asm;
    pub(super) use core::arch::x86_64::_mm_sfence as fence;
    use core::arch::x86_64::{
        __cpuid_count, __m128i, _mm_loadu_si128, _mm_stream_si128, CpuidResult,
    };
    use std::sync::LazyLock;

    /// Takes lines that have been read out of this core's cache. A download into them is then twice as fast.
    pub(super) unsafe fn evict(start: *const u8, len: usize) {
        // Asking the processor leaves a virtual machine, which is slow.
        static FEATURES: LazyLock<CpuidResult> = LazyLock::new(|| __cpuid_count(7, 0));
        let (can_demote, can_flush) = (FEATURES.ecx & 1 << 25 != 0, FEATURES.ebx & 1 << 23 != 0);
        for line in (0..len).step_by(super::LINE) {
            // SAFETY: the caller gives memory that can be read, and neither instruction changes data.
            unsafe {
                if can_demote {
                    asm!("cldemote [{}]", in(reg) start.add(line), options(nostack, preserves_flags));
                } else if can_flush {
                    asm!("clflushopt [{}]", in(reg) start.add(line), options(nostack, preserves_flags));
                }
            }
        }
    }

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

    /// Whether evicting pays here has not been measured.
    pub(super) unsafe fn evict(_start: *const u8, _len: usize) {}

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

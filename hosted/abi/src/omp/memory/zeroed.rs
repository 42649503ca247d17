//! `omp_calloc` and `omp_aligned_calloc`, for allocators of device memory.
//!
//! libomp's own clear the memory from the host, which crashes on a GPU. Ours have libomp allocate,
//! since it knows the allocator. If it then asks us for device memory, that comes from the zeroed pool.

#![cfg_attr(test, allow(dead_code, reason = "only the library exports them"))]

use crate::boundary::{guard, or_report};
use crate::omp::libomp;
use core::cell::Cell;
use core::ffi::c_void;
use core::ptr::{null, null_mut};
use outboard_core::heap::{Pool, Request};

thread_local! {
    /// While libomp allocates for one of these routines: the alignment, which it does not pass on.
    static WANTED: Cell<Option<u64>> = const { Cell::new(None) };
}

/// What to allocate for a request that libomp makes.
#[inline]
pub(super) fn if_wanted(request: Request) -> Request {
    match (request.pool == Pool::Device).then(|| WANTED.take()).flatten() {
        Some(align) => Request::new(Pool::Zeroed, request.size).aligned(request.align.max(align)),
        None => request,
    }
}

/// # Safety
///
/// The allocator is one of libomp's.
unsafe fn zeros(routine: &str, align: usize, count: usize, size: usize, by: usize) -> *mut c_void {
    // SAFETY: libomp gets its own thread number and allocator, and gives `len` bytes or null. They are
    // the host's to write, unless they are from the device's pool.
    or_report(routine, null_mut(), || unsafe {
        let Some(thread) = libomp::__kmpc_global_thread_num(null()) else {
            fail!("there is no libomp")
        };
        let Some(len) = count.checked_mul(size).filter(|&len| isize::try_from(len).is_ok()) else {
            // No memory is that large, and libomp knows how this allocator fails.
            return Ok(libomp::__kmpc_calloc(thread, count, size, by).unwrap_or_default());
        };
        WANTED.set(Some(align as u64));
        let memory = libomp::__kmpc_aligned_alloc(thread, align, len, by);
        // A libomp from before that function has no `omp_aligned_calloc` either.
        let memory =
            memory.or_else(|| libomp::__kmpc_calloc(thread, count, size, by)).unwrap_or_default();
        if WANTED.take().is_some() && !memory.is_null() {
            memory.write_bytes(0, len);
        }
        Ok(memory)
    })
}

unsafe extern "C" fn calloc(count: usize, size: usize, allocator: usize) -> *mut c_void {
    // SAFETY: OpenMP asks the same of the program.
    guard("omp_calloc", || unsafe { zeros("omp_calloc", 0, count, size, allocator) })
}

unsafe extern "C" fn aligned_calloc(
    align: usize,
    count: usize,
    size: usize,
    allocator: usize,
) -> *mut c_void {
    const NAME: &str = "omp_aligned_calloc";
    // SAFETY: OpenMP asks the same of the program.
    guard(NAME, || unsafe { zeros(NAME, align, count, size, allocator) })
}

// They have only libomp's version, and not as the default, so GCC's programs keep libgomp's.
#[cfg(not(test))]
core::arch::global_asm!(
    ".globl outboard_calloc, outboard_aligned_calloc",
    ".set outboard_calloc, {}",
    ".set outboard_aligned_calloc, {}",
    ".symver outboard_calloc, omp_calloc@VERSION, remove",
    ".symver outboard_aligned_calloc, omp_aligned_calloc@VERSION, remove",
    sym calloc,
    sym aligned_calloc,
);

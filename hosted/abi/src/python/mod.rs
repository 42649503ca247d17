//! What the Python package in `hosted/python` calls, and what it has PyTorch and CuPy call.
//!
//! None of it is for programs, so there is one private symbol, through which the package looks up
//! the rest. The number in its name changes whenever one of these functions does, since the package
//! may meet the library of another release.

mod gpu;
mod graphs;
mod torch;

use crate::boundary::{Result, guard, quick};
use core::cell::RefCell;
use core::ffi::{CStr, c_char, c_int, c_void};
use gpu::Refusal;
use outboard_core::heap::{Pool, PoolStats};
use std::ffi::CString;

thread_local! {
    static LAST_REFUSAL: RefCell<(CString, bool)> = RefCell::default();
}

/// The function of this name, or null.
#[unsafe(no_mangle)]
unsafe extern "C" fn outboard_python_1(name: *const c_char) -> *const c_void {
    // SAFETY: the package passes a string.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"allocate" => allocate as _,
        b"free" => free as _,
        b"last_refusal" => last_refusal as _,
        b"stats" => stats as _,
        b"trim" => trim as _,
        b"torch_prepare" => torch::prepare as _,
        b"torch_allocate" => torch::allocate as _,
        b"torch_free" => torch::free as _,
        b"torch_record_stream" => torch::record_stream as _,
        b"torch_empty_cache" => torch::empty_cache as _,
        b"torch_begin_capture" => torch::begin_capture as _,
        b"torch_end_capture" => torch::end_capture as _,
        b"torch_release_pool" => torch::release_pool as _,
        _ => core::ptr::null(),
    }
}
#[cfg(not(test))]
core::arch::global_asm!(".symver outboard_python_1, outboard_python_1@@@OUTBOARD_PRIVATE");

/// Keeps a refusal for [`last_refusal`].
fn noted<T>(outcome: Result<T, Refusal>) -> Option<T> {
    let note = |Refusal { cause, is_out_of_memory }| {
        let text = CString::new(format!("Outboard: {cause}")).unwrap_or_default();
        LAST_REFUSAL.set((text, is_out_of_memory));
    };
    outcome.map_err(note).ok()
}

/// Why this thread's last call failed. The text lasts until its next failure.
extern "C" fn last_refusal(is_out_of_memory: &mut bool) -> *const c_char {
    LAST_REFUSAL.with_borrow(|last| {
        *is_out_of_memory = last.1;
        last.0.as_ptr()
    })
}

/// Returns 0 if it fails. The stream must exist.
unsafe extern "C" fn allocate(size: usize, device: c_int, stream: u64) -> u64 {
    // SAFETY: the caller's promise.
    let allocate = || unsafe { gpu::open(device)?.allocate(size as u64, stream) };
    quick("a framework's allocation", || noted(allocate()).unwrap_or(0))
}

/// Only the allocation's own stream, and those that were recorded for it, may still be using it.
unsafe extern "C" fn free(address: u64, device: c_int) {
    // SAFETY: the caller's promise.
    quick("a framework's free", || unsafe { gpu::free(address, device) });
}

/// Writes the fields of the package's `Stats`, in their order.
extern "C" fn stats(device: c_int, fields: &mut [u64; 9]) -> bool {
    guard("outboard.stats", || {
        let Some(device) = noted(gpu::find(device)) else { return false };
        let all = device.executor().pool_stats(Pool::Device);
        let PoolStats { requested, in_use, peak, deferred, cached, reserved, misses, .. } = all;
        let made = all.pooled + all.direct;
        *fields =
            [requested, in_use, peak, deferred, cached, reserved, all.peak_reserved, made, misses];
        true
    })
}

extern "C" fn trim() -> bool {
    guard("outboard.trim", || noted(gpu::trim_all()).is_some())
}

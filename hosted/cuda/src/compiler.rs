//! Keeps exit handlers away from NVIDIA's PTX compiler once it has shut down.
//!
//! The driver loads the compiler as a library of its own, and from then on also calls it to make a
//! context. That library registers its exit handlers while it loads, before they could be diverted as
//! the driver's are. A call after they have run uses a freed lock, and hangs or corrupts the heap.

use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::driver::{DriverError, DriverResult, Failure};

static SHUT_DOWN: AtomicBool = AtomicBool::new(false);

extern "C" fn note_shutdown() {
    SHUT_DOWN.store(true, Relaxed);
}

/// Not asked with `dlopen`, whose lock a constructor that waits for this device may hold.
fn is_loaded() -> bool {
    unsafe extern "C" fn visit(
        library: *mut libc::dl_phdr_info,
        _: usize,
        _: *mut c_void,
    ) -> c_int {
        // SAFETY: the loader describes a library, whose name is a string.
        let path = unsafe { CStr::from_ptr((*library).dlpi_name) };
        memchr::memmem::find(path.to_bytes(), b"libnvidia-ptxjitcompiler").is_some().into()
    }
    // SAFETY: `visit` uses no data.
    unsafe { libc::dl_iterate_phdr(Some(visit), core::ptr::null_mut()) != 0 }
}

/// Runs `work`, which may use the compiler, or refuses `call` if it is too late for that.
pub(crate) fn using<T>(
    call: &'static str,
    work: impl FnOnce() -> DriverResult<T>,
) -> DriverResult<T> {
    if SHUT_DOWN.load(Relaxed) {
        let text = "the program is exiting, and NVIDIA's PTX compiler has already shut down";
        return Err(DriverError::new(Failure::Other, call, text));
    }
    let result = work();
    // Each time, so that it runs before any handler that the compiler has registered so far.
    if is_loaded() {
        // SAFETY: `atexit` calls the handler while our code is loaded, and it only stores to a static.
        unsafe { libc::atexit(note_shutdown) };
    }
    result
}

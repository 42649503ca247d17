//! Keeps exit handlers away from NVIDIA's PTX compiler once it has shut down.
//!
//! The driver loads the compiler as a separate library, and from then on also calls it when it
//! creates a context. A call after the compiler's exit handlers have run uses a freed lock, and
//! hangs or corrupts the heap.
//!
//! We postpone the driver's own exit handlers, but cannot do so for the compiler's, because it
//! registers them while it loads. So we detect that they are about to run, and refuse later calls.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_process::{calls, exit, files};

static SHUT_DOWN: AtomicBool = AtomicBool::new(false);
static BEFORE_SHUTDOWN: exit::Point = exit::Point::new(|| SHUT_DOWN.store(true, Relaxed));

/// Whether the compiler is loaded. This avoids `dlopen`, because its lock may be held by a library
/// constructor that is waiting for this device.
fn is_loaded() -> bool {
    let name = b"libnvidia-ptxjitcompiler";
    files::find_mapped(|file| memchr::memmem::find(file.name().to_bytes(), name)).is_some()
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
    let result = calls::with_deep_stack(work);
    // Exit handlers run newest first. Registering ours again after each use keeps it ahead of every
    // handler that the compiler has registered so far.
    if is_loaded() {
        BEFORE_SHUTDOWN.renew();
    }
    result
}

//! Keeps exit handlers away from NVIDIA's PTX compiler once it has shut down.
//!
//! The driver loads the compiler as a library of its own, and from then on also calls it to make a
//! context. That library registers its exit handlers while it loads, before they could be diverted as
//! the driver's are. A call after they have run uses a freed lock, and hangs or corrupts the heap.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_process::{calls, exit, files};

static SHUT_DOWN: AtomicBool = AtomicBool::new(false);
static BEFORE_SHUTDOWN: exit::Point = exit::Point::new(|| SHUT_DOWN.store(true, Relaxed));

/// Not asked with `dlopen`, whose lock a constructor that waits for this device may hold.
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
    // Each time, so that it runs before any handler that the compiler has registered so far.
    if is_loaded() {
        BEFORE_SHUTDOWN.renew();
    }
    result
}

//! Refuses devices to a child that was forked after they were first used: it has neither the
//! driver's threads nor ours, and may have inherited held locks.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::Once;

static IN_LATE_CHILD: AtomicBool = AtomicBool::new(false);

/// From now on a forked child cannot use devices.
pub fn note_use() {
    extern "C" fn in_child() {
        IN_LATE_CHILD.store(true, Relaxed);
    }
    static WATCH: Once = Once::new();
    // SAFETY: the handler only stores a flag.
    WATCH.call_once(|| _ = unsafe { libc::pthread_atfork(None, None, Some(in_child)) });
}

/// Fails in a child that cannot use devices.
#[inline]
pub fn check() -> Result<(), &'static str> {
    match IN_LATE_CHILD.load(Relaxed) {
        true => Err(
            "this process was forked after its parent first used a device, and cannot use one; fork earlier, or exec",
        ),
        false => Ok(()),
    }
}

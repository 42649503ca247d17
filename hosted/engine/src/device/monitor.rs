//! How the tools, which lie above the engine, hear of what concerns them all.

use super::Device;
use crate::report::say;
use core::fmt;
use outboard_core::driver::{DriverError, Kernel};
use std::sync::OnceLock;

static MONITOR: OnceLock<&dyn Monitor> = OnceLock::new();

/// It is told of these whether or not any tool is on, with no lock of the engine's held.
pub trait Monitor: Sync {
    /// A device has been found. Nothing has used it, so this is the time to [observe](Device::observe_with) it.
    fn device_added(&self, device: &'static Device);

    /// A kernel has been looked up.
    fn kernel_found(&self, device: &'static Device, kernel: &Kernel);

    /// The device has just been lost.
    fn device_lost(&self, device: &'static Device, error: &DriverError);

    /// Whether the tools need each item of this thread's construct, also those that changed nothing.
    fn wants_each_item(&self) -> bool;

    /// The process is about to abort.
    fn aborting(&self);
}

impl dyn Monitor {
    /// Sets the process's monitor, before it looks for devices. Only the first call counts.
    pub fn install(&'static self) {
        let _ = MONITOR.set(self);
    }
}

pub(super) fn get() -> Option<&'static dyn Monitor> {
    MONITOR.get().copied()
}

/// Ends the program, keeping what it has printed so far.
#[cold]
pub fn fatal(message: fmt::Arguments<'_>) -> ! {
    take_leave(message);
    std::process::abort()
}

/// Writes out what the program has printed, the error that is about to end it, and the tools' reports.
pub fn take_leave(message: fmt::Arguments<'_>) {
    let _inside = outboard_process::calls::enter();
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(core::ptr::null_mut()) };
    say(format_args!("error: {message}"));
    get().inspect(|monitor| monitor.aborting());
}

//! What calls do as they enter this crate: tell the tools who is calling, and check that this
//! process and this thread may use a driver.

use crate::error::{Error, ErrorKind, Result};
use outboard_process::threads::{self, Stack};

/// Tells the tools, if any is on, which line of the program this thread is serving.
#[cfg(feature = "tools")]
#[inline]
#[track_caller]
pub(crate) fn begin_call(name: &'static str) -> outboard_tools::Scope {
    let location = core::panic::Location::caller();
    outboard_tools::call(name, || outboard_tools::Site::of_rust(location))
}

#[cfg(not(feature = "tools"))]
#[inline]
pub(crate) fn begin_call(_: &'static str) -> impl Sized {}

/// Fails in a child that was forked after its parent used a device.
#[inline]
pub(crate) fn check_process() -> Result<()> {
    outboard_process::state::check_fork().map_err(|why| Error::new(ErrorKind::Forked, why))
}

/// Fails if this thread must not call a driver: in a forked child, a callback or a Rust kernel.
#[inline]
pub(crate) fn check_thread() -> Result<()> {
    check_process()?;
    match outboard_engine::in_callback() {
        true => Err(Error::new(
            ErrorKind::InCallback,
            "a callback or a kernel cannot call a device or wait for one; hand that to another thread",
        )),
        false => Ok(()),
    }
}

/// Runs the driver calls of a destructor. In a callback, where a driver must not be called, they go
/// to a new thread. In a forked child they are skipped, because the parent owns the device.
pub(crate) fn clean_up(
    what: &'static str,
    work: impl FnOnce() -> outboard_core::Result<()> + Send + 'static,
) {
    let work = move || work().unwrap_or_else(|error| log::warn!("{what}: {error}"));
    if check_process().is_err() {
        core::mem::forget(work);
    } else if outboard_engine::in_callback() {
        // If no thread starts, what the closure owns must be leaked: the device may still use it.
        let work = core::mem::ManuallyDrop::new(work);
        let work = move || core::mem::ManuallyDrop::into_inner(work)();
        if let Err(error) = threads::spawn("drop", Stack::Program, work) {
            log::warn!("{what}: {error}");
        }
    } else {
        work();
    }
}

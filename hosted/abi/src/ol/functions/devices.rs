//! `olIterateDevices`.

use crate::ol::error::Result;
use crate::ol::ffi::{DeviceVisitor, required};
use crate::ol::{devices, session};
use core::ffi::c_void;

/// # Safety
///
/// `visit` is sound to call with `data`.
pub(in crate::ol) unsafe fn iterate(visit: Option<DeviceVisitor>, data: *mut c_void) -> Result<()> {
    // The session's lock is released before the callback runs, because it may call `olShutDown`.
    let visit = session::with(|_| required(visit, "Callback"))?;
    // SAFETY: the caller's promise.
    devices::handles().all(|handle| unsafe { visit(handle, data) });
    Ok(())
}

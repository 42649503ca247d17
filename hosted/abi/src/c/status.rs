//! Status codes, and each thread's last error.

use crate::objects::error::{Code, Error};
use core::cell::RefCell;
use core::ffi::c_char;
use std::ffi::CString;

/// What a function returns: OB_OK, or the kind of its failure. A later release may add kinds.
pub type ob_status = i32;

/// The call succeeded.
pub const OB_OK: ob_status = 0;
/// A handle is null, has been destroyed, or is of another type.
pub const OB_BAD_HANDLE: ob_status = 1;
/// A pointer, size, constant or shape is wrong, or the arguments are of different devices.
pub const OB_BAD_ARGUMENT: ob_status = 2;
/// There is no such memory left, even after releasing what was cached.
pub const OB_OUT_OF_MEMORY: ob_status = 3;
/// There is no such device, allocation, kernel or variable.
pub const OB_NOT_FOUND: ob_status = 4;
/// The image is damaged, does not compile, or is for another device.
pub const OB_BAD_IMAGE: ob_status = 5;
/// The device cannot do this.
pub const OB_UNSUPPORTED: ob_status = 6;
/// The call was made from a function that ob_stream_call queued.
pub const OB_IN_CALLBACK: ob_status = 7;
/// This process was forked after its parent had used a device.
pub const OB_FORKED: ob_status = 8;
/// The device has failed, as after a kernel's fault, and takes no more work.
pub const OB_DEVICE_LOST: ob_status = 9;
/// Any other failure, such as one of the device's driver.
pub const OB_FAILED: ob_status = 10;

thread_local! {
    static LAST_ERROR: RefCell<Option<CString>> = const { RefCell::new(None) };
}

/// Makes this the thread's last error, and returns its status.
#[cold]
pub(super) fn report(function: &str, Error { code, cause }: Error) -> ob_status {
    let text = CString::new(format!("{function}: {cause}").replace('\0', " ")).ok();
    // A thread that is ending may have no place for it any more.
    let _ = LAST_ERROR.try_with(|last| last.replace(text));
    use Code::*;
    match code {
        InvalidNullHandle | InvalidHandle | InvalidPlatform | InvalidQueue | InvalidEvent => {
            OB_BAD_HANDLE
        }
        InvalidNullPointer | InvalidArgument | InvalidSize | InvalidEnumeration | InvalidDevice
        | SymbolKind => OB_BAD_ARGUMENT,
        OutOfResources => OB_OUT_OF_MEMORY,
        NotFound => OB_NOT_FOUND,
        InvalidBinary | CompileFailure => OB_BAD_IMAGE,
        Unsupported => OB_UNSUPPORTED,
        InCallback => OB_IN_CALLBACK,
        Forked => OB_FORKED,
        DeviceLost => OB_DEVICE_LOST,
        Unknown | BackendFailure | Uninitialized => OB_FAILED,
    }
}

/// The function and the cause of this thread's last failure, or "" if it has had none. The text lasts
/// until the thread's next failure or its end. A call that succeeds does not change it.
#[unsafe(no_mangle)]
pub extern "C" fn ob_last_error() -> *const c_char {
    LAST_ERROR
        .try_with(|last| last.borrow().as_deref().unwrap_or_default().as_ptr())
        .unwrap_or(c"the thread is ending, so the cause of its failure was not kept".as_ptr())
}

versioned!(ob_last_error);

//! Errors as numbers.

use core::ffi::c_char;
use outboard_core::Error;
use outboard_core::driver::Failure;

/// `OUTBOARD_OK`, one of the negative codes, or a positive code that the driver returned.
pub type OutboardStatus = i32;

pub const OUTBOARD_OK: OutboardStatus = 0;
/// From a driver, this makes the core release what it has cached and try again.
pub const OUTBOARD_OUT_OF_MEMORY: OutboardStatus = -1;
/// From a driver, this refuses all new work until `outboard_shut_down`.
pub const OUTBOARD_DEVICE_LOST: OutboardStatus = -2;
pub const OUTBOARD_UNSUPPORTED: OutboardStatus = -3;
pub const OUTBOARD_STORAGE_FULL: OutboardStatus = -4;
pub const OUTBOARD_BAD_ARGUMENT: OutboardStatus = -5;
pub const OUTBOARD_BAD_SIZE: OutboardStatus = -6;
pub const OUTBOARD_BAD_ALIGNMENT: OutboardStatus = -7;
pub const OUTBOARD_NOT_ALLOCATED: OutboardStatus = -8;
pub const OUTBOARD_INTERIOR: OutboardStatus = -9;
pub const OUTBOARD_WRONG_KIND: OutboardStatus = -10;
pub const OUTBOARD_NOT_YOURS: OutboardStatus = -11;
pub const OUTBOARD_OUT_OF_BOUNDS: OutboardStatus = -12;
pub const OUTBOARD_OVERLAP: OutboardStatus = -13;
pub const OUTBOARD_NOT_PINNED: OutboardStatus = -14;
pub const OUTBOARD_NOT_PRESENT: OutboardStatus = -15;
pub const OUTBOARD_IN_USE: OutboardStatus = -16;
/// From a driver's `kernel` or `global`, this says that the program has none of that name.
pub const OUTBOARD_NOT_FOUND: OutboardStatus = -17;
pub const OUTBOARD_BAD_LAUNCH: OutboardStatus = -18;
pub const OUTBOARD_STALE: OutboardStatus = -19;
/// The device's work was aborted, and the device is lost until `outboard_reset`.
pub const OUTBOARD_TIMED_OUT: OutboardStatus = -20;
pub const OUTBOARD_NEEDS_LOCK: OutboardStatus = -21;
pub const OUTBOARD_UNKNOWN_CACHE: OutboardStatus = -22;
pub const OUTBOARD_TEST_FAILED: OutboardStatus = -23;

/// A failure, which `?` makes from the core's.
pub(crate) struct Failed(pub(crate) OutboardStatus);

pub(crate) const BAD_ARGUMENT: Failed = Failed(OUTBOARD_BAD_ARGUMENT);

impl From<Error> for Failed {
    fn from(error: Error) -> Self {
        Self(match error {
            Error::Driver(error) if error.failure == Failure::Unsupported => OUTBOARD_UNSUPPORTED,
            Error::Driver(error) if error.code != OUTBOARD_OK => error.code,
            // An error without a code is the core's own, for a device that it has given up on.
            Error::Driver(_) | Error::DeviceLost(_) => OUTBOARD_DEVICE_LOST,
            Error::OutOfMemory { .. } => OUTBOARD_OUT_OF_MEMORY,
            Error::Unsupported(_) => OUTBOARD_UNSUPPORTED,
            Error::Full => OUTBOARD_STORAGE_FULL,
            Error::BadSize(_) => OUTBOARD_BAD_SIZE,
            Error::BadAlignment(_) => OUTBOARD_BAD_ALIGNMENT,
            Error::NotAllocated(_) => OUTBOARD_NOT_ALLOCATED,
            Error::Interior { .. } => OUTBOARD_INTERIOR,
            Error::WrongKind { .. } => OUTBOARD_WRONG_KIND,
            Error::NotYours(_) => OUTBOARD_NOT_YOURS,
            Error::OutOfBounds { .. } => OUTBOARD_OUT_OF_BOUNDS,
            Error::PinOverlap { .. } | Error::Extends { .. } => OUTBOARD_OVERLAP,
            Error::NotPinned(_) => OUTBOARD_NOT_PINNED,
            Error::NotPresent { .. } => OUTBOARD_NOT_PRESENT,
            Error::InUse => OUTBOARD_IN_USE,
            Error::EmptyImage => OUTBOARD_BAD_SIZE,
            Error::LaunchLimit { .. } | Error::MissingArguments { .. } | Error::BadShape(_) => {
                OUTBOARD_BAD_LAUNCH
            }
            Error::Stale | Error::UnknownProgram => OUTBOARD_STALE,
            Error::TimedOut => OUTBOARD_TIMED_OUT,
            _ => OUTBOARD_BAD_ARGUMENT,
        })
    }
}

pub(crate) fn status_of(work: impl FnOnce() -> Result<(), Failed>) -> OutboardStatus {
    work().map_or_else(|failed| failed.0, |()| OUTBOARD_OK)
}

/// What a status means, as a string that lasts for ever.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_status_text(status: OutboardStatus) -> *const c_char {
    let text = match status {
        OUTBOARD_OK => c"success",
        OUTBOARD_OUT_OF_MEMORY => c"out of memory",
        OUTBOARD_DEVICE_LOST => c"the device is lost",
        OUTBOARD_UNSUPPORTED => c"the driver does not support this",
        OUTBOARD_STORAGE_FULL => c"no room for another record",
        OUTBOARD_BAD_ARGUMENT => c"an argument is null, unknown or inconsistent",
        OUTBOARD_BAD_SIZE => c"the size is zero, too small or overflows",
        OUTBOARD_BAD_ALIGNMENT => c"the alignment is wrong",
        OUTBOARD_NOT_ALLOCATED => c"the address is not allocated",
        OUTBOARD_INTERIOR => c"the address is inside an allocation, not its start",
        OUTBOARD_WRONG_KIND => c"the allocation is of another kind of memory",
        OUTBOARD_NOT_YOURS => c"the allocation belongs to a mapping or to the runtime",
        OUTBOARD_OUT_OF_BOUNDS => c"the range leaves its allocation",
        OUTBOARD_OVERLAP => c"the range partly overlaps a pinned or mapped one",
        OUTBOARD_NOT_PINNED => c"the address is not pinned",
        OUTBOARD_NOT_PRESENT => c"the range is not mapped",
        OUTBOARD_IN_USE => c"a queue is still leased",
        OUTBOARD_NOT_FOUND => c"the program has nothing of that name",
        OUTBOARD_BAD_LAUNCH => c"the launch is empty, exceeds a limit or lacks arguments",
        OUTBOARD_STALE => c"the handle was released already, or is from before a reset",
        OUTBOARD_TIMED_OUT => c"the device did not answer in time",
        OUTBOARD_NEEDS_LOCK => c"this processor needs the table's lock, unlock and yield",
        OUTBOARD_UNKNOWN_CACHE => c"the table sets neither is_coherent nor cache_line",
        OUTBOARD_TEST_FAILED => c"the driver failed a check",
        _ => c"an error of the driver's own",
    };
    text.as_ptr()
}

//! Errors as the header has them: a code and a text, behind a pointer that stays valid for ever.

use core::ffi::{CStr, c_char};
use core::fmt;
use outboard_core::driver::Failure;
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::CString;

/// The values of `ol_errc_t` that we return.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
#[repr(u32)]
pub(super) enum Code {
    Unknown = 1,
    InvalidBinary = 3,
    InvalidNullPointer = 4,
    InvalidArgument = 5,
    NotFound = 6,
    OutOfResources = 7,
    InvalidSize = 8,
    InvalidEnumeration = 9,
    Unsupported = 13,
    CompileFailure = 15,
    BackendFailure = 17,
    Uninitialized = 18,
    InvalidNullHandle = 19,
    InvalidPlatform = 20,
    InvalidDevice = 21,
    InvalidQueue = 22,
    InvalidEvent = 23,
    SymbolKind = 24,
}

impl Code {
    #[cold]
    pub(super) fn because(self, cause: impl fmt::Display) -> Error {
        Error { code: self, cause: cause.to_string() }
    }
}

#[derive(Debug)]
pub(super) struct Error {
    pub(super) code: Code,
    pub(super) cause: String,
}

pub(super) type Result<T> = core::result::Result<T, Error>;

/// Returns an [`Error`] with this code and message.
macro_rules! refuse {
    ($code:ident, $($message:tt)*) => {
        return Err($crate::ol::error::Code::$code.because(format_args!($($message)*)))
    };
}
pub(super) use refuse;

impl From<outboard_core::Error> for Error {
    #[cold]
    fn from(error: outboard_core::Error) -> Self {
        use outboard_core::Error::*;
        let code = match error {
            Driver(error) | DeviceLost(error) => match error.failure {
                Failure::OutOfMemory => Code::OutOfResources,
                Failure::Unsupported => Code::Unsupported,
                Failure::NotFound => Code::NotFound,
                // The header's comments name `OL_ERRC_DEVICE_LOST`, which it does not define.
                Failure::DeviceLost => Code::BackendFailure,
                _ => Code::Unknown,
            },
            OutOfMemory { .. } | Full => Code::OutOfResources,
            BadSize(_) | OutOfBounds { .. } | BadShape(_) | LaunchLimit { .. } => Code::InvalidSize,
            Unsupported(_) => Code::Unsupported,
            InUse => Code::BackendFailure,
            _ => Code::InvalidArgument,
        };
        code.because(error)
    }
}

/// `ol_error_struct_t`.
#[repr(C)]
pub(crate) struct Report {
    code: Code,
    details: *const c_char,
}

// SAFETY: the text is never changed or freed.
unsafe impl Sync for Report {}

/// `ol_result_t`: null for success.
pub(super) type Outcome = Option<&'static Report>;

/// The cap on distinct reports. Their texts contain addresses, so a program that fails in a loop
/// could otherwise fill its memory with them.
const MOST_REPORTS: usize = 1 << 14;
const TOO_MANY: &CStr =
    c"too many different errors to keep their details; OFFLOAD_TRACE=1 prints them";

/// Interns a report with this code and text. It is leaked, because the header has no call to free
/// it.
#[cold]
pub(super) fn report(code: Code, details: &str) -> &'static Report {
    static REPORTS: Mutex<BTreeMap<(Code, CString), &'static Report>> = Mutex::new(BTreeMap::new());
    let mut reports = REPORTS.lock();
    let mut key = (code, CString::new(details.replace('\0', " ")).unwrap_or_default());
    if reports.len() >= MOST_REPORTS && !reports.contains_key(&key) {
        key.1 = TOO_MANY.to_owned();
    }
    // A key's bytes stay where they are, however the map moves it.
    reports.entry(key).or_insert_with_key(|(_, text)| {
        Box::leak(Box::new(Report { code, details: text.as_ptr() }))
    })
}

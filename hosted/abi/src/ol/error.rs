//! Errors as the header has them: a code and a text, behind a pointer that stays valid for ever.

use crate::objects::error::Code;
use core::ffi::{CStr, c_char};
use parking_lot::Mutex;
use std::collections::BTreeMap;
use std::ffi::CString;

/// The value of `ol_errc_t`.
fn number(code: Code) -> u32 {
    match code {
        Code::Unknown => 1,
        Code::InvalidBinary => 3,
        Code::InvalidNullPointer => 4,
        // The header has no code for a bad program or context handle, and gives no value to the code
        // for a bad symbol handle.
        Code::InvalidArgument | Code::InvalidHandle => 5,
        Code::NotFound => 6,
        Code::OutOfResources => 7,
        Code::InvalidSize => 8,
        Code::InvalidEnumeration => 9,
        Code::Unsupported | Code::InCallback => 13,
        Code::CompileFailure => 15,
        // The header's comments name `OL_ERRC_DEVICE_LOST`, which it does not define.
        Code::BackendFailure | Code::DeviceLost | Code::Forked => 17,
        Code::Uninitialized => 18,
        Code::InvalidNullHandle => 19,
        Code::InvalidPlatform => 20,
        Code::InvalidDevice => 21,
        Code::InvalidQueue => 22,
        Code::InvalidEvent => 23,
        Code::SymbolKind => 24,
    }
}

/// `ol_error_struct_t`.
#[repr(C)]
pub(crate) struct Report {
    code: u32,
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
        Box::leak(Box::new(Report { code: number(code), details: text.as_ptr() }))
    })
}

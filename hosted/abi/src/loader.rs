//! Asking the dynamic loader who called us, and whose an address is.

use crate::boundary::{address, pointer};
use core::ffi::{CStr, c_int};
use std::ffi::CString;

/// An executable or shared library that is loaded.
#[derive(PartialEq)]
pub(crate) struct File {
    pub(crate) base: u64,
    pub(crate) path: CString,
}

/// The file that holds an address.
///
/// # Safety
///
/// That file stays loaded until this returns.
pub(crate) unsafe fn file_at(place: u64) -> Option<File> {
    // SAFETY: all zeros is a valid `Dl_info`, and a file's name lasts while it is loaded.
    unsafe {
        let mut found: libc::Dl_info = core::mem::zeroed();
        (libc::dladdr(pointer(place), &mut found) != 0 && !found.dli_fname.is_null()).then(|| {
            File { base: address(found.dli_fbase), path: CStr::from_ptr(found.dli_fname).into() }
        })
    }
}

/// Where we were called from: the first return address outside this library.
pub(crate) fn caller() -> Option<u64> {
    unsafe extern "C" {
        static __ehdr_start: u8;
        static _etext: u8;
    }
    let ours = address(&raw const __ehdr_start)..address(&raw const _etext);
    let mut frames = [core::ptr::null_mut(); 32];
    // SAFETY: it is told how many fit.
    let count = unsafe { libc::backtrace(frames.as_mut_ptr(), frames.len() as c_int) };
    let frames = frames.iter().take(count as usize).map(|&frame| address(frame));
    // A sanitizer's wrapper of `backtrace` may come before our own frames.
    frames.skip_while(|frame| !ours.contains(frame)).find(|frame| !ours.contains(frame))
}

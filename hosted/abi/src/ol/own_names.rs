//! The names by which this library has been asked for.
//!
//! All our links lead to one file, which the loader loads once. When `dlopen` reaches it by a second
//! name, the only trace is a list in the loader's record of the file. No call of glibc reads that
//! list out, so it is read here, after a check that the record is laid out as expected.

use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicPtr, Ordering::Acquire};

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct Record {
    /// The five members that `link.h` declares.
    _public: [usize; 5],
    /// The record itself, for every file but the loader.
    real: *const Record,
    _namespace: isize,
    names: *mut Name,
}

#[repr(C)]
struct Name {
    text: *const c_char,
    next: AtomicPtr<Name>,
}

const RTLD_DL_LINKMAP: c_int = 2;

/// Each as it was given, the one that loaded us first. There are none if the loader's record is not
/// glibc's.
pub(super) fn all() -> Vec<String> {
    let (mut about, mut record) = (MaybeUninit::uninit(), null_mut::<c_void>());
    let mut names = Vec::new();
    // SAFETY: `dladdr1` fills its two outputs. The record goes on well beyond its public members, and
    // its pointer to itself shows that the next ones are where we read them. The loader only appends
    // to the list, and frees it when the file is unloaded, which ours never is.
    unsafe {
        libc::dladdr1(all as *const c_void, about.as_mut_ptr(), &mut record, RTLD_DL_LINKMAP);
        let record = record.cast_const().cast::<Record>();
        if record.is_null() || (*record).real != record {
            return names;
        }
        let mut next = (*record).names;
        while let Some(name) = next.as_ref() {
            names.push(CStr::from_ptr(name.text).to_string_lossy().into_owned());
            next = name.next.load(Acquire);
        }
    }
    names
}

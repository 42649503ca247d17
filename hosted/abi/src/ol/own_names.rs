//! The names by which this library has been asked for.
//!
//! All our links lead to one file, which the loader loads once. When `dlopen` reaches it by a second
//! name, the only trace is a private list in the loader's record of the file. No documented call shows
//! it: `dladdr` and `dl_iterate_phdr` give only the first name, `RTLD_NOLOAD` also matches a link that
//! nobody has opened, and `rtld-audit` must be set up before the program starts.
//!
//! So the list is read here, and no pointer is followed unless it is where glibc puts it. With
//! another layout there are no names, and a program that shows its release in no other way is refused.

use crate::loader_lock;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::mem::MaybeUninit;
use core::ptr::null_mut;

/// The start of glibc's `struct link_map`.
#[repr(C)]
struct Record {
    /// The five members that `link.h` declares.
    _public: [usize; 5],
    /// The record itself, for every file but the loader.
    real: *const Record,
    _namespace: isize,
    names: *const Name,
}

#[repr(C)]
struct Name {
    text: *const c_char,
    next: *const Name,
    _is_kept: c_int,
}

const RTLD_DL_LINKMAP: c_int = 2;

/// glibc makes one allocation for the whole record, the first `Name` and that name's text, in this
/// order. The whole record has less than half of this many bytes.
const LONGEST_RECORD: usize = 4096;

/// Each as it was given, the one that loaded us first.
pub(super) fn all() -> Vec<String> {
    let (mut about, mut record) = (MaybeUninit::uninit(), null_mut::<c_void>());
    // SAFETY: it only fills its two outputs.
    unsafe {
        libc::dladdr1(all as *const c_void, about.as_mut_ptr(), &mut record, RTLD_DL_LINKMAP)
    };
    // Another thread's `dlopen` may be adding a name, and older loaders do that with no barrier.
    // SAFETY: a record goes on well beyond its public members. The loader frees it and its names when
    // the file is unloaded, which ours never is.
    loader_lock::hold_during(|| unsafe { names_in(record.cast_const().cast()) })
}

/// # Safety
///
/// `record` is null or the loader's record of a file, and nothing changes it meanwhile.
unsafe fn names_in(record: *const Record) -> Vec<String> {
    let mut names = Vec::new();
    // SAFETY: the caller's promise. The first name is read only if it lies in the record's own
    // allocation, and the others only if it is laid out as a `Name` with its text behind it.
    unsafe {
        if record.is_null() || (*record).real != record {
            return names;
        }
        let mut next = (*record).names;
        let distance = next.addr().wrapping_sub(record.addr());
        let is_inside = (size_of::<Record>()..LONGEST_RECORD).contains(&distance);
        if !is_inside || !next.is_aligned() || (*next).text != next.add(1).cast() {
            return names;
        }
        while let Some(name) = next.as_ref() {
            names.push(CStr::from_ptr(name.text).to_string_lossy().into_owned());
            next = name.next;
        }
    }
    names
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The names of a record with one name, after `change` has been made to its words.
    fn names_after(change: impl FnOnce(&mut [usize])) -> Vec<String> {
        let mut words = [0usize; LONGEST_RECORD / 8];
        let at = |index: usize| words.as_ptr().expose_provenance() + 8 * index;
        [words[5], words[7], words[150], words[153]] = [at(0), at(150), at(153), b'a'.into()];
        change(&mut words);
        // SAFETY: the words stand for the record's whole allocation.
        unsafe { names_in(words.as_ptr().cast()) }
    }

    #[test]
    fn a_record_with_another_layout_has_no_names() {
        assert_eq!(names_after(|_| {}), ["a"]);
        assert_eq!(names_after(|words| words[5] = 0), [""; 0]);
        assert_eq!(names_after(|words| words[7] = 16), [""; 0]);
        assert_eq!(names_after(|words| words[7] += 1), [""; 0]);
        assert_eq!(names_after(|words| words[150] = 16), [""; 0]);
    }
}

//! Checks the pointers that the program passes. Each `name` is the parameter's name in the header.

use crate::boundary::{address, pointer};
use crate::objects::error::{Result, refuse};
use core::ffi::{CStr, c_char};
use core::mem::MaybeUninit;

/// Refuses a pointer that is null or misaligned, and returns its address.
#[inline]
pub(super) fn checked<T>(pointer: *const T, name: &str) -> Result<u64> {
    if pointer.is_null() {
        refuse!(InvalidNullPointer, "`{name}` is null");
    }
    if !pointer.is_aligned() {
        let align = align_of::<T>();
        refuse!(InvalidArgument, "`{name}` is {pointer:p}, which is not aligned to {align} bytes");
    }
    Ok(address(pointer))
}

/// An output. Get it before doing anything, so that a bad one changes nothing.
///
/// # Safety
///
/// The pointer is null, misaligned, or may be written for `'a`.
#[inline]
pub(super) unsafe fn output<'a, T>(pointer: *mut T, name: &str) -> Result<&'a mut MaybeUninit<T>> {
    // SAFETY: the caller's promise, and the check.
    checked(pointer, name).map(|_| unsafe { &mut *pointer.cast() })
}

/// Writes a structure that a later release may extend, where the program has `size` bytes for it. A
/// program that was built for such a release gets zeros in the members that this one lacks.
///
/// # Safety
///
/// As for [`output`], and the program has those bytes.
pub(super) unsafe fn write_sized<T>(
    pointer: *mut T,
    size: usize,
    name: &str,
    value: T,
) -> Result<()> {
    /// No release will have a larger structure, so a size above this is a mistake.
    const MOST: usize = 4096;
    checked(pointer, name)?;
    if !(size_of::<T>()..=MOST).contains(&size) {
        refuse!(InvalidSize, "`size` is {size}, and `*{name}` has {} bytes", size_of::<T>());
    }
    // SAFETY: the caller's promise, and the checks.
    unsafe {
        pointer.cast::<u8>().write_bytes(0, size);
        pointer.write(value);
    }
    Ok(())
}

/// An array, which may be null if it is empty.
///
/// # Safety
///
/// The pointer is null, misaligned, or has `len` elements for `'a`.
#[inline]
pub(super) unsafe fn array<'a, T>(start: *const T, len: usize, name: &str) -> Result<&'a [T]> {
    if len == 0 {
        return Ok(&[]);
    }
    let room = (1u64 << 57).saturating_sub(checked(start, name)?);
    if len as u64 > room / size_of::<T>() as u64 {
        refuse!(InvalidSize, "`{name}` cannot have {len} elements");
    }
    // SAFETY: the caller's promise, and the checks.
    Ok(unsafe { core::slice::from_raw_parts(start, len) })
}

/// # Safety
///
/// The pointer is null, or is a C string for `'a`.
pub(super) unsafe fn text<'a>(start: *const c_char, name: &str) -> Result<&'a CStr> {
    // SAFETY: the caller's promise, and the check.
    checked(start, name).map(|_| unsafe { CStr::from_ptr(start) })
}

/// Refuses a range with a page that the process has not mapped. It costs a system call.
pub(super) fn check_mapped(start: u64, len: u64, name: &str) -> Result<()> {
    const PAGES: usize = 4096;
    // SAFETY: it only returns a number.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    let (end, step) = (start.saturating_add(len), PAGES as u64 * page);
    let has_hole = |at: u64| {
        let mut resident = MaybeUninit::<[u8; PAGES]>::uninit();
        // SAFETY: it writes one byte for each page, and there is room for those.
        let status = unsafe {
            libc::mincore(pointer(at), step.min(end - at) as usize, resident.as_mut_ptr().cast())
        };
        status != 0 && std::io::Error::last_os_error().raw_os_error() == Some(libc::ENOMEM)
    };
    if (start - start % page..end).step_by(step as usize).any(has_hole) {
        refuse!(
            InvalidArgument,
            "`{name}` is {start:#x}, and there are no {len} bytes of memory there"
        );
    }
    Ok(())
}

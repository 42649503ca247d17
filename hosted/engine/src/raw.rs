//! Between the addresses that the core works with and the pointers of C.

/// A pointer as the core names it.
#[inline]
pub fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

/// The reverse of [`address`].
#[inline]
pub fn pointer<T>(address: u64) -> *mut T {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

/// A C array, which may be null if it is empty or optional.
///
/// # Safety
///
/// Unless it is null, `start` has `len` elements that stay as they are for `'a`.
#[inline]
pub unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(start, len) } }
}

//! The rectangle that this thread is copying, under a libgomp that asks for it row by row.
//!
//! Our wrapper asks libgomp for the first row only. libgomp checks the devices and takes its lock as
//! usual, and when it then passes us that row, we copy the whole rectangle.

use core::cell::Cell;
use outboard_core::transfer::Strided;

/// The addresses of the first row, and the shape that starts there.
pub(super) struct Rectangle {
    pub(super) to: u64,
    pub(super) from: u64,
    pub(super) shape: Strided,
}

thread_local! {
    static PENDING: Cell<*const Rectangle> = const { Cell::new(core::ptr::null()) };
}

impl Rectangle {
    /// Runs `copy_first_row`, and also returns whether that took the whole rectangle.
    pub(super) fn offer<T>(&self, copy_first_row: impl FnOnce() -> T) -> (T, bool) {
        PENDING.set(self);
        let result = copy_first_row();
        (result, PENDING.replace(core::ptr::null()).is_null())
    }
}

/// The whole shape, if a copy between these addresses is the first row of one. libgomp makes other
/// copies first if it has to open the device.
#[inline]
pub(super) fn take(to: u64, from: u64) -> Option<Strided> {
    // SAFETY: it is set only while `offer` borrows the rectangle.
    let rectangle = unsafe { PENDING.get().as_ref() }?;
    ((rectangle.to, rectangle.from) == (to, from)).then(|| {
        PENDING.set(core::ptr::null());
        rectangle.shape
    })
}

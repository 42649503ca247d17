//! Protects a call that Outboard serves on one of the program's threads.

use core::cell::Cell;
use core::ffi::c_int;
use core::marker::PhantomData;
use std::sync::OnceLock;

const CANCEL_DISABLE: c_int = 1;

unsafe extern "C" {
    fn pthread_setcancelstate(state: c_int, earlier: *mut c_int) -> c_int;
}

thread_local! {
    static IS_INSIDE: Cell<bool> = const { Cell::new(false) };
}

/// Puts off a cancellation of this thread until it is dropped. The C library cancels a thread by
/// unwinding it, which would abandon our locks and work that the device is still doing.
#[must_use = "the protection ends when this is dropped"]
pub struct Inside {
    /// The thread's earlier state, if this is its outermost call.
    earlier: Option<c_int>,
    on_this_thread: PhantomData<*const ()>,
}

/// Call it before anything that may be a cancellation point: a driver call, a file, a long wait.
#[inline]
pub fn enter() -> Inside {
    let earlier = (!IS_INSIDE.replace(true)).then(|| {
        let mut earlier = 0;
        // SAFETY: the state is valid, and there is room for the answer.
        unsafe { pthread_setcancelstate(CANCEL_DISABLE, &mut earlier) };
        earlier
    });
    Inside { earlier, on_this_thread: PhantomData }
}

impl Drop for Inside {
    #[inline]
    fn drop(&mut self) {
        if let Some(earlier) = self.earlier {
            IS_INSIDE.set(false);
            // SAFETY: the C library gave this state, and the earlier one need not be asked for.
            unsafe { pthread_setcancelstate(earlier, core::ptr::null_mut()) };
        }
    }
}

/// Whether this thread is between [`enter`] and its end. At exit that means that a signal handler
/// or a kernel has called `exit`, and that the thread may hold any of our locks.
pub fn is_inside() -> bool {
    IS_INSIDE.get()
}

/// Runs work that needs a deep stack, such as starting a driver or compiling, on a temporary one if
/// the thread's own is small.
pub fn with_deep_stack<T>(work: impl FnOnce() -> T) -> T {
    let _inside = enter();
    stacker::maybe_grow(512 << 10, 8 << 20, work)
}

/// Like [`OnceLock::get_or_init`], for a value whose making needs the dynamic loader.
///
/// A library's constructor runs with the loader's lock held, and may want the same value. If it waited
/// for a thread that is making it, both would wait for ever. So each makes one, and the first stays.
#[inline]
pub fn get_or_race<T>(once: &OnceLock<T>, make: impl FnOnce() -> T) -> &T {
    once.get().unwrap_or_else(|| {
        let made = with_deep_stack(make);
        once.get_or_init(|| made)
    })
}

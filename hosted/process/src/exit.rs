//! What happens when the process exits, in order:
//!
//! 1. The C library runs exit handlers and C++ destructors, the newest first. Somewhere among them
//!    is the point that [`watch`] set, from which the process [counts as exiting](state::is_exiting).
//! 2. It finalises the libraries, each before those that it needs. So all our users come before us.
//! 3. Our own finaliser runs what was given to [`at_end`], one [`Stage`] after another.

use crate::state;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicPtr, Ordering::SeqCst};
use core::{cell::Cell, ptr::null_mut};

unsafe extern "C" {
    fn __cxa_atexit(
        run: extern "C" fn(*mut c_void),
        data: *mut c_void,
        owner: *mut c_void,
    ) -> c_int;
    fn __cxa_finalize(owner: *mut c_void);
    fn on_exit(run: extern "C" fn(c_int, *mut c_void), data: *mut c_void) -> c_int;
}

thread_local! {
    static IS_MOVING_POINT: Cell<bool> = const { Cell::new(false) };
}

/// A point among the exit handlers, which can be moved ahead of those that came later.
pub struct Point(fn());

impl Point {
    /// One that calls `passed` when an exit reaches it.
    pub const fn new(passed: fn()) -> Self {
        Self(passed)
    }

    /// Puts it before every handler that has been registered so far. This takes no more memory
    /// however often it is done, since the point leaves its earlier place.
    pub fn renew(&'static self) {
        extern "C" fn reached(point: *mut c_void) {
            if !IS_MOVING_POINT.get() {
                // SAFETY: `renew` gave the address of a static point.
                unsafe { (*point.cast::<Point>()).0() };
            }
        }
        let point = core::ptr::from_ref(self).cast_mut().cast();
        IS_MOVING_POINT.set(true);
        // SAFETY: the point stands in for a library, so the first call runs and removes only its
        // own handler. Our code stays loaded: see `files::stay_loaded`.
        unsafe {
            __cxa_finalize(point);
            __cxa_atexit(reached, point, point);
        }
        IS_MOVING_POINT.set(false);
    }
}

/// Makes the process count as exiting before any handler runs that has been registered so far.
pub fn watch() {
    static POINT: Point = Point::new(state::begin_exit);
    POINT.renew();
}

/// The parts of Outboard, in the order in which they end.
#[derive(Clone, Copy)]
pub enum Stage {
    /// They run the destructors on the devices.
    FrontEnds,
    /// They report.
    Tools,
    /// They shut down.
    Drivers,
}

/// Functions, or null. The finaliser takes no lock, because it also runs in forked children.
static AT_END: [[AtomicPtr<()>; 4]; 3] = [const { [const { AtomicPtr::new(null_mut()) }; _] }; _];

/// Has `finish` called once in our finaliser, however often it is given.
pub fn at_end(stage: Stage, finish: fn()) {
    core::hint::black_box(&FINALISER);
    let new = finish as *mut ();
    let takes_it = |slot: &AtomicPtr<()>| {
        slot.compare_exchange(null_mut(), new, SeqCst, SeqCst).err().is_none_or(|held| held == new)
    };
    assert!(AT_END[stage as usize].iter().any(takes_it), "too many finalisers");
}

// The lowest number that is free to use, which runs last in this library or program.
#[used]
#[unsafe(link_section = ".fini_array.00101")]
static FINALISER: extern "C" fn() = {
    extern "C" fn finalise() {
        for slot in AT_END.as_flattened() {
            // SAFETY: it is null, or `at_end` stored such a function.
            let finish: Option<fn()> = unsafe { core::mem::transmute(slot.load(SeqCst)) };
            // A panic has been printed, and must not cross into the loader or skip the rest.
            let _ = finish.map(std::panic::catch_unwind);
        }
    }
    finalise
};

/// For a finaliser: if the process is exiting with 0, calls `explain` and exits with `status` instead.
pub fn turn_success_into(status: u8, explain: fn()) {
    extern "C" fn replace(given: c_int, wanted: *mut c_void) {
        // SAFETY: the box was leaked below. A null stream means all of them, and flushing is all
        // that `exit` had left to do.
        unsafe {
            let (status, explain) = *Box::from_raw(wanted.cast::<(u8, fn())>());
            if given == 0 {
                explain();
                libc::fflush(null_mut());
                libc::_exit(status.into());
            }
        }
    }
    // SAFETY: the handler takes its argument for what it is. Added this late, it runs last.
    unsafe { on_exit(replace, Box::into_raw(Box::new((status, explain))).cast()) };
}

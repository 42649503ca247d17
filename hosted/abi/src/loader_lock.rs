//! Takes the dynamic loader's lock ahead of one of ours.
//!
//! Libraries' constructors and destructors call us with that lock held, and a driver may need it
//! to open a device or load an image. Unless it always comes first, two threads can wait for each other. No function
//! takes it, but `dlsym` holds it while it calls the resolver of an indirect function.

use crate::boundary::guard;
use core::cell::Cell;
use core::ffi::c_void;

thread_local! {
    /// Points to a `&mut dyn FnMut()` while this thread is in [`hold_during`].
    static WORK: Cell<*mut c_void> = const { Cell::new(core::ptr::null_mut()) };
}

#[cfg_attr(test, allow(dead_code))]
extern "C" fn resolve() -> extern "C" fn() {
    extern "C" fn nothing() {}
    // SAFETY: it is null, or `hold_during` further up this stack set it.
    if let Some(work) = unsafe { WORK.take().cast::<&mut dyn FnMut()>().as_mut() } {
        guard("loading an image", work);
    }
    nothing
}

#[cfg(not(test))]
core::arch::global_asm!(
    ".globl outboard_resolver",
    ".type outboard_resolver, @gnu_indirect_function",
    ".set outboard_resolver, {}",
    ".symver outboard_resolver, outboard_in_loader@@OUTBOARD_PRIVATE, remove",
    sym resolve,
);

pub(super) fn hold_during<T>(work: impl FnOnce() -> T) -> T {
    let (mut work, mut outcome) = (Some(work), None);
    let mut once: &mut dyn FnMut() = &mut || outcome = outcome.take().or(work.take().map(|w| w()));
    WORK.set((&raw mut once).cast());
    // SAFETY: a look-up, whose resolver is ours.
    unsafe { libc::dlsym(libc::RTLD_DEFAULT, c"outboard_in_loader".as_ptr()) };
    WORK.take();
    // A loader that did not call the resolver leaves the work to be done here.
    once();
    outcome.expect("the work has run")
}

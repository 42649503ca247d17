//! The wrapper around every call. It refuses calls from a host function or a forked child, notifies
//! the tools, and turns an error into a status.

use super::runtime::Runtime;
use super::status::{OB_OK, ob_status, report};
use crate::boundary;
use crate::objects::error::{Code, Result, refuse};
use outboard_engine::in_callback;
use outboard_process::state::check_fork;
use outboard_tools::{self as tools, Site};

/// Gives exported functions the symbol version `OUTBOARD_1`. It must be used in their own module.
///
/// They are not defined by `export!`, which would do this, because cbindgen does not expand macros.
macro_rules! versioned {
    ($($name:ident)*) => {$(
        #[cfg(not(test))]
        core::arch::global_asm!(concat!(".symver ", stringify!($name), ", ", stringify!($name), "@@@OUTBOARD_1"));
    )*};
}

#[inline]
pub(super) fn call(name: &'static str, body: impl FnOnce(&Runtime) -> Result<()>) -> ob_status {
    boundary::guard(name, || run(name, body))
}

/// The same for a call whose slow paths put off the thread's cancellation themselves.
#[inline]
pub(super) fn quick(name: &'static str, body: impl FnOnce(&Runtime) -> Result<()>) -> ob_status {
    boundary::quick(name, || run(name, body))
}

#[inline]
fn run(name: &'static str, body: impl FnOnce(&Runtime) -> Result<()>) -> ob_status {
    let outcome = may_call().and_then(|()| {
        let _call = tools::call(name, Site::caller);
        body(Runtime::get())
    });
    outcome.map_or_else(|error| report(name, error), |()| OB_OK)
}

#[inline]
fn may_call() -> Result<()> {
    if in_callback() {
        refuse!(InCallback, "a function that a stream runs must not call Outboard");
    }
    check_fork().map_err(|why| Code::Forked.because(why))
}

//! The interface of GCC's `libgomp-plugin-nvptx`, as libgomp 12 and 14 call it.
//!
//! libgomp keeps the mapping table, and asks only for memory, copies and launches. It holds its
//! lock on the device during all but launches and waits, so nothing else here may exit the program.

/// Defines C functions with no symbol version, as libgomp's plugins have them.
macro_rules! entry_points {
    (@$guard:ident $($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $returned:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        unsafe extern "C" fn $name($($argument: $type),*) $(-> $returned)? {
            $crate::boundary::$guard(stringify!($name), move || $body)
        }
    )*};
    ($($functions:tt)*) => {
        entry_points! { @guard $($functions)* }
    };
}

mod argument_blocks;
mod devices;
mod images;
mod kernel;
mod libgomp;
mod memory;
mod openacc;
mod openmp;
mod profiling;
mod queues;
mod reverse;
mod stacks;
mod stream;
mod team_memory;

use crate::boundary::{Result, or_report};
use core::fmt;

/// Says what failed. libgomp then ends the program, or returns an error to it.
#[inline]
fn succeeds(what: &str, body: impl FnOnce() -> Result<()>) -> bool {
    or_report(what, false, || body().map(|()| true))
}

/// Ends the program as libgomp does: with status 1, and through the exit handlers, which write out
/// what Fortran has buffered.
#[cold]
fn stop(message: fmt::Arguments<'_>) -> ! {
    outboard_engine::say(format_args!("error: {message}"));
    std::process::exit(1)
}

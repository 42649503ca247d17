//! What every exported function passes through.

pub(crate) use outboard_engine::raw::{address, array, pointer};
pub(crate) use outboard_engine::{Failure, Result, fatal, take_leave};

use outboard_engine::say;
use outboard_tools as tools;

/// Defines C functions at symbol version `VERS1.0`. A panic in one ends the program with a message.
/// One that libgomp has too must be listed in `shared_routines/symbols.rs`.
///
/// The `.symver` directive must be in the function's own module, and the version in `versions.map`;
/// with either missing the symbol is silently left unversioned.
///
/// A thread is not cancelled inside one. Putting that off takes a fifth of an allocation's time, so a
/// list that starts with `@quick` does without. The slow paths of such a function protect themselves.
macro_rules! export {
    (@$guard:ident $($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $returned:ty)? $body:block)*) => {$(
        export_one! {
            $name,
            $(#[$attribute])*
            pub(crate) unsafe extern "C" fn $name($($argument: $type),*) $(-> $returned)? {
                $crate::boundary::$guard(stringify!($name), move || $body)
            }
        }
    )*};
    ($($functions:tt)*) => {
        export! { @guard $($functions)* }
    };
}

/// Programs are linked to libomp's routines of these names, which look for ours only in libraries
/// that come after libomp. A preloaded library comes before it, so we offer libomp's version too.
macro_rules! also_as_libomp {
    ($($name:ident)*) => {$(
        #[cfg(not(test))]
        core::arch::global_asm!(
            concat!(".globl outboard_libomp_", stringify!($name)),
            concat!(".set outboard_libomp_", stringify!($name), ", {}"),
            concat!(".symver outboard_libomp_", stringify!($name), ", ", stringify!($name), "@VERSION, remove"),
            sym $name,
        );
    )*};
}

/// Keeps a panic, and the cancellation of this thread, from unwinding into C.
#[inline]
pub(crate) fn guard<T>(name: &str, body: impl FnOnce() -> T) -> T {
    let _inside = outboard_process::calls::enter();
    quick(name, body)
}

/// The same for panics alone.
#[inline]
pub(crate) fn quick<T>(name: &str, body: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body))
        .unwrap_or_else(|_| fatal(format_args!("internal error in {name}; please report it")))
}

/// The value of a routine that returns its failures: says what went wrong, and gives `failed`.
#[inline]
pub(crate) fn or_report<T>(routine: &str, failed: T, body: impl FnOnce() -> Result<T>) -> T {
    body().unwrap_or_else(|failure| {
        if !tools::check::has_explained_failure() {
            say(format_args!("error: {routine}: {failure}"));
        }
        failed
    })
}

//! What every exported function passes through.

use core::fmt;
use outboard::internal::{say, watch};

/// Defines C functions at symbol version `VERS1.0`. A panic in one ends the program with a message.
///
/// The `.symver` directive must be in the function's own module, and the version in `versions.map`;
/// with either missing the symbol is silently left unversioned.
macro_rules! export {
    ($($(#[$attribute:meta])* fn $name:ident($($argument:ident: $type:ty),* $(,)?) $(-> $returned:ty)? $body:block)*) => {$(
        $(#[$attribute])*
        #[unsafe(no_mangle)]
        pub(crate) unsafe extern "C" fn $name($($argument: $type),*) $(-> $returned)? {
            $crate::boundary::guard(stringify!($name), move || $body)
        }
        #[cfg(not(test))]
        core::arch::global_asm!(concat!(".symver ", stringify!($name), ", ", stringify!($name), "@@@VERS1.0"));
    )*};
}

#[inline]
pub(crate) fn guard<T>(name: &str, body: impl FnOnce() -> T) -> T {
    std::panic::catch_unwind(std::panic::AssertUnwindSafe(body))
        .unwrap_or_else(|_| fatal(format_args!("internal error in {name}; please report it")))
}

/// Ends the program, keeping what it has printed so far.
#[cold]
pub(crate) fn fatal(message: fmt::Arguments<'_>) -> ! {
    take_leave(message);
    std::process::abort()
}

/// Writes out what the program has printed, the error that is about to end it, and the tools' reports.
pub(crate) fn take_leave(message: fmt::Arguments<'_>) {
    // SAFETY: a null stream means all of them.
    unsafe { libc::fflush(core::ptr::null_mut()) };
    say(format_args!("error: {message}"));
    watch::finish(watch::Ending::Fatal);
}

#[inline]
pub(crate) fn address<T>(pointer: *const T) -> u64 {
    pointer.expose_provenance() as u64
}

#[inline]
pub(crate) fn pointer<T>(address: u64) -> *mut T {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

/// A C array, which may be null if it is empty or optional.
///
/// # Safety
///
/// Unless it is null, `start` has `len` elements that stay as they are for `'a`.
#[inline]
pub(crate) unsafe fn array<'a, T>(start: *const T, len: usize) -> &'a [T] {
    // SAFETY: the caller's promise.
    if start.is_null() { &[] } else { unsafe { core::slice::from_raw_parts(start, len) } }
}

/// Why an operation failed, in words for the user. It is one word wide, to keep results small.
#[derive(Debug)]
#[allow(clippy::box_collection, reason = "a `String` is three words wide")]
pub(crate) struct Failure(Box<String>);

pub(crate) type Result<T> = core::result::Result<T, Failure>;

impl Failure {
    #[cold]
    pub(crate) fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(cause.to_string()))
    }
}

impl From<outboard_core::Error> for Failure {
    fn from(error: outboard_core::Error) -> Self {
        Self::new(error)
    }
}

impl From<outboard_core::storage::Full> for Failure {
    fn from(full: outboard_core::storage::Full) -> Self {
        outboard_core::Error::from(full).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Returns a [`Failure`] with this message.
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::boundary::Failure::new(format_args!($($message)*)))
    };
}

/// The value of a routine that returns its failures: says what went wrong, and gives `failed`.
#[inline]
pub(crate) fn or_report<T>(routine: &str, failed: T, body: impl FnOnce() -> Result<T>) -> T {
    body().unwrap_or_else(|failure| {
        if !watch::has_explained_failure() {
            say(format_args!("error: {routine}: {failure}"));
        }
        failed
    })
}

//! What the program is able to do, as far as the functions that it imports tell.
//!
//! Some speed-ups are safe only in a program that could not notice them. One that loads libraries as
//! it runs can do anything. Any other is limited to the functions that its files name.

use crate::files::{Mapped, find_mapped};
use core::ffi::CStr;
use std::sync::OnceLock;

/// The libraries of the languages and of OpenMP. They define or import the functions below, but use
/// them only when the program asks, or in ways that do not concern a device.
const RUNTIMES: &[&str] = &[
    "ld-linux",
    "libc.so",
    "libm.so",
    "libdl.so",
    "libpthread.so",
    "librt.so",
    "libgcc_s.so",
    "libstdc++.so",
    "libc++.so",
    "libc++abi.so",
    "libgfortran.so",
    "libquadmath.so",
    "libomp.so",
    "libgomp.so",
];

/// With these a program can reach a vendor's driver. A driver's own library imports them too, so
/// linking one counts as well.
const LOADING: &[&CStr] = &[c"dlopen", c"dlmopen", c"dlsym", c"dlvsym"];

/// With these it can do what must come before a driver starts: fork, choose its GPUs through the
/// environment, or change its descriptors, rights or namespaces wholesale. Each also stands for
/// the names that end in it, such as `vfork` and `unsetenv`.
const PREPARING: &[&CStr] = &[
    c"fork",
    c"_Fork",
    c"forkpty",
    c"daemon",
    c"clone",
    c"syscall",
    c"setenv",
    c"putenv",
    c"clearenv",
    c"closefrom",
    c"close_range",
    c"unshare",
    c"setns",
    c"chroot",
    c"setuid",
    c"setrlimit",
    c"setrlimit64",
];

/// Whether this is one of those libraries, or Outboard.
pub fn is_runtime(file: &Mapped<'_>) -> bool {
    file.holds(is_runtime as *const () as u64) && !file.name().is_empty()
        || file.soname().is_some_and(|name| RUNTIMES.iter().any(|it| name.starts_with(it)))
}

/// Whether the program's own files name any of these functions.
pub fn names_any(functions: &[&CStr]) -> bool {
    let names = |file: &Mapped<'_>| functions.iter().any(|it| file.names_symbol(it));
    find_mapped(|file| (!is_runtime(file) && names(file)).then_some(())).is_some()
}

/// What the program cannot do.
#[derive(Clone, Copy)]
pub struct Limits {
    /// It loads no code and has no driver of its own, so it reaches devices only through Outboard.
    pub is_closed: bool,
    /// Also, nothing that it does can depend on a driver not having started yet.
    pub allows_early_start: bool,
}

/// Those of this program. The first call must come before Outboard loads a driver, or the driver
/// counts as the program's and the answers are no.
pub fn limits() -> Limits {
    static LIMITS: OnceLock<Limits> = OnceLock::new();
    *crate::calls::get_or_race(&LIMITS, || {
        let is_closed = !names_any(LOADING);
        Limits { is_closed, allows_early_start: is_closed && !names_any(PREPARING) }
    })
}

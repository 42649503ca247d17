//! The names and places that clang records for programs built with `-g`.

use super::ffi::Ident;
use core::ffi::CStr;

/// The fields of a string of the form `;a;b;c;d;;`, unless they are all unknown.
unsafe fn fields(text: *const core::ffi::c_char) -> Option<[String; 4]> {
    // SAFETY: the caller gives null or a C string.
    let text = (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) })?.to_string_lossy();
    let mut fields = text.strip_prefix(';')?.split(';').map(str::to_owned);
    let fields = [fields.next()?, fields.next()?, fields.next()?, fields.next()?];
    (fields[0] != "unknown").then_some(fields)
}

/// A construct's place in the source.
#[derive(Clone, Copy)]
pub(super) struct Location(*const Ident);

impl Location {
    pub(super) const UNKNOWN: Self = Self(core::ptr::null());

    /// # Safety
    ///
    /// `ident` is null or valid while the location is used.
    pub(super) unsafe fn new(ident: *const Ident) -> Self {
        Self(ident)
    }

    /// ` at file:line:column`, or nothing.
    pub(super) fn at(self) -> String {
        // SAFETY: the promise made to `new`.
        let fields = unsafe { self.0.as_ref().and_then(|ident| fields(ident.source)) };
        fields.map_or_else(String::new, |[file, _, line, column]| {
            format!(" at {file}:{line}:{column}")
        })
    }
}

/// The expression in a map clause, from the name that came with it.
pub(super) fn variable(label: usize) -> Option<String> {
    let name = core::ptr::with_exposed_provenance(label);
    // A mapping can outlive the library that made it, and its name is then gone.
    // SAFETY: `dladdr` only looks the address up; a label that is in a library is a C string.
    unsafe {
        (libc::dladdr(name, &mut core::mem::zeroed()) != 0)
            .then(|| fields(name.cast()))?
            .map(|[name, ..]| name)
    }
}

/// The function and line in the name that clang gives a region: `__omp_offloading_ID_ID_function_lLINE`.
pub(super) fn region(kernel: &str) -> Option<(&str, u32)> {
    let (function, line) =
        kernel.strip_prefix("__omp_offloading_")?.splitn(3, '_').nth(2)?.rsplit_once("_l")?;
    Some((function, line.split('_').next()?.parse().ok()?))
}

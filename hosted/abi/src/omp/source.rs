//! The names and places that clang records for programs built with `-g`.

use super::ffi::Ident;
use outboard_tools as tools;
use outboard_tools::clang_fields as fields;
use outboard_tools::{Site, Source};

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

    /// The same for the tools, if the program was built with `-g`.
    pub(super) fn site(self) -> Option<Site> {
        Site::of([self.0.addr(), 0], || {
            // SAFETY: the promise made to `new`.
            let [file, function, line, column] = unsafe { fields(self.0.as_ref()?.source) }?;
            Some(Source { file, function, line: line.parse().ok()?, column: column.parse().ok()? })
        })
    }

    /// ` at file:line:column`, or nothing.
    pub(super) fn at(self) -> String {
        // SAFETY: the promise made to `new`.
        let fields = unsafe { self.0.as_ref().and_then(|ident| fields(ident.source)) };
        fields.map_or_else(String::new, |[file, _, line, column]| {
            outboard_engine::report::printable(&format!(" at {file}:{line}:{column}")).into()
        })
    }
}

/// The expression in a map clause, from the name that came with it.
pub(super) fn variable(label: usize) -> Option<String> {
    tools::read_label(label)
        .map(|variable| outboard_engine::report::printable(&variable.name).into())
}

/// The same without a copy, and without asking the loader whether the name's library is still there.
///
/// # Safety
///
/// `name` came with an argument of a construct that lasts for `'a`.
#[inline]
pub(super) unsafe fn expression<'a>(name: usize) -> Option<&'a str> {
    let text = (name != 0).then(|| core::ptr::with_exposed_provenance(name))?;
    // SAFETY: the caller's promise; the compiler's text is the C string `;name;file;line;column;;`.
    let text = unsafe { core::ffi::CStr::from_ptr(text) }.to_bytes();
    str::from_utf8(text.split(|&byte| byte == b';').nth(1)?).ok()
}

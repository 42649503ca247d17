//! The names and places that clang records for programs built with `-g`.

use super::ffi::Ident;
use outboard::internal::watch::{self, Site, Source, clang_fields as fields};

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
            watch::printable(&format!(" at {file}:{line}:{column}")).into()
        })
    }
}

/// The expression in a map clause, from the name that came with it.
pub(super) fn variable(label: usize) -> Option<String> {
    watch::read_label(label).map(|variable| watch::printable(&variable.name).into())
}

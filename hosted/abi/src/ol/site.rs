//! The source location of a call, for error messages and for the tools.

use super::ffi::CodeLocation;
use core::ffi::CStr;
use core::fmt;
use core::hash::BuildHasher;
use outboard_tools as tools;
use outboard_tools::Source;
use rustc_hash::FxBuildHasher;
use std::borrow::Cow;

/// The place in the program's source that a `WithCodeLoc` form was given.
#[derive(Clone, Copy)]
pub(super) struct Site<'a>(Option<&'a CodeLocation>);

impl<'a> Site<'a> {
    pub(super) const UNKNOWN: Self = Self(None);

    /// # Safety
    ///
    /// Its texts are null or C strings.
    #[inline]
    pub(super) unsafe fn new(location: Option<&'a CodeLocation>) -> Self {
        Self(location.filter(|location| !location.file.is_null()))
    }

    #[inline]
    pub(super) fn if_given(&self) -> Option<&dyn fmt::Display> {
        self.0.map(|_| self as _)
    }

    /// The file and the function.
    fn texts(location: &CodeLocation) -> [Cow<'_, str>; 2] {
        [location.file, location.function].map(|text| match text.is_null() {
            true => "".into(),
            // SAFETY: the promise made to `new`.
            false => unsafe { CStr::from_ptr(text) }.to_string_lossy(),
        })
    }

    pub(super) fn for_tools(self) -> tools::Site {
        let given = self.0.and_then(|location @ &CodeLocation { line, column, .. }| {
            let [file, function] = Self::texts(location);
            // The key hashes the strings and not their addresses, because bindings for other
            // languages build them in memory that they reuse.
            let key = [FxBuildHasher.hash_one((&file, &function, column)) as usize, line as usize];
            let source = || Source { file: file.into(), function: function.into(), line, column };
            tools::Site::of(key, || Some(source()))
        });
        given.unwrap_or_else(tools::Site::caller)
    }
}

impl fmt::Display for Site<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.map_or(Ok(()), |at| {
            write!(f, " at {}:{}", outboard_engine::report::printable(&Self::texts(at)[0]), at.line)
        })
    }
}

//! What every call passes through: the checks on who is calling, the tools, and the result.

use super::error::{self, Code, Outcome, Result, refuse};
use super::ffi::CodeLocation;
use core::ffi::CStr;
use core::fmt;
use core::hash::BuildHasher;
use outboard_engine::{in_callback, say, settings};
use outboard_process::state::check_fork;
use outboard_tools as tools;
use outboard_tools::Source;
use rustc_hash::FxBuildHasher;
use std::borrow::Cow;

/// The place in the program's source that a `WithCodeLoc` form was given.
#[derive(Clone, Copy)]
pub(super) struct Site<'a>(Option<&'a CodeLocation>);

impl<'a> Site<'a> {
    /// # Safety
    ///
    /// Its texts are null or C strings.
    #[inline]
    pub(super) unsafe fn new(location: Option<&'a CodeLocation>) -> Self {
        Self(location.filter(|location| !location.file.is_null()))
    }

    #[inline]
    pub(super) fn is_given(self) -> bool {
        self.0.is_some()
    }

    /// The file and the function.
    fn texts(location: &CodeLocation) -> [Cow<'_, str>; 2] {
        [location.file, location.function].map(|text| match text.is_null() {
            true => "".into(),
            // SAFETY: the promise made to `new`.
            false => unsafe { CStr::from_ptr(text) }.to_string_lossy(),
        })
    }

    fn for_tools(self) -> tools::Site {
        let given = self.0.and_then(|location @ &CodeLocation { line, column, .. }| {
            let [file, function] = Self::texts(location);
            // By content: bindings for other languages build the texts in memory that they reuse.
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

/// The arguments as they were before the call, if calls are traced.
#[inline]
pub(super) fn traced(arguments: &[(&str, &dyn fmt::Debug)]) -> Option<String> {
    settings().trace_calls.then(|| describe(arguments))
}

#[cold]
fn describe(arguments: &[(&str, &dyn fmt::Debug)]) -> String {
    let each = arguments.iter().map(|(name, value)| format!("{name}: {value:?}"));
    each.collect::<Vec<_>>().join(", ")
}

#[inline]
pub(super) fn run(
    name: &'static str,
    site: Site<'_>,
    traced: Option<String>,
    body: impl FnOnce() -> Result<()>,
) -> Outcome {
    let result = may_call().and_then(|()| {
        let _call = tools::call(name, || site.for_tools());
        body()
    });
    match (result, traced) {
        (Ok(()), None) => None,
        (result, traced) => conclude(name, site, traced, result),
    }
}

#[inline]
fn may_call() -> Result<()> {
    if in_callback() {
        refuse!(Unsupported, "a function from olLaunchHostFunction must not call liboffload");
    }
    check_fork().map_err(|why| Code::BackendFailure.because(why))
}

#[cold]
fn conclude(name: &str, site: Site<'_>, traced: Option<String>, result: Result<()>) -> Outcome {
    if let Some(arguments) = traced {
        let outcome = match &result {
            Ok(()) => "success".to_owned(),
            Err(error) => format!("{:?}: {}", error.code, error.cause),
        };
        say(format_args!("{name}({arguments}){site} -> {outcome}"));
    }
    result.err().map(|error| error::report(error.code, &format!("{name}{site}: {}", error.cause)))
}

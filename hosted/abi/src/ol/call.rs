//! The wrapper around every call. It refuses calls from a host callback or a forked child, notifies
//! the tools, traces the call, and turns its error into an `ol_result_t`.

use super::error::{self, Outcome};
use super::site::Site;
use crate::objects::error::{Code, Result, refuse};
use core::fmt;
use outboard_engine::{in_callback, say, settings};
use outboard_process::state::check_fork;
use outboard_tools as tools;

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
pub(super) fn may_call() -> Result<()> {
    if in_callback() {
        refuse!(InCallback, "a function from olLaunchHostFunction must not call liboffload");
    }
    check_fork().map_err(|why| Code::Forked.because(why))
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

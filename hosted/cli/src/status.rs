//! Exit statuses, which `docs/command.md` promises.

use anyhow::anyhow;
use outboard_engine::report::printable;
use std::ffi::OsStr;
use std::io::ErrorKind;
use std::process::ExitCode;

/// `check` found an error, or a subcommand that runs no program failed.
pub(crate) const FAILURE: u8 = 1;
// As `env` and the shells have them, since a program's own status is seldom one of these.
pub(crate) const OUR_FAILURE: u8 = outboard_tools::OUR_FAILURE;
const CANNOT_RUN: u8 = 126;
const NOT_FOUND: u8 = 127;

pub(crate) fn say_error(error: &anyhow::Error) {
    outboard_engine::say(format_args!("error: {error:#}"));
}

pub(crate) fn complain(error: &anyhow::Error, status: u8) -> ExitCode {
    say_error(error);
    ExitCode::from(status)
}

pub(crate) fn cannot_run(program: &OsStr, error: &std::io::Error) -> ExitCode {
    let status = if error.kind() == ErrorKind::NotFound { NOT_FOUND } else { CANNOT_RUN };
    complain(&anyhow!("cannot run {}: {error}", printable(&program.to_string_lossy())), status)
}

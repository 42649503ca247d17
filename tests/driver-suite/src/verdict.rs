//! How a check ends.

use core::fmt;
use core::panic::Location;

use outboard_core::driver::{DriverError, DriverResult, Failure};

/// How a check ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Verdict {
    /// The driver kept the contract.
    Passed,
    /// The check could not run, for this reason.
    Skipped(&'static str),
    /// The driver broke the contract.
    Failed(Fault),
}

/// What a check found wrong.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Fault {
    /// What happened.
    pub what: &'static str,
    /// The suite's source file in which it was noticed.
    pub file: &'static str,
    /// The line in that file.
    pub line: u32,
    /// The driver's error, if a call failed.
    pub error: Option<DriverError>,
    /// The offset of the first wrong byte, if data was wrong.
    pub byte: Option<u32>,
}

impl Fault {
    #[track_caller]
    pub(crate) fn new(what: &'static str) -> Self {
        let place = Location::caller();
        Self { what, file: place.file(), line: place.line(), error: None, byte: None }
    }
}

/// A check ends early with the verdict as its error.
pub(crate) type Outcome<T = ()> = Result<T, Verdict>;

impl From<DriverError> for Verdict {
    #[track_caller]
    fn from(error: DriverError) -> Self {
        Self::Failed(Fault { error: Some(error), ..Fault::new("a call failed") })
    }
}

/// Fails the check, with `otherwise` as what happened, unless the condition holds.
#[track_caller]
pub(crate) fn ensure(condition: bool, otherwise: &'static str) -> Outcome {
    if condition { Ok(()) } else { Err(Verdict::Failed(Fault::new(otherwise))) }
}

pub(crate) fn skip_unless(condition: bool, reason: &'static str) -> Outcome {
    if condition { Ok(()) } else { Err(Verdict::Skipped(reason)) }
}

/// Skips the check if the driver lacks a method that no capability announces.
#[track_caller]
pub(crate) fn optional<T>(result: DriverResult<T>, reason: &'static str) -> Outcome<T> {
    match result {
        Err(error) if error.failure == Failure::Unsupported => Err(Verdict::Skipped(reason)),
        other => Ok(other?),
    }
}

/// The error of a call that had to fail, and to leave the device usable.
#[track_caller]
pub(crate) fn refusal<T>(result: DriverResult<T>, otherwise: &'static str) -> Outcome<Failure> {
    let Err(error) = result else { return Err(Verdict::Failed(Fault::new(otherwise))) };
    ensure(!error.call.is_empty() && !error.text.is_empty(), "an error has no text")?;
    if error.failure == Failure::DeviceLost { Err(Verdict::from(error)) } else { Ok(error.failure) }
}

impl fmt::Display for Verdict {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Passed => f.write_str("passed"),
            Self::Skipped(reason) => write!(f, "skipped: {reason}"),
            Self::Failed(Fault { what, file, line, error, byte }) => {
                write!(f, "FAILED at {file}:{line}: {what}")?;
                byte.map_or(Ok(()), |byte| write!(f, ", from byte {byte}"))?;
                error.map_or(Ok(()), |error| write!(f, ": {error}"))
            }
        }
    }
}

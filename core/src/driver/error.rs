//! How a driver reports a failure.

use core::fmt;

/// What a driver call returns.
pub type DriverResult<T> = Result<T, DriverError>;

/// How a driver call failed, as far as the core acts on it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// A 32-bit discriminant leaves no padding in errors, so small processors copy them in far less
// code.
#[repr(u32)]
pub enum Failure {
    /// Memory ran out; releasing some may help.
    OutOfMemory,
    /// The driver or device has no such operation.
    Unsupported,
    /// The program has no kernel or global of that name.
    NotFound,
    /// The device can do no more work, as after a kernel fault.
    DeviceLost,
    /// Anything else. The device is still usable.
    Other,
}

/// A failed driver call, with the vendor's code and description.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DriverError {
    /// What the core should make of it.
    pub failure: Failure,
    /// The vendor's error code, or 0.
    pub code: i32,
    /// The call that failed.
    pub call: &'static str,
    /// The vendor's description.
    pub text: &'static str,
}

impl DriverError {
    /// An error with no vendor code.
    pub const fn new(failure: Failure, call: &'static str, text: &'static str) -> Self {
        Self { failure, code: 0, call, text }
    }

    /// The answer to a call, or to a variant of one of its arguments, that the driver does not
    /// have.
    pub const fn unsupported(call: &'static str) -> Self {
        Self::new(Failure::Unsupported, call, "not supported by this driver")
    }

    /// The same with the vendor's code.
    pub const fn with_code(self, code: i32) -> Self {
        Self { code, ..self }
    }

    /// The same error, classed as another kind of failure.
    pub const fn with_failure(self, failure: Failure) -> Self {
        Self { failure, ..self }
    }
}

impl fmt::Display for DriverError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}: {}", self.call, self.text)?;
        if self.code != 0 {
            write!(f, " (driver error {})", self.code)?;
        }
        Ok(())
    }
}

impl core::error::Error for DriverError {}

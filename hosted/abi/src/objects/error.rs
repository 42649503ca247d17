//! Errors with a kind and a text. Each front end turns the kind into a number of its own header.

use core::fmt;
use outboard_core::driver::Failure;

/// The kinds that some header tells apart. Most have the names that liboffload gives them.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Code {
    Unknown,
    InvalidBinary,
    InvalidNullPointer,
    InvalidArgument,
    NotFound,
    OutOfResources,
    InvalidSize,
    InvalidEnumeration,
    Unsupported,
    CompileFailure,
    BackendFailure,
    DeviceLost,
    InCallback,
    Forked,
    Uninitialized,
    InvalidNullHandle,
    InvalidHandle,
    InvalidPlatform,
    InvalidDevice,
    InvalidQueue,
    InvalidEvent,
    SymbolKind,
}

impl Code {
    #[cold]
    pub(crate) fn because(self, cause: impl fmt::Display) -> Error {
        Error { code: self, cause: cause.to_string() }
    }
}

#[derive(Debug)]
pub(crate) struct Error {
    pub(crate) code: Code,
    pub(crate) cause: String,
}

pub(crate) type Result<T> = core::result::Result<T, Error>;

/// Returns an [`Error`] with this code and message.
macro_rules! refuse {
    ($code:ident, $($message:tt)*) => {
        return Err($crate::objects::error::Code::$code.because(format_args!($($message)*)))
    };
}
pub(crate) use refuse;

impl From<outboard_core::Error> for Error {
    #[cold]
    fn from(error: outboard_core::Error) -> Self {
        use outboard_core::Error::*;
        let code = match error {
            Driver(error) | DeviceLost(error) => match error.failure {
                Failure::OutOfMemory => Code::OutOfResources,
                Failure::Unsupported => Code::Unsupported,
                Failure::NotFound => Code::NotFound,
                Failure::DeviceLost => Code::DeviceLost,
                _ => Code::Unknown,
            },
            OutOfMemory { .. } | Full => Code::OutOfResources,
            BadSize(_) | OutOfBounds { .. } | BadShape(_) | LaunchLimit { .. } => Code::InvalidSize,
            Unsupported(_) => Code::Unsupported,
            InUse => Code::BackendFailure,
            _ => Code::InvalidArgument,
        };
        code.because(error)
    }
}

//! A failure that is only ever shown to the user.

use core::fmt;

/// Why an operation failed, in words for the user. It is one word wide, to keep results small.
#[derive(Debug)]
#[allow(clippy::box_collection, reason = "a `String` is three words wide")]
pub struct Failure(Box<String>);

/// What fails with words, unless another error is named.
pub type Result<T, E = Failure> = core::result::Result<T, E>;

impl Failure {
    /// One with this cause.
    #[cold]
    pub fn new(cause: impl fmt::Display) -> Self {
        Self(Box::new(cause.to_string()))
    }
}

impl From<outboard_core::Error> for Failure {
    fn from(error: outboard_core::Error) -> Self {
        Self::new(error)
    }
}

impl From<outboard_core::storage::Full> for Failure {
    fn from(full: outboard_core::storage::Full) -> Self {
        outboard_core::Error::from(full).into()
    }
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}

/// Returns a [`Failure`] with this message.
#[macro_export]
macro_rules! fail {
    ($($message:tt)*) => {
        return Err($crate::Failure::new(format_args!($($message)*)))
    };
}

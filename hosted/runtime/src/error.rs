//! The one error type.

use core::any::Any;
use core::fmt;
use outboard_core::Error as Core;
use outboard_core::driver::{DriverError, Failure};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Arc;

/// What the functions of this crate return.
pub type Result<T> = core::result::Result<T, Error>;

/// The classes of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum ErrorKind {
    /// An argument is impossible: lengths differ, a range leaves its buffer, a launch exceeds a limit.
    InvalidInput,
    /// The buffer belongs to another queue of the same device. See [`Queue::acquire`](crate::Queue::acquire).
    WrongQueue,
    /// The buffer, kernel or image is for another device.
    WrongDevice,
    /// There is no such device, kernel or global.
    NotFound,
    /// The device cannot do this.
    Unsupported,
    /// Memory ran out, even after what was cached had been released.
    OutOfMemory,
    /// The device can do no more work in this process, as after a kernel fault.
    DeviceLost,
    /// A callback or a Rust kernel panicked. Its queue refuses further work.
    Panicked,
    /// A callback or a Rust kernel tried to call a device, or to wait for one.
    InCallback,
    /// The process was forked after its parent first used a device.
    Forked,
    /// A wait with a timeout gave up. The work goes on, and its queue is as usable as before.
    TimedOut,
    /// Any other failure of the driver or the system.
    Other,
}

/// Why an operation failed. Its message names the cause, in the driver's own words if it has any.
///
/// ```
/// # use outboard::{Device, ErrorKind};
/// let queue = Device::cpu()?.queue()?;
/// let error = queue.alloc::<u8>(1 << 55).unwrap_err();
/// assert_eq!(error.kind(), ErrorKind::OutOfMemory);
/// assert!(error.to_string().starts_with("out of device memory: 36028797018963968 bytes requested"));
/// # outboard::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Error(Arc<Details>);

struct Details {
    kind: ErrorKind,
    message: String,
    driver: Option<DriverError>,
}

impl Error {
    #[cold]
    pub(crate) fn new(kind: ErrorKind, message: impl fmt::Display) -> Self {
        Self(Arc::new(Details { kind, message: message.to_string(), driver: None }))
    }

    #[cold]
    pub(crate) fn invalid(message: impl fmt::Display) -> Self {
        Self::new(ErrorKind::InvalidInput, message)
    }

    /// Joins the result of the user's closure with that of the clean-up. The first error wins.
    pub(crate) fn after<R, E: From<Self>>(
        worked: core::result::Result<R, E>,
        ended: Result<()>,
    ) -> core::result::Result<R, E> {
        worked.and_then(|value| Ok(ended.map(|()| value)?))
    }

    /// Runs the user's code where nothing may unwind, and turns its panic into an error.
    pub(crate) fn catch(what: &str, work: impl FnOnce()) -> Result<()> {
        catch_unwind(AssertUnwindSafe(work)).map_err(|payload| {
            let error = Self::panicked(what, &*payload);
            // The payload's destructor is the user's code too.
            let _ = catch_unwind(AssertUnwindSafe(|| drop(payload))).map_err(core::mem::forget);
            error
        })
    }

    #[cold]
    fn panicked(what: &str, payload: &(dyn Any + Send)) -> Self {
        let text = payload.downcast_ref::<String>().map(String::as_str);
        let text = text.or_else(|| payload.downcast_ref::<&str>().copied()).unwrap_or("no message");
        Self::new(ErrorKind::Panicked, format_args!("{what} panicked: {text}"))
    }

    /// The same error with more that the driver said.
    pub(crate) fn with_log(self, log: &str) -> Self {
        let Details { kind, ref message, driver } = *self.0;
        match log.trim() {
            "" => self,
            log => Self(Arc::new(Details { kind, message: format!("{message}\n{log}"), driver })),
        }
    }

    /// Its class.
    pub fn kind(&self) -> ErrorKind {
        self.0.kind
    }

    /// The driver call that failed, with the vendor's code and text. An allocation that does not fit has
    /// none: its message gives the heap's figures.
    pub fn driver_error(&self) -> Option<DriverError> {
        self.0.driver
    }
}

#[doc(hidden)]
impl From<Core> for Error {
    #[cold]
    fn from(error: Core) -> Self {
        let (kind, driver) = match error {
            Core::Driver(driver) => match driver.failure {
                Failure::OutOfMemory => (ErrorKind::OutOfMemory, Some(driver)),
                Failure::Unsupported => (ErrorKind::Unsupported, Some(driver)),
                Failure::NotFound => (ErrorKind::NotFound, Some(driver)),
                Failure::DeviceLost => (ErrorKind::DeviceLost, Some(driver)),
                _ => (ErrorKind::Other, Some(driver)),
            },
            Core::DeviceLost(cause) => (ErrorKind::DeviceLost, Some(cause)),
            Core::OutOfMemory { .. } | Core::Full => (ErrorKind::OutOfMemory, None),
            Core::Unsupported(_) => (ErrorKind::Unsupported, None),
            _ => (ErrorKind::InvalidInput, None),
        };
        Self(Arc::new(Details { kind, message: error.to_string(), driver }))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0.message)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:?}: {}", self.0.kind, self.0.message)
    }
}

impl core::error::Error for Error {}

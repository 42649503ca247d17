//! The executor's error type. Each variant carries the facts that a user needs to find the cause.

use crate::driver::{DriverError, MemoryKind};
use crate::lists::Full;
use crate::ranges::Span;
use core::fmt;

/// What the executor returns.
pub type Result<T> = core::result::Result<T, Error>;

/// Why an operation failed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the message of each variant explains its fields")]
// An explicit 32-bit discriminant keeps the test for `Ok` short on 32-bit processors.
#[repr(u32)]
pub enum Error {
    /// A driver call failed.
    Driver(DriverError),
    /// The device was lost earlier, by this failure.
    DeviceLost(DriverError),
    /// The device has no such memory left, even after releasing what was cached.
    OutOfMemory { kind: MemoryKind, requested: u64, in_use: u64, cached: u64, free: Option<u64> },
    /// The core's storage has no room for another record.
    Full,
    /// A size is zero or overflows.
    BadSize(u64),
    /// An alignment is not a power of two.
    BadAlignment(u64),
    /// The address was freed already, or was never allocated here.
    NotAllocated(u64),
    /// The address is inside an allocation and not its start.
    Interior { address: u64, allocation: Span },
    /// The allocation is of another kind of memory.
    WrongKind { address: u64, actual: MemoryKind, asked: MemoryKind },
    /// The allocation belongs to the runtime, as mapped data does, so the user may not free it.
    NotYours(u64),
    /// A copy or fill runs past the end of its allocation.
    OutOfBounds { range: Span, allocation: Span },
    /// A range to pin partly overlaps a pinned one.
    PinOverlap { range: Span, pinned: Span },
    /// The address is not pinned.
    NotPinned(u64),
    /// The construct's item at index `item` partly overlaps a mapping, which cannot be extended.
    Extends { item: usize, range: Span, mapped: Span },
    /// The construct's item at index `item` had to be mapped already, and is not.
    NotPresent { item: usize, range: Span },
    /// A range to associate overlaps a mapping.
    AlreadyMapped { range: Span, mapped: Span },
    /// No association that can be undone starts at the address.
    NotAssociated(u64),
    /// A strided shape is impossible.
    BadShape(&'static str),
    /// A launch asks for more of something than the device or kernel has.
    LaunchLimit { what: &'static str, asked: u64, limit: u64 },
    /// A launch has fewer arguments than the kernel has parameters.
    MissingArguments { given: usize, needed: u32 },
    /// An image has no bytes.
    EmptyImage,
    /// The program is not loaded, or no longer.
    UnknownProgram,
    /// The device cannot do this.
    Unsupported(&'static str),
    /// The device cannot be shut down while queues are leased.
    InUse,
    /// The device did not answer in time. Its work has been aborted, and it is lost until it is
    /// shut down or reset.
    TimedOut,
    /// A lease, a mark or the loan of an event has ended: it was released already, or a shutdown or
    /// reset took it back.
    Stale,
}

impl From<DriverError> for Error {
    fn from(error: DriverError) -> Self {
        Self::Driver(error)
    }
}

impl From<Full> for Error {
    fn from(Full: Full) -> Self {
        Self::Full
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match *self {
            Self::Driver(error) => error.fmt(f),
            Self::DeviceLost(cause) => write!(f, "the device was lost earlier: {cause}"),
            Self::OutOfMemory { kind, requested, in_use, cached, free } => {
                write!(
                    f,
                    "out of {} memory: {requested} bytes requested, {in_use} in use, {cached} cached",
                    kind.name()
                )?;
                free.map_or(Ok(()), |free| write!(f, ", {free} free on the device"))
            }
            Self::Full => f.write_str("no room for another record in the runtime's own storage"),
            Self::BadSize(size) => write!(f, "a size of {size} bytes is impossible"),
            Self::BadAlignment(align) => write!(f, "the alignment {align} is not a power of two"),
            Self::NotAllocated(address) => {
                write!(
                    f,
                    "{address:#x} is not allocated: it was freed already, or is not from this device"
                )
            }
            Self::Interior { address, allocation } => {
                write!(f, "{address:#x} is inside the allocation of {allocation}, not its start")
            }
            Self::WrongKind { address, actual, asked } => {
                write!(f, "{address:#x} is {} memory, not {} memory", actual.name(), asked.name())
            }
            Self::NotYours(address) => {
                write!(f, "{address:#x} belongs to a mapping or to the runtime")
            }
            Self::OutOfBounds { range, allocation } => {
                write!(f, "{range} leave the allocation of {allocation}")
            }
            Self::PinOverlap { range, pinned } => {
                write!(f, "{range} partly overlap the pinned {pinned}")
            }
            Self::NotPinned(address) => write!(f, "{address:#x} is not pinned"),
            Self::Extends { range, mapped, .. } => {
                write!(
                    f,
                    "{range} partly overlap the mapped {mapped}, and a mapping cannot be extended"
                )
            }
            Self::NotPresent { range, .. } => {
                write!(f, "{range} must be present on the device, and are not")
            }
            Self::AlreadyMapped { range, mapped } => {
                write!(f, "{range} overlap the mapped {mapped}")
            }
            Self::NotAssociated(address) => {
                write!(f, "no association that can be undone starts at {address:#x}")
            }
            Self::BadShape(why) => write!(f, "bad shape: {why}"),
            Self::LaunchLimit { what, asked, limit } => {
                write!(f, "the launch asks for {asked} {what}, and the limit is {limit}")
            }
            Self::MissingArguments { given, needed } => {
                write!(f, "the kernel takes {needed} arguments and was given {given}")
            }
            Self::EmptyImage => f.write_str("the image is empty"),
            Self::UnknownProgram => f.write_str("the program is not loaded"),
            Self::Unsupported(what) => write!(f, "this device does not support {what}"),
            Self::Stale => {
                f.write_str("the handle was released already, or is from before a reset")
            }
            Self::InUse => f.write_str("the device is still in use"),
            Self::TimedOut => f.write_str("the device did not answer in time, and must be reset"),
        }
    }
}

impl core::error::Error for Error {}

//! Detailed notifications for Outboard's own tools. Unlike the other happenings, they are unstable.

use crate::Error;
use crate::driver::{Direction, DriverError, Event, Global, Kernel, Launch, MemoryKind, Queue};
#[cfg(feature = "mapping")]
use crate::mapping::MapFlags;
use crate::ranges::Span;
use crate::states::ProgramId;
use crate::transfer::Strided;
use core::ffi::CStr;

/// A step of an operation. `label` is the one given with the mapping item, or 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they are")]
pub enum Step<'a> {
    /// The device is about to be shut down, and its memory can be read one last time.
    Closing,
    /// A construct found host memory mapped already.
    Found { host: Span, device: u64, label: usize },
    /// A region got private storage for this host memory.
    Private { host: Span, device: u64, label: usize },
    /// A construct found no device copy for a pointer.
    Unmatched { host: u64, label: usize },
    /// A map clause that the user wrote had no effect. If `mapped`, the memory was mapped already
    /// on entry. Otherwise an exit or update found it not wholly mapped.
    #[cfg(feature = "mapping")]
    Bypassed { host: Span, flags: MapFlags, label: usize, mapped: bool },
    /// An operation was refused because of the memory that it named, and changed nothing.
    Refused { attempt: Attempt, error: &'a Error },
    /// Cached memory is about to go back to the driver, perhaps because memory is short.
    Trimming,
    /// A program's kernel was looked up. This comes before its first launch.
    KernelFound { program: ProgramId, name: &'a CStr, kernel: Kernel },
    /// A program's variable was looked up.
    GlobalFound { program: ProgramId, name: &'a CStr, global: Global },
    /// Work is about to be submitted to a queue. A `Submitted` follows, and such pairs can nest.
    Submitting { queue: Queue, work: Work<'a> },
    /// That work is in the queue, or has completed, unless it `failed`. If `starts` is set, an
    /// observer that waits for the work must flush the queue first: see `Lease::start_next`.
    Submitted { queue: Queue, work: Work<'a>, failed: bool, starts: bool },
    /// The thread is about to wait for a queue, or for a mark in it.
    Waiting { queue: Queue },
    /// A mark's event was recorded behind a queue's work.
    Marked { queue: Queue, event: Event },
    /// The work before that mark is known to be over.
    Reached { event: Event },
    /// A poll found a queue still at work.
    Pending { queue: Queue },
    /// The downloads just reported by `Happening::Copied` had been queued right behind their
    /// kernel. They have now been copied from the staging buffer to the program's memory.
    Delivered,
    /// Kernels can reach the mapping of this host address other than through an argument that
    /// points into it, as through an attached pointer. If the device address was `handed_out` to
    /// the program, so can code that we never see.
    Aliased { host: u64, handed_out: bool },
    /// The mapping or allocation at this address is about to be freed, and can be read one last
    /// time.
    Dropping { device: u64 },
}

/// The work in one submission to a queue.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they are")]
pub enum Work<'a> {
    /// A kernel.
    Kernel(&'a Launch<'a>),
    /// Copies, with their staging. `Happening::Copied` has reported them, or will at the region's
    /// end.
    Copies(Direction),
    /// The strided copy that `Happening::Copied` has just reported.
    Rows { direction: Direction, to: u64, from: u64, shape: &'a Strided },
    /// A fill of device memory.
    Fill(Span),
}

/// What a refused operation asked for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they are")]
pub enum Attempt {
    /// To free this as that kind of memory.
    Free { address: u64, kind: MemoryKind },
    /// To copy or fill these bytes of the device.
    Access(Span),
    /// To map, update or unmap the item with this label.
    Map { label: usize },
}

/// What a [`Shell`](crate::executor::Shell) is notified of even when there is no observer, so that
/// it can explain a kernel fault. No lock is held meanwhile.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
pub enum Clue<'a> {
    /// A kernel was looked up by this name.
    Named(&'a Kernel, &'a CStr),
    /// A kernel is about to be queued.
    Launching(&'a Kernel),
    /// The device has just been lost.
    Lost(&'a DriverError),
}

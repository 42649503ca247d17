//! The hook for tools such as profilers: an [`Observer`] is notified of what the executor does.

use crate::Error;
use crate::driver::{Direction, Launch, Queue};
use crate::heap::Pool;
use crate::ranges::Span;
use crate::states::ProgramId;
use crate::steps::Step;

/// Something that the executor did. `label` is the one given with the mapping item, or 0.
#[derive(Clone, Copy, Debug)]
#[non_exhaustive]
#[allow(missing_docs, reason = "the fields are named for what they are")]
pub enum Happening<'a> {
    /// The device was opened.
    Opened,
    /// The device was shut down.
    Closed,
    /// An image was loaded.
    Loaded { program: ProgramId, image: &'a [u8] },
    /// A program was unloaded.
    Unloaded { program: ProgramId },
    /// The user allocated memory.
    Allocated { pool: Pool, span: Span },
    /// The user freed memory.
    Freed { pool: Pool, span: Span },
    /// Host memory got a device copy.
    Mapped { host: Span, device: u64, label: usize },
    /// A device copy was dropped.
    Unmapped { host: Span, device: u64, label: usize },
    /// A copy that the user asked for was queued. It is reported once, whether the executor packs
    /// it with other copies or splits it into chunks.
    Copied { direction: Direction, to: u64, from: u64, len: u64, label: usize },
    /// A kernel was queued.
    Launched(&'a Launch<'a>),
    /// All of a queue's work is known to be over.
    Completed { queue: Queue, failure: Option<&'a Error> },
    /// See [`crate::internal`].
    #[doc(hidden)]
    Step(Step<'a>),
}

/// Receives one device's notifications, on the thread that does the work and with no lock held.
pub trait Observer: Sync {
    /// Called for each happening in turn.
    fn observe(&self, happening: &Happening<'_>);
}

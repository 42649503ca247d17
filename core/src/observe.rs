//! The one hook through which tools watch the runtime.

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
    /// A copy that the user asked for was queued, however it is packed or cut.
    Copied { direction: Direction, to: u64, from: u64, len: u64, label: usize },
    /// A kernel was queued.
    Launched(&'a Launch<'a>),
    /// All of a queue's work is known to be over.
    Completed { queue: Queue, failure: Option<&'a Error> },
    /// See [`crate::internal`].
    #[doc(hidden)]
    Step(Step<'a>),
}

/// Watches one device. It is called on the thread that does the work, with no lock held.
pub trait Observer: Sync {
    /// Told of each happening in turn.
    fn observe(&self, happening: &Happening<'_>);
}

//! Constructs whose work is still queued when the next construct begins.
//!
//! A construct that returns nothing to the host need not be waited for, if the next one runs behind
//! it on the same queue. An [`Unwaited`] carries that queue from one construct to the next, in their
//! plans. There are two ways to use it:
//!
//! - With *deferred waits*, each construct ends at once in the table, and only its memory is kept
//!   until the wait. That is right only if every later construct on the device follows it.
//! - In a *chain*, other threads' constructs do not follow. So each region keeps its references
//!   until the wait, and only passes its queue on.

use super::{Outcome, Plan, Release, Table};
use crate::lists::Storage;
use alloc::boxed::Box;

pub use super::plan::Unwaited;

/// The most references to extents that are kept. Reaching this costs one wait.
const MOST_HELD: usize = 8192;
/// The most bytes that stay allocated only because nobody has waited. It is small, so that deferring
/// does not make a program run out of memory.
const MOST_BYTES: u64 = 1 << 20;

impl Unwaited {
    /// For deferred waits.
    pub fn deferring() -> Box<Self> {
        Box::new(Self { defers: true, ..Self::default() })
    }

    /// Whether it has a queue, which must be waited for before this is dropped.
    pub fn has_work(&self) -> bool {
        self.lease.is_some()
    }
}

impl<S: Storage> Plan<S> {
    /// Makes the plan's next construct run behind that work. Take it back afterwards.
    pub(crate) fn follow(&mut self, earlier: Box<Unwaited>) {
        self.unwaited = Some(earlier);
    }

    pub(crate) fn take_unwaited(&mut self) -> Option<Box<Unwaited>> {
        self.unwaited.take()
    }

    /// Whether the running region has left the table as it was, and needs nothing more of the host.
    pub(crate) fn can_pass_on(&self) -> bool {
        let is_done_with_host = self.unwaited.as_ref().is_some_and(|it| !it.borrows_host);
        is_done_with_host && !self.fills && self.foreseen.is_empty()
    }

    /// Whether the construct may end without a wait, as far as it has been planned.
    pub(crate) fn can_defer(&self) -> bool {
        self.unwaited.as_ref().is_some_and(|it| {
            it.defers
                && !it.borrows_host
                && self.foreseen.is_empty()
                && self.downloads.is_empty()
                && it.held.len() + self.held.len() <= MOST_HELD
                && it.bytes.saturating_add(self.bytes_dropped()) <= MOST_BYTES
                && !self.leaving.iter().any(|it| it.pinned)
        })
    }

    /// The device memory that the construct frees as it ends.
    fn bytes_dropped(&self) -> u64 {
        let private = self.fresh.iter().filter(|it| !it.is_mapping()).map(|it| it.host.len());
        private.chain(self.leaving.iter().map(|it| it.host.len())).fold(0, u64::saturating_add)
    }

    /// The host addresses of its items that are not mapped, which a kernel gets as they are.
    pub(crate) fn unmapped(&self) -> impl Iterator<Item = u64> {
        let absent = self.items.iter().filter(|it| it.outcome == Outcome::Absent);
        absent.map(|it| it.host.start()).filter(|&address| address != 0)
    }

    pub(crate) fn has_unmapped(&self) -> bool {
        self.unmapped().next().is_some()
    }
}

impl<S: Storage> Table<S> {
    /// Call it as a construct is retired. If it `defers` its wait, this keeps its memory. Otherwise
    /// the queue has been waited for, and this lets go of what the earlier constructs have kept.
    pub(crate) fn account_for_unwaited(
        &mut self,
        plan: &mut Plan<S>,
        release: &mut Release<'_, S>,
        defers: bool,
    ) {
        let bytes = plan.bytes_dropped();
        let Some(unwaited) = &mut plan.unwaited else { return };
        if defers {
            unwaited.bytes += bytes;
            for &id in plan.held.iter() {
                if let Some(extent) = self.extents.get_mut(id) {
                    extent.users += 1;
                    unwaited.held.push(id);
                }
            }
            return;
        }
        let exposes = core::mem::replace(&mut release.exposes, false);
        while let Some(id) = unwaited.held.pop() {
            self.leave_extent(id, release);
        }
        (unwaited.bytes, unwaited.staged, unwaited.borrows_host) = (0, 0, false);
        release.exposes = exposes;
    }
}

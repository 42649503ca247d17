//! Extents: the reference-counted allocations that hold the entries' device memory.
//!
//! A program can ask for a mapping's device address, pass it to cuBLAS, and unmap it without
//! waiting. An extent whose address the program may know is *exposed*, and is freed through the
//! [deferred frees](crate::deferred).
//!
//! Every extent that a data construct has named counts as exposed, since any kernel can report its
//! address. An extent that only regions have named, and whose address was never handed out, goes
//! straight back to the heap.

use super::{Plan, Table};
use crate::deferred::{Deferred, Freed};
use crate::heap::{Allocation, Heap, Pool};
use crate::lists::{Full, Id, List, Storage};

/// One allocation, which the entries in it and the constructs working on them keep alive.
pub(super) struct Extent {
    pub(super) allocation: Allocation,
    /// The start of the driver's allocation around it.
    pub(super) block: u64,
    /// The end of its heap allocation, where an adjacent one would start. It is 0 if joining
    /// uploads does not apply, as in a region.
    pub(super) end: u64,
    /// The bytes that were asked for.
    pub(super) size: u64,
    pub(super) users: u32,
    /// The next stranded extent, if this is one.
    next: Id,
    is_exposed: bool,
}

impl Extent {
    /// An extent that only the construct which allocated it holds.
    #[inline]
    pub(super) fn new(allocation: Allocation, block: u64, end: u64) -> Self {
        Self { allocation, block, end, size: 0, users: 1, next: Id::NONE, is_exposed: false }
    }

    fn defer<S: Storage>(&self, heap: &mut Heap<S>, list: &mut Deferred<S>) -> Result<(), Full> {
        let &Self { allocation, size, .. } = self;
        list.free_exposed(heap, Freed { allocation, pool: Pool::Device, size })
    }
}

/// What a construct needs in order to free the extents that it releases.
pub(crate) struct Release<'a, S: Storage> {
    pub(crate) heap: &'a mut Heap<S>,
    pub(crate) deferred: &'a mut Deferred<S>,
    /// The construct exposes every extent that it has named.
    pub(crate) exposes: bool,
    /// Set if the executor must take a fence once it has dropped the lock.
    pub(crate) is_due: bool,
}

impl<S: Storage> Table<S> {
    /// Keeps an entry's memory alive until the construct is retired. Room must be reserved.
    #[inline]
    pub(super) fn hold(&mut self, entry: Id, held: &mut S::Few<Id>) -> Option<()> {
        let id = self.entries.get(entry)?.value.extent;
        if held.last() != Some(&id) {
            let extent = self.extents.get_mut(id)?;
            held.push(id).ok()?;
            extent.users += 1;
        }
        Some(())
    }

    #[inline]
    pub(super) fn leave_extent(&mut self, id: Id, release: &mut Release<'_, S>) -> Option<()> {
        let extent = self.extents.get_mut(id)?;
        extent.users -= 1;
        extent.is_exposed |= release.exposes;
        match (extent.users, extent.is_exposed) {
            (0, false) => release.heap.free(self.extents.remove(id)?.allocation).ok(),
            (0, true) => self.free_exposed(id, release),
            _ => Some(()),
        }
    }

    #[inline(never)]
    fn free_exposed(&mut self, id: Id, release: &mut Release<'_, S>) -> Option<()> {
        let extent = self.extents.get_mut(id)?;
        match extent.defer(release.heap, release.deferred) {
            Ok(()) => drop(self.extents.remove(id)),
            Err(Full) => extent.next = self.stranded.replace(id),
        }
        release.is_due |= release.deferred.wants_fence() || self.has_stranded();
        Some(())
    }

    /// Whether unused extents wait for room on the list of deferred frees.
    pub(crate) fn has_stranded(&self) -> bool {
        self.stranded.get() != Id::NONE
    }

    /// Moves as many stranded extents to the deferred frees as fit, and returns whether it moved
    /// any.
    pub(crate) fn free_stranded(&mut self, heap: &mut Heap<S>, list: &mut Deferred<S>) -> bool {
        let first = self.stranded.get();
        while self.extents.get(self.stranded.get()).is_some_and(|it| it.defer(heap, list).is_ok())
            && let Some(listed) = self.extents.remove(self.stranded.get())
        {
            self.stranded.set(listed.next);
        }
        self.stranded.get() != first
    }

    /// [`Table::translate`] for an address that goes to the program, so it marks the extent as
    /// exposed.
    #[inline]
    pub(crate) fn expose(&mut self, host: u64) -> Option<u64> {
        let (_, entry) = self.entries.at(host).filter(|(_, entry)| entry.value.is_visible())?;
        if let Some(extent) = self.extents.get_mut(entry.value.extent) {
            extent.is_exposed = true;
        }
        Some(entry.value.device.wrapping_add(host - entry.span.start()))
    }

    /// Whether the plan takes out an entry whose memory is exposed.
    pub(crate) fn drops_exposed(&self, plan: &Plan<S>) -> bool {
        let entries = plan.leaving.iter().filter_map(|gone| self.entries.get(gone.entry));
        entries.filter_map(|entry| self.extents.get(entry.value.extent)).any(|it| it.is_exposed)
    }
}

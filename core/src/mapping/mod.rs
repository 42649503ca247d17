//! The mapping table: which host ranges have a copy on the device, with OpenMP's reference counts
//! and attached pointers.
//!
//! A *construct* is one OpenMP directive, such as `target update`, and a *region* is a `target`
//! construct, which runs a kernel. Its [`Plan`] has an [`Item`] for each thing in its map clauses.
//! The table has an *entry* for each mapped range.
//!
//! A construct runs in three steps. It is planned under the lock, its copies are submitted without
//! the lock, and it is retired under the lock again. In between, its new entries are `Filling` and
//! the entries that it removes are `Draining`. Another thread that needs such an entry waits for
//! that work, and then plans again.
//!
//! An entry's device memory is part of an *extent*, a heap allocation that several small entries
//! may share. Extents have their own reference counts, separate from OpenMP's. A construct holds a
//! reference while its work is in flight, so no other thread can free the memory under it.

mod attach;
mod enter;
mod exit;
mod extents;
mod place;
mod plan;
#[cfg(feature = "alloc")]
pub(crate) mod unwaited;

pub use plan::{Item, MapFlags, Plan, Pointer};

pub(crate) use extents::Release;
pub(crate) use plan::Outcome;
#[cfg(feature = "alloc")]
pub(crate) use unwaited::Unwaited;

use crate::lists::{Arena, Full, Head, Id, List, ManyArena, Storage};
use crate::queues::{Queues, Ticket};
use crate::ranges::{Layered, ManyRanges, RangeMap, Ranged, Rejected, Span};
use crate::{Error, Result};
use extents::Extent;

/// Why a construct could not be planned. The table is as it was.
#[derive(Clone, Copy, Debug)]
pub(crate) enum Stop {
    /// Wait for the ticket and plan again.
    Busy(Ticket),
    Failed(Error),
}

impl From<Full> for Stop {
    fn from(Full: Full) -> Self {
        Self::Failed(Error::Full)
    }
}

type Planned<T> = core::result::Result<T, Stop>;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum State {
    /// Being uploaded or attached until its ticket passes, and ready from then on.
    Filling,
    Ready,
    /// Being copied back. It is gone when its ticket passes.
    Draining,
}

/// Where an entry came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Origin {
    /// A construct mapped it, and it is removed when its reference counts reach zero.
    Construct,
    /// The user supplied its device memory.
    Association,
    /// It is a variable of a program.
    Global,
}

struct Entry {
    base: u64,
    /// Its device address, or 0 until it has been given memory.
    device: u64,
    label: usize,
    ticket: Ticket,
    /// The last construct that named it. `visited` says which of the two counts that construct has
    /// changed, since a construct changes each at most once.
    visitor: Ticket,
    visited: [bool; 2],
    /// The dynamic and the structured reference count.
    counts: [u32; 2],
    extent: Id,
    /// Its index in `Plan::fresh` of the construct that made it.
    fresh: u32,
    state: State,
    origin: Origin,
    /// Its host memory was pinned for it.
    pinned: bool,
}

impl Entry {
    fn new(base: u64, label: usize, origin: Origin) -> Self {
        Self {
            base,
            device: 0,
            label,
            ticket: Ticket::NONE,
            visitor: Ticket::NONE,
            visited: [false; 2],
            counts: [0; 2],
            extent: Id::NONE,
            fresh: 0,
            state: State::Ready,
            origin,
            pinned: false,
        }
    }

    /// Notes that a construct names this entry. Returns true the first time that it does so for
    /// this count, dynamic or structured.
    #[inline]
    fn visit(&mut self, construct: Ticket, structured: bool) -> bool {
        if self.visitor != construct {
            (self.visitor, self.visited) = (construct, [false; 2]);
        }
        !core::mem::replace(&mut self.visited[usize::from(structured)], true)
    }

    fn is_unreferenced(&self) -> bool {
        self.counts == [0; 2] && self.origin == Origin::Construct
    }

    fn is_visible(&self) -> bool {
        self.device != 0 && self.state != State::Draining
    }

    /// Stops the construct `mine` if another one is still working on this entry.
    #[inline]
    fn check_idle<S: Storage>(&self, mine: Ticket, queues: &Queues<S>) -> Planned<()> {
        let busy = match self.state {
            State::Ready => false,
            State::Filling => self.ticket != mine && !queues.passed(self.ticket),
            State::Draining => self.ticket != mine,
        };
        if busy { Err(Stop::Busy(self.ticket)) } else { Ok(()) }
    }
}

/// An entry, as the table shows it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Mapping {
    /// The host memory.
    pub host: Span,
    /// The start of the array or structure that it was mapped as a part of.
    pub base: u64,
    /// The device address of its first byte.
    pub device: u64,
    /// The dynamic reference count.
    pub dynamic: u32,
    /// The structured reference count.
    pub structured: u32,
    /// Where it came from.
    pub origin: Origin,
    /// The label of the item that made it.
    pub label: usize,
}

/// The mappings of one device.
pub struct Table<S: Storage> {
    entries: Layered<Entry, S>,
    extents: ManyArena<Extent, S>,
    /// The head of the list of *stranded* extents: unused ones that wait for room on the list of
    /// deferred frees.
    stranded: Head,
    /// Attached pointers by host address, with their values on the device.
    attachments: ManyRanges<u64, S>,
    /// A construct failed while attaching, so the device may not have those values.
    attachments_in_doubt: bool,
    unified: bool,
    /// One less than the device's transfer alignment.
    unit_mask: u8,
    /// The last construct to plan anything, if nothing else has changed the table since.
    latest: Ticket,
}

impl<S: Storage> Default for Table<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Table<S> {
    /// Nothing mapped.
    pub const fn new() -> Self {
        Self {
            entries: Layered::new(),
            extents: Arena::new(),
            stranded: Head::NONE,
            attachments: RangeMap::new(),
            attachments_in_doubt: false,
            unified: false,
            unit_mask: 0,
            latest: Ticket::NONE,
        }
    }

    /// From now on, lets kernels use host memory in place of a copy unless an item is
    /// [`MapFlags::CLOSE`].
    pub fn use_host_memory(&mut self) {
        self.unified = true;
    }

    /// Whether [`Table::use_host_memory`] was called.
    pub fn uses_host_memory(&self) -> bool {
        self.unified
    }

    /// How many entries, extents and attached pointers there are.
    pub fn counts(&self) -> (usize, usize, usize) {
        (self.entries.len(), self.extents.len(), self.attachments.len())
    }

    /// The device address for a mapped host address.
    #[inline]
    pub fn translate(&self, host: u64) -> Option<u64> {
        let (_, entry) = self.entries.at(host).filter(|(_, entry)| entry.value.is_visible())?;
        Some(entry.value.device.wrapping_add(host - entry.span.start()))
    }

    /// Whether any entry shares a byte with `host`.
    pub(crate) fn overlaps(&self, host: Span) -> bool {
        self.entries.first_in(host).is_some()
    }

    /// The first mapping that holds `host` or lies above it.
    pub fn mapping_from(&self, mut host: u64) -> Option<Mapping> {
        loop {
            let (_, &Ranged { span, ref value }) = self.entries.at_or_above(host)?;
            let &Entry { base, device, counts: [dynamic, structured], origin, label, .. } = value;
            if value.is_visible() {
                return Some(Mapping {
                    host: span,
                    base,
                    device,
                    dynamic,
                    structured,
                    origin,
                    label,
                });
            }
            host = span.end();
        }
    }

    /// Maps `host` to device memory that is not ours, until [`Table::dissociate`]. Doing the same
    /// again is no error.
    pub fn associate(
        &mut self,
        host: Span,
        device: u64,
        origin: Origin,
        label: usize,
    ) -> Result<()> {
        if Span::new(device, host.len()).is_none() || device == 0 || origin == Origin::Construct {
            return Err(Error::NotAllocated(device));
        }
        match self.entries.insert(host, Entry { device, ..Entry::new(host.start(), label, origin) })
        {
            Ok(_) => Ok(()),
            Err(Rejected::Overlaps(mapped))
                if mapped == host && self.translate(host.start()) == Some(device) =>
            {
                Ok(())
            }
            Err(Rejected::Overlaps(mapped)) => Err(Error::AlreadyMapped { range: host, mapped }),
            Err(Rejected::Empty) => Err(Error::BadSize(0)),
            Err(Rejected::Full) => Err(Error::Full),
        }
    }

    /// Undoes the association of that origin which starts at `host`, unless a structured
    /// reference holds it.
    pub fn dissociate(&mut self, host: u64, origin: Origin) -> Result<()> {
        let undoable = |entry: &Entry| {
            entry.origin == origin && origin != Origin::Construct && entry.counts[1] == 0
        };
        let found = self
            .entries
            .at(host)
            .filter(|(_, entry)| entry.span.start() == host && undoable(&entry.value));
        let (id, _) = found.ok_or(Error::NotAssociated(host))?;
        self.unlink(id);
        Ok(())
    }

    /// The entry that a pointer refers to: the one that contains the address, or else the next one
    /// if the address lies between that entry's base and its start. For example, after
    /// `map(a[10:5])` the pointer `a` finds the entry that starts at `a + 10`.
    #[inline]
    fn pointed_at(&self, address: u64) -> Option<(Id, &Ranged<Entry>)> {
        self.entries
            .at_or_above(address)
            .filter(|(_, entry)| entry.value.base.min(entry.span.start()) <= address)
    }

    /// The first entry that overlaps the item. The entry that the item had last is tried before any
    /// search.
    #[inline]
    fn entry_for(&self, item: &Item) -> Option<(Id, &Ranged<Entry>)> {
        match self.entries.get(item.entry) {
            Some(entry) if entry.span.covers(item.host) && entry.span.holds(item.host.start()) => {
                Some((item.entry, entry))
            }
            _ if item.host.is_empty() => self.pointed_at(item.host.start()),
            _ => self.entries.first_in(item.host),
        }
    }

    /// Records in the item its entry, and where that lies on the device.
    #[inline]
    fn bind(&self, item: &mut Item, id: Id, outcome: Outcome) -> Option<()> {
        let entry = self.entries.get(id)?;
        (item.entry, item.outcome) = (id, outcome);
        item.offset = entry.value.device.wrapping_sub(entry.span.start());
        item.mapped = item.host.intersection(entry.span);
        let extent = self.extents.get(entry.value.extent);
        let block = extent.map_or(entry.value.device, |extent| extent.block);
        item.storage = plan::Placement { block, extent: entry.value.extent };
        Some(())
    }

    /// Takes an entry out, with the attachments in it, and returns its extent.
    #[inline(always)]
    fn unlink(&mut self, id: Id) -> Option<Id> {
        self.latest = Ticket::NONE;
        let entry = self.entries.remove(id)?;
        while let Some((attachment, _)) = self.attachments.first_in(entry.span) {
            self.attachments.remove(attachment);
        }
        Some(entry.value.extent)
    }

    #[inline(always)]
    fn remove(&mut self, id: Id, release: &mut Release<'_, S>) -> Option<()> {
        let extent = self.unlink(id)?;
        self.leave_extent(extent, release)
    }

    /// Ends a construct whose work has completed: removes its `Draining` entries and drops its
    /// references to extents.
    pub(crate) fn retire(&mut self, plan: &mut Plan<S>, release: &mut Release<'_, S>) {
        // Backwards, since the entry that was made last is the cheapest to remove.
        for leaving in plan.leaving.iter().rev() {
            self.remove(leaving.entry, release);
        }
        while let Some(extent) = plan.held.pop() {
            self.leave_extent(extent, release);
        }
    }

    pub(crate) fn note_pinned(&mut self, id: Id) {
        if let Some(entry) = self.entries.value_mut(id) {
            entry.pinned = true;
        }
    }

    /// Teardown: forgets everything. The memory goes with the heap's blocks.
    pub(crate) fn clear(&mut self) {
        self.entries.clear();
        self.extents.clear();
        self.stranded = Head::NONE;
        self.attachments.clear();
        self.attachments_in_doubt = false;
    }
}

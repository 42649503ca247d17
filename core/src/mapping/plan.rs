//! The description of a construct (its items and pointers), and the copies that the table plans for
//! it.

use crate::lists::{Full, Id, List, Storage};
use crate::queues::Ticket;
use crate::ranges::Span;
use crate::transfer::Move;

bitflags::bitflags! {
    /// How an item is mapped.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct MapFlags: u16 {
        /// Copy to the device when it is first mapped.
        const TO = 1 << 0;
        /// Copy back when it is last unmapped.
        const FROM = 1 << 1;
        /// Copy, or attach, whether or not it was mapped already.
        const ALWAYS = 1 << 2;
        /// On exit, drop every reference.
        const DELETE = 1 << 3;
        /// It is an error if it is not mapped already.
        const PRESENT = 1 << 4;
        /// Use the structured count, which only the same construct's exit lowers.
        const HOLD = 1 << 5;
        /// The compiler mapped it implicitly, so an existing mapping of only a part of it is
        /// accepted.
        const IMPLICIT = 1 << 6;
        /// Give it a device copy even where host memory could be used.
        const CLOSE = 1 << 7;
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Outcome {
    Absent,
    Present,
    New,
}

/// Where a device copy lies.
#[derive(Clone, Copy, Debug)]
pub(super) struct Placement {
    /// The driver's allocation, which no copy may leave.
    pub(super) block: u64,
    pub(super) extent: Id,
}

/// One item of a construct: a range in a map clause, or a private variable.
#[derive(Clone, Copy, Debug)]
pub struct Item {
    private: bool,
    pub(super) base: u64,
    pub(crate) host: Span,
    pub(crate) flags: MapFlags,
    pub(crate) label: usize,
    pub(crate) outcome: Outcome,
    pub(super) entry: Id,
    /// The device address minus the host address, wrapping.
    pub(super) offset: u64,
    pub(super) storage: Placement,
    /// The part of it that its entry holds.
    pub(crate) mapped: Span,
    /// It raised its entry's count.
    pub(super) counted: bool,
    /// Another construct named its entry while its region ran.
    pub(super) disturbed: bool,
    /// The latest plan copies it.
    pub(crate) copied: bool,
}

impl Item {
    /// Host memory to map. An empty range maps nothing, and only looks up its address.
    ///
    /// `base` is the start of the array or structure that the range is part of: for `map(a[10:5])`,
    /// it is `a`. The device copy keeps the alignment of `base`, and pointers to `base` find this
    /// mapping.
    #[inline]
    pub const fn data(base: u64, host: Span, flags: MapFlags) -> Self {
        Self {
            private: false,
            base,
            host,
            flags,
            label: 0,
            outcome: Outcome::Absent,
            entry: Id::NONE,
            offset: 0,
            storage: Placement { block: 0, extent: Id::NONE },
            mapped: host,
            counted: false,
            disturbed: false,
            copied: false,
        }
    }

    /// Storage for one region only, which starts as a copy of `host` if it is `initialised`.
    pub const fn private(base: u64, host: Span, initialised: bool) -> Self {
        let flags = if initialised { MapFlags::TO } else { MapFlags::empty() };
        Self { private: true, ..Self::data(base, host, flags) }
    }

    /// The same item, with a word that the table keeps and hands to observers, such as a name.
    #[inline]
    pub const fn labelled(self, label: usize) -> Self {
        Self { label, ..self }
    }

    /// Its label.
    pub const fn label(&self) -> usize {
        self.label
    }

    /// After entering: the device address of its base, or the host's if it has no device copy.
    #[inline]
    pub const fn device_base(&self) -> u64 {
        self.base.wrapping_add(self.offset)
    }

    pub(crate) const fn device_address(&self, host: u64) -> u64 {
        host.wrapping_add(self.offset)
    }

    #[inline]
    pub(crate) fn is_data(&self) -> bool {
        !self.private
    }

    #[inline]
    pub(crate) const fn has(&self, flags: MapFlags) -> bool {
        self.flags.contains(flags)
    }
}

/// A pointer to attach: its device copy is to point to the device copy of its target.
#[derive(Clone, Copy, Debug)]
pub struct Pointer {
    pub(super) host: Span,
    pub(super) value: u64,
    pub(super) pointee: u64,
    pub(super) always: bool,
    /// The private item that holds it.
    pub(super) within: Option<usize>,
    /// The entry that holds it, if it is to be attached there, and whether that is new.
    pub(super) holder: Option<(Id, Outcome)>,
    /// The construct maps it or its pointee anew.
    pub(super) is_new: bool,
    /// What it becomes on the device.
    pub(super) target: u64,
}

impl Pointer {
    /// The pointer stored at `host`, whose value is `value`. `pointee` is an address in the array
    /// that it points to. For a Fortran descriptor, `host` is longer than 8 bytes.
    ///
    /// It is attached if the construct newly maps the pointer or the pointee. With `always` it is
    /// attached in any case, and keeps its value if the pointee is not mapped.
    #[inline]
    pub const fn new(host: Span, value: u64, pointee: u64, always: bool) -> Self {
        Self {
            host,
            value,
            pointee,
            always,
            within: None,
            holder: None,
            is_new: false,
            target: value,
        }
    }

    /// The same pointer, inside the private item of that index.
    pub const fn within(self, private: usize) -> Self {
        Self { within: Some(private), ..self }
    }
}

/// A new entry or private item, which needs device memory.
#[derive(Clone, Copy)]
pub(crate) struct Fresh {
    /// Empty if it was merged into the entry of a later item of the construct.
    pub(crate) host: Span,
    /// A power of two, modulo which its device address equals its host address.
    pub(super) congruence: u64,
    /// [`Id::NONE`] for a private item.
    pub(crate) entry: Id,
    pub(super) item: usize,
    /// 0 until it is placed.
    pub(crate) device: u64,
    pub(crate) label: usize,
}

impl Fresh {
    pub(crate) fn is_mapping(&self) -> bool {
        self.entry != Id::NONE
    }
}

/// An entry that the construct takes out of the table.
#[derive(Clone, Copy)]
pub(crate) struct Leaving {
    pub(super) entry: Id,
    pub(crate) host: Span,
    pub(crate) device: u64,
    pub(crate) label: usize,
    pub(crate) pinned: bool,
}

/// A queue with work that nobody has waited for, and what that work still needs.
#[cfg(feature = "alloc")]
#[derive(Default)]
pub struct Unwaited {
    pub(crate) lease: Option<crate::queues::Lease>,
    /// Constructs end in the table without a wait where they can.
    pub(crate) defers: bool,
    /// The bytes at the start of the queue's staging buffer that uploads may still be reading.
    pub(crate) staged: u64,
    /// An upload may still be reading the program's memory.
    pub(crate) borrows_host: bool,
    /// References to the extents that the work uses, and how many bytes only these keep allocated.
    pub(super) held: alloc::vec::Vec<Id>,
    pub(super) bytes: u64,
}

/// One construct. Keep it and [`clear`](Plan::clear) it for the next, so that its memory is reused.
pub struct Plan<S: Storage> {
    pub(crate) items: S::Few<Item>,
    pub(super) pointers: S::Few<Pointer>,
    pub(super) ticket: Ticket,
    pub(crate) fresh: S::Few<Fresh>,
    /// How many of `fresh` are known to be placed.
    pub(super) placed: usize,
    /// Extents that the construct keeps alive while its work is in flight.
    pub(super) held: S::Few<Id>,
    /// Pointers that it attached, each with what it was attached to before.
    pub(super) attached: S::Few<(u64, Option<u64>)>,
    pub(crate) leaving: S::Few<Leaving>,
    pub(crate) uploads: S::Few<Move>,
    pub(crate) downloads: S::Few<Move>,
    /// The downloads that a region's exit will plan if no other thread interferes.
    pub(crate) foreseen: S::Few<Move>,
    /// It is a `target` region, whose new entries are expected to go together when it ends.
    pub(super) is_region: bool,
    /// Other threads may have to wait for its uploads.
    pub(crate) fills: bool,
    /// Its uploads are listed, so some may have reached the device.
    pub(super) committed: bool,
    /// Some pointer may lie in a mapping or a private item.
    pub(super) attaches: bool,
    /// Some item is [`MapFlags::DELETE`].
    pub(super) deletes: bool,
    /// Earlier work that the construct runs behind.
    #[cfg(feature = "alloc")]
    pub(crate) unwaited: Option<alloc::boxed::Box<Unwaited>>,
}

impl<S: Storage> Default for Plan<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Plan<S> {
    /// Whether its construct allocated, copied or freed anything.
    pub(crate) fn used_device(&self) -> bool {
        self.fresh.len() + self.leaving.len() + self.uploads.len() + self.downloads.len() != 0
    }

    /// A construct with no items.
    pub const fn new() -> Self {
        Self {
            items: List::EMPTY,
            pointers: List::EMPTY,
            ticket: Ticket::NONE,
            fresh: List::EMPTY,
            placed: 0,
            held: List::EMPTY,
            attached: List::EMPTY,
            leaving: List::EMPTY,
            uploads: List::EMPTY,
            downloads: List::EMPTY,
            foreseen: List::EMPTY,
            is_region: false,
            fills: false,
            committed: false,
            attaches: false,
            deletes: false,
            #[cfg(feature = "alloc")]
            unwaited: None,
        }
    }

    /// Drops the items and pointers.
    pub fn clear(&mut self) {
        self.pointers.clear();
        self.deletes = false;
        self.items.clear();
    }

    /// Adds an item and returns its index.
    #[inline]
    pub fn push(&mut self, item: Item) -> Result<usize, Full> {
        self.deletes |= item.has(MapFlags::DELETE);
        self.items.push(item)?;
        Ok(self.items.len() - 1)
    }

    /// Adds a pointer to attach on entering.
    #[inline]
    pub fn attach(&mut self, pointer: Pointer) -> Result<(), Full> {
        self.pointers.push(pointer)
    }

    /// The items.
    pub fn items(&self) -> &[Item] {
        &self.items
    }

    /// After entering: a host address in each mapping that a kernel can reach without an argument
    /// that points into it. Those are the targets of attached pointers, and array sections, whose
    /// base may lie outside them.
    pub(crate) fn aliased(&self) -> impl Iterator<Item = u64> {
        let sections = self.items.iter().filter(|item| item.base != item.host.start());
        let attached = self.pointers.iter().filter(|pointer| {
            self.attaches && (pointer.holder.is_some() || pointer.within.is_some())
        });
        sections.map(|item| item.host.start()).chain(attached.map(|pointer| pointer.pointee))
    }

    /// Forgets what was planned for an earlier construct or attempt.
    pub(super) fn restart(&mut self, ticket: Ticket) {
        (self.ticket, self.placed, self.fills, self.committed) = (ticket, 0, false, false);
        self.fresh.clear();
        self.held.clear();
        self.attached.clear();
        self.leaving.clear();
        self.uploads.clear();
        self.downloads.clear();
        self.foreseen.clear();
    }
}

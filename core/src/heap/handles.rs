//! Handles of allocations.
//!
//! The heap reuses both addresses and records, often at once. So each allocation gets a serial
//! number, which is in its handle and in its record. A handle that has outlived its allocation has
//! an old number, and cannot free the memory's next owner.

use super::records::{Link, usually};
use core::num::NonZeroU64;

/// An allocation, and where its record is. Freeing by this needs no search.
///
/// Once the allocation is freed, the heap refuses the handle, even if the same address has been
/// allocated again. Only an allocation in the same place, a multiple of 2^25 allocations later,
/// has an equal handle.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    pub(super) address: u64,
    /// The record's index in the high half, and the [`Tag`] in the low half. Packed into one word,
    /// they let a handle be passed in two registers.
    place: NonZeroU64,
}

/// A serial number in the upper 25 bits. Below it is the slot of a slab, or [`SEGMENT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Tag(pub(super) u32);

/// Stands for the slot in the tag of an allocation whose record is a segment, and not a slab.
pub(super) const SEGMENT: u32 = 64;

/// The source of serial numbers. It is never reset, so that a handle from before a shutdown is
/// refused too.
pub(super) struct Serials(u32);

impl Serials {
    pub(super) const NEW: Self = Self(0);

    /// The tag for a new allocation in this slot.
    #[inline]
    pub(super) fn next(&mut self, slot: u32) -> Tag {
        self.0 = self.0.wrapping_add(2 * SEGMENT);
        Tag(self.0 | slot)
    }
}

impl Allocation {
    #[inline]
    pub(super) fn new(address: u64, record: Link, tag: Tag) -> Option<Self> {
        let place = NonZeroU64::new(u64::from(record.0) << 32 | u64::from(tag.0));
        Some(Self { address, place: usually(place)? })
    }

    /// Its first byte.
    #[inline]
    pub const fn address(&self) -> u64 {
        self.address
    }

    /// The handle as plain numbers, as for a C interface. The first is the address.
    pub const fn to_bits(self) -> [u64; 2] {
        [self.address, self.place.get()]
    }

    /// The handle that [`Allocation::to_bits`] gave these numbers for. Other numbers do no harm:
    /// the heap refuses a handle unless it is exactly that of a live allocation.
    pub const fn from_bits([address, place]: [u64; 2]) -> Option<Self> {
        match NonZeroU64::new(place) {
            Some(place) => Some(Self { address, place }),
            None => None,
        }
    }

    #[inline]
    pub(super) fn record(self) -> Link {
        Link((self.place.get() >> 32) as u32)
    }

    #[inline]
    pub(super) fn tag(self) -> Tag {
        Tag(self.place.get() as u32)
    }

    /// Whether its record is a segment. Otherwise it is a slab.
    #[inline]
    pub(super) fn is_segment(self) -> bool {
        self.tag().0 & SEGMENT != 0
    }

    /// Its slot, if its record is a slab.
    #[inline]
    pub(super) fn slot(self) -> u32 {
        self.tag().0 % SEGMENT
    }
}

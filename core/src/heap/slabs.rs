//! Slabs, which serve small allocations. A slab is a segment divided into up to 64 equal slots.

use super::blocks::Placement;
use super::classes::{LARGEST_SLOT, slot_size};
use super::handles::{SEGMENT, Tag};
use super::records::{Link, Record, usually};
use super::segments::{GRANULE, Need, State};
use super::{Allocation, Details, Heap, Owner, Pool, Request};
use crate::lists::{Id, Storage};
use core::hint::select_unpredictable;

const SLOTS: usize = SEGMENT as usize;

/// A slot's record is 0 if it is free. Otherwise it is the requested size, with these flags in the
/// bits above.
const RUNTIME: u16 = 1 << 13;
const LIVE: u16 = 1 << 14;
const RETIRING: u16 = 1 << 15;
const SIZE: u16 = RUNTIME - 1;

// Packing saves a quarter of a slab's size.
#[derive(Clone, Copy)]
#[repr(C, packed(2))]
struct Slot {
    /// The tag of the last allocation in it.
    tag: Tag,
    record: u16,
}

#[derive(Clone, Copy)]
#[repr(C)]
pub(super) struct Slab {
    address: u64,
    /// A bitmap of the free slots. `all` is its value when the slab is empty, and 0 in a vacant
    /// record.
    free: u64,
    all: u64,
    /// One bit for each retired slot.
    retired: u64,
    /// Its neighbours in the list of *open* slabs: those of this class with a free slot. In the
    /// first slab of the list, `previous` is stale and must be ignored.
    previous: Link,
    next: Link,
    segment: Link,
    pub(super) block: Id,
    pub(super) slot_size: u32,
    pub(super) class: u8,
    pool: Pool,
    /// Whether its block counts it as retired.
    counts_as_retired: bool,
    slots: [Slot; SLOTS],
}

impl Record for Slab {
    const BLANK: Self = Self {
        address: 0,
        free: 0,
        all: 0,
        retired: 0,
        previous: Link::NONE,
        next: Link::NONE,
        segment: Link::NONE,
        block: Id(0),
        slot_size: 0,
        class: 0,
        pool: Pool::Device,
        counts_as_retired: false,
        slots: [Slot { tag: Tag(0), record: 0 }; SLOTS],
    };

    fn next(&mut self) -> &mut Link {
        &mut self.next
    }
}

impl Slab {
    #[inline]
    fn address_of(&self, slot: u32) -> u64 {
        self.address + u64::from(slot * self.slot_size)
    }

    /// The live allocation whose slot contains `address`. `link` is this slab's own record.
    #[inline]
    pub(super) fn live_at(&self, link: Link, address: u64) -> Option<(Allocation, Details)> {
        let slot = ((address - self.address) as u32).checked_div(self.slot_size)?;
        let &Slot { tag, record } = self.slots.get(slot as usize)?;
        let allocation = Allocation::new(self.address_of(slot), link, tag)?;
        (record & LIVE != 0).then(|| (allocation, self.describe(record)))
    }

    /// The record of the handle's slot, if the handle is that of the slot and `flag` is set.
    #[inline]
    fn record(&self, allocation: Allocation, flag: u16) -> Option<u16> {
        let Slot { tag, record } = self.slots[allocation.slot() as usize % SLOTS];
        let matches = tag == allocation.tag();
        (matches && record & flag != 0 && self.address_of(allocation.slot()) == allocation.address)
            .then_some(record)
    }

    #[inline]
    pub(super) fn details(&self, allocation: Allocation) -> Option<Details> {
        self.record(allocation, LIVE).map(|record| self.describe(record))
    }

    #[inline]
    fn describe(&self, record: u16) -> Details {
        let owner = if record & RUNTIME == 0 { Owner::User } else { Owner::Runtime };
        Details { size: (record & SIZE).into(), pool: self.pool, owner }
    }

    /// The address of the first live slot that starts above `address`.
    pub(super) fn live_above(&self, address: u64) -> Option<u64> {
        let live = (0..).zip(&self.slots).filter(|(_, slot)| slot.record & LIVE != 0);
        live.map(|(slot, _)| self.address_of(slot)).find(|&start| start > address)
    }

    /// Turns a live slot into one that no search finds, or back.
    #[inline]
    pub(super) fn flip(&mut self, slot: u32) {
        self.slots[slot as usize % SLOTS].record ^= LIVE | RETIRING;
    }

    /// Retires a live slot. Returns true if the slab's block must now count the slab as retired,
    /// because it has no live slot left.
    #[inline]
    pub(super) fn retire(&mut self, slot: u32) -> bool {
        self.flip(slot);
        self.retired |= 1 << (slot as usize % SLOTS);
        let becomes_one = !self.counts_as_retired && self.free | self.retired == self.all;
        self.counts_as_retired |= becomes_one;
        becomes_one
    }

    /// Notes that a slot is no longer retired. Returns true if the slab's block must stop counting
    /// the slab as retired.
    #[inline]
    pub(super) fn end_retirement(&mut self, slot: u32) -> bool {
        self.retired &= !(1 << (slot as usize % SLOTS));
        self.retired == 0 && core::mem::take(&mut self.counts_as_retired)
    }

    /// Makes a retired slot live, as a new allocation with this tag.
    #[inline]
    pub(super) fn revive(&mut self, slot: u32, tag: Tag) {
        self.flip(slot);
        self.slots[slot as usize % SLOTS].tag = tag;
    }

    /// Whether the slot is retired, and was the user's, of this pool and size.
    #[inline]
    pub(super) fn can_revive(&self, allocation: Allocation, pool: Pool, size: u64) -> bool {
        let fits = |record: u16| u64::from(record & !RETIRING) == size && size <= LARGEST_SLOT;
        self.pool == pool && self.record(allocation, RETIRING).is_some_and(fits)
    }
}

impl<S: Storage> Heap<S> {
    /// Where a pooled request goes if no open slab serves it. A small one gets a new slab if there
    /// is a record for that, and otherwise a segment.
    #[inline]
    pub(super) fn placement(&mut self, request: &Request) -> Placement {
        let is_slab = self.pools[request.pool].slab_class(request).is_some()
            && (self.slabs.reserve(1).is_ok() || self.remove_empty_slab());
        if is_slab { Placement::Slab } else { Placement::Segment }
    }

    /// In fixed storage, gives up one empty slab, and returns whether there was one. Each class
    /// keeps one for speed, but its records and memory must not make a request fail.
    pub(super) fn remove_empty_slab(&mut self) -> bool {
        if S::FEW.is_none() || S::IS_COMPACT {
            return false;
        }
        let is_empty = |slab: &Slab| slab.all != 0 && slab.free == slab.all;
        let empty = self.slabs.iter().find(|(_, slab)| is_empty(slab)).map(|(link, _)| link);
        empty.and_then(|link| self.remove_slab(link)).is_some()
    }

    /// The segment that a new slab of this class takes.
    pub(super) fn slab_need(&self, pool: Pool, class: usize) -> Need {
        let size = slot_size(class);
        let most = (self.pools[pool].settings.block_capacity / 8).min(u32::MAX.into()) as u32;
        let slots = most.checked_div(size).unwrap_or(1).clamp(1, SLOTS as u32);
        let kind = self.pools[pool].shared_kind(size.into());
        let (size, align) = (u64::from(slots * size), (size & size.wrapping_neg()).into());
        Need { size: size.next_multiple_of(GRANULE), align, pool, kind }
    }

    /// Makes an empty slab of a segment, as the first open one of its class.
    pub(super) fn start_slab(&mut self, link: Link, class: usize) -> Option<()> {
        let (segment, slot_size) = (self.segments.get_mut(link)?, slot_size(class));
        (segment.state, segment.next) = (State::Slab, self.slabs.insert(Slab::BLANK)?);
        let slab = self.slabs.get_mut(segment.next)?;
        let slots = (segment.size as u32).checked_div(slot_size)?.clamp(1, SLOTS as u32);
        [slab.free, slab.all] = [u64::MAX >> (SLOTS as u32 - slots); 2];
        (slab.address, slab.segment, slab.block) = (segment.address, link, segment.block);
        (slab.slot_size, slab.class, slab.pool) = (slot_size, class as u8, segment.pool);
        let first = self.pools[segment.pool].open_slab(class)?;
        let next = core::mem::replace(first, segment.next);
        slab.next = next;
        self.slabs.get_mut(next)?.previous = segment.next;
        self.blocks.value_mut(segment.block)?.note_segment(segment.address, link);
        Some(())
    }

    #[cfg_attr(feature = "alloc", inline(always))]
    pub(super) fn take_slot(
        &mut self,
        pool: Pool,
        class: usize,
        size: u64,
        owner: Owner,
    ) -> Option<Allocation> {
        let pool = &mut self.pools[pool];
        let link = *pool.open_slab(class)?;
        let slab = usually(self.slabs.get_mut(link).filter(|slab| slab.free != 0))?;
        if slab.free == slab.all {
            usually(self.blocks.value_mut(slab.block))?.add_user(pool);
        }
        let slot = slab.free.trailing_zeros();
        slab.free &= slab.free.wrapping_sub(1);
        let owner = if owner == Owner::Runtime { RUNTIME } else { 0 };
        let tag = self.serials.next(slot);
        slab.slots[slot as usize % SLOTS] = Slot { tag, record: size as u16 | owner | LIVE };
        *pool.open_slab(class)? = select_unpredictable(slab.free == 0, slab.next, link);
        pool.counters.allocated(class, size, slab.slot_size.into());
        Allocation::new(slab.address_of(slot), link, tag)
    }

    #[inline(always)]
    pub(super) fn free_slot(&mut self, allocation: Allocation, retiring: bool) -> Option<()> {
        let link = allocation.record();
        let slab = self.slabs.get_mut(link)?;
        let record = usually(slab.record(allocation, if retiring { RETIRING } else { LIVE }))?;
        let was_full = slab.free == 0;
        slab.slots[allocation.slot() as usize % SLOTS].record = 0;
        slab.free |= 1 << (allocation.slot() as usize % SLOTS);
        let is_empty = slab.free == slab.all;
        let (pool, class) = (&mut self.pools[slab.pool], usize::from(slab.class));
        if retiring {
            pool.retired.bytes -= u64::from(slab.slot_size);
            if slab.end_retirement(allocation.slot()) {
                self.blocks.value_mut(slab.block)?.remove_retired_user(&mut pool.retired);
            }
        } else {
            pool.counters.freed(class, (record & SIZE).into(), slab.slot_size.into());
        }

        // A slab that was full becomes the first open one.
        let open = pool.open_slab(class)?;
        let first = *open;
        *open = select_unpredictable(was_full, link, first);
        slab.next = select_unpredictable(was_full, first, slab.next);
        let is_only = *open == link && slab.next == Link::NONE;
        let (block, pool) = (slab.block, slab.pool);
        self.slabs.get_mut(select_unpredictable(was_full, first, Link::NONE))?.previous = link;
        if is_empty {
            // Keep the last open slab of a class. Otherwise a loop that allocates and frees one
            // slot would build and remove a slab each time.
            if !is_only {
                self.remove_slab(link)?;
            }
            self.remove_user(block, pool)?;
        }
        Some(())
    }

    /// Turns an empty slab back into a free segment.
    #[cold]
    pub(super) fn remove_slab(&mut self, link: Link) -> Option<()> {
        let &Slab { previous, next, segment, pool, class, .. } = self.slabs.get(link)?;
        match self.pools[pool].open_slab(class.into())? {
            first if *first == link => *first = next,
            _ => self.slabs.get_mut(previous)?.next = next,
        }
        self.slabs.get_mut(next)?.previous = previous;
        self.slabs.get_mut(link)?.all = 0;
        self.slabs.remove(link)?;
        self.return_segment(segment)
    }
}

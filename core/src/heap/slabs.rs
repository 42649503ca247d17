//! Small allocations: slabs of up to 64 equal slots, in four size classes for each doubling.

use super::segments::{Need, Use};
use super::{Allocation, Heap, Owner, Pool, Refusal, Request, Tenant};
use crate::storage::{Id, Storage};

pub(super) const LARGEST_SLOT: u64 = 4096;
pub(super) const CLASSES: usize = 28;
const SLOTS: usize = 64;

/// The class whose slots hold the byte at offset `last`: steps of 16 up to 128, then quarters.
/// A size that is a multiple of a power of two gets slots that are too.
#[inline]
pub(super) const fn class_of(last: u32) -> usize {
    let shift = 29 - (last | 64).leading_zeros();
    ((last >> shift) + 4 * (shift - 4)) as usize
}

#[inline]
pub(super) const fn slot_size(class: usize) -> u32 {
    let class = class as u32;
    if class < 4 { 16 * (class + 1) } else { (class % 4 + 5) << (class / 4 + 3) }
}

/// A slot's record is its requested size, with these flags above it. 0 is a free slot.
const RUNTIME: u16 = 1 << 14;
const RETIRING: u16 = 1 << 15;

pub(super) struct Slab {
    address: u64,
    /// One bit for each free slot, and what that would be for an empty slab.
    free: u64,
    all: u64,
    slot_size: u32,
    class: u8,
    pub(super) pool: Pool,
    segment: Id,
    block: Id,
    /// Neighbours among the slabs of this class that have a free slot.
    previous: Id,
    next: Id,
    slots: [u16; SLOTS],
}

impl Slab {
    #[inline]
    fn address_of(&self, slot: u32) -> u64 {
        self.address + u64::from(slot) * u64::from(self.slot_size)
    }

    #[inline]
    pub(super) fn slot_at(&self, id: Id, address: u64) -> Allocation {
        let slot = ((address - self.address) as u32).checked_div(self.slot_size).unwrap_or(0);
        Allocation { address: self.address_of(slot), record: id, slot }
    }

    #[inline]
    pub(super) fn tenant(&self, allocation: Allocation) -> Option<Tenant> {
        let record = *self.slots.get(allocation.slot as usize)?;
        (record != 0 && self.address_of(allocation.slot) == allocation.address).then_some(Tenant {
            size: u64::from(record & !(RUNTIME | RETIRING)),
            owner: if record & RUNTIME == 0 { Owner::User } else { Owner::Runtime },
            retiring: record & RETIRING != 0,
        })
    }

    #[inline]
    pub(super) fn set_tenant(&mut self, slot: u32, tenant: Tenant) {
        let owner = if tenant.owner == Owner::Runtime { RUNTIME } else { 0 };
        let retiring = if tenant.retiring { RETIRING } else { 0 };
        self.slots[slot as usize % SLOTS] = tenant.size as u16 | owner | retiring;
    }
}

impl<S: Storage> Heap<S> {
    /// The segment that a new slab of this class takes.
    pub(super) fn slab_need(&self, pool: Pool, class: usize) -> Need {
        let settings = &self.pool(pool).settings;
        let size = slot_size(class);
        let most = (settings.block_capacity / 8).min(u64::from(u32::MAX)) as u32;
        let slots = most.checked_div(size).unwrap_or(1).clamp(1, SLOTS as u32);
        Need::new(pool, u64::from(slots * size), 1 << size.trailing_zeros(), false)
    }

    #[inline]
    pub(super) fn allocate_slot(
        &mut self,
        request: &Request,
        class: usize,
    ) -> Result<Allocation, Refusal> {
        let head = self.pool(request.pool).open_slabs.get(class).copied().unwrap_or(Id::NONE);
        match self.take_slot(head, request) {
            Some(allocation) => Ok(allocation),
            None => self.allocate_from_new_slab(request, class),
        }
    }

    #[cold]
    fn allocate_from_new_slab(
        &mut self,
        request: &Request,
        class: usize,
    ) -> Result<Allocation, Refusal> {
        let need = self.slab_need(request.pool, class);
        let source = self.find_free(&need).ok_or(Refusal::NeedBlock)?;
        self.slabs.reserve(1)?;
        self.segments.reserve(2)?;
        self.start_slab(source, &need, request, class).ok_or(Refusal::Full)
    }

    /// Makes a slab from the free segment `source` and takes its first slot.
    pub(super) fn start_slab(
        &mut self,
        source: Id,
        need: &Need,
        request: &Request,
        class: usize,
    ) -> Option<Allocation> {
        let segment = self.carve(source, need)?;
        let record = self.segments.get_mut(segment)?;
        let slot_size = slot_size(class);
        let slots = (need.size as u32).checked_div(slot_size)?.clamp(1, SLOTS as u32);
        let all = u64::MAX >> (SLOTS as u32 - slots);
        let slab = Slab {
            address: record.address,
            free: all,
            all,
            slot_size,
            class: class as u8,
            pool: request.pool,
            segment,
            block: record.block,
            previous: Id::NONE,
            next: Id::NONE,
            slots: [0; SLOTS],
        };
        let id = self.slabs.insert(slab).ok()?;
        record.used = Use::Slab(id);
        self.open_slab(id)?;
        self.take_slot(id, request)
    }

    #[inline]
    pub(super) fn take_slot(&mut self, id: Id, request: &Request) -> Option<Allocation> {
        let slab = self.slabs.get_mut(id)?;
        let was_empty = slab.free == slab.all;
        let slot = slab.free.trailing_zeros();
        slab.free &= slab.free.wrapping_sub(1);
        slab.set_tenant(slot, Tenant { size: request.size, owner: request.owner, retiring: false });
        let allocation = Allocation { address: slab.address_of(slot), record: id, slot };
        let (block, is_full) = (slab.block, slab.free == 0);
        let counters = &mut self.pools[request.pool as usize].counters;
        counters.allocated(slab.class.into(), request.size, slab.slot_size.into());
        if was_empty {
            self.occupy_block(block);
        }
        if is_full {
            self.close_slab(id);
        }
        Some(allocation)
    }

    #[inline]
    pub(super) fn free_slot(&mut self, allocation: Allocation, retiring: bool) -> Option<()> {
        let id = allocation.record;
        let slab = self.slabs.get_mut(id)?;
        let tenant = slab.tenant(allocation).filter(|tenant| tenant.retiring == retiring)?;
        let was_full = slab.free == 0;
        slab.slots[allocation.slot as usize % SLOTS] = 0;
        slab.free |= 1 << (allocation.slot as usize % SLOTS);
        let (block, is_empty) = (slab.block, slab.free == slab.all);
        let counters = &mut self.pools[slab.pool as usize].counters;
        counters.freed(slab.class.into(), tenant.size, slab.slot_size.into());
        if was_full {
            self.open_slab(id);
        }
        if is_empty {
            // The last open slab of a class stays, or one allocation in a loop would make one each time.
            let slab = self.slabs.get(id)?;
            if slab.previous != Id::NONE || slab.next != Id::NONE {
                self.dissolve_slab(id);
            }
            self.vacate_block(block);
        }
        Some(())
    }

    /// Turns an empty slab back into a free segment.
    pub(super) fn dissolve_slab(&mut self, id: Id) -> Option<()> {
        self.close_slab(id)?;
        let slab = self.slabs.remove(id)?;
        self.return_segment(slab.segment)
    }

    #[inline]
    fn open_slab(&mut self, id: Id) -> Option<()> {
        let slab = self.slabs.get_mut(id)?;
        let head = self.pools[slab.pool as usize].open_slabs.get_mut(usize::from(slab.class))?;
        let next = core::mem::replace(head, id);
        (slab.previous, slab.next) = (Id::NONE, next);
        if let Some(next) = self.slabs.get_mut(next) {
            next.previous = id;
        }
        Some(())
    }

    #[inline]
    fn close_slab(&mut self, id: Id) -> Option<()> {
        let &Slab { previous, next, pool, class, .. } = self.slabs.get(id)?;
        match self.slabs.get_mut(previous) {
            Some(previous) => previous.next = next,
            None => *self.pool_mut(pool).open_slabs.get_mut(usize::from(class))? = next,
        }
        if let Some(next) = self.slabs.get_mut(next) {
            next.previous = previous;
        }
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_size_gets_the_least_class_that_holds_it() {
        for size in 1..=LARGEST_SLOT as u32 {
            let class = class_of(size - 1);
            assert!(class < CLASSES && slot_size(class) >= size, "{size}");
            assert!(class == 0 || slot_size(class - 1) < size, "{size}");
            assert!(slot_size(class).trailing_zeros() >= size.trailing_zeros(), "{size}");
        }
    }
}

//! Retired allocations: those that have been freed, but that work on the device may still use.
//!
//! The statistics show them as freed, but their memory is not reused. Together with the cache, they
//! count against the limit on unused memory.
//!
//! A block whose last live allocation retires counts with its full size, since even one retired
//! 16-byte allocation keeps a 2 MiB block from going back to the driver.

use super::blocks::Block;
use super::handles::SEGMENT;
use super::segments::State;
use super::{Allocation, Details, Heap, Owner, Pool, PoolState, Refusal, Request};
use crate::lists::Storage;

/// What is retired in one pool.
#[derive(Clone, Copy)]
pub(super) struct Retired {
    /// The bytes that the allocations take.
    pub(super) bytes: u64,
    /// The total size of the blocks that hold only retired allocations. To keep the allocation path
    /// short, a block that gets a new allocation stays in this sum until nothing in it is retired.
    blocks: u64,
}

impl Retired {
    pub(super) const NONE: Self = Self { bytes: 0, blocks: 0 };
}

impl<S: Storage> Block<S> {
    /// One of its users has retired: a segment, or the last live slot of a slab.
    #[inline]
    fn add_retired_user(&mut self, pool: &mut Retired) {
        self.retired_users += 1;
        if self.retired_users == self.users && !self.is_retired {
            self.is_retired = true;
            pool.blocks += self.len;
        }
    }

    /// Such a user has left, or is live again.
    #[inline]
    pub(super) fn remove_retired_user(&mut self, pool: &mut Retired) {
        self.retired_users -= 1;
        if self.retired_users == 0 && self.is_retired {
            self.is_retired = false;
            pool.blocks -= self.len;
        }
    }
}

impl<S: Storage> Heap<S> {
    /// The bytes that the pool holds only because of its retired allocations.
    #[inline]
    pub fn held_by_retired(&self, pool: Pool) -> u64 {
        let Retired { bytes, blocks } = self.pools.get(pool).map_or(Retired::NONE, |it| it.retired);
        bytes.max(blocks)
    }

    /// How many more bytes may lie unused in the pool before memory must go back to the driver.
    /// Both cached and retired memory count as unused.
    ///
    /// Retired memory may exceed the cache's limit by a sixteenth. Otherwise a full cache would
    /// leave no room to defer even the smallest free.
    #[inline]
    pub fn cache_room(&self, pool: Pool) -> u64 {
        let cached = self.pools.get(pool).map_or(0, |state| state.cached);
        let (limit, unused) = (self.cache_limit(pool), cached + self.held_by_retired(pool));
        limit.saturating_add(limit / 16).saturating_sub(unused)
    }

    /// Marks an allocation as freed, but keeps its memory from reuse until [`Heap::reclaim`].
    #[inline]
    pub fn retire(&mut self, allocation: Allocation) -> Result<(), Refusal> {
        let retired = self.retire_unguarded(allocation);
        #[cfg(feature = "alloc")]
        let retired = retired.or_else(|| self.guards.retire(allocation));
        retired.ok_or(Refusal::NotAllocated)
    }

    #[inline]
    fn retire_unguarded(&mut self, allocation: Allocation) -> Option<()> {
        let Details { pool, size, .. } = self.details(allocation)?;
        let PoolState { retired: pool, counters, .. } = &mut self.pools[pool];
        let block = if Self::is_segment(allocation) {
            let segment = self.segments.get_mut(allocation.record())?;
            segment.state = State::Retiring;
            pool.bytes += segment.size;
            counters.freed(segment.bucket(), size, segment.size);
            segment.block
        } else {
            let slab = self.slabs.get_mut(allocation.record())?;
            pool.bytes += u64::from(slab.slot_size);
            counters.freed(slab.class.into(), size, slab.slot_size.into());
            if !slab.retire(allocation.slot()) {
                return Some(());
            }
            slab.block
        };
        self.blocks.value_mut(block).map(|block| block.add_retired_user(pool))
    }

    /// Turns a retired allocation into a new, live one, if it has the pool, size and alignment of a
    /// user's `request`. Returns the new handle.
    #[inline]
    pub(crate) fn revive(
        &mut self,
        allocation: Allocation,
        request: &Request,
    ) -> Option<Allocation> {
        let &Request { pool, size, align, owner: Owner::User, own_block: false } = request else {
            return None;
        };
        if !align.is_power_of_two() || allocation.address & (align - 1) != 0 {
            return None;
        }
        let PoolState { retired, counters, .. } = self.pools.get_mut(pool)?;
        let (tag, block) = if Self::is_segment(allocation) {
            let segment = self.segments.get_mut(allocation.record()).filter(|it| {
                (it.state, it.pool, it.requested) == (State::Retiring, pool, size)
                    && it.matches(allocation)
            })?;
            let tag = self.serials.next(SEGMENT);
            segment.state = State::Live(Owner::User);
            segment.set_tag(tag);
            retired.bytes -= segment.size;
            counters.allocated(segment.bucket(), size, segment.size);
            (tag, Some(segment.block))
        } else {
            let slab = self.slabs.get_mut(allocation.record());
            let slab = slab.filter(|slab| slab.can_revive(allocation, pool, size))?;
            let tag = self.serials.next(allocation.slot());
            slab.revive(allocation.slot(), tag);
            retired.bytes -= u64::from(slab.slot_size);
            counters.allocated(slab.class.into(), size, slab.slot_size.into());
            (tag, slab.end_retirement(allocation.slot()).then_some(slab.block))
        };
        if let Some(block) = block {
            self.blocks.value_mut(block)?.remove_retired_user(retired);
        }
        Allocation::new(allocation.address, allocation.record(), tag)
    }

    /// Makes the memory of a retired allocation available again.
    pub fn reclaim(&mut self, allocation: Allocation) -> Result<(), Refusal> {
        self.release(allocation, true)
    }
}

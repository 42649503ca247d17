//! The range allocator. Segments cover each block with no gaps, and the free ones are kept in bins.
//!
//! Free neighbours are coalesced, so no two segments in the bins are adjacent. A segment never
//! spans two blocks.

use super::records::{Link, Record, usually};
use super::sorts::Sort;
use super::stats::{DIRECT_BUCKET, LARGE_BUCKET};
use super::{Allocation, Heap, Owner, Pool, Refusal, WHOLE_SEGMENT};
use crate::lists::{Id, Storage};

/// Pooled segments are multiples of this.
pub(super) const GRANULE: u64 = 256;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Not a segment, or not any more.
    Vacant,
    Free,
    Slab,
    Live(Owner),
    /// Freed by its owner, but still in use by a queue.
    Retiring,
    /// Just freed, and not yet coalesced or put in a bin: see [`Heap::unpark`].
    Parked,
}

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) requested: u64,
    /// The segments at the next lower and higher address in the block.
    pub(super) below: Link,
    pub(super) above: Link,
    /// Its neighbours in its bin, if it is free. If it holds a slab, `next` is that slab's record.
    pub(super) previous: Link,
    pub(super) next: Link,
    pub(super) block: Id,
    pub(super) pool: Pool,
    pub(super) sort: Sort,
    pub(super) state: State,
    pub(super) bin: u8,
}

impl Record for Segment {
    const BLANK: Self = Self {
        address: 0,
        size: 0,
        requested: 0,
        below: Link::NONE,
        above: Link::NONE,
        previous: Link::NONE,
        next: Link::NONE,
        block: Id(0),
        pool: Pool::Device,
        sort: Sort::SHARED,
        state: State::Vacant,
        bin: 0,
    };

    fn next(&mut self) -> &mut Link {
        &mut self.next
    }
}

impl Segment {
    /// The bytes to skip so that `need` is aligned, if it then fits.
    #[inline]
    pub(super) fn padding_for(&self, need: &Need) -> Option<u64> {
        let padding = self.address.wrapping_neg() & (need.align - 1);
        (padding + need.size <= self.size).then_some(padding)
    }

    #[inline]
    pub(super) fn bucket(&self) -> usize {
        const { assert!(DIRECT_BUCKET == LARGE_BUCKET + 1) };
        LARGE_BUCKET + usize::from(self.sort.0 / Sort::DIRECT.0)
    }
}

/// The size, alignment, pool and sort of the segment that a request needs.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) size: u64,
    pub(super) align: u64,
    pub(super) pool: Pool,
    pub(super) sort: Sort,
}

impl<S: Storage> Heap<S> {
    /// Validates a request, and returns the segment that it needs if no slab serves it.
    #[inline]
    pub(super) fn segment_need(&self, pool: Pool, size: u64, align: u64) -> Result<Need, Refusal> {
        // Far beyond any device, and low enough that no sum of sizes and alignments overflows.
        const IMPOSSIBLE: u64 = 1 << 60;
        if !align.is_power_of_two() {
            return Err(Refusal::BadAlignment);
        }
        if size.wrapping_sub(1) | size | align >= IMPOSSIBLE {
            return Err(Refusal::BadSize);
        }
        let state = self.pool(pool);
        let settings = &state.settings;
        let size = ((size - 1) | (settings.isolation - 1) | (GRANULE - 1)) + 1;
        let align = align.max(settings.isolation);
        let (sort, size) = if size.max(align) > settings.block_capacity / 2 {
            state.large_sort(size)
        } else {
            (state.shared_sort(size), size)
        };
        Ok(Need { size, align, pool, sort })
    }

    #[inline(never)]
    pub(super) fn take_likely_segment(
        &mut self,
        pool: Pool,
        size: u64,
        align: u64,
        owner: Owner,
    ) -> Option<Allocation> {
        let need = usually(self.segment_need(pool, size, align).ok())?;
        let (mut link, parked) = (self.parked, self.segments.get(self.parked)?);
        let is_aligned = |segment: &Segment| segment.address & (need.align - 1) == 0;
        if parked.size == need.size
            && (parked.pool, parked.sort) == (pool, need.sort)
            && is_aligned(parked)
        {
            self.parked = Link::NONE;
        } else {
            self.unpark()?;
            #[cfg(feature = "alloc")]
            if need.sort == Sort::WHOLE {
                link = self.take_whole(&need)?;
                return self.settle(link, size, owner);
            }
            link = self.pools[pool as usize].bins(need.sort).likely(&self.segments, &need)?;
            let likely = self.segments.get(link)?;
            usually(
                (likely.size >= need.size && is_aligned(likely) && self.segments.has_room())
                    .then_some(()),
            )?;
            self.carve(link, need.size)?;
        }
        self.settle(link, size, owner)
    }

    /// Coalesces the parked segment and puts it in a bin.
    ///
    /// The segment freed last is *parked*, left as it is, until something else is freed or needed.
    /// Programs often ask for the same size again, and then get it with no coalescing or splitting.
    #[inline]
    pub(super) fn unpark(&mut self) -> Option<()> {
        match core::mem::replace(&mut self.parked, Link::NONE) {
            Link::NONE => Some(()),
            parked => self.return_segment(parked),
        }
    }

    /// Takes the first `size` bytes of a free segment, and leaves the rest free.
    #[inline]
    pub(super) fn carve(&mut self, link: Link, size: u64) -> Option<()> {
        let &Segment { address, size: whole, above, block, pool, sort, .. } =
            self.segments.get(link)?;
        let (segments, bins) = (&mut self.segments, self.pools[pool as usize].bins(sort));
        bins.remove(segments, link)?;
        if whole == size {
            return Some(());
        }
        let (address, below) = (address + size, link);
        let rest = Segment {
            address,
            size: whole - size,
            below,
            above,
            block,
            pool,
            sort,
            ..Segment::BLANK
        };
        let rest = segments.insert(rest)?;
        let kept = segments.get_mut(link)?;
        (kept.size, kept.above) = (size, rest);
        segments.get_mut(above)?.below = rest;
        bins.add(segments, rest)
    }

    /// Splits a free segment where `need` can start, and returns the part from there on, to be
    /// carved.
    pub(super) fn skip_padding(&mut self, link: Link, need: &Need) -> Option<Link> {
        let padding = self.segments.get(link)?.padding_for(need)?;
        if padding == 0 {
            return Some(link);
        }
        self.carve(link, padding)?;
        self.pools[need.pool as usize].bins(need.sort).add(&mut self.segments, link)?;
        Some(self.segments.get(link)?.above)
    }

    /// Marks a segment as live, counts it, and returns its handle.
    #[inline]
    pub(super) fn settle(&mut self, link: Link, size: u64, owner: Owner) -> Option<Allocation> {
        let segment = self.segments.get_mut(link)?;
        (segment.state, segment.requested) = (State::Live(owner), size);
        let &mut Segment { address, size: taken, block, pool, .. } = segment;
        let pool = &mut self.pools[pool as usize];
        pool.counters.allocated(segment.bucket(), size, taken);
        let block = usually(self.blocks.value_mut(block))?;
        block.hints.note(address, link);
        block.occupy(pool);
        Allocation::new(address, link, WHOLE_SEGMENT)
    }

    #[inline]
    pub(super) fn free_segment(&mut self, allocation: Allocation, retiring: bool) -> Option<()> {
        let link = allocation.record();
        let segment = self.segments.get_mut(link)?;
        let is_due = if retiring {
            segment.state == State::Retiring
        } else {
            matches!(segment.state, State::Live(_))
        };
        usually((is_due && segment.address == allocation.address).then_some(()))?;
        let Segment { pool, block, sort, .. } = *segment;
        let state = &mut self.pools[pool as usize];
        if retiring {
            state.retired.bytes -= segment.size;
            self.blocks.value_mut(block)?.remove_retiree(&mut state.retired);
        } else {
            state.counters.freed(segment.bucket(), segment.requested, segment.size);
        }
        segment.state = State::Parked;
        if sort != Sort::DIRECT {
            self.unpark()?;
            self.parked = link;
        }
        self.vacate_block(block, pool)
    }

    /// Frees a segment and joins it with its free neighbours.
    #[inline]
    pub(super) fn return_segment(&mut self, mut link: Link) -> Option<()> {
        let segments = &mut self.segments;
        let &Segment { below, mut above, mut size, pool, sort, .. } = segments.get(link)?;
        #[cfg(feature = "alloc")]
        if sort == Sort::WHOLE {
            return self.return_whole(link);
        }
        let bins = self.pools[pool as usize].bins(sort);
        let upper = segments.get_mut(above)?;
        if upper.state == State::Free {
            let gone = above;
            (size, above, upper.state) = (size + upper.size, upper.above, State::Vacant);
            bins.remove(segments, gone)?;
            segments.remove(gone)?;
        }
        let lower = segments.get(below)?;
        if lower.state == State::Free {
            size += lower.size;
            bins.remove(segments, below)?;
            segments.get_mut(link)?.state = State::Vacant;
            segments.remove(core::mem::replace(&mut link, below))?;
        }
        let joined = segments.get_mut(link)?;
        (joined.size, joined.above) = (size, above);
        segments.get_mut(above)?.below = link;
        bins.add(segments, link)
    }

    /// The segment that holds `address`. It visits only segments of that one block.
    #[inline]
    pub(super) fn segment_at(&self, address: u64) -> Option<(Link, &Segment)> {
        let (id, block) = self.blocks.at(address)?;
        let placed = |link| {
            let segment = self.segments.get(link)?;
            (segment.block == id && segment.state != State::Vacant).then_some(segment.address)
        };
        let mut link = block.value.hints.near(address, placed).unwrap_or(block.value.first);
        loop {
            let segment = self.segments.get(link).filter(|_| link != Link::NONE)?;
            link = match address.checked_sub(segment.address) {
                None => segment.below,
                Some(offset) if offset >= segment.size => segment.above,
                Some(_) => return Some((link, segment)),
            };
        }
    }
}

//! The range allocator. Segments cover each block with no gaps, and the free ones are kept in bins.
//!
//! Free neighbours are coalesced, so no two segments in the bins are adjacent. A segment never
//! spans two blocks.

use super::handles::{SEGMENT, Tag};
use super::kinds::BlockKind;
use super::records::{Link, Record, Records, usually};
use super::stats::{DIRECT_BUCKET, LARGE_BUCKET};
use super::{Allocation, Heap, Owner, Pool, PoolState, Refusal};
use crate::lists::{Array, Id, Storage};

/// Pooled segments are multiples of this.
pub(super) const GRANULE: u64 = 256;
/// Compact storage has no slabs, so there a segment is a multiple of its alignment, from this up to
/// [`GRANULE`].
const COMPACT_GRANULE: u64 = 16;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum State {
    /// Not a segment, or not any more.
    Vacant,
    Free,
    Slab,
    Live(Owner),
    /// Freed by its owner, but still in use by a queue.
    Retiring,
    /// Just freed, and not yet coalesced or put in a bin: see [`Heap::merge_last_freed`].
    LastFreed,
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
    /// If it is an allocation, `previous` holds the tag of its handle.
    pub(super) previous: Link,
    pub(super) next: Link,
    pub(super) block: Id,
    pub(super) pool: Pool,
    pub(super) kind: BlockKind,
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
        kind: BlockKind::SHARED,
        state: State::Vacant,
        bin: 0,
    };

    fn next(&mut self) -> &mut Link {
        &mut self.next
    }
}

impl Segment {
    #[inline]
    pub(super) fn tag(&self) -> Tag {
        Tag(self.previous.0)
    }

    #[inline]
    pub(super) fn set_tag(&mut self, tag: Tag) {
        self.previous = Link(tag.0);
    }

    /// Whether the handle is that of this segment, which is an allocation.
    #[inline]
    pub(super) fn matches(&self, allocation: Allocation) -> bool {
        self.tag() == allocation.tag() && self.address == allocation.address
    }

    /// The bytes to skip so that `need` is aligned, if it then fits.
    #[inline]
    pub(super) fn padding_for(&self, need: &Need) -> Option<u64> {
        let padding = self.address.wrapping_neg() & (need.align - 1);
        (padding + need.size <= self.size).then_some(padding)
    }

    /// How many more segments there are once `need` has been cut out of this one, if it fits.
    pub(super) fn splits_for(&self, need: &Need) -> Option<u32> {
        let padding = self.padding_for(need)?;
        Some(u32::from(padding != 0) + u32::from(padding + need.size != self.size))
    }

    #[inline]
    pub(super) fn bucket(&self) -> usize {
        const { assert!(DIRECT_BUCKET == LARGE_BUCKET + 1) };
        LARGE_BUCKET + usize::from(self.kind.0 / BlockKind::DIRECT.0)
    }
}

/// The size, alignment, pool and kind of the segment that a request needs.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) size: u64,
    pub(super) align: u64,
    pub(super) pool: Pool,
    pub(super) kind: BlockKind,
}

/// Refuses a size or an alignment that no request may have.
#[inline]
pub(super) fn validate(size: u64, align: u64) -> Result<(), Refusal> {
    // Far beyond any device, and low enough that no sum of sizes and alignments overflows.
    const IMPOSSIBLE: u64 = 1 << 60;
    if !align.is_power_of_two() {
        return Err(Refusal::BadAlignment);
    }
    if size.wrapping_sub(1) | size | align >= IMPOSSIBLE { Err(Refusal::BadSize) } else { Ok(()) }
}

impl<S: Storage> PoolState<S> {
    /// Marks a segment as free, and puts it in its bin if there are bins.
    #[inline]
    pub(super) fn add_free(
        &mut self,
        segments: &mut Records<S::Many<Segment>>,
        kind: BlockKind,
        link: Link,
    ) -> Option<()> {
        match self.bins(kind) {
            Some(bins) => bins.add(segments, link),
            None => segments.get_mut(link).map(|segment| segment.state = State::Free),
        }
    }

    /// Takes a free segment out of its bin, if there are bins. The caller then changes its state.
    #[inline]
    pub(super) fn remove_free(
        &mut self,
        segments: &mut Records<S::Many<Segment>>,
        kind: BlockKind,
        link: Link,
    ) -> Option<()> {
        self.bins(kind).map_or(Some(()), |bins| bins.remove(segments, link))
    }
}

impl<S: Storage> Heap<S> {
    /// Validates a request, and returns the segment that it needs if no slab serves it.
    #[inline]
    pub(super) fn segment_need(&self, pool: Pool, size: u64, align: u64) -> Result<Need, Refusal> {
        validate(size, align)?;
        let state = &self.pools[pool];
        let settings = &state.settings;
        let align = align.max(settings.isolation);
        let granule = match S::IS_COMPACT {
            true => (align - 1) & (GRANULE - 1) | (COMPACT_GRANULE - 1),
            false => GRANULE - 1,
        };
        let size = ((size - 1) | (settings.isolation - 1) | granule) + 1;
        let (kind, size) = if !S::IS_COMPACT && size.max(align) > settings.block_capacity / 2 {
            state.large_kind(size)
        } else {
            (state.shared_kind(size), size)
        };
        Ok(Need { size, align, pool, kind })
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
        let (mut link, last_freed) = (self.last_freed, self.segments.get(self.last_freed)?);
        let is_aligned = |segment: &Segment| segment.address & (need.align - 1) == 0;
        if last_freed.size == need.size
            && (last_freed.pool, last_freed.kind) == (pool, need.kind)
            && is_aligned(last_freed)
        {
            self.last_freed = Link::NONE;
        } else {
            self.merge_last_freed()?;
            #[cfg(feature = "alloc")]
            if need.kind == BlockKind::WHOLE {
                link = self.take_whole(&need)?;
                return self.mark_live(link, size, owner);
            }
            link = self.pools[pool].bins(need.kind)?.likely(&self.segments, &need)?;
            let likely = self.segments.get(link)?;
            usually(
                (likely.size >= need.size && is_aligned(likely) && self.segments.has_room())
                    .then_some(()),
            )?;
            self.split(link, need.size)?;
        }
        self.mark_live(link, size, owner)
    }

    /// A free segment that `need` fits in. Without bins it is the smallest.
    pub(super) fn find_free(&mut self, need: &Need) -> Option<Link> {
        if let Some(bins) = self.pools[need.pool].bins(need.kind) {
            return bins.search(&self.segments, need);
        }
        self.smallest_free(need)
    }

    // Out of line, the loop has the registers to itself.
    #[inline(never)]
    fn smallest_free(&self, need: &Need) -> Option<Link> {
        let mut best: Option<(Link, &Segment)> = None;
        for (link, segment) in self.segments.iter() {
            if segment.state == State::Free
                && segment.pool == need.pool
                && best.is_none_or(|(_, best)| segment.size < best.size)
                && segment.padding_for(need).is_some()
            {
                best = Some((link, segment));
            }
        }
        best.map(|(link, _)| link)
    }

    /// Coalesces the segment that was freed last, and puts it in a bin.
    ///
    /// That segment is left as it is until something else is freed or needed.
    /// Programs often ask for the same size again, and then get it with no coalescing or splitting.
    #[inline]
    pub(super) fn merge_last_freed(&mut self) -> Option<()> {
        if S::IS_COMPACT {
            return Some(());
        }
        match core::mem::replace(&mut self.last_freed, Link::NONE) {
            Link::NONE => Some(()),
            last_freed => self.return_segment(last_freed),
        }
    }

    /// Takes the first `size` bytes of a free segment, and leaves the rest free.
    #[inline]
    pub(super) fn split(&mut self, link: Link, size: u64) -> Option<()> {
        let &Segment { address, size: whole, above, block, pool, kind, .. } =
            self.segments.get(link)?;
        let (segments, state) = (&mut self.segments, &mut self.pools[pool]);
        state.remove_free(segments, kind, link)?;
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
            kind,
            ..Segment::BLANK
        };
        let rest = segments.insert(rest)?;
        let kept = segments.get_mut(link)?;
        (kept.size, kept.above) = (size, rest);
        segments.get_mut(above)?.below = rest;
        state.add_free(segments, kind, rest)
    }

    /// Splits a free segment where `need` can start, and returns the part from there on, to be
    /// split.
    pub(super) fn skip_padding(&mut self, link: Link, need: &Need) -> Option<Link> {
        let padding = self.segments.get(link)?.padding_for(need)?;
        if padding == 0 {
            return Some(link);
        }
        self.split(link, padding)?;
        self.pools[need.pool].add_free(&mut self.segments, need.kind, link)?;
        Some(self.segments.get(link)?.above)
    }

    /// Marks a segment as live, counts it, and returns its handle.
    #[inline]
    pub(super) fn mark_live(&mut self, link: Link, size: u64, owner: Owner) -> Option<Allocation> {
        let segment = self.segments.get_mut(link)?;
        (segment.state, segment.requested) = (State::Live(owner), size);
        let tag = self.serials.next(SEGMENT);
        segment.set_tag(tag);
        let &mut Segment { address, size: taken, block, pool, .. } = segment;
        let pool = &mut self.pools[pool];
        pool.counters.allocated(segment.bucket(), size, taken);
        let block = usually(self.blocks.value_mut(block))?;
        block.note_segment(address, link);
        block.add_user(pool);
        Allocation::new(address, link, tag)
    }

    #[inline(always)]
    pub(super) fn free_segment(&mut self, allocation: Allocation, retiring: bool) -> Option<()> {
        let link = allocation.record();
        let segment = self.segments.get_mut(link)?;
        let is_due = if retiring {
            segment.state == State::Retiring
        } else {
            matches!(segment.state, State::Live(_))
        };
        usually((is_due && segment.matches(allocation)).then_some(()))?;
        let Segment { pool, block, kind, .. } = *segment;
        let state = &mut self.pools[pool];
        if retiring {
            state.retired.bytes -= segment.size;
            self.blocks.value_mut(block)?.remove_retired_user(&mut state.retired);
        } else {
            state.counters.freed(segment.bucket(), segment.requested, segment.size);
        }
        segment.state = State::LastFreed;
        if kind != BlockKind::DIRECT && S::IS_COMPACT {
            self.return_segment(link)?;
        } else if kind != BlockKind::DIRECT {
            self.merge_last_freed()?;
            self.last_freed = link;
        }
        self.remove_user(block, pool)
    }

    /// Frees a segment and joins it with its free neighbours.
    #[inline]
    pub(super) fn return_segment(&mut self, mut link: Link) -> Option<()> {
        let segments = &mut self.segments;
        let &Segment { below, mut above, mut size, pool, kind, .. } = segments.get(link)?;
        #[cfg(feature = "alloc")]
        if kind == BlockKind::WHOLE {
            return self.return_whole(link);
        }
        let state = &mut self.pools[pool];
        let upper = segments.get_mut(above)?;
        if upper.state == State::Free {
            let gone = above;
            (size, above, upper.state) = (size + upper.size, upper.above, State::Vacant);
            state.remove_free(segments, kind, gone)?;
            segments.remove(gone)?;
        }
        let lower = segments.get(below)?;
        if lower.state == State::Free {
            size += lower.size;
            state.remove_free(segments, kind, below)?;
            segments.get_mut(link)?.state = State::Vacant;
            segments.remove(core::mem::replace(&mut link, below))?;
        }
        let joined = segments.get_mut(link)?;
        (joined.size, joined.above) = (size, above);
        segments.get_mut(above)?.below = link;
        state.add_free(segments, kind, link)
    }

    /// The segment that holds `address`. It visits only segments of that one block.
    #[inline]
    pub(super) fn segment_at(&self, address: u64) -> Option<(Link, &Segment)> {
        let (id, block) = self.blocks.at(address)?;
        let placed = |link| {
            let segment = self.segments.get(link)?;
            (segment.block == id && segment.state != State::Vacant).then_some(segment.address)
        };
        let near = block.value.hints.optional().and_then(|hints| hints.near(address, placed));
        let mut link = near.unwrap_or(block.value.first);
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

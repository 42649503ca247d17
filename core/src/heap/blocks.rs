//! The heap's blocks, each of which is one driver allocation.
//!
//! This module chooses the size of a new block, adds it to the heap, caches it once it is empty,
//! and picks the blocks that go back to the driver.

use super::hints::Hints;
use super::kinds::BlockKind;
use super::records::{Link, Record, usually};
use super::segments::{Need, Segment, State};
use super::stats::{DIRECT_BUCKET, LARGE_BUCKET};
use super::{Allocation, Heap, Pool, PoolState, Refusal, Request};
use crate::lists::{Array, Empty, Head, Id, Storage};
use crate::ranges::Span;

#[repr(C)]
pub(super) struct Block<S: Storage> {
    pub(super) len: u64,
    /// The number of its *users*: allocations that are whole segments, and non-empty slabs.
    pub(super) users: u32,
    /// How many of those are retired, that is, freed but perhaps still in use on the device.
    pub(super) retired_users: u32,
    /// The segment at its start.
    pub(super) first: Link,
    next: Id,
    pool: Pool,
    kind: BlockKind,
    /// Whether it is in one of its pool's lists of [`EmptyBlocks`].
    listed: bool,
    /// Whether its size is counted among the blocks that hold only retired allocations.
    pub(super) is_retired: bool,
    /// Whether it has been empty since `Heap::mark_idle` last saw it.
    #[cfg(feature = "alloc")]
    idle: bool,
    pub(super) hints: S::Extra<Hints>,
}

impl<S: Storage> Block<S> {
    #[inline]
    pub(super) fn add_user(&mut self, pool: &mut PoolState<S>) {
        pool.cached -= if self.users == 0 { self.len } else { 0 };
        self.users += 1;
    }

    /// Notes a segment that is now in use, as a starting point for searches by address.
    #[inline]
    pub(super) fn note_segment(&mut self, address: u64, link: Link) {
        if let Some(hints) = self.hints.optional_mut() {
            hints.note(address, link);
        }
    }
}

/// A list of empty blocks of one kind, oldest first. A block that is reused stays on the list, and
/// is dropped when it reaches the front. That keeps list updates out of the allocation path.
#[derive(Clone, Copy)]
pub(super) struct EmptyBlocks {
    oldest: Head,
    newest: Head,
}

impl EmptyBlocks {
    pub(super) const NONE: Self = Self { oldest: Head::NONE, newest: Head::NONE };
}

/// What holds an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Placement {
    /// A slot of a slab.
    Slab,
    /// A segment of a block that is pooled.
    Segment,
    /// A block of its own.
    Direct,
}

/// A block to get from the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSpec {
    size: u64,
    /// The least that `size` may be lowered to.
    least: u64,
    placement: Placement,
}

impl BlockSpec {
    const fn exactly(size: u64, placement: Placement) -> Self {
        Self { size, least: size, placement }
    }

    /// The bytes to allocate.
    pub const fn size(&self) -> u64 {
        self.size
    }

    /// A smaller block to try if the driver has no room for this one. Only fixed storage gives one.
    /// It has few records for blocks, so its last blocks too must serve many allocations.
    pub fn smaller(self) -> Option<Self> {
        // The next lower power of two. It is whole pages, because `least` is.
        let size = 1 << self.size.saturating_sub(1).checked_ilog2()?;
        (size >= self.least).then_some(Self { size, ..self })
    }
}

impl<S: Storage> Heap<S> {
    /// The segment that a request needs, and the statistics bucket that counts it.
    pub(super) fn need(
        &self,
        request: &Request,
        placement: Placement,
    ) -> Result<(Need, usize), Refusal> {
        let need = self.segment_need(request.pool, request.size, request.align)?;
        let state = &self.pools[request.pool];
        Ok(match (placement, state.slab_class(request)) {
            (Placement::Direct, _) => {
                let size = ((request.size - 1) | (state.settings.isolation - 1)) + 1;
                (Need { size, kind: BlockKind::DIRECT, ..need }, DIRECT_BUCKET)
            }
            (Placement::Slab, Some(class)) => (self.slab_need(request.pool, class), class),
            _ => (need, LARGE_BUCKET),
        })
    }

    /// The block to get from the driver after a [`Refusal::NeedBlock`]. With `exact` it is the
    /// smallest that will do, for when memory is short. Give back the [surplus](Heap::take_surplus)
    /// before allocating the block.
    ///
    /// When no empty block can hold a large request, the oldest empty large blocks become surplus,
    /// and the new block is at least as large as they are together. For example, two empty blocks
    /// of 60 MiB are traded for one of 120 MiB when 100 MiB are requested. So the heap grows only
    /// by the shortfall, and a program that repeats its allocations soon has blocks that suit it.
    ///
    /// After `Heap::share_device`, large blocks are not split, and the new one is only as large as
    /// the request needs.
    #[inline(never)]
    pub fn block_for(&mut self, request: &Request, exact: bool) -> Result<BlockSpec, Refusal> {
        self.prepare(request.pool)?;
        let settings = self.pools[request.pool].settings;
        let is_direct = exact || !settings.pools(request);
        let placement = if is_direct { Placement::Direct } else { self.placement(request) };
        let (least, need) = self.least_block(request, placement)?;
        if is_direct {
            return Ok(BlockSpec::exactly(least, placement));
        }
        let mut size = settings.in_pages(least);
        if S::IS_COMPACT || need.kind < BlockKind::LARGE {
            let spec = BlockSpec::exactly(size.max(settings.block_capacity), placement);
            return Ok(if S::FEW.is_some() { BlockSpec { least: size, ..spec } } else { spec });
        }
        #[cfg(feature = "alloc")]
        if need.kind == BlockKind::WHOLE {
            size = self.pools[request.pool].whole_size(&need);
            if size <= settings.cache_cap {
                self.replace_outgrown(&need, size);
                return Ok(BlockSpec::exactly(size, placement));
            }
        }
        // A block above the cache's cap could never be cached, so it goes to this request alone.
        // Other allocations in its leftover space would only keep it from going back.
        if size > settings.cache_cap {
            let (size, _) = self.least_block(request, Placement::Direct)?;
            return Ok(BlockSpec::exactly(size, Placement::Direct));
        }
        // Programs tend to ask for the same size again. If rounding up to pages wastes more than a
        // sixteenth, make room for two such requests, which then share the waste.
        if size - least > least / 16 && settings.in_pages(2 * least) <= settings.cache_cap {
            size = settings.in_pages(2 * least);
        }
        let merged = self.merge_empty(request.pool, size);
        // A framework's sizes are large and keep changing. Room to spare in a block would soon hold
        // a long-lived tensor, which keeps the block from being traded in its turn.
        #[cfg(feature = "alloc")]
        let merged = if self.pools[request.pool].whole.was_on { size } else { merged };
        Ok(BlockSpec::exactly(merged, placement))
    }

    /// The smallest block size that holds the request, aligned, wherever the driver puts the block.
    #[inline(always)]
    fn least_block(&self, request: &Request, placement: Placement) -> Result<(u64, Need), Refusal> {
        let (need, _) = self.need(request, placement)?;
        let slack = need.align.saturating_sub(self.pools[request.pool].settings.block_alignment);
        Ok((need.size + slack, need))
    }

    /// Evicts the oldest empty large blocks until they add up to `wanted` bytes. Returns the size
    /// of the one block that replaces them.
    fn merge_empty(&mut self, pool: Pool, wanted: u64) -> u64 {
        let mut merged = 0;
        while merged < wanted
            && let Some((id, len)) = self.take_empty(pool, BlockKind::LARGE)
        {
            self.evict(id, pool);
            merged += len;
        }
        merged.max(wanted)
    }

    /// Adds the block at `address`, which overlaps no other, and serves `request` from it. After a
    /// refusal the block is still the caller's.
    ///
    /// On a device that others use too, the heap assumes that large blocks start on a page
    /// boundary. The first one that does not may be refused with [`Refusal::NeedBlock`].
    pub fn allocate_in(
        &mut self,
        spec: BlockSpec,
        address: u64,
        request: &Request,
    ) -> Result<Allocation, Refusal> {
        let span = Span::new(address, spec.size).ok_or(Refusal::BadSize)?;
        self.prepare(request.pool)?;
        let (need, bucket) = self.need(request, spec.placement)?;
        let Need { pool, kind, .. } = need;
        let mut segment = Segment { address, size: spec.size, pool, kind, ..Segment::BLANK };
        let padding = segment.padding_for(&need);
        #[cfg(feature = "alloc")]
        if kind == BlockKind::WHOLE && address & (self.pools[pool].settings.page_size - 1) != 0 {
            self.pools[pool].whole.has_unaligned_block = true;
            padding.ok_or(Refusal::NeedBlock)?;
        }
        let padding = padding.ok_or(Refusal::BadAlignment)?;
        let is_direct = kind == BlockKind::DIRECT;
        let splits = segment.splits_for(&need).filter(|_| kind <= BlockKind::LARGE);
        self.reserve(1 + splits.unwrap_or(0), bucket)?;
        let (len, first, mut hints) = (spec.size, Link::NONE, <S::Extra<Hints>>::EMPTY);
        if let Some(hints) = hints.optional_mut() {
            hints.cover(span);
        }
        let block = Block {
            len,
            users: 0,
            retired_users: 0,
            first,
            next: Id::NONE,
            pool,
            kind,
            listed: false,
            is_retired: false,
            #[cfg(feature = "alloc")]
            idle: false,
            hints,
        };
        segment.block = self.blocks.insert_vacant(span, block)?;
        if is_direct {
            (segment.address, segment.size) = (address + padding, len - padding);
        }
        let state = &mut self.pools[pool];
        state.cached += len;
        state.counters.grew(bucket, len);
        #[cfg(feature = "alloc")]
        {
            state.note_block(len);
            if kind == BlockKind::WHOLE {
                state.fit_whole(&mut segment, &need, padding);
            }
        }
        self.serve_from_new_block(segment, &need, bucket, request).ok_or(Refusal::Full)
    }

    fn serve_from_new_block(
        &mut self,
        segment: Segment,
        need: &Need,
        bucket: usize,
        request: &Request,
    ) -> Option<Allocation> {
        let link = self.segments.insert(segment)?;
        self.blocks.value_mut(segment.block)?.first = link;
        // Direct and whole blocks are not cut up.
        if need.kind > BlockKind::LARGE {
            return self.mark_live(link, request.size, request.owner);
        }
        self.pools[need.pool].add_free(&mut self.segments, need.kind, link)?;
        self.serve(link, need, bucket, request)
    }

    #[inline]
    pub(super) fn remove_user(&mut self, id: Id, pool: Pool) -> Option<()> {
        let (block, state) = (usually(self.blocks.value_mut(id))?, &mut self.pools[pool]);
        block.users -= 1;
        if block.users != 0 {
            return Some(());
        }
        #[cfg(feature = "alloc")]
        {
            block.idle = false;
        }
        state.cached += block.len;
        self.may_have_surplus |= state.cached > state.cache_limit();
        if block.listed { Some(()) } else { self.list_empty(id) }
    }

    #[cold]
    fn list_empty(&mut self, id: Id) -> Option<()> {
        let block = self.blocks.value_mut(id)?;
        let pool = block.pool;
        let state = &mut self.pools[pool];
        let is_too_large = block.len > state.cache_limit();
        let Some(list) = state.empty_blocks.get_mut(block.kind.list_index()) else {
            return self.evict(id, pool);
        };
        block.listed = true;
        // A block larger than the whole cache must go back anyway. Put it at the front, so that it
        // does not evict the others first.
        if is_too_large && list.oldest.get() != Id::NONE {
            block.next = list.oldest.replace(id);
            return Some(());
        }
        block.next = Id::NONE;
        match self.blocks.value_mut(list.newest.replace(id)) {
            Some(newest) => newest.next = id,
            None => list.oldest.set(id),
        }
        Some(())
    }

    /// Takes the oldest empty block of this kind out of its list, and returns it with its size.
    fn take_empty(&mut self, pool: Pool, kind: BlockKind) -> Option<(Id, u64)> {
        let list = self.pools[pool].empty_blocks.get_mut(kind.list_index())?;
        loop {
            let id = list.oldest.get();
            let block = self.blocks.value_mut(id)?;
            block.listed = false;
            list.oldest.set(block.next);
            if block.next == Id::NONE {
                list.newest = Head::NONE;
            }
            if block.users == 0 {
                return Some((id, block.len));
            }
        }
    }

    /// Takes an empty block out of its list, wherever it stands.
    #[cfg(feature = "alloc")]
    pub(super) fn unlist(&mut self, id: Id) -> Option<()> {
        let block = self.blocks.value_mut(id)?;
        block.listed = false;
        let (next, list) =
            (block.next, self.pools[block.pool].empty_blocks.get_mut(block.kind.list_index())?);
        let (mut before, mut at) = (Id::NONE, list.oldest.get());
        while at != id {
            (before, at) = (at, self.blocks.value_mut(at)?.next);
        }
        match self.blocks.value_mut(before) {
            Some(before) => before.next = next,
            None => list.oldest.set(next),
        }
        if list.newest.get() == id {
            list.newest.set(before);
        }
        Some(())
    }

    /// The idle trim's first pass: marks the pool's empty blocks as idle, if more than `keep` of
    /// its bytes are unused. Using a block undoes its mark.
    #[cfg(feature = "alloc")]
    pub(crate) fn mark_idle(&mut self, pool: Pool, keep: u64) {
        let Some(state) = self.pools.get_mut(pool) else { return };
        state.note_idle(0);
        for list in state.empty_blocks.into_iter().filter(|_| state.unused() > keep) {
            let mut id = list.oldest.get();
            while let Some(block) = self.blocks.value_mut(id) {
                (block.idle, id) = (block.users == 0, block.next);
            }
        }
    }

    /// The idle trim's second pass: removes a block that has stayed empty since it was marked,
    /// large ones first. The caller must give it back to the driver.
    ///
    /// Returns `None` once at most `keep` of the pool's bytes are unused, counting the free space
    /// inside occupied blocks too.
    #[cfg(feature = "alloc")]
    pub(crate) fn take_idle(&mut self, pool: Pool, keep: u64) -> Option<Span> {
        for kind in [BlockKind::LARGE, BlockKind::SHARED] {
            // A block that stays goes to the back of the list. Meeting the first of those again
            // means that every block has been seen.
            let mut first_to_stay = None;
            while self.pools.get(pool)?.unused() > keep
                && let Some((id, len)) = self.take_empty(pool, kind)
            {
                if self.blocks.value_mut(id)?.idle {
                    self.pools[pool].note_idle(len);
                    self.evict(id, pool)?;
                    return self.take_evicted().map(|(_, block)| block);
                }
                self.list_empty(id)?;
                if first_to_stay == Some(id) {
                    break;
                }
                first_to_stay.get_or_insert(id);
            }
        }
        None
    }

    /// Takes an empty block out of use, and queues it to go back to the driver. It must be in no
    /// list of [`EmptyBlocks`].
    pub(super) fn evict(&mut self, id: Id, pool: Pool) -> Option<()> {
        self.merge_last_freed()?;
        let block = self.blocks.value_mut(id)?;
        block.next = self.evicted.replace(id);
        self.may_have_surplus = true;
        let (first, kind) = (core::mem::replace(&mut block.first, Link::NONE), block.kind);
        while !S::IS_COMPACT
            && let Some(slab) = self.first_slab_from(first)
        {
            self.remove_slab(slab)?;
        }
        if kind != BlockKind::DIRECT {
            self.pools[pool].remove_free(&mut self.segments, kind, first)?;
        }
        self.segments.get_mut(first)?.state = State::Vacant;
        self.segments.remove(first)
    }

    fn first_slab_from(&self, mut link: Link) -> Option<Link> {
        loop {
            match self.segments.get(link).filter(|_| link != Link::NONE)? {
                segment if segment.state == State::Slab => return Some(segment.next),
                segment => link = segment.above,
            }
        }
    }

    /// Whether [`Heap::take_surplus`] is worth calling.
    #[inline]
    pub fn may_have_surplus(&self) -> bool {
        self.may_have_surplus
    }

    /// An empty block that the caller must give back to the driver. Call it after freeing, until
    /// it returns `None`: only then is every cache within its cap.
    pub fn take_surplus(&mut self) -> Option<(Pool, Span)> {
        if self.evicted.get() != Id::NONE {
            return self.take_evicted();
        }
        let over = |&pool: &Pool| self.pools[pool].cached > self.pools[pool].cache_limit();
        let pool = Self::pools().find(over);
        self.may_have_surplus = pool.is_some();
        let (pool, block) = self.take_cached(pool?)?;
        #[cfg(feature = "alloc")]
        self.pools[pool].note_overflow(block.len());
        Some((pool, block))
    }

    /// Removes the block that was evicted last.
    fn take_evicted(&mut self) -> Option<(Pool, Span)> {
        let block = self.blocks.remove(self.evicted.get())?;
        self.evicted.set(block.value.next);
        let pool = &mut self.pools[block.value.pool];
        pool.cached -= block.value.len;
        pool.counters.shrank(block.value.len);
        Some((block.value.pool, block.span))
    }

    /// The pool's oldest empty block, large ones first, which the caller must give back to the
    /// driver.
    pub fn take_cached(&mut self, pool: Pool) -> Option<(Pool, Span)> {
        self.pools.get(pool)?;
        let large = if S::IS_COMPACT { None } else { self.take_empty(pool, BlockKind::LARGE) };
        let (id, _) = large.or_else(|| self.take_empty(pool, BlockKind::SHARED))?;
        self.evict(id, pool)?;
        self.take_evicted()
    }

    /// For teardown: removes any one block, even one with live allocations. Call it until it
    /// returns `None`, and call nothing else meanwhile. The heap is then empty and keeps its
    /// settings.
    pub fn take_any(&mut self) -> Option<(Pool, Span)> {
        if let Some((id, _)) = self.blocks.at_or_above(0) {
            return self.blocks.remove(id).map(|block| (block.value.pool, block.span));
        }
        self.segments.clear();
        self.slabs.clear();
        #[cfg(feature = "alloc")]
        self.guards.clear();
        (self.evicted, self.last_freed) = (Head::NONE, Link::NONE);
        for pool in self.pools.all_mut() {
            pool.clear();
        }
        None
    }
}

//! The heap's blocks, each of which is one driver allocation.
//!
//! This module chooses the size of a new block, adds it to the heap, caches it once it is empty,
//! and picks the blocks that go back to the driver.

use super::hints::Hints;
use super::records::{Link, Record, usually};
use super::segments::{Need, Segment, State};
use super::sorts::Sort;
use super::stats::{DIRECT_BUCKET, LARGE_BUCKET};
use super::{Allocation, Heap, Pool, PoolState, Refusal, Request};
use crate::lists::{Id, Storage};
use crate::ranges::Span;

#[repr(C)]
pub(super) struct Block {
    pub(super) len: u64,
    /// The number of its *tenants*: allocations that are whole segments, and non-empty slabs.
    pub(super) tenants: u32,
    /// How many of those are retired, that is, freed but perhaps still in use on the device.
    pub(super) retirees: u32,
    /// The segment at its start.
    pub(super) first: Link,
    next: Id,
    pool: Pool,
    sort: Sort,
    /// Whether it is in one of its pool's [`Line`]s.
    listed: bool,
    /// Whether its size is counted among the blocks that hold only retired allocations.
    pub(super) is_retired: bool,
    /// Whether it has been empty since `Heap::mark_idle` last saw it.
    #[cfg(feature = "alloc")]
    idle: bool,
    pub(super) hints: Hints,
}

impl Block {
    #[inline]
    pub(super) fn occupy(&mut self, pool: &mut PoolState) {
        pool.cached -= if self.tenants == 0 { self.len } else { 0 };
        self.tenants += 1;
    }
}

/// A list of empty blocks of one sort, oldest first. A block that is reused stays on the list, and
/// is dropped when it reaches the front. That keeps list updates out of the allocation path.
#[derive(Clone, Copy)]
pub(super) struct Line {
    oldest: Id,
    newest: Id,
}

impl Line {
    pub(super) const EMPTY: Self = Self { oldest: Id::NONE, newest: Id::NONE };
}

/// A block to get from the driver.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockSpec {
    size: u64,
    direct: bool,
}

impl BlockSpec {
    /// The bytes to allocate.
    pub const fn size(&self) -> u64 {
        self.size
    }
}

impl<S: Storage> Heap<S> {
    /// The segment that a request needs, and the statistics bucket that counts it.
    pub(super) fn need(&self, request: &Request, direct: bool) -> Result<(Need, usize), Refusal> {
        let (need, settings) = (
            self.segment_need(request.pool, request.size, request.align)?,
            &self.pool(request.pool).settings,
        );
        Ok(match settings.slab_class(request) {
            _ if direct => {
                let size = ((request.size - 1) | (settings.isolation - 1)) + 1;
                (Need { size, sort: Sort::DIRECT, ..need }, DIRECT_BUCKET)
            }
            Some(class) => (self.slab_need(request.pool, class), class),
            None => (need, LARGE_BUCKET),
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
        let settings = self.pool(request.pool).settings;
        let (least, need) = self.least_block(request, exact || !settings.pools(request))?;
        let mut size = settings.in_pages(least);
        if need.sort < Sort::LARGE {
            return Ok(BlockSpec { size: size.max(settings.block_capacity), direct: false });
        }
        #[cfg(feature = "alloc")]
        if need.sort == Sort::WHOLE {
            size = self.pool(request.pool).whole_size(&need);
            if size <= settings.cache_cap {
                self.replace_outgrown(&need, size);
                return Ok(BlockSpec { size, direct: false });
            }
        }
        // A block above the cache's cap could never be cached, so it goes to this request alone.
        // Other allocations in its leftover space would only keep it from going back.
        if need.sort == Sort::DIRECT || size > settings.cache_cap {
            return Ok(BlockSpec { size: self.least_block(request, true)?.0, direct: true });
        }
        // Programs tend to ask for the same size again. If rounding up to pages wastes more than a
        // sixteenth, make room for two such requests, which then share the waste.
        if size - least > least / 16 && settings.in_pages(2 * least) <= settings.cache_cap {
            size = settings.in_pages(2 * least);
        }
        Ok(BlockSpec { size: self.trade(request.pool, size), direct: false })
    }

    /// The smallest block size that holds the request, aligned, wherever the driver puts the block.
    #[inline(always)]
    fn least_block(&self, request: &Request, direct: bool) -> Result<(u64, Need), Refusal> {
        let (need, _) = self.need(request, direct)?;
        let slack = need.align.saturating_sub(self.pool(request.pool).settings.block_alignment);
        Ok((need.size + slack, need))
    }

    fn trade(&mut self, pool: Pool, wanted: u64) -> u64 {
        let mut traded = 0;
        while traded < wanted
            && let Some((id, len)) = self.take_empty(pool, Sort::LARGE)
        {
            self.doom(id, pool);
            traded += len;
        }
        traded.max(wanted)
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
        let (need, bucket) = self.need(request, spec.direct)?;
        let Need { pool, sort, .. } = need;
        let mut segment = Segment { address, size: spec.size, pool, sort, ..Segment::BLANK };
        let padding = segment.padding_for(&need);
        #[cfg(feature = "alloc")]
        if sort == Sort::WHOLE && address & (self.pool(pool).settings.page_size - 1) != 0 {
            self.pool_mut(pool).whole.starts_at_pages = false;
            padding.ok_or(Refusal::NeedBlock)?;
        }
        let padding = padding.ok_or(Refusal::BadAlignment)?;
        self.reserve(if spec.direct { 1 } else { 3 }, bucket)?;
        let (len, first, hints) = (spec.size, Link::NONE, Hints::new(span));
        let block = Block {
            len,
            tenants: 0,
            retirees: 0,
            first,
            next: Id::NONE,
            pool,
            sort,
            listed: false,
            is_retired: false,
            #[cfg(feature = "alloc")]
            idle: false,
            hints,
        };
        segment.block = self.blocks.insert_vacant(span, block)?;
        if spec.direct {
            (segment.address, segment.size) = (address + padding, len - padding);
        }
        let state = self.pool_mut(pool);
        state.cached += len;
        state.counters.grew(bucket, len);
        #[cfg(feature = "alloc")]
        {
            state.note_block(len);
            if sort == Sort::WHOLE {
                state.fit_whole(&mut segment, &need, padding);
            }
        }
        self.first_tenant(segment, &need, bucket, request).ok_or(Refusal::Full)
    }

    fn first_tenant(
        &mut self,
        segment: Segment,
        need: &Need,
        bucket: usize,
        request: &Request,
    ) -> Option<Allocation> {
        let link = self.segments.insert(segment)?;
        self.blocks.value_mut(segment.block)?.first = link;
        // Direct and whole blocks are not cut up.
        if need.sort > Sort::LARGE {
            return self.settle(link, request.size, request.owner);
        }
        self.pools[need.pool as usize].bins(need.sort).add(&mut self.segments, link)?;
        self.serve(link, need, bucket, request)
    }

    #[inline]
    pub(super) fn vacate_block(&mut self, id: Id, pool: Pool) -> Option<()> {
        let (block, state) = (usually(self.blocks.value_mut(id))?, &mut self.pools[pool as usize]);
        block.tenants -= 1;
        if block.tenants != 0 {
            return Some(());
        }
        #[cfg(feature = "alloc")]
        {
            block.idle = false;
        }
        state.cached += block.len;
        self.may_have_surplus |= state.cached > state.cache_limit;
        if block.listed { Some(()) } else { self.list_empty(id) }
    }

    #[cold]
    fn list_empty(&mut self, id: Id) -> Option<()> {
        let block = self.blocks.value_mut(id)?;
        let pool = block.pool;
        let state = &mut self.pools[pool as usize];
        let Some(line) = state.lines.get_mut(block.sort.line()) else {
            return self.doom(id, pool);
        };
        block.listed = true;
        // A block larger than the whole cache must go back anyway. Put it at the front, so that it
        // does not evict the others first.
        if block.len > state.cache_limit && line.oldest != Id::NONE {
            block.next = core::mem::replace(&mut line.oldest, id);
            return Some(());
        }
        block.next = Id::NONE;
        match self.blocks.value_mut(core::mem::replace(&mut line.newest, id)) {
            Some(newest) => newest.next = id,
            None => line.oldest = id,
        }
        Some(())
    }

    /// Takes the oldest empty block of this sort out of its line, and returns it with its size.
    fn take_empty(&mut self, pool: Pool, sort: Sort) -> Option<(Id, u64)> {
        let line = self.pools[pool as usize].lines.get_mut(sort.line())?;
        loop {
            let id = line.oldest;
            let block = self.blocks.value_mut(id)?;
            (block.listed, line.oldest) = (false, block.next);
            if line.oldest == Id::NONE {
                line.newest = Id::NONE;
            }
            if block.tenants == 0 {
                return Some((id, block.len));
            }
        }
    }

    /// Takes an empty block out of its line, wherever it stands.
    #[cfg(feature = "alloc")]
    pub(super) fn unlist(&mut self, id: Id) -> Option<()> {
        let block = self.blocks.value_mut(id)?;
        block.listed = false;
        let (next, line) =
            (block.next, self.pools[block.pool as usize].lines.get_mut(block.sort.line())?);
        let (mut before, mut at) = (Id::NONE, line.oldest);
        while at != id {
            (before, at) = (at, self.blocks.value_mut(at)?.next);
        }
        match self.blocks.value_mut(before) {
            Some(before) => before.next = next,
            None => line.oldest = next,
        }
        if line.newest == id {
            line.newest = before;
        }
        Some(())
    }

    /// The idle trim's first pass: marks the pool's empty blocks as idle, if more than `keep` of
    /// its bytes are unused. Using a block undoes its mark.
    #[cfg(feature = "alloc")]
    pub(crate) fn mark_idle(&mut self, pool: Pool, keep: u64) {
        self.pool_mut(pool).note_idle(0);
        let (unused, lines) = (self.pool(pool).unused(), self.pool(pool).lines);
        for Line { oldest: mut id, .. } in lines.into_iter().filter(|_| unused > keep) {
            while let Some(block) = self.blocks.value_mut(id) {
                (block.idle, id) = (block.tenants == 0, block.next);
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
        for sort in [Sort::LARGE, Sort::SHARED] {
            // A block that stays goes to the back of the list. Meeting the first of those again
            // means that every block has been seen.
            let mut first_to_stay = None;
            while self.pool(pool).unused() > keep
                && let Some((id, len)) = self.take_empty(pool, sort)
            {
                if self.blocks.value_mut(id)?.idle {
                    self.pool_mut(pool).note_idle(len);
                    self.doom(id, pool)?;
                    return self.take_surplus().map(|(_, block)| block);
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
    /// [`Line`].
    pub(super) fn doom(&mut self, id: Id, pool: Pool) -> Option<()> {
        self.unpark()?;
        let block = self.blocks.value_mut(id)?;
        block.next = core::mem::replace(&mut self.doomed, id);
        self.may_have_surplus = true;
        let (first, sort) = (core::mem::replace(&mut block.first, Link::NONE), block.sort);
        while let Some(slab) = self.first_slab_from(first) {
            self.dissolve_slab(slab)?;
        }
        if sort != Sort::DIRECT {
            self.pools[pool as usize].bins(sort).remove(&mut self.segments, first)?;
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
        let Some(block) = self.blocks.remove(self.doomed) else {
            let over = |&pool: &Pool| self.pool(pool).cached > self.pool(pool).cache_limit;
            let pool = Pool::ALL.into_iter().find(over);
            self.may_have_surplus = pool.is_some();
            let (pool, block) = self.take_cached(pool?)?;
            #[cfg(feature = "alloc")]
            self.pool_mut(pool).note_overflow(block.len());
            return Some((pool, block));
        };
        self.doomed = block.value.next;
        let pool = self.pool_mut(block.value.pool);
        pool.cached -= block.value.len;
        pool.counters.shrank(block.value.len);
        Some((block.value.pool, block.span))
    }

    /// The pool's oldest empty block, large ones first, which the caller must give back to the
    /// driver.
    pub fn take_cached(&mut self, pool: Pool) -> Option<(Pool, Span)> {
        let large = self.take_empty(pool, Sort::LARGE);
        let (id, _) = large.or_else(|| self.take_empty(pool, Sort::SHARED))?;
        self.doom(id, pool)?;
        self.take_surplus()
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
        (self.doomed, self.parked) = (Id::NONE, Link::NONE);
        for pool in &mut self.pools {
            pool.clear();
        }
        None
    }
}

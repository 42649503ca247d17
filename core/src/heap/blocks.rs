//! Blocks from the driver: which to get, taking them in, caching empty ones and giving them back.

use super::segments::{GRANULE, Need, Segment, Use};
use super::stats::{DIRECT_BUCKET, LARGE_BUCKET};
use super::{Allocation, Heap, Pool, Refusal, Request, slabs};
use crate::ranges::Span;
use crate::storage::{Id, Storage};

const CELLS: usize = 64;

/// Finds a block's segments by address at no cost in the number of them: the block is cut into
/// equal cells, and each knows the lowest segment that starts in it.
pub(super) struct Landmarks {
    start: u64,
    cell_shift: u32,
    present: u64,
    lowest: [Id; CELLS],
}

impl Landmarks {
    fn new(span: Span) -> Self {
        let cell_shift = (64 - span.len().leading_zeros()).saturating_sub(CELLS.ilog2());
        // A power of two fits cells of half that size.
        let cell_shift = cell_shift.saturating_sub(span.len().is_power_of_two().into());
        Self { start: span.start(), cell_shift, present: 1, lowest: [Id::NONE; CELLS] }
    }

    #[inline]
    fn cell(&self, address: u64) -> usize {
        ((address - self.start) >> self.cell_shift) as usize % CELLS
    }

    /// Notes the segment `id`, whose lower neighbour starts at `below`.
    #[inline]
    pub(super) fn add(&mut self, below: u64, address: u64, id: Id) {
        let cell = self.cell(address);
        if cell != self.cell(below) {
            self.lowest[cell] = id;
            self.present |= 1 << cell;
        }
    }

    /// Forgets the segment `id`, whose upper neighbour `above` starts at `end`.
    #[inline]
    pub(super) fn remove(&mut self, address: u64, id: Id, end: u64, above: Id) {
        let cell = self.cell(address);
        if self.lowest[cell] == id {
            let heir = if self.cell(end) == cell { above } else { Id::NONE };
            self.lowest[cell] = heir;
            self.present &= !(u64::from(heir == Id::NONE) << cell);
        }
    }

    /// A segment at most one cell's worth of neighbours away from `address`.
    #[inline]
    pub(super) fn near(&self, address: u64) -> Id {
        let cell = self.cell(address);
        let back = (self.present << (CELLS - 1 - cell)).leading_zeros() as usize;
        self.lowest[cell.wrapping_sub(back) % CELLS]
    }
}

pub(super) struct Block {
    pool: Pool,
    /// Made for one allocation, and given back with it.
    pub(super) direct: bool,
    /// Whether it is in its pool's [`Cache`] list.
    listed: bool,
    next: Id,
    /// Allocations and non-empty slabs in it.
    tenants: u32,
    pub(super) landmarks: Landmarks,
}

/// A pool's empty blocks, oldest first. A block that is used again stays listed until its turn
/// comes, which keeps list work out of the allocation path.
pub(super) struct Cache {
    pub(super) bytes: u64,
    oldest: Id,
    newest: Id,
}

impl Cache {
    pub(super) const EMPTY: Self = Self { bytes: 0, oldest: Id::NONE, newest: Id::NONE };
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
    fn pooled_need(&self, request: &Request) -> Result<(Need, Option<usize>), Refusal> {
        match self.pool(request.pool).settings.slab_class(request) {
            Some(class) => Ok((self.slab_need(request.pool, class), Some(class))),
            None => Ok((self.segment_need(request)?, None)),
        }
    }

    /// The block that answers a [`Refusal::NeedBlock`]. An `exact` one is the least that will do,
    /// for when memory is short.
    pub fn block_for(&self, request: &Request, exact: bool) -> Result<BlockSpec, Refusal> {
        let settings = &self.pool(request.pool).settings;
        let slack = |need: &Need| need.align.saturating_sub(settings.block_alignment);
        if !exact && settings.pools(request) {
            let (need, _) = self.pooled_need(request)?;
            let least = need.size + slack(&need).next_multiple_of(GRANULE);
            let paged = (least + settings.page_size - 1) & !(settings.page_size - 1);
            let size = if need.large { paged } else { paged.max(settings.block_capacity) };
            // A large block that could never be cached would only be pinned by its leftovers.
            if !need.large || size <= settings.cache_cap {
                return Ok(BlockSpec { size, direct: false });
            }
        }
        let need = self.segment_need(request)?;
        let size = if settings.isolation == 1 { request.size } else { need.size };
        Ok(BlockSpec { size: size + slack(&need), direct: true })
    }

    /// Takes in the block at `address` and serves `request` from it. After a refusal the block is
    /// still the caller's.
    pub fn allocate_in(
        &mut self,
        spec: BlockSpec,
        address: u64,
        request: &Request,
    ) -> Result<Allocation, Refusal> {
        let span = Span::new(address, spec.size).ok_or(Refusal::BadSize)?;
        let (need, class) = match spec.direct {
            true => (Need { size: request.size, ..self.segment_need(request)? }, None),
            false => self.pooled_need(request)?,
        };
        let mut segment = Segment::whole_block(address, spec.size, Id::NONE, &need);
        let padding = segment.padding_for(&need).ok_or(Refusal::BadAlignment)?;
        self.segments.reserve(if spec.direct { 1 } else { 3 })?;
        self.slabs.reserve(class.is_some().into())?;
        let block = Block {
            pool: request.pool,
            direct: spec.direct,
            listed: false,
            next: Id::NONE,
            tenants: 0,
            landmarks: Landmarks::new(span),
        };
        segment.block = self.blocks.insert(span, block).map_err(|_| Refusal::Full)?;
        if spec.direct {
            (segment.address, segment.size) = (address + padding, spec.size - padding);
        }
        let pool = self.pool_mut(request.pool);
        pool.cache.bytes += spec.size;
        let bucket = if spec.direct { DIRECT_BUCKET } else { class.unwrap_or(LARGE_BUCKET) };
        pool.counters.grew(bucket, spec.size);
        self.first_tenant(segment, &need, bucket, request).ok_or(Refusal::Full)
    }

    fn first_tenant(
        &mut self,
        segment: Segment,
        need: &Need,
        bucket: usize,
        request: &Request,
    ) -> Option<Allocation> {
        let mut id = self.segments.insert(segment).ok()?;
        self.blocks.value_mut(segment.block)?.landmarks.lowest[0] = id;
        if bucket != DIRECT_BUCKET {
            self.bin(id)?;
            if bucket < slabs::CLASSES {
                return self.start_slab(id, need, request, bucket);
            }
            id = self.carve(id, need)?;
        }
        self.settle(id, request, bucket)
    }

    #[inline]
    pub(super) fn occupy_block(&mut self, id: Id) -> Option<()> {
        let size = self.blocks.get(id)?.span.len();
        let block = self.blocks.value_mut(id)?;
        if block.tenants == 0 {
            self.pools[block.pool as usize].cache.bytes -= size;
        }
        block.tenants += 1;
        Some(())
    }

    #[inline]
    pub(super) fn vacate_block(&mut self, id: Id) -> Option<()> {
        let size = self.blocks.get(id)?.span.len();
        let block = self.blocks.value_mut(id)?;
        block.tenants -= 1;
        if block.tenants != 0 {
            return Some(());
        }
        let pool = &mut self.pools[block.pool as usize];
        pool.cache.bytes += size;
        self.may_have_surplus |= block.direct || pool.cache.bytes > pool.settings.cache_cap;
        if block.direct {
            block.next = core::mem::replace(&mut self.doomed, id);
        } else if !block.listed {
            (block.listed, block.next) = (true, Id::NONE);
            match self.blocks.value_mut(core::mem::replace(&mut pool.cache.newest, id)) {
                Some(newest) => newest.next = id,
                None => pool.cache.oldest = id,
            }
        }
        Some(())
    }

    /// Whether [`Heap::take_surplus`] is worth calling.
    #[inline]
    pub fn may_have_surplus(&self) -> bool {
        self.may_have_surplus
    }

    /// An empty block that the caller must give back to the driver. Call it after freeing, until
    /// it returns `None`: only then is every cache within its cap.
    pub fn take_surplus(&mut self) -> Option<(Pool, Span)> {
        if let Some(block) = self.blocks.get(self.doomed) {
            let id = core::mem::replace(&mut self.doomed, block.value.next);
            return self.remove_block(id);
        }
        let over = |&pool: &Pool| self.pool(pool).cache.bytes > self.pool(pool).settings.cache_cap;
        let pool = Pool::ALL.into_iter().find(over);
        self.may_have_surplus = pool.is_some();
        self.take_cached(pool?)
    }

    /// The pool's oldest empty block, which the caller must give back to the driver.
    pub fn take_cached(&mut self, pool: Pool) -> Option<(Pool, Span)> {
        loop {
            let cache = &mut self.pools[pool as usize].cache;
            let id = cache.oldest;
            let block = self.blocks.value_mut(id)?;
            (block.listed, cache.oldest) = (false, block.next);
            if cache.oldest == Id::NONE {
                cache.newest = Id::NONE;
            }
            if block.tenants == 0 {
                return self.remove_block(id);
            }
        }
    }

    fn remove_block(&mut self, id: Id) -> Option<(Pool, Span)> {
        let block = &self.blocks.get(id)?.value;
        let first = block.landmarks.lowest[0];
        if !block.direct {
            while let Some(slab) = self.first_slab_from(first) {
                self.dissolve_slab(slab)?;
            }
            self.unbin(first)?;
        }
        self.segments.remove(first)?;
        let block = self.blocks.remove(id)?;
        let pool = self.pool_mut(block.value.pool);
        pool.cache.bytes -= block.span.len();
        pool.counters.shrank(block.span.len());
        Some((block.value.pool, block.span))
    }

    fn first_slab_from(&self, mut id: Id) -> Option<Id> {
        loop {
            match self.segments.get(id)? {
                Segment { used: Use::Slab(slab), .. } => return Some(*slab),
                segment => id = segment.above,
            }
        }
    }

    /// Teardown: any block, whatever lives in it. Call it until it returns `None`, and nothing else
    /// meanwhile; the heap is then empty and keeps its settings.
    pub fn take_any(&mut self) -> Option<(Pool, Span)> {
        if let Some((id, _)) = self.blocks.at_or_above(0) {
            return self.blocks.remove(id).map(|block| (block.value.pool, block.span));
        }
        self.segments.clear();
        self.slabs.clear();
        self.doomed = Id::NONE;
        for pool in &mut self.pools {
            pool.open_slabs = [Id::NONE; slabs::CLASSES];
            pool.bins = [super::Bins::EMPTY; 2];
            pool.cache = Cache::EMPTY;
            pool.counters = super::Counters::ZERO;
        }
        None
    }
}

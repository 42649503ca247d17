//! The allocator for device, pinned host and shared memory.
//!
//! Driver allocations are slow, so the heap gets large *blocks* from the driver and suballocates
//! them. A coalescing O(1) range allocator cuts each block into *segments*. A request of up to 4
//! KiB usually gets a *slot* in a *slab*, which is a segment divided into equal parts. All records
//! are kept on the host, because the host cannot read device memory.
//!
//! In [`Compact`](crate::storage::Compact) storage there are no slabs, and the heap finds a free
//! segment by looking at all of them.
//!
//! The heap never calls the driver. When it needs another block it returns [`Refusal::NeedBlock`],
//! and the caller collects the blocks that should go back with [`Heap::take_surplus`].
//!
//! ```
//! use outboard_core::heap::{Heap, Pool, Refusal, Request};
//! use outboard_core::storage::Compact;
//!
//! let mut heap = Heap::<Compact<32, 4>>::new();
//! let request = Request::new(Pool::Device, 300);
//! assert_eq!(heap.allocate(&request), Err(Refusal::NeedBlock));
//!
//! // A driver would now allocate `block.size()` bytes. Here they are at 0x2000_0000.
//! let block = heap.block_for(&request, false)?;
//! let first = heap.allocate_in(block, 0x2000_0000, &request)?;
//! heap.free(first)?;
//!
//! let second = heap.allocate(&request)?;
//! assert_eq!(second.address(), first.address());
//! assert_eq!(heap.free(first), Err(Refusal::NotAllocated));
//! # Ok::<(), Refusal>(())
//! ```

mod bins;
mod blocks;
mod classes;
#[cfg(feature = "alloc")]
pub(crate) mod guards;
mod handles;
mod hints;
mod kinds;
#[cfg(feature = "alloc")]
pub(crate) mod pieces;
mod pool_states;
mod pools;
mod records;
mod retired;
mod segments;
mod settings;
#[cfg(feature = "alloc")]
mod sharing;
mod slabs;
mod stats;
#[cfg(feature = "alloc")]
mod whole;

pub use blocks::BlockSpec;
pub use handles::Allocation;
pub use pools::Pool;
pub use settings::PoolSettings;
pub use stats::{BucketStats, PoolStats};

use crate::driver::MemoryKind;
use crate::lists::{Array, Empty, Full, Head, Storage};
use crate::ranges::{FewRanges, RangeMap, Span};
use blocks::{Block, Placement};
use classes::CLASSES;
use handles::Serials;
use hints::Recent;
use pool_states::Pools;
use records::{Link, Records, usually};
use segments::{Need, Segment, State};
use slabs::Slab;

/// Who may free an allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Owner {
    /// The program.
    User,
    /// The runtime: mapped data, staging buffers and the like.
    Runtime,
}

/// What to allocate.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Request {
    /// Where from.
    pub pool: Pool,
    /// Bytes; not zero.
    pub size: u64,
    /// A power of two.
    pub align: u64,
    /// Who may free it.
    pub owner: Owner,
    /// Whether it gets a driver allocation to itself, which is not cached afterwards.
    pub own_block: bool,
}

impl Request {
    /// A user's request, aligned to the largest power of two within its size, from 16 to 256 bytes.
    #[inline]
    pub const fn new(pool: Pool, size: u64) -> Self {
        let align = if size >= 256 { 256 } else { 1 << (63 - (size | 16).leading_zeros()) };
        Self { pool, size, align, owner: Owner::User, own_block: false }
    }

    /// The same with this alignment.
    #[inline]
    pub const fn aligned(self, align: u64) -> Self {
        Self { align, ..self }
    }

    /// The same, owned by the runtime.
    #[inline]
    pub const fn for_runtime(self) -> Self {
        Self { owner: Owner::Runtime, ..self }
    }

    /// The same in a block of its own.
    pub const fn in_own_block(self) -> Self {
        Self { own_block: true, ..self }
    }
}

/// A live allocation.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Found {
    /// The handle to free it by.
    pub allocation: Allocation,
    /// The bytes that were asked for.
    pub span: Span,
    /// Where it is from.
    pub pool: Pool,
    /// Who may free it.
    pub owner: Owner,
}

/// Why the heap did nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
// A 32-bit discriminant leaves no padding to copy in a `Result`.
#[repr(u32)]
pub enum Refusal {
    /// Get the block that [`Heap::block_for`] describes, and pass it to [`Heap::allocate_in`].
    NeedBlock,
    /// The size is zero, or overflows.
    BadSize,
    /// The alignment is not a power of two.
    BadAlignment,
    /// There is no room for another record.
    Full,
    /// The address is not in a live allocation: it was freed already, or never ours.
    NotAllocated,
    /// The address is inside an allocation, and not its start.
    Interior,
    /// The allocation is of another kind of memory.
    WrongKind,
    /// The allocation belongs to the runtime, or to the user when the runtime asked.
    WrongOwner,
    /// The heap's storage does not have the pool: see [`Heap::has_pool`].
    NoSuchPool,
}

impl From<Full> for Refusal {
    fn from(Full: Full) -> Self {
        Self::Full
    }
}

/// What is recorded of a live allocation.
#[derive(Clone, Copy)]
struct Details {
    size: u64,
    pool: Pool,
    owner: Owner,
}

/// What the heap records for one pool.
// The most used fields come first, where instructions with short offsets reach them.
#[repr(C)]
struct PoolState<S: Storage> {
    /// All zeros until the pool is first configured. No request is pooled until then, so each takes
    /// the slow path, which sets the defaults.
    settings: PoolSettings,
    /// The bits that isolation sets in the offset of a small request's last byte. If the unit is
    /// too large for slabs, they are all set, so that no request counts as small.
    isolation_mask: S::Extra<u64>,
    /// Bytes in blocks that hold no allocation.
    cached: u64,
    /// The most that `cached` may be at present.
    #[cfg(feature = "alloc")]
    cache_limit: u64,
    retired: retired::Retired,
    #[cfg(feature = "alloc")]
    whole: whole::Whole,
    empty_blocks: [blocks::EmptyBlocks; 2],
    free_lists: S::Extra<pool_states::FreeLists>,
    counters: stats::Counters<S>,
    #[cfg(feature = "alloc")]
    budget: sharing::CacheBudget,
}

/// The allocator for one device.
// The small fields come first, where instructions with short offsets reach them.
#[repr(C)]
pub struct Heap<S: Storage> {
    /// False only if [`Heap::take_surplus`] has nothing to give.
    may_have_surplus: bool,
    serials: Serials,
    last_freed: Link,
    /// The list of empty blocks that are out of use, and wait to go back to the driver.
    evicted: Head,
    pools: Pools<S>,
    slabs: Records<S::Slabs<Slab>>,
    recent: S::Extra<Recent>,
    blocks: FewRanges<Block<S>, S>,
    segments: Records<S::Many<Segment>>,
    #[cfg(feature = "alloc")]
    guards: guards::Guards,
}

impl<S: Storage> Default for Heap<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Heap<S> {
    /// An empty heap with [`PoolSettings::DEFAULT`] for every pool. In fixed storage, and without
    /// the `alloc` feature, it is all zeros.
    pub const fn new() -> Self {
        Self {
            pools: Pools::EMPTY,
            blocks: RangeMap::new(),
            segments: Records::new(),
            slabs: Records::new(),
            recent: Empty::EMPTY,
            serials: Serials::NEW,
            last_freed: Link::NONE,
            evicted: Head::NONE,
            may_have_surplus: false,
            #[cfg(feature = "alloc")]
            guards: guards::Guards::new(),
        }
    }

    /// Whether the storage has this pool. A request to any other is refused.
    #[inline]
    pub const fn has_pool(pool: Pool) -> bool {
        (pool as usize) < S::POOLS
    }

    /// The pools that the storage has.
    #[inline]
    pub fn pools() -> impl Iterator<Item = Pool> {
        Pool::VARIANTS.iter().take(S::POOLS).copied()
    }

    /// How many blocks, segments and slabs there are: what fixed storage must have room for.
    pub fn counts(&self) -> (usize, usize, usize) {
        (self.blocks.len(), self.segments.len(), self.slabs.len())
    }

    /// The most bytes that the pool may cache at present.
    #[inline]
    pub(crate) fn cache_limit(&self, pool: Pool) -> u64 {
        let state = usually(self.pools.get(pool).filter(|state| state.is_configured()));
        state.map_or(PoolSettings::DEFAULT.cache_cap, PoolState::cache_limit)
    }

    /// Allocates from the blocks that the heap has.
    #[inline]
    pub fn allocate(&mut self, request: &Request) -> Result<Allocation, Refusal> {
        self.allocate_fast(request).map_or_else(|| self.allocate_slow(*request, true), Ok)
    }

    /// The fast path: serves a request from an open slab, or from the first segment that it tries.
    /// Compact storage has no fast path.
    #[cfg_attr(feature = "alloc", inline(always))]
    pub(crate) fn allocate_fast(&mut self, request: &Request) -> Option<Allocation> {
        let &Request { pool, size, align, owner, .. } = request;
        let state = self.pools.get(pool).filter(|_| !S::IS_COMPACT)?;
        usually(state.settings.pools(request).then_some(()))?;
        usually(match state.slab_class(request) {
            Some(class) => self.take_slot(pool, class, size, owner),
            None => self.take_likely_segment(pool, size, align, owner),
        })
    }

    /// Like [`Heap::allocate`]. `is_short` says that the driver has no block to give. In fixed
    /// storage, where a slab can be a large part of the memory, a small request then gets a segment
    /// if there is no room for a slab.
    #[inline]
    pub(crate) fn allocate_with_fallback(
        &mut self,
        request: &Request,
        is_short: bool,
    ) -> Result<Allocation, Refusal> {
        match self.allocate(request) {
            Err(_) if is_short && S::FEW.is_some() && !S::IS_COMPACT => {
                self.allocate_slow(*request, false)
            }
            served => served,
        }
    }

    #[cold]
    fn allocate_slow(&mut self, request: Request, in_slab: bool) -> Result<Allocation, Refusal> {
        self.prepare(request.pool)?;
        loop {
            let placement = if in_slab { self.placement(&request) } else { Placement::Segment };
            let (need, bucket) = self.need(&request, placement)?;
            self.merge_last_freed();
            // The fast path has already tried every whole block that could serve this.
            #[cfg(feature = "alloc")]
            if need.kind == kinds::BlockKind::WHOLE {
                return Err(Refusal::NeedBlock);
            }
            let is_pooled = self.pools[request.pool].settings.pools(&request);
            let refusal = match self.find_free(&need).filter(|_| is_pooled) {
                None => Refusal::NeedBlock,
                Some(source) => {
                    let splits = self.segments.get(source).and_then(|it| it.splits_for(&need));
                    if self.reserve(splits.unwrap_or(0), bucket).is_ok() {
                        return self.serve(source, &need, bucket, &request).ok_or(Refusal::Full);
                    }
                    Refusal::Full
                }
            };
            if !self.remove_empty_slab() {
                return Err(refusal);
            }
        }
    }

    fn reserve(&mut self, segments: u32, bucket: usize) -> Result<(), Full> {
        self.segments.reserve(segments)?;
        if Self::is_slab_bucket(bucket) { self.slabs.reserve(1) } else { Ok(()) }
    }

    #[inline]
    fn is_slab_bucket(bucket: usize) -> bool {
        !S::IS_COMPACT && bucket < CLASSES
    }

    /// Serves a request from the free segment `source`, which `need` fits in. The caller has
    /// reserved the records.
    fn serve(
        &mut self,
        source: Link,
        need: &Need,
        bucket: usize,
        request: &Request,
    ) -> Option<Allocation> {
        let aligned = self.skip_padding(source, need)?;
        self.split(aligned, need.size)?;
        if !Self::is_slab_bucket(bucket) {
            return self.mark_live(aligned, request.size, request.owner);
        }
        self.start_slab(aligned, bucket)?;
        self.take_slot(request.pool, bucket, request.size, request.owner)
    }

    /// Frees an allocation that no queue uses.
    #[inline]
    pub fn free(&mut self, allocation: Allocation) -> Result<(), Refusal> {
        self.release(allocation, false)
    }

    // A hosted program gets one copy of this for `free` and one for `reclaim`, with no test of
    // `retiring` in either. Firmware gets one for both.
    #[cfg_attr(feature = "alloc", inline(always))]
    fn release(&mut self, allocation: Allocation, retiring: bool) -> Result<(), Refusal> {
        let released = match Self::is_segment(allocation) {
            true => self.free_segment(allocation, retiring),
            false => self.free_slot(allocation, retiring),
        };
        #[cfg(feature = "alloc")]
        let released = released.or_else(|| self.guards.quarantine(allocation, retiring));
        released.ok_or(Refusal::NotAllocated)
    }

    /// Whether to look for the handle's record among the segments. Otherwise it is a slab.
    #[inline]
    fn is_segment(allocation: Allocation) -> bool {
        S::IS_COMPACT || allocation.is_segment()
    }

    /// Puts the allocation in a small cache, so that freeing it by address soon needs no search.
    #[inline]
    pub(crate) fn remember(&mut self, allocation: Allocation) {
        if let Some(recent) = self.recent.optional_mut() {
            recent.note(allocation);
        }
    }

    /// A quicker [`Heap::claim`] for the user's allocations. Returns the handle, pool and size.
    #[inline]
    pub(crate) fn recall(&self, address: u64, kind: MemoryKind) -> Option<(Allocation, Pool, u64)> {
        let live = |allocation| Some((allocation, self.details(allocation)?));
        let recent = self.recent.optional().and_then(|recent| recent.at(address)).and_then(live);
        let found = if recent.is_some() { recent } else { self.search(address) };
        #[cfg(feature = "alloc")]
        let found = found.or_else(|| self.guards.recall(address));
        let (allocation, Details { size, pool, owner }) = usually(found)?;
        let is_right = allocation.address == address && owner == Owner::User && pool.kind() == kind;
        usually(is_right.then_some((allocation, pool, size)))
    }

    /// The live allocation that holds `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<Found> {
        let found = self.find_unguarded(address);
        #[cfg(feature = "alloc")]
        let found = found.or_else(|| self.guards.find(address));
        found
    }

    #[inline(never)]
    fn find_unguarded(&self, address: u64) -> Option<Found> {
        let (allocation, Details { size, pool, owner }) = self.search(address)?;
        let span = Span::between(allocation.address, allocation.address + size);
        span.holds(address).then_some(Found { allocation, span, pool, owner })
    }

    #[cfg(not(feature = "alloc"))]
    #[inline]
    pub(crate) fn is_guarding(&self) -> bool {
        false
    }

    /// The first live allocation that holds `address` or lies above it.
    pub fn find_from(&self, address: u64) -> Option<Found> {
        let found = self.find_unguarded_from(address).into_iter();
        #[cfg(feature = "alloc")]
        let found = found.chain(self.guards.find_from(address));
        found.min_by_key(|found| found.span.start())
    }

    fn find_unguarded_from(&self, mut address: u64) -> Option<Found> {
        loop {
            let (_, block) = self.blocks.at_or_above(address)?;
            // A block of one allocation may start with padding.
            let first = self.segments.get(block.value.first).map_or(0, |first| first.address);
            address = address.max(block.span.start()).max(first);
            if let Some(found) = self.find_unguarded(address) {
                return Some(found);
            }
            address = match self.segment_at(address) {
                Some((_, segment)) => {
                    let slab = (segment.state == State::Slab).then(|| self.slabs.get(segment.next));
                    let slot = slab.flatten().and_then(|slab| slab.live_above(address));
                    slot.unwrap_or(segment.address + segment.size)
                }
                None => block.span.end(),
            };
        }
    }

    /// The live allocation whose slot or segment contains `address`.
    #[cfg_attr(feature = "alloc", inline(always))]
    fn search(&self, address: u64) -> Option<(Allocation, Details)> {
        let (record, segment) = self.segment_at(address)?;
        let &Segment { state, next, requested: size, pool, .. } = segment;
        match state {
            State::Slab if !S::IS_COMPACT => self.slabs.get(next)?.live_at(next, address),
            State::Live(owner) => {
                let allocation = Allocation::new(segment.address, record, segment.tag())?;
                Some((allocation, Details { size, pool, owner }))
            }
            _ => None,
        }
    }

    /// The allocation that `owner` may free as `kind` by this address.
    #[inline]
    pub fn claim(&self, address: u64, kind: MemoryKind, owner: Owner) -> Result<Found, Refusal> {
        match self.find(address) {
            None => Err(Refusal::NotAllocated),
            Some(found) if found.span.start() != address => Err(Refusal::Interior),
            Some(found) if found.pool.kind() != kind => Err(Refusal::WrongKind),
            Some(found) if found.owner != owner => Err(Refusal::WrongOwner),
            Some(found) => Ok(found),
        }
    }

    /// The start of the block that holds `address`.
    #[inline]
    pub(crate) fn block_start(&self, address: u64) -> Option<u64> {
        self.blocks.at(address).map(|(_, block)| block.span.start())
    }

    /// Whether `address` is in one of the heap's blocks, allocated or not.
    pub fn manages(&self, address: u64) -> bool {
        self.blocks.at(address).is_some()
    }

    #[inline]
    fn details(&self, allocation: Allocation) -> Option<Details> {
        if !Self::is_segment(allocation) {
            return self.slabs.get(allocation.record())?.details(allocation);
        }
        let segment = self.segments.get(allocation.record())?;
        match *segment {
            Segment { state: State::Live(owner), requested: size, pool, .. }
                if segment.matches(allocation) =>
            {
                Some(Details { size, pool, owner })
            }
            _ => None,
        }
    }
}

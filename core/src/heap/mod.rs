//! The allocator for device, pinned host and shared memory.
//!
//! Driver allocations are slow, so the heap gets large *blocks* from the driver and suballocates
//! them. A coalescing O(1) range allocator cuts each block into *segments*. A request of up to 4
//! KiB usually gets a *slot* in a *slab*, which is a segment divided into equal parts. All records
//! are kept on the host, because the host cannot read device memory.
//!
//! The heap never calls the driver. When it needs another block it returns [`Refusal::NeedBlock`],
//! and the caller collects the blocks that should go back with [`Heap::take_surplus`].

mod bins;
mod blocks;
mod classes;
#[cfg(feature = "alloc")]
pub(crate) mod guards;
mod hints;
mod records;
mod retired;
mod segments;
mod settings;
#[cfg(feature = "alloc")]
mod sharing;
mod slabs;
mod sorts;
mod stats;
#[cfg(feature = "alloc")]
mod whole;

pub use blocks::BlockSpec;
pub use settings::PoolSettings;
pub use stats::{BucketStats, PoolStats};

use crate::driver::MemoryKind;
use crate::lists::{Full, Id, Storage};
use crate::ranges::{FewRanges, RangeMap, Span};
use bins::Bins;
use blocks::{Block, Line};
use classes::CLASSES;
use core::num::NonZeroU64;
use hints::Recent;
use records::{Link, Records, usually};
use retired::Retired;
use segments::{Need, Segment, State};
use slabs::Slab;
use sorts::{BINNED, Sort};
use stats::Counters;

/// A part of the heap with blocks, settings and statistics of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    /// Device memory.
    Device,
    /// Page-locked host memory.
    Host,
    /// Shared memory.
    Shared,
    /// Device memory that is needed for one operation. It has blocks of its own, so that it never
    /// keeps a block of long-lived data from going back to the driver.
    Scratch,
    /// Device memory that the executor hands out zeroed.
    Zeroed,
}

impl Pool {
    /// Every pool.
    pub const ALL: [Self; 5] =
        [Self::Device, Self::Host, Self::Shared, Self::Scratch, Self::Zeroed];

    /// The pool from which a program gets this kind of memory.
    pub const fn of(kind: MemoryKind) -> Self {
        match kind {
            MemoryKind::Device => Self::Device,
            MemoryKind::Host => Self::Host,
            MemoryKind::Shared => Self::Shared,
        }
    }

    /// The kind of memory in this pool.
    pub const fn kind(self) -> MemoryKind {
        match self {
            Self::Host => MemoryKind::Host,
            Self::Shared => MemoryKind::Shared,
            Self::Device | Self::Scratch | Self::Zeroed => MemoryKind::Device,
        }
    }
}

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

/// An allocation, and where its record is. Freeing by this needs no search.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Allocation {
    address: u64,
    /// The record's index in the high half, and the slot in the low half. Packed into one word,
    /// they let a handle be passed in two registers.
    place: NonZeroU64,
}

/// The slot of an allocation whose record is a segment, and not a slab.
const WHOLE_SEGMENT: u32 = u32::MAX;

impl Allocation {
    #[inline]
    fn new(address: u64, record: Link, slot: u32) -> Option<Self> {
        let place = NonZeroU64::new(u64::from(record.0) << 32 | u64::from(slot));
        Some(Self { address, place: usually(place)? })
    }

    /// Its first byte.
    #[inline]
    pub const fn address(&self) -> u64 {
        self.address
    }

    #[inline]
    fn record(self) -> Link {
        Link((self.place.get() >> 32) as u32)
    }

    #[inline]
    fn slot(self) -> u32 {
        self.place.get() as u32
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
}

impl From<Full> for Refusal {
    fn from(Full: Full) -> Self {
        Self::Full
    }
}

/// What is recorded of a live allocation.
#[derive(Clone, Copy)]
struct Tenant {
    size: u64,
    pool: Pool,
    owner: Owner,
}

// The most used fields come first, where instructions with short offsets reach them.
#[repr(C)]
struct PoolState {
    settings: PoolSettings,
    /// Bytes in blocks that hold no allocation.
    cached: u64,
    /// The most that `cached` may be at present.
    cache_limit: u64,
    retired: Retired,
    #[cfg(feature = "alloc")]
    whole: whole::Whole,
    /// Slabs with a free slot, by size class. The length is a power of two so that masking the
    /// index replaces a bounds check.
    open_slabs: [Link; CLASSES.next_power_of_two()],
    /// Free segments and empty blocks, of each sort.
    bins: [Bins; BINNED],
    lines: [Line; 2],
    counters: Counters,
    #[cfg(feature = "alloc")]
    allowance: sharing::Allowance,
}

impl PoolState {
    const fn new(settings: PoolSettings) -> Self {
        Self {
            settings,
            cached: 0,
            cache_limit: settings.cache_cap,
            retired: Retired::NONE,
            open_slabs: [Link::NONE; _],
            bins: Bins::EMPTY,
            lines: [Line::EMPTY; 2],
            counters: Counters::ZERO,
            #[cfg(feature = "alloc")]
            whole: whole::Whole::OFF,
            #[cfg(feature = "alloc")]
            allowance: sharing::Allowance::NONE,
        }
    }

    fn set_limit(&mut self) {
        self.cache_limit = self.settings.cache_cap;
        #[cfg(feature = "alloc")]
        {
            self.cache_limit = self.allowance.limit(self.cache_limit);
        }
    }

    /// Resets the pool field by field, so that firmware need not store a constant empty pool to
    /// copy.
    fn clear(&mut self) {
        self.bins.iter_mut().for_each(Bins::clear);
        (self.cached, self.retired, self.lines) = (0, Retired::NONE, [Line::EMPTY; 2]);
        self.open_slabs = [Link::NONE; _];
        self.counters = Counters::ZERO;
        #[cfg(feature = "alloc")]
        {
            self.whole.slack = 0;
        }
    }

    #[inline]
    fn open_slab(&mut self, class: usize) -> &mut Link {
        &mut self.open_slabs[class % CLASSES.next_power_of_two()]
    }

    #[inline]
    fn bins(&mut self, sort: Sort) -> &mut Bins {
        &mut self.bins[usize::from(sort.0) % BINNED]
    }
}

/// The allocator for one device.
pub struct Heap<S: Storage> {
    pools: [PoolState; Pool::ALL.len()],
    blocks: FewRanges<Block, S>,
    segments: Records<S::Many<Segment>>,
    slabs: Records<S::Few<Slab>>,
    recent: Recent,
    parked: Link,
    /// The head of the list of empty blocks that are out of use, and wait to go back to the driver.
    doomed: Id,
    /// False only if [`Heap::take_surplus`] has nothing to give.
    may_have_surplus: bool,
    #[cfg(feature = "alloc")]
    guards: guards::Guards,
}

impl<S: Storage> Default for Heap<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Heap<S> {
    /// An empty heap with [`PoolSettings::DEFAULT`] for every pool.
    pub const fn new() -> Self {
        Self {
            pools: [const { PoolState::new(PoolSettings::DEFAULT) }; _],
            blocks: RangeMap::new(),
            segments: Records::new(),
            slabs: Records::new(),
            recent: Recent::EMPTY,
            parked: Link::NONE,
            doomed: Id::NONE,
            may_have_surplus: false,
            #[cfg(feature = "alloc")]
            guards: guards::Guards::new(),
        }
    }

    #[inline]
    fn pool(&self, pool: Pool) -> &PoolState {
        &self.pools[pool as usize]
    }

    #[inline]
    fn pool_mut(&mut self, pool: Pool) -> &mut PoolState {
        &mut self.pools[pool as usize]
    }

    /// How many blocks, segments and slabs there are: what fixed storage must have room for.
    pub fn counts(&self) -> (usize, usize, usize) {
        (self.blocks.len(), self.segments.len(), self.slabs.len())
    }

    /// A pool's settings.
    pub fn settings(&self, pool: Pool) -> PoolSettings {
        self.pool(pool).settings
    }

    /// Changes a pool's settings. Live allocations stay where they are.
    pub fn configure(&mut self, pool: Pool, settings: PoolSettings) {
        let pool = self.pool_mut(pool);
        pool.settings = settings.normalised();
        pool.set_limit();
        self.may_have_surplus = true;
    }

    /// The most bytes that the pool may cache at present.
    #[inline]
    pub(crate) fn cache_limit(&self, pool: Pool) -> u64 {
        self.pool(pool).cache_limit
    }

    /// Allocates from the blocks that the heap has.
    #[inline]
    pub fn allocate(&mut self, request: &Request) -> Result<Allocation, Refusal> {
        self.allocate_at_hand(request).map_or_else(|| self.allocate_with_effort(*request), Ok)
    }

    /// The fast path: serves a request from an open slab, or from the first segment that it tries.
    #[inline]
    pub(crate) fn allocate_at_hand(&mut self, request: &Request) -> Option<Allocation> {
        let &Request { pool, size, align, owner, .. } = request;
        let settings = &self.pool(pool).settings;
        usually(settings.pools(request).then_some(()))?;
        usually(match settings.slab_class(request) {
            Some(class) => self.take_slot(pool, class, size, owner),
            None => self.take_likely_segment(pool, size, align, owner),
        })
    }

    #[cold]
    fn allocate_with_effort(&mut self, request: Request) -> Result<Allocation, Refusal> {
        let (need, bucket) = self.need(&request, false)?;
        self.unpark();
        // The fast path has already tried every whole block that could serve this.
        #[cfg(feature = "alloc")]
        if need.sort == Sort::WHOLE {
            return Err(Refusal::NeedBlock);
        }
        let pool = &mut self.pools[request.pool as usize];
        let source = pool.bins(need.sort).search(&self.segments, &need);
        let source = source.filter(|_| pool.settings.pools(&request)).ok_or(Refusal::NeedBlock)?;
        self.reserve(2, bucket)?;
        self.serve(source, &need, bucket, &request).ok_or(Refusal::Full)
    }

    fn reserve(&mut self, segments: u32, bucket: usize) -> Result<(), Full> {
        self.segments.reserve(segments).and(self.slabs.reserve((bucket < CLASSES).into()))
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
        self.carve(aligned, need.size)?;
        if bucket >= CLASSES {
            return self.settle(aligned, request.size, request.owner);
        }
        self.start_slab(aligned, bucket)?;
        self.take_slot(request.pool, bucket, request.size, request.owner)
    }

    /// Frees an allocation that no queue uses.
    #[inline]
    pub fn free(&mut self, allocation: Allocation) -> Result<(), Refusal> {
        self.release(allocation, false)
    }

    #[inline]
    fn release(&mut self, allocation: Allocation, retiring: bool) -> Result<(), Refusal> {
        let released = match allocation.slot() {
            WHOLE_SEGMENT => self.free_segment(allocation, retiring),
            _ => self.free_slot(allocation, retiring),
        };
        #[cfg(feature = "alloc")]
        let released = released.or_else(|| self.guards.quarantine(allocation, retiring));
        released.ok_or(Refusal::NotAllocated)
    }

    /// Puts the allocation in a small cache, so that freeing it by address soon needs no search.
    #[inline]
    pub(crate) fn remember(&mut self, allocation: Allocation) {
        self.recent.note(allocation);
    }

    /// A quicker [`Heap::claim`] for the user's allocations. Returns the handle, pool and size.
    #[inline]
    pub(crate) fn recall(&self, address: u64, kind: MemoryKind) -> Option<(Allocation, Pool, u64)> {
        let live = |allocation| Some((allocation, self.tenant(allocation)?));
        let recent = self.recent.at(address).and_then(live);
        let found = recent.or_else(|| live(self.search(address)?));
        #[cfg(feature = "alloc")]
        let found = found.or_else(|| self.guards.recall(address));
        let (allocation, Tenant { size, pool, owner }) = usually(found)?;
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

    #[inline]
    fn find_unguarded(&self, address: u64) -> Option<Found> {
        let allocation = self.search(address)?;
        let Tenant { size, pool, owner } = self.tenant(allocation)?;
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

    /// The handle of the slot or segment that contains `address`, whether or not it is live.
    #[inline(never)]
    fn search(&self, address: u64) -> Option<Allocation> {
        match self.segment_at(address)? {
            (_, &Segment { state: State::Slab, next, .. }) => {
                self.slabs.get(next)?.slot_at(next, address)
            }
            (record, segment) => Allocation::new(segment.address, record, WHOLE_SEGMENT),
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
    fn tenant(&self, allocation: Allocation) -> Option<Tenant> {
        if allocation.slot() != WHOLE_SEGMENT {
            return self.slabs.get(allocation.record())?.tenant(allocation);
        }
        match *self.segments.get(allocation.record())? {
            Segment { state: State::Live(owner), address, requested: size, pool, .. }
                if address == allocation.address =>
            {
                Some(Tenant { size, pool, owner })
            }
            _ => None,
        }
    }
}

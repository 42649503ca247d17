//! The device-memory allocator.
//!
//! Blocks from the driver are cut into segments by a coalescing O(1) range allocator, and small
//! sizes are slots of slabs that are segments themselves. All records are kept here, because the
//! memory itself cannot be read. The heap calls no driver: it answers [`Refusal::NeedBlock`], and
//! hands back blocks through [`Heap::take_surplus`].

mod blocks;
mod segments;
mod settings;
mod slabs;
mod stats;

pub use blocks::BlockSpec;
pub use settings::PoolSettings;
pub use stats::{BucketStats, PoolStats};

use crate::driver::MemoryKind;
use crate::ranges::{FewRanges, RangeMap, Span};
use crate::storage::{Arena, FewArena, Full, Id, ManyArena, Storage};
use blocks::{Block, Cache};
use segments::{Bins, Segment, Use};
use slabs::{CLASSES, Slab};
use stats::Counters;

/// A part of the heap with blocks, settings and statistics of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pool {
    /// Device memory.
    Device,
    /// Page-locked host memory.
    Host,
    /// Shared memory.
    Shared,
    /// Device memory that is needed for one operation, kept apart so that it pins no block of
    /// long-lived data.
    Scratch,
    /// Device memory that the executor hands out zeroed.
    Zeroed,
}

impl Pool {
    /// Every pool.
    pub const ALL: [Self; 5] =
        [Self::Device, Self::Host, Self::Shared, Self::Scratch, Self::Zeroed];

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
    /// A user's request, aligned as its size could need: at least to 16 bytes and at most to 256.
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
    /// A slab, or a segment if `slot` is [`WHOLE_SEGMENT`].
    record: Id,
    slot: u32,
}

const WHOLE_SEGMENT: u32 = u32::MAX;

impl Allocation {
    /// Its first byte.
    #[inline]
    pub const fn address(&self) -> u64 {
        self.address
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

/// What is recorded of one allocation.
#[derive(Clone, Copy)]
struct Tenant {
    size: u64,
    owner: Owner,
    /// Freed by its owner, but still in use by a queue.
    retiring: bool,
}

struct PoolState {
    settings: PoolSettings,
    /// Slabs with a free slot, by size class.
    open_slabs: [Id; CLASSES],
    /// Free segments of blocks that many share, and of blocks made for one large request.
    bins: [Bins; 2],
    cache: Cache,
    counters: Counters,
}

/// The allocator for one device.
pub struct Heap<S: Storage> {
    pools: [PoolState; Pool::ALL.len()],
    blocks: FewRanges<Block, S>,
    segments: ManyArena<Segment, S>,
    slabs: FewArena<Slab, S>,
    /// Empty blocks that are not to be cached.
    doomed: Id,
    /// False only if [`Heap::take_surplus`] has nothing to give.
    may_have_surplus: bool,
}

impl<S: Storage> Default for Heap<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Heap<S> {
    /// An empty heap with [`PoolSettings::DEFAULT`] for every pool.
    pub const fn new() -> Self {
        const POOL: PoolState = PoolState {
            settings: PoolSettings::DEFAULT,
            open_slabs: [Id::NONE; CLASSES],
            bins: [Bins::EMPTY; 2],
            cache: Cache::EMPTY,
            counters: Counters::ZERO,
        };
        Self {
            pools: [POOL; Pool::ALL.len()],
            blocks: RangeMap::new(),
            segments: Arena::new(),
            slabs: Arena::new(),
            doomed: Id::NONE,
            may_have_surplus: false,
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
        self.pool_mut(pool).settings = settings.normalised();
        self.may_have_surplus = true;
    }

    /// Allocates from the blocks that the heap has.
    #[inline]
    pub fn allocate(&mut self, request: &Request) -> Result<Allocation, Refusal> {
        let settings = &self.pool(request.pool).settings;
        match settings.slab_class(request) {
            Some(class) => self.allocate_slot(request, class),
            None => self.allocate_segment(request),
        }
    }

    /// Frees an allocation that no queue uses.
    #[inline]
    pub fn free(&mut self, allocation: Allocation) -> Result<(), Refusal> {
        self.release(allocation, false)
    }

    /// Marks an allocation as freed, but keeps its memory from reuse until [`Heap::reclaim`].
    pub fn retire(&mut self, allocation: Allocation) -> Result<(), Refusal> {
        let (_, tenant) = self.tenant(allocation).ok_or(Refusal::NotAllocated)?;
        if tenant.retiring {
            return Err(Refusal::NotAllocated);
        }
        self.set_tenant(allocation, Tenant { retiring: true, ..tenant })
            .ok_or(Refusal::NotAllocated)
    }

    /// Makes the memory of a retired allocation available again.
    pub fn reclaim(&mut self, allocation: Allocation) -> Result<(), Refusal> {
        self.release(allocation, true)
    }

    #[inline]
    fn release(&mut self, allocation: Allocation, retiring: bool) -> Result<(), Refusal> {
        let released = match allocation.slot {
            WHOLE_SEGMENT => self.free_segment(allocation, retiring),
            _ => self.free_slot(allocation, retiring),
        };
        released.ok_or(Refusal::NotAllocated)
    }

    /// The live allocation that holds `address`.
    #[inline]
    pub fn find(&self, address: u64) -> Option<Found> {
        let (id, segment) = self.segment_at(address)?;
        let allocation = match segment.used {
            Use::Slab(slab) => self.slabs.get(slab)?.slot_at(slab, address),
            _ => Allocation { address: segment.address, record: id, slot: WHOLE_SEGMENT },
        };
        let (pool, tenant) = self.tenant(allocation)?;
        let span = Span::new(allocation.address, tenant.size)?;
        (span.holds(address) && !tenant.retiring).then_some(Found {
            allocation,
            span,
            pool,
            owner: tenant.owner,
        })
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
    fn tenant(&self, allocation: Allocation) -> Option<(Pool, Tenant)> {
        if allocation.slot != WHOLE_SEGMENT {
            let slab = self.slabs.get(allocation.record)?;
            return Some((slab.pool, slab.tenant(allocation)?));
        }
        let segment = self.segments.get(allocation.record)?;
        match segment.used {
            Use::Whole(tenant) if segment.address == allocation.address => {
                Some((segment.pool, tenant))
            }
            _ => None,
        }
    }

    fn set_tenant(&mut self, allocation: Allocation, tenant: Tenant) -> Option<()> {
        match allocation.slot {
            WHOLE_SEGMENT => self.segments.get_mut(allocation.record)?.used = Use::Whole(tenant),
            slot => self.slabs.get_mut(allocation.record)?.set_tenant(slot, tenant),
        }
        Some(())
    }
}

//! The range allocator: blocks are tiled by segments, and free ones are kept in two-level bins.
//!
//! No two free segments are neighbours, and none spans two blocks.

use super::stats::{DIRECT_BUCKET, LARGE_BUCKET};
use super::{Allocation, Heap, Pool, Refusal, Request, Tenant, WHOLE_SEGMENT};
use crate::storage::{Id, Storage};

/// Pooled segments are multiples of this.
pub(super) const GRANULE: u64 = 256;
const LEVELS: usize = 32;
const STEPS: usize = 8;

#[derive(Clone, Copy)]
pub(super) enum Use {
    /// With its neighbours in its bin.
    Free {
        previous: Id,
        next: Id,
    },
    Whole(Tenant),
    Slab(Id),
}

const UNBINNED: Use = Use::Free { previous: Id::NONE, next: Id::NONE };

#[derive(Clone, Copy)]
pub(super) struct Segment {
    pub(super) address: u64,
    pub(super) size: u64,
    pub(super) used: Use,
    pub(super) block: Id,
    /// The segments at the next lower and higher address in the block.
    pub(super) below: Id,
    pub(super) above: Id,
    pub(super) pool: Pool,
    large: bool,
}

impl Segment {
    pub(super) fn whole_block(address: u64, size: u64, block: Id, need: &Need) -> Self {
        let (pool, large) = (need.pool, need.large);
        Self { address, size, used: UNBINNED, block, below: Id::NONE, above: Id::NONE, pool, large }
    }

    fn is_free(&self) -> bool {
        matches!(self.used, Use::Free { .. })
    }

    /// The bytes to skip so that `need` is aligned, if it then fits.
    #[inline]
    pub(super) fn padding_for(&self, need: &Need) -> Option<u64> {
        let padding = self.address.wrapping_neg() & (need.align - 1);
        (self.size.checked_sub(padding)? >= need.size).then_some(padding)
    }
}

/// A segment to find.
#[derive(Clone, Copy)]
pub(super) struct Need {
    pub(super) pool: Pool,
    pub(super) size: u64,
    pub(super) align: u64,
    /// Large requests have blocks of their own sort, so that nothing small pins a huge block.
    pub(super) large: bool,
}

impl Need {
    #[inline]
    pub(super) fn new(pool: Pool, size: u64, align: u64, large: bool) -> Self {
        Self { pool, size: (size + GRANULE - 1) & !(GRANULE - 1), align, large }
    }
}

/// Lists of free segments by size: `STEPS` for each doubling.
#[derive(Clone, Copy)]
pub(super) struct Bins {
    levels: u32,
    steps: [u8; LEVELS],
    heads: [Id; LEVELS * STEPS],
}

impl Bins {
    pub(super) const EMPTY: Self =
        Self { levels: 0, steps: [0; LEVELS], heads: [Id::NONE; LEVELS * STEPS] };

    #[inline]
    fn of(size: u64) -> usize {
        let granules = size / GRANULE;
        let shift = 60 - (granules | STEPS as u64).leading_zeros();
        ((granules >> shift) as usize + STEPS * shift as usize).min(LEVELS * STEPS - 1)
    }

    #[inline]
    fn head(&self, bin: usize) -> Id {
        self.heads[bin % (LEVELS * STEPS)]
    }

    #[inline]
    fn set_head(&mut self, bin: usize, head: Id) {
        self.heads[bin % (LEVELS * STEPS)] = head;
        let (level, step) = (bin / STEPS % LEVELS, 1 << (bin % STEPS));
        if head != Id::NONE {
            self.steps[level] |= step;
            self.levels |= 1 << level;
        } else {
            self.steps[level] &= !step;
            self.levels &= !(u32::from(self.steps[level] == 0) << level);
        }
    }

    /// The head of the first bin above `bin` that is not empty.
    #[inline]
    fn head_above(&self, bin: usize) -> Id {
        let mut level = bin / STEPS % LEVELS;
        let mut steps = self.steps[level] & (0xfe << (bin % STEPS));
        if steps == 0 {
            let levels = self.levels & (!1 << level);
            if levels == 0 {
                return Id::NONE;
            }
            level = levels.trailing_zeros() as usize;
            steps = self.steps[level % LEVELS];
        }
        self.head(level * STEPS + steps.trailing_zeros() as usize)
    }
}

impl<S: Storage> Heap<S> {
    /// Validates a request that no slab serves.
    #[inline]
    pub(super) fn segment_need(&self, request: &Request) -> Result<Need, Refusal> {
        // Far beyond any device, and low enough that no sum of sizes and alignments overflows.
        const IMPOSSIBLE: u64 = 1 << 60;
        if !request.align.is_power_of_two() {
            return Err(Refusal::BadAlignment);
        }
        if request.size == 0 || request.size >= IMPOSSIBLE || request.align >= IMPOSSIBLE {
            return Err(Refusal::BadSize);
        }
        let settings = &self.pool(request.pool).settings;
        let size = (request.size + settings.isolation - 1) & !(settings.isolation - 1);
        let align = request.align.max(settings.isolation);
        Ok(Need::new(request.pool, size, align, size.max(align) > settings.block_capacity / 2))
    }

    #[inline]
    pub(super) fn allocate_segment(&mut self, request: &Request) -> Result<Allocation, Refusal> {
        let need = self.segment_need(request)?;
        if !self.pool(request.pool).settings.pools(request) {
            return Err(Refusal::NeedBlock);
        }
        let source = self.find_free(&need).ok_or(Refusal::NeedBlock)?;
        self.segments.reserve(2)?;
        let segment = self.carve(source, &need).ok_or(Refusal::Full)?;
        self.settle(segment, request, LARGE_BUCKET).ok_or(Refusal::Full)
    }

    /// Gives a carved segment to its tenant.
    #[inline]
    pub(super) fn settle(
        &mut self,
        id: Id,
        request: &Request,
        bucket: usize,
    ) -> Option<Allocation> {
        let segment = self.segments.get_mut(id)?;
        segment.used =
            Use::Whole(Tenant { size: request.size, owner: request.owner, retiring: false });
        let (address, size, block) = (segment.address, segment.size, segment.block);
        self.pool_mut(request.pool).counters.allocated(bucket, request.size, size);
        self.occupy_block(block);
        Some(Allocation { address, record: id, slot: WHOLE_SEGMENT })
    }

    #[inline]
    pub(super) fn free_segment(&mut self, allocation: Allocation, retiring: bool) -> Option<()> {
        let (pool, tenant) = self.tenant(allocation).filter(|(_, t)| t.retiring == retiring)?;
        let &Segment { size, block, .. } = self.segments.get(allocation.record)?;
        let direct = self.blocks.get(block)?.value.direct;
        let bucket = if direct { DIRECT_BUCKET } else { LARGE_BUCKET };
        self.pool_mut(pool).counters.freed(bucket, tenant.size, size);
        if direct {
            self.segments.get_mut(allocation.record)?.used = UNBINNED;
        } else {
            self.return_segment(allocation.record)?;
        }
        self.vacate_block(block)
    }

    /// A free segment that `need` fits in. Looks at no more than three.
    #[inline]
    pub(super) fn find_free(&self, need: &Need) -> Option<Id> {
        let bins = &self.pool(need.pool).bins[usize::from(need.large)];
        let fitting = |id: Id| self.segments.get(id)?.padding_for(need).map(|_| id);
        // Its own bin comes first: a block just freed must serve the same size again.
        let own = Bins::of(need.size);
        fitting(bins.head(own))
            .or_else(|| fitting(bins.head_above(own)))
            .or_else(|| fitting(bins.head_above(Bins::of(need.size + need.align - 1))))
    }

    /// Cuts `need` out of a free segment and leaves the rest free. Two records must be reserved.
    #[inline]
    pub(super) fn carve(&mut self, mut id: Id, need: &Need) -> Option<Id> {
        self.unbin(id)?;
        let padding = self.segments.get(id)?.padding_for(need)?;
        if padding != 0 {
            let aligned = self.split(id, padding)?;
            self.bin(id)?;
            id = aligned;
        }
        if self.segments.get(id)?.size > need.size {
            let rest = self.split(id, need.size)?;
            self.bin(rest)?;
        }
        Some(id)
    }

    /// Shortens a segment to `keep` bytes, and returns the new one above it.
    #[inline]
    fn split(&mut self, id: Id, keep: u64) -> Option<Id> {
        let old = *self.segments.get(id)?;
        let upper =
            Segment { address: old.address + keep, size: old.size - keep, below: id, ..old };
        let upper_id = self.segments.insert(upper).ok()?;
        let lower = self.segments.get_mut(id)?;
        (lower.size, lower.above) = (keep, upper_id);
        if let Some(above) = self.segments.get_mut(old.above) {
            above.below = upper_id;
        }
        self.blocks.value_mut(old.block)?.landmarks.add(old.address, upper.address, upper_id);
        Some(upper_id)
    }

    /// Joins the segment above `id` to it.
    #[inline]
    fn absorb_above(&mut self, id: Id) -> Option<()> {
        let gone_id = self.segments.get(id)?.above;
        let gone = self.segments.remove(gone_id)?;
        let segment = self.segments.get_mut(id)?;
        (segment.size, segment.above) = (segment.size + gone.size, gone.above);
        if let Some(above) = self.segments.get_mut(gone.above) {
            above.below = id;
        }
        let landmarks = &mut self.blocks.value_mut(gone.block)?.landmarks;
        landmarks.remove(gone.address, gone_id, gone.address + gone.size, gone.above);
        Some(())
    }

    /// Frees a segment and joins it with its free neighbours.
    #[inline]
    pub(super) fn return_segment(&mut self, mut id: Id) -> Option<()> {
        let &Segment { below, above, .. } = self.segments.get(id)?;
        if self.segments.get(above).is_some_and(Segment::is_free) {
            self.unbin(above)?;
            self.absorb_above(id)?;
        }
        if self.segments.get(below).is_some_and(Segment::is_free) {
            self.unbin(below)?;
            self.absorb_above(below)?;
            id = below;
        }
        self.bin(id)
    }

    #[inline]
    pub(super) fn bin(&mut self, id: Id) -> Option<()> {
        let segment = self.segments.get_mut(id)?;
        let bins = &mut self.pools[segment.pool as usize].bins[usize::from(segment.large)];
        let bin = Bins::of(segment.size);
        let next = bins.head(bin);
        bins.set_head(bin, id);
        segment.used = Use::Free { previous: Id::NONE, next };
        if let Some(Segment { used: Use::Free { previous, .. }, .. }) = self.segments.get_mut(next)
        {
            *previous = id;
        }
        Some(())
    }

    #[inline]
    pub(super) fn unbin(&mut self, id: Id) -> Option<()> {
        let &Segment { used: Use::Free { previous, next }, size, pool, large, .. } =
            self.segments.get(id)?
        else {
            return None;
        };
        match self.segments.get_mut(previous) {
            Some(Segment { used: Use::Free { next: link, .. }, .. }) => *link = next,
            _ => self.pool_mut(pool).bins[usize::from(large)].set_head(Bins::of(size), next),
        }
        if let Some(Segment { used: Use::Free { previous: link, .. }, .. }) =
            self.segments.get_mut(next)
        {
            *link = previous;
        }
        Some(())
    }

    #[inline]
    pub(super) fn segment_at(&self, address: u64) -> Option<(Id, &Segment)> {
        let mut id = self.blocks.at(address)?.1.value.landmarks.near(address);
        loop {
            let segment = self.segments.get(id)?;
            id = match address.checked_sub(segment.address) {
                None => segment.below,
                Some(offset) if offset >= segment.size => segment.above,
                Some(_) => return Some((id, segment)),
            };
        }
    }
}

//! *Whole* blocks: large blocks that hold one allocation at a time.
//!
//! A block cannot go back to the driver while any allocation lives in it. If a cached block of 4
//! GiB were split, an array of 2 MiB could keep all of it for the rest of the run. So on a device
//! that others use too, a large block is reused only for a request that nearly fills it.
//!
//! A whole block has one segment. While the segment is free, it spans the block. While it is in use
//! or was freed last, it covers only the allocation's pages, and the rest of the block is called
//! *slack*.

use super::kinds::BlockKind;
use super::records::Link;
use super::segments::{Need, Segment};
use super::{Heap, PoolState};
use crate::lists::Storage;

/// What a pool knows of its whole blocks.
pub(super) struct Whole {
    pub(super) is_on: bool,
    /// Whole blocks were given up by [`Heap::split_large_blocks`].
    pub(super) was_on: bool,
    /// Some block has not started on a page boundary. Drivers usually start them there, though they
    /// promise less. Until one does not, an aligned array needs no extra page for padding.
    pub(super) has_unaligned_block: bool,
    /// The slack of all blocks together.
    pub(super) slack: u64,
}

impl Whole {
    pub(super) const OFF: Self =
        Self { is_on: false, was_on: false, has_unaligned_block: false, slack: 0 };
}

impl<S: Storage> PoolState<S> {
    /// The size of a new whole block for `need`.
    pub(super) fn whole_size(&self, need: &Need) -> u64 {
        let page = if self.whole.has_unaligned_block { 1 } else { self.settings.page_size };
        let given = self.settings.block_alignment.max(page);
        self.settings.in_pages(need.size + need.align.saturating_sub(given))
    }

    /// Shrinks the segment of a whole block to what `need` takes.
    pub(super) fn fit_whole(&mut self, segment: &mut Segment, need: &Need, padding: u64) {
        self.whole.slack += segment.size - need.size;
        (segment.address, segment.size) = (segment.address + padding, need.size);
    }
}

impl<S: Storage> Heap<S> {
    /// Takes the smallest empty block that holds `need`, unless even that would waste too much.
    ///
    /// The block may be a quarter larger than a new one would be. Slack cannot be given back when
    /// the device fills up, so the total slack also stays within a quarter of the cache's limit.
    pub(super) fn take_whole(&mut self, need: &Need) -> Option<Link> {
        let pool = &mut self.pools[need.pool];
        let least = pool.whole_size(need);
        let spare = (pool.cache_limit() / 4).saturating_sub(pool.whole.slack);
        let most = least + spare.min(least / 4);
        let bins = pool.bins(BlockKind::WHOLE)?;
        let link = bins.best_fit(&self.segments, need, most)?;
        bins.remove(&mut self.segments, link)?;
        let segment = self.segments.get_mut(link)?;
        pool.fit_whole(segment, need, segment.padding_for(need)?);
        Some(link)
    }

    /// Lets the segment of a whole block span it again, and bins it.
    #[inline(never)]
    pub(super) fn return_whole(&mut self, link: Link) -> Option<()> {
        let segment = self.segments.get_mut(link)?;
        let block = self.blocks.get(segment.block)?.span;
        let pool = &mut self.pools[segment.pool];
        pool.whole.slack -= block.len() - segment.size;
        (segment.address, segment.size) = (block.start(), block.len());
        pool.bins(BlockKind::WHOLE)?.add(&mut self.segments, link)
    }

    /// Gives up an empty block that is up to a fifth smaller than a new one of `size` bytes, which
    /// can serve its requests too. Otherwise a buffer that keeps growing would fill the cache with
    /// the blocks that it has outgrown.
    pub(super) fn replace_outgrown(&mut self, need: &Need, size: u64) -> Option<()> {
        let smaller = Need { size: size - size / 5, align: 1, ..*need };
        let bins = self.pools[need.pool].bins(BlockKind::WHOLE)?;
        let link = bins.best_fit(&self.segments, &smaller, size - 1)?;
        let id = self.segments.get(link)?.block;
        self.unlist(id)?;
        self.evict(id, need.pool)
    }
}

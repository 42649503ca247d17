//! Two caches that speed up finding an allocation by its address.
//!
//! An answer from either is only a hint, which is checked before it is used. So a free need not
//! update them.

use super::Allocation;
use super::records::Link;
use crate::lists::Empty;
use crate::ranges::Span;

const CELLS: usize = 64;

/// Starting points for a search within one block. The block is divided into 64 equal cells, and
/// each remembers the most recently allocated segment that starts in it.
// In this field order the zeroed parts are whole words, so firmware needs no routine that clears
// single bytes.
#[repr(C)]
pub(super) struct Hints {
    start: u64,
    cell_shift: u32,
    noted: u64,
    segments: [Link; CELLS],
}

impl Empty for Hints {
    const EMPTY: Self = Self { start: 0, cell_shift: 0, noted: 0, segments: [Link::NONE; CELLS] };
}

impl Hints {
    /// Divides the block into the cells.
    pub(super) fn cover(&mut self, block: Span) {
        self.start = block.start();
        self.cell_shift = 64 - ((block.len() - 1) / CELLS as u64).leading_zeros();
    }

    #[inline]
    fn cell(&self, address: u64) -> usize {
        ((address - self.start) >> self.cell_shift) as usize % CELLS
    }

    #[inline]
    pub(super) fn note(&mut self, address: u64, segment: Link) {
        let cell = self.cell(address);
        self.segments[cell] = segment;
        self.noted |= 1 << cell;
    }

    /// A segment that starts in the cell of `address`, or in the nearest lower cell with a valid
    /// hint. `placed` returns a segment's address if the segment still belongs to this block.
    #[inline]
    pub(super) fn near(&self, address: u64, placed: impl Fn(Link) -> Option<u64>) -> Option<Link> {
        let mut cells = self.noted & (u64::MAX >> (CELLS - 1 - self.cell(address)));
        loop {
            let cell = cells.checked_ilog2()? as usize;
            let segment = self.segments[cell % CELLS];
            if placed(segment).is_some_and(|start| self.cell(start) == cell) {
                return Some(segment);
            }
            cells ^= 1 << cell;
        }
    }
}

const RECENT: usize = 32;

/// Allocations that were made lately, by a hash of their address.
pub(super) struct Recent([Option<Allocation>; RECENT]);

impl Empty for Recent {
    const EMPTY: Self = Self([None; RECENT]);
}

impl Recent {
    #[inline]
    fn place(address: u64) -> usize {
        (((address >> 4) as u32).wrapping_mul(0x9e37_79b1) >> (32 - RECENT.ilog2())) as usize
    }

    #[inline]
    pub(super) fn note(&mut self, allocation: Allocation) {
        self.0[Self::place(allocation.address)] = Some(allocation);
    }

    #[inline]
    pub(super) fn at(&self, address: u64) -> Option<Allocation> {
        self.0[Self::place(address)].filter(|recent| recent.address == address)
    }
}

#[cfg(test)]
mod tests {
    use super::super::handles::Tag;
    use super::*;

    // A wrong hint only makes a search longer, so no test of the heap's answers would notice one.
    #[test]
    fn the_nearest_cell_at_or_below_that_is_still_right_is_given() {
        let mut hints = Hints::EMPTY;
        hints.cover(Span::between(5000, 5000 + 64 * 1024));
        let starts = [0, 5000, 5000 + 1024, 5000 + 9 * 1024 + 7, 5000 + 63 * 1024];
        (1..5).for_each(|link| hints.note(starts[link], Link(link as u32)));
        let near = |offset: u64, gone: u32| {
            let placed = |link: Link| (link.0 != gone).then(|| starts[link.0 as usize]);
            hints.near(5000 + offset, placed).map(|link| link.0)
        };
        let offsets = [1023, 1024, 9 * 1024 - 1, 9 * 1024, 64 * 1024 - 1];
        assert_eq!(offsets.map(|offset| near(offset, 0)), [1, 2, 2, 3, 4].map(Some));
        assert_eq!((near(20_000, 3), near(0, 1)), (Some(2), None));
    }

    #[test]
    fn neighbours_that_were_just_made_are_all_recalled() {
        let mut recent = Recent::EMPTY;
        let made =
            [0, 1, 2, 3].map(|n| Allocation::new((1 << 40) + 256 * n, Link(1), Tag(0)).unwrap());
        made.into_iter().for_each(|allocation| recent.note(allocation));
        assert_eq!(made.map(|allocation| recent.at(allocation.address)), made.map(Some));
        assert_eq!(recent.at(1 << 41), None);
    }
}

//! Joining and cutting retired segments, so that one stream can reuse them for any size.
//!
//! A *piece* is a retired segment of a block that many allocations share. Each piece counts as a
//! retired user of its block, whether it was once an allocation or was made here. The
//! [caller](crate::deferred::streams) knows which stream may reuse each, and joins only those of
//! one stream.

use super::handles::SEGMENT;
use super::kinds::BlockKind;
use super::records::Link;
use super::segments::{GRANULE, Segment, State};
use super::{Allocation, Heap, Request};
use crate::lists::Storage;

/// The requests that retired memory can serve. Those of one kind sort by size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Shape {
    /// The kind of the block, or `None` for memory that serves only the size that it had.
    pub(crate) kind: Option<u8>,
    pub(crate) size: u64,
}

impl Shape {
    pub(crate) const fn exactly(size: u64) -> Self {
        Self { kind: None, size }
    }

    fn of_piece(kind: BlockKind, size: u64) -> Option<Self> {
        (kind <= BlockKind::LARGE).then_some(Self { kind: Some(kind.0), size })
    }
}

impl<S: Storage> Heap<S> {
    /// The least piece that serves `request`, unless such requests are not cut from pieces.
    pub(crate) fn piece_for(&self, request: &Request) -> Option<Shape> {
        let state = self.pools.get(request.pool).filter(|it| it.settings.pools(request))?;
        let need = self.segment_need(request.pool, request.size, request.align).ok()?;
        let is_cut = state.slab_class(request).is_none() && need.align <= GRANULE;
        Shape::of_piece(need.kind, need.size).filter(|_| is_cut)
    }

    /// Serves a request that has a [`Heap::piece_for`] from the smallest free segment that holds it,
    /// unless that has more than `most` bytes.
    pub(crate) fn allocate_within(&mut self, request: &Request, most: u64) -> Option<Allocation> {
        let need = self.segment_need(request.pool, request.size, request.align).ok()?;
        self.merge_last_freed()?;
        let link = self.pools[need.pool].bins(need.kind)?.best_fit(&self.segments, &need, most)?;
        self.segments.reserve(1).ok()?;
        self.split(link, need.size)?;
        self.mark_live(link, request.size, request.owner)
    }

    fn retired_segment(&self, allocation: Allocation) -> Option<&Segment> {
        let segment = self.segments.get(allocation.record())?;
        let is_it = segment.state == State::Retiring && segment.matches(allocation);
        (Self::is_segment(allocation) && is_it).then_some(segment)
    }

    /// The shape of a retired allocation, if it is a piece.
    pub(crate) fn as_piece(&self, allocation: Allocation) -> Option<Shape> {
        self.retired_segment(allocation).and_then(|it| Shape::of_piece(it.kind, it.size))
    }

    /// The pieces directly below and above this one.
    pub(crate) fn pieces_beside(&self, piece: Allocation) -> [Option<Allocation>; 2] {
        let links = self.retired_segment(piece).map_or([Link::NONE; 2], |it| [it.below, it.above]);
        links.map(|link| {
            let segment = self.segments.get(link).filter(|it| it.state == State::Retiring)?;
            Allocation::new(segment.address, link, segment.tag())
        })
    }

    /// Makes `upper` a part of `lower`, which lies directly below it.
    pub(crate) fn join_pieces(&mut self, lower: Allocation, upper: Allocation) -> Option<()> {
        let gone = self.segments.get_mut(upper.record())?;
        let Segment { size, above, block, .. } = *gone;
        gone.state = State::Vacant;
        self.segments.remove(upper.record())?;
        let joined = self.segments.get_mut(lower.record())?;
        (joined.size, joined.above) = (joined.size + size, above);
        self.segments.get_mut(above)?.below = lower.record();
        let block = self.blocks.value_mut(block)?;
        (block.users, block.retired_users) = (block.users - 1, block.retired_users - 1);
        Some(())
    }

    /// Adds to a piece the free memory on both sides of it, and returns its new handle.
    pub(crate) fn widen_piece(&mut self, piece: Allocation) -> Option<Allocation> {
        self.merge_last_freed()?;
        let &Segment { below, above, .. } = self.retired_segment(piece)?;
        if let Some(upper) = self.retire_free(above) {
            self.join_pieces(piece, upper)?;
        }
        match self.retire_free(below) {
            Some(lower) => self.join_pieces(lower, piece).map(|()| lower),
            None => Some(piece),
        }
    }

    fn retire_free(&mut self, link: Link) -> Option<Allocation> {
        let &Segment { pool, kind, size, .. } =
            self.segments.get(link).filter(|it| it.state == State::Free)?;
        self.pools[pool].remove_free(&mut self.segments, kind, link)?;
        self.pools[pool].retired.bytes += size;
        self.start_piece(link)
    }

    /// Makes a segment a piece, in a block that already has one.
    fn start_piece(&mut self, link: Link) -> Option<Allocation> {
        let (segment, tag) = (self.segments.get_mut(link)?, self.serials.next(SEGMENT));
        segment.state = State::Retiring;
        segment.set_tag(tag);
        let block = self.blocks.value_mut(segment.block)?;
        (block.users, block.retired_users) = (block.users + 1, block.retired_users + 1);
        Allocation::new(segment.address, link, tag)
    }

    /// Serves a user's `request` from the first `size` bytes of a piece that has as many. Returns
    /// the allocation, and the piece that is left.
    pub(crate) fn cut_piece(
        &mut self,
        piece: Allocation,
        size: u64,
        request: &Request,
    ) -> Option<(Allocation, Option<Allocation>)> {
        let (whole, below, mut rest) = (*self.retired_segment(piece)?, piece.record(), None);
        if whole.size > size {
            self.segments.reserve(1).ok()?;
            let (address, left) = (whole.address + size, whole.size - size);
            let link = self.segments.insert(Segment { address, size: left, below, ..whole })?;
            self.segments.get_mut(whole.above)?.below = link;
            let kept = self.segments.get_mut(below)?;
            (kept.size, kept.above) = (size, link);
            rest = self.start_piece(link);
        }
        self.segments.get_mut(below)?.requested = request.size;
        self.blocks.value_mut(whole.block)?.note_segment(whole.address, below);
        Some((self.revive(piece, request)?, rest))
    }
}

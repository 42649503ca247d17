//! Deferred frees that only one of another library's streams can be using, such as PyTorch's.
//!
//! Such a stream may be destroyed, or be capturing a graph, at any time. So we never ask it how far
//! it has got, and know it only by a number. Its frees wait for a fence like any others. But they
//! do not fill the batch, because until then the same stream reuses them: its later work runs after
//! whatever still uses the memory.
//!
//! A framework frees gigabytes at every step, and asks for other sizes at the next. So neighbouring
//! frees of a stream are [joined, and cut again](crate::heap::pieces) for its requests.

use super::{Deferred, Freed};
use crate::heap::pieces::Shape;
use crate::heap::{Allocation, Heap, Owner, Pool, Request};
use crate::lists::{Full, Storage};
use alloc::vec::Vec;

/// The most entries before a fence is due, which bounds the cost of keeping them sorted.
const MOST_ENTRIES: usize = 4096;
/// The heap grows without a fence while streams hold less than `1 / PARTS` of it.
const PARTS: u64 = 32;

#[derive(Clone, Copy)]
struct Entry {
    stream: u64,
    shape: Shape,
    allocation: Allocation,
    /// The number of the first fence that covers it.
    until: u64,
}

/// The entries of all streams, sorted by stream, shape and address, so that a binary search finds
/// the best fit.
pub(super) struct StreamFrees(Vec<Entry>);

impl StreamFrees {
    pub(super) const EMPTY: Self = Self(Vec::new());

    pub(super) fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Gives the heap the memory that the fence of this number covers.
    pub(super) fn reclaim<S: Storage>(&mut self, heap: &mut Heap<S>, passed: u64) {
        self.0.retain(|entry| entry.until > passed || heap.reclaim(entry.allocation).is_err());
    }

    fn first_from(&self, stream: u64, shape: Shape, address: u64) -> usize {
        let key = (stream, shape, address);
        self.0.partition_point(|it| (it.stream, it.shape, it.allocation.address()) < key)
    }

    /// There must be room for it.
    fn insert(&mut self, entry: Entry) {
        self.0
            .insert(self.first_from(entry.stream, entry.shape, entry.allocation.address()), entry);
    }

    /// Takes a piece off the list, if it is this stream's.
    fn take<S: Storage>(
        &mut self,
        heap: &Heap<S>,
        stream: u64,
        piece: Allocation,
    ) -> Option<Entry> {
        let at = self.first_from(stream, heap.as_piece(piece)?, piece.address());
        self.0.get(at).filter(|it| (it.stream, it.allocation) == (stream, piece))?;
        Some(self.0.remove(at))
    }

    /// Lists an entry, joined with the stream's pieces on either side of it.
    fn add<S: Storage>(&mut self, heap: &mut Heap<S>, mut entry: Entry) {
        let [below, above] = heap.pieces_beside(entry.allocation);
        if let Some(upper) = above.and_then(|it| self.take(heap, entry.stream, it)) {
            heap.join_pieces(entry.allocation, upper.allocation);
            entry.until = entry.until.max(upper.until);
        }
        if let Some(lower) = below.and_then(|it| self.take(heap, entry.stream, it)) {
            heap.join_pieces(lower.allocation, entry.allocation);
            entry = Entry { until: entry.until.max(lower.until), ..lower };
        }
        self.insert(Entry {
            shape: heap.as_piece(entry.allocation).unwrap_or(entry.shape),
            ..entry
        });
    }

    /// Cuts `request` from the smallest that holds it, of the stream's pieces and the heap's free
    /// segments. If pieces always came first, small long-lived tensors would break up the large ones.
    fn cut<S: Storage>(
        &mut self,
        heap: &mut Heap<S>,
        stream: u64,
        request: &Request,
    ) -> Option<Allocation> {
        let least = heap.piece_for(request)?;
        let at = self.first_from(stream, least, 0);
        let piece =
            self.0.get(at).filter(|it| (it.stream, it.shape.kind) == (stream, least.kind)).copied();
        let most = piece.map_or(u64::MAX, |it| it.shape.size - 1);
        if most >= least.size
            && let Some(served) = heap.allocate_within(request, most)
        {
            return Some(served);
        }
        let entry = piece?;
        let (served, rest) = heap.cut_piece(entry.allocation, least.size, request)?;
        self.0.remove(at);
        if let Some(allocation) = rest {
            let shape = Shape { size: entry.shape.size - least.size, ..least };
            self.insert(Entry { shape, allocation, ..entry });
        }
        Some(served)
    }

    /// Reuses memory that cannot be cut, such as a slot, if it had the size of `request`.
    fn revive<S: Storage>(
        &mut self,
        heap: &mut Heap<S>,
        stream: u64,
        request: &Request,
    ) -> Option<Allocation> {
        let shape = Shape::exactly(request.size);
        let at = self.first_from(stream, shape, 0);
        let entry = self.0.get(at).filter(|it| (it.stream, it.shape) == (stream, shape))?;
        let revived = heap.revive(entry.allocation, request)?;
        self.0.remove(at);
        Some(revived)
    }

    /// Adds the free memory beside them to the stream's pieces of the kind that `request` needs.
    ///
    /// This is the last resort. If a stream took its free neighbours at once, it would soon hold
    /// all free memory, and other streams would need a fence for every allocation.
    fn widen<S: Storage>(
        &mut self,
        heap: &mut Heap<S>,
        stream: u64,
        request: &Request,
    ) -> Option<()> {
        let least = heap.piece_for(request)?;
        let mut at = self.first_from(stream, Shape { size: 0, ..least }, 0);
        while let Some(&entry) =
            self.0.get(at).filter(|it| (it.stream, it.shape.kind) == (stream, least.kind))
        {
            let allocation = heap.widen_piece(entry.allocation)?;
            if heap.as_piece(allocation) == Some(entry.shape) {
                at += 1;
                continue;
            }
            // The piece moves up the list, and the next one takes its place. A piece that it joins
            // had free memory beside it too, so that one also stood further up.
            self.0.remove(at);
            self.add(heap, Entry { allocation, ..entry });
        }
        Some(())
    }
}

impl<S: Storage> Deferred<S> {
    /// Frees live memory that only this stream's work may still be using. On [`Full`] it stays live.
    pub fn after_stream(
        &mut self,
        heap: &mut Heap<S>,
        stream: u64,
        freed: Freed,
    ) -> Result<(), Full> {
        let Freed { allocation, pool, size } = freed;
        let may_wait = self.policy.has_foreign_work
            && pool == Pool::Device
            && size <= heap.settings(pool).largest_pooled
            && !heap.is_guarding();
        if !may_wait {
            return self.free_exposed(heap, freed);
        }
        self.streams.0.try_reserve(1).or(Err(Full))?;
        // It is live, so this cannot be refused.
        let _ = heap.retire(allocation);
        let (shape, until) = (Shape::exactly(size), self.next_fence);
        self.streams.add(heap, Entry { stream, shape, allocation, until });
        self.batch.is_urgent |= heap.cache_room(pool) == 0;
        self.batch.is_full |= self.batch.is_urgent || self.streams.0.len() > MOST_ENTRIES;
        Ok(())
    }

    /// Allocates from what the stream has freed, or else from the heap's free memory. At first only
    /// the stream's later work may use the allocation.
    pub fn allocate_on_stream(
        &mut self,
        heap: &mut Heap<S>,
        stream: u64,
        request: &Request,
    ) -> Option<Allocation> {
        if (request.pool, request.owner) != (Pool::Device, Owner::User) || heap.is_guarding() {
            return None;
        }
        self.reclaim_completed(heap);
        let streams = &mut self.streams;
        (streams.cut(heap, stream, request))
            .or_else(|| streams.revive(heap, stream, request))
            .or_else(|| heap.allocate(request).ok())
            .or_else(|| {
                streams.widen(heap, stream, request).and(streams.cut(heap, stream, request))
            })
    }

    /// Whether to take a fence before the heap gets a block for `request`, because streams hold so
    /// much that it is worth a wait. A block that many small allocations will share is not.
    pub fn wants_fence_to_grow(&self, heap: &Heap<S>, request: &Request) -> bool {
        let is_large = request.size > heap.settings(request.pool).block_capacity / 2;
        if self.streams.is_empty() || request.pool != Pool::Device || !is_large {
            return false;
        }
        let stats = heap.stats(Pool::Device);
        stats.deferred > stats.reserved / PARTS
    }
}

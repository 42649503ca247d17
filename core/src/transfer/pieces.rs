//! Splits a large copy for a ring of staging buffers, and counts how far the host's threads have got.
//!
//! A *chunk* is what one driver call copies, and chunk `n` uses slot `n % slots` of the ring. A
//! *piece* is the part of a chunk that one thread copies between that slot and the user's memory.
//! The thread that makes the driver calls offers each chunk when its slot is ready, and any thread
//! may then claim its pieces.

use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};

/// More slots than this gain nothing on a PCIe 5 link.
pub(crate) const MOST_SLOTS: usize = 8;
/// A copy has at least this many chunks, so that the host's part overlaps with the device's, unless
/// they would be so small that the driver's calls cost more than that gains.
const FEWEST_CHUNKS: u64 = 4;
const SMALLEST_CHUNK: u64 = 64 << 10;
/// A piece takes between a few and some tens of microseconds. Claiming it then costs little, and
/// so does waiting for the last one.
const SMALLEST_PIECE: u64 = 32 << 10;
const LARGEST_PIECE: u64 = 128 << 10;

/// A cache line of its own, since different threads write the counters.
#[derive(Default)]
#[repr(align(64))]
struct Counter(AtomicUsize);

/// A chunk or a piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Part {
    /// Where it starts in the whole copy.
    pub(crate) offset: u64,
    pub(crate) len: u64,
    pub(crate) slot: usize,
    /// Where it starts in the slot.
    pub(crate) in_slot: u64,
}

/// The sizes of a copy's chunks and pieces.
#[derive(Clone, Copy)]
pub(crate) struct Cut {
    len: u64,
    piece: u64,
    pieces_in_chunk: usize,
}

impl Cut {
    /// For slots of `room` bytes. Each of `threads` gets about two pieces of a short copy.
    pub(crate) fn new(len: u64, room: u64, threads: usize) -> Self {
        let chunk = (len / FEWEST_CHUNKS).max(SMALLEST_CHUNK).min(room);
        let share = len / (2 * threads as u64).max(1);
        let piece = share.clamp(SMALLEST_PIECE, LARGEST_PIECE).min(chunk).max(1);
        // A power of two keeps the pieces on whole cache lines, and divides the usual room.
        let piece = 1 << piece.ilog2();
        Self { len, piece, pieces_in_chunk: (chunk / piece).max(1) as usize }
    }

    pub(crate) fn pieces(&self) -> usize {
        self.len.div_ceil(self.piece.max(1)) as usize
    }

    pub(crate) fn chunks(&self) -> usize {
        self.pieces().div_ceil(self.pieces_in_chunk.max(1))
    }

    /// How many pieces the first `chunks` chunks have.
    fn pieces_of(&self, chunks: usize) -> usize {
        (chunks * self.pieces_in_chunk).min(self.pieces())
    }
}

/// The pieces of one copy, which its threads share.
pub(crate) struct Pieces {
    cut: Cut,
    slots: usize,
    /// Pieces below this number may be claimed.
    offered: Counter,
    claimed: Counter,
    finished: Counter,
    /// For each slot, how many pieces of its present chunk have been copied.
    copied: [Counter; MOST_SLOTS],
}

impl Pieces {
    pub(crate) fn new(cut: Cut, slots: usize) -> Self {
        let (offered, claimed, finished, copied) = Default::default();
        Self { cut, slots: slots.clamp(1, MOST_SLOTS), offered, claimed, finished, copied }
    }

    fn part(&self, first_piece: usize, pieces: usize) -> Part {
        let Cut { len, piece, pieces_in_chunk } = self.cut;
        let (offset, in_chunk) = (first_piece as u64 * piece, pieces_in_chunk.max(1));
        Part {
            offset,
            len: len.saturating_sub(offset).min(pieces as u64 * piece),
            slot: first_piece / in_chunk % self.slots.max(1),
            in_slot: (first_piece % in_chunk) as u64 * piece,
        }
    }

    pub(crate) fn chunk(&self, number: usize) -> Part {
        self.part(number * self.cut.pieces_in_chunk, self.cut.pieces_in_chunk)
    }

    /// Lets the pieces of the first `chunks` chunks be claimed.
    pub(crate) fn offer(&self, chunks: usize) {
        self.offered.0.store(self.cut.pieces_of(chunks), Release);
    }

    /// Claims the next piece that is on offer. Call [`Pieces::finish`] once it is copied.
    pub(crate) fn claim(&self) -> Option<Part> {
        let next = |claimed| (claimed < self.offered.0.load(Acquire)).then_some(claimed + 1);
        self.claimed.0.fetch_update(Relaxed, Relaxed, next).ok().map(|number| self.part(number, 1))
    }

    pub(crate) fn finish(&self, piece: Part) {
        self.copied[piece.slot % MOST_SLOTS].0.fetch_add(1, Release);
        self.finished.0.fetch_add(1, Relaxed);
    }

    /// About how many threads are copying a piece at this moment.
    pub(crate) fn in_progress(&self) -> usize {
        let finished = self.finished.0.load(Relaxed);
        self.claimed.0.load(Relaxed).saturating_sub(finished)
    }

    /// Whether every piece of the chunk has been copied. If so, the slot's count starts again for
    /// its next chunk, so ask only until the answer is yes.
    pub(crate) fn take_copied(&self, number: usize) -> bool {
        let copied = &self.copied[self.chunk(number).slot % MOST_SLOTS].0;
        let all = self.cut.pieces_of(number + 1) - self.cut.pieces_of(number);
        let is_copied = copied.load(Acquire) == all;
        if is_copied {
            copied.store(0, Relaxed);
        }
        is_copied
    }

    /// Whether a piece is still to be claimed, now or later.
    pub(crate) fn any_left(&self) -> bool {
        self.claimed.0.load(Relaxed) < self.cut.pieces()
    }

    /// Withdraws the pieces that nobody has claimed.
    pub(crate) fn withdraw(&self) {
        self.claimed.0.store(self.cut.pieces(), Relaxed);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    proptest::proptest! {
        #[test]
        fn pieces_tile_their_chunks_and_chunks_tile_the_copy(
            len in 1..20_000_000u64, room in 4096..2_000_000u64, threads in 0..20usize, slots in 1..=MOST_SLOTS,
        ) {
            let cut = Cut::new(len, room, threads);
            let (pieces, mut end) = (Pieces::new(cut, slots), 0);
            for number in 0..cut.chunks() {
                let chunk = pieces.chunk(number);
                assert!(chunk.offset == end && (1..=room).contains(&chunk.len) && chunk.slot == number % slots);
                assert!(pieces.any_left() && pieces.claim().is_none());
                pieces.offer(number + 1);
                while let Some(piece) = pieces.claim() {
                    assert!(!pieces.take_copied(number));
                    assert_eq!((piece.offset, piece.slot, piece.in_slot), (end, chunk.slot, end - chunk.offset));
                    end += piece.len;
                    pieces.finish(piece);
                }
                assert!(pieces.take_copied(number) && end == chunk.offset + chunk.len);
            }
            assert_eq!((end, pieces.any_left()), (len, false));
        }
    }
}

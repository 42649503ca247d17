//! Splits a large copy into chunks, which the copy threads claim from a shared counter.

use super::strided::{Cut, Strided};
use crate::driver::Direction;
use core::sync::atomic::{AtomicUsize, Ordering};

/// Below this, the driver call for a chunk costs more than another thread gains.
const SMALLEST: u64 = 128 << 10;
/// About how many bytes a thread copies into a staging buffer in the time of one driver call.
const STAGED_IN_A_CALL: u64 = 64 << 10;

/// Returns the counter's value, and adds one to it.
#[inline]
fn take_number(next: &AtomicUsize) -> u64 {
    #[cfg(target_has_atomic = "ptr")]
    let number = next.fetch_add(1, Ordering::Relaxed);
    // On a processor without compare-and-swap, `Executor::fan_out` keeps a copy on one thread.
    #[cfg(not(target_has_atomic = "ptr"))]
    let number = next.load(Ordering::Relaxed);
    #[cfg(not(target_has_atomic = "ptr"))]
    next.store(number.wrapping_add(1), Ordering::Relaxed);
    number as u64
}

pub(crate) struct Chunks {
    len: u64,
    chunk: u64,
    next: AtomicUsize,
}

impl Chunks {
    /// How many of the `available` threads make a copy fastest. A download is fastest with all of
    /// them.
    ///
    /// An upload's threads stage in parallel, but then reach the driver together and take turns.
    /// With `n` threads it costs the staging of `len / n` bytes plus `n` driver calls. That sum is
    /// smallest at `n = sqrt(len / STAGED_IN_A_CALL)`: 4 threads for 1 MiB.
    pub(crate) fn threads_for(direction: Direction, len: u64, available: usize) -> usize {
        let best = match direction {
            // Twice the root, halved upwards, is the root to the nearest whole number.
            Direction::ToDevice => (len / (STAGED_IN_A_CALL / 4)).isqrt().div_ceil(2).max(2),
            Direction::ToHost | Direction::OnDevice => u64::MAX,
        };
        best.min(available as u64) as usize
    }

    /// Chunks of at most `largest` bytes, small enough that each of `threads` gets one.
    pub(crate) fn new(len: u64, largest: u64, threads: usize) -> Self {
        let share = len.div_ceil((threads as u64).max(1)).next_multiple_of(4096);
        Self { len, chunk: share.max(SMALLEST).min(largest).max(1), next: AtomicUsize::new(0) }
    }

    pub(crate) fn count(&self) -> usize {
        self.len.div_ceil(self.chunk.max(1)) as usize
    }

    pub(crate) fn any_left(&self) -> bool {
        self.next.load(Ordering::Relaxed) < self.count()
    }

    /// Claims the next chunk, and returns its offset and length.
    pub(crate) fn claim(&self) -> Option<(u64, u64)> {
        let offset = take_number(&self.next).checked_mul(self.chunk)?;
        (offset < self.len).then(|| (offset, self.chunk.min(self.len - offset)))
    }
}

/// Like [`Chunks`], for a strided copy. Each chunk is a *slab*, a box of whole rows.
pub(crate) struct Slabs<'a> {
    shape: &'a Strided,
    cut: Cut,
    next: AtomicUsize,
}

impl<'a> Slabs<'a> {
    /// Each slab costs at most as much to stage as a chunk would, but has at least one row.
    pub(crate) fn new(shape: &'a Strided, largest: u64, threads: usize) -> Self {
        let weight = Chunks::new(shape.weight(), largest, threads).chunk;
        let cut = shape.cut(weight.checked_div(shape.weight_of_byte()).unwrap_or(weight));
        Self { shape, cut, next: AtomicUsize::new(0) }
    }

    pub(crate) fn count(&self) -> usize {
        self.cut.slabs as usize
    }

    /// Claims the next slab, and returns it with its offsets in the destination and in the source.
    pub(crate) fn claim(&self) -> Option<(Strided, u64, u64)> {
        self.shape.slab(self.cut, take_number(&self.next))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn uploads_take_threads_by_the_root_of_their_size_and_downloads_take_all() {
        let threads = |direction, available| {
            [1, 512 << 10, 1 << 20, 4 << 20, u64::MAX]
                .map(|len| Chunks::threads_for(direction, len, available))
        };
        assert_eq!(threads(Direction::ToDevice, 16), [2, 3, 4, 8, 16]);
        assert_eq!(threads(Direction::ToDevice, 3), [2, 3, 3, 3, 3]);
        assert_eq!(threads(Direction::ToHost, 16), [16; 5]);
    }

    proptest::proptest! {
        #[test]
        fn chunks_tile_the_copy(len in 1..40_000_000u64, largest in 4096..2_000_000u64, threads in 0..20usize) {
            let chunks = Chunks::new(len, largest, threads);
            let (mut end, mut count) = (0, 0);
            while let Some((offset, size)) = chunks.claim() {
                assert!(offset == end && (1..=largest).contains(&size));
                (end, count) = (end + size, count + 1);
            }
            assert_eq!((end, count, chunks.any_left()), (len, chunks.count(), false));
        }
    }
}

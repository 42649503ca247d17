//! Splits a large copy into chunks, which the copy threads claim from a shared counter.

use super::strided::{Cut, Strided};
use core::sync::atomic::{AtomicUsize, Ordering};

/// Below this, the driver call for a chunk costs more than another thread gains.
const SMALLEST: u64 = 128 << 10;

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
    /// Chunks of at most `largest` bytes, small enough that each of `threads` gets one.
    pub(crate) fn new(len: u64, largest: u64, threads: usize) -> Self {
        let share = len.div_ceil((threads as u64).max(1)).next_multiple_of(4096);
        Self { len, chunk: share.max(SMALLEST).min(largest).max(1), next: AtomicUsize::new(0) }
    }

    pub(crate) fn count(&self) -> usize {
        self.len.div_ceil(self.chunk.max(1)) as usize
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

    proptest::proptest! {
        #[test]
        fn chunks_tile_the_copy(len in 1..40_000_000u64, largest in 4096..2_000_000u64, threads in 0..20usize) {
            let chunks = Chunks::new(len, largest, threads);
            let (mut end, mut count) = (0, 0);
            while let Some((offset, size)) = chunks.claim() {
                assert!(offset == end && (1..=largest).contains(&size));
                (end, count) = (end + size, count + 1);
            }
            assert_eq!((end, count), (len, chunks.count()));
        }
    }
}

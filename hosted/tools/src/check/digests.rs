//! Digests of a mapping's bytes by chunks, which tell where it has changed without keeping a copy.

use super::{LARGEST_READ, between, reads_of};
use core::hash::BuildHasher;
use core::ops::Range;
use outboard_core::Span;
use rustc_hash::FxBuildHasher;

const MOST_CHUNKS: u64 = 4096;
/// How many bytes of a mapping are compared when there is no time for all.
const WINDOW: u64 = 32 << 10;

/// The hash of a chunk, or else [`UNKNOWN`] or [`ATTACHED`].
pub(super) type Digest = u32;
pub(super) const UNKNOWN: Digest = 0;
/// It holds an attached pointer, which differs between the two sides by design.
pub(super) const ATTACHED: Digest = 1;

/// Replaces `bytes` by host memory, which the program may have unmapped or be writing to.
pub(super) fn read_host(span: Span, bytes: &mut Vec<u8>) -> bool {
    bytes.resize(span.len() as usize, 0);
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let iov_base = core::ptr::with_exposed_provenance_mut(span.start() as usize);
    let remote = libc::iovec { iov_base, ..local };
    // glibc has no `gettid` before 2.30.
    let thread = rustix::thread::gettid().as_raw_pid();
    // SAFETY: it writes only to `bytes`, and fails where the source cannot be read.
    unsafe { libc::process_vm_readv(thread, &local, 1, &remote, 1, 0) == bytes.len() as isize }
}

/// How a mapping is cut into chunks.
pub(super) struct Grid {
    pub(super) len: u64,
    chunk: u64,
}

impl Grid {
    pub(super) fn new(len: u64) -> Self {
        Self { len, chunk: len.div_ceil(MOST_CHUNKS).next_power_of_two().max(4) }
    }

    pub(super) fn count(&self) -> usize {
        self.len.div_ceil(self.chunk) as usize
    }

    /// The window halfway through.
    pub(super) fn middle(&self) -> Range<usize> {
        self.window(0..self.count(), (self.len / WINDOW.max(self.chunk) / 2) as usize)
    }

    /// The chunks that share a byte with `span`, for a mapping that lies at `start`.
    pub(super) fn touching(&self, start: u64, span: Span) -> Range<usize> {
        let [from, to] =
            [span.start(), span.end()].map(|at| at.saturating_sub(start).min(self.len));
        (from / self.chunk) as usize..to.div_ceil(self.chunk) as usize
    }

    /// The chunks that are wholly inside it.
    pub(super) fn inside(&self, start: u64, span: Span) -> Range<usize> {
        let [from, to] =
            [span.start(), span.end()].map(|at| at.saturating_sub(start).min(self.len));
        let end = if to == self.len { self.count() } else { (to / self.chunk) as usize };
        (from.div_ceil(self.chunk) as usize).min(end)..end
    }

    pub(super) fn span(&self, start: u64, chunks: Range<usize>) -> Span {
        let at = |chunk: usize| start + (chunk as u64 * self.chunk).min(self.len);
        between(at(chunks.start), at(chunks.end))
    }

    /// Cuts `chunks` into parts of [`WINDOW`] bytes, and returns the one with this number, wrapping
    /// around.
    pub(super) fn window(&self, chunks: Range<usize>, number: usize) -> Range<usize> {
        let size = (WINDOW / self.chunk).max(1) as usize;
        let start = chunks.start + number % chunks.len().div_ceil(size).max(1) * size;
        start..chunks.end.min(start + size)
    }

    /// The digests of a whole mapping's bytes.
    pub(super) fn digests_of(&self, all: &[u8]) -> Vec<Digest> {
        self.digests(0, 0..self.count(), |span, bytes| {
            all[span.start() as usize..span.end() as usize].clone_into(bytes);
            true
        })
    }

    /// The digests of `chunks`, or none if they cannot be read.
    pub(super) fn digests(
        &self,
        start: u64,
        chunks: Range<usize>,
        mut read: impl FnMut(Span, &mut Vec<u8>) -> bool,
    ) -> Vec<Digest> {
        let (span, mut bytes) = (self.span(start, chunks), Vec::new());
        let (mut digests, mut hash) = (Vec::new(), 0u64);
        // Both are powers of two, so a read holds whole chunks, or a part of one.
        let step = self.chunk.min(LARGEST_READ);
        for piece in reads_of(span) {
            if !read(piece, &mut bytes) {
                return Vec::new();
            }
            let mut at = piece.start();
            for part in bytes.chunks(step as usize) {
                (hash, at) = (FxBuildHasher.hash_one((hash, part)), at + part.len() as u64);
                if (at - start) & (self.chunk - 1) == 0 || at == span.end() {
                    digests.push((core::mem::take(&mut hash) as Digest).max(ATTACHED + 1));
                }
            }
        }
        digests
    }
}

/// Stores `values` in `digests`, but leaves the chunks that hold attached pointers marked as such.
pub(super) fn set(digests: &mut [Digest], values: impl IntoIterator<Item = Digest>) {
    let places = digests.iter_mut().zip(values);
    places.filter(|(place, _)| **place != ATTACHED).for_each(|(place, value)| *place = value);
}

/// Makes `digests` unknown, and leaves the marks of attached pointers.
pub(super) fn clear(digests: &mut [Digest]) {
    // Unlike `set` this is vectorised, and each launch does it to thousands.
    digests.iter_mut().for_each(|it| *it = if *it == ATTACHED { ATTACHED } else { UNKNOWN });
}

/// The first to the last chunk of which something is known.
pub(super) fn known(digests: &[Digest], chunks: Range<usize>) -> Range<usize> {
    let mut known = chunks.filter(|&at| digests[at] > ATTACHED);
    known.next().map_or(0..0, |first| first..known.next_back().unwrap_or(first) + 1)
}

/// The first to the last of `chunks` that was known, and is now found to be otherwise.
pub(super) fn changed(
    digests: &[Digest],
    chunks: Range<usize>,
    found: &[Digest],
) -> Option<Range<usize>> {
    let mut changed =
        chunks.zip(found).filter(|&(at, &now)| digests[at] > ATTACHED && digests[at] != now);
    let (first, _) = changed.next()?;
    Some(first..changed.next_back().map_or(first, |(last, _)| last) + 1)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_byte_is_found_in_its_own_chunk_and_unreadable_memory_changes_nothing() {
        for len in [1, 6, 40_001, 3 * LARGEST_READ + 5] {
            let mut bytes = vec![3u8; len as usize];
            let (grid, start) = (Grid::new(len), bytes.as_mut_ptr().expose_provenance() as u64);
            let all = 0..grid.count();
            let before = grid.digests(start, all.clone(), read_host);
            assert_eq!(before.len(), all.len());
            for at in [0, len / 2, len - 1] {
                bytes[at as usize] = 4;
                let after = grid.digests(start, all.clone(), read_host);
                let own = grid.touching(start, Span::new(start + at, 1).unwrap());
                assert_eq!(changed(&before, all.clone(), &after), Some(own));
                bytes[at as usize] = 3;
            }
            assert_eq!(changed(&before, all.clone(), &grid.digests(8, all, read_host)), None);
        }
    }
}

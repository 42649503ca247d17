//! Keeps the blocks that were freed last from the allocator.
//!
//! Once the allocator has a block back, anyone may be given its addresses, even by `mmap`. Only while
//! it is held here is a pointer into it certainly stale.

use crate::blocks::{self, Record};
use crate::origins::{Origin, mix};
use core::sync::atomic::AtomicUsize;
use core::sync::atomic::Ordering::{AcqRel, Relaxed};

/// Threads are spread over this many sets of rings, so that they seldom share a cache line.
const SHARDS: usize = 64;
/// How many blocks of each level a ring holds. The last ring has all higher levels too.
const CAPACITIES: [usize; 6] = [1024, 256, 32, 32, 4, 4];
/// Blocks from this level up, which is 64 KiB, are few enough for all threads to share their rings.
const FIRST_SHARED: usize = 3;
/// A block of this size gives its pages back, and holds only addresses.
const EMPTIED_SIZE: usize = 16 << 20;

struct Held {
    /// 0 if there is none.
    start: AtomicUsize,
    origin: AtomicUsize,
}

#[repr(align(128))]
struct Ring {
    next: AtomicUsize,
    /// Only the pages of the part that is used take memory.
    held: [Held; CAPACITIES[0]],
}

static RINGS: [[Ring; CAPACITIES.len()]; SHARDS] = [const {
    [const {
        let held = [const { Held { start: AtomicUsize::new(0), origin: AtomicUsize::new(0) } }; _];
        Ring { next: AtomicUsize::new(0), held }
    }; _]
}; _];

/// Takes a block that has been pushed out of its ring from the table. The caller must then free it.
#[inline]
fn release(start: usize) -> Option<usize> {
    let record = blocks::starting_at(start).filter(|record| record.block.is_freed)?;
    record.remove().then_some(start)
}

#[cold]
fn give_pages_back(start: usize, size: usize) {
    /// A multiple of every page size.
    const PAGE: usize = 64 << 10;
    let (first, end) = (start.next_multiple_of(PAGE), (start + size) / PAGE * PAGE);
    // SAFETY: the pages are inside a block that the program has done with. `free` leaves `errno` alone.
    unsafe {
        let (errno, pages) =
            (*libc::__errno_location(), core::ptr::with_exposed_provenance_mut(first));
        libc::madvise(pages, end - first, libc::MADV_DONTNEED);
        *libc::__errno_location() = errno;
    }
}

/// Holds a block that the program has freed. Returns an older one, which the caller must free.
#[inline]
pub(crate) fn hold(record: Record, origin: Origin) -> Option<usize> {
    let (start, size) = (record.block.start, record.block.size);
    if size >= EMPTIED_SIZE {
        give_pages_back(start, size);
    }
    record.mark_freed();
    let level = blocks::level_of(size).min(CAPACITIES.len() - 1);
    // SAFETY: it has no preconditions.
    let thread = || unsafe { libc::pthread_self() } as usize;
    let ring = &RINGS[if level < FIRST_SHARED { mix(thread()) % SHARDS } else { 0 }][level];
    // Two threads may pick the same place. One's block is then pushed out early, which does no harm.
    let place = ring.next.load(Relaxed);
    ring.next.store(if place + 1 < CAPACITIES[level] { place + 1 } else { 0 }, Relaxed);
    let older = ring.held[place].start.swap(start, AcqRel);
    ring.held[place].origin.store(origin.0, Relaxed);
    release(older)
}

fn all_held() -> impl Iterator<Item = &'static Held> {
    let rings = RINGS.iter().flat_map(|shard| shard.iter().zip(CAPACITIES));
    let places = rings.flat_map(|(ring, capacity)| &ring.held[..capacity]);
    places.filter(|held| held.start.load(Relaxed) != 0)
}

/// Gives up every block, when memory is short. The caller must free each.
pub(crate) fn drain() -> impl Iterator<Item = usize> {
    all_held().filter_map(|held| release(held.start.swap(0, AcqRel)))
}

pub(crate) fn origin_of_free(start: usize) -> Option<Origin> {
    let held = all_held().find(|held| held.start.load(Relaxed) == start)?;
    Some(Origin(held.origin.load(Relaxed)))
}

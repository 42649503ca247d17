//! The table of the host's blocks, which threads change without a lock.
//!
//! Blocks are sorted into levels by size: under 256 bytes, under 4 KiB, and so on by factors of 16.
//! A level cuts the address space into granules as long as its smallest block, and has a slot for
//! each. No two blocks of a level can start in one granule, so a block's slot is its own for as long
//! as the allocator leaves it the memory. To find the block around an address, look back through 16
//! slots of each level.

use crate::origins::Origin;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicPtr, AtomicUsize};

pub(crate) const LEVELS: usize = 7;
/// A block at any other address is not followed. Allocators do that only with 8 bytes or fewer.
const ALIGNMENT: usize = 16;
const ADDRESS_BITS: usize = 48;

// A slot's word has, from the top: the start within the granule, the size plus 1, and `FREED`.
const OFFSET_SHIFT: usize = 40;
const FREED: usize = 1;
const LARGEST: usize = (1 << (OFFSET_SHIFT - 1)) - 2;

const LEAF_SLOTS: usize = 1 << 16;
const BRANCHES: usize = 1 << 14;

struct Slot {
    /// 0 if no block starts in the granule.
    word: AtomicUsize,
    origin: AtomicUsize,
}

type Leaf = [Slot; LEAF_SLOTS];
type Branch = [AtomicPtr<Leaf>; BRANCHES];

/// A tree for each level. Only the pages that are written take memory.
static ROOTS: [[AtomicPtr<Branch>; BRANCHES]; LEVELS] =
    [const { [const { AtomicPtr::new(core::ptr::null_mut()) }; BRANCHES] }; LEVELS];
/// The size of the largest block that each level has had, which is how far to look back in it.
static REACH: [AtomicUsize; LEVELS] = [const { AtomicUsize::new(0) }; LEVELS];

#[derive(Clone, Copy)]
pub(crate) struct Block {
    pub(crate) start: usize,
    pub(crate) size: usize,
    pub(crate) is_freed: bool,
}

/// A block as it was when its slot was read.
#[derive(Clone, Copy)]
pub(crate) struct Record {
    pub(crate) block: Block,
    slot: &'static Slot,
    word: usize,
}

pub(crate) fn level_of(size: usize) -> usize {
    (size.max(16).ilog2() as usize / 4 - 1).min(LEVELS - 1)
}

/// The length of a level's granules is 2 to this power.
const fn shift(level: usize) -> usize {
    4 * (level + 1)
}

/// Adds a node of zeros to a tree, unless another thread is quicker.
#[cold]
fn grow<T>(link: &AtomicPtr<T>) -> Option<&'static T> {
    let (access, len) = (libc::PROT_READ | libc::PROT_WRITE, size_of::<T>());
    let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
    // SAFETY: a new mapping touches no other memory, and zeros are a valid node. These are bare system
    // calls, because MPI libraries and sanitizers replace `mmap` with code that allocates.
    unsafe {
        let [access, flags, no_file] = [access, flags, -1].map(libc::c_long::from);
        let pages = libc::syscall(libc::SYS_mmap, 0usize, len, access, flags, no_file, 0usize);
        let new = core::ptr::with_exposed_provenance_mut(usize::try_from(pages).ok()?);
        if link.compare_exchange(core::ptr::null_mut(), new, AcqRel, Acquire).is_err() {
            libc::syscall(libc::SYS_munmap, new, len);
        }
        link.load(Acquire).as_ref()
    }
}

#[inline]
fn slot(level: usize, granule: usize, may_grow: bool) -> Option<&'static Slot> {
    #[inline]
    fn follow<T>(link: &AtomicPtr<T>, may_grow: bool) -> Option<&'static T> {
        // SAFETY: nodes are never freed.
        unsafe { link.load(Acquire).as_ref() }.or_else(|| may_grow.then(|| grow(link))?)
    }
    let leaf = granule / LEAF_SLOTS;
    let branch = follow(ROOTS.get(level)?.get(leaf / BRANCHES)?, may_grow)?;
    Some(&follow(&branch[leaf % BRANCHES], may_grow)?[granule % LEAF_SLOTS])
}

#[inline]
fn read(level: usize, granule: usize) -> Option<Record> {
    let slot = slot(level, granule, false)?;
    let word = slot.word.load(Acquire);
    let size = (word % (1 << OFFSET_SHIFT) / 2).checked_sub(1)?;
    let start = (granule << shift(level)) + (word >> OFFSET_SHIFT) * ALIGNMENT;
    Some(Record { block: Block { start, size, is_freed: word & FREED != 0 }, slot, word })
}

/// Notes a block that the allocator has just given out. One that is left out is only not checked.
#[inline]
pub(crate) fn add(start: usize, size: usize, origin: Origin) {
    if !start.is_multiple_of(ALIGNMENT) || start >> ADDRESS_BITS != 0 || size > LARGEST {
        return;
    }
    let level = level_of(size);
    let Some(slot) = slot(level, start >> shift(level), true) else { return };
    if REACH[level].load(Relaxed) < size {
        REACH[level].fetch_max(size, Relaxed);
    }
    let offset = start % (1 << shift(level)) / ALIGNMENT;
    slot.origin.store(origin.0, Relaxed);
    slot.word.store(offset << OFFSET_SHIFT | (size + 1) << 1, Release);
}

#[inline]
pub(crate) fn starting_at(start: usize) -> Option<Record> {
    (0..LEVELS).find_map(|level| {
        read(level, start >> shift(level)).filter(|record| record.block.start == start)
    })
}

/// An empty block counts as holding its own address.
pub(crate) fn each_holding(address: usize, mut visit: impl FnMut(Block)) {
    for (level, reach) in REACH.iter().enumerate() {
        let earliest = address.saturating_sub(reach.load(Relaxed));
        for granule in earliest >> shift(level)..=address >> shift(level) {
            let block = read(level, granule).map(|record| record.block);
            let holds = |block: &Block| address.wrapping_sub(block.start) < block.size.max(1);
            block.filter(holds).into_iter().for_each(&mut visit);
        }
    }
}

impl Record {
    pub(crate) fn origin(&self) -> Origin {
        Origin(self.slot.origin.load(Relaxed))
    }

    pub(crate) fn set_origin(&self, origin: Origin) {
        self.slot.origin.store(origin.0, Relaxed);
    }

    #[inline]
    pub(crate) fn mark_freed(&self) {
        self.slot.word.store(self.word | FREED, Release);
    }

    /// Forgets the block, which must come before the allocator has it back. Of several threads that
    /// try, only one is told that it did.
    #[inline]
    pub(crate) fn remove(&self) -> bool {
        self.slot.word.compare_exchange(self.word, 0, AcqRel, Relaxed).is_ok()
    }
}

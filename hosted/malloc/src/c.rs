//! C's allocation functions. Pointers and sizes are all plain words here.

use crate::blocks::{self, Record};
use crate::entry::Entry;
use crate::origins::Origin;
use crate::{files, quarantine};
use core::ops::Range;
use core::ptr::{with_exposed_provenance, with_exposed_provenance_mut};
use std::sync::OnceLock;

/// A larger block is left to `realloc`, which can move it without a copy.
const LARGEST_MOVED: usize = 1 << 20;

/// The code of `liboutboard.so`, whose blocks the program never sees. It is set once it is known that
/// every free comes here, and no block is kept from the allocator before that.
pub(crate) static OUTBOARD: OnceLock<Range<usize>> = OnceLock::new();

entries! {
    first: find_allocator;
    MALLOC: malloc(size, _, _, caller) => allocate(&MALLOC, [size, 0], size, caller);
    CALLOC: calloc(count, each, _, caller) => allocate(&CALLOC, [count, each], count.saturating_mul(each), caller);
    ALIGNED_ALLOC: aligned_alloc(alignment, size, _, caller) => allocate(&ALIGNED_ALLOC, [alignment, size], size, caller);
    MEMALIGN: memalign(alignment, size, _, caller) => allocate(&MEMALIGN, [alignment, size], size, caller);
    VALLOC: valloc(size, _, _, caller) => allocate(&VALLOC, [size, 0], size, caller);
    POSIX_MEMALIGN: posix_memalign(place, alignment, size, caller) => allocate_into(place, alignment, size, caller);
    REALLOC: realloc(start, size, _, caller) => resize(start, size, caller);
    REALLOCARRAY: reallocarray(start, count, each, caller) => resize(start, count.saturating_mul(each), caller);
    FREE: free(start, _, _, caller) => release(start, caller);
    USABLE_SIZE: malloc_usable_size(start, _, _, _) => usable_size(start);
}

/// Finds the allocator. The process's first allocation does this, so there is no other thread yet.
#[cold]
pub(crate) extern "C" fn find_allocator() {
    ALL.iter().for_each(|entry| entry.take_calls());
    // An old `dlsym` allocates, which comes back here. It does without if it is given null.
    ALL.iter().for_each(|entry| entry.find_next(libc::RTLD_NEXT));
    // LeakSanitizer excuses the loader's blocks, and knows them by the caller of `malloc`.
    if files::has_sanitizer() {
        ALL.iter().for_each(|entry| entry.stand_aside());
    }
}

#[inline]
unsafe fn pass_on(entry: &Entry, [a, b, c]: [usize; 3]) -> usize {
    // SAFETY: the caller's promise.
    entry.next().map_or(0, |next| unsafe { next(a, b, c, 0) })
}

#[inline]
unsafe fn give_back(start: usize) {
    // SAFETY: the caller's promise.
    unsafe { pass_on(&FREE, [start, 0, 0]) };
}

/// Frees the quarantine after an allocation has failed. Returns whether another try is worth it.
#[cold]
pub(crate) fn make_room() -> bool {
    // SAFETY: the program has freed each of them.
    quarantine::drain().map(|start| unsafe { give_back(start) }).count() != 0
}

/// Notes a new block, if there is one, and returns it.
#[inline]
pub(crate) fn note(start: usize, size: usize, caller: usize) -> usize {
    if start != 0 && !OUTBOARD.get().is_some_and(|code| code.contains(&caller)) {
        blocks::add(start, size, Origin::now(caller, size));
    }
    start
}

#[inline]
unsafe fn allocate(entry: &Entry, [a, b]: [usize; 2], size: usize, caller: usize) -> usize {
    // SAFETY: the caller's promise.
    let attempt = || unsafe { pass_on(entry, [a, b, 0]) };
    let start = attempt();
    note(if start == 0 && make_room() { attempt() } else { start }, size, caller)
}

unsafe fn allocate_into(place: usize, alignment: usize, size: usize, caller: usize) -> usize {
    // SAFETY: the caller's promise. The function returns an `int`.
    let attempt = || unsafe { pass_on(&POSIX_MEMALIGN, [place, alignment, size]) } as i32;
    let status = attempt();
    let status = if status == libc::ENOMEM && make_room() { attempt() } else { status };
    if status == 0 {
        // SAFETY: the allocator has just written it.
        note(unsafe { with_exposed_provenance::<usize>(place).read() }, size, caller);
    }
    status as usize
}

/// The live block that the program is giving up. One that it has freed already goes to the allocator
/// first, which then meets the same mistake as it would without us.
#[inline]
unsafe fn live_block(start: usize) -> Option<Record> {
    let record = blocks::starting_at(start)?;
    if record.block.is_freed && record.remove() {
        // SAFETY: the program has freed it.
        unsafe { give_back(start) };
    }
    Some(record).filter(|record| !record.block.is_freed)
}

/// `free`. The result means nothing.
#[inline]
pub(crate) unsafe fn release(start: usize, caller: usize) -> usize {
    // SAFETY: the caller's promise. Only blocks that the program has freed are given back.
    unsafe {
        match live_block(start) {
            Some(record) if OUTBOARD.get().is_some() => {
                let older = quarantine::hold(record, Origin::now(caller, record.block.size));
                older.into_iter().for_each(|older| give_back(older));
            }
            record => {
                record.inspect(|record| _ = record.remove());
                give_back(start);
            }
        }
    }
    0
}

unsafe fn resize(start: usize, size: usize, caller: usize) -> usize {
    // SAFETY: the caller's promise. The copy is of one live block into a larger one.
    unsafe {
        let old = live_block(start).map(|record| (record, record.origin()));
        // Moving it ourselves puts the old block in quarantine. That is not done for small steps, or a
        // buffer that grows by them would be copied each time.
        if let Some(len) = old.map(|(record, _)| record.block.size)
            && len < LARGEST_MOVED
            && size > len + len / 4
            && OUTBOARD.get().is_some()
        {
            let new = allocate(&MALLOC, [size, 0], size, caller);
            if new != 0 {
                with_exposed_provenance_mut::<u8>(new)
                    .copy_from_nonoverlapping(with_exposed_provenance(start), len);
                release(start, caller);
            }
            return new;
        }
        old.inspect(|(record, _)| _ = record.remove());
        let attempt = || pass_on(&REALLOC, [start, size, 0]);
        let new = attempt();
        // With a size of 0, null means that the block was freed.
        let new = if new == 0 && size != 0 && make_room() { attempt() } else { new };
        if let Some((record, origin)) = old.filter(|_| new == 0 && size != 0) {
            blocks::add(start, record.block.size, origin);
        }
        note(new, size, caller)
    }
}

/// A program that asks how much of a block is usable may use that much.
unsafe fn usable_size(start: usize) -> usize {
    // SAFETY: the caller's promise.
    let usable = unsafe { pass_on(&USABLE_SIZE, [start, 0, 0]) };
    let grows = |record: &Record| !record.block.is_freed && record.block.size < usable;
    if let Some(record) = blocks::starting_at(start).filter(grows) {
        let origin = record.origin();
        record.remove();
        blocks::add(start, usable, origin);
    }
    usable
}

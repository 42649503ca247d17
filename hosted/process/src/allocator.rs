//! Host memory for `liboutboard.so` that still works while the process is dying.
//!
//! A signal may find a thread inside `malloc`, with its lock held, and `malloc` itself aborts that way
//! when it finds its heap damaged. The report that follows must allocate all the same.

use core::alloc::{GlobalAlloc, Layout};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous};
use std::alloc::System;
use std::sync::{Mutex, PoisonError};

static IS_DYING: AtomicBool = AtomicBool::new(false);

/// From now on, [`Allocator`] does not call `malloc` or `free`. A handler may call this.
pub(crate) fn avoid_malloc() {
    IS_DYING.store(true, Relaxed);
}

/// The system's allocator, until the process is dying. Then it cuts up fresh pages and frees nothing.
pub struct Allocator;

pub(crate) fn fresh_pages(len: usize) -> Option<*mut u8> {
    let access = ProtFlags::READ | ProtFlags::WRITE;
    // SAFETY: a new mapping touches no existing memory.
    let pages = unsafe { mmap_anonymous(core::ptr::null_mut(), len, access, MapFlags::PRIVATE) };
    pages.ok().map(<*mut _>::cast)
}

#[cold]
fn cut(layout: Layout) -> *mut u8 {
    /// The first unused address of the newest pages, and their end.
    static UNUSED: Mutex<(usize, usize)> = Mutex::new((0, 0));
    let mut unused = UNUSED.lock().unwrap_or_else(PoisonError::into_inner);
    let most = layout.size() + layout.align();
    if unused.1 - unused.0 < most {
        let len = most.max(4 << 20);
        let Some(pages) = fresh_pages(len) else { return core::ptr::null_mut() };
        *unused = (pages.expose_provenance(), pages.addr() + len);
    }
    let start = unused.0.next_multiple_of(layout.align());
    unused.0 = start + layout.size();
    core::ptr::with_exposed_provenance_mut(start)
}

// SAFETY: each block is the system's or a piece of fresh, zeroed pages that is given out once. The
// flag is never cleared, so the system is never given such a piece.
#[allow(clippy::undocumented_unsafe_blocks, reason = "each passes on its caller's promise")]
unsafe impl GlobalAlloc for Allocator {
    #[inline]
    unsafe fn alloc(&self, layout: Layout) -> *mut u8 {
        if IS_DYING.load(Relaxed) { cut(layout) } else { unsafe { System.alloc(layout) } }
    }

    #[inline]
    unsafe fn alloc_zeroed(&self, layout: Layout) -> *mut u8 {
        if IS_DYING.load(Relaxed) { cut(layout) } else { unsafe { System.alloc_zeroed(layout) } }
    }

    #[inline]
    unsafe fn dealloc(&self, block: *mut u8, layout: Layout) {
        if !IS_DYING.load(Relaxed) {
            unsafe { System.dealloc(block, layout) }
        }
    }

    #[inline]
    unsafe fn realloc(&self, block: *mut u8, layout: Layout, size: usize) -> *mut u8 {
        if !IS_DYING.load(Relaxed) {
            return unsafe { System.realloc(block, layout, size) };
        }
        let moved = cut(unsafe { Layout::from_size_align_unchecked(size, layout.align()) });
        if !moved.is_null() {
            unsafe { moved.copy_from_nonoverlapping(block, size.min(layout.size())) };
        }
        moved
    }
}

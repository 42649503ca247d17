//! The other allocators. They keep a header beside each allocation, inside the arena.

use crate::{ARENA, Contender};
use core::alloc::{GlobalAlloc, Layout};
use core::ptr::{NonNull, slice_from_raw_parts_mut, with_exposed_provenance_mut};

/// With enough bins for an arena of 1 MiB, and four for each doubling, as Outboard has.
pub type Rlsf = rlsf::Tlsf<'static, u16, u8, 16, 4>;

impl Contender for Rlsf {
    type Handle = (NonNull<u8>, usize);
    const NEW: Self = Self::new();

    fn start(&mut self, arena: usize) {
        let arena = slice_from_raw_parts_mut(with_exposed_provenance_mut(arena), ARENA);
        // SAFETY: the arena is unused, and outlives the allocator's use.
        unsafe { self.insert_free_block_ptr(NonNull::new(arena).unwrap()) };
    }

    fn allocate(&mut self, size: usize, align: usize) -> Option<Self::Handle> {
        Some((self.allocate(Layout::from_size_align(size, align).ok()?)?, align))
    }

    fn free(&mut self, (pointer, align): Self::Handle) {
        // SAFETY: the handle is from `allocate`, and is used once.
        unsafe { self.deallocate(pointer, align) }
    }
}

macro_rules! global {
    ($heap:ty) => {
        impl Contender for $heap {
            type Handle = (NonNull<u8>, Layout);
            const NEW: Self = Self::empty();

            fn start(&mut self, arena: usize) {
                // SAFETY: the arena is unused, and this is called once.
                unsafe { self.init(arena, ARENA) }
            }

            fn allocate(&mut self, size: usize, align: usize) -> Option<Self::Handle> {
                let layout = Layout::from_size_align(size, align).ok()?;
                // SAFETY: no size is zero.
                Some((NonNull::new(unsafe { self.alloc(layout) })?, layout))
            }

            fn free(&mut self, (pointer, layout): Self::Handle) {
                // SAFETY: the handle is from `allocate`, and is used once.
                unsafe { self.dealloc(pointer.as_ptr(), layout) }
            }
        }
    };
}

global!(embedded_alloc::TlsfHeap);
global!(embedded_alloc::LlffHeap);

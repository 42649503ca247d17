//! The three crates, each with one arena and its fastest way to free.

use crate::churn::{Contender, Workload};
use std::alloc::Layout;
use std::ptr::NonNull;

/// The two that deal in offsets count in units of this, so that they need not align anything.
const UNIT: u32 = 16;

fn arena_units(workload: &Workload) -> Option<u32> {
    (workload.arena_bytes() / u64::from(UNIT)).try_into().ok()
}

pub type Offsets = offset_allocator::Allocator;

impl Contender for Offsets {
    type Handle = offset_allocator::Allocation;

    fn new(workload: &Workload) -> Option<Self> {
        Some(Self::with_max_allocs(arena_units(workload)?, 2 * workload.live as u32 + 16))
    }

    #[inline]
    fn allocate(&mut self, size: u32) -> Self::Handle {
        self.allocate(size / UNIT).unwrap()
    }

    #[inline]
    fn free(&mut self, handle: Self::Handle) {
        self.free(handle);
    }
}

pub type Xalloc = xalloc::SysTlsf<u32>;

impl Contender for Xalloc {
    type Handle = xalloc::SysTlsfRegion;

    fn new(workload: &Workload) -> Option<Self> {
        Some(Self::with_capacity(arena_units(workload)?, 2 * workload.live + 16))
    }

    #[inline]
    fn allocate(&mut self, size: u32) -> Self::Handle {
        self.alloc(size / UNIT).unwrap().0
    }

    #[inline]
    fn free(&mut self, handle: Self::Handle) {
        // SAFETY: the region is from this allocator.
        unsafe { self.dealloc_unchecked(handle) };
    }
}

/// It keeps its records in the memory that it manages, so it is given real memory. It could not
/// manage a GPU's.
pub struct Rlsf {
    tlsf: rlsf::Tlsf<'static, u32, u16, 30, 16>,
    _arena: Box<[u8]>,
}

impl Contender for Rlsf {
    type Handle = NonNull<u8>;

    fn new(workload: &Workload) -> Option<Self> {
        // Written once, so that no page fault is timed.
        let mut arena = vec![1; workload.arena_bytes() as usize].into_boxed_slice();
        let mut tlsf = rlsf::Tlsf::new();
        let bytes =
            NonNull::slice_from_raw_parts(NonNull::new(arena.as_mut_ptr())?.cast(), arena.len());
        // SAFETY: the arena lives as long as the allocator, and nothing else touches it.
        unsafe { tlsf.insert_free_block_ptr(bytes) }?;
        Some(Self { tlsf, _arena: arena })
    }

    #[inline]
    fn allocate(&mut self, size: u32) -> Self::Handle {
        self.tlsf.allocate(Layout::from_size_align(size as usize, UNIT as usize).unwrap()).unwrap()
    }

    #[inline]
    fn free(&mut self, handle: Self::Handle) {
        // SAFETY: it was allocated here with this alignment.
        unsafe { self.tlsf.deallocate(handle, UNIT as usize) };
    }
}

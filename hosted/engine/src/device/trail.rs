//! Tells which of the kernels on one queue was running when the device failed.
//!
//! A fault is noticed only at a later call, and the device's memory is then lost. But host memory is
//! not, so the queue writes each kernel's tag to a pinned word before it starts that kernel.

use super::Device;
use super::launches::tag;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use outboard_core::driver::{Failure, Kernel};
use outboard_core::events::Lease;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::{Error, Result};

/// For kernels that are queued one behind another without a wait.
pub struct Trail {
    device: &'static Device,
    word: Allocation,
    /// The tag that the word will hold when the queue has caught up, or 0 if it has no kernel.
    last: u32,
}

impl Trail {
    /// One with no kernel yet.
    pub fn new(device: &'static Device) -> Result<Self> {
        let word = device.executor().allocate(&Request::new(Pool::Host, 64).for_runtime())?;
        let mut trail = Self { device, word, last: 0 };
        trail.clear();
        device.launches.trails.lock().push(word.address());
        Ok(trail)
    }

    fn word(&self) -> &AtomicU32 {
        // SAFETY: it is pinned host memory, which is ours until `end`.
        unsafe { &*crate::raw::pointer(self.word.address()) }
    }

    /// Call it before each launch on the queue. A run of one kernel costs nothing.
    #[inline]
    pub fn note(&mut self, lease: &mut Lease, kernel: &Kernel) -> Result<()> {
        let tag = tag(kernel.handle);
        match core::mem::replace(&mut self.last, tag) {
            0 => self.word().store(tag, Relaxed),
            last if last == tag => {}
            _ => {
                let (executor, address) = (self.device.executor(), self.word.address());
                // SAFETY: the word is freed only after the queue's wait.
                match unsafe { executor.write_word(lease, address, tag) } {
                    // No kernel is then named, which is better than the wrong one.
                    Err(Error::Driver(error)) if error.failure == Failure::Unsupported => {
                        self.word().store(0, Relaxed)
                    }
                    written => written?,
                }
            }
        }
        Ok(())
    }

    /// Call it when the queue has been waited for.
    #[inline]
    pub fn clear(&mut self) {
        self.last = 0;
        self.word().store(0, Relaxed);
    }

    /// Frees its word.
    ///
    /// # Safety
    ///
    /// The queue has been waited for.
    pub unsafe fn end(self) -> Result<()> {
        self.device.launches.trails.lock().retain(|&word| word != self.word.address());
        // SAFETY: the caller's promise.
        unsafe { self.device.executor().free_allocation(self.word) }
    }
}

//! Ends a short wait sooner than `cuStreamSynchronize` does: the stream writes to a word of host
//! memory behind its work, and the thread watches that word.

use crate::api::{Api, out};
use crate::contents::FAT_BINARY;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use cudarc::driver::sys::{self, CUstream};
use outboard_core::driver::DriverResult;
use std::time::{Duration, Instant};

/// The write is one more call under the driver's lock, which costs threads that take turns more than
/// it saves. So one thread must have waited this often in a row.
const STREAK: u32 = 64;
/// A fault stops the stream before the write, and only the driver can tell of it.
const PATIENCE: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct CompletionFlag {
    /// The word's address, or 0 until it is first needed.
    word: AtomicU64,
    /// A thread is using the word.
    taken: AtomicBool,
    forbidden: AtomicBool,
    last_waiter: AtomicUsize,
    streak: AtomicU32,
}

impl CompletionFlag {
    /// From now on every wait is the driver's own, for a device on which that does more than wait.
    pub(crate) fn forbid(&self) {
        self.forbidden.store(true, Relaxed);
    }

    /// What kernels print is written out by the driver's wait. A fat binary's symbols cannot be seen.
    pub(crate) fn note_image(&self, image: &[u8]) {
        if image.starts_with(FAT_BINARY) || memchr::memmem::find(image, b"vprintf").is_some() {
            self.forbid();
        }
    }

    fn is_worthwhile(&self) -> bool {
        thread_local!(static HERE: u8 = const { 0 });
        let waiter = HERE.with(|here| core::ptr::from_ref(here).addr());
        if self.last_waiter.load(Relaxed) != waiter {
            self.last_waiter.store(waiter, Relaxed);
            self.streak.store(0, Relaxed);
        }
        let streak = self.streak.load(Relaxed);
        if streak < STREAK {
            self.streak.store(streak + 1, Relaxed);
        }
        streak >= STREAK
    }

    /// Waits for the stream's work.
    ///
    /// # Safety
    ///
    /// The stream is alive, and its context is current.
    #[inline]
    pub(crate) unsafe fn wait(&self, api: &Api, stream: CUstream) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        let synchronize = || unsafe { api.cuStreamSynchronize(stream) };
        if self.forbidden.load(Relaxed) || !self.is_worthwhile() || self.taken.swap(true, Acquire) {
            return synchronize();
        }
        // SAFETY: the caller's promise, and the word is ours until the stream has written it.
        let seen = unsafe { self.watch(api, stream) }.inspect_err(|_| self.forbid());
        let waited = if seen == Ok(true) { Ok(()) } else { synchronize() };
        self.taken.store(false, Release);
        waited
    }

    /// Whether the stream's work was seen to complete.
    unsafe fn watch(&self, api: &Api, stream: CUstream) -> DriverResult<bool> {
        if self.word.load(Relaxed) == 0 {
            let flags = sys::CU_MEMHOSTALLOC_DEVICEMAP;
            // SAFETY: `out` gives room for the answer.
            let word = out(|word| unsafe { api.cuMemHostAlloc(word, size_of::<u32>(), flags) })?;
            self.word.store(word, Relaxed);
        }
        let address = self.word.load(Relaxed);
        // SAFETY: the word is allocated until `close`, and the host only touches it atomically.
        let word = unsafe { &*core::ptr::with_exposed_provenance::<AtomicU32>(address as usize) };
        let next = word.load(Relaxed).wrapping_add(1);
        // SAFETY: as above. With no flag, the write follows a barrier that makes earlier ones visible.
        unsafe { api.cuStreamWriteValue32(stream, address, next, 0) }?;
        let start = Instant::now();
        while start.elapsed() < PATIENCE {
            if (0..4096).any(|_| word.load(Acquire) == next) {
                return Ok(true);
            }
        }
        Ok(false)
    }

    /// # Safety
    ///
    /// Nobody is waiting, and the context is current.
    pub(crate) unsafe fn close(&self, api: &Api) -> DriverResult<()> {
        match self.word.swap(0, Relaxed) {
            0 => Ok(()),
            // SAFETY: the caller's promise.
            word => unsafe { api.cuMemFreeHost(word) },
        }
    }
}

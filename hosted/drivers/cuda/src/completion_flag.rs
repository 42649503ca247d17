//! A faster wait for short work than `cuStreamSynchronize`.
//!
//! The stream writes to a word of pinned host memory behind its work, and the waiting thread spins
//! on that word.

use crate::api::{Api, out};
use crate::contents::may_print;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, AtomicUsize};
use cudarc::driver::sys::{self, CUstream};
use outboard_core::driver::DriverResult;
use std::time::{Duration, Instant};

/// The flag is used only after one thread has made this many waits in a row. Queuing the write is
/// one more call under the driver's lock, which costs more than it saves when several threads
/// contend for that lock.
const MIN_STREAK: u32 = 64;
/// How long to spin before falling back on `cuStreamSynchronize`. A fault stops the stream before
/// the write, and only the driver can report it.
const SPIN_LIMIT: Duration = Duration::from_millis(1);

#[derive(Default)]
pub(crate) struct CompletionFlag {
    /// The word's address, or 0 until it is first needed.
    word: AtomicU64,
    /// A thread is using the word.
    taken: AtomicBool,
    disabled: AtomicBool,
    last_waiter: AtomicUsize,
    streak: AtomicU32,
}

impl CompletionFlag {
    /// Makes every later wait use `cuStreamSynchronize`. This is for when its side effects are
    /// needed, such as flushing device `printf`.
    pub(crate) fn disable(&self) {
        self.disabled.store(true, Relaxed);
    }

    /// Disables the flag if the image may call `printf`, whose output only the driver's wait
    /// flushes.
    pub(crate) fn note_image(&self, image: &[u8]) {
        if may_print(image) {
            self.disable();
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
        if streak < MIN_STREAK {
            self.streak.store(streak + 1, Relaxed);
        }
        streak >= MIN_STREAK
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
        if self.disabled.load(Relaxed) || !self.is_worthwhile() || self.taken.swap(true, Acquire) {
            return synchronize();
        }
        // SAFETY: the caller's promise, and the word is ours until the stream has written it.
        let seen = unsafe { self.spin(api, stream) }.inspect_err(|_| self.disable());
        let waited = if seen == Ok(true) { Ok(()) } else { synchronize() };
        self.taken.store(false, Release);
        waited
    }

    /// Queues the write and spins. Returns whether the write arrived within [`SPIN_LIMIT`].
    unsafe fn spin(&self, api: &Api, stream: CUstream) -> DriverResult<bool> {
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
        // SAFETY: the word is mapped for the device, and the stream is alive. With flags of 0, a
        // memory barrier precedes the write, so the stream's earlier writes are visible by then.
        unsafe { api.cuStreamWriteValue32(stream, address, next, 0) }?;
        let start = Instant::now();
        while start.elapsed() < SPIN_LIMIT {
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

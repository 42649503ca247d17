//! The lock around a device's ledger.
//!
//! It is held for tens of nanoseconds and taken on every call, so releasing it is a plain store: a
//! lock that wakes its waiters needs a second atomic instruction, which doubles the cost of an
//! allocation. Waiters spin, then yield, then sleep.

use super::{LEDGER, Ranked};
use core::sync::atomic::{AtomicBool, Ordering};
use outboard_process::threads::relax;
use parking_lot::lock_api::{GuardNoSend, Mutex, RawMutex};

pub(crate) type SpinLock<T> = Mutex<Ranked<LEDGER, Spin>, T>;

/// It has a cache line of its own, so that waiters do not slow the holder.
#[repr(align(128))]
pub(crate) struct Spin(AtomicBool);

// SAFETY: only the thread that swaps in `true` holds it, with acquire and release ordering.
unsafe impl RawMutex for Spin {
    const INIT: Self = Self(AtomicBool::new(false));
    type Guard = GuardNoSend;

    #[inline]
    fn lock(&self) -> GuardNoSend {
        self.try_lock().unwrap_or_else(|| self.contend())
    }

    #[inline]
    fn try_lock(&self) -> Option<GuardNoSend> {
        (!self.0.swap(true, Ordering::Acquire)).then(GuardNoSend::default)
    }

    #[inline]
    unsafe fn unlock(&self, _: GuardNoSend) {
        self.0.store(false, Ordering::Release);
    }

    fn is_locked(&self) -> bool {
        self.0.load(Ordering::Relaxed)
    }
}

impl Spin {
    #[cold]
    fn contend(&self) -> GuardNoSend {
        let mut attempt = 0u32;
        while self.is_locked() || self.try_lock().is_none() {
            relax(attempt);
            attempt = attempt.saturating_add(1);
        }
        GuardNoSend::default()
    }
}

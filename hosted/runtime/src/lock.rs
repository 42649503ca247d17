//! The lock around a device's ledger.
//!
//! It is held for tens of nanoseconds and taken on every call, so releasing it is a plain store: a
//! lock that wakes its waiters needs a second atomic instruction, which doubles the cost of an
//! allocation. Waiters spin, then yield, then sleep.

use crate::device::relax;
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering};

pub(crate) struct Lock<T> {
    held: OwnLine,
    value: UnsafeCell<T>,
}

/// So that waiters do not slow the holder.
#[repr(align(128))]
struct OwnLine(AtomicBool);

// SAFETY: only the thread that swaps in `true` reaches the value, with acquire and release ordering.
unsafe impl<T: Send> Sync for Lock<T> {}

impl<T> Lock<T> {
    pub(crate) fn new(value: T) -> Self {
        Self { held: OwnLine(AtomicBool::new(false)), value: UnsafeCell::new(value) }
    }

    #[inline]
    pub(crate) fn lock(&self) -> Guard<'_, T> {
        if self.held.0.swap(true, Ordering::Acquire) {
            self.held.contend();
        }
        Guard { lock: self, _access: core::marker::PhantomData }
    }
}

impl OwnLine {
    #[cold]
    fn contend(&self) {
        let mut attempt = 0u32;
        while self.0.load(Ordering::Relaxed) || self.0.swap(true, Ordering::Acquire) {
            relax(attempt);
            attempt = attempt.saturating_add(1);
        }
    }
}

pub(crate) struct Guard<'a, T> {
    lock: &'a Lock<T>,
    /// It can be shared only if the value can.
    _access: core::marker::PhantomData<&'a mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    #[inline]
    fn deref(&self) -> &T {
        // SAFETY: the guard holds the lock.
        unsafe { &*self.lock.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    #[inline]
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the guard holds the lock.
        unsafe { &mut *self.lock.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline]
    fn drop(&mut self) {
        self.lock.held.0.store(false, Ordering::Release);
    }
}

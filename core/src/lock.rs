//! The lock for firmware: a mutex that holds a [critical section](critical_section).
//!
//! A task that holds it cannot be preempted, so a task of higher priority never waits for it. It
//! needs no compare-and-swap. The program chooses what a critical section is, usually through a
//! feature of its processor's crate or of its RTOS.

use core::cell::UnsafeCell;
use core::marker::PhantomData;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use critical_section::RestoreState;

/// A mutex for a [`Ledger`](crate::executor::Ledger), whose guard a
/// [`Shell`](crate::executor::Shell) can return. If the value is all zeros, so is the mutex.
///
/// ```
/// use outboard_core::lock::CriticalSectionMutex;
///
/// // SAFETY: each guard is dropped before the next critical section begins or ends.
/// static COUNT: CriticalSectionMutex<u32> = unsafe { CriticalSectionMutex::new(0) };
///
/// *COUNT.lock() += 1;
/// assert_eq!(*COUNT.lock(), 1);
/// ```
// The flag comes first, where an instruction with a short offset reaches it.
#[repr(C)]
pub struct CriticalSectionMutex<T> {
    /// Critical sections nest, so they alone would give one task two guards. This is read and
    /// written only inside one.
    is_locked: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: there is at most one guard, and only a guard reaches the value.
unsafe impl<T: Send> Sync for CriticalSectionMutex<T> {}

impl<T> CriticalSectionMutex<T> {
    /// An unlocked mutex.
    ///
    /// # Safety
    ///
    /// Its guards nest properly with all other critical sections: the one that began last ends
    /// first, and no guard is forgotten. The executor keeps to this.
    pub const unsafe fn new(value: T) -> Self {
        Self { is_locked: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    /// Enters a critical section, which lasts until the guard is dropped. As with other mutexes,
    /// this never returns to a task that holds the guard already.
    pub fn lock(&self) -> Guard<'_, T> {
        // SAFETY: the guard releases it, in the order that the caller of `new` promised.
        let restore = unsafe { critical_section::acquire() };
        while self.is_locked.load(Relaxed) {
            core::hint::spin_loop();
        }
        self.is_locked.store(true, Relaxed);
        Guard { mutex: self, restore, stays_on_its_thread: PhantomData }
    }
}

/// The sole access to the value of a [`CriticalSectionMutex`].
#[must_use = "the mutex is unlocked at once"]
pub struct Guard<'a, T> {
    mutex: &'a CriticalSectionMutex<T>,
    restore: RestoreState,
    stays_on_its_thread: PhantomData<*mut T>,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: this is the only guard.
        unsafe { &*self.mutex.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: this is the only guard.
        unsafe { &mut *self.mutex.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    #[inline(never)]
    fn drop(&mut self) {
        self.mutex.is_locked.store(false, Relaxed);
        // SAFETY: it comes from the `acquire` of this guard, on this thread.
        unsafe { critical_section::release(self.restore) }
    }
}

#[cfg(test)]
mod tests {
    use super::CriticalSectionMutex;

    #[test]
    fn threads_take_turns() {
        // SAFETY: each thread holds one guard at a time.
        let count = unsafe { CriticalSectionMutex::new(0) };
        std::thread::scope(|scope| {
            for _ in 0..4 {
                scope.spawn(|| {
                    for _ in 0..50 {
                        let mut guard = count.lock();
                        let seen = *guard;
                        std::thread::yield_now();
                        *guard = seen + 1;
                    }
                });
            }
        });
        assert_eq!(*count.lock(), 200);
    }
}

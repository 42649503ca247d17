//! A device's lock: the one that the user gave, or else the library's own.

use crate::table::OutboardDriver;
use core::cell::UnsafeCell;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::AtomicBool;

/// Whether the library has a lock of its own. Without compare-and-swap, only the user knows what
/// keeps out the other tasks and cores.
pub(crate) const HAS_OWN_LOCK: bool = cfg!(target_has_atomic = "8");

pub(crate) struct Locked<T> {
    own_lock: AtomicBool,
    value: UnsafeCell<T>,
}

// SAFETY: only a guard reaches the value, and the lock allows one guard at a time.
unsafe impl<T: Send> Sync for Locked<T> {}

impl<T> Locked<T> {
    pub(crate) const fn new(value: T) -> Self {
        Self { own_lock: AtomicBool::new(false), value: UnsafeCell::new(value) }
    }

    pub(crate) fn get_mut(&mut self) -> &mut T {
        self.value.get_mut()
    }

    /// # Safety
    ///
    /// Every call passes the same table, which has been checked.
    pub(crate) unsafe fn lock<'a>(&'a self, table: &'a OutboardDriver) -> Guard<'a, T> {
        let state = match table.lock {
            // SAFETY: the table's author vouches for it.
            Some(lock) => unsafe { lock(table.context) },
            None => own::lock(&self.own_lock),
        };
        Guard { locked: self, table, state }
    }
}

pub(crate) struct Guard<'a, T> {
    locked: &'a Locked<T>,
    table: &'a OutboardDriver,
    state: usize,
}

impl<T> Deref for Guard<'_, T> {
    type Target = T;

    fn deref(&self) -> &T {
        // SAFETY: the lock is held.
        unsafe { &*self.locked.value.get() }
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        // SAFETY: the lock is held.
        unsafe { &mut *self.locked.value.get() }
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        match self.table.unlock {
            // SAFETY: the table's author vouches for it, and its `lock` gave the state.
            Some(unlock) => unsafe { unlock(self.table.context, self.state) },
            None => own::unlock(&self.locked.own_lock, self.state),
        }
    }
}

/// A spin lock. On a Cortex-M its holder also masks interrupts, so that it cannot be preempted by
/// a task that then spins for ever.
mod own {
    use core::sync::atomic::{AtomicBool, Ordering};

    pub(super) fn lock(_is_held: &AtomicBool) -> usize {
        let state = mask_interrupts();
        #[cfg(target_has_atomic = "8")]
        while _is_held.swap(true, Ordering::Acquire) {
            core::hint::spin_loop();
        }
        state
    }

    pub(super) fn unlock(is_held: &AtomicBool, state: usize) {
        is_held.store(false, Ordering::Release);
        restore_interrupts(state);
    }

    #[cfg(cortex_m)]
    fn mask_interrupts() -> usize {
        let primask;
        // SAFETY: it changes only the mask. In unprivileged code it does nothing.
        unsafe { core::arch::asm!("mrs {}, PRIMASK", "cpsid i", out(reg) primask) };
        primask
    }

    #[cfg(cortex_m)]
    fn restore_interrupts(primask: usize) {
        // SAFETY: it puts back the mask that `mask_interrupts` found.
        unsafe { core::arch::asm!("msr PRIMASK, {}", in(reg) primask) };
    }

    #[cfg(not(cortex_m))]
    fn mask_interrupts() -> usize {
        0
    }

    #[cfg(not(cortex_m))]
    fn restore_interrupts(_: usize) {}
}

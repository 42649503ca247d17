//! The order in which locks are taken, which debug builds check.
//!
//! A thread may wait for a lock only if all those that it holds come earlier in the table below. So
//! it never holds two of one rank. Trying a lock is always allowed. A lock that is not in the table
//! is held only for a few lines that take no other.
//!
//! Three locks come before all of these, and are not checked because others own or re-enter them:
//! the dynamic loader's, libgomp's lock on a device, and liboffload's session. The [recording
//! gate](crate::gate) is passed after [`STREAM`].

mod spin;

pub(crate) use spin::SpinLock;

use core::cell::Cell;
use parking_lot::lock_api::{self, RawMutexTimed};

macro_rules! ranks {
    ($($(#[$documentation:meta])* $name:ident,)*) => {
        #[allow(non_camel_case_types, clippy::upper_case_acronyms, reason = "it only counts")]
        enum Rank { $($name),* }
        $($(#[$documentation])* pub const $name: usize = Rank::$name as usize;)*
        const NAMES: &[&str] = &[$(stringify!($name)),*];
    };
}

ranks! {
    /// The right to launch the kernels of a GCC image that uses reverse offload. A launch that waits
    /// runs the kernel's host regions under it.
    REVERSE_OFFLOAD,
    /// The programs on the OpenMP devices. It is held while images load and their constructors run.
    PROGRAMS,
    /// The OpenMP constructs whose waits are deferred. The main thread holds it through a construct.
    DEFERRED_WAITS,
    /// The right to give work to a stream. It may be held across a wait.
    STREAM,
    /// The list of OpenMP devices. No driver is called under it.
    DEVICES,
    /// The list of libraries that have registered images. No driver is called under it.
    LIBRARIES,
    /// The kernels of an OpenMP device. No driver is called under it.
    KERNELS,
    /// What the checker knows of a device's memory. It is held while guards are painted and read, and
    /// released before memory goes back to the driver, whose free may wait for kernels.
    ALLOCATION_LOG,
    /// The profiler's timings of one queue. It is held while the queue's finished events are read.
    TIMINGS,
    /// The profiler's totals for one source line.
    TOTALS,
    /// A device's ledger. No driver is called under it, and no observer runs.
    LEDGER,
}

/// A mutex with a place in the order.
pub type Mutex<const RANK: usize, T> = lock_api::Mutex<Ranked<RANK, parking_lot::RawMutex>, T>;
/// Its guard.
pub type MutexGuard<'a, const RANK: usize, T> =
    lock_api::MutexGuard<'a, Ranked<RANK, parking_lot::RawMutex>, T>;
/// A mutex with a place in the order, which its holder may take again.
pub type ReentrantMutex<const RANK: usize, T> =
    lock_api::ReentrantMutex<Ranked<RANK, parking_lot::RawMutex>, parking_lot::RawThreadId, T>;
/// A reader-writer lock with a place in the order.
pub type RwLock<const RANK: usize, T> = lock_api::RwLock<Ranked<RANK, parking_lot::RawRwLock>, T>;

thread_local! {
    /// How many locks of each rank this thread holds.
    static HELD: [Cell<u8>; NAMES.len()] = const { [const { Cell::new(0) }; _] };
}

/// Call it before a wait for a lock, so that a wrong order panics even where it would not hang.
#[inline]
fn check_order(rank: usize) {
    if cfg!(debug_assertions)
        && let Some(later) = HELD.with(|held| (rank..NAMES.len()).find(|&it| held[it].get() != 0))
    {
        panic!("lock order: {} is taken while {} is held", NAMES[rank], NAMES[later]);
    }
}

#[inline]
fn count(rank: usize, change: i8) {
    if cfg!(debug_assertions) {
        HELD.with(|held| held[rank].update(|count| count.wrapping_add_signed(change)));
    }
}

/// A raw lock that keeps to the order.
pub struct Ranked<const RANK: usize, R>(R);

impl<const RANK: usize, R> Ranked<RANK, R> {
    #[inline]
    fn wait<G>(&self, lock: impl FnOnce(&R) -> G) -> G {
        check_order(RANK);
        let guard = lock(&self.0);
        count(RANK, 1);
        guard
    }

    #[inline]
    fn attempt<G>(&self, try_lock: impl FnOnce(&R) -> Option<G>) -> Option<G> {
        try_lock(&self.0).inspect(|_| count(RANK, 1))
    }
}

/// The methods that take a lock in one way, try it, and release it.
macro_rules! forward {
    ($guard:ident: $lock:ident, $try_lock:ident, $unlock:ident) => {
        type $guard = R::$guard;

        #[inline]
        fn $lock(&self) -> R::$guard {
            self.wait(R::$lock)
        }

        #[inline]
        fn $try_lock(&self) -> Option<R::$guard> {
            self.attempt(R::$try_lock)
        }

        #[inline]
        unsafe fn $unlock(&self, guard: R::$guard) {
            count(RANK, -1);
            // SAFETY: the caller's promise.
            unsafe { self.0.$unlock(guard) }
        }
    };
}

// SAFETY: the inner lock does the locking.
unsafe impl<const RANK: usize, R: lock_api::RawMutex> lock_api::RawMutex for Ranked<RANK, R> {
    const INIT: Self = Self(R::INIT);
    forward!(Guard: lock, try_lock, unlock);

    fn is_locked(&self) -> bool {
        self.0.is_locked()
    }
}

// SAFETY: as above.
unsafe impl<const RANK: usize, R: RawMutexTimed> RawMutexTimed for Ranked<RANK, R> {
    type Duration = R::Duration;
    type Instant = R::Instant;

    fn try_lock_for(&self, time: R::Duration) -> Option<R::Guard> {
        self.attempt(|lock| lock.try_lock_for(time))
    }

    fn try_lock_until(&self, time: R::Instant) -> Option<R::Guard> {
        self.attempt(|lock| lock.try_lock_until(time))
    }
}

// SAFETY: as above.
unsafe impl<const RANK: usize, R: lock_api::RawRwLock> lock_api::RawRwLock for Ranked<RANK, R> {
    const INIT: Self = Self(R::INIT);
    forward!(SharedGuard: lock_shared, try_lock_shared, unlock_shared);
    forward!(ExclusiveGuard: lock_exclusive, try_lock_exclusive, unlock_exclusive);

    fn is_locked(&self) -> bool {
        self.0.is_locked()
    }

    fn is_locked_exclusive(&self) -> bool {
        self.0.is_locked_exclusive()
    }
}

#[cfg(all(test, debug_assertions))]
mod tests {
    use super::*;

    #[test]
    fn a_wait_out_of_order_panics_and_a_try_does_not() {
        let (outer, inner) = (Mutex::<STREAM, _>::new(()), Mutex::<TOTALS, _>::new(()));
        drop((outer.lock(), inner.lock()));
        let held = inner.lock();
        assert!(outer.try_lock().is_some());
        let waited = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| drop(outer.lock())));
        let message = waited.unwrap_err().downcast::<String>().unwrap();
        assert_eq!(*message, "lock order: STREAM is taken while TOTALS is held");
        drop(held);
        drop(outer.lock());
    }
}

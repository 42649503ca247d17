//! Makes threads take turns at short calls of the driver, by spinning.
//!
//! The locks of a stream and of NVIDIA's driver put a waiting thread to sleep. Waking it takes several
//! times as long as the launch that it waited for. A thread that spins for its turn here first finds
//! those locks free. Nothing relies on the turns for safety, so a thread that waits too long goes ahead.

use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

/// After this long the call in progress is no short one, and sleeping costs little beside it.
const PATIENCE: Duration = Duration::from_micros(100);

/// Spins until `is_over` or until the time has passed, and returns whether it is over.
#[inline]
pub(super) fn spin_until(limit: Duration, mut is_over: impl FnMut() -> bool) -> bool {
    let mut start = None;
    loop {
        for _ in 0..32 {
            if is_over() {
                return true;
            }
            core::hint::spin_loop();
        }
        if start.get_or_insert_with(Instant::now).elapsed() > limit {
            return false;
        }
    }
}

/// It has a cache line to itself, because other threads spin on it.
#[derive(Default)]
#[repr(align(128))]
pub(super) struct Turns {
    is_taken: AtomicBool,
}

impl Turns {
    #[inline]
    pub(super) fn try_take(&self) -> bool {
        !self.is_taken.load(Relaxed) && !self.is_taken.swap(true, Relaxed)
    }

    #[inline]
    pub(super) fn give_up(&self) {
        self.is_taken.store(false, Relaxed);
    }

    /// Runs `work` in its turn.
    #[inline]
    pub(super) fn take<T>(&self, work: impl FnOnce() -> T) -> T {
        let has_turn = spin_until(PATIENCE, || self.try_take());
        let result = work();
        if has_turn {
            self.give_up();
        }
        result
    }
}

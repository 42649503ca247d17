//! Measures for how long the executor holds the lock, and so delays an interrupt.

use crate::board::instructions;
use core::ops::{Deref, DerefMut};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};

/// The most instructions so far, or 0 on a board that cannot count them.
pub static LONGEST: AtomicU32 = AtomicU32::new(0);

pub struct Timed<G> {
    guard: G,
    start: u32,
}

impl<G> Timed<G> {
    pub fn new(guard: G) -> Self {
        Self { guard, start: instructions() }
    }
}

impl<G: Deref> Deref for Timed<G> {
    type Target = G::Target;

    fn deref(&self) -> &G::Target {
        &self.guard
    }
}

impl<G: DerefMut> DerefMut for Timed<G> {
    fn deref_mut(&mut self) -> &mut G::Target {
        &mut self.guard
    }
}

impl<G> Drop for Timed<G> {
    fn drop(&mut self) {
        // The lock is still held.
        LONGEST.store(LONGEST.load(Relaxed).max(instructions().wrapping_sub(self.start)), Relaxed);
    }
}

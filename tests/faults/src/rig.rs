//! A shell for tests, which checks that the driver is never called under the lock or in a callback.

use crate::Faulty;
use outboard_core::driver::Driver;
use outboard_core::executor::{Executor, Ledger, Shell, Tuning};
use outboard_core::internal::Hooks;
use outboard_core::storage::{Growable, Storage};
use outboard_core::{Result, Span};
use std::cell::Cell;
use std::ops::{Deref, DerefMut};
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::task::Waker;

thread_local! {
    static LOCKED: Cell<bool> = const { Cell::new(false) };
    static IN_CALLBACK: Cell<bool> = const { Cell::new(false) };
}

pub(crate) fn assert_may_call_driver(call: &str) {
    assert!(!LOCKED.get(), "{call} was called under the lock");
    assert!(!IN_CALLBACK.get(), "{call} was called inside a callback");
}

/// One device behind a [`Faulty`] wrapper, with its ledger.
pub struct Rig<'d, S: Storage = Growable> {
    /// The wrapper that the executor calls.
    pub faults: Faulty<'d>,
    /// How the executor works. Staging buffers are small, so that small tests fill them.
    pub tuning: Tuning,
    /// How many threads stage a large copy.
    pub threads: usize,
    /// What the device's other users do in each step of a wait for memory, and whether to wait on.
    pub others: &'d (dyn Fn(u32) -> bool + Sync),
    /// A clock that ticks whenever the executor backs off.
    pub clock: Option<AtomicU32>,
    /// The tasks that wait for an interrupt, and within how many milliseconds each must be woken.
    pub sleepers: Mutex<Vec<(Waker, Option<u32>)>>,
    ledger: Box<Mutex<Ledger<S>>>,
}

impl<'d, S: Storage> Rig<'d, S>
where
    Ledger<S>: Send,
{
    /// A closed device with the settings that suit it.
    pub fn new(driver: &'d dyn Driver) -> Self {
        let mut tuning = Tuning::DEFAULT;
        tuning.staging_bytes = (driver.info().memory / 16).min(16 << 10) as u32 & !255;
        let rig = Self {
            faults: Faulty::new(driver),
            tuning,
            threads: 1,
            others: &|_| false,
            clock: None,
            sleepers: Mutex::default(),
            ledger: Box::default(),
        };
        rig.ledger().configure_for(driver.info());
        rig
    }

    /// Its executor.
    pub fn executor(&self) -> Executor<'_, Self> {
        Executor::new(self)
    }

    /// Runs `work` as if the driver had called it back.
    pub fn as_callback<T>(&self, work: impl FnOnce() -> T) -> T {
        IN_CALLBACK.set(true);
        let done = work();
        IN_CALLBACK.set(false);
        done
    }

    /// Shuts the device down, and panics if anything of the driver's is left.
    pub fn shut_down(&self) -> Result<()> {
        // SAFETY: a test calls this when it has finished with everything on the device.
        let outcome = unsafe { self.executor().shut_down() };
        assert_eq!(self.faults.live(), [], "left after a shutdown that gave {outcome:?}");
        outcome
    }
}

struct Guard<'a, T>(MutexGuard<'a, T>);

impl<T> Deref for Guard<'_, T> {
    type Target = T;
    fn deref(&self) -> &T {
        &self.0
    }
}

impl<T> DerefMut for Guard<'_, T> {
    fn deref_mut(&mut self) -> &mut T {
        &mut self.0
    }
}

impl<T> Drop for Guard<'_, T> {
    fn drop(&mut self) {
        LOCKED.set(false);
    }
}

// SAFETY: the rig owns its ledger behind a mutex, and `fan_out` joins its threads.
unsafe impl<S: Storage> Shell for Rig<'_, S>
where
    Ledger<S>: Send,
{
    type Storage = S;

    fn driver(&self) -> &dyn Driver {
        &self.faults
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<S>> {
        assert!(!LOCKED.replace(true), "the lock was taken twice by one thread");
        Guard(self.ledger.lock().unwrap_or_else(PoisonError::into_inner))
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn relax(&self, attempt: u32) {
        assert!(attempt < 50_000_000, "a wait never ends");
        if let Some(clock) = &self.clock {
            clock.fetch_add(1, Relaxed);
        }
        std::thread::yield_now();
    }

    fn milliseconds(&self) -> Option<u32> {
        self.clock.as_ref().map(|clock| clock.load(Relaxed))
    }

    fn register_waker(&self, waker: &Waker, within_ms: Option<u32>) {
        self.sleepers.lock().unwrap().push((waker.clone(), within_ms));
    }

    fn in_callback(&self) -> bool {
        IN_CALLBACK.get()
    }

    fn hooks(&self) -> impl Hooks<Self> {
        self
    }

    fn threads(&self) -> usize {
        self.threads
    }

    fn fan_out(&self, threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        std::thread::scope(|scope| {
            let others: Vec<_> = (1..threads).map(|_| scope.spawn(work)).collect();
            let mut outcome = work();
            for other in others {
                outcome = outcome.and(other.join().expect("a staging thread panicked"));
            }
            outcome
        })
    }
}

// SAFETY: blocks are left to the defaults.
unsafe impl<'a, S: Storage> Hooks<Rig<'a, S>> for &Rig<'a, S>
where
    Ledger<S>: Send,
{
    fn await_memory(&self, attempt: u32) -> bool {
        (self.others)(attempt)
    }
}

#[derive(Clone, Copy)]
#[repr(C, align(4096))]
struct Page([u8; 4096]);

/// Whole pages of host memory, which a driver may read and write by address.
pub struct HostBuffer(*mut [Page]);

impl HostBuffer {
    /// At least `len` bytes of a pattern that `seed` decides.
    pub fn new(len: usize, seed: u64) -> Self {
        let mut pages = vec![Page([0; 4096]); len.div_ceil(4096)].into_boxed_slice();
        let mut random = fastrand::Rng::with_seed(seed);
        pages.iter_mut().for_each(|page| random.fill(&mut page.0));
        Self(Box::into_raw(pages))
    }

    /// The address of the byte at `offset`.
    pub fn at(&self, offset: u64) -> u64 {
        self.0.expose_provenance() as u64 + offset
    }

    /// The `len` bytes at `offset`.
    pub fn span(&self, offset: u64, len: u64) -> Span {
        assert!(offset + len <= self.0.len() as u64 * 4096);
        Span::new(self.at(offset), len).expect("inside the buffer")
    }
}

impl Deref for HostBuffer {
    type Target = [u8];
    fn deref(&self) -> &[u8] {
        // SAFETY: the buffer owns these bytes, and tests look only when no copy is in flight.
        unsafe { std::slice::from_raw_parts(self.0.cast(), self.0.len() * 4096) }
    }
}

impl DerefMut for HostBuffer {
    fn deref_mut(&mut self) -> &mut [u8] {
        // SAFETY: as in `deref`.
        unsafe { std::slice::from_raw_parts_mut(self.0.cast(), self.0.len() * 4096) }
    }
}

impl Drop for HostBuffer {
    fn drop(&mut self) {
        // SAFETY: made by `Box::into_raw` in `new`.
        drop(unsafe { Box::from_raw(self.0) });
    }
}

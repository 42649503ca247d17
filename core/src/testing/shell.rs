//! The shell that a [`Machine`](super::Machine) runs on. It logs the heap's blocks.

use crate::driver::{Driver, DriverResult, MemoryKind};
use crate::executor::{Hooks, Ledger, Shell, Tuning};
use crate::lists::Storage;
use crate::ranges::Span;
use core::ops::DerefMut;
use std::boxed::Box;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::vec::Vec;

pub(super) enum BlockChange {
    Added(MemoryKind, Span),
    Removed(MemoryKind, u64),
}

pub(super) struct Logging<'d, S: Storage> {
    driver: &'d dyn Driver,
    tuning: Tuning,
    ledger: Box<Mutex<Ledger<S>>>,
    log: Mutex<Vec<BlockChange>>,
}

/// A failed check must not keep the device from being shut down for the next case.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

impl<'d, S: Storage> Logging<'d, S> {
    pub(super) fn new(driver: &'d dyn Driver) -> Self {
        let tuning = Tuning { staging_bytes: 1024, ..Tuning::DEFAULT };
        Self { driver, tuning, ledger: Box::default(), log: Mutex::default() }
    }

    fn log_added(&self, kind: MemoryKind, address: u64, size: u64) {
        lock(&self.log).push(BlockChange::Added(kind, Span::between(address, address + size)));
    }

    /// What has happened since the last call, in order.
    pub(super) fn take_log(&self) -> Vec<BlockChange> {
        core::mem::take(&mut lock(&self.log))
    }
}

// SAFETY: it owns its ledger behind a lock, and only its machine can reach it.
unsafe impl<S: Storage> Shell for Logging<'_, S>
where
    Ledger<S>: Send,
{
    type Storage = S;

    fn driver(&self) -> &dyn Driver {
        self.driver
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<S>> {
        lock(&self.ledger)
    }

    fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    fn hooks(&self) -> impl Hooks<Self> {
        Logger
    }
}

struct Logger;

// SAFETY: the methods call the driver as the defaults do.
unsafe impl<'d, S: Storage> Hooks<Logging<'d, S>> for Logger
where
    Ledger<S>: Send,
{
    fn allocate_block(
        &self,
        shell: &Logging<'d, S>,
        kind: MemoryKind,
        size: u64,
    ) -> DriverResult<u64> {
        shell.driver.allocate(kind, size).inspect(|&address| shell.log_added(kind, address, size))
    }

    fn allocate_in_bank(&self, shell: &Logging<'d, S>, bank: u32, size: u64) -> DriverResult<u64> {
        let allocated = shell.driver.allocate_in_bank(bank, size);
        allocated.inspect(|&address| shell.log_added(MemoryKind::Device, address, size))
    }

    unsafe fn free_block(
        &self,
        shell: &Logging<'d, S>,
        kind: MemoryKind,
        address: u64,
        _: bool,
    ) -> DriverResult<()> {
        lock(&shell.log).push(BlockChange::Removed(kind, address));
        // SAFETY: the caller's promise.
        unsafe { shell.driver.free(kind, address) }
    }
}

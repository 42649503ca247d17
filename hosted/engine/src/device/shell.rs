//! What the core's executor is lent: this process's lock, threads and tools.

use super::{Device, monitor};
use crate::observers::unobserved;
use crate::{copy_threads, host_copy, idle_trim};
use core::ops::DerefMut;
use core::sync::atomic::Ordering::Relaxed;
use outboard_core::Result;
use outboard_core::driver::{Direction, Driver, DriverResult, MemoryKind};
use outboard_core::executor::{Ledger, Shell, Tuning};
use outboard_core::internal::prelude::*;
use outboard_core::internal::{Clue, Help, Hooks};
use outboard_core::observe::Observer;
use outboard_core::storage::Growable;
use outboard_process::{calls, threads};

/// A device as the core sees it. No other crate can get one, so none can call a driver.
#[repr(transparent)]
pub struct DeviceShell(Device);

impl DeviceShell {
    fn device(&self) -> &'static Device {
        // SAFETY: only `Device::add` makes a device, and leaks it.
        unsafe { &*core::ptr::from_ref(&self.0) }
    }
}

// SAFETY: the driver, tuning and ledger are this device's own for its whole life, the ledger is
// behind a lock, and the copy threads and `host_copy` do as the trait asks.
unsafe impl Shell for DeviceShell {
    type Storage = Growable;

    #[inline]
    fn driver(&self) -> &dyn Driver {
        self.0.driver()
    }

    #[inline]
    fn ledger(&self) -> impl DerefMut<Target = Ledger<Growable>> {
        self.0.ledger()
    }

    #[inline]
    fn tuning(&self) -> &Tuning {
        self.0.tuning()
    }

    #[inline]
    fn hooks(&self) -> impl Hooks<Self> {
        self
    }

    fn relax(&self, attempt: u32) {
        threads::relax(attempt);
    }

    #[inline]
    fn progress(&self) -> bool {
        self.0.serve_kernels()
    }

    #[inline]
    fn observer(&self) -> Option<&dyn Observer> {
        self.0.observer()
    }

    fn in_callback(&self) -> bool {
        self.0.in_callback()
    }

    fn threads(&self) -> usize {
        copy_threads::size()
    }

    fn fan_out(&self, threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        // Observers hear of the whole copy, on its own thread, and not of its chunks.
        copy_threads::fan_out(threads, &|| unobserved(work))
    }

    unsafe fn copy_host(
        &self,
        direction: Direction,
        to: *mut u8,
        from: *const u8,
        len: usize,
        total: u64,
    ) {
        // SAFETY: the caller's promise.
        unsafe { host_copy::copy_chunk(direction, to, from, len, total) }
    }
}

/// The devices that this process may use, which after a fork are not all.
fn usable() -> impl Iterator<Item = &'static Device> {
    Device::all().filter(|device| !device.facts.is_programs_own && device.check_fork().is_ok())
}

/// One round of the idle trim. Returns whether more are needed.
fn trim_all() -> bool {
    // There is nobody to tell of a failure. If it lost the device, the next use says so.
    usable().for_each(|device| _ = device.executor().trim_idle());
    usable().any(|device| device.executor().needs_idle_trim())
}

// SAFETY: `placement` allocates and frees through the driver.
unsafe impl Hooks<DeviceShell> for &DeviceShell {
    fn allocate_block(&self, _: &DeviceShell, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let _inside = calls::enter();
        self.0.placement.allocate(self.driver(), kind, size)
    }

    unsafe fn free_block(
        &self,
        _: &DeviceShell,
        kind: MemoryKind,
        address: u64,
        is_idle: bool,
    ) -> DriverResult<()> {
        let _inside = calls::enter();
        // SAFETY: the caller's promise. Without a fixed range, every block is the driver's own choice.
        unsafe {
            match is_idle && self.0.fixed_range().is_none() {
                true => self.driver().free_idle(kind, address),
                false => self.0.placement.free(self.driver(), kind, address),
            }
        }
    }

    #[inline]
    fn note(&self, clue: Clue<'_>) {
        match clue {
            Clue::Launching(kernel) => self.0.launches.note(kernel),
            Clue::Named(kernel, name) => {
                self.0.launches.name(kernel, name);
                monitor::get().inspect(|monitor| monitor.kernel_found(self.device(), kernel));
            }
            Clue::Lost(error) => {
                _ = monitor::get().inspect(|it| it.device_lost(self.device(), error))
            }
            _ => {}
        }
    }

    fn wants_each_item(&self) -> bool {
        !self.0.has_one_observer() || monitor::get().is_none_or(|it| it.wants_each_item())
    }

    fn each_peer(&self, host_memory: bool, visit: &mut dyn FnMut(&DeviceShell)) {
        if host_memory || self.0.has_peers.load(Relaxed) {
            let others = usable().filter(|other| !core::ptr::eq(*other, &self.0));
            others.for_each(|other| visit(other.shell()));
        }
    }

    fn with_helpers(
        &self,
        _: &DeviceShell,
        threads: usize,
        bytes: u64,
        help: &(dyn Fn() -> Help + Sync),
        lead: &mut (dyn FnMut() -> Result<()> + Send),
    ) -> Result<()> {
        copy_threads::with_helpers(threads, bytes, help, lead)
    }

    fn expects_helpers(&self, bytes: u64) -> bool {
        copy_threads::expects_helpers(bytes)
    }

    fn prepare_download(&self, host: u64, len: u64) {
        host_copy::populate(host, len);
    }

    fn await_helpers(&self, _: &DeviceShell, attempt: u32) {
        copy_threads::await_helpers(attempt);
    }

    fn start_idle_trim(&self) {
        if !self.0.facts.is_programs_own {
            idle_trim::start(trim_all);
        }
    }

    fn await_memory(&self, attempt: u32) -> bool {
        !self.0.facts.is_programs_own && idle_trim::await_memory(attempt)
    }
}

//! One device: the core's ledger and a driver, with this process's lock and threads.

use crate::lock::Lock;
use crate::placement::Placement;
use crate::platform::Platform;
use crate::settings::settings;
use crate::watch::{self, Launches, Observers};
use core::any::TypeId;
use core::ops::DerefMut;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use outboard_core::Result;
use outboard_core::driver::{DeviceInfo, Direction, Discovered, Driver, DriverResult, MemoryKind};
use outboard_core::executor::{Ledger, Shell, Tuning};
use outboard_core::heap::Pool;
use outboard_core::observe::{Clue, Observer};
use outboard_core::storage::Growable;
use std::sync::{Arc, OnceLock};

/// The operations of a device.
pub type Executor<'a> = outboard_core::executor::Executor<'a, DeviceShell>;
/// One construct.
pub type Plan = outboard_core::mapping::Plan<Growable>;

/// A device of this process.
pub struct Device {
    platform: Platform,
    found: Discovered,
    tuning: Tuning,
    observers: Observers,
    pub(crate) placement: Placement,
    launches: Arc<Launches>,
    server: OnceLock<Box<Server>>,
    /// How many front ends hold it. Locked while the last one shuts it down.
    holders: parking_lot::Mutex<u32>,
    /// Another device's queues have been given its memory.
    pub(crate) has_peers: AtomicBool,
    ledger: Lock<Ledger<Growable>>,
}

impl Device {
    /// A closed device, with this process's settings.
    pub fn new(platform: Platform, found: Discovered) -> Self {
        let settings = settings();
        let mut ledger = Ledger::new();
        ledger.configure_for(found.driver.info());
        ledger.heap.share_device(found.driver.info().memory, settings.tuning.cache_keep);
        for pool in Pool::ALL {
            let mut chosen = ledger.heap.settings(pool);
            chosen.largest_pooled = settings.largest_pooled.unwrap_or(chosen.largest_pooled);
            chosen.block_capacity = settings.block_capacity.unwrap_or(chosen.block_capacity);
            // The setting is the device pool's cap, and only lowers the smaller caps of the others.
            let most = if pool == Pool::Device { u64::MAX } else { chosen.cache_cap };
            chosen.cache_cap = settings.cache_cap.map_or(chosen.cache_cap, |cap| cap.min(most));
            ledger.heap.configure(pool, chosen);
        }
        Self {
            platform,
            launches: Launches::new(platform, &found.uid),
            found,
            tuning: settings.tuning,
            observers: Observers::default(),
            placement: Placement::new(settings.record_to.is_some()),
            server: OnceLock::new(),
            holders: parking_lot::Mutex::new(0),
            has_peers: AtomicBool::new(false),
            ledger: Lock::new(ledger),
        }
    }

    /// Its operations.
    #[inline]
    pub fn executor(&self) -> Executor<'_> {
        Executor::new(self.shell())
    }

    #[inline]
    fn shell(&self) -> &DeviceShell {
        // SAFETY: the shell is a transparent wrapper of the device.
        unsafe { &*core::ptr::from_ref(self).cast::<DeviceShell>() }
    }

    #[inline]
    pub(crate) fn driver(&self) -> &dyn Driver {
        &*self.found.driver
    }

    #[inline]
    pub(crate) fn ledger(&self) -> impl DerefMut<Target = Ledger<Growable>> {
        self.ledger.lock()
    }

    #[inline]
    pub(crate) fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    #[inline]
    pub(crate) fn observer(&self) -> Option<&dyn Observer> {
        self.observers.hook()
    }

    /// Whether this thread is inside a callback, where it must not call the driver.
    pub fn in_callback(&self) -> bool {
        crate::callback::in_callback() || self.found.driver.in_callback()
    }

    /// Its driver.
    pub fn platform(&self) -> Platform {
        self.platform
    }

    /// The product's name.
    pub fn name(&self) -> &str {
        &self.found.name
    }

    /// What images must be built for.
    pub fn architecture(&self) -> &str {
        &self.found.architecture
    }

    /// A name for this very device that stays the same from run to run.
    pub fn uid(&self) -> &str {
        &self.found.uid
    }

    /// Its limits.
    #[inline]
    pub fn info(&self) -> &DeviceInfo {
        self.found.driver.info()
    }

    pub(crate) fn launches(&self) -> &Launches {
        &self.launches
    }

    /// Adds an observer behind those that it has, unless it is one of them.
    pub fn watch(&self, observer: &'static dyn Observer) {
        self.observers.add(observer);
    }

    /// Keeps other front ends from shutting the device down, until [`Device::let_go`].
    pub fn hold(&self) {
        let mut holders = self.holders.lock();
        *holders += 1;
        self.executor().set_shared(*holders > 1);
    }

    /// Whether more than one front end holds it.
    pub fn is_shared(&self) -> bool {
        *self.holders.lock() > 1
    }

    /// Ends a hold. The last one shuts the device down, and any other gives back cached memory.
    ///
    /// # Safety
    ///
    /// The holder has released its queues and marks, and uses nothing more that it has on the device.
    pub unsafe fn let_go(&self) -> Result<()> {
        let mut holders = self.holders.lock();
        *holders = holders.saturating_sub(1);
        self.executor().set_shared(*holders > 1);
        // SAFETY: the caller's promise, and there is no other holder to use the device.
        if *holders == 0 { unsafe { self.executor().shut_down() } } else { self.executor().trim() }
    }

    /// Answers the requests of running kernels, and returns whether any kernel may make them.
    #[inline]
    pub fn serve_kernels(&self) -> bool {
        self.server.get().is_some_and(|server| server.serve_all())
    }

    /// Adds to what [`Device::serve_kernels`] calls, unless a closure from the same place is there.
    pub fn serve_with<F: Fn() -> bool + Send + Sync + 'static>(&self, serve: F) {
        let (kind, next) = (TypeId::of::<F>(), OnceLock::new());
        let mut new = Box::new(Server { kind, serve: Box::new(serve), next });
        let mut place = &self.server;
        while let Err(refused) = place.set(new) {
            let Some(other) = place.get().filter(|other| other.kind != kind) else { return };
            (new, place) = (refused, &other.next);
        }
    }
}

/// Answers one sort of request from kernels. The list only grows, so reading it takes no lock.
struct Server {
    kind: TypeId,
    serve: Box<dyn Fn() -> bool + Send + Sync>,
    next: OnceLock<Box<Server>>,
}

impl Server {
    fn serve_all(&self) -> bool {
        (self.serve)() | self.next.get().is_some_and(|next| next.serve_all())
    }
}

/// Lets another thread get on: by spinning, then by yielding, then by ever longer sleeps.
pub fn relax(attempt: u32) {
    match attempt {
        0..64 => (0..1 << attempt.min(3)).for_each(|_| core::hint::spin_loop()),
        64..256 => std::thread::yield_now(),
        _ => std::thread::sleep(Duration::from_micros(u64::from(attempt - 255).min(200))),
    }
}

/// A device as the core sees it. No other crate can get one, so front ends have neither the ledger
/// nor the driver, and do everything through [`Device::executor`].
#[repr(transparent)]
pub struct DeviceShell(Device);

// SAFETY: the driver, tuning and ledger are this device's own for its whole life, the ledger is
// behind a lock, and the crew and `host_copy` do as the trait asks.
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

    fn allocate_block(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        self.0.placement.allocate(self.driver(), kind, size)
    }

    unsafe fn free_block(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        unsafe { self.0.placement.free(self.driver(), kind, address) }
    }

    unsafe fn free_idle_block(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        // SAFETY: the caller's promise. Without a fixed range, every block is the driver's own choice.
        unsafe {
            match self.0.fixed_range() {
                Some(_) => self.free_block(kind, address),
                None => self.driver().free_idle(kind, address),
            }
        }
    }

    fn relax(&self, attempt: u32) {
        relax(attempt);
    }

    #[inline]
    fn progress(&self) -> bool {
        self.0.serve_kernels()
    }

    #[inline]
    fn observer(&self) -> Option<&dyn Observer> {
        self.0.observer()
    }

    #[inline]
    fn note(&self, clue: Clue<'_>) {
        match clue {
            Clue::Named(kernel, name) => self.0.launches.name(kernel, name),
            Clue::Launching(kernel) => self.0.launches.note(kernel),
            Clue::Lost(error) => self.0.launches.report_loss(error),
            _ => {}
        }
    }

    fn in_callback(&self) -> bool {
        self.0.in_callback()
    }

    fn each_peer(&self, host_memory: bool, visit: &mut dyn FnMut(&Self)) {
        if host_memory || self.0.has_peers.load(Relaxed) {
            let others = Platform::devices_found().filter(|other| !core::ptr::eq(*other, &self.0));
            others.for_each(|other| visit(other.shell()));
        }
    }

    fn start_tidying(&self) {
        // A program's own driver expects calls only from the program.
        if self.0.platform != Platform::Custom {
            crate::tidier::start();
        }
    }

    fn await_memory(&self, attempt: u32) -> bool {
        self.0.platform != Platform::Custom && crate::tidier::await_memory(attempt)
    }

    fn threads(&self) -> usize {
        crate::crew::size()
    }

    fn fan_out(&self, threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        // Observers hear of the whole copy, on its own thread, and not of its chunks.
        crate::crew::fan_out(threads, &|| watch::unobserved(work))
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
        unsafe { crate::host_copy::copy_chunk(direction, to, from, len, total) }
    }
}

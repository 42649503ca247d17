//! One device: the core's ledger and a driver, with this process's lock and threads.

mod callback;
mod launches;
mod monitor;
mod placement;
mod shell;
mod trail;

pub use callback::{as_callback, in_callback};
pub use launches::RecentLaunches;
pub use monitor::{Monitor, fatal, take_leave};
pub use placement::Claim;
pub use trail::Trail;

use crate::lock::SpinLock;
use crate::observers::Observers;
use crate::settings::settings;
use core::any::TypeId;
use core::ops::DerefMut;
use core::sync::atomic::{
    AtomicBool, AtomicU32,
    Ordering::{Acquire, Release},
};
use outboard_backend::{Backend, Discovered, Facts};
use outboard_core::driver::{DeviceInfo, Driver};
use outboard_core::executor::{Ledger, Tuning};
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_core::observe::Observer;
use outboard_core::storage::Growable;
use outboard_process::state::{self, PerProcess};
use placement::Placement;
use shell::DeviceShell;
use std::sync::OnceLock;

/// The first device. The list only grows, so reading it takes no lock.
static FIRST: OnceLock<&Device> = OnceLock::new();

/// The operations of a device.
pub type Executor<'a> = outboard_core::executor::Executor<'a, DeviceShell>;
/// One construct.
pub type Plan = outboard_core::mapping::Plan<Growable>;

/// A device of this process.
pub struct Device {
    backend: &'static dyn Backend,
    facts: &'static Facts,
    next: OnceLock<&'static Device>,
    /// The [generation](state::generation) of the process that may use it.
    generation: AtomicU32,
    found: Discovered,
    tuning: Tuning,
    observers: Observers,
    placement: Placement,
    launches: RecentLaunches,
    server: OnceLock<Box<Server>>,
    /// How many front ends hold it. Locked while the last one shuts it down.
    holders: parking_lot::Mutex<u32>,
    /// Another device's queues have been given its memory.
    pub(crate) has_peers: AtomicBool,
    ledger: SpinLock<Ledger<Growable>>,
}

impl Device {
    /// Adds a closed device to the process for good, with the process's settings.
    pub fn add(backend: &'static dyn Backend, found: Discovered) -> &'static Self {
        let device: &Self = Box::leak(Box::new(Self::new(backend, found)));
        monitor::get().inspect(|monitor| monitor.device_added(device));
        let mut place = &FIRST;
        while place.set(device).is_err() {
            place = &place.wait().next;
        }
        device
    }

    /// Every device that has been added, open or not.
    pub fn all() -> impl Iterator<Item = &'static Self> {
        core::iter::successors(FIRST.get(), |device| device.next.get()).copied()
    }

    fn new(backend: &'static dyn Backend, found: Discovered) -> Self {
        let settings = settings();
        let tuning = settings.tuning_for(backend.facts());
        let mut ledger = Ledger::new();
        ledger.configure_for(found.driver.info());
        ledger.heap.share_device(found.driver.info().memory, tuning.cache_keep);
        for pool in Pool::ALL {
            let mut chosen = ledger.heap.settings(pool);
            settings.configure(backend.facts(), pool, &mut chosen);
            ledger.heap.configure(pool, chosen);
        }
        Self {
            backend,
            facts: backend.facts(),
            next: OnceLock::new(),
            generation: state::generation().into(),
            launches: RecentLaunches::default(),
            found,
            tuning,
            observers: Observers::default(),
            placement: Placement::new(settings.record_to.is_some()),
            server: OnceLock::new(),
            holders: parking_lot::Mutex::new(0),
            has_peers: AtomicBool::new(false),
            ledger: SpinLock::new(ledger),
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
    fn driver(&self) -> &dyn Driver {
        &*self.found.driver
    }

    /// Its ledger, for tools to read. Nothing may be called while it is held.
    #[inline]
    pub fn ledger(&self) -> impl DerefMut<Target = Ledger<Growable>> {
        self.ledger.lock()
    }

    /// Whether some thread holds its ledger at this moment, perhaps this very one.
    pub fn is_locked(&self) -> bool {
        self.ledger.is_locked()
    }

    /// How its executor goes about its work.
    #[inline]
    pub fn tuning(&self) -> &Tuning {
        &self.tuning
    }

    /// All its observers as one, unless it has none.
    #[inline]
    pub fn observer(&self) -> Option<&dyn Observer> {
        self.observers.hook()
    }

    /// Whether it has just one.
    #[inline]
    pub fn has_one_observer(&self) -> bool {
        self.observers.is_one()
    }

    /// Fails in a forked child that cannot go on with this device.
    #[inline]
    pub fn check_fork(&self) -> Result<(), &'static str> {
        let is_ours = self.generation.load(Acquire) == state::generation();
        if is_ours { Ok(()) } else { self.inherit() }
    }

    /// A child has its own copy of all that is on a device in host memory. It can go on with that,
    /// unless a thread that it lacks was at work there.
    #[cold]
    fn inherit(&self) -> Result<(), &'static str> {
        static DECIDING: PerProcess<std::sync::Mutex<()>> = PerProcess::new();
        let _deciding = DECIDING.get().lock();
        if self.generation.load(Acquire) == state::generation() {
            return Ok(());
        }
        if !self.facts.runs_on_host {
            return Err(state::FORKED_TOO_LATE);
        }
        let is_settled =
            || matches!(self.executor().state(), DeviceState::Ready | DeviceState::Closed);
        if self.is_locked() || self.executor().is_in_use() || !is_settled() {
            return Err(
                "this process was forked while its parent had work on the device, and cannot \
                        use it; wait for that work before the fork",
            );
        }
        // The tools do not follow a child, so nothing would take freed memory out of quarantine.
        self.ledger().heap.guard_with(0);
        self.generation.store(state::generation(), Release);
        Ok(())
    }

    /// Whether this thread is inside a callback, where it must not call the driver.
    pub fn in_callback(&self) -> bool {
        in_callback() || self.found.driver.in_callback()
    }

    /// Its vendor.
    pub fn backend(&self) -> &'static dyn Backend {
        self.backend
    }

    /// What holds for all of that vendor's devices.
    #[inline]
    pub fn facts(&self) -> &'static Facts {
        self.facts
    }

    /// Whether the other device is of the same vendor.
    pub fn is_like(&self, other: &Self) -> bool {
        self.facts.name == other.facts.name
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

    /// The kernels that it was last given.
    pub fn launches(&self) -> &RecentLaunches {
        &self.launches
    }

    /// Adds an observer behind those that it has, unless it is one of them.
    pub fn observe_with(&self, observer: &'static dyn Observer) {
        self.observers.add(observer);
    }

    /// Keeps other front ends from shutting the device down, until [`Device::let_go`].
    pub fn hold(&self) {
        let mut holders = self.holders.lock();
        *holders += 1;
        self.executor().set_shared(*holders > 1);
    }

    /// Says that another device's work may use its memory, so that its fences cover the others too.
    pub fn note_peers(&self) {
        self.has_peers.store(true, Release);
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
    pub unsafe fn let_go(&self) -> outboard_core::Result<()> {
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
        let _inside = outboard_process::calls::enter();
        (self.serve)() | self.next.get().is_some_and(|next| next.serve_all())
    }
}

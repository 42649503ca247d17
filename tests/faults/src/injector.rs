//! A driver around a driver, which counts its calls and fails some of them.

use outboard_core::driver::*;
use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{CStr, c_void};
use std::sync::{Mutex, MutexGuard, PoisonError};

/// The text of every injected error.
pub const INJECTED: &str = "injected fault";

#[derive(Default)]
enum Schedule {
    #[default]
    Never,
    After(u64, Failure),
    OneIn(u32, Failure, fastrand::Rng),
    Named(&'static str, u64, Failure),
}

#[derive(Default)]
struct Books {
    schedule: Schedule,
    injected: Vec<&'static str>,
    /// An injected loss fails every call until the device is closed.
    lost: bool,
    calls: BTreeMap<&'static str, u64>,
    live: BTreeSet<(&'static str, u64)>,
    /// Ranges whose unlocking was made to fail, and has not been done since.
    stuck: BTreeMap<u64, u64>,
}

/// A driver that fails on purpose.
///
/// A failed call does nothing, with exceptions that keep the contract and the wrapped driver sound:
/// a failed wait still waits, and a failed call that destroys or invalidates something still does.
/// Pages that failed to unlock stay locked, at the latest until `close`.
pub struct Faulty<'d> {
    inner: &'d dyn Driver,
    books: Mutex<Books>,
}

impl<'d> Faulty<'d> {
    /// A wrapper that fails nothing yet.
    pub fn new(inner: &'d dyn Driver) -> Self {
        Self { inner, books: Mutex::default() }
    }

    fn books(&self) -> MutexGuard<'_, Books> {
        self.books.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Lets `calls` calls through, and fails the next.
    pub fn fail_after(&self, calls: u64, failure: Failure) {
        self.books().schedule = Schedule::After(calls, failure);
    }

    /// Lets `calls` calls of the method `name` through, and fails the next.
    pub fn fail_named(&self, name: &'static str, calls: u64, failure: Failure) {
        self.books().schedule = Schedule::Named(name, calls, failure);
    }

    /// Fails one call in `period` on average, in an order that `seed` decides.
    pub fn fail_randomly(&self, seed: u64, period: u32, failure: Failure) {
        self.books().schedule = Schedule::OneIn(period, failure, fastrand::Rng::with_seed(seed));
    }

    /// Injects no more faults. A lost device stays lost until it is closed.
    pub fn heal(&self) {
        self.books().schedule = Schedule::Never;
    }

    /// The calls at which a fault was injected.
    pub fn injected(&self) -> Vec<&'static str> {
        self.books().injected.clone()
    }

    /// How often the method `name` has been called. Only methods that can fail are counted.
    pub fn count(&self, name: &str) -> u64 {
        self.books().calls.get(name).copied().unwrap_or(0)
    }

    /// The count of each method that has been called, after which all start again from 0.
    pub fn take_counts(&self) -> BTreeMap<&'static str, u64> {
        std::mem::take(&mut self.books().calls)
    }

    /// What has been made and not destroyed: the call that made it, and its handle or address.
    pub fn live(&self) -> Vec<(&'static str, u64)> {
        self.books().live.iter().copied().collect()
    }

    fn gate(&self, call: &'static str) -> DriverResult<()> {
        crate::rig::assert_may_call_driver(call);
        let books = &mut *self.books();
        *books.calls.entry(call).or_default() += 1;
        if books.lost {
            return Err(DriverError::new(Failure::DeviceLost, call, INJECTED));
        }
        let failure = match &mut books.schedule {
            Schedule::Never => return Ok(()),
            Schedule::Named(name, ..) if *name != call => return Ok(()),
            Schedule::OneIn(period, failure, random) => match random.u32(..*period) {
                0 => *failure,
                _ => return Ok(()),
            },
            &mut (Schedule::After(0, failure) | Schedule::Named(_, 0, failure)) => {
                books.schedule = Schedule::Never;
                failure
            }
            Schedule::After(left, _) | Schedule::Named(_, left, _) => {
                *left -= 1;
                return Ok(());
            }
        };
        books.injected.push(call);
        books.lost = failure == Failure::DeviceLost && call != "open";
        Err(DriverError::new(failure, call, INJECTED))
    }

    fn make(
        &self,
        call: &'static str,
        make: impl FnOnce() -> DriverResult<u64>,
    ) -> DriverResult<u64> {
        self.gate(call)?;
        let handle = make()?;
        assert!(self.books().live.insert((call, handle)), "{call} gave {handle:#x} twice");
        Ok(handle)
    }

    fn forget(&self, maker: &'static str, handle: u64) {
        let was_live = self.books().live.remove(&(maker, handle));
        assert!(was_live, "{handle:#x} is not a live result of {maker}");
    }
}

/// Methods that do nothing when they are made to fail.
macro_rules! gated {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        unsafe fn $name(&self, $($argument: $type),*) -> DriverResult<$result> {
            self.gate(stringify!($name))?;
            // SAFETY: the caller's promise.
            unsafe { self.inner.$name($($argument),*) }
        }
    )*};
}

// SAFETY: every call is either passed on, or fails in a way that the contract allows.
unsafe impl Driver for Faulty<'_> {
    gated! {
        copy(queue: Queue, direction: Direction, to: u64, from: u64, len: u64) -> ();
        copy_rect(queue: Queue, direction: Direction, rect: &Rect) -> ();
        fill(queue: Queue, address: u64, pattern: &[u8], len: u64) -> ();
        clean(host: u64, len: u64) -> ();
        query(queue: Queue) -> bool;
        flush(queue: Queue) -> ();
        reach_peer(peer: Native) -> bool;
        record(queue: Queue, event: Event) -> ();
        query_event(event: Event) -> bool;
        wait_event(event: Event) -> ();
        fence(event: Event) -> ();
        follow(queue: Queue, event: Event) -> ();
        elapsed(start: Event, end: Event) -> u64;
        call_host(queue: Queue, function: unsafe extern "C" fn(*mut c_void), argument: *mut c_void) -> ();
        prefetch(queue: Queue, direction: Direction, address: u64, len: u64) -> ();
        advise(address: u64, len: u64, advice: Advice) -> ();
        kernel(module: Module, name: &CStr) -> Kernel;
        global(module: Module, name: &CStr) -> Global;
        occupancy(kernel: &Kernel, threads: u32, shared_bytes: u32) -> u32;
        launch(queue: Queue, launch: &Launch<'_>) -> ();
    }

    fn info(&self) -> &DeviceInfo {
        self.inner.info()
    }

    fn open(&self) -> DriverResult<()> {
        self.make("open", || self.inner.open().map(|()| 0)).map(drop)
    }

    unsafe fn close(&self) -> DriverResult<()> {
        let gated = self.gate("close");
        self.books().lost = false;
        let stuck = std::mem::take(&mut self.books().stuck);
        for (host, len) in stuck {
            self.forget("lock_pages", host);
            // SAFETY: the core asked for exactly this.
            unsafe { self.inner.unlock_pages(host, len) }?;
        }
        self.forget("open", 0);
        // SAFETY: the caller's promise.
        gated.and(unsafe { self.inner.close() })
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        self.make("allocate", || self.inner.allocate(kind, size))
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        self.forget("allocate", address);
        // SAFETY: the caller's promise.
        self.gate("free").and(unsafe { self.inner.free(kind, address) })
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        self.make("create_queue", || Ok(self.inner.create_queue()?.0)).map(Queue)
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        self.forget("create_queue", queue.0);
        // SAFETY: the caller's promise.
        self.gate("destroy_queue").and(unsafe { self.inner.destroy_queue(queue) })
    }

    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        self.gate("wait").and(unsafe { self.inner.wait(queue) })
    }

    unsafe fn invalidate(&self, host: u64, len: u64) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        self.gate("invalidate").and(unsafe { self.inner.invalidate(host, len) })
    }

    unsafe fn abort(&self) {
        crate::rig::assert_may_call_driver("abort");
        // SAFETY: the caller's promise.
        unsafe { self.inner.abort() }
    }

    fn wait_idle(&self, spare_captures: bool) -> DriverResult<()> {
        self.gate("wait_idle")?;
        self.inner.wait_idle(spare_captures)
    }

    fn create_event(&self, timed: bool) -> DriverResult<Event> {
        self.make("create_event", || Ok(self.inner.create_event(timed)?.0)).map(Event)
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        self.forget("create_event", event.0);
        // SAFETY: the caller's promise.
        self.gate("destroy_event").and(unsafe { self.inner.destroy_event(event) })
    }

    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        self.gate("lock_pages")?;
        // SAFETY: the caller's promise.
        let device = unsafe { self.inner.lock_pages(host, len) }?;
        self.books().live.insert(("lock_pages", host));
        Ok(device)
    }

    unsafe fn unlock_pages(&self, host: u64, len: u64) -> DriverResult<()> {
        self.books().stuck.insert(host, len);
        self.gate("unlock_pages")?;
        self.books().stuck.remove(&host);
        self.forget("lock_pages", host);
        // SAFETY: the caller's promise.
        unsafe { self.inner.unlock_pages(host, len) }
    }

    unsafe fn load(&self, image: &[u8], log: &mut dyn std::fmt::Write) -> DriverResult<Module> {
        // SAFETY: the caller's promise.
        self.make("load", || Ok(unsafe { self.inner.load(image, log) }?.0)).map(Module)
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        self.forget("load", module.0);
        // SAFETY: the caller's promise.
        self.gate("unload").and(unsafe { self.inner.unload(module) })
    }

    fn set_limit(&self, limit: Limit, bytes: u64) -> DriverResult<()> {
        self.gate("set_limit")?;
        self.inner.set_limit(limit, bytes)
    }

    fn free_memory(&self) -> Option<u64> {
        self.inner.free_memory()
    }

    fn locked(&self, host: u64) -> Option<Locked> {
        self.inner.locked(host)
    }

    fn native(&self) -> Native {
        self.inner.native()
    }

    unsafe fn native_queue(&self, queue: Queue) -> u64 {
        // SAFETY: the caller's promise.
        unsafe { self.inner.native_queue(queue) }
    }
}

//! The executor, which carries out what the data structures decide. Nothing else calls the driver.
//!
//! A device's state is its [`Ledger`]: the heap, the mapping table, and the pools of queues and
//! events. You keep the ledger behind a lock in a type that implements [`Shell`]. An [`Executor`]
//! is a reference to that shell, with the operations as its methods.
//!
//! The lock is never held across a driver call or while an observer is notified.

mod bulk;
mod caches;
#[cfg(feature = "mapping")]
mod constructs;
mod copies;
pub(crate) mod deferred;
mod device;
mod events;
mod fitting;
#[cfg(feature = "alloc")]
mod for_kernels;
#[cfg(feature = "alloc")]
mod for_tools;
mod futures;
#[cfg(all(feature = "alloc", feature = "programs"))]
mod graphs;
#[cfg(feature = "alloc")]
mod guards;
pub(crate) mod hooks;
mod marks;
mod memory;
pub(crate) mod ordered;
mod pinning;
#[cfg(target_has_atomic = "ptr")]
mod pipeline;
mod pools;
#[cfg(feature = "programs")]
mod programs;
mod queued;
mod queues;
mod rows;
#[cfg(feature = "alloc")]
mod sharing;
mod staging;
#[cfg(feature = "alloc")]
mod streams;
#[cfg(feature = "mapping")]
mod table;
mod timeouts;
pub(crate) mod transfer;
#[cfg(all(feature = "alloc", feature = "mapping"))]
pub(crate) mod unwaited;

#[cfg(feature = "mapping")]
pub use constructs::Region;
pub(crate) use hooks::Hooks;
pub use marks::Mark;

use crate::deferred::{Deferred, Fence, HAS_FENCES};
use crate::driver::{DeviceInfo, Direction, Driver, DriverError, DriverResult, Failure};
use crate::events::{Events, Loan};
use crate::heap::Heap;
use crate::lists::Storage;
#[cfg(feature = "mapping")]
use crate::mapping::Table;
use crate::observe::{Happening, Observer};
use crate::pins::Pins;
use crate::queues::{Lease, Queues};
use crate::states::{DeviceState, DeviceStep, Programs};
use crate::steps::{Attempt, Clue, Step, Work};
use crate::{Error, Result};
use core::ops::DerefMut;

/// All of the runtime's state for one device.
// The small fields come first, where instructions with short offsets reach them.
#[repr(C)]
pub struct Ledger<S: Storage> {
    state: DeviceState,
    /// One thread is locking or unlocking pages.
    pinning: bool,
    /// One thread is writing part of a unit of the device's transfer alignment.
    patching: bool,
    /// Some construct has had to wait for another. From then on, regions record an event behind
    /// their uploads.
    contended: bool,
    /// The idle trim is giving blocks back.
    #[cfg(feature = "alloc")]
    is_trimming: bool,
    /// How many threads are waiting for this device as part of another device's fence.
    waiters: u32,
    staging_buffers: u32,
    pins: Pins<S>,
    queues: Queues<S>,
    /// A fence that is under way, and the event that was recorded for it.
    fence: Option<(Fence, Loan)>,
    /// The pools of untimed and of timed events.
    events: [Events<S>; 2],
    #[cfg(feature = "programs")]
    programs: Programs<S>,
    /// Its memory. Read it and configure it; allocate and free through the executor.
    pub heap: Heap<S>,
    deferred: Deferred<S>,
    /// Its mappings.
    #[cfg(feature = "mapping")]
    pub table: Table<S>,
}

impl<S: Storage> Default for Ledger<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Ledger<S> {
    /// A closed device with nothing on it.
    pub const fn new() -> Self {
        Self {
            heap: Heap::new(),
            #[cfg(feature = "mapping")]
            table: Table::new(),
            pins: Pins::new(),
            queues: Queues::new(),
            deferred: Deferred::new(),
            fence: None,
            events: [Events::new(), Events::new()],
            #[cfg(feature = "programs")]
            programs: Programs::new(),
            state: DeviceState::Closed,
            pinning: false,
            patching: false,
            contended: false,
            #[cfg(feature = "alloc")]
            is_trimming: false,
            waiters: 0,
            staging_buffers: 0,
        }
    }

    /// Gives every pool the settings that suit the device and the storage. Opening the device does
    /// that for each pool that has not been configured, so call this only to change them from there.
    pub fn configure_for(&mut self, info: &DeviceInfo) {
        self.heap.configure_for(info);
    }

    /// Where the device is in its life.
    pub fn state(&self) -> DeviceState {
        self.state
    }

    fn is_ready(&self) -> bool {
        matches!(self.state, DeviceState::Ready)
    }

    /// Whether the idle trim, or another device's fence, is using this device's driver. A shutdown
    /// waits for those.
    fn has_waiters(&self) -> bool {
        #[cfg(feature = "alloc")]
        if self.is_trimming {
            return true;
        }
        HAS_FENCES && self.waiters != 0
    }

    /// Its pinned ranges.
    pub(crate) fn pins(&self) -> &Pins<S> {
        &self.pins
    }

    /// Its queues.
    pub(crate) fn queues(&self) -> &Queues<S> {
        &self.queues
    }

    /// Its timed or untimed events.
    pub(crate) fn events(&self, timed: bool) -> &Events<S> {
        &self.events[usize::from(timed)]
    }
}

/// Whether the host memory of a mapping is pinned while it is mapped.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum PinMapped {
    /// No.
    Never,
    /// Where that can be done.
    IfPossible,
    /// Yes, and failing to is an error.
    Always,
}

/// How the executor goes about its work. Start from [`Tuning::DEFAULT`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Tuning {
    /// The bytes of a queue's staging buffer, which is used in halves. 0 turns staging off. A
    /// buffer is never larger than 1/16 of the device's memory.
    pub staging_bytes: u32,
    /// The most staging buffers. A queue that gets none makes one driver call for each piece of a
    /// copy.
    pub staging_buffers: u32,
    /// A larger copy that does not fit a staging buffer goes straight to the driver, and not through
    /// the buffers in chunks.
    pub largest_staged: u64,
    /// Make the staging buffers for a large copy when the device opens, and not in the first such copy.
    pub stages_from_start: bool,
    /// Queues to make when the device opens.
    pub initial_queues: u32,
    /// Events to make when the device opens.
    pub initial_events: u32,
    /// The stack of each kernel thread, if not the driver's default.
    pub stack_bytes: Option<u64>,
    /// The heap behind `malloc` in kernels, if not the driver's default.
    pub heap_bytes: Option<u64>,
    /// Whether mapped host memory is pinned.
    pub pin_mapped: PinMapped,
    /// Wait after every copy and launch, so that a failure is blamed on the right one.
    pub synchronous: bool,
    /// Never invalidate a CUDA graph that the program is capturing. With this off, a fence for
    /// deferred frees is quicker and does not block, but invalidates such captures.
    pub spare_captures: bool,
    /// How long a wait may last before the device is given up: see [`Error::TimedOut`]. It needs
    /// [`Shell::milliseconds`]. `None` means 10 seconds if there is that clock, and `u32::MAX` never.
    pub timeout_ms: Option<u32>,
    /// The bytes of cached device memory that the idle trim leaves. `None` means 1/256 of the
    /// device's memory.
    #[cfg(feature = "alloc")]
    pub cache_keep: Option<u64>,
}

impl Tuning {
    /// Up to 48 staging buffers of 2 MiB, and everything made on first use.
    pub const DEFAULT: Self = Self {
        staging_bytes: 2 << 20,
        staging_buffers: 48,
        largest_staged: u64::MAX,
        stages_from_start: false,
        initial_queues: 0,
        initial_events: 0,
        stack_bytes: None,
        heap_bytes: None,
        pin_mapped: PinMapped::Never,
        synchronous: false,
        spare_captures: true,
        timeout_ms: None,
        #[cfg(feature = "alloc")]
        cache_keep: None,
    };
}

/// What the executor needs from its environment: the driver, a lock around the ledger, and
/// optionally threads and an observer. Only the first two methods are required.
///
/// # Safety
///
/// Every call returns the same driver, tuning and ledger, and there is always a clock or never. Only one caller at a time gets the
/// ledger, and no other shell returns that ledger. `fan_out` returns only after every call of
/// `work` has returned, and `copy_host` really copies the bytes.
///
/// The executor trusts its ledger and the handles that it has given out. So the implementer must
/// also make sure that all code that can reach the shell
///
/// - changes the ledger only to configure it, and to associate device memory that stays valid;
/// - passes a [`Lease`], [`Mark`], [`Region`] or taken event only to the executor that made it,
///   gives an event back only once, and uses none of them after a shutdown or a reset;
/// - uses a region only with the plan that began it, unchanged.
pub unsafe trait Shell: Sync {
    /// What the ledger is made of.
    type Storage: Storage;

    /// The device.
    fn driver(&self) -> &dyn Driver;

    /// Takes the lock. It is held only for short stretches of bookkeeping, and never across a wait
    /// or a driver call. Where tasks have priorities, it must not be a plain spin lock: firmware
    /// can use `lock::CriticalSectionMutex`, or its RTOS's mutex.
    fn ledger(&self) -> impl DerefMut<Target = Ledger<Self::Storage>>;

    /// How to go about the work.
    fn tuning(&self) -> &Tuning {
        &Tuning::DEFAULT
    }

    /// Backs off while waiting for another thread, as by yielding. With a clock, it is also called
    /// between the polls of a wait for the device. `attempt` counts the calls in one wait, from 0. Where tasks have priorities, it must let those of lower priority run, as
    /// by sleeping for a tick.
    fn relax(&self, attempt: u32) {
        let _ = attempt;
        core::hint::spin_loop();
    }

    /// A clock that counts milliseconds and may wrap around. With one, every wait has a
    /// [timeout](Tuning::timeout_ms), and polls the driver instead of calling [`Driver::wait`]. The
    /// driver then needs [`Capabilities::ABORT`](crate::driver::Capabilities::ABORT).
    #[inline]
    fn milliseconds(&self) -> Option<u32> {
        None
    }

    /// Has `waker` woken at the device's next interrupt, and at the latest after `within_ms`. Several
    /// tasks may be waiting at once. Waking early is harmless, and the default wakes at once, so
    /// that [`Executor::wait_async`] polls.
    fn register_waker(&self, waker: &core::task::Waker, within_ms: Option<u32>) {
        let _ = within_ms;
        waker.wake_by_ref();
    }

    /// Serves calls from running kernels to the host (RPC), and returns whether any kernel may make
    /// such calls. While it returns true, the executor's waits poll instead of blocking.
    fn progress(&self) -> bool {
        false
    }

    /// The observer to notify, if any.
    fn observer(&self) -> Option<&dyn Observer> {
        None
    }

    /// Whether this thread is inside a driver's callback, where it must not call the driver.
    fn in_callback(&self) -> bool {
        false
    }

    /// See [`crate::internal`].
    #[doc(hidden)]
    #[inline]
    fn hooks(&self) -> impl Hooks<Self> {}

    /// How many threads, this one included, [`Shell::fan_out`] can use.
    fn threads(&self) -> usize {
        1
    }

    /// Calls `work` on this thread and on up to `threads - 1` others, and returns the first error.
    fn fan_out(&self, threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        let _ = threads;
        work()
    }

    /// Copies one chunk of a copy of `total` bytes, into or out of a staging buffer.
    ///
    /// # Safety
    ///
    /// As for [`core::ptr::copy_nonoverlapping`].
    unsafe fn copy_host(
        &self,
        direction: Direction,
        to: *mut u8,
        from: *const u8,
        len: usize,
        total: u64,
    ) {
        let _ = (direction, total);
        // SAFETY: the caller's promise.
        unsafe { core::ptr::copy_nonoverlapping(from, to, len) }
    }
}

/// The operations of one device. The device is opened by the first that needs it.
///
/// Its safe methods are sound because of what the [`Shell`]'s implementer promises.
pub struct Executor<'a, H: Shell> {
    shell: &'a H,
}

impl<H: Shell> Clone for Executor<'_, H> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<H: Shell> Copy for Executor<'_, H> {}

impl<'a, H: Shell> Executor<'a, H> {
    /// The executor for a shell's device.
    pub const fn new(shell: &'a H) -> Self {
        Self { shell }
    }

    fn driver(&self) -> &'a dyn Driver {
        self.shell.driver()
    }

    fn info(&self) -> &'a DeviceInfo {
        self.driver().info()
    }

    /// Shares the chunks of a copy between threads. They claim chunks from an atomic counter, so a
    /// processor without compare-and-swap uses only this thread.
    #[inline]
    fn fan_out(&self, threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
        if cfg!(target_has_atomic = "ptr") { self.shell.fan_out(threads, work) } else { work() }
    }

    #[inline]
    fn notify<'h>(&self, happening: impl FnOnce() -> Happening<'h>) {
        if let Some(observer) = self.shell.observer() {
            observer.observe(&happening());
        }
    }

    /// Notifies the observer of an error that the user's mistake caused, and returns the error.
    #[inline]
    fn refuse(&self, attempt: Attempt, error: Error) -> Error {
        self.notify(|| Happening::Step(Step::Refused { attempt, error: &error }));
        error
    }

    /// Runs `give`, which submits `work` to the queue, and notifies the observer before and after.
    #[inline(always)]
    fn observed<T>(
        &self,
        lease: &mut Lease,
        work: Work<'_>,
        give: impl FnOnce(&mut Lease) -> Result<T>,
    ) -> Result<T> {
        let (observer, queue) = (self.shell.observer(), lease.queue());
        if let Some(observer) = observer {
            observer.observe(&Happening::Step(Step::Submitting { queue, work }));
        }
        let given = give(lease);
        if let Some(observer) = observer {
            let (failed, starts) = (given.is_err(), core::mem::take(&mut lease.starts_next));
            observer.observe(&Happening::Step(Step::Submitted { queue, work, failed, starts }));
            // The work has already completed, so no wait will follow to report that.
            if given.is_ok() && !lease.busy {
                observer.observe(&Happening::Completed { queue, failure: None });
            }
        }
        given
    }

    /// Every driver result passes through here, so that a lost device is noticed wherever it shows.
    #[inline]
    fn checked<T>(&self, result: DriverResult<T>) -> Result<T> {
        result.map_err(|error| {
            self.note_failure(&error);
            Error::Driver(error)
        })
    }

    #[cold]
    fn note_failure(&self, error: &DriverError) {
        if error.failure == Failure::DeviceLost
            && self.shell.ledger().state.step(DeviceStep::Lose(*error))
        {
            defmt_or_log::error!("device lost: {}: {}", error.call, error.text);
            self.shell.hooks().note(Clue::Lost(error));
        }
    }
}

/// The destination and the source of a copy between the host and the device.
fn ends(direction: Direction, host: u64, device: u64) -> (u64, u64) {
    if direction == Direction::ToHost { (host, device) } else { (device, host) }
}

fn pointer(address: u64) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

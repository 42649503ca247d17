//! Whether the process is running, exiting, or a child that was forked after a device was used.
//!
//! Such a child has none of its parent's threads, neither ours nor a vendor's, and may have
//! inherited a lock that one of them held.

use core::cell::Cell;
use core::sync::atomic::Ordering::{AcqRel, Acquire, Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU8, AtomicU32};
use std::sync::Once;
use std::time::{Duration, Instant};

const RUNNING: u8 = 0;
const EXITING: u8 = 1;
const FORKED: u8 = 2;

/// How long an exit or a fork waits for background work. A stuck driver must not hold up either.
const PATIENCE: Duration = Duration::from_secs(2);

static STATE: AtomicU8 = AtomicU8::new(RUNNING);
static HAS_USED_DEVICE: AtomicBool = AtomicBool::new(false);
static GENERATION: AtomicU32 = AtomicU32::new(0);
/// The threads that are inside [`in_background`], and those that are about to fork.
static IN_BACKGROUND: AtomicU32 = AtomicU32::new(0);
static FORKING: AtomicU32 = AtomicU32::new(0);

thread_local! {
    static IS_IN_BACKGROUND: Cell<bool> = const { Cell::new(false) };
}

fn watch_forks() {
    extern "C" fn before() {
        FORKING.fetch_add(1, SeqCst);
        await_background();
    }
    extern "C" fn in_parent() {
        FORKING.fetch_sub(1, SeqCst);
    }
    extern "C" fn in_child() {
        FORKING.store(0, SeqCst);
        IN_BACKGROUND.store(IS_IN_BACKGROUND.get().into(), SeqCst);
        GENERATION.fetch_add(1, Relaxed);
        STATE.fetch_or(if HAS_USED_DEVICE.load(Relaxed) { FORKED } else { RUNNING }, SeqCst);
    }
    static ONCE: Once = Once::new();
    ONCE.call_once(|| {
        // SAFETY: the handlers only use atomics and sleep.
        unsafe { libc::pthread_atfork(Some(before), Some(in_parent), Some(in_child)) };
    });
}

/// Notes that a device is in use, so that a child forked from now on knows that it came too late.
pub fn note_use() {
    watch_forks();
    HAS_USED_DEVICE.store(true, Relaxed);
}

/// Whether this is a child that was forked after [`note_use`].
#[inline]
pub fn is_forked() -> bool {
    STATE.load(Relaxed) & FORKED != 0
}

/// What such a child is told when it asks for something that did not survive the fork.
pub const FORKED_TOO_LATE: &str = "this process was forked after its parent first used a device, and cannot use one; fork earlier, or exec";

/// Fails in such a child.
#[inline]
pub fn check_fork() -> Result<(), &'static str> {
    if is_forked() { Err(FORKED_TOO_LATE) } else { Ok(()) }
}

/// A number that is higher in a forked child than in its parent.
#[inline]
pub fn generation() -> u32 {
    GENERATION.load(Relaxed)
}

/// Whether `exit` has been called, and has passed the point that [`crate::exit::watch`] set.
#[inline]
pub fn is_exiting() -> bool {
    STATE.load(Relaxed) & EXITING != 0
}

pub(crate) fn begin_exit() {
    STATE.fetch_or(EXITING, SeqCst);
    await_background();
}

fn await_background() {
    let (own, start) = (u32::from(IS_IN_BACKGROUND.get()), Instant::now());
    while IN_BACKGROUND.load(SeqCst) > own && start.elapsed() < PATIENCE {
        std::thread::sleep(Duration::from_micros(200));
    }
}

/// Runs one round of the work that a thread of ours does unasked, unless the process is exiting or
/// about to fork. Both wait for the round, so no driver shuts down under it and no child inherits
/// its locks.
pub fn in_background<T>(work: impl FnOnce() -> T) -> Option<T> {
    IN_BACKGROUND.fetch_add(1, SeqCst);
    IS_IN_BACKGROUND.set(true);
    let done = (STATE.load(SeqCst) & EXITING == 0 && FORKING.load(SeqCst) == 0).then(work);
    IS_IN_BACKGROUND.set(false);
    IN_BACKGROUND.fetch_sub(1, SeqCst);
    done
}

/// A static value that starts afresh in a forked child, such as the state of a set of threads.
pub struct PerProcess<T>(AtomicPtr<Generation<T>>);

struct Generation<T> {
    number: u32,
    value: T,
    /// The parent's, whose locks may be held. It is only kept reachable, for leak checkers.
    _earlier: *mut Self,
}

impl<T: Default + Sync> PerProcess<T> {
    /// One whose value is made on first use.
    #[allow(clippy::new_without_default, reason = "it is only made in statics")]
    pub const fn new() -> Self {
        Self(AtomicPtr::new(core::ptr::null_mut()))
    }

    /// This process's value.
    #[inline]
    pub fn get(&'static self) -> &'static T {
        let known = self.0.load(Acquire);
        // SAFETY: it is null, or a box that is never freed.
        match unsafe { known.as_ref() } {
            Some(known) if known.number == generation() => &known.value,
            _ => self.replace(known),
        }
    }

    #[cold]
    fn replace(&'static self, known: *mut Generation<T>) -> &'static T {
        watch_forks();
        let new = Generation { number: generation(), value: T::default(), _earlier: known };
        let new = Box::into_raw(Box::new(new));
        if self.0.compare_exchange(known, new, AcqRel, Acquire).is_err() {
            // SAFETY: another thread came first, so nobody has seen this box.
            drop(unsafe { Box::from_raw(new) });
        }
        self.get()
    }
}

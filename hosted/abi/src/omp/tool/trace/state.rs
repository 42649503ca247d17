//! What the tool has asked for on each device, and who is collecting records for it.

use super::record::Forms;
use crate::omp::target::Target;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use parking_lot::{Mutex, MutexGuard, RwLock};

pub(super) type Request = unsafe extern "C" fn(c_int, *mut *mut c_void, *mut usize);
pub(super) type Complete = unsafe extern "C" fn(c_int, *mut c_void, usize, u64, c_int);

/// The records that the tool wants.
#[derive(Clone, Copy, Default)]
pub(super) struct Wanted {
    /// A bit for each value of `ompt_callbacks_t`.
    events: u64,
    /// `ompt_native_mon_flag_t`.
    pub(super) native: c_int,
}

impl Wanted {
    pub(super) fn has(self, event: c_int) -> bool {
        self.events & 1 << event != 0
    }

    pub(super) fn add(&mut self, event: c_int) {
        self.events |= 1 << event;
    }

    pub(super) fn remove(&mut self, forms: Forms) {
        self.events &= !(1 << forms.plain | 1 << forms.emi);
    }
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(super) enum Phase {
    #[default]
    Stopped,
    Running,
    Paused,
}

#[derive(Default)]
pub(super) struct State {
    /// The tool has been given the device, and has not heard of its end.
    pub(super) is_open: bool,
    pub(super) wanted: Wanted,
    phase: Phase,
    /// They outlast a stop, for the constructs that were under way. Without them records are dropped.
    pub(super) callbacks: Option<(Request, Complete)>,
    /// The thread of each [`Collector`].
    collectors: Vec<u64>,
}

impl State {
    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    pub(super) fn enter(&mut self, phase: Phase) {
        USES.fetch_add(usize::from(phase == Phase::Running), Relaxed);
        USES.fetch_sub(usize::from(self.phase == Phase::Running), Relaxed);
        self.phase = phase;
    }

    /// How many batches are still being collected, apart from those of one thread.
    pub(super) fn unfinished(&self, except: Option<u64>) -> usize {
        self.collectors.iter().filter(|&&thread| Some(thread) != except).count()
    }
}

/// The trace of one device.
pub(super) struct Trace {
    pub(super) target: &'static Target,
    state: Mutex<State>,
}

static TRACES: RwLock<Vec<&'static Trace>> = RwLock::new(Vec::new());
/// Counts the running traces and the collectors.
static USES: AtomicUsize = AtomicUsize::new(0);

impl Trace {
    pub(super) fn all() -> Vec<&'static Self> {
        TRACES.read().clone()
    }

    pub(super) fn of(device: usize) -> Option<&'static Self> {
        TRACES.read().iter().copied().find(|trace| trace.target.number == device)
    }

    /// The lock is held only for a few lines that take no other and call nobody.
    pub(super) fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock()
    }
}

/// Whether any record may be wanted on any device.
#[inline]
pub(in crate::omp::tool) fn is_in_use() -> bool {
    USES.load(Relaxed) != 0
}

pub(in crate::omp::tool) fn is_running(target: &Target) -> bool {
    is_in_use() && Trace::of(target.number).is_some_and(|it| it.state().phase == Phase::Running)
}

/// From now on the tool may trace the device.
pub(in crate::omp::tool) fn open(target: &'static Target) {
    let trace = Trace::of(target.number).unwrap_or_else(|| {
        let trace = &*Box::leak(Box::new(Trace { target, state: Mutex::default() }));
        TRACES.write().push(trace);
        trace
    });
    trace.state().is_open = true;
}

pub(super) fn this_thread() -> u64 {
    // SAFETY: the call has no arguments and cannot fail.
    unsafe { libc::syscall(libc::SYS_gettid) as u64 }
}

/// Stands for records that are still to come, so that a stop can wait for them.
pub(super) struct Collector {
    pub(super) trace: &'static Trace,
    pub(super) thread: u64,
    /// What was wanted at its start. It holds to the end, so that a construct is traced whole.
    pub(super) wanted: Wanted,
}

impl Collector {
    /// One for this thread, if the device's trace is running.
    pub(super) fn new(target: &Target) -> Option<Self> {
        let trace = is_in_use().then(|| Trace::of(target.number))??;
        let thread = this_thread();
        let mut state = Some(trace.state()).filter(|state| state.phase == Phase::Running)?;
        state.collectors.push(thread);
        USES.fetch_add(1, Relaxed);
        Some(Self { trace, thread, wanted: state.wanted })
    }
}

impl Drop for Collector {
    fn drop(&mut self) {
        let collectors = &mut self.trace.state().collectors;
        if let Some(index) = collectors.iter().position(|&thread| thread == self.thread) {
            collectors.swap_remove(index);
        }
        USES.fetch_sub(1, Relaxed);
    }
}

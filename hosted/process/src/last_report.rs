//! A report from a program that is interrupted, crashes, or exits from inside one of our calls.
//!
//! A handler can do next to nothing, so it wakes a thread that writes the report. The program
//! then dies of its signal as it would have. Signals that it handles or ignores are left alone.

use crate::threads::{self, Stack};
use crate::{allocator, signals};
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use rustix::thread::futex;
use rustix::time::{ClockId, Timespec, clock_gettime};
use std::time::Duration;

const INTERRUPTS: [c_int; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
const CRASHES: [c_int; 5] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV];
/// How long a report may take: a crashed thread may hold a lock that it needs.
pub const PATIENCE: Duration = Duration::from_secs(10);
/// A signal to a whole job comes again at once, from each launcher or command that passes it on.
const ECHO: Duration = Duration::from_millis(500);

/// The process that has the thread. A forked child has only the handlers.
static OWNER: AtomicU32 = AtomicU32::new(0);
/// The thread sleeps while this is 0.
static IS_WANTED: AtomicU32 = AtomicU32::new(0);
static CAUGHT: AtomicI32 = AtomicI32::new(0);
static IS_WRITTEN: AtomicBool = AtomicBool::new(false);

fn has_thread() -> bool {
    OWNER.load(SeqCst) == std::process::id()
}

fn wake_thread() {
    IS_WANTED.store(1, SeqCst);
    let _ = futex::wake(&IS_WANTED, futex::Flags::PRIVATE, 1);
}

fn await_report(patience: Duration) {
    const STEP: Duration = Duration::from_millis(2);
    let steps = 0..patience.as_millis() / STEP.as_millis();
    steps.take_while(|_| !IS_WRITTEN.load(SeqCst)).for_each(|_| threads::sleep(STEP));
}

/// For a thread that may hold locks, `malloc`'s among them, and will never release them: has the
/// report written, and waits a while for it. Returns false if [`start`] has not been called.
pub fn write_for_stuck_thread(patience: Duration) -> bool {
    if has_thread() {
        allocator::avoid_malloc();
        wake_thread();
        await_report(patience);
    }
    has_thread()
}

/// Whether the first interrupt came just now. It may be this one.
fn is_first_interrupt() -> bool {
    static FIRST: AtomicU64 = AtomicU64::new(0);
    let now = Duration::try_from(clock_gettime(ClockId::Monotonic)).unwrap_or_default();
    let now = now.as_nanos() as u64;
    let first = FIRST.compare_exchange(0, now, SeqCst, SeqCst).err().unwrap_or(now);
    Duration::from_nanos(now.saturating_sub(first)) < ECHO
}

extern "C" fn handle(signal: c_int, _: *mut libc::siginfo_t, _: *mut c_void) {
    // A handler that was set later may call the one that it found. The signal is then its own.
    if !is_ours(&signals::action(signal)) {
        return;
    }
    if !INTERRUPTS.contains(&signal) {
        write_for_stuck_thread(PATIENCE);
    } else if has_thread() && is_first_interrupt() && !IS_WRITTEN.load(SeqCst) {
        // This thread goes on, and so lets go of its locks. A second Ctrl-C does not wait.
        CAUGHT.store(signal, SeqCst);
        return wake_thread();
    }
    signals::reset(signal);
    // SAFETY: it has no preconditions.
    unsafe { libc::raise(signal) };
}

fn is_ours(action: &libc::sigaction) -> bool {
    action.sa_sigaction == handle as *const () as usize
}

/// Whether the action is the default one, perhaps with a report first, and not the program's own.
pub(crate) fn only_dies(action: &libc::sigaction) -> bool {
    action.sa_sigaction == libc::SIG_DFL || is_ours(action)
}

/// Keeps a program that was interrupted, and went on meanwhile, from exiting as if it had not been.
pub fn die_if_interrupted() {
    let signal = CAUGHT.load(SeqCst);
    if signal != 0 && has_thread() {
        await_report(PATIENCE);
        signals::reset(signal);
        // SAFETY: these have no preconditions.
        unsafe { libc::kill(libc::getpid(), signal) };
    }
}

/// From now on `report` is called before a signal ends the process. Only the first call counts.
pub fn start(report: fn()) {
    let work = move || {
        const LOOK: Timespec = Timespec { tv_sec: 0, tv_nsec: 500_000_000 };
        while IS_WANTED.load(SeqCst) == 0 {
            if threads::program_has_ended() {
                return OWNER.store(0, SeqCst);
            }
            let _ = futex::wait(&IS_WANTED, futex::Flags::PRIVATE, 0, Some(&LOOK));
        }
        report();
        IS_WRITTEN.store(true, SeqCst);
        die_if_interrupted();
    };
    // No thread waits for another here: starting one takes the dynamic loader's lock.
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.swap(true, SeqCst) || threads::spawn("report", Stack::Own, work).is_err() {
        return;
    }
    OWNER.store(std::process::id(), SeqCst);
    for signal in INTERRUPTS.into_iter().chain(CRASHES) {
        if signals::action(signal).sa_sigaction == libc::SIG_DFL {
            signals::handle(signal, handle, libc::SA_RESTART);
        }
    }
}

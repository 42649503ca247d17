//! A report from a program that is interrupted or crashes.
//!
//! A handler can do next to nothing, so it wakes a thread that has the tools report. The program
//! then dies of its signal as it would have. Signals that it handles or ignores are left alone.

use super::{Ending, finish};
use core::cell::UnsafeCell;
use core::ffi::c_int;
use core::mem::MaybeUninit;
use core::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::sync::Once;
use std::time::Duration;

const INTERRUPTS: [c_int; 3] = [libc::SIGHUP, libc::SIGINT, libc::SIGTERM];
const CRASHES: [c_int; 5] =
    [libc::SIGABRT, libc::SIGBUS, libc::SIGFPE, libc::SIGILL, libc::SIGSEGV];
/// How long a report may take: a crashed thread may hold a lock that it needs.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// A signal to a whole job comes again at once, from each launcher or command that passes it on.
const ECHO: Duration = Duration::from_millis(500);

struct Semaphore(UnsafeCell<MaybeUninit<libc::sem_t>>);

// SAFETY: it is only used through the C library's calls, which any thread may make.
unsafe impl Sync for Semaphore {}

static WAKE: Semaphore = Semaphore(UnsafeCell::new(MaybeUninit::uninit()));
/// The process that has the thread. A forked child has only the handlers.
static OWNER: AtomicU32 = AtomicU32::new(0);
static CAUGHT: AtomicI32 = AtomicI32::new(0);
static REPORTED: AtomicBool = AtomicBool::new(false);

fn await_report() {
    const STEP: Duration = Duration::from_millis(5);
    for _ in 0..PATIENCE.as_millis() / STEP.as_millis() {
        if REPORTED.load(SeqCst) {
            return;
        }
        std::thread::sleep(STEP);
    }
}

/// Whether the first interrupt came just now. It may be this one.
fn is_first_interrupt() -> bool {
    static FIRST: AtomicU64 = AtomicU64::new(0);
    let now = super::profile::now();
    let first = FIRST.compare_exchange(0, now, SeqCst, SeqCst).err().unwrap_or(now);
    Duration::from_nanos(now.saturating_sub(first)) < ECHO
}

/// A second Ctrl-C does not wait for the report.
extern "C" fn handle(signal: c_int) {
    // SAFETY: the semaphore was made before the handler was set, and these calls are safe in one.
    unsafe {
        let mut action: libc::sigaction = core::mem::zeroed();
        libc::sigaction(signal, core::ptr::null(), &mut action);
        // A handler that was set later may call the one that it found. The signal is then its own.
        if action.sa_sigaction != handle as *const () as usize {
            return;
        }
        let is_interrupt = INTERRUPTS.contains(&signal);
        if OWNER.load(SeqCst) == std::process::id() && (!is_interrupt || is_first_interrupt()) {
            CAUGHT.store(signal, SeqCst);
            libc::sem_post(WAKE.0.get().cast());
            // An interrupted thread goes on, and so lets go of its locks.
            if is_interrupt && !REPORTED.load(SeqCst) {
                return;
            }
            await_report();
        }
        libc::signal(signal, libc::SIG_DFL);
        libc::raise(signal);
    }
}

/// Whether the action is the default one, perhaps with a report first, and not the program's own.
pub(super) fn only_dies(action: &libc::sigaction) -> bool {
    [libc::SIG_DFL, handle as *const () as usize].contains(&action.sa_sigaction)
}

fn report_when_woken() {
    // SAFETY: the semaphore has been made. Only a handler interrupts the wait.
    while unsafe { libc::sem_wait(WAKE.0.get().cast()) } != 0 {}
    finish(Ending::Fatal);
    REPORTED.store(true, SeqCst);
    die_if_interrupted();
}

/// Keeps a program that was interrupted, and went on meanwhile, from exiting as if it had not been.
pub(super) fn die_if_interrupted() {
    let signal = CAUGHT.load(SeqCst);
    if INTERRUPTS.contains(&signal) && OWNER.load(SeqCst) == std::process::id() {
        await_report();
        // SAFETY: these have no preconditions.
        unsafe {
            libc::signal(signal, libc::SIG_DFL);
            libc::kill(libc::getpid(), signal);
        }
    }
}

/// From now on the tools also report before a signal ends the process.
pub(super) fn report_before_dying() {
    static ONCE: Once = Once::new();
    // SAFETY: the semaphore is made once, before its users; all zeros is an empty set and action.
    ONCE.call_once(|| unsafe {
        libc::sem_init(WAKE.0.get().cast(), 0, 0);
        // The thread starts with every signal blocked, so that it takes none from the program.
        let (mut all, mut before) = (core::mem::zeroed(), core::mem::zeroed());
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        let thread = std::thread::Builder::new().name("outboard-report".to_owned());
        let started = thread.spawn(report_when_woken).is_ok();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, core::ptr::null_mut());
        OWNER.store(std::process::id(), SeqCst);
        for signal in INTERRUPTS.into_iter().chain(CRASHES).filter(|_| started) {
            let mut action: libc::sigaction = core::mem::zeroed();
            libc::sigaction(signal, core::ptr::null(), &mut action);
            if action.sa_sigaction == libc::SIG_DFL {
                action.sa_sigaction = handle as *const () as usize;
                action.sa_flags = libc::SA_RESTART;
                libc::sigaction(signal, &action, core::ptr::null_mut());
            }
        }
    });
}

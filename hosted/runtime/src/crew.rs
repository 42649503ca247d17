//! The threads that help with large copies. They start on first need, spin briefly after a job
//! because copies come in bursts, and then sleep.

use crate::device::relax;
use crate::settings::settings;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use outboard_core::Result;
use parking_lot::Mutex;
use std::sync::{Condvar, PoisonError};
use std::time::{Duration, Instant};

/// More than this gain nothing on a PCIe 5 link.
const MOST_THREADS: usize = 16;
const SPIN: Duration = Duration::from_micros(250);

struct Job<'a> {
    work: &'a (dyn Fn() -> Result<()> + Sync),
    outcome: Mutex<Result<()>>,
    finished: AtomicUsize,
}

/// Held by the thread whose job the crew is on. It counts the helpers started.
static TURN: Mutex<usize> = Mutex::new(0);
/// Valid for whoever takes one of `SEATS`, until they count themselves finished.
static JOB: AtomicPtr<()> = AtomicPtr::new(core::ptr::null_mut());
static SEATS: AtomicUsize = AtomicUsize::new(0);
/// The job has no work left to give out. It is nearly over, and the next may follow at once.
static WINDING_DOWN: AtomicBool = AtomicBool::new(false);
static SPINNING: AtomicUsize = AtomicUsize::new(0);
// The standard library's, which wakes every sleeper with one system call.
static BED: std::sync::Mutex<()> = std::sync::Mutex::new(());
static ALARM: Condvar = Condvar::new();

/// How many threads, the caller included, may work on one copy.
pub(crate) fn size() -> usize {
    settings()
        .copy_threads
        .map_or_else(|| crate::cores::available().min(MOST_THREADS), |threads| threads as usize)
}

/// Calls `work` here and on up to `threads - 1` helpers. If the crew is busy, only here.
pub(crate) fn fan_out(threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
    let Some(mut started) = TURN.try_lock().filter(|_| threads > 1) else { return work() };
    let job = Job { work, outcome: Mutex::new(Ok(())), finished: AtomicUsize::new(0) };
    let offered = threads - 1;
    JOB.store(core::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    SEATS.store(offered, SeqCst);
    let muster = Muster { job: &job, offered };
    if SPINNING.load(SeqCst) < offered {
        // Whoever has seen no seats and is about to sleep holds this until it does.
        drop(BED.lock());
        ALARM.notify_all();
    }
    while *started < offered
        && std::thread::Builder::new().name("outboard-copy".to_owned()).spawn(help).is_ok()
    {
        *started += 1;
    }
    let own = work();
    drop(muster);
    own.and(job.outcome.into_inner())
}

/// Withdraws the seats and waits for those taken, also in a panic: the job is on this stack.
struct Muster<'a> {
    job: &'a Job<'a>,
    offered: usize,
}

impl Drop for Muster<'_> {
    fn drop(&mut self) {
        let taken = self.offered - SEATS.swap(0, SeqCst);
        let mut attempt = 0;
        while self.job.finished.load(SeqCst) < taken {
            // A helper is at most two chunks from its end, which is sooner than a sleep would be.
            relax(attempt);
            attempt = (attempt + 1).min(255);
        }
        WINDING_DOWN.store(false, SeqCst);
    }
}

fn help() {
    crate::cores::unbind();
    block_signals();
    loop {
        take_seat();
        // SAFETY: the job's owner waits for every seat taken.
        let job = unsafe { &*JOB.load(SeqCst).cast::<Job<'_>>() };
        let Ok(outcome) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job.work)) else {
            std::process::abort();
        };
        if outcome.is_err() {
            *job.outcome.lock() = outcome;
        }
        WINDING_DOWN.store(true, SeqCst);
        job.finished.fetch_add(1, SeqCst);
    }
}

fn take_seat() {
    SPINNING.fetch_add(1, SeqCst);
    let mut idle = Instant::now();
    while SEATS.fetch_update(SeqCst, SeqCst, |seats| seats.checked_sub(1)).is_err() {
        core::hint::spin_loop();
        if WINDING_DOWN.load(SeqCst) {
            idle = Instant::now();
        } else if idle.elapsed() > SPIN {
            let bed = BED.lock().unwrap_or_else(PoisonError::into_inner);
            SPINNING.fetch_sub(1, SeqCst);
            if SEATS.load(SeqCst) == 0 {
                drop(ALARM.wait(bed));
            }
            SPINNING.fetch_add(1, SeqCst);
            idle = Instant::now();
        }
    }
    SPINNING.fetch_sub(1, SeqCst);
}

/// The program's signal handlers expect its own threads. Faults must still be delivered.
pub fn block_signals() {
    // SAFETY: the set is initialised by `sigfillset` before it is used.
    unsafe {
        let mut set = core::mem::zeroed();
        libc::sigfillset(&mut set);
        for fault in [libc::SIGSEGV, libc::SIGBUS] {
            libc::sigdelset(&mut set, fault);
        }
        libc::pthread_sigmask(libc::SIG_BLOCK, &set, core::ptr::null_mut());
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use outboard_core::Error;

    #[test]
    fn helpers_join_also_after_sleeping_and_their_error_comes_back() {
        let caller = std::thread::current().id();
        for _ in 0..3 {
            let arrived = AtomicUsize::new(0);
            let outcome = fan_out(4, &|| {
                arrived.fetch_add(1, SeqCst);
                while arrived.load(SeqCst) < 4 {
                    std::thread::yield_now();
                }
                if std::thread::current().id() == caller { Ok(()) } else { Err(Error::InUse) }
            });
            assert_eq!((outcome, arrived.into_inner()), (Err(Error::InUse), 4));
            std::thread::sleep(100 * SPIN);
        }
    }
}

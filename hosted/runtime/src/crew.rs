//! The threads that help with large copies. They start on first need, spin briefly after a job
//! because copies come in bursts, and then sleep.

use crate::device::relax;
use crate::settings::settings;
use core::sync::atomic::{AtomicPtr, AtomicUsize, Ordering::SeqCst};
use outboard_core::Result;
use parking_lot::{Condvar, Mutex};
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
static SPINNING: AtomicUsize = AtomicUsize::new(0);
static BED: Mutex<()> = Mutex::new(());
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
        let _no_helper_is_dozing_off = BED.lock();
        ALARM.notify_one();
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
    }
}

fn help() {
    crate::cores::unbind();
    block_signals();
    loop {
        let left = take_seat();
        // Each woken helper wakes others, so that the caller pays for one.
        if left > SPINNING.load(SeqCst) {
            ALARM.notify_one();
            ALARM.notify_one();
        }
        // SAFETY: the job's owner waits for every seat taken.
        let job = unsafe { &*JOB.load(SeqCst).cast::<Job<'_>>() };
        let Ok(outcome) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job.work)) else {
            std::process::abort();
        };
        if outcome.is_err() {
            *job.outcome.lock() = outcome;
        }
        job.finished.fetch_add(1, SeqCst);
    }
}

/// Returns how many seats are left.
fn take_seat() -> usize {
    SPINNING.fetch_add(1, SeqCst);
    let mut idle = Instant::now();
    loop {
        if let Ok(seats) = SEATS.fetch_update(SeqCst, SeqCst, |seats| seats.checked_sub(1)) {
            SPINNING.fetch_sub(1, SeqCst);
            return seats - 1;
        }
        core::hint::spin_loop();
        if idle.elapsed() > SPIN {
            let mut bed = BED.lock();
            SPINNING.fetch_sub(1, SeqCst);
            if SEATS.load(SeqCst) == 0 {
                ALARM.wait(&mut bed);
            }
            SPINNING.fetch_add(1, SeqCst);
            idle = Instant::now();
        }
    }
}

/// The program's signal handlers expect its own threads. Faults must still be delivered.
fn block_signals() {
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

//! The threads that help with large copies.
//!
//! They start on first need. After a job they spin briefly, because copies come in bursts. Then they
//! sleep, and if no job comes for a second they end.

use crate::settings::settings;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicUsize, Ordering::SeqCst};
use outboard_core::Result;
use outboard_process::state::PerProcess;
use outboard_process::threads::{self, Stack, relax};
use std::sync::{Condvar, Mutex, PoisonError};
use std::time::{Duration, Instant};

/// More than this gain nothing on a PCIe 5 link.
const MOST_THREADS: usize = 16;
const SPIN: Duration = Duration::from_micros(250);

struct Job<'a> {
    work: &'a (dyn Fn() -> Result<()> + Sync),
    outcome: parking_lot::Mutex<Result<()>>,
    finished: AtomicUsize,
}

#[derive(Default)]
struct Helpers {
    /// Held by the thread whose job they are on. It is only ever tried.
    owner: parking_lot::Mutex<()>,
    /// Valid for whoever takes one of the `seats`, until they count themselves finished.
    job: AtomicPtr<()>,
    /// How many more helpers may join the job.
    seats: AtomicUsize,
    /// The job has no work left to give out. It is nearly over, and the next may follow at once.
    is_ending: AtomicBool,
    started: AtomicUsize,
    spinning: AtomicUsize,
    // The standard library's, which wakes every sleeper with one system call.
    sleep: Mutex<()>,
    wake: Condvar,
}

static HELPERS: PerProcess<Helpers> = PerProcess::new();

/// How many threads, the caller included, may work on one copy.
pub fn size() -> usize {
    let usual = || outboard_process::cores::available().min(MOST_THREADS);
    settings().copy_threads.map_or_else(usual, |threads| threads as usize)
}

/// Calls `work` here and on up to `threads - 1` helpers. If they are busy, only here.
pub fn fan_out(threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
    let helpers = HELPERS.get();
    let Some(_owner) = helpers.owner.try_lock().filter(|_| threads > 1) else { return work() };
    let job = Job { work, outcome: Ok(()).into(), finished: AtomicUsize::new(0) };
    let offered = threads - 1;
    helpers.job.store(core::ptr::from_ref(&job).cast_mut().cast(), SeqCst);
    helpers.seats.store(offered, SeqCst);
    let offer = Offer { helpers, job: &job, offered };
    if helpers.spinning.load(SeqCst) < offered {
        // A helper that has seen no seats holds this until it sleeps or has counted itself out.
        drop(helpers.sleep.lock());
        helpers.wake.notify_all();
    }
    while helpers.started.load(SeqCst) < offered
        && threads::spawn("copy", Stack::Own, || helpers.help()).is_ok()
    {
        helpers.started.fetch_add(1, SeqCst);
    }
    let own = work();
    drop(offer);
    own.and(job.outcome.into_inner())
}

/// Withdraws the seats and waits for those taken, also in a panic: the job is on this stack.
struct Offer<'a> {
    helpers: &'a Helpers,
    job: &'a Job<'a>,
    offered: usize,
}

impl Drop for Offer<'_> {
    fn drop(&mut self) {
        let taken = self.offered - self.helpers.seats.swap(0, SeqCst);
        let mut attempt = 0;
        while self.job.finished.load(SeqCst) < taken {
            // A helper is at most two chunks from its end, which is sooner than a sleep would be.
            relax(attempt);
            attempt = (attempt + 1).min(255);
        }
        self.helpers.is_ending.store(false, SeqCst);
    }
}

impl Helpers {
    fn help(&self) {
        while self.take_seat() {
            // SAFETY: the job's owner waits for every seat taken.
            let job = unsafe { &*self.job.load(SeqCst).cast::<Job<'_>>() };
            let Ok(outcome) = std::panic::catch_unwind(std::panic::AssertUnwindSafe(job.work))
            else {
                std::process::abort();
            };
            if outcome.is_err() {
                *job.outcome.lock() = outcome;
            }
            self.is_ending.store(true, SeqCst);
            job.finished.fetch_add(1, SeqCst);
        }
    }

    /// Returns false if this helper has been idle for so long that it is to end.
    fn take_seat(&self) -> bool {
        self.spinning.fetch_add(1, SeqCst);
        let mut idle = Instant::now();
        while self.seats.fetch_update(SeqCst, SeqCst, |seats| seats.checked_sub(1)).is_err() {
            core::hint::spin_loop();
            if self.is_ending.load(SeqCst) {
                idle = Instant::now();
            } else if idle.elapsed() > SPIN {
                let asleep = self.sleep.lock().unwrap_or_else(PoisonError::into_inner);
                self.spinning.fetch_sub(1, SeqCst);
                if self.seats.load(SeqCst) == 0 {
                    let woken = self.wake.wait_timeout(asleep, threads::IDLE);
                    let (_asleep, waited) = woken.unwrap_or_else(PoisonError::into_inner);
                    if waited.timed_out() && self.seats.load(SeqCst) == 0 {
                        self.started.fetch_sub(1, SeqCst);
                        return false;
                    }
                }
                self.spinning.fetch_add(1, SeqCst);
                idle = Instant::now();
            }
        }
        self.spinning.fetch_sub(1, SeqCst);
        true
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

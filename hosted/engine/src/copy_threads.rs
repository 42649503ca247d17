//! The threads that help with large copies.
//!
//! They start on first need. After a job they spin briefly, because copies come in bursts. Then they
//! sleep, and if no job comes for a second they end.
//!
//! The program's own threads may occupy every core, so the caller never counts on a helper. It offers
//! *seats*, starts work itself, and withdraws the seats that nobody has taken when it is done. If a
//! helper loses its core while it has a seat, the caller lends it its own core until it has left.

use crate::settings::settings;
use core::cell::Cell;
use core::sync::atomic::Ordering::{Relaxed, SeqCst};
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, AtomicU64, AtomicUsize};
use outboard_core::Result;
use outboard_core::internal::Help;
use outboard_process::scheduling::{self, Thread, current_core};
use outboard_process::state::PerProcess;
use outboard_process::threads::{self, Stack};
use parking_lot::Mutex;
use rustix::thread::futex;
use rustix::time::{ClockId, clock_gettime};
use std::sync::Arc;
use std::time::Duration;

/// More than this gain nothing on a PCIe 5 link.
const MOST_THREADS: usize = 16;
/// A smaller copy is over before a sleeping helper could do much, so it gets only those that spin.
const WORTH_WAKING: u64 = 1 << 20;
/// Starting a thread costs the caller more than waking one, so that waits for this many bytes in all.
const WORTH_STARTING: u64 = 8 << 20;

// Times, in microseconds.
/// How long a helper waits for the next job before it sleeps.
const SPIN: u64 = 250;
const SPIN_WHEN_BUSY: u64 = 20;
/// How long the caller waits for a helper before it looks whether that is running.
const PATIENCE: u64 = 80;
/// A helper whose clock jumps by this much has had to wait for its core.
const LOST_CORE: u64 = 1000;
/// How long the host then counts as busy.
const BUSY: u64 = 1_000_000;
/// A helper leaves a job that has had nothing for it for this long.
const LONGEST_IDLE: u64 = 20_000;

fn microseconds() -> u64 {
    let now = clock_gettime(ClockId::Monotonic);
    now.tv_sec as u64 * 1_000_000 + now.tv_nsec as u64 / 1000
}

/// Sleeps while `word` holds `value`. Returns false if the time ran out.
fn sleep_while(word: &AtomicU32, value: u32, longest: Duration) -> bool {
    let longest = longest.try_into().ok();
    futex::wait(word, futex::Flags::PRIVATE, value, longest.as_ref())
        != Err(rustix::io::Errno::TIMEDOUT)
}

fn wake(word: &AtomicU32, sleepers: usize) {
    let _ = futex::wake(word, futex::Flags::PRIVATE, sleepers as u32);
}

type Step<'a> = &'a (dyn Fn() -> Help + Sync);

struct Helper {
    thread: Thread,
    /// Set from before it takes a seat until it has left.
    is_seated: AtomicBool,
    /// 1 while the caller has lent it its core.
    is_guest: AtomicU32,
}

#[derive(Default)]
struct Helpers {
    /// Held by the thread whose job they are on. It is only ever tried.
    owner: Mutex<()>,
    /// The job's [`Step`]. It is valid for whoever takes a seat, until they count themselves out.
    job: AtomicPtr<()>,
    /// How many more helpers may join the job, and how many have joined and left.
    seats: AtomicUsize,
    left: AtomicUsize,
    callers_core: AtomicUsize,
    busy_until: AtomicU64,
    /// The bytes of the copies that have come since there was last a helper.
    copied_alone: AtomicU64,
    /// How many helpers there should be, how many there are, and how many of those are spinning.
    wanted: AtomicUsize,
    started: AtomicUsize,
    spinning: AtomicUsize,
    /// Changes whenever sleepers are to look for seats.
    alarm: AtomicU32,
    all: Mutex<Vec<Arc<Helper>>>,
}

static HELPERS: PerProcess<Helpers> = PerProcess::new();

thread_local! {
    /// This thread is running a job that helpers may have joined.
    static IS_OWNER: Cell<bool> = const { Cell::new(false) };
    static STALLED_SINCE: Cell<u64> = const { Cell::new(0) };
}

/// How many threads, the caller included, may work on one copy.
pub fn size() -> usize {
    let usual = || outboard_process::cores::available().min(MOST_THREADS);
    settings().copy_threads.map_or_else(usual, |threads| threads as usize)
}

/// Calls `work` here and on up to `threads - 1` helpers. If they are busy, only here.
pub fn fan_out(threads: usize, work: &(dyn Fn() -> Result<()> + Sync)) -> Result<()> {
    let theirs = Mutex::new(Ok(()));
    let help = || {
        let _ = work().inspect_err(|&error| *theirs.lock() = Err(error));
        Help::Over
    };
    with_helpers(threads, u64::MAX, &help, work).and(theirs.into_inner())
}

/// Runs `lead` here, while up to `threads - 1` helpers call `help` again and again. Together they copy
/// `bytes` bytes.
pub(crate) fn with_helpers<T>(
    threads: usize,
    bytes: u64,
    help: Step<'_>,
    lead: impl FnOnce() -> T,
) -> T {
    let helpers = HELPERS.get();
    let Some(_owner) = helpers.owner.try_lock().filter(|_| threads > 1) else { return lead() };
    let offered = threads - 1;
    helpers.job.store(core::ptr::from_ref(&help).cast_mut().cast(), SeqCst);
    helpers.callers_core.store(current_core(), Relaxed);
    helpers.left.store(0, SeqCst);
    helpers.seats.store(offered, SeqCst);
    IS_OWNER.set(true);
    let _offer = Offer { helpers, offered };
    if helpers.pays_to_wake(bytes) {
        helpers.wanted.fetch_max(offered, SeqCst);
        helpers.wake_some();
        if helpers.started.load(SeqCst) == 0 {
            helpers.start_one();
        }
    }
    lead()
}

/// Whether this thread is running a job that helpers may join, and is not one of them.
pub(crate) fn is_leading() -> bool {
    IS_OWNER.get()
}

/// Whether any helper is likely to join a copy of `bytes` bytes that starts now.
pub(crate) fn expects_helpers(bytes: u64) -> bool {
    let helpers = HELPERS.get();
    helpers.spinning.load(Relaxed) >= 2 || helpers.pays_to_wake(bytes)
}

/// Backs off while the caller's job waits for a helper. `attempt` counts the calls in one wait, from 0.
pub(crate) fn await_helpers(attempt: u32) {
    let now = microseconds();
    if attempt == 0 {
        STALLED_SINCE.set(now);
    }
    core::hint::spin_loop();
    if IS_OWNER.get() && now - STALLED_SINCE.get() > PATIENCE {
        HELPERS.get().lend_core();
        STALLED_SINCE.set(microseconds());
    }
}

/// Withdraws the seats and waits for those taken, also in a panic: the job is on this stack.
struct Offer {
    helpers: &'static Helpers,
    offered: usize,
}

impl Drop for Offer {
    fn drop(&mut self) {
        let taken = self.offered - self.helpers.seats.swap(0, SeqCst);
        let mut attempt = 0u32;
        while self.helpers.left.load(SeqCst) < taken {
            await_helpers(attempt);
            attempt = attempt.saturating_add(1);
        }
        IS_OWNER.set(false);
    }
}

impl Helpers {
    /// Whether helpers have lately had to compete for their cores. A spinning helper then keeps one
    /// of the program's threads from its work.
    fn is_busy(&self, now: u64) -> bool {
        now < self.busy_until.load(Relaxed)
    }

    /// Whether a copy of `bytes` bytes, or the ones that follow it, gain more from helpers than it costs to
    /// wake or start them.
    fn pays_to_wake(&self, bytes: u64) -> bool {
        if self.started.load(Relaxed) == 0 {
            let add = |alone: u64| Some(alone.saturating_add(bytes));
            let alone = self.copied_alone.fetch_update(Relaxed, Relaxed, add).unwrap_or(0);
            return alone.saturating_add(bytes) >= WORTH_STARTING;
        }
        bytes >= WORTH_WAKING
    }

    /// Wakes up to two sleepers for the seats that are free. Each of them does the same in turn.
    fn wake_some(&self) {
        let spinning = self.spinning.load(SeqCst);
        let free = self.seats.load(SeqCst).saturating_sub(spinning);
        if free != 0 && self.started.load(SeqCst) > spinning {
            self.alarm.fetch_add(1, SeqCst);
            wake(&self.alarm, free.min(2));
        }
    }

    /// Starts a helper if one is missing. It starts others in turn.
    fn start_one(&'static self) {
        let add = |started| (started < self.wanted.load(SeqCst)).then_some(started + 1);
        if self.started.fetch_update(SeqCst, SeqCst, add).is_ok()
            && threads::spawn("copy", Stack::Own, || self.live()).is_err()
        {
            self.started.fetch_sub(1, SeqCst);
        }
    }

    /// Lets the seated helpers that are not running finish on this thread's core.
    fn lend_core(&self) {
        let Some(all) = self.all.try_lock() else { return };
        let core = current_core();
        let mut has_lent = false;
        self.callers_core.store(core, Relaxed);
        for helper in all.iter().filter(|it| it.is_seated.load(SeqCst) && it.thread.is_off_core()) {
            helper.is_guest.store(1, SeqCst);
            has_lent |= helper.thread.move_to(core);
        }
        for helper in
            all.iter().filter(|it| it.is_seated.load(SeqCst) && it.is_guest.load(SeqCst) == 1)
        {
            sleep_while(&helper.is_guest, 1, Duration::from_micros(SPIN));
        }
        if !has_lent {
            // A helper that is ready to run on this very core may not be known as such.
            std::thread::yield_now();
        }
    }

    /// A helper's whole life.
    fn live(&'static self) {
        let (is_seated, is_guest) = Default::default();
        let me = Arc::new(Helper { thread: Thread::current(), is_seated, is_guest });
        self.all.lock().push(Arc::clone(&me));
        scheduling::prefer_short_slices();
        loop {
            self.keep_off_callers_core();
            self.start_one();
            self.start_one();
            self.wake_some();
            self.spin_for_jobs(&me);
            let alarm = self.alarm.load(SeqCst);
            let has_job = || self.seats.load(SeqCst) != 0;
            if !has_job() && !sleep_while(&self.alarm, alarm, threads::IDLE) && !has_job() {
                break;
            }
        }
        self.all.lock().retain(|other| !Arc::ptr_eq(other, &me));
        self.copied_alone.store(0, Relaxed);
        self.wanted.store(self.started.fetch_sub(1, SeqCst) - 1, SeqCst);
    }

    fn keep_off_callers_core(&self) {
        let core = self.callers_core.load(Relaxed);
        if current_core() == core {
            scheduling::avoid(core);
        }
    }

    /// Reads the clock, and notes if this thread has been off its core since the reading `before`.
    fn time_after(&self, before: u64) -> u64 {
        let now = microseconds();
        if now - before > LOST_CORE {
            self.busy_until.store(now + BUSY, Relaxed);
        }
        now
    }

    /// Works on jobs until none has come for a while.
    fn spin_for_jobs(&'static self, me: &Helper) {
        let mut now = microseconds();
        let mut idle_since = now;
        self.spinning.fetch_add(1, SeqCst);
        while now - idle_since <= if self.is_busy(now) { SPIN_WHEN_BUSY } else { SPIN } {
            if self.seats.load(Relaxed) != 0 {
                self.spinning.fetch_sub(1, SeqCst);
                self.keep_off_callers_core();
                self.join(me);
                if self.started.load(Relaxed) < self.wanted.load(Relaxed) {
                    self.start_one();
                }
                self.spinning.fetch_add(1, SeqCst);
                now = microseconds();
                idle_since = now;
            }
            core::hint::spin_loop();
            now = self.time_after(now);
        }
        self.spinning.fetch_sub(1, SeqCst);
    }

    /// Takes a seat if one is left, and works on the job.
    fn join(&self, me: &Helper) {
        me.is_seated.store(true, SeqCst);
        if self.seats.fetch_update(SeqCst, SeqCst, |seats| seats.checked_sub(1)).is_ok() {
            // SAFETY: the job's owner waits for every seat taken.
            let help = unsafe { *self.job.load(SeqCst).cast::<Step<'_>>() };
            let work = std::panic::AssertUnwindSafe(|| self.work(me, help));
            std::panic::catch_unwind(work).unwrap_or_else(|_| std::process::abort());
            self.left.fetch_add(1, SeqCst);
        }
        me.is_seated.store(false, SeqCst);
        self.return_core(me);
    }

    /// Gives the caller its core back, if it has lent it.
    fn return_core(&self, me: &Helper) {
        if me.is_guest.load(SeqCst) == 1 {
            self.busy_until.store(microseconds() + BUSY, Relaxed);
            me.is_guest.store(0, SeqCst);
            wake(&me.is_guest, 1);
            scheduling::avoid(self.callers_core.load(Relaxed));
        }
    }

    fn work(&self, me: &Helper, help: Step<'_>) {
        let mut idle_since = None;
        loop {
            match help() {
                Help::Given => idle_since = None,
                Help::Later => {
                    // The copy may be waiting for other work on the device.
                    let now = microseconds();
                    if now - *idle_since.get_or_insert(now) > LONGEST_IDLE {
                        return;
                    }
                    core::hint::spin_loop();
                }
                Help::Over => return,
            }
            self.return_core(me);
        }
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
            std::thread::sleep(Duration::from_micros(100 * SPIN));
        }
    }
}

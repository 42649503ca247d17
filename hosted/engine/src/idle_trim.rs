//! The clock behind the core's sharing of device memory: a thread that trims each heap at a steady
//! pace, and a wait that outlasts the same thread in other processes. The thread exists only while
//! some heap holds more than it may keep unused.

use outboard_process::state::{self, PerProcess};
use outboard_process::threads::{self, Stack};
use parking_lot::Mutex;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

/// A block goes back when it has been empty for one period, or at most two.
const PERIOD: Duration = Duration::from_millis(250);
/// Several times what a process needs to trim, also on a busy host.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(50);
/// After a wait in vain there is none for this long. What others hold is then no mere cache, and
/// some programs go on asking, for ever less, until they get it.
const RESIGNATION: Duration = Duration::from_secs(60);

#[derive(Default)]
struct Trimmer {
    is_running: AtomicBool,
    /// A heap has asked for the thread since its round began.
    is_wanted: AtomicBool,
}

static TRIMMER: PerProcess<Trimmer> = PerProcess::new();

/// Has `round` called once in each period, until it returns false.
pub(crate) fn start(round: fn() -> bool) {
    let trimmer = TRIMMER.get();
    trimmer.is_wanted.store(true, SeqCst);
    if trimmer.is_running.swap(true, SeqCst) {
        return;
    }
    state::note_use();
    // The thread must stop before a driver's own exit handlers run.
    outboard_process::exit::watch();
    let run = move || {
        loop {
            std::thread::sleep(PERIOD);
            if state::is_exiting() {
                return;
            }
            trimmer.is_wanted.store(false, SeqCst);
            if state::in_background(round) == Some(false) || threads::program_has_ended() {
                trimmer.is_running.store(false, SeqCst);
                if !trimmer.is_wanted.load(SeqCst) || trimmer.is_running.swap(true, SeqCst) {
                    return;
                }
            }
        }
    };
    // Without the thread, the caches only stay as full as their caps allow.
    if threads::spawn("trim", Stack::Own, run).is_err() {
        trimmer.is_running.store(false, SeqCst);
    }
}

/// Sleeps and returns true, until others have had ample time to trim.
pub(crate) fn await_memory(attempt: u32) -> bool {
    static GAVE_UP: Mutex<Option<Instant>> = Mutex::new(None);
    if RETRY * attempt >= PATIENCE {
        *GAVE_UP.lock() = Some(Instant::now());
        return false;
    }
    if attempt == 0 && GAVE_UP.lock().is_some_and(|time| time.elapsed() < RESIGNATION) {
        return false;
    }
    threads::sleep(RETRY);
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_outlasts_the_idle_trim_of_others_and_is_not_repeated_in_vain() {
        let steps = || (0..).take_while(|&attempt| await_memory(attempt)).count() as u32;
        assert!(RETRY * steps() > 2 * PERIOD);
        assert_eq!(steps(), 0);
    }
}

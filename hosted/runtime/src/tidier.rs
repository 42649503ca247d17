//! The clock behind the core's sharing of device memory: a thread that tidies each heap at a steady
//! pace, and a wait that outlasts the same thread in other processes. Only a process that has held
//! much device memory gets the thread.

use crate::platform::Platform;
use parking_lot::Mutex;
use std::sync::Once;
use std::time::{Duration, Instant};

/// A block goes back when it has been empty for one period, or at most two.
const PERIOD: Duration = Duration::from_millis(250);
/// Several times what a process needs to tidy, also on a busy host.
const PATIENCE: Duration = Duration::from_secs(2);
const RETRY: Duration = Duration::from_millis(50);
/// After a wait in vain there is none for this long. What others hold is then no mere cache, and
/// some programs go on asking, for ever less, until they get it.
const RESIGNATION: Duration = Duration::from_secs(60);

/// Whether the process is exiting. Held while tidying, so that no driver shuts down under it.
static EXITING: Mutex<bool> = Mutex::new(false);

pub(crate) fn start() {
    extern "C" fn stop() {
        // A forked child has no such thread, and may have inherited the lock from it.
        // A driver that is stuck must not keep the process from ending.
        if crate::fork::check().is_ok()
            && let Some(mut exiting) = EXITING.try_lock_for(PATIENCE)
        {
            *exiting = true;
        }
    }
    static STARTED: Once = Once::new();
    STARTED.call_once(|| {
        crate::fork::note_use();
        // SAFETY: the handler only takes a lock, and runs before this library could be unloaded.
        unsafe { libc::atexit(stop) };
        // Without the thread, the caches only stay as full as their caps allow.
        let _ = std::thread::Builder::new().name("outboard-tidy".to_owned()).spawn(tidy);
    });
}

fn tidy() {
    crate::cores::unbind();
    crate::crew::block_signals();
    loop {
        std::thread::sleep(PERIOD);
        let exiting = EXITING.lock();
        if *exiting {
            return;
        }
        // There is nobody to tell of a failure. If it lost the device, the next use says so.
        Platform::devices_found().for_each(|device| _ = device.executor().tidy());
    }
}

/// Sleeps and returns true, until others have had ample time to tidy.
pub(crate) fn await_memory(attempt: u32) -> bool {
    static GAVE_UP: Mutex<Option<Instant>> = Mutex::new(None);
    if RETRY * attempt >= PATIENCE {
        *GAVE_UP.lock() = Some(Instant::now());
        return false;
    }
    if attempt == 0 && GAVE_UP.lock().is_some_and(|time| time.elapsed() < RESIGNATION) {
        return false;
    }
    std::thread::sleep(RETRY);
    true
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_wait_outlasts_the_tidying_of_others_and_is_not_repeated_in_vain() {
        let steps = || (0..).take_while(|&attempt| await_memory(attempt)).count() as u32;
        assert!(RETRY * steps() > 2 * PERIOD);
        assert_eq!(steps(), 0);
    }
}

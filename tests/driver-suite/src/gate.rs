//! A host callback that holds a queue until the check lets it go.

use std::sync::{Arc, Condvar, Mutex};
use std::thread;
use std::time::Duration;

/// How long a driver may take over something that must happen. Only a failing check waits so long.
pub(crate) const PATIENCE: Duration = Duration::from_secs(20);

/// Gives work that must not run the time to run all the same.
pub(crate) fn linger() {
    thread::sleep(Duration::from_millis(30));
}

#[derive(Default)]
struct State {
    reached: bool,
    open: bool,
    gave_up: bool,
}

/// The check's end of the callback. Dropping it opens it, so that a failed check can clean up.
#[derive(Default)]
pub(crate) struct Gate(Arc<(Mutex<State>, Condvar)>);

impl Gate {
    /// What the queue must call.
    pub(crate) fn callback(&self) -> impl FnOnce() + Send + 'static {
        let shared = Arc::clone(&self.0);
        move || {
            let (state, changed) = &*shared;
            let mut state = state.lock().unwrap();
            state.reached = true;
            changed.notify_all();
            let (mut state, wait) =
                changed.wait_timeout_while(state, PATIENCE, |state| !state.open).unwrap();
            state.gave_up = wait.timed_out();
        }
    }

    /// Waits, without calling the driver, until the queue stands at the gate.
    pub(crate) fn await_arrival(&self) {
        let (state, changed) = &*self.0;
        let wait = changed.wait_timeout_while(state.lock().unwrap(), PATIENCE, |it| !it.reached);
        let timed_out = wait.unwrap().1.timed_out();
        assert!(!timed_out, "the queued work did not start");
    }

    /// Lets the queue go on.
    pub(crate) fn open(self) {
        let gave_up = self.0.0.lock().unwrap().gave_up;
        assert!(!gave_up, "a call that must not wait waited for a held queue");
    }
}

impl Drop for Gate {
    fn drop(&mut self) {
        self.0.0.lock().unwrap().open = true;
        self.0.1.notify_all();
    }
}

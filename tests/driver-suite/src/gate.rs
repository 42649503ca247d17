//! A host callback that holds a queue until the check lets it go.

use core::sync::atomic::{AtomicBool, Ordering::SeqCst};

use outboard_core::driver::Queue;

use crate::rig::Rig;
use crate::target::Target;
use crate::verdict::{Outcome, ensure};

#[derive(Default)]
struct State {
    reached: AtomicBool,
    open: AtomicBool,
    gave_up: AtomicBool,
}

/// The check's end of the callback. Dropping it opens it, so that a failed check can clean up.
pub(crate) struct Gate<'a> {
    state: &'a State,
    target: &'a Target<'a>,
}

impl<'a> Rig<'a> {
    /// Holds back the queue's later work. Allocate first: a driver may wait for the device to do so.
    #[track_caller]
    pub(crate) fn hold(&self, queue: Queue) -> Outcome<Gate<'a>> {
        let (state, target) = (self.arena.keep(State::default())?, self.target);
        self.call(queue, move || {
            state.reached.store(true, SeqCst);
            let opened = target.poll(&mut || Ok(state.open.load(SeqCst)));
            state.gave_up.store(opened.is_err(), SeqCst);
        })?;
        Ok(Gate { state, target })
    }
}

impl Gate<'_> {
    /// Waits, without calling the driver, until the queue stands at the gate.
    #[track_caller]
    pub(crate) fn await_arrival(&self) -> Outcome {
        let arrived = self.target.poll(&mut || Ok(self.state.reached.load(SeqCst)));
        ensure(arrived.is_ok(), "the queued work did not start")
    }

    /// Lets the queue go on.
    #[track_caller]
    pub(crate) fn open(self) -> Outcome {
        ensure(
            !self.state.gave_up.load(SeqCst),
            "a call that must not wait waited for a held queue",
        )
    }
}

impl Drop for Gate<'_> {
    fn drop(&mut self) {
        self.state.open.store(true, SeqCst);
    }
}

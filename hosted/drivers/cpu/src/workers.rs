//! The threads that run the CPU devices' queues while nobody waits for them.
//!
//! There are at most [`MOST`], however many queues have work, and one more for each thread that is
//! blocked on a queue that has none. So kernels that the program's threads run side by side can wait
//! for each other.

use outboard_process::files;
use outboard_process::state::PerProcess;
use outboard_process::threads::{self, Stack};
use std::collections::VecDeque;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError};
use std::time::Duration;

/// Twice as many as the threads on which LLVM's runtime runs `nowait` regions.
const MOST: usize = 16;
/// How long a blocked thread waits before it calls [`hurry`] again.
pub(crate) const PATIENCE: Duration = Duration::from_millis(10);

pub(crate) trait Work: Send + Sync {
    fn run(&self);
}

#[derive(Default)]
struct Pool {
    state: Mutex<State>,
    wake: Condvar,
}

#[derive(Default)]
struct State {
    waiting: VecDeque<Arc<dyn Work>>,
    /// Work that a thread is blocked on. It does not count against [`MOST`].
    hurried: Vec<Arc<dyn Work>>,
    /// The workers that are running what they took from `waiting`.
    counted: usize,
    /// The workers that are running nothing, those that are just starting included.
    idle: usize,
}

static POOL: PerProcess<Pool> = PerProcess::new();

/// Has a worker run it. If there is none and none can be started, this thread does.
pub(crate) fn schedule(work: Arc<dyn Work>) {
    let pool = POOL.get();
    let mut state = pool.lock();
    state.waiting.push_back(work);
    pool.staff(state, |state| {
        (state.counted + state.idle == 0).then(|| state.waiting.pop_back())?
    });
}

/// For a thread that is blocked on scheduled work: if that has no worker, gets it one.
pub(crate) fn hurry(work: &dyn Work) {
    let pool = POOL.get();
    let mut state = pool.lock();
    let place = state.waiting.iter().position(|it| core::ptr::addr_eq(Arc::as_ptr(it), work));
    if let Some(work) = place.and_then(|place| state.waiting.remove(place)) {
        state.hurried.push(work);
        pool.staff(state, |state| {
            (state.hurried.len() > state.idle).then(|| state.hurried.pop())?
        });
    }
}

impl Pool {
    /// Nothing panics under the lock.
    fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Wakes or starts a worker for new work. If none can be started, runs what `stranded` gives.
    fn staff(
        &'static self,
        mut state: MutexGuard<'_, State>,
        stranded: fn(&mut State) -> Option<Arc<dyn Work>>,
    ) {
        if state.hurried.len() + state.waiting.len().min(MOST - state.counted) <= state.idle {
            return self.wake.notify_one();
        }
        state.idle += 1;
        drop(state);
        if threads::spawn("cpu", Stack::Kernel, || self.serve()).is_err() {
            self.lock().idle -= 1;
            // Other threads may have left their work to the worker that was starting.
            core::iter::from_fn(|| stranded(&mut self.lock())).for_each(|work| work.run());
        }
    }

    fn serve(&self) {
        let (mut state, mut has_idled) = (self.lock(), false);
        loop {
            let counts = usize::from(state.hurried.is_empty());
            let work = match state.hurried.pop() {
                None if state.counted < MOST => state.waiting.pop_front(),
                hurried => hurried,
            };
            if let Some(work) = work {
                (state.idle, state.counted) = (state.idle - 1, state.counted + counts);
                drop(state);
                work.run();
                drop(work);
                (state, has_idled) = (self.lock(), false);
                (state.idle, state.counted) = (state.idle + 1, state.counted - counts);
            } else if has_idled && may_end() {
                state.idle -= 1;
                return;
            } else {
                let woken = self.wake.wait_timeout(state, threads::IDLE);
                let (locked, waited) = woken.unwrap_or_else(PoisonError::into_inner);
                (state, has_idled) = (locked, waited.timed_out());
            }
        }
    }
}

/// A thread that has run an OpenMP kernel is known to libomp. When such a thread ends, libomp dismisses
/// the helper threads that run `nowait` regions, for good. The end of `main` does that anyway.
fn may_end() -> bool {
    threads::main_has_ended() || files::libomp().is_none()
}

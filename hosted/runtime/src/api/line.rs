//! A leased queue, shared by its buffers, that numbers the turns taken on it.

use super::{Context, Device, Error, Result, check_process, check_thread, clean_up};
use crate::device::Executor;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use outboard_core::driver::{Capabilities, MemoryKind};
use outboard_core::events::Lease;
use outboard_core::heap::Pool;
use parking_lot::{Mutex, MutexGuard};
use std::sync::{Arc, OnceLock};

/// The turn of memory whose uses we do not see, which no queue is ever known to have passed.
pub(super) const UNKNOWN: u64 = u64::MAX;

/// How far a line has got. Its events and queued closures hold this, and not the line.
#[derive(Default)]
pub(super) struct Progress {
    /// The last turn that is known to have completed.
    completed: AtomicU64,
    /// The first failure of queued work. It stays, since later work may have used what that left.
    fault: Fault,
    /// The faults of the lines that it has followed since its last wait, which become its own.
    upstream: Mutex<Vec<Fault>>,
}

type Fault = Arc<OnceLock<Error>>;

impl Progress {
    #[inline]
    pub(super) fn has_passed(&self, turn: u64) -> bool {
        turn <= self.completed.load(Acquire)
    }

    pub(super) fn pass(&self, turn: u64) {
        if let Some(error) = self.upstream.lock().iter().find_map(|fault| fault.get()) {
            self.fail(error.clone());
        }
        self.completed.fetch_max(turn, Release);
    }

    /// Notes, in a turn of this line, that its later work may use what `earlier`'s leaves.
    pub(super) fn depend_on(&self, earlier: &Self) {
        let theirs = earlier.upstream.lock().clone();
        let mut upstream = self.upstream.lock();
        upstream.retain(|fault| Arc::strong_count(fault) > 1 || fault.get().is_some());
        for fault in theirs.iter().chain([&earlier.fault]) {
            if !upstream.iter().any(|known| Arc::ptr_eq(known, fault)) {
                upstream.push(Arc::clone(fault));
            }
        }
    }

    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.fault.get().map_or(Ok(()), |fault| Err(fault.clone()))
    }

    /// Notes a failure, and returns the first there has been.
    pub(super) fn fail(&self, error: Error) -> Error {
        self.fault.get_or_init(|| error).clone()
    }

    /// For an operation of the core that may wait: a driver reports a queue's failure only once.
    #[inline]
    pub(super) fn heed(&self, outcome: outboard_core::Result<()>) -> Result<()> {
        outcome.map_err(|error| match error {
            outboard_core::Error::Driver(_) => self.fail(error.into()),
            _ => error.into(),
        })
    }

    /// Runs the user's code on behalf of the queue, whose failure a panic becomes.
    pub(super) fn guard(&self, what: &str, work: impl FnOnce()) {
        if let Err(error) = Error::catch(what, work) {
            self.fail(error);
        }
    }
}

/// Something that queued work needs to stay alive.
pub(super) type Kept = Arc<dyn Send + Sync>;

/// What a dropped buffer leaves to its line.
pub(super) enum Remains {
    Allocation { address: u64, kind: MemoryKind },
    Kept(Kept),
}

pub(super) struct Line {
    pub(super) device: Device,
    pub(super) context: Context,
    pub(super) progress: Arc<Progress>,
    /// Held across waits, so a destructor only ever tries it: a wait may be for the callback that is
    /// running the destructor.
    state: Mutex<State>,
    /// The remains, with their last turns, of buffers whose destructors found the state locked.
    orphans: Mutex<Vec<(Remains, u64)>>,
    has_orphans: AtomicBool,
    /// The core may be keeping freed memory for this queue.
    has_deferred: AtomicBool,
}

struct State {
    lease: ManuallyDrop<Lease>,
    turn: u64,
    /// With the last turns that need them. Released by the next wait, or by `Turn::keep`.
    kept: Vec<(Kept, u64)>,
}

/// The sole right to give the line work. All that is given in one turn shares its number.
pub(super) struct Turn<'a> {
    line: &'a Line,
    state: MutexGuard<'a, State>,
}

impl Line {
    pub(super) fn new(context: Context, device: Device, lease: Lease) -> Arc<Self> {
        let lease = ManuallyDrop::new(lease);
        let state = State { lease, turn: 0, kept: Vec::new() };
        Arc::new(Self {
            device,
            context,
            progress: Arc::default(),
            state: Mutex::new(state),
            orphans: Mutex::default(),
            has_orphans: AtomicBool::new(false),
            has_deferred: AtomicBool::new(false),
        })
    }

    #[inline]
    pub(super) fn executor(&self) -> Executor<'static> {
        self.device.0.executor()
    }

    /// Fails if the queue has failed or its device is lost. It calls no driver.
    #[inline]
    pub(super) fn check(&self) -> Result<()> {
        self.progress.check()?;
        Ok(self.executor().open()?)
    }

    #[inline]
    pub(super) fn has_deferred(&self) -> bool {
        self.has_deferred.load(Relaxed) || self.has_orphans.load(Relaxed)
    }

    #[inline]
    pub(super) fn turn(&self) -> Result<Turn<'_>> {
        check_thread()?;
        self.check()?;
        Ok(self.begin(self.state.lock()))
    }

    #[inline]
    fn begin<'a>(&'a self, mut state: MutexGuard<'a, State>) -> Turn<'a> {
        state.turn += 1;
        let mut turn = Turn { line: self, state };
        turn.adopt_orphans();
        turn
    }

    /// Waits until the queue is idle, even if it has failed. Only a thread that could not have given
    /// it work, or the child of a fork, returns sooner.
    pub(super) fn settle(&self) -> Result<()> {
        check_thread()?;
        self.begin(self.state.lock()).wait()?;
        self.check()
    }

    /// Holds back this line's later work until what `earlier` has been given has completed.
    pub(super) fn go_after(&self, earlier: &Self) -> Result<()> {
        let has_events = |line: &Self| line.device.info().has(Capabilities::EVENTS);
        if !(has_events(self) && has_events(earlier) && earlier.device.vouches_for_work()) {
            return earlier.settle();
        }
        let mut turn = earlier.turn()?;
        let mark = earlier.executor().mark(turn.lease(), false)?;
        // That turn ends before this line's begins, so no two lines are ever locked together.
        let followed = turn.start().and_then(|()| {
            let mut turn = self.turn()?;
            self.progress.depend_on(&earlier.progress);
            crate::place::follow(self.device.0, turn.lease(), earlier.device.0, &mark)?;
            turn.start()
        });
        earlier.executor().release_mark(mark);
        followed
    }

    /// Lets go of what a buffer leaves, once the queue has passed its last turn. It never waits.
    #[inline]
    pub(super) fn bury(&self, remains: Remains, last_turn: u64) {
        if check_process().is_err() {
            // The child of a fork may have inherited held locks.
            return core::mem::forget(remains);
        }
        if self.progress.has_passed(last_turn) {
            return self.release(remains);
        }
        match self.state.try_lock() {
            Some(state) => self.begin(state).defer(remains),
            None => {
                let mut orphans = self.orphans.lock();
                orphans.push((remains, last_turn));
                self.has_orphans.store(true, Relaxed);
            }
        }
    }

    #[inline]
    fn release(&self, remains: Remains) {
        if let Remains::Allocation { address, kind } = remains {
            // SAFETY: its buffer is gone, and the queue has passed its last use.
            report_free(unsafe { self.executor().free(address, kind) });
        }
    }
}

#[inline]
fn report_free(outcome: outboard_core::Result<()>) {
    if let Err(error) = outcome {
        log::warn!("freeing a buffer: {error}");
    }
}

impl Drop for Line {
    fn drop(&mut self) {
        let (executor, state) = (self.executor(), self.state.get_mut());
        // SAFETY: the state is not used again.
        let mut lease = unsafe { ManuallyDrop::take(&mut state.lease) };
        let (kept, orphans) =
            (core::mem::take(&mut state.kept), core::mem::take(self.orphans.get_mut()));
        clean_up("a queue that was dropped", move || {
            // Not left to `release`, which knows nothing of work given through the raw handle.
            let waited = executor.wait(&mut lease);
            for (remains, _) in orphans {
                if let Remains::Allocation { address, kind } = remains {
                    // SAFETY: its buffer is gone, and the queue is idle even after a failed wait.
                    report_free(unsafe { executor.free(address, kind) });
                }
            }
            drop(kept);
            waited.and(executor.release(lease))
        });
    }
}

impl Turn<'_> {
    #[inline]
    pub(super) fn number(&self) -> u64 {
        self.state.turn
    }

    #[inline]
    pub(super) fn lease(&mut self) -> &mut Lease {
        &mut self.state.lease
    }

    /// Ends the turn and starts its work, so that nothing depends on a later call.
    #[inline]
    pub(super) fn start(mut self) -> Result<()> {
        Ok(self.line.executor().flush(self.lease())?)
    }

    /// Keeps something alive until the queue has passed this turn.
    #[inline]
    pub(super) fn keep<T: Send + Sync + 'static>(&mut self, needed: &Arc<T>) {
        let (number, all) = (self.number(), &mut self.state.kept);
        let is_it = |kept: &Kept| core::ptr::addr_eq(Arc::as_ptr(kept), Arc::as_ptr(needed));
        match all.iter_mut().rev().find(|(kept, _)| is_it(kept)) {
            Some((_, last_turn)) => *last_turn = number,
            None => {
                // A program that only awaits events never waits for the queue.
                all.retain(|&(_, last_turn)| !self.line.progress.has_passed(last_turn));
                all.push((Arc::<T>::clone(needed), number));
            }
        }
    }

    /// Waits if too much memory is waiting for the queue to take more from `pool`. Call it before
    /// the turn gives any work.
    pub(super) fn relieve(&mut self, pool: Pool) -> Result<()> {
        match self.line.executor().is_too_far_ahead(self.lease(), pool) {
            true => self.wait(),
            false => Ok(()),
        }
    }

    fn wait(&mut self) -> Result<()> {
        let waited = self.line.executor().wait(self.lease());
        self.note_wait(waited)
    }

    /// Takes the outcome of a wait that the core has just made, which leaves the queue idle.
    pub(super) fn note_wait(&mut self, waited: outboard_core::Result<()>) -> Result<()> {
        let line = self.line;
        match waited {
            Ok(()) => line.progress.pass(self.number()),
            Err(error) => _ = line.progress.fail(error.into()),
        }
        self.state.turn += 1;
        line.progress.upstream.lock().clear();
        self.state.kept.clear();
        line.has_deferred.store(false, Relaxed);
        self.adopt_orphans();
        line.progress.check()
    }

    fn defer(&mut self, remains: Remains) {
        match remains {
            Remains::Allocation { address, kind } => {
                // SAFETY: its buffer is gone, and only this queue's work has used it.
                report_free(unsafe {
                    self.line.executor().free_after(self.lease(), address, kind)
                });
                self.line.has_deferred.store(true, Relaxed);
            }
            Remains::Kept(kept) => {
                let number = self.number();
                self.state.kept.push((kept, number));
            }
        }
    }

    #[inline]
    fn adopt_orphans(&mut self) {
        if self.line.has_orphans.load(Relaxed) {
            self.adopt_each_orphan();
        }
    }

    #[cold]
    fn adopt_each_orphan(&mut self) {
        let orphans = {
            let mut orphans = self.line.orphans.lock();
            self.line.has_orphans.store(false, Relaxed);
            core::mem::take(&mut *orphans)
        };
        for (remains, last_turn) in orphans {
            match self.line.progress.has_passed(last_turn) {
                true => self.line.release(remains),
                false => self.defer(remains),
            }
        }
    }
}

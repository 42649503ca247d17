//! What the checker knows of each device, and the turns that threads take with it.

use super::allocation_log::{AllocationLog, Block, Sort};
use super::contents::{Doubts, Mirror};
use super::findings::Finding;
use super::guards::Quarantine;
use super::runs::{Run, Runs};
use super::{PATIENCE, act, construct, now};
use crate::names;
use outboard_core::Span;
use outboard_core::heap::Pool;
use outboard_core::internal::Guarded;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::{Device, settings};
use parking_lot::{Mutex, MutexGuard, RwLock};
use std::sync::Arc;

#[derive(Default)]
pub(super) struct State {
    pub(super) log: AllocationLog,
    pub(super) quarantine: Quarantine,
    pub(super) doubts: Doubts,
}

/// What is known of one device.
pub(super) struct Watched {
    pub(super) device: &'static Device,
    /// Held while the device's memory is painted and read.
    pub(super) state: Mutex<State>,
    /// Taken second, and never held across a driver call: the report of a fault needs it.
    pub(super) runs: Mutex<Runs>,
}

static WATCHED: RwLock<Vec<&'static Watched>> = RwLock::new(Vec::new());

pub(super) fn all_watched() -> Vec<&'static Watched> {
    WATCHED.read().clone()
}

/// One thread's turn with a device's state.
pub(super) struct Session<'a> {
    pub(super) device: &'static Device,
    pub(super) watched: &'a Watched,
    pub(super) state: MutexGuard<'a, State>,
    pub(super) findings: Vec<Finding>,
    pub(super) released: Vec<Guarded>,
}

impl Watched {
    pub(super) fn of(device: &'static Device) -> &'static Self {
        let find =
            |all: &[&'static Self]| all.iter().copied().find(|it| core::ptr::eq(it.device, device));
        let known = find(&WATCHED.read());
        known.unwrap_or_else(|| {
            let mut all = WATCHED.write();
            find(&all).unwrap_or_else(|| {
                let new = Box::leak(Box::new(Self {
                    device,
                    state: Mutex::default(),
                    runs: Mutex::default(),
                }));
                all.push(new);
                new
            })
        })
    }

    pub(super) fn with(&self, work: impl FnOnce(&mut Session<'_>)) {
        self.with_state(self.state.lock(), work);
    }

    fn with_state<'a>(&'a self, state: MutexGuard<'a, State>, work: impl FnOnce(&mut Session<'_>)) {
        let (findings, released) = (Vec::new(), Vec::new());
        let mut session = Session { device: self.device, watched: self, state, findings, released };
        work(&mut session);
        let Session { state, findings, released, .. } = session;
        // The driver's free waits for the device, whose kernels may be waiting for other threads.
        drop(state);
        for guarded in released {
            // SAFETY: it was taken from the heap, and the allocation log have let go of it. If the driver
            // fails, the program's next call will say so.
            let _ = unsafe { self.device.executor().release_quarantined(guarded) };
        }
        findings.into_iter().for_each(Finding::report);
    }

    /// The most bytes to keep in quarantine.
    pub(super) fn room(&self) -> u64 {
        settings().quarantine.unwrap_or((256 << 20).min(self.device.info().memory / 8))
    }

    pub(super) fn add(&self, sort: Sort, pool: Pool, body: Span, host: Option<Span>, label: usize) {
        let (id, variable, made) = (now(), names::variable(label), act());
        let guarded = self.device.ledger().heap.guarded(body.start());
        let is_followed = guarded.is_some() && sort == Sort::Mapping;
        let mirror = is_followed.then(|| Box::new(Mirror::new(body.len())));
        let (freed, painted, quarantined, intact) = (None, false, false, [id; 2]);
        let block = Block {
            id,
            sort,
            pool,
            body,
            host,
            variable,
            made,
            freed,
            guarded,
            painted,
            quarantined,
            intact,
            mirror,
        };
        self.with(|session| {
            session.state.log.add(block);
            session.paint(body.start());
        });
    }

    pub(super) fn free(&'static self, address: u64) {
        let act = act();
        self.with(|session| {
            session.state.log.free(address, act);
            // A construct's mappings are taken in together at its end, when each has been told of.
            if !construct::will_end(self) {
                session.quarantine(self.room());
            }
        });
    }

    /// Looks for what was done by the kernels that `end` finds to be over.
    pub(super) fn after(&self, end: impl FnOnce(&mut Runs) -> Vec<Arc<Run>>) {
        let ended = end(&mut self.runs.lock());
        if settings().check && !ended.is_empty() {
            self.with(|session| session.inspect_after(&ended));
        }
    }

    /// Looks at everything one last time. What is live is a leak at `end`, if that is given.
    pub(super) fn conclude(&self, end: Option<&str>) {
        let is_ready = matches!(self.device.ledger().state(), DeviceState::Ready);
        let Some(state) = self.state.try_lock_for(PATIENCE).filter(|_| is_ready) else { return };
        self.with_state(state, |session| {
            session.quarantine(self.room());
            session.inspect_everything();
            let State { log, doubts, .. } = &mut *session.state;
            session.findings.extend(doubts.unexcused());
            session.findings.extend(end.into_iter().flat_map(|end| log.leaks(end)));
        });
    }
}

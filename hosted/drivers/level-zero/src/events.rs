//! Events that can be recorded again, made of Level Zero's, which signal once.
//!
//! A Level Zero event must be reset before it signals again, and must not be reset while a command
//! or a thread may still look at it. So each recording takes a fresh [`Signal`], and the old one
//! returns to the pool when its last holder lets go.

use std::ptr::null_mut;
use std::sync::Arc;
use std::time::Instant;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::error::{all, completed};
use crate::session::{Session, WAIT_SLICE};

/// Events in one Level Zero pool.
const BATCH: u32 = 64;

/// When a timed event signalled by the host's clock, as far as the [`crate::clock`] thread knows.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Sighting {
    /// No timed command is to signal it.
    Unwanted,
    Awaited,
    /// It did shortly before this.
    Seen(Instant),
}

struct Slot {
    handle: ze_event_handle_t,
    timed: bool,
    holders: u32,
    /// Whether it may have signalled.
    used: bool,
    sighting: Sighting,
}

#[derive(Default)]
struct Slots {
    batches: Vec<ze_event_pool_handle_t>,
    all: Vec<Slot>,
    /// The untimed and the timed slots that have no holder.
    free: [Vec<usize>; 2],
}

/// All Level Zero events of a session.
#[derive(Default)]
pub(crate) struct Pool(Mutex<Slots>);

impl Pool {
    /// Adds a batch. If it fails in part, the events made so far serve.
    fn grow(&self, session: &Session, timed: bool) -> DriverResult<()> {
        let stamps = if timed { ZE_EVENT_POOL_FLAG_KERNEL_TIMESTAMP } else { 0 };
        let description = tagged!(ze_event_pool_desc_t, ZE_STRUCTURE_TYPE_EVENT_POOL_DESC,
            flags: ZE_EVENT_POOL_FLAG_HOST_VISIBLE | stamps, count: BATCH);
        let mut batch = null_mut();
        // SAFETY: the context is open. Naming no device lets the queues of all wait for the events.
        unsafe {
            ze!(
                session,
                zeEventPoolCreate(session.context, &description, 0, null_mut(), &mut batch)
            )
        }?;

        let mut made = Vec::new();
        let result = (0..BATCH).try_for_each(|index| {
            let description = tagged!(ze_event_desc_t, ZE_STRUCTURE_TYPE_EVENT_DESC,
                index: index, signal: ZE_EVENT_SCOPE_FLAG_HOST, wait: ZE_EVENT_SCOPE_FLAG_HOST);
            let mut handle = null_mut();
            // SAFETY: no other thread knows the batch, and the index is unused.
            unsafe { ze!(session, zeEventCreate(batch, &description, &mut handle)) }?;
            made.push(Slot {
                handle,
                timed,
                holders: 0,
                used: false,
                sighting: Sighting::Unwanted,
            });
            Ok(())
        });
        if made.is_empty() {
            // SAFETY: the batch holds no event.
            return result.and(unsafe { ze!(session, zeEventPoolDestroy(batch)) });
        }
        let slots = &mut *self.0.lock();
        slots.batches.push(batch);
        slots.free[usize::from(timed)].extend(slots.all.len()..slots.all.len() + made.len());
        slots.all.append(&mut made);
        session.alive()
    }

    /// # Safety
    ///
    /// No signal of the session is used again.
    pub(crate) unsafe fn destroy(&self, session: &Session) -> DriverResult<()> {
        let slots = self.0.lock();
        // SAFETY: nothing names the events, and they go before their batches.
        unsafe {
            all(slots.all.iter().map(|slot| ze!(session, zeEventDestroy(slot.handle))))
                .and(all(slots.batches.iter().map(|&it| ze!(session, zeEventPoolDestroy(it)))))
        }
    }
}

/// A hold on a Level Zero event, which keeps it from being reset.
pub(crate) struct Signal {
    session: Arc<Session>,
    slot: usize,
    pub handle: ze_event_handle_t,
}

// SAFETY: an event may be queried, waited for and signalled from any thread.
unsafe impl Send for Signal {}

impl Signal {
    /// An event that has not signalled.
    pub(crate) fn take(session: &Arc<Session>, timed: bool) -> DriverResult<Self> {
        loop {
            let mut slots = session.events.0.lock();
            let Some(index) = slots.free[usize::from(timed)].pop() else {
                drop(slots);
                session.events.grow(session, timed)?;
                continue;
            };
            let slot = &mut slots.all[index];
            (slot.holders, slot.sighting) = (1, Sighting::Unwanted);
            let used = std::mem::replace(&mut slot.used, true);
            let signal = Self { session: Arc::clone(session), slot: index, handle: slot.handle };
            drop(slots);
            if used {
                // SAFETY: it had no holder, so no command or thread names it.
                unsafe { ze!(session, zeEventHostReset(signal.handle)) }?;
            }
            return Ok(signal);
        }
    }

    pub(crate) fn query(&self) -> DriverResult<bool> {
        // SAFETY: we hold the event.
        completed(unsafe { ze!(self.session, zeEventHostSynchronize(self.handle, 0)) })
    }

    pub(crate) fn wait(&self) -> DriverResult<()> {
        // SAFETY: we hold the event.
        self.session.persist(|| unsafe {
            ze!(self.session, zeEventHostSynchronize(self.handle, WAIT_SLICE))
        })
    }

    /// Signals from the host. A queue waits for this, so it does not give up.
    pub(crate) fn raise(&self) -> DriverResult<()> {
        // SAFETY: we hold the event.
        self.session.persist(|| unsafe { ze!(self.session, zeEventHostSignal(self.handle)) })
    }

    pub(crate) fn set_sighting(&self, sighting: Sighting) {
        self.session.events.0.lock().all[self.slot].sighting = sighting;
    }

    /// Gives the present time to each awaited event of the session that has signalled.
    pub(crate) fn note_those_signalled(session: &Arc<Session>) {
        let mut awaited = Vec::new();
        for (index, slot) in session.events.0.lock().all.iter_mut().enumerate() {
            if slot.holders != 0 && slot.sighting == Sighting::Awaited {
                slot.holders += 1;
                awaited.push(Self {
                    session: Arc::clone(session),
                    slot: index,
                    handle: slot.handle,
                });
            }
        }
        // A failure is left for the event's own user to meet.
        for signal in awaited.iter().filter(|signal| matches!(signal.query(), Ok(true))) {
            signal.set_sighting(Sighting::Seen(Instant::now()));
        }
    }

    /// Roughly when it signalled, which it has. If it has not been seen, that was since the last look.
    fn rough_time(&self) -> Instant {
        match self.session.events.0.lock().all[self.slot].sighting {
            Sighting::Seen(time) => time,
            Sighting::Awaited | Sighting::Unwanted => Instant::now(),
        }
    }

    fn ticks(&self) -> DriverResult<u64> {
        let mut stamps = ze_kernel_timestamp_result_t::default();
        // SAFETY: we hold the event, which is timed, and the pointer is to a local.
        unsafe { ze!(self.session, zeEventQueryKernelTimestamp(self.handle, &mut stamps)) }?;
        // The other clock stops while the device does something else.
        Ok(stamps.global.kernelEnd)
    }
}

impl Clone for Signal {
    fn clone(&self) -> Self {
        self.session.events.0.lock().all[self.slot].holders += 1;
        Self { session: Arc::clone(&self.session), ..*self }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        let slots = &mut *self.session.events.0.lock();
        let slot = &mut slots.all[self.slot];
        slot.holders -= 1;
        if slot.holders == 0 {
            slots.free[usize::from(slot.timed)].push(self.slot);
        }
    }
}

/// What an event handle of the core points to.
pub(crate) struct Marker {
    pub timed: bool,
    latest: Mutex<Option<Signal>>,
}

impl Marker {
    pub(crate) fn new(timed: bool) -> Self {
        Self { timed, latest: Mutex::new(None) }
    }

    /// Its present point, if it has been recorded.
    pub(crate) fn point(&self) -> Option<Signal> {
        self.latest.lock().clone()
    }

    pub(crate) fn move_to(&self, point: Signal) {
        *self.latest.lock() = Some(point);
    }

    pub(crate) fn nanoseconds_until(&self, end: &Self) -> DriverResult<u64> {
        let [Some(start), Some(end)] = [self, end].map(|it| it.point().filter(|_| it.timed)) else {
            return Err(DriverError::new(Failure::Other, "elapsed", "an event has no time"));
        };
        let (from, to) = (start.rough_time(), end.rough_time());
        let counter = start.session.facts.counter;
        Ok(counter.between(start.ticks()?, end.ticks()?, to.saturating_duration_since(from)))
    }
}

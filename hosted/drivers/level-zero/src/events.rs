//! Events that can be recorded again, like CUDA's, built from Level Zero's, which signal once.
//!
//! A Level Zero event must be reset before it signals again, and must not be reset while a command
//! or a thread may still use it. So each recording takes a fresh [`Signal`], and the old one
//! returns to the pool when its last reference is dropped.

use std::sync::Arc;
use std::time::Instant;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::error::completed;
use crate::event_pool::HostTime;
use crate::session::{Session, WAIT_SLICE};

/// A counted reference to a Level Zero event, which keeps it from being reset.
pub(crate) struct Signal {
    session: Arc<Session>,
    slot: usize,
    pub handle: ze_event_handle_t,
}

// SAFETY: an event may be queried, waited for and signalled from any thread.
unsafe impl Send for Signal {}

impl Signal {
    /// Takes an unsignalled event from the pool.
    pub(crate) fn take(session: &Arc<Session>, timed: bool) -> DriverResult<Self> {
        loop {
            let Some((slot, handle, used)) = session.events.acquire(timed) else {
                session.events.grow(&**session, session.context, timed)?;
                session.alive()?;
                continue;
            };
            let signal = Self { session: Arc::clone(session), slot, handle };
            if used {
                // SAFETY: the event had no references, so no command or thread uses it.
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
        self.session
            .retry(|| unsafe { ze!(self.session, zeEventHostSynchronize(self.handle, WAIT_SLICE)) })
    }

    /// Signals the event. A queue is waiting for it, so a failed call is retried.
    pub(crate) fn signal_from_host(&self) -> DriverResult<()> {
        // SAFETY: we hold the event.
        self.session.retry(|| unsafe { ze!(self.session, zeEventHostSignal(self.handle)) })
    }

    pub(crate) fn set_host_time(&self, host_time: HostTime) {
        self.session.events.set_host_time(self.slot, host_time);
    }

    /// Polls the session's pending timed events, and notes the current time for each that has
    /// signalled.
    pub(crate) fn note_host_times(session: &Arc<Session>) {
        let mut awaited = Vec::new();
        session.events.retain_pending(|slot, handle| {
            awaited.push(Self { session: Arc::clone(session), slot, handle });
        });
        // A failed query is ignored: the event's owner gets the error from its own next call.
        for signal in awaited.iter().filter(|signal| matches!(signal.query(), Ok(true))) {
            signal.set_host_time(HostTime::Seen(Instant::now()));
        }
    }

    /// Roughly when the event, which has completed, signalled. If the polling thread has not seen
    /// it yet, it did so since the last poll, and the current time is close enough.
    fn rough_time(&self) -> Instant {
        match self.session.events.host_time(self.slot) {
            HostTime::Seen(time) => time,
            HostTime::Pending | HostTime::Untimed => Instant::now(),
        }
    }

    fn ticks(&self) -> DriverResult<u64> {
        let mut stamps = ze_kernel_timestamp_result_t::default();
        // SAFETY: we hold the event, which is timed, and the pointer is to a local.
        unsafe { ze!(self.session, zeEventQueryKernelTimestamp(self.handle, &mut stamps)) }?;
        // Not `stamps.context`, which stops while the device runs another context.
        Ok(stamps.global.kernelEnd)
    }
}

impl Clone for Signal {
    fn clone(&self) -> Self {
        self.session.events.retain(self.slot);
        Self { session: Arc::clone(&self.session), ..*self }
    }
}

impl Drop for Signal {
    fn drop(&mut self) {
        self.session.events.release(self.slot);
    }
}

/// What an event handle of the core points to.
pub(crate) struct RecordedEvent {
    pub timed: bool,
    latest: Mutex<Option<Signal>>,
}

impl RecordedEvent {
    pub(crate) fn new(timed: bool) -> Self {
        Self { timed, latest: Mutex::new(None) }
    }

    /// The signal of the latest recording, if there is one.
    pub(crate) fn latest(&self) -> Option<Signal> {
        self.latest.lock().clone()
    }

    pub(crate) fn set_latest(&self, signal: Signal) {
        *self.latest.lock() = Some(signal);
    }

    pub(crate) fn nanoseconds_until(&self, end: &Self) -> DriverResult<u64> {
        let [Some(start), Some(end)] = [self, end].map(|it| it.latest().filter(|_| it.timed))
        else {
            return Err(DriverError::new(Failure::Other, "elapsed", "an event has no time"));
        };
        let (from, to) = (start.rough_time(), end.rough_time());
        let counter = start.session.properties.counter;
        Ok(counter.between(start.ticks()?, end.ticks()?, to.saturating_duration_since(from)))
    }
}

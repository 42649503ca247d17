//! Waits that give up when the device does not answer.
//!
//! The caller of a wait goes on to reuse the memory of its copies, so a wait cannot simply return
//! while the work is still queued. It marks the device as lost, and has the driver abort all work.
//! Every other wait then fails too, even though its queue may look idle.

use super::{Executor, Shell};
use crate::driver::{Capabilities, DriverError, DriverResult, Event, Failure};
use crate::states::DeviceState;
use crate::{Error, Result};

const USUAL_TIMEOUT_MS: u32 = 10_000;
const NO_CLOCK: Error = Error::Unsupported("a timeout without a clock");
const NO_ANSWER: DriverError = DriverError::new(Failure::DeviceLost, "wait", "it timed out");

/// When a wait began on the shell's clock, and how long it may last.
#[derive(Clone, Copy)]
pub(super) struct Deadline {
    start: u32,
    timeout_ms: u32,
}

impl<H: Shell> Executor<'_, H> {
    /// The deadline of a wait that begins now, and has a timeout of its own.
    pub(super) fn deadline_in(&self, timeout_ms: u32) -> Result<Deadline> {
        Ok(Deadline { start: self.shell.milliseconds().ok_or(NO_CLOCK)?, timeout_ms })
    }

    /// Refuses a shell and a driver that between them cannot keep the timeout.
    pub(super) fn check_timeouts(&self) -> Result<()> {
        let has = |capability| self.info().has(capability);
        match self.shell.milliseconds() {
            None if self.shell.tuning().timeout_ms.is_some() => Err(NO_CLOCK),
            Some(_) if !has(Capabilities::ABORT) => {
                Err(Error::Unsupported("timeouts without ABORT"))
            }
            // The driver's wait for other libraries' work cannot be polled.
            Some(_) if has(Capabilities::FOREIGN_WORK) => {
                Err(Error::Unsupported("timeouts with FOREIGN_WORK"))
            }
            _ => Ok(()),
        }
    }

    /// The deadline of a wait that begins now, if the shell has a clock.
    #[inline]
    pub(super) fn deadline(&self) -> Option<Deadline> {
        let start = self.shell.milliseconds()?;
        let timeout_ms = self.shell.tuning().timeout_ms.unwrap_or(USUAL_TIMEOUT_MS);
        Some(Deadline { start, timeout_ms })
    }

    /// The milliseconds until the deadline has passed, which is 0 once it has. Ask before looking at
    /// the device: a thread that was preempted between the two must not blame the device.
    pub(super) fn time_left(&self, Deadline { start, timeout_ms }: Deadline) -> u32 {
        let waited = self.shell.milliseconds().unwrap_or(start).wrapping_sub(start);
        // The clock may tick right after the start, so a whole timeout needs one tick more.
        timeout_ms.checked_sub(waited).map_or(0, |left| left.saturating_add(1))
    }

    /// Gives up on the device.
    #[cold]
    pub(super) fn time_out(&self) -> Error {
        self.note_failure(&NO_ANSWER);
        let _ = self.stop_if_lost();
        Error::TimedOut
    }

    /// With timeouts, fails if the device is lost, once it is certain to touch no more memory.
    #[inline]
    pub(super) fn stop_if_lost(&self) -> Result<()> {
        if self.shell.milliseconds().is_none() {
            return Ok(());
        }
        let DeviceState::Lost(cause) = self.state() else { return Ok(()) };
        // SAFETY: a lost device is open, and it opened with a clock only because it can abort.
        unsafe { self.driver().abort() };
        Err(Error::DeviceLost(cause))
    }

    /// Polls until `query` says that the work has completed. If `drains`, a failure of some work
    /// does not end the wait, since the work behind it may still be running.
    pub(super) fn poll_until(
        &self,
        deadline: Deadline,
        drains: bool,
        query: &dyn Fn() -> DriverResult<bool>,
    ) -> Result<()> {
        let (mut outcome, mut attempt) = (Ok(()), 0u32);
        loop {
            self.shell.progress();
            let is_late = self.time_left(deadline) == 0;
            let done = self.checked(query());
            outcome = outcome.and(done.map(drop));
            let stopped = self.stop_if_lost();
            if stopped.is_err() || done.unwrap_or(!drains) {
                return outcome.and(stopped);
            }
            if is_late {
                return Err(self.time_out());
            }
            self.shell.relax(attempt);
            attempt = attempt.saturating_add(1);
        }
    }

    /// Waits for the event's latest recording.
    ///
    /// # Safety
    ///
    /// The event is not destroyed meanwhile.
    #[inline]
    pub(super) unsafe fn wait_event(&self, event: Event, deadline: Option<Deadline>) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match deadline {
                Some(it) => self.poll_until(it, false, &|| self.driver().query_event(event)),
                None => self.checked(self.driver().wait_event(event)),
            }
        }
    }
}

//! Waits that give up, and leave the work running.
//!
//! No driver has a wait with a timeout, so these poll.

use crate::error::{Error, ErrorKind, Result};
use outboard_process::threads::relax;
use std::time::{Duration, Instant};

/// Asks `is_done` until it says yes or fails. It is asked once more after the time is up, so a thread
/// that was preempted does not blame the device.
pub(crate) fn poll_for(timeout: Duration, mut is_done: impl FnMut() -> Result<bool>) -> Result<()> {
    let (start, mut attempt) = (Instant::now(), 0u32);
    loop {
        let is_late = start.elapsed() >= timeout;
        if is_done()? {
            return Ok(());
        }
        if is_late {
            let message = format_args!("the work has not completed within {timeout:?}");
            return Err(Error::new(ErrorKind::TimedOut, message));
        }
        relax(attempt);
        attempt = attempt.saturating_add(1);
    }
}

//! A device from `open` to `close`, and whether it has been lost.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_level_zero_sys::*;

use crate::clock::WrapWatcher;
use crate::error::{Caller, completed, translate};
use crate::events::Pool;
use crate::facts::Facts;
use crate::platform::Platform;

/// Waits are made in slices of this many nanoseconds, so that each notices a loss seen elsewhere.
pub(crate) const WAIT_SLICE: u64 = 100_000_000;
/// A device on which one wait fails this often counts as lost.
const ATTEMPTS: u32 = 20;

pub(crate) struct Session {
    pub platform: Arc<Platform>,
    pub facts: Arc<Facts>,
    pub context: ze_context_handle_t,
    pub events: Pool,
    pub wraps: WrapWatcher,
    loss: OnceLock<DriverError>,
}

// SAFETY: a context may be used from any thread, and the pool guards its own handles.
unsafe impl Send for Session {}
// SAFETY: as above, also at once.
unsafe impl Sync for Session {}

impl Caller for Session {
    fn api(&self) -> &Api {
        self.platform.api
    }

    fn check(&self, call: &'static str, result: ze_result_t) -> DriverResult<()> {
        let mut checked = translate(call, result);
        // The loader answers so once it has shut down, which it may do before us at exit.
        if let (Err(error), ZE_RESULT_ERROR_UNINITIALIZED) = (&mut checked, result) {
            (error.failure, error.text) = (Failure::DeviceLost, "Level Zero has shut down");
        }
        checked.inspect_err(|&error| {
            if error.failure == Failure::DeviceLost {
                self.loss.get_or_init(|| error);
            }
        })
    }
}

impl Session {
    pub(crate) fn open(platform: &Arc<Platform>, facts: &Arc<Facts>) -> DriverResult<Self> {
        // SAFETY: device handles are never destroyed.
        unsafe { ze!(platform.api, zeDeviceGetStatus(facts.handle)) }?;
        let context = platform.retain_context()?;
        let (platform, facts) = (Arc::clone(platform), Arc::clone(facts));
        Ok(Self {
            platform,
            facts,
            context,
            events: Pool::default(),
            wraps: WrapWatcher::default(),
            loss: OnceLock::new(),
        })
    }

    /// # Safety
    ///
    /// All queues, events, modules and memory are gone, and the session is not used again.
    pub(crate) unsafe fn close(&self) -> DriverResult<()> {
        self.wraps.stop();
        // SAFETY: nothing uses the events or the context any more.
        unsafe { self.events.destroy(self).and(self.platform.release_context(self.context)) }
    }

    /// Fails once any call has found the device lost.
    pub(crate) fn alive(&self) -> DriverResult<()> {
        self.loss.get().map_or(Ok(()), |&loss| Err(loss))
    }

    /// Repeats a step until it completes or the device is lost, for a caller that may not return
    /// while work runs. A failure on the way is still reported.
    pub(crate) fn persist(&self, mut step: impl FnMut() -> DriverResult<()>) -> DriverResult<()> {
        let (mut outcome, mut failures) = (Ok(()), 0);
        loop {
            self.alive()?;
            match completed(step()) {
                Ok(true) => return outcome,
                Ok(false) => {}
                Err(error) if error.failure == Failure::DeviceLost => return Err(error),
                Err(error) => {
                    (outcome, failures) = (outcome.and(Err(error)), failures + 1);
                    if failures == ATTEMPTS {
                        self.loss.get_or_init(|| error.with_failure(Failure::DeviceLost));
                    }
                    thread::sleep(Duration::from_millis(failures.into()));
                }
            }
        }
    }
}

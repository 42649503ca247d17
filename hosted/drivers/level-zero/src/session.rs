//! A device from `open` to `close`, and whether it has been lost.

use std::sync::{Arc, OnceLock};
use std::thread;
use std::time::Duration;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_level_zero_sys::*;

use crate::clock::WrapWatcher;
use crate::error::{Caller, completed, translate};
use crate::event_pool::Pool;
use crate::platform::Platform;
use crate::properties::Properties;

/// The timeout of each step of a wait, in nanoseconds. Between steps, the wait checks whether
/// another thread has found the device lost.
pub(crate) const WAIT_SLICE: u64 = 100_000_000;
/// A device on which one wait fails this often counts as lost.
const ATTEMPTS: u32 = 20;

pub(crate) struct Session {
    pub platform: Arc<Platform>,
    pub properties: Arc<Properties>,
    pub context: ze_context_handle_t,
    pub events: Pool,
    pub wraps: WrapWatcher,
    loss: OnceLock<DriverError>,
}

// SAFETY: a context may be used from any thread, and the pool guards its own handles.
unsafe impl Send for Session {}
// SAFETY: several threads may use a context at once, and the pool has a lock.
unsafe impl Sync for Session {}

impl Caller for Session {
    fn api(&self) -> &Api {
        self.platform.api
    }

    fn check(&self, call: &'static str, result: ze_result_t) -> DriverResult<()> {
        let mut checked = translate(call, result);
        // The loader returns this once it has shut down, which at exit it may do before we do.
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
    pub(crate) fn open(
        platform: &Arc<Platform>,
        properties: &Arc<Properties>,
    ) -> DriverResult<Self> {
        // SAFETY: device handles are never destroyed.
        unsafe { ze!(platform.api, zeDeviceGetStatus(properties.handle)) }?;
        let context = platform.retain_context()?;
        let (platform, properties) = (Arc::clone(platform), Arc::clone(properties));
        Ok(Self {
            platform,
            properties,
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

    /// Repeats a step until it completes or the device is lost. This is for callers that must not
    /// return while work is still running. The first failure is reported even if a retry succeeds.
    pub(crate) fn retry(&self, mut step: impl FnMut() -> DriverResult<()>) -> DriverResult<()> {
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

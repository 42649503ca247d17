//! A queue: an in-order immediate command list, and the events that its commands name.

use std::collections::VecDeque;
use std::ptr::null_mut;
use std::sync::Arc;

use outboard_core::driver::DriverResult;
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::callbacks::{Callbacks, HostCall};
use crate::error::completed;
use crate::event_pool::HostTime;
use crate::events::Signal;
use crate::session::{Session, WAIT_SLICE};

/// Once a queue holds this many events, it releases the completed ones before it takes another.
const RETIRE_THRESHOLD: usize = 16;

/// Makes a call that appends a command, which neither signals nor waits for an event.
macro_rules! append {
    ($list:expr, $function:ident($($argument:expr),* $(,)?)) => {
        $list.session.alive().and_then(|()| {
            let (no_signal, no_waits) = (std::ptr::null_mut(), std::ptr::null_mut());
            ze!($list.session, $function($list.handle, $($argument,)* no_signal, 0, no_waits))
        })
    };
}
pub(crate) use append;

enum Use {
    Signals(Signal),
    Awaits(#[allow(dead_code, reason = "held, not read")] Signal),
}

/// The events named by commands that are not known to have completed, oldest first.
#[derive(Default)]
struct Held {
    uses: VecDeque<Use>,
    /// How many uses have been removed from the front.
    retired: u64,
}

impl Held {
    fn end(&self) -> u64 {
        self.retired + self.uses.len() as u64
    }

    fn retire_until(&mut self, end: u64) {
        let count = end.saturating_sub(self.retired);
        self.uses.drain(..count as usize);
        self.retired += count;
    }

    /// Releases the events of completed commands. The list is in order, so a signalled event shows
    /// that all commands before it have completed.
    fn retire_passed(&mut self) -> DriverResult<()> {
        let mut end = self.retired;
        for (position, named) in (self.retired..).zip(&self.uses) {
            match named {
                Use::Signals(signal) if signal.query()? => end = position + 1,
                Use::Signals(_) => break,
                Use::Awaits(_) => {}
            }
        }
        self.retire_until(end);
        Ok(())
    }
}

/// What a queue handle of the core points to.
pub(crate) struct List {
    pub session: Arc<Session>,
    pub handle: ze_command_list_handle_t,
    held: Mutex<Held>,
    callbacks: Callbacks,
}

impl List {
    pub(crate) fn create(session: Arc<Session>) -> DriverResult<Self> {
        let description = tagged!(ze_command_queue_desc_t, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_DESC,
            ordinal: session.properties.queue_group,
            flags: ZE_COMMAND_QUEUE_FLAG_IN_ORDER,
            mode: ZE_COMMAND_QUEUE_MODE_ASYNCHRONOUS,
            priority: ZE_COMMAND_QUEUE_PRIORITY_NORMAL);
        let (context, device, mut handle) =
            (session.context, session.properties.handle, null_mut());
        // SAFETY: the context is open, and the pointers are to locals.
        unsafe {
            ze!(session, zeCommandListCreateImmediate(context, device, &description, &mut handle))
        }?;
        Ok(Self { session, handle, held: Mutex::default(), callbacks: Callbacks::default() })
    }

    /// # Safety
    ///
    /// The list is idle or its device lost, and nothing but another `destroy` follows.
    pub(crate) unsafe fn destroy(&self) -> DriverResult<()> {
        // The caller may have learnt from an event or a callback that the work is done, slightly
        // before the list itself is idle.
        if !self.held.lock().uses.is_empty()
            && let Err(error) = self.wait()
        {
            log::debug!("destroying a Level Zero queue: {error}");
        }
        self.callbacks.stop();
        self.held.lock().uses.clear();
        // SAFETY: the device no longer uses the list.
        unsafe { ze!(self.session, zeCommandListDestroy(self.handle)) }
    }

    fn synchronize(&self, timeout: u64) -> DriverResult<()> {
        // Another thread may append meanwhile: only what was there before is known to be done.
        let end = self.held.lock().end();
        // SAFETY: the list is live and immediate.
        unsafe { ze!(self.session, zeCommandListHostSynchronize(self.handle, timeout)) }?;
        self.held.lock().retire_until(end);
        Ok(())
    }

    pub(crate) fn query(&self) -> DriverResult<bool> {
        self.session.alive()?;
        let done = completed(self.synchronize(0))?;
        self.callbacks.take_failure().map(|()| done)
    }

    pub(crate) fn wait(&self) -> DriverResult<()> {
        let result = self.session.retry(|| self.synchronize(WAIT_SLICE));
        if self.session.alive().is_err() {
            self.callbacks.wait_for_running_call();
        }
        result.and(self.callbacks.take_failure())
    }

    /// Appends a barrier. Its event signals once all earlier commands have completed and their
    /// writes are visible to the host.
    pub(crate) fn mark(&self, timed: bool) -> DriverResult<Signal> {
        self.session.alive()?;
        let mut held = self.held.lock();
        if held.uses.len() >= RETIRE_THRESHOLD {
            held.retire_passed()?;
        }
        drop(held);
        if timed {
            let session = &self.session;
            session.wraps.start(session.properties.counter, session, Signal::note_host_times)?;
        }
        let signal = Signal::take(&self.session, timed)?;
        // A plain signal command would leave the timestamps undefined.
        // SAFETY: one thread at a time appends, and the event is held until the command is done.
        unsafe {
            ze!(self.session, zeCommandListAppendBarrier(self.handle, signal.handle, 0, null_mut()))
        }?;
        if timed {
            signal.set_host_time(HostTime::Pending);
        }
        self.held.lock().uses.push_back(Use::Signals(signal.clone()));
        Ok(signal)
    }

    pub(crate) fn follow(&self, signal: Signal) -> DriverResult<()> {
        self.session.alive()?;
        let mut handle = signal.handle;
        // SAFETY: one thread at a time appends, and the event is held until the command is done.
        unsafe { ze!(self.session, zeCommandListAppendWaitOnEvents(self.handle, 1, &mut handle)) }?;
        self.held.lock().uses.push_back(Use::Awaits(signal));
        Ok(())
    }

    pub(crate) fn call_host(&self, call: HostCall) -> DriverResult<()> {
        let submitter = self.callbacks.start(&self.session)?;
        let returned = Signal::take(&self.session, false)?;
        let reached = self.mark(false)?;
        // An append may block until its command is done, so the thread must have the job by then.
        submitter.send(reached, call, returned.clone());
        if let Err(error) = self.follow(returned.clone()) {
            // The call cannot be taken back. Waiting here keeps later work behind it.
            self.callbacks.note_failure(returned.wait().and(Err(error)));
        }
        Ok(())
    }
}

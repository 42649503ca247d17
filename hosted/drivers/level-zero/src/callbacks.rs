//! Host callbacks.
//!
//! For each callback, the command list signals one event and then waits for a second. A host thread
//! waits for the first event, makes the call, and signals the second. Each queue has its own
//! thread, started by its first callback.
//!
//! This works on every driver, and unlike Level Zero's recent host functions it lets a callback
//! block.

use outboard_process::threads::{self, Stack};
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::mpsc::{self, Sender};
use std::thread::JoinHandle;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use parking_lot::Mutex;

use crate::events::Signal;
use crate::session::Session;

pub(crate) struct HostCall {
    pub function: unsafe extern "C" fn(*mut c_void),
    pub argument: *mut c_void,
}

// SAFETY: the caller of `call_host` agrees to a call on another thread.
unsafe impl Send for HostCall {}

struct Job {
    reached: Signal,
    call: HostCall,
    returned: Signal,
}

#[derive(Default)]
struct Status {
    calling: Mutex<()>,
    /// The first failure, kept for the queue's next query or wait.
    failure: Mutex<Option<DriverError>>,
}

impl Status {
    fn note(&self, result: DriverResult<()>) {
        if let Err(error) = result {
            self.failure.lock().get_or_insert(error);
        }
    }

    fn serve(&self, session: &Session, Job { reached, call, returned }: Job) {
        self.note(reached.wait());
        let calling = self.calling.lock();
        // On a lost device the work before the call was not done, and its memory may be gone.
        if session.alive().is_ok() {
            // SAFETY: the caller of `call_host` vouches for both until the queue has passed them.
            unsafe { (call.function)(call.argument) };
            drop(calling);
            // Either the signal gets through in the end, or the device counts as lost.
            let _ = returned.signal_from_host();
        }
    }
}

#[derive(Default)]
pub(crate) struct Callbacks {
    thread: Mutex<Option<(Sender<Job>, JoinHandle<()>)>>,
    status: Arc<Status>,
}

impl Callbacks {
    pub(crate) fn start(&self, session: &Arc<Session>) -> DriverResult<()> {
        let mut thread = self.thread.lock();
        if thread.is_none() {
            let (session, status) = (Arc::clone(session), Arc::clone(&self.status));
            let (sender, jobs) = mpsc::channel();
            let serve = move || jobs.into_iter().for_each(|job| status.serve(&session, job));
            let spawned = threads::spawn("ze", Stack::Program, serve);
            let no_thread = DriverError::new(Failure::Other, "call_host", "cannot start a thread");
            *thread = Some((sender, spawned.map_err(|_| no_thread)?));
        }
        Ok(())
    }

    /// Hands a call to the thread. `start` must have succeeded.
    pub(crate) fn send(&self, reached: Signal, call: HostCall, returned: Signal) {
        if let Some((sender, _)) = &*self.thread.lock() {
            // The thread ends only when the sender is dropped.
            let _ = sender.send(Job { reached, call, returned });
        }
    }

    pub(crate) fn note_failure(&self, result: DriverResult<()>) {
        self.status.note(result);
    }

    pub(crate) fn take_failure(&self) -> DriverResult<()> {
        self.status.failure.lock().take().map_or(Ok(()), Err)
    }

    /// Once the device is lost no call begins, but one may still be running.
    pub(crate) fn wait_for_running_call(&self) {
        drop(self.status.calling.lock());
    }

    pub(crate) fn stop(&self) {
        if let Some((sender, thread)) = self.thread.lock().take() {
            drop(sender);
            let _ = thread.join();
        }
    }
}

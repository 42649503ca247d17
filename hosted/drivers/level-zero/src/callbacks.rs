//! Host callbacks.
//!
//! For each callback, the command list signals one event and then waits for a second. A host thread
//! waits for the first event, makes the call, and signals the second. Each queue has its own
//! thread, which a callback starts and which ends when it is idle.
//!
//! This works on every driver, and unlike Level Zero's recent host functions it lets a callback
//! block.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::mpsc::{self, Receiver, RecvTimeoutError, Sender};
use std::thread::JoinHandle;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_process::threads::{self, IDLE, Stack};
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

/// The way to a queue's thread. The thread does not end while anyone holds a clone.
#[derive(Clone)]
pub(crate) struct Submitter(Arc<Sender<Job>>);

impl Submitter {
    pub(crate) fn send(&self, reached: Signal, call: HostCall, returned: Signal) {
        // It cannot fail, since the thread is still there.
        let _ = self.0.send(Job { reached, call, returned });
    }
}

#[derive(Default)]
struct Status {
    /// `None` when no thread takes jobs.
    submitter: Mutex<Option<Submitter>>,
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

    fn run(&self, session: &Session, jobs: &Receiver<Job>) {
        while let Some(job) = self.next_job(jobs) {
            self.serve(session, job);
        }
    }

    fn next_job(&self, jobs: &Receiver<Job>) -> Option<Job> {
        loop {
            match jobs.recv_timeout(IDLE) {
                Err(RecvTimeoutError::Timeout) => {}
                received => return received.ok(),
            }
            let mut submitter = self.submitter.lock();
            // With no clone out, no job can arrive while the lock is held.
            if submitter.as_mut().is_some_and(|it| Arc::get_mut(&mut it.0).is_some()) {
                let job = jobs.try_recv().ok();
                submitter.take_if(|_| job.is_none());
                return job;
            }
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
    thread: Mutex<Option<JoinHandle<()>>>,
    status: Arc<Status>,
}

impl Callbacks {
    /// Starts the thread unless it is running.
    pub(crate) fn start(&self, session: &Arc<Session>) -> DriverResult<Submitter> {
        let mut thread = self.thread.lock();
        if let Some(submitter) = &*self.status.submitter.lock() {
            return Ok(submitter.clone());
        }
        join(thread.take());
        let (session, status) = (Arc::clone(session), Arc::clone(&self.status));
        let (sender, jobs) = mpsc::channel();
        let spawned = threads::spawn("ze", Stack::Program, move || status.run(&session, &jobs));
        let no_thread = DriverError::new(Failure::Other, "call_host", "cannot start a thread");
        *thread = Some(spawned.map_err(|_| no_thread)?);
        Ok(self.status.submitter.lock().insert(Submitter(Arc::new(sender))).clone())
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
        let mut thread = self.thread.lock();
        *self.status.submitter.lock() = None;
        join(thread.take());
    }
}

fn join(thread: Option<JoinHandle<()>>) {
    // A thread that panicked has ended too.
    thread.into_iter().for_each(outboard_process::threads::join);
}

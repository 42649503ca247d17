//! A leased queue that threads share.
//!
//! A driver's queue only says whether all of its work is over. Front ends need more: whether the work
//! that used one buffer is over, and what may be let go of once it is. A [`Stream`] keeps that account.
//!
//! A buffer's way through it:
//!
//! 1. A thread calls [`Stream::submit`], and gives work to the lease. All that it gives until it drops
//!    the [`Submission`] has one index. The buffer remembers that index.
//! 2. The program drops the buffer. [`Stream::retire`] frees it at once if the stream has passed that
//!    index, and otherwise makes it a deferred free behind the queue.
//! 3. A wait, a poll or an event shows that the work is over. [`Progress`] notes the index, and the
//!    memory goes back to the heap.
//!
//! A program that a launch needs is [kept](Submission::keep) in the same way, and a
//! [task](Submission::then) runs once its submission has completed.

mod progress;
mod submission;

pub use progress::Progress;
pub use submission::Submission;

use crate::device::{Device, Executor};
use crate::lock::{Mutex, STREAM};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use outboard_core::Error;
use outboard_core::driver::{MemoryKind, Queue};
use outboard_core::events::Lease;
use outboard_core::executor::Mark;
use outboard_core::internal::prelude::*;
use std::collections::VecDeque;
use std::sync::Arc;

/// The index for memory whose uses we do not see, which no stream is ever known to have passed.
pub const UNKNOWN: u64 = u64::MAX;

/// Something that queued work needs to stay alive.
pub type Kept = Arc<dyn Send + Sync>;

/// What is let go of once a submission has completed.
pub enum Attachment {
    /// The user's allocation, which is freed.
    #[allow(missing_docs, reason = "the fields are named for what they are")]
    Allocation { address: u64, kind: MemoryKind },
    /// A value, which is dropped.
    Kept(Kept),
}

/// Called with the mark behind its submission, or with none if the stream was closed before that passed.
type Task = Box<dyn FnOnce(Option<&Mark>) + Send>;

/// What the thread that is giving work has to itself.
pub struct Submitter<R> {
    /// The queue.
    pub lease: Lease,
    /// Whatever the front end keeps with each stream.
    pub resources: R,
    /// With the indices of the last submissions that need them.
    kept: Vec<(Kept, u64)>,
    tasks: VecDeque<(u64, Mark, Task)>,
}

/// See the [module](self). `R` is what the front end keeps with it, and `F` its type of failure.
/// A stream that is dropped without [`Stream::close`] keeps its queue for ever.
pub struct Stream<R = (), F = Error> {
    device: &'static Device,
    queue: Queue,
    is_watched: bool,
    /// The program has its handle, so there may be work on it that we know nothing of.
    is_exposed: AtomicBool,
    /// The index of the last submission that has ended.
    submitted: AtomicU64,
    progress: Arc<Progress<F>>,
    /// It may be held across a wait, so a destructor only ever tries it: the wait may be for the
    /// callback that is running the destructor.
    submitter: Mutex<STREAM, Submitter<R>>,
    /// What destructors left when they found it locked, with the indices of their last uses.
    left_behind: parking_lot::Mutex<Vec<(Attachment, u64)>>,
    has_left_behind: AtomicBool,
    /// The core may be keeping freed memory for this queue.
    has_deferred: AtomicBool,
}

impl<R, F: Clone + From<Error>> Stream<R, F> {
    /// One that owns the lease.
    pub fn new(device: &'static Device, lease: Lease, resources: R) -> Self {
        let (kept, tasks) = Default::default();
        Self {
            device,
            queue: lease.queue(),
            is_watched: false,
            is_exposed: AtomicBool::new(false),
            submitted: AtomicU64::new(0),
            progress: Arc::default(),
            submitter: Mutex::new(Submitter { lease, resources, kept, tasks }),
            left_behind: parking_lot::Mutex::default(),
            has_left_behind: AtomicBool::new(false),
            has_deferred: AtomicBool::new(false),
        }
    }

    /// The same stream, whose work every fence on the device now waits for.
    pub fn watched(mut self) -> Self {
        self.device.executor().watch(&mut self.submitter.get_mut().lease);
        Self { is_watched: true, ..self }
    }

    /// Its device.
    #[inline]
    pub fn device(&self) -> &'static Device {
        self.device
    }

    /// Its device's operations.
    #[inline]
    pub fn executor(&self) -> Executor<'static> {
        self.device.executor()
    }

    /// The driver's queue.
    pub fn queue(&self) -> Queue {
        self.queue
    }

    /// How far it has got.
    #[inline]
    pub fn progress(&self) -> &Arc<Progress<F>> {
        &self.progress
    }

    /// The index of its last submission. Indices start at 1.
    #[inline]
    pub fn submitted(&self) -> u64 {
        self.submitted.load(Acquire)
    }

    /// Whether it is known to have no work, without asking the driver.
    #[inline]
    pub fn is_idle(&self) -> bool {
        self.progress.has_passed(self.submitted()) && !self.is_exposed.load(Relaxed)
    }

    /// Whether freed memory may be waiting for it.
    #[inline]
    pub fn has_deferred(&self) -> bool {
        self.has_deferred.load(Relaxed) || self.has_left_behind.load(Relaxed)
    }

    /// The vendor's handle, for the program. From now on the stream is never known to be idle.
    pub fn expose(&self) -> u64 {
        self.is_exposed.store(true, Relaxed);
        self.executor().native_queue(&self.lock().lease)
    }

    /// Takes the sole right to give it work, which may still be queued afterwards.
    #[inline]
    pub fn submit(&self) -> Submission<'_, R, F> {
        Submission::new(self, self.submitter.lock(), true)
    }

    /// The same, unless another thread has that right.
    pub fn try_submit(&self) -> Option<Submission<'_, R, F>> {
        Some(Submission::new(self, self.submitter.try_lock()?, true))
    }

    /// The same for a thread that leaves no work behind that touches memory. It gets no index.
    #[inline]
    pub fn lock(&self) -> Submission<'_, R, F> {
        Submission::new(self, self.submitter.lock(), false)
    }

    /// Holds back later work until what `earlier` has been given so far has completed.
    pub fn follow(&self, earlier: &Self) -> Result<(), F> {
        let mut marking = earlier.lock();
        let mark = earlier.executor().mark(&mut marking.lease, false)?;
        // That lock is released first, so no two streams are ever locked together.
        let followed = marking.start().and_then(|()| {
            let mut submission = self.submit();
            self.progress.depend_on(&earlier.progress);
            crate::place::follow(self.device, &mut submission.lease, earlier.device, &mark)?;
            submission.start()
        });
        earlier.executor().release_mark(mark);
        followed
    }

    /// Waits for the work given so far, while other threads can give more.
    #[inline]
    pub fn wait(&self) -> Result<(), Error> {
        // Only a watched queue has something to settle with the core, which needs the lease.
        let mut locked = self.is_watched.then(|| self.lock());
        let (index, ticket) = (self.submitted(), locked.as_mut().map(|it| it.lease.ticket()));
        drop(locked);
        // SAFETY: the lease lasts as long as `self`.
        let waited = unsafe { self.executor().wait_beside(self.queue, ticket) };
        if waited.is_err() {
            // Counted as more work, so that a thread that waits next asks the driver and hears of it too.
            drop(self.submit());
        }
        // Even a failed wait leaves the queue idle.
        self.progress.pass(index);
        waited
    }

    /// Like [`Stream::wait`], but a failure stays with the stream, and what was attached to the work
    /// is let go of. The driver must report a failure to every thread that waits.
    #[inline]
    pub fn finish(&self) -> Result<(), F> {
        let mut submission = self.submit();
        let (index, ticket) = (submission.index(), submission.lease.ticket());
        drop(submission);
        // SAFETY: the lease lasts as long as `self`.
        if let Err(error) = unsafe { self.executor().wait_beside(self.queue, Some(ticket)) } {
            self.progress.fail(error.into());
        }
        self.progress.pass(index);
        self.lock().let_go();
        self.progress.check()
    }

    /// Starts the work given so far, and returns whether it has completed. It never waits.
    pub fn poll(&self) -> Result<bool, Error> {
        // A thread that has the lock is giving it work, and may wait a long time while it does.
        let Some(mut submitter) = self.submitter.try_lock() else { return Ok(self.is_idle()) };
        let (index, is_done) = (self.submitted(), self.executor().poll(&mut submitter.lease)?);
        if is_done {
            self.progress.pass(index);
        }
        Ok(is_done)
    }

    /// Runs the tasks that are due, without waiting for the device or for a thread that is giving work.
    pub fn run_tasks(&self) -> Result<(), Error> {
        loop {
            let Some(mut submitter) = self.submitter.try_lock() else { return Ok(()) };
            let Some((index, mark, _)) = submitter.tasks.front() else { return Ok(()) };
            if !self.progress.has_passed(*index) && !self.executor().poll_mark(mark)? {
                return Ok(());
            }
            let Some((_, mark, task)) = submitter.tasks.pop_front() else { return Ok(()) };
            drop(submitter);
            task(Some(&mark));
            self.executor().release_mark(mark);
        }
    }

    /// Lets go of something once the submission with this index has completed. It never waits.
    ///
    /// # Safety
    ///
    /// Nothing uses an allocation but the submissions up to that one.
    #[inline]
    pub unsafe fn retire(&self, attachment: Attachment, last_use: u64) {
        if self.progress.has_passed(last_use) {
            return self.release(attachment);
        }
        match self.try_submit() {
            Some(mut submission) => submission.defer(attachment),
            None => {
                let mut left = self.left_behind.lock();
                left.push((attachment, last_use));
                self.has_left_behind.store(true, Release);
            }
        }
    }

    #[inline]
    fn release(&self, attachment: Attachment) {
        if let Attachment::Allocation { address, kind } = attachment {
            // SAFETY: it was retired, and the queue has passed its last use.
            report_free(unsafe { self.executor().free(address, kind) });
        }
    }

    /// Waits, lets go of all that is attached, and ends the lease. The queue is idle afterwards even if
    /// its work failed.
    pub fn close(self) -> (Result<(), Error>, R) {
        // Always a wait, since the program may have given it work through its handle.
        let waited = self.executor().wait(&mut self.lock().lease);
        if waited.is_ok() {
            self.progress.pass(self.submitted());
        }
        let waited = waited.and_then(|()| self.run_tasks());
        let left = core::mem::take(&mut *self.left_behind.lock());
        left.into_iter().for_each(|(attachment, _)| self.release(attachment));
        let executor = self.executor();
        let Submitter { lease, resources, tasks, kept } = self.submitter.into_inner();
        for (_, mark, task) in tasks {
            task(None);
            executor.release_mark(mark);
        }
        drop(kept);
        (waited.and(executor.release(lease)), resources)
    }
}

#[inline]
fn report_free(outcome: Result<(), Error>) {
    if let Err(error) = outcome {
        log::warn!("freeing a buffer: {error}");
    }
}

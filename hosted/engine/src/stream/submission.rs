//! One thread's hold on a stream.

use super::{Attachment, Kept, Stream, Submitter, report_free};
use crate::lock::{MutexGuard, STREAM};
use core::ops::{Deref, DerefMut};
use core::sync::atomic::Ordering::{Relaxed, Release};
use outboard_core::Error;
use outboard_core::executor::Mark;
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use std::sync::Arc;

/// The sole right to give a stream work. All that is given through it shares one index.
pub struct Submission<'a, R, F> {
    stream: &'a Stream<R, F>,
    submitter: MutexGuard<'a, STREAM, Submitter<R>>,
    index: u64,
}

impl<'a, R, F: Clone + From<Error>> Submission<'a, R, F> {
    #[inline]
    pub(super) fn new(
        stream: &'a Stream<R, F>,
        submitter: MutexGuard<'a, STREAM, Submitter<R>>,
        has_work: bool,
    ) -> Self {
        let mut submission =
            Self { stream, submitter, index: stream.submitted() + u64::from(has_work) };
        if has_work {
            submission.take_left_behind();
        }
        submission
    }

    /// Its index.
    #[inline]
    pub fn index(&self) -> u64 {
        self.index
    }

    /// Ends it and starts its work, so that nothing depends on a later call.
    #[inline]
    pub fn start(mut self) -> Result<(), F> {
        Ok(self.stream.executor().flush(&mut self.lease)?)
    }

    /// Keeps something alive until this submission has completed.
    #[inline]
    pub fn keep<T: Send + Sync + 'static>(&mut self, needed: &Arc<T>) {
        let (index, all) = (self.index, &mut self.submitter.kept);
        let is_it = |kept: &Kept| core::ptr::addr_eq(Arc::as_ptr(kept), Arc::as_ptr(needed));
        match all.iter_mut().rev().find(|(kept, _)| is_it(kept)) {
            Some((_, last_use)) => *last_use = index,
            None => {
                // A program that only awaits events never waits for the queue.
                all.retain(|&(_, last_use)| !self.stream.progress.has_passed(last_use));
                all.push((Arc::<T>::clone(needed), index));
            }
        }
    }

    /// Has [`Stream::run_tasks`] call `task` once the work so far has completed. That happens on a
    /// thread of the program, so the queue does not stall for it as it would for a driver's callback.
    pub fn then(
        &mut self,
        is_timed: bool,
        task: impl FnOnce(Option<&Mark>) + Send + 'static,
    ) -> Result<(), Error> {
        let mark = self.stream.executor().mark(&mut self.lease, is_timed)?;
        self.submitter.tasks.push_back((self.index, mark, Box::new(task)));
        Ok(())
    }

    /// Waits if so much freed memory is waiting for the queue that no more should be taken from `pool`.
    /// Call it before giving any work.
    pub fn throttle(&mut self, pool: Pool) -> Result<(), F> {
        if self.stream.executor().is_too_far_ahead(&self.lease, pool) {
            self.wait()
        } else {
            Ok(())
        }
    }

    /// Waits for the queue, with no other thread giving it work. A failure stays with the stream.
    pub fn wait(&mut self) -> Result<(), F> {
        let waited = self.stream.executor().wait(&mut self.lease);
        self.note_wait(waited)
    }

    /// Takes the outcome of a wait that the core has just made. Later work gets the next index.
    pub fn note_wait(&mut self, waited: Result<(), Error>) -> Result<(), F> {
        let progress = &self.stream.progress;
        match waited {
            Ok(()) => progress.pass(self.index),
            Err(error) => _ = progress.fail(error.into()),
        }
        self.index += 1;
        progress.forget_upstream();
        self.submitter.kept.clear();
        self.stream.has_deferred.store(false, Relaxed);
        self.take_left_behind();
        progress.check()
    }

    /// Lets go of what only completed submissions needed.
    #[inline]
    pub fn let_go(&mut self) {
        let stream = self.stream;
        self.submitter.kept.retain(|&(_, last_use)| !stream.progress.has_passed(last_use));
        if stream.progress.has_passed(self.index) {
            stream.progress.forget_upstream();
            stream.has_deferred.store(false, Relaxed);
        }
    }

    pub(super) fn defer(&mut self, attachment: Attachment) {
        match attachment {
            Attachment::Allocation { address, kind } => {
                let executor = self.stream.executor();
                // SAFETY: it was retired, so only this queue's work has used it.
                report_free(unsafe { executor.free_after(&mut self.lease, address, kind) });
                self.stream.has_deferred.store(true, Relaxed);
            }
            Attachment::Kept(kept) => self.submitter.kept.push((kept, self.index)),
        }
    }

    #[inline]
    fn take_left_behind(&mut self) {
        if self.stream.has_left_behind.load(Relaxed) {
            self.take_each_left_behind();
        }
    }

    #[cold]
    fn take_each_left_behind(&mut self) {
        let mut locked = self.stream.left_behind.lock();
        self.stream.has_left_behind.store(false, Relaxed);
        let left = core::mem::take(&mut *locked);
        drop(locked);
        for (attachment, last_use) in left {
            match self.stream.progress.has_passed(last_use) {
                true => self.stream.release(attachment),
                false => self.defer(attachment),
            }
        }
    }
}

impl<R, F> Drop for Submission<'_, R, F> {
    /// It is counted only now, so that a wait which began meanwhile is not taken to have covered it.
    #[inline]
    fn drop(&mut self) {
        self.stream.submitted.store(self.index, Release);
    }
}

impl<R, F> Deref for Submission<'_, R, F> {
    type Target = Submitter<R>;

    #[inline]
    fn deref(&self) -> &Submitter<R> {
        &self.submitter
    }
}

impl<R, F> DerefMut for Submission<'_, R, F> {
    #[inline]
    fn deref_mut(&mut self) -> &mut Submitter<R> {
        &mut self.submitter
    }
}

//! How far a stream has got, and its first failure.

use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use outboard_core::Error;
use parking_lot::Mutex;
use std::sync::Arc;

/// Events and queued closures hold this, and not the stream, so that they do not keep it alive.
pub struct Progress<F> {
    /// The last submission that is known to have completed.
    completed: AtomicU64,
    failure: Arc<FirstFailure<F>>,
    /// Those of the streams that it has followed since its last wait, which become its own.
    upstream: Mutex<Vec<Arc<FirstFailure<F>>>>,
    has_upstream: AtomicBool,
}

struct FirstFailure<F> {
    is_set: AtomicBool,
    failure: Mutex<Option<F>>,
}

impl<F: Clone> FirstFailure<F> {
    #[inline]
    fn get(&self) -> Option<F> {
        self.is_set.load(Acquire).then(|| self.failure.lock().clone())?
    }
}

impl<F> Default for Progress<F> {
    fn default() -> Self {
        let failure = FirstFailure { is_set: AtomicBool::new(false), failure: Mutex::new(None) };
        let (completed, upstream, has_upstream) = Default::default();
        Self { completed, failure: Arc::new(failure), upstream, has_upstream }
    }
}

impl<F: Clone + From<Error>> Progress<F> {
    /// Whether the submission with this index is known to have completed, without asking the driver.
    #[inline]
    pub fn has_passed(&self, index: u64) -> bool {
        index <= self.completed.load(Acquire)
    }

    /// Notes that the submissions up to this index have completed.
    #[inline]
    pub fn pass(&self, index: u64) {
        if self.has_upstream.load(Acquire)
            && let Some(failure) = { self.upstream.lock().iter().find_map(|it| it.get()) }
        {
            self.fail(failure);
        }
        self.completed.fetch_max(index, Release);
    }

    /// Notes, during a submission to this stream, that its later work may use what `earlier`'s leaves.
    pub fn depend_on(&self, earlier: &Self) {
        let theirs = earlier.upstream.lock().clone();
        let mut upstream = self.upstream.lock();
        upstream.retain(|it| Arc::strong_count(it) > 1 || it.is_set.load(Acquire));
        for failure in theirs.iter().chain([&earlier.failure]) {
            if !upstream.iter().any(|known| Arc::ptr_eq(known, failure)) {
                upstream.push(Arc::clone(failure));
            }
        }
        self.has_upstream.store(true, Release);
    }

    /// For a submission that has just seen the stream idle.
    #[inline]
    pub(super) fn forget_upstream(&self) {
        if self.has_upstream.load(Relaxed) {
            self.upstream.lock().clear();
            self.has_upstream.store(false, Relaxed);
        }
    }

    /// Fails with the first failure, which stays, since later work may have used what that left.
    #[inline]
    pub fn check(&self) -> Result<(), F> {
        self.failure.get().map_or(Ok(()), Err)
    }

    /// The same for an interface that reports each failure only once.
    #[inline]
    pub fn take_failure(&self) -> Result<(), F> {
        if !self.failure.is_set.load(Acquire) {
            return Ok(());
        }
        let mut failure = self.failure.failure.lock();
        self.failure.is_set.store(false, Release);
        failure.take().map_or(Ok(()), Err)
    }

    /// Notes a failure, and returns the first there has been.
    #[cold]
    pub fn fail(&self, failure: F) -> F {
        let mut first = self.failure.failure.lock();
        self.failure.is_set.store(true, Release);
        first.get_or_insert(failure).clone()
    }

    /// Takes the outcome of an operation that may have waited. A driver reports a queue's failure only
    /// once, so its error is kept.
    #[inline]
    pub fn heed(&self, outcome: Result<(), Error>) -> Result<(), F> {
        outcome.map_err(|error| match error {
            Error::Driver(_) => self.fail(error.into()),
            _ => error.into(),
        })
    }
}

//! The engine's stream, with this crate's checks in front of it.
//!
//! A queue, its clones and its buffers share one [`Stream`], and the last of them to be dropped
//! closes it.
//!
//! Two things here let queues and threads work side by side:
//!
//! - A thread waits without the stream's lock, so others can give it work meanwhile.
//! - A *checkpoint* is an event behind a submission that someone is likely to wait for. With one,
//!   the host or another queue waits for just that submission, and not for the later ones too.

use crate::context::Context;
use crate::device::Device;
use crate::entry::{check_process, check_thread, clean_up};
use crate::error::{Error, Result};
use crate::recorded_event::{Progress, RecordedEvent};
use crate::timeout::poll_for;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use outboard_core::driver::Capabilities;
use outboard_core::events::Lease;
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
pub(crate) use outboard_engine::stream::{Attachment, Kept, UNKNOWN};
use outboard_engine::{place, stream};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// Beyond this many the oldest checkpoint is dropped, and a wait for it uses the next one.
const MAX_CHECKPOINTS: usize = 256;

/// What the thread that is giving work has to itself.
#[derive(Default)]
pub(crate) struct Resources {
    /// [`Stream::start`] is to put a checkpoint behind this submission.
    pub(crate) wants_checkpoint: bool,
}

pub(crate) type Submission<'a> = stream::Submission<'a, Resources, Error>;

/// Runs the user's code for a queue. If the code panics, the queue fails.
pub(crate) fn guard(progress: &Progress, what: &str, work: impl FnOnce()) {
    if let Err(error) = Error::catch(what, work) {
        progress.fail(error);
    }
}

/// Dereferences to the engine's stream. Where one of the engine's methods needs a check first, a
/// method of the same name here hides it.
pub(crate) struct Stream {
    pub(crate) device: Device,
    pub(crate) context: Context,
    inner: ManuallyDrop<stream::Stream<Resources, Error>>,
    /// Oldest first.
    checkpoints: Mutex<VecDeque<Arc<RecordedEvent>>>,
    /// The bytes of dropped parts of shared allocations that wait for this queue. The heap does not
    /// know of them, so its own limit on deferred frees does not count them.
    pub(crate) retired_parts: AtomicU64,
}

impl core::ops::Deref for Stream {
    type Target = stream::Stream<Resources, Error>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Stream {
    pub(crate) fn new(context: Context, device: Device, lease: Lease) -> Arc<Self> {
        let inner = ManuallyDrop::new(stream::Stream::new(device.0, lease, Resources::default()));
        let (checkpoints, retired_parts) = Default::default();
        Arc::new(Self { device, context, inner, checkpoints, retired_parts })
    }

    /// Fails if the queue has failed or its device is lost. It calls no driver.
    #[inline]
    pub(crate) fn check(&self) -> Result<()> {
        self.progress().check()?;
        Ok(self.executor().open()?)
    }

    #[inline]
    pub(crate) fn submit(&self) -> Result<Submission<'_>> {
        check_thread()?;
        self.check()?;
        Ok(self.inner.submit())
    }

    /// The same, but it first waits if so much freed memory is waiting for the queue that no more
    /// should be taken from `pool`.
    pub(crate) fn submit_throttled(&self, pool: Pool) -> Result<Submission<'_>> {
        let submission = self.submit()?;
        if !self.executor().is_too_far_ahead(&submission.lease, pool) {
            return Ok(submission);
        }
        drop(submission);
        self.synchronize().and_then(|()| self.submit())
    }

    /// Ends a submission that has used blocks, and starts its work.
    #[inline]
    pub(crate) fn start(&self, mut submission: Submission<'_>) -> Result<()> {
        if core::mem::take(&mut submission.resources.wants_checkpoint) && self.has_checkpoints() {
            // The work is queued, so this must not fail the call. Without it a wait only takes longer.
            let _ = self.checkpoint(&mut submission);
        }
        submission.start()
    }

    /// Whether a thread can wait without the lock. A registered driver may report a failure to only
    /// one of several threads that wait, and the others would then take the work for a success.
    #[inline]
    pub(crate) fn waits_unlocked(&self) -> bool {
        self.device.events_prove_success()
    }

    /// Waits for the work given so far, even if the queue has failed. It returns without waiting only
    /// in a callback or a forked child, neither of which can have submitted work.
    pub(crate) fn synchronize(&self) -> Result<()> {
        check_thread()?;
        self.retired_parts.store(0, Relaxed);
        if self.waits_unlocked() { self.inner.finish() } else { self.inner.submit().wait() }?;
        self.check()
    }

    /// The same, but it gives up after `timeout`, and at once if the queue has failed.
    pub(crate) fn synchronize_within(&self, timeout: Duration) -> Result<()> {
        check_thread()?;
        if self.has_checkpoints() {
            let event = self.record(false)?;
            poll_for(timeout, || event.is_done())?;
            self.lock().let_go();
            return Ok(());
        }
        poll_for(timeout, || {
            self.check()?;
            let Some(mut submission) = self.try_submit() else { return Ok(false) };
            let polled = self.executor().poll(&mut submission.lease);
            let is_idle = polled.map_err(|error| self.progress().fail(error.into()))?;
            if is_idle { submission.note_wait(Ok(())).map(|()| true) } else { Ok(false) }
        })
    }

    fn has_checkpoints(&self) -> bool {
        self.device.events_prove_success() && self.device.info().has(Capabilities::EVENTS)
    }

    fn mark(&self, submission: &mut Submission<'_>, timed: bool) -> Result<Arc<RecordedEvent>> {
        Ok(Arc::new(RecordedEvent {
            mark: ManuallyDrop::new(self.executor().mark(&mut submission.lease, timed)?),
            device: self.device,
            progress: Arc::clone(self.progress()),
            index: submission.index(),
            timed,
        }))
    }

    /// An event behind all work given so far.
    pub(crate) fn record(&self, timed: bool) -> Result<Arc<RecordedEvent>> {
        let mut submission = self.submit()?;
        let event = self.mark(&mut submission, timed)?;
        submission.start().map(|()| event)
    }

    fn checkpoint(&self, submission: &mut Submission<'_>) -> Result<()> {
        let event = self.mark(submission, false)?;
        let mut all = self.checkpoints.lock();
        let passed = all.partition_point(|old| self.progress().has_passed(old.index));
        let surplus = (all.len() + 1).saturating_sub(MAX_CHECKPOINTS);
        let old: Vec<_> = all.drain(..passed.max(surplus)).collect();
        all.push_back(event);
        // Giving back their events takes the ledger's lock.
        drop(all);
        drop(old);
        Ok(())
    }

    /// The first checkpoint at or behind the submission with this index.
    fn checkpoint_after(&self, index: u64) -> Option<Arc<RecordedEvent>> {
        let all = self.checkpoints.lock();
        all.get(all.partition_point(|event| event.index < index)).cloned()
    }

    /// Waits for the submission with this index, and for as little later work as it can.
    pub(crate) fn wait_for(&self, index: u64) -> Result<()> {
        if self.progress().has_passed(index) {
            return self.check();
        }
        self.checkpoint_after(index).map_or_else(|| self.synchronize(), |event| event.wait())
    }

    /// Holds back this stream's later work until `earlier` has passed the submission with this index.
    /// [`UNKNOWN`] stands for all that it has been given.
    pub(crate) fn follow(&self, earlier: &Self, index: u64) -> Result<()> {
        if !(earlier.has_checkpoints() && self.can_follow(earlier.device)) {
            return earlier.wait_for(index);
        }
        self.follow_event(
            &*earlier.checkpoint_after(index).map_or_else(|| earlier.record(false), Ok)?,
        )
    }

    fn can_follow(&self, owner: Device) -> bool {
        self.device.info().has(Capabilities::EVENTS) && place::can_follow(self.device.0, owner.0)
    }

    /// The same for an event. If the driver cannot order the two, this thread waits for the event.
    pub(crate) fn follow_event(&self, event: &RecordedEvent) -> Result<()> {
        event.progress.check()?;
        let is_queued = self.can_follow(event.device);
        if !is_queued {
            event.wait()?;
        }
        let mut submission = self.submit()?;
        self.progress().depend_on(&event.progress);
        if is_queued {
            place::follow(self.device.0, &mut submission.lease, event.device.0, &event.mark)?;
        }
        submission.start()
    }

    /// Releases a dropped buffer's memory or loan once the queue has passed `last_use`. It never
    /// waits.
    ///
    /// # Safety
    ///
    /// The buffer is gone, and only this queue has used it.
    #[inline]
    pub(crate) unsafe fn retire(&self, attachment: Attachment, last_use: u64) {
        match check_process() {
            // SAFETY: the caller's promise.
            Ok(()) => unsafe { self.inner.retire(attachment, last_use) },
            // The child of a fork may have inherited held locks.
            Err(_) => core::mem::forget(attachment),
        }
    }
}

impl Drop for Stream {
    fn drop(&mut self) {
        // SAFETY: this is the destructor, so `inner` is not used again.
        let inner = unsafe { ManuallyDrop::take(&mut self.inner) };
        clean_up("a queue that was dropped", move || inner.close().0);
    }
}

/// Waits for a stream when dropped, so that a panic cannot end a borrow of host memory while a copy
/// is still using it.
pub(crate) struct WaitOnDrop<'a>(pub(crate) &'a Stream);

impl WaitOnDrop<'_> {
    /// Waits now. The error of `worked`, if it has one, comes before that of the wait.
    pub(crate) fn finish<R, E: From<Error>>(
        self,
        worked: core::result::Result<R, E>,
    ) -> core::result::Result<R, E> {
        Error::after(worked, core::mem::ManuallyDrop::new(self).0.synchronize())
    }
}

impl Drop for WaitOnDrop<'_> {
    fn drop(&mut self) {
        // The stream keeps its failure for the next call.
        let _ = self.0.synchronize();
    }
}

//! The engine's stream, with this crate's checks in front of it.
//!
//! A queue, its clones and its buffers share one [`Stream`], and the last of them to be dropped
//! closes it.

use crate::context::Context;
use crate::device::Device;
use crate::entry::{check_process, check_thread, clean_up};
use crate::error::{Error, Result};
use core::mem::ManuallyDrop;
use outboard_core::driver::Capabilities;
use outboard_core::events::Lease;
use outboard_engine::stream;
pub(crate) use outboard_engine::stream::{Attachment, Kept, UNKNOWN};
use std::sync::Arc;

pub(crate) type Progress = stream::Progress<Error>;
pub(crate) type Submission<'a> = stream::Submission<'a, (), Error>;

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
    inner: ManuallyDrop<stream::Stream<(), Error>>,
}

impl core::ops::Deref for Stream {
    type Target = stream::Stream<(), Error>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Stream {
    pub(crate) fn new(context: Context, device: Device, lease: Lease) -> Arc<Self> {
        let inner = ManuallyDrop::new(stream::Stream::new(device.0, lease, ()));
        Arc::new(Self { device, context, inner })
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

    /// Waits until the queue is idle, even if it has failed. It returns without waiting only in a
    /// callback or a forked child, neither of which can have submitted work.
    pub(crate) fn synchronize(&self) -> Result<()> {
        check_thread()?;
        self.inner.submit().wait()?;
        self.check()
    }

    /// Holds back this stream's later work until what `earlier` has been given has completed.
    pub(crate) fn follow(&self, earlier: &Self) -> Result<()> {
        let has_events = |stream: &Self| stream.device.info().has(Capabilities::EVENTS);
        if !(has_events(self) && has_events(earlier) && earlier.device.events_prove_success()) {
            return earlier.synchronize();
        }
        check_thread().and_then(|()| earlier.check()).and_then(|()| self.check())?;
        self.inner.follow(earlier)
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
    pub(crate) fn finish<R>(self, worked: Result<R>) -> Result<R> {
        let waited = core::mem::ManuallyDrop::new(self).0.synchronize();
        worked.and_then(|value| waited.map(|()| value))
    }
}

impl Drop for WaitOnDrop<'_> {
    fn drop(&mut self) {
        // The stream keeps its failure for the next call.
        let _ = self.0.synchronize();
    }
}

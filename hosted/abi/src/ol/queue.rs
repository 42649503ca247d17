//! A queue: an engine stream that any thread may submit to or wait for.

use super::error::{Error, Result};
use super::handles::{Handle, Table};
use super::program::Symbol;
use super::site::Site;
use core::fmt::Write;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use outboard_core::events::Lease;
use outboard_core::executor::Mark;
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use outboard_engine::stream::Stream;
use parking_lot::Mutex;

pub(super) struct Queue {
    pub(super) device: &'static Device,
    stream: ManuallyDrop<Stream>,
    destroyed: AtomicBool,
    /// The name and call site of the last kernel launched, for the message of a later fault.
    last_kernel: Mutex<String>,
    /// That kernel's handle, or 0 if its launch had a call site. Launching the same kernel again
    /// with no site then skips the lock and the formatting.
    last_kernel_handle: AtomicU64,
}

impl Queue {
    pub(super) fn new(device: &'static Device) -> Result<Self> {
        let stream = Stream::new(device, device.executor().lease()?, ()).watched();
        Ok(Self {
            device,
            stream: ManuallyDrop::new(stream),
            destroyed: AtomicBool::new(false),
            last_kernel: Mutex::default(),
            last_kernel_handle: AtomicU64::new(0),
        })
    }

    /// Submits work, and has the device start on it.
    #[inline]
    pub(super) fn submit<T>(
        &self,
        work: impl FnOnce(&mut Lease) -> outboard_core::Result<T>,
    ) -> outboard_core::Result<T> {
        self.device.executor().attach_thread();
        let mut submission = self.stream.submit();
        work(&mut submission.lease).and_then(|value| submission.start().map(|()| value))
    }

    /// Marks the end of the work so far. The mark is not itself counted as work.
    pub(super) fn mark(&self) -> Result<Mark> {
        let marked = self.device.executor().mark(&mut self.stream.lock().lease, false);
        marked.map_err(|error| self.with_last_kernel(error))
    }

    #[inline]
    pub(super) fn note_kernel(&self, symbols: &Table<Symbol>, kernel: Handle, site: Site<'_>) {
        if site.is_given() || self.last_kernel_handle.load(Ordering::Relaxed) != kernel.0 {
            let mut last = self.last_kernel.lock();
            let _ = symbols.with(kernel, |symbol| symbol.name.clone_into(&mut last));
            let _ = write!(last, "{site}");
            self.last_kernel_handle
                .store(if site.is_given() { 0 } else { kernel.0 }, Ordering::Relaxed);
        }
    }

    /// Converts a failure of the queue's work, and names the kernel that may have caused it.
    #[cold]
    pub(super) fn with_last_kernel(&self, error: outboard_core::Error) -> Error {
        let (mut failure, last) = (Error::from(error), self.last_kernel.lock());
        if matches!(error, outboard_core::Error::Driver(_) | outboard_core::Error::DeviceLost(_))
            && !last.is_empty()
        {
            let _ = write!(failure.cause, "; the queue's last kernel was {last}");
        }
        failure
    }

    #[inline]
    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(super) fn set_destroyed(&self) {
        self.destroyed.store(true, Ordering::Release);
    }

    pub(super) fn is_destroyed(&self) -> bool {
        self.destroyed.load(Ordering::Acquire)
    }

    /// Whether all work has completed on a queue that gets no more. It does not wait unless the
    /// queue has failed. A failure is kept for [`Queue::sync`].
    pub(super) fn has_ended(&self) -> bool {
        if let Err(failure) = self.poll() {
            // A failed queue is known to be idle only after a wait.
            self.stream.progress().fail(failure);
            self.drain();
        }
        self.stream.is_idle()
    }

    /// Waits for the work given so far, and keeps any failure for [`Queue::sync`].
    pub(super) fn drain(&self) {
        if let Err(failure) = self.wait() {
            self.stream.progress().fail(failure);
        }
    }

    #[inline]
    fn wait(&self) -> outboard_core::Result<()> {
        let earlier = self.stream.progress().take_failure();
        if self.stream.is_idle() { earlier } else { earlier.and(self.stream.wait()) }
    }

    #[inline]
    pub(super) fn sync(&self) -> Result<()> {
        self.wait().map_err(|error| self.with_last_kernel(error))
    }

    pub(super) fn poll(&self) -> outboard_core::Result<bool> {
        Ok(self.stream.is_idle() || self.stream.poll()?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again. Nobody is left to hear of a failure.
        let _ = unsafe { ManuallyDrop::take(&mut self.stream) }.close();
    }
}

//! A queue: an engine stream that any thread may submit to or wait for.

use super::error::{Error, Result};
use super::handles::{Handle, Table};
use super::program::Symbol;
use crate::boundary::{address, pointer};
use core::ffi::c_void;
use core::fmt::{Display, Write};
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use outboard_core::events::Lease;
use outboard_core::executor::Mark;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;
use outboard_engine::Device;
use outboard_engine::place::{self, Place};
use outboard_engine::stream::Stream;
use parking_lot::Mutex;

pub(crate) struct Queue {
    pub(crate) device: &'static Device,
    stream: ManuallyDrop<Stream>,
    destroyed: AtomicBool,
    /// The name and call site of the last kernel launched, for the message of a later fault.
    last_kernel: Mutex<String>,
    /// That kernel's handle, or 0 if its launch had a call site. Launching the same kernel again
    /// with no site then skips the lock and the formatting.
    last_kernel_handle: AtomicU64,
}

impl Queue {
    pub(crate) fn new(device: &'static Device) -> Result<Self> {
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
    pub(crate) fn submit<T>(
        &self,
        work: impl FnOnce(&mut Lease) -> outboard_core::Result<T>,
    ) -> outboard_core::Result<T> {
        self.device.executor().attach_thread();
        let mut submission = self.stream.submit();
        work(&mut submission.lease).and_then(|value| submission.start().map(|()| value))
    }

    /// Queues a copy.
    ///
    /// # Safety
    ///
    /// Both ranges are valid, and not otherwise in use, until the copy has completed.
    #[inline]
    pub(crate) unsafe fn copy(&self, to: Place, from: Place, shape: &Strided) -> Result<()> {
        if to.device.is_none() && self.device.serve_kernels() {
            // The driver may block inside a download until earlier kernels end, and nobody would
            // serve their RPC meanwhile. Our own wait does serve it.
            self.sync()?;
        }
        // SAFETY: the caller's promise.
        self.submit(|lease| unsafe { place::queue_copy(self.device, lease, to, from, shape) })
            .map_err(|error| self.with_last_kernel(error))
    }

    /// Queues a call of a host function.
    ///
    /// # Safety
    ///
    /// `function` is sound to call with `data`, on any thread.
    pub(crate) unsafe fn call_host(
        &self,
        function: unsafe extern "C" fn(*mut c_void),
        data: *mut c_void,
    ) -> Result<()> {
        let data = address(data);
        // SAFETY: the caller's promise.
        let call = move || unsafe { function(pointer(data)) };
        self.submit(|lease| self.device.call_host(lease, call))
            .map_err(|error| self.with_last_kernel(error))
    }

    /// Marks the end of the work so far. The mark is not itself counted as work.
    pub(crate) fn mark(&self) -> Result<Mark> {
        let marked = self.device.executor().mark(&mut self.stream.lock().lease, false);
        marked.map_err(|error| self.with_last_kernel(error))
    }

    /// Remembers a launch. `site` is the text that follows the kernel's name in a message.
    #[inline]
    pub(crate) fn note_kernel(
        &self,
        symbols: &Table<Symbol>,
        kernel: Handle,
        site: Option<&dyn Display>,
    ) {
        if site.is_some() || self.last_kernel_handle.load(Ordering::Relaxed) != kernel.0 {
            let mut last = self.last_kernel.lock();
            let _ = symbols.with(kernel, |symbol| symbol.name.clone_into(&mut last));
            let _ = site.map(|site| write!(last, "{site}"));
            self.last_kernel_handle
                .store(if site.is_some() { 0 } else { kernel.0 }, Ordering::Relaxed);
        }
    }

    /// Converts a failure of the queue's work, and names the kernel that may have caused it.
    #[cold]
    pub(crate) fn with_last_kernel(&self, error: outboard_core::Error) -> Error {
        let (mut failure, last) = (Error::from(error), self.last_kernel.lock());
        if matches!(error, outboard_core::Error::Driver(_) | outboard_core::Error::DeviceLost(_))
            && !last.is_empty()
        {
            let _ = write!(failure.cause, "; the queue's last kernel was {last}");
        }
        failure
    }

    #[inline]
    pub(crate) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(crate) fn set_destroyed(&self) {
        self.destroyed.store(true, Ordering::Release);
    }

    pub(crate) fn is_destroyed(&self) -> bool {
        self.destroyed.load(Ordering::Acquire)
    }

    /// Whether all work has completed on a queue that gets no more. It does not wait unless the
    /// queue has failed. A failure is kept for [`Queue::sync`].
    pub(crate) fn has_ended(&self) -> bool {
        self.poll().unwrap_or_else(|failure| {
            // A failed queue is known to be idle only after a wait.
            self.stream.progress().fail(failure);
            self.drain();
            true
        })
    }

    /// Waits for the work given so far, and keeps any failure for [`Queue::sync`].
    pub(crate) fn drain(&self) {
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
    pub(crate) fn sync(&self) -> Result<()> {
        self.wait().map_err(|error| self.with_last_kernel(error))
    }

    pub(crate) fn poll(&self) -> outboard_core::Result<bool> {
        Ok(self.stream.is_idle() || self.stream.poll()?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again. Nobody is left to hear of a failure.
        let _ = unsafe { ManuallyDrop::take(&mut self.stream) }.close();
    }
}

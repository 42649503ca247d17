//! Queues, which any thread may give work to or wait for.

use super::call::Site;
use super::devices;
use super::error::{Error, Result};
use super::ffi::{self, HostFunction, Out, required};
use super::handles::{Handle, Table};
use super::info::{Subject, Value, no_such};
use super::programs::Symbol;
use super::session::Session;
use crate::boundary::{address, pointer};
use core::ffi::c_void;
use core::fmt::Write;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use outboard_core::events::Lease;
use outboard_core::executor::Mark;
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use outboard_engine::stream::Stream;
use parking_lot::Mutex;
use std::sync::Arc;

pub(super) struct Queue {
    pub(super) device: &'static Device,
    stream: ManuallyDrop<Stream>,
    destroyed: AtomicBool,
    /// The last kernel that it was given, and where, to blame for a fault.
    last_kernel: Mutex<String>,
    /// That kernel's handle if it came with no place, so that launching it again notes nothing.
    noted: AtomicU64,
}

impl Queue {
    /// Gives the queue work, and starts it.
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
        marked.map_err(|error| self.blame(error))
    }

    #[inline]
    pub(super) fn note_kernel(&self, symbols: &Table<Symbol>, kernel: Handle, site: Site<'_>) {
        if site.is_given() || self.noted.load(Ordering::Relaxed) != kernel.0 {
            let mut last = self.last_kernel.lock();
            let _ = symbols.look_at(kernel, |symbol| symbol.name.clone_into(&mut last));
            let _ = write!(last, "{site}");
            self.noted.store(if site.is_given() { 0 } else { kernel.0 }, Ordering::Relaxed);
        }
    }

    /// A failure of the queue's work, with the kernel that may have caused it.
    #[cold]
    pub(super) fn blame(&self, error: outboard_core::Error) -> Error {
        let (mut told, last) = (Error::from(error), self.last_kernel.lock());
        if matches!(error, outboard_core::Error::Driver(_) | outboard_core::Error::DeviceLost(_))
            && !last.is_empty()
        {
            let _ = write!(told.cause, "; the queue's last kernel was {last}");
        }
        told
    }

    #[inline]
    pub(super) fn stream(&self) -> &Stream {
        &self.stream
    }

    pub(super) fn is_destroyed(&self) -> bool {
        self.destroyed.load(Ordering::Acquire)
    }

    /// Whether all its work has completed, for a queue that gets no more. A failure is kept for
    /// [`Queue::sync`].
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
        self.wait().map_err(|error| self.blame(error))
    }

    fn poll(&self) -> outboard_core::Result<bool> {
        Ok(self.stream.is_idle() || self.stream.poll()?)
    }
}

impl Drop for Queue {
    fn drop(&mut self) {
        // SAFETY: the stream is not used again. Nobody is left to hear of a failure.
        let _ = unsafe { ManuallyDrop::take(&mut self.stream) }.close();
    }
}

pub(super) fn create(session: &Session, device: Handle, out: Out<'_, Handle>) -> Result<()> {
    let (device, out) = (devices::real(device)?, out.required("Queue")?);
    session.live_queues.release_destroyed();
    let stream = Stream::new(device, device.executor().lease()?, ()).watched();
    let queue = Arc::new(Queue {
        device,
        stream: ManuallyDrop::new(stream),
        destroyed: AtomicBool::new(false),
        last_kernel: Mutex::default(),
        noted: AtomicU64::new(0),
    });
    session.live_queues.add(Arc::clone(&queue));
    out.write(session.queues.add(queue));
    Ok(())
}

/// Does not wait: the session keeps the queue until its work is over.
pub(super) fn destroy(session: &Session, queue: Handle) -> Result<()> {
    session.queues.remove(queue)?.destroyed.store(true, Ordering::Release);
    session.live_queues.release_destroyed();
    Ok(())
}

#[inline]
pub(super) fn sync(session: &Session, queue: Handle) -> Result<()> {
    session.queues.get(queue)?.sync()?;
    session.live_queues.end_frees()
}

/// # Safety
///
/// `function` is sound to call with `data`, on any thread.
pub(super) unsafe fn call_host(
    session: &Session,
    queue: Handle,
    function: Option<HostFunction>,
    data: *mut c_void,
) -> Result<()> {
    let (queue, function) = (session.queues.get(queue)?, required(function, "Callback")?);
    let data = address(data);
    // SAFETY: the caller's promise.
    let call = move || unsafe { function(pointer(data)) };
    queue.submit(|lease| queue.device.call_host(lease, call)).map_err(|error| queue.blame(error))
}

impl Subject for Arc<Queue> {
    fn find(session: &Session, handle: Handle) -> Result<Self> {
        session.queues.get(handle)
    }

    fn property(&self, property: u32) -> Result<Value> {
        match property {
            ffi::queue::DEVICE => Ok(devices::handle_of(self.device).into()),
            ffi::queue::EMPTY => self.poll().map(Value::from).map_err(|error| self.blame(error)),
            _ => no_such("a queue", property),
        }
    }
}

//! The queue: how to make one, and its fills, prefetches, callbacks and waits.
//!
//! Its other methods are with their subjects, such as `buffer`, `copy`, `kernel` and `event`.

use crate::context::Context;
use crate::device::Device;
use crate::entry::{begin_call, check_thread};
use crate::error::Result;
use crate::stream::{Stream, guard};
use crate::view::{View, ViewMut};
use bytemuck::Pod;
use core::fmt;
use core::time::Duration;
use outboard_core::driver::{self, Capabilities, Direction};
use outboard_core::heap::Pool;
use parking_lot::Mutex;
use std::sync::Arc;

/// Runs work on one device, in the order in which it was given. Calls return before their work has
/// run, unless they say otherwise.
///
/// A clone is the same queue. Threads can share one, and while one waits the others can give it
/// more work. When the last clone and the last of its buffers have been
/// dropped, that drop waits for the queue's work.
///
/// A failure of queued work is returned by the next call that waits, and by every call after that.
///
/// ```
/// # use outboard::Device;
/// let queue = Device::best()?.queue()?;
/// let mut buffer = queue.alloc::<f32>(4)?;
/// queue.fill(&mut buffer, 0.5)?;
/// assert_eq!(queue.download(&buffer)?, [0.5; 4]);
/// # outboard::Result::Ok(())
/// ```
#[derive(Clone)]
pub struct Queue(pub(crate) Arc<Stream>);

/// Where to [prefetch](Queue::prefetch) shared memory to.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Side {
    /// The queue's device.
    Device,
    /// The host.
    Host,
}

impl Device {
    /// A new queue, in a context of this device alone.
    pub fn queue(self) -> Result<Queue> {
        Context::new(&[self])?.queue(self)
    }
}

impl Context {
    /// A new queue on one of its devices.
    pub fn queue(&self, device: Device) -> Result<Queue> {
        self.check_member(device)?;
        check_thread()?;
        Ok(Queue(Stream::new(self.clone(), device, device.0.executor().lease()?)))
    }

    /// A queue that gives its work to another library's stream, which it never destroys. On CUDA
    /// `stream` is a `CUstream`. Level Zero is not supported.
    ///
    /// # Safety
    ///
    /// The stream is of the context that [`Device::raw`] gives, or is what [`Queue::raw`] gave on this
    /// device. It lives until the queue and all its buffers have been dropped, outside a callback.
    pub unsafe fn queue_from_raw(&self, device: Device, stream: u64) -> Result<Queue> {
        self.check_member(device)?;
        check_thread()?;
        if device.0.facts().interop == Some(outboard_backend::Interop::LevelZero) {
            return Err(outboard_core::Error::Unsupported("adopting a command list").into());
        }
        // SAFETY: the caller's promise; the stream releases the lease when it is dropped.
        let lease = unsafe { device.0.executor().adopt(driver::Queue(stream)) }?;
        let stream = Stream::new(self.clone(), device, lease);
        stream.expose();
        Ok(Queue(stream))
    }
}

impl Queue {
    /// Its device.
    pub fn device(&self) -> Device {
        self.0.device
    }

    /// The context that it was made in.
    pub fn context(&self) -> &Context {
        &self.0.context
    }

    /// The vendor's handle: a `CUstream` on CUDA, an immediate command list on Level Zero. It lives as
    /// long as the queue. Work that another library puts there takes its place in the queue's order.
    pub fn raw(&self) -> Result<u64> {
        check_thread().and_then(|()| self.0.check())?;
        Ok(self.0.expose())
    }

    /// Sets every element of a buffer or view to `value`.
    #[track_caller]
    pub fn fill<'a, T: Pod>(&self, target: impl Into<ViewMut<'a, T>>, value: T) -> Result<()> {
        let _call = begin_call("Queue::fill");
        let (stream, view) = (&*self.0, target.into().0);
        let (piece, pattern) = (view.piece(), bytemuck::bytes_of(&value));
        view.block.check_on(stream)?;
        // If the driver cannot fill with this pattern, the core uploads it from pinned memory, which
        // becomes a deferred free. Those must not pile up without limit.
        let is_native =
            matches!(pattern.len(), 1 | 2 | 4) && stream.device.info().has(Capabilities::FILL);
        let mut submission =
            if is_native { stream.submit() } else { stream.submit_throttled(Pool::Host) }?;
        if piece.bytes == 0 {
            return Ok(());
        }
        view.block.overwrite(&mut submission, piece.bytes, |submission| {
            // SAFETY: the view is exclusive, and the block knows that this submission uses it.
            stream.progress().heed(unsafe {
                stream.executor().queue_fill(
                    &mut submission.lease,
                    piece.address,
                    pattern,
                    piece.bytes,
                )
            })
        })?;
        stream.start(submission)
    }

    /// Migrates [`Shared`](crate::Shared) memory ahead of its use. It does nothing for other memory.
    ///
    /// ```
    /// # use outboard::{Device, Side};
    /// # let queue = Device::cpu()?.queue()?;
    /// let mut shared = queue.alloc_shared::<u32>(1024)?;
    /// shared.as_mut_slice()?.fill(3);
    /// queue.prefetch(&shared, Side::Device)?;
    /// assert_eq!(queue.download(&shared)?, [3; 1024]);
    /// # outboard::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn prefetch<'a, T: Pod>(&self, memory: impl Into<View<'a, T>>, to: Side) -> Result<()> {
        let _call = begin_call("Queue::prefetch");
        let view = memory.into();
        let piece = view.piece();
        view.block.check_on(&self.0)?;
        let mut submission = self.0.submit()?;
        view.block.record_use(&mut submission)?;
        let direction = if to == Side::Host { Direction::ToHost } else { Direction::ToDevice };
        self.0.executor().prefetch(&mut submission.lease, direction, piece.address, piece.bytes)?;
        self.0.start(submission)
    }

    /// Runs `callback` on some host thread when the queue gets there. Later work waits for it.
    ///
    /// The callback can drop anything, and can use pinned and shared buffers of this queue whose work
    /// came before it. A call that needs the device fails with
    /// [`InCallback`](crate::ErrorKind::InCallback). If the callback panics, the queue fails. If the
    /// queue fails first it is not run, and on a lost device it may not be dropped either.
    ///
    /// ```
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let mut result = queue.alloc_pinned::<u32>(3)?;
    /// queue.copy(&mut result, &queue.upload(&[1, 2, 3])?)?;
    /// let (sender, sum) = std::sync::mpsc::channel();
    /// queue.call(move || sender.send(result.as_slice().unwrap().iter().sum::<u32>()).unwrap())?;
    /// assert_eq!(sum.recv(), Ok(6));
    /// # outboard::Result::Ok(())
    /// ```
    pub fn call(&self, callback: impl FnOnce() + Send + 'static) -> Result<()> {
        // The callback's destructor may use the queue. So if the callback is refused, `ours` keeps
        // it alive until the submission has ended and the stream is unlocked.
        let ours = Arc::new(Mutex::new(Some(callback)));
        let theirs = Arc::clone(&ours);
        let mut submission = self.0.submit()?;
        let (progress, device) = (Arc::clone(self.0.progress()), self.0.device);
        // Reaching the callback also proves success if the driver has no callbacks, because the
        // core then waits for the queue before it calls.
        let proves = device.events_prove_success() || !device.info().has(Capabilities::CALLBACKS);
        let number = if proves { submission.index() } else { 0 };
        let queued = device.0.call_host(&mut submission.lease, move || {
            progress.pass(number);
            // Dropped inside the guard even if it is not called, since that runs the user's code too.
            guard(&progress, "a callback", || {
                let callback = theirs.lock().take();
                if let (Some(callback), Ok(())) = (callback, progress.check()) {
                    callback();
                }
            });
        });
        self.0.progress().heed(queued)?;
        submission.start()
    }

    /// Waits until all work given so far has completed, and returns how that went.
    #[track_caller]
    pub fn wait(&self) -> Result<()> {
        let _call = begin_call("Queue::wait");
        self.0.synchronize()
    }

    /// Like [`wait`](Self::wait), but it fails with [`TimedOut`](crate::ErrorKind::TimedOut) after
    /// `timeout`. The work then goes on, and the queue can be used and waited for as before. If the
    /// queue has failed already, this returns that at once.
    ///
    /// ```
    /// # use {outboard::ErrorKind, std::time::Duration};
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let (release, held) = std::sync::mpsc::channel::<()>();
    /// queue.call(move || _ = held.recv())?;
    /// let error = queue.wait_timeout(Duration::from_millis(5)).unwrap_err();
    /// assert_eq!(error.kind(), ErrorKind::TimedOut);
    /// drop(release);
    /// queue.wait_timeout(Duration::from_secs(60))?;
    /// # outboard::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        let _call = begin_call("Queue::wait_timeout");
        self.0.synchronize_within(timeout)
    }
}

impl fmt::Debug for Queue {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Queue").field(&self.0.device).finish()
    }
}

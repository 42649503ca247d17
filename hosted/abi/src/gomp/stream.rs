//! The engine's stream, with the resources that GCC's kernels and copies need.
//!
//! libgomp's callbacks only free memory, so they need not run promptly. Running them on the
//! driver's thread would stall the stream for each one. Instead a thread of the program runs them,
//! once it sees that their submission has completed.

use super::argument_blocks::{ArgumentBlocks, Block};
use super::stacks::StacksInUse;
use super::turns::Turns;
use crate::boundary::{Result, address, pointer};
use core::cell::Cell;
use core::ffi::c_void;
use outboard_core::driver::Queue;
use outboard_core::internal::UploadRing;
use outboard_core::internal::prelude::*;
use outboard_engine::{Device, Trail, stream};
use parking_lot::Mutex;

/// The main stream's upload ring carries the program's uploads of up to 2 MiB. The rings of other
/// streams carry only argument blocks.
const MAIN_RING: UploadRing = UploadRing::new(512 << 10, 8 << 20);
const OTHER_RING: UploadRing = UploadRing::new(64 << 10, 64 << 10);

thread_local! {
    static CALLING_BACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running one of libgomp's callbacks.
#[inline]
pub(super) fn is_calling_back() -> bool {
    CALLING_BACK.get()
}

pub(super) struct Resources {
    pub(super) ring: UploadRing,
    /// Tells whose fault a failure is, while `nowait` kernels are queued on the main stream.
    pub(super) trail: Option<Trail>,
}

pub(super) type Submission<'a> = stream::Submission<'a, Resources, outboard_core::Error>;

pub(super) struct Stream {
    inner: stream::Stream<Resources>,
    /// Whether we created the CUDA stream, and so must destroy it.
    pub(super) is_owned: bool,
    pub(super) stacks: StacksInUse,
    pub(super) blocks: Mutex<ArgumentBlocks>,
    pub(super) turns: Turns,
}

impl core::ops::Deref for Stream {
    type Target = stream::Stream<Resources>;

    #[inline]
    fn deref(&self) -> &Self::Target {
        &self.inner
    }
}

impl Stream {
    pub(super) fn main(device: &'static Device) -> Result<Self> {
        // SAFETY: the default queue lasts as long as the device is open.
        unsafe { Self::new(device, device.executor().default_queue()?, false, MAIN_RING) }
    }

    /// Creates a blocking stream, which CUDA orders with the default stream.
    pub(super) fn ordered(device: &'static Device) -> Result<Self> {
        // SAFETY: the queue is ours until `close`.
        unsafe { Self::new(device, device.executor().create_ordered_queue()?, true, OTHER_RING) }
    }

    /// Wraps a CUDA stream that someone else owns.
    ///
    /// # Safety
    ///
    /// The queue is of this device, and lasts until the stream is closed.
    pub(super) unsafe fn borrowed(device: &'static Device, queue: Queue) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(device, queue, false, OTHER_RING) }
    }

    /// # Safety
    ///
    /// As for [`Stream::borrowed`].
    unsafe fn new(
        device: &'static Device,
        queue: Queue,
        owned: bool,
        ring: UploadRing,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let lease = unsafe { device.executor().adopt(queue) }?;
        let resources = Resources { ring, trail: None };
        let inner = stream::Stream::new(device, lease, resources);
        Ok(Self {
            inner,
            is_owned: owned,
            stacks: StacksInUse::default(),
            blocks: Mutex::default(),
            turns: Turns::default(),
        })
    }

    /// Submits work that may still be queued on return.
    #[inline]
    pub(super) fn submit_with<T>(
        &self,
        work: impl FnOnce(&mut Submission<'_>) -> Result<T>,
    ) -> Result<T> {
        self.turns.take(|| work(&mut self.submit()))
    }

    /// Makes one of its argument blocks hold `words` for its later work.
    pub(super) fn fill(&self, block: &mut Block, words: &[u64]) -> Result<()> {
        if block.holds(words) {
            return Ok(());
        }
        self.submit_with(|submitter| {
            let stream::Submitter { lease, resources, .. } = &mut **submitter;
            block.fill(self.executor(), (lease, &mut resources.ring), words)
        })
    }

    /// Runs `work`, which must end by waiting for the stream, and records that all earlier
    /// submissions have completed.
    #[inline]
    pub(super) fn run_blocking(
        &self,
        work: impl FnOnce(&mut Submission<'_>) -> Result<()>,
    ) -> Result<()> {
        let mut submission = self.lock();
        work(&mut submission).map(|()| self.progress().pass(submission.index()))
    }

    /// Ends the trail if all work has completed.
    pub(super) fn end_trail(&self) -> Result<()> {
        let trail = self.lock().resources.trail.take_if(|_| self.is_idle());
        // SAFETY: the stream has passed every write to it.
        Ok(trail.map_or(Ok(()), |trail| unsafe { trail.end() })?)
    }

    /// Waits unless the stream is known to be idle, and then runs the callbacks that are due.
    #[inline]
    pub(super) fn synchronize(&self) -> Result<()> {
        if self.is_idle() { Ok(()) } else { Ok(self.wait().and_then(|()| self.run_tasks())?) }
    }

    /// Has libgomp's function called once the work so far has completed, unless the device is lost.
    ///
    /// # Safety
    ///
    /// The call is sound then, on any thread.
    pub(super) unsafe fn call_back(
        &self,
        function: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) -> Result<()> {
        let argument = address(argument);
        self.submit().then(false, move |reached| {
            if reached.is_some() {
                let outer = CALLING_BACK.replace(true);
                // SAFETY: the caller's promise.
                unsafe { function(pointer(argument)) };
                CALLING_BACK.set(outer);
            }
        })?;
        Ok(self.run_tasks()?)
    }

    /// Waits, runs the tasks that are due, and releases all that it can.
    pub(super) fn close(self) -> Result<()> {
        let (executor, queue) = (self.executor(), self.queue());
        let (closed, Resources { ring, trail }) = self.inner.close();
        // SAFETY: the queue is idle, even after a failed wait, and nobody else knows of these.
        let released = unsafe {
            let freed = executor.release_ring(ring).and(self.blocks.into_inner().release(executor));
            let freed = freed.and(trail.map_or(Ok(()), |trail| trail.end()));
            freed.and(if self.is_owned { executor.destroy_ordered_queue(queue) } else { Ok(()) })
        };
        Ok(closed.and(released)?)
    }
}

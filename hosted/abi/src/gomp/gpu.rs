//! An open GPU: its streams, its synchronous copies, and the fences that its deferred frees need.

use super::device_wait::DeviceWait;
use super::queued_uploads::QueuedUploads;
use super::stream::{Stream, is_calling_back};
use super::stream_list::StreamList;
use crate::boundary::Result;
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicU64, AtomicUsize, Ordering};
use outboard_core::driver::{Direction, Nameplate};
use outboard_core::internal::prelude::*;
use outboard_core::internal::{Order, WatchedQueues};
use outboard_core::transfer::Strided;
use outboard_engine::stream::Submitter;
use outboard_engine::{Device, Executor};

/// How many running kernels may call the host by reverse offload.
///
/// While there is one, no fence is taken. The fence would wait for that kernel, and would hold back
/// the copies that the host needs to answer it.
pub(super) static REVERSE_OFFLOAD_KERNELS: AtomicUsize = AtomicUsize::new(0);

/// A device from libgomp's `init_device` to its `fini_device`.
pub(super) struct Gpu {
    pub(super) device: &'static Device,
    /// Its number in libgomp's calls.
    pub(super) ordinal: c_int,
    pub(super) nameplate: Nameplate,
    /// The program is given a pointer to this `CUdevice`.
    pub(super) handle: c_int,
    /// CUDA's default stream, which carries synchronous work as it does with GCC's own plugin.
    /// Programs rely on that order when they call other libraries.
    pub(super) main: Stream,
    pub(super) queues: StreamList,
    /// A free has filled the batch of deferred frees, and the fence for it has not been taken yet.
    /// A free inside a callback leaves this set, because it must not wait.
    pub(super) fence_is_due: AtomicBool,
    pub(super) device_wait: DeviceWait,
    pub(super) queued_uploads: QueuedUploads,
    /// The submission of the last `nowait` kernel that the main thread has yet to wait for, or 0.
    pub(super) queued_by_main_thread: AtomicU64,
}

impl Gpu {
    /// Makes the device's context current on this thread, except inside a libgomp callback. GCC's
    /// plugin runs callbacks on the driver's thread, so they never change the context of the
    /// program's.
    #[inline]
    pub(super) fn attach_thread(&self) {
        if !is_calling_back() {
            self.executor().attach_thread();
        }
    }

    #[inline]
    pub(super) fn executor(&self) -> Executor<'static> {
        self.device.executor()
    }

    /// Takes the fence for a full batch of deferred frees, if one is due and waiting is safe here.
    /// Programs already expect this wait, since GCC's plugin also waits in its next allocation.
    #[inline]
    pub(super) fn fence_if_due(&self) -> Result<()> {
        if self.fence_is_due.load(Ordering::Relaxed)
            && !self.device.in_callback()
            && REVERSE_OFFLOAD_KERNELS.load(Ordering::Relaxed) == 0
        {
            self.fence_is_due.store(false, Ordering::Relaxed);
            self.executor().process_frees(WatchedQueues::Unknown)?;
        }
        Ok(())
    }

    /// Waits for the work on all our streams, and runs the callbacks queued behind it.
    #[inline]
    pub(super) fn synchronize(&self) -> Result<()> {
        self.queues.synchronize()?;
        self.main.synchronize()?;
        self.main.stacks.release_finished(self.main.progress());
        Ok(())
    }

    /// Ends a `nowait` region, whose kernel was this submission to the main stream.
    pub(super) fn finish_queued(&self, index: u64) -> Result<()> {
        // The device may have been closed and opened since, which starts the indices again.
        self.device_wait.finish(&self.main, index.min(self.main.submitted()), false)?;
        self.main.stacks.release_finished(self.main.progress());
        self.main.end_trail()?;
        Ok(self.main.run_tasks()?)
    }

    /// Copies behind the main stream's work, and waits. The program may next hand the memory to MPI or
    /// to a non-blocking stream.
    ///
    /// # Safety
    ///
    /// As for `Executor::copy`.
    #[inline]
    pub(super) unsafe fn copy(
        &self,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<()> {
        if shape.is_empty() || direction == Direction::OnDevice && to == from {
            return Ok(());
        }
        let executor = self.executor();
        self.main.run_blocking(|submitter| {
            let Submitter { lease, resources, .. } = &mut **submitter;
            let order = Order::Posted(lease, &mut resources.ring);
            // SAFETY: the caller's promise, and the upload ring is the lease's own.
            let posted = unsafe { executor.transfer(direction, to, from, shape, order) };
            Ok(posted.and(executor.drain(&mut submitter.lease))?)
        })
    }

    /// Reads host memory now, and queues its upload on the main stream. Returns the submission's index.
    ///
    /// # Safety
    ///
    /// As for `Executor::copy`.
    pub(super) unsafe fn queue_upload(&self, to: u64, from: u64, len: u64) -> Result<u64> {
        let (executor, row) = (self.executor(), Strided::row(len));
        let (mark, index) = self.main.submit_with(|submitter| {
            let Submitter { lease, resources, .. } = &mut **submitter;
            let order = Order::Posted(lease, &mut resources.ring);
            // SAFETY: the caller's promise, and the upload ring is the lease's own.
            unsafe { executor.transfer(Direction::ToDevice, to, from, &row, order) }?;
            Ok((executor.mark(&mut submitter.lease, false)?, submitter.index()))
        })?;
        self.queued_uploads.note(executor, mark, index);
        Ok(index)
    }

    /// Waits for the uploads that regions have queued, but not for the kernels behind them.
    #[inline]
    pub(super) fn land_uploads(&self) -> Result<()> {
        self.queued_uploads.land(&self.main)
    }

    /// How many bytes the program could still allocate.
    pub(super) fn free_memory(&self) -> Result<u64> {
        self.queues.run_tasks()?;
        Ok(self.executor().available_memory()?)
    }
}

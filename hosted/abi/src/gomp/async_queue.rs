//! One of OpenACC's asynchronous queues.

use super::gpu::Gpu;
use super::stream::Stream;
use crate::boundary::{Failure, Result};
use core::sync::atomic::Ordering::Relaxed;
use outboard_core::driver::Direction;
use outboard_core::internal::Order;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;
use outboard_process::state::check_fork;
use parking_lot::Mutex;
use std::sync::Arc;

/// CUDA waits for the stream before any download to pageable memory, and before a large upload.
/// From these sizes on we wait too, so that we can use our faster staged copy.
const BLOCKING_DOWNLOAD: u64 = 256 << 10;
const BLOCKING_UPLOAD: u64 = 8 << 20;

/// What libgomp knows as a `goacc_asyncqueue`.
pub(super) struct AsyncQueue {
    pub(super) gpu: &'static Gpu,
    /// `acc_set_cuda_stream` replaces it.
    stream: Mutex<Arc<Stream>>,
    /// The queue carries the copies of reverse offload while a kernel waits for them. So it must
    /// not wait for the whole device, or for the main stream.
    serves_reverse_offload: bool,
}

impl AsyncQueue {
    pub(super) fn new(
        gpu: &'static Gpu,
        stream: Arc<Stream>,
        serves_reverse_offload: bool,
    ) -> Self {
        Self { gpu, stream: Mutex::new(stream), serves_reverse_offload }
    }

    pub(super) fn into_stream(self) -> Arc<Stream> {
        self.stream.into_inner()
    }

    #[inline]
    pub(super) fn stream(&self) -> Result<Arc<Stream>> {
        check_fork().map_err(Failure::new)?;
        Ok(Arc::clone(&self.stream.lock()))
    }

    /// Its stream, for work that may read what a region has uploaded. CUDA orders our own streams
    /// behind those uploads, but the program's may be non-blocking.
    #[inline]
    pub(super) fn stream_for_work(&self) -> Result<Arc<Stream>> {
        let stream = self.stream()?;
        if !stream.is_owned && !self.serves_reverse_offload {
            self.gpu.land_uploads()?;
        }
        Ok(stream)
    }

    /// Sends later work to another stream, and returns the old one.
    pub(super) fn replace_stream(&self, stream: Arc<Stream>) -> Arc<Stream> {
        core::mem::replace(&mut *self.stream.lock(), stream)
    }

    /// Queues a copy behind the queue's work.
    ///
    /// # Safety
    ///
    /// As for `Executor::queue_copy`.
    #[inline]
    pub(super) unsafe fn copy(
        &self,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        let executor = self.gpu.executor();
        let blocks = match direction {
            Direction::ToHost => len >= BLOCKING_DOWNLOAD,
            Direction::ToDevice => len >= BLOCKING_UPLOAD,
            Direction::OnDevice if to == from => return Ok(()),
            Direction::OnDevice => false,
        };
        // SAFETY: the caller's promise.
        self.stream_for_work()?.submit_with(|submitter| unsafe {
            if !blocks || self.serves_reverse_offload {
                return Ok(executor.queue_copy(&mut submitter.lease, direction, to, from, len)?);
            }
            executor.join_ordered(&mut submitter.lease)?;
            let order = Order::Queued(&mut submitter.lease);
            Ok(executor.transfer(direction, to, from, &Strided::row(len), order)?)
        })
    }

    pub(super) fn wait(&self) -> Result<()> {
        let stream = self.stream()?;
        stream.wait()?;
        stream.run_tasks()?;
        // A fence waits for every queue, and the program asked to wait only for this one.
        if self.gpu.fence_is_due.load(Relaxed) && self.gpu.queues.are_idle() {
            self.gpu.fence_if_due()?;
        }
        Ok(())
    }
}

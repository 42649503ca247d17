//! OpenACC's asynchronous queues.

use super::devices::{self, Gpu};
use super::stream::Stream;
use super::succeeds;
use crate::boundary::{Failure, Result, address, fatal, or_report, pointer};
use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::driver::Queue;
use outboard_process::state::check_fork;
use outboard_tools as tools;
use outboard_tools::Site;
use parking_lot::Mutex;
use std::sync::Arc;

/// What libgomp knows as a `goacc_asyncqueue`.
pub(super) struct AsyncQueue {
    pub(super) gpu: &'static Gpu,
    /// `acc_set_cuda_stream` replaces it.
    stream: Mutex<Arc<Stream>>,
    /// It serves a running kernel, so it must not wait for the device, or for the main stream.
    pub(super) beside_kernel: bool,
}

/// The streams of a device's queues. Ours are kept until it closes, also when their queues have
/// been given others, since the program may have passed them on.
#[derive(Default)]
pub(super) struct Queues {
    any: AtomicBool,
    streams: Mutex<Vec<Arc<Stream>>>,
}

impl Queues {
    fn add(&self, stream: Stream) -> Arc<Stream> {
        let stream = Arc::new(stream);
        self.streams.lock().push(Arc::clone(&stream));
        self.any.store(true, Relaxed);
        stream
    }

    #[inline]
    pub(super) fn are_idle(&self) -> bool {
        !self.any.load(Relaxed) || self.streams.lock().iter().all(|stream| stream.is_idle())
    }

    /// The list is not locked meanwhile. Removal leaves no gap, so it is gone through backwards.
    #[inline]
    fn each(&self, visit: impl Fn(&Stream) -> Result<()>) -> Result<()> {
        if !self.any.load(Relaxed) {
            return Ok(());
        }
        let count = self.streams.lock().len();
        let at = |index: usize| self.streams.lock().get(index).cloned();
        (0..count).rev().filter_map(at).try_for_each(|stream| visit(&stream))
    }

    #[inline]
    pub(super) fn settle(&self) -> Result<()> {
        self.each(Stream::settle)
    }

    #[inline]
    pub(super) fn run_tasks(&self) -> Result<()> {
        self.each(|stream| Ok(stream.run_tasks()?))
    }

    /// Closes a stream of the program's, unless another thread still has it in hand.
    fn forget(&self, stream: Arc<Stream>) -> Result<()> {
        let mut streams = self.streams.lock();
        if stream.is_owned || Arc::strong_count(&stream) > 2 {
            return Ok(());
        }
        streams.retain(|listed| !Arc::ptr_eq(listed, &stream));
        drop(streams);
        Arc::into_inner(stream).map_or(Ok(()), Stream::close)
    }

    /// The newest first: one that the program set may be an older one of ours.
    pub(super) fn close(self) -> Result<()> {
        let streams = self.streams.into_inner().into_iter().rev().filter_map(Arc::into_inner);
        streams.map(Stream::close).fold(Ok(()), Result::and)
    }
}

impl AsyncQueue {
    pub(super) fn new(gpu: &'static Gpu, stream: Arc<Stream>, beside_kernel: bool) -> Self {
        Self { gpu, stream: Mutex::new(stream), beside_kernel }
    }

    pub(super) fn into_stream(self) -> Arc<Stream> {
        self.stream.into_inner()
    }

    #[inline]
    pub(super) fn stream(&self) -> Result<Arc<Stream>> {
        check_fork().map_err(Failure::new)?;
        Ok(Arc::clone(&self.stream.lock()))
    }

    fn wait(&self) -> Result<()> {
        let stream = self.stream()?;
        stream.wait()?;
        stream.run_tasks()?;
        // The program has not asked to wait for other queues.
        if self.gpu.owes_fence.load(Relaxed) && self.gpu.queues.are_idle() {
            self.gpu.pay_fence()?;
        }
        Ok(())
    }
}

entry_points! {
    fn GOMP_OFFLOAD_openacc_async_construct(ordinal: c_int) -> *const AsyncQueue {
        or_report("making a queue", null(), || {
            let gpu = devices::gpu(ordinal)?;
            let stream = gpu.queues.add(Stream::ordered(gpu.device)?);
            Ok(Box::into_raw(Box::new(AsyncQueue::new(gpu, stream, false))))
        })
    }

    /// Comes just before the device is closed, which destroys the stream.
    fn GOMP_OFFLOAD_openacc_async_destruct(queue: Box<AsyncQueue>) -> bool {
        if outboard_process::state::is_exiting() {
            // Other threads may still use it.
            core::mem::forget(queue);
            return true;
        }
        succeeds("closing a queue", || queue.wait())
    }

    /// 1 if its work has completed, 0 if not yet, and -1 if it has failed.
    fn GOMP_OFFLOAD_openacc_async_test(queue: &AsyncQueue) -> c_int {
        or_report("acc_async_test", -1, || {
            let stream = queue.stream()?;
            let done = stream.poll()?;
            Ok(stream.run_tasks().map(|()| done.into())?)
        })
    }

    fn GOMP_OFFLOAD_openacc_async_synchronize(queue: &AsyncQueue) -> bool {
        let _call = tools::call("acc wait", Site::caller);
        succeeds("waiting for a queue", || queue.wait())
    }

    fn GOMP_OFFLOAD_openacc_async_serialize(earlier: &AsyncQueue, later: &AsyncQueue) -> bool {
        succeeds("ordering two queues", || Ok(later.stream()?.follow(&*earlier.stream()?)?))
    }

    fn GOMP_OFFLOAD_openacc_async_queue_callback(
        queue: &AsyncQueue,
        function: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) {
        // SAFETY: libgomp expects its callbacks on any thread.
        let queued = queue.stream().and_then(|stream| unsafe { stream.call_back(function, argument) });
        // There is no way to return this, and libgomp's exit handler would wait for its own lock.
        queued.unwrap_or_else(|failure| fatal(format_args!("a queue failed: {failure}")));
    }

    fn GOMP_OFFLOAD_openacc_cuda_get_stream(queue: &AsyncQueue) -> *mut c_void {
        or_report("acc_get_cuda_stream", null_mut(), || Ok(pointer(queue.stream()?.expose())))
    }

    /// The stream stays the program's, and is never destroyed here.
    fn GOMP_OFFLOAD_openacc_cuda_set_stream(queue: &AsyncQueue, handle: *mut c_void) -> c_int {
        let set = succeeds("acc_set_cuda_stream", || {
            let (Gpu { device, queues, .. }, wanted) = (queue.gpu, Queue(address(handle)));
            if queue.stream()?.queue() == wanted {
                return Ok(());
            }
            queue.wait()?;
            // SAFETY: the program lends a stream of this device.
            let stream = queues.add(unsafe { Stream::borrowed(device, wanted) }?);
            stream.expose();
            let earlier = core::mem::replace(&mut *queue.stream.lock(), stream);
            queues.forget(earlier)
        });
        set.into()
    }
}

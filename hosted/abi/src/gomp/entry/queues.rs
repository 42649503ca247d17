//! Creating, waiting for and ordering OpenACC's asynchronous queues.

use crate::boundary::{address, fatal, or_report, pointer};
use crate::gomp::async_queue::AsyncQueue;
use crate::gomp::gpu::Gpu;
use crate::gomp::stream::Stream;
use crate::gomp::{devices, succeeds};
use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};
use outboard_core::driver::Queue;
use outboard_tools as tools;
use outboard_tools::Site;

entry_points! {
    fn GOMP_OFFLOAD_openacc_async_construct(ordinal: c_int) -> *const AsyncQueue {
        or_report("making a queue", null(), || {
            let gpu = devices::gpu(ordinal)?;
            let stream = gpu.queues.add(Stream::ordered(gpu.device)?);
            Ok(Box::into_raw(Box::new(AsyncQueue::new(gpu, stream, false))))
        })
    }

    /// libgomp calls this just before it closes the device, and closing destroys the stream.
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
        // This function cannot return an error. Nor can it call `exit`, since libgomp's exit
        // handler would wait for the lock that libgomp holds now.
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
            queues.forget(queue.replace_stream(stream))
        });
        set.into()
    }
}

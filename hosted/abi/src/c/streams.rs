//! Creating, destroying and waiting for streams, and queuing host functions on them.

use super::call::call;
use super::pointers::output;
use super::status::ob_status;
use super::types::{from_c, ob_device, ob_stream, to_c};
use crate::boundary::pointer;
use crate::objects::error::refuse;
use core::ffi::c_void;
use outboard_core::internal::prelude::*;

/// A function for ob_stream_call. It must not throw, or call Outboard or the device's driver.
pub type ob_host_function = Option<unsafe extern "C" fn(data: *mut c_void)>;

/// Makes a stream. Its work is not ordered against other streams, OpenMP regions or CUDA's default stream.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_stream_create(
    device: *mut ob_device,
    stream: *mut *mut ob_stream,
) -> ob_status {
    call("ob_stream_create", |runtime| {
        // SAFETY: the header's terms.
        let (listed, out) = (runtime.device(device)?, unsafe { output(stream, "stream") }?);
        out.write(to_c(runtime.streams.add(runtime.live_streams.create(listed.open()?)?)));
        Ok(())
    })
}

/// Waits for a stream and destroys it. It is destroyed even if this returns a failure of its work.
#[unsafe(no_mangle)]
pub extern "C" fn ob_stream_destroy(stream: *mut ob_stream) -> ob_status {
    call("ob_stream_destroy", |runtime| {
        let stream = runtime.streams.remove(from_c(stream))?;
        let waited = stream.sync();
        stream.set_destroyed();
        drop(stream);
        runtime.live_streams.release_destroyed();
        waited.and(runtime.live_streams.flush_deferred_frees())
    })
}

/// Waits for the stream's work so far, and returns its failure if it had one. Other threads can give the
/// stream more work meanwhile.
#[unsafe(no_mangle)]
pub extern "C" fn ob_stream_wait(stream: *mut ob_stream) -> ob_status {
    call("ob_stream_wait", |runtime| {
        runtime.streams.get(from_c(stream))?.sync()?;
        runtime.live_streams.flush_deferred_frees()
    })
}

/// Tells whether the stream's work so far has completed, without waiting.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_stream_query(stream: *mut ob_stream, done: *mut bool) -> ob_status {
    call("ob_stream_query", |runtime| {
        // SAFETY: the header's terms.
        let (stream, out) =
            (runtime.streams.get(from_c(stream))?, unsafe { output(done, "done") }?);
        let is_done = stream.poll().map_err(|error| stream.with_last_kernel(error))?;
        if is_done {
            // Another call, such as ob_unpin, may have waited and kept the work's failure.
            stream
                .stream()
                .progress()
                .take_failure()
                .map_err(|error| stream.with_last_kernel(error))?;
        }
        out.write(is_done);
        Ok(())
    })
}

/// Queues a call of `function` with `data`, on any thread. The stream's later work waits for its return.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_stream_call(
    stream: *mut ob_stream,
    function: ob_host_function,
    data: *mut c_void,
) -> ob_status {
    call("ob_stream_call", |runtime| {
        let stream = runtime.streams.get(from_c(stream))?;
        let Some(function) = function else { refuse!(InvalidNullPointer, "`function` is null") };
        // SAFETY: the program vouches for its function.
        unsafe { stream.call_host(function, data) }
    })
}

/// Gives the vendor's handle of a stream, for libraries such as cuBLAS: a CUstream, or an immediate
/// ze_command_list_handle_t. It lasts until the stream is destroyed. A CPU device has none.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_stream_native(
    stream: *mut ob_stream,
    native: *mut *mut c_void,
) -> ob_status {
    call("ob_stream_native", |runtime| {
        // SAFETY: the header's terms.
        let (stream, out) =
            (runtime.streams.get(from_c(stream))?, unsafe { output(native, "native") }?);
        if stream.device.facts().interop.is_none() {
            refuse!(Unsupported, "the streams of {} have no vendor's handle", stream.device.uid());
        }
        stream.device.executor().attach_thread();
        out.write(pointer(stream.stream().expose()));
        Ok(())
    })
}

versioned!(ob_stream_create ob_stream_destroy ob_stream_wait ob_stream_query ob_stream_call ob_stream_native);

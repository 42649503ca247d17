//! The pipeline and the chain of kernels, written on CUDA's driver API with nothing in between.
//!
//! What is made here lasts until the process ends.

use crate::Result;
use core::ffi::c_void;
use core::ptr::null_mut;
use cudarc::driver::sys::*;
use std::ffi::CString;

/// Calls a function that writes one value through a pointer, and returns the value.
fn out<T: Default>(call: impl FnOnce(*mut T) -> CUresult) -> Result<T> {
    let mut value = T::default();
    call(&mut value).result()?;
    Ok(value)
}

pub struct Cuda {
    busy: CUfunction,
    /// For uploads, kernels and downloads.
    streams: [CUstream; 3],
}

pub struct Pipeline {
    chunk: usize,
    pub input: &'static mut [u32],
    pub output: &'static mut [u32],
    /// The two device buffers of each slot, and the events behind its three stages.
    slots: [([CUdeviceptr; 2], [CUevent; 3]); 2],
}

// SAFETY: the primary context is current, nothing is ever destroyed, each call gets room for its
// answer, and work on host memory is waited for before its method returns.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the one reason is given above")]
impl Cuda {
    pub fn new(ptx: &str) -> Result<Self> {
        let (ptx, flags) = (CString::new(ptx)?, CUstream_flags::CU_STREAM_NON_BLOCKING as u32);
        unsafe {
            let module = out(|module| cuModuleLoadData(module, ptx.as_ptr().cast()))?;
            let busy = out(|function| cuModuleGetFunction(function, module, c"busy".as_ptr()))?;
            let stream = || out(|stream| cuStreamCreate(stream, flags));
            Ok(Self { busy, streams: [stream()?, stream()?, stream()?] })
        }
    }

    pub fn zeros(&self, len: usize) -> Result<CUdeviceptr> {
        unsafe {
            let address = out(|address| cuMemAlloc_v2(address, 4 * len))?;
            cuMemsetD32Async(address, 0, len, self.streams[1]).result()?;
            self.wait().map(|()| address)
        }
    }

    pub fn first_of(&self, address: CUdeviceptr) -> Result<u32> {
        out(|value: *mut u32| unsafe { cuMemcpyDtoH_v2(value.cast(), address, 4) })
    }

    pub fn launch(
        &self,
        blocks: u32,
        [to, from]: [CUdeviceptr; 2],
        len: u32,
        nanoseconds: u64,
    ) -> Result {
        let mut arguments: [*const c_void; 4] = [
            (&raw const to).cast(),
            (&raw const from).cast(),
            (&raw const len).cast(),
            (&raw const nanoseconds).cast(),
        ];
        let (arguments, stream) = (arguments.as_mut_ptr().cast(), self.streams[1]);
        Ok(unsafe {
            cuLaunchKernel(self.busy, blocks, 1, 1, 256, 1, 1, 0, stream, arguments, null_mut())
        }
        .result()?)
    }

    pub fn wait(&self) -> Result {
        Ok(unsafe { cuStreamSynchronize(self.streams[1]) }.result()?)
    }

    pub fn capture(&self, work: impl FnOnce() -> Result) -> Result<CUgraphExec> {
        unsafe {
            cuStreamBeginCapture_v2(
                self.streams[1],
                CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED,
            )
            .result()?;
            work()?;
            let graph = out(|graph| cuStreamEndCapture(self.streams[1], graph))?;
            out(|runnable| cuGraphInstantiateWithFlags(runnable, graph, 0))
        }
    }

    pub fn replay(&self, graph: CUgraphExec) -> Result {
        unsafe { cuGraphLaunch(graph, self.streams[1]) }.result()?;
        self.wait()
    }

    pub fn pipeline(&self, chunk: usize, len: usize) -> Result<Pipeline> {
        let pinned = || -> Result<_> {
            let start = out(|start| unsafe { cuMemHostAlloc(start, 4 * len, 0) })?.cast::<u32>();
            unsafe { start.write_bytes(0, len) };
            Ok(unsafe { core::slice::from_raw_parts_mut(start, len) })
        };
        let untimed = CUevent_flags::CU_EVENT_DISABLE_TIMING as u32;
        let event = || out(|event| unsafe { cuEventCreate(event, untimed) });
        let slot = || -> Result<_> {
            Ok(([self.zeros(chunk)?, self.zeros(chunk)?], [event()?, event()?, event()?]))
        };
        Ok(Pipeline { chunk, input: pinned()?, output: pinned()?, slots: [slot()?, slot()?] })
    }

    pub fn run(&self, pipeline: &mut Pipeline, blocks: u32, nanoseconds: u64) -> Result {
        let ([upload, compute, download], len) = (self.streams, pipeline.chunk);
        let chunks = pipeline.input.chunks(len).zip(pipeline.output.chunks_mut(len));
        for ((from, to), slot) in chunks.zip(pipeline.slots.iter().cycle()) {
            let &([input, output], [uploaded, computed, downloaded]) = slot;
            unsafe {
                cuStreamWaitEvent(upload, computed, 0).result()?;
                cuMemcpyHtoDAsync_v2(input, from.as_ptr().cast(), 4 * len, upload).result()?;
                cuEventRecord(uploaded, upload).result()?;
                cuStreamWaitEvent(compute, uploaded, 0).result()?;
                cuStreamWaitEvent(compute, downloaded, 0).result()?;
                self.launch(blocks, [output, input], len as u32, nanoseconds)?;
                cuEventRecord(computed, compute).result()?;
                cuStreamWaitEvent(download, computed, 0).result()?;
                cuMemcpyDtoHAsync_v2(to.as_mut_ptr().cast(), output, 4 * len, download).result()?;
                cuEventRecord(downloaded, download).result()?;
            }
        }
        Ok(unsafe { cuStreamSynchronize(download) }.result()?)
    }
}

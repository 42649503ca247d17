//! The CUDA driver's functions, looked up at run time.
//!
//! We declare our own function pointers, which return a plain integer. cudarc's return `CUresult`,
//! a Rust enum, so an error code from a newer driver would be undefined behaviour.

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use cudarc::driver::sys::{
    self, CUDA_MEMCPY3D, CUcontext, CUevent, CUfunction, CUgraph, CUgraphExec, CUgraphNode,
    CUmodule, CUstream,
};
use libloading::os::unix::Library;
use outboard_core::driver::{DriverError, DriverResult, Failure};
use std::sync::OnceLock;

pub(crate) const INVALID_VALUE: i32 = 1;
pub(crate) const DEINITIALIZED: i32 = 4;
const STUB_LIBRARY: i32 = 34;
pub(crate) const NOT_READY: i32 = 600;
pub(crate) const CONTEXT_DESTROYED: i32 = 709;
pub(crate) const NOT_FOUND: i32 = 500;
pub(crate) const NOT_PERMITTED: i32 = 800;
pub(crate) const PEER_ALREADY_ENABLED: i32 = 704;

/// The oldest CUDA whose driver has every call that we cannot do without, and that driver.
const OLDEST: (c_int, &str) = (11040, "CUDA 11.4 (driver 470)");

/// `CUDA_KERNEL_NODE_PARAMS_v1`, which the first `cuGraphAddKernelNode` takes on every driver.
#[repr(C)]
pub(crate) struct KernelNode {
    pub(crate) function: CUfunction,
    pub(crate) grid: [c_uint; 3],
    pub(crate) block: [c_uint; 3],
    pub(crate) shared_bytes: c_uint,
    pub(crate) parameters: *const *const c_void,
    pub(crate) extra: *const *const c_void,
}

macro_rules! functions {
    ($($name:ident $($suffix:literal)? ($($argument:ident: $type:ty),*);)*) => {
        #[allow(non_snake_case)]
        pub(crate) struct Api {
            $($name: Option<unsafe extern "C" fn($($type),*) -> c_int>,)*
        }

        #[allow(non_snake_case, dead_code, clippy::too_many_arguments)]
        impl Api {
            /// # Safety
            ///
            /// `library` is the CUDA driver.
            unsafe fn find(library: &Library) -> Self {
                Self {
                    // SAFETY: each signature is the one in `cuda.h` for that symbol.
                    $($name: unsafe { library.get(concat!(stringify!($name), $($suffix,)? "\0").as_bytes()) }.ok().map(|symbol| *symbol),)*
                }
            }

            $(#[inline]
            pub(crate) unsafe fn $name(&self, $($argument: $type),*) -> DriverResult<()> {
                let Some(function) = self.$name else {
                    return Err(DriverError::new(Failure::Unsupported, stringify!($name), "this CUDA driver is too old"));
                };
                // SAFETY: the caller keeps CUDA's rules for this function.
                match unsafe { function($($argument),*) } {
                    0 => Ok(()),
                    code => Err(self.describe(stringify!($name), code)),
                }
            })*
        }
    };
}

functions! {
    cuInit(flags: c_uint);
    cuDriverGetVersion(version: *mut c_int);
    cuGetErrorString(code: c_int, text: *mut *const c_char);
    cuDeviceGetCount(count: *mut c_int);
    cuDeviceGet(device: *mut c_int, ordinal: c_int);
    cuDeviceGetName(name: *mut c_char, len: c_int, device: c_int);
    cuDeviceGetUuid "_v2"(uuid: *mut [u8; 16], device: c_int);
    cuDeviceGetAttribute(value: *mut c_int, attribute: sys::CUdevice_attribute, device: c_int);
    cuDeviceTotalMem "_v2"(bytes: *mut usize, device: c_int);
    cuDeviceCanAccessPeer(can: *mut c_int, device: c_int, peer: c_int);
    cuDevicePrimaryCtxRetain(context: *mut CUcontext, device: c_int);
    cuDevicePrimaryCtxRelease "_v2"(device: c_int);
    cuCtxGetCurrent(context: *mut CUcontext);
    cuCtxSetCurrent(context: CUcontext);
    cuCtxGetFlags(flags: *mut c_uint);
    cuCtxGetDevice(device: *mut c_int);
    cuCtxSynchronize();
    cuCtxRecordEvent(context: CUcontext, event: CUevent);
    cuCtxSetLimit(limit: sys::CUlimit, value: usize);
    cuCtxEnablePeerAccess(peer: CUcontext, flags: c_uint);
    cuThreadExchangeStreamCaptureMode(mode: *mut c_uint);
    cuMemGetInfo "_v2"(free: *mut usize, total: *mut usize);
    cuMemAlloc "_v2"(address: *mut u64, size: usize);
    cuMemAllocManaged(address: *mut u64, size: usize, flags: c_uint);
    cuMemHostAlloc(address: *mut u64, size: usize, flags: c_uint);
    cuMemFree "_v2"(address: u64);
    cuMemFreeAsync(address: u64, stream: CUstream);
    cuMemFreeHost(address: u64);
    cuMemGetAddressRange "_v2"(start: *mut u64, len: *mut usize, address: u64);
    cuMemAddressReserve(given: *mut u64, len: usize, alignment: usize, wanted: u64, flags: u64);
    cuMemAddressFree(address: u64, len: usize);
    cuMemCreate(memory: *mut u64, size: usize, properties: *const sys::CUmemAllocationProp, flags: u64);
    cuMemRelease(memory: u64);
    cuMemMap(address: u64, size: usize, offset: usize, memory: u64, flags: u64);
    cuMemUnmap(address: u64, size: usize);
    cuMemSetAccess(address: u64, size: usize, access: *const sys::CUmemAccessDesc, count: usize);
    cuMemHostRegister "_v2"(address: u64, len: usize, flags: c_uint);
    cuMemHostUnregister(address: u64);
    cuMemHostGetDevicePointer "_v2"(device: *mut u64, host: u64, flags: c_uint);
    cuPointerGetAttributes(count: c_uint, attributes: *const sys::CUpointer_attribute, values: *const *mut c_void, address: u64);
    cuMemPrefetchAsync(address: u64, len: usize, device: c_int, stream: CUstream);
    cuMemAdvise(address: u64, len: usize, advice: sys::CUmem_advise, device: c_int);
    cuMemcpyHtoDAsync "_v2"(to: u64, from: u64, len: usize, stream: CUstream);
    cuMemcpyDtoHAsync "_v2"(to: u64, from: u64, len: usize, stream: CUstream);
    cuMemcpyAsync(to: u64, from: u64, len: usize, stream: CUstream);
    cuMemcpy3DAsync "_v2"(copy: *const CUDA_MEMCPY3D, stream: CUstream);
    cuMemsetD8Async(address: u64, value: u8, count: usize, stream: CUstream);
    cuMemsetD16Async(address: u64, value: u16, count: usize, stream: CUstream);
    cuMemsetD32Async(address: u64, value: u32, count: usize, stream: CUstream);
    cuStreamCreate(stream: *mut CUstream, flags: c_uint);
    cuStreamDestroy "_v2"(stream: CUstream);
    cuStreamGetId(stream: CUstream, id: *mut u64);
    cuStreamIsCapturing(stream: CUstream, status: *mut c_uint);
    cuStreamQuery(stream: CUstream);
    cuStreamSynchronize(stream: CUstream);
    cuStreamWriteValue32 "_v2"(stream: CUstream, address: u64, value: u32, flags: c_uint);
    cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint);
    cuLaunchHostFunc(stream: CUstream, function: unsafe extern "C" fn(*mut c_void), argument: *mut c_void);
    cuEventCreate(event: *mut CUevent, flags: c_uint);
    cuEventDestroy "_v2"(event: CUevent);
    cuEventRecord(event: CUevent, stream: CUstream);
    cuEventQuery(event: CUevent);
    cuEventSynchronize(event: CUevent);
    cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent);
    cuModuleLoadDataEx(module: *mut CUmodule, image: *const c_void, count: c_uint, options: *const sys::CUjit_option, values: *mut *mut c_void);
    cuLinkCreate "_v2"(count: c_uint, options: *const sys::CUjit_option, values: *mut *mut c_void, state: *mut sys::CUlinkState);
    cuLinkAddData "_v2"(state: sys::CUlinkState, kind: sys::CUjitInputType, data: *const c_void, len: usize, name: *const c_char,
        count: c_uint, options: *const sys::CUjit_option, values: *mut *mut c_void);
    cuLinkComplete(state: sys::CUlinkState, image: *mut *const u8, len: *mut usize);
    cuLinkDestroy(state: sys::CUlinkState);
    cuModuleUnload(module: CUmodule);
    cuModuleGetFunction(function: *mut CUfunction, module: CUmodule, name: *const c_char);
    cuModuleGetGlobal "_v2"(address: *mut u64, len: *mut usize, module: CUmodule, name: *const c_char);
    cuFuncGetAttribute(value: *mut c_int, attribute: sys::CUfunction_attribute, function: CUfunction);
    cuFuncSetAttribute(function: CUfunction, attribute: sys::CUfunction_attribute, value: c_int);
    cuFuncGetParamInfo(function: CUfunction, index: usize, offset: *mut usize, size: *mut usize);
    cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut c_int, function: CUfunction, threads: c_int, shared: usize);
    cuLaunchKernel(function: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint, block_y: c_uint, block_z: c_uint,
        shared: c_uint, stream: CUstream, parameters: *const *const c_void, extra: *const *const c_void);
    cuGraphCreate(graph: *mut CUgraph, flags: c_uint);
    cuGraphDestroy(graph: CUgraph);
    cuGraphAddKernelNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, kernel: *const KernelNode);
    cuGraphAddMemcpyNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize, copy: *const CUDA_MEMCPY3D,
        context: CUcontext);
    cuGraphAddMemsetNode(node: *mut CUgraphNode, graph: CUgraph, after: *const CUgraphNode, count: usize,
        fill: *const sys::CUDA_MEMSET_NODE_PARAMS, context: CUcontext);
    cuGraphInstantiateWithFlags(runnable: *mut CUgraphExec, graph: CUgraph, flags: u64);
    cuGraphLaunch(runnable: CUgraphExec, stream: CUstream);
    cuGraphExecDestroy(runnable: CUgraphExec);
}

impl Api {
    /// The initialised driver, or why there is none.
    pub(crate) fn get() -> Result<&'static Self, String> {
        static API: OnceLock<Result<Api, String>> = OnceLock::new();
        outboard_process::calls::get_or_race(&API, Self::start).as_ref().map_err(String::clone)
    }

    fn start() -> Result<Self, String> {
        // The name without a number is often a toolkit's stub, which is only for linking.
        // SAFETY: loading the CUDA driver runs only its own initialisers.
        let load = |name| unsafe { Library::new(name) };
        let library = load("libcuda.so.1").or_else(|error| load("libcuda.so").map_err(|_| error));
        let library = library.map_err(|error| {
            let cause = core::error::Error::source(&error)
                .map_or_else(|| error.to_string(), ToString::to_string);
            format!("NVIDIA's driver is not installed ({cause})")
        })?;
        // SAFETY: it is the CUDA driver, its handle stays open for ever, and `out` gives room for
        // the answer.
        unsafe {
            let api = Self::find(&library);
            outboard_process::postponed_exit::postpone(library.into_raw());
            match out(|version| api.cuDriverGetVersion(version)) {
                Err(error) if error.code == STUB_LIBRARY => Err(
                    "the libcuda that was found is a toolkit's stub, and not NVIDIA's driver: take \
                     its folder out of LD_LIBRARY_PATH"
                        .to_owned(),
                ),
                Ok(version) if version < OLDEST.0 => Err(format!(
                    "NVIDIA's driver is for CUDA {}.{}, and the oldest that Outboard works with is \
                     for {}",
                    version / 1000,
                    version % 1000 / 10,
                    OLDEST.1
                )),
                _ => api.cuInit(0).map(|()| api).map_err(|error| error.to_string()),
            }
        }
    }

    /// Whether an event can be recorded behind a whole context, as it can from CUDA 12.5.
    pub(crate) fn has_fence(&self) -> bool {
        self.cuCtxRecordEvent.is_some()
    }

    #[cold]
    fn describe(&self, call: &'static str, code: c_int) -> DriverError {
        let mut text = core::ptr::null();
        if let Some(describe) = self.cuGetErrorString.filter(|_| code != NOT_READY) {
            // SAFETY: it writes one pointer, to a static string or null.
            unsafe { describe(code, &mut text) };
        }
        // SAFETY: as above; the library is never unloaded.
        let text =
            (!text.is_null()).then(|| unsafe { CStr::from_ptr(text) }.to_str().ok()).flatten();
        let failure = match code {
            2 => Failure::OutOfMemory,
            NOT_FOUND => Failure::NotFound,
            801 => Failure::Unsupported,
            // CUDA has shut down, the device was reset, or there was an uncorrectable ECC or NVLink
            // error.
            DEINITIALIZED | CONTEXT_DESTROYED | 214 | 220 => Failure::DeviceLost,
            // The sticky errors: cuda.h says of each that all later work fails in the same way.
            226 | 700 | 702 | 710 | 714..=719 | 721 | 810 | 911 => Failure::DeviceLost,
            _ => Failure::Other,
        };
        DriverError::new(failure, call, text.unwrap_or("unknown error")).with_code(code)
    }
}

/// Calls a function that writes one value through a pointer, and returns the value.
#[inline]
pub(crate) fn out<T: Default>(call: impl FnOnce(*mut T) -> DriverResult<()>) -> DriverResult<T> {
    let mut value = T::default();
    call(&mut value).map(|()| value)
}

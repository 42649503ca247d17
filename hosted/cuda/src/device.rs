//! The driver trait in CUDA's terms.

use crate::api::{Api, INVALID_VALUE, NOT_READY, PEER_ALREADY_ENABLED, out};
use crate::beacon::Beacon;
use crate::context::Context;
use crate::placed::{self, Placed};
use core::ffi::{CStr, c_int, c_void};
use core::fmt;
use core::ptr::{null, null_mut, with_exposed_provenance_mut};
use cudarc::driver::sys::{self, CUfunction_attribute::*, CUmemorytype::*, CUpointer_attribute::*};
use outboard_core::driver::{
    Advice, Arguments, DeviceInfo, Direction, Driver, DriverError, DriverResult, Event, Failure,
    Global, Kernel, Launch, Limit, Locked, MemoryKind, Module, Nameplate, Native, Queue, Rect,
};
use smallvec::SmallVec;

/// Stands for the host where a device is asked for.
const HOST: c_int = -1;
/// Shared memory beyond this must be allowed for each kernel.
const SHARED_BY_DEFAULT: u32 = 48 << 10;
/// A context's flags for yielding or blocking in waits.
const SLEEPING_WAITS: u32 = sys::CUctx_flags::CU_CTX_SCHED_YIELD as u32
    | sys::CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;
/// Visible to every context, and to kernels.
const PORTABLE_AND_MAPPED: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;

pub(crate) struct Gpu {
    info: DeviceInfo,
    context: Context,
    placed: Placed,
    beacon: Beacon,
}

impl Gpu {
    pub(crate) fn new(api: &'static Api, device: c_int, info: DeviceInfo) -> Self {
        Self {
            info,
            context: Context::new(api, device),
            placed: Placed::default(),
            beacon: Beacon::default(),
        }
    }

    /// Frees come when the heap decides. Unless this thread's mode is relaxed, they would spoil any
    /// graph that the program is capturing.
    fn beside_captures(&self, free: impl FnOnce(&Api) -> DriverResult<()>) -> DriverResult<()> {
        let mut mode = sys::CUstreamCaptureMode::CU_STREAM_CAPTURE_MODE_RELAXED as u32;
        // SAFETY: it swaps a valid mode with the thread's.
        let mut swap = |api: &Api| unsafe { api.cuThreadExchangeStreamCaptureMode(&mut mode) };
        self.context.enter(|api| {
            swap(api)?;
            free(api).and(swap(api))
        })
    }

    /// # Safety
    ///
    /// The kernel is loaded, and its context is current.
    #[inline]
    unsafe fn allow_shared(&self, api: &Api, kernel: &Kernel, bytes: u32) -> DriverResult<()> {
        if bytes + kernel.static_shared_bytes <= SHARED_BY_DEFAULT {
            return Ok(());
        }
        // Always the most, so that threads launching with different sizes do not race.
        let most = (self.info.max_shared_bytes - kernel.static_shared_bytes) as c_int;
        let attribute = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
        // SAFETY: the caller's promise.
        unsafe { api.cuFuncSetAttribute(raw(kernel.handle), attribute, most) }
    }
}

fn raw<T>(handle: u64) -> *mut T {
    with_exposed_provenance_mut(handle as usize)
}

fn handle<T>(raw: *mut T) -> u64 {
    raw.expose_provenance() as u64
}

fn is_done(queried: DriverResult<()>) -> DriverResult<bool> {
    match queried {
        Err(error) if error.code == NOT_READY => Ok(false),
        other => other.map(|()| true),
    }
}

// SAFETY: CUDA gives the guarantees that the trait asks for. Each method makes its calls in the
// device's context, with room for their answers and the handles and memory that its caller vouches for.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the one reason is given above")]
unsafe impl Driver for Gpu {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self) -> DriverResult<()> {
        self.context.open()?;
        let spins = self.context.enter(|api| unsafe {
            let concurrent = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
            let concurrent =
                out(|value| api.cuDeviceGetAttribute(value, concurrent, self.context.device))?;
            Ok(concurrent != 0 && out(|flags| api.cuCtxGetFlags(flags))? & SLEEPING_WAITS == 0)
        });
        // Otherwise only the driver's wait hands managed memory back, or the program wants no spinning.
        if spins != Ok(true) {
            self.beacon.forbid();
        }
        Ok(())
    }

    unsafe fn close(&self) -> DriverResult<()> {
        let freed = self.context.enter(|api| unsafe { self.beacon.close(api) });
        self.context.close().and(freed)
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let (size, everywhere) =
            (size as usize, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        self.context.enter(|api| {
            out(|address| match kind {
                MemoryKind::Device => unsafe { api.cuMemAlloc(address, size) },
                MemoryKind::Host => unsafe {
                    api.cuMemHostAlloc(address, size, PORTABLE_AND_MAPPED)
                },
                MemoryKind::Shared => unsafe { api.cuMemAllocManaged(address, size, everywhere) },
                _ => Err(DriverError::unsupported("allocate")),
            })
        })
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        self.beside_captures(|api| match kind {
            MemoryKind::Host => unsafe { api.cuMemFreeHost(address) },
            _ => match self.placed.forget(address) {
                Some(size) => unsafe { api.cuMemUnmap(address, size) },
                None => unsafe { api.cuMemFree(address) },
            },
        })
    }

    /// `cuMemFree` stops every thread's calls until all kernels have ended. A free in a stream of
    /// its own does not, and takes effect when that stream is waited for.
    unsafe fn free_idle(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        let Some(queue) = (kind == MemoryKind::Device).then(|| self.create_queue().ok()).flatten()
        else {
            return unsafe { self.free(kind, address) };
        };
        let freed = self.beside_captures(|api| unsafe {
            api.cuMemFreeAsync(address, raw(queue.0))?;
            api.cuStreamSynchronize(raw(queue.0))
        });
        let destroyed = unsafe { self.destroy_queue(queue) };
        match freed {
            Err(error) if error.failure == Failure::Unsupported => unsafe {
                self.free(kind, address)
            },
            freed => freed.and(destroyed),
        }
    }

    fn reserve(&self, address: u64, len: u64) -> DriverResult<()> {
        self.context.enter(|api| placed::reserve(api, address, len as usize))
    }

    unsafe fn allocate_at(&self, kind: MemoryKind, address: u64, size: u64) -> DriverResult<()> {
        self.context.enter(|api| unsafe {
            self.placed.allocate(api, self.context.device, kind, address, size as usize)
        })
    }

    fn allocation_at(&self, address: u64) -> Option<Global> {
        let mut len = 0;
        let start = self.context.enter(|api| {
            out(|start| unsafe { api.cuMemGetAddressRange(start, &mut len, address) })
        });
        Some(Global { address: start.ok()?, len: len as u64 })
    }

    fn free_memory(&self) -> Option<u64> {
        self.context
            .enter(|api| out(|free| unsafe { api.cuMemGetInfo(free, &mut 0) }))
            .ok()
            .map(|free| free as u64)
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        let unordered = sys::CUstream_flags::CU_STREAM_NON_BLOCKING as u32;
        self.context
            .enter(|api| out(|stream| unsafe { api.cuStreamCreate(stream, unordered) }))
            .map(|stream| Queue(handle(stream)))
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuStreamDestroy(raw(queue.0)) })
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        is_done(self.context.enter(|api| unsafe { api.cuStreamQuery(raw(queue.0)) }))
    }

    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        self.context.enter(|api| unsafe { self.beacon.wait(api, raw(queue.0)) })
    }

    unsafe fn copy(
        &self,
        queue: Queue,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        let (len, stream) = (len as usize, raw(queue.0));
        self.context.enter(|api| match direction {
            Direction::ToDevice => unsafe { api.cuMemcpyHtoDAsync(to, from, len, stream) },
            Direction::ToHost => unsafe { api.cuMemcpyDtoHAsync(to, from, len, stream) },
            Direction::OnDevice => unsafe { api.cuMemcpyAsync(to, from, len, stream) },
        })
    }

    unsafe fn copy_rect(
        &self,
        queue: Queue,
        direction: Direction,
        rect: &Rect,
    ) -> DriverResult<()> {
        let kind =
            |on_host| if direction == on_host { CU_MEMORYTYPE_HOST } else { CU_MEMORYTYPE_UNIFIED };
        let copy = sys::CUDA_MEMCPY3D {
            srcXInBytes: 0,
            srcY: 0,
            srcZ: 0,
            srcLOD: 0,
            srcMemoryType: kind(Direction::ToDevice),
            srcHost: raw(rect.from.address),
            srcDevice: rect.from.address,
            srcArray: null_mut(),
            reserved0: null_mut(),
            srcPitch: rect.from.row_pitch as usize,
            srcHeight: (rect.from.slice_pitch / rect.from.row_pitch) as usize,
            dstXInBytes: 0,
            dstY: 0,
            dstZ: 0,
            dstLOD: 0,
            dstMemoryType: kind(Direction::ToHost),
            dstHost: raw(rect.to.address),
            dstDevice: rect.to.address,
            dstArray: null_mut(),
            reserved1: null_mut(),
            dstPitch: rect.to.row_pitch as usize,
            dstHeight: (rect.to.slice_pitch / rect.to.row_pitch) as usize,
            WidthInBytes: rect.width as usize,
            Height: rect.height as usize,
            Depth: rect.depth as usize,
        };
        self.context.enter(|api| unsafe { api.cuMemcpy3DAsync(&copy, raw(queue.0)) })
    }

    unsafe fn fill(
        &self,
        queue: Queue,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> DriverResult<()> {
        let (count, stream) = (len as usize / pattern.len(), raw(queue.0));
        self.context.enter(|api| match *pattern {
            [a, b, c, d] => unsafe {
                api.cuMemsetD32Async(address, u32::from_ne_bytes([a, b, c, d]), count, stream)
            },
            [a, b] => unsafe {
                api.cuMemsetD16Async(address, u16::from_ne_bytes([a, b]), count, stream)
            },
            _ => unsafe { api.cuMemsetD8Async(address, pattern[0], count, stream) },
        })
    }

    unsafe fn reach_peer(&self, peer: Native) -> DriverResult<bool> {
        if peer.context == handle(self.context.handle()) {
            return Ok(true);
        }
        self.context.enter(|api| {
            if out(|can| unsafe {
                api.cuDeviceCanAccessPeer(can, self.context.device, peer.device as c_int)
            })? == 0
            {
                return Ok(false);
            }
            match unsafe { api.cuCtxEnablePeerAccess(raw(peer.context), 0) } {
                Err(error) if error.failure == Failure::DeviceLost => Err(error),
                // A device can have only so many peers; beyond them, copies go through the host.
                Err(error) => Ok(error.code == PEER_ALREADY_ENABLED),
                Ok(()) => Ok(true),
            }
        })
    }

    fn create_event(&self, timed: bool) -> DriverResult<Event> {
        let flags = if timed { 0 } else { sys::CUevent_flags::CU_EVENT_DISABLE_TIMING as u32 };
        self.context
            .enter(|api| out(|event| unsafe { api.cuEventCreate(event, flags) }))
            .map(|event| Event(handle(event)))
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuEventDestroy(raw(event.0)) })
    }

    unsafe fn record(&self, queue: Queue, event: Event) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuEventRecord(raw(event.0), raw(queue.0)) })
    }

    unsafe fn query_event(&self, event: Event) -> DriverResult<bool> {
        is_done(self.context.enter(|api| unsafe { api.cuEventQuery(raw(event.0)) }))
    }

    unsafe fn wait_event(&self, event: Event) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuEventSynchronize(raw(event.0)) })
    }

    unsafe fn follow(&self, queue: Queue, event: Event) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuStreamWaitEvent(raw(queue.0), raw(event.0), 0) })
    }

    unsafe fn elapsed(&self, start: Event, end: Event) -> DriverResult<u64> {
        let milliseconds = self.context.enter(|api| {
            out(|time| unsafe { api.cuEventElapsedTime(time, raw(start.0), raw(end.0)) })
        })?;
        Ok((f64::from(milliseconds) * 1e6) as u64)
    }

    unsafe fn call_host(
        &self,
        queue: Queue,
        function: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuLaunchHostFunc(raw(queue.0), function, argument) })
    }

    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        self.context.enter(|api| unsafe {
            api.cuMemHostRegister(host, len as usize, PORTABLE_AND_MAPPED)?;
            out(|device| api.cuMemHostGetDevicePointer(device, host, 0))
                .inspect_err(|_| _ = api.cuMemHostUnregister(host))
        })
    }

    unsafe fn unlock_pages(&self, host: u64, _: u64) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuMemHostUnregister(host) })
    }

    fn locked(&self, host: u64) -> Option<Locked> {
        let asked = [
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_HOST_POINTER,
        ];
        let mut answers = [0u64; 4];
        let places = answers.each_mut().map(|answer| core::ptr::from_mut(answer).cast());
        self.context
            .enter(|api| unsafe {
                api.cuPointerGetAttributes(4, asked.as_ptr(), places.as_ptr(), host)
            })
            .ok()?;
        let [start, len, device, on_host] = answers;
        // The range is given by whichever of its two addresses holds the one asked about.
        let offset = [host, device]
            .into_iter()
            .map(|at| at.wrapping_sub(start))
            .find(|&offset| offset < len)?;
        (on_host == host).then(|| Locked {
            host: host - offset,
            len,
            device: device.wrapping_sub(offset),
        })
    }

    unsafe fn prefetch(
        &self,
        queue: Queue,
        direction: Direction,
        address: u64,
        len: u64,
    ) -> DriverResult<()> {
        let to = if direction == Direction::ToHost { HOST } else { self.context.device };
        hint(self.context.enter(|api| unsafe {
            api.cuMemPrefetchAsync(address, len as usize, to, raw(queue.0))
        }))
    }

    unsafe fn advise(&self, address: u64, len: u64, advice: Advice) -> DriverResult<()> {
        use sys::CUmem_advise::{
            CU_MEM_ADVISE_SET_PREFERRED_LOCATION as PREFER, CU_MEM_ADVISE_SET_READ_MOSTLY,
        };
        let (advice, device) = match advice {
            Advice::ReadMostly => (CU_MEM_ADVISE_SET_READ_MOSTLY, self.context.device),
            Advice::PreferDevice => (PREFER, self.context.device),
            Advice::PreferHost => (PREFER, HOST),
            _ => return Ok(()),
        };
        hint(
            self.context
                .enter(|api| unsafe { api.cuMemAdvise(address, len as usize, advice, device) }),
        )
    }

    fn set_limit(&self, limit: Limit, bytes: u64) -> DriverResult<()> {
        let limit = match limit {
            Limit::Stack => sys::CUlimit::CU_LIMIT_STACK_SIZE,
            Limit::Heap => sys::CUlimit::CU_LIMIT_MALLOC_HEAP_SIZE,
            _ => return Ok(()),
        };
        self.context.enter(|api| unsafe { api.cuCtxSetLimit(limit, bytes as usize) })
    }

    unsafe fn load(&self, image: &[u8], log: &mut dyn fmt::Write) -> DriverResult<Module> {
        self.beacon.note_image(image);
        // PTX must end in a zero byte, and an ELF image must be aligned.
        let mut copy = vec![0u64; image.len() / 8 + 1];
        unsafe {
            copy.as_mut_ptr().cast::<u8>().copy_from_nonoverlapping(image.as_ptr(), image.len())
        };
        let mut errors = vec![0u8; 8192];
        let options = [
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER,
            sys::CUjit_option::CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES,
        ];
        let mut values =
            [errors.as_mut_ptr().cast(), core::ptr::without_provenance_mut(errors.len() - 1)];
        let module = self.context.enter(|api| {
            out(|module| unsafe {
                api.cuModuleLoadDataEx(
                    module,
                    copy.as_ptr().cast(),
                    2,
                    options.as_ptr(),
                    values.as_mut_ptr(),
                )
            })
        });
        let _ = log
            .write_str(&CStr::from_bytes_until_nul(&errors).unwrap_or_default().to_string_lossy());
        module.map(|module| Module(handle(module)))
    }

    unsafe fn link(
        &self,
        objects: &[&[u8]],
        optimisation: Option<u8>,
        log: &mut dyn fmt::Write,
        linked: &mut dyn FnMut(&[u8]),
    ) -> DriverResult<()> {
        self.context
            .enter(|api| unsafe { crate::link::link(api, objects, optimisation, log, linked) })
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuModuleUnload(raw(module.0)) })
    }

    unsafe fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        self.context.enter(|api| unsafe {
            let function =
                out(|function| api.cuModuleGetFunction(function, raw(module.0), name.as_ptr()))?;
            let get = |attribute| {
                out(|value| api.cuFuncGetAttribute(value, attribute, function))
                    .map(|value| value as u32)
            };
            let beyond = (0..).find_map(|index| {
                Some((index as u32, api.cuFuncGetParamInfo(function, index, &mut 0, &mut 0).err()?))
            });
            let parameters =
                beyond.filter(|(_, error)| error.failure == Failure::Other).map(|(count, _)| count);
            Ok(Kernel::new(handle(function), get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?)
                .with_static_shared_bytes(get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?)
                .with_parameters(parameters))
        })
    }

    unsafe fn global(&self, module: Module, name: &CStr) -> DriverResult<Global> {
        let mut len = 0;
        let address = self.context.enter(|api| {
            out(|address| unsafe {
                api.cuModuleGetGlobal(address, &mut len, raw(module.0), name.as_ptr())
            })
        });
        match address {
            // What the driver says of a kernel's name.
            Err(error) if error.code == INVALID_VALUE => Err(error.with_failure(Failure::NotFound)),
            _ => Ok(Global { address: address?, len: len as u64 }),
        }
    }

    unsafe fn occupancy(
        &self,
        kernel: &Kernel,
        threads: u32,
        shared_bytes: u32,
    ) -> DriverResult<u32> {
        let (function, threads, shared) =
            (raw(kernel.handle), threads as c_int, shared_bytes as usize);
        let blocks = self.context.enter(|api| {
            out(|blocks| unsafe {
                self.allow_shared(api, kernel, shared_bytes)?;
                api.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function, threads, shared)
            })
        });
        blocks.map(|blocks| blocks as u32)
    }

    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        let &Launch { kernel, grid: [gx, gy, gz], block: [bx, by, bz], shared_bytes, .. } = launch;
        let start = |parameters, extra| {
            self.context.enter(|api| unsafe {
                self.allow_shared(api, &kernel, shared_bytes)?;
                api.cuLaunchKernel(
                    raw(kernel.handle),
                    gx,
                    gy,
                    gz,
                    bx,
                    by,
                    bz,
                    shared_bytes,
                    raw(queue.0),
                    parameters,
                    extra,
                )
            })
        };
        match launch.arguments {
            Arguments::Words(words) => {
                let parameters: SmallVec<[*const c_void; 128]> =
                    words.iter().map(|word| core::ptr::from_ref(word).cast()).collect();
                start(parameters.as_ptr(), null())
            }
            Arguments::Packed(_) if kernel.parameters == Some(0) => start(null(), null()),
            Arguments::Packed([]) if kernel.parameters.is_none() => start(null(), null()),
            Arguments::Packed(bytes) => {
                // A C structure may end in padding, and the driver wants no byte beyond the last parameter.
                let (mut offset, mut size) = (bytes.len(), 0);
                if let Some(last) = kernel.parameters.and_then(|count| count.checked_sub(1)) {
                    let function = raw(kernel.handle);
                    self.context.enter(|api| unsafe {
                        api.cuFuncGetParamInfo(function, last as usize, &mut offset, &mut size)
                    })?;
                }
                let len = offset + size;
                if bytes.len() < len {
                    let text = "the arguments have fewer bytes than the kernel's parameters";
                    return Err(DriverError::new(Failure::Other, "cuLaunchKernel", text));
                }
                let key = |key: u32| core::ptr::without_provenance(key as usize);
                let (buffer, size) = (
                    key(sys::CU_LAUNCH_PARAM_BUFFER_POINTER_AS_INT),
                    key(sys::CU_LAUNCH_PARAM_BUFFER_SIZE_AS_INT),
                );
                start(
                    null(),
                    [buffer, bytes.as_ptr().cast(), size, (&raw const len).cast(), null()].as_ptr(),
                )
            }
            _ => Err(DriverError::unsupported("launch")),
        }
    }

    fn default_queue(&self) -> DriverResult<Queue> {
        Ok(Queue(0))
    }

    fn create_ordered_queue(&self) -> DriverResult<Queue> {
        let blocking = sys::CUstream_flags::CU_STREAM_DEFAULT as u32;
        self.context
            .enter(|api| out(|stream| unsafe { api.cuStreamCreate(stream, blocking) }))
            .map(|stream| Queue(handle(stream)))
    }

    fn attach_thread(&self) -> DriverResult<()> {
        self.context.attach()
    }

    fn nameplate(&self) -> Nameplate {
        use sys::CUdevice_attribute::{
            CU_DEVICE_ATTRIBUTE_CLOCK_RATE, CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE,
        };
        let Context { api, device, .. } = self.context;
        let megahertz = |clock| {
            out(|kilohertz| unsafe { api.cuDeviceGetAttribute(kilohertz, clock, device) })
                .map_or(0, |kilohertz| kilohertz as u32 / 1000)
        };
        let mut plate = Nameplate::default();
        plate.driver_version =
            out(|version| unsafe { api.cuDriverGetVersion(version) }).map_or(0, |it| it as u32);
        plate.clock_mhz = megahertz(CU_DEVICE_ATTRIBUTE_CLOCK_RATE);
        plate.memory_clock_mhz = megahertz(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE);
        plate
    }

    fn in_callback(&self) -> bool {
        self.context.is_forbidden()
    }

    unsafe fn native_queue(&self, queue: Queue) -> u64 {
        // Whoever gets it may launch kernels that print.
        self.beacon.forbid();
        queue.0
    }

    fn native(&self) -> Native {
        Native::new(0, self.context.device as u64, handle(self.context.handle()))
    }
}

/// A device that cannot migrate memory on demand refuses hints, which changes no result.
fn hint(result: DriverResult<()>) -> DriverResult<()> {
    result.or_else(|error| if error.failure == Failure::DeviceLost { Err(error) } else { Ok(()) })
}

//! The `Driver` trait for one GPU.
//!
//! Methods of one or two CUDA calls are here. Longer ones are in `memory` (allocations and
//! pinning), `copies` (3D copies, fills and peers), `code` (modules and launches) and `graphs`.

mod code;
mod copies;
mod graphs;
mod memory;

use crate::api::{Api, NOT_READY, out};
use crate::compiler;
use crate::completion_flag::CompletionFlag;
use crate::contents::Contents;
use crate::context::Context;
use crate::fixed_address::{self, FixedAllocations};
use crate::sentinel::Sentinel;
use core::ffi::{CStr, c_int, c_void};
use core::fmt;
use core::ops::Range;
use core::ptr::with_exposed_provenance_mut;
use cudarc::driver::sys;
use outboard_core::driver::{
    Advice, Command, DeviceInfo, Direction, Driver, DriverResult, Event, Failure, Global, Graph,
    Kernel, Launch, Limit, Locked, MemoryKind, Module, Nameplate, Native, Queue, Rect,
};
use parking_lot::Mutex;
use std::collections::HashMap;

/// A context's flags for yielding or blocking in waits.
const SLEEPING_WAITS: u32 = sys::CUctx_flags::CU_CTX_SCHED_YIELD as u32
    | sys::CUctx_flags::CU_CTX_SCHED_BLOCKING_SYNC as u32;

pub(crate) struct Gpu {
    info: DeviceInfo,
    context: Context,
    fixed: FixedAllocations,
    flag: CompletionFlag,
    sentinel: Sentinel,
    /// By the module's handle.
    contents: Mutex<HashMap<u64, Contents>>,
}

impl Gpu {
    pub(crate) fn new(api: &'static Api, device: c_int, info: DeviceInfo) -> Self {
        Self {
            info,
            context: Context::new(api, device),
            fixed: FixedAllocations::default(),
            flag: CompletionFlag::default(),
            sentinel: Sentinel::default(),
            contents: Mutex::default(),
        }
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
        compiler::using("cuDevicePrimaryCtxRetain", || self.context.open())?;
        let allocated = self.context.enter_capture_safe(|api| self.sentinel.open(api));
        allocated.inspect_err(|_| _ = self.context.close())?;
        let spins = self.context.enter(|api| unsafe {
            let concurrent = sys::CUdevice_attribute::CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS;
            let concurrent =
                out(|value| api.cuDeviceGetAttribute(value, concurrent, self.context.device))?;
            Ok(concurrent != 0 && out(|flags| api.cuCtxGetFlags(flags))? & SLEEPING_WAITS == 0)
        });
        // The completion flag is unusable in two cases. Without concurrent managed access, only the
        // driver's wait hands managed memory back to the host. And a program that asked for
        // yielding or blocking waits wants no spinning.
        if spins != Ok(true) {
            self.flag.disable();
        }
        Ok(())
    }

    unsafe fn close(&self) -> DriverResult<()> {
        let freed = self.context.enter_capture_safe(|api| {
            self.sentinel.close(api).and_then(|()| unsafe { self.flag.close(api) })
        });
        self.context.close().and(freed)
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        self.allocate_memory(kind, size)
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        unsafe { self.release(kind, address) }
    }

    unsafe fn free_idle(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        unsafe { self.free_in_own_stream(kind, address) }
    }

    fn reserve(&self, address: u64, len: u64) -> DriverResult<()> {
        self.context.enter(|api| fixed_address::reserve(api, address, len as usize))
    }

    unsafe fn allocate_at(&self, kind: MemoryKind, address: u64, size: u64) -> DriverResult<()> {
        self.context.enter(|api| unsafe {
            self.fixed.allocate(api, self.context.device, kind, address, size as usize)
        })
    }

    fn allocation_at(&self, address: u64) -> Option<Global> {
        // This question fails for an unknown address, which is slow, and which compute-sanitizer reports.
        self.range_attributes(address).filter(|&[_, len, ..]| len != 0)?;
        let mut len = 0;
        let start = self.context.enter(|api| {
            out(|start| unsafe { api.cuMemGetAddressRange(start, &mut len, address) })
        });
        Some(Global { address: start.ok()?, len: len as u64 })
    }

    fn free_memory(&self) -> Option<u64> {
        self.context
            .enter_capture_safe(|api| out(|free| unsafe { api.cuMemGetInfo(free, &mut 0) }))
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
        self.context.enter(|api| unsafe { self.flag.wait(api, raw(queue.0)) })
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
        unsafe { self.copy_3d(queue, direction, rect) }
    }

    unsafe fn fill(
        &self,
        queue: Queue,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> DriverResult<()> {
        unsafe { self.set_memory(queue, address, pattern, len) }
    }

    unsafe fn reach_peer(&self, peer: Native) -> DriverResult<bool> {
        unsafe { self.enable_peer(peer) }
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

    unsafe fn fence(&self, event: Event) -> DriverResult<()> {
        let context = self.context.handle();
        self.context.enter(|api| {
            // After a reset the event is gone, and the driver would crash on it.
            self.sentinel.check(api)?;
            unsafe { api.cuCtxRecordEvent(context, raw(event.0)) }
        })
    }

    fn wait_idle(&self, spare_captures: bool) -> DriverResult<()> {
        match spare_captures {
            true => self.context.enter_capture_safe(|api| self.sentinel.wait_idle(api)),
            false => self.context.enter(|api| unsafe { api.cuCtxSynchronize() }),
        }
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
        unsafe { self.register(host, len) }
    }

    unsafe fn unlock_pages(&self, host: u64, _: u64) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuMemHostUnregister(host) })
    }

    fn locked(&self, host: u64) -> Option<Locked> {
        self.registered_range(host)
    }

    unsafe fn prefetch(
        &self,
        queue: Queue,
        direction: Direction,
        address: u64,
        len: u64,
    ) -> DriverResult<()> {
        unsafe { self.migrate(queue, direction, address, len) }
    }

    unsafe fn advise(&self, address: u64, len: u64, advice: Advice) -> DriverResult<()> {
        unsafe { self.give_advice(address, len, advice) }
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
        unsafe { self.load_module(image, log) }
    }

    unsafe fn link(
        &self,
        objects: &[&[u8]],
        optimisation: Option<u8>,
        log: &mut dyn fmt::Write,
        linked: &mut dyn FnMut(&[u8]),
    ) -> DriverResult<()> {
        let link =
            |api: &Api| unsafe { crate::link::link(api, objects, optimisation, log, linked) };
        compiler::using("cuLinkCreate", || self.context.enter(link))
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        self.contents.lock().remove(&module.0);
        self.context.enter(|api| unsafe { api.cuModuleUnload(raw(module.0)) })
    }

    unsafe fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        unsafe { self.find_kernel(module, name) }
    }

    unsafe fn global(&self, module: Module, name: &CStr) -> DriverResult<Global> {
        unsafe { self.find_global(module, name) }
    }

    unsafe fn occupancy(
        &self,
        kernel: &Kernel,
        threads: u32,
        shared_bytes: u32,
    ) -> DriverResult<u32> {
        unsafe { self.resident_blocks(kernel, threads, shared_bytes) }
    }

    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        unsafe { self.launch_kernel(queue, launch) }
    }

    unsafe fn parameter(&self, kernel: &Kernel, index: u32) -> Option<Range<u32>> {
        unsafe { self.find_parameter(kernel, index) }
    }

    unsafe fn create_graph(&self, commands: &[Command<'_>]) -> DriverResult<Graph> {
        unsafe { self.build_graph(commands) }
    }

    unsafe fn launch_graph(&self, queue: Queue, graph: Graph) -> DriverResult<()> {
        self.context.enter(|api| unsafe { api.cuGraphLaunch(raw(graph.0), raw(queue.0)) })
    }

    unsafe fn destroy_graph(&self, graph: Graph) -> DriverResult<()> {
        self.context.enter_capture_safe(|api| unsafe { api.cuGraphExecDestroy(raw(graph.0)) })
    }

    fn default_queue(&self) -> DriverResult<Queue> {
        Ok(Queue(0))
    }

    unsafe fn identify(&self, queue: Queue) -> DriverResult<outboard_core::driver::ForeignQueue> {
        use outboard_core::driver::ForeignQueue;
        // Both 0 and `CU_STREAM_LEGACY` name the legacy stream, which cannot capture.
        if queue.0 <= 1 {
            return Ok(ForeignQueue::Running(u64::MAX));
        }
        self.context.enter(|api| unsafe {
            if out(|status| api.cuStreamIsCapturing(raw(queue.0), status))? != 0 {
                return Ok(ForeignQueue::Capturing);
            }
            match out(|id| api.cuStreamGetId(raw(queue.0), id)) {
                Err(error) if error.failure == Failure::Unsupported => Ok(ForeignQueue::Unknown),
                id => id.map(ForeignQueue::Running),
            }
        })
    }

    fn create_ordered_queue(&self) -> DriverResult<Queue> {
        let blocking = sys::CUstream_flags::CU_STREAM_DEFAULT as u32;
        self.context
            .enter(|api| out(|stream| unsafe { api.cuStreamCreate(stream, blocking) }))
            .map(|stream| Queue(handle(stream)))
    }

    unsafe fn write_word(&self, queue: Queue, address: u64, value: u32) -> DriverResult<()> {
        // With flags of 0 a memory barrier precedes the write. Older drivers have it turned off.
        match self
            .context
            .enter(|api| unsafe { api.cuStreamWriteValue32(raw(queue.0), address, value, 0) })
        {
            Err(error) if error.failure == Failure::Unsupported => unsafe {
                self.set_memory(queue, address, &value.to_ne_bytes(), 4)
            },
            written => written,
        }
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
        self.context.is_in_callback()
    }

    unsafe fn native_queue(&self, queue: Queue) -> u64 {
        // Whoever gets the raw stream may launch kernels that print.
        self.flag.disable();
        queue.0
    }

    fn native(&self) -> Native {
        Native::new(0, self.context.device as u64, handle(self.context.handle()))
    }
}

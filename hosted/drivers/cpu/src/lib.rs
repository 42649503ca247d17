//! The host CPU as a device, with memory apart from the program's and queues that run on their own.
//!
//! An image is a shared object for this machine, and a kernel is one call of a C function whose
//! parameters are all words. Packed arguments do not say where each parameter lies, so a kernel
//! that is launched with them takes one parameter: a pointer to a copy of them.
//!
//! This crate is a part of `outboard`, which is the one to depend on. Its own interface is no promise,
//! and may change in any release.

mod call;
mod memory;
mod module;
mod queue;
mod workers;

use core::ffi::{CStr, c_void};
use core::fmt;
use memory::Memory;
use outboard_backend::{Backend, Discovered, Facts, Options, machine};
use outboard_core::driver::{
    Arguments, Capabilities, DeviceInfo, Direction, Driver, DriverError, DriverResult, Event,
    Failure, Global, Kernel, Launch, Locked, MemoryKind, Module, Nameplate, Native, Queue, Rect,
};
use queue::{Job, Lane, Marker};
use std::sync::Arc;

/// The back end of the host's own processor.
pub struct Cpu;

impl Backend for Cpu {
    fn facts(&self) -> &'static Facts {
        &Facts {
            name: "cpu",
            vendor: "Outboard",
            machine: Some(machine::HOST),
            runs_on_host: true,
            works_inside_loader: true,
            has_peers: true,
            shares_events: true,
            can_replay: true,
            ..Facts::PLAIN
        }
    }

    fn discover(&self, options: &Options) -> Result<Vec<Discovered>, String> {
        discover(options)
    }
}

/// The CPU devices, or why there are none.
pub fn discover(options: &Options) -> Result<Vec<Discovered>, String> {
    if options.cpu_devices == 0 {
        return Err("it is set to have no devices".to_owned());
    }
    let mut info = DeviceInfo::MINIMAL;
    info.host_cache = outboard_core::driver::HostCache::Coherent;
    info.capabilities = Capabilities::HOST_MEMORY
        | Capabilities::SHARED_MEMORY
        | Capabilities::EVENTS
        | Capabilities::RECT_COPY
        | Capabilities::FILL
        | Capabilities::PINNING
        | Capabilities::CALLBACKS
        | Capabilities::PAGEABLE_ACCESS;
    info.capabilities.set(Capabilities::FAST_PAGEABLE_COPY, !options.cpu_staging);
    info.memory = options.cpu_memory.unwrap_or_else(memory::physical);
    let page = memory::page_size();
    (info.alignment, info.page_size, info.shared_page_size, info.lock_size) =
        (page, page, page, page);
    let device = |index| Discovered {
        name: "Host CPU".to_owned(),
        architecture: std::env::consts::ARCH.to_owned(),
        uid: format!("CPU-{index}"),
        driver: Box::new(CpuDevice { memory: Memory::new(info.memory), info: info.clone(), index }),
    };
    Ok((0..options.cpu_devices).map(device).collect())
}

/// The kernel that calls `function`, an `extern "C"` function of `parameters` words.
pub fn kernel(function: *const (), parameters: Option<u32>) -> Kernel {
    Kernel::new(function.expose_provenance() as u64, 1).with_parameters(parameters)
}

/// The highest clock, or the present one where there is no frequency scaling, as in a virtual machine.
fn clock_mhz() -> Option<u32> {
    let read = |path| std::fs::read_to_string(path).ok();
    if let Some(kilohertz) = read("/sys/devices/system/cpu/cpu0/cpufreq/cpuinfo_max_freq") {
        return Some(kilohertz.trim().parse::<u32>().ok()? / 1000);
    }
    let facts = read("/proc/cpuinfo")?;
    let line = facts.lines().find(|line| line.starts_with("cpu MHz"))?;
    line.split([':', '.']).nth(1)?.trim().parse().ok()
}

struct CpuDevice {
    info: DeviceInfo,
    index: u32,
    memory: Memory,
}

fn into_handle<T>(value: T) -> u64 {
    Box::into_raw(Box::new(value)).expose_provenance() as u64
}

/// # Safety
///
/// `handle` is from `into_handle::<T>` and has not been dropped.
unsafe fn borrow<'a, T>(handle: u64) -> &'a T {
    // SAFETY: the caller's promise.
    unsafe { &*core::ptr::with_exposed_provenance(handle as usize) }
}

/// # Safety
///
/// As for [`borrow`], and the handle is not used again.
unsafe fn take<T>(handle: u64) -> T {
    // SAFETY: the caller's promise.
    *unsafe { Box::from_raw(core::ptr::with_exposed_provenance_mut(handle as usize)) }
}

/// # Safety
///
/// The queue is one of ours, and is not destroyed.
unsafe fn lane<'a>(queue: Queue) -> &'a Arc<Lane> {
    // SAFETY: the caller's promise.
    unsafe { borrow(queue.0) }
}

/// # Safety
///
/// The event is one of ours, and is not destroyed.
unsafe fn marker<'a>(event: Event) -> &'a Marker {
    // SAFETY: the caller's promise.
    unsafe { borrow(event.0) }
}

/// # Safety
///
/// As for [`lane`] and [`Lane::push`].
unsafe fn push(queue: Queue, job: Job) -> DriverResult<()> {
    // SAFETY: the caller's promise.
    unsafe { lane(queue).push(job) };
    Ok(())
}

// SAFETY: allocations are distinct anonymous mappings, and a lane counts a job as completed only
// after it has returned. Each method passes on its caller's promises about handles and memory.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the one reason is given above")]
unsafe impl Driver for CpuDevice {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        unsafe { self.memory.allocate(kind, size, None) }
    }

    fn reserve(&self, address: u64, len: u64) -> DriverResult<()> {
        memory::reserve(address, len)
    }

    unsafe fn allocate_at(&self, kind: MemoryKind, address: u64, size: u64) -> DriverResult<()> {
        unsafe { self.memory.allocate(kind, size, Some(address)) }.map(drop)
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        unsafe { self.memory.free(address) }
    }

    fn free_memory(&self) -> Option<u64> {
        Some(self.memory.left())
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        Ok(Queue(into_handle(Arc::new(Lane::default()))))
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        drop(unsafe { take::<Arc<Lane>>(queue.0) });
        Ok(())
    }

    unsafe fn copy(
        &self,
        queue: Queue,
        _: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        unsafe { push(queue, Job::Copy { to, from, len }) }
    }

    unsafe fn copy_rect(&self, queue: Queue, _: Direction, rect: &Rect) -> DriverResult<()> {
        unsafe { push(queue, Job::Rect(*rect)) }
    }

    unsafe fn write_word(&self, queue: Queue, address: u64, value: u32) -> DriverResult<()> {
        // SAFETY: the caller's promise, and a fill works on this device's host memory too.
        unsafe { self.fill(queue, address, &value.to_ne_bytes(), 4) }
    }

    unsafe fn fill(
        &self,
        queue: Queue,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> DriverResult<()> {
        let word = core::array::from_fn(|at| pattern[at % pattern.len()]);
        unsafe { push(queue, Job::Fill { address, word, len }) }
    }

    unsafe fn call_host(
        &self,
        queue: Queue,
        function: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) -> DriverResult<()> {
        unsafe {
            lane(queue).push_call(function as usize, &[argument.expose_provenance() as u64], false)
        };
        Ok(())
    }

    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        let function = launch.kernel.handle as usize;
        match launch.arguments {
            Arguments::Words(words) => unsafe {
                lane(queue).push_call(function, words, launch.kernel.takes_pointers)
            },
            Arguments::Packed(bytes) => unsafe { lane(queue).push(Job::packed(function, bytes)) },
            _ => return Err(DriverError::unsupported("launch")),
        }
        Ok(())
    }

    unsafe fn flush(&self, queue: Queue) -> DriverResult<()> {
        unsafe { self.query(queue) }.map(drop)
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        Ok(unsafe { lane(queue) }.start(None))
    }

    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        unsafe { lane(queue) }.finish(None);
        Ok(())
    }

    unsafe fn reach_peer(&self, _: Native) -> DriverResult<bool> {
        Ok(true)
    }

    fn create_event(&self, timed: bool) -> DriverResult<Event> {
        Ok(Event(into_handle(Marker::new(timed))))
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        drop(unsafe { take::<Marker>(event.0) });
        Ok(())
    }

    unsafe fn record(&self, queue: Queue, event: Event) -> DriverResult<()> {
        unsafe { marker(event).record(lane(queue)) };
        Ok(())
    }

    unsafe fn query_event(&self, event: Event) -> DriverResult<bool> {
        Ok(unsafe { marker(event) }.point().is_none_or(|(lane, job)| lane.start(Some(job))))
    }

    unsafe fn wait_event(&self, event: Event) -> DriverResult<()> {
        if let Some((lane, job)) = unsafe { marker(event) }.point() {
            lane.finish(Some(job));
        }
        Ok(())
    }

    unsafe fn follow(&self, queue: Queue, event: Event) -> DriverResult<()> {
        unsafe {
            marker(event)
                .point()
                .map_or(Ok(()), |(other, job)| push(queue, Job::Follow(other, job)))
        }
    }

    unsafe fn elapsed(&self, start: Event, end: Event) -> DriverResult<u64> {
        let times = unsafe { marker(start).time().zip(marker(end).time()) };
        let untimed = DriverError::new(Failure::Other, "elapsed", "an event has no time");
        times.map(|(start, end)| end.duration_since(start).as_nanos() as u64).ok_or(untimed)
    }

    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        self.memory.lock(host, len).map(|()| host)
    }

    unsafe fn unlock_pages(&self, host: u64, _: u64) -> DriverResult<()> {
        self.memory.unlock(host);
        Ok(())
    }

    fn locked(&self, host: u64) -> Option<Locked> {
        self.memory.locked(host)
    }

    unsafe fn load(&self, image: &[u8], log: &mut dyn fmt::Write) -> DriverResult<Module> {
        unsafe { module::Library::load(image, log) }.map(|library| Module(into_handle(library)))
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        unsafe { take::<module::Library>(module.0).unload() };
        Ok(())
    }

    unsafe fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        let symbol = unsafe { borrow::<module::Library>(module.0) }.symbol(name, true)?;
        Ok(kernel(core::ptr::with_exposed_provenance(symbol.address as usize), None))
    }

    unsafe fn global(&self, module: Module, name: &CStr) -> DriverResult<Global> {
        unsafe { borrow::<module::Library>(module.0) }.symbol(name, false)
    }

    fn nameplate(&self) -> Nameplate {
        let mut plate = Nameplate::default();
        plate.clock_mhz = clock_mhz().unwrap_or(0);
        plate
    }

    fn native(&self) -> Native {
        Native::new(0, self.index.into(), 0)
    }
}

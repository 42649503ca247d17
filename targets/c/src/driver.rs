//! A driver written in C.

use crate::status::*;
use crate::table::*;
use core::ffi::{CStr, c_void};
use core::fmt;
use outboard_core::driver::*;

pub(crate) struct Foreign {
    pub(crate) table: OutboardDriver,
    info: DeviceInfo,
}

// SAFETY: the contract lets any thread call a driver.
unsafe impl Send for Foreign {}
// SAFETY: as above.
unsafe impl Sync for Foreign {}

impl Foreign {
    pub(crate) fn new(table: &OutboardDriver) -> Result<Self, Failed> {
        if !table.is_complete() {
            return Err(BAD_ARGUMENT);
        }
        if !table.alignment.is_power_of_two() || !table.page_size.is_power_of_two() {
            return Err(Failed(OUTBOARD_BAD_ALIGNMENT));
        }
        let info = table.info();
        if info.host_cache == HostCache::Unknown {
            return Err(Failed(OUTBOARD_UNKNOWN_CACHE));
        }
        if info.dma_fault().is_some() {
            return Err(Failed(OUTBOARD_BAD_ALIGNMENT));
        }
        Ok(Self { table: *table, info })
    }

    pub(crate) fn context(&self) -> *mut c_void {
        self.table.context
    }

    pub(crate) fn relax(&self) {
        self.table.relax();
    }
}

fn outcome(call: &'static str, code: OutboardStatus) -> DriverResult<()> {
    let failure = match code {
        OUTBOARD_OK => return Ok(()),
        OUTBOARD_OUT_OF_MEMORY => Failure::OutOfMemory,
        OUTBOARD_DEVICE_LOST => Failure::DeviceLost,
        OUTBOARD_UNSUPPORTED => Failure::Unsupported,
        OUTBOARD_NOT_FOUND => Failure::NotFound,
        _ => Failure::Other,
    };
    Err(DriverError::new(failure, call, "the driver failed").with_code(code))
}

/// Calls a function of the table. One that is null is unsupported.
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr),*)) => {
        $driver.table.$name.map_or(Err(DriverError::unsupported(stringify!($name))), |function| {
            // SAFETY: the table's author keeps the contract, and the core its side of it.
            outcome(stringify!($name), unsafe { function($driver.table.context, $($argument),*) })
        })
    };
}

/// The value that `fill` writes through its pointer.
fn output<T: Default>(fill: impl FnOnce(&mut T) -> DriverResult<()>) -> DriverResult<T> {
    let mut value = T::default();
    fill(&mut value).map(|()| value)
}

const _: () = assert!(
    MemoryKind::Device as u32 == OUTBOARD_DEVICE
        && MemoryKind::Host as u32 == OUTBOARD_HOST
        && MemoryKind::Shared as u32 == OUTBOARD_SHARED
        && Direction::OnDevice as u32 == OUTBOARD_ON_DEVICE
        && Direction::ToDevice as u32 == OUTBOARD_TO_DEVICE
        && Direction::ToHost as u32 == OUTBOARD_TO_HOST
);

// SAFETY: whoever passes the table to `outboard_init` vouches for it.
unsafe impl Driver for Foreign {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self) -> DriverResult<()> {
        self.table.open.map_or(Ok(()), |_| call!(self.open()))
    }

    unsafe fn close(&self) -> DriverResult<()> {
        self.table.close.map_or(Ok(()), |_| call!(self.close()))
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        output(|address| call!(self.allocate(kind as u32, size, address)))
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        call!(self.free(kind as u32, address))
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        output(|queue| call!(self.create_queue(queue))).map(Queue)
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        call!(self.destroy_queue(queue.0))
    }

    unsafe fn copy(
        &self,
        queue: Queue,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        call!(self.copy(queue.0, direction as u32, to, from, len))
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        output(|done| call!(self.query(queue.0, done)))
    }

    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        if self.table.wait.is_some() {
            return call!(self.wait(queue.0));
        }
        // SAFETY: the caller vouches for the queue.
        while !unsafe { self.query(queue) }? {
            self.relax();
        }
        Ok(())
    }

    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        output(|device| call!(self.lock_pages(host, len, device)))
    }

    unsafe fn unlock_pages(&self, host: u64, len: u64) -> DriverResult<()> {
        call!(self.unlock_pages(host, len))
    }

    fn create_event(&self, _: bool) -> DriverResult<Event> {
        output(|event| call!(self.create_event(event))).map(Event)
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        call!(self.destroy_event(event.0))
    }

    unsafe fn flush(&self, queue: Queue) -> DriverResult<()> {
        self.table.flush.map_or(Ok(()), |_| call!(self.flush(queue.0)))
    }

    unsafe fn fill(
        &self,
        queue: Queue,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> DriverResult<()> {
        call!(self.fill(queue.0, address, pattern.as_ptr(), pattern.len(), len))
    }

    unsafe fn abort(&self) {
        if let Some(abort) = self.table.abort {
            // SAFETY: the table's author vouches for it.
            unsafe { abort(self.table.context) }
        }
    }

    unsafe fn clean(&self, host: u64, len: u64) -> DriverResult<()> {
        call!(self.clean(host, len))
    }

    unsafe fn invalidate(&self, host: u64, len: u64) -> DriverResult<()> {
        call!(self.invalidate(host, len))
    }

    fn allocate_in_bank(&self, bank: u32, size: u64) -> DriverResult<u64> {
        output(|address| call!(self.allocate_in_bank(bank, size, address)))
    }

    unsafe fn load(&self, image: &[u8], _: &mut dyn fmt::Write) -> DriverResult<Module> {
        output(|module| call!(self.load(image.as_ptr().cast(), image.len(), module))).map(Module)
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        call!(self.unload(module.0))
    }

    unsafe fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        output(|kernel| call!(self.kernel(module.0, name.as_ptr(), kernel))).map(kernel_from_c)
    }

    unsafe fn global(&self, module: Module, name: &CStr) -> DriverResult<Global> {
        output(|(address, len)| call!(self.global(module.0, name.as_ptr(), address, len)))
            .map(|(address, len)| Global { address, len })
    }

    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        let Arguments::Words(words) = launch.arguments else {
            return Err(DriverError::unsupported("launch"));
        };
        let launch = OutboardLaunch {
            kernel: kernel_to_c(launch.kernel, 0),
            grid: launch.grid,
            block: launch.block,
            shared_bytes: launch.shared_bytes,
            arguments: words.as_ptr(),
            argument_count: words.len(),
        };
        call!(self.launch(queue.0, &launch))
    }
}

pub(crate) fn kernel_from_c(kernel: OutboardKernel) -> Kernel {
    Kernel::new(kernel.handle, kernel.max_threads)
        .with_static_shared_bytes(kernel.static_shared_bytes)
        .with_parameters(Some(kernel.parameters).filter(|&count| count != 0))
}

pub(crate) fn kernel_to_c(kernel: Kernel, program: u64) -> OutboardKernel {
    let Kernel { handle, max_threads, static_shared_bytes, parameters, .. } = kernel;
    let parameters = parameters.unwrap_or(0);
    OutboardKernel { handle, program, max_threads, static_shared_bytes, parameters }
}

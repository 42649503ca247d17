//! A driver written in C.

use crate::status::*;
use core::ffi::c_void;
use outboard_core::driver::*;

/// Device memory, which the host cannot read.
pub const OUTBOARD_DEVICE: u32 = 0;
/// Page-locked host memory.
pub const OUTBOARD_HOST: u32 = 1;
/// Memory that migrates between the two.
pub const OUTBOARD_SHARED: u32 = 2;

/// A copy from host memory.
pub const OUTBOARD_TO_DEVICE: u32 = 0;
/// A copy to host memory.
pub const OUTBOARD_TO_HOST: u32 = 1;
/// A copy within the device.
pub const OUTBOARD_ON_DEVICE: u32 = 2;

/// One device. Each function is given `context`, and keeps the contract of the Rust trait
/// `outboard_core::driver::Driver`. Those from `open` on may be null. Set members by name and leave
/// the rest zero: that is what keeps the behaviour when a later release adds one.
#[repr(C)]
#[derive(Clone, Copy)]
pub struct OutboardDriver {
    pub context: *mut c_void,
    /// Bytes of device memory.
    pub memory: u64,
    /// A power of two that divides the address of every allocation.
    pub alignment: u64,
    /// The power of two in which memory is handed out, migrated and locked.
    pub page_size: u64,
    /// Whether `allocate` takes `OUTBOARD_HOST`.
    pub has_host_memory: bool,
    /// Whether `allocate` takes `OUTBOARD_SHARED`.
    pub has_shared_memory: bool,
    pub allocate: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            kind: u32,
            size: u64,
            address: *mut u64,
        ) -> OutboardStatus,
    >,
    pub free: Option<
        unsafe extern "C" fn(context: *mut c_void, kind: u32, address: u64) -> OutboardStatus,
    >,
    pub create_queue:
        Option<unsafe extern "C" fn(context: *mut c_void, queue: *mut u64) -> OutboardStatus>,
    pub destroy_queue:
        Option<unsafe extern "C" fn(context: *mut c_void, queue: u64) -> OutboardStatus>,
    pub copy: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            queue: u64,
            direction: u32,
            to: u64,
            from: u64,
            len: u64,
        ) -> OutboardStatus,
    >,
    /// Says whether all work given to the queue has completed.
    pub query: Option<
        unsafe extern "C" fn(context: *mut c_void, queue: u64, done: *mut bool) -> OutboardStatus,
    >,
    pub open: Option<unsafe extern "C" fn(context: *mut c_void) -> OutboardStatus>,
    pub close: Option<unsafe extern "C" fn(context: *mut c_void) -> OutboardStatus>,
    /// If null, `query` is polled, and a queue whose `query` failed must be idle.
    pub wait: Option<unsafe extern "C" fn(context: *mut c_void, queue: u64) -> OutboardStatus>,
    /// Give both of these or neither.
    pub lock_pages: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            host: u64,
            len: u64,
            device: *mut u64,
        ) -> OutboardStatus,
    >,
    pub unlock_pages:
        Option<unsafe extern "C" fn(context: *mut c_void, host: u64, len: u64) -> OutboardStatus>,
    /// Give both of these or neither. The core pools the events; the program records them itself.
    pub create_event:
        Option<unsafe extern "C" fn(context: *mut c_void, event: *mut u64) -> OutboardStatus>,
    pub destroy_event:
        Option<unsafe extern "C" fn(context: *mut c_void, event: u64) -> OutboardStatus>,
}

pub(crate) struct Foreign {
    table: OutboardDriver,
    info: DeviceInfo,
}

// SAFETY: the contract lets any thread call a driver.
unsafe impl Send for Foreign {}
// SAFETY: as above.
unsafe impl Sync for Foreign {}

impl Foreign {
    pub(crate) fn new(table: &OutboardDriver) -> Result<Self, Failed> {
        let complete = table.allocate.is_some()
            && table.free.is_some()
            && table.create_queue.is_some()
            && table.destroy_queue.is_some()
            && table.copy.is_some()
            && table.query.is_some()
            && table.lock_pages.is_some() == table.unlock_pages.is_some()
            && table.create_event.is_some() == table.destroy_event.is_some();
        if !complete {
            return Err(BAD_ARGUMENT);
        }
        if !table.alignment.is_power_of_two() || !table.page_size.is_power_of_two() {
            return Err(Failed(OUTBOARD_BAD_ALIGNMENT));
        }
        let mut info = DeviceInfo::MINIMAL;
        (info.memory, info.alignment) = (table.memory, table.alignment);
        [info.page_size, info.shared_page_size, info.lock_size] = [table.page_size; 3];
        info.capabilities.set(Capabilities::HOST_MEMORY, table.has_host_memory);
        info.capabilities.set(Capabilities::SHARED_MEMORY, table.has_shared_memory);
        info.capabilities.set(Capabilities::PINNING, table.lock_pages.is_some());
        info.capabilities.set(Capabilities::EVENTS, table.create_event.is_some());
        Ok(Self { table: *table, info })
    }
}

fn outcome(call: &'static str, code: OutboardStatus) -> DriverResult<()> {
    let failure = match code {
        OUTBOARD_OK => return Ok(()),
        OUTBOARD_OUT_OF_MEMORY => Failure::OutOfMemory,
        OUTBOARD_DEVICE_LOST => Failure::DeviceLost,
        _ => Failure::Other,
    };
    Err(DriverError::new(failure, call, "the driver failed").with_code(code))
}

/// Calls a function of the table. One that is null succeeds: `new` has checked the rest.
macro_rules! call {
    ($driver:ident.$name:ident($($argument:expr),*)) => {
        $driver.table.$name.map_or(Ok(()), |function| {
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
        call!(self.open())
    }

    unsafe fn close(&self) -> DriverResult<()> {
        call!(self.close())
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
        // SAFETY: the caller vouches for the queue.
        while self.table.wait.is_none() && !unsafe { self.query(queue) }? {
            core::hint::spin_loop();
        }
        call!(self.wait(queue.0))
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
}

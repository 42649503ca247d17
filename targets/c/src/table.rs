//! The table of functions and facts by which C describes a device and its surroundings.

use crate::status::OutboardStatus;
use core::ffi::{c_char, c_void};
use outboard_core::driver::{Capabilities, DeviceInfo, HostCache};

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
    /// Starts the queue's work without waiting, if `copy` and the like do not.
    pub flush: Option<unsafe extern "C" fn(context: *mut c_void, queue: u64) -> OutboardStatus>,
    /// Queues a fill with a pattern of 1, 2 or 4 bytes. If null, the core copies instead.
    pub fill: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            queue: u64,
            address: u64,
            pattern: *const u8,
            pattern_len: usize,
            len: u64,
        ) -> OutboardStatus,
    >,
    /// The device's lock, which is held only for bookkeeping: never across a wait or another function
    /// of this table. It is not taken twice. `unlock` is given what `lock` returned, such as the old
    /// interrupt mask. Give these two and `yield`, or none of them. Tasks of different priority need
    /// them, and so does a processor without compare-and-swap.
    pub lock: Option<unsafe extern "C" fn(context: *mut c_void) -> usize>,
    pub unlock: Option<unsafe extern "C" fn(context: *mut c_void, state: usize)>,
    /// Called while a task waits for another task, or polls the device. It must let tasks of lower
    /// priority run, as by sleeping for a tick.
    pub r#yield: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// A clock, which may wrap. With it, every wait polls and yields in place of calling `wait`, and
    /// gives up after `timeout_ms`. It needs `abort`.
    pub milliseconds: Option<unsafe extern "C" fn(context: *mut c_void) -> u32>,
    /// Stops all work at once: when it returns, the device touches no more memory.
    pub abort: Option<unsafe extern "C" fn(context: *mut c_void)>,
    /// 0 means 10 seconds, and `UINT32_MAX` never.
    pub timeout_ms: u32,
    /// Set this if the processor has no data cache, or the device sees what is in it. Otherwise give
    /// `cache_line`, `clean` and `invalidate`. On bare metal, a table that says neither is refused.
    pub is_coherent: bool,
    /// The bytes of a line of the data cache: a power of two, up to 128.
    pub cache_line: u32,
    /// Writes whole lines back to memory.
    pub clean:
        Option<unsafe extern "C" fn(context: *mut c_void, host: u64, len: u64) -> OutboardStatus>,
    /// Drops whole lines from the cache.
    pub invalidate:
        Option<unsafe extern "C" fn(context: *mut c_void, host: u64, len: u64) -> OutboardStatus>,
    /// The most bytes of one copy or fill, or 0 for no limit.
    pub max_transfer: u64,
    /// A power of two, up to 128, that must divide the addresses and length of each copy and fill.
    /// 0 means 1.
    pub transfer_alignment: u64,
    /// The bytes of banks 1 to 3 of device memory, or 0 for one that is absent. `memory` is bank 0.
    pub banks: [u64; 3],
    /// Allocates in bank 1, 2 or 3. The block is freed as `OUTBOARD_DEVICE` memory.
    pub allocate_in_bank: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            bank: u32,
            size: u64,
            address: *mut u64,
        ) -> OutboardStatus,
    >,
    /// Loads an image. Give `load`, `unload` and `kernel`, or none of them.
    pub load: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            image: *const c_void,
            len: usize,
            module: *mut u64,
        ) -> OutboardStatus,
    >,
    pub unload: Option<unsafe extern "C" fn(context: *mut c_void, module: u64) -> OutboardStatus>,
    /// Finds a kernel, or returns `OUTBOARD_NOT_FOUND`.
    pub kernel: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            module: u64,
            name: *const c_char,
            kernel: *mut OutboardKernel,
        ) -> OutboardStatus,
    >,
    /// Finds a variable, or returns `OUTBOARD_NOT_FOUND`.
    pub global: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            module: u64,
            name: *const c_char,
            address: *mut u64,
            len: *mut u64,
        ) -> OutboardStatus,
    >,
    /// Queues a kernel whose shape is within the limits. It reads the arguments before it returns.
    pub launch: Option<
        unsafe extern "C" fn(
            context: *mut c_void,
            queue: u64,
            launch: *const OutboardLaunch,
        ) -> OutboardStatus,
    >,
    /// The most blocks of a grid, and threads of a block, in each dimension. 0 means 1.
    pub max_grid: [u32; 3],
    pub max_block: [u32; 3],
    /// The most threads of a block in all. 0 means 1.
    pub max_block_threads: u32,
    /// The most shared memory of a block.
    pub max_shared_bytes: u32,
}

/// A kernel. The driver's `kernel` fills in all but `program`. For a kernel that is built into the
/// device, the caller does, and leaves `program` 0.
#[repr(C)]
#[derive(Clone, Copy, Default)]
pub struct OutboardKernel {
    /// The driver's handle.
    pub handle: u64,
    /// The program that it belongs to.
    pub program: u64,
    /// The most threads in a block.
    pub max_threads: u32,
    /// The shared memory that it declares.
    pub static_shared_bytes: u32,
    /// How many parameters it takes, or 0 if that is not known.
    pub parameters: u32,
}

/// One run of a kernel.
#[repr(C)]
pub struct OutboardLaunch {
    pub kernel: OutboardKernel,
    /// Blocks, and threads of a block, by dimension. None is 0.
    pub grid: [u32; 3],
    pub block: [u32; 3],
    /// Dynamic shared memory of a block.
    pub shared_bytes: u32,
    /// One word for each parameter. A narrower parameter takes the low bytes.
    pub arguments: *const u64,
    pub argument_count: usize,
}

impl OutboardDriver {
    /// Whether it has the required functions, and all or none of those that go together.
    pub(crate) fn is_complete(&self) -> bool {
        let needs = |this: bool, that: bool| !this || that;
        self.allocate.is_some()
            && self.free.is_some()
            && self.create_queue.is_some()
            && self.destroy_queue.is_some()
            && self.copy.is_some()
            && self.query.is_some()
            && self.lock_pages.is_some() == self.unlock_pages.is_some()
            && self.create_event.is_some() == self.destroy_event.is_some()
            && self.lock.is_some() == self.unlock.is_some()
            && self.lock.is_some() == self.r#yield.is_some()
            && needs(self.milliseconds.is_some(), self.abort.is_some())
            && needs(self.timeout_ms != 0, self.milliseconds.is_some())
            && needs(self.is_coherent, self.cache_line == 0)
            && (self.cache_line != 0) == self.clean.is_some()
            && (self.cache_line != 0) == self.invalidate.is_some()
            && needs(self.banks != [0; 3], self.allocate_in_bank.is_some())
            && self.load.is_some() == self.unload.is_some()
            && self.load.is_some() == self.kernel.is_some()
    }

    /// What it tells the core of the device.
    pub(crate) fn info(&self) -> DeviceInfo {
        let mut info = DeviceInfo::MINIMAL;
        (info.memory, info.banks, info.alignment) = (self.memory, self.banks, self.alignment);
        [info.page_size, info.shared_page_size, info.lock_size] = [self.page_size; 3];
        for (capability, is_present) in [
            (Capabilities::HOST_MEMORY, self.has_host_memory),
            (Capabilities::SHARED_MEMORY, self.has_shared_memory),
            (Capabilities::PINNING, self.lock_pages.is_some()),
            (Capabilities::EVENTS, self.create_event.is_some()),
            (Capabilities::FILL, self.fill.is_some()),
            (Capabilities::ABORT, self.abort.is_some()),
        ] {
            info.capabilities.set(capability, is_present);
        }
        if self.is_coherent {
            info.host_cache = HostCache::Coherent;
        } else if self.cache_line != 0 {
            info.host_cache = HostCache::NonCoherent { line: self.cache_line };
        }
        if self.max_transfer != 0 {
            info.max_transfer = self.max_transfer;
        }
        info.transfer_alignment = self.transfer_alignment.max(1);
        info.max_grid = self.max_grid.map(|limit| limit.max(1));
        info.max_block = self.max_block.map(|limit| limit.max(1));
        info.max_block_threads = self.max_block_threads.max(1);
        info.threads_per_unit = info.max_block_threads;
        info.max_shared_bytes = self.max_shared_bytes;
        info
    }

    /// Lets other tasks run, between two looks at something that this task waits for.
    pub(crate) fn relax(&self) {
        match self.r#yield {
            // SAFETY: the table's author vouches for it.
            Some(function) => unsafe { function(self.context) },
            None => core::hint::spin_loop(),
        }
    }
}

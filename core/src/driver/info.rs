//! The properties and capabilities that a driver reports for its device.

#[cfg(doc)]
use super::Driver;
use super::{HostCache, MemoryKind};

bitflags::bitflags! {
    /// What a device can do beyond the required methods.
    #[derive(Clone, Copy, Debug, PartialEq, Eq)]
    pub struct Capabilities: u32 {
        /// [`MemoryKind::Host`] can be allocated.
        const HOST_MEMORY = 1 << 0;
        /// [`MemoryKind::Shared`] can be allocated.
        const SHARED_MEMORY = 1 << 1;
        /// The event methods work.
        const EVENTS = 1 << 2;
        /// [`Driver::copy_rect`] works.
        const RECT_COPY = 1 << 3;
        /// [`Driver::fill`] works.
        const FILL = 1 << 4;
        /// [`Driver::lock_pages`] works.
        const PINNING = 1 << 5;
        /// [`Driver::call_host`] works.
        const CALLBACKS = 1 << 6;
        /// Kernels can use any host pointer.
        const PAGEABLE_ACCESS = 1 << 7;
        /// Large copies of pageable memory gain nothing from staging.
        const FAST_PAGEABLE_COPY = 1 << 8;
        /// The device has no memory of its own.
        const INTEGRATED = 1 << 9;
        /// The host must touch no shared memory while any kernel runs, whatever that kernel uses.
        const EXCLUSIVE_SHARED_MEMORY = 1 << 10;
        /// Other libraries can give the device work that uses our memory, and
        /// [`Driver::wait_idle`] works.
        const FOREIGN_WORK = 1 << 11;
        /// [`Driver::fence`] works. It needs [`Capabilities::EVENTS`].
        const FENCE = 1 << 12;
        /// [`Driver::abort`] works, so waits can time out.
        const ABORT = 1 << 13;
    }
}

/// What the core needs to know of a device. Start from [`DeviceInfo::MINIMAL`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct DeviceInfo {
    /// The optional methods that work.
    pub capabilities: Capabilities,
    /// Bytes of device memory. If it has several banks, these are the bytes of bank 0.
    pub memory: u64,
    /// The bytes of banks 1, 2 and 3, or 0 for one that the device lacks. A bank is a separate
    /// memory, such as SRAM beside DRAM, from which [`Driver::allocate_in_bank`] allocates.
    pub banks: [u64; 3],
    /// A power of two that divides the address of every allocation.
    pub alignment: u64,
    /// The unit in which device memory is really handed out; a power of two.
    pub page_size: u64,
    /// The unit in which shared memory migrates; a power of two.
    pub shared_page_size: u64,
    /// The granularity of [`Driver::lock_pages`]. It is 1 if the driver itself keeps track of pages
    /// that two locked ranges share.
    pub lock_size: u64,
    /// The largest row pitch of a rectangle.
    pub max_pitch: u64,
    /// Whether DMA sees the host's data cache. Firmware must set it, or the device does not open.
    /// Under Linux, macOS and Windows it starts as [`HostCache::Coherent`].
    pub host_cache: HostCache,
    /// The most bytes of one copy, rectangle or fill. It is at least 4, and at least the alignment.
    pub max_transfer: u64,
    /// A power of two that must divide the addresses and the length of each copy, rectangle and
    /// fill. It is at most `alignment`, and at most [`LARGEST_UNIT`](super::LARGEST_UNIT).
    pub transfer_alignment: u64,
    /// Multiprocessors, subslices or cores.
    pub compute_units: u32,
    /// Threads that one compute unit keeps resident.
    pub threads_per_unit: u32,
    /// Threads that run in lockstep.
    pub warp_size: u32,
    /// The most threads in a block.
    pub max_block_threads: u32,
    /// The largest block, by dimension.
    pub max_block: [u32; 3],
    /// The largest grid, by dimension.
    pub max_grid: [u32; 3],
    /// Static and dynamic shared memory of one block, in bytes.
    pub max_shared_bytes: u32,
}

impl DeviceInfo {
    /// A device with no optional capability that runs one thread at a time.
    pub const MINIMAL: Self = Self {
        capabilities: Capabilities::empty(),
        memory: 0,
        banks: [0; 3],
        alignment: 256,
        page_size: 4096,
        shared_page_size: 4096,
        lock_size: 4096,
        max_pitch: u64::MAX,
        host_cache: HostCache::UNSAID,
        max_transfer: u64::MAX,
        transfer_alignment: 1,
        compute_units: 1,
        threads_per_unit: 1,
        warp_size: 1,
        max_block_threads: 1,
        max_block: [1; 3],
        max_grid: [1; 3],
        max_shared_bytes: 0,
    };

    /// Whether the device has all of `wanted`.
    pub const fn has(&self, wanted: Capabilities) -> bool {
        self.capabilities.contains(wanted)
    }

    /// The bytes of a bank of device memory, or 0 if there is no such bank.
    pub const fn bank_size(&self, bank: u32) -> u64 {
        match bank {
            0 => self.memory,
            1..=3 => self.banks[bank as usize - 1],
            _ => 0,
        }
    }

    /// Whether the device has this kind of memory.
    pub const fn has_memory(&self, kind: MemoryKind) -> bool {
        self.has(match kind {
            MemoryKind::Device => Capabilities::empty(),
            MemoryKind::Host => Capabilities::HOST_MEMORY,
            MemoryKind::Shared => Capabilities::SHARED_MEMORY,
        })
    }
}

/// The vendor's own handles, for libraries that work beside us. Absent ones are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Native {
    /// The driver or platform.
    pub platform: u64,
    /// The device.
    pub device: u64,
    /// The context.
    pub context: u64,
}

impl Native {
    /// These handles.
    pub const fn new(platform: u64, device: u64, context: u64) -> Self {
        Self { platform, device, context }
    }
}

/// Facts that the core has no use for, and that may be slow to learn. Unknown ones are 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Nameplate {
    /// The version of the vendor's driver, in the vendor's encoding.
    pub driver_version: u32,
    /// The highest clock of the processors.
    pub clock_mhz: u32,
    /// The highest clock of the memory.
    pub memory_clock_mhz: u32,
}

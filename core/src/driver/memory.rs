//! Memory and copies, as a driver sees them.

#[cfg(doc)]
use super::Driver;

/// Where memory lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum MemoryKind {
    /// On the device. The host cannot read it.
    Device,
    /// On the host, page-locked and visible to the device.
    Host,
    /// Managed memory, which migrates between host and device.
    Shared,
}

impl MemoryKind {
    /// What messages call it.
    pub const fn name(self) -> &'static str {
        match self {
            Self::Device => "device",
            Self::Host => "pinned host",
            Self::Shared => "shared",
        }
    }
}

/// Which way a copy goes.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Direction {
    /// From host memory.
    ToDevice,
    /// To host memory.
    ToHost,
    /// Between device memory of this device, or of a peer that it [reaches](Driver::reach_peer).
    OnDevice,
}

/// One side of a rectangle copy. `row_pitch` is at least the width, and divides `slice_pitch`,
/// which is at least `row_pitch` times the height.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Pitched {
    /// The first byte copied.
    pub address: u64,
    /// Bytes from one row to the next.
    pub row_pitch: u64,
    /// Bytes from one slice to the next.
    pub slice_pitch: u64,
}

impl Pitched {
    /// Where a row of a slice starts.
    pub const fn row_address(self, slice: u64, row: u64) -> u64 {
        self.address + slice * self.slice_pitch + row * self.row_pitch
    }
}

/// A copy of up to three dimensions.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Rect {
    /// The destination.
    pub to: Pitched,
    /// The source.
    pub from: Pitched,
    /// Bytes in a row.
    pub width: u64,
    /// Rows in a slice.
    pub height: u64,
    /// Slices.
    pub depth: u64,
}

/// Host memory that is page-locked, by anyone.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Locked {
    /// Its first byte.
    pub host: u64,
    /// Its length.
    pub len: u64,
    /// The address at which kernels see its first byte.
    pub device: u64,
}

/// A hint on shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Advice {
    /// Keep a copy wherever it is read.
    ReadMostly,
    /// Keep it on the device.
    PreferDevice,
    /// Keep it on the host.
    PreferHost,
}

/// The most that a cache line, or a device's transfer alignment, may be. The core keeps two
/// buffers of this size on the stack.
pub const LARGEST_UNIT: u64 = 128;

/// Whether the device's DMA sees what is in the host processor's data cache.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum HostCache {
    /// The driver has not said. Copies might lose data, so the device does not open.
    Unknown,
    /// DMA snoops the cache, there is no cache, or the processor does the copying.
    Coherent,
    /// DMA goes past the cache, as on a Cortex-M7. The core calls [`Driver::clean`] and
    /// [`Driver::invalidate`] around each copy.
    NonCoherent {
        /// The bytes of a cache line: a power of two, up to [`LARGEST_UNIT`].
        line: u32,
    },
}

impl HostCache {
    /// What holds for a driver that says nothing. In a process of these systems a driver is given
    /// pageable memory, which only the kernel can hand to DMA, and the kernel maintains the cache.
    pub(super) const UNSAID: Self =
        if cfg!(any(target_os = "linux", target_os = "macos", target_os = "windows")) {
            Self::Coherent
        } else {
            Self::Unknown
        };
}

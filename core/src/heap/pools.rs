//! The heap's pools, one for each kind and bank of memory and for two special uses.

use crate::driver::MemoryKind;

/// A part of the heap with blocks, settings and statistics of its own.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Pool {
    /// Device memory. If the device has several banks of memory, this is bank 0.
    Device,
    /// Page-locked host memory.
    Host,
    /// Shared memory.
    Shared,
    /// Device memory that is needed for one operation. It has blocks of its own, so that it never
    /// keeps a block of long-lived data from going back to the driver.
    Scratch,
    /// Device memory that the executor hands out zeroed.
    Zeroed,
    /// Device memory in bank 1; see [`DeviceInfo::banks`](crate::driver::DeviceInfo::banks).
    Bank1,
    /// Device memory in bank 2.
    Bank2,
    /// Device memory in bank 3.
    Bank3,
}

impl Pool {
    /// Every pool of a device with one bank of memory.
    pub const ALL: [Self; 5] =
        [Self::Device, Self::Host, Self::Shared, Self::Scratch, Self::Zeroed];

    /// The pool of each bank of device memory.
    pub const BANKS: [Self; 4] = [Self::Device, Self::Bank1, Self::Bank2, Self::Bank3];

    /// Every variant, in order.
    pub(super) const VARIANTS: [Self; 8] = {
        let ([device, host, shared, scratch, zeroed], [_, one, two, three]) =
            (Self::ALL, Self::BANKS);
        [device, host, shared, scratch, zeroed, one, two, three]
    };

    /// The pool from which a program gets this kind of memory.
    pub const fn of(kind: MemoryKind) -> Self {
        match kind {
            MemoryKind::Device => Self::Device,
            MemoryKind::Host => Self::Host,
            MemoryKind::Shared => Self::Shared,
        }
    }

    /// The kind of memory in this pool.
    #[inline]
    pub const fn kind(self) -> MemoryKind {
        match self {
            Self::Host => MemoryKind::Host,
            Self::Shared => MemoryKind::Shared,
            _ => MemoryKind::Device,
        }
    }

    /// The bank that its memory is in. It is 0 for all of [`Pool::ALL`].
    #[inline]
    pub const fn bank(self) -> u32 {
        (self as u32).saturating_sub(Self::Zeroed as u32)
    }

    /// Whether it is one of [`Pool::BANKS`].
    pub(super) const fn is_bank(self) -> bool {
        matches!(self, Self::Device) || self.bank() != 0
    }
}

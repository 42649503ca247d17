//! What can be set for a pool, and the defaults that suit a device.

use super::segments::GRANULE;
use super::{Pool, Request, classes};
use crate::driver::{Capabilities, DeviceInfo};

const MIB: u64 = 1 << 20;

/// The settings of one pool. Start from [`PoolSettings::DEFAULT`] or [`PoolSettings::for_device`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct PoolSettings {
    /// A larger request gets a block of its own, which is not cached. 0 turns pooling off.
    pub largest_pooled: u64,
    /// The size of blocks that many allocations share. Requests up to half of it go there.
    pub block_capacity: u64,
    /// The most bytes kept in blocks that hold no allocation.
    pub cache_cap: u64,
    /// Pooled blocks are a multiple of this power of two.
    pub page_size: u64,
    /// No two allocations share an aligned unit of this size, such as a page. It is a power of two,
    /// and 1 turns the rule off.
    pub isolation: u64,
    /// A power of two that divides the address of every block.
    pub block_alignment: u64,
}

impl PoolSettings {
    /// Everything is pooled in blocks of 2 MiB, and at most 256 MiB stay cached.
    pub const DEFAULT: Self = Self {
        largest_pooled: u64::MAX,
        block_capacity: 2 * MIB,
        cache_cap: 256 * MIB,
        page_size: 4096,
        isolation: 1,
        block_alignment: 256,
    };

    /// The defaults for a pool of this device.
    pub fn for_device(pool: Pool, info: &DeviceInfo) -> Self {
        let integrated = info.has(Capabilities::INTEGRATED);
        let mut settings = Self { block_alignment: info.alignment, ..Self::DEFAULT };
        match pool {
            Pool::Host => {}
            Pool::Shared => {
                settings.page_size = info.shared_page_size;
                // Two allocations on one page would make it migrate back and forth if the host used
                // one and the device the other.
                settings.isolation = if integrated { 1 } else { info.shared_page_size };
            }
            Pool::Device | Pool::Scratch | Pool::Zeroed => {
                settings.page_size = info.page_size;
                // Other libraries and processes need the device's memory too.
                settings.cache_cap = if pool == Pool::Device {
                    info.memory / 8
                } else {
                    Self::usual_keep(info.memory)
                };
            }
        }
        settings.block_capacity =
            (info.memory / 64).clamp(64 << 10, 2 * MIB).max(settings.page_size);
        settings
    }

    /// The default for how much may stay cached while idle: 1/256 of the device's memory, which
    /// other users of the device will not miss.
    pub(crate) const fn usual_keep(memory: u64) -> u64 {
        memory >> 8
    }

    /// `size`, which is not zero, rounded up to whole pages.
    #[inline]
    pub(super) fn in_pages(&self, size: u64) -> u64 {
        ((size - 1) | (self.page_size - 1)) + 1
    }

    /// Rounds what must be a power of two, so that no setting can break the arithmetic.
    pub(super) fn normalised(self) -> Self {
        let power = |value: u64| value.clamp(1, 1 << 40).next_power_of_two();
        let page_size = power(self.page_size).max(GRANULE);
        let capacity = self.block_capacity.clamp(classes::LARGEST_SLOT, 1 << 40);
        Self {
            page_size,
            block_capacity: (capacity + page_size - 1) & !(page_size - 1),
            isolation: power(self.isolation),
            block_alignment: 1 << (self.block_alignment | 1 << 63).trailing_zeros(),
            ..self
        }
    }

    #[inline]
    pub(super) fn pools(&self, request: &Request) -> bool {
        request.size <= self.largest_pooled && !request.own_block
    }

    /// The slab class for a valid request that is small enough.
    #[inline]
    pub(super) fn slab_class(&self, request: &Request) -> Option<usize> {
        let mask = request.align.wrapping_sub(1);
        let last = request.size.wrapping_sub(1) | mask;
        let fits = last < classes::LARGEST_SLOT && request.align & mask == 0;
        (fits && self.isolation == 1).then(|| classes::class_of(last as u32))
    }
}

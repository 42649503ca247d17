//! What can be set for a pool, and the defaults that suit a device.

use super::segments::GRANULE;
use super::{Heap, Pool, Refusal, Request, classes};
use crate::driver::{Capabilities, DeviceInfo};
use crate::lists::Storage;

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

    /// The settings of a pool that has never been configured.
    pub(super) const UNSET: Self = Self {
        largest_pooled: 0,
        block_capacity: 0,
        cache_cap: 0,
        page_size: 0,
        isolation: 0,
        block_alignment: 0,
    };

    /// The defaults for a pool of this device. [`Heap::configure_for`] also suits them to the
    /// storage.
    #[inline]
    pub fn for_device(pool: Pool, info: &DeviceInfo) -> Self {
        let (memory, integrated) =
            (info.bank_size(pool.bank()), info.has(Capabilities::INTEGRATED));
        let mut settings = Self { block_alignment: info.alignment, ..Self::DEFAULT };
        match pool {
            Pool::Host => {}
            Pool::Shared => {
                settings.page_size = info.shared_page_size;
                // Two allocations on one page would make it migrate back and forth if the host used
                // one and the device the other.
                settings.isolation = if integrated { 1 } else { info.shared_page_size };
            }
            _ => {
                settings.page_size = info.page_size;
                // Other libraries and processes need the memory of a large device too. A part of a
                // small one would be less than a block, so nothing could be cached at all.
                let part = if pool.is_bank() { memory / 8 } else { Self::usual_keep(memory) };
                settings.cache_cap = part.max(memory.min(2 * MIB));
            }
        }
        // The core copies a part of a unit by reading all of it, and writing it back.
        settings.isolation = settings.isolation.max(info.transfer_alignment);
        // Each pool that is in use holds a block, so a small device must have room for several.
        let least = (memory / 16).min(64 << 10);
        settings.block_capacity = (memory / 64).max(least).min(2 * MIB).max(settings.page_size);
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
}

impl<S: Storage> Heap<S> {
    /// A pool's settings.
    pub fn settings(&self, pool: Pool) -> PoolSettings {
        let state = self.pools.get(pool).filter(|state| state.is_configured());
        state.map_or(PoolSettings::DEFAULT, |state| state.settings)
    }

    /// Changes a pool's settings. Live allocations stay where they are. A pool that the storage
    /// [lacks](Heap::has_pool) has nothing to change.
    pub fn configure(&mut self, pool: Pool, settings: PoolSettings) {
        if let Some(state) = self.pools.get_mut(pool) {
            state.configure(settings.normalised());
            self.may_have_surplus = true;
        }
    }

    /// Gives every pool the settings that suit the device and the storage.
    pub fn configure_for(&mut self, info: &DeviceInfo) {
        for pool in Self::pools() {
            self.configure(pool, Self::defaults(pool, info));
        }
    }

    /// For a device that has just opened: does as [`Heap::configure_for`] for the pools that nobody
    /// has configured. The others take its transfer alignment and, with `has_new_pages`, its page
    /// sizes.
    pub(crate) fn complete_settings(&mut self, info: &DeviceInfo, has_new_pages: bool) {
        for pool in Self::pools() {
            let (mut settings, state) = (Self::defaults(pool, info), &self.pools[pool]);
            if state.is_configured() {
                let PoolSettings { page_size, isolation, .. } =
                    if has_new_pages { settings } else { state.settings };
                let isolation = isolation.max(info.transfer_alignment);
                settings = PoolSettings { page_size, isolation, ..state.settings };
            }
            self.configure(pool, settings);
        }
    }

    fn defaults(pool: Pool, info: &DeviceInfo) -> PoolSettings {
        let mut settings = PoolSettings::for_device(pool, info);
        if let Some(blocks) = S::FEW
            && pool.is_bank()
        {
            // Make blocks so large that the device's memory runs out before their records do.
            // Outside compact storage, a request above half of this size gets a block of its size.
            let blocks = if S::IS_COMPACT { blocks } else { blocks / 2 };
            let banks =
                Self::pools().filter(|pool| pool.is_bank() && info.bank_size(pool.bank()) != 0);
            // One block may take a whole bank, unless the scratch and zeroed pools need room too.
            let fewest = if pool == Pool::Device && Self::has_pool(Pool::Scratch) { 2 } else { 1 };
            let each = (blocks / banks.count().max(1)).max(fewest);
            // A power of two divides the bank evenly, and needs no 64-bit division.
            let size = info.bank_size(pool.bank()) >> each.ilog2();
            let size = size & settings.page_size.wrapping_neg();
            settings.block_capacity = settings.block_capacity.max(size);
            settings.cache_cap = settings.cache_cap.max(size);
        }
        settings
    }

    /// Refuses a pool that the storage lacks, and gives one that nobody has configured
    /// [`PoolSettings::DEFAULT`].
    pub(super) fn prepare(&mut self, pool: Pool) -> Result<(), Refusal> {
        let state = self.pools.get_mut(pool).ok_or(Refusal::NoSuchPool)?;
        if !state.is_configured() {
            state.configure(PoolSettings::DEFAULT);
        }
        Ok(())
    }
}

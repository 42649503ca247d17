//! The heap's pools, and what it records for each.

use super::Request;
use super::bins::Bins;
use super::blocks::EmptyBlocks;
use super::classes::{CLASSES, LARGEST_SLOT, class_of};
use super::kinds::{BINNED, BlockKind};
use super::records::Link;
use super::retired::Retired;
use super::segments::GRANULE;
use super::settings::PoolSettings;
use super::stats::Counters;
use crate::driver::MemoryKind;
use crate::lists::{Array, Empty, Storage};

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

/// The free memory of one pool, by size.
#[repr(C)]
pub(super) struct FreeLists {
    /// Slabs with a free slot, by size class. The length is a power of two so that masking the
    /// index replaces a bounds check.
    open_slabs: [Link; CLASSES.next_power_of_two()],
    /// Free segments and empty blocks, of each kind.
    bins: [Bins; BINNED],
}

impl Empty for FreeLists {
    const EMPTY: Self = Self { open_slabs: [Link::NONE; _], bins: [Bins::EMPTY; _] };
}

// The most used fields come first, where instructions with short offsets reach them.
#[repr(C)]
pub(super) struct PoolState<S: Storage> {
    /// All zeros until the pool is first configured. No request is pooled until then, so each takes
    /// the slow path, which sets the defaults.
    pub(super) settings: PoolSettings,
    /// The bits that isolation sets in the offset of a small request's last byte. If the unit is
    /// too large for slabs, they are all set, so that no request counts as small.
    isolation_mask: S::Extra<u64>,
    /// Bytes in blocks that hold no allocation.
    pub(super) cached: u64,
    /// The most that `cached` may be at present.
    #[cfg(feature = "alloc")]
    cache_limit: u64,
    pub(super) retired: Retired,
    #[cfg(feature = "alloc")]
    pub(super) whole: super::whole::Whole,
    pub(super) empty_blocks: [EmptyBlocks; 2],
    free_lists: S::Extra<FreeLists>,
    pub(super) counters: Counters<S>,
    #[cfg(feature = "alloc")]
    pub(super) budget: super::sharing::CacheBudget,
}

impl<S: Storage> Empty for PoolState<S> {
    const EMPTY: Self = Self {
        settings: PoolSettings::UNSET,
        isolation_mask: Empty::EMPTY,
        cached: 0,
        #[cfg(feature = "alloc")]
        cache_limit: 0,
        retired: Retired::NONE,
        #[cfg(feature = "alloc")]
        whole: super::whole::Whole::OFF,
        empty_blocks: [EmptyBlocks::NONE; 2],
        free_lists: Empty::EMPTY,
        counters: Counters::ZERO,
        #[cfg(feature = "alloc")]
        budget: super::sharing::CacheBudget::NONE,
    };
}

impl<S: Storage> PoolState<S> {
    #[inline]
    pub(super) fn is_configured(&self) -> bool {
        self.settings.page_size != 0
    }

    /// Takes settings that are normalised.
    pub(super) fn configure(&mut self, settings: PoolSettings) {
        self.settings = settings;
        if let Some(mask) = self.isolation_mask.optional_mut() {
            *mask = if settings.isolation <= GRANULE { settings.isolation - 1 } else { u64::MAX };
        }
        if let Some(lists) = self.free_lists.optional_mut() {
            Bins::set_units(&mut lists.bins);
        }
        #[cfg(feature = "alloc")]
        self.set_limit();
    }

    /// The most bytes that the pool may cache at present.
    #[inline]
    pub(super) fn cache_limit(&self) -> u64 {
        #[cfg(feature = "alloc")]
        return self.cache_limit;
        #[cfg(not(feature = "alloc"))]
        self.settings.cache_cap
    }

    #[cfg(feature = "alloc")]
    pub(super) fn set_limit(&mut self) {
        self.cache_limit = self.budget.limit(self.settings.cache_cap);
    }

    /// Forgets the pool's memory, and keeps its settings.
    pub(super) fn clear(&mut self) {
        if let Some(lists) = self.free_lists.optional_mut() {
            lists.bins.iter_mut().for_each(Bins::clear);
            lists.open_slabs = [Link::NONE; _];
        }
        (self.cached, self.retired) = (0, Retired::NONE);
        self.empty_blocks.fill(EmptyBlocks::NONE);
        self.counters = Counters::ZERO;
        #[cfg(feature = "alloc")]
        {
            self.whole.slack = 0;
        }
    }

    /// The slab class for a valid request that is small enough, if there are slabs.
    #[inline]
    pub(super) fn slab_class(&self, request: &Request) -> Option<usize> {
        let mask = request.align.wrapping_sub(1);
        let last = request.size.wrapping_sub(1) | mask | self.isolation_mask.optional()?;
        (last < LARGEST_SLOT && request.align & mask == 0).then(|| class_of(last as u32))
    }

    /// The head of the list of a class's open slabs. Compact storage has none.
    #[inline]
    pub(super) fn open_slab(&mut self, class: usize) -> Option<&mut Link> {
        Some(&mut self.free_lists.optional_mut()?.open_slabs[class % CLASSES.next_power_of_two()])
    }

    /// The bins for a kind of block. Compact storage has none.
    #[inline]
    pub(super) fn bins(&mut self, kind: BlockKind) -> Option<&mut Bins> {
        Some(&mut self.free_lists.optional_mut()?.bins[usize::from(kind.0) % BINNED])
    }
}

/// The state of each pool that the storage has.
pub(super) struct Pools<S: Storage>(S::PerPool<PoolState<S>>);

impl<S: Storage> Pools<S> {
    pub(super) const EMPTY: Self = {
        assert!(matches!(S::POOLS, 1..=8), "a storage has from 1 to 8 pools");
        Self(Empty::EMPTY)
    };

    /// For a pool that a caller has named, which the storage may lack.
    #[inline]
    pub(super) fn get(&self, pool: Pool) -> Option<&PoolState<S>> {
        self.0.as_ref().get(pool as usize)
    }

    #[inline]
    pub(super) fn get_mut(&mut self, pool: Pool) -> Option<&mut PoolState<S>> {
        self.0.as_mut().get_mut(pool as usize)
    }

    pub(super) fn all_mut(&mut self) -> &mut [PoolState<S>] {
        self.0.as_mut()
    }

    #[cfg(feature = "alloc")]
    pub(super) fn all(&self) -> &[PoolState<S>] {
        self.0.as_ref()
    }
}

/// For a pool that is known to exist, such as that of a record. It cannot panic.
impl<S: Storage> core::ops::Index<Pool> for Pools<S> {
    type Output = PoolState<S>;

    #[inline]
    fn index(&self, pool: Pool) -> &PoolState<S> {
        self.0.at(pool as usize)
    }
}

impl<S: Storage> core::ops::IndexMut<Pool> for Pools<S> {
    #[inline]
    fn index_mut(&mut self, pool: Pool) -> &mut PoolState<S> {
        self.0.at_mut(pool as usize)
    }
}

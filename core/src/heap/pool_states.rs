//! Setting up and finding the state of each pool.

use super::bins::Bins;
use super::blocks::EmptyBlocks;
use super::classes::{CLASSES, LARGEST_SLOT, class_of};
use super::kinds::{BINNED, BlockKind};
use super::records::Link;
use super::retired::Retired;
use super::segments::GRANULE;
use super::settings::PoolSettings;
use super::stats::Counters;
use super::{Pool, PoolState, Request};
use crate::lists::{Array, Empty, Storage};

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

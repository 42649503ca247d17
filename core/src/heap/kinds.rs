//! The kind of a block says which allocations it serves: small ones, large ones, or just one.
//!
//! Allocations of different kinds never share a block. Compact storage has few blocks, so there
//! large allocations share them with small ones.

use super::PoolState;
use crate::lists::Storage;

/// The number of size bands for blocks that many allocations share. The first band holds sizes up
/// to 1 KiB, and each further band up to four times as much. Firmware has one band, which saves the
/// memory for the other bins.
const BANDS: u8 = if cfg!(feature = "alloc") { 6 } else { 1 };

/// How many kinds have bins.
pub(super) const BINNED: usize = if cfg!(feature = "alloc") { 8 } else { 2 };

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(super) struct BlockKind(pub(super) u8);

impl BlockKind {
    /// Slabs, and requests up to half the block's size. The other bands follow it.
    pub(super) const SHARED: Self = Self(0);
    /// Larger requests, any number of them.
    pub(super) const LARGE: Self = Self(BANDS);
    /// Larger requests, one at a time. It takes the place of `LARGE` on a device that others use
    /// too.
    #[cfg(feature = "alloc")]
    pub(super) const WHOLE: Self = Self(BANDS + 1);
    /// One allocation, with which the block is given back.
    pub(super) const DIRECT: Self = Self(BINNED as u8);

    /// The index of the pool's list that caches such blocks while they are empty. It is out of
    /// range for direct blocks, which are never cached.
    pub(super) fn list_index(self) -> usize {
        usize::from(self >= Self::LARGE) + usize::from(self == Self::DIRECT)
    }
}

impl<S: Storage> PoolState<S> {
    /// The kind of block that an allocation of `size` bytes shares with others.
    ///
    /// Allocations of similar size tend to have similar lifetimes. If sizes were mixed, a few
    /// small, long-lived results would keep alive the blocks of the larger temporaries allocated
    /// between them.
    #[inline]
    pub(super) fn shared_kind(&self, size: u64) -> BlockKind {
        if !self.shares_device() {
            return BlockKind::SHARED;
        }
        let doublings = (size.wrapping_sub(1) | 1023).ilog2() as u8 - 8;
        let band = doublings / 2;
        BlockKind(if band < BANDS { band } else { BANDS - 1 })
    }

    /// The kind of block for a large allocation, and how many bytes of the block `size` bytes take.
    #[inline]
    pub(super) fn large_kind(&self, size: u64) -> (BlockKind, u64) {
        #[cfg(feature = "alloc")]
        if self.shares_device() {
            return (BlockKind::WHOLE, self.settings.in_pages(size));
        }
        (BlockKind::LARGE, size)
    }

    #[inline]
    fn shares_device(&self) -> bool {
        #[cfg(feature = "alloc")]
        return self.whole.is_on && !S::IS_COMPACT;
        #[cfg(not(feature = "alloc"))]
        false
    }
}

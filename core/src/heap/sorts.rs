//! What a block is for. Allocations of different sorts never share a block.

use super::PoolState;

/// Blocks that many allocations share are told apart by the sizes that they hold: up to 1 KiB, then
/// up to four times as much for each further band. Firmware does without that, and saves the bins.
const BANDS: u8 = if cfg!(feature = "alloc") { 6 } else { 1 };

/// How many sorts have bins.
pub(super) const BINNED: usize = if cfg!(feature = "alloc") { 8 } else { 2 };

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd)]
pub(super) struct Sort(pub(super) u8);

impl Sort {
    /// Slabs, and requests up to half the block's size. The other bands follow it.
    pub(super) const SHARED: Self = Self(0);
    /// Larger requests, any number of them.
    pub(super) const LARGE: Self = Self(BANDS);
    /// Larger requests, one at a time. It takes the place of `LARGE` on a device that others use too.
    #[cfg(feature = "alloc")]
    pub(super) const WHOLE: Self = Self(BANDS + 1);
    /// One allocation, with which the block is given back.
    pub(super) const DIRECT: Self = Self(BINNED as u8);

    /// Which of a pool's lines holds such blocks while they are empty. Direct ones are in none.
    pub(super) fn line(self) -> usize {
        usize::from(self >= Self::LARGE) + usize::from(self == Self::DIRECT)
    }
}

impl PoolState {
    /// The sort of block that an allocation of `size` bytes shares with others.
    ///
    /// Lifetimes tend to go with sizes. Kept apart, a few small results do not hold on to the
    /// blocks of the larger temporaries between which they were made.
    #[inline]
    pub(super) fn shared_sort(&self, size: u64) -> Sort {
        if !self.is_frugal() {
            return Sort::SHARED;
        }
        let doublings = (size.wrapping_sub(1) | 1023).ilog2() as u8 - 8;
        Sort((doublings / 2).min(BANDS - 1))
    }

    /// The sort of block for a larger allocation, and the bytes of it that `size` bytes take.
    #[inline]
    pub(super) fn large_sort(&self, size: u64) -> (Sort, u64) {
        #[cfg(feature = "alloc")]
        if self.is_frugal() {
            return (Sort::WHOLE, self.settings.in_pages(size));
        }
        (Sort::LARGE, size)
    }

    #[inline]
    fn is_frugal(&self) -> bool {
        #[cfg(feature = "alloc")]
        return self.whole.is_on;
        #[cfg(not(feature = "alloc"))]
        false
    }
}

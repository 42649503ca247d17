//! What a device's DMA engine demands of a copy: its size, its alignment, and the care of caches.

use super::{DeviceInfo, Direction, HostCache, LARGEST_UNIT, Rect};

impl DeviceInfo {
    /// The bytes of a cache line, if the core must maintain the cache.
    #[inline]
    pub const fn cache_line(&self) -> Option<u64> {
        match self.host_cache {
            HostCache::NonCoherent { line } => Some(line as u64),
            HostCache::Unknown | HostCache::Coherent => None,
        }
    }

    /// Whether some copies have to go through a bounce buffer.
    #[inline]
    pub(crate) fn needs_bouncing(&self) -> bool {
        self.transfer_alignment != 1 || self.cache_line().is_some()
    }

    /// Whether the driver can be given a transfer as it is. `bits` is the bitwise or of its
    /// addresses and lengths.
    #[inline]
    pub(crate) fn takes(&self, bits: u64, len: u64) -> bool {
        bits & self.transfer_alignment.wrapping_sub(1) == 0
            && len <= self.max_transfer
            && self.cache_line().is_none()
    }

    /// The same for a rectangle.
    #[inline]
    pub(crate) fn takes_rect(&self, rect: &Rect) -> bool {
        let [to, from] = [rect.to, rect.from].map(|it| it.address | it.row_pitch | it.slice_pitch);
        self.takes(to | from | rect.width, rect.width * rect.height * rect.depth)
    }

    /// The unit to which the destination of a copy is aligned when it reaches the driver. A
    /// download takes whole cache lines, so that it shares none with other data.
    pub(crate) fn destination_unit(&self, direction: Direction) -> u64 {
        let line = self.cache_line().filter(|_| direction == Direction::ToHost);
        self.transfer_alignment.max(line.unwrap_or(1))
    }

    /// The largest transfer that keeps the next one aligned, and a fill's pattern in step.
    pub fn largest_piece(&self) -> u64 {
        self.max_transfer & !(self.transfer_alignment.wrapping_sub(1) | 3)
    }

    /// What is wrong with the facts about DMA, worded for [`Error::Unsupported`].
    ///
    /// [`Error::Unsupported`]: crate::Error::Unsupported
    pub fn dma_fault(&self) -> Option<&'static str> {
        let is_unit = |bytes: u64| bytes.wrapping_sub(1) < LARGEST_UNIT && bytes & (bytes - 1) == 0;
        if self.host_cache == HostCache::Unknown {
            Some("copies until its driver sets `host_cache`")
        } else if !self.cache_line().is_none_or(is_unit) {
            Some("that size of cache line")
        } else if !is_unit(self.transfer_alignment) || self.transfer_alignment > self.alignment {
            Some("that `transfer_alignment`")
        } else if self.largest_piece() == 0 {
            Some("so small a `max_transfer`")
        } else {
            None
        }
    }
}

//! Maintains a host data cache that the device's DMA does not snoop.
//!
//! Before any copy, its host lines are cleaned. An upload then finds the data in memory, and no
//! dirty line is left whose eviction would overwrite a download. After a download has completed,
//! its lines are invalidated, because the processor may have prefetched them in the meantime.
//!
//! A lease remembers one range of lines that await this, its *landing*. Whatever would let the
//! program see the download complete by some other way than the lease first waits for it.

use super::{Executor, Shell};
use crate::Result;
use crate::driver::Direction;
use crate::queues::Lease;
use crate::ranges::Span;

impl<H: Shell> Executor<'_, H> {
    /// Prepares host memory for a copy that is about to be queued.
    ///
    /// # Safety
    ///
    /// The memory is valid. For a download, nothing else writes to its cache lines until the queue
    /// has been waited for.
    pub(super) unsafe fn hand_to_dma(
        &self,
        lease: &mut Lease,
        direction: Direction,
        lines: Span,
    ) -> Result<()> {
        let (earlier, is_download) = (lease.landing, direction == Direction::ToHost);
        if is_download && (lines.start() > earlier.end() || earlier.start() > lines.end()) {
            self.land(lease)?;
        }
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().clean(lines.start(), lines.len()) })?;
        if is_download {
            lease.landing = if lease.landing.is_empty() { lines } else { earlier.hull(lines) };
        }
        Ok(())
    }

    /// Waits for the queue if a download on it still needs its lines invalidated.
    #[inline]
    pub(super) fn land(&self, lease: &mut Lease) -> Result<()> {
        if lease.landing.is_empty() { Ok(()) } else { self.wait(lease) }
    }

    /// Lets the processor see what the queue's downloads have written. The queue is idle.
    #[cold]
    pub(super) fn take_from_dma(&self, lease: &mut Lease) -> Result<()> {
        let lines = core::mem::replace(&mut lease.landing, Span::NOWHERE);
        // SAFETY: the lines were cleaned before the download, and only it has written them since.
        self.checked(unsafe { self.driver().invalidate(lines.start(), lines.len()) })
    }
}

//! Allocates and frees on behalf of a running kernel, which waits for the host's answer.
//!
//! Giving a block back to the driver waits for every kernel, including that one, and would
//! deadlock. So these functions never give blocks back: any surplus goes at the next ordinary free,
//! or when a lease next ends. The observer is not notified either, since it may wait for the device
//! too.

use super::{Executor, Hooks, Ledger, Shell};
use crate::driver::MemoryKind;
use crate::heap::{Owner, Pool, Request};
use crate::{Error, Result};

impl<H: Shell> Executor<'_, H> {
    /// Device memory, or `None` if there is none without giving something back first.
    pub(crate) fn allocate_for_kernel(&self, size: u64) -> Option<u64> {
        let request = Request::new(Pool::Device, size.max(1));
        let mut ledger = self.ready().ok()?;
        if let Ok(allocation) = ledger.heap.allocate(&request) {
            return Some(allocation.address());
        }
        let spec = ledger.heap.block_for(&request, false).ok()?;
        drop(ledger);
        let block = self
            .checked(self.shell.hooks().allocate_block(self.shell, MemoryKind::Device, spec.size()))
            .ok()?;
        // If the host has no memory for the block's record, leak the block: freeing it would
        // deadlock.
        let allocation = self.with(|ledger| ledger.heap.allocate_in(spec, block, &request)).ok()?;
        self.note_growth();
        Some(allocation.address())
    }

    /// Frees the user's device allocation that starts at `address`.
    ///
    /// # Safety
    ///
    /// As for [`Executor::free`].
    pub(crate) unsafe fn free_for_kernel(&self, address: u64) -> Result<()> {
        self.with(|Ledger { heap, .. }| {
            let found = heap.claim(address, MemoryKind::Device, Owner::User)?;
            heap.free(found.allocation)
        })
        .map_err(|_| Error::NotAllocated(address))
    }
}

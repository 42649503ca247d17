//! Allocating and freeing in the order of another library's streams, as a framework's allocator
//! does. [The list](crate::deferred::streams) has the rules.

use super::deferred::WatchedQueues;
use super::{Executor, Ledger, Shell};
use crate::Result;
use crate::driver::{ForeignQueue, MemoryKind, Queue};
use crate::heap::{Allocation, Pool, Request};

impl<H: Shell> Executor<'_, H> {
    /// Suits the device pool to a framework, which frees most of its memory at every step and needs
    /// it again in other sizes. Large blocks are split, and only `cache_cap` limits what is unused.
    pub(crate) fn pack_for_streams(&self, cache_cap: Option<u64>) {
        self.with(|ledger| ledger.heap.split_large_blocks());
        let cap = cache_cap.unwrap_or(self.info().memory);
        self.configure_pool(Pool::Device, |settings| settings.cache_cap = cap);
    }

    /// What the driver says of another library's stream.
    ///
    /// # Safety
    ///
    /// The stream exists, on this device, which is open.
    pub(crate) unsafe fn identify(&self, queue: Queue) -> Result<ForeignQueue> {
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().identify(queue) })
    }

    /// Allocates memory that the earlier work of the stream with this id may still be using.
    pub(crate) fn allocate_on_stream(&self, stream: u64, request: &Request) -> Result<Allocation> {
        let mut ledger = self.ready()?;
        let Ledger { heap, deferred, .. } = &mut *ledger;
        let found = deferred.allocate_on_stream(heap, stream, request);
        found.inspect(|&allocation| heap.remember(allocation));
        drop(ledger);
        let Some(allocation) = found else { return self.allocate(request) };
        self.notify_allocated(request, allocation);
        Ok(allocation)
    }

    /// Frees the user's device memory, for the stream with this id to reuse at once.
    ///
    /// # Safety
    ///
    /// Nothing uses the memory any more, except work that this stream's next work will run after.
    pub(crate) unsafe fn free_on_stream(&self, stream: u64, address: u64) -> Result<()> {
        if self.shell.observer().is_some() {
            self.prepare_observed_free(address)?;
        }
        let list = |Ledger { heap, deferred, .. }: &mut _, freed| {
            deferred.after_stream(heap, stream, freed)
        };
        match self.free_by(address, MemoryKind::Device, list)? {
            true => self.process_frees(WatchedQueues::Unknown),
            false => Ok(()),
        }
    }

    /// Takes back what streams hold, if that is due before the heap grows for `request`. Returns
    /// whether it was.
    pub(super) fn reclaim_streams(&self, request: &Request) -> Result<bool> {
        let is_due = self.with(|it| it.deferred.wants_fence_to_grow(&it.heap, request));
        if is_due { self.finish_fenced().map(|()| true) } else { Ok(false) }
    }
}

//! Allocating and freeing. The heap serves what it can, and this module makes the driver calls that
//! get it new blocks and give empty ones back.

use super::{Executor, Hooks, Ledger, Shell};
use crate::driver::{Advice, Capabilities, Failure, MemoryKind};
use crate::heap::{Allocation, Found, Heap, Owner, Pool, Refusal, Request};
use crate::lists::Storage;
use crate::observe::Happening;
use crate::queues::Lease;
use crate::ranges::Span;
use crate::states::DeviceState;
use crate::steps::{Attempt, Step};
use crate::{Error, Result};
use core::ops::Deref;

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Remedy {
    None,
    FinishDeferred,
    Trim,
    ExactSize,
}

#[cold]
fn refused_free<S: Storage>(heap: &Heap<S>, address: u64, asked: MemoryKind) -> Error {
    match heap.find(address) {
        None => Error::NotAllocated(address),
        Some(found) if found.owner != Owner::User => Error::NotYours(address),
        Some(Found { span: allocation, .. }) if allocation.start() != address => {
            Error::Interior { address, allocation }
        }
        Some(found) => Error::WrongKind { address, actual: found.pool.kind(), asked },
    }
}

impl<H: Shell> Executor<'_, H> {
    /// Allocates memory. Memory from [`Pool::Zeroed`] is all zeros.
    #[inline]
    pub fn allocate(&self, request: &Request) -> Result<Allocation> {
        let mut ledger = self.shell.ledger();
        let is_plain = matches!(ledger.state, DeviceState::Ready)
            && request.pool != Pool::Zeroed
            && !ledger.heap.is_guarding();
        let Ledger { heap, deferred, .. } = &mut *ledger;
        let fast = match is_plain {
            true => deferred.recycle(heap, request).or_else(|| heap.allocate_fast(request)),
            false => None,
        };
        let Some(allocation) = fast else {
            drop(ledger);
            return self.allocate_slowly(*request);
        };
        ledger.heap.remember(allocation);
        drop(ledger);
        self.notify_allocated(request, allocation);
        Ok(allocation)
    }

    #[inline]
    pub(super) fn notify_allocated(&self, request: &Request, allocation: Allocation) {
        let address = allocation.address();
        if request.owner == Owner::User {
            let span = || Span::between(address, address + request.size);
            self.notify(|| Happening::Allocated { pool: request.pool, span: span() });
        }
    }

    #[cold]
    fn allocate_slowly(&self, request: Request) -> Result<Allocation> {
        #[cfg(feature = "alloc")]
        let allocation = self.allocate_guarded(&request)?;
        #[cfg(not(feature = "alloc"))]
        let allocation = self.allocate_by_any_means(&request)?;
        if Heap::<H::Storage>::has_pool(Pool::Zeroed) && request.pool == Pool::Zeroed {
            // SAFETY: the memory was just allocated, and nobody else knows of it.
            let zeroed = unsafe { self.fill_unchecked(allocation.address(), &[0], request.size) };
            self.or_free(zeroed, allocation)?;
        }
        self.notify_allocated(&request, allocation);
        Ok(allocation)
    }

    /// Allocates shared memory with a hint, in a block of its own so that no neighbour is affected.
    pub fn allocate_advised(&self, size: u64, advice: Advice) -> Result<Allocation> {
        self.allocate_advised_as(&Request::new(Pool::Shared, size), advice)
    }

    /// The same for a request to the shared pool, which may have an alignment of its own.
    #[doc(hidden)]
    pub fn allocate_advised_as(&self, request: &Request, advice: Advice) -> Result<Allocation> {
        let (allocation, size) = (self.allocate(&request.in_own_block())?, request.size);
        // SAFETY: the memory was just allocated.
        let advised =
            self.checked(unsafe { self.driver().advise(allocation.address(), size, advice) });
        self.or_free(advised, allocation).map(|()| allocation)
    }

    fn or_free(&self, result: Result<()>, allocation: Allocation) -> Result<()> {
        // SAFETY: the allocation has not been handed out. The first error is the one to report.
        result.inspect_err(|_| _ = unsafe { self.free_allocation(allocation) })
    }

    /// Whether pinned host memory can be allocated: the device has it, and the storage its pool.
    pub(super) fn has_host_pool(&self) -> bool {
        Heap::<H::Storage>::has_pool(Pool::Host) && self.info().has(Capabilities::HOST_MEMORY)
    }

    /// Refuses a pool that the storage lacks. The compiler can then leave out that pool's code.
    #[inline(always)]
    fn check_pool(pool: Pool) -> Result<()> {
        let has_pool = Heap::<H::Storage>::has_pool(pool);
        has_pool.then_some(()).ok_or(Error::Unsupported("this pool with this storage"))
    }

    /// When memory or records run short, tries each remedy in turn.
    pub(super) fn allocate_by_any_means(&self, request: &Request) -> Result<Allocation> {
        Self::check_pool(request.pool)?;
        self.reclaim_completed();
        let mut last = Refusal::NeedBlock;
        for remedy in [Remedy::None, Remedy::FinishDeferred, Remedy::Trim, Remedy::ExactSize] {
            match remedy {
                Remedy::FinishDeferred => self.finish_deferred()?,
                Remedy::Trim => self.trim()?,
                Remedy::None | Remedy::ExactSize => {}
            }
            let is_last = remedy == Remedy::ExactSize;
            let mut tried = self.ready()?.heap.allocate_with_fallback(request, is_last);
            #[cfg(feature = "alloc")]
            if matches!(tried, Err(Refusal::NeedBlock)) && self.reclaim_streams(request)? {
                tried = self.ready()?.heap.allocate(request);
            }
            if matches!(tried, Err(Refusal::NeedBlock)) || is_last && tried.is_err() {
                tried = self.try_block(request, remedy)?;
            }
            match tried {
                Ok(allocation) => return Ok(allocation),
                Err(Refusal::BadAlignment) => return Err(Error::BadAlignment(request.align)),
                Err(Refusal::BadSize) => return Err(Error::BadSize(request.size)),
                Err(refusal) => last = refusal,
            }
            defmt_or_log::debug!("no room for {} bytes yet", request.size);
        }
        if last == Refusal::Full {
            return Err(Error::Full);
        }
        #[cfg(feature = "alloc")]
        if let Some(allocation) = self.allocate_after_others(request)? {
            return Ok(allocation);
        }
        let kind = request.pool.kind();
        let (in_use, cached) = self.with(|ledger| ledger.heap.held(request.pool));
        let free = if request.pool.bank() == 0 { self.driver().free_memory() } else { None };
        Err(Error::OutOfMemory { kind, requested: request.size, in_use, cached, free })
    }

    /// Gets a new block from the driver and serves `request` from it. If the driver is out of
    /// memory, the inner result is [`Refusal::NeedBlock`].
    #[inline(never)]
    pub(super) fn try_block(
        &self,
        request: &Request,
        remedy: Remedy,
    ) -> Result<core::result::Result<Allocation, Refusal>> {
        Self::check_pool(request.pool)?;
        let (kind, bank) = (request.pool.kind(), request.pool.bank());
        if bank != 0 && self.info().bank_size(bank) == 0 {
            return Err(Error::Unsupported("this bank of memory"));
        }
        let (needs, name) = match kind {
            MemoryKind::Device => (Capabilities::empty(), ""),
            MemoryKind::Host => (Capabilities::HOST_MEMORY, "pinned host memory"),
            MemoryKind::Shared => (Capabilities::SHARED_MEMORY, "shared memory"),
        };
        if !self.info().has(needs) {
            return Err(Error::Unsupported(name));
        }
        let exact = remedy == Remedy::ExactSize;
        let mut spec = match self.with(|ledger| ledger.heap.block_for(request, exact)) {
            Ok(spec) => spec,
            Err(refusal) => return Ok(Err(refusal)),
        };
        self.release_surplus()?;
        let address = loop {
            let allocated = match bank {
                0 => self.shell.hooks().allocate_block(self.shell, kind, spec.size()),
                _ => self.shell.hooks().allocate_in_bank(self.shell, bank, spec.size()),
            };
            if !allocated.is_err_and(|error| error.failure == Failure::OutOfMemory) {
                break self.checked(allocated)?;
            }
            // Settle for less only once the cache has gone back to the driver.
            match spec.smaller().filter(|_| remedy == Remedy::Trim) {
                Some(smaller) => spec = smaller,
                None => return Ok(Err(Refusal::NeedBlock)),
            }
        };
        let served = self.with(|ledger| ledger.heap.allocate_in(spec, address, request));
        if served.is_err() {
            // SAFETY: the heap did not take the block, so nothing uses it.
            unsafe { self.free_block(kind, address, false) }?;
        }
        #[cfg(feature = "alloc")]
        self.note_growth();
        Ok(served)
    }

    /// # Safety
    ///
    /// The block is the driver's, the heap does not have it, and nothing uses it.
    pub(super) unsafe fn free_block(
        &self,
        kind: MemoryKind,
        address: u64,
        is_idle: bool,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.shell.hooks().free_block(self.shell, kind, address, is_idle) })
    }

    /// Frees the user's allocation that starts at `address`. Anything else is refused.
    ///
    /// # Safety
    ///
    /// Nothing uses the memory any more, on the host or in any queue.
    #[inline]
    pub unsafe fn free(&self, address: u64, kind: MemoryKind) -> Result<()> {
        self.notify(|| Happening::Step(Step::Dropping { device: address }));
        let mut ledger = self.shell.ledger();
        let heap = &mut ledger.heap;
        let recalled =
            heap.recall(address, kind).filter(|&(allocation, ..)| heap.free(allocation).is_ok());
        let Some((_, pool, size)) = recalled else {
            return Err(self.refuse_free(ledger, address, kind));
        };
        let surplus = ledger.heap.may_have_surplus();
        drop(ledger);
        self.notify(|| Happening::Freed { pool, span: Span::between(address, address + size) });
        if surplus { self.release_surplus() } else { Ok(()) }
    }

    #[inline]
    pub(super) fn refuse_free(
        &self,
        ledger: impl Deref<Target = Ledger<H::Storage>>,
        address: u64,
        kind: MemoryKind,
    ) -> Error {
        let error = refused_free(&ledger.heap, address, kind);
        drop(ledger);
        self.refuse(Attempt::Free { address, kind }, error)
    }

    /// Frees any allocation by its handle.
    ///
    /// # Safety
    ///
    /// As for [`Executor::free`].
    pub unsafe fn free_allocation(&self, allocation: Allocation) -> Result<()> {
        self.with(|ledger| ledger.heap.free(allocation))
            .map_err(|_| Error::NotAllocated(allocation.address()))?;
        self.release_surplus()
    }

    /// Gives back the blocks that the heap may not keep. Inside a callback that is left to the next
    /// free, or the next end of a lease.
    #[cold]
    pub(super) fn release_surplus(&self) -> Result<()> {
        if self.shell.in_callback() { Ok(()) } else { self.release_blocks(false) }
    }

    /// Gives back the surplus, or `all` empty blocks. It carries on after a failure, and returns
    /// the first.
    fn release_blocks(&self, all: bool) -> Result<()> {
        let take = |Ledger { heap, .. }: &mut Ledger<_>| {
            let cached = |heap: &mut Heap<_>| {
                Heap::<H::Storage>::pools().find_map(|pool| heap.take_cached(pool))
            };
            heap.take_surplus().or_else(|| if all { cached(heap) } else { None })
        };
        let mut outcome = Ok(());
        while let Some((pool, block)) = self.with(take) {
            // SAFETY: the heap gave the block up, which it does only when nothing lives in it.
            let freed = unsafe { self.free_block(pool.kind(), block.start(), false) };
            if outcome.is_ok() {
                outcome = freed;
            }
        }
        outcome
    }

    /// Gives every cached block back to the driver, and the scratch memory of idle queues. It first
    /// waits for the device if freed memory is waiting for that.
    pub fn trim(&self) -> Result<()> {
        self.finish_fenced()?;
        self.notify(|| Happening::Step(Step::Trimming));
        self.with(|Ledger { heap, queues, .. }| {
            queues.idle_resources(|resources| {
                _ = resources.scratch.take().map(|(allocation, _)| heap.free(allocation))
            });
        });
        self.release_blocks(true)
    }

    /// Refuses a range that starts in our memory and is not inside one live allocation. Memory from
    /// elsewhere cannot be checked.
    pub fn check_range(&self, address: u64, len: u64) -> Result<()> {
        let range = Span::new(address, len).ok_or(Error::BadSize(len))?;
        let ledger = self.ready()?;
        let error = match ledger.heap.find(address) {
            Some(found) if !found.span.covers(range) => {
                Error::OutOfBounds { range, allocation: found.span }
            }
            None if ledger.heap.manages(address) => Error::NotAllocated(address),
            _ => return Ok(()),
        };
        drop(ledger);
        Err(self.refuse(Attempt::Access(range), error))
    }

    /// Scratch device memory of at least `size` bytes, which is kept in the queue resources. Also
    /// returns whether it is newly allocated. The queue must have no work that uses its earlier
    /// scratch memory.
    pub(crate) fn scratch(&self, lease: &mut Lease, size: u64) -> Result<(u64, bool)> {
        if let Some((allocation, _)) = lease.resources.scratch.filter(|&(_, len)| len >= size) {
            return Ok((allocation.address(), false));
        }
        if lease.resources.scratch.is_some() {
            // Earlier kernels on the queue may still be using it.
            self.drain(lease)?;
        }
        self.drop_scratch(lease)?;
        let allocation = self.allocate(&Request::new(Pool::Scratch, size).for_runtime())?;
        lease.resources.scratch = Some((allocation, size));
        Ok((allocation.address(), true))
    }

    pub(super) fn drop_scratch(&self, lease: &mut Lease) -> Result<()> {
        // SAFETY: only this queue's work used it, and callers know that to be over.
        lease
            .resources
            .scratch
            .take()
            .map_or(Ok(()), |(allocation, _)| unsafe { self.free_allocation(allocation) })
    }
}

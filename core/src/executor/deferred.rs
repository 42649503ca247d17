//! Deferred frees: putting memory on the list, and the waits and fences that give it back to the
//! heap.
//!
//! The [list](crate::deferred) decides when a fence is due, and there are two ways to take one. The
//! default blocks until the device is idle. The other records an event and returns. On CUDA that
//! invalidates any graph that the program is capturing, so it is used only when
//! [`Tuning::spare_captures`] is off.
//!
//! [`Tuning::spare_captures`]: super::Tuning::spare_captures

use super::{Executor, Hooks, Ledger, Shell};
use crate::deferred::{Deferred, Fence, Freed, HAS_DEFERRED, Policy};
use crate::driver::{Capabilities, MemoryKind};
use crate::events::Loan;
use crate::heap::{Allocation, Pool, Request};
use crate::lists::{Full, Storage};
use crate::observe::Happening;
use crate::queues::{Lease, Ticket};
use crate::ranges::Span;
use crate::steps::Step;
use crate::{Error, Result};

/// What the caller of `Executor::process_frees` knows about the *watched* queues, which fences wait
/// for.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum WatchedQueues {
    /// Their state is unknown, but it is safe to wait for them.
    Unknown,
    /// They have work, which may itself be waiting for the caller. So `process_frees` blocks only
    /// if the heap may hold no more deferred memory.
    Busy,
    /// Their work has completed. If no other library can use the device, a fence then costs
    /// nothing, and is taken for a batch of any size.
    Idle,
}

impl<S: Storage> Ledger<S> {
    /// Frees live memory once the queue has completed the work given to it so far.
    pub(super) fn defer(
        &mut self,
        lease: &mut Lease,
        allocation: Allocation,
    ) -> core::result::Result<(), Full> {
        self.deferred.after_queue(&mut self.heap, allocation, lease.ticket())?;
        (lease.has_deferred, lease.busy) = (true, true);
        Ok(())
    }
}

impl<H: Shell> Executor<'_, H> {
    /// Frees the user's allocation once the queue has completed the work given to it so far.
    ///
    /// # Safety
    ///
    /// Nothing but that work uses the memory any more.
    #[cfg(feature = "deferred-frees")]
    pub unsafe fn free_after(
        &self,
        lease: &mut Lease,
        address: u64,
        kind: MemoryKind,
    ) -> Result<()> {
        // Another thread may complete this free, and must not find the memory's lines still stale.
        self.land(lease)?;
        self.free_by(address, kind, |ledger, freed| match ledger.queues.holds(lease) {
            true => Ok(ledger.defer(lease, freed.allocation)?),
            false => Err(Error::Stale),
        })
        .map(drop)
    }

    /// Looks up the user's allocation and calls `list` to put it on the deferred frees. Returns
    /// whether [`Executor::process_frees`] has something to do.
    #[inline]
    pub(super) fn free_by<E: Into<Error>>(
        &self,
        address: u64,
        kind: MemoryKind,
        list: impl FnOnce(&mut Ledger<H::Storage>, Freed) -> core::result::Result<(), E>,
    ) -> Result<bool> {
        let mut ledger = self.shell.ledger();
        let Some((allocation, pool, size)) = ledger.heap.recall(address, kind) else {
            return Err(self.refuse_free(ledger, address, kind));
        };
        list(&mut ledger, Freed { allocation, pool, size }).map_err(E::into)?;
        let is_due = ledger.deferred.wants_fence() | ledger.heap.may_have_surplus();
        drop(ledger);
        self.notify(|| Happening::Freed { pool, span: Span::between(address, address + size) });
        Ok(is_due)
    }
}

impl<H: Shell> Executor<'_, H> {
    /// Frees the user's allocation, which other libraries' work may still be using. Like a driver's
    /// free it may wait for the device, but few calls do.
    ///
    /// # Safety
    ///
    /// Nothing uses the memory any more, except work that other libraries have already submitted.
    #[inline]
    pub(crate) unsafe fn free_exposed(&self, address: u64, kind: MemoryKind) -> Result<()> {
        if self.shell.observer().is_some() {
            self.prepare_observed_free(address)?;
        }
        let list =
            |Ledger { heap, deferred, .. }: &mut _, freed| deferred.free_exposed(heap, freed);
        if self.free_by(address, kind, list)? {
            self.process_frees(WatchedQueues::Unknown)
        } else {
            Ok(())
        }
    }

    /// The same for memory that [watched](Executor::watch) queues may be using too. It never waits.
    /// If it returns true, the caller must call [`Executor::process_frees`] as soon as it is safe
    /// to wait.
    ///
    /// # Safety
    ///
    /// Nothing uses the memory any more, except work already submitted to a watched queue, or to
    /// any queue of a device with [`Capabilities::FOREIGN_WORK`].
    #[inline]
    pub(crate) unsafe fn free_fenced(&self, address: u64, kind: MemoryKind) -> Result<bool> {
        let list = |Ledger { heap, deferred, .. }: &mut _, freed| deferred.after_fence(heap, freed);
        self.free_by(address, kind, list)
    }

    /// Notifies the observer of a coming free. The checker reads and overwrites the memory as soon
    /// as it is notified, so other libraries' work must complete first.
    #[cold]
    pub(super) fn prepare_observed_free(&self, address: u64) -> Result<()> {
        self.finish_for_checker()?;
        self.notify(|| Happening::Step(Step::Dropping { device: address }));
        Ok(())
    }

    /// Waits for other libraries' work if the heap has guards, whose bytes are about to be read.
    pub(super) fn finish_for_checker(&self) -> Result<()> {
        let is_needed = self.info().has(Capabilities::FOREIGN_WORK)
            && self.with(|ledger| ledger.heap.is_guarding() && ledger.is_ready())
            && !self.shell.in_callback();
        if is_needed { self.wait_for_own_device(true) } else { Ok(()) }
    }

    /// Says whether several front ends use the device, so that a free of one must wait for the
    /// [watched](Executor::watch) queues of another.
    pub(crate) fn set_shared(&self, is_shared: bool) {
        self.with(|ledger| ledger.deferred.set_shared(is_shared));
    }

    /// Makes fences wait for the work of this queue, until the lease ends.
    pub(crate) fn watch(&self, lease: &mut Lease) {
        self.with(|ledger| ledger.queues.watch(lease, true));
    }

    /// Stream-ordered reuse: takes device memory that matches `request` exactly from what
    /// [`Executor::free_after`] has deferred on this queue. Earlier work may still be using it, so
    /// at first only the queue's later work may use it.
    pub(crate) fn reuse(&self, lease: &mut Lease, request: &Request) -> Option<Allocation> {
        if request.pool != Pool::Device || !lease.has_deferred {
            return None;
        }
        let allocation = self.with(|Ledger { heap, deferred, .. }| {
            let allocation = deferred.revive(heap, lease.last_ticket(), request)?;
            heap.remember(allocation);
            Some(allocation)
        })?;
        self.notify_allocated(request, allocation);
        Some(allocation)
    }

    /// Whether so many frees wait for this queue that its owner should wait for it before
    /// allocating more.
    pub(crate) fn is_too_far_ahead(&self, lease: &Lease, pool: Pool) -> bool {
        lease.has_deferred
            && self.with(|it| it.deferred.wants_wait(&it.heap, lease.last_ticket(), pool))
    }

    /// Takes a fence if one is due, and gives the driver the blocks that the heap may not keep.
    /// Inside a callback it does nothing, and leaves both to the next call.
    #[cold]
    pub(crate) fn process_frees(&self, queues: WatchedQueues) -> Result<()> {
        if self.shell.in_callback() {
            return Ok(());
        }
        let (is_full, is_urgent) =
            self.with(|it| (it.deferred.wants_fence() && it.is_ready(), it.deferred.is_urgent()));
        match queues {
            WatchedQueues::Busy if !is_urgent => self.advance_fence().map(drop),
            WatchedQueues::Idle if !self.info().has(Capabilities::FOREIGN_WORK) => {
                self.finish_fenced()
            }
            _ => if is_full { self.end_batch() } else { Ok(()) }.and(self.release_surplus()),
        }
    }

    fn end_batch(&self) -> Result<()> {
        let must_wait = self.with(|it| it.deferred.is_urgent() || it.heap.is_guarding());
        if !must_wait && self.advance_fence()? {
            return Ok(());
        }
        self.wait_for_device(true)?;
        if must_wait {
            self.reclaim_completed();
        }
        Ok(())
    }

    /// Gives the heap the deferred frees whose fence has passed.
    pub(super) fn reclaim_completed(&self) {
        self.with(|Ledger { heap, deferred, .. }| deferred.reclaim_completed(heap));
    }

    /// Waits for all work on the device, including other libraries', and completes the frees that
    /// waited for a fence. Unless `spare_captures` is set, it may invalidate graph captures.
    pub(crate) fn finish_device(&self, spare_captures: bool) -> Result<()> {
        self.wait_for_device(spare_captures)?;
        self.reclaim_completed();
        if self.with(|it| it.heap.may_have_surplus()) { self.release_surplus() } else { Ok(()) }
    }

    /// Completes the frees that wait for a fence, if there are any.
    pub(crate) fn finish_fenced(&self) -> Result<()> {
        self.reclaim_completed();
        let is_needed = self.with(|ledger| ledger.deferred.awaits_fence() && ledger.is_ready());
        if is_needed && !self.shell.in_callback() { self.finish_device(true) } else { Ok(()) }
    }

    /// Completes every deferred free, because memory is short.
    pub(super) fn finish_deferred(&self) -> Result<()> {
        if HAS_DEFERRED {
            self.wait_for_queues(|deferred, ticket, _| deferred.last_on_queue(ticket));
            // Those frees may have filled a cache beyond its cap, and no other free need follow.
            self.release_surplus()?;
        }
        self.finish_fenced()
    }

    /// The blocking fence. The frees that it covers become completed, but stay on the list.
    fn wait_for_device(&self, spare_captures: bool) -> Result<()> {
        let (fence, is_needed, host_memory) = self.with(|Ledger { deferred, .. }| {
            (deferred.begin_fence(), deferred.awaits_fence(), deferred.has_host_memory())
        });
        if is_needed {
            self.shell
                .hooks()
                .each_peer(host_memory, &mut |peer| Executor::new(peer).wait_for_peer());
        }
        self.wait_for_own_device(spare_captures)?;
        self.with(|Ledger { heap, deferred, .. }| deferred.pass_fence(heap, fence));
        Ok(())
    }

    /// Waits for this device as part of another device's fence, and keeps it from shutting down
    /// meanwhile.
    fn wait_for_peer(&self) {
        if self.with(|ledger| ledger.is_ready().then(|| ledger.waiters += 1)).is_some() {
            // A device that has failed runs nothing more, and its own next use reports that.
            let _ = self.wait_for_own_device(true);
            self.with(|ledger| ledger.waiters -= 1);
        }
    }

    fn wait_for_own_device(&self, spare_captures: bool) -> Result<()> {
        let driver_waits = self.info().has(Capabilities::FOREIGN_WORK);
        // The driver's wait covers our queues too, but it does not serve kernels that call the
        // host, and would hang on one.
        if !driver_waits || self.shell.progress() {
            self.wait_for_queues(|_, passed, is_watched| is_watched.then_some(passed));
        }
        let spare_captures = spare_captures && self.shell.tuning().spare_captures;
        if driver_waits { self.checked(self.driver().wait_idle(spare_captures)) } else { Ok(()) }
    }

    /// Waits for each leased queue for which `until` gives a ticket, and passes that ticket.
    /// `until` is given the last ticket that the queue has passed, and whether it is watched.
    #[inline(never)]
    fn wait_for_queues(
        &self,
        until: impl Fn(&Deferred<H::Storage>, Ticket, bool) -> Option<Ticket>,
    ) {
        let mut last = None;
        while let Some((queue, ticket)) = self.with(|Ledger { queues, deferred, .. }| {
            queues.add_waiter(last, |passed, is_watched| until(deferred, passed, is_watched))
        }) {
            let failure = match self.wait_queue(queue) {
                Err(Error::Driver(error)) => Some(error),
                _ => None,
            };
            self.with(|ledger| {
                ledger.pass(ticket);
                ledger.queues.remove_waiter(ticket, failure);
            });
            last = Some(ticket);
        }
    }

    /// The non-blocking fence: records a new one, and polls both it and any earlier one that is
    /// still pending. Returns false if this kind of fence cannot be used now.
    pub(super) fn advance_fence(&self) -> Result<bool> {
        let Some(fence) = self.begin_unblocking_fence() else { return Ok(false) };
        let event = self.borrow_event(false)?;
        // Record before polling, because this call is where a driver notices that the program has
        // reset the device.
        // SAFETY: the event is lent to us.
        let recorded = self.checked(unsafe { self.driver().fence(event.event()) });
        recorded.inspect_err(|_| _ = self.return_event(false, event))?;
        let earlier = self.with(|ledger| ledger.fence.take());
        let polled = earlier.map_or(Ok(()), |(fence, event)| self.poll_fence(fence, event));
        polled.and(self.poll_fence(fence, event)).map(|()| true)
    }

    fn begin_unblocking_fence(&self) -> Option<Fence> {
        let (fence, host_memory) = self.with(|Ledger { deferred, .. }| {
            let can = !deferred.policy().fence_blocks && deferred.awaits_fence();
            can.then(|| (deferred.begin_fence(), deferred.has_host_memory()))
        })?;
        let mut has_peers = false;
        self.shell
            .hooks()
            .each_peer(host_memory, &mut |peer| has_peers |= peer.ledger().is_ready());
        (!has_peers).then_some(fence)
    }

    /// Passes the fence if its event has completed, and otherwise keeps both for a later look.
    fn poll_fence(&self, fence: Fence, event: Loan) -> Result<()> {
        // SAFETY: the event is lent to us.
        let passed = self.checked(unsafe { self.driver().query_event(event.event()) });
        self.with(|ledger| {
            match passed {
                Ok(true) => ledger.deferred.pass_fence(&mut ledger.heap, fence),
                // Keep only the oldest pending fence. If each new one replaced it, none might ever
                // pass on a device that is always busy.
                Ok(false) if ledger.fence.is_none() => return ledger.fence = Some((fence, event)),
                Ok(false) | Err(_) => {}
            }
            let _ = ledger.events[0].give_back(event);
        });
        passed.map(drop)
    }

    /// What the list needs to know of this device.
    pub(super) fn deferral_policy(&self) -> Policy {
        let (info, spare_captures) = (self.info(), self.shell.tuning().spare_captures);
        Policy {
            has_foreign_work: info.has(Capabilities::FOREIGN_WORK),
            fence_blocks: spare_captures || !info.has(Capabilities::FENCE),
            #[cfg(feature = "alloc")]
            keep: self.cache_to_keep(),
            #[cfg(not(feature = "alloc"))]
            keep: 0,
        }
    }
}

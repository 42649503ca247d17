//! Deferred frees: memory that has been freed while work on the device may still use it.
//!
//! A driver's own free waits for the device, and programs rely on that: they hand a buffer to
//! cuBLAS and free it on the next line. A free into our heap calls no driver and does not wait. So
//! the memory goes on this list, and the heap gets it back only when the work is over. There is one
//! list for each device.
//!
//! A buffer goes through these steps:
//!
//! 1. The program frees it. The heap *retires* it: its address is refused from then on, and its
//!    memory is not handed out. The list records which of two things it waits for.
//!    - A position in one queue ([`Deferred::after_queue`]), if only that queue can be using it.
//!    - A fence ([`Deferred::after_fence`]), if any work can be, including that of other libraries.
//!      A fence is a point behind all work on the device, so it also covers every position in every
//!      queue.
//! 2. More buffers are freed, with no driver call. A fence covers everything freed before it, so
//!    one fence serves the whole batch. When the batch is full, [`Deferred::wants_fence`] returns
//!    true.
//! 3. The executor gets a fence number from [`Deferred::begin_fence`], and then has the driver
//!    wait.
//! 4. The wait ends. For a queue position, [`Deferred::pass_queue`] gives the memory back to the
//!    heap. For a fence, [`Deferred::pass_fence`] makes the entry *completed*: it is safe to reuse,
//!    but stays on the list.
//! 5. New allocations reuse completed entries, oldest first, as long as each asks for the same pool
//!    and size as the entry has ([`Deferred::recycle`]). In a loop, this saves the heap from
//!    coalescing and splitting the same memory in every batch. Any other request, the next fence or
//!    a trim gives the remaining completed entries to the heap.
//!
//! Memory that was allocated and freed inside one target region never comes here: the program has
//! not seen its address, and the region has been waited for. Any other entry of the mapping table
//! is freed with [`Deferred::free_exposed`]. Its caller reads `wants_fence` before it drops the
//! lock, and if that is true calls `Executor::process_frees` afterwards.
//!
//! A framework such as PyTorch frees in the order of its own streams. Those frees wait for a fence
//! too, and the `streams` module lets the same stream reuse them meanwhile.
//!
//! The list has no byte limit of its own: retired memory counts against the heap's limit on unused
//! memory.

#[cfg(feature = "alloc")]
pub(crate) mod streams;

use crate::heap::{Allocation, Heap, Pool, Request};
use crate::lists::{Arena, Full, Head, Id, List, ManyArena, Storage};
use crate::queues::Ticket;

/// Without this feature the list is always full, and the code that takes frees off it is left out.
pub(crate) const HAS_DEFERRED: bool = cfg!(feature = "deferred-frees");

#[cfg(feature = "deferred-frees")]
type Entries<S> = ManyArena<Entry, S>;
#[cfg(not(feature = "deferred-frees"))]
type Entries<S> = ManyArena<Entry, <S as Storage>::Minimal>;

/// Fences serve other libraries and other front ends, which firmware does not have. Without `alloc`
/// their code is left out, and a driver that announces foreign work is refused.
pub(crate) const HAS_FENCES: bool = cfg!(feature = "alloc");

/// The most frees in a batch. One fence shared by this many frees costs each of them little.
const BATCH: u64 = 256;
/// Frees up to this size do not count towards [`BATCH`]. LLVM's runtime pools such memory and frees
/// it without waiting, so a program may free it while one of its kernels waits for the host. A
/// blocking fence at that moment would deadlock.
const SMALL: u64 = 8 << 10;
/// A small free counts as at least this many bytes, which bounds the number of entries.
const LEAST_WEIGHT: u64 = 4 << 10;
/// The most frees that may wait for one queue before the queue's owner is asked to wait for it.
const MOST_ON_QUEUE: u32 = 1024;

/// What the list needs to know of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Other libraries can submit work to the device.
    pub has_foreign_work: bool,
    /// Taking a fence blocks the thread. Only a call from the program may take one then, and the
    /// idle trim may not.
    pub fence_blocks: bool,
    /// The unused bytes that an idle process may hold. If fences block, at most this many bytes are
    /// left waiting for one, since the idle trim cannot release them.
    pub keep: u64,
}

/// An allocation that is being freed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Freed {
    /// Its handle.
    pub allocation: Allocation,
    /// Where it is from.
    pub pool: Pool,
    /// The bytes that were asked for.
    pub size: u64,
}

/// The number of a fence. It covers every free that was waiting for a fence when it began.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence(u64);

struct Entry {
    allocation: Allocation,
    /// What it waits for: a position in a queue, or the number of the first fence that covers it.
    until: u64,
    next: Id,
}

/// The entries that wait for one queue, or for fences, oldest first.
#[derive(Clone, Copy)]
struct Chain {
    oldest: Head,
    newest: Head,
    count: u32,
}

impl Chain {
    const EMPTY: Self = Self { oldest: Head::NONE, newest: Head::NONE, count: 0 };

    #[inline]
    fn push<S: Storage>(
        &mut self,
        entries: &mut Entries<S>,
        allocation: Allocation,
        until: u64,
    ) -> Result<(), Full> {
        let id = entries.insert(Entry { allocation, until, next: Id::NONE })?;
        match entries.get_mut(self.newest.replace(id)) {
            Some(newest) => newest.next = id,
            None => self.oldest.set(id),
        }
        self.count += 1;
        Ok(())
    }

    /// Takes out the entry behind `earlier`, or the oldest if that is [`Id::NONE`].
    #[inline]
    fn remove_after<S: Storage>(
        &mut self,
        entries: &mut Entries<S>,
        earlier: Id,
    ) -> Option<Allocation> {
        let entry = entries.remove(entries.get(earlier).map_or(self.oldest.get(), |it| it.next))?;
        match entries.get_mut(earlier) {
            Some(earlier) => earlier.next = entry.next,
            None => self.oldest.set(entry.next),
        }
        if entry.next == Id::NONE {
            self.newest.set(earlier);
        }
        self.count -= 1;
        Some(entry.allocation)
    }

    /// Gives the heap the memory of every entry whose position or fence number is at most `passed`.
    fn reclaim<S: Storage>(&mut self, entries: &mut Entries<S>, heap: &mut Heap<S>, passed: u64) {
        while entries.get(self.oldest.get()).is_some_and(|oldest| oldest.until <= passed)
            && let Some(allocation) = self.remove_after::<S>(entries, Id::NONE)
        {
            // It was retired when it was listed, so this cannot be refused.
            let _ = heap.reclaim(allocation);
        }
    }
}

/// The frees since the last fence was begun.
#[derive(Clone, Copy)]
struct Batch {
    bytes: u64,
    /// The batch is full when this exceeds [`Policy::keep`]. Each free adds a weight that makes one
    /// sum enforce both the limit on bytes and the limit of [`BATCH`] frees.
    weight: u64,
    /// The bytes that the batch keeps from going back to the driver. The batch is also full when
    /// this exceeds [`Policy::keep`]. It is far more than `bytes` when small frees were the last
    /// allocations in their blocks.
    held: u64,
    is_full: bool,
    /// The heap must get the memory back before the free returns, even if that takes a wait.
    is_urgent: bool,
}

impl Batch {
    const EMPTY: Self = Self { bytes: 0, weight: 0, held: 0, is_full: false, is_urgent: false };
}

/// The deferred frees of one device. See the [module](self).
pub struct Deferred<S: Storage> {
    entries: Entries<S>,
    /// The frees that wait for each queue, indexed by the queue's slot.
    queues: S::Few<Chain>,
    fenced: Chain,
    #[cfg(feature = "alloc")]
    streams: streams::StreamFrees,
    /// The number that the next fence gets.
    next_fence: u64,
    /// Every fence with a lower number has passed.
    first_unpassed: u64,
    /// Some entries may be completed. While this is false, allocations need not look at the list.
    has_completed: bool,
    batch: Batch,
    /// Pinned host memory or shared memory is waiting for a fence. Any device can be using such
    /// memory, so the fence must cover the other devices too.
    has_host_memory: bool,
    /// Several front ends use the device, and none knows of the work in another's queues.
    is_shared: bool,
    policy: Policy,
}

impl<S: Storage> Default for Deferred<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Deferred<S> {
    /// An empty list, for a device that only our own queues use.
    pub const fn new() -> Self {
        Self {
            entries: Arena::new(),
            queues: List::EMPTY,
            fenced: Chain::EMPTY,
            #[cfg(feature = "alloc")]
            streams: streams::StreamFrees::EMPTY,
            next_fence: 0,
            first_unpassed: 0,
            has_completed: false,
            batch: Batch::EMPTY,
            has_host_memory: false,
            is_shared: false,
            policy: Policy { has_foreign_work: false, fence_blocks: false, keep: 0 },
        }
    }

    /// Sets the device's policy.
    pub fn configure(&mut self, policy: Policy) {
        self.policy = policy;
    }

    /// Sets whether several front ends use the device. Each must then treat the others as it does
    /// other libraries.
    pub fn set_shared(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
    }

    /// The policy that was last set.
    #[inline]
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// Frees a live allocation once the queue has passed `ticket`, which must be that queue's
    /// newest.
    pub fn after_queue(
        &mut self,
        heap: &mut Heap<S>,
        allocation: Allocation,
        ticket: Ticket,
    ) -> Result<(), Full> {
        if !HAS_DEFERRED {
            return Err(Full);
        }
        while self.queues.len() <= ticket.slot().0 as usize {
            self.queues.push(Chain::EMPTY)?;
        }
        let chain = self.queues.get_mut(ticket.slot().0 as usize).ok_or(Full)?;
        chain.push::<S>(&mut self.entries, allocation, ticket.sequence())?;
        // It is live, so this cannot be refused.
        let _ = heap.retire(allocation);
        Ok(())
    }

    /// Frees live memory once a fence that begins after this call has passed.
    #[inline]
    pub fn after_fence(&mut self, heap: &mut Heap<S>, freed: Freed) -> Result<(), Full> {
        if !HAS_FENCES {
            return Err(Full);
        }
        let Freed { allocation, pool, size } = freed;
        self.fenced.push::<S>(&mut self.entries, allocation, self.next_fence)?;
        let held = heap.held_by_retired(pool);
        // It is live, so this cannot be refused.
        let _ = heap.retire(allocation);
        self.has_host_memory |= matches!(pool, Pool::Host | Pool::Shared);

        let (Policy { fence_blocks, keep, .. }, batch) = (self.policy, &mut self.batch);
        let share = keep / BATCH + 1;
        let weight = match (fence_blocks, size <= SMALL) {
            (true, true) => size.max(LEAST_WEIGHT),
            (true, false) => size.max(share),
            (false, _) => share,
        };
        batch.bytes = batch.bytes.saturating_add(size);
        batch.weight = batch.weight.saturating_add(weight);
        batch.held = batch.held.saturating_add(heap.held_by_retired(pool).saturating_sub(held));
        batch.is_urgent |= heap.cache_room(pool) == 0 || size > heap.settings(pool).largest_pooled;
        // End the batch before another free of this size would take it over the cache's limit.
        // Otherwise a loop would get a block from the driver and give it back in every batch.
        //
        // With guards on, every free ends the batch: the checker can detect writes to freed memory
        // only once that memory has left this list.
        batch.is_full |= batch.is_urgent
            || heap.is_guarding()
            || batch.weight.max(batch.held) > keep
            || batch.bytes.saturating_add(size) > heap.cache_limit(pool);
        Ok(())
    }

    /// Frees live memory that no queue of ours uses, but whose address the program has had, so that
    /// another library may be using it. On [`Full`] it stays live.
    #[inline]
    pub fn free_exposed(&mut self, heap: &mut Heap<S>, freed: Freed) -> Result<(), Full> {
        if self.policy.has_foreign_work || self.is_shared {
            return self.after_fence(heap, freed);
        }
        // It is live, so this cannot be refused.
        let _ = heap.free(freed.allocation);
        Ok(())
    }

    /// Whether the batch is full, so that the thread that freed last must take a fence.
    #[inline]
    pub fn wants_fence(&self) -> bool {
        HAS_FENCES && self.batch.is_full
    }

    /// Whether the caller must also wait for that fence, because the heap may not hold the batch.
    pub fn is_urgent(&self) -> bool {
        self.batch.is_urgent
    }

    /// Whether anything waits for a fence.
    pub fn awaits_fence(&self) -> bool {
        #[cfg(feature = "alloc")]
        if !self.streams.is_empty() {
            return true;
        }
        HAS_FENCES
            && self
                .entries
                .get(self.fenced.newest.get())
                .is_some_and(|it| it.until >= self.first_unpassed)
    }

    /// Whether pinned host or shared memory, which any device can reach, waits for a fence.
    pub fn has_host_memory(&self) -> bool {
        self.has_host_memory
    }

    /// Ends the batch. Call it before the driver is asked for the fence. A fence that is never
    /// passed does no harm: the next one covers its frees too.
    pub fn begin_fence(&mut self) -> Fence {
        self.batch = Batch::EMPTY;
        self.next_fence += 1;
        Fence(self.next_fence - 1)
    }

    /// Notes that the fence has passed. What waited for it, or for an earlier one, is completed.
    pub fn pass_fence(&mut self, heap: &mut Heap<S>, fence: Fence) {
        self.reclaim_completed(heap);
        self.first_unpassed = self.first_unpassed.max(fence.0 + 1);
        self.has_completed = true;
        #[cfg(feature = "alloc")]
        self.streams.reclaim(heap, fence.0);
        self.has_host_memory &= self.awaits_fence();
    }

    /// Gives the heap every completed entry.
    #[inline(never)]
    pub fn reclaim_completed(&mut self, heap: &mut Heap<S>) {
        if HAS_FENCES && core::mem::take(&mut self.has_completed) {
            self.fenced.reclaim(&mut self.entries, heap, self.first_unpassed - 1);
        }
    }

    /// Reuses the oldest completed entry for `request`, if it is an exact match. Otherwise the heap
    /// gets all completed entries back, so that it does not grow while they lie unused.
    #[inline]
    pub fn recycle(&mut self, heap: &mut Heap<S>, request: &Request) -> Option<Allocation> {
        if !HAS_FENCES || !self.has_completed {
            return None;
        }
        let oldest = self.entries.get(self.fenced.oldest.get());
        let completed = oldest.filter(|oldest| oldest.until < self.first_unpassed);
        if let Some(revived) =
            completed.and_then(|completed| heap.revive(completed.allocation, request))
        {
            self.fenced.remove_after::<S>(&mut self.entries, Id::NONE);
            return Some(revived);
        }
        self.reclaim_completed(heap);
        None
    }

    /// Gives the heap the memory that waited for this ticket, or an earlier one of the same queue.
    #[inline]
    pub fn pass_queue(&mut self, heap: &mut Heap<S>, ticket: Ticket) {
        let chain = self.queues.get_mut(ticket.slot().0 as usize);
        if let Some(chain) = chain.filter(|chain| HAS_DEFERRED && chain.count != 0) {
            chain.reclaim(&mut self.entries, heap, ticket.sequence());
        }
    }

    /// The last position that a free waits for in the ticket's queue.
    pub fn last_on_queue(&self, ticket: Ticket) -> Option<Ticket> {
        let chain = self.queues.get(ticket.slot().0 as usize)?;
        Some(ticket.at(self.entries.get(chain.newest.get())?.until))
    }

    /// Whether the owner of the ticket's queue should wait for it before it allocates from `pool`.
    pub fn wants_wait(&self, heap: &Heap<S>, ticket: Ticket, pool: Pool) -> bool {
        let count = self.queues.get(ticket.slot().0 as usize).map_or(0, |chain| chain.count);
        count >= MOST_ON_QUEUE || count != 0 && heap.cache_room(pool) == 0
    }

    /// Reuses for `request` the oldest exact match among the frees that wait for the ticket's
    /// queue. Earlier work may still be using the memory, so at first only later work on the same
    /// queue may use it.
    pub fn revive(
        &mut self,
        heap: &mut Heap<S>,
        ticket: Ticket,
        request: &Request,
    ) -> Option<Allocation> {
        let chain = self.queues.get_mut(ticket.slot().0 as usize)?;
        let (mut earlier, mut id) = (Id::NONE, chain.oldest.get());
        loop {
            let entry = self.entries.get(id)?;
            if let Some(revived) = heap.revive(entry.allocation, request) {
                chain.remove_after::<S>(&mut self.entries, earlier);
                return Some(revived);
            }
            (earlier, id) = (id, entry.next);
        }
    }

    /// Forgets everything, when the heap is being emptied.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.queues.clear();
        #[cfg(feature = "alloc")]
        {
            self.streams = streams::StreamFrees::EMPTY;
        }
        (self.fenced, self.batch, self.has_host_memory) = (Chain::EMPTY, Batch::EMPTY, false);
        self.has_completed = false;
    }
}

//! Memory that has been freed while work on the device may still use it.
//!
//! A driver's own free waits for the device, and programs rely on that: they hand a buffer to cuBLAS
//! and free it on the next line. A pooled free calls no driver, so the memory goes on this list, and
//! the heap gets it back only when the work is over. There is one list for each device.
//!
//! A buffer's way through the list:
//!
//! 1. The program frees it. The heap *retires* it: its address is refused from then on, and its
//!    memory is not handed out. The list notes what it waits for, which is one of two things.
//!    - A position in one queue ([`Deferred::after_queue`]), if only that queue can be using it.
//!    - A fence ([`Deferred::after_fence`]), if any work can, that of other libraries too. A fence is
//!      a point behind all work on the device, so it also covers every position in every queue.
//! 2. More buffers follow, with no driver call. A fence covers all that was freed before it, so one
//!    serves the whole batch. When the batch is full, [`Deferred::wants_fence`] says so.
//! 3. The executor gets a number from [`Deferred::begin_fence`], and then has the driver wait.
//! 4. [`Deferred::pass_queue`] gives the memory back to the heap. [`Deferred::pass_fence`] makes it
//!    *ripe*: it waits for nothing, but stays listed.
//! 5. Requests take ripe entries, oldest first, for as long as they ask for just the same
//!    ([`Deferred::recycle`]). That spares the heap from joining and splitting the same memory in
//!    every batch of a loop. Any other request, the next fence or a trim gives the rest to the heap.
//!
//! Memory that was made and freed inside one target region never comes here: the program has not
//! seen its address, and the region has been waited for. Any other entry of the mapping table is
//! freed with [`Deferred::free_exposed`]. Its caller reads `wants_fence` before it drops the lock,
//! and if that is true calls `Executor::relieve` afterwards.
//!
//! Retired memory counts against the heap's limit on unused memory, which is the list's one cap.

use crate::heap::{Allocation, Heap, Pool, Request};
use crate::lists::{Arena, Full, Id, List, ManyArena, Storage};
use crate::queues::Ticket;

/// A batch has at most this many frees, which spreads the cost of its fence thinly enough.
const BATCH: u64 = 256;
/// LLVM's runtime keeps memory up to this size in a pool, and so frees it with no wait. A program
/// may do that while one of its kernels waits for the host, where a fence that blocks would never
/// end. So these frees do not count towards [`BATCH`].
const SMALL: u64 = 8 << 10;
/// A small free counts as at least this many bytes, which bounds the number of entries.
const LEAST_WEIGHT: u64 = 4 << 10;
/// The most frees that wait for one queue before its owner is told to wait.
const MOST_ON_QUEUE: u32 = 1024;

/// What the list needs to know of its device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Policy {
    /// Other libraries can give the device work.
    pub has_foreign_work: bool,
    /// Taking a fence blocks, so only a call of the program's may take one, and the idle trim may not.
    pub fence_blocks: bool,
    /// The unused bytes that an idle process may hold. If a fence blocks, no more than these are
    /// left waiting for one.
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

/// Stands for all frees that waited for a fence when it was made.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Fence(u64);

struct Entry {
    allocation: Allocation,
    /// The position in the queue, or the number of the first fence that covers it.
    until: u64,
    next: Id,
}

/// The entries that wait for one queue, or for fences, oldest first.
#[derive(Clone, Copy)]
struct Chain {
    oldest: Id,
    newest: Id,
    count: u32,
}

impl Chain {
    const EMPTY: Self = Self { oldest: Id::NONE, newest: Id::NONE, count: 0 };

    #[inline]
    fn push<S: Storage>(
        &mut self,
        entries: &mut ManyArena<Entry, S>,
        allocation: Allocation,
        until: u64,
    ) -> Result<(), Full> {
        let id = entries.insert(Entry { allocation, until, next: Id::NONE })?;
        match entries.get_mut(core::mem::replace(&mut self.newest, id)) {
            Some(newest) => newest.next = id,
            None => self.oldest = id,
        }
        self.count += 1;
        Ok(())
    }

    /// Takes out the entry behind `earlier`, or the oldest if that is [`Id::NONE`].
    #[inline]
    fn remove_after<S: Storage>(
        &mut self,
        entries: &mut ManyArena<Entry, S>,
        earlier: Id,
    ) -> Option<Allocation> {
        let entry = entries.remove(entries.get(earlier).map_or(self.oldest, |it| it.next))?;
        match entries.get_mut(earlier) {
            Some(earlier) => earlier.next = entry.next,
            None => self.oldest = entry.next,
        }
        if entry.next == Id::NONE {
            self.newest = earlier;
        }
        self.count -= 1;
        Some(entry.allocation)
    }

    /// Gives the heap the memory of the entries that wait for nothing beyond `passed`.
    fn reclaim<S: Storage>(
        &mut self,
        entries: &mut ManyArena<Entry, S>,
        heap: &mut Heap<S>,
        passed: u64,
    ) {
        while entries.get(self.oldest).is_some_and(|oldest| oldest.until <= passed)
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
    /// The batch is full when this exceeds [`Policy::keep`].
    weight: u64,
    /// The same goes for this, the memory that it keeps from going back to the driver. That is far
    /// more than `bytes` if small frees are the last to leave their blocks.
    held: u64,
    is_full: bool,
    /// The memory must be back before the free returns, even if that takes a wait.
    is_urgent: bool,
}

impl Batch {
    const EMPTY: Self = Self { bytes: 0, weight: 0, held: 0, is_full: false, is_urgent: false };
}

/// The deferred frees of one device. See the [module](self).
pub struct Deferred<S: Storage> {
    entries: ManyArena<Entry, S>,
    /// By the queue's slot.
    queues: S::Few<Chain>,
    fenced: Chain,
    /// The number that the next fence gets.
    next_fence: u64,
    /// Every fence with a lower number has passed.
    first_unpassed: u64,
    /// Some entries may be ripe. It spares most allocations a look at the list.
    has_ripe: bool,
    batch: Batch,
    /// Memory that the host can reach waits for a fence. Any device can be using that.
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
            next_fence: 0,
            first_unpassed: 0,
            has_ripe: false,
            batch: Batch::EMPTY,
            has_host_memory: false,
            is_shared: false,
            policy: Policy { has_foreign_work: false, fence_blocks: true, keep: 0 },
        }
    }

    /// Says what the device is like.
    pub fn configure(&mut self, policy: Policy) {
        self.policy = policy;
    }

    /// Says whether several front ends use the device. Each is then another library to the rest.
    pub fn set_shared(&mut self, is_shared: bool) {
        self.is_shared = is_shared;
    }

    /// What it was last told of the device.
    #[inline]
    pub fn policy(&self) -> Policy {
        self.policy
    }

    /// Frees live memory once the ticket's queue has passed the ticket, which is its newest.
    pub fn after_queue(
        &mut self,
        heap: &mut Heap<S>,
        allocation: Allocation,
        ticket: Ticket,
    ) -> Result<(), Full> {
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
        // The batch ends before another free like this one would take it over the cache's limit.
        // Otherwise a loop would get a block from the driver and give it back in every batch.
        // The checker sees writes to freed memory only once that has left the list.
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

    /// Whether the batch is full, so that whoever freed last must see to a fence.
    #[inline]
    pub fn wants_fence(&self) -> bool {
        self.batch.is_full
    }

    /// Whether that fence must be waited for: the heap has no room for the batch.
    pub fn is_urgent(&self) -> bool {
        self.batch.is_urgent
    }

    /// Whether anything waits for a fence.
    pub fn awaits_fence(&self) -> bool {
        self.entries.get(self.fenced.newest).is_some_and(|it| it.until >= self.first_unpassed)
    }

    /// Whether some of that is memory that the host, and so any device, can reach.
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

    /// Notes that the fence has passed. What waited for it, or for an earlier one, is ripe.
    pub fn pass_fence(&mut self, heap: &mut Heap<S>, fence: Fence) {
        self.reclaim_ripe(heap);
        self.first_unpassed = self.first_unpassed.max(fence.0 + 1);
        self.has_ripe = true;
        self.has_host_memory &= self.awaits_fence();
    }

    /// Gives the heap every ripe entry.
    #[inline(never)]
    pub fn reclaim_ripe(&mut self, heap: &mut Heap<S>) {
        if core::mem::take(&mut self.has_ripe) {
            self.fenced.reclaim(&mut self.entries, heap, self.first_unpassed - 1);
        }
    }

    /// Makes the oldest ripe entry live again if it is just what `request` asks for. Otherwise the
    /// heap gets all ripe entries, so that it does not grow while they lie unused.
    #[inline]
    pub fn recycle(&mut self, heap: &mut Heap<S>, request: &Request) -> Option<Allocation> {
        if !self.has_ripe {
            return None;
        }
        let oldest = self.entries.get(self.fenced.oldest);
        let ripe = oldest.filter(|oldest| oldest.until < self.first_unpassed);
        if ripe.is_some_and(|ripe| heap.revive(ripe.allocation, request)) {
            return self.fenced.remove_after::<S>(&mut self.entries, Id::NONE);
        }
        self.reclaim_ripe(heap);
        None
    }

    /// Gives the heap what waited for the ticket's queue to come this far.
    #[inline]
    pub fn pass_queue(&mut self, heap: &mut Heap<S>, ticket: Ticket) {
        let chain = self.queues.get_mut(ticket.slot().0 as usize);
        if let Some(chain) = chain.filter(|chain| chain.count != 0) {
            chain.reclaim(&mut self.entries, heap, ticket.sequence());
        }
    }

    /// The last position that a free waits for in the ticket's queue.
    pub fn last_on_queue(&self, ticket: Ticket) -> Option<Ticket> {
        let chain = self.queues.get(ticket.slot().0 as usize)?;
        Some(ticket.at(self.entries.get(chain.newest)?.until))
    }

    /// Whether the owner of the ticket's queue should wait for it before it allocates from `pool`.
    pub fn wants_wait(&self, heap: &Heap<S>, ticket: Ticket, pool: Pool) -> bool {
        let count = self.queues.get(ticket.slot().0 as usize).map_or(0, |chain| chain.count);
        count >= MOST_ON_QUEUE || count != 0 && heap.cache_room(pool) == 0
    }

    /// Makes the oldest allocation that waits for the ticket's queue, and is just what `request` asks
    /// for, live again. Only later work of that queue may use it at once.
    pub fn revive(
        &mut self,
        heap: &mut Heap<S>,
        ticket: Ticket,
        request: &Request,
    ) -> Option<Allocation> {
        let chain = self.queues.get_mut(ticket.slot().0 as usize)?;
        let (mut earlier, mut id) = (Id::NONE, chain.oldest);
        loop {
            let entry = self.entries.get(id)?;
            if heap.revive(entry.allocation, request) {
                return chain.remove_after::<S>(&mut self.entries, earlier);
            }
            (earlier, id) = (id, entry.next);
        }
    }

    /// Forgets everything, when the heap is being emptied.
    pub fn clear(&mut self) {
        self.entries.clear();
        self.queues.clear();
        (self.fenced, self.batch, self.has_host_memory) = (Chain::EMPTY, Batch::EMPTY, false);
        self.has_ripe = false;
    }
}

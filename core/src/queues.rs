//! The pool of queues (streams), and a record of how far each queue has got.
//!
//! An operation takes a [`Lease`] on an idle queue, submits its work, and gives the queue back. A
//! [`Ticket`] names a position in a queue's work, so that another thread or a deferred free can
//! wait for that position.

use crate::driver::{DriverError, Event, Queue};
use crate::heap::Allocation;
use crate::lists::{Arena, FewArena, Full, Head, Id, Storage};
use crate::ranges::Span;

const SEQUENCE_BITS: u32 = 48;

/// A position in one queue's work: the queue's slot and a submission index. A ticket has *passed*
/// once the queue is known to have completed everything before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

impl Ticket {
    /// Given to nobody: sequence numbers start at 1.
    pub(crate) const NONE: Self = Self(0);

    fn new(slot: Id, sequence: u64) -> Self {
        Self(u64::from(slot.0) << SEQUENCE_BITS | sequence)
    }

    /// The ticket of the same queue with another sequence number.
    pub(crate) fn at(self, sequence: u64) -> Self {
        Self::new(self.slot(), sequence)
    }

    pub(crate) fn slot(self) -> Id {
        Id((self.0 >> SEQUENCE_BITS) as u32)
    }

    pub(crate) fn sequence(self) -> u64 {
        self.0 & ((1 << SEQUENCE_BITS) - 1)
    }
}

/// The staging buffer, events and scratch memory of a queue. They stay with it from one lease to
/// the next, so that an operation on a reused queue has nothing to create.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QueueResources {
    pub(crate) staging: Option<Allocation>,
    pub(crate) events: [Option<Event>; 2],
    pub(crate) scratch: Option<(Allocation, u64)>,
}

/// The exclusive right to submit work to a queue, until the lease is released.
#[derive(Debug)]
#[must_use = "a lease that is not released keeps its queue until the device is reset"]
pub struct Lease {
    queue: Queue,
    last: Ticket,
    /// Tells this lease from earlier and later ones of the same slot.
    serial: u32,
    pub(crate) resources: QueueResources,
    /// Work has been submitted since the last wait.
    pub(crate) busy: bool,
    /// The next submission must be started before it is waited for: see `start_next`.
    pub(crate) starts_next: bool,
    /// Deferred frees are waiting for this queue.
    pub(crate) has_deferred: bool,
    /// Fences wait for this queue.
    pub(crate) is_watched: bool,
    /// The host cache lines to invalidate once the queue's downloads have completed.
    pub(crate) landing: Span,
}

impl Lease {
    /// The driver's queue.
    pub fn queue(&self) -> Queue {
        self.queue
    }

    /// Says that the caller means to flush the next submission. A synchronous executor, or an
    /// observer that waits for each submission, then also flushes it before waiting.
    ///
    /// Without a flush, a driver may run the work on the waiting thread. Other work must be allowed
    /// to run that way, because a thread inside a library's constructor cannot wait for a new
    /// thread.
    pub(crate) fn start_next(&mut self) {
        self.starts_next = true;
    }

    /// A new ticket, behind all work submitted so far.
    pub(crate) fn ticket(&mut self) -> Ticket {
        self.last.0 += 1;
        self.last
    }

    pub(crate) fn last_ticket(&self) -> Ticket {
        self.last
    }
}

struct Slot {
    queue: Queue,
    /// The queue belongs to someone else, so it is never pooled or destroyed.
    adopted: bool,
    /// The serial number of its lease, or 0 while it is idle.
    lease: u32,
    passed: u64,
    /// A sequence number, and the event that was recorded at that position.
    marked: Option<(u64, Event)>,
    /// Empty while the queue is leased, since the lease holds them.
    resources: QueueResources,
    next_idle: Id,
    is_watched: bool,
    /// How many waiters there are: threads that wait for this queue without holding its lease.
    /// `failure` is the first error that the driver gave one of them.
    waiters: u32,
    failure: Option<DriverError>,
}

/// The queues of one device.
pub struct Queues<S: Storage> {
    slots: FewArena<Slot, S>,
    /// The head of the idle list. The queue released last comes first, since its buffers are still
    /// in the processor's cache.
    idle: Head,
    leased: usize,
    last_serial: u32,
    /// Where a new slot's sequence numbers start. Slots are reused, and the tickets of a slot's
    /// earlier queue must still count as passed.
    floor: u64,
}

impl<S: Storage> Default for Queues<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Queues<S> {
    /// No queues.
    pub const fn new() -> Self {
        Self { slots: Arena::new(), idle: Head::NONE, leased: 0, last_serial: 0, floor: 0 }
    }

    /// How many queues there are, and how many of them are leased.
    pub fn counts(&self) -> (usize, usize) {
        (self.slots.len(), self.leased)
    }

    /// Leases an idle queue.
    #[inline]
    pub fn lease(&mut self) -> Option<Lease> {
        let id = self.idle.get();
        self.idle.set(self.slots.get(id)?.next_idle);
        self.lend(id)
    }

    /// Adds a queue to the pool and leases it. An `adopted` one leaves the pool when it is
    /// released.
    pub fn add(&mut self, queue: Queue, adopted: bool) -> Result<Lease, Full> {
        if self.slots.len() >> (64 - SEQUENCE_BITS) != 0 {
            return Err(Full);
        }
        let id = self.slots.insert(Slot {
            queue,
            adopted,
            lease: 0,
            passed: self.floor,
            marked: None,
            resources: QueueResources::default(),
            next_idle: Id::NONE,
            is_watched: false,
            waiters: 0,
            failure: None,
        })?;
        self.lend(id).ok_or(Full)
    }

    #[inline]
    fn lend(&mut self, id: Id) -> Option<Lease> {
        let slot = self.slots.get_mut(id)?;
        self.leased += 1;
        // It is odd, so it is never 0.
        self.last_serial = self.last_serial.wrapping_add(2) | 1;
        slot.lease = self.last_serial;
        let last = Ticket::new(id, slot.passed);
        Some(Lease {
            queue: slot.queue,
            last,
            serial: slot.lease,
            resources: core::mem::take(&mut slot.resources),
            busy: false,
            starts_next: false,
            has_deferred: false,
            landing: Span::NOWHERE,
            is_watched: false,
        })
    }

    /// Whether the lease is current. It is not after a reset, or if it is a bitwise copy of one
    /// that has been released.
    #[cfg_attr(feature = "alloc", inline)]
    #[cfg_attr(not(feature = "alloc"), inline(never))]
    pub fn holds(&self, lease: &Lease) -> bool {
        self.slots.get(lease.last.slot()).is_some_and(|slot| slot.lease == lease.serial)
    }

    /// Ends a lease whose work has completed and whose deferred frees have ended.
    #[inline]
    pub fn release(&mut self, lease: Lease) {
        self.give_back(lease);
    }

    /// Ends a lease, if it is current. An adopted queue leaves the pool, so its queue resources are
    /// returned for the caller to free.
    #[cfg_attr(feature = "alloc", inline)]
    #[cfg_attr(not(feature = "alloc"), inline(never))]
    pub(crate) fn give_back(&mut self, lease: Lease) -> Option<QueueResources> {
        let id = lease.last.slot();
        let slot = self.slots.get_mut(id).filter(|slot| slot.lease == lease.serial)?;
        self.leased -= 1;
        (slot.lease, slot.passed) = (0, lease.last.sequence());
        self.floor = self.floor.max(slot.passed);
        if slot.adopted {
            self.slots.remove(id);
            return Some(lease.resources);
        }
        (slot.resources, slot.marked) = (lease.resources, None);
        slot.next_idle = self.idle.replace(id);
        None
    }

    /// Takes an idle queue out of the pool, to be destroyed.
    pub(crate) fn take_idle(&mut self) -> Option<(Queue, QueueResources)> {
        let slot = self.slots.remove(self.idle.get())?;
        self.idle.set(slot.next_idle);
        Some((slot.queue, slot.resources))
    }

    /// For a reset, once no queue is idle: takes a leased queue out of the pool, and says whether
    /// it was adopted. Its lease must not be used again.
    pub(crate) fn take_leased(&mut self) -> Option<(Queue, bool)> {
        let (id, _) = self.slots.iter().next()?;
        let slot = self.slots.remove(id)?;
        self.leased -= 1;
        Some((slot.queue, slot.adopted))
    }

    /// Calls `visit` with the resources of each idle queue.
    pub(crate) fn idle_resources(&mut self, mut visit: impl FnMut(&mut QueueResources)) {
        let mut id = self.idle.get();
        while let Some(slot) = self.slots.get_mut(id) {
            visit(&mut slot.resources);
            id = slot.next_idle;
        }
    }

    /// Whether the queue is known to have passed the ticket.
    #[inline]
    pub fn passed(&self, ticket: Ticket) -> bool {
        self.slots.get(ticket.slot()).is_none_or(|slot| slot.passed >= ticket.sequence())
    }

    /// Notes that the queue has passed the ticket.
    #[inline]
    pub fn advance(&mut self, ticket: Ticket) {
        if let Some(slot) = self.slots.get_mut(ticket.slot()) {
            slot.passed = slot.passed.max(ticket.sequence());
        }
    }

    /// Notes that `event` has been recorded at the ticket, so that anyone can wait for it.
    pub(crate) fn mark(&mut self, ticket: Ticket, event: Event) {
        if let Some(slot) = self.slots.get_mut(ticket.slot()) {
            slot.marked = Some((ticket.sequence(), event));
        }
    }

    /// An event that was recorded at the ticket or later, if there is one.
    pub(crate) fn marker(&self, ticket: Ticket) -> Option<Event> {
        let (sequence, event) = self.slots.get(ticket.slot())?.marked?;
        (sequence >= ticket.sequence()).then_some(event)
    }

    /// Sets whether fences wait for the lease's queue.
    pub(crate) fn watch(&mut self, lease: &mut Lease, is_watched: bool) {
        if let Some(slot) = self.slots.get_mut(lease.last.slot()) {
            (slot.is_watched, lease.is_watched) = (is_watched, is_watched);
        }
    }

    /// Finds the next queue, after that of `last`, for which `until` returns a ticket, and counts
    /// the caller as its waiter. `until` gets the queue's last passed ticket, and whether fences
    /// wait for the queue.
    ///
    /// The caller waits for the queue, and then calls [`Queues::remove_waiter`].
    pub(crate) fn add_waiter(
        &mut self,
        last: Option<Ticket>,
        until: impl Fn(Ticket, bool) -> Option<Ticket>,
    ) -> Option<(Queue, Ticket)> {
        let mut rest = self.slots.iter().filter(|(id, _)| last.is_none_or(|it| it.slot().0 < id.0));
        let ticket =
            rest.find_map(|(id, slot)| until(Ticket::new(id, slot.passed), slot.is_watched));
        drop(rest);
        let slot = self.slots.get_mut(ticket?.slot())?;
        slot.waiters += 1;
        Some((slot.queue, ticket?))
    }

    /// Ends a waiter's wait. A driver reports each failure only once, so one that the waiter
    /// received is kept for the holder of the lease.
    pub(crate) fn remove_waiter(&mut self, ticket: Ticket, failure: Option<DriverError>) {
        if let Some(slot) = self.slots.get_mut(ticket.slot()) {
            (slot.waiters, slot.failure) = (slot.waiters - 1, slot.failure.or(failure));
        }
    }

    /// Takes the failure, if any, that waiters received for this queue. Returns `None` while a
    /// waiter is still waiting.
    pub(crate) fn take_report(&mut self, ticket: Ticket) -> Option<Result<(), DriverError>> {
        match self.slots.get_mut(ticket.slot()) {
            Some(slot) if slot.waiters != 0 => None,
            slot => Some(slot.and_then(|slot| slot.failure.take()).map_or(Ok(()), Err)),
        }
    }
}

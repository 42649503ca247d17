//! Pools of queues and events, and the points that a queue has passed.

use crate::driver::{DriverError, Event, Queue};
use crate::heap::Allocation;
use crate::lists::{Arena, FewArena, Full, Id, List, Storage};

const SEQUENCE_BITS: u32 = 48;

/// A point in the work of one queue, which numbers them. It has passed once the queue is known to have
/// completed everything before it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Ticket(u64);

impl Ticket {
    /// Given to nobody: sequence numbers start at 1.
    pub(crate) const NONE: Self = Self(0);

    fn new(slot: Id, sequence: u64) -> Self {
        Self(u64::from(slot.0) << SEQUENCE_BITS | sequence)
    }

    /// Another point of the same queue.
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

/// What stays with a queue from one lease to the next, so that a warm operation makes nothing.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct QueueResources {
    pub(crate) staging: Option<Allocation>,
    pub(crate) events: [Option<Event>; 2],
    pub(crate) scratch: Option<(Allocation, u64)>,
}

/// The sole right to give work to a queue, until it is released.
#[derive(Debug)]
#[must_use = "a lease that is not released keeps its queue for ever"]
pub struct Lease {
    queue: Queue,
    last: Ticket,
    pub(crate) resources: QueueResources,
    /// Work was given since the last wait.
    pub(crate) busy: bool,
    /// The next piece of work is started even if it is waited for at once.
    pub(crate) starts_next: bool,
    /// Frees wait for this queue.
    pub(crate) has_deferred: bool,
    /// Fences wait for this queue.
    pub(crate) is_watched: bool,
}

impl Lease {
    /// The driver's queue.
    pub fn queue(&self) -> Queue {
        self.queue
    }

    /// Has a synchronous executor, or an observer that waits, first start the next piece of work, as
    /// the caller would have. A driver may otherwise run it on the thread that waits. Other work must be
    /// left to do so: a thread in a library's constructor cannot wait for a new one.
    pub(crate) fn start_next(&mut self) {
        self.starts_next = true;
    }

    /// A new point, behind all work given so far.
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
    /// Someone else's: never pooled or destroyed.
    adopted: bool,
    passed: u64,
    /// A point for which this event has been recorded.
    marked: Option<(u64, Event)>,
    /// Empty while it is leased.
    resources: QueueResources,
    next_idle: Id,
    is_watched: bool,
    /// Other threads that are waiting for it, and a failure that one of them was told of.
    guests: u32,
    failure: Option<DriverError>,
}

/// The queues of one device.
pub struct Queues<S: Storage> {
    slots: FewArena<Slot, S>,
    /// The last released comes first: its buffers are in the cache.
    idle: Id,
    leased: usize,
    /// Where a new slot's sequence starts, so that the tickets of an earlier one stay passed.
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
        Self { slots: Arena::new(), idle: Id::NONE, leased: 0, floor: 0 }
    }

    /// How many queues there are, and how many of them are leased.
    pub fn counts(&self) -> (usize, usize) {
        (self.slots.len(), self.leased)
    }

    /// Leases an idle queue.
    #[inline]
    pub fn lease(&mut self) -> Option<Lease> {
        let id = self.idle;
        self.idle = self.slots.get(id)?.next_idle;
        self.lend(id)
    }

    /// Takes in a queue and leases it. An `adopted` one leaves the pool when it is released.
    pub fn add(&mut self, queue: Queue, adopted: bool) -> Result<Lease, Full> {
        if self.slots.len() >> (64 - SEQUENCE_BITS) != 0 {
            return Err(Full);
        }
        let id = self.slots.insert(Slot {
            queue,
            adopted,
            passed: self.floor,
            marked: None,
            resources: QueueResources::default(),
            next_idle: Id::NONE,
            is_watched: false,
            guests: 0,
            failure: None,
        })?;
        self.lend(id).ok_or(Full)
    }

    #[inline]
    fn lend(&mut self, id: Id) -> Option<Lease> {
        let slot = self.slots.get_mut(id)?;
        self.leased += 1;
        let last = Ticket::new(id, slot.passed);
        Some(Lease {
            queue: slot.queue,
            last,
            resources: core::mem::take(&mut slot.resources),
            busy: false,
            starts_next: false,
            has_deferred: false,
            is_watched: false,
        })
    }

    /// Ends a lease whose work has completed and whose deferred frees have ended.
    #[inline]
    pub fn release(&mut self, lease: Lease) {
        self.give_back(lease);
    }

    /// Returns the resources of an adopted queue, which has nowhere to stay.
    #[inline]
    pub(crate) fn give_back(&mut self, lease: Lease) -> Option<QueueResources> {
        let id = lease.last.slot();
        let slot = self.slots.get_mut(id)?;
        self.leased -= 1;
        slot.passed = lease.last.sequence();
        self.floor = self.floor.max(slot.passed);
        if slot.adopted {
            self.slots.remove(id);
            return Some(lease.resources);
        }
        (slot.resources, slot.marked) = (lease.resources, None);
        slot.next_idle = core::mem::replace(&mut self.idle, id);
        None
    }

    /// Takes an idle queue out of the pool, to be destroyed.
    pub(crate) fn take_idle(&mut self) -> Option<(Queue, QueueResources)> {
        let slot = self.slots.remove(self.idle)?;
        self.idle = slot.next_idle;
        Some((slot.queue, slot.resources))
    }

    /// Shows `visit` the resources of each idle queue.
    pub(crate) fn idle_resources(&mut self, mut visit: impl FnMut(&mut QueueResources)) {
        let mut id = self.idle;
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

    /// An event at or behind the ticket.
    pub(crate) fn marker(&self, ticket: Ticket) -> Option<Event> {
        let (sequence, event) = self.slots.get(ticket.slot())?.marked?;
        (sequence >= ticket.sequence()).then_some(event)
    }

    /// Says whether fences wait for the lease's queue.
    pub(crate) fn watch(&mut self, lease: &mut Lease, is_watched: bool) {
        if let Some(slot) = self.slots.get_mut(lease.last.slot()) {
            (slot.is_watched, lease.is_watched) = (is_watched, is_watched);
        }
    }

    /// The next queue after that of `last` for which `until` gives a ticket. `until` is shown how far
    /// the queue is known to have got, and whether it is watched. The caller waits for the queue as a
    /// guest, and then calls [`Queues::leave`].
    pub(crate) fn visit(
        &mut self,
        last: Option<Ticket>,
        until: impl Fn(Ticket, bool) -> Option<Ticket>,
    ) -> Option<(Queue, Ticket)> {
        let mut rest = self.slots.iter().filter(|(id, _)| last.is_none_or(|it| it.slot().0 < id.0));
        let ticket =
            rest.find_map(|(id, slot)| until(Ticket::new(id, slot.passed), slot.is_watched));
        drop(rest);
        let slot = self.slots.get_mut(ticket?.slot())?;
        slot.guests += 1;
        Some((slot.queue, ticket?))
    }

    /// A driver reports a failure once, so one that a guest met is kept for the lease's holder.
    pub(crate) fn leave(&mut self, ticket: Ticket, failure: Option<DriverError>) {
        if let Some(slot) = self.slots.get_mut(ticket.slot()) {
            (slot.guests, slot.failure) = (slot.guests - 1, slot.failure.or(failure));
        }
    }

    /// What guests saw of the queue's work, once they have all left.
    pub(crate) fn take_report(&mut self, ticket: Ticket) -> Option<Result<(), DriverError>> {
        match self.slots.get_mut(ticket.slot()) {
            Some(slot) if slot.guests != 0 => None,
            slot => Some(slot.and_then(|slot| slot.failure.take()).map_or(Ok(()), Err)),
        }
    }
}

/// Events of one sort that are not in use.
pub struct Events<S: Storage> {
    idle: S::Few<Event>,
    lent: usize,
}

impl<S: Storage> Default for Events<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Events<S> {
    /// No events.
    pub const fn new() -> Self {
        Self { idle: List::EMPTY, lent: 0 }
    }

    /// How many events there are, and how many of them are lent.
    pub fn counts(&self) -> (usize, usize) {
        (self.idle.len() + self.lent, self.lent)
    }

    /// Takes in a new event, with room for every lent one to come back.
    pub fn add(&mut self, event: Event) -> Result<(), Full> {
        self.idle.reserve(self.lent + 1)?;
        self.idle.push(event)
    }

    /// Lends an idle event.
    pub fn take(&mut self) -> Option<Event> {
        let event = self.idle.pop()?;
        self.lent += 1;
        Some(event)
    }

    /// Takes back a lent event.
    pub fn give_back(&mut self, event: Event) {
        if self.lent > 0 && self.idle.push(event).is_ok() {
            self.lent -= 1;
        }
    }

    /// Takes an idle event out of the pool, to be destroyed.
    pub(crate) fn take_idle(&mut self) -> Option<Event> {
        self.idle.pop()
    }
}

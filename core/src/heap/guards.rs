//! Guard bytes (red zones) and a quarantine, with which the checker finds stray writes.
//!
//! A guarded allocation is the *body* in the middle of a larger, ordinary allocation. The outer one
//! is hidden, so that no search by address finds it. Once freed, it is quarantined: its memory is
//! not reused until the checker releases it.
//!
//! With *guard pages*, the outer allocation is a whole block of the driver's, and the body lies at one
//! of its edges. Whoever turns that on leaves the pages between blocks unmapped, so that a stray read
//! faults too.
//!
//! The heap looks here only when its own records do not know an address or a handle, so the usual
//! paths pay nothing.

use super::handles::{SEGMENT, Tag};
use super::records::Link;
use super::{Allocation, Details, Found, Heap, Owner, Pool, Refusal, Request, segments};
use crate::lists::{Growable, Id, Storage};
use crate::ranges::{ManyRanges, RangeMap, Span};

/// The record index in the handle of a body. No segment has this index.
const BODY: Link = Link(u32::MAX);
/// Guards grow with their allocation, up to this multiple of the minimum width. A larger array has
/// longer rows, so an index that is off by one row lands further outside it.
const WIDEST: u64 = 32;
/// The most live bodies with a guard page. On a GPU each takes at least 2 MiB, which the program may need.
pub const MOST_WITH_GUARD_PAGES: u32 = 1024;

/// The side of a body on which its guard page is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Side {
    /// Below its first byte.
    Before,
    /// Above its last.
    After,
}

/// An allocation and its guards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Guarded {
    /// Where it is from.
    pub pool: Pool,
    /// The bytes that were asked for.
    pub body: Span,
    /// The body with both guards. Its start and length are multiples of 16.
    pub whole: Span,
    /// The bytes that it takes of the pool. With a guard page they are more than `whole`.
    pub taken: u64,
    /// The start of the driver allocation that contains it. No single copy may cross that one's
    /// ends.
    pub block: u64,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum State {
    Live,
    /// Freed by its owner, but still in use by a queue.
    Retiring,
    Quarantined,
}

struct Record {
    outer: Allocation,
    /// The tag in the handle of the body.
    tag: Tag,
    whole: Span,
    taken: u64,
    has_page: bool,
    pool: Pool,
    owner: Owner,
    state: State,
    /// The next in the list of quarantined allocations that the checker has not taken yet, newest
    /// first.
    earlier: Id,
}

pub(super) struct Guards {
    /// The narrowest guard; 0 if there are none.
    width: u64,
    page_side: Option<Side>,
    /// How many bodies that are not in quarantine have a guard page.
    with_pages: u32,
    bodies: ManyRanges<Record, Growable>,
    latest: Id,
}

impl Guards {
    pub(super) const fn new() -> Self {
        Self { width: 0, page_side: None, with_pages: 0, bodies: RangeMap::new(), latest: Id::NONE }
    }

    pub(super) fn clear(&mut self) {
        self.bodies.clear();
        (self.latest, self.with_pages) = (Id::NONE, 0);
    }

    /// Where the next body of this pool has its guard page.
    fn side_for(&self, pool: Pool) -> Option<Side> {
        self.page_side.filter(|_| pool == Pool::Device && self.with_pages < MOST_WITH_GUARD_PAGES)
    }

    fn width_for(&self, size: u64) -> u64 {
        (size / 8).next_multiple_of(256).clamp(self.width, WIDEST * self.width)
    }

    #[cold]
    pub(super) fn find(&self, address: u64) -> Option<Found> {
        let (_, found) = self.bodies.at(address).filter(|(_, it)| it.value.state == State::Live)?;
        let (span, Record { pool, owner, tag, .. }) = (found.span, &found.value);
        let allocation = Allocation::new(span.start(), BODY, *tag)?;
        Some(Found { allocation, span, pool: *pool, owner: *owner })
    }

    pub(super) fn find_from(&self, mut address: u64) -> Option<Found> {
        loop {
            let body = self.bodies.at_or_above(address)?.1.span;
            match self.find(body.start()) {
                None => address = body.end(),
                found => return found,
            }
        }
    }

    #[cold]
    pub(super) fn recall(&self, address: u64) -> Option<(Allocation, Details)> {
        let Found { allocation, span, pool, owner } = self.find(address)?;
        Some((allocation, Details { size: span.len(), pool, owner }))
    }

    fn step(&mut self, allocation: Allocation, from: State, to: State) -> Option<Id> {
        let (id, found) = self.bodies.at(allocation.address)?;
        let is_due = allocation.record() == BODY
            && found.value.tag == allocation.tag()
            && found.span.start() == allocation.address
            && found.value.state == from;
        self.bodies.value_mut(id).filter(|_| is_due)?.state = to;
        Some(id)
    }

    #[cold]
    pub(super) fn retire(&mut self, allocation: Allocation) -> Option<()> {
        self.step(allocation, State::Live, State::Retiring).map(drop)
    }

    #[cold]
    pub(super) fn quarantine(&mut self, allocation: Allocation, retiring: bool) -> Option<()> {
        let from = if retiring { State::Retiring } else { State::Live };
        let id = self.step(allocation, from, State::Quarantined)?;
        let record = self.bodies.value_mut(id)?;
        record.earlier = core::mem::replace(&mut self.latest, id);
        self.with_pages -= u32::from(record.has_page);
        Some(())
    }
}

/// The highest offset at which `request` fits in `room` bytes.
fn last_offset(room: u64, request: &Request) -> u64 {
    room.saturating_sub(request.size) & !(request.align - 1)
}

impl<S: Storage> Heap<S> {
    /// Turns guards on, or off if `width` is 0. Each later allocation of the user's, and each
    /// mapping, has at least `width` guard bytes on both sides.
    ///
    /// Once freed, such an allocation is not reused until someone has taken it with
    /// [`Heap::take_quarantined`] and passed it to [`Heap::release_quarantined`].
    pub(crate) fn guard_with(&mut self, width: u16) {
        self.guards.width = u64::from(width).next_multiple_of(256);
    }

    /// While guards are on, puts each later body in device memory at this side of a block of its own.
    /// The guard there is only what alignment leaves over.
    pub(crate) fn guard_with_pages(&mut self, side: Option<Side>) {
        self.guards.page_side = side;
    }

    /// Whether the next body in device memory gets one.
    pub(crate) fn has_guard_pages(&self) -> bool {
        self.guards.side_for(Pool::Device).is_some()
    }

    #[inline]
    pub(crate) fn is_guarding(&self) -> bool {
        self.guards.width != 0
    }

    /// Enlarges `request` by its guards. Also returns the offset of the body in the larger request.
    pub(crate) fn with_guards(&self, request: &Request) -> Result<(Request, u64), Refusal> {
        // Also rules out an overflow below.
        segments::validate(request.size, request.align)?;
        let width = self.guards.width_for(request.size);
        let outer = Request { align: request.align.max(16), owner: Owner::Runtime, ..*request };
        let front = width.next_multiple_of(request.align);
        let Some(side) = self.guards.side_for(request.pool) else {
            let size = (front + request.size + width).next_multiple_of(16);
            return Ok((Request { size, ..outer }, front));
        };
        let size = self.settings(request.pool).in_pages(front + request.size);
        let front = if side == Side::After { last_offset(size, request) } else { 0 };
        Ok((Request { size, ..outer }.in_own_block(), front))
    }

    /// The offset of the body in `outer`, which was allocated for [`Self::with_guards`] of `request`.
    /// Another thread may have changed the guards since, and the body must fit all the same.
    #[cfg(feature = "mapping")]
    pub(crate) fn front_in(&self, outer: Allocation, request: &Request) -> u64 {
        let wanted = self.with_guards(request).map_or(0, |(_, front)| front);
        self.details(outer).map_or(0, |it| wanted.min(last_offset(it.size, request)))
    }

    /// Turns the bytes of `outer` around `body` into guards, and returns the handle of the body.
    /// After a refusal `outer` is freed.
    pub(crate) fn enclose(
        &mut self,
        outer: Allocation,
        body: Span,
        owner: Owner,
    ) -> Result<Allocation, Refusal> {
        let Details { size, pool, .. } = self.details(outer).ok_or(Refusal::NotAllocated)?;
        let mut whole = Span::between(outer.address, outer.address + size);
        let has_page = self.guards.side_for(pool).is_some();
        if has_page {
            // The rest of a large page would take too long to paint and inspect.
            let width = self.guards.width_for(body.len());
            let start = body.start().saturating_sub(width) & !15;
            let end = (body.end() + width).next_multiple_of(16);
            whole = whole.intersection(Span::between(start, end));
        }
        let tag = self.serials.next(SEGMENT);
        let record = Record {
            outer,
            tag,
            whole,
            taken: size,
            has_page,
            pool,
            owner,
            state: State::Live,
            earlier: Id::NONE,
        };
        if self.guards.bodies.insert(body, record).is_err() {
            return self.free(outer).and(Err(Refusal::Full));
        }
        self.guards.with_pages += u32::from(has_page);
        self.set_hidden(outer, true).ok_or(Refusal::NotAllocated)?;
        Allocation::new(body.start(), BODY, tag).ok_or(Refusal::Full)
    }

    /// Hides a live allocation from every search, or shows it again. Unlike a retired one it is in
    /// use, so it does not count against the limit on unused memory.
    fn set_hidden(&mut self, outer: Allocation, is_hidden: bool) -> Option<()> {
        let state = if is_hidden {
            segments::State::Retiring
        } else {
            segments::State::Live(Owner::Runtime)
        };
        match Self::is_segment(outer) {
            true => self.segments.get_mut(outer.record()).map(|it| it.state = state),
            false => self.slabs.get_mut(outer.record()).map(|slab| slab.flip(outer.slot())),
        }
    }

    fn describe(&self, id: Id) -> Option<Guarded> {
        let found = self.guards.bodies.get(id)?;
        let (body, &Record { pool, whole, taken, .. }) = (found.span, &found.value);
        Some(Guarded { pool, body, whole, taken, block: self.block_start(body.start())? })
    }

    /// The guarded allocation, live or not, whose body holds `address`.
    pub(crate) fn guarded(&self, address: u64) -> Option<Guarded> {
        self.describe(self.guards.bodies.at(address)?.0)
    }

    /// A guarded allocation that has been freed, and that no queue uses. Each is given once.
    pub(crate) fn take_quarantined(&mut self) -> Option<Guarded> {
        let id = self.guards.latest;
        self.guards.latest = self.guards.bodies.get(id)?.value.earlier;
        self.describe(id)
    }

    /// Makes what [`Heap::take_quarantined`] gave available again.
    pub(crate) fn release_quarantined(&mut self, guarded: Guarded) -> Result<(), Refusal> {
        let found = self.guards.bodies.at(guarded.body.start());
        let found = found.filter(|(_, it)| it.value.state == State::Quarantined);
        let (id, _) = found.ok_or(Refusal::NotAllocated)?;
        let record = self.guards.bodies.remove(id).ok_or(Refusal::NotAllocated)?;
        self.set_hidden(record.value.outer, false).ok_or(Refusal::NotAllocated)?;
        self.free(record.value.outer)
    }
}

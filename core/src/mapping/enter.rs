//! Planning the entry to a construct.
//!
//! `reserve` finds or makes the entries, `place` gives the new ones device memory, and `commit`
//! lists the uploads. After a failure, `abandon` undoes all three.

use super::plan::{Fresh, Leaving};
use super::{Entry, Item, MapFlags, Origin, Outcome, Plan, Planned, Release, State, Stop, Table};
use crate::lists::{Full, Id, List, Storage};
use crate::queues::{Queues, Ticket};
use crate::ranges::Span;
use crate::{Error, transfer};

/// The most alignment that a device copy inherits from its host address. No type needs more, though
/// a host address may have more by chance.
const LARGEST_ALIGNMENT: u64 = 4096;
/// The widest vector load that compilers use. Aligning an array further gains nothing.
const VECTOR_ALIGNMENT: u64 = 64;

#[inline]
fn fresh_for(item: &Item, index: usize) -> Fresh {
    let alignment = |address: u64| 1u64 << (address | LARGEST_ALIGNMENT).trailing_zeros();
    let congruence = alignment(item.base).max(alignment(item.host.start()));
    Fresh {
        host: item.host,
        congruence,
        entry: Id::NONE,
        item: index,
        device: 0,
        label: item.label,
    }
}

impl<S: Storage> Table<S> {
    /// Finds or makes every item's entry, raises each entry's count once, and holds their extents.
    /// New entries have no memory yet, and are `Filling` until `ticket` passes. Those of a `region`
    /// are expected to be removed soon.
    pub(crate) fn reserve(
        &mut self,
        plan: &mut Plan<S>,
        ticket: Ticket,
        queues: &Queues<S>,
        region: bool,
    ) -> Planned<()> {
        plan.restart(ticket);
        (self.latest, plan.is_region) = (ticket, region);
        let resolved = self.resolve(plan, queues, region);
        if resolved.is_err() {
            for fresh in plan.fresh.iter() {
                self.entries.remove(fresh.entry);
            }
            return resolved;
        }
        for item in plan.items.iter_mut().filter(|item| item.is_data()) {
            let Some(entry) = self.entries.value_mut(item.entry) else { continue };
            let structured = item.has(MapFlags::HOLD);
            item.counted = entry.visit(ticket, structured);
            let count = &mut entry.counts[usize::from(structured)];
            *count = count.saturating_add(item.counted.into());
            // A new entry's memory is held when it gets some.
            if item.outcome != Outcome::New {
                self.hold(item.entry, &mut plan.held);
            }
        }
        Ok(())
    }

    // Out of line, since its loop needs every register.
    #[inline(never)]
    fn resolve(&mut self, plan: &mut Plan<S>, queues: &Queues<S>, region: bool) -> Planned<()> {
        plan.held.reserve(plan.items.len())?;
        let (mut merged, mut looks_up) = (false, false);
        for (index, item) in plan.items.iter_mut().enumerate() {
            (item.outcome, item.entry, item.offset) = (Outcome::Absent, Id::NONE, 0);
            (item.counted, item.copied) = (false, false);
            if item.host.is_empty() {
                looks_up = true;
            } else if item.is_data() {
                merged |=
                    self.find_or_make(item, index, plan.ticket, region, &mut plan.fresh, queues)?;
            } else {
                plan.fresh.push(fresh_for(item, index))?;
            }
        }
        if looks_up || merged {
            self.resolve_rest(plan, queues, merged)?;
        }
        self.screen_pointers(plan, queues)
    }

    /// Looks up zero-length items, which come last so that they find whatever the other items map.
    /// If entries were `merged`, it also looks up again the items whose entries are new.
    fn resolve_rest(&self, plan: &mut Plan<S>, queues: &Queues<S>, merged: bool) -> Planned<()> {
        let unresolved = |item: &Item| {
            item.is_data() && (item.host.is_empty() || merged && item.outcome == Outcome::New)
        };
        for (index, item) in plan.items.iter_mut().enumerate().filter(|(_, item)| unresolved(item))
        {
            if let Some((id, entry)) = self.entry_for(item) {
                entry.value.check_idle(plan.ticket, queues)?;
                self.bind(item, id, outcome_of(&entry.value));
            } else if item.has(MapFlags::PRESENT) && !self.unified {
                return Err(Stop::Failed(Error::NotPresent { item: index, range: item.host }));
            }
        }
        Ok(())
    }

    /// Finds or makes one item's entry. Returns whether it merged entries that earlier items had
    /// made.
    #[inline]
    fn find_or_make(
        &mut self,
        item: &mut Item,
        index: usize,
        ticket: Ticket,
        region: bool,
        created: &mut S::Few<Fresh>,
        queues: &Queues<S>,
    ) -> Planned<bool> {
        let Some((id, entry)) = self.entries.first_in(item.host) else {
            if !self.unified || item.has(MapFlags::CLOSE) {
                self.make(item, self.fresh_entry(item, index), item.base, ticket, region, created)?;
            }
            return Ok(false);
        };
        entry.value.check_idle(ticket, queues)?;
        if entry.span.covers(item.host) || item.has(MapFlags::IMPLICIT) {
            self.bind(item, id, outcome_of(&entry.value));
            return Ok(false);
        }
        let (fresh, base) = self.swallow(item, index, ticket, created, queues)?;
        self.make(item, fresh, base, ticket, region, created).map(|()| true)
    }

    /// Describes a new entry, and chooses how much of the host's alignment it keeps.
    ///
    /// Normally it keeps the alignment of its base, which may be a structure that needs it. But the
    /// members of a structure share one entry, so if another entry has the same base, both are
    /// sections of an array. A section keeps only the alignment that its elements can need.
    /// Otherwise each section would waste up to a page.
    #[inline(always)]
    fn fresh_entry(&self, item: &Item, index: usize) -> Fresh {
        let mut fresh = fresh_for(item, index);
        if item.base != item.host.start() {
            let of_elements = 1 << (item.host.len() | VECTOR_ALIGNMENT).ilog2();
            if of_elements < fresh.congruence && self.has_sibling(item) {
                fresh.congruence = of_elements;
            }
        }
        fresh
    }

    /// Whether the first entry at or after the item's base, or after its end, has the same base.
    #[inline(never)]
    fn has_sibling(&self, item: &Item) -> bool {
        [item.base, item.host.end()].into_iter().any(|address| {
            self.entries.at_or_above(address).is_some_and(|(_, it)| it.value.base == item.base)
        })
    }

    /// Merges overlapping items of one construct into one entry, in whatever order they come.
    /// Removes the new entries that the item overlaps, and returns the range and base of their
    /// replacement.
    #[cold]
    fn swallow(
        &mut self,
        item: &Item,
        index: usize,
        ticket: Ticket,
        created: &mut S::Few<Fresh>,
        queues: &Queues<S>,
    ) -> Planned<(Fresh, u64)> {
        let (mut fresh, mut base) = (self.fresh_entry(item, index), item.base);
        while let Some((id, entry)) = self.entries.first_in(item.host) {
            entry.value.check_idle(ticket, queues)?;
            let earlier = created.get_mut(entry.value.fresh as usize);
            let Some(earlier) = earlier.filter(|earlier| earlier.entry == id) else {
                let (range, mapped) = (item.host, entry.span);
                return Err(Stop::Failed(Error::Extends { item: index, range, mapped }));
            };
            base = base.min(entry.value.base);
            fresh.host = fresh.host.hull(earlier.host);
            fresh.congruence = fresh.congruence.max(earlier.congruence);
            (earlier.host, earlier.entry) = (Span::NOWHERE, Id::NONE);
            self.entries.remove(id);
        }
        Ok((fresh, base))
    }

    #[inline(always)]
    fn make(
        &mut self,
        item: &mut Item,
        fresh: Fresh,
        base: u64,
        ticket: Ticket,
        region: bool,
        created: &mut S::Few<Fresh>,
    ) -> Planned<()> {
        if item.has(MapFlags::PRESENT) {
            return Err(Stop::Failed(Error::NotPresent { item: fresh.item, range: item.host }));
        }
        created.reserve(1)?;
        let entry = Entry {
            state: State::Filling,
            ticket,
            fresh: u32::try_from(created.len()).map_err(|_| Full)?,
            ..Entry::new(base, item.label, Origin::Construct)
        };
        let entry = self.entries.insert_vacant(fresh.host, entry, region)?;
        created.push(Fresh { entry, ..fresh })?;
        (item.entry, item.outcome) = (entry, Outcome::New);
        Ok(())
    }

    /// Once every entry has memory: gives each item its address, attaches pointers and lists the
    /// uploads. For a `region` it also predicts the downloads, in `plan.foreseen`. After an error,
    /// abandon the plan.
    pub(crate) fn commit(&mut self, plan: &mut Plan<S>, region: bool) -> Result<(), Full> {
        if plan.attaches {
            self.attach(plan)?;
        }
        for (index, item) in plan.items.iter_mut().enumerate() {
            if item.outcome == Outcome::New && item.is_data() {
                plan.fills = true;
                self.bind(item, item.entry, Outcome::New);
            } else if item.outcome == Outcome::Absent
                || item.outcome == Outcome::Present && !item.has(MapFlags::ALWAYS)
            {
                continue;
            }
            item.copied = item.has(MapFlags::TO) && !item.mapped.is_empty();
            if item.copied && item.is_data() {
                self.list_upload(item, &mut plan.uploads)?;
            } else if item.copied {
                super::attach::list_private(item, index, &plan.pointers, &mut plan.uploads)?;
            }
            if region && item.has(MapFlags::FROM) {
                self.list_download(item, &mut plan.foreseen)?;
            }
        }
        transfer::arrange(&mut plan.uploads);
        transfer::arrange(&mut plan.foreseen);
        if !region {
            self.join_neighbours(&mut plan.uploads);
        }
        plan.committed = true;
        Ok(())
    }

    /// Undoes `reserve`, `place` and `commit`, once no work of theirs is in flight.
    pub(crate) fn abandon(&mut self, plan: &mut Plan<S>, release: &mut Release<'_, S>) {
        self.latest = Ticket::NONE;
        self.detach(plan);
        plan.leaving.clear();
        for item in plan.items.iter_mut().filter(|item| item.counted) {
            item.counted = false;
            let Some((id, &crate::ranges::Ranged { span, .. })) = self.entry_for(item) else {
                continue;
            };
            let Some(entry) =
                self.entries.value_mut(id).filter(|entry| entry.state != State::Draining)
            else {
                continue;
            };
            let count = &mut entry.counts[usize::from(item.has(MapFlags::HOLD))];
            *count = count.saturating_sub(1);
            if entry.is_unreferenced() {
                if entry.pinned {
                    // This record only makes the executor unpin the range. If there is no room for
                    // it, the range stays pinned until teardown.
                    let _ = plan.leaving.push(Leaving {
                        entry: Id::NONE,
                        host: span,
                        device: entry.device,
                        label: entry.label,
                        pinned: true,
                    });
                }
                self.remove(id, release);
            }
        }
        self.retire(plan, release);
    }
}

/// An entry with no memory must be this construct's own new one: another construct's would have
/// been busy.
fn outcome_of(entry: &Entry) -> Outcome {
    if entry.device == 0 { Outcome::New } else { Outcome::Present }
}

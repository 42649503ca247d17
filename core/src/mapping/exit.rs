//! Planning for `target exit data`, `target update` and the end of a region. None of them makes an
//! entry.

use super::plan::{Fresh, Leaving};
use super::{Entry, Item, MapFlags, Origin, Outcome, Plan, Planned, State, Stop, Table};
use crate::lists::{Full, Id, List, Storage};
use crate::queues::{Queues, Ticket};
use crate::ranges::Span;
use crate::{Error, transfer};

impl<S: Storage> Table<S> {
    /// Binds each item to the entry that contains it, if any, and changes nothing in the table. At
    /// the end of a `region`, items that were absent on entry are skipped.
    fn find_all(
        &self,
        plan: &mut Plan<S>,
        ticket: Ticket,
        queues: &Queues<S>,
        region: bool,
    ) -> Planned<()> {
        for (index, item) in plan.items.iter_mut().enumerate() {
            item.copied = false;
            if !item.is_data() || region && item.outcome == Outcome::Absent {
                continue;
            }
            let found = self.entry_for(item);
            if let Some((_, entry)) = found {
                entry.value.check_idle(ticket, queues)?;
            }
            let whole = |span: Span| {
                span.covers(item.host) || item.host.is_empty() || item.has(MapFlags::IMPLICIT)
            };
            match found.filter(|(_, entry)| whole(entry.span)) {
                Some((id, _)) => drop(self.bind(item, id, Outcome::Present)),
                None if item.has(MapFlags::PRESENT) && !region && !self.unified => {
                    return Err(Stop::Failed(Error::NotPresent { item: index, range: item.host }));
                }
                None => (item.outcome, item.entry) = (Outcome::Absent, Id::NONE),
            }
        }
        Ok(())
    }

    /// Lowers the counts and lists the downloads. Entries that lose their last reference are
    /// `Draining` until the plan is retired.
    ///
    /// For a `region`, returns whether the downloads predicted on entry are still the right ones,
    /// so that data fetched right behind the kernel can be used.
    pub(crate) fn exit(
        &mut self,
        plan: &mut Plan<S>,
        ticket: Ticket,
        queues: &Queues<S>,
        region: bool,
    ) -> Planned<bool> {
        let entered = plan.ticket;
        if core::mem::replace(&mut self.latest, ticket) == entered && region && !plan.deletes {
            return Ok(self.exit_as_entered(plan, ticket).map(|()| true)?);
        }
        if !region {
            plan.restart(ticket);
        }
        self.find_all(plan, ticket, queues, region)?;
        let found = |item: &Item| item.is_data() && item.outcome != Outcome::Absent;
        // Nothing may fail once a count has changed, so room is made first for the worst case.
        plan.leaving.reserve(plan.items.len())?;
        plan.held.reserve(if region { 0 } else { plan.items.len() })?;
        let lowers = [false, true]
            .map(|structured| plan.items.iter().any(|item| item.has(MapFlags::HOLD) == structured));
        // Reserve downloads only for entries that may be removed. One that stays may hold very many
        // attached pointers, and counting those would be wasted.
        let may_leave = |entry: &Entry| {
            let may_reach_zero =
                |(count, is_lowered)| count == 0 || is_lowered && (count == 1 || plan.deletes);
            entry.origin == Origin::Construct
                && entry.counts.into_iter().zip(lowers).all(may_reach_zero)
        };
        let may_return = plan.items.iter().filter(|item| {
            found(item)
                && item.has(MapFlags::FROM)
                && (item.has(MapFlags::ALWAYS)
                    || self.entries.get(item.entry).is_some_and(|it| may_leave(&it.value)))
        });
        plan.downloads
            .reserve(may_return.map(|item| 1 + self.attachments_in(item.mapped)).sum())?;

        // Check for other constructs' visits now, before this exit overwrites `visitor`.
        for item in plan.items.iter_mut() {
            let entry = self.entries.get(item.entry);
            item.disturbed = entry.is_some_and(|entry| entry.value.visitor != entered);
        }
        for item in plan.items.iter_mut().filter(|item| found(item)) {
            let span = self.entries.get(item.entry).ok_or(Full)?.span;
            let entry = self.entries.value_mut(item.entry).ok_or(Full)?;
            let structured = item.has(MapFlags::HOLD);
            let first = entry.visit(ticket, structured);
            let count = &mut entry.counts[usize::from(structured)];
            *count =
                if item.has(MapFlags::DELETE) { 0 } else { count.saturating_sub(first.into()) };
            item.counted = false;
            if entry.is_unreferenced() && entry.state != State::Draining {
                (entry.state, entry.ticket) = (State::Draining, ticket);
                let (device, label, pinned) = (entry.device, entry.label, entry.pinned);
                plan.leaving.push(Leaving {
                    entry: item.entry,
                    host: span,
                    device,
                    label,
                    pinned,
                })?;
            }
        }
        let mut undisturbed = true;
        for item in plan.items.iter_mut().filter(|item| found(item) && item.has(MapFlags::FROM)) {
            let leaves = self
                .entries
                .get(item.entry)
                .is_some_and(|entry| entry.value.state == State::Draining);
            if (leaves || item.has(MapFlags::ALWAYS)) && !item.mapped.is_empty() {
                item.copied = true;
                undisturbed &= !item.disturbed;
                self.list_download(item, &mut plan.downloads)?;
                if !region {
                    self.hold(item.entry, &mut plan.held);
                }
            }
        }
        transfer::arrange(&mut plan.downloads);
        Ok(undisturbed && *plan.downloads == *plan.foreseen)
    }

    /// The fast exit, for a region during which no other construct has planned. It only has to undo
    /// what the region's entry did.
    fn exit_as_entered(&mut self, plan: &mut Plan<S>, ticket: Ticket) -> Result<(), Full> {
        plan.leaving.reserve(plan.fresh.len())?;
        core::mem::swap(&mut plan.downloads, &mut plan.foreseen);
        for item in plan.items.iter_mut() {
            let returns = item.outcome == Outcome::New
                || item.outcome == Outcome::Present && item.has(MapFlags::ALWAYS);
            item.copied = returns && item.has(MapFlags::FROM) && !item.mapped.is_empty();
            if let Some(entry) =
                self.entries.value_mut(item.entry).filter(|_| core::mem::take(&mut item.counted))
            {
                let count = &mut entry.counts[usize::from(item.has(MapFlags::HOLD))];
                *count = count.saturating_sub(1);
            }
        }
        for &Fresh { entry: id, host, device, label, .. } in plan.fresh.iter() {
            let Some(entry) = self.entries.value_mut(id) else { continue };
            (entry.state, entry.ticket) = (State::Draining, ticket);
            plan.leaving.push(Leaving { entry: id, host, device, label, pinned: entry.pinned })?;
        }
        Ok(())
    }

    /// Lists the copies of an update and holds their memory. Absent items are skipped.
    pub(crate) fn update(
        &mut self,
        plan: &mut Plan<S>,
        ticket: Ticket,
        queues: &Queues<S>,
    ) -> Planned<()> {
        plan.restart(ticket);
        self.latest = ticket;
        self.find_all(plan, ticket, queues, false)?;
        plan.held.reserve(plan.items.len())?;
        for item in
            plan.items.iter_mut().filter(|item| item.is_data() && item.outcome != Outcome::Absent)
        {
            item.copied =
                item.flags.intersects(MapFlags::TO | MapFlags::FROM) && !item.mapped.is_empty();
            if item.has(MapFlags::TO) {
                self.list_upload(item, &mut plan.uploads)?;
            } else if item.has(MapFlags::FROM) {
                self.list_download(item, &mut plan.downloads)?;
            }
        }
        for item in plan.items.iter().filter(|item| item.is_data()) {
            if let Some(entry) = self.entries.value_mut(item.entry) {
                entry.visit(ticket, false);
                self.hold(item.entry, &mut plan.held);
            }
        }
        transfer::arrange(&mut plan.uploads);
        transfer::arrange(&mut plan.downloads);
        Ok(())
    }

    /// The first attached pointer or descriptor in `host`.
    pub(crate) fn attachment_in(&self, host: Span) -> Option<Span> {
        self.attachments.first_in(host).map(|(_, attachment)| attachment.span)
    }

    /// How many attached pointers lie in `host`.
    #[inline]
    fn attachments_in(&self, mut host: Span) -> usize {
        let mut count = 0;
        while let Some((_, attachment)) = self.attachments.first_in(host) {
            (count, host) = (count + 1, Span::between(attachment.span.end(), host.end()));
        }
        count
    }
}

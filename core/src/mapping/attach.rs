//! Pointer attachment, for mapped data that contains pointers.
//!
//! With `map(s, s.p[0:n])`, the device copy of `s.p` must point to the device copy of the array,
//! while the host's `s.p` keeps its host address. This module records such *attached* pointers and
//! splits copies around them. An upload writes the device value in the pointer's place, and a
//! download skips the pointer.

use super::{Entry, Item, MapFlags, Outcome, Plan, Planned, Pointer, State, Table};
use crate::lists::{Full, Id, List, Storage};
use crate::queues::{Queues, Ticket};
use crate::ranges::Span;
use crate::transfer::Move;

/// The size of the address at the start of a pointer or Fortran descriptor.
const POINTER: u64 = 8;

#[inline]
fn piece(item: &Item, host: Span) -> Move {
    let fresh = if item.outcome == Outcome::New { item.storage.extent } else { Id::NONE };
    Move {
        block: item.storage.block,
        fresh,
        ..Move::plain(host.start(), item.device_address(host.start()), host.len())
    }
}

#[inline(always)]
fn push(moves: &mut impl List<Move>, item: &Item, host: Span) -> Result<(), Full> {
    if host.is_empty() { Ok(()) } else { moves.push(piece(item, host)) }
}

#[inline(always)]
fn push_returning(moves: &mut impl List<Move>, item: &Item, host: Span) -> Result<(), Full> {
    if host.is_empty() { Ok(()) } else { moves.push(Move { fresh: Id::NONE, ..piece(item, host) }) }
}

/// Lists the upload of `rest` up to `pointer`, then a patch that writes `value` in the pointer's
/// place. Returns the part of `rest` after the pointer.
fn push_patched(
    moves: &mut impl List<Move>,
    item: &Item,
    rest: Span,
    pointer: u64,
    value: u64,
) -> Result<Span, Full> {
    let pointer = Span::between(pointer, pointer.saturating_add(POINTER));
    push(moves, item, Span::between(rest.start(), pointer.start().min(rest.end())))?;
    if !pointer.intersection(rest).is_empty() {
        moves.push(Move { host: value, patch: true, ..piece(item, pointer) })?;
    }
    Ok(Span::between(pointer.end().max(rest.start()), rest.end()))
}

/// Lists the upload of the private item of that index, with the pointers in it.
pub(super) fn list_private(
    item: &Item,
    index: usize,
    pointers: &[Pointer],
    moves: &mut impl List<Move>,
) -> Result<(), Full> {
    let mut rest = item.host;
    let inside = || pointers.iter().filter(|pointer| pointer.within == Some(index));
    while let Some(pointer) =
        inside().filter(|at| rest.covers(at.host)).min_by_key(|at| at.host.start())
    {
        rest = push_patched(moves, item, rest, pointer.host.start(), pointer.target)?;
    }
    push(moves, item, rest)
}

impl<S: Storage> Table<S> {
    /// Sets `plan.attaches` if any pointer might be attached. Stops if another construct is still
    /// working on an entry that holds such a pointer or its target.
    #[inline]
    pub(super) fn screen_pointers(&self, plan: &mut Plan<S>, queues: &Queues<S>) -> Planned<()> {
        // Most pointers are local variables that are not mapped. One search over the range that
        // spans them all usually shows that none of them is.
        let around = plan.pointers.iter().map(|pointer| pointer.host).reduce(Span::hull);
        plan.attaches = around.is_some_and(|around| self.entries.first_in(around).is_some())
            || plan.pointers.iter().any(|pointer| pointer.within.is_some());
        for pointer in plan.pointers.iter().filter(|_| plan.attaches) {
            let holder = self.entries.at(pointer.host.start());
            if holder.is_some() || pointer.within.is_some() {
                for (_, entry) in [holder, self.pointed_at(pointer.pointee)].into_iter().flatten() {
                    entry.value.check_idle(plan.ticket, queues)?;
                }
            }
        }
        Ok(())
    }

    pub(super) fn attach(&mut self, plan: &mut Plan<S>) -> Result<(), Full> {
        // Another construct may have planned while this one dropped the lock to allocate.
        if self.latest != plan.ticket {
            self.latest = Ticket::NONE;
        }
        // Decide everything first: attaching marks entries as `Filling`, after which they look new.
        let is_new = |entry: &Entry| entry.state == State::Filling && entry.ticket == plan.ticket;
        for pointer in plan.pointers.iter_mut() {
            pointer.holder = None;
            let holder = self.entries.at(pointer.host.start()).filter(|(_, entry)| {
                entry.span.covers(pointer.host)
                    && entry.value.is_visible()
                    && pointer.host.len() >= POINTER
            });
            if holder.is_none() && pointer.within.is_none() {
                continue;
            }
            let pointee =
                self.pointed_at(pointer.pointee).filter(|(_, entry)| entry.value.is_visible());
            let offset =
                pointee.map_or(0, |(_, entry)| entry.value.device.wrapping_sub(entry.span.start()));
            pointer.target = pointer.value.wrapping_add(offset);
            let Some((id, holder)) = holder.filter(|_| pointer.within.is_none()) else { continue };
            pointer.is_new =
                pointee.is_some_and(|(_, entry)| is_new(&entry.value) || is_new(&holder.value));
            if pointer.always || pointer.is_new {
                pointer.holder =
                    Some((id, if is_new(&holder.value) { Outcome::New } else { Outcome::Present }));
            }
        }
        plan.held.reserve(plan.pointers.len())?;
        for &Pointer { host, target: value, holder, is_new, .. } in plan.pointers.iter() {
            let Some((holder, outcome)) = holder else { continue };
            let before = self
                .attachments
                .first_in(host)
                .map(|(id, attachment)| (id, attachment.span, attachment.value));
            // Skip a pointer that is already attached to this address, with two exceptions. For a
            // newly mapped section, a kernel may have changed the pointer meanwhile. For a
            // descriptor, the bounds may have changed.
            if !is_new
                && !self.attachments_in_doubt
                && before.is_some_and(|(_, span, old)| {
                    span == host && old == value && span.len() == POINTER
                })
            {
                continue;
            }
            plan.attached.push((host.start(), before.map(|(_, _, old)| old)))?;
            while let Some((id, _)) = self.attachments.first_in(host) {
                self.attachments.remove(id);
            }
            self.attachments.insert(host, value).map_err(|_| Full)?;

            let mut pointer = Item::data(host.start(), host, MapFlags::TO);
            self.bind(&mut pointer, holder, outcome);
            self.list_upload(&pointer, &mut plan.uploads)?;
            self.hold(holder, &mut plan.held);
            // Whoever finds the pointer attached must not run before its new value has arrived.
            let holder = self.entries.value_mut(holder).ok_or(Full)?;
            (holder.state, holder.ticket, plan.fills) = (State::Filling, plan.ticket, true);
        }
        Ok(())
    }

    /// Undoes `attach`, unless the new values may have reached the device. Those attachments stay,
    /// so that a download never copies a device address into a host pointer.
    pub(super) fn detach(&mut self, plan: &mut Plan<S>) {
        if plan.committed {
            self.attachments_in_doubt |= !plan.attached.is_empty();
            plan.attached.clear();
        }
        while let Some((pointer, before)) = plan.attached.pop() {
            let Some((id, _)) = self.attachments.at(pointer) else { continue };
            match (before, self.attachments.value_mut(id)) {
                (Some(before), Some(value)) => *value = before,
                _ => drop(self.attachments.remove(id)),
            }
        }
    }

    /// Lists the copy of an item to the device, with device values for its attached pointers.
    #[inline(always)]
    pub(super) fn list_upload(&self, item: &Item, moves: &mut S::Few<Move>) -> Result<(), Full> {
        match self.attachments.len() {
            0 => push(moves, item, item.mapped),
            _ => self.list_patched(item, moves),
        }
    }

    fn list_patched(&self, item: &Item, moves: &mut S::Few<Move>) -> Result<(), Full> {
        let (mut rest, mut unseen) = (item.mapped, item.mapped);
        while let Some((_, attachment)) = self.attachments.first_in(unseen) {
            rest = push_patched(moves, item, rest, attachment.span.start(), attachment.value)?;
            unseen = Span::between(attachment.span.end(), unseen.end());
        }
        push(moves, item, rest)
    }

    /// Lists the copy of an item to the host, skipping its attached pointers and descriptors.
    #[inline(always)]
    pub(super) fn list_download(&self, item: &Item, moves: &mut S::Few<Move>) -> Result<(), Full> {
        match self.attachments.len() {
            0 => push_returning(moves, item, item.mapped),
            _ => self.list_around_pointers(item, moves),
        }
    }

    fn list_around_pointers(&self, item: &Item, moves: &mut S::Few<Move>) -> Result<(), Full> {
        let mut rest = item.mapped;
        while let Some((_, attachment)) = self.attachments.first_in(rest) {
            push_returning(moves, item, Span::between(rest.start(), attachment.span.start()))?;
            rest = Span::between(attachment.span.end(), rest.end());
        }
        push_returning(moves, item, rest)
    }
}

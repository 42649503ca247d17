//! Attached pointers: making them, and cutting copies so that each side keeps its own value.

use super::plan::Role;
use super::{Item, MapFlags, Outcome, Plan, State, Table};
use crate::ranges::{Rejected, Span};
use crate::storage::{Full, List, Storage};
use crate::transfer::Move;

/// The address at the start of a pointer or descriptor.
const POINTER: u64 = 8;

fn piece(item: &Item, host: Span) -> Move {
    let fresh = item.outcome == Outcome::New;
    Move {
        allocation: item.allocation,
        fresh,
        ..Move::plain(host.start(), item.device_address(host.start()), host.len())
    }
}

fn push(moves: &mut impl List<Move>, item: &Item, host: Span) -> Result<(), Full> {
    if host.is_empty() { Ok(()) } else { moves.push(piece(item, host)) }
}

/// Lists the item's bytes up to `pointer`, then `value` in its place, and returns what is left.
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

/// Lists the upload of a private item, with the pointers that later items attach.
pub(super) fn list_private(
    items: &[Item],
    index: usize,
    moves: &mut impl List<Move>,
) -> Result<(), Full> {
    let Some((item, later)) = items.get(index..).and_then(<[_]>::split_first) else {
        return Ok(());
    };
    let inside = |other: &&Item| matches!(other.role, Role::Attach { within: Some(at), .. } if at as usize == index);
    let mut rest = item.host;
    while let Some(pointer) = later
        .iter()
        .filter(inside)
        .filter(|at| rest.covers(at.host))
        .min_by_key(|at| at.host.start())
    {
        rest = push_patched(moves, item, rest, pointer.host.start(), pointer.device_base())?;
    }
    push(moves, item, rest)
}

impl<S: Storage> Table<S> {
    pub(super) fn attach(&mut self, plan: &mut Plan<S>) -> Result<(), Full> {
        // Decide everything first: attaching marks entries as `Filling`, after which they look new.
        for item in plan.items.iter_mut() {
            let Role::Attach { pointee, within } = item.role else { continue };
            let is_new =
                |entry: &super::Entry| entry.state == State::Filling && entry.ticket == plan.ticket;
            let pointee = self.pointed_at(pointee).filter(|(_, entry)| entry.value.is_visible());
            item.offset =
                pointee.map_or(0, |(_, entry)| entry.value.device.wrapping_sub(entry.span.start()));
            let holder = self.entries.at(item.host.start());
            let holder = holder
                .filter(|(_, entry)| entry.span.covers(item.host) && entry.value.is_visible());
            let Some((id, holder)) =
                holder.filter(|_| within.is_none() && item.host.len() >= POINTER)
            else {
                continue;
            };
            if item.has(MapFlags::ALWAYS)
                || pointee.is_some_and(|(_, entry)| is_new(&entry.value) || is_new(&holder.value))
            {
                item.entry = id;
                item.outcome = if is_new(&holder.value) { Outcome::New } else { Outcome::Present };
            }
        }
        plan.held.reserve(plan.items.iter().filter(|item| !item.is_data()).count())?;
        for item in plan.items.iter().filter(|item| {
            matches!(item.role, Role::Attach { .. }) && item.outcome != Outcome::Absent
        }) {
            let value = item.device_base();
            let before = self
                .attachments
                .first_in(item.host)
                .map(|(id, attachment)| (id, attachment.span, attachment.value));
            // A descriptor's bounds may have changed even if its address has not.
            if before.is_some_and(|(_, span, old)| {
                span == item.host && old == value && span.len() == POINTER
            }) {
                continue;
            }
            plan.attached.push((item.host.start(), before.map(|(_, _, old)| old)))?;
            while let Some((id, _)) = self.attachments.first_in(item.host) {
                self.attachments.remove(id);
            }
            self.attachments.insert(item.host, value).map_err(|_: Rejected| Full)?;

            let mut pointer = *item;
            self.bind(&mut pointer, item.entry, item.outcome);
            self.list_upload(&pointer, &mut plan.uploads)?;
            self.hold(item.entry, &mut plan.held);
            // Whoever finds the pointer attached must not run before its new value has arrived.
            let holder = self.entries.value_mut(item.entry).ok_or(Full)?;
            (holder.state, holder.ticket, plan.fills) = (State::Filling, plan.ticket, true);
        }
        Ok(())
    }

    /// Undoes `attach`.
    pub(super) fn detach(&mut self, plan: &mut Plan<S>) {
        while let Some((pointer, before)) = plan.attached.pop() {
            let Some((id, _)) = self.attachments.at(pointer) else { continue };
            match (before, self.attachments.value_mut(id)) {
                (Some(before), Some(value)) => *value = before,
                _ => drop(self.attachments.remove(id)),
            }
        }
    }

    /// Lists the copy of an item to the device, with device values for its attached pointers.
    #[inline]
    pub(super) fn list_upload(&self, item: &Item, moves: &mut S::Few<Move>) -> Result<(), Full> {
        let (mut rest, mut unseen) = (item.mapped, item.mapped);
        while let Some((_, attachment)) = self.attachments.first_in(unseen) {
            rest = push_patched(moves, item, rest, attachment.span.start(), attachment.value)?;
            unseen = Span::between(attachment.span.end(), unseen.end());
        }
        push(moves, item, rest)
    }

    /// Lists the copy of an item to the host, but for its attached pointers and descriptors.
    #[inline]
    pub(super) fn list_download(&self, item: &Item, moves: &mut S::Few<Move>) -> Result<(), Full> {
        let item = &Item { outcome: Outcome::Present, ..*item };
        let mut rest = item.mapped;
        while let Some((_, attachment)) = self.attachments.first_in(rest) {
            push(moves, item, Span::between(rest.start(), attachment.span.start()))?;
            rest = Span::between(attachment.span.end(), rest.end());
        }
        push(moves, item, rest)
    }
}

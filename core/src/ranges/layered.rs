//! A range map with cheap insertion and removal for short-lived ranges.
//!
//! Such *brief* ranges are kept in a short list instead of the tree. A region that maps many small
//! arrays would otherwise spend much of its time splitting and merging tree nodes.

use super::{ManyRanges, RangeMap, Ranged, Rejected, Span};
use crate::lists::{Full, Id, List, Storage};

/// Looking through a longer list would cost more than the tree does.
const MOST_BRIEF: usize = 64;

/// A [`RangeMap`] plus the list of brief ranges. The methods behave as those of `RangeMap` do.
pub(crate) struct Layered<T, S: Storage> {
    /// Has a record for every range, and a key for those that are not in `brief`.
    map: ManyRanges<T, S>,
    /// In no order.
    brief: S::Few<(Span, Id)>,
    /// Spans all ranges in `brief`, so that most searches skip the list. It is empty if the list
    /// is.
    around: Span,
}

impl<T, S: Storage> Layered<T, S> {
    pub(crate) const fn new() -> Self {
        Self { map: RangeMap::new(), brief: List::EMPTY, around: Span::NOWHERE }
    }

    pub(crate) fn len(&self) -> usize {
        self.map.len()
    }

    #[inline]
    pub(crate) fn get(&self, id: Id) -> Option<&Ranged<T>> {
        self.map.get(id)
    }

    #[inline]
    pub(crate) fn value_mut(&mut self, id: Id) -> Option<&mut T> {
        self.map.value_mut(id)
    }

    #[inline]
    pub(crate) fn at(&self, address: u64) -> Option<(Id, &Ranged<T>)> {
        self.or_earlier_brief(Span::new(address, 1)?, self.map.at(address))
    }

    #[inline]
    pub(crate) fn at_or_above(&self, address: u64) -> Option<(Id, &Ranged<T>)> {
        self.or_earlier_brief(Span::between(address, u64::MAX), self.map.at_or_above(address))
    }

    #[inline(always)]
    pub(crate) fn first_in(&self, span: Span) -> Option<(Id, &Ranged<T>)> {
        let keyed = if self.len() == self.brief.len() { None } else { self.map.first_in(span) };
        self.or_earlier_brief(span, keyed)
    }

    /// The first range in `span`: `keyed`, which the tree found, or an earlier one from the brief
    /// list.
    #[inline(always)]
    fn or_earlier_brief<'a>(
        &'a self,
        span: Span,
        keyed: Option<(Id, &'a Ranged<T>)>,
    ) -> Option<(Id, &'a Ranged<T>)> {
        let before = Span { end: keyed.map_or(span.end, |(_, it)| it.span.start), ..span };
        if before.start < before.end && self.around.overlaps(before) {
            return self.first_brief_in(before).or(keyed);
        }
        keyed
    }

    fn first_brief_in(&self, span: Span) -> Option<(Id, &Ranged<T>)> {
        let inside = self.brief.iter().filter(|(brief, _)| brief.overlaps(span));
        let &(_, id) = inside.min_by_key(|(brief, _)| brief.start)?;
        Some((id, self.get(id)?))
    }

    pub(crate) fn insert(&mut self, span: Span, value: T) -> Result<Id, Rejected> {
        match self.first_in(span) {
            Some((_, other)) => Err(Rejected::Overlaps(other.span)),
            None => self.map.insert(span, value),
        }
    }

    /// `brief` says that the range is expected to be removed soon. It need not be.
    #[inline(always)]
    pub(crate) fn insert_vacant(&mut self, span: Span, value: T, brief: bool) -> Result<Id, Full> {
        let id = self.map.items.insert(Ranged { span, value })?;
        if brief && self.brief.len() < MOST_BRIEF && self.brief.push((span, id)).is_ok() {
            self.around = if self.around.is_empty() { span } else { self.around.hull(span) };
            return Ok(id);
        }
        self.map.give_key(span, id)
    }

    /// Cheapest for the brief range that was inserted last.
    #[inline(always)]
    pub(crate) fn remove(&mut self, id: Id) -> Option<Ranged<T>> {
        let item = self.map.items.remove(id)?;
        if !(self.around.covers(item.span) && self.take_brief(id)) {
            self.map.take_key(item.span);
        }
        Some(item)
    }

    /// Returns whether it was in the list.
    #[inline(always)]
    fn take_brief(&mut self, id: Id) -> bool {
        let Some(&last) = self.brief.last() else { return false };
        if last.1 != id {
            let Some(place) = self.brief.iter_mut().rfind(|brief| brief.1 == id) else {
                return false;
            };
            *place = last;
        }
        self.brief.pop();
        if self.brief.is_empty() {
            self.around = Span::NOWHERE;
        }
        true
    }

    pub(crate) fn clear(&mut self) {
        self.map.clear();
        self.brief.clear();
        self.around = Span::NOWHERE;
    }

    /// Panics unless the tree is in shape. Returns how many ranges can be found.
    #[cfg(test)]
    pub(crate) fn check(&self) -> usize {
        assert!(self.brief.iter().all(|&(brief, _)| self.around.covers(brief)));
        self.keys() + self.brief.len()
    }

    /// Panics unless the tree is in shape. Returns how many ranges are in it.
    #[cfg(test)]
    pub(crate) fn keys(&self) -> usize {
        self.map.starts.as_ref()[0].check()
    }
}

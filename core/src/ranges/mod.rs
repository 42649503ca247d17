//! An ordered map of disjoint address ranges, with O(log n) operations.
//!
//! The heap's blocks, the mapping table and the pins all use it to find the range that contains an
//! address. In compact storage it has no tree, and a search looks at every range.

mod index;
mod layered;

pub(crate) use layered::Layered;

use crate::lists::{Arena, Array, Empty, Full, Id, List, Slot, Storage};
use core::ops::DerefMut;
use index::Index;

/// A range of addresses that does not wrap around. It may be empty.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Span {
    start: u64,
    end: u64,
}

impl Span {
    /// Overlaps nothing.
    pub(crate) const NOWHERE: Self = Self { start: 0, end: 0 };

    /// The `len` bytes at `start`, unless they pass the end of the address space.
    #[inline]
    pub const fn new(start: u64, len: u64) -> Option<Self> {
        match start.checked_add(len) {
            Some(end) => Some(Self { start, end }),
            None => None,
        }
    }

    /// From `start` up to `end`; empty if `end` is not above `start`.
    #[inline]
    pub(crate) fn between(start: u64, end: u64) -> Self {
        Self { start, end: end.max(start) }
    }

    /// The first address.
    #[inline]
    pub const fn start(self) -> u64 {
        self.start
    }

    /// The address after the last.
    #[inline]
    pub const fn end(self) -> u64 {
        self.end
    }

    /// The number of bytes.
    #[inline]
    pub const fn len(self) -> u64 {
        self.end - self.start
    }

    /// Whether there are no bytes.
    #[inline]
    pub const fn is_empty(self) -> bool {
        self.start == self.end
    }

    /// Whether `address` is one of the bytes.
    #[inline]
    pub const fn holds(self, address: u64) -> bool {
        self.start <= address && address < self.end
    }

    /// Whether `other` lies wholly inside.
    #[inline]
    pub const fn covers(self, other: Self) -> bool {
        self.start <= other.start && other.end <= self.end
    }

    /// Whether two ranges, if neither is empty, share a byte.
    #[inline]
    fn overlaps(self, other: Self) -> bool {
        self.start < other.end && other.start < self.end
    }

    #[inline]
    pub(crate) fn hull(self, other: Self) -> Self {
        Self { start: self.start.min(other.start), end: self.end.max(other.end) }
    }

    #[inline]
    pub(crate) fn intersection(self, other: Self) -> Self {
        Self::between(self.start.max(other.start), self.end.min(other.end))
    }
}

impl core::fmt::Display for Span {
    fn fmt(&self, f: &mut core::fmt::Formatter<'_>) -> core::fmt::Result {
        write!(f, "{} bytes at {:#x}", self.len(), self.start)
    }
}

/// A range and what is kept for it.
pub(crate) struct Ranged<T> {
    pub(crate) span: Span,
    pub(crate) value: T,
}

/// Why a range was not inserted. The map is unchanged.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Rejected {
    Empty,
    Overlaps(Span),
    Full,
}

/// Non-empty, disjoint ranges with values. A range keeps its [`Id`] until it is removed.
pub(crate) struct RangeMap<L, S: Storage> {
    starts: S::Extra<Index<S>>,
    items: Arena<L>,
}

pub(crate) type ManyRanges<T, S> = RangeMap<<S as Storage>::Many<Slot<Ranged<T>>>, S>;
pub(crate) type FewRanges<T, S> = RangeMap<<S as Storage>::Few<Slot<Ranged<T>>>, S>;
/// For ranges that are seldom looked up. In fixed storage they get no tree, which saves its memory.
pub(crate) type RareRanges<T, S> =
    RangeMap<<S as Storage>::Few<Slot<Ranged<T>>>, <S as Storage>::Minimal>;

impl<T, L, S: Storage> RangeMap<L, S>
where
    L: List<Slot<Ranged<T>>> + DerefMut<Target = [Slot<Ranged<T>>]>,
{
    pub(crate) const fn new() -> Self {
        Self { starts: Empty::EMPTY, items: Arena::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.items.len()
    }

    #[inline]
    pub(crate) fn get(&self, id: Id) -> Option<&Ranged<T>> {
        self.items.get(id)
    }

    #[inline]
    pub(crate) fn value_mut(&mut self, id: Id) -> Option<&mut T> {
        self.items.get_mut(id).map(|item| &mut item.value)
    }

    /// The range that holds `address`.
    #[inline]
    pub(crate) fn at(&self, address: u64) -> Option<(Id, &Ranged<T>)> {
        let Some(starts) = self.starts.optional() else {
            return self.scan(address).filter(|(_, item)| item.span.start <= address);
        };
        let id = starts.floor(address)?;
        self.get(id).filter(|item| address < item.span.end).map(|item| (id, item))
    }

    /// The first range that holds `address` or lies above it.
    #[inline]
    pub(crate) fn at_or_above(&self, address: u64) -> Option<(Id, &Ranged<T>)> {
        let Some(starts) = self.starts.optional() else { return self.scan(address) };
        self.at(address).or_else(|| {
            let id = starts.above(address)?;
            Some((id, self.get(id)?))
        })
    }

    /// [`Self::at_or_above`] without the tree.
    #[inline(never)]
    fn scan(&self, address: u64) -> Option<(Id, &Ranged<T>)> {
        let mut first: Option<(Id, &Ranged<T>)> = None;
        for (id, item) in self.items.iter() {
            if address < item.span.end && first.is_none_or(|(_, it)| item.span.end < it.span.end) {
                first = Some((id, item));
            }
        }
        first
    }

    /// The first range that shares a byte with `span`.
    #[inline]
    pub(crate) fn first_in(&self, span: Span) -> Option<(Id, &Ranged<T>)> {
        if self.len() == 0 || span.is_empty() { None } else { self.search(span) }
    }

    fn search(&self, span: Span) -> Option<(Id, &Ranged<T>)> {
        let Some(starts) = self.starts.optional() else {
            return self.scan(span.start).filter(|(_, item)| item.span.start < span.end);
        };
        // One descent settles the usual cases: nothing there, or one range around the start.
        let id = starts.floor(span.end - 1)?;
        let last = self.get(id).filter(|last| span.start < last.span.end)?;
        if last.span.start <= span.start { Some((id, last)) } else { self.at_or_above(span.start) }
    }

    pub(crate) fn insert(&mut self, span: Span, value: T) -> Result<Id, Rejected> {
        if span.is_empty() {
            return Err(Rejected::Empty);
        }
        if let Some((_, other)) = self.first_in(span) {
            return Err(Rejected::Overlaps(other.span));
        }
        self.insert_vacant(span, value).map_err(|Full| Rejected::Full)
    }

    /// Inserts a non-empty range for which [`Self::first_in`] has just found nothing.
    pub(crate) fn insert_vacant(&mut self, span: Span, value: T) -> Result<Id, Full> {
        let id = self.items.insert(Ranged { span, value })?;
        self.give_key(span, id)
    }

    /// Adds a new record to the tree, or drops the record if the tree is full.
    fn give_key(&mut self, span: Span, id: Id) -> Result<Id, Full> {
        if let Some(starts) = self.starts.optional_mut() {
            starts.insert(span.start, id).inspect_err(|Full| drop(self.items.remove(id)))?;
        }
        Ok(id)
    }

    fn take_key(&mut self, span: Span) {
        if let Some(starts) = self.starts.optional_mut() {
            starts.remove(span.start);
        }
    }

    pub(crate) fn remove(&mut self, id: Id) -> Option<Ranged<T>> {
        let item = self.items.remove(id)?;
        self.take_key(item.span);
        Some(item)
    }

    pub(crate) fn clear(&mut self) {
        self.starts.as_mut().iter_mut().for_each(Index::clear);
        self.items.clear();
    }
}

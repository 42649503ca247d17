//! The arena for the heap's segment and slab records.
//!
//! Record 0 is a dummy that stands for "no neighbour", and writes to it are harmless. So list
//! updates can write to both neighbours without testing whether they exist. A processor would often
//! mispredict those tests.

use crate::lists::{Full, List};
use core::ops::DerefMut;

/// The index of a record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Link(pub(super) u32);

impl Link {
    /// The blank record: the end of a list.
    pub(super) const NONE: Self = Self(0);
}

/// Tells the optimiser that `None` is rare. Without this, it treats the code after a few `?`
/// operators as cold, and does not inline it.
#[inline(always)]
pub(super) fn usually<T>(value: Option<T>) -> Option<T> {
    if value.is_none() {
        core::hint::cold_path();
    }
    value
}

pub(super) trait Record: Copy {
    /// A record that no handle matches.
    const BLANK: Self;

    /// The field that links the record into the free list while it is vacant.
    fn next(&mut self) -> &mut Link;
}

#[repr(C)]
pub(super) struct Records<L> {
    vacant: Link,
    spare: u32,
    list: L,
}

impl<T: Record, L: List<T> + DerefMut<Target = [T]>> Records<L> {
    pub(super) const fn new() -> Self {
        Self { list: L::EMPTY, vacant: Link::NONE, spare: 0 }
    }

    pub(super) fn len(&self) -> usize {
        self.list.len().saturating_sub(1) - self.spare as usize
    }

    /// Whether the next insertion succeeds.
    #[inline]
    pub(super) fn has_room(&self) -> bool {
        self.vacant != Link::NONE
    }

    /// Makes sure that the next `more` insertions succeed.
    pub(super) fn reserve(&mut self, more: u32) -> Result<(), Full> {
        while self.spare < more {
            let link = Link(self.list.len().try_into().or(Err(Full))?);
            self.list.push(T::BLANK)?;
            if link != Link::NONE {
                self.remove(link);
            }
        }
        Ok(())
    }

    /// Room must be reserved.
    #[inline]
    pub(super) fn insert(&mut self, record: T) -> Option<Link> {
        let link = self.vacant;
        let place = usually(self.list.get_mut(link.0 as usize))?;
        (self.vacant, self.spare) = (*place.next(), self.spare - 1);
        *place = record;
        Some(link)
    }

    /// Frees a record. The caller must already have changed it so that no handle matches it.
    #[inline]
    pub(super) fn remove(&mut self, link: Link) -> Option<()> {
        *usually(self.list.get_mut(link.0 as usize))?.next() = self.vacant;
        (self.vacant, self.spare) = (link, self.spare + 1);
        Some(())
    }

    /// Every record, including the dummy and the vacant ones.
    pub(super) fn iter<'a>(&'a self) -> impl Iterator<Item = (Link, &'a T)>
    where
        T: 'a,
    {
        self.list.iter().enumerate().map(|(index, record)| (Link(index as u32), record))
    }

    #[inline]
    pub(super) fn get(&self, link: Link) -> Option<&T> {
        usually(self.list.get(link.0 as usize))
    }

    #[inline]
    pub(super) fn get_mut(&mut self, link: Link) -> Option<&mut T> {
        usually(self.list.get_mut(link.0 as usize))
    }

    pub(super) fn clear(&mut self) {
        self.list.clear();
        (self.vacant, self.spare) = (Link::NONE, 0);
    }
}

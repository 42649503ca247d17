//! Where the core keeps its records: inline with a fixed capacity, or on the global allocator.
//!
//! Records link to each other by index instead of by pointer, so no structure needs `unsafe`.
//! Running out of room returns [`Full`] and never panics.

use core::ops::DerefMut;

/// The storage has no room for another record.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Full;

/// A vector whose growth can fail.
pub trait List<T>: DerefMut<Target = [T]> {
    /// A list with no elements, which has allocated nothing.
    const EMPTY: Self;

    /// Makes sure that the next `more` pushes succeed.
    fn reserve(&mut self, more: usize) -> Result<(), Full>;
    /// Appends an element.
    fn push(&mut self, value: T) -> Result<(), Full>;
    /// Takes the last element.
    fn pop(&mut self) -> Option<T>;
    /// Drops every element and keeps the capacity.
    fn clear(&mut self);
}

/// The kind of lists that the core's structures are made of. Only this module implements it.
pub trait Storage: 'static {
    /// For small records of which there is one for each allocation or mapping.
    #[doc(hidden)]
    type Many<T>: List<T>;
    /// For the rest: blocks, slabs, tree nodes, queues, events and one construct's plan.
    #[doc(hidden)]
    type Few<T>: List<T>;
}

/// Storage with a fixed capacity, inside the structures themselves.
///
/// `MANY` is the capacity for each type of record that exists once per allocation or mapping. `FEW`
/// is the capacity for each other type, such as blocks, queues and a construct's items.
pub struct Fixed<const MANY: usize, const FEW: usize>;

impl<const MANY: usize, const FEW: usize> Storage for Fixed<MANY, FEW> {
    type Many<T> = heapless::Vec<T, MANY>;
    type Few<T> = heapless::Vec<T, FEW>;
}

impl<T, const N: usize> List<T> for heapless::Vec<T, N> {
    const EMPTY: Self = Self::new();

    fn reserve(&mut self, more: usize) -> Result<(), Full> {
        if more <= N.saturating_sub(self.len()) { Ok(()) } else { Err(Full) }
    }
    fn push(&mut self, value: T) -> Result<(), Full> {
        Self::push(self, value).map_err(|_| Full)
    }
    fn pop(&mut self) -> Option<T> {
        Self::pop(self)
    }
    fn clear(&mut self) {
        Self::clear(self);
    }
}

/// Storage on the global allocator, limited only by memory.
#[cfg(any(test, feature = "alloc"))]
pub struct Growable;

#[cfg(any(test, feature = "alloc"))]
impl Storage for Growable {
    type Many<T> = alloc::vec::Vec<T>;
    type Few<T> = alloc::vec::Vec<T>;
}

#[cfg(any(test, feature = "alloc"))]
impl<T> List<T> for alloc::vec::Vec<T> {
    const EMPTY: Self = Self::new();

    #[inline]
    fn reserve(&mut self, more: usize) -> Result<(), Full> {
        self.try_reserve(more).map_err(|_| Full)
    }
    #[inline(always)]
    fn push(&mut self, value: T) -> Result<(), Full> {
        if self.len() == self.capacity() {
            core::hint::cold_path();
            List::reserve(self, 1)?;
        }
        // There is always room by now. Checking again lets the compiler remove the growth path of
        // `Vec::push`, which could panic.
        if self.len() == self.capacity() {
            return Err(Full);
        }
        Self::push(self, value);
        Ok(())
    }
    fn pop(&mut self) -> Option<T> {
        Self::pop(self)
    }
    fn clear(&mut self) {
        Self::clear(self);
    }
}

/// The index of a record in an [`Arena`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Id(pub(crate) u32);

impl Id {
    /// Names no record, so looking it up gives `None`: the end of a linked list.
    pub(crate) const NONE: Self = Self(u32::MAX);
}

// An explicit discriminant is quicker to test than one packed into the niche of a 64-bit field.
#[repr(u8)]
pub(crate) enum Slot<T> {
    Used(T),
    Vacant { next: Id },
}

/// Records with indices that stay the same until they are removed.
pub(crate) struct Arena<L> {
    slots: L,
    vacant: Id,
    used: usize,
}

pub(crate) type ManyArena<T, S> = Arena<<S as Storage>::Many<Slot<T>>>;
pub(crate) type FewArena<T, S> = Arena<<S as Storage>::Few<Slot<T>>>;

impl<T, L: List<Slot<T>> + DerefMut<Target = [Slot<T>]>> Arena<L> {
    pub(crate) const fn new() -> Self {
        Self { slots: L::EMPTY, vacant: Id::NONE, used: 0 }
    }

    pub(crate) fn len(&self) -> usize {
        self.used
    }

    /// Makes sure that the next `more` insertions succeed.
    #[inline]
    pub(crate) fn reserve(&mut self, more: usize) -> Result<(), Full> {
        match (self.used + more).checked_sub(self.slots.len()) {
            None | Some(0) => Ok(()),
            Some(_) if self.used + more >= Id::NONE.0 as usize => Err(Full),
            Some(missing) => self.slots.reserve(missing),
        }
    }

    #[inline]
    pub(crate) fn insert(&mut self, value: T) -> Result<Id, Full> {
        if self.vacant == Id::NONE {
            let last = u32::try_from(self.slots.len()).ok().filter(|&last| Id(last) != Id::NONE);
            let last = Id(last.ok_or(Full)?);
            self.slots.push(Slot::Vacant { next: Id::NONE })?;
            self.vacant = last;
        }
        let id = self.vacant;
        let slot = self.slots.get_mut(id.0 as usize).ok_or(Full)?;
        if let Slot::Vacant { next } = *slot {
            self.vacant = next;
        }
        *slot = Slot::Used(value);
        self.used += 1;
        Ok(id)
    }

    #[inline]
    pub(crate) fn remove(&mut self, id: Id) -> Option<T> {
        let slot =
            self.slots.get_mut(id.0 as usize).filter(|slot| matches!(slot, Slot::Used(_)))?;
        let Slot::Used(value) = core::mem::replace(slot, Slot::Vacant { next: self.vacant }) else {
            return None;
        };
        self.vacant = id;
        self.used -= 1;
        Some(value)
    }

    #[inline]
    pub(crate) fn get(&self, id: Id) -> Option<&T> {
        match self.slots.get(id.0 as usize)? {
            Slot::Used(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    #[inline]
    pub(crate) fn get_mut(&mut self, id: Id) -> Option<&mut T> {
        match self.slots.get_mut(id.0 as usize)? {
            Slot::Used(value) => Some(value),
            Slot::Vacant { .. } => None,
        }
    }

    pub(crate) fn iter<'a>(&'a self) -> impl Iterator<Item = (Id, &'a T)>
    where
        T: 'a,
    {
        self.slots.iter().zip(0..).filter_map(|(slot, index)| match slot {
            Slot::Used(value) => Some((Id(index), value)),
            Slot::Vacant { .. } => None,
        })
    }

    pub(crate) fn clear(&mut self) {
        self.slots.clear();
        self.vacant = Id::NONE;
        self.used = 0;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_full_arena_refuses_and_takes_more_after_a_removal() {
        let mut arena = ManyArena::<char, Fixed<2, 0>>::new();
        let (a, b) = (arena.insert('a').unwrap(), arena.insert('b').unwrap());
        assert_eq!((arena.reserve(1), arena.insert('c')), (Err(Full), Err(Full)));
        assert_eq!((arena.remove(a), arena.remove(a), arena.get(a)), (Some('a'), None, None));
        assert_eq!((arena.reserve(1), arena.reserve(2)), (Ok(()), Err(Full)));
        assert_eq!(arena.insert('c'), Ok(a));
        assert!(arena.iter().eq([(a, &'c'), (b, &'b')]));
        assert_eq!(arena.get(Id::NONE), None);
    }
}

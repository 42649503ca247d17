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

/// A value to start from. Its bytes are all zero, so a `static` that holds it takes no flash.
pub trait Empty {
    /// That value.
    const EMPTY: Self;
}

impl Empty for u64 {
    const EMPTY: Self = 0;
}

impl<T: Empty, const N: usize> Empty for [T; N] {
    const EMPTY: Self = [const { T::EMPTY }; N];
}

/// An array whose length the [`Storage`] chooses.
pub trait Array<T>: Empty + AsRef<[T]> + AsMut<[T]> {
    /// The element of an array that has one or none.
    #[inline(always)]
    fn optional(&self) -> Option<&T> {
        self.as_ref().first()
    }

    /// The same, to change.
    #[inline(always)]
    fn optional_mut(&mut self) -> Option<&mut T> {
        self.as_mut().first_mut()
    }

    /// The element at `index`, which the caller has checked. A larger index gives the last element,
    /// so that this cannot panic.
    fn at(&self, index: usize) -> &T;

    /// The same, to change.
    fn at_mut(&mut self, index: usize) -> &mut T;
}

impl<T: Empty, const N: usize> Array<T> for [T; N] {
    #[inline(always)]
    fn at(&self, index: usize) -> &T {
        &self[index.min(const { N - 1 })]
    }

    #[inline(always)]
    fn at_mut(&mut self, index: usize) -> &mut T {
        &mut self[index.min(const { N - 1 })]
    }
}

/// The kind of lists that the core's structures are made of. Only this module implements it.
pub trait Storage: 'static {
    /// For small records of which there is one for each allocation or mapping.
    #[doc(hidden)]
    type Many<T>: List<T>;
    /// For the rest: blocks, tree nodes, pins, queues, events and one construct's plan.
    #[doc(hidden)]
    type Few<T>: List<T>;
    /// Like `Few`, for slabs. In compact storage it has no room.
    #[doc(hidden)]
    type Slabs<T>: List<T>;
    /// One value that only makes searches quicker or statistics finer, such as a tree. Compact
    /// storage has none.
    #[doc(hidden)]
    type Extra<T: Empty>: Array<T>;
    /// One value for each pool of the heap.
    #[doc(hidden)]
    type PerPool<T: Empty>: Array<T>;
    /// For what fixed storage does without: there it is storage with no room. In growable storage
    /// an unused list costs nothing, so this is the same storage.
    #[doc(hidden)]
    type Minimal: Storage;

    /// The length of `PerPool`.
    #[doc(hidden)]
    const POOLS: usize;
    /// The capacity of `Few`, if it is fixed.
    #[doc(hidden)]
    const FEW: Option<usize>;
    /// Whether `Extra` and `Slabs` are left out, and with them the code that uses them.
    #[doc(hidden)]
    const IS_COMPACT: bool = false;
}

/// Storage with a fixed capacity, inside the structures themselves.
///
/// `MANY` is the capacity for each type of record that exists once per allocation or mapping. `FEW`
/// is the capacity for each other type, such as blocks, queues and a construct's items.
///
/// The heap has the first `POOLS` variants of [`Pool`](crate::heap::Pool). The default is all but
/// the further banks of device memory. Add one for each of those.
pub struct Fixed<const MANY: usize, const FEW: usize, const POOLS: usize = 5>;

impl<const MANY: usize, const FEW: usize, const POOLS: usize> Storage for Fixed<MANY, FEW, POOLS> {
    type Many<T> = heapless::Vec<T, MANY>;
    type Few<T> = heapless::Vec<T, FEW>;
    type Slabs<T> = heapless::Vec<T, FEW>;
    type Extra<T: Empty> = [T; 1];
    type PerPool<T: Empty> = [T; POOLS];
    type Minimal = Compact<0, 0>;

    const POOLS: usize = POOLS;
    const FEW: Option<usize> = Some(FEW);
}

/// Like [`Fixed`], for the least RAM and code.
///
/// It has no slabs, size bins or trees, and no statistics by size. Each allocation takes a record,
/// and a search looks through a whole list, so its time grows with `MANY`. By default the heap has
/// only [`Pool::Device`](crate::heap::Pool::Device).
pub struct Compact<const MANY: usize, const FEW: usize, const POOLS: usize = 1>;

impl<const MANY: usize, const FEW: usize, const POOLS: usize> Storage
    for Compact<MANY, FEW, POOLS>
{
    type Many<T> = heapless::Vec<T, MANY>;
    type Few<T> = heapless::Vec<T, FEW>;
    type Slabs<T> = heapless::Vec<T, 0>;
    type Extra<T: Empty> = [T; 0];
    type PerPool<T: Empty> = [T; POOLS];
    type Minimal = Compact<0, 0>;

    const POOLS: usize = POOLS;
    const FEW: Option<usize> = Some(FEW);
    const IS_COMPACT: bool = true;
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
    type Slabs<T> = alloc::vec::Vec<T>;
    type Extra<T: Empty> = [T; 1];
    type PerPool<T: Empty> = [T; 8];
    type Minimal = Self;

    const POOLS: usize = 8;
    const FEW: Option<usize> = None;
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

/// An end of a linked list: an [`Id`], stored so that [`Id::NONE`] is zero. An empty structure is
/// then all zeros.
#[derive(Clone, Copy)]
pub(crate) struct Head(u32);

impl Head {
    pub(crate) const NONE: Self = Self(0);

    #[inline]
    pub(crate) fn get(self) -> Id {
        Id(self.0.wrapping_sub(1))
    }

    #[inline]
    pub(crate) fn set(&mut self, id: Id) {
        self.0 = id.0.wrapping_add(1);
    }

    /// Sets it, and returns what it was.
    #[inline]
    pub(crate) fn replace(&mut self, id: Id) -> Id {
        let before = self.get();
        self.set(id);
        before
    }
}

// An explicit discriminant is quicker to test than one packed into the niche of a 64-bit field.
#[repr(u8)]
pub(crate) enum Slot<T> {
    Used(T),
    Vacant { next: Id },
}

/// Records with indices that stay the same until they are removed.
// The list comes last, since in fixed storage it is large.
#[repr(C)]
pub(crate) struct Arena<L> {
    /// The first of the list of vacant slots. It means nothing while all slots are used.
    vacant: Id,
    used: usize,
    slots: L,
}

pub(crate) type ManyArena<T, S> = Arena<<S as Storage>::Many<Slot<T>>>;
pub(crate) type FewArena<T, S> = Arena<<S as Storage>::Few<Slot<T>>>;

impl<T, L: List<Slot<T>> + DerefMut<Target = [Slot<T>]>> Arena<L> {
    pub(crate) const fn new() -> Self {
        Self { slots: L::EMPTY, vacant: Id(0), used: 0 }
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
        if self.used == self.slots.len() {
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

    #[cfg_attr(feature = "alloc", inline)]
    #[cfg_attr(not(feature = "alloc"), inline(never))]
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

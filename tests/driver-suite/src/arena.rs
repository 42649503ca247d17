//! The host memory of one check, cut from the bytes that the suite was given.

use core::cell::Cell;
use core::marker::PhantomData;

use crate::verdict::{Outcome, skip_unless};

const TOO_SMALL: &str = "the suite was given too little memory";

/// `value` rounded up to a multiple of a power of two.
pub(crate) fn round_up(value: u64, unit: u64) -> u64 {
    (value + unit - 1) & !(unit - 1)
}

pub(crate) fn pointer(address: u64) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

/// Buffers are taken from its start, and can be given back. Values are kept at its end, for good.
pub(crate) struct Arena<'a> {
    pub start: Cell<u64>,
    end: Cell<u64>,
    bytes: PhantomData<&'a mut [u8]>,
}

impl<'a> Arena<'a> {
    pub(crate) fn new(bytes: &'a mut [u8]) -> Self {
        let start = bytes.as_mut_ptr().expose_provenance() as u64;
        Self::between(start, start + bytes.len() as u64)
    }

    fn between(start: u64, end: u64) -> Self {
        Self { start: Cell::new(start), end: Cell::new(end), bytes: PhantomData }
    }

    pub(crate) fn len(&self) -> u64 {
        self.end.get() - self.start.get()
    }

    /// The address of `len` bytes, which share no aligned `unit` with anything else.
    pub(crate) fn take(&self, len: u64, unit: u64) -> Outcome<u64> {
        let start = round_up(self.start.get(), unit);
        let end = start + round_up(len, unit);
        skip_unless(end <= self.end.get(), TOO_SMALL)?;
        self.start.set(end);
        Ok(start)
    }

    /// Moves a quarter of what is left to an arena of its own.
    pub(crate) fn split(&self) -> Self {
        let end = self.end.replace(self.end.get() - self.len() / 4);
        Self::between(self.end.get(), end)
    }

    /// Keeps a value where a host callback can reach it, even after its check has returned.
    pub(crate) fn keep<T: 'a>(&self, value: T) -> Outcome<&'a T> {
        skip_unless((size_of::<T>() + align_of::<T>()) as u64 <= self.len(), TOO_SMALL)?;
        self.end.set((self.end.get() - size_of::<T>() as u64) & !(align_of::<T>() as u64 - 1));
        let place = pointer(self.end.get()).cast::<T>();
        // SAFETY: the place is aligned, lies in the borrowed bytes, and is never given out again.
        unsafe {
            place.write(value);
            Ok(&*place)
        }
    }
}

//! Borrowed parts of buffers.

use crate::block::{Block, Piece};
use crate::error::{Error, Result};
use bytemuck::Pod;
use core::fmt;
use core::marker::PhantomData;
use core::ops::{Bound, RangeBounds};

/// A part of a [`Buffer`](crate::Buffer), or a [mapped](crate::Queue::map) slice, that work can read.
///
/// ```
/// # let queue = outboard::Device::cpu()?.queue()?;
/// let buffer = queue.upload(&[1, 2, 3, 4, 5])?;
/// let tail = buffer.slice(2..)?;
/// assert_eq!(queue.download(tail.slice(..2)?)?, [3, 4]);
/// assert!(tail.slice(..4).is_err());
/// # outboard::Result::Ok(())
/// ```
pub struct View<'a, T> {
    pub(crate) block: &'a Block,
    address: u64,
    len: usize,
    contents: PhantomData<&'a [T]>,
}

/// A part of a [`Buffer`](crate::Buffer), or a [mapped](crate::Queue::map) slice, that work can write. To use it
/// more than once, pass `&mut view`, or `&view` to read.
///
/// ```
/// # let queue = outboard::Device::cpu()?.queue()?;
/// let mut buffer = queue.upload(&[1, 2, 3, 4])?;
/// let (front, back) = buffer.slice_mut(..)?.split_at(2)?;
/// queue.copy(back, &front)?;
/// assert_eq!(queue.download(&buffer)?, [1, 2, 1, 2]);
/// # outboard::Result::Ok(())
/// ```
#[derive(Debug)]
pub struct ViewMut<'a, T>(pub(crate) View<'a, T>);

impl<'a, T: Pod> View<'a, T> {
    #[inline]
    pub(crate) fn new(block: &'a Block, address: u64, len: usize) -> Self {
        Self { block, address, len, contents: PhantomData }
    }

    #[inline]
    pub(crate) fn piece(self) -> Piece<'a> {
        let bytes = (self.len * size_of::<T>()) as u64;
        Piece { block: Some(self.block), address: self.address, bytes, len: self.len }
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// A part of it. It fails if the range leaves the view.
    pub fn slice(self, range: impl RangeBounds<usize>) -> Result<Self> {
        // Wide enough for one beyond any index.
        let start = match range.start_bound() {
            Bound::Included(&start) => start as u128,
            Bound::Excluded(&before) => before as u128 + 1,
            Bound::Unbounded => 0,
        };
        let end = match range.end_bound() {
            Bound::Included(&last) => last as u128 + 1,
            Bound::Excluded(&end) => end as u128,
            Bound::Unbounded => self.len as u128,
        };
        if start > end || end > self.len as u128 {
            let len = self.len;
            return Err(Error::invalid(format_args!(
                "{start}..{end} is no part of {len} elements"
            )));
        }
        let address = self.address + start as u64 * size_of::<T>() as u64;
        Ok(Self::new(self.block, address, (end - start) as usize))
    }
}

impl<'a, T: Pod> ViewMut<'a, T> {
    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.0.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.0.len == 0
    }

    /// A part of it to read. It fails if the range leaves the view.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        self.0.slice(range)
    }

    /// A part of it to write. It fails if the range leaves the view.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.0.slice(range).map(ViewMut)
    }

    /// Its first `len` elements, and the rest. It fails if it has fewer.
    pub fn split_at(self, len: usize) -> Result<(ViewMut<'a, T>, ViewMut<'a, T>)> {
        Ok((Self(self.0.slice(..len)?), Self(self.0.slice(len..)?)))
    }
}

impl<T> Clone for View<'_, T> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<T> Copy for View<'_, T> {}

impl<T> fmt::Debug for View<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (core::any::type_name::<T>(), self.block.stream.device);
        write!(f, "View([{element}; {}] of {device:?})", self.len)
    }
}

impl<'a, T: Pod> From<&'a ViewMut<'_, T>> for View<'a, T> {
    fn from(view: &'a ViewMut<'_, T>) -> Self {
        view.0
    }
}

impl<'a, T: Pod> From<&'a mut ViewMut<'_, T>> for ViewMut<'a, T> {
    fn from(view: &'a mut ViewMut<'_, T>) -> Self {
        Self(view.0)
    }
}

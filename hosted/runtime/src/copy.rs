//! Copies between slices, buffers and views: what can be an end of one, and the queue's methods.

use crate::block::Piece;
use crate::buffer::{Buffer, Memory};
use crate::entry::begin_call;
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Queue;
use crate::sharing::ReadOnly;
use crate::transfer::{Corner, Transfer};
use crate::view::{View, ViewMut};
use bytemuck::Pod;

/// Seals [`Source`] and [`Target`]. It has all their parameters, because another crate could
/// otherwise implement them with a parameter of its own.
pub trait Sealed<'host, T, const WRITTEN: bool> {
    fn piece(&mut self) -> Piece<'_>;
}

/// What a copy can read: a shared reference to a slice, array, `Vec` or [`Buffer`], or a [`View`].
/// Host memory is borrowed for `'host`.
pub trait Source<'host, T>: Sealed<'host, T, false> {}

/// What a copy can write: a mutable reference to a slice, array, `Vec` or [`Buffer`], or a
/// [`ViewMut`]. Host memory is borrowed for `'host`.
pub trait Target<'host, T>: Sealed<'host, T, true> {}

macro_rules! ends {
    ($role:ident, $written:literal: $([$($generics:tt)*] $end:ty, $it:ident => $piece:expr;)*) => {$(
        impl<'host, T: Pod, $($generics)*> $role<'host, T> for $end {}

        impl<'host, T: Pod, $($generics)*> Sealed<'host, T, $written> for $end {
            #[inline]
            fn piece(&mut self) -> Piece<'_> {
                let $it = self;
                $piece
            }
        }
    )*};
}

ends! {
    Source, false:
    [] &'host [T], it => Piece::of_host(*it);
    [const N: usize] &'host [T; N], it => Piece::of_host(it.as_slice());
    [] &'host Vec<T>, it => Piece::of_host(it.as_slice());
    [M: Memory] &Buffer<T, M>, it => View::from(*it).piece();
    [M: Memory] &ReadOnly<T, M>, it => View::from(*it).piece();
    [] View<'_, T>, it => View::piece(*it);
    [] &ViewMut<'_, T>, it => it.0.piece();
}

ends! {
    Target, true:
    [] &'host mut [T], it => Piece::of_host(&raw mut **it);
    [const N: usize] &'host mut [T; N], it => Piece::of_host(&raw mut it[..]);
    [] &'host mut Vec<T>, it => Piece::of_host(&raw mut it[..]);
    [M: Memory] &mut Buffer<T, M>, it => View::from(&**it).piece();
    [] ViewMut<'_, T>, it => it.0.piece();
    [] &mut ViewMut<'_, T>, it => it.0.piece();
}

impl Queue {
    /// Copies between any two places of equal length: slices, buffers of any memory, and views.
    ///
    /// - A buffer belongs to this queue, or to a queue on another device of this one's [`Context`](crate::Context).
    ///   In that case the copy takes its place in the order of both queues.
    /// - It has finished with a slice when it returns. For that it waits, unless it only uploads 64 KiB
    ///   or less. Large slices are staged by several threads.
    /// - Between buffers it returns at once if one is in device or shared memory of this queue's device,
    ///   and that device can reach the other. Any other copy waits, as one between two pinned buffers does.
    ///
    /// ```
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let (mut first, mut second, mut back) = (queue.alloc(3)?, queue.alloc(3)?, [0; 2]);
    /// queue.copy(&mut first, &[1, 2, 3])?;
    /// queue.copy(&mut second, &first)?;
    /// queue.copy(&mut back, second.slice(1..)?)?;
    /// assert_eq!(back, [2, 3]);
    /// # outboard::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn copy<'host, T: Pod>(
        &self,
        mut to: impl Target<'host, T>,
        mut from: impl Source<'host, T>,
    ) -> Result<()> {
        let _call = begin_call("Queue::copy");
        Transfer::whole(to.piece(), from.piece())?.run(&self.0)
    }

    /// Copies a rectangle of `size` elements between two row-major arrays, as [`copy`](Self::copy)
    /// does. Up to three dimensions take one driver call.
    ///
    /// ```
    /// # use outboard::Corner;
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let image = queue.upload(&[1, 2, 3, 4, 5, 6, 7, 8, 9])?;
    /// let mut tile = [0; 4];
    /// let (to, from) = (Corner { array: [2, 2], at: [0, 0] }, Corner { array: [3, 3], at: [1, 1] });
    /// queue.copy_rect(&mut tile, to, &image, from, [2, 2])?;
    /// assert_eq!(tile, [5, 6, 8, 9]);
    /// # outboard::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn copy_rect<'host, T: Pod, const N: usize>(
        &self,
        mut to: impl Target<'host, T>,
        to_corner: Corner<N>,
        mut from: impl Source<'host, T>,
        from_corner: Corner<N>,
        size: [usize; N],
    ) -> Result<()> {
        let _call = begin_call("Queue::copy_rect");
        let ends = [(to.piece(), to_corner), (from.piece(), from_corner)];
        Transfer::rectangle::<T, N>(ends, size)?.run(&self.0)
    }

    /// A new buffer in the device's memory that holds a copy of `from`.
    #[track_caller]
    pub fn upload<T: Pod>(&self, from: &[T]) -> Result<Buffer<T>> {
        let _call = begin_call("Queue::upload");
        let mut buffer = self.alloc(from.len())?;
        self.copy(&mut buffer, from).map(|()| buffer)
    }

    /// Waits for a copy of a buffer or view.
    #[track_caller]
    pub fn download<'a, T: Pod>(&self, from: impl Into<View<'a, T>>) -> Result<Vec<T>> {
        let _call = begin_call("Queue::download");
        let (from, mut elements) = (from.into(), Vec::new());
        elements
            .try_reserve_exact(from.len())
            .map_err(|error| Error::new(ErrorKind::OutOfMemory, error))?;
        let room = Piece::of_host(&raw mut elements.spare_capacity_mut()[..from.len()]);
        Transfer::whole(room, from.piece())?.run(&self.0)?;
        // SAFETY: the copy has written them all, and any bytes make a `Pod`.
        unsafe { elements.set_len(from.len()) };
        Ok(elements)
    }
}

//! Copies between slices, buffers and views, and the scope in which they keep borrowing host
//! memory.
//!
//! Every copy is checked and becomes a [`Transfer`], which then takes one of three paths. A small
//! upload is staged and returns at once. A download of one contiguous range is one waiting call.
//! Anything else is queued, and waited for if it borrows a slice.

use crate::block::{Block, Piece};
use crate::buffer::{Buffer, Memory};
use crate::entry::{begin_call, check_thread};
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Queue;
use crate::stream::{Stream, Submission, WaitOnDrop};
use crate::view::{View, ViewMut};
use bytemuck::Pod;
use core::marker::PhantomData;
use outboard_core::driver::Direction;
use outboard_core::heap::Pool;
use outboard_core::internal::Order;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;

/// An upload of up to this many bytes is copied to a staging buffer, so that it need not wait for
/// the queue.
const SMALL_UPLOAD: u64 = 64 << 10;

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

/// Where a rectangle starts in a row-major array of `N` dimensions. See [`Queue::copy_rect`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corner<const N: usize> {
    /// The elements of the whole array in each dimension, the outermost first.
    pub array: [usize; N],
    /// The indices of the rectangle's first element.
    pub at: [usize; N],
}

/// A copy whose shape has been checked against both ends. Each end starts at the first byte copied.
struct Transfer<'a> {
    to: Piece<'a>,
    from: Piece<'a>,
    shape: Strided,
}

impl<'a> Transfer<'a> {
    #[inline]
    fn whole(to: Piece<'a>, from: Piece<'a>) -> Result<Self> {
        if to.len != from.len {
            let (to, from) = (to.len, from.len);
            return Err(Error::invalid(format_args!(
                "a copy's target has {to} elements, and its source {from}"
            )));
        }
        Ok(Self { to, from, shape: Strided::row(to.bytes) })
    }

    fn rectangle<T, const N: usize>(
        ends: [(Piece<'a>, Corner<N>); 2],
        size: [usize; N],
    ) -> Result<Self> {
        let element = size_of::<T>() as u64;
        for (Piece { len, .. }, Corner { array, .. }) in ends {
            if array.into_iter().try_fold(1, usize::checked_mul).is_none_or(|all| all > len) {
                return Err(Error::invalid(format_args!(
                    "an array of {array:?} does not fit in {len} elements"
                )));
            }
        }
        let wide = |numbers: [usize; N]| numbers.map(|number| number as u64);
        let [to, from] = ends.map(|(_, corner)| (wide(corner.array), wide(corner.at)));
        let (shape, to_start, from_start) =
            Strided::of_box(element, &wide(size), (&to.0, &to.1), (&from.0, &from.1))?;
        // The corners of an empty rectangle may lie anywhere.
        let from_corner = |piece: Piece<'a>, start, bytes| Piece {
            address: piece.address + if shape.is_empty() { 0 } else { start },
            bytes,
            ..piece
        };
        let (to_bytes, from_bytes) = shape.extents();
        let to = from_corner(ends[0].0, to_start, to_bytes);
        Ok(Self { to, from: from_corner(ends[1].0, from_start, from_bytes), shape })
    }

    fn blocks(&self) -> impl Iterator<Item = &'a Block> {
        [self.to.block, self.from.block].into_iter().flatten()
    }

    /// Runs the copy, and has finished with any host slice when it returns.
    fn run(&self, stream: &Stream) -> Result<()> {
        self.check(stream)?;
        let is_row = !self.shape.is_empty() && self.shape.row_len() == self.shape.volume();
        let is_own = |end: Piece<'_>| {
            end.block.is_some_and(|block| block.is_on(stream)) && end.place().device.is_some()
        };
        match (self.to.block, self.from.block) {
            (_, None) if is_row && is_own(self.to) && self.from.bytes <= SMALL_UPLOAD => {
                return self.upload_at_once(stream);
            }
            (None, Some(from)) if is_row && is_own(self.from) => {
                return self.download(stream, from);
            }
            _ => {}
        }
        if self.blocks().count() == 2 {
            // SAFETY: the copy was checked above, and both ends are buffers, so it borrows no
            // slice.
            return unsafe { self.queue(stream) };
        }
        let wait_on_drop = WaitOnDrop(stream);
        // SAFETY: the stream is waited for before the borrow ends, also in a panic.
        wait_on_drop.finish(unsafe { self.queue(stream) })
    }

    fn check(&self, stream: &Stream) -> Result<()> {
        check_thread()?;
        self.blocks().filter(|block| !block.is_on(stream)).try_for_each(|block| {
            match block.stream.device == stream.device {
                true => Err(block.misplaced(stream)),
                false => stream.context.check_member(block.stream.device),
            }
        })
    }

    fn upload_at_once(&self, stream: &Stream) -> Result<()> {
        let mut submission = stream.submit()?;
        submission.throttle(Pool::Host)?;
        let start = core::ptr::with_exposed_provenance(self.from.address as usize);
        // SAFETY: the source is a borrowed slice of plain data, and is read before this returns.
        self.submit_copy(stream, submission, |submission| unsafe {
            let bytes = core::slice::from_raw_parts(start, self.from.bytes as usize);
            stream.executor().queue_upload(&mut submission.lease, self.to.address, bytes)
        })
    }

    /// Downloads and waits in one call. Queueing a download of pageable memory would wait twice.
    fn download(&self, stream: &Stream, source: &Block) -> Result<()> {
        // Declared first, so that it is dropped last: its wait needs the submission to have ended.
        let wait_on_drop = WaitOnDrop(stream);
        let mut submission = stream.submit()?;
        source.record_use(&mut submission)?;
        let (to, from, len) = (self.to.address, self.from.address, self.from.bytes);
        // SAFETY: the target is exclusive, and the stream is waited for before its borrow ends.
        match unsafe {
            stream.executor().transfer(
                Direction::ToHost,
                to,
                from,
                &Strided::row(len),
                Order::Last(&mut submission.lease),
            )
        } {
            Ok(()) => {
                core::mem::forget(wait_on_drop);
                submission.note_wait(Ok(()))?;
                stream.check()
            }
            failed => stream.progress().heed(failed),
        }
    }

    /// # Safety
    ///
    /// The copy has been checked, and the program's own memory stays borrowed until the stream has been
    /// waited for, even if this fails.
    unsafe fn queue(&self, stream: &Stream) -> Result<()> {
        // The blocks of peer devices. The copy runs behind the work of their streams.
        let peers = || self.blocks().filter(|block| !block.is_on(stream));
        let claim = |peer: &Block| peer.record_use(&mut peer.stream.submit()?);
        peers().try_for_each(|peer| claim(peer).and_then(|()| stream.follow(&peer.stream)))?;
        let (to, from) = (self.to.place(), self.from.place());
        // SAFETY: the caller's promise. A target is borrowed exclusively, so the ends do not
        // overlap. This stream's blocks record this submission as a use. A peer's block records,
        // below, a submission of its own stream that is ordered after this one.
        let queued = self.submit_copy(stream, stream.submit()?, |submission| unsafe {
            outboard_engine::place::queue_copy(
                stream.device.0,
                &mut submission.lease,
                to,
                from,
                &self.shape,
            )
        });
        // The queue that owns a peer's block must not change or free it until the copy is over.
        let returned =
            peers().try_for_each(|peer| peer.stream.follow(stream).and_then(|()| claim(peer)));
        if returned.is_err() {
            let _ = stream.synchronize();
        }
        queued.and(returned)
    }

    /// Records the submission as a use of the stream's own blocks, and lets `submit` queue the
    /// copy.
    fn submit_copy(
        &self,
        stream: &Stream,
        mut submission: Submission<'_>,
        submit: impl FnOnce(&mut Submission<'_>) -> outboard_core::Result<()>,
    ) -> Result<()> {
        if self.shape.is_empty() {
            return Ok(());
        }
        let [to, from] = [self.to, self.from].map(|end| end.block.filter(|it| it.is_on(stream)));
        from.map_or(Ok(()), |from| from.record_use(&mut submission))?;
        let submit = |submission: &mut Submission<'_>| stream.progress().heed(submit(submission));
        match to {
            Some(to) => to.overwrite(&mut submission, self.shape.volume(), submit)?,
            None => submit(&mut submission)?,
        }
        submission.start()
    }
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

    /// Lets copies borrow host memory without waiting for each. It waits for the queue when `work`
    /// returns or panics, and until then nothing else can touch that memory.
    ///
    /// For its copies to overlap with the host's work, memory should be
    /// [pinned](crate::Context::pin). A copy of pageable memory may wait after all.
    ///
    /// ```
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let (input, mut output) = (vec![1u8; 100_000], vec![0; 100_000]);
    /// let mut buffer = queue.alloc(input.len())?;
    /// queue.scope(|scope| {
    ///     scope.copy(&mut buffer, &input)?;
    ///     queue.fill(buffer.slice_mut(..2)?, 9)?;
    ///     scope.copy(&mut output, &buffer)
    /// })?;
    /// assert_eq!(output[..4], [9, 9, 1, 1]);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn scope<'host, R>(
        &'host self,
        work: impl FnOnce(&Scope<'host>) -> Result<R>,
    ) -> Result<R> {
        check_thread()?;
        let wait_on_drop = WaitOnDrop(&self.0);
        wait_on_drop.finish(work(&Scope { queue: self, invariant: PhantomData }))
    }
}

/// Queues copies that borrow host memory for `'host`. See [`Queue::scope`].
#[derive(Debug)]
pub struct Scope<'host> {
    queue: &'host Queue,
    /// Makes `'host` invariant. It could otherwise shrink, and admit memory that is dropped before
    /// the scope ends.
    invariant: PhantomData<fn(&'host ()) -> &'host ()>,
}

impl<'host> Scope<'host> {
    /// Like [`Queue::copy`], but slices stay borrowed until the scope ends.
    #[track_caller]
    pub fn copy<T: Pod>(
        &self,
        mut to: impl Target<'host, T>,
        mut from: impl Source<'host, T>,
    ) -> Result<()> {
        let _call = begin_call("Scope::copy");
        self.queue(&Transfer::whole(to.piece(), from.piece())?)
    }

    /// Like [`Queue::copy_rect`], but slices stay borrowed until the scope ends.
    #[track_caller]
    pub fn copy_rect<T: Pod, const N: usize>(
        &self,
        mut to: impl Target<'host, T>,
        to_corner: Corner<N>,
        mut from: impl Source<'host, T>,
        from_corner: Corner<N>,
        size: [usize; N],
    ) -> Result<()> {
        let _call = begin_call("Scope::copy_rect");
        let ends = [(to.piece(), to_corner), (from.piece(), from_corner)];
        self.queue(&Transfer::rectangle::<T, N>(ends, size)?)
    }

    fn queue(&self, transfer: &Transfer<'_>) -> Result<()> {
        transfer.check(&self.queue.0)?;
        // SAFETY: `'host` outlives the call of `Queue::scope`, which waits before it ends.
        unsafe { transfer.queue(&self.queue.0) }
    }
}

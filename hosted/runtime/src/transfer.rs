//! A copy whose ends have been checked, and the ways in which it can run.
//!
//! | Copy | Way |
//! |---|---|
//! | A small upload | It is staged, and the call returns at once. |
//! | A small download | It is queued, and one wait covers both it and the work before it. |
//! | Any other with a slice, or within the host | The call waits for the queue, and then copies beside it. |
//! | Between buffers, or in a scope | It is queued. |
//!
//! The call borrows both ends, so other threads' work cannot touch them while it copies beside the queue.

use crate::block::{Block, Piece};
use crate::entry::check_thread;
use crate::error::{Error, Result};
use crate::stream::{Stream, Submission, UNKNOWN, WaitOnDrop};
use outboard_core::driver::{Capabilities, Direction, MemoryKind};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::Order;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;

/// An upload of up to this many bytes is copied to a staging buffer, so that it need not wait for
/// the queue.
const SMALL_UPLOAD: u64 = 64 << 10;

/// A download of up to this many bytes goes through a pinned buffer in one piece.
const SMALL_DOWNLOAD: u64 = 128 << 10;

/// Where a rectangle starts in a row-major array of `N` dimensions. See [`Queue::copy_rect`](crate::Queue::copy_rect).
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Corner<const N: usize> {
    /// The elements of the whole array in each dimension, the outermost first.
    pub array: [usize; N],
    /// The indices of the rectangle's first element.
    pub at: [usize; N],
}

/// A copy whose shape has been checked against both ends. Each end starts at the first byte copied.
pub(crate) struct Transfer<'a> {
    pub(crate) to: Piece<'a>,
    from: Piece<'a>,
    shape: Strided,
}

impl<'a> Transfer<'a> {
    #[inline]
    pub(crate) fn whole(to: Piece<'a>, from: Piece<'a>) -> Result<Self> {
        if to.len != from.len {
            let (to, from) = (to.len, from.len);
            return Err(Error::invalid(format_args!(
                "a copy's target has {to} elements, and its source {from}"
            )));
        }
        Ok(Self { to, from, shape: Strided::row(to.bytes) })
    }

    pub(crate) fn rectangle<T, const N: usize>(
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
    pub(crate) fn run(&self, stream: &Stream) -> Result<()> {
        self.check(stream)?;
        let is_row = !self.shape.is_empty() && self.shape.row_len() == self.shape.volume();
        let is_own = |end: Piece<'_>| {
            end.block.is_some_and(|block| block.is_on(stream)) && end.place().device.is_some()
        };
        match (self.to.block, self.from.block) {
            (_, None) if is_row && is_own(self.to) && self.from.bytes <= SMALL_UPLOAD => {
                return self.upload_at_once(stream);
            }
            (None, Some(from))
                if is_row
                    && is_own(self.from)
                    && (self.to.bytes <= SMALL_DOWNLOAD || !stream.waits_unlocked()) =>
            {
                return self.download(stream, from);
            }
            _ => {}
        }
        let is_within_host = self.to.place().device.or(self.from.place().device).is_none();
        if (self.blocks().count() < 2 || is_within_host) && self.can_run_beside(stream) {
            return self.run_beside(stream);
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

    /// Queues the copy, unless it would wait all the same, as one of pageable memory can.
    ///
    /// # Safety
    ///
    /// The program's own memory stays borrowed until the stream has been waited for, even if this fails.
    pub(crate) unsafe fn start(&self, stream: &Stream) -> Result<()> {
        self.check(stream)?;
        let is_pageable = |end: Piece<'_>| {
            end.block.is_none()
                && !stream.device.info().has(Capabilities::FAST_PAGEABLE_COPY)
                && !stream.executor().is_on_host(end.address)
        };
        let waits = self.to.place().device.or(self.from.place().device).is_none()
            || is_pageable(self.to)
            || self.from.bytes > SMALL_DOWNLOAD && is_pageable(self.from);
        if waits && !self.shape.is_empty() && self.can_run_beside(stream) {
            return self.run(stream);
        }
        // SAFETY: the caller's promise, and the copy was checked above.
        unsafe { self.queue(stream) }
    }

    fn can_run_beside(&self, stream: &Stream) -> bool {
        stream.waits_unlocked() && self.blocks().all(|block| block.is_on(stream))
    }

    /// Waits for the stream, and then copies on a queue from the pool.
    fn run_beside(&self, stream: &Stream) -> Result<()> {
        let overwritten = self.to.block.filter(|to| to.bytes == self.shape.volume());
        let is_kept = |block: &&Block| overwritten.is_none_or(|to| !core::ptr::eq(to, *block));
        self.blocks().filter(is_kept).try_for_each(Block::initialise)?;
        // Asked under the lock, since another thread may just now be queueing a block's zeros.
        let locked = stream.lock();
        let is_idle = stream.is_idle();
        drop(locked);
        if is_idle { stream.check() } else { stream.synchronize() }?;
        if self.shape.is_empty() {
            return Ok(());
        }
        // SAFETY: both ends are borrowed, the target exclusively, and all work that used them is over.
        stream.progress().heed(unsafe {
            outboard_engine::place::copy_strided(self.to.place(), self.from.place(), &self.shape)
        })?;
        overwritten.inspect(|to| to.note_written());
        Ok(())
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
        let submission = stream.submit_throttled(Pool::Host)?;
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
        if stream.waits_unlocked() && !stream.is_idle() {
            // Other threads must not be locked out for as long as the earlier work takes.
            drop(submission);
            core::mem::forget(wait_on_drop);
            return self.download_unlocked(stream, source);
        }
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
                // The submission gives no more work, so the stream is still known to be idle after it.
                stream.progress().pass(submission.index());
                stream.check()
            }
            failed => stream.progress().heed(failed),
        }
    }

    /// The same through a pinned buffer of its own, which unlike the queue's needs no lock.
    fn download_unlocked(&self, stream: &Stream, source: &Block) -> Result<()> {
        let (executor, len) = (stream.executor(), self.to.bytes);
        // A tool must see the program's own address as the target.
        let request = Request::new(Pool::Host, len).for_runtime();
        let pinned = stream.device.0.observer().is_none().then(|| executor.allocate(&request));
        let Some(Ok(pinned)) = pinned else { return self.run_beside(stream) };
        let queued = stream.submit().and_then(|mut submission| {
            source.record_use(&mut submission)?;
            let (lease, to, from) = (&mut submission.lease, pinned.address(), self.from.address);
            // SAFETY: the pinned buffer is ours until the wait below, and the source knows of this use.
            stream
                .progress()
                .heed(unsafe { executor.queue_copy(lease, Direction::ToHost, to, from, len) })
        });
        let copied = queued.and(stream.synchronize());
        let [to, from] = [self.to.address, pinned.address()]
            .map(|address| core::ptr::with_exposed_provenance_mut::<u8>(address as usize));
        // SAFETY: the queue has finished with the pinned buffer, and the target is exclusive.
        unsafe {
            let copied = copied.map(|()| to.copy_from_nonoverlapping(from, len as usize));
            copied.and(executor.free_allocation(pinned).map_err(Error::from))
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
        peers()
            .try_for_each(|peer| claim(peer).and_then(|()| stream.follow(&peer.stream, UNKNOWN)))?;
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
        let returned = peers()
            .try_for_each(|peer| peer.stream.follow(stream, UNKNOWN).and_then(|()| claim(peer)));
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
        // The host will want a pinned buffer back while later copies run. Beside a large copy, the
        // event that allows it costs nothing.
        submission.resources.wants_checkpoint |= self.shape.volume() > SMALL_UPLOAD
            && [to, from].into_iter().flatten().any(|block| block.kind == MemoryKind::Host);
        stream.start(submission)
    }
}

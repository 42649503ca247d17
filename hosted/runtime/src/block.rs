//! Memory that belongs to one stream, whatever its elements are.

use crate::entry::check_process;
use crate::error::{Error, ErrorKind, Result};
use crate::stream::{Attachment, Kept, Stream, Submission, UNKNOWN};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use outboard_core::driver::MemoryKind;
use outboard_engine::place::Place;
use parking_lot::Mutex;
use std::sync::Arc;

/// What becomes of the memory when its block is dropped.
pub(crate) enum Ownership {
    /// It goes back to the heap.
    Allocated,
    /// It is a program's variable, and this loan of it ends.
    Lent(Kept),
    /// Nothing: it is someone else's, or there is none.
    Borrowed,
}

pub(crate) struct Block {
    pub(crate) stream: Arc<Stream>,
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    kind: MemoryKind,
    ownership: Ownership,
    /// The last submission of the stream that used it. Written only in a submission, or by its owner.
    last_use: AtomicU64,
    /// Its address was given out, so work that we do not see may use it.
    exposed: AtomicBool,
    /// It is owed zeros, which are written at its first use unless that overwrites all of it.
    needs_zeroing: AtomicBool,
    zeroing: Mutex<()>,
}

/// A run of bytes in a block, or in the program's own memory.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub(crate) block: Option<&'a Block>,
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    /// How many elements the slice or view has, which the bytes do not tell if they have no size.
    pub(crate) len: usize,
}

impl Piece<'_> {
    pub(crate) fn of_host<T>(slice: *const [T]) -> Self {
        let (address, bytes) = (slice.expose_provenance(), slice.len() * size_of::<T>());
        Self { block: None, address: address as u64, bytes: bytes as u64, len: slice.len() }
    }

    /// Pinned memory is a place on the host, so that any device can copy it.
    pub(crate) fn place(&self) -> Place {
        let on_device = self.block.filter(|block| block.kind != MemoryKind::Host);
        Place { device: on_device.map(|block| block.stream.device.0), address: self.address }
    }
}

impl Block {
    #[inline]
    pub(crate) fn new(
        stream: &Arc<Stream>,
        (address, bytes): (u64, u64),
        kind: MemoryKind,
        ownership: Ownership,
        last_use: u64,
    ) -> Self {
        Self {
            stream: Arc::clone(stream),
            address,
            bytes,
            kind,
            needs_zeroing: AtomicBool::new(matches!(ownership, Ownership::Allocated)),
            ownership,
            last_use: AtomicU64::new(last_use),
            exposed: AtomicBool::new(false),
            zeroing: Mutex::new(()),
        }
    }

    #[inline]
    pub(crate) fn is_on(&self, stream: &Stream) -> bool {
        core::ptr::eq(&*self.stream, stream)
    }

    /// Refuses use by a stream that it does not belong to.
    #[inline]
    pub(crate) fn check_on(&self, stream: &Stream) -> Result<()> {
        if self.is_on(stream) { Ok(()) } else { Err(self.misplaced(stream)) }
    }

    #[cold]
    pub(crate) fn misplaced(&self, stream: &Stream) -> Error {
        let (own, other) = (self.stream.device, stream.device);
        match own == other {
            true => Error::new(
                ErrorKind::WrongQueue,
                "the buffer belongs to another queue; move it to this one with `Queue::acquire`",
            ),
            false => Error::new(
                ErrorKind::WrongDevice,
                format_args!("the buffer is on {own:?}, and the queue on {other:?}"),
            ),
        }
    }

    /// Notes that a submission of its stream is about to use it, and queues the zeros that it is owed.
    #[inline]
    pub(crate) fn record_use(&self, submission: &mut Submission<'_>) -> Result<()> {
        self.last_use.store(submission.index(), Relaxed);
        if self.needs_zeroing.load(Acquire) { self.zero(Some(submission)) } else { Ok(()) }
    }

    /// Lets `write` queue work that writes `bytes` of it and reads none. The caller has it to itself.
    #[inline]
    pub(crate) fn overwrite(
        &self,
        submission: &mut Submission<'_>,
        bytes: u64,
        write: impl FnOnce(&mut Submission<'_>) -> Result<()>,
    ) -> Result<()> {
        match bytes == self.bytes {
            true => self.last_use.store(submission.index(), Relaxed),
            false => self.record_use(submission)?,
        }
        write(submission).map(|()| self.needs_zeroing.store(false, Release))
    }

    /// In the submission if there is one, and otherwise by the host, which must be able to reach it.
    #[cold]
    fn zero(&self, submission: Option<&mut Submission<'_>>) -> Result<()> {
        let _alone = self.zeroing.lock();
        if !self.needs_zeroing.load(Acquire) {
            return Ok(());
        }
        // SAFETY: nobody has read it yet, and other readers are behind the lock. Work from an
        // overwrite that failed is earlier in the queue, and the host has waited for that.
        unsafe {
            match submission {
                Some(submission) => {
                    self.stream.executor().queue_fill(
                        &mut submission.lease,
                        self.address,
                        &[0],
                        self.bytes,
                    )?;
                }
                None => core::ptr::with_exposed_provenance_mut::<u8>(self.address as usize)
                    .write_bytes(0, self.bytes as usize),
            }
        }
        self.needs_zeroing.store(false, Release);
        Ok(())
    }

    #[inline]
    fn last_use(&self) -> u64 {
        if self.exposed.load(Relaxed) { UNKNOWN } else { self.last_use.load(Relaxed) }
    }

    fn is_idle(&self) -> bool {
        self.stream.progress().has_passed(self.last_use())
    }

    /// Returns once the host may use it: it holds what was written, and no queued work changes it.
    pub(crate) fn bring_to_host(&self) -> Result<()> {
        check_process()?;
        if self.needs_zeroing.load(Acquire) {
            self.await_idle()?;
            self.zero(None)?;
        }
        // Asked again, since another reader may just have queued the zeros.
        self.await_idle()
    }

    fn await_idle(&self) -> Result<()> {
        if self.is_idle() { self.stream.check() } else { self.stream.synchronize() }
    }

    pub(crate) fn expose(&self) -> Result<()> {
        let mut submission = self.stream.submit()?;
        self.record_use(&mut submission)?;
        self.exposed.store(true, Relaxed);
        submission.start()
    }

    /// Gives it to another stream of its device, behind the work of the present one.
    pub(crate) fn move_to(&mut self, stream: &Arc<Stream>) -> Result<()> {
        if self.stream.device != stream.device {
            return Err(self.misplaced(stream));
        }
        if self.is_on(stream) {
            return Ok(());
        }
        check_process()?;
        *self.last_use.get_mut() = match self.is_idle() {
            true => self.stream.check().map(|()| 0)?,
            false => stream.follow(&self.stream).and_then(|()| stream.submit())?.index(),
        };
        self.stream = Arc::clone(stream);
        Ok(())
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        let (address, kind) = (self.address, self.kind);
        let attachment = match core::mem::replace(&mut self.ownership, Ownership::Borrowed) {
            Ownership::Allocated => Attachment::Allocation { address, kind },
            Ownership::Lent(loan) => Attachment::Kept(loan),
            Ownership::Borrowed => return,
        };
        // SAFETY: this is the buffer's end, and it has always been on one stream at a time.
        unsafe { self.stream.retire(attachment, self.last_use()) };
    }
}

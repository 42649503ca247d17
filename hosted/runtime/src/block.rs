//! The untyped memory behind a buffer, which belongs to one stream at a time.
//!
//! A block remembers the index of the last submission that used it. The host may touch the memory,
//! and the heap may reuse it, only when the stream has passed that index.
//!
//! New memory must read as zeros. The zeros are written at the first use, so a buffer that starts
//! with an upload to all of it never pays for them.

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
    /// The memory is a program's global variable. The loan ends, so another buffer can have it.
    Lent(Kept),
    /// Nothing happens: the memory belongs to someone else, or the block is empty.
    Borrowed,
}

pub(crate) struct Block {
    pub(crate) stream: Arc<Stream>,
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    kind: MemoryKind,
    ownership: Ownership,
    /// The index of the last submission that used the block. It is written only while the stream is
    /// locked for a submission, or through `&mut self`.
    last_use: AtomicU64,
    /// Its address was given out, so work that we do not see may use it.
    exposed: AtomicBool,
    /// The initial zeros have not been written yet.
    needs_zeroing: AtomicBool,
    /// Held while the zeros are written, since several readers can be the first at once.
    zeroing: Mutex<()>,
}

/// A run of bytes in a block, or in the program's own memory.
#[derive(Clone, Copy)]
pub struct Piece<'a> {
    pub(crate) block: Option<&'a Block>,
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    /// The number of elements, which cannot be derived from `bytes` for a zero-sized type.
    pub(crate) len: usize,
}

impl Piece<'_> {
    pub(crate) fn of_host<T>(slice: *const [T]) -> Self {
        let (address, bytes) = (slice.expose_provenance(), slice.len() * size_of::<T>());
        Self { block: None, address: address as u64, bytes: bytes as u64, len: slice.len() }
    }

    /// Where the bytes are. Pinned memory counts as the host's, so that any device can copy it.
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

    /// Records that a submission of the block's stream is about to use it, and queues the initial
    /// zeros if they are still to be written.
    #[inline]
    pub(crate) fn record_use(&self, submission: &mut Submission<'_>) -> Result<()> {
        self.last_use.store(submission.index(), Relaxed);
        if self.needs_zeroing.load(Acquire) { self.zero(Some(submission)) } else { Ok(()) }
    }

    /// Lets `write` queue work that writes `bytes` of the block and reads none. If that is the
    /// whole block, the initial zeros are skipped. The caller has exclusive access to those bytes.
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

    /// Writes the initial zeros by a fill in the submission. With no submission the host writes
    /// them, so the memory must be host-visible.
    #[cold]
    fn zero(&self, submission: Option<&mut Submission<'_>>) -> Result<()> {
        let _alone = self.zeroing.lock();
        if !self.needs_zeroing.load(Acquire) {
            return Ok(());
        }
        // SAFETY: nobody has read the block yet, and other readers wait for the lock. An overwrite
        // that failed may have left work behind, but a fill is queued after that work, and the host
        // writes only after waiting for it.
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
        // Checked again, since another reader may just have queued the zeros.
        self.await_idle()
    }

    fn await_idle(&self) -> Result<()> {
        if self.is_idle() { self.stream.check() } else { self.stream.synchronize() }
    }

    /// Prepares the block for work that we do not see, before its address is given to the program.
    pub(crate) fn expose(&self) -> Result<()> {
        let mut submission = self.stream.submit()?;
        self.record_use(&mut submission)?;
        self.exposed.store(true, Relaxed);
        submission.start()
    }

    /// Gives the block to another stream of its device. If the present stream may still be using
    /// the block, the new one is ordered behind it.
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
        // SAFETY: the buffer is being dropped. Any use by another stream was ordered before a
        // submission of this one, which `last_use` covers.
        unsafe { self.stream.retire(attachment, self.last_use()) };
    }
}

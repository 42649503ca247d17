//! The untyped memory behind a buffer, which belongs to one stream at a time.
//!
//! A block remembers the index of the last submission that used it. The host may touch the memory,
//! and the heap may reuse it, only when the stream has passed that index.
//!
//! New memory must read as zeros. The zeros are written at the first use, so a buffer that starts
//! with an upload to all of it never pays for them.

use crate::device::Device;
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
    /// Other blocks have the same memory, or other parts of its allocation. When the last is done with
    /// it, this value is dropped, which releases it.
    Joint(Kept),
    /// Nothing happens: the memory belongs to someone else, or the block is empty.
    Borrowed,
}

/// An allocation that blocks own jointly. It holds no stream, since streams hold it.
struct JointAllocation {
    device: Device,
    address: u64,
    kind: MemoryKind,
}

impl Drop for JointAllocation {
    fn drop(&mut self) {
        // SAFETY: each block kept this value alive until its stream had passed the block's last use.
        let free = || unsafe { self.device.0.executor().free(self.address, self.kind) };
        if let Ok(Err(error)) = check_process().map(|()| free()) {
            log::warn!("freeing a buffer: {error}");
        }
    }
}

pub(crate) struct Block {
    pub(crate) stream: Arc<Stream>,
    pub(crate) address: u64,
    pub(crate) bytes: u64,
    pub(crate) kind: MemoryKind,
    pub(crate) ownership: Ownership,
    /// The index of the last submission that used the block. It is written only while the stream is
    /// locked for a submission, or through `&mut self`.
    last_use: AtomicU64,
    /// Its address was given out, so work that we do not see may use it.
    exposed: AtomicBool,
    /// See [`Block::identity`]. It is 0 until that is first asked for.
    pub(crate) identity: AtomicU64,
    /// It has moved between streams, and so is likely to again. Each use of it gets a checkpoint.
    travels: bool,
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
            identity: AtomicU64::new(0),
            travels: false,
            zeroing: Mutex::new(()),
        }
    }

    #[inline]
    pub(crate) fn is_on(&self, stream: &Stream) -> bool {
        core::ptr::eq(&*self.stream, stream)
    }

    /// A number that only blocks of the same allocation have. A later one can have the same address.
    pub(crate) fn identity(&self) -> u64 {
        static LAST: AtomicU64 = AtomicU64::new(0);
        if self.identity.load(Relaxed) == 0 {
            // If another thread was quicker, its number stands.
            let _ =
                self.identity.compare_exchange(0, LAST.fetch_add(1, Relaxed) + 1, Relaxed, Relaxed);
        }
        self.identity.load(Relaxed)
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
        self.note_use(submission);
        if self.needs_zeroing() { self.zero(Some(submission)) } else { Ok(()) }
    }

    #[inline]
    fn note_use(&self, submission: &mut Submission<'_>) {
        self.last_use.store(submission.index(), Relaxed);
        submission.resources.wants_checkpoint |= self.travels;
    }

    #[inline]
    pub(crate) fn needs_zeroing(&self) -> bool {
        self.needs_zeroing.load(Acquire)
    }

    /// Notes that the whole block has been written without its stream.
    pub(crate) fn note_written(&self) {
        self.needs_zeroing.store(false, Release);
    }

    /// Queues the initial zeros now, if they are still to be written.
    pub(crate) fn initialise(&self) -> Result<()> {
        if !self.needs_zeroing() {
            return Ok(());
        }
        let mut submission = self.stream.submit()?;
        self.record_use(&mut submission)?;
        self.stream.start(submission)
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
            true => self.note_use(submission),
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
    pub(crate) fn last_use(&self) -> u64 {
        if self.exposed.load(Relaxed) { UNKNOWN } else { self.last_use.load(Relaxed) }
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
        self.stream.wait_for(self.last_use())
    }

    /// Prepares the block for work that we do not see, before its address is given to the program.
    pub(crate) fn expose(&self) -> Result<()> {
        let mut submission = self.stream.submit()?;
        self.record_use(&mut submission)?;
        self.exposed.store(true, Relaxed);
        self.stream.start(submission)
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
        *self.last_use.get_mut() = self.order_behind(stream, self.last_use())?;
        (self.stream, self.travels) = (Arc::clone(stream), true);
        Ok(())
    }

    /// Orders `stream` behind a submission of the block's own. Returns the index in `stream` from
    /// which that submission is over.
    pub(crate) fn order_behind(&self, stream: &Stream, index: u64) -> Result<u64> {
        check_process()?;
        match self.stream.progress().has_passed(index) {
            true => self.stream.check().map(|()| 0),
            false => Ok(stream.follow(&self.stream, index).and_then(|()| stream.submit())?.index()),
        }
    }

    /// Makes its ownership joint, and returns what a second owner must hold.
    pub(crate) fn joint_owner(&mut self) -> Kept {
        let (device, address, kind) = (self.stream.device, self.address, self.kind);
        let owner: Kept = match &self.ownership {
            Ownership::Allocated => Arc::new(JointAllocation { device, address, kind }),
            Ownership::Lent(owner) | Ownership::Joint(owner) => Arc::clone(owner),
            // It only tells which parts belong together.
            Ownership::Borrowed => Arc::new(()),
        };
        self.ownership = Ownership::Joint(Arc::clone(&owner));
        owner
    }

    /// Keeps its first `bytes`, which it has, and returns a block of the rest.
    pub(crate) fn split_off(&mut self, bytes: u64) -> Self {
        let (owner, last_use) = (Ownership::Joint(self.joint_owner()), *self.last_use.get_mut());
        let rest = (self.address + bytes, self.bytes - bytes);
        let mut rest = Self::new(&self.stream, rest, self.kind, owner, last_use);
        *rest.exposed.get_mut() = *self.exposed.get_mut();
        *rest.needs_zeroing.get_mut() = self.needs_zeroing();
        *rest.identity.get_mut() = self.identity();
        self.bytes = bytes;
        rest
    }

    /// Takes over the memory of `next`, which must be the part that follows its own.
    pub(crate) fn append(&mut self, next: &mut Self) -> Result<()> {
        let are_neighbours = match (&self.ownership, &next.ownership) {
            (Ownership::Joint(first), Ownership::Joint(second)) => {
                Arc::ptr_eq(first, second) && self.address + self.bytes == next.address
            }
            _ => false,
        };
        if !are_neighbours {
            return Err(Error::invalid("only the next part of the same buffer can be appended"));
        }
        self.initialise().and_then(|()| next.initialise())?;
        next.move_to(&self.stream)?;
        self.last_use.fetch_max(*next.last_use.get_mut(), Relaxed);
        *self.exposed.get_mut() |= *next.exposed.get_mut();
        self.bytes += core::mem::take(&mut next.bytes);
        next.ownership = Ownership::Borrowed;
        Ok(())
    }

    /// Counts a jointly owned block that is dropped while its stream may be using it. A small one counts
    /// for more than its size, so that their number is limited too.
    #[cold]
    fn count_retired(&self) {
        if !self.stream.progress().has_passed(self.last_use()) {
            let least = self.stream.device.info().memory / (8 * 1024);
            self.stream.retired_parts.fetch_add(self.bytes.max(least).max(1), Relaxed);
        }
    }
}

impl Drop for Block {
    #[inline]
    fn drop(&mut self) {
        let (address, kind) = (self.address, self.kind);
        let attachment = match core::mem::replace(&mut self.ownership, Ownership::Borrowed) {
            Ownership::Allocated => Attachment::Allocation { address, kind },
            Ownership::Lent(loan) => Attachment::Kept(loan),
            Ownership::Joint(owner) => {
                self.count_retired();
                Attachment::Kept(owner)
            }
            Ownership::Borrowed => return,
        };
        // SAFETY: the buffer is being dropped. Any use by another stream was ordered before a
        // submission of this one, which `last_use` covers.
        unsafe { self.stream.retire(attachment, self.last_use()) };
    }
}

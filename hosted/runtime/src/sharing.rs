//! One buffer on several queues: all of it to read, or a part for each to write.
//!
//! Either way each queue gets a block of its own, so a use costs what that of any buffer does. The
//! blocks own the allocation jointly.

use crate::block::{Block, Ownership};
use crate::buffer::{Buffer, Memory, OnDevice};
use crate::error::{Error, Result};
use crate::queue::Queue;
use crate::stream::Kept;
use crate::view::View;
use bytemuck::Pod;
use core::fmt;
use std::sync::Arc;

/// A buffer that nothing can write, so that several queues can read it at once. Each needs a handle
/// of its own, from [`Queue::share`]. The memory is freed behind the work of all of them.
///
/// ```
/// # let device = outboard::Device::cpu()?;
/// let (first, second) = (device.queue()?, device.queue()?);
/// let weights = first.upload(&[1, 2, 3])?.into_read_only()?;
/// let same = second.share(&weights)?;
/// assert_eq!(first.download(&weights)?, second.download(&same)?);
/// # outboard::Result::Ok(())
/// ```
pub struct ReadOnly<T, M: Memory = OnDevice> {
    buffer: Buffer<T, M>,
    /// The submission of this handle's stream from which the contents are final.
    written: u64,
    /// Each handle holds this twice: here, and in its block, which keeps it until its work is over.
    readers: Arc<Readers>,
}

/// Holds what keeps the memory alive.
struct Readers(Kept);

impl<T: Pod, M: Memory> Buffer<T, M> {
    /// Keeps its first `len` elements, and returns a buffer of the rest. Nothing is copied. Another
    /// queue can [acquire](Queue::acquire) a part, and write it while this one writes the other. The
    /// memory is freed when all parts have been dropped, and their queues have been waited for.
    ///
    /// ```
    /// # let device = outboard::Device::cpu()?;
    /// let (first, second) = (device.queue()?, device.queue()?);
    /// let mut buffer = first.alloc::<u8>(4)?;
    /// let mut back = buffer.split_off(2)?;
    /// second.acquire(&mut back)?;
    /// first.fill(&mut buffer, 1)?;
    /// second.fill(&mut back, 2)?;
    /// buffer.append(&mut back)?;
    /// assert_eq!(first.download(&buffer)?, [1, 1, 2, 2]);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn split_off(&mut self, len: usize) -> Result<Self> {
        let (bytes, info) = (self.slice(..len)?.piece().bytes, self.device().info());
        // Writing a part of such a unit rewrites all of it, which would race with the other queue.
        let unit = info.transfer_alignment.max(info.cache_line().unwrap_or(1));
        if !(self.block.address + bytes).is_multiple_of(unit) {
            return Err(Error::invalid(format_args!(
                "this device can split a buffer only at a multiple of {unit} bytes, and not at {bytes}"
            )));
        }
        let rest = core::mem::replace(&mut self.len, len) - len;
        Ok(Self::of(self.block.split_off(bytes), rest))
    }

    /// Undoes [`split_off`](Self::split_off): takes over the part that follows its own, and leaves
    /// `next` empty. Its queue's later work runs behind the work that used `next`.
    pub fn append(&mut self, next: &mut Self) -> Result<()> {
        self.block.append(&mut next.block)?;
        self.len += core::mem::take(&mut next.len);
        Ok(())
    }

    /// Gives up writing it, so that other queues can [share](Queue::share) it.
    pub fn into_read_only(mut self) -> Result<ReadOnly<T, M>> {
        let stream = &self.block.stream;
        let mut submission = stream.submit()?;
        self.block.record_use(&mut submission)?;
        // A queue that shares it later then waits for the writes, and not for this queue's reads.
        submission.resources.wants_checkpoint = true;
        let written = submission.index();
        stream.start(submission)?;
        let readers = Arc::new(Readers(self.block.joint_owner()));
        self.block.ownership = Ownership::Joint(Arc::<Readers>::clone(&readers));
        Ok(ReadOnly { buffer: self, written, readers })
    }
}

impl<T: Pod, M: Memory> ReadOnly<T, M> {
    /// The buffer, to write again. That needs all other handles to have been dropped, and their
    /// queues to have been waited for since. Until then it returns the handle.
    pub fn try_into_buffer(mut self) -> core::result::Result<Buffer<T, M>, Self> {
        if Arc::strong_count(&self.readers) != 2 {
            return Err(self);
        }
        // What the other handles' threads did before they let go happens before any write.
        core::sync::atomic::fence(core::sync::atomic::Ordering::Acquire);
        self.buffer.block.ownership = Ownership::Joint(Arc::clone(&self.readers.0));
        Ok(self.buffer)
    }
}

impl<T, M: Memory> core::ops::Deref for ReadOnly<T, M> {
    type Target = Buffer<T, M>;

    fn deref(&self) -> &Buffer<T, M> {
        &self.buffer
    }
}

impl<T, M: Memory> fmt::Debug for ReadOnly<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("ReadOnly").field(&self.buffer).finish()
    }
}

impl<'a, T: Pod, M: Memory> From<&'a ReadOnly<T, M>> for View<'a, T> {
    #[inline]
    fn from(handle: &'a ReadOnly<T, M>) -> Self {
        Self::from(&handle.buffer)
    }
}

impl Queue {
    /// This queue's handle to a [`ReadOnly`] buffer of its device. Nothing is copied. The queue's later
    /// work runs behind the work that wrote the buffer.
    pub fn share<T: Pod, M: Memory>(&self, handle: &ReadOnly<T, M>) -> Result<ReadOnly<T, M>> {
        let (theirs, readers) = (&handle.buffer.block, Arc::clone(&handle.readers));
        if theirs.stream.device != self.device() {
            return Err(theirs.misplaced(&self.0));
        }
        let written = theirs.order_behind(&self.0, handle.written)?;
        let owner = Ownership::Joint(Arc::<Readers>::clone(&readers));
        let mut block =
            Block::new(&self.0, (theirs.address, theirs.bytes), M::KIND, owner, written);
        *block.identity.get_mut() = theirs.identity();
        Ok(ReadOnly { buffer: Buffer::of(block, handle.len()), written, readers })
    }
}

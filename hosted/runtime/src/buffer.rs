//! Typed buffers of device, pinned and shared memory, and how a queue allocates them.

use crate::block::{Block, Ownership};
use crate::device::Device;
use crate::entry::{begin_call, check_thread};
use crate::error::{Error, Result};
use crate::queue::Queue;
use crate::stream::Stream;
use crate::view::{View, ViewMut};
use bytemuck::Pod;
use core::fmt;
use core::marker::PhantomData;
use core::ops::RangeBounds;
use core::sync::atomic::Ordering::Relaxed;
use outboard_core::driver::{Advice, Capabilities, MemoryKind};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use std::sync::Arc;

pub trait Sealed: 'static {
    const KIND: MemoryKind;
}

/// Where a [`Buffer`] lives: [`OnDevice`], [`Pinned`] or [`Shared`].
pub trait Memory: Sealed {}

/// Memory that the host can read and write in place: [`Pinned`] or [`Shared`].
pub trait HostVisible: Memory {}

/// The device's own memory, which the host reaches only by copying.
#[derive(Debug)]
pub enum OnDevice {}

/// Page-locked host memory. Copies of it go at the link's full speed and overlap with the host's
/// work, and kernels can use it across the link.
#[derive(Debug)]
pub enum Pinned {}

/// Memory that migrates to whichever side uses it.
#[derive(Debug)]
pub enum Shared {}

impl Sealed for OnDevice {
    const KIND: MemoryKind = MemoryKind::Device;
}
impl Sealed for Pinned {
    const KIND: MemoryKind = MemoryKind::Host;
}
impl Sealed for Shared {
    const KIND: MemoryKind = MemoryKind::Shared;
}
impl Memory for OnDevice {}
impl Memory for Pinned {}
impl Memory for Shared {}
impl HostVisible for Pinned {}
impl HostVisible for Shared {}

/// An array that belongs to one [`Queue`], which makes it.
///
/// - It starts as zeros. They are written at its first use, or never if that is a copy or a fill of
///   all of it.
/// - It can be dropped at any time, on any thread. That does not wait: the memory is reused only
///   behind the work that its queue has been given. If it is forgotten, the memory is never reused.
/// - For several queues, [move](Queue::acquire) it, [split](Self::split_off) it, or make it
///   [read-only](Self::into_read_only).
/// - Queued work borrows it only for the call. The host [waits](Self::as_slice) before it can look.
///
/// ```
/// # let queue = outboard::Device::cpu()?.queue()?;
/// let mut buffer = queue.alloc::<u16>(5)?;
/// queue.fill(buffer.slice_mut(1..3)?, 7)?;
/// assert_eq!(queue.download(&buffer)?, [0, 7, 7, 0, 0]);
/// # outboard::Result::Ok(())
/// ```
pub struct Buffer<T, M: Memory = OnDevice> {
    pub(crate) block: Block,
    pub(crate) len: usize,
    contents: PhantomData<(T, fn() -> M)>,
}

pub(crate) fn bytes_of<T>(len: usize) -> Result<u64> {
    let too_large =
        || Error::invalid(format_args!("{len} elements of {} bytes are too many", size_of::<T>()));
    Ok(core::alloc::Layout::array::<T>(len).map_err(|_| too_large())?.size() as u64)
}

#[inline]
fn request_for(kind: MemoryKind, bytes: u64, align: u64) -> Request {
    let request = Request::new(Pool::of(kind), bytes);
    request.aligned(request.align.max(align))
}

#[inline]
fn allocate(stream: &Arc<Stream>, kind: MemoryKind, bytes: u64, align: u64) -> Result<Block> {
    check_thread()?;
    stream.progress().check()?;
    if bytes == 0 {
        return Ok(Block::new(stream, (align, 0), kind, Ownership::Borrowed, 0));
    }
    let request = request_for(kind, bytes, align);
    let block = |address, submission| {
        Block::new(stream, (address, bytes), kind, Ownership::Allocated, submission)
    };
    let retired = stream.retired_parts.load(Relaxed);
    if retired != 0 && retired.saturating_add(bytes) > stream.device.info().memory / 8 {
        stream.synchronize()?;
    }
    if stream.has_deferred() {
        let mut submission = stream.submit()?;
        if let Some(reused) = stream.executor().reuse(&mut submission.lease, &request) {
            // This is a deferred free of the same stream, and earlier work may still be using it.
            // So the block starts with this submission as its last use.
            return Ok(block(reused.address(), submission.index()));
        }
        let must_wait = stream.executor().is_too_far_ahead(&submission.lease, request.pool);
        drop(submission);
        if must_wait {
            stream.synchronize()?;
        }
    }
    Ok(block(stream.executor().allocate(&request)?.address(), 0))
}

/// Shared memory that the driver has been given advice on.
fn allocate_advised(stream: &Arc<Stream>, bytes: u64, align: u64, advice: Advice) -> Result<Block> {
    let kind = MemoryKind::Shared;
    if bytes == 0 {
        return allocate(stream, kind, bytes, align);
    }
    check_thread()?;
    stream.progress().check()?;
    let request = request_for(kind, bytes, align);
    if stream.has_deferred() {
        drop(stream.submit_throttled(request.pool)?);
    }
    let address = stream.executor().allocate_advised_as(&request, advice)?.address();
    Ok(Block::new(stream, (address, bytes), kind, Ownership::Allocated, 0))
}

impl<T: Pod, M: Memory> Buffer<T, M> {
    #[inline]
    pub(crate) fn allocate(stream: &Arc<Stream>, len: usize) -> Result<Self> {
        let block = allocate(stream, M::KIND, bytes_of::<T>(len)?, align_of::<T>() as u64)?;
        Ok(Self::of(block, len))
    }

    #[inline]
    pub(crate) fn of(block: Block, len: usize) -> Self {
        Self { block, len, contents: PhantomData }
    }

    /// A buffer over another library's memory, which it neither zeroes nor frees.
    ///
    /// # Safety
    ///
    /// `address` is that of `len` initialised elements, in memory of kind `M` that the queue's device
    /// can use by that address. Nothing else uses them, except in the queue's order, until the buffer
    /// has been dropped and its queue has been waited for. If `M` is [`Shared`], the device is one on
    /// which [`Queue::alloc_shared`] works.
    pub unsafe fn from_raw(queue: &Queue, address: u64, len: usize) -> Result<Self> {
        let bytes = bytes_of::<T>(len)?;
        if address == 0
            || !address.is_multiple_of(align_of::<T>() as u64)
            || address.checked_add(bytes).is_none()
        {
            let element = core::any::type_name::<T>();
            return Err(Error::invalid(format_args!(
                "{address:#x} cannot hold {len} of {element}"
            )));
        }
        let block = Block::new(&queue.0, (address, bytes), M::KIND, Ownership::Borrowed, 0);
        block.expose()?;
        Ok(Self::of(block, len))
    }

    /// Its address on the device, for other libraries and for pointers inside other buffers.
    ///
    /// Work that uses the address must be in the order of the buffer's queue, as it is on
    /// [`Queue::raw`], and must not run while the host has a slice of the buffer. From now on the
    /// buffer counts as used by all work of that queue. `examples/cublas.rs` gives both to cuBLAS.
    ///
    /// ```
    /// # use outboard::Buffer;
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let owner = queue.upload(&[1u32, 2, 3])?;
    /// // SAFETY: `owner` outlives it, and both are used on one queue.
    /// let tail = unsafe { Buffer::<u32>::from_raw(&queue, owner.raw()? + 4, 2) }?;
    /// assert_eq!(queue.download(&tail)?, [2, 3]);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn raw(&self) -> Result<u64> {
        self.block.expose().map(|()| self.block.address)
    }

    /// How many elements it has.
    pub fn len(&self) -> usize {
        self.len
    }

    /// Whether it has none.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The device that it was made for.
    pub fn device(&self) -> Device {
        self.block.stream.device
    }

    /// A part of it to read. It fails if the range leaves the buffer.
    pub fn slice(&self, range: impl RangeBounds<usize>) -> Result<View<'_, T>> {
        View::from(self).slice(range)
    }

    /// A part of it to write. It fails if the range leaves the buffer.
    pub fn slice_mut(&mut self, range: impl RangeBounds<usize>) -> Result<ViewMut<'_, T>> {
        self.slice(range).map(ViewMut)
    }
}

impl<T: Pod, M: HostVisible> Buffer<T, M> {
    /// Its elements. This waits for the work that used the buffer, unless a wait, an
    /// [`Event`](crate::Event) or a [callback](Queue::call) has shown that it is over. If that work
    /// was a copy of more than 64 KiB, it does not wait for what the queue was given later.
    ///
    /// ```
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let mut pinned = queue.alloc_pinned::<u8>(3)?;
    /// queue.copy(&mut pinned, &queue.upload(b"gpu")?)?; // returns at once
    /// assert_eq!(pinned.as_slice()?, b"gpu"); // waits
    /// # outboard::Result::Ok(())
    /// ```
    pub fn as_slice(&self) -> Result<&[T]> {
        self.block.bring_to_host()?;
        // SAFETY: the host can reach this memory, and it is aligned and initialised. Work that wrote
        // it is over, and queueing more needs `&mut self`.
        Ok(unsafe { core::slice::from_raw_parts(self.start(), self.len) })
    }

    /// Its elements, to write. This waits as [`as_slice`](Self::as_slice) does.
    pub fn as_mut_slice(&mut self) -> Result<&mut [T]> {
        self.block.bring_to_host()?;
        // SAFETY: as in `as_slice`; work that read it is over too, and none can be queued meanwhile.
        Ok(unsafe { core::slice::from_raw_parts_mut(self.start(), self.len) })
    }

    fn start(&self) -> *mut T {
        core::ptr::with_exposed_provenance_mut(self.block.address as usize)
    }
}

impl<T, M: Memory> fmt::Debug for Buffer<T, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (element, device) = (core::any::type_name::<T>(), self.block.stream.device);
        write!(f, "Buffer([{element}; {}], {:?} memory of {device:?})", self.len, M::KIND)
    }
}

impl<'a, T: Pod, M: Memory> From<&'a Buffer<T, M>> for View<'a, T> {
    #[inline]
    fn from(buffer: &'a Buffer<T, M>) -> Self {
        Self::new(&buffer.block, buffer.block.address, buffer.len())
    }
}

impl<'a, T: Pod, M: Memory> From<&'a mut Buffer<T, M>> for ViewMut<'a, T> {
    #[inline]
    fn from(buffer: &'a mut Buffer<T, M>) -> Self {
        Self(View::from(&*buffer))
    }
}

impl Queue {
    /// A buffer of `len` zeros in the device's memory.
    ///
    /// It may get the memory of a buffer of the same size that the queue is still using. If an eighth
    /// of the device's memory, or 1024 buffers, wait to be freed behind the queue, this waits for it.
    #[inline]
    #[track_caller]
    pub fn alloc<T: Pod>(&self, len: usize) -> Result<Buffer<T>> {
        let _call = begin_call("Queue::alloc");
        Buffer::allocate(&self.0, len)
    }

    /// A buffer of `len` zeros in [`Pinned`] memory.
    #[track_caller]
    pub fn alloc_pinned<T: Pod>(&self, len: usize) -> Result<Buffer<T, Pinned>> {
        let _call = begin_call("Queue::alloc_pinned");
        Buffer::allocate(&self.0, len)
    }

    /// A buffer of `len` zeros in [`Shared`] memory.
    ///
    /// It is [`Unsupported`](crate::ErrorKind::Unsupported) on a device where the host cannot touch
    /// any shared memory while a kernel runs, such as a CUDA device without concurrent managed
    /// access. Use [`Pinned`] memory there.
    #[track_caller]
    pub fn alloc_shared<T: Pod>(&self, len: usize) -> Result<Buffer<T, Shared>> {
        let _call = begin_call("Queue::alloc_shared");
        self.check_shared_memory()?;
        Buffer::allocate(&self.0, len)
    }

    /// The same as [`alloc_shared`](Self::alloc_shared), with a hint on where to keep the memory.
    /// The hint changes no result, and a device that has no use for it ignores it.
    ///
    /// A driver keeps advice for whole pages, so such a buffer is not pooled: each one costs an
    /// allocation by the driver. Make it once and keep it.
    ///
    /// ```
    /// # use outboard::Advice;
    /// # let queue = outboard::Device::cpu()?.queue()?;
    /// let mut table = queue.alloc_advised::<u32>(3, Advice::ReadMostly)?;
    /// table.as_mut_slice()?[1] = 7;
    /// assert_eq!(queue.download(&table)?, [0, 7, 0]);
    /// # outboard::Result::Ok(())
    /// ```
    #[track_caller]
    pub fn alloc_advised<T: Pod>(&self, len: usize, advice: Advice) -> Result<Buffer<T, Shared>> {
        let _call = begin_call("Queue::alloc_advised");
        self.check_shared_memory()?;
        let block = allocate_advised(&self.0, bytes_of::<T>(len)?, align_of::<T>() as u64, advice)?;
        Ok(Buffer::of(block, len))
    }

    fn check_shared_memory(&self) -> Result<()> {
        if self.0.device.info().has(Capabilities::EXCLUSIVE_SHARED_MEMORY) {
            let what = "shared memory that the host can use while kernels run";
            return Err(outboard_core::Error::Unsupported(what).into());
        }
        Ok(())
    }

    /// Makes a buffer of another queue on the same device belong to this one. If that queue may still
    /// be using it, this one's later work runs behind the buffer's last use there. The first time that
    /// a buffer moves, it runs behind all that the other has been given so far.
    ///
    /// ```
    /// # use outboard::{Device, ErrorKind};
    /// let (first, second) = (Device::cpu()?.queue()?, Device::cpu()?.queue()?);
    /// let mut buffer = first.upload(&[1, 2, 3])?;
    /// assert_eq!(second.download(&buffer).unwrap_err().kind(), ErrorKind::WrongQueue);
    /// second.acquire(&mut buffer)?;
    /// assert_eq!(second.download(&buffer)?, [1, 2, 3]);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn acquire<T: Pod, M: Memory>(&self, buffer: &mut Buffer<T, M>) -> Result<()> {
        buffer.block.move_to(&self.0)
    }
}

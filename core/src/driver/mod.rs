//! The interface between the core and a device. To support a new device, implement [`Driver`].
//!
//! # The contract
//!
//! - A [`Driver`] is one device. Any thread may call it, but only one thread at a time submits work
//!   to a given queue. Another thread may wait for, or query, that queue or its events meanwhile.
//! - [`info`](Driver::info), [`nameplate`](Driver::nameplate) and
//!   [`in_callback`](Driver::in_callback) work at any time. Everything else is called between
//!   [`open`](Driver::open) and [`close`](Driver::close).
//! - No method unwinds: a panic would end the borrow of host memory that a queue may be using.
//! - The core validates arguments, so a driver need not. Sizes are never zero, and a copy stays
//!   inside one allocation on the device.
//! - A queue runs its work in order. Work need not start before [`flush`](Driver::flush),
//!   [`query`](Driver::query) or [`wait`](Driver::wait) on the queue, or a query of or wait for an
//!   event recorded behind it.
//! - A copy borrows its host memory until it has completed. That memory may be pageable. Launch
//!   arguments and fill patterns are read before the call returns.
//! - A failure of queued work is returned by the next `query` or `wait`. After a failed `wait` the
//!   queue touches no host memory.
//! - Addresses are 64 bits on every target. Host and shared memory have the same address on the
//!   host and on the device.
//! - No copy, rectangle or fill is larger than [`DeviceInfo::max_transfer`], and
//!   [`DeviceInfo::transfer_alignment`] divides its addresses, pitches and length.
//! - The driver says in [`DeviceInfo::host_cache`] whether DMA sees the host's data cache. If it
//!   does not, the driver provides [`clean`](Driver::clean) and [`invalidate`](Driver::invalidate),
//!   and the core calls them for the host side of each copy. Shared memory must then be uncached.
//! - The core's timeouts cover `query` and `query_event`, which never block. Any other method that
//!   waits for the device, as for room in a ring, bounds that wait itself.
//!
//! # Later releases
//!
//! A driver that is correct today stays correct with later releases of this crate:
//!
//! - A new method has a default.
//! - A new enum variant, or a non-neutral value in a new field of [`Launch`], reaches only a driver
//!   that sets a new bit of [`Capabilities`]. The exceptions are [`Advice`] and [`Limit`], which
//!   gain variants without a bit.
//! - A driver builds what it returns from a constructor or a default, which gives each new field a
//!   safe value.
//!
//! In return, set capability bits by name and ignore fields that you do not know. Answer an unknown
//! `Advice` or `Limit` with `Ok`, and any other unknown variant with [`DriverError::unsupported`].

mod code;
mod dma;
mod error;
#[cfg(feature = "alloc")]
mod graph;
mod info;
mod memory;

pub use code::{Arguments, Global, Kernel, Launch, Limit, Module};
pub use error::{DriverError, DriverResult, Failure};
#[cfg(feature = "alloc")]
#[doc(hidden)]
pub use graph::{Command, Graph};
pub use info::{Capabilities, DeviceInfo, Nameplate, Native};
pub use memory::{Advice, Direction, HostCache, LARGEST_UNIT, Locked, MemoryKind, Pitched, Rect};

use core::fmt;

const fn unsupported<T>(call: &'static str) -> DriverResult<T> {
    Err(DriverError::unsupported(call))
}

/// The driver's handle for an in-order queue, such as a CUDA stream.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Queue(pub u64);

/// What a driver knows of another library's queue.
#[doc(hidden)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ForeignQueue {
    /// It runs its work. No other queue ever has this id, although a later one may have its handle.
    Running(u64),
    /// It records its work into a graph, which may run at any later time.
    Capturing,
    /// The driver has no id for it.
    Unknown,
}

/// A driver's event: a point in a queue. It can be recorded again and again.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Event(pub u64);

/// One device. See the [contract](self).
///
/// # Safety
///
/// An implementation keeps the contract: live allocations are disjoint and as large as asked, host
/// and shared ones can be read and written by the host, and a queue that reports completion touches
/// no memory afterwards.
///
/// Every `unsafe` method asks the same of its caller: handles come from this driver and are not yet
/// destroyed, and the memory named is valid, and not in conflicting use, until the work completes.
#[allow(clippy::missing_safety_doc, reason = "stated once, above")]
#[allow(unused_variables, reason = "default methods name their parameters")]
pub unsafe trait Driver: Send + Sync {
    /// Facts that never change, except that the page sizes may be estimates until the first `open`.
    fn info(&self) -> &DeviceInfo;

    /// Allocates `size` bytes, aligned to [`DeviceInfo::alignment`], at an address other than 0.
    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64>;

    /// Frees what `allocate` returned. No queued work uses it.
    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()>;

    /// Makes a queue that is ordered with no other.
    fn create_queue(&self) -> DriverResult<Queue>;

    /// Destroys an idle queue.
    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()>;

    /// Queues a copy between ranges that do not overlap.
    unsafe fn copy(
        &self,
        queue: Queue,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()>;

    /// Whether all work given to the queue has completed.
    unsafe fn query(&self, queue: Queue) -> DriverResult<bool>;

    /// Makes the device ready. It may be called again after `close`, or after it has failed.
    fn open(&self) -> DriverResult<()> {
        Ok(())
    }

    /// Undoes `open`. Everything made since has been destroyed, as far as it could be.
    unsafe fn close(&self) -> DriverResult<()> {
        Ok(())
    }

    /// Starts the work given to the queue, without waiting.
    unsafe fn flush(&self, queue: Queue) -> DriverResult<()> {
        Ok(())
    }

    /// Waits until all work given to the queue has completed.
    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        // SAFETY: the caller vouches for the queue.
        while !unsafe { self.query(queue) }? {
            core::hint::spin_loop();
        }
        Ok(())
    }

    /// Writes the dirty lines of the host's data cache in this range to memory, and returns when
    /// they are there. The range is whole lines. Needed for [`HostCache::NonCoherent`].
    unsafe fn clean(&self, host: u64, len: u64) -> DriverResult<()> {
        unsupported("clean")
    }

    /// Drops the lines of the host's data cache in this range, so that the processor reads memory
    /// again. The range is whole lines, none of them dirty. Needed for [`HostCache::NonCoherent`].
    unsafe fn invalidate(&self, host: u64, len: u64) -> DriverResult<()> {
        unsupported("invalidate")
    }

    /// Stops all work of all queues, even on a device that has hung. When it returns the device
    /// touches no host memory, and its queues and events can be destroyed. It may be called again,
    /// and by several threads at once. The device need not work again until it is closed and opened.
    unsafe fn abort(&self) {}

    /// Like `free`, but called by the idle trim, at a moment that the program cannot foresee. It
    /// must not wait for other work or block other threads, since a kernel may be waiting for one
    /// of them.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    unsafe fn free_idle(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        unsafe { self.free(kind, address) }
    }

    /// Like `allocate`, for device memory in bank 1, 2 or 3 of [`DeviceInfo::banks`]. No two banks
    /// share an address, so `free` and the copies take this memory like that of bank 0.
    fn allocate_in_bank(&self, bank: u32, size: u64) -> DriverResult<u64> {
        unsupported("allocate_in_bank")
    }

    /// Bytes of device memory that nobody holds, if known. Only bank 0 counts.
    fn free_memory(&self) -> Option<u64> {
        None
    }

    /// Reserves exactly this address range for [`allocate_at`](Driver::allocate_at) until the
    /// process ends, or fails if any of it is taken. Both numbers are multiples of
    /// [`DeviceInfo::page_size`].
    #[doc(hidden)]
    fn reserve(&self, address: u64, len: u64) -> DriverResult<()> {
        unsupported("reserve")
    }

    /// Allocates whole pages of one reservation that hold no allocation. `free` undoes it. A driver
    /// may support only some kinds.
    #[doc(hidden)]
    unsafe fn allocate_at(&self, kind: MemoryKind, address: u64, size: u64) -> DriverResult<()> {
        unsupported("allocate_at")
    }

    /// The allocation that holds this address, if the driver can tell, whoever made it.
    fn allocation_at(&self, address: u64) -> Option<Global> {
        None
    }

    /// Queues a copy of up to three dimensions.
    unsafe fn copy_rect(
        &self,
        queue: Queue,
        direction: Direction,
        rect: &Rect,
    ) -> DriverResult<()> {
        unsupported("copy_rect")
    }

    /// Queues a fill with a pattern of 1, 2 or 4 bytes, whose length divides `address` and `len`.
    unsafe fn fill(
        &self,
        queue: Queue,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> DriverResult<()> {
        unsupported("fill")
    }

    /// Lets [`Direction::OnDevice`] copies on our queues name memory of `peer`, an open device
    /// of the same driver. Returns whether they can.
    unsafe fn reach_peer(&self, peer: Native) -> DriverResult<bool> {
        Ok(false)
    }

    /// Makes an event, which counts as complete until it is recorded.
    fn create_event(&self, timed: bool) -> DriverResult<Event> {
        unsupported("create_event")
    }

    /// Destroys an event that no queued work names.
    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        unsupported("destroy_event")
    }

    /// Records the event behind all work submitted to the queue so far. If it was recorded before,
    /// a wait for it that has already begun, on the host or in a queue, must not end before that
    /// earlier recording has completed.
    unsafe fn record(&self, queue: Queue, event: Event) -> DriverResult<()> {
        unsupported("record")
    }

    /// Whether the work before the event's latest recording has completed.
    unsafe fn query_event(&self, event: Event) -> DriverResult<bool> {
        unsupported("query_event")
    }

    /// Waits until the work before the event's latest recording has completed.
    unsafe fn wait_event(&self, event: Event) -> DriverResult<()> {
        // SAFETY: the caller vouches for the event.
        while !unsafe { self.query_event(event) }? {
            core::hint::spin_loop();
        }
        Ok(())
    }

    /// Makes the queue's later work wait for the event as it is now recorded, like
    /// `cuStreamWaitEvent`.
    unsafe fn follow(&self, queue: Queue, event: Event) -> DriverResult<()> {
        unsupported("follow")
    }

    /// Records the event behind all work started on the device so far, including that of other
    /// libraries. It does not wait, and may invalidate a graph that another library is capturing.
    unsafe fn fence(&self, event: Event) -> DriverResult<()> {
        unsupported("fence")
    }

    /// Waits for all work started on the device so far, including that of other libraries. With
    /// `spare_captures` it must not invalidate a graph that is being captured, and may block other
    /// threads.
    fn wait_idle(&self, spare_captures: bool) -> DriverResult<()> {
        unsupported("wait_idle")
    }

    /// Nanoseconds between two timed events that have completed.
    unsafe fn elapsed(&self, start: Event, end: Event) -> DriverResult<u64> {
        unsupported("elapsed")
    }

    /// Queues a call of `function` on some host thread. The function must not call the driver.
    unsafe fn call_host(
        &self,
        queue: Queue,
        function: unsafe extern "C" fn(*mut core::ffi::c_void),
        argument: *mut core::ffi::c_void,
    ) -> DriverResult<()> {
        unsupported("call_host")
    }

    /// Page-locks host memory in units of [`DeviceInfo::lock_size`], none of which is locked yet.
    /// Returns the address at which kernels see it.
    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        unsupported("lock_pages")
    }

    /// Undoes one whole `lock_pages`. Queued copies may use bytes that merely share a page with
    /// what the user pinned. Those copies must still succeed, so wait for them if necessary.
    unsafe fn unlock_pages(&self, host: u64, len: u64) -> DriverResult<()> {
        unsupported("unlock_pages")
    }

    /// The locked range or host allocation that contains this address, whoever made it. If a copy
    /// starts inside such a range and runs past its end, the core splits the copy there.
    fn locked(&self, host: u64) -> Option<Locked> {
        None
    }

    /// Queues a migration of shared memory: [`Direction::ToDevice`] or [`Direction::ToHost`].
    unsafe fn prefetch(
        &self,
        queue: Queue,
        direction: Direction,
        address: u64,
        len: u64,
    ) -> DriverResult<()> {
        Ok(())
    }

    /// Gives a hint on shared memory.
    unsafe fn advise(&self, address: u64, len: u64, advice: Advice) -> DriverResult<()> {
        Ok(())
    }

    /// Sets a device-wide size, such as that of each thread's stack.
    fn set_limit(&self, limit: Limit, bytes: u64) -> DriverResult<()> {
        Ok(())
    }

    /// Loads an image, which is not empty, and writes the compiler's or loader's messages to `log`.
    /// The image is trusted: loading may run it.
    unsafe fn load(&self, image: &[u8], log: &mut dyn fmt::Write) -> DriverResult<Module> {
        unsupported("load")
    }

    /// Compiles and links objects, and calls `linked` with an image that `load` accepts. An object
    /// that is text ends in a zero byte. `optimisation` is a level from 0 to 4. The compiler's
    /// messages go to `log`.
    #[doc(hidden)]
    unsafe fn link(
        &self,
        objects: &[&[u8]],
        optimisation: Option<u8>,
        log: &mut dyn fmt::Write,
        linked: &mut dyn FnMut(&[u8]),
    ) -> DriverResult<()> {
        unsupported("link")
    }

    /// Unloads a module that no queued work uses.
    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        unsupported("unload")
    }

    /// Finds a kernel, or fails with [`Failure::NotFound`].
    unsafe fn kernel(&self, module: Module, name: &core::ffi::CStr) -> DriverResult<Kernel> {
        unsupported("kernel")
    }

    /// Finds a variable, or fails with [`Failure::NotFound`].
    unsafe fn global(&self, module: Module, name: &core::ffi::CStr) -> DriverResult<Global> {
        unsupported("global")
    }

    /// How many blocks of this shape one compute unit keeps resident.
    unsafe fn occupancy(
        &self,
        kernel: &Kernel,
        threads: u32,
        shared_bytes: u32,
    ) -> DriverResult<u32> {
        Ok(self.info().threads_per_unit.checked_div(threads).unwrap_or(0))
    }

    /// Queues a kernel, whose shape is within the limits of the device and of the kernel.
    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        unsupported("launch")
    }

    /// The bytes that one of a kernel's [`parameters`](Kernel::parameters) takes among
    /// [packed](Arguments::Packed) arguments, if the driver can tell.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    unsafe fn parameter(&self, kernel: &Kernel, index: u32) -> Option<core::ops::Range<u32>> {
        None
    }

    /// Prepares a graph that runs these commands, at least one, in order. It runs none of them, and
    /// has read their arguments and patterns when it returns.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    unsafe fn create_graph(&self, commands: &[Command<'_>]) -> DriverResult<Graph> {
        unsupported("create_graph")
    }

    /// Queues a graph's commands. Only one thread at a time calls this for a given graph.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    unsafe fn launch_graph(&self, queue: Queue, graph: Graph) -> DriverResult<()> {
        unsupported("launch_graph")
    }

    /// Destroys a graph that no queued work uses.
    #[cfg(feature = "alloc")]
    #[doc(hidden)]
    unsafe fn destroy_graph(&self, graph: Graph) -> DriverResult<()> {
        unsupported("destroy_graph")
    }

    /// The queue that other libraries use by default, like CUDA's legacy default stream. Several
    /// threads may submit to it at once. Its work waits for all earlier work of the ordered queues,
    /// and their work waits for its earlier work.
    #[doc(hidden)]
    fn default_queue(&self) -> DriverResult<Queue> {
        unsupported("default_queue")
    }

    /// Tells another library's queue from all others, without disturbing it.
    ///
    /// # Safety
    ///
    /// The queue exists.
    #[doc(hidden)]
    unsafe fn identify(&self, _queue: Queue) -> DriverResult<ForeignQueue> {
        unsupported("identify")
    }

    /// Makes a queue that synchronises with the default one and no other, like a blocking CUDA
    /// stream.
    #[doc(hidden)]
    fn create_ordered_queue(&self) -> DriverResult<Queue> {
        unsupported("create_ordered_queue")
    }

    /// Queues a write of one aligned word of [`MemoryKind::Host`] memory. The host can see it before
    /// the queue's later work starts, even if that work then fails.
    #[doc(hidden)]
    unsafe fn write_word(&self, queue: Queue, address: u64, value: u32) -> DriverResult<()> {
        unsupported("write_word")
    }

    /// Makes this the thread's current device for other libraries, as `cudaSetDevice` does, if the
    /// vendor has that notion. It may be called at any time, and does nothing while the device is
    /// closed.
    #[doc(hidden)]
    fn attach_thread(&self) -> DriverResult<()> {
        Ok(())
    }

    /// The device's clocks and driver version. Like `info`, it works at any time.
    fn nameplate(&self) -> Nameplate {
        Nameplate::default()
    }

    /// Whether this thread is running a host call that anyone queued, if the driver can tell. It
    /// may be asked at any time.
    fn in_callback(&self) -> bool {
        false
    }

    /// The vendor's handles for this device.
    fn native(&self) -> Native {
        Native::default()
    }

    /// The vendor's handle for a queue.
    unsafe fn native_queue(&self, queue: Queue) -> u64 {
        queue.0
    }
}

//! Work that is ordered with that of other libraries through the vendor's default queue.
//!
//! On CUDA that is the legacy default stream, and an *ordered* queue is a blocking stream. Programs
//! built with GCC rely on this order when they call cuBLAS and the like.

use super::hooks::Help;
use super::staging::LARGEST_STAGED;
use super::{Executor, Hooks, Shell, pointer};
use crate::Result;
use crate::driver::{Direction, Queue};
use crate::heap::{Allocation, Pool, Request};
use crate::observe::Happening;
use crate::queues::Lease;
use crate::steps::Work;
use crate::transfer::{Chunks, Strided};

/// A pinned buffer for small uploads to one queue. The data is copied into the ring and the
/// transfer is queued from there, so the caller need not wait for it.
#[derive(Debug)]
#[must_use = "an upload ring that is not released keeps its memory for ever"]
pub struct UploadRing {
    buffer: Option<Allocation>,
    size: u64,
    grown_size: u64,
    used: u64,
}

impl UploadRing {
    /// A ring that allocates `size` bytes on first use, and grows to `grown_size` when an upload
    /// needs that. It carries uploads of up to a quarter of its size.
    pub const fn new(size: u32, grown_size: u32) -> Self {
        Self { buffer: None, size: size as u64, grown_size: grown_size as u64, used: 0 }
    }
}

impl<H: Shell> Executor<'_, H> {
    /// The vendor's default queue, to be adopted: see [`Driver::default_queue`].
    ///
    /// [`Driver::default_queue`]: crate::driver::Driver::default_queue
    pub(crate) fn default_queue(&self) -> Result<Queue> {
        self.open()?;
        self.checked(self.driver().default_queue())
    }

    /// Makes a queue that is ordered with the default one. The caller adopts it, and finally
    /// destroys it.
    pub(crate) fn create_ordered_queue(&self) -> Result<Queue> {
        self.open()?;
        self.checked(self.driver().create_ordered_queue())
    }

    /// Destroys a queue from [`Executor::create_ordered_queue`].
    ///
    /// # Safety
    ///
    /// It is idle, and is not used again.
    pub(crate) unsafe fn destroy_ordered_queue(&self, queue: Queue) -> Result<()> {
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().destroy_queue(queue) })
    }

    /// Makes this the thread's current device for other libraries. The stock runtimes do that in
    /// every call that reaches the driver, and programs count on it when they call `cudaMalloc`
    /// next.
    ///
    /// It does nothing for a device that is closed, or inside a callback.
    #[inline]
    pub(crate) fn attach_thread(&self) {
        // The error can be ignored: its cause will also fail the thread's next real driver call.
        let _ = self.driver().attach_thread();
    }

    /// Records an event on the queue, so that the next wait for it also covers the earlier work of
    /// the queues that it is ordered with.
    pub(crate) fn join_ordered(&self, lease: &mut Lease) -> Result<()> {
        self.record(lease, false).map(drop)
    }

    /// Copies the rows of `shape` behind all that the queue is ordered with, and waits.
    ///
    /// # Safety
    ///
    /// As for [`Executor::copy`].
    pub(super) unsafe fn copy_in_order(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<()> {
        if !self.admit_rows(direction, to, from, shape)? {
            return Ok(());
        }
        // Only a copy on the device, or a small download, is ordered by the queue alone. An upload
        // may read host memory at once, and a large copy runs on other queues too, so those wait
        // first.
        let takes_its_turn = direction == Direction::OnDevice
            || direction == Direction::ToHost
                && shape.weight() <= self.stage(lease, direction)?.largest;
        if !takes_its_turn {
            self.join_ordered(lease)?;
            self.wait(lease)?;
        }
        // SAFETY: the caller's promise, and the copy is waited for before it ends.
        let copied = unsafe { self.copy_rows(lease, direction, to, from, shape) };
        copied.and(self.drain(lease))
    }

    /// Uploads behind all work that the queue is ordered with, and has finished with host memory
    /// when it returns. Pageable memory that fits the upload ring is copied there and only queued.
    /// Any other upload is waited for.
    ///
    /// # Safety
    ///
    /// As for [`Executor::copy`], and the upload ring serves no other lease.
    pub(super) unsafe fn post(
        &self,
        lease: &mut Lease,
        ring: &mut UploadRing,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        let direction = Direction::ToDevice;
        // Queued work may still write to pinned memory, so that must be read in queue order, not
        // copied into the ring now.
        let pinned = self.driver().locked(from);
        let straight = pinned.is_some_and(|at| len <= (at.host + at.len).saturating_sub(from));
        if len == 0 || !straight && !self.fit_ring(lease, ring, len)? {
            // SAFETY: the caller's promise.
            return unsafe { self.copy_in_order(lease, direction, to, from, &Strided::row(len)) };
        }
        self.check_copy(direction, (to, len), (from, len))?;
        self.notify(|| Happening::Copied { direction, to, from, len, label: 0 });
        let mut source = from;
        if let Some(buffer) = ring.buffer.filter(|_| !straight) {
            if !lease.busy || ring.used + len > ring.size {
                self.drain(lease)?;
                ring.used = 0;
            }
            source = buffer.address() + ring.used;
            // SAFETY: the caller vouches for the host memory, and no queued work uses this part.
            unsafe { self.copy_to_ring(source, from, len) }?;
            // Each upload starts a cache line.
            ring.used = (ring.used + len + 63) & !63;
        }
        let queued = self.observed(lease, Work::Copies(direction), |lease| {
            // SAFETY: the source is kept until the queue has been waited for.
            unsafe { self.copy_straight(lease, direction, to, source, len) }
        });
        if straight { queued.and(self.drain(lease)) } else { queued }
    }

    /// Copies into an upload ring, on several threads if that pays. They make no driver call.
    unsafe fn copy_to_ring(&self, to: u64, from: u64, len: u64) -> Result<()> {
        if len <= LARGEST_STAGED {
            // SAFETY: the caller's promise.
            unsafe { pointer(to).copy_from_nonoverlapping(pointer(from), len as usize) };
            return Ok(());
        }
        let chunks = Chunks::new(len, LARGEST_STAGED, 1);
        let help = || {
            let Some((offset, part)) = chunks.claim() else { return Help::Over };
            let (to, from) = (pointer(to + offset), pointer(from + offset));
            // SAFETY: chunks are disjoint parts of the caller's copy.
            unsafe { self.shell.copy_host(Direction::ToDevice, to, from, part as usize, len) };
            Help::Given
        };
        // Chunks are claimed from an atomic counter.
        let threads = if cfg!(target_has_atomic = "ptr") {
            self.shell.threads().min(chunks.count())
        } else {
            1
        };
        self.shell.hooks().with_helpers(self.shell, threads, len, &help, &mut || {
            while help() == Help::Given {}
            Ok(())
        })
    }

    /// Allocates or grows the upload ring for an upload of `len` bytes, and returns whether the
    /// ring can carry it. If not, the upload is only slower.
    fn fit_ring(&self, lease: &mut Lease, ring: &mut UploadRing, len: u64) -> Result<bool> {
        let size = if len <= ring.size / 4 { ring.size } else { ring.grown_size };
        if size == ring.size && ring.buffer.is_some() {
            return Ok(len <= size / 4);
        }
        let tuning = self.shell.tuning();
        let cap = u64::from(tuning.staging_buffers) * u64::from(tuning.staging_bytes);
        let pays = len <= LARGEST_STAGED || self.staging_pays(len);
        if len > size / 4 || size > cap || !pays || !self.has_host_pool() {
            return Ok(false);
        }
        self.drain(lease)?;
        let Some(buffer) = self.try_pinned(&Request::new(Pool::Host, size).for_runtime())? else {
            return Ok(false);
        };
        let smaller =
            core::mem::replace(ring, UploadRing { buffer: Some(buffer), size, used: 0, ..*ring });
        // SAFETY: the queue has just been waited for.
        unsafe { self.release_ring(smaller) }.map(|()| true)
    }

    /// Frees an upload ring.
    ///
    /// # Safety
    ///
    /// Its queue has been waited for.
    pub(crate) unsafe fn release_ring(&self, ring: UploadRing) -> Result<()> {
        // SAFETY: the caller's promise.
        ring.buffer.map_or(Ok(()), |buffer| unsafe { self.free_allocation(buffer) })
    }
}

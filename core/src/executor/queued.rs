//! Asynchronous copies, fills and host calls, which run in order on a leased queue.

use super::{Executor, Shell, pointer};
use crate::driver::{Capabilities, Direction};
use crate::heap::{Pool, Request};
use crate::observe::Happening;
use crate::queues::Lease;
use crate::ranges::Span;
use crate::steps::Work;
use crate::transfer::{Move, Strided};
use crate::{Error, Result};
use core::ffi::c_void;

/// A fill that the driver cannot do is built by uploading a seed and doubling it with copies on the
/// device. This is the seed's size, unless one pattern is longer.
const SEED: u64 = 16 << 10;

impl<H: Shell> Executor<'_, H> {
    /// Starts the queue's work, without waiting. A driver need not start it before this, a poll or
    /// a wait.
    #[inline]
    pub fn flush(&self, lease: &mut Lease) -> Result<()> {
        // SAFETY: the queue is leased.
        self.checked(unsafe { self.driver().flush(lease.queue()) })
    }

    /// The vendor's handle for the queue. Work that others put there is seen by [`Executor::wait`]
    /// and [`Executor::poll`].
    pub fn native_queue(&self, lease: &Lease) -> u64 {
        // SAFETY: the queue is leased.
        unsafe { self.driver().native_queue(lease.queue()) }
    }

    /// Copies the rows of `shape` behind the queue's work, by the fastest way. A large copy of
    /// pageable memory is staged by several threads, so this waits for the queue and then for the
    /// copy. Any other is queued.
    ///
    /// # Safety
    ///
    /// As for [`Executor::queue_copy`].
    pub unsafe fn queue_transfer(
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
        let ((to_len, from_len), len) = (shape.extents(), shape.volume());
        let (host, host_len) =
            if direction == Direction::ToHost { (to, to_len) } else { (from, from_len) };
        // A driver's copy that starts in a locked range must end in it.
        let (mut runs, mut end) = (0, host);
        while direction != Direction::OnDevice && end < host + host_len {
            let Some(locked) = self.driver().locked(end) else { break };
            (runs, end) = (runs + 1, (locked.host + locked.len).max(end + 1));
        }
        let (is_pinned, is_row) = (end >= host + host_len, len == shape.row_len());
        if runs > 1 && is_pinned && is_row {
            return self.observed(lease, Work::Copies(direction), |lease| {
                // SAFETY: the caller's promise.
                unsafe { self.copy_unstaged(lease, direction, to, from, len) }
            });
        }
        let straight = match runs {
            _ if direction == Direction::OnDevice => true,
            0 => len <= super::staging::LARGEST_STAGED || !self.staging_pays(len),
            _ => runs == 1 && is_pinned,
        };
        // SAFETY: the caller's promise. The waits keep the staged copy, which runs on several
        // queues, in this queue's order, and leave the staging buffer unused.
        unsafe {
            if !straight {
                self.wait(lease)?;
                let copied = self.copy_rows(lease, direction, to, from, shape);
                copied.and(self.drain(lease))
            } else if is_row {
                self.observed(lease, Work::Copies(direction), |lease| {
                    self.copy_straight(lease, direction, to, from, len)
                })
            } else {
                self.observed(lease, Work::Rows { direction, to, from, shape }, |lease| {
                    self.copy_rects(lease, direction, to, from, shape)
                })
            }
        }
    }

    /// Downloads behind the queue's work, and waits for both: once, if the copy fits the queue's
    /// staging buffer. The queue is idle afterwards, unless the ranges were refused.
    ///
    /// # Safety
    ///
    /// As for [`Executor::copy`], and `len` is not 0.
    pub(super) unsafe fn download_behind(
        &self,
        lease: &mut Lease,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        let direction = Direction::ToHost;
        self.check_copy(direction, (to, len), (from, len))?;
        self.notify(|| Happening::Copied { direction, to, from, len, label: 0 });
        // Others may have given it work through its native handle.
        lease.busy = true;
        // SAFETY: the caller's promise, and the copy is waited for before it ends.
        let copied = unsafe { self.download(lease, &[Move::plain(to, from, len)]) };
        copied.and(self.drain(lease))
    }

    /// Queues an upload of `bytes`, which are copied at once into a pinned buffer that is freed
    /// when the upload has completed. If there is no pinned host memory, this waits instead.
    ///
    /// # Safety
    ///
    /// As for [`Executor::fill`], until the upload has completed.
    pub unsafe fn queue_upload(&self, lease: &mut Lease, to: u64, bytes: &[u8]) -> Result<()> {
        let (from, len) = (bytes.as_ptr().expose_provenance() as u64, bytes.len() as u64);
        if len == 0 {
            return Ok(());
        }
        self.check_range(to, len)?;
        let direction = Direction::ToDevice;
        self.notify(|| Happening::Copied { direction, to, from, len, label: 0 });
        // SAFETY: the caller's promise.
        self.observed(lease, Work::Copies(direction), |lease| unsafe {
            self.seed(lease, to, bytes, len)
        })
        .map(drop)
    }

    /// Queues a fill with a pattern of any length that divides `len`. The pattern is read at once.
    ///
    /// # Safety
    ///
    /// As for [`Executor::fill`], until the fill has completed.
    pub unsafe fn queue_fill(
        &self,
        lease: &mut Lease,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> Result<()> {
        if len.checked_rem(pattern.len() as u64) != Some(0) {
            return Err(Error::BadShape("the length of a fill's pattern must divide its own"));
        }
        if len == 0 {
            return Ok(());
        }
        self.check_range(address, len)?;
        self.observed(lease, Work::Fill(Span::between(address, address + len)), |lease| {
            // SAFETY: the caller's promise.
            unsafe { self.give_fill(lease, address, shortest_period(pattern), len) }
        })
    }

    unsafe fn give_fill(
        &self,
        lease: &mut Lease,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> Result<()> {
        let unit = pattern.len() as u64;
        if matches!(unit, 1 | 2 | 4)
            && address & (unit - 1) == 0
            && self.info().has(Capabilities::FILL)
        {
            // SAFETY: the caller's promise.
            return unsafe { self.fill_straight(lease, address, pattern, len) };
        }
        // SAFETY: the caller's promise.
        let mut done = unsafe { self.seed(lease, address, pattern, len) }?;
        while done < len {
            let part = done.min(len - done);
            // SAFETY: two disjoint parts of the caller's range.
            unsafe {
                self.copy_straight(lease, Direction::OnDevice, address + done, address, part)
            }?;
            done += part;
        }
        Ok(())
    }

    /// Uploads whole patterns to the start of a fill, and returns how many bytes they make.
    unsafe fn seed(&self, lease: &mut Lease, to: u64, pattern: &[u8], len: u64) -> Result<u64> {
        let upload = |lease: &mut Lease, from: u64, len: u64| {
            // SAFETY: the start of the caller's range, from memory that is kept until the copy is
            // over.
            unsafe { self.copy_unstaged(lease, Direction::ToDevice, to, from, len) }
        };
        let unit = pattern.len() as u64;
        let size = (SEED - SEED.checked_rem(unit).unwrap_or(0)).max(unit).min(len);
        let Some(buffer) = self.try_pinned(&Request::new(Pool::Host, size).for_runtime())? else {
            let sent = upload(lease, pattern.as_ptr().expose_provenance() as u64, unit);
            return sent.and(self.wait(lease)).map(|()| unit);
        };
        let mut at = 0;
        while at < size {
            let place = pointer(buffer.address() + at);
            // SAFETY: the buffer is ours, and holds a whole number of patterns.
            unsafe { place.copy_from_nonoverlapping(pattern.as_ptr(), pattern.len()) };
            at += unit;
        }
        let mut sent = upload(lease, buffer.address(), size);
        let deferred = self.with(|ledger| ledger.defer(lease, buffer));
        if deferred.is_err() {
            sent = sent.and(self.wait(lease));
            // SAFETY: the queue is idle, even after a failed wait.
            sent = sent.and(unsafe { self.free_allocation(buffer) });
        }
        sent.map(|()| size)
    }

    /// Queues a call of `function` on some host thread. If the driver cannot do that, this waits
    /// for the queue and calls it here. It is never called if this returns an error, and may not be
    /// called if the device is lost.
    ///
    /// # Safety
    ///
    /// The call is sound on any thread until the queue has passed it, and does not call the driver.
    pub unsafe fn call_host(
        &self,
        lease: &mut Lease,
        function: unsafe extern "C" fn(*mut c_void),
        argument: *mut c_void,
    ) -> Result<()> {
        // Queued, the function could write memory whose lines a later upload has already cleaned.
        if !self.info().has(Capabilities::CALLBACKS) || self.info().cache_line().is_some() {
            // SAFETY: the caller's promise.
            return self.wait(lease).map(|()| unsafe { function(argument) });
        }
        // Not `submit`, whose wait could fail after the call has been queued.
        lease.busy = true;
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().call_host(lease.queue(), function, argument) })
    }
}

/// The pattern's first 1, 2 or 4 bytes if it only repeats them, since drivers fill with those.
fn shortest_period(pattern: &[u8]) -> &[u8] {
    let repeated = |unit: usize| {
        let repeats = pattern.len() & (unit - 1) == 0
            && pattern.iter().skip(unit).zip(pattern).all(|(later, earlier)| later == earlier);
        pattern.get(..unit).filter(|_| repeats)
    };
    [1, 2, 4].into_iter().find_map(repeated).unwrap_or(pattern)
}

//! Copies, fills and prefetches of memory that the user names by address, without the mapping
//! table.

use super::{Executor, Shell};
use crate::driver::{Capabilities, Direction, Native};
use crate::observe::Happening;
use crate::queues::Lease;
use crate::ranges::Span;
use crate::steps::Work;
use crate::transfer::Move;
use crate::{Error, Result};

/// The start of a fill. It is aligned so that it lies in one page: its neighbours may have pinned
/// that page, and a copy must not run out of a locked range.
#[repr(align(64))]
pub(super) struct Seed([u8; 64]);

impl Seed {
    /// Repeats a pattern of 1, 2 or 4 bytes.
    pub(super) fn of(pattern: &[u8]) -> Self {
        let byte =
            |at: usize| pattern.get(at & pattern.len().wrapping_sub(1)).copied().unwrap_or(0);
        Self(core::array::from_fn(byte))
    }
}

impl<H: Shell> Executor<'_, H> {
    /// Lets [`Direction::OnDevice`] copies name the peer's memory, and returns whether they can.
    ///
    /// # Safety
    ///
    /// `peer` is an open device of the same driver.
    pub unsafe fn reach_peer(&self, peer: Native) -> Result<bool> {
        self.open()?;
        // SAFETY: the caller's promise.
        self.checked(unsafe { self.driver().reach_peer(peer) })
    }

    pub(super) fn check_copy(
        &self,
        direction: Direction,
        (to, to_len): (u64, u64),
        (from, from_len): (u64, u64),
    ) -> Result<()> {
        for (address, len, on_host) in
            [(to, to_len, Direction::ToHost), (from, from_len, Direction::ToDevice)]
        {
            match direction == on_host {
                true => drop(address.checked_add(len).ok_or(Error::BadSize(len))?),
                false => self.check_range(address, len)?,
            }
        }
        Ok(())
    }

    /// Copies `len` bytes and waits.
    ///
    /// # Safety
    ///
    /// The ranges do not overlap, and nothing else uses them meanwhile. Host memory, and device
    /// memory from elsewhere, is valid.
    pub unsafe fn copy(&self, direction: Direction, to: u64, from: u64, len: u64) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        self.check_copy(direction, (to, len), (from, len))?;
        self.notify(|| Happening::Copied { direction, to, from, len, label: 0 });
        // SAFETY: the caller's promise, and the copy is waited for before it ends.
        self.with_queue(|lease| unsafe { self.copy_row(lease, direction, to, from, len) })
    }

    pub(super) unsafe fn copy_row(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            match direction {
                Direction::ToDevice => self.upload(lease, &[Move::plain(from, to, len)]),
                Direction::ToHost => self.download(lease, &[Move::plain(to, from, len)]),
                Direction::OnDevice => self.observed(lease, Work::Copies(direction), |lease| {
                    self.copy_straight(lease, direction, to, from, len)
                }),
            }
        }
    }

    /// Queues one driver copy, unless that has to be [fitted](super::fitting) to the hardware. If it
    /// starts in a locked range, it must end in it.
    #[inline]
    pub(super) unsafe fn copy_straight(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        let driver = self.driver();
        // SAFETY: the caller's promise.
        unsafe {
            if !driver.info().takes(to | from | len, len) {
                return self.copy_fitted(lease, direction, to, from, len);
            }
            self.submit(lease, |queue| driver.copy(queue, direction, to, from, len))
        }
    }

    /// Queues a copy behind the queue's work.
    ///
    /// # Safety
    ///
    /// As for [`Executor::copy`], and host memory stays borrowed until the copy has completed.
    pub unsafe fn queue_copy(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        self.check_copy(direction, (to, len), (from, len))?;
        self.notify(|| Happening::Copied { direction, to, from, len, label: 0 });
        self.observed(lease, Work::Copies(direction), |lease| {
            // SAFETY: the caller's promise.
            unsafe { self.copy_unstaged(lease, direction, to, from, len) }
        })
    }

    /// Fills device memory with a pattern of 1, 2 or 4 bytes, and waits.
    ///
    /// # Safety
    ///
    /// Nothing else uses the memory meanwhile, and it is valid if it is from elsewhere.
    pub unsafe fn fill(&self, address: u64, pattern: &[u8], len: u64) -> Result<()> {
        let unit = pattern.len() as u64;
        if !matches!(unit, 1 | 2 | 4) || (address | len) & (unit - 1) != 0 {
            return Err(Error::BadShape(
                "a fill's pattern must be 1, 2 or 4 bytes, and divide its address and length",
            ));
        }
        if len == 0 {
            return Ok(());
        }
        self.check_range(address, len)?;
        // SAFETY: the caller's promise.
        unsafe { self.fill_unchecked(address, pattern, len) }
    }

    #[inline(never)]
    pub(super) unsafe fn fill_unchecked(
        &self,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> Result<()> {
        let (seed, can_fill) = (Seed::of(pattern), self.info().has(Capabilities::FILL));
        // SAFETY: the caller's promise, and the seed outlives the wait.
        let give = |lease: &mut Lease| unsafe {
            match can_fill {
                true => self.fill_straight(lease, address, pattern, len),
                false => self.fill_by_copies(lease, address, &seed, len),
            }
        };
        let work = Work::Fill(Span::between(address, address + len));
        self.with_queue(|lease| self.observed(lease, work, give))
    }

    /// Queues a fill that a driver with [`Capabilities::FILL`] can do.
    #[inline]
    pub(super) unsafe fn fill_straight(
        &self,
        lease: &mut Lease,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe {
            if !self.info().takes(address | len, len) {
                return self.fill_fitted(lease, address, pattern, len);
            }
            self.submit(lease, |queue| self.driver().fill(queue, address, pattern, len))
        }
    }

    /// Queues an upload of the seed, and copies that double it on the device. The seed stays
    /// borrowed until they have completed.
    pub(super) unsafe fn fill_by_copies(
        &self,
        lease: &mut Lease,
        address: u64,
        Seed(seed): &Seed,
        len: u64,
    ) -> Result<()> {
        let (mut direction, mut from, mut done) =
            (Direction::ToDevice, seed.as_ptr().expose_provenance() as u64, 0);
        while done < len {
            let part = done.max(seed.len() as u64).min(len - done);
            // SAFETY: within the caller's range.
            unsafe { self.copy_straight(lease, direction, address + done, from, part) }?;
            (direction, from, done) = (Direction::OnDevice, address, done + part);
        }
        Ok(())
    }

    /// Queues a migration of the shared allocation that holds `address`, if there is one.
    pub fn prefetch(
        &self,
        lease: &mut Lease,
        direction: Direction,
        address: u64,
        len: u64,
    ) -> Result<()> {
        let found = self
            .with(|ledger| ledger.heap.find(address))
            .filter(|found| found.pool == crate::heap::Pool::Shared);
        let Some(len) =
            found.map(|found| len.min(found.span.end() - address)).filter(|&len| len != 0)
        else {
            return Ok(());
        };
        // SAFETY: the range is inside a live shared allocation, and migrating changes no byte.
        self.submit(lease, |queue| unsafe {
            self.driver().prefetch(queue, direction, address, len)
        })
    }
}

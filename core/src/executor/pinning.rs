//! Pins and unpins the user's host memory, by making the driver calls that the table of pins asks
//! for.

use super::{Executor, Shell};
use crate::driver::Capabilities;
use crate::pins::Pinning;
use crate::ranges::Span;
use crate::{Error, Result};

impl<H: Shell> Executor<'_, H> {
    /// Takes a reference to a page-locked range, and returns the address at which kernels see it.
    ///
    /// # Safety
    ///
    /// The memory stays mapped until it is unpinned.
    pub unsafe fn pin(&self, host: Span) -> Result<u64> {
        if !self.info().has(Capabilities::PINNING) {
            return Err(Error::Unsupported("pinning"));
        }
        self.open()?;
        self.one_at_a_time(
            |ledger| &mut ledger.pinning,
            || {
                let locked = self.driver().locked(host.start());
                self.with(|ledger| ledger.pins.acquire(host, locked))?;
                // SAFETY: the caller's promise.
                unsafe { self.lock_missing(host.start()) }
                    .inspect_err(|_| _ = self.release_pin(host.start()))
            },
        )
    }

    #[inline(never)]
    unsafe fn lock_missing(&self, address: u64) -> Result<u64> {
        loop {
            let pages =
                match self.with(|ledger| ledger.pins.next_step(address, self.info().lock_size))? {
                    Pinning::Done(device) => return Ok(device),
                    Pinning::Lock(pages) => pages,
                };
            // SAFETY: these pages hold the caller's memory, and we have not locked them.
            let device =
                self.checked(unsafe { self.driver().lock_pages(pages.start(), pages.len()) })?;
            self.with(|ledger| ledger.pins.locked(pages, device)).inspect_err(|_| {
                // SAFETY: undoes the call above.
                let _ = unsafe { self.driver().unlock_pages(pages.start(), pages.len()) };
            })?;
        }
    }

    /// Drops a reference to the pinned range that holds `address`. A failure leaves the count as it
    /// was.
    ///
    /// # Safety
    ///
    /// If it is the last, no queued work uses the range.
    pub unsafe fn unpin(&self, address: u64) -> Result<()> {
        self.one_at_a_time(|ledger| &mut ledger.pinning, || self.release_pin(address))
    }

    fn release_pin(&self, address: u64) -> Result<()> {
        while let Some(pages) = self.with(|ledger| ledger.pins.release(address))? {
            // SAFETY: we locked exactly these pages, and their last pin is going.
            self.checked(unsafe { self.driver().unlock_pages(pages.start(), pages.len()) })?;
            self.with(|ledger| ledger.pins.unlocked(address, pages));
        }
        Ok(())
    }

    /// Whether kernels can use all of this host memory by its own address.
    pub fn is_accessible(&self, host: Span) -> Result<bool> {
        if self.info().has(Capabilities::PAGEABLE_ACCESS) {
            return Ok(true);
        }
        if let Some(found) = self.ready()?.heap.find(host.start()) {
            return Ok(found.span.covers(host));
        }
        let mut at = host.start();
        while let Some(locked) =
            self.driver().locked(at).filter(|locked| locked.device == locked.host)
        {
            at = locked.host + locked.len;
            if at >= host.end() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

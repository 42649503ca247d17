//! Opening a device and shutting it down.

use super::{Executor, Hooks, Ledger, Shell};
use crate::deferred::HAS_FENCES;
use crate::driver::{Capabilities, DriverResult, Limit, Nameplate, Native};
use crate::observe::Happening;
use crate::states::{DeviceState, DeviceStep};
use crate::steps::Step;
use crate::{Error, Result};
use core::ops::DerefMut;

#[inline(never)]
fn keep_first_failure(outcome: &mut DriverResult<()>, result: &DriverResult<()>) {
    if outcome.is_ok() {
        *outcome = *result;
    }
}

impl<'a, H: Shell> Executor<'a, H> {
    /// Takes the lock of a device that is ready, opening it first if need be.
    #[inline]
    pub(super) fn ready(&self) -> Result<impl DerefMut<Target = Ledger<H::Storage>> + use<'a, H>> {
        loop {
            let ledger = self.shell.ledger();
            if matches!(ledger.state, DeviceState::Ready) {
                return Ok(ledger);
            }
            drop(ledger);
            self.open()?;
        }
    }

    /// Opens the device, unless it is open.
    #[cold]
    pub fn open(&self) -> Result<()> {
        let mut attempt = 0;
        loop {
            let mut ledger = self.shell.ledger();
            let state = ledger.state;
            match state {
                DeviceState::Ready => return Ok(()),
                DeviceState::Lost(cause) => return Err(Error::DeviceLost(cause)),
                _ if ledger.state.step(DeviceStep::Open) => break,
                _ => drop(ledger),
            }
            self.shell.relax(attempt);
            attempt = attempt.saturating_add(1);
        }
        #[cfg(feature = "alloc")]
        let opened = self.open_after_others();
        #[cfg(not(feature = "alloc"))]
        let opened = self.open_driver();
        self.shell.ledger().state.step(if opened.is_ok() {
            DeviceStep::Opened
        } else {
            DeviceStep::Closed
        });
        opened?;
        defmt_or_log::debug!("device opened");
        self.notify(|| Happening::Opened);
        let tuning = self.shell.tuning();
        for _ in 0..tuning.initial_queues {
            let lease = self.new_queue()?;
            self.release(lease)?;
        }
        if tuning.initial_events != 0 && self.info().has(Capabilities::EVENTS) {
            self.make_events(false, tuning.initial_events)?;
        }
        #[cfg(target_has_atomic = "ptr")]
        if tuning.stages_from_start && self.staging_pays(0) {
            self.prepare_ring()?;
        }
        Ok(())
    }

    /// Where the device is in its life.
    pub fn state(&self) -> DeviceState {
        self.with(|ledger| ledger.state)
    }

    /// Whether any queue is leased, so that [`Executor::shut_down`] would be refused.
    pub(crate) fn is_in_use(&self) -> bool {
        self.with(|ledger| ledger.queues.counts().1 != 0)
    }

    /// Changes a limit until the device is closed, whatever its tuning says.
    pub(crate) fn set_limit(&self, limit: Limit, bytes: u64) -> Result<()> {
        self.open()?;
        self.checked(self.driver().set_limit(limit, bytes))
    }

    /// The vendor's handles for the device.
    pub fn native(&self) -> Result<Native> {
        self.open().map(|()| self.driver().native())
    }

    /// The device's clocks and driver version. Asking does not open it.
    pub fn nameplate(&self) -> Nameplate {
        self.driver().nameplate()
    }

    /// Bytes of device memory that nobody holds, if the driver can tell.
    pub fn free_memory(&self) -> Result<Option<u64>> {
        self.open().map(|()| self.driver().free_memory())
    }

    pub(super) fn open_driver(&self) -> Result<()> {
        let driver = self.driver();
        let page_sizes = || (self.info().page_size, self.info().shared_page_size);
        let estimates = page_sizes();
        if !HAS_FENCES && self.info().has(Capabilities::FOREIGN_WORK) {
            return Err(Error::Unsupported("FOREIGN_WORK without the `alloc` feature"));
        }
        if let Some(what) = self.info().dma_fault() {
            return Err(Error::Unsupported(what));
        }
        self.check_timeouts()?;
        driver.open()?;
        let (info, has_new_pages) = (self.info(), page_sizes() != estimates);
        self.with(|ledger| {
            #[cfg(feature = "mapping")]
            ledger.table.keep_apart(info.transfer_alignment);
            ledger.heap.complete_settings(info, has_new_pages);
        });
        if HAS_FENCES {
            let policy = self.deferral_policy();
            self.with(|ledger| ledger.deferred.configure(policy));
        }
        #[cfg(feature = "programs")]
        for (limit, bytes) in [
            (Limit::Stack, self.shell.tuning().stack_bytes),
            (Limit::Heap, self.shell.tuning().heap_bytes),
        ] {
            if let Some(Err(error)) = bytes.map(|bytes| driver.set_limit(limit, bytes)) {
                // SAFETY: nothing has been made since it was opened.
                let _ = unsafe { driver.close() };
                return Err(error.into());
            }
        }
        Ok(())
    }

    /// Releases everything on the device and closes it; the next use opens it again. It releases
    /// all that it can, and then reports the first failure. While a queue is leased it fails with
    /// [`Error::InUse`]: see [`Executor::reset`].
    ///
    /// # Safety
    ///
    /// No allocation, mapping, kernel or event of the device is used afterwards, and no other
    /// thread is in a call for it.
    pub unsafe fn shut_down(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.close(false) }
    }

    /// Like [`Executor::shut_down`], but also takes back every lease, mark, region and event, such
    /// as those that a cancelled task dropped. Their work is aborted if the driver can do that, and
    /// otherwise waited for.
    ///
    /// # Safety
    ///
    /// As for [`Executor::shut_down`]. What it takes back may be dropped, but is not used again, not
    /// even to release it.
    pub unsafe fn reset(&self) -> Result<()> {
        // SAFETY: the caller's promise.
        unsafe { self.close(true) }
    }

    unsafe fn close(&self, takes_back: bool) -> Result<()> {
        if let Some(observer) = self.shell.observer()
            && self.with(|it| matches!(it.state, DeviceState::Ready) && it.queues.counts().1 == 0)
        {
            observer.observe(&Happening::Step(Step::Closing));
        }
        let mut ledger = self.shell.ledger();
        while ledger.has_waiters() {
            drop(ledger);
            self.shell.relax(u16::MAX.into());
            ledger = self.shell.ledger();
        }
        let has_leases = ledger.queues.counts().1 != 0;
        if has_leases && !takes_back {
            return Err(Error::InUse);
        }
        if !ledger.state.step(DeviceStep::Close) {
            return Ok(());
        }
        #[cfg(feature = "mapping")]
        ledger.table.clear();
        ledger.deferred.clear();
        if HAS_FENCES {
            ledger.fence = None;
        }
        ledger.staging_buffers = 0;
        drop(ledger);

        let driver = self.driver();
        let mut outcome = Ok(());
        let mut note = |result| keep_first_failure(&mut outcome, &result);
        // SAFETY: each handle is taken out of the ledger before it is destroyed, and the queues
        // go first, once they are idle, so no work uses the rest.
        unsafe {
            let aborts = has_leases && self.info().has(Capabilities::ABORT);
            if aborts {
                driver.abort();
            }
            while let Some((queue, _)) = self.with(|ledger| ledger.queues.take_idle()) {
                note(driver.destroy_queue(queue));
            }
            while let Some((queue, is_adopted)) = self.with(|ledger| ledger.queues.take_leased()) {
                if !aborts {
                    // Nobody is left who wants the outcome of this work.
                    let _ = self.wait_queue(queue);
                }
                if !is_adopted {
                    note(driver.destroy_queue(queue));
                }
            }
            #[cfg(feature = "programs")]
            while let Some(module) = self.with(|ledger| ledger.programs.take_any()) {
                note(driver.unload(module));
            }
            while let Some(event) =
                self.with(|ledger| ledger.events.iter_mut().find_map(|pool| pool.take_any()))
            {
                note(driver.destroy_event(event));
            }
            while let Some(pages) = self.with(|ledger| ledger.pins.take_any()) {
                note(driver.unlock_pages(pages.start(), pages.len()));
            }
            while let Some((pool, block)) = self.with(|ledger| ledger.heap.take_any()) {
                note(self.shell.hooks().free_block(self.shell, pool.kind(), block.start(), false));
            }
            note(driver.close());
        }
        self.shell.ledger().state.step(DeviceStep::Closed);
        self.notify(|| Happening::Closed);
        Ok(outcome?)
    }

    /// Runs `step` under the lock. Unlike a temporary guard in the condition of a `while let`, this
    /// does not keep the lock through the loop's body.
    #[inline]
    pub(super) fn with<T>(&self, step: impl FnOnce(&mut Ledger<H::Storage>) -> T) -> T {
        step(&mut self.shell.ledger())
    }

    /// Runs `change` while no other thread runs one with the same flag. The flag leaves the
    /// ledger's lock free during slow driver calls.
    pub(super) fn one_at_a_time<T>(
        &self,
        flag: impl Fn(&mut Ledger<H::Storage>) -> &mut bool,
        change: impl FnOnce() -> Result<T>,
    ) -> Result<T> {
        let mut attempt = 0u32;
        while self.with(|ledger| core::mem::replace(flag(ledger), true)) {
            self.shell.relax(attempt);
            attempt = attempt.saturating_add(1);
        }
        let changed = change();
        self.with(|ledger| *flag(ledger) = false);
        changed
    }
}

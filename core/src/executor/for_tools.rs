//! Device access for tools: timing events, and reading memory.
//!
//! The observer is not notified of any of this. If the program's own work has failed, that failure
//! is left for the program to receive.

use super::{Executor, Shell, pointer};
use crate::Error;
use crate::driver::{Direction, DriverError, DriverResult, Event, Failure, Queue};
use crate::events::Loan;
use crate::queues::Lease;
use crate::ranges::Span;

impl<H: Shell> Executor<'_, H> {
    /// Records a timed event behind the queue's work. Return it with [`Executor::return_event`].
    ///
    /// # Safety
    ///
    /// This thread holds the queue's lease.
    pub(crate) unsafe fn stamp(&self, queue: Queue) -> Option<Loan> {
        let loan = self.borrow_event(true).ok()?;
        // SAFETY: the caller's promise, and the event is lent to us.
        let recorded = unsafe { self.driver().record(queue, loan.event()) };
        recorded.inspect_err(|_| _ = self.return_event(true, loan)).ok().map(|()| loan)
    }

    /// Whether the work before a stamp has completed.
    ///
    /// # Safety
    ///
    /// The stamp has not been given back.
    pub(crate) unsafe fn has_reached(&self, stamp: Event) -> bool {
        // SAFETY: the caller's promise.
        unsafe { self.driver().query_event(stamp) == Ok(true) }
    }

    /// Waits for the later of two stamps, and returns the nanoseconds between them.
    ///
    /// # Safety
    ///
    /// They were made in this order, and have not been given back.
    pub(crate) unsafe fn time_between(&self, start: Event, end: Event) -> Option<u64> {
        let driver = self.driver();
        // SAFETY: the caller's promise.
        unsafe { driver.wait_event(end).and_then(|()| driver.elapsed(start, end)) }.ok()
    }

    /// Another library's allocation that contains this address, as far as the driver can tell.
    pub(crate) fn foreign_allocation(&self, address: u64) -> Option<Span> {
        self.driver().allocation_at(address).and_then(|it| Span::new(it.address, it.len))
    }

    /// Whether the host can read a device address as it is.
    pub(crate) fn is_on_host(&self, address: u64) -> bool {
        self.driver().locked(address).is_some_and(|locked| locked.device == locked.host)
    }

    /// Reads any memory of the device, the heap's or not, and waits.
    ///
    /// # Safety
    ///
    /// There are that many bytes at `from`. With `is_on_host` the host can read them itself.
    pub(crate) unsafe fn peek(
        &self,
        lease: &Lease,
        to: &mut [u8],
        from: u64,
        is_on_host: bool,
    ) -> DriverResult<()> {
        let (driver, len, to) = (self.driver(), to.len(), to.as_mut_ptr());
        // SAFETY: both sides have that many bytes, the queue is leased, and the copy is waited for.
        unsafe {
            if is_on_host {
                to.copy_from(pointer(from), len);
                return Ok(());
            }
            let to = to.expose_provenance() as u64;
            if !self.info().takes(to | from | len as u64, len as u64) {
                let (way, len) = (Direction::ToHost, len as u64);
                let copied = self.with_queue(|own| self.copy_fitted(own, way, to, from, len));
                return copied.map_err(|error| match error {
                    Error::Driver(cause) | Error::DeviceLost(cause) => cause,
                    _ => DriverError::new(Failure::Other, "copy", "it could not be queued"),
                });
            }
            driver.copy(lease.queue(), Direction::ToHost, to, from, len as u64)?;
            driver.wait(lease.queue())
        }
    }
}

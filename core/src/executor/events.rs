//! Borrowing events from their pools, which grow when they are empty.

use super::{Executor, Shell};
use crate::driver::{Capabilities, Event};
use crate::events::Loan;
use crate::{Error, Result};

const EVENT_BATCH: u32 = 8;

impl<H: Shell> Executor<'_, H> {
    /// Borrows an event from the pool, which grows by a batch when it is empty.
    pub fn borrow_event(&self, timed: bool) -> Result<Loan> {
        if !self.info().has(Capabilities::EVENTS) {
            return Err(Error::Unsupported("events"));
        }
        loop {
            if let Some(loan) = self.ready()?.events[usize::from(timed)].take() {
                return Ok(loan);
            }
            self.make_events(timed, EVENT_BATCH)?;
        }
    }

    /// Returns an event that [`Executor::borrow_event`] gave for the same `timed`. A loan that has
    /// ended is refused with [`Error::Stale`], even if its event has a new borrower.
    pub fn return_event(&self, timed: bool, loan: Loan) -> Result<()> {
        self.with(|ledger| ledger.events[usize::from(timed)].give_back(loan))
    }

    /// Like [`Executor::borrow_event`], but gives only the driver's event.
    pub fn take_event(&self, timed: bool) -> Result<Event> {
        self.borrow_event(timed).map(Loan::event)
    }

    /// Returns an event that [`Executor::take_event`] gave for the same `timed`, which it finds by
    /// a search of the pool. An event that is not lent is ignored.
    pub fn give_event(&self, timed: bool, event: Event) {
        self.with(|ledger| ledger.events[usize::from(timed)].give_back_event(event));
    }

    /// Adds up to `count` events to the pool. Fails only if it could make none.
    pub(super) fn make_events(&self, timed: bool, count: u32) -> Result<()> {
        for made in 0..count {
            let added = self.checked(self.driver().create_event(timed)).and_then(|event| {
                self.with(|ledger| ledger.events[usize::from(timed)].add(event)).map_err(|full| {
                    // SAFETY: it was just made.
                    let _ = unsafe { self.driver().destroy_event(event) };
                    full.into()
                })
            });
            if added.is_err() {
                return if made == 0 { added } else { Ok(()) };
            }
        }
        Ok(())
    }
}

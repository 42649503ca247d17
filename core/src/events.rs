//! A pool of a driver's events, which are slow to create and so are used again and again.
//!
//! The executor has one pool of timed events and one of untimed ones. [`Events`] also works alone.
//! It never calls the driver: when it has no idle event, create one and add it.
//!
//! ```
//! use outboard_core::driver::Event;
//! use outboard_core::events::Events;
//! use outboard_core::storage::Compact;
//!
//! let mut events = Events::<Compact<0, 4>>::new();
//! assert_eq!(events.take(), None);
//! events.add(Event(7))?;
//!
//! let first = events.take().unwrap();
//! assert_eq!(first.event(), Event(7));
//! events.give_back(first)?;
//!
//! // The event has a new borrower, whom the old loan cannot take it from.
//! let second = events.take().unwrap();
//! assert!(events.give_back(first).is_err() && events.is_lent(second));
//!
//! // At the end, destroy each event that this gives.
//! assert_eq!([events.take_any(), events.take_any()], [Some(Event(7)), None]);
//! # Ok::<(), outboard_core::Error>(())
//! ```

use crate::driver::Event;
use crate::lists::{Full, Head, Id, List, Storage};
use crate::{Error, Result};
use core::num::NonZeroU32;

pub use crate::queues::Lease;

/// An event that is lent. It has a serial number, so the pool can tell it from an earlier or later
/// loan of the same event.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Loan {
    event: Event,
    record: Id,
    serial: NonZeroU32,
}

impl Loan {
    /// The driver's event.
    #[inline]
    pub const fn event(self) -> Event {
        self.event
    }

    /// The loan as plain numbers, as for a C interface. The first is the driver's event.
    pub const fn to_bits(self) -> [u64; 2] {
        [self.event.0, (self.record.0 as u64) << 32 | self.serial.get() as u64]
    }

    /// The loan that [`Loan::to_bits`] gave these numbers for. Other numbers do no harm: a pool
    /// refuses a loan unless it is exactly one that is current.
    pub const fn from_bits([event, rest]: [u64; 2]) -> Option<Self> {
        match NonZeroU32::new(rest as u32) {
            Some(serial) => {
                Some(Self { event: Event(event), record: Id((rest >> 32) as u32), serial })
            }
            None => None,
        }
    }
}

struct Record {
    event: Event,
    /// The serial number of its loan, if it is lent.
    serial: Option<NonZeroU32>,
    next_idle: Head,
}

/// A pool of events, all timed or all untimed. In fixed storage it has room for `FEW`.
pub struct Events<S: Storage> {
    /// The list of idle events. The one that came back last is first.
    idle: Head,
    lent: u32,
    last_serial: u32,
    records: S::Few<Record>,
}

impl<S: Storage> Default for Events<S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<S: Storage> Events<S> {
    /// No events. In fixed storage it is all zeros.
    pub const fn new() -> Self {
        Self { idle: Head::NONE, lent: 0, last_serial: 0, records: List::EMPTY }
    }

    /// How many events there are, and how many of them are lent.
    pub fn counts(&self) -> (usize, usize) {
        (self.records.len(), self.lent as usize)
    }

    /// Adds a new event, which is idle. After a refusal it is still the caller's.
    pub fn add(&mut self, event: Event) -> core::result::Result<(), Full> {
        let id = u32::try_from(self.records.len()).ok().map(Id).filter(|&id| id != Id::NONE);
        let id = id.ok_or(Full)?;
        self.records.push(Record { event, serial: None, next_idle: self.idle })?;
        self.idle.set(id);
        Ok(())
    }

    /// Lends an idle event.
    #[inline]
    pub fn take(&mut self) -> Option<Loan> {
        let id = self.idle.get();
        let record = self.records.get_mut(id.0 as usize)?;
        let serial = NonZeroU32::new(self.last_serial.wrapping_add(1)).unwrap_or(NonZeroU32::MIN);
        (self.idle, self.lent, self.last_serial) = (record.next_idle, self.lent + 1, serial.get());
        record.serial = Some(serial);
        Some(Loan { event: record.event, record: id, serial })
    }

    /// Whether the loan is current: its event has been neither given back nor taken out since.
    #[inline]
    pub fn is_lent(&self, loan: Loan) -> bool {
        let record = self.records.get(loan.record.0 as usize);
        record.is_some_and(|it| it.serial == Some(loan.serial) && it.event == loan.event)
    }

    /// The current loan of an event, for a caller that has kept only the event. It searches the
    /// whole pool.
    pub fn loan_of(&self, event: Event) -> Option<Loan> {
        self.records.iter().enumerate().find_map(|(index, record)| {
            let serial = record.serial.filter(|_| record.event == event)?;
            Some(Loan { event, record: Id(index as u32), serial })
        })
    }

    /// Ends a loan. One that is not current is refused with [`Error::Stale`].
    #[inline]
    pub fn give_back(&mut self, loan: Loan) -> Result<()> {
        let is_lent = self.is_lent(loan);
        let record = self.records.get_mut(loan.record.0 as usize).filter(|_| is_lent);
        let record = record.ok_or(Error::Stale)?;
        (record.serial, record.next_idle) = (None, self.idle);
        self.idle.set(loan.record);
        self.lent -= 1;
        Ok(())
    }

    /// Ends the current loan of an event, if it has one.
    pub(crate) fn give_back_event(&mut self, event: Event) {
        if let Some(loan) = self.loan_of(event) {
            let _ = self.give_back(loan);
        }
    }

    /// For teardown: removes any one event, even a lent one, for the caller to destroy. Call it
    /// until it returns `None`, and take no event meanwhile.
    pub fn take_any(&mut self) -> Option<Event> {
        self.idle = Head::NONE;
        let record = self.records.pop()?;
        self.lent -= u32::from(record.serial.is_some());
        Some(record.event)
    }
}

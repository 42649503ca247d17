//! The pool of the driver's events.

use crate::device::{OutboardDevice, on};
use crate::status::*;
use outboard_core::Error;
use outboard_core::driver::Event;
use outboard_core::events::Loan;
use outboard_core::executor::{Executor, Shell};
use outboard_core::internal::prelude::*;

/// An event with a handle, which does not come to name a later loan of the event. It may be copied.
#[repr(C)]
pub struct OutboardLoan {
    /// The driver's handle.
    pub event: u64,
    handle: u64,
}

/// Takes one of the driver's events from the pool.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_take_event(
    device: Option<&OutboardDevice>,
    event: Option<&mut u64>,
) -> OutboardStatus {
    on(device, |executor| {
        let event = event.ok_or(BAD_ARGUMENT)?;
        *event = executor.take_event(false)?.0;
        Ok(())
    })
}

/// Returns an event that `outboard_take_event` gave. One that is not lent is `OUTBOARD_STALE`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_give_event(
    device: Option<&OutboardDevice>,
    event: u64,
) -> OutboardStatus {
    status_of(|| {
        let device = device.ok_or(BAD_ARGUMENT)?;
        let loan = device.ledger().events(false).loan_of(Event(event));
        Ok(Executor::new(device).return_event(false, loan.ok_or(Error::Stale)?)?)
    })
}

/// Like `outboard_take_event`, but also gives a handle.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_borrow_event(
    device: Option<&OutboardDevice>,
    loan: Option<&mut OutboardLoan>,
) -> OutboardStatus {
    on(device, |executor| {
        let loan = loan.ok_or(BAD_ARGUMENT)?;
        [loan.event, loan.handle] = executor.borrow_event(false)?.to_bits();
        Ok(())
    })
}

/// Ends a loan. One that has ended is `OUTBOARD_STALE`, even if its event has a new borrower.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_return_event(
    device: Option<&OutboardDevice>,
    loan: Option<&OutboardLoan>,
) -> OutboardStatus {
    on(device, |executor| {
        let loan = loan.and_then(|loan| Loan::from_bits([loan.event, loan.handle]));
        Ok(executor.return_event(false, loan.ok_or(BAD_ARGUMENT)?)?)
    })
}

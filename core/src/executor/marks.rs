//! Marks: events recorded on a queue, which any thread can poll, wait for or time, and which other
//! queues can wait for.

use super::timeouts::Deadline;
use super::{Executor, Shell};
use crate::driver::{Event, Queue};
use crate::events::Loan;
use crate::observe::Happening;
use crate::queues::{Lease, Ticket};
use crate::steps::Step;
use crate::{Error, Result};

/// A pooled event, recorded behind a queue's work. It may outlive the lease. Like a lease, it is
/// given only to the executor that made it, and not after a shutdown.
#[derive(Debug)]
#[must_use = "a mark that is not released keeps its event until the device is reset"]
pub struct Mark {
    loan: Loan,
    queue: Queue,
    ticket: Ticket,
    timed: bool,
}

impl Mark {
    /// The driver's event.
    pub fn event(&self) -> Event {
        self.loan.event()
    }
}

impl<H: Shell> Executor<'_, H> {
    /// Marks the end of the work given to the queue so far.
    pub fn mark(&self, lease: &mut Lease, timed: bool) -> Result<Mark> {
        self.land(lease)?;
        let loan = self.borrow_event(timed)?;
        let event = loan.event();
        // SAFETY: the queue is leased, and the event is lent to us.
        self.submit(lease, |queue| unsafe { self.driver().record(queue, event) })
            .inspect_err(|_| _ = self.return_event(timed, loan))?;
        self.notify(|| Happening::Step(Step::Marked { queue: lease.queue(), event }));
        Ok(Mark { loan, queue: lease.queue(), ticket: lease.ticket(), timed })
    }

    /// Returns a mark's event to the pool. The mark need not have passed, and queues that were told
    /// to [follow](Executor::follow) it still wait for it.
    pub fn release_mark(&self, mark: Mark) {
        let _ = self.return_event(mark.timed, mark.loan);
    }

    /// Whether the mark is current, as [`Executor::holds`] says of a lease.
    pub fn holds_mark(&self, mark: &Mark) -> bool {
        self.with(|ledger| ledger.events(mark.timed).is_lent(mark.loan))
    }

    /// Makes the queue's later work wait for the event as it is now recorded, like
    /// `cuStreamWaitEvent`.
    ///
    /// # Safety
    ///
    /// The driver accepts `event` as one of its own, as it does for any [`Mark`] of this device.
    pub unsafe fn follow(&self, lease: &mut Lease, event: Event) -> Result<()> {
        // SAFETY: the caller's promise.
        self.submit(lease, |queue| unsafe { self.driver().follow(queue, event) })
    }

    /// Starts the work before the mark, and returns whether it has completed.
    pub fn poll_mark(&self, mark: &Mark) -> Result<bool> {
        self.shell.progress();
        // SAFETY: the mark holds the event.
        let passed = self.checked(unsafe { self.driver().query_event(mark.event()) });
        let stopped = self.stop_if_lost();
        let passed = passed.and_then(|passed| stopped.map(|()| passed))?;
        if passed { self.note_reached(mark).map(|()| true) } else { Ok(false) }
    }

    /// Waits until the work before the mark has completed.
    pub fn wait_mark(&self, mark: &Mark) -> Result<()> {
        self.wait_mark_until(mark, self.deadline())
    }

    /// Like [`Executor::wait_mark`], with this timeout in place of [`Tuning::timeout_ms`].
    ///
    /// [`Tuning::timeout_ms`]: super::Tuning::timeout_ms
    pub fn wait_mark_timeout(&self, mark: &Mark, timeout_ms: u32) -> Result<()> {
        self.wait_mark_until(mark, Some(self.deadline_in(timeout_ms)?))
    }

    #[inline]
    fn wait_mark_until(&self, mark: &Mark, deadline: Option<Deadline>) -> Result<()> {
        self.notify(|| Happening::Step(Step::Waiting { queue: mark.queue }));
        while deadline.is_none() && self.shell.progress() {
            if self.poll_mark(mark)? {
                return Ok(());
            }
        }
        // SAFETY: the mark holds the event.
        unsafe { self.wait_event(mark.event(), deadline) }?;
        self.note_reached(mark)
    }

    fn note_reached(&self, mark: &Mark) -> Result<()> {
        self.notify(|| Happening::Step(Step::Reached { event: mark.event() }));
        self.note_passed(mark)
    }

    /// Waits for a queue's work without holding its lease, so that another thread can submit more
    /// meanwhile. If a ticket is given, the deferred frees up to that ticket are completed too.
    ///
    /// # Safety
    ///
    /// The queue and the ticket are from one lease of this device, which lasts until this returns.
    pub(crate) unsafe fn wait_beside(&self, queue: Queue, ticket: Option<Ticket>) -> Result<()> {
        // Even a failed wait leaves the queue idle.
        self.wait_watched(queue, self.deadline())
            .and(ticket.map_or(Ok(()), |it| self.release_deferred(it, None)))
    }

    /// A passed mark is a completion point like a wait: it releases the frees deferred before it.
    fn note_passed(&self, mark: &Mark) -> Result<()> {
        let surplus = self.with(|ledger| {
            ledger.events(mark.timed).is_lent(mark.loan).then(|| {
                ledger.pass(mark.ticket);
                ledger.heap.may_have_surplus()
            })
        });
        if surplus.ok_or(Error::Stale)? { self.release_surplus() } else { Ok(()) }
    }

    /// Waits for two timed marks, and returns the nanoseconds between them: 0 if `end` came first.
    pub fn elapsed(&self, start: &Mark, end: &Mark) -> Result<u64> {
        if !(start.timed && end.timed) {
            return Err(Error::Unsupported("timing an event that was recorded without a time"));
        }
        self.wait_mark(start)?;
        self.wait_mark(end)?;
        // SAFETY: the marks hold the events, which are timed and have completed.
        self.checked(unsafe { self.driver().elapsed(start.event(), end.event()) })
    }
}

//! Leasing queues from their pool, and waiting for a queue's work.

use super::timeouts::Deadline;
use super::{Executor, Ledger, Shell};
use crate::deferred::HAS_DEFERRED;
use crate::driver::{DriverResult, Event, Queue};
use crate::lists::Storage;
use crate::observe::Happening;
use crate::queues::{Lease, QueueResources, Ticket};
use crate::steps::Step;
use crate::{Error, Result};

impl<S: Storage> Ledger<S> {
    /// Notes that a queue has passed the ticket, and frees what was waiting for that.
    #[inline]
    pub(super) fn pass(&mut self, ticket: Ticket) {
        self.queues.advance(ticket);
        self.deferred.pass_queue(&mut self.heap, ticket);
    }

    /// Ends a current lease whose work has completed, and returns whether blocks may have to be
    /// released.
    #[inline]
    pub(super) fn end_lease(&mut self, lease: Lease) -> bool {
        self.pass(lease.last_ticket());
        if let Some(QueueResources { staging, events, scratch }) = self.queues.give_back(lease) {
            self.staging_buffers -= u32::from(staging.is_some());
            for &allocation in [staging, scratch.map(|scratch| scratch.0)].iter().flatten() {
                let _ = self.heap.free(allocation);
            }
            for &event in events.iter().flatten() {
                self.events[0].give_back_event(event);
            }
        }
        self.heap.may_have_surplus()
    }
}

impl<H: Shell> Executor<'_, H> {
    /// Leases a queue, making one if none is idle.
    #[inline]
    pub fn lease(&self) -> Result<Lease> {
        let idle = self.ready()?.queues.lease();
        idle.map_or_else(|| self.new_queue(), Ok)
    }

    #[cold]
    pub(super) fn new_queue(&self) -> Result<Lease> {
        let queue = self.checked(self.driver().create_queue())?;
        self.with(|ledger| ledger.queues.add(queue, false)).map_err(|full| {
            // SAFETY: it was just made, and has had no work.
            let _ = unsafe { self.driver().destroy_queue(queue) };
            full.into()
        })
    }

    /// Leases someone else's queue, which is never pooled or destroyed.
    ///
    /// # Safety
    ///
    /// The driver accepts `queue` as one of its own until the lease is released.
    pub unsafe fn adopt(&self, queue: Queue) -> Result<Lease> {
        let mut lease = self.ready()?.queues.add(queue, true)?;
        lease.busy = true;
        Ok(lease)
    }

    /// Waits for the queue's work and ends the lease, which it does even if the work failed.
    #[inline]
    pub fn release(&self, mut lease: Lease) -> Result<()> {
        self.unwatch(&mut lease);
        let waited = self.drain(&mut lease);
        match self.with(|ledger| ledger.queues.holds(&lease).then(|| ledger.end_lease(lease))) {
            Some(surplus) => waited.and(if surplus { self.release_surplus() } else { Ok(()) }),
            None => Err(Error::Stale),
        }
    }

    /// Whether the lease is current. It is not after a [reset](Executor::reset), or if it is a
    /// bitwise copy of one that has been released, as C can make. Such a lease frees nothing, but
    /// it names a queue that may be gone, so ask this before any other use of it.
    pub fn holds(&self, lease: &Lease) -> bool {
        self.with(|ledger| ledger.queues.holds(lease))
    }

    /// Stops fences from waiting for this queue. The lease's next wait then also waits until the
    /// threads that are already waiting for the queue have left.
    #[inline]
    pub(super) fn unwatch(&self, lease: &mut Lease) {
        if HAS_DEFERRED && lease.is_watched {
            self.with(|ledger| ledger.queues.watch(lease, false));
            (lease.has_deferred, lease.busy) = (true, true);
        }
    }

    /// Runs `work` on a leased queue and waits for it, whatever it returns.
    #[inline]
    pub fn with_queue<T>(&self, work: impl FnOnce(&mut Lease) -> Result<T>) -> Result<T> {
        let mut lease = self.lease()?;
        let worked = work(&mut lease);
        let released = self.release(lease);
        worked.and_then(|value| released.map(|()| value))
    }

    /// Submits one piece of work through `call`, and waits for it if the executor is synchronous.
    #[inline]
    pub(super) fn submit(
        &self,
        lease: &mut Lease,
        call: impl FnOnce(Queue) -> DriverResult<()>,
    ) -> Result<()> {
        lease.busy = true;
        self.checked(call(lease.queue()))?;
        if !self.shell.tuning().synchronous {
            return Ok(());
        }
        let starts = core::mem::take(&mut lease.starts_next);
        let started = if starts { self.poll(lease) } else { Ok(false) };
        started.and(self.wait(lease))
    }

    /// Waits, unless the executor has given the queue nothing since the last wait.
    #[inline]
    pub(crate) fn drain(&self, lease: &mut Lease) -> Result<()> {
        if lease.busy { self.wait(lease) } else { Ok(()) }
    }

    /// Waits until the queue's work has completed, and returns how that went.
    pub fn wait(&self, lease: &mut Lease) -> Result<()> {
        self.wait_until(lease, self.deadline())
    }

    /// Like [`Executor::wait`], with this timeout in place of [`Tuning::timeout_ms`].
    ///
    /// [`Tuning::timeout_ms`]: super::Tuning::timeout_ms
    pub fn wait_timeout(&self, lease: &mut Lease, timeout_ms: u32) -> Result<()> {
        self.wait_until(lease, Some(self.deadline_in(timeout_ms)?))
    }

    #[inline]
    fn wait_until(&self, lease: &mut Lease, deadline: Option<Deadline>) -> Result<()> {
        let waited = self.wait_watched(lease.queue(), deadline);
        // Even a failed wait leaves the queue idle.
        waited.and(self.completed(lease))
    }

    #[inline]
    pub(super) fn wait_watched(&self, queue: Queue, deadline: Option<Deadline>) -> Result<()> {
        self.notify(|| Happening::Step(Step::Waiting { queue }));
        let waited = self.wait_queue_until(queue, deadline);
        self.notify(|| Happening::Completed { queue, failure: waited.as_ref().err() });
        waited
    }

    /// Lets an observer wait for a queue that it was notified about. `flush` says that the queue's
    /// owner would have flushed it first. A failure is returned here, and the owner may not receive
    /// it again.
    ///
    /// # Safety
    ///
    /// The queue stays leased meanwhile.
    pub(crate) unsafe fn settle(&self, queue: Queue, flush: bool) -> Result<()> {
        // SAFETY: the caller's promise.
        let flushed = if flush { unsafe { self.driver().flush(queue) } } else { Ok(()) };
        self.checked(flushed).and(self.wait_queue(queue))
    }

    pub(super) fn wait_queue(&self, queue: Queue) -> Result<()> {
        self.wait_queue_until(queue, self.deadline())
    }

    #[inline]
    fn wait_queue_until(&self, queue: Queue, deadline: Option<Deadline>) -> Result<()> {
        match deadline {
            // SAFETY: as in `block_on_queue`.
            Some(it) => self.poll_until(it, true, &|| unsafe { self.driver().query(queue) }),
            None => self.block_on_queue(queue),
        }
    }

    fn block_on_queue(&self, queue: Queue) -> Result<()> {
        let mut polled = Ok(false);
        while matches!(polled, Ok(false)) && self.shell.progress() {
            // SAFETY: pooled queues are destroyed only by a shutdown, which nobody runs beside us.
            polled = unsafe { self.driver().query(queue) };
        }
        if matches!(polled, Ok(true)) {
            return Ok(());
        }
        // SAFETY: as above. After a failed query this drains the queue.
        let waited = unsafe { self.driver().wait(queue) };
        self.checked(polled.and(waited))
    }

    /// Starts the queue's work, and returns whether it has completed.
    pub fn poll(&self, lease: &mut Lease) -> Result<bool> {
        self.shell.progress();
        // SAFETY: the queue is leased.
        let done = self.checked(unsafe { self.driver().query(lease.queue()) });
        let done = self.stop_if_lost().map_or_else(|lost| done.and(Err(lost)), |()| done);
        self.notify(|| match done {
            Ok(false) => Happening::Step(Step::Pending { queue: lease.queue() }),
            _ => Happening::Completed { queue: lease.queue(), failure: done.as_ref().err() },
        });
        let done = done?;
        if done {
            self.completed(lease)?;
        }
        Ok(done)
    }

    #[inline]
    fn completed(&self, lease: &mut Lease) -> Result<()> {
        lease.busy = false;
        let landed = if lease.landing.is_empty() { Ok(()) } else { self.take_from_dma(lease) };
        if !HAS_DEFERRED || !core::mem::take(&mut lease.has_deferred) && !lease.is_watched {
            return landed;
        }
        landed.and(self.release_deferred(lease.last_ticket(), Some(lease)))
    }

    /// Passes the ticket, which completes the frees that waited for it. Returns any failure that
    /// the driver reported to another thread that waited for this queue. The ticket's `lease`, if
    /// it is given, must be current.
    pub(super) fn release_deferred(&self, ticket: Ticket, lease: Option<&Lease>) -> Result<()> {
        let mut attempt = 0u32;
        loop {
            let mut ledger = self.shell.ledger();
            if lease.is_some_and(|lease| !ledger.queues.holds(lease)) {
                return Err(Error::Stale);
            }
            ledger.pass(ticket);
            let (report, surplus) =
                (ledger.queues.take_report(ticket), ledger.heap.may_have_surplus());
            drop(ledger);
            if let Some(report) = report {
                let released = if surplus { self.release_surplus() } else { Ok(()) };
                return report.map_err(Error::Driver).and(released);
            }
            self.shell.relax(attempt);
            attempt = attempt.saturating_add(1);
        }
    }

    /// Waits until another construct's ticket has passed. If that construct recorded an event at
    /// the ticket, this polls the event, and so waits neither for the other thread nor for its
    /// later work.
    #[cold]
    pub(super) fn await_ticket(&self, ticket: Ticket) -> Result<()> {
        let deadline = self.deadline();
        for attempt in 0..=u32::MAX {
            let is_late = deadline.is_some_and(|it| self.time_left(it) == 0);
            let mut ledger = self.ready()?;
            ledger.contended = true;
            if ledger.queues.passed(ticket) {
                break;
            }
            let marker = ledger.queues.marker(ticket);
            drop(ledger);
            // Poll, because the event is recorded again for later work, and a blocking wait could
            // end up waiting for that.
            // SAFETY: a queue's events are destroyed only by a shutdown.
            let query = |event| unsafe { self.driver().query_event(event) };
            if self.checked(marker.map_or(Ok(false), query))? {
                self.stop_if_lost()?;
                self.with(|ledger| ledger.queues.advance(ticket));
                break;
            }
            if is_late {
                return Err(self.time_out());
            }
            self.shell.progress();
            self.shell.relax(attempt);
        }
        Ok(())
    }

    /// One of the two events in the queue resources, which is taken from the pool on first use.
    pub(super) fn own_event(&self, lease: &mut Lease, which: bool) -> Result<Event> {
        let place = &mut lease.resources.events[usize::from(which)];
        place.map_or_else(|| Ok(*place.insert(self.take_event(false)?)), Ok)
    }

    /// Records one of the two events in the queue resources behind the queue's work so far.
    pub(super) fn record(&self, lease: &mut Lease, which: bool) -> Result<Event> {
        self.land(lease)?;
        let event = self.own_event(lease, which)?;
        // SAFETY: the queue is leased, and the event is in its resources.
        self.submit(lease, |queue| unsafe { self.driver().record(queue, event) })?;
        Ok(event)
    }
}

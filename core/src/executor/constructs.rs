//! Runs OpenMP's `target` constructs.
//!
//! Each is planned in the mapping table under the lock. Its copies and kernel are then submitted
//! without the lock. Once they have completed, it is retired under the lock again.

use super::{Executor, Hooks, Ledger, PinMapped, Shell, ends};
use crate::driver::{Capabilities, Direction, Launch};
use crate::mapping::{Item, MapFlags, Outcome, Plan, Release, Stop, Table};
use crate::observe::{Happening, Observer};
use crate::queues::{Lease, Ticket};
use crate::ranges::Span;
use crate::steps::{Attempt, Step};
use crate::transfer::Strided;
use crate::{Error, Result};

/// Rows that must be looked up one by one are copied this many at a time, so that their plan takes
/// bounded memory.
const ROWS_AT_ONCE: usize = 4096;

/// A region whose data has been entered. End it with [`Executor::end_region`] or
/// [`Executor::abandon_region`].
#[must_use = "a region that is not ended keeps its queue and mappings until the device is reset"]
pub struct Region {
    pub(super) lease: Lease,
    pub(super) entered: Ticket,
    /// The predicted downloads are queued behind the kernel.
    pub(super) fetched: bool,
}

impl Region {
    /// The queue that it runs on. After [`Executor::run_region`] it takes no more work.
    pub fn lease(&mut self) -> &mut Lease {
        &mut self.lease
    }
}

impl<H: Shell> Executor<'_, H> {
    /// Runs `plan` under the lock. If another construct is in its way, waits for that and tries
    /// again.
    #[inline]
    fn planned<T>(
        &self,
        mut plan: impl FnMut(&mut Ledger<H::Storage>) -> core::result::Result<T, Stop>,
    ) -> Result<T> {
        loop {
            match self.with(&mut plan) {
                Ok(value) => return Ok(value),
                Err(Stop::Busy(ticket)) => self.await_ticket(ticket)?,
                Err(Stop::Failed(error)) => return Err(error),
            }
        }
    }

    /// The queue of the work that the plan follows, or else an idle one.
    #[inline]
    fn lease_for(&self, _plan: &mut Plan<H::Storage>) -> Result<Lease> {
        #[cfg(feature = "alloc")]
        if let Some(lease) = _plan.unwaited.as_mut().and_then(|it| it.lease.take()) {
            return Ok(lease);
        }
        self.lease()
    }

    /// Queues the plan's uploads.
    #[inline]
    unsafe fn upload_for(&self, lease: &mut Lease, plan: &mut Plan<H::Storage>) -> Result<()> {
        #[cfg(feature = "alloc")]
        if plan.unwaited.is_some() {
            // SAFETY: the caller's promise.
            return unsafe { self.upload_behind(lease, plan) };
        }
        // SAFETY: the caller's promise.
        unsafe { self.upload(lease, &plan.uploads) }
    }

    /// Ends a construct and its lease. `close` runs under the lock once no work is in flight.
    /// `exposes` says that the program can have learnt the address of the construct's memory.
    #[inline]
    pub(super) fn conclude(
        &self,
        mut lease: Lease,
        plan: &mut Plan<H::Storage>,
        outcome: Result<()>,
        exposes: bool,
        close: impl FnOnce(
            &mut Table<H::Storage>,
            &mut Plan<H::Storage>,
            &mut Release<'_, H::Storage>,
            bool,
        ),
    ) -> Result<()> {
        #[cfg(feature = "alloc")]
        let defers = plan.can_defer() && lease.busy && outcome.is_ok();
        #[cfg(not(feature = "alloc"))]
        let defers = false;
        self.unwatch(&mut lease);
        let mut outcome = if defers { outcome } else { outcome.and(self.drain(&mut lease)) };
        if let Some(observer) = self.shell.observer().filter(|_| outcome.is_ok()) {
            outcome = self.notify_dropping(observer, plan, exposes);
        }
        let is_due = self.with(|ledger| {
            // After a reset, the plan's records belong to other constructs.
            ledger.queues.holds(&lease).then_some(()).ok_or(Error::Stale)?;
            let Ledger { table, heap, deferred, .. } = ledger;
            let mut release = Release { heap, deferred, exposes, is_due: false };
            #[cfg(feature = "alloc")]
            if plan.unwaited.is_some() {
                table.account_for_unwaited(plan, &mut release, defers);
            }
            close(table, plan, &mut release, outcome.is_ok());
            #[cfg(feature = "alloc")]
            if let Some(unwaited) = plan.unwaited.as_mut().filter(|_| defers) {
                // Every later construct runs behind this one, so for them its uploads have arrived.
                ledger.queues.advance(lease.last_ticket());
                unwaited.lease = Some(lease);
                return Ok(release.is_due);
            }
            Ok::<_, Error>(release.is_due | ledger.end_lease(lease))
        })?;
        if let Err(error @ (Error::Extends { item, .. } | Error::NotPresent { item, .. })) = outcome
        {
            self.refuse(
                Attempt::Map { label: plan.items().get(item).map_or(0, Item::label) },
                error,
            );
        }
        let unpinned = self.departed(plan);
        outcome.and(unpinned).and(if is_due { self.process_mapping_frees() } else { Ok(()) })
    }

    /// Notifies the observer that entries are about to be freed. The checker then reads their
    /// memory, so other libraries' work on it must have completed first.
    #[cold]
    fn notify_dropping(
        &self,
        observer: &dyn Observer,
        plan: &Plan<H::Storage>,
        exposes: bool,
    ) -> Result<()> {
        if !plan.leaving.is_empty() && (exposes || self.with(|it| it.table.drops_exposed(plan))) {
            self.finish_for_checker()?;
        }
        for gone in plan.leaving.iter() {
            observer.observe(&Happening::Step(Step::Dropping { device: gone.device }));
        }
        Ok(())
    }

    /// [`Executor::process_frees`], after making room on the list for any extents that found it full.
    #[cold]
    fn process_mapping_frees(&self) -> Result<()> {
        while self.with(|ledger| ledger.table.has_stranded()) {
            self.finish_fenced()?;
            if !self.with(|it| it.table.free_stranded(&mut it.heap, &mut it.deferred)) {
                break;
            }
        }
        self.process_frees(super::deferred::WatchedQueues::Unknown)
    }

    fn departed(&self, plan: &Plan<H::Storage>) -> Result<()> {
        let mut outcome = Ok(());
        for gone in plan.leaving.iter() {
            self.notify(|| Happening::Unmapped {
                host: gone.host,
                device: gone.device,
                label: gone.label,
            });
            if gone.pinned {
                // SAFETY: the construct's work is over.
                outcome = outcome.and(unsafe { self.unpin(gone.host.start()) });
            }
        }
        outcome
    }

    #[inline]
    fn notify_copies(&self, plan: &Plan<H::Storage>, direction: impl Fn(&Item) -> Direction) {
        let Some(observer) = self.shell.observer() else { return };
        for item in plan.items().iter().filter(|item| item.copied) {
            let (host, device) = (item.mapped.start(), item.device_address(item.mapped.start()));
            let direction = direction(item);
            let (to, from) = ends(direction, host, device);
            observer.observe(&Happening::Copied {
                direction,
                to,
                from,
                len: item.mapped.len(),
                label: item.label,
            });
        }
    }

    #[inline]
    fn notify_absent(&self, plan: &Plan<H::Storage>) {
        let Some(observer) = self.shell.observer() else { return };
        let absent = plan.items().iter().filter(|item| item.outcome == Outcome::Absent);
        absent.for_each(|item| notify_bypassed(observer, item));
    }

    #[inline]
    fn notify_entered(&self, plan: &Plan<H::Storage>) {
        let Some(observer) = self.shell.observer() else { return };
        for fresh in plan.fresh.iter().filter(|fresh| fresh.is_mapping()) {
            let (host, device, label) = (fresh.host, fresh.device, fresh.label);
            observer.observe(&Happening::Mapped { host, device, label });
        }
        let items = if self.shell.hooks().wants_each_item() { plan.items() } else { &[] };
        for item in items {
            let (host, label) = (item.host, item.label);
            if !item.is_data() {
                let device = item.device_address(host.start());
                observer.observe(&Happening::Step(Step::Private { host, device, label }));
                continue;
            }
            match item.outcome {
                Outcome::Present => observer.observe(&Happening::Step(Step::Found {
                    host,
                    device: item.device_address(host.start()),
                    label,
                })),
                Outcome::Absent => observer
                    .observe(&Happening::Step(Step::Unmatched { host: host.start(), label })),
                Outcome::New => {}
            }
            if item.outcome == Outcome::Present && !item.copied {
                notify_bypassed(observer, item);
            }
        }
        for host in plan.aliased() {
            observer.observe(&Happening::Step(Step::Aliased { host, handed_out: false }));
        }
        self.notify_copies(plan, |_| Direction::ToDevice);
    }

    /// Maps the plan's items and queues their uploads. After a failure the table is as it was. Also
    /// returns whether any construct on this device has ever had to wait for another.
    #[inline]
    unsafe fn begin(&self, plan: &mut Plan<H::Storage>, region: bool) -> Result<(Region, bool)> {
        let mut lease = self.lease_for(plan)?;
        let entered = lease.ticket();
        let mut reserved = false;
        // SAFETY: the caller's promise.
        match unsafe { self.map_items(&mut lease, plan, entered, region, &mut reserved) } {
            Ok(contended) => Ok((Region { lease, entered, fetched: false }, contended)),
            Err(error) => {
                let undo = |table: &mut Table<_>, plan: &mut _, release: &mut Release<'_, _>, _| {
                    if reserved {
                        table.abandon(plan, release);
                    }
                };
                self.conclude(lease, plan, Err(error), false, undo).and(Err(error))
            }
        }
    }

    /// The steps of `begin` that can fail. Sets `reserved` once there is something to undo.
    #[inline]
    unsafe fn map_items(
        &self,
        lease: &mut Lease,
        plan: &mut Plan<H::Storage>,
        ticket: Ticket,
        region: bool,
        reserved: &mut bool,
    ) -> Result<bool> {
        let place = |Ledger { table, heap, .. }: &mut Ledger<_>, plan: &mut Plan<_>, given| {
            let wanted = table.place(plan, heap, given)?;
            if wanted.is_none() {
                table.commit(plan, region)?;
            }
            Ok::<_, crate::lists::Full>(wanted)
        };
        let (mut wanted, contended, unified) = self.planned(|ledger| {
            ledger.table.reserve(plan, ticket, &ledger.queues, region)?;
            *reserved = true;
            Ok((place(ledger, plan, None)?, ledger.contended, ledger.table.uses_host_memory()))
        })?;
        while let Some(request) = wanted {
            let allocation = self.allocate(&request)?;
            wanted = self.with(|ledger| place(ledger, plan, Some(allocation)))?;
        }
        self.notify_entered(plan);
        if self.shell.tuning().pin_mapped != PinMapped::Never {
            // SAFETY: mapped memory stays valid until it is unmapped, which unpins it.
            unsafe { self.pin_fresh(plan) }?;
        }
        if unified {
            // With unified memory, these items are used in place and not uploaded. Prefetch those
            // that are in managed memory.
            for item in plan.items().iter().filter(|item| {
                item.is_data() && item.outcome == Outcome::Absent && item.has(MapFlags::TO)
            }) {
                self.prefetch(lease, Direction::ToDevice, item.host.start(), item.host.len())?;
            }
        }
        // SAFETY: the caller vouches for the host memory, and the plan holds the device's.
        unsafe { self.upload_for(lease, plan) }.map(|()| contended)
    }

    unsafe fn pin_fresh(&self, plan: &Plan<H::Storage>) -> Result<()> {
        for fresh in plan.fresh.iter().filter(|fresh| fresh.is_mapping()) {
            // SAFETY: the caller's promise.
            match unsafe { self.pin(fresh.host) } {
                Ok(_) => self.with(|ledger| ledger.table.note_pinned(fresh.entry)),
                Err(error) if self.shell.tuning().pin_mapped == PinMapped::Always => {
                    return Err(error);
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    /// `target enter data`: maps the items and waits for their uploads.
    ///
    /// # Safety
    ///
    /// Each item names host memory that is valid for the copies that its flags ask for.
    pub unsafe fn enter(&self, plan: &mut Plan<H::Storage>) -> Result<()> {
        // SAFETY: the caller's promise.
        let (region, _) = unsafe { self.begin(plan, false) }?;
        self.conclude(region.lease, plan, Ok(()), true, |table, plan, release, arrived| {
            match arrived {
                true => table.retire(plan, release),
                false => table.abandon(plan, release),
            }
        })
    }

    /// `target exit data`: unmaps the items and waits for their downloads.
    ///
    /// # Safety
    ///
    /// As for [`Executor::enter`].
    pub unsafe fn exit(&self, plan: &mut Plan<H::Storage>) -> Result<()> {
        let mut lease = self.lease_for(plan)?;
        let ticket = lease.ticket();
        let outcome = self
            .planned(|ledger| ledger.table.exit(plan, ticket, &ledger.queues, false))
            .and_then(|_| {
                self.notify_absent(plan);
                self.notify_copies(plan, |_| Direction::ToHost);
                // SAFETY: the caller vouches for the host memory, and the plan holds the device's.
                unsafe { self.download(&mut lease, &plan.downloads) }
            });
        self.conclude(lease, plan, outcome, true, retire)
    }

    /// `target update`: copies the mapped items, `TO` or else `FROM`, and waits.
    ///
    /// # Safety
    ///
    /// As for [`Executor::enter`].
    pub unsafe fn update(&self, plan: &mut Plan<H::Storage>) -> Result<()> {
        let mut lease = self.lease_for(plan)?;
        let ticket = lease.ticket();
        let outcome = self
            .planned(|ledger| ledger.table.update(plan, ticket, &ledger.queues))
            .and_then(|()| {
                self.notify_absent(plan);
                self.notify_copies(plan, |item| {
                    if item.has(MapFlags::TO) { Direction::ToDevice } else { Direction::ToHost }
                });
                // SAFETY: the caller vouches for the host memory, and the plan holds the device's.
                unsafe { self.upload_for(&mut lease, plan) }?;
                // SAFETY: as above.
                unsafe { self.download(&mut lease, &plan.downloads) }
            });
        self.conclude(lease, plan, outcome, true, retire)
    }

    /// `target update` of the rows of `shape`, which is the same on both sides and starts at
    /// `host`. The plan's items are replaced.
    ///
    /// # Safety
    ///
    /// As for [`Executor::enter`].
    pub unsafe fn update_strided(
        &self,
        plan: &mut Plan<H::Storage>,
        host: u64,
        shape: &Strided,
        flags: MapFlags,
        label: usize,
    ) -> Result<()> {
        let extent = shape.extents().0;
        let whole = Span::new(host, extent).ok_or(Error::BadSize(extent))?;
        plan.clear();
        plan.push(Item::data(host, whole, MapFlags::empty()))?;
        let mut lease = self.lease()?;
        let ticket = lease.ticket();
        let mut is_skipped = false;
        let plain = self.planned(|Ledger { table, queues, .. }| {
            table.update(plan, ticket, queues)?;
            is_skipped = !table.overlaps(whole)
                && (table.uses_host_memory() || !flags.contains(MapFlags::PRESENT));
            Ok(table.attachment_in(whole).is_none())
        });
        let found = plan.items().first().filter(|item| {
            plain == Ok(true) && item.outcome == Outcome::Present && !shape.is_empty()
        });
        let device = found.map(|item| item.device_address(host));
        let copied = device.map_or(plain.map(drop), |device| {
            let (direction, to, from) = match flags.contains(MapFlags::TO) {
                true => (Direction::ToDevice, device, host),
                false => (Direction::ToHost, host, device),
            };
            self.notify(|| Happening::Copied { direction, to, from, len: shape.volume(), label });
            // SAFETY: the caller vouches for the host memory, and the plan holds the device's.
            unsafe { self.copy_rows(&mut lease, direction, to, from, shape) }
        });
        self.conclude(lease, plan, copied, true, retire)?;
        if device.is_some() || is_skipped {
            return Ok(());
        }
        // The rows lie in several mappings, or around attached pointers.
        plan.clear();
        shape.rows(|offset, _| {
            let row = Span::between(host + offset, host + offset + shape.row_len());
            plan.push(Item::data(host, row, flags).labelled(label))?;
            if plan.items().len() < ROWS_AT_ONCE {
                return Ok(());
            }
            // SAFETY: the caller's promise.
            unsafe { self.update(plan) }.map(|()| plan.clear())
        })?;
        // SAFETY: the caller's promise.
        unsafe { self.update(plan) }
    }

    /// Starts a `target` region: maps the items, so that each knows its device address, and queues
    /// their uploads. `concurrent` says that other threads may want the same data while it runs.
    ///
    /// # Safety
    ///
    /// As for [`Executor::enter`], until the region has ended. The plan is given, unchanged, to the
    /// calls that follow for this region.
    #[inline]
    pub unsafe fn begin_region(
        &self,
        plan: &mut Plan<H::Storage>,
        concurrent: impl FnOnce() -> bool,
    ) -> Result<Region> {
        // SAFETY: the caller's promise.
        let (mut region, contended) = unsafe { self.begin(plan, true) }?;
        // An event behind the uploads lets another thread use the new entries without waiting for
        // the kernel too. It costs a driver call, so a single-threaded program goes without.
        if plan.fills && (contended || concurrent()) {
            if !region.lease.busy {
                self.with(|ledger| ledger.queues.advance(region.entered));
            } else if self.info().has(Capabilities::EVENTS) {
                match self.record(&mut region.lease, false) {
                    Ok(event) => self.with(|ledger| ledger.queues.mark(region.entered, event)),
                    Err(error) => return Err(self.abandon_region(region, plan, error)),
                }
            }
        }
        Ok(region)
    }

    /// Queues the region's kernel and, behind it, the small downloads that its end will need. After
    /// an error, abandon the region.
    ///
    /// # Safety
    ///
    /// As for [`Executor::launch`]. The results may now lie in the queue's staging buffer, so the
    /// region's queue is only flushed, polled or waited for until the region ends or this is called
    /// again.
    #[inline]
    #[cfg(feature = "programs")]
    pub unsafe fn run_region(
        &self,
        region: &mut Region,
        plan: &Plan<H::Storage>,
        launch: &Launch<'_>,
    ) -> Result<()> {
        // SAFETY: the caller's promise, and the plan holds the device memory.
        unsafe {
            self.launch(&mut region.lease, launch)?;
            region.fetched = self.fetch_ahead(&mut region.lease, &plan.foreseen)?;
        }
        Ok(())
    }

    /// Waits for the region and unmaps its items. The counts are lowered only now, so that no other
    /// thread copies back or frees what the kernel is still using.
    #[inline]
    pub fn end_region(&self, mut region: Region, plan: &mut Plan<H::Storage>) -> Result<()> {
        let ticket = region.lease.ticket();
        #[cfg(feature = "alloc")]
        let waited = if plan.can_defer() { Ok(()) } else { self.drain(&mut region.lease) };
        #[cfg(not(feature = "alloc"))]
        let waited = self.drain(&mut region.lease);
        let planned = waited.and_then(|()| {
            self.planned(|ledger| {
                if !ledger.queues.holds(&region.lease) {
                    return Err(Stop::Failed(Error::Stale));
                }
                ledger.queues.advance(region.entered);
                ledger.table.exit(plan, ticket, &ledger.queues, true)
            })
        });
        let as_foreseen = match planned {
            Ok(as_foreseen) => as_foreseen,
            Err(error) => return Err(self.abandon_region(region, plan, error)),
        };
        self.notify_copies(plan, |_| Direction::ToHost);
        // SAFETY: `begin_region`'s caller vouches for the host memory, and the plan holds the
        // device's.
        let outcome = unsafe {
            match as_foreseen && region.fetched {
                true => self.deliver(&mut region.lease, &plan.downloads),
                false => self.download(&mut region.lease, &plan.downloads),
            }
        };
        // A kernel that calls the host may have passed it device addresses, and the host may have
        // started other work on them.
        let exposes = !plan.fresh.is_empty() && self.shell.progress();
        self.conclude(region.lease, plan, outcome, exposes, retire)
    }

    /// Ends a region that failed with `error`, which it returns: drains its work, copies nothing
    /// back, and leaves the table as it was before.
    #[cold]
    pub fn abandon_region(
        &self,
        mut region: Region,
        plan: &mut Plan<H::Storage>,
        error: Error,
    ) -> Error {
        // A kernel that stopped half way may have left anything in its scratch memory.
        let _ = self.drain(&mut region.lease);
        let _ = self.drop_scratch(&mut region.lease);
        let exposes = self.shell.progress();
        let _ =
            self.conclude(region.lease, plan, Err(error), exposes, |table, plan, release, _| {
                table.abandon(plan, release)
            });
        error
    }
}

fn notify_bypassed(observer: &dyn Observer, item: &Item) {
    if item.is_data() && !item.host.is_empty() && !item.has(MapFlags::IMPLICIT) {
        let (host, flags, label) = (item.host, item.flags, item.label);
        let mapped = item.outcome == Outcome::Present;
        observer.observe(&Happening::Step(Step::Bypassed { host, flags, label, mapped }));
    }
}

#[inline]
pub(super) fn retire<S: crate::lists::Storage>(
    table: &mut Table<S>,
    plan: &mut Plan<S>,
    release: &mut Release<'_, S>,
    _succeeded: bool,
) {
    table.retire(plan, release);
}

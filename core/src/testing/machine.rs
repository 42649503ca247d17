//! The state machine that runs the executor on a real driver.
//!
//! Each allocation holds a tag, which is checked before its free. A deferred free leaves copies
//! queued that overwrite the tag. So if its memory is reused too early, or the driver reports work
//! as complete too early, the next owner's tag is lost.

use super::runner::{Counterexample, Runner};
use super::shadow::Shadow;
use super::shell::{BlockChange, Logging};
use super::steps::{PAGES, PARTS, QUEUES, Step, steps};
use super::strategies::{Name, nearest};
use crate::deferred::HAS_FENCES;
use crate::driver::{Capabilities, Direction, Driver, MemoryKind};
use crate::executor::deferred::WatchedQueues;
use crate::executor::{Executor, Ledger, Mark, Shell};
use crate::heap::{Allocation, Heap, Owner, Pool, Request};
use crate::lists::Storage;
use crate::queues::{Lease, Ticket};
use crate::ranges::Span;
use crate::{Error, Result};
use proptest::prelude::*;
use std::collections::{BTreeMap, VecDeque};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};
use std::vec::Vec;

type Tag = [u8; 8];

static OVERWRITTEN: Tag = [0xee; _];

#[derive(Clone, Copy)]
struct Live {
    name: Name,
    request: Request,
    allocation: Allocation,
    /// `None` if there was no room for the records that a copy needs.
    tag: Option<Tag>,
}

impl Live {
    /// Where its tag is: at its start, and also at its end if it is long enough.
    fn tagged(&self) -> impl Iterator<Item = Span> + use<> {
        let (start, size) = (self.allocation.address(), self.request.size);
        let len = size.min(size_of::<Tag>() as u64);
        let starts = [Some(start), (size >= 2 * len).then(|| start + size - len)];
        starts.into_iter().flatten().map(move |at| Span::between(at, at + len))
    }
}

/// Running out of memory or records, or of what the device can do, is no failure.
#[track_caller]
fn unless_short<T>(result: Result<T>) -> Option<T> {
    match result {
        Err(Error::Full | Error::OutOfMemory { .. } | Error::Unsupported(_)) => None,
        other => Some(other.unwrap_or_else(|error| panic!("{error}"))),
    }
}

/// The core on one driver, with a model of what it must hold. `S` is the core's storage.
pub struct Machine<'a, S: Storage>
where
    Ledger<S>: Send,
{
    shell: &'a Logging<'a, S>,
    executor: Executor<'a, Logging<'a, S>>,
    shadow: Shadow,
    live: BTreeMap<u64, Live>,
    freed_last: Option<Request>,
    tags: u64,
    /// Whether any free has waited for a fence.
    has_fenced: bool,
    leases: [Option<Lease>; QUEUES],
    /// The frees that wait for a queue: each one's address, queue and position in that queue.
    waiting: Vec<(u64, usize, Ticket)>,
    marks: VecDeque<Mark>,
    /// The host memory that steps pin, and each pinned range with its references.
    pages: Span,
    pins: Vec<(Span, u32)>,
}

impl<S: Storage> Machine<'_, S>
where
    Ledger<S>: Send,
{
    /// Applies the steps to a closed device, and checks the invariants after each. Then it frees
    /// everything, checks that nothing is left, and closes the device, even after a failure.
    ///
    /// # Panics
    ///
    /// If a check fails, or if the driver fails for any reason but lack of memory.
    pub fn run(driver: &dyn Driver, steps: &[Step]) {
        let page = driver.info().lock_size.max(4096);
        let mut memory = std::vec![0u8; ((PAGES + 1) * page) as usize];
        let start = (memory.as_mut_ptr().expose_provenance() as u64).next_multiple_of(page);
        let pages = Span::between(start, start + PAGES * page);
        let shell = &Logging::<S>::new(driver);
        let (shadow, live, freed_last, tags, leases, waiting, marks, pins) = Default::default();
        let executor = Executor::new(shell);
        let mut machine = Machine {
            shell,
            executor,
            shadow,
            live,
            freed_last,
            tags,
            has_fenced: false,
            leases,
            waiting,
            marks,
            pages,
            pins,
        };
        let outcome = catch_unwind(AssertUnwindSafe(|| {
            // Steps accept "unsupported" as an answer, so a device that is refused must fail here.
            executor.open().unwrap_or_else(|error| panic!("the device does not open: {error}"));
            steps.iter().for_each(|&step| machine.apply(step));
            machine.finish();
        }));
        if let Err(failure) = outcome {
            // The first failure is the one to report.
            let _ = catch_unwind(AssertUnwindSafe(|| machine.close()));
            resume_unwind(failure);
        }
    }

    fn apply(&mut self, step: Step) {
        let executor = self.executor;
        match step {
            Step::Allocate { name, request, times } => {
                (0..times).for_each(|_| self.allocate(name, request))
            }
            Step::Repeat { name, change } => {
                self.freed_last.into_iter().for_each(|it| self.allocate(name, change.apply(it)));
            }
            Step::Free(name) => self.free_named(name, None),
            Step::FreeAfterQueue { name, queue } => self.free_named(name, Some((queue, false))),
            Step::FreeAfterFence { name, queue } => {
                self.free_named(name, Some((queue, HAS_FENCES)))
            }
            Step::Poll { queue } => {
                if self.lease(queue).is_some_and(|lease| executor.poll(lease).unwrap()) {
                    self.expect_idle(queue);
                }
            }
            Step::Wait { queue } => {
                self.lease(queue).into_iter().for_each(|lease| executor.wait(lease).unwrap());
                self.expect_idle(queue);
            }
            Step::WaitForEvent { queue } => {
                let mark = self.lease(queue).and_then(|it| unless_short(executor.mark(it, false)));
                if let Some(mark) = mark {
                    self.release_mark(mark, true);
                    self.expect_idle(queue);
                }
            }
            Step::Release { queue } => {
                self.leases[queue].take().into_iter().for_each(|it| executor.release(it).unwrap());
                self.expect_idle(queue);
            }
            Step::Mark { queue } => {
                let mark = self.lease(queue).and_then(|it| unless_short(executor.mark(it, false)));
                let is_lent = |new: &Mark| self.marks.iter().any(|old| old.event() == new.event());
                assert!(!mark.as_ref().is_some_and(is_lent), "an event is lent twice");
                self.marks.extend(mark);
            }
            Step::ReleaseMark { wait } => {
                if let Some(mark) = self.marks.pop_front() {
                    self.release_mark(mark, wait);
                }
            }
            Step::Pin { start, len } => {
                self.pin(Span::between(self.part(start), self.part(start + len)))
            }
            Step::Unpin(part) => self.unpin(self.part(part)),
            Step::Trim => {
                executor.trim().unwrap();
                let is_trimmed = |pool| executor.pool_stats(pool).cached == 0;
                assert!(Heap::<S>::pools().all(is_trimmed), "a trim left an empty block");
            }
            Step::Configure(pool, setting) => {
                // Opening the device gives the pool the defaults that this changes.
                executor.open().unwrap();
                executor.configure_pool(pool, |settings| setting.apply(settings));
                self.release_surplus();
            }
            Step::ShutDown => {
                let addresses = core::mem::take(&mut self.live).into_keys();
                let addresses =
                    addresses.chain(self.waiting.drain(..).map(|(address, ..)| address));
                addresses.for_each(|address| self.shadow.free(address));
                self.pins.clear();
                self.close().unwrap();
            }
        }
        self.check();
    }

    fn lease(&mut self, queue: usize) -> Option<&mut Lease> {
        if self.leases[queue].is_none() {
            self.leases[queue] = unless_short(self.executor.lease());
        }
        self.leases[queue].as_mut()
    }

    /// The heap gives back what is over its caps when a lease ends, if not before.
    fn release_surplus(&self) {
        if unless_short(self.executor.with_queue(|_| Ok(()))).is_none() {
            self.executor.trim().unwrap();
        }
    }

    fn release_mark(&self, mark: Mark, wait: bool) {
        let waited = if wait { self.executor.wait_mark(&mark) } else { Ok(()) };
        self.executor.release_mark(mark);
        waited.unwrap();
    }

    /// Updates the shadow with the deferred frees that have ended, and with the heap's blocks.
    fn catch_up(&mut self) {
        let ledger = self.shell.ledger();
        let passed =
            self.waiting.extract_if(.., |&mut (.., ticket)| ledger.queues().passed(ticket));
        passed.for_each(|(address, ..)| self.shadow.free(address));
        for change in self.shell.take_log() {
            match change {
                BlockChange::Added(kind, span) => {
                    let alignment = self.shell.driver().info().alignment;
                    let is_aligned = span.start() != 0 && span.start().is_multiple_of(alignment);
                    assert!(is_aligned, "the driver's block of {span} is not aligned");
                    self.shadow.add_block(kind, span);
                }
                BlockChange::Removed(kind, address) => _ = self.shadow.remove_block(kind, address),
            }
        }
    }

    fn expect_idle(&mut self, queue: usize) {
        self.catch_up();
        assert!(self.waiting.iter().all(|it| it.1 != queue), "a free waits for an idle queue");
    }

    fn allocate(&mut self, name: Name, request: Request) {
        // The model tells its own allocations from the executor's by their owner.
        let request = Request { owner: Owner::User, ..request };
        let allocation = unless_short(self.executor.allocate(&request));
        // An allocation hands the heap the frees whose fence has passed, and to be quick it leaves
        // the surplus for later.
        if self.has_fenced {
            self.release_surplus();
        }
        self.catch_up();
        let Some(allocation) = allocation else { return };
        self.shadow.allocate(&request, allocation);
        let mut live = Live { name, request, allocation, tag: None };
        if request.pool == Pool::Zeroed {
            self.expect_tag(&live, [0; _]);
        }
        self.tags += 1;
        // Every byte of it differs from that of the tag before.
        let mut tag = self.tags.wrapping_mul(0x0305_070b_0d11_1317).to_le_bytes();
        let is_written =
            live.tagged().all(|at| self.copy(&live, at, Direction::ToDevice, &mut tag));
        live.tag = is_written.then_some(tag);
        self.live.insert(allocation.address(), live);
    }

    /// Copies between the start of `tag` and part of a live allocation. Returns whether it could.
    fn copy(&self, live: &Live, part: Span, direction: Direction, tag: &mut Tag) -> bool {
        let host = tag.as_mut_ptr().expose_provenance() as u64;
        let (to, from) = if direction == Direction::ToHost {
            (host, part.start())
        } else {
            (part.start(), host)
        };
        if live.request.pool.kind() == MemoryKind::Device {
            // SAFETY: both ranges are valid, and no queued work uses a live allocation.
            return unless_short(unsafe { self.executor.copy(direction, to, from, part.len()) })
                .is_some();
        }
        let pointer = |address| core::ptr::with_exposed_provenance_mut::<u8>(address as usize);
        // SAFETY: likewise, and the host can reach the other kinds of memory.
        unsafe { pointer(to).copy_from(pointer(from), part.len() as usize) };
        true
    }

    fn expect_tag(&self, live: &Live, expected: Tag) {
        for part in live.tagged() {
            let (mut found, len) = (expected.map(|byte| !byte), part.len() as usize);
            if self.copy(live, part, Direction::ToHost, &mut found) {
                assert_eq!(found[..len], expected[..len], "the {part} have changed");
            }
        }
    }

    /// `after` is the queue that overwrites the tags, and whether the frees wait for a fence.
    fn free_named(&mut self, name: Name, after: Option<(usize, bool)>) {
        let name = nearest(name, self.live.values().map(|live| live.name));
        let named: Vec<_> =
            self.live.values().filter(|it| Some(it.name) == name).copied().collect();
        for live in named {
            live.tag.inspect(|&tag| self.expect_tag(&live, tag));
            let (address, kind) = (live.allocation.address(), live.request.pool.kind());
            self.catch_up();
            if after.and_then(|(queue, is_fenced)| self.defer(&live, queue, is_fenced)).is_none() {
                // SAFETY: no queued work uses it.
                unsafe { self.executor.free(address, kind) }.unwrap();
                self.shadow.free(address);
            }
            // SAFETY: this frees nothing, or else the test ends here.
            let again = unsafe { self.executor.free(address, kind) };
            assert_eq!(again, Err(Error::NotAllocated(address)), "a double free");
            self.live.remove(&address);
            self.freed_last = Some(live.request);
        }
    }

    /// Returns `None` if there was no room to defer the free. No work then uses the memory.
    fn defer(&mut self, live: &Live, queue: usize, is_fenced: bool) -> Option<()> {
        let (address, kind) = (live.allocation.address(), live.request.pool.kind());
        let executor = self.executor;
        let lease = self.lease(queue)?;
        let from = OVERWRITTEN.as_ptr().expose_provenance() as u64;
        for part in live.tagged().filter(|_| kind == MemoryKind::Device) {
            // SAFETY: the source is a static, and the free below waits for the copy.
            unless_short(unsafe {
                executor.queue_copy(lease, Direction::ToDevice, part.start(), from, part.len())
            });
        }
        let deferred = if is_fenced {
            executor.watch(lease);
            // SAFETY: only that queue uses it, and fences wait for that queue.
            unsafe { executor.free_fenced(address, kind) }
        } else {
            // SAFETY: only that queue uses it.
            unsafe { executor.free_after(lease, address, kind) }.map(|()| false)
        };
        let ticket = lease.last_ticket();
        let Some(is_due) = unless_short(deferred) else {
            executor.wait(lease).unwrap();
            return None;
        };
        if is_fenced {
            self.has_fenced = true;
            // The model cannot see a fence pass, so here it relies on the tags.
            self.shadow.free(address);
        } else {
            assert!(!self.shell.ledger().queues().passed(ticket), "the free did not wait");
            self.shadow.retire(address);
            self.waiting.push((address, queue, ticket));
        }
        if is_due {
            executor.process_frees(WatchedQueues::Unknown).unwrap();
        }
        Some(())
    }

    /// The address of a part of the pages to pin.
    fn part(&self, index: u64) -> u64 {
        self.pages.start() + index.min(PAGES * PARTS) * (self.pages.len() / (PAGES * PARTS))
    }

    fn pin(&mut self, range: Span) {
        if !self.shell.driver().info().has(Capabilities::PINNING) || range.is_empty() {
            return;
        }
        // SAFETY: the pages outlive the machine, which unpins them when it closes the device.
        let pinned = unsafe { self.executor.pin(range) };
        match self.pins.iter_mut().find(|(other, _)| !other.intersection(range).is_empty()) {
            Some((other, references)) if other.covers(range) => {
                pinned.unwrap();
                *references += 1;
            }
            Some(&mut (other, _)) => {
                assert!(matches!(pinned, Err(Error::PinOverlap { .. })), "{range} beside {other}");
            }
            None => self.pins.extend(unless_short(pinned).map(|_| (range, 1))),
        }
    }

    fn unpin(&mut self, address: u64) {
        // SAFETY: no work uses the pages.
        let unpinned = unsafe { self.executor.unpin(address) };
        let pin = self.pins.iter_mut().find(|(range, _)| range.holds(address));
        assert_eq!(
            unpinned,
            pin.map(|(_, references)| *references -= 1).ok_or(Error::NotPinned(address))
        );
        self.pins.retain(|&(_, references)| references != 0);
    }

    fn check(&mut self) {
        self.catch_up();
        let (ledger, mut shadow, mut from) = (self.shell.ledger(), self.shadow.clone(), 0);
        // The executor has allocations of its own, such as staging buffers.
        while let Some(found) = ledger.heap.find_from(from) {
            if found.owner == Owner::Runtime {
                let request = Request::new(found.pool, found.span.len()).aligned(1).for_runtime();
                shadow.allocate(&request, found.allocation);
            }
            assert!(from < found.span.end(), "a search from {from:#x} found {}", found.span);
            from = found.span.end();
        }
        shadow.check(&ledger.heap);
        assert_eq!(ledger.pins().counts().0, self.pins.len(), "pins");
        assert_eq!(ledger.queues().counts().1, self.leases.iter().flatten().count(), "leases");
    }

    fn finish(&mut self) {
        (0..QUEUES).for_each(|queue| self.apply(Step::Release { queue }));
        while !self.live.is_empty() {
            self.free_named(0, None);
        }
        self.apply(Step::Trim);
        let is_done = |pool| self.executor.pool_stats(pool).deferred == 0;
        assert!(Heap::<S>::pools().all(is_done), "a deferred free never ended");
        self.apply(Step::ShutDown);
        // Steps may run short of memory, but a driver that never has any must not pass.
        self.allocate(0, Request::new(Pool::Device, 16));
        assert!(self.live.values().any(|it| it.tag.is_some()), "an empty device has no room");
        self.free_named(0, None);
        self.apply(Step::ShutDown);
        let is_empty = |pool| self.executor.pool_stats(pool).reserved == 0;
        assert!(Heap::<S>::pools().all(is_empty), "a block outlived the shutdown");
    }

    fn close(&mut self) -> Result<()> {
        let executor = self.executor;
        let leases = self.leases.iter_mut().filter_map(Option::take);
        let released: Vec<_> = leases.map(|lease| executor.release(lease)).collect();
        self.marks.drain(..).for_each(|mark| executor.release_mark(mark));
        // SAFETY: every lease and mark is back, and the model has forgotten or will never use its
        // allocations.
        released.into_iter().fold(unsafe { executor.shut_down() }, Result::and)
    }
}

/// Runs the runner's cases on a closed device, and returns the smallest that fails.
pub fn run_driver<S: Storage>(
    runner: Runner,
    driver: &dyn Driver,
) -> core::result::Result<(), Counterexample<(), Step>>
where
    Ledger<S>: Send,
{
    runner.run(Just(()).boxed(), steps::<S>(driver.info()), &|(), steps| {
        Machine::<S>::run(driver, steps)
    })
}

/// Runs 64 random programs of up to 60 steps on a closed device, with the core in storage `S`.
///
/// # Panics
///
/// If one fails. It is first shrunk, and printed.
pub fn check_driver<S: Storage>(driver: &dyn Driver)
where
    Ledger<S>: Send,
{
    let machine = |(): &(), steps: &[Step]| Machine::<S>::run(driver, steps);
    Runner::new(64, 60).check(Just(()).boxed(), steps::<S>(driver.info()), &machine);
}

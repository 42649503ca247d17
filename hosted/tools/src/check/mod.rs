//! `outboard check`, which finds a program's mistakes with device memory. The reports of kernel
//! faults are here too, and are made even when no tool is on.
//!
//! | Mistake | How it is found |
//! |---|---|
//! | A bad free, copy or map | The core refuses it, and `refusals` explains why. |
//! | A write out of bounds or after a free | `guards` finds a changed pattern, around a block or in one that `quarantine` holds. |
//! | A kernel's read of what it should not | `dry_run` runs it on different fills. Without that, `downloads` looks for the `patterns` in its results. |
//! | Any access outside a block, if the user asks | It faults on one of the `guard_pages`. |
//! | Stale data, or lost results | `stale` and `dropped` compare the digests that `contents` keeps. |
//! | The host's read of what it should not | `host_view` lets a copy of the process run ahead. |
//! | A section or copy that leaves the host's allocation | `host` knows the host's blocks, variables and stack frames. |
//! | A leak | `allocation_log` still has the block at the end. |
//!
//! `state` holds what is known of each device. `tracking` keeps that up to date as memory comes and
//! goes, and `construct` as the program copies and launches. `runs` remembers recent launches, to
//! say which kernel is to blame. `budget` keeps the cost of all this in bounds.
//!
//! The checker never waits for one of the program's kernels. It inspects memory when the program
//! itself has seen a kernel end.

#![allow(clippy::mutable_key_type, reason = "a site is hashed by its address")]

mod allocation_log;
mod budget;
mod construct;
mod contents;
mod deferred_warnings;
mod digests;
mod doubtful;
mod downloads;
mod dropped;
mod dry_run;
mod faults;
mod findings;
mod globals;
mod guard_pages;
mod guards;
mod host;
mod host_view;
mod launches;
mod patterns;
mod quarantine;
mod refusals;
mod runs;
pub mod schema;
mod selection;
mod shadow;
mod stale;
mod state;
mod suppressions;
mod tracking;

pub(crate) use faults::{await_report, report_loss, watch_for_faults};
pub use findings::{Counts, FINDING};
pub use host::{Section, check_section};
pub use selection::Seen;
pub use suppressions::Suppression;

use crate::names;
use crate::tool::{Call, Ending, Tool, tools};
use allocation_log::Sort;
use core::cell::Cell;
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use core::time::Duration;
use findings::{Act, Finding};
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::internal::{Attempt, Step, Work};
use outboard_core::observe::Happening;
use outboard_core::{Error, Span};
use outboard_engine::{Device, settings};
use runs::Runs;
use state::{CheckedDevice, State, all_checked};

/// How long a report at the end waits for a thread that is still at work.
const PATIENCE: Duration = Duration::from_secs(2);
/// The most bytes that one copy reads from a device or from the host.
const LARGEST_READ: u64 = 4 << 20;

/// A logical clock: each call returns a larger number than every call before it.
fn now() -> u64 {
    static CLOCK: AtomicU64 = AtomicU64::new(1);
    CLOCK.fetch_add(1, Relaxed)
}

/// From `start` up to `end`; empty if that is not above it.
fn between(start: u64, end: u64) -> Span {
    Span::new(start, end.saturating_sub(start)).expect("it ends at one of two addresses")
}

/// Cuts `span` into the parts that are read with one copy each.
fn reads_of(span: Span) -> impl Iterator<Item = Span> {
    let starts = (span.start()..span.end()).step_by(LARGEST_READ as usize);
    starts.map(move |start| between(start, span.end().min(start + LARGEST_READ)))
}

thread_local! {
    /// When this thread's wait began. The wait proves nothing about kernels that other threads
    /// submit to the queue after that.
    static WAITING_SINCE: Cell<u64> = const { Cell::new(u64::MAX) };
    /// The refusal that fails this thread's call has been reported.
    static EXPLAINED: Cell<bool> = const { Cell::new(false) };
}

impl CheckedDevice {
    fn refused(&self, attempt: Attempt, error: &Error) {
        let act = act();
        let finding = match (attempt, *error) {
            (Attempt::Free { address, kind }, _) => {
                let own = refusals::free(&self.state.lock().log, address, kind, &act);
                own.or_else(|| misplaced_free(address, self.device.uid(), &act))
                    .unwrap_or_else(|| refusals::foreign_free(address, &act))
            }
            (Attempt::Access(range), _) => refusals::access(&self.state.lock().log, range, &act),
            (Attempt::Map { label }, Error::Extends { range, .. }) => {
                self.extension(range, label, &act).unwrap_or_else(|| refusals::other(error, &act))
            }
            (Attempt::Map { label }, Error::NotPresent { range, .. }) => {
                self.extension(range, label, &act).unwrap_or_else(|| {
                    let variable = names::variable(label);
                    let name = variable.as_ref().map(|variable| &*variable.name);
                    refusals::absence(&self.state.lock().log, range, name, &act)
                })
            }
            _ => refusals::other(error, &act),
        };
        explain_failure(finding);
    }

    /// The error if a clause's `range` is partly mapped.
    fn extension(&self, range: Span, label: usize, act: &Act) -> Option<Finding> {
        let mapping = self.device.ledger().table.mapping_from(range.start());
        let mapping =
            mapping.filter(|it| it.host.start() < range.end() && !it.host.covers(range))?;
        let variable = names::variable(label);
        let name = variable.as_ref().map(|variable| &*variable.name);
        let state = self.state.lock();
        let block =
            state.log.blocks.get(&mapping.device).filter(|it| it.host == Some(mapping.host));
        Some(refusals::extension((range, name), (mapping.host, block), act))
    }
}

/// What this thread is doing to memory.
fn act() -> Act {
    Act::now(settings().allocation_traces)
}

fn explain_failure(finding: Finding) {
    finding.report();
    EXPLAINED.set(super::current().is_some());
}

/// Whether the checker has said why this thread's call fails, so that its front end need not.
#[cold]
pub fn has_explained_failure() -> bool {
    EXPLAINED.take()
}

/// The error if `address` is live on some device, and is freed on `given`.
fn misplaced_free(address: u64, given: &str, act: &Act) -> Option<Finding> {
    all_checked().into_iter().find_map(|checked| {
        let state = checked.state.lock();
        let block = state.log.around(address).filter(|block| block.is_live())?;
        Some(refusals::misplaced_free(block, checked.device.uid(), given, act))
    })
}

/// Whether the checker is on, and has reported that memory which is about to be given to the host's
/// `free` is a device's.
#[inline]
pub fn refuses_host_free(address: u64) -> bool {
    let refusal = || misplaced_free(address, "the host", &act()).map(Finding::report);
    is_checking() && refusal().is_some()
}

/// Whether the checker is on.
#[inline]
pub fn is_checking() -> bool {
    !tools().is_empty() && !outboard_process::state::is_forked() && settings().check
}

/// Tells the checker, if it is on, that a copy was refused for its shape before it reached a device.
#[cold]
pub fn report_bad_shape(error: &Error) {
    if is_checking() {
        explain_failure(refusals::other(error, &act()));
    }
}

/// Tells the checker, if it is on, that the program now knows `address` to be within the device's reach.
pub fn note_accessible(device: &'static Device, address: u64) {
    if is_checking() && !device.executor().is_on_host(address) {
        CheckedDevice::of(device).state.lock().dry_runs.may_use_host = true;
    }
}

/// Warns, if the checker is on, that a strided section was taken to start at byte `taken` of its
/// array, though it could as well start at the byte that `other` finds.
#[inline]
pub fn report_two_readings(taken: u64, remedy: &str, other: impl FnOnce() -> Option<u64>) {
    if let Some(other) = is_checking().then(other).flatten() {
        Finding::warning("two readings", "a strided section has two readings, and the one with an outer step of 1 was taken")
            .act("named", &act())
            .note(format_args!("it was taken to start at byte {taken} of its array; with a larger step it could start at byte {other}"))
            .note(remedy)
            .report();
    }
}

/// With `OUTBOARD_CHECK` off it only keeps the stack traces that the settings ask for.
struct Checker;

pub(super) fn start() -> Option<&'static dyn Tool> {
    is_wanted().then_some(&Checker)
}

pub(super) fn is_wanted() -> bool {
    let settings = settings();
    settings.check || settings.allocation_traces || settings.launch_traces != 0
}

impl Tool for Checker {
    fn observe(&self, device: &'static Device, happening: &Happening<'_>) {
        host_view::stop_if_ahead();
        let (checked, checks) = (CheckedDevice::of(device), settings().check);
        let keeps_log = checks || settings().allocation_traces;
        let copy_at = |device, host: Span| between(device, device + host.len());
        match *happening {
            Happening::Opened if checks => {
                findings::announce();
                checked.with(|locked| locked.start_guard_pages());
            }
            Happening::Step(Step::Closing) if checks => checked
                .conclude((!outboard_engine::observers::is_housekeeping()).then_some("shutdown")),
            Happening::Closed => {
                *checked.state.lock() = State::default();
                *checked.runs.lock() = Runs::default();
            }
            Happening::Allocated { pool, span } if keeps_log => {
                checked.add(Sort::Allocation, pool, span, None, 0);
            }
            Happening::Mapped { host, device, label } if keeps_log => {
                checked.add(Sort::Mapping, Pool::Device, copy_at(device, host), Some(host), label);
            }
            Happening::Freed { span, .. } if keeps_log => checked.free(span.start()),
            Happening::Unmapped { device, .. } if keeps_log => checked.free(device),
            Happening::Step(Step::Refused { attempt, error }) if keeps_log => {
                checked.refused(attempt, error)
            }
            Happening::Step(Step::Bypassed { host, label, mapped: false, .. }) if checks => {
                checked.extension(host, label, &act()).into_iter().for_each(Finding::report);
            }
            Happening::Step(Step::GlobalFound { program, name, global }) if checks => {
                let found = (program, name.to_string_lossy().into_owned(), act());
                checked.state.lock().globals.new.insert(global.address, found);
            }
            Happening::Unloaded { program } if checks => {
                checked.with(|locked| locked.forget_globals(program));
            }
            // Its attached pointers are still in the table.
            Happening::Step(Step::Dropping { device }) if checks => {
                checked.with(|locked| _ = locked.note_attachments(device));
            }
            Happening::Step(Step::Trimming) if checks => {
                checked.with(|locked| locked.quarantine(0))
            }
            Happening::Step(Step::Submitting { queue, work: Work::Kernel(launch) }) => {
                construct::launch(checked, queue, launch);
            }
            Happening::Step(Step::Waiting { .. }) => WAITING_SINCE.set(now()),
            Happening::Completed { queue, failure } => {
                let before = WAITING_SINCE.replace(u64::MAX);
                if failure.is_none() {
                    checked.after(|runs| runs.end(queue, before));
                }
            }
            Happening::Step(Step::Marked { queue, event }) => {
                checked.runs.lock().mark(queue, event)
            }
            Happening::Step(Step::Reached { event }) => checked.after(|runs| runs.reach(event)),
            _ => {}
        }
        if checks {
            host::observe(happening);
            construct::observe(checked, happening);
        }
    }

    fn before_call(&self) {
        host_view::stop_if_ahead();
    }

    fn call_ended(&self, call: &Call) {
        EXPLAINED.set(false);
        let selection = construct::end();
        if settings().check && !call.resumed {
            all_checked()
                .into_iter()
                .any(|checked| host_view::look_ahead(checked, call, selection));
        }
    }

    fn finish(&self, ending: Ending) {
        // After a fatal error the device is not asked for anything, and what is left is no leak.
        if ending == Ending::Exit && settings().check {
            all_checked().into_iter().for_each(|checked| checked.conclude(Some("exit")));
        }
        findings::conclude(ending);
    }
}

/// Turns on a new device's guards, which must happen before anything is allocated on it.
pub(super) fn prepare(device: &Device) {
    if settings().check {
        device.ledger().heap.guard_with(guards::width(device, true));
    }
}

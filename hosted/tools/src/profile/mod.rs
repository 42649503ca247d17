//! `outboard profile`: where the time goes, by source line, and which of it is wasted.
//!
//! | Module | Job |
//! |---|---|
//! | `follow` | Follows a thread through every step of a call |
//! | `sampling` | A cheaper path for small regions that repeat |
//! | `queue_timers` | Times the kernels and copies on each queue |
//! | `queued_samples`, `overlap` | Estimate work that outlives its call, and count each moment once |
//! | `rows`, `memory` | Add up time and bytes for each call site, and memory for each device |
//! | `waste` | Finds copies and mappings that were not needed |
//! | `advice` | Ranks that waste, and the other ways to save time |
//! | `trace`, `trace_file` | Keep a timeline, and write it |
//! | `report`, `schema`, `text` | Put the profile together, as JSON or for people |
//! | `merge` | Adds up the profiles of a job's processes |
//!
//! The memory that the profile uses does not grow with the length of the run.

mod advice;
mod follow;
pub(super) mod labels;
mod memory;
mod merge;
mod overlap;
mod queue_timers;
mod queued_samples;
mod report;
mod rows;
pub(super) mod sampling;
pub mod schema;
mod text;
mod thread;
mod trace;
mod trace_file;
mod waste;

pub use merge::merge;
pub use text::{Detail, render, render_merged};
pub use trace_file::{TRACE_HEAD, TRACE_TAIL};

use crate::stamps::now;
use crate::tool::{Call, Ending, Needs, Tool};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use memory::Memory;
use outboard_core::driver::Direction;
use outboard_core::internal::Step;
use outboard_core::observe::Happening;
use outboard_engine::observers::is_housekeeping;
use outboard_engine::settings::Profiling;
use outboard_engine::{Device, settings};
use overlap::QueuedCall;
use queue_timers::QueueTimers;
use rows::{Kind, Row, Rows};
use std::sync::OnceLock;
use thread::{ActiveCall, with_thread};
use trace::{Trace, What};
use waste::Waste;

/// The name of the calls in which a front end finds devices and loads images.
pub const START_UP: &str = "start-up";

/// A copy that the executor has announced, and not yet submitted to a queue.
#[derive(Clone, Copy)]
struct Transfer {
    direction: Direction,
    to: u64,
    from: u64,
    len: u64,
    label: usize,
}

struct Profile {
    began: u64,
    /// How much start-up there had been when the first device was open.
    first_opened: OnceLock<u64>,
    /// The time that the search for waste has taken.
    searched: AtomicU64,
    rows: Rows,
    timers: QueueTimers,
    memory: Memory,
    waste: Option<Waste>,
    trace: Option<Trace>,
}

/// When the early start could have begun, and whether it does so in a run without the tools.
static EARLY_START: OnceLock<(u64, bool)> = OnceLock::new();

/// Says that the GPU could be started early from now on, and whether the program and the settings
/// allow that. It reads no setting, so it can be called before the program's `main`.
pub fn note_early_start(is_allowed: bool) {
    EARLY_START.get_or_init(|| (now(), is_allowed));
}

/// Says that this thread's construct would only be queued if waits were deferred.
pub fn note_deferrable() {
    with_thread(|thread| thread.call.iter_mut().for_each(|call| call.is_deferrable = true));
}

/// Whether the settings turn the tool on.
pub fn is_wanted() -> bool {
    settings().profile != Profiling::Off || settings().trace.is_some()
}

/// The tool, if the settings turn it on.
pub(super) fn start() -> Option<&'static dyn Tool> {
    let settings = is_wanted().then(settings)?;
    Some(Box::leak(Box::new(Profile {
        began: now(),
        first_opened: OnceLock::new(),
        searched: AtomicU64::new(0),
        rows: Rows::default(),
        timers: QueueTimers::default(),
        memory: Memory::new(settings.trace.is_some()),
        waste: matches!(settings.profile, Profiling::Waste | Profiling::All).then(Waste::default),
        trace: settings.trace.as_deref().map(|path| Trace::new(path, settings.trace_slices)),
    })))
}

impl Tool for Profile {
    fn observe(&self, device: &'static Device, happening: &Happening<'_>) {
        let matters = match happening {
            Happening::Step(Step::Found { .. })
            | Happening::Step(Step::Unmatched { .. })
            | Happening::Step(Step::Bypassed { .. })
            | Happening::Step(Step::Marked { .. }) => false,
            Happening::Step(Step::Aliased { .. })
            | Happening::Step(Step::Dropping { .. })
            | Happening::Step(Step::Delivered)
                if !self.names_copies() =>
            {
                false
            }
            // Allocations count even during housekeeping, so that every free matches one that was
            // counted.
            Happening::Allocated { .. }
            | Happening::Freed { .. }
            | Happening::Step(Step::Closing) => true,
            _ => !is_housekeeping(),
        };
        if matters {
            with_thread(|thread| {
                let tallied = thread.call.as_mut().filter(|call| call.is_tallied);
                if !tallied.is_some_and(|call| self.tallies(call, happening)) {
                    self.follow(thread, device, happening);
                }
            });
        }
    }

    fn needs(&self) -> Needs {
        Needs::Happenings
    }

    fn call_began(&self, call: &Call) {
        with_thread(|thread| {
            let is_its = |row: &&Row| row.site == call.site && core::ptr::eq(row.name, call.name);
            let row = thread.recent.iter().flatten().copied().find(is_its).unwrap_or_else(|| {
                thread.recent.rotate_right(1);
                *thread.recent[0].insert(self.rows.get(call.site, call.name))
            });
            let active = thread.call.insert(ActiveCall::new(row, call.resumed));
            // A trace needs every step.
            if self.trace.is_none() && !call.resumed {
                self.start_tally(active);
            }
        });
    }

    fn call_ended(&self, ended: &Call) {
        with_thread(|thread| {
            let Some(mut call) = thread.call.take() else { return };
            let (row, end) = (call.row, now());
            let mut totals = row.totals();
            if call.is_tallied {
                self.stop_tally(&mut call, &mut totals, end);
            }
            let mut waited = call.waiting_since.map_or(0, |since| end - since);
            call.small_copies.pause(end);
            // A wait for an event reports no completion. The part of it that was for earlier work is
            // taken off again when the queue's work is laid out.
            if let Some(kind) = call.small_copies.in_flight {
                call.small_copies.time[kind as usize] += core::mem::take(&mut waited);
            }
            let copies = call.small_copies.time;
            let accounted = call.accounted + call.submit_time + waited + copies.iter().sum::<u64>();
            let overhead = (end - call.began).saturating_sub(accounted);
            totals.calls += u64::from(!ended.resumed);
            totals.bytes.iter_mut().zip(call.bytes).for_each(|(sum, bytes)| *sum += bytes);
            let returns_data = call.bytes[Kind::ToHost as usize] != 0;
            totals.deferrable += u64::from(call.is_deferrable && !returns_data);
            let busy_queue =
                call.timer.filter(|_| call.in_flight != 0 || call.small_copies.in_flight.is_some());
            if call.timer.is_some() && !ended.resumed {
                row.returns_early.store(busy_queue.is_some(), Relaxed);
            }
            let may_tally = totals.may_tally() && !row.returns_early.load(Relaxed);
            row.tally_next(call.kernel.filter(|_| may_tally));
            if let Some(timer) = busy_queue {
                drop(totals);
                timer.add_call(QueuedCall { row, began: call.began, ended: end, copies, overhead });
            } else {
                totals.overhead += overhead;
                totals.time.iter_mut().zip(copies).for_each(|(sum, time)| *sum += time);
                drop(totals);
            }
            if let Some(trace) = &self.trace {
                thread.unnamed.take().into_iter().for_each(|slice| trace.add(slice));
                self.on_host(thread, call.row, What::Call, call.began, end);
            }
            if self.names_copies() {
                follow::forget_copies();
            }
        });
    }

    fn finish(&self, ending: Ending) {
        if ending == Ending::Exit {
            self.timers.all().into_iter().for_each(|timer| timer.collect_all(self.trace.as_ref()));
        }
        report::publish(self, ending);
    }
}

//! `outboard profile`: where the time goes, by source line, and which of it is wasted.
//!
//! | Module | Job |
//! |---|---|
//! | `follow` | Follows a thread through every step of a call |
//! | `sampling` | A cheaper path for small regions that repeat |
//! | `queue_timers` | Times the kernels and copies on each queue |
//! | `rows`, `memory` | Add up time and bytes for each call site, and memory for each device |
//! | `waste` | Finds copies and mappings that were not needed |
//! | `trace`, `trace_file` | Keep a timeline, and write it |
//! | `report`, `schema`, `text` | Put the profile together, as JSON or for people |
//!
//! The memory that the profile uses does not grow with the length of the run.

mod follow;
mod labels;
mod memory;
mod queue_timers;
mod report;
mod rows;
pub(super) mod sampling;
pub mod schema;
mod text;
mod thread;
mod trace;
mod trace_file;
mod waste;

pub use text::render;
pub use trace_file::{TRACE_HEAD, TRACE_TAIL};

use crate::stamps::now;
use crate::tool::{Call, Ending, Tool};
use memory::Memory;
use outboard_core::driver::Direction;
use outboard_core::internal::Step;
use outboard_core::observe::Happening;
use outboard_engine::observers::is_housekeeping;
use outboard_engine::settings::Profiling;
use outboard_engine::{Device, settings};
use queue_timers::QueueTimers;
use rows::{Row, Rows};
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
    rows: Rows,
    timers: QueueTimers,
    memory: Memory,
    waste: Option<Waste>,
    trace: Option<Trace>,
}

/// Whether the settings turn the tool on.
pub(super) fn is_wanted() -> bool {
    settings().profile != Profiling::Off || settings().trace.is_some()
}

/// The tool, if the settings turn it on.
pub(super) fn start() -> Option<&'static dyn Tool> {
    let settings = is_wanted().then(settings)?;
    Some(Box::leak(Box::new(Profile {
        began: now(),
        rows: Rows::default(),
        timers: QueueTimers::default(),
        memory: Memory::new(settings.trace.is_some()),
        waste: (settings.profile == Profiling::Waste).then(Waste::default),
        trace: settings.trace.as_deref().map(|path| Trace::new(path, settings.trace_slices)),
    })))
}

impl Tool for Profile {
    fn observe(&self, device: &'static Device, happening: &Happening<'_>) {
        let matters = match happening {
            Happening::Step(Step::Found { .. })
            | Happening::Step(Step::Unmatched { .. })
            | Happening::Step(Step::Bypassed { .. }) => false,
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

    fn call_began(&self, call: &Call) {
        with_thread(|thread| {
            let is_its = |row: &&Row| row.site == call.site && core::ptr::eq(row.name, call.name);
            let row = thread.recent.iter().flatten().copied().find(is_its).unwrap_or_else(|| {
                thread.recent.rotate_right(1);
                *thread.recent[0].insert(self.rows.get(call.site, call.name))
            });
            let active = thread.call.insert(ActiveCall::new(row));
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
            let waited = call.waiting_since.map_or(0, |since| end - since);
            let accounted = call.accounted + call.submit_time + waited;
            totals.calls += u64::from(!ended.resumed);
            totals.overhead += (end - call.began).saturating_sub(accounted);
            totals.bytes.iter_mut().zip(call.bytes).for_each(|(sum, bytes)| *sum += bytes);
            if call.timed.is_some() && !ended.resumed {
                totals.returns_early = call.in_flight != 0;
            }
            call.row.tally_next(call.kernel.filter(|_| totals.may_tally()));
            drop(totals);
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
            self.timers
                .all()
                .into_iter()
                .for_each(|timer| timer.collect_finished(self.trace.as_ref()));
        }
        report::publish(self, ending);
    }
}

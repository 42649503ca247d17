//! `outboard profile`: where the time goes, by source line, and which of it is wasted.
//!
//! [`follow`] takes each thread through its calls, unless [`skim`] can do with less. [`lanes`] times
//! their work, [`rows`] adds it up, [`waste`] judges the copies, and [`trace`] keeps a timeline.
//! Nothing grows with the length of the run.

mod follow;
mod lanes;
mod memory;
mod report;
mod rows;
pub(super) mod skim;
mod text;
mod thread;
mod trace;
mod waste;

pub use text::render;
pub use trace::{TRACE_HEAD, TRACE_TAIL};

use super::calls::{Call, is_housekeeping};
use super::{Ending, Tool};
use crate::device::Device;
use crate::settings::{Profiling, settings};
use lanes::Lanes;
use memory::Memory;
use outboard_core::driver::Direction;
use outboard_core::observe::Happening;
use rows::{Row, Rows};
use thread::{Serving, with_thread};
use trace::{Trace, What};
use waste::Waste;

/// The name of the calls in which a front end finds devices and loads images.
pub const START_UP: &str = "start-up";

/// Nanoseconds, by a clock that all processes of the machine share. A signal handler may ask.
#[inline]
pub(super) fn now() -> u64 {
    let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: there is room for the answer.
    unsafe { libc::clock_gettime(libc::CLOCK_MONOTONIC, &mut time) };
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// A copy that has been named, and not yet given to a queue.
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
    lanes: Lanes,
    memory: Memory,
    waste: Option<Waste>,
    trace: Option<Trace>,
}

/// The tool, if the settings turn it on.
pub(super) fn start() -> Option<&'static dyn Tool> {
    let settings = settings();
    if settings.profile == Profiling::Off && settings.trace.is_none() {
        return None;
    }
    super::signals::report_before_dying();
    Some(Box::leak(Box::new(Profile {
        began: now(),
        rows: Rows::default(),
        lanes: Lanes::default(),
        memory: Memory::new(settings.trace.is_some()),
        waste: (settings.profile == Profiling::Waste).then(Waste::default),
        trace: settings.trace.as_deref().map(|path| Trace::new(path, settings.trace_slices)),
    })))
}

impl Tool for Profile {
    fn observe(&self, device: &'static Device, happening: &Happening<'_>) {
        let matters = match happening {
            Happening::Found { .. } | Happening::Unmatched { .. } | Happening::Bypassed { .. } => {
                false
            }
            Happening::Aliased { .. } | Happening::Dropping { .. } | Happening::Delivered
                if !self.names_copies() =>
            {
                false
            }
            // Memory is counted whoever holds it, so that what is given back was counted before.
            Happening::Allocated { .. } | Happening::Freed { .. } | Happening::Closing => true,
            _ => !is_housekeeping(),
        };
        if matters {
            with_thread(|thread| {
                let skimmed = thread.call.as_mut().filter(|call| call.is_skimmed);
                if !skimmed.is_some_and(|call| self.skims(call, happening)) {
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
            let serving = thread.call.insert(Serving::new(row));
            // A trace needs every step.
            if self.trace.is_none() && !call.resumed {
                self.start_skimming(serving);
            }
        });
    }

    fn call_ended(&self, ended: &Call) {
        with_thread(|thread| {
            let Some(mut call) = thread.call.take() else { return };
            let (row, end) = (call.row, now());
            let mut totals = row.totals();
            if call.is_skimmed {
                self.stop_skimming(&mut call, &mut totals, end);
            }
            let waited = call.waiting_since.map_or(0, |since| end - since);
            let accounted = call.accounted + call.giving + waited;
            totals.calls += u64::from(!ended.resumed);
            totals.overhead += (end - call.began).saturating_sub(accounted);
            totals.bytes.iter_mut().zip(call.bytes).for_each(|(sum, bytes)| *sum += bytes);
            if call.timed.is_some() && !ended.resumed {
                totals.returns_early = call.in_flight != 0;
            }
            call.row.skim_next(call.kernel.filter(|_| totals.may_skim()));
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
            self.lanes.all().into_iter().for_each(|lane| lane.harvest(self.trace.as_ref()));
        }
        report::publish(self, ending);
    }
}

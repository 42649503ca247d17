//! Finds copies and mappings that the program could do without.
//!
//! Each copy is hashed, and compared with the last copy between the same host memory and device.
//!
//! Equal bytes do not prove waste, since an upload may be resetting data that a kernel has changed.
//! [`verdicts`] reads the device to decide that.

mod buffers;
mod copies;
mod digest;
mod findings;
mod fixes;
mod history;
mod verdicts;

pub(super) use buffers::Buffer;
pub(super) use copies::{awaits_downloads, forget_downloads};

use super::Transfer;
use super::rows::Row;
use crate::names;
use crate::tool::Ending;
use buffers::Reach;
use findings::{Culprit, Findings};
use history::History;
use outboard_core::Span;
use outboard_core::driver::{Direction, Launch, Queue};
use outboard_core::internal::Work;
use outboard_engine::Device;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;

/// Anything smaller is a scalar or two, which cost nothing to pack and are often equal by chance.
pub(super) const SMALLEST_JUDGED: u64 = 64;
/// A table that reaches this many entries is cleared. That can hide waste, but never invent any.
const MOST_RECORDS: usize = 64 << 10;

pub(super) fn span(start: u64, len: u64) -> Span {
    // The executor has refused any range that wraps.
    Span::new(start, len).or(Span::new(0, 0)).expect("an empty range at 0 is valid")
}

/// Where work is being queued, and for whom.
pub(super) struct Step {
    pub(super) device: &'static Device,
    pub(super) queue: Queue,
    pub(super) row: &'static Row,
    pub(super) queue_is_idle: bool,
}

#[derive(Default)]
struct State {
    histories: FxHashMap<usize, History>,
    findings: Findings,
}

fn judged(copies: &[Transfer]) -> impl Iterator<Item = Transfer> {
    copies.iter().copied().filter(|copy| copy.len >= SMALLEST_JUDGED)
}

fn culprit(row: &'static Row, label: usize) -> Culprit {
    Culprit { row, variable: names::variable(label) }
}

#[derive(Default)]
pub(super) struct Waste(Mutex<State>);

impl Waste {
    /// Runs `work` under the lock, so it must do nothing slow and look up no name.
    fn with<T>(&self, device: &Device, work: impl FnOnce(&mut History, &mut Findings) -> T) -> T {
        let State { histories, findings } = &mut *self.0.lock();
        work(histories.entry(core::ptr::from_ref(device).addr()).or_default(), findings)
    }

    /// The source of a copy on a device may be a peer's.
    fn read_anywhere(&self, range: Span) {
        self.0.lock().histories.values_mut().for_each(|history| history.read(range));
    }

    fn overwrite(&self, device: &Device, range: Span) {
        self.with(device, |history, findings| history.overwrite(range, findings));
    }

    pub(super) fn launched(&self, device: &Device, launch: &Launch<'_>) {
        self.with(device, |history, _| history.buffers.launch(launch.arguments.words()));
    }

    /// Returns whether the copy is large enough to judge. Any other is noted at once.
    pub(super) fn will_judge(&self, device: &Device, copy: Transfer) -> bool {
        if copy.len < SMALLEST_JUDGED {
            self.note(device, copy);
        }
        copy.len >= SMALLEST_JUDGED
    }

    /// Notes what a copy reads and writes on devices.
    fn note(&self, device: &Device, copy: Transfer) {
        if copy.direction != Direction::ToDevice {
            self.read_anywhere(span(copy.from, copy.len));
        }
        if copy.direction != Direction::ToHost {
            self.overwrite(device, span(copy.to, copy.len));
        }
    }

    pub(super) fn submitting(&self, step: &Step, work: Work<'_>, copies: &[Transfer]) {
        match work {
            Work::Fill(range) => self.overwrite(step.device, range),
            // Strided copies are not judged, and nor is the memory that they touch.
            Work::Rows { to, from, shape, .. } => {
                let (to, from) = (span(to, shape.extents().0), span(from, shape.extents().1));
                [to, from].into_iter().for_each(|range| self.read_anywhere(range));
                self.overwrite(step.device, to);
            }
            _ => judged(copies).for_each(|copy| self.copy(step, copy)),
        }
    }

    /// Notes a new mapping or allocation. `took` is the time that the call spent on making it.
    pub(super) fn gained(&self, device: &Device, row: &'static Row, buffer: Buffer, took: u64) {
        let culprit = culprit(row, buffer.label);
        self.with(device, |history, findings| history.buffers.add(buffer, culprit, took, findings));
    }

    pub(super) fn lost(&self, device: &Device, range: Span) {
        if range.len() >= SMALLEST_JUDGED {
            self.with(device, |history, findings| {
                history.overwrite(range, findings);
                history.buffers.remove(range.start());
            });
        }
    }

    pub(super) fn aliased(&self, device: &Device, host: u64, handed_out: bool) {
        let reach = if handed_out { Reach::Libraries } else { Reach::Kernels };
        self.with(device, |history, _| history.buffers.alias(host, reach));
    }

    pub(super) fn closed(&self, device: &Device) {
        self.with(device, |history, _| *history = History::default());
    }

    /// The findings, the costliest first. At an exit, uploads that are still unread are among them.
    pub(super) fn findings(&self, ending: Ending, rows: &[&Row]) -> Vec<super::schema::Waste> {
        let mut state = self.0.lock();
        let State { histories, findings } = &mut *state;
        if ending == Ending::Exit {
            histories
                .values_mut()
                .for_each(|history| history.overwrite(span(0, u64::MAX), findings));
        }
        let cases = findings.cases();
        drop(state);
        findings::ranked(cases, |case| fixes::fix(case, rows))
    }
}

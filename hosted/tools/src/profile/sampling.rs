//! A cheap path for the runs of a small region that are not sampled.
//!
//! Following every step of a small region would add a tenth to its time. So the device times only
//! some runs, the samples. The runs between them are only tallied: their length and their bytes are
//! counted, and the split of their time is estimated from the samples.
//!
//! A call is tallied for as long as it does what it has always done, which is to launch one kernel
//! and wait for it. At the first sign of anything else, the rest of the call is followed in full.
//!
//! If the profile is the only observer, the tally is kept in the hook itself, which saves passing
//! each happening on to the tools.

use super::rows::{Kind, Totals};
use super::thread::ActiveCall;
use super::{Profile, waste};
use crate::tool::tools;
use core::cell::Cell;
use outboard_core::internal::Step;
use outboard_core::observe::Happening;
use outboard_engine::Device;

/// A copy or mapping of this size ends the tally. Its time depends on its size, so it cannot be
/// estimated from other runs.
const SMALLEST_FOLLOWED: u64 = 64 << 10;

/// How far a tallied call has come.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Off,
    Expecting,
    Launched,
    Completed,
}

/// What the hook does for a tallied call.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Early {
    Nothing,
    /// The search for waste needs the other steps.
    DropDetails,
    Tally,
}

struct Tally {
    stage: Cell<Stage>,
    early: Cell<Early>,
    /// The handle of the kernel that the call always launches.
    kernel: Cell<u64>,
    /// What the hook has counted: the bytes copied, the net change in mapped bytes, and the peak of
    /// that change.
    bytes: [Cell<u64>; Kind::COPIES],
    mapped: Cell<i64>,
    most_mapped: Cell<i64>,
    /// The device that those are on.
    device: Cell<Option<&'static Device>>,
}

thread_local! {
    static TALLY: Tally = const {
        Tally {
            stage: Cell::new(Stage::Off),
            early: Cell::new(Early::Nothing),
            kernel: Cell::new(0),
            bytes: [const { Cell::new(0) }; _],
            mapped: Cell::new(0),
            most_mapped: Cell::new(0),
            device: Cell::new(None),
        }
    };
}

#[inline]
fn is_detail(happening: &Happening<'_>) -> bool {
    use Step::*;
    let Happening::Step(step) = happening else { return false };
    matches!(
        step,
        Found { .. }
            | Unmatched { .. }
            | Bypassed { .. }
            | Submitting { .. }
            | Submitted { .. }
            | Waiting { .. }
            | Delivered
            | Dropping { .. }
    )
}

impl Tally {
    /// Returns whether the happening is as usual, for copies and mappings below `limit`.
    #[inline]
    fn step(&self, happening: &Happening<'_>, limit: u64) -> bool {
        let next = match (happening, self.stage.get()) {
            (Happening::Copied { len, .. }, _) => return *len < limit,
            (Happening::Mapped { host, .. } | Happening::Unmapped { host, .. }, _) => {
                return host.len() < limit;
            }
            (Happening::Step(Step::Aliased { .. }), _) => return true,
            (Happening::Launched(launch), Stage::Expecting)
                if launch.kernel.handle == self.kernel.get() =>
            {
                Stage::Launched
            }
            (Happening::Completed { failure: None, .. }, Stage::Launched | Stage::Completed) => {
                Stage::Completed
            }
            _ => return false,
        };
        self.stage.set(next);
        true
    }

    #[inline]
    fn count(&self, device: &'static Device, happening: &Happening<'_>) {
        match *happening {
            Happening::Copied { direction, len, .. } => {
                self.bytes[Kind::of(direction) as usize].update(|sum| sum + len)
            }
            Happening::Mapped { host, .. } => self.map(device, host.len().cast_signed()),
            Happening::Unmapped { host, .. } => self.map(device, -host.len().cast_signed()),
            _ => {}
        }
    }

    #[inline]
    fn map(&self, device: &'static Device, change: i64) {
        self.device.set(Some(device));
        self.mapped.update(|mapped| mapped + change);
        self.most_mapped.update(|most| most.max(self.mapped.get()));
    }
}

/// Whether this thread's call is tallied, and no other tool is on.
#[inline]
pub(crate) fn is_alone() -> bool {
    TALLY.with(|tally| tally.early.get() != Early::Nothing)
}

/// For the hook of a device with no other observer: returns whether the happening needs nothing more.
#[inline]
pub(crate) fn absorbs_early(device: &'static Device, happening: &Happening<'_>) -> bool {
    TALLY.with(|tally| match tally.early.get() {
        Early::Nothing => false,
        _ if is_detail(happening) => true,
        // The runtime's own copies are not the program's.
        Early::Tally
            if matches!(happening, Happening::Copied { .. })
                && outboard_engine::observers::is_housekeeping() =>
        {
            true
        }
        Early::Tally if tally.step(happening, SMALLEST_FOLLOWED) => {
            tally.count(device, happening);
            true
        }
        Early::Tally | Early::DropDetails => false,
    })
}

impl Profile {
    #[inline]
    pub(super) fn start_tally(&self, call: &mut ActiveCall) {
        call.kernel = call.row.tallied_kernel();
        let Some(kernel) = call.kernel else { return };
        call.is_tallied = true;
        TALLY.with(|tally| {
            tally.stage.set(Stage::Expecting);
            tally.kernel.set(kernel);
            tally.early.set(match (tools().len(), &self.waste) {
                (1, None) => Early::Tally,
                (1, Some(_)) => Early::DropDetails,
                _ => Early::Nothing,
            });
        });
    }

    /// Counts what a tallied call has done by `end`.
    #[inline]
    pub(super) fn stop_tally(&self, call: &mut ActiveCall, totals: &mut Totals, end: u64) {
        call.is_tallied = false;
        let stage = TALLY.with(|tally| {
            tally.early.set(Early::Nothing);
            call.bytes.iter_mut().zip(&tally.bytes).for_each(|(sum, bytes)| *sum += bytes.take());
            let (mapped, most) = (tally.mapped.take(), tally.most_mapped.take());
            if (mapped != 0 || self.memory.may_peak_by(most.cast_unsigned()))
                && let Some(device) = tally.device.get()
            {
                self.memory.gain(device, most.cast_unsigned(), call.row);
                self.memory.lose(device, (most - mapped).cast_unsigned());
            }
            tally.stage.replace(Stage::Off)
        });
        match stage {
            Stage::Off | Stage::Expecting => return,
            Stage::Launched => {
                let time = totals.guess(Kind::Kernel, 0, 1);
                totals.add(Kind::Kernel, 0, time, false);
                totals.is_irregular = true;
            }
            Stage::Completed => {
                let work = totals.estimate(end - call.began);
                call.accounted += work.iter().sum::<u64>();
                Kind::ALL
                    .into_iter()
                    .zip(work)
                    .for_each(|(kind, time)| totals.add(kind, 0, time, false));
            }
        }
        call.mark = end;
    }

    /// For a happening of a tallied call that the hook passed on: returns whether it needs nothing more.
    pub(super) fn tallies(&self, call: &mut ActiveCall, happening: &Happening<'_>) -> bool {
        if is_detail(happening) {
            return true;
        }
        let limit = if self.waste.is_some() { waste::SMALLEST_JUDGED } else { SMALLEST_FOLLOWED };
        if TALLY.with(|tally| tally.step(happening, limit)) {
            return matches!(happening, Happening::Completed { .. });
        }
        let row = call.row;
        self.stop_tally(call, &mut row.totals(), super::now());
        false
    }
}

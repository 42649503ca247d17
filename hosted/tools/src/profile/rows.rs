//! The totals for each call site, or row, of the profile.
//!
//! A row also decides which of its runs the device times, and estimates the others from those
//! samples.

use super::queued_samples::QueuedSamples;
use crate::Site;
use crate::names::KernelName;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use outboard_core::driver::Direction;
use parking_lot::{Mutex, MutexGuard, RwLock};
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A call's first runs are all timed on the device.
const FIRST_TIMED: u64 = 8;
/// After those, a run is timed whenever the call has used the device for this many nanoseconds
/// since the last sample. A run's events cost some 40 us, so this keeps their cost well under 1%.
const TIME_BETWEEN_SAMPLES: u64 = 20_000_000;
/// The typical run is the median of this many: the first are slow, and any can be held up.
const SAMPLES: usize = 5;

/// The kind of an operation. A fill counts as a copy on the device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(super) enum Kind {
    ToDevice,
    ToHost,
    OnDevice,
    Kernel,
}

impl Kind {
    pub(super) const COPIES: usize = 3;
    pub(super) const COUNT: usize = 4;
    pub(super) const ALL: [Self; Self::COUNT] =
        [Self::ToDevice, Self::ToHost, Self::OnDevice, Self::Kernel];

    pub(super) fn of(direction: Direction) -> Self {
        match direction {
            Direction::ToDevice => Self::ToDevice,
            Direction::ToHost => Self::ToHost,
            Direction::OnDevice => Self::OnDevice,
        }
    }
}

/// One run of a call that waits for its work, in nanoseconds.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Run {
    /// By [`Kind`].
    pub(super) work: [u64; Kind::COUNT],
    /// On the host's clock, from queueing the first operation to seeing the last complete.
    pub(super) span: u64,
}

#[derive(Clone)]
pub(super) struct KernelTotals {
    pub(super) name: Option<Arc<KernelName>>,
    pub(super) launches: u64,
    /// Those that the device timed.
    pub(super) timed: u64,
    pub(super) time: u64,
    queued: QueuedSamples,
}

impl KernelTotals {
    pub(super) fn name(&self) -> &str {
        self.name.as_ref().map_or("kernel", |name| &name.readable)
    }
}

#[derive(Clone, Default)]
pub(super) struct Totals {
    pub(super) calls: u64,
    pub(super) overhead: u64,
    /// By [`Kind`].
    pub(super) time: [u64; Kind::COUNT],
    pub(super) bytes: [u64; Kind::COPIES],
    pub(super) kernels: Vec<KernelTotals>,
    /// The calls whose wait `OUTBOARD_DEFER_WAITS` would remove.
    pub(super) deferrable: u64,
    queued_copies: [QueuedSamples; Kind::COPIES],
    /// Some run polled for its kernel, or was tallied and did not wait for it.
    pub(super) is_irregular: bool,
    /// Its runs so far only copied, and waited.
    only_copies: bool,
    sampled: u64,
    samples: [Run; SAMPLES],
    typical: Run,
    since_sample: u64,
}

impl Totals {
    #[inline]
    fn is_due(&self) -> bool {
        self.sampled < FIRST_TIMED || self.since_sample >= TIME_BETWEEN_SAMPLES
    }

    /// Whether the next run can be tallied instead of followed. See `sampling`.
    #[inline]
    pub(super) fn may_tally(&self) -> bool {
        self.kernels.len() == 1 && !(self.is_irregular || self.is_due())
    }

    /// Whether the run that is starting, and is likely to wait for its work, should be timed on the
    /// device.
    #[inline]
    pub(super) fn wants_events(&mut self) -> bool {
        if self.kernels.len() > 1 {
            return true;
        }
        let is_due = self.is_due();
        if is_due {
            self.since_sample = 0;
        }
        is_due && !self.only_copies
    }

    /// Notes a run that the host's clock was enough for.
    pub(super) fn note_only_copies(&mut self) {
        self.only_copies = self.kernels.is_empty();
    }

    /// Notes a run that the device timed.
    pub(super) fn learn(&mut self, run: Run) {
        self.samples[self.sampled as usize % SAMPLES] = run;
        self.sampled += 1;
        self.since_sample += run.span;
        let median = |of: &dyn Fn(&Run) -> u64| {
            let mut values = self.samples.each_ref().map(of);
            let values = &mut values[..SAMPLES.min(self.sampled as usize)];
            values.sort_unstable();
            values[(values.len() - 1) / 2]
        };
        let work = core::array::from_fn(|kind| median(&|run| run.work[kind]));
        self.typical = Run { work, span: median(&|run| run.span) };
    }

    /// Splits `span`, the length of a run that only the host timed, among the kinds of work.
    ///
    /// Events slow a run down, so most runs are shorter than the typical sample, and are split in
    /// its proportions. If a run is longer, the excess goes to its kernel.
    #[inline]
    pub(super) fn estimate(&mut self, span: u64) -> [u64; Kind::COUNT] {
        self.since_sample += span;
        let Run { work, span: typical } = self.typical;
        let total: u64 = work.iter().sum();
        // Events explain idle time of up to half the work. Any more in the sample was a wait for
        // something else, and must not scale the work down.
        let fitting = typical.clamp(total, total + total / 2).max(1);
        let scale = span.min(typical).min(fitting) as f64 / fitting as f64;
        let mut work = work.map(|time| (time as f64 * scale) as u64);
        work[Kind::Kernel as usize] += span.saturating_sub(typical);
        work
    }

    /// The samples of the row's work that outlives its call. `kernel` is an index from [`Totals::kernel`].
    #[inline]
    pub(super) fn queued_samples(&mut self, kind: Kind, kernel: u32) -> &mut QueuedSamples {
        match kind {
            Kind::Kernel => &mut self.kernels[kernel as usize].queued,
            _ => &mut self.queued_copies[kind as usize],
        }
    }

    /// The estimate for an operation that nobody timed: from those samples, or else the mean so far.
    pub(super) fn guess(&mut self, kind: Kind, kernel: u32, size: u64) -> u64 {
        match (self.queued_samples(kind, kernel).estimate(size), kind) {
            (0, Kind::Kernel) => {
                let kernel = &self.kernels[kernel as usize];
                kernel.time / kernel.launches.max(1)
            }
            (0, _) => self.time_for(kind, size),
            (estimate, _) => estimate,
        }
    }

    /// The index of a kernel among those that the call launches.
    #[inline]
    pub(super) fn kernel(&mut self, name: Option<Arc<KernelName>>) -> u32 {
        let is_same = |known: &KernelTotals| match (&known.name, &name) {
            (Some(known), Some(name)) => Arc::ptr_eq(known, name) || known.symbol == name.symbol,
            (known, name) => known.is_none() && name.is_none(),
        };
        let index = self.kernels.iter().position(is_same).unwrap_or_else(|| {
            self.only_copies = false;
            let queued = QueuedSamples::default();
            self.kernels.push(KernelTotals { name, launches: 0, timed: 0, time: 0, queued });
            self.kernels.len() - 1
        });
        index as u32
    }

    #[inline]
    pub(super) fn add(&mut self, kind: Kind, kernel: u32, time: u64, timed: bool) {
        self.time[kind as usize] += time;
        if let Some(kernel) = self.kernels.get_mut(kernel as usize).filter(|_| kind == Kind::Kernel)
        {
            kernel.launches += 1;
            kernel.timed += u64::from(timed);
            kernel.time += time;
        }
    }

    /// The share of its time for copies of this kind that `bytes` of them took.
    pub(super) fn time_for(&self, kind: Kind, bytes: u64) -> u64 {
        let share = bytes as f64 / self.bytes[kind as usize].max(bytes).max(1) as f64;
        (self.time[kind as usize] as f64 * share) as u64
    }
}

/// One construct or call in the program.
pub(super) struct Row {
    pub(super) site: Site,
    pub(super) name: &'static str,
    totals: Mutex<Totals>,
    /// The handle of its kernel if its next run is to be tallied, and else 0.
    tallied: AtomicU64,
    /// Its last run returned with work in flight.
    pub(super) returns_early: AtomicBool,
}

impl Row {
    #[inline]
    pub(super) fn totals(&self) -> MutexGuard<'_, Totals> {
        self.totals.lock()
    }

    #[inline]
    pub(super) fn tallied_kernel(&self) -> Option<u64> {
        Some(self.tallied.load(Relaxed)).filter(|&handle| handle != 0)
    }

    #[inline]
    pub(super) fn tally_next(&self, kernel: Option<u64>) {
        self.tallied.store(kernel.unwrap_or(0), Relaxed);
    }

    pub(super) fn id(&self) -> usize {
        core::ptr::from_ref(self).addr()
    }
}

#[derive(Default)]
pub(super) struct Rows(RwLock<FxHashMap<(Site, &'static str), &'static Row>>);

impl Rows {
    #[inline]
    pub(super) fn get(&self, site: Site, name: &'static str) -> &'static Row {
        let known = self.0.read().get(&(site, name)).copied();
        known.unwrap_or_else(|| {
            let new = || {
                &*Box::leak(Box::new(Row {
                    site,
                    name,
                    totals: Mutex::default(),
                    tallied: 0.into(),
                    returns_early: false.into(),
                }))
            };
            *self.0.write().entry((site, name)).or_insert_with(new)
        })
    }

    pub(super) fn all(&self) -> Vec<&'static Row> {
        self.0.read().values().copied().collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn trained() -> Totals {
        let mut totals = Totals::default();
        for kernel in [900_000, 6000, 6000, 6000, 70_000, 6000, 6000, 6000] {
            assert!(totals.wants_events());
            totals.learn(Run { work: [2000, 0, 0, kernel], span: kernel + 10_000 });
        }
        totals
    }

    #[test]
    fn an_estimate_is_the_median_run_fitted_to_the_span() {
        let mut totals = trained();
        assert_eq!(totals.estimate(16_000), [2000, 0, 0, 6000]);
        assert_eq!(totals.estimate(12_000), [2000, 0, 0, 6000]);
        assert_eq!(totals.estimate(6000), [1000, 0, 0, 3000]);
        assert_eq!(totals.estimate(116_000), [2000, 0, 0, 106_000]);
        assert_eq!(Totals::default().estimate(700), [0, 0, 0, 700]);
    }

    #[test]
    fn short_runs_are_sampled_and_long_ones_all_timed() {
        for (span, expected) in [(100_000, 4), (20_000_000, 999)] {
            let (mut totals, mut timed) = (trained(), 0);
            for _ in 0..1000 {
                if totals.wants_events() {
                    totals.learn(Run { work: [0, 0, 0, span], span });
                    timed += 1;
                } else {
                    totals.estimate(span);
                }
            }
            assert_eq!(timed, expected);
        }
    }
}

//! Chooses which runs of a queued kernel or copy the device times, and estimates the others.
//!
//! Timing an operation takes five calls of the driver, and queueing it takes one. So a program that
//! queues short kernels would run several times slower if each were timed.

use core::hash::BuildHasher;
use rustc_hash::FxBuildHasher;

/// Every run is timed until this many have been measured.
const FIRST_TIMED: usize = 8;
/// After those, there is on average one sample for this many nanoseconds of work. Events then cost
/// about 1% of the device's time.
const TIME_BETWEEN_SAMPLES: u64 = 1_000_000;
/// However short the work is, about one run in this many is timed.
const RUNS_BETWEEN_SAMPLES: u64 = 64;
/// The estimate is the mean of this many. A median would be wrong for a kernel that serves several
/// sizes, as in multigrid.
const RECENT: usize = 16;
/// A submission that takes this many nanoseconds was held up on the host.
const SLOW_SUBMISSION: u64 = 100_000;

/// The samples of one kernel, or of one call's copies in one direction. A `size` is a copy's bytes,
/// and 1 for a kernel.
#[derive(Clone, Default)]
pub(super) struct QueuedSamples {
    /// Nanoseconds for each unit of size.
    recent: [f32; RECENT],
    mean: f32,
    measured: usize,
    /// The estimated time of the runs since the last sample, and the time at which the next is due.
    since_sample: u64,
    due_at: u64,
    chosen: u64,
    last_was_dropped: bool,
}

impl QueuedSamples {
    /// Whether the run that is being queued should be timed.
    #[inline]
    pub(super) fn wants_events(&mut self, size: u64) -> bool {
        self.since_sample += self.estimate(size).max(TIME_BETWEEN_SAMPLES / RUNS_BETWEEN_SAMPLES);
        if self.measured >= FIRST_TIMED && self.since_sample < self.due_at {
            return false;
        }
        // The gaps vary, so that the samples do not all fall on the same step of the program's loop.
        self.chosen = FxBuildHasher.hash_one(self.chosen.wrapping_add(1));
        self.due_at = TIME_BETWEEN_SAMPLES / 2 + self.chosen % TIME_BETWEEN_SAMPLES;
        self.since_sample = 0;
        true
    }

    /// Notes a run that the device timed, and how long the host took to submit it.
    pub(super) fn learn(&mut self, time: u64, size: u64, submission: u64) {
        // An idle device passes the first event at once, and so also measures a pause of the host, as
        // when the driver loads the kernel. Two such samples in a row are taken for a real change.
        let is_doubtful = submission > SLOW_SUBMISSION && time / 4 > self.estimate(size);
        self.last_was_dropped = is_doubtful && !self.last_was_dropped;
        if !self.last_was_dropped {
            self.recent[self.measured % RECENT] = time as f32 / size.max(1) as f32;
            self.measured += 1;
            self.mean = self.recent.iter().sum::<f32>() / self.measured.min(RECENT) as f32;
        }
    }

    /// The likely time of a run, or 0 if none has been measured.
    #[inline]
    pub(super) fn estimate(&self, size: u64) -> u64 {
        (self.mean * size as f32) as u64
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Runs the cycle of times 10,000 times. Returns the share of runs that were timed, and the
    /// total that a profile would show as a share of the true one.
    fn sampled(cycle: &[u64]) -> (f64, f64) {
        let (mut samples, mut timed, mut total) = (QueuedSamples::default(), 0, 0);
        let runs = cycle.repeat(10_000);
        for &time in &runs {
            if samples.wants_events(1) {
                samples.learn(time, 1, 0);
                (timed, total) = (timed + 1, total + time);
            } else {
                total += samples.estimate(1);
            }
        }
        (f64::from(timed) / runs.len() as f64, total as f64 / runs.iter().sum::<u64>() as f64)
    }

    #[test]
    fn short_runs_are_sampled_and_long_ones_all_timed() {
        let (timed, total) = sampled(&[5000]);
        assert!((0.01..0.02).contains(&timed) && total == 1.0, "{timed} {total}");
        assert_eq!(sampled(&[2_000_000]), (1.0, 1.0));
    }

    #[test]
    fn a_cycle_of_sizes_is_estimated_fairly() {
        for cycle in [&[2000, 14_000][..], &[256_000, 64_000, 16_000, 4000]] {
            let (timed, total) = sampled(cycle);
            assert!(timed < 0.15 && (0.85..1.15).contains(&total), "{timed} {total}");
        }
    }

    #[test]
    fn one_pause_of_the_host_is_left_out_and_a_lasting_change_is_not() {
        let mut samples = QueuedSamples::default();
        samples.learn(5000, 1, 3000);
        samples.learn(905_000, 1, 900_000);
        assert_eq!(samples.estimate(1), 5000);
        samples.learn(905_000, 1, 900_000);
        assert_eq!(samples.estimate(1), 455_000);
    }
}

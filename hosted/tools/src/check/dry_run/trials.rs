//! Runs a kernel on different fills, and finds the suspects that its results depend on.

use super::suspects::{self, Bytes, Sort, Suspect, memory};
use super::{Given, Verdict, launch, pointers};
use crate::check::state::Locked;
use core::hash::Hasher;
use core::ops::Range;
use core::time::Duration;
use outboard_core::Span;
use outboard_core::driver::Launch;
use outboard_engine::Device;
use outboard_process::sandbox::trials::Trials;
use std::time::Instant;
use twox_hash::XxHash3_64;

/// The bytes that the three fills use. As numbers of any type they are zero, large and positive, and
/// large and negative, so that one of them changes a sum, a maximum, a minimum or a comparison.
const STRAY: [u8; 3] = [0, 0x5b, 0xdb];
const UNWRITTEN: [u8; 3] = [0, 0x5a, 0xda];

/// Kernels are given this many times as long as the first trial took. A fill can make a loop endless.
const PATIENCE: u32 = 8;
const LEAST_LIMIT: Duration = Duration::from_millis(200);

struct Experiment<'a> {
    trials: &'a Trials,
    device: &'a Device,
    launch: &'a Launch<'a>,
    suspects: Vec<Suspect>,
    /// The memory that the kernel can write its results to.
    results: Vec<Span>,
    limit: Duration,
}

/// All that the copy does. There is no verdict if the kernel does not come to an end.
pub(super) fn experiment(
    trials: &Trials,
    locked: &Locked<'_>,
    given: &Given<'_>,
    limit: Duration,
) -> Option<Verdict> {
    // libomp would otherwise visit every core, in each trial, to learn how they are related.
    trials.set_variable(c"KMP_TOPOLOGY_METHOD", Some(c"flat"));
    let reach = suspects::reach(&locked.state.log, given);
    let mut experiment = Experiment {
        trials,
        device: locked.device,
        launch: given.launch,
        suspects: suspects::list(&locked.state.log, &reach, given),
        results: reach.iter().filter(|it| it.is_live()).map(|it| it.body).collect(),
        limit,
    };
    let began = Instant::now();
    let plain = experiment.run(0..0, 0)?;
    experiment.limit = LEAST_LIMIT + PATIENCE * began.elapsed();
    let mut verdict = Verdict::default();
    let followed = pointers::find(trials, locked, given, &reach, experiment.limit);
    verdict.pointers.iter_mut().zip(followed).for_each(|(place, it)| *place = Some(it));

    let all = 0..experiment.suspects.len();
    if all.is_empty()
        || [1, 2].into_iter().all(|fill| experiment.run(all.clone(), fill) == Some(plain))
    {
        return Some(verdict);
    }
    let culprits = experiment.find_culprits(limit, verdict.reads.len())?;
    // The kernel may count on the threads that it asks for, and read something else with only one.
    let is_confirmed =
        |&(at, fill): &(usize, usize)| experiment.run(at..at + 1, fill) != Some(plain);
    let culprits =
        culprits.into_iter().filter(is_confirmed).map(|(at, _)| &experiment.suspects[at]);
    verdict
        .reads
        .iter_mut()
        .zip(culprits)
        .for_each(|(place, it)| *place = Some((it.sort, it.block)));
    Some(verdict)
}

impl Experiment<'_> {
    /// Finds up to `most` suspects that change the results, each with a fill that does so.
    ///
    /// With several threads a sum of floating-point numbers can differ from run to run. So these
    /// trials have one thread, and a kernel that still does not repeat itself gets no verdict.
    fn find_culprits(&mut self, limit: Duration, most: usize) -> Option<Vec<(usize, usize)>> {
        const ONE_THREAD: [&core::ffi::CStr; 2] =
            [c"KMP_DEVICE_THREAD_LIMIT", c"KMP_TEAMS_THREAD_LIMIT"];
        ONE_THREAD.into_iter().for_each(|name| self.trials.set_variable(name, Some(c"1")));
        self.limit = self.limit.max(limit);
        let began = Instant::now();
        let plain = self.run(0..0, 0)?;
        self.limit = LEAST_LIMIT + PATIENCE * began.elapsed();
        let mut culprits = Vec::<(usize, usize)>::new();
        for fill in [1, 2] {
            let mut open = Vec::from([Range { start: 0, end: self.suspects.len() }]);
            while let Some(part) = open.pop().filter(|_| culprits.len() < most) {
                let is_known = part.clone().all(|at| culprits.iter().any(|it| it.0 == at));
                if is_known || self.run(part.clone(), fill) == Some(plain) {
                    continue;
                }
                if part.len() > 1 {
                    let middle = part.start.midpoint(part.end);
                    open.extend([middle..part.end, part.start..middle]);
                } else if self.run(0..0, 0) == Some(plain) {
                    culprits.push((part.start, fill));
                } else {
                    return None;
                }
            }
        }
        ONE_THREAD.into_iter().for_each(|name| self.trials.set_variable(name, None));
        Some(culprits)
    }

    /// A digest of the kernel's results when the `chosen` suspects have this fill, and the others
    /// the first. `None` if it crashes or does not end.
    fn run(&self, chosen: Range<usize>, fill: usize) -> Option<u64> {
        self.trials.run(self.limit, || {
            let mut stale = Vec::new();
            for (at, suspect) in self.suspects.iter().enumerate() {
                let fill = if chosen.contains(&at) { fill } else { 0 };
                // SAFETY: this is a trial, and the kernel has not begun.
                unsafe { suspect.fill(fill, &mut stale) };
            }
            launch(self.device, self.launch)?;
            // A byte that the kernel has left alone must count the same with either value.
            for (span, old, new) in stale {
                // SAFETY: this is a trial, and the kernel has ended.
                let bytes = unsafe { memory(span) }.iter_mut().zip(old.iter().zip(new));
                bytes
                    .filter(|(byte, (old, new))| **byte == **old || **byte == **new)
                    .for_each(|(byte, _)| *byte = 0);
            }
            Some(self.digest())
        })
    }

    /// Unwritten bytes that have been left alone or merely copied count the same with every fill.
    fn digest(&self) -> u64 {
        let has_unwritten = self.suspects.iter().any(|it| it.sort == Sort::Unwritten);
        let (mut hasher, mut plain) = (XxHash3_64::new(), [0; 16 << 10]);
        for &span in &self.results {
            // SAFETY: this is a trial, and the kernel has ended.
            let bytes = unsafe { memory(span) };
            if !has_unwritten {
                hasher.write(bytes);
                continue;
            }
            for part in bytes.chunks(plain.len()) {
                for (to, &byte) in plain.iter_mut().zip(part) {
                    *to = if byte == UNWRITTEN[1] || byte == UNWRITTEN[2] { 0 } else { byte };
                }
                hasher.write(&plain[..part.len()]);
            }
        }
        hasher.finish()
    }
}

impl Suspect {
    /// Adds to `stale` the old and the new values of the bytes that the host has changed.
    ///
    /// # Safety
    ///
    /// As for [`memory`].
    unsafe fn fill<'a>(&'a self, fill: usize, stale: &mut Vec<(Span, Vec<u8>, &'a [u8])>) {
        // SAFETY: the caller's promise.
        let memory = |span| unsafe { memory(span) };
        match &self.bytes {
            &Bytes::All(span) => memory(span).fill(STRAY[fill]),
            &Bytes::Holding(span, pattern) => {
                for word in memory(span).as_chunks_mut().0 {
                    *word =
                        if *word == pattern.to_le_bytes() { [UNWRITTEN[fill]; 4] } else { *word };
                }
            }
            Bytes::Replaced(runs) => {
                for (span, new) in runs {
                    stale.push((*span, memory(*span).to_vec(), new));
                    if fill == 1 {
                        memory(*span).copy_from_slice(new);
                    }
                }
            }
        }
    }
}

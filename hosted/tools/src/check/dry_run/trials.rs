//! Runs a kernel on different fills, and finds the suspects that its results depend on.

use super::suspects::{self, Bytes, Sort, Suspect, memory};
use super::{Given, Verdict, launch, pointers};
use crate::check::patterns::words;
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

/// The bytes of the fills. As numbers of any type the first three are zero, large and positive, and
/// large and negative, so that one of them changes a sum, a maximum or a minimum. Only unwritten
/// memory gets the last two: a `bool` that is true, and the complement of the second.
const STRAY: [u8; 5] = [0, 0x5b, 0xdb, 0, 0];
const UNWRITTEN: [u8; 5] = [0, 0x5a, 0xda, 1, 0xa5];
const TRUE: usize = 3;
const COMPLEMENTS: [usize; 2] = [1, 4];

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
    trials.leave_out(
        suspects::out_of_reach(&locked.state.log, &reach).map(|it| it.start()..it.end()),
    );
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
    let fills = if experiment.has_unwritten() { &[1, 2, TRUE][..] } else { &[1, 2] };
    let plain = |fill| if fill == TRUE { experiment.run(0..0, TRUE) } else { Some(plain) };
    let differs =
        |&fill: &usize| !all.is_empty() && experiment.run(all.clone(), fill) != plain(fill);
    let fills = Vec::from_iter(fills.iter().copied().filter(differs).map(|it| (it, plain(it))));
    if fills.is_empty() {
        return Some(verdict);
    }
    let culprits = experiment.find_culprits(limit, &fills, verdict.reads.len())?;
    // The kernel may count on the threads that it asks for, and read something else with only one.
    let is_confirmed = |&(at, fill): &(usize, usize)| {
        !fills.contains(&(fill, experiment.run(at..at + 1, fill)))
            && !experiment.is_harmless(at, fill)
    };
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
    fn find_culprits(
        &mut self,
        limit: Duration,
        fills: &[(usize, Option<u64>)],
        most: usize,
    ) -> Option<Vec<(usize, usize)>> {
        const ONE_THREAD: [&core::ffi::CStr; 2] =
            [c"KMP_DEVICE_THREAD_LIMIT", c"KMP_TEAMS_THREAD_LIMIT"];
        ONE_THREAD.into_iter().for_each(|name| self.trials.set_variable(name, Some(c"1")));
        self.limit = self.limit.max(limit);
        let mut culprits = Vec::<(usize, usize)>::new();
        for &(fill, _) in fills {
            let began = Instant::now();
            let plain = self.run(0..0, fill)?;
            self.limit = LEAST_LIMIT + PATIENCE * began.elapsed();
            let mut open = Vec::from([Range { start: 0, end: self.suspects.len() }]);
            while let Some(part) = open.pop().filter(|_| culprits.len() < most) {
                let is_known = part.clone().all(|at| culprits.iter().any(|it| it.0 == at));
                if is_known || self.run(part.clone(), fill) == Some(plain) {
                    continue;
                }
                if part.len() > 1 {
                    let middle = part.start.midpoint(part.end);
                    open.extend([middle..part.end, part.start..middle]);
                } else if self.run(0..0, fill) == Some(plain) {
                    culprits.push((part.start, fill));
                } else {
                    return None;
                }
            }
        }
        ONE_THREAD.into_iter().for_each(|name| self.trials.set_variable(name, None));
        Some(culprits)
    }

    fn has_unwritten(&self) -> bool {
        self.suspects.iter().any(|it| it.sort == Sort::Unwritten)
    }

    /// Whether unwritten bytes change the results only in a way that correct programs have.
    fn is_harmless(&self, at: usize, fill: usize) -> bool {
        let Bytes::Holding(span, pattern) = self.suspects[at].bytes else { return false };
        // SAFETY: this is the copy, in which no trial is running.
        let are_unwritten = Vec::from_iter(words(unsafe { memory(span) }).map(|it| it == pattern));
        // SAFETY: each use is in a trial, after the kernel has ended.
        let unwritten_in = |span| unsafe { memory(span) }.chunks_mut(4).zip(&are_unwritten);
        let unwritten_in = |span| unwritten_in(span).filter(|it| *it.1).flat_map(|it| it.0);
        let are_alike = |fill, blind: &dyn Fn() -> bool| {
            let [plain, filled] = [0..0, at..at + 1].map(|it| self.run_then(it, fill, blind));
            plain.zip(filled).filter(|(plain, filled)| plain.0 == filled.0).map(|it| it.1.1)
        };

        // An assignment to a bit-field keeps the other bits of its byte. Unlike `|=`, it clears some.
        let keeps_bits = |fill: usize| {
            let bits = UNWRITTEN[fill];
            let restore = |byte: &mut u8| core::mem::replace(byte, *byte | bits) & bits != bits;
            are_alike(fill, &|| unwritten_in(span).map(restore).fold(false, |any, it| any | it))
        };
        if let [Some(one), Some(other)] = COMPLEMENTS.map(keeps_bits) {
            return one || other;
        }

        // A loop over whole rows takes their padding into the padding of arrays of the same size.
        let gaps = are_unwritten.chunk_by(|one, next| one == next).filter(|run| run[0]).count();
        let is_padded =
            gaps > 2 && 2 * are_unwritten.iter().filter(|it| **it).count() < are_unwritten.len();
        let clear_padding = || {
            let others = self.results.iter().filter(|it| it.len() == span.len() && **it != span);
            others.flat_map(|&it| unwritten_in(it)).for_each(|byte| *byte = 0);
            true
        };
        is_padded && are_alike(fill, &clear_padding).is_some()
    }

    /// A digest of the kernel's results when the `chosen` suspects have this fill, and the others
    /// the first. `None` if it crashes or does not end.
    fn run(&self, chosen: Range<usize>, fill: usize) -> Option<u64> {
        self.run_then(chosen, fill, &|| true).map(|(digest, _)| digest)
    }

    /// The same, with `blind` to change the results before the digest is taken. Returns its answer too.
    fn run_then(
        &self,
        chosen: Range<usize>,
        fill: usize,
        blind: &dyn Fn() -> bool,
    ) -> Option<(u64, bool)> {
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
            let answer = blind();
            Some((self.digest(UNWRITTEN[fill]), answer))
        })
    }

    /// Unwritten bytes that have been left alone or merely copied count the same with the first
    /// three fills, and with the one whose byte is `own`.
    fn digest(&self, own: u8) -> u64 {
        let has_unwritten = self.has_unwritten();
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
                    *to = if (byte == UNWRITTEN[1]) | (byte == UNWRITTEN[2]) | (byte == own) {
                        0
                    } else {
                        byte
                    };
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
                // Each page that a trial writes to has to be copied first.
                let has_any =
                    |part: &&mut [u8]| words(part).fold(false, |any, it| any | (it == pattern));
                for part in memory(span).chunks_mut(256).filter(has_any) {
                    for word in part.as_chunks_mut().0 {
                        *word = if *word == pattern.to_le_bytes() {
                            [UNWRITTEN[fill]; 4]
                        } else {
                            *word
                        };
                    }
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

//! Looks for the checker's patterns in what the program has copied from a device, and in its uploads
//! to tell which of those a kernel cannot be blamed for.

use super::allocation_log::{Block, Fill, Sort};
use super::budget::Task;
use super::digests::read_host;
use super::doubtful::{Left, Remains};
use super::findings::{Act, Finding};
use super::patterns::{Traces, guard, is_no_accident, is_sum_with_guard, unwritten};
use super::state::Locked;
use super::{between, reads_of};
use crate::Site;
use outboard_core::Span;

/// Gaps of up to this many bytes, on average, may be fields of a structure that are not in use.
const LONGEST_FIELD: u64 = 256;

/// A copy to the host.
pub(super) struct Download {
    pub(super) device: Span,
    pub(super) host: u64,
    pub(super) act: Act,
}

/// What the whole words of a copy hold.
struct Scan {
    traces: Traces,
    /// The device address of the first.
    start: u64,
    host: Span,
}

impl Locked<'_> {
    /// Scans the host's side of a copy from or to `block`, if there is time.
    fn scan(&self, block: &Block, copy: (Span, u64), task: (&str, Site)) -> Option<Scan> {
        let (device, host) = copy;
        let skipped = device.start().wrapping_neg() % 4;
        let (start, host) =
            (device.start() + skipped, between(host + skipped, host + device.len()));
        let task = Task::reading((task, block.origin()), host.len(), 0);
        let _spending = self.checked.budget.admit(task)?;
        let (own, mut traces, mut bytes) = (unwritten(block.id), Traces::default(), Vec::new());
        for part in reads_of(host) {
            read_host(part, &mut bytes).then_some(())?;
            traces.scan(own, start, &bytes);
        }
        Some(Scan { traces, start, host })
    }

    /// Host memory that the program has not set may hold patterns, left by the checker's own buffers
    /// or by an earlier download. If they are uploaded, they will come back.
    pub(super) fn check_upload(&mut self, device: Span, host: u64, act: &Act) -> Option<()> {
        let block = self.state.log.holder(device.start())?;
        let is_clean = (!block.is_tainted || device.covers(block.body))
            && self
                .scan(block, (device, host), ("upload", act.site))
                .is_some_and(|it| it.traces.foreign.or(it.traces.outlier).is_none());
        self.state.log.holder_mut(device.start())?.is_tainted = !is_clean;
        Some(())
    }

    /// Call it once the bytes have arrived.
    pub(super) fn check_download(
        &mut self,
        Download { device, host, act }: Download,
    ) -> Option<()> {
        let log = &self.state.log;
        let block = log.holder(device.start()).or_else(|| log.ever_around(device.start()))?;
        let Scan { mut traces, start, host } =
            self.scan(block, (device, host), ("download", act.site))?;
        if block.is_tainted {
            (traces.foreign, traces.outlier, traces.sums) = (None, None, 0);
        }

        let source_of = |pattern: fn(u64) -> u32| {
            traces.foreign.and_then(|word| log.newest(|it| pattern(it.id) == word))
        };
        if let Some(source) = source_of(|id| guard(id, false)) {
            let finding = self.describe_guard(block, source, &act);
            self.findings.extend(finding);
            return Some(());
        }
        if let Some(finding) = traces.outlier.and_then(|word| self.describe_sum(block, word, &act))
        {
            self.findings.push(finding);
            return Some(());
        }
        let is_padding = traces.aligned == 0 && traces.gaps > 1;
        let (source, extent) = match source_of(unwritten).filter(|it| it.fill != Fill::Gone) {
            Some(source) => (source, None),
            None if is_no_accident(traces.unwritten, host.len()) && !is_padding => {
                (block, Some(between(start + traces.extent.0, start + traces.extent.1 + 4)))
            }
            None => {
                // A sum with a NaN or with the pattern is all that can be seen of such a read.
                let is_computed = traces.words >= 4
                    && (2 * traces.sums > traces.words || traces.plain_nans == traces.words);
                let warns = is_computed && block.fill == Fill::Untried;
                let finding = warns.then(|| describe_computed(block, &act));
                self.findings.extend(finding);
                return Some(());
            }
        };
        if matches!(source.fill, Fill::Reported | Fill::Gone) {
            return None;
        }
        // A buffer that is only partly used is no mistake, unless the host reads the rest.
        // Nor is a copy with no kernel before it, as in a benchmark.
        let has_run = self.checked.runs.lock().newest().any(|(run, _)| run.id > block.id);
        let is_all = traces.unwritten == traces.words && has_run;
        let is_suspect = is_all || extent.is_none() && source.fill == Fill::Untried;
        let fallback = is_suspect.then(|| describe_unwritten(false, block, source, extent, &act));
        let may_be_fields = traces.gaps > 2 && 4 * traces.unwritten <= LONGEST_FIELD * traces.gaps;
        let remains = Remains::Unwritten { source: source.key(), extent, act, may_be_fields };
        let (block, source) = (block.key(), source.key());
        // This watch explains the block, so nothing need be guessed when it is dropped.
        self.state.log.set_fill(source, Fill::Watched);
        self.leave_to_host(Left {
            block,
            host,
            remains,
            fallback,
            is_followed: true,
            is_new: true,
        });
        Some(())
    }

    fn describe_guard(&self, block: &Block, source: &Block, act: &Act) -> Option<Finding> {
        let action = match source.quarantined {
            true => format!("read {source} after it was freed, or beside it"),
            false => format!("read before or past {source}"),
        };
        let (key, origin) = (source.key(), source.origin());
        let finding =
            self.checked.runs.lock().blame("stray read", &action, key, origin, source.id)?;
        let finding = finding.note(format_args!("what it read there has ended up in {block}"));
        Some(source.history(finding).act("copied back", act).mend(source.widen()))
    }

    /// For a word in `block` that may be the sum of an integer and a guard's pattern. The latest kernel
    /// that was given both blocks is the likeliest to have made it.
    fn describe_sum(&self, block: &Block, word: u32, act: &Act) -> Option<Finding> {
        let runs = self.checked.runs.lock();
        let mut writers = runs.newest().filter(|(run, _)| run.was_given(block.key()));
        let (run, key) = writers.find_map(|(run, _)| {
            let fitting = run.reach.iter().filter(|key| is_sum_with_guard(word, key.1));
            let size = word.cast_signed().unsigned_abs();
            Some((run, *fitting.min_by_key(|key| size.abs_diff(guard(key.1, false)))?))
        })?;
        let source = self.state.log.newest(|it| it.key() == key)?;
        let title = format_args!("kernel {} seems to read before or past {source}", run.kernel);
        let finding = Finding::warning("stray read", title).act("launched", &run.act);
        let finding =
            finding.note(format_args!("a value like those there has ended up in {block}"));
        Some(source.history(finding).act("copied back", act).mend(source.widen()))
    }
}

fn describe_computed(block: &Block, act: &Act) -> Finding {
    let title = format_args!(
        "the results in {block} seem to be computed from memory that nothing has written"
    );
    let finding = block.history(Finding::warning("unwritten", title)).act("copied back", act);
    finding.mend(format_args!("{}; or else upload the kernel's other inputs", block.upload()))
}

/// The finding for a download from `block` that holds the pattern of `source`. If those are the
/// same, `extent` is from the first to the last such byte.
pub(super) fn describe_unwritten(
    is_error: bool,
    block: &Block,
    source: &Block,
    extent: Option<Span>,
    act: &Act,
) -> Finding {
    let title = match extent {
        Some(_) => format!("bytes of {block} that nothing has written were copied back"),
        None => format!("the results in {block} come from {source}, which nothing has written"),
    };
    let make = if is_error { Finding::error } else { Finding::warning };
    let mut finding = make("unwritten", title);
    if let Some(extent) = extent {
        finding = finding.note(format_args!("they lie within {}", block.offsets(extent)));
    }
    let finding = source.history(finding.act("copied back", act));
    match extent {
        Some(_) => {
            let keep = match source.sort {
                Sort::Allocation => "upload the host's values first".to_owned(),
                _ => format!("keep the host's values with `map(tofrom: {})`", source.item()),
            };
            finding.mend(format_args!("{keep}, or have the kernels write all that is copied back"))
        }
        None => finding.mend(source.upload()),
    }
}

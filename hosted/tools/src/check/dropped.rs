//! Looks at a mapping's device copy one last time, for results that were never copied back.
//!
//! Such bytes may be scratch space. So they get a warning only if the host goes on to read its own
//! copy of them, or if nothing else explains them.

use super::allocation_log::{Block, Fill};
use super::budget::Task;
use super::digests::{changed, known, read_host};
use super::doubtful::{Left, Remains, can_watch};
use super::findings::Finding;
use super::patterns::{unwritten, words};
use super::runs::{BlockKey, Run};
use super::shadow::{Shadow, Tie};
use super::state::Locked;
use super::{between, reads_of};
use memmap2::MmapMut;
use outboard_core::Span;

/// How much of a mapping's host memory is looked at, to tell whether the host has put values there.
const HOST_SAMPLE: u64 = 4096;

impl Locked<'_> {
    /// For a mapping that has just been unmapped, and not yet painted.
    pub(super) fn check_dropped(&mut self, address: u64) -> Option<()> {
        let last = self.state.host_view.changed.remove(&address);
        let mut shadow = self.state.log.blocks.get_mut(&address)?.shadow.take()?;
        let key = self.state.log.blocks[&address].key();
        self.findings.extend(self.state.deferred.maybe_stale.remove(&key));
        let block = &self.state.log.blocks[&address];
        let (last, host) = (last?, block.host?);
        let task = Task::reading(("dropped", block.origin()), 2 * block.body.len(), 1);
        let spending = self.checked.budget.admit(task.of(last.selection).owed_at_any_size());
        let bytes = spending.as_ref().and_then(|_| self.snapshot(block));
        if bytes.as_ref().is_some_and(|bytes| self.is_probe(block, bytes, &last)) {
            return None;
        }
        let on_device = bytes.as_ref().map(|bytes| shadow.grid.digests_of(bytes));

        let chunks = known(&shadow.on_device, 0..shadow.on_device.len());
        let is_lost = shadow.fetched.is_none() && !shadow.exposed && {
            let found = on_device.as_ref().map(|all| all[chunks.clone()].to_vec());
            let found =
                found.unwrap_or_else(|| self.device_digests(block, &shadow, chunks.clone()));
            changed(&shadow.on_device, chunks, &found).is_some()
        };
        let warning =
            shadow.last_run.as_ref().filter(|_| is_lost).map(|run| describe(block, &shadow, run));
        let is_unwritten = spending.is_some() && self.is_unwritten(block, bytes.as_deref());
        if let Some(finding) = is_unwritten.then(|| never_written(block, &shadow)).flatten() {
            self.findings.push(finding);
            self.state.log.set_fill(key, Fill::Reported);
        }
        let differs = |(at, digest): (usize, _)| match shadow.ties[at] {
            Tie::Never => !is_unwritten,
            _ => shadow.can_blame_kernel(at) && shadow.on_host[at] != digest,
        };
        let has_results = on_device.is_some_and(|all| all.into_iter().enumerate().any(differs));

        let excusable = warning.as_ref().map(|finding| finding.key.clone());
        let fallback = warning.and_then(|finding| self.defer_if_scratch(finding, &shadow));
        match bytes.filter(|_| has_results && !shadow.exposed) {
            Some(bytes) => {
                shadow.learn_host(host, 0..shadow.grid.count());
                let remains = Remains::Dropped { bytes, shadow, last, excusable };
                self.leave_to_host(Left {
                    block: key,
                    host,
                    remains,
                    fallback,
                    is_followed: true,
                    is_new: true,
                });
            }
            None => self.findings.extend(fallback),
        }
        Some(())
    }

    /// Whether all of a block still holds its pattern. One that is too large for a snapshot is read in
    /// parts, and as a rule the first one settles it.
    fn is_unwritten(&self, block: &Block, snapshot: Option<&MmapMut>) -> bool {
        let (body, pattern, mut part) = (block.body, unwritten(block.id), Vec::new());
        let holds_it = |bytes: &[u8]| words(bytes).all(|word| word == pattern);
        let part_holds_it = |span: Span| {
            part.resize(span.len() as usize, 0);
            self.read(block.pool, span, &mut part).is_ok() && holds_it(&part)
        };
        block.fill != Fill::Gone
            && body.len() >= 4
            && snapshot.map_or_else(|| reads_of(body).all(part_holds_it), |bytes| holds_it(bytes))
    }

    /// Many programs ask whether the device has memory of its own. They set a flag in a region that
    /// is given nothing but scalars, and see whether the host's flag has changed.
    fn is_probe(&self, block: &Block, bytes: &[u8], run: &Run) -> bool {
        let is_scalar =
            |key: &BlockKey| self.state.log.blocks.get(&key.0).is_none_or(|it| it.body.len() <= 4);
        matches!(bytes, [_] | [_, 0, 0, 0])
            && block.made.site == run.act.site
            && run.reach.iter().all(is_scalar)
    }

    /// Results need not come back if they only fed a later computation. So in three cases the
    /// warning is deferred, and dropped if the program downloads something after the last kernel:
    ///
    /// - A later kernel had attached pointers, and may have read the mapping through them.
    /// - Several kernels used the mapping by turns, as with a solver's work arrays. If the host's
    ///   reads cannot be seen, only a download of about half its size or more excuses that.
    /// - It was never uploaded and not mapped `from`, as with scratch space.
    fn defer_if_scratch(&mut self, finding: Finding, shadow: &Shadow) -> Option<Finding> {
        let (run, deferred) = (shadow.last_run.as_ref()?, &mut self.state.deferred);
        let is_shared = shadow.users.get(&run.act.site) == Some(&true);
        let excuse = match () {
            () if deferred.indirect > run.id => 0,
            () if is_shared && can_watch() => 0,
            () if is_shared => (shadow.grid.len / 2).max(1).ilog2() as usize,
            () if !shadow.uploaded && !shadow.mapped_from => 0,
            () => return Some(finding),
        };
        deferred.open.insert(finding.key.clone(), (finding, run.id, excuse));
        None
    }
}

/// The warning that the results of `run` were lost.
pub(super) fn describe(block: &Block, shadow: &Shadow, run: &Run) -> Finding {
    let (title, item) =
        (format_args!("the results in {block} were dropped without a copy back"), block.item());
    let finding = Finding::warning("dropped", title)
        .act(format_args!("changed by kernel {}, launched", run.kernel), &run.act);
    let finding = block.history(finding);
    match shadow.mapped_from {
        true => finding
            .note("the kernel's `from` copied nothing, because the data was mapped already")
            .mend(format_args!("give the kernel `map(always, from: {item})`")),
        false => {
            finding.mend(format_args!("unmap it with `map(from: {item})`, or map it `tofrom`"))
        }
    }
}

/// The sign of an input that was mapped `alloc`, if no fill has changed a result: a kernel names it,
/// nothing ever writes to it, and the host has values there.
fn never_written(block: &Block, shadow: &Shadow) -> Option<Finding> {
    let is_open = matches!(block.fill, Fill::Untried | Fill::Tried);
    let run = shadow.last_run.as_ref().filter(|_| is_open && !shadow.exposed)?;
    let (host, mut bytes) = (block.host?, Vec::new());
    let middle = host.start() + host.len().saturating_sub(HOST_SAMPLE) / 2;
    let sample = between(middle, host.end().min(middle + HOST_SAMPLE));
    let has_values = read_host(sample, &mut bytes)
        && 2 * words(&bytes).filter(|&it| it != 0).count() >= bytes.len() / 4;
    let title = format_args!("kernel {} may read {block}, which nothing has written", run.kernel);
    let finding = Finding::warning("unwritten", title).act("launched", &run.act);
    has_values.then(|| block.history(finding).mend(block.upload()))
}

//! Finds mappings that the host has changed since they were last copied.
//!
//! That matters only if a kernel reads the old bytes. A dry run can tell. Without one, the checker
//! goes by what the kernel's clauses name, and leaves doubtful cases out.

use super::allocation_log::Block;
use super::between;
use super::budget::Task;
use super::contents::Use;
use super::findings::Finding;
use super::runs::Run;
use super::state::Locked;
use core::ops::Range;

/// A mapping that a kernel can reach, with the runs of its chunks that the host has changed.
pub(super) struct Stale {
    pub(super) address: u64,
    pub(super) chunks: Vec<Range<usize>>,
}

/// What the kernel is known to do with the old bytes.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Evidence {
    Reads,
    Names,
    /// It can reach them through a pointer or as a `declare target` variable.
    Reaches,
}

fn describe(block: &Block, chunks: Range<usize>, run: &Run, evidence: Evidence) -> Option<Finding> {
    let shadow = block.shadow.as_ref()?;
    let verb = if evidence == Evidence::Reaches { "may use" } else { "uses" };
    let title = format_args!("kernel {} {verb} a stale copy of {block}", run.kernel);
    let offsets = block.offsets(shadow.grid.span(block.body.start(), chunks));
    let finding = Finding::warning("stale", title)
        .note(format_args!("the host has changed it within {offsets} since it was last copied"))
        .act("launched", &run.act);
    let finding = shadow.last_copy.iter().fold(finding, |it, act| it.act("last copied", act));
    let item = block.item();
    Some(finding.about(block.name()).mend(format_args!(
        "add `target update to({item})` before the kernel, or give the kernel `map(always, to: {item})`"
    )))
}

impl Locked<'_> {
    /// Compares the host memory of a mapping with its digests, or a part of it if time is short.
    pub(super) fn find_stale(&mut self, run: &Run, address: u64) -> Option<Stale> {
        let (origin, budget) = (self.state.log.holder(address)?.origin(), &self.checked.budget);
        let (shadow, _, host) = self.shadow(address)?;
        // Were there no time to look again, the next kernel would be blamed for the same change.
        if shadow.stale_at == Some(run.act.site) {
            shadow.forget_host();
            return None;
        }
        let all = 0..shadow.grid.count();
        let choices = [all.clone(), shadow.grid.window(all, run.launch as usize)];
        let (_spending, chunks) =
            choices.into_iter().enumerate().find_map(|(choice, chunks)| {
                let bytes = shadow.grid.span(0, chunks.clone()).len();
                let task = Task::reading(("stale", run.act.site, origin, choice), bytes, 0);
                Some((budget.admit(task.of(run.selection))?, chunks))
            })?;
        let changed = shadow.changed_on_host(host, chunks.clone());
        shadow.learn_host(host, chunks);
        (!changed.is_empty()).then_some(Stale { address, chunks: changed })
    }

    /// For a kernel that has had no dry run: warns of the changes that it is likely to read.
    pub(super) fn suspect_stale(&mut self, run: &Run, stale: &Stale, uses: &[Use]) -> Option<()> {
        let (shadow, _, host) = self.shadow(stale.address)?;
        let uses: Vec<_> = uses.iter().filter(|one| one.address == stale.address).collect();
        let mut named = uses.iter().filter(|one| one.reads).map(|one| one.host).collect::<Vec<_>>();
        named.extend(uses.is_empty().then(|| between(0, 0)));
        let clip = |one: &Range<usize>, other: &Range<usize>| {
            one.start.max(other.start)..one.end.min(other.end)
        };
        let chunks = named.into_iter().find_map(|named| {
            let named =
                shadow.grid.inside(host.start(), if named.is_empty() { host } else { named });
            // A program that uploads only a part is taken to know that its kernels read no more.
            let read = clip(&named, shadow.updated.as_ref().unwrap_or(&named));
            let mut runs =
                stale.chunks.iter().map(|it| clip(it, &read)).filter(|it| !it.is_empty());
            runs.next().map(|first| first.start..runs.next_back().unwrap_or(first).end)
        })?;
        let evidence = if uses.is_empty() { Evidence::Reaches } else { Evidence::Names };
        self.warn_of_stale(run, stale.address, chunks, evidence)
    }

    pub(super) fn warn_of_stale(
        &mut self,
        run: &Run,
        address: u64,
        chunks: Range<usize>,
        evidence: Evidence,
    ) -> Option<()> {
        let state = &mut *self.state;
        let block = state.log.holder_mut(address)?;
        let finding = describe(block, chunks, run, evidence)?;
        if evidence == Evidence::Reaches {
            // Most such kernels do not read it, and the program uploads it before one that does.
            state.deferred.maybe_stale.entry(block.key()).or_insert(finding);
        } else {
            self.findings.push(finding);
        }
        // Said once, and not again for each later kernel.
        let shadow = block.shadow.as_mut()?;
        shadow.forget_host();
        if evidence != Evidence::Reaches {
            shadow.stale_at = Some(run.act.site);
        }
        Some(())
    }
}

//! Follows the bytes of each mapping, to warn of two mistakes.
//!
//! - Stale data: the host changed mapped memory, and a kernel then used the old device copy.
//! - Lost results: a kernel changed the device copy, which was then unmapped without a copy back.
//!
//! The checker cannot see what a kernel or the host reads, so it cannot be sure that either
//! matters. These are therefore only warnings, and a doubtful case is not reported.

use super::allocation_log::Block;
use super::between;
use super::digests::{ATTACHED, Digest, UNKNOWN, changed, known, read_host, set};
use super::findings::{Act, Finding};
use super::runs::Run;
use super::shadow::{FIRST_LAUNCHES, Shadow};
use super::state::Locked;
use core::ops::Range;
use outboard_core::Span;
use outboard_core::internal::prelude::*;
use std::sync::Arc;

/// The device copy of a mapping that is larger than this is never read whole.
const LARGEST_FETCHED: u64 = 64 << 20;

/// How a construct names a mapping.
#[derive(Clone, Copy)]
pub(super) struct Use {
    /// The start of the device copy.
    pub(super) address: u64,
    /// Empty if only a pointer into it is named.
    pub(super) host: Span,
    pub(super) reads: bool,
    pub(super) maps_from: bool,
}

fn warn_of_stale(shadow: &mut Shadow, block: &Block, chunks: Range<usize>, run: &Run) -> Finding {
    // Said once, and not again for each later kernel.
    set(&mut shadow.on_host, core::iter::repeat(UNKNOWN));
    let title = format_args!("kernel {} uses a stale copy of {block}", run.kernel);
    let offsets = block.offsets(shadow.grid.span(block.body.start(), chunks));
    let finding = Finding::warning("stale", title)
        .note(format_args!("the host has changed it within {offsets} since it was last copied"))
        .act("launched", &run.act);
    let finding = shadow.last_copy.iter().fold(finding, |it, act| it.act("last copied", act));
    finding.about(block.name()).note("use `target update to` first, or map it `always, to`")
}

impl Locked<'_> {
    fn shadow(&mut self, address: u64) -> Option<(&mut Shadow, Span, Span)> {
        let start = self.state.log.around(address)?.body.start();
        let block = self.state.log.blocks.get_mut(&start)?;
        Some((block.shadow.as_deref_mut()?, block.body, block.host?))
    }

    /// Forgets the digests of the device's `span`, because a copy or fill writes to it or to its
    /// host memory.
    pub(super) fn invalidate(&mut self, span: Span) {
        if let Some((shadow, body, _)) = self.shadow(span.start()) {
            shadow.forget(shadow.grid.touching(body.start(), span));
        }
    }

    /// Notes a copy from or to the device's `span`. Returns whether the other end, `host`, is the
    /// host memory that `span` maps. If so, call [`Self::mark_in_sync`] once the host's bytes are
    /// in place.
    pub(super) fn note_copy(
        &mut self,
        span: Span,
        host: Option<u64>,
        is_upload: bool,
        act: &Act,
    ) -> bool {
        if !is_upload {
            self.state.deferred.note_fetch(span.len());
        }
        let Some((shadow, body, original)) = self.shadow(span.start()) else { return false };
        let is_own =
            host == Some(original.start().wrapping_add(span.start().wrapping_sub(body.start())));
        shadow.uploaded |= is_upload;
        shadow.consumed |= !is_upload;
        if is_own {
            shadow.last_copy = Some(act.clone());
        }
        if is_own || is_upload {
            shadow.forget(shadow.grid.touching(body.start(), span));
        }
        is_own
    }

    /// Notes that the device's `span` and its host memory both hold the bytes that the host has
    /// now.
    pub(super) fn mark_in_sync(&mut self, span: Span) {
        let Some((shadow, body, host)) = self.shadow(span.start()) else { return };
        let chunks = shadow.grid.inside(body.start(), span);
        let digests = shadow.grid.digests(host.start(), chunks.clone(), read_host);
        set(&mut shadow.on_host[chunks.clone()], digests.iter().copied());
        set(&mut shadow.on_device[chunks], digests);
    }

    /// Notes that the program has asked for a mapping's device address, perhaps for a library.
    pub(super) fn expose(&mut self, address: u64) {
        if let Some((shadow, ..)) = self.shadow(address) {
            shadow.exposed = true;
        }
    }

    fn device_digests(&self, block: &Block, shadow: &Shadow, chunks: Range<usize>) -> Vec<Digest> {
        shadow.grid.digests(block.body.start(), chunks, |span, bytes| {
            block.guarded.is_some_and(|guarded| self.read(guarded, span, bytes).is_ok())
        })
    }

    /// Checks one mapping for stale data before `run`, which names it by `uses`, and takes digests
    /// of its device copy. `is_new` says that all of it is being uploaded, so neither is needed.
    pub(super) fn note_use(&mut self, run: &Arc<Run>, uses: &[Use], is_new: bool) -> Option<()> {
        let address = uses.first()?.address;
        let mut shadow = self.state.log.blocks.get_mut(&address)?.shadow.take()?;
        if self.note_attachments(&mut shadow, self.state.log.blocks[&address].host?) {
            self.state.deferred.indirect = run.id;
        }
        if let Some(last) = shadow.last_run.replace(Arc::clone(run)) {
            shadow.users.entry(last.act.site).or_default().1 |= last.act.site != run.act.site;
        }
        (shadow.consumed, shadow.mapped_from) = (false, uses.iter().any(|one| one.maps_from));
        let launches = &mut shadow.users.entry(run.act.site).or_default().0;
        *launches += 1;
        let (launches, block) = (*launches, &self.state.log.blocks[&address]);
        if !is_new {
            let stale = uses
                .iter()
                .filter(|one| one.reads)
                .find_map(|one| shadow.stale(block.host?, one.host, launches));
            self.findings
                .extend(stale.map(|chunks| warn_of_stale(&mut shadow, block, chunks, run)));

            let is_whole = launches <= FIRST_LAUNCHES && shadow.grid.len <= LARGEST_FETCHED;
            let chunks = if is_whole { 0..shadow.grid.count() } else { shadow.grid.middle() };
            set(&mut shadow.on_device, core::iter::repeat(UNKNOWN));
            if !self.checked.runs.lock().may_use(block.key()) {
                let digests = self.device_digests(block, &shadow, chunks.clone());
                set(&mut shadow.on_device[chunks], digests);
            }
        }
        self.state.log.blocks.get_mut(&address)?.shadow = Some(shadow);
        Some(())
    }

    /// Marks the chunks that hold attached pointers, and returns whether there are any.
    fn note_attachments(&self, shadow: &mut Shadow, host: Span) -> bool {
        let (ledger, mut rest) = (self.device.ledger(), host);
        while let Some(pointer) = ledger.table.attachment_in(rest) {
            let chunks = shadow.grid.touching(host.start(), pointer);
            rest = between(shadow.grid.span(host.start(), chunks.clone()).end(), host.end());
            shadow.on_host[chunks.clone()].fill(ATTACHED);
            shadow.on_device[chunks].fill(ATTACHED);
        }
        rest != host
    }

    /// Warns if the last kernel changed a mapping that is being dropped, and nobody has seen that.
    pub(super) fn check_dropped_results(&mut self, address: u64) -> Option<()> {
        let shadow = self.state.log.blocks.get_mut(&address)?.shadow.take()?;
        let (block, run) = (&self.state.log.blocks[&address], shadow.last_run.as_ref()?);
        if shadow.consumed || shadow.exposed {
            return None;
        }
        let chunks = known(&shadow.on_device, 0..shadow.on_device.len());
        let found = self.device_digests(block, &shadow, chunks.clone());
        changed(&shadow.on_device, chunks, &found)?;
        let title = format_args!("the results in {block} were dropped without a copy back");
        let finding = Finding::warning("dropped", title)
            .act(format_args!("changed by kernel {}, launched", run.kernel), &run.act);
        let finding = block.history(finding).note(match shadow.mapped_from {
            true => "the kernel's `from` copied nothing, because the data was mapped already",
            false => "map it `from` or `tofrom`, or use `target update from` first",
        });
        // Results need not come back if they only fed a later computation. So the warning is
        // deferred, and dropped if the program downloads something after this kernel, in three
        // cases:
        // - A later kernel had attached pointers, and may have read the mapping through them.
        // - Several kernels used the mapping by turns, as with a solver's work arrays. Only a
        //   download of about half its size or more excuses that.
        // - It was never uploaded and not mapped `from`, as with scratch space.
        let goes_round = shadow.users.get(&run.act.site).is_some_and(|&(_, taken_over)| taken_over);
        let deferred = &mut self.state.deferred;
        let excuse = match () {
            () if deferred.indirect > run.id => 0,
            () if goes_round => (shadow.grid.len / 2).max(1).ilog2() as usize,
            () if !shadow.uploaded && !shadow.mapped_from => 0,
            () => {
                self.findings.push(finding);
                return Some(());
            }
        };
        deferred.open.insert(finding.key.clone(), (finding, run.id, excuse));
        Some(())
    }
}

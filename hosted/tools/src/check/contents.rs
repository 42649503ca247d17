//! Follows the bytes of each mapping, to warn of stale data on the device and of lost results.
//!
//! Reads cannot be seen, so these are only warnings, and where there is doubt there is silence.

use super::allocation_log::Block;
use super::digests::{ATTACHED, Digest, Grid, UNKNOWN, changed, known, read_host, set};
use super::findings::{Act, Finding, Key};
use super::runs::Run;
use super::{Session, between, now};
use crate::Site;
use core::ops::Range;
use outboard_core::Span;
use outboard_core::internal::prelude::*;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// A mapping that is larger than a window is looked at whole for each kernel's first launches.
const FIRST_LAUNCHES: u64 = 4;
/// But never on the device, if it is larger than this.
const LARGEST_FETCHED: u64 = 64 << 20;

/// What is known of one mapping's bytes, by chunks.
pub(super) struct Mirror {
    grid: Grid,
    /// The host's bytes, when they were last copied either way.
    on_host: Vec<Digest>,
    /// The device's bytes, before the last kernel.
    on_device: Vec<Digest>,
    last_copy: Option<Act>,
    last_run: Option<Arc<Run>>,
    /// For each kernel: how often it has been given this, and whether another then took over.
    users: FxHashMap<Site, (u64, bool)>,
    uploaded: bool,
    /// It has been copied from since the last kernel.
    consumed: bool,
    /// The program has its device address, and may give that to a library.
    exposed: bool,
    /// The last kernel has a clause that maps it `from`.
    promised: bool,
}

/// How a construct names a mapping.
#[derive(Clone, Copy)]
pub(super) struct Use {
    /// The start of the device copy.
    pub(super) address: u64,
    /// Empty if only a pointer into it is named.
    pub(super) host: Span,
    pub(super) reads: bool,
    pub(super) promises: bool,
}

/// Warnings that hold only if nothing worth having is fetched afterwards.
#[derive(Default)]
pub(super) struct Doubts {
    /// When something of at least `2^index` bytes was last copied from the device.
    fetched: Vec<u64>,
    /// When a kernel was last given attached pointers, through which it may have read anything.
    indirect: u64,
    /// Each with the run that made the results, and the index of the fetch that excuses their loss.
    open: FxHashMap<Key, (Finding, u64, usize)>,
}

impl Doubts {
    pub(super) fn note_fetch(&mut self, len: u64) {
        let sizes = len.max(1).ilog2() as usize + 1;
        self.fetched.resize(self.fetched.len().max(sizes), 0);
        self.fetched[..sizes].fill(now());
    }

    pub(super) fn unexcused(&mut self) -> Vec<Finding> {
        let mut open: Vec<_> = self.open.drain().map(|(_, doubt)| doubt).collect();
        open.retain(|&(_, run, size)| self.fetched.get(size).is_none_or(|&fetched| fetched < run));
        open.sort_by_key(|&(_, run, _)| run);
        open.into_iter().map(|(finding, ..)| finding).collect()
    }
}

impl Mirror {
    pub(super) fn new(len: u64) -> Self {
        let grid = Grid::new(len);
        let unknown = vec![UNKNOWN; grid.count()];
        Self {
            grid,
            on_host: unknown.clone(),
            on_device: unknown,
            last_copy: None,
            last_run: None,
            users: FxHashMap::default(),
            uploaded: false,
            consumed: false,
            exposed: false,
            promised: false,
        }
    }

    fn forget(&mut self, chunks: Range<usize>) {
        set(&mut self.on_host[chunks.clone()], core::iter::repeat(UNKNOWN));
        set(&mut self.on_device[chunks], core::iter::repeat(UNKNOWN));
    }

    /// The chunks of `named` that have changed on the host, as far as this launch is to look.
    fn stale(&self, host: Span, named: Span, launches: u64) -> Option<Range<usize>> {
        let named = if named.is_empty() { host } else { named };
        let mut chunks = known(&self.on_host, self.grid.inside(host.start(), named));
        if launches > FIRST_LAUNCHES && !launches.is_power_of_two() {
            chunks = self.grid.window(chunks, launches as usize);
        }
        let found = self.grid.digests(host.start(), chunks.clone(), read_host);
        changed(&self.on_host, chunks, &found)
    }

    fn warn_of_stale(&mut self, block: &Block, chunks: Range<usize>, run: &Run) -> Finding {
        // Said once, and not again for each later kernel.
        set(&mut self.on_host, core::iter::repeat(UNKNOWN));
        let title = format_args!("kernel {} uses a stale copy of {block}", run.kernel);
        let offsets = block.offsets(self.grid.span(block.body.start(), chunks));
        let finding = Finding::warning("stale", title)
            .note(format_args!("the host has changed it within {offsets} since it was last copied"))
            .act("launched", &run.act);
        let finding = self.last_copy.iter().fold(finding, |it, act| it.act("last copied", act));
        finding.about(block.name()).note("use `target update to` first, or map it `always, to`")
    }
}

impl Session<'_> {
    fn mirror(&mut self, address: u64) -> Option<(&mut Mirror, Span, Span)> {
        let start = self.state.log.around(address)?.body.start();
        let block = self.state.log.blocks.get_mut(&start)?;
        Some((block.mirror.as_deref_mut()?, block.body, block.host?))
    }

    /// Notes that a copy or fill writes to the device's `span`, or to its host memory.
    pub(super) fn unsettle(&mut self, span: Span) {
        if let Some((mirror, body, _)) = self.mirror(span.start()) {
            mirror.forget(mirror.grid.touching(body.start(), span));
        }
    }

    /// Notes a copy from or to the device's `span`, and returns whether its other end, `host`, is
    /// what that is a copy of. If so, call [`Self::settle`] once the host's bytes are in place.
    pub(super) fn note_copy(
        &mut self,
        span: Span,
        host: Option<u64>,
        upwards: bool,
        act: &Act,
    ) -> bool {
        if !upwards {
            self.state.doubts.note_fetch(span.len());
        }
        let Some((mirror, body, original)) = self.mirror(span.start()) else { return false };
        let is_own =
            host == Some(original.start().wrapping_add(span.start().wrapping_sub(body.start())));
        mirror.uploaded |= upwards;
        mirror.consumed |= !upwards;
        if is_own {
            mirror.last_copy = Some(act.clone());
        }
        if is_own || upwards {
            mirror.forget(mirror.grid.touching(body.start(), span));
        }
        is_own
    }

    /// Notes that both sides of the device's `span` are as the host's is now.
    pub(super) fn settle(&mut self, span: Span) {
        let Some((mirror, body, host)) = self.mirror(span.start()) else { return };
        let chunks = mirror.grid.inside(body.start(), span);
        let digests = mirror.grid.digests(host.start(), chunks.clone(), read_host);
        set(&mut mirror.on_host[chunks.clone()], digests.iter().copied());
        set(&mut mirror.on_device[chunks], digests);
    }

    /// Notes that the program has asked for a mapping's device address, perhaps for a library.
    pub(super) fn expose(&mut self, address: u64) {
        if let Some((mirror, ..)) = self.mirror(address) {
            mirror.exposed = true;
        }
    }

    fn device_digests(&self, block: &Block, mirror: &Mirror, chunks: Range<usize>) -> Vec<Digest> {
        mirror.grid.digests(block.body.start(), chunks, |span, bytes| {
            block.guarded.is_some_and(|guarded| self.read(guarded, span, bytes).is_ok())
        })
    }

    /// Before `run`, which names one mapping by `uses`. `is_new` if all of it is being uploaded.
    pub(super) fn note_use(&mut self, run: &Arc<Run>, uses: &[Use], is_new: bool) -> Option<()> {
        let address = uses.first()?.address;
        let mut mirror = self.state.log.blocks.get_mut(&address)?.mirror.take()?;
        if self.note_attachments(&mut mirror, self.state.log.blocks[&address].host?) {
            self.state.doubts.indirect = run.id;
        }
        if let Some(last) = mirror.last_run.replace(Arc::clone(run)) {
            mirror.users.entry(last.act.site).or_default().1 |= last.act.site != run.act.site;
        }
        (mirror.consumed, mirror.promised) = (false, uses.iter().any(|one| one.promises));
        let launches = &mut mirror.users.entry(run.act.site).or_default().0;
        *launches += 1;
        let (launches, block) = (*launches, &self.state.log.blocks[&address]);
        if !is_new {
            let stale = uses
                .iter()
                .filter(|one| one.reads)
                .find_map(|one| mirror.stale(block.host?, one.host, launches));
            self.findings.extend(stale.map(|chunks| mirror.warn_of_stale(block, chunks, run)));

            let is_whole = launches <= FIRST_LAUNCHES && mirror.grid.len <= LARGEST_FETCHED;
            let chunks = if is_whole { 0..mirror.grid.count() } else { mirror.grid.middle() };
            set(&mut mirror.on_device, core::iter::repeat(UNKNOWN));
            if !self.watched.runs.lock().may_use(block) {
                let digests = self.device_digests(block, &mirror, chunks.clone());
                set(&mut mirror.on_device[chunks], digests);
            }
        }
        self.state.log.blocks.get_mut(&address)?.mirror = Some(mirror);
        Some(())
    }

    /// Marks the chunks that hold attached pointers, and returns whether there are any.
    fn note_attachments(&self, mirror: &mut Mirror, host: Span) -> bool {
        let (ledger, mut rest) = (self.device.ledger(), host);
        while let Some(pointer) = ledger.table.attachment_in(rest) {
            let chunks = mirror.grid.touching(host.start(), pointer);
            rest = between(mirror.grid.span(host.start(), chunks.clone()).end(), host.end());
            mirror.on_host[chunks.clone()].fill(ATTACHED);
            mirror.on_device[chunks].fill(ATTACHED);
        }
        rest != host
    }

    /// Warns if the last kernel changed a mapping that is being dropped, and nobody has seen that.
    pub(super) fn judge_drop(&mut self, address: u64) -> Option<()> {
        let mirror = self.state.log.blocks.get_mut(&address)?.mirror.take()?;
        let (block, run) = (&self.state.log.blocks[&address], mirror.last_run.as_ref()?);
        if mirror.consumed || mirror.exposed {
            return None;
        }
        let chunks = known(&mirror.on_device, 0..mirror.on_device.len());
        let found = self.device_digests(block, &mirror, chunks.clone());
        changed(&mirror.on_device, chunks, &found)?;
        let title = format_args!("the results in {block} were dropped without a copy back");
        let finding = Finding::warning("dropped", title)
            .act(format_args!("changed by kernel {}, launched", run.kernel), &run.act);
        let finding = block.history(finding).note(match mirror.promised {
            true => "the kernel's `from` copied nothing, because the data was mapped already",
            false => "map it `from` or `tofrom`, or use `target update from` first",
        });
        // Scratch space is never uploaded, and a solver's work arrays go round several kernels.
        let goes_round = mirror.users.get(&run.act.site).is_some_and(|&(_, taken_over)| taken_over);
        let doubts = &mut self.state.doubts;
        let excuse = match () {
            () if doubts.indirect > run.id => 0,
            () if goes_round => (mirror.grid.len / 2).max(1).ilog2() as usize,
            () if !mirror.uploaded && !mirror.promised => 0,
            () => {
                self.findings.push(finding);
                return Some(());
            }
        };
        doubts.open.insert(finding.key.clone(), (finding, run.id, excuse));
        Some(())
    }
}

//! Follows the bytes of each mapping, to warn of stale data on the device and of lost results.
//!
//! Reads cannot be seen, so these are only warnings, and where there is doubt there is silence.

use super::books::Block;
use super::findings::{Act, Finding, Key};
use super::guards::LARGEST_READ;
use super::runs::Run;
use super::{Session, between, now};
use crate::watch::Site;
use core::hash::BuildHasher;
use core::ops::Range;
use outboard_core::Span;
use rustc_hash::{FxBuildHasher, FxHashMap};
use std::sync::Arc;

const MOST_CHUNKS: u64 = 4096;
/// A mapping of up to this size is looked at whole for each kernel. Of a larger one, mostly this much.
const WINDOW: u64 = 32 << 10;
/// A larger one is looked at whole for each kernel's first launches.
const FIRST_LAUNCHES: u64 = 4;
/// But never on the device, if it is larger than this.
const LARGEST_FETCHED: u64 = 64 << 20;

/// A digest of a chunk, or one of these two.
type Digest = u32;
const UNKNOWN: Digest = 0;
/// It holds an attached pointer, which differs between the two sides by design.
const ATTACHED: Digest = 1;

/// What is known of one mapping's bytes, by chunks.
pub(super) struct Mirror {
    len: u64,
    chunk: u64,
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

/// Replaces `bytes` by host memory, which the program may have unmapped or be writing to.
fn read_host(span: Span, bytes: &mut Vec<u8>) -> bool {
    bytes.resize(span.len() as usize, 0);
    let local = libc::iovec { iov_base: bytes.as_mut_ptr().cast(), iov_len: bytes.len() };
    let iov_base = core::ptr::with_exposed_provenance_mut(span.start() as usize);
    let remote = libc::iovec { iov_base, ..local };
    // SAFETY: it writes only to `bytes`, and fails where the source cannot be read.
    unsafe {
        libc::process_vm_readv(libc::getpid(), &local, 1, &remote, 1, 0) == bytes.len() as isize
    }
}

impl Mirror {
    pub(super) fn new(len: u64) -> Self {
        let chunk = len.div_ceil(MOST_CHUNKS).next_power_of_two().max(4);
        let unknown = vec![UNKNOWN; len.div_ceil(chunk) as usize];
        Self {
            len,
            chunk,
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

    /// The chunks that share a byte with `span`, for a mapping that lies at `start`.
    fn touching(&self, start: u64, span: Span) -> Range<usize> {
        let [from, to] =
            [span.start(), span.end()].map(|at| at.saturating_sub(start).min(self.len));
        (from / self.chunk) as usize..to.div_ceil(self.chunk) as usize
    }

    /// The chunks that are wholly inside it.
    fn inside(&self, start: u64, span: Span) -> Range<usize> {
        let [from, to] =
            [span.start(), span.end()].map(|at| at.saturating_sub(start).min(self.len));
        let end = if to == self.len { self.on_host.len() } else { (to / self.chunk) as usize };
        (from.div_ceil(self.chunk) as usize).min(end)..end
    }

    fn span(&self, start: u64, chunks: Range<usize>) -> Span {
        let at = |chunk: usize| start + (chunk as u64 * self.chunk).min(self.len);
        between(at(chunks.start), at(chunks.end))
    }

    /// The `turn`th part of `chunks` that is as large as [`WINDOW`].
    fn window(&self, chunks: Range<usize>, turn: usize) -> Range<usize> {
        let size = (WINDOW / self.chunk).max(1) as usize;
        let start = chunks.start + turn % chunks.len().div_ceil(size).max(1) * size;
        start..chunks.end.min(start + size)
    }

    /// The digests of `chunks`, or none if they cannot be read.
    fn digests(
        &self,
        start: u64,
        chunks: Range<usize>,
        mut read: impl FnMut(Span, &mut Vec<u8>) -> bool,
    ) -> Vec<Digest> {
        let (span, mut bytes) = (self.span(start, chunks), Vec::new());
        let (mut digests, mut hash) = (Vec::new(), 0u64);
        // Both are powers of two, so a read holds whole chunks, or a part of one.
        let step = self.chunk.min(LARGEST_READ);
        for from in (span.start()..span.end()).step_by(LARGEST_READ as usize) {
            if !read(between(from, span.end().min(from + LARGEST_READ)), &mut bytes) {
                return Vec::new();
            }
            let mut at = from;
            for part in bytes.chunks(step as usize) {
                (hash, at) = (FxBuildHasher.hash_one((hash, part)), at + part.len() as u64);
                if (at - start) & (self.chunk - 1) == 0 || at == span.end() {
                    digests.push((core::mem::take(&mut hash) as Digest).max(ATTACHED + 1));
                }
            }
        }
        digests
    }

    fn forget(&mut self, chunks: Range<usize>) {
        set(&mut self.on_host[chunks.clone()], core::iter::repeat(UNKNOWN));
        set(&mut self.on_device[chunks], core::iter::repeat(UNKNOWN));
    }
}

fn set(digests: &mut [Digest], values: impl IntoIterator<Item = Digest>) {
    let places = digests.iter_mut().zip(values);
    places.filter(|(place, _)| **place != ATTACHED).for_each(|(place, value)| *place = value);
}

/// The first to the last chunk of which something is known.
fn known(digests: &[Digest], chunks: Range<usize>) -> Range<usize> {
    let mut known = chunks.filter(|&at| digests[at] > ATTACHED);
    known.next().map_or(0..0, |first| first..known.next_back().unwrap_or(first) + 1)
}

/// The first to the last of `chunks` that was known, and is now found to be otherwise.
fn changed(digests: &[Digest], chunks: Range<usize>, found: &[Digest]) -> Option<Range<usize>> {
    let mut changed =
        chunks.zip(found).filter(|&(at, &now)| digests[at] > ATTACHED && digests[at] != now);
    let (first, _) = changed.next()?;
    Some(first..changed.next_back().map_or(first, |(last, _)| last) + 1)
}

impl Session<'_> {
    fn mirror(&mut self, address: u64) -> Option<(&mut Mirror, Span, Span)> {
        let start = self.state.books.around(address)?.body.start();
        let block = self.state.books.blocks.get_mut(&start)?;
        Some((block.mirror.as_deref_mut()?, block.body, block.host?))
    }

    /// Notes that a copy or fill writes to the device's `span`, or to its host memory.
    pub(super) fn unsettle(&mut self, span: Span) {
        if let Some((mirror, body, _)) = self.mirror(span.start()) {
            mirror.forget(mirror.touching(body.start(), span));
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
            mirror.forget(mirror.touching(body.start(), span));
        }
        is_own
    }

    /// Notes that both sides of the device's `span` are as the host's is now.
    pub(super) fn settle(&mut self, span: Span) {
        let Some((mirror, body, host)) = self.mirror(span.start()) else { return };
        let chunks = mirror.inside(body.start(), span);
        let digests = mirror.digests(host.start(), chunks.clone(), read_host);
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
        mirror.digests(block.body.start(), chunks, |span, bytes| {
            block.guarded.is_some_and(|guarded| self.read(guarded, span, bytes).is_ok())
        })
    }

    /// Before `run`, which names one mapping by `uses`. `is_new` if all of it is being uploaded.
    pub(super) fn note_use(&mut self, run: &Arc<Run>, uses: &[Use], is_new: bool) -> Option<()> {
        let address = uses.first()?.address;
        let mut mirror = self.state.books.blocks.get_mut(&address)?.mirror.take()?;
        if self.note_attachments(&mut mirror, self.state.books.blocks[&address].host?) {
            self.state.doubts.indirect = run.id;
        }
        if let Some(last) = mirror.last_run.replace(Arc::clone(run)) {
            mirror.users.entry(last.act.site).or_default().1 |= last.act.site != run.act.site;
        }
        (mirror.consumed, mirror.promised) = (false, uses.iter().any(|one| one.promises));
        let launches = &mut mirror.users.entry(run.act.site).or_default().0;
        *launches += 1;
        let (launches, block) = (*launches, &self.state.books.blocks[&address]);
        if !is_new {
            let stale = uses
                .iter()
                .filter(|one| one.reads)
                .find_map(|one| mirror.stale(block.host?, one.host, launches));
            self.findings.extend(stale.map(|chunks| mirror.warn_of_stale(block, chunks, run)));

            let all = 0..mirror.on_device.len();
            let is_whole = launches <= FIRST_LAUNCHES && mirror.len <= LARGEST_FETCHED;
            let middle = (mirror.len / WINDOW.max(mirror.chunk) / 2) as usize;
            let chunks = if is_whole { all } else { mirror.window(all, middle) };
            set(&mut mirror.on_device, core::iter::repeat(UNKNOWN));
            if !self.watched.runs.lock().may_use(block) {
                let digests = self.device_digests(block, &mirror, chunks.clone());
                set(&mut mirror.on_device[chunks], digests);
            }
        }
        self.state.books.blocks.get_mut(&address)?.mirror = Some(mirror);
        Some(())
    }

    /// Returns whether there are any.
    fn note_attachments(&self, mirror: &mut Mirror, host: Span) -> bool {
        let (ledger, mut rest) = (self.device.ledger(), host);
        while let Some(pointer) = ledger.table.attachment_in(rest) {
            let chunks = mirror.touching(host.start(), pointer);
            rest = between(mirror.span(host.start(), chunks.clone()).end(), host.end());
            mirror.on_host[chunks.clone()].fill(ATTACHED);
            mirror.on_device[chunks].fill(ATTACHED);
        }
        rest != host
    }

    /// Warns if the last kernel changed a mapping that is being dropped, and nobody has seen that.
    pub(super) fn judge_drop(&mut self, address: u64) -> Option<()> {
        let mirror = self.state.books.blocks.get_mut(&address)?.mirror.take()?;
        let (block, run) = (&self.state.books.blocks[&address], mirror.last_run.as_ref()?);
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
            () if goes_round => (mirror.len / 2).max(1).ilog2() as usize,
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

impl Mirror {
    /// The chunks of `named` that have changed on the host, as far as this launch is to look.
    fn stale(&self, host: Span, named: Span, launches: u64) -> Option<Range<usize>> {
        let named = if named.is_empty() { host } else { named };
        let mut chunks = known(&self.on_host, self.inside(host.start(), named));
        if launches > FIRST_LAUNCHES && !launches.is_power_of_two() {
            chunks = self.window(chunks, launches as usize);
        }
        let found = self.digests(host.start(), chunks.clone(), read_host);
        changed(&self.on_host, chunks, &found)
    }

    fn warn_of_stale(&mut self, block: &Block, chunks: Range<usize>, run: &Run) -> Finding {
        // Said once, and not again for each later kernel.
        set(&mut self.on_host, core::iter::repeat(UNKNOWN));
        let title = format_args!("kernel {} uses a stale copy of {block}", run.kernel);
        let offsets = block.offsets(self.span(block.body.start(), chunks));
        let finding = Finding::warning("stale", title)
            .note(format_args!("the host has changed it within {offsets} since it was last copied"))
            .act("launched", &run.act);
        let finding = self.last_copy.iter().fold(finding, |it, act| it.act("last copied", act));
        finding.about(block.name()).note("use `target update to` first, or map it `always, to`")
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_changed_byte_is_found_in_its_own_chunk_and_unreadable_memory_changes_nothing() {
        for len in [1, 6, 40_001, 3 * LARGEST_READ + 5] {
            let mut bytes = vec![3u8; len as usize];
            let (mirror, start) = (Mirror::new(len), bytes.as_mut_ptr().expose_provenance() as u64);
            let all = 0..mirror.on_host.len();
            let before = mirror.digests(start, all.clone(), read_host);
            assert_eq!(before.len(), all.len());
            for at in [0, len / 2, len - 1] {
                bytes[at as usize] = 4;
                let after = mirror.digests(start, all.clone(), read_host);
                let own = mirror.touching(start, Span::new(start + at, 1).unwrap());
                assert_eq!(changed(&before, all.clone(), &after), Some(own));
                bytes[at as usize] = 3;
            }
            assert_eq!(changed(&before, all.clone(), &mirror.digests(8, all, read_host)), None);
        }
    }
}

//! What the checker remembers of one mapping: digests of both copies, and how it has been used.

use super::digests::{ATTACHED, Digest, Grid, UNKNOWN, clear, known, read_host, set};
use super::findings::Act;
use super::runs::Run;
use crate::Site;
use core::ops::Range;
use outboard_core::Span;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// How the two copies of a chunk are related.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Tie {
    /// Nothing has been copied, so the device has its pattern or what kernels wrote.
    Never,
    /// Both held the same bytes when the host's digest was taken.
    Copied,
    /// Only a part was copied, or bytes from elsewhere.
    Unsure,
}

/// What is known of one mapping's bytes, by chunks.
pub(super) struct Shadow {
    pub(super) grid: Grid,
    /// The host's bytes, when they were last copied either way, or else when they were mapped.
    pub(super) on_host: Vec<Digest>,
    /// The device's bytes, before the last kernel.
    pub(super) on_device: Vec<Digest>,
    pub(super) ties: Vec<Tie>,
    /// How many copies have touched it.
    pub(super) copies: u64,
    pub(super) last_copy: Option<Act>,
    /// The chunks that the last upload filled, if it left others out.
    pub(super) updated: Option<Range<usize>>,
    /// The last download, if no kernel has run since, and its bytes on the device.
    pub(super) fetched: Option<(Act, Span)>,
    /// The last kernel that named it.
    pub(super) last_run: Option<Arc<Run>>,
    /// For each launch site: whether another kernel has ever been the next to use it.
    pub(super) users: FxHashMap<Site, bool>,
    /// The launch site that was last reported to use a stale copy of it.
    pub(super) stale_at: Option<Site>,
    pub(super) uploaded: bool,
    /// The program has its device address, and may give that to a library.
    pub(super) exposed: bool,
    /// The last kernel has a clause that maps it `from`.
    pub(super) mapped_from: bool,
}

impl Shadow {
    pub(super) fn new(len: u64) -> Self {
        let grid = Grid::new(len);
        let unknown = vec![UNKNOWN; grid.count()];
        Self {
            ties: vec![Tie::Never; grid.count()],
            grid,
            on_host: unknown.clone(),
            on_device: unknown,
            copies: 0,
            last_copy: None,
            updated: None,
            fetched: None,
            last_run: None,
            users: FxHashMap::default(),
            stale_at: None,
            uploaded: false,
            exposed: false,
            mapped_from: false,
        }
    }

    pub(super) fn forget(&mut self, chunks: Range<usize>) {
        self.copies += 1;
        self.ties[chunks.clone()].fill(Tie::Unsure);
        clear(&mut self.on_host[chunks.clone()]);
        clear(&mut self.on_device[chunks]);
    }

    /// Takes whatever the host has now for what it has always had.
    pub(super) fn forget_host(&mut self) {
        clear(&mut self.on_host);
        self.ties.fill(Tie::Unsure);
    }

    /// Takes digests of the host's bytes wherever there are none among `chunks`.
    pub(super) fn learn_host(&mut self, host: Span, chunks: Range<usize>) {
        let unknown = runs(chunks.filter(|&at| self.on_host[at] == UNKNOWN));
        for chunks in unknown {
            let digests = self.grid.digests(host.start(), chunks.clone(), read_host);
            set(&mut self.on_host[chunks], digests);
        }
    }

    /// The runs of `chunks` that have changed on the host.
    pub(super) fn changed_on_host(&self, host: Span, chunks: Range<usize>) -> Vec<Range<usize>> {
        let chunks = known(&self.on_host, chunks);
        let found = chunks.clone().zip(self.grid.digests(host.start(), chunks, read_host));
        let changed =
            found.filter(|&(at, now)| self.on_host[at] > ATTACHED && self.on_host[at] != now);
        runs(changed.map(|(at, _)| at))
    }

    /// Whether a difference between the two copies of this chunk can only be a kernel's doing, as
    /// long as the host's digest still holds.
    pub(super) fn can_blame_kernel(&self, chunk: usize) -> bool {
        self.ties[chunk] != Tie::Unsure && self.on_host[chunk] > ATTACHED
    }
}

/// Joins rising numbers into runs.
pub(super) fn runs(chunks: impl Iterator<Item = usize>) -> Vec<Range<usize>> {
    let mut runs = Vec::<Range<usize>>::new();
    for at in chunks {
        match runs.last_mut().filter(|last| last.end == at) {
            Some(last) => last.end += 1,
            None => runs.push(at..at + 1),
        }
    }
    runs
}

//! What the checker remembers of one mapping: digests of both copies, and how it has been used.

use super::digests::{Digest, Grid, UNKNOWN, changed, known, read_host, set};
use super::findings::Act;
use super::runs::Run;
use crate::Site;
use core::ops::Range;
use outboard_core::Span;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// For this many launches of each kernel, all of a mapping is compared. After that, most launches
/// compare only one window of a large mapping.
pub(super) const FIRST_LAUNCHES: u64 = 4;

/// What is known of one mapping's bytes, by chunks.
pub(super) struct Shadow {
    pub(super) grid: Grid,
    /// The host's bytes, when they were last copied either way.
    pub(super) on_host: Vec<Digest>,
    /// The device's bytes, before the last kernel.
    pub(super) on_device: Vec<Digest>,
    pub(super) last_copy: Option<Act>,
    pub(super) last_run: Option<Arc<Run>>,
    /// For each launch site: how often its kernel was given the mapping, and whether another kernel
    /// has ever been the next to use it.
    pub(super) users: FxHashMap<Site, (u64, bool)>,
    pub(super) uploaded: bool,
    /// It has been copied from since the last kernel.
    pub(super) consumed: bool,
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
            grid,
            on_host: unknown.clone(),
            on_device: unknown,
            last_copy: None,
            last_run: None,
            users: FxHashMap::default(),
            uploaded: false,
            consumed: false,
            exposed: false,
            mapped_from: false,
        }
    }

    pub(super) fn forget(&mut self, chunks: Range<usize>) {
        set(&mut self.on_host[chunks.clone()], core::iter::repeat(UNKNOWN));
        set(&mut self.on_device[chunks], core::iter::repeat(UNKNOWN));
    }

    /// The chunks of `named` that have changed on the host, as far as this launch is to look.
    pub(super) fn stale(&self, host: Span, named: Span, launches: u64) -> Option<Range<usize>> {
        let named = if named.is_empty() { host } else { named };
        let mut chunks = known(&self.on_host, self.grid.inside(host.start(), named));
        if launches > FIRST_LAUNCHES && !launches.is_power_of_two() {
            chunks = self.grid.window(chunks, launches as usize);
        }
        let found = self.grid.digests(host.start(), chunks.clone(), read_host);
        changed(&self.on_host, chunks, &found)
    }
}

//! Warnings that are held back, because what the program does later may excuse them.
//!
//! A mapping that is dropped without a copy back may only have held intermediate values. If the
//! program later downloads something large enough to be the final result, the warning is excused.

use super::findings::{Finding, Key};
use super::now;
use super::runs::BlockKey;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The warnings that are held back for one device, and the downloads that may excuse them.
#[derive(Default)]
pub(super) struct DeferredWarnings {
    /// When something of at least `2^index` bytes was last copied from the device.
    fetched: Vec<u64>,
    /// When a kernel was last given attached pointers, through which it may have read anything.
    pub(super) indirect: u64,
    /// Each warning, with the id of the run that made the results, and the index in `fetched` of
    /// the smallest download that excuses it.
    pub(super) open: FxHashMap<Key, (Finding, u64, usize)>,
    /// Warnings of stale data that a kernel could reach, but did not name. An upload excuses them.
    pub(super) maybe_stale: BTreeMap<BlockKey, Finding>,
}

impl DeferredWarnings {
    pub(super) fn note_fetch(&mut self, len: u64) {
        let sizes = len.max(1).ilog2() as usize + 1;
        self.fetched.resize(self.fetched.len().max(sizes), 0);
        self.fetched[..sizes].fill(now());
    }

    pub(super) fn take_unexcused(&mut self) -> Vec<Finding> {
        let mut open: Vec<_> = self.open.drain().map(|(_, warning)| warning).collect();
        open.retain(|&(_, run, size)| self.fetched.get(size).is_none_or(|&fetched| fetched < run));
        open.sort_by_key(|&(_, run, _)| run);
        let stale = core::mem::take(&mut self.maybe_stale).into_values();
        stale.chain(open.into_iter().map(|(finding, ..)| finding)).collect()
    }
}

//! x

use super::findings::{Finding, Key};
use super::now;
use rustc_hash::FxHashMap;

/// Warnings that hold only if nothing worth having is fetched afterwards.
#[derive(Default)]
pub(super) struct DeferredWarnings {
    /// When something of at least `2^index` bytes was last copied from the device.
    fetched: Vec<u64>,
    /// When a kernel was last given attached pointers, through which it may have read anything.
    pub(super) indirect: u64,
    /// Each with the run that made the results, and the index of the fetch that excuses their loss.
    pub(super) open: FxHashMap<Key, (Finding, u64, usize)>,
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
        open.into_iter().map(|(finding, ..)| finding).collect()
    }
}

//! What the last copies left on one device, and in the host memory at their other ends.

use super::buffers::Buffers;
use super::findings::{Case, Culprit, Findings};
use super::verdicts::{Route, Verdicts};
use super::{MOST_RECORDS, span};
use crate::profile::rows::Row;
use outboard_core::Span;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;

/// The last copy between some host memory and the device.
#[derive(Clone, Copy)]
pub(super) struct LastCopy {
    pub(super) hash: u64,
    pub(super) sparse_hash: u64,
    /// Its device address.
    pub(super) device: u64,
    pub(super) route: Route,
    /// The call that fetched these bytes, if they came from the device and have not gone back.
    pub(super) fetched_by: Option<&'static Row>,
    /// Results have come back to this memory at some time.
    pub(super) holds_results: bool,
}

/// Some device memory, as the last copy to or from it left it.
pub(super) struct Contents {
    pub(super) end: u64,
    pub(super) hash: u64,
    pub(super) route: Route,
    /// The upload that wrote it, and how many kernels had been launched by then. It is cleared once
    /// the bytes are known to have been read.
    pub(super) unread: Option<(Culprit, u64)>,
}

/// What is known of one device.
#[derive(Default)]
pub(super) struct History {
    pub(super) buffers: Buffers,
    /// By host address and length.
    pub(super) last_copies: FxHashMap<(u64, u64), LastCopy>,
    /// By device address.
    pub(super) contents: BTreeMap<u64, Contents>,
    pub(super) verdicts: Verdicts,
}

impl History {
    fn overlapping(&self, range: Span) -> impl Iterator<Item = u64> {
        let below = self.contents.range(..range.end()).rev();
        below.take_while(move |(_, contents)| contents.end > range.start()).map(|(&start, _)| start)
    }

    /// Notes that a copy reads this device memory.
    pub(super) fn read(&mut self, range: Span) {
        let below = self.contents.range_mut(..range.end()).rev();
        below
            .take_while(|(_, contents)| contents.end > range.start())
            .for_each(|(_, contents)| contents.unread = None);
    }

    /// Forgets what this device memory holds. An upload that lay wholly in it may have been for nothing.
    pub(super) fn overwrite(&mut self, range: Span, findings: &mut Findings) {
        while let Some(start) = { self.overlapping(range).next() } {
            let Some(Contents { end, unread: Some((culprit, launches)), .. }) =
                self.contents.remove(&start)
            else {
                continue;
            };
            let fault = self
                .buffers
                .fault_of_upload(start, launches)
                .filter(|_| range.covers(span(start, end - start)));
            fault
                .into_iter()
                .for_each(|fault| findings.add(Case::new(fault, culprit.clone(), end - start)));
        }
    }

    pub(super) fn remember(&mut self, last_copy: LastCopy, contents: Contents) {
        if self.last_copies.len().max(self.contents.len()) >= MOST_RECORDS {
            self.last_copies.clear();
            self.contents.clear();
        }
        self.last_copies.insert(contents.route.host, last_copy);
        self.contents.insert(last_copy.device, contents);
    }
}

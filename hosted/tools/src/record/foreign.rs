//! Finds memory that a kernel may use and that did not come from Outboard.

use super::format::{Region, Sort};
use outboard_core::Span;
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use outboard_process::memory_map::{Area, MemoryMap};
use std::collections::BTreeMap;

/// Whether it is the host's own memory. A GPU's driver keeps its addresses in areas that are not.
fn is_ordinary(area: &Area) -> bool {
    area.is_readable && !area.is_shared
}

/// A conservative scan: it treats each word as a possible pointer, and asks the driver about those
/// that point outside the recorded memory.
pub(super) struct Search<'a> {
    device: &'a Device,
    map: MemoryMap,
    /// The start and end of everything that is accounted for.
    known: BTreeMap<u64, u64>,
    /// What is new since it was last taken.
    pub(super) found: Vec<Region>,
}

impl<'a> Search<'a> {
    pub(super) fn new(device: &'a Device, known: impl Iterator<Item = Span>) -> Self {
        let known = known.map(|span| (span.start(), span.end())).collect();
        Self { device, map: MemoryMap::read(), known, found: Vec::new() }
    }

    fn overlaps_known(&self, start: u64, end: u64) -> bool {
        self.known.range(..end).next_back().is_some_and(|(_, &known_end)| start < known_end)
    }

    /// Returns whether the address is accounted for now.
    fn ask(&mut self, address: u64) -> bool {
        if self.overlaps_known(address, address + 1) || self.device.ledger().heap.manages(address) {
            return true;
        }
        let Some(span) = self.device.executor().foreign_allocation(address) else { return false };
        // The driver keeps an image's variables together in one allocation of its own.
        if !self.overlaps_known(span.start(), span.end()) {
            self.known.insert(span.start(), span.end());
            self.found.push(Region { span, sort: Sort::Foreign, name: String::new() });
        }
        true
    }

    /// Looks at an argument, and returns whether it points to host memory that is not recorded.
    pub(super) fn argument(&mut self, word: u64) -> bool {
        // Smaller ones are as likely to be counts.
        let area = self.map.at(word).filter(|_| word >= 1 << 32);
        area.map(is_ordinary).is_some_and(|ordinary| !self.ask(word) && ordinary)
    }

    /// Looks at a word of memory. Host pointers that no kernel follows are common there.
    #[inline]
    pub(super) fn stored(&mut self, word: u64) {
        if (1 << 32..1 << 57).contains(&word)
            && self.map.at(word).is_some_and(|it| !is_ordinary(it))
        {
            self.ask(word);
        }
    }
}

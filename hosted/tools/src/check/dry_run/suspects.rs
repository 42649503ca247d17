//! Lists the memory that a kernel can reach, and the bytes of it that the kernel should not read.

use super::Given;
use crate::check::allocation_log::{AllocationLog, Block, Fill};
use crate::check::between;
use crate::check::patterns::{self, is_no_accident};
use crate::record::words;
use outboard_core::Span;
use std::collections::BTreeMap;

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Sort {
    Before,
    After,
    Freed,
    Unwritten,
    Stale,
}

/// Bytes of one block that a trial can give other values.
pub(super) struct Suspect {
    pub(super) sort: Sort,
    pub(super) block: u64,
    pub(super) bytes: Bytes,
}

pub(super) enum Bytes {
    All(Span),
    /// The words of the span that hold this pattern.
    Holding(Span, u32),
    /// Runs of bytes, each with the values that the host has for it.
    Replaced(Vec<(Span, Vec<u8>)>),
}

/// The CPU device's memory, which in a copy of the process is the copy's own.
///
/// # Safety
///
/// This is such a copy, the span is the device's, and no other slice of it is in use.
pub(super) unsafe fn memory<'a>(span: Span) -> &'a mut [u8] {
    let start = core::ptr::with_exposed_provenance_mut(span.start() as usize);
    // SAFETY: the caller's promise.
    unsafe { core::slice::from_raw_parts_mut(start, span.len() as usize) }
}

/// The part of a span that whole words of `size` bytes fill.
pub(super) fn aligned(span: Span, size: u64) -> Span {
    between(span.start().next_multiple_of(size), span.end() & !(size - 1))
}

/// The blocks that the kernel is given, and all that words in them point to, freed ones too.
pub(super) fn reach<'a>(log: &'a AllocationLog, given: &Given<'_>) -> Vec<&'a Block> {
    let all = log.addresses();
    let targets = |span: Span| {
        // SAFETY: this runs in the copy, and only reads.
        let words = words(unsafe { memory(aligned(span, 8)) });
        words.filter(|word| all.contains(word)).filter_map(|word| log.around(word))
    };
    let named = given.run.reach.iter().map(|key| key.0).chain(given.indirect.iter().copied());
    let mut open = Vec::from_iter(named.filter_map(|address| log.holder(address)));
    open.extend(given.privates.iter().flat_map(|&(span, _)| targets(span)));
    let mut found = BTreeMap::from_iter(open.iter().map(|&block| (block.body.start(), block)));
    while let Some(block) = open.pop() {
        for target in block.is_live().then(|| targets(block.body)).into_iter().flatten() {
            if found.insert(target.body.start(), target).is_none() {
                open.push(target);
            }
        }
    }
    found.into_values().collect()
}

/// The other blocks, and the host's side of each mapping. `reach` is in the order of addresses.
pub(super) fn out_of_reach(log: &AllocationLog, reach: &[&Block]) -> impl Iterator<Item = Span> {
    let is_reached =
        |block: &Block| reach.binary_search_by_key(&block.key(), |it| it.key()).is_ok();
    let others = log.blocks.values().filter(move |it| !is_reached(it)).map(|it| it.body);
    others.chain(log.blocks.values().filter(|it| it.is_live()).filter_map(|it| it.host))
}

pub(super) fn list(log: &AllocationLog, reach: &[&Block], given: &Given<'_>) -> Vec<Suspect> {
    let mut suspects = Vec::new();
    for block in reach {
        let mut add =
            |sort, bytes| suspects.push(Suspect { sort, block: block.body.start(), bytes });
        if block.quarantined {
            add(Sort::Freed, Bytes::All(block.whole()));
        } else if block.guarded.is_some() {
            let [before, after] = block.guards();
            add(Sort::Before, Bytes::All(before));
            add(Sort::After, Bytes::All(after));
        }
        let (body, pattern) = (aligned(block.body, 4), patterns::unwritten(block.id));
        if block.is_live() && matches!(block.fill, Fill::Untried | Fill::Tried | Fill::Watched) {
            // SAFETY: this runs in the copy, and only reads.
            let count =
                patterns::words(unsafe { memory(body) }).filter(|&it| it == pattern).count();
            if is_no_accident(count as u64, body.len()) {
                add(Sort::Unwritten, Bytes::Holding(body, pattern));
            }
        }
    }
    let replaced = given.stale.iter().filter_map(|stale| {
        let block = log.holder(stale.address)?;
        let (grid, host) = (&block.shadow.as_ref()?.grid, block.host?);
        let runs = stale.chunks.iter().map(|chunks| {
            let span = grid.span(host.start(), chunks.clone());
            // SAFETY: the original has just read this memory of the host's.
            (grid.span(stale.address, chunks.clone()), unsafe { memory(span) }.to_vec())
        });
        Some(Suspect {
            sort: Sort::Stale,
            block: stale.address,
            bytes: Bytes::Replaced(runs.collect()),
        })
    });
    suspects.extend(replaced);
    suspects
}

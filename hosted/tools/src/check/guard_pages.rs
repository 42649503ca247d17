//! Unmapped pages beside device memory, which make a stray read of any type fault.
//!
//! They are off unless the user asks. A fault ends the program and a GPU does not say its address, so
//! a stray write would get a poorer report than the painted guards give.

use super::allocation_log::{AllocationLog, Block};
use super::findings::Finding;
use super::host;
use super::runs::Run;
use super::state::Locked;
use core::fmt::Write;
use outboard_core::heap::Pool;
use outboard_core::internal::prelude::*;
use outboard_core::internal::{MOST_WITH_GUARD_PAGES, Side};
use outboard_engine::report::printable;
use outboard_engine::settings;

const MOST_NAMED: usize = 8;

impl Locked<'_> {
    /// For a device that has just been opened.
    pub(super) fn start_guard_pages(&mut self) {
        let Some(side) = settings().guard_pages else { return };
        match self.device.space_blocks() {
            true => self.device.ledger().heap.guard_with_pages(Some(side)),
            false => self.warn_of_no_pages("its driver cannot choose addresses"),
        }
    }

    /// After a block has been made. A device's first warning is its only one.
    pub(super) fn check_guard_pages(&mut self) {
        if settings().guard_pages.is_some() && !self.device.ledger().heap.has_guard_pages() {
            self.warn_of_no_pages(&format!("it has {MOST_WITH_GUARD_PAGES} live blocks already"));
        }
    }

    fn warn_of_no_pages(&mut self, why: &str) {
        let uid = self.device.uid();
        let title = format_args!("new memory on {uid} gets no guard pages, because {why}");
        self.findings.push(Finding::warning("no guard pages", title).about(Some(uid)));
    }
}

/// Whether the host's array goes on beyond that side of the section, as the kernel may think it does.
fn is_cut_short(block: &Block, side: Side) -> bool {
    let Some(section) = block.host else { return false };
    host::array_around(section.start()).is_some_and(|array| match side {
        Side::Before => array.start() < section.start(),
        Side::After => section.end() < array.end(),
    })
}

/// Adds to the report of a fault at an unknown address whose guard pages these kernels may have hit.
pub(super) fn explain<'a>(
    finding: Finding,
    log: &AllocationLog,
    runs: impl Iterator<Item = &'a Run>,
) -> Finding {
    let Some(side) = settings().guard_pages else { return finding };
    let given = runs.flat_map(|run| &run.reach).filter_map(|key| log.blocks.get(&key.0));
    let given = given.filter(|block| block.pool == Pool::Device);
    let mut suspects = Vec::from_iter(given.map(|block| (is_cut_short(block, side), block)));
    suspects.sort_by_key(|&(is_cut_short, block)| (!is_cut_short, block.id));
    suspects.dedup_by_key(|(_, block)| block.id);
    let mend = match suspects[..] {
        [] => return finding,
        [(_, only)] | [(true, only), (false, _), ..] => only.widen(),
        _ => "map or allocate all that the kernel uses, or mend the kernel's index".to_owned(),
    };
    let place = if side == Side::Before { "before the start" } else { "past the end" };
    let mut list = format!("it may have read or written {place} of:");
    for (is_cut_short, block) in suspects.iter().take(MOST_NAMED) {
        let remark = if *is_cut_short { ", a part of a longer array" } else { "" };
        let _ = write!(list, "\n      {}{remark}", printable(&block.to_string()));
    }
    if suspects.len() > MOST_NAMED {
        let _ = write!(list, "\n      or {} more", suspects.len() - MOST_NAMED);
    }
    finding.note(list).mend(mend)
}

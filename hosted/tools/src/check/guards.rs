//! Finds stray writes, by painting memory with a pattern and later looking for changes to it.
//!
//! Each block has a guard, or red zone, on either side. The guards of a live block are painted, and
//! so is the whole of a block in quarantine.
//!
//! Reading all of that after every kernel would be too slow. So the checker reads the blocks that
//! the kernel was given, the last few that were freed, and some others in round-robin order, as far
//! as its budget allows. What it leaves out is read when the block is freed.

use super::allocation_log::{Block, Fill};
use super::budget::Task;
use super::findings::Finding;
use super::patterns;
use super::runs::Run;
use super::selection::Selection;
use super::state::{Locked, Quarantine};
use super::{LARGEST_READ, between, now, reads_of};
use crate::Progress;
use core::sync::atomic::Ordering::Relaxed;
use outboard_core::Span;
use outboard_core::driver::Direction;
use outboard_core::heap::Pool;
use outboard_core::internal::Guarded;
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use std::sync::Arc;

/// The narrowest guard.
const WIDTH: u16 = 512;
/// A dry run sees a stray read only if it lands in a guard. So on the CPU device guards are this
/// wide, for as long as the blocks are few.
const WIDE: u16 = 16 << 10;
const MOST_WIDELY_GUARDED: usize = 1024;
const LARGEST_FILLED: u64 = 1 << 30;
/// How many live blocks are inspected after each kernel, besides those that it was given.
const ROUND_ROBIN: usize = 64;
/// How many of the most recently freed blocks are inspected too.
const LAST_FREED: usize = 8;
/// How many bytes are inspected at the start of a freed block that the kernel was not given.
const HEAD: u64 = 64 << 10;
/// Reading this many needless bytes is cheaper than another copy.
const LARGEST_GAP: u64 = 32 << 10;

/// The least width of a device's guards. `is_roomy` says that it has few blocks.
pub(super) fn width(device: &Device, is_roomy: bool) -> u16 {
    let is_wide = is_roomy && device.facts().runs_on_host && device.info().memory >= 1 << 30;
    if is_wide { WIDE } else { WIDTH }
}

/// A block's pattern, indexed by address modulo 4.
fn pattern(device: &Device, block: &Block) -> [u8; 4] {
    patterns::guard(block.id, device.facts().runs_on_host).to_le_bytes()
}

/// Those that a block has. Beside a guard page there may be none.
fn guards_of(block: &Block) -> impl Iterator<Item = Span> + use<> {
    block.guards().into_iter().filter(|span| !span.is_empty())
}

fn painted(pattern: [u8; 4], span: Span) -> impl Iterator<Item = u8> {
    (span.start()..span.end()).map(move |address| pattern[address as usize % 4])
}

/// The addresses from the first to the last byte that differs from the pattern. `bytes` were read
/// from `span`.
fn damage(pattern: [u8; 4], span: Span, bytes: &[u8]) -> Option<Span> {
    // If the first four bytes are right and the rest repeat them, all are right. That test is one
    // `memcmp`, as fast as memory can be read.
    let mut head = bytes.iter().copied().zip(painted(pattern, span)).take(4);
    if head.all(|(found, expected)| found == expected)
        && bytes.get(4..).is_none_or(|rest| bytes.starts_with(rest))
    {
        return None;
    }
    let differs = |at: &u64| bytes[(at - span.start()) as usize] != pattern[*at as usize % 4];
    let addresses = span.start()..span.end();
    Some(between(addresses.clone().find(differs)?, addresses.rev().find(differs)? + 1))
}

/// Painted bytes of one block.
struct Piece {
    address: u64,
    guarded: Guarded,
    span: Span,
}

impl Locked<'_> {
    /// Sets the width of the next blocks' guards.
    pub(super) fn choose_guards(&self) {
        let is_roomy = self.state.log.blocks.len() < MOST_WIDELY_GUARDED;
        self.device.ledger().heap.guard_with(width(self.device, is_roomy));
    }

    /// Marks all of a new block of device memory as unwritten. Its guards are painted afterwards.
    pub(super) fn fill(&self, block: &mut Block) {
        // The CPU device's memory takes no room until it is touched.
        let is_cheap = !self.device.facts().runs_on_host || block.body.len() <= LARGEST_FILLED;
        let is_wanted = block.pool == Pool::Device && is_cheap && !self.device.in_callback();
        let Some(guarded) = block.guarded.filter(|_| is_wanted) else { return };
        let pattern = patterns::unwritten(block.id).to_le_bytes();
        // SAFETY: the block has just been made, and the program does not have it yet.
        if unsafe { self.device.executor().fill_guarded(guarded, pattern) }.is_ok() {
            block.fill = Fill::Untried;
        }
    }

    /// Paints a live block's guards, or all of a quarantined one.
    pub(super) fn paint(&mut self, address: u64) {
        let Some(block) = self.state.log.blocks.get_mut(&address) else { return };
        let Some(guarded) = block.guarded.filter(|_| !self.device.in_callback()) else { return };
        let (executor, pattern) = (self.device.executor(), pattern(self.device, block));
        let done = if block.quarantined {
            // SAFETY: it is in our quarantine.
            unsafe { executor.fill_guarded(guarded, pattern) }
        } else {
            let guards = block.guards();
            let paint = pattern.repeat(guards[0].len().max(guards[1].len()) as usize / 4 + 2);
            let paint = paint.as_ptr().expose_provenance() as u64;
            let pieces = guards_of(block).map(|span| (span, paint + span.start() % 4));
            // SAFETY: the targets are the block's guards, which exist until we release it. The
            // paint is long enough for either.
            unsafe { executor.copy_unchecked(guarded.pool, Direction::ToDevice, pieces) }
        };
        (block.painted, block.intact) = (done.is_ok(), [now(); 2]);
        if !block.quarantined {
            self.state.quarantine.live.insert(address);
        }
    }

    /// Reports damage to the blocks at these addresses. With each address comes whether to read all
    /// of a freed block, or only its head.
    pub(super) fn inspect(&mut self, mut wanted: Vec<(u64, bool)>) {
        if wanted.is_empty() || self.device.in_callback() {
            return;
        }
        wanted.sort_unstable_by_key(|&(address, all)| (address, !all));
        wanted.dedup_by_key(|&mut (address, _)| address);
        let (began, blocks) = (now(), &self.state.log.blocks);
        let pieces: Vec<_> = wanted
            .iter()
            .filter_map(|(address, all)| Some(pieces(blocks.get(address)?, *all)))
            .flatten()
            .collect();
        let Ok(damaged) = self.compare(&pieces) else { return };
        // An overrun that crosses a whole guard goes on into the next block's. It is reported once.
        let mut spilling = false;
        for &(address, span) in &damaged {
            let block = &self.state.log.blocks[&address];
            if !(spilling && span.start() < block.whole().start() + 16) {
                self.findings.extend(self.describe(block, span));
            }
            spilling = span.end() + 16 > block.whole().end();
        }
        for (address, all) in wanted {
            let Some(block) = self.state.log.blocks.get_mut(&address) else { continue };
            block.intact = [began, if all || !block.quarantined { began } else { block.intact[1] }];
        }
        damaged.into_iter().for_each(|(address, _)| self.paint(address));
    }

    /// The damaged blocks among sorted pieces, each with the first to the last byte of the damage.
    fn compare(&self, mut pieces: &[Piece]) -> outboard_core::Result<Vec<(u64, Span)>> {
        let (mut damaged, mut bytes) = (Vec::<(u64, Span)>::new(), Vec::new());
        let mut progress = Progress::new("checking freed memory", pieces.len() as u64);
        let all = pieces.len();
        while let Some(first) = pieces.first() {
            let joins = |[one, next]: &&[Piece; 2]| {
                next.guarded.block == first.guarded.block
                    && next.span.start() - one.span.end() <= LARGEST_GAP
                    && next.span.end() - first.span.start() <= LARGEST_READ
            };
            let (run, rest) = pieces.split_at(1 + pieces.array_windows().take_while(joins).count());
            let span = between(first.span.start(), run[run.len() - 1].span.end());
            bytes.resize(span.len() as usize, 0);
            self.read(first.guarded.pool, span, &mut bytes)?;
            for piece in run {
                let found = &bytes[(piece.span.start() - span.start()) as usize..];
                let pattern = pattern(self.device, &self.state.log.blocks[&piece.address]);
                let Some(more) = damage(pattern, piece.span, &found[..piece.span.len() as usize])
                else {
                    continue;
                };
                match damaged.last_mut().filter(|(address, _)| *address == piece.address) {
                    Some((_, span)) => *span = between(span.start(), more.end()),
                    None => damaged.push((piece.address, more)),
                }
            }
            pieces = rest;
            progress.reach((all - pieces.len()) as u64);
        }
        Ok(damaged)
    }

    fn describe(&self, block: &Block, span: Span) -> Option<Finding> {
        let (below, above) = (span.start() < block.body.start(), span.end() > block.body.end());
        let (kind, action) = match (below, above) {
            _ if block.quarantined => {
                ("write after free", format!("wrote to {block} after it was freed"))
            }
            (true, true) => ("overrun", format!("wrote on both sides of {block}")),
            (true, false) => ("overrun", format!("wrote before the start of {block}")),
            (false, _) => ("overrun", format!("wrote past the end of {block}")),
        };
        let in_head = span.start() < block.body.start() + HEAD;
        let intact = block.intact[usize::from(!in_head)];
        let finding =
            self.checked.runs.lock().blame(kind, &action, block.key(), block.origin(), intact)?;
        let whole = block.whole();
        let spills = span.start() < whole.start() + 16 || span.end() + 16 > whole.end();
        let further = if spills { ", and perhaps more beyond the guard" } else { "" };
        let finding = block
            .history(finding.note(format_args!("it changed {}{further}", block.offsets(span))));
        Some(if block.quarantined { finding } else { finding.mend(block.widen()) })
    }

    /// Returns whether there was time for it.
    fn inspect_if_due(&mut self, (task, run): (&str, &Run), wanted: Vec<(u64, bool)>) -> bool {
        let blocks = wanted
            .iter()
            .filter_map(|(address, all)| Some((self.state.log.blocks.get(address)?, all)));
        let bytes = blocks.map(|(block, &all)| match block.quarantined {
            true => block.whole().len().min(if all { u64::MAX } else { HEAD }),
            false => block.whole().len() - block.body.len(),
        });
        let task = Task::reading((task, run.act.site), bytes.sum(), wanted.len() as u64);
        let spending = self.checked.budget.admit(task.of(run.selection));
        spending.map(|_spending| self.inspect(wanted)).is_some()
    }

    /// Looks for stray writes by the kernels that have just ended.
    pub(super) fn inspect_after(&mut self, runs: &[Arc<Run>]) {
        let before = self.findings.len();
        for run in runs {
            let given = run.reach.iter().map(|&(address, _)| (address, true)).collect();
            self.inspect_if_due(("guards", run), given);
        }
        if let Some(run) = runs.first() {
            let quarantine @ Quarantine { live, cursor, .. } = &self.state.quarantine;
            let in_order = live.range(cursor..).chain(live.range(..cursor));
            let mut others =
                Vec::from_iter(in_order.take(ROUND_ROBIN).map(|&address| (address, false)));
            let next = others.last().map_or(0, |(address, _)| address + 1);
            let freed = quarantine.blocks.iter().rev().take(LAST_FREED);
            others.extend(freed.map(|it| (it.body.start(), false)));
            others.retain(|&(address, _)| {
                !runs.iter().any(|run| run.reach.iter().any(|it| it.0 == address))
            });
            if self.inspect_if_due(("others", run), others) {
                self.state.quarantine.cursor = next;
            }
        }
        if self.findings.len() != before {
            return;
        }
        for (run, (address, id)) in runs
            .iter()
            .filter(|run| run.selection != Selection::LeftOut && !run.was_tried.load(Relaxed))
            .flat_map(|run| run.dangling.iter().map(move |it| (run, it)))
        {
            if let Some(block) = self.state.log.blocks.get(address).filter(|it| it.id == *id) {
                let title =
                    format_args!("kernel {} was given {block} after it was freed", run.kernel);
                self.findings.push(
                    block.history(Finding::warning("dangling", title).act("launched", &run.act)),
                );
            }
        }
    }

    pub(super) fn inspect_everything(&mut self) {
        self.inspect(self.state.log.blocks.keys().map(|&address| (address, true)).collect());
    }
}

/// What is painted of a block, in rising order.
fn pieces(block: &Block, all: bool) -> Vec<Piece> {
    let Some(guarded) = block.guarded.filter(|_| block.painted) else { return Vec::new() };
    let spans = if block.quarantined {
        let end = guarded.whole.end().min(if all { u64::MAX } else { block.body.start() + HEAD });
        reads_of(between(guarded.whole.start(), end)).collect()
    } else {
        Vec::from_iter(guards_of(block))
    };
    spans.into_iter().map(|span| Piece { address: block.body.start(), guarded, span }).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_changed_byte_is_found_at_any_alignment() {
        let pattern = [1, 2, 3, 4];
        for (start, len) in (100..104).flat_map(|start| (1..12).map(move |len| (start, len))) {
            let span = Span::new(start, len).unwrap();
            let intact: Vec<u8> = painted(pattern, span).collect();
            assert_eq!(damage(pattern, span, &intact), None);
            assert_eq!(damage(pattern, span, &vec![9; intact.len()]), Some(span));
            for at in 0..len {
                let mut bytes = intact.clone();
                bytes[at as usize] = 9;
                assert_eq!(damage(pattern, span, &bytes), Span::new(start + at, 1));
            }
        }
    }
}

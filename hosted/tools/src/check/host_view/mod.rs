//! Finds the host's reads of bytes that it should not rely on: those that a kernel has changed on
//! the device, and those that came back from the device unwritten.
//!
//! As a call returns, a copy of the process runs ahead to the program's next call, with those bytes
//! under watch. The program itself is never protected, so its system calls and threads are not
//! disturbed. `watch` is the copy's side of this.

#![cfg_attr(
    not(target_arch = "x86_64"),
    allow(dead_code, unused_mut, reason = "only x86-64 can run ahead")
)]

#[cfg(target_arch = "x86_64")]
mod watch;

use super::allocation_log::{Block, Fill};
use super::budget::Task;
use super::digests::read_host;
use super::doubtful::{Left, Remains, can_watch};
use super::findings::Finding;
use super::patterns::unwritten;
use super::runs::BlockKey;
use super::selection::Selection;
use super::shadow::{Shadow, runs};
use super::state::{CheckedDevice, Locked};
use super::{between, downloads, dropped};
use crate::{Call, Site};
use core::time::Duration;
use memmap2::MmapMut;
use outboard_core::Span;
use outboard_process::files;
use std::sync::Arc;

/// The most mappings that one copy watches, and the most ranges that it watches beside them.
const MOST_MAPPINGS: usize = 512;
const MOST_LEFT: usize = 64;
const MOST_READS: usize = 16;
/// How long a copy may run, unless the user has chosen the launch.
const LIMIT: Duration = Duration::from_millis(500);
const LIMIT_IF_CHOSEN: Duration = Duration::from_secs(60);

/// One range for the copy to watch.
struct Watch {
    block: BlockKey,
    host: Span,
    test: Test,
    /// For a live mapping, how many copies it had had.
    copies: Option<u64>,
}

enum Test {
    Holds {
        pattern: u32,
        may_be_fields: bool,
    },
    /// The byte is not the one at the same offset from `device`, which a kernel has written. The
    /// host's bytes in `exempt` do not count.
    Differs {
        device: u64,
        unwritten: u32,
        exempt: Vec<Span>,
        _kept: Option<Arc<MmapMut>>,
    },
}

#[derive(Clone, Copy, Default)]
struct Read {
    watch: usize,
    address: u64,
    /// The instruction, and then the calls that led to it if it is in a library.
    code: [usize; 8],
    /// The instructions that ran next. A load that the compiler has moved has no line of its own, and
    /// one of these uses its value.
    next: [usize; 8],
}

/// What the host has done to the bytes of a watch, apart from reading them.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Fate {
    Untouched,
    /// It has written to some.
    Touched,
    /// It may have done anything.
    Unknown,
    /// It has written to all, or they were in the frame of a function that has returned.
    Gone,
}

/// What a copy has seen.
#[derive(Clone, Copy)]
struct Seen {
    reads: [Option<Read>; MOST_READS],
    /// For each of the first watches.
    fates: [Fate; MOST_LEFT],
    /// It has come to the program's next call, or to its exit.
    has_arrived: bool,
}

const NOTHING: Seen = Seen { reads: [None; _], fates: [Fate::Untouched; _], has_arrived: false };

/// In a copy that runs ahead, ends it: the program has come to its next call.
pub(super) fn stop_if_ahead() {
    #[cfg(target_arch = "x86_64")]
    if outboard_process::sandbox::is_copy() {
        outboard_process::sandbox::run_ahead::stop();
    }
}

/// Watches what the host does after this call. In the copy it returns `true`, and the caller must
/// then go straight back to the program.
pub(super) fn look_ahead(
    checked: &'static CheckedDevice,
    call: &Call,
    selection: Selection,
) -> bool {
    let (mut left, mut areas, mut plan) = (Vec::new(), Vec::new(), None);
    checked.with(|locked| {
        left = core::mem::take(&mut locked.state.host_view.left);
        // If there is no time to fetch the live mappings, what was left is still watched.
        plan = [true, false].into_iter().find_map(|with_live| {
            let task = locked.task(call, &left, with_live)?.of(selection);
            let spending = checked.budget.admit(task)?;
            areas = locked.state.log.areas();
            Some((locked.watches(&left, with_live), spending))
        });
    });
    let (watches, _spending) = plan.unzip();
    let (watches, mut seen) = (watches.unwrap_or_default(), NOTHING);
    #[cfg(target_arch = "x86_64")]
    if !watches.is_empty() {
        let limit = if selection == Selection::Chosen { LIMIT_IF_CHOSEN } else { LIMIT };
        let Some(answer) = watch::run(&watches, &areas, limit) else {
            // The copy's watcher borrows from these, and must not wait for a lock on its way out.
            core::mem::forget((watches, areas, left, _spending));
            return true;
        };
        seen = answer;
    }
    if !left.is_empty() || seen.reads[0].is_some() {
        let reads =
            Vec::from_iter(seen.reads.iter().flatten().map(|read| (*read, read.site(call))));
        checked.with(|locked| locked.judge(left, &watches, &seen, &reads));
    }
    false
}

impl Read {
    fn site(&self, after: &Call) -> Site {
        let mut sites = self.code.into_iter().filter_map(Site::of_code);
        let has_no_line = Site::of_code(self.code[0]).is_some_and(|it| it.source().line == 0);
        let file = files::at(self.code[0] as u64).filter(|_| has_no_line);
        let is_near =
            |&code: &usize| file.as_ref().is_some_and(|it| it.addresses.contains(&(code as u64)));
        let next = self.next.into_iter().filter(is_near).filter_map(Site::of_code);
        // Other statements' instructions may come first. The likeliest is one below the construct.
        let mut next = Vec::from_iter(next);
        next.sort_by_key(|it| it.source().line <= after.site.source().line);
        let own = next.into_iter().chain(sites.clone()).find(|it| it.source().is_programs_own());
        own.or_else(|| sites.next()).map_or_else(Site::unknown, Site::line)
    }
}

impl Locked<'_> {
    pub(super) fn leave_to_host(&mut self, left: Left) {
        let all = &mut self.state.host_view.left;
        let oldest = (all.len() >= MOST_LEFT).then(|| all.remove(0));
        all.push(left);
        self.findings.extend(oldest.and_then(Left::end));
    }

    /// Ends the watch on what was left in host memory that is now mapped anew.
    pub(super) fn end_watch(&mut self, host: Span) {
        let overlaps =
            |left: &mut Left| host.start() < left.host.end() && left.host.start() < host.end();
        let ended = self.state.host_view.left.extract_if(.., overlaps);
        self.findings.extend(ended.filter_map(Left::end));
    }

    pub(super) fn end_all_watches(&mut self) {
        core::mem::take(&mut self.state.host_view.left).into_iter().for_each(|it| self.retire(it));
    }

    /// For bytes that the host can no longer read. Results that it never did read were scratch
    /// space, if the program has copied anything else back.
    fn retire(&mut self, left: Left) {
        match (&left.remains, left.fallback) {
            (_, fallback) if !left.is_followed => self.findings.extend(fallback),
            (Remains::Dropped { last, .. }, Some(finding)) => {
                self.state.deferred.open.insert(finding.key.clone(), (finding, last.id, 0));
            }
            _ => {}
        }
    }

    /// The mappings that no kernel is working on, and whose device copy may be newer.
    fn idle_mappings(&self) -> impl Iterator<Item = &Block> {
        let blocks = self.state.host_view.changed.keys().take(MOST_MAPPINGS);
        let blocks = blocks.filter_map(|&address| self.state.log.holder(address));
        blocks.filter(|it| it.is_live() && !self.checked.runs.lock().may_use(it.key()))
    }

    fn task(&self, call: &Call, left: &[Left], with_live: bool) -> Option<Task> {
        let live = || self.idle_mappings().filter(|_| with_live);
        if !can_watch() || self.device.in_callback() || left.is_empty() && live().next().is_none() {
            return None;
        }
        // A GPU's memory has to be fetched, and the CPU device's is in the copy already.
        let fetched = live().filter(|_| !self.device.facts().runs_on_host);
        let has_new = left.iter().any(|it| it.is_new);
        let key = ("ahead", call.site, call.name, has_new, with_live);
        // A copy into new pages takes several times as long as reading them.
        let task = Task::forking(key, fetched.map(|it| 4 * it.body.len()).sum());
        // One construct of GCC's is many calls, and the host goes on only after the last.
        Some(task.owed(if has_new {
            8
        } else if left.is_empty() {
            1
        } else {
            4
        }))
    }

    /// A watch for each of `left`, in order, and then perhaps those of the live mappings.
    fn watches(&mut self, left: &[Left], with_live: bool) -> Vec<Watch> {
        let differs = |block: BlockKey, shadow: &Shadow, host: Span, device, kept| {
            let exempt = runs((0..shadow.grid.count()).filter(|&at| !shadow.can_blame_kernel(at)));
            let exempt = exempt.into_iter().map(|it| shadow.grid.span(host.start(), it)).collect();
            Test::Differs { device, unwritten: unwritten(block.1), exempt, _kept: kept }
        };
        let address = |bytes: &MmapMut| bytes.as_ptr().expose_provenance() as u64;
        let of_left = |&Left { block, host, ref remains, .. }: &Left| {
            let test = match remains {
                &Remains::Unwritten { source, may_be_fields, .. } => {
                    Test::Holds { pattern: unwritten(source.1), may_be_fields }
                }
                Remains::Dropped { bytes, shadow, .. } => {
                    differs(block, shadow, host, address(bytes), Some(Arc::clone(bytes)))
                }
            };
            Watch { block, host, test, copies: None }
        };
        for address in Vec::from_iter(self.idle_mappings().map(|it| it.body.start())) {
            self.note_attachments(address);
        }
        let of_mapping = |block: &Block| {
            let (shadow, host) = (block.shadow.as_ref()?, block.host?);
            let is_at_hand = self.device.facts().runs_on_host;
            let kept = if is_at_hand { None } else { Some(self.snapshot(block)?) };
            let device = kept.as_deref().map_or(block.body.start(), address);
            let test = differs(block.key(), shadow, host, device, kept);
            Some(Watch { block: block.key(), host, test, copies: Some(shadow.copies) })
        };
        let live = self.idle_mappings().filter(|_| with_live).filter_map(of_mapping);
        left.iter().map(of_left).chain(live).collect()
    }

    fn judge(&mut self, left: Vec<Left>, watches: &[Watch], seen: &Seen, reads: &[(Read, Site)]) {
        for &(read, site) in reads.iter().filter(|(read, _)| read.watch >= left.len()) {
            self.report_mapped(&watches[read.watch], read.address, site);
        }
        for (index, left) in left.into_iter().enumerate() {
            let mut reads = reads.iter().filter(|(read, _)| read.watch == index);
            if reads.any(|&(read, site)| self.report_left(&left, read.address, site).is_some()) {
                continue;
            }
            // The pattern speaks for itself. But that the host has not rewritten dropped bytes is
            // known only while every step of it has been watched.
            let is_followed = left.is_followed && seen.has_arrived;
            match left.remains {
                _ if seen.fates[index] == Fate::Gone => self.retire(left),
                Remains::Dropped { .. } if !is_followed || seen.fates[index] != Fate::Untouched => {
                    self.findings.extend(left.fallback);
                }
                _ => self.leave_to_host(Left { is_followed, is_new: false, ..left }),
            }
        }
    }

    fn report_mapped(&mut self, watch: &Watch, address: u64, site: Site) -> Option<()> {
        let state = &mut *self.state;
        let block = state.log.holder(watch.block.0).filter(|it| it.key() == watch.block)?;
        let shadow = block.shadow.as_ref().filter(|it| Some(it.copies) == watch.copies)?;
        is_unchanged(shadow, watch.host, address).then_some(())?;
        let run = state.host_view.changed.remove(&watch.block.0)?;
        let title = format_args!("the host reads a stale copy of {block}");
        let finding = Finding::warning("stale on host", title).at("read", site);
        let finding = finding.note(format_args!(
            "a kernel has changed byte {} on the device",
            address - watch.host.start()
        ));
        let finding = block.history(
            finding.act(format_args!("last used by kernel {}, launched", run.kernel), &run.act),
        );
        self.findings.push(
            finding
                .mend(format_args!("add `target update from({})` before the read", block.item())),
        );
        Some(())
    }

    fn report_left(&mut self, left: &Left, address: u64, site: Site) -> Option<()> {
        let (state, offset) = (&mut *self.state, address - left.host.start());
        let block = state.log.newest(|it| it.key() == left.block)?;
        match &left.remains {
            &Remains::Unwritten { source: key, extent, ref act, may_be_fields } => {
                let source = state.log.newest(|it| it.key() == key)?;
                // The host may only have copied a whole structure.
                let finding =
                    downloads::describe_unwritten(!may_be_fields, block, source, extent, act);
                self.findings.extend(
                    (source.fill != Fill::Reported).then(|| finding.at("read by the host", site)),
                );
                state.log.set_fill(key, Fill::Reported);
            }
            Remains::Dropped { shadow, last, excusable, .. } => {
                is_unchanged(shadow, left.host, address).then_some(())?;
                excusable.iter().for_each(|key| _ = state.deferred.open.remove(key));
                let finding = match &shadow.fetched {
                    Some((act, span)) => {
                        let title =
                            format_args!("only part of the results in {block} was copied back");
                        let finding = Finding::warning("partly dropped", title);
                        let finding =
                            finding.act(format_args!("{} were copied", block.offsets(*span)), act);
                        block.history(finding).mend(format_args!(
                            "copy back all of it, with `map(from: {})`",
                            block.item()
                        ))
                    }
                    None => dropped::describe(block, shadow, last),
                };
                self.findings
                    .push(finding.at(format_args!("the host reads its old byte {offset}"), site));
            }
        }
        Some(())
    }
}

/// Whether the host's bytes around `address` are still those of its digest.
fn is_unchanged(shadow: &Shadow, host: Span, address: u64) -> bool {
    let chunks = shadow.grid.touching(host.start(), between(address, address + 1));
    shadow.grid.digests(host.start(), chunks.clone(), read_host) == shadow.on_host[chunks]
}

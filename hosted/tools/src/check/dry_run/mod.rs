//! Finds what a kernel of the CPU device reads, by running it in copies of the process first.
//!
//! Each trial fills the bytes that the kernel should not read in another way: the guards, freed
//! blocks, memory that nothing has written, and data that the host has changed. If the kernel's
//! results depend on the fill, it has read them, and more trials tell which. So a read that changes
//! nothing, such as of padding, is never reported.
//!
//! `suspects` lists those bytes, `trials` runs the kernel, and `pointers` finds host pointers. They
//! all run in the copy. This file decides when, and reports.

mod pointers;
mod suspects;
mod trials;

use super::allocation_log::Fill;
use super::budget::Task;
use super::findings::Finding;
use super::runs::Run;
use super::selection::Selection;
use super::stale::{Evidence, Stale};
use super::state::Locked;
use crate::Site;
use core::hash::BuildHasher;
use core::time::Duration;
use outboard_core::Span;
use outboard_core::driver::Launch;
use outboard_core::internal::prelude::*;
use outboard_engine::{Device, settings};
use outboard_process::sandbox;
use pointers::{Followed, Place};
use rustc_hash::FxBuildHasher;
use suspects::Sort;

/// How long a kernel may take in a trial, unless the user has chosen it.
const LIMIT: Duration = Duration::from_secs(2);
const LIMIT_IF_CHOSEN: Duration = Duration::from_secs(3600);
/// One failure may be bad luck, such as a lock that another thread held as the copy was made.
const MOST_FAILURES: u32 = 2;
const MOST_FINDINGS: usize = 8;

/// A launch, with all that the checker knows it to be given.
pub(super) struct Given<'a> {
    pub(super) run: &'a Run,
    pub(super) launch: &'a Launch<'a>,
    /// The mappings that it reaches through attached pointers, and the `declare target` variables.
    pub(super) indirect: &'a [u64],
    /// Its private copies of variables, with their names.
    pub(super) privates: &'a [(Span, Option<String>)],
    pub(super) stale: &'a [Stale],
}

/// What the copy has found.
#[derive(Clone, Copy, Default)]
struct Verdict {
    reads: [Option<(Sort, u64)>; MOST_FINDINGS],
    pointers: [Option<Followed>; MOST_FINDINGS],
}

/// Runs the kernel on this thread, in a trial.
fn launch(device: &Device, launch: &Launch<'_>) -> Option<()> {
    let executor = device.executor();
    // SAFETY: the program is about to make this very launch, and this is a copy of its process.
    executor.with_queue(|lease| unsafe { executor.launch(lease, launch) }).ok()
}

/// Whether one of a kernel's `reads` is explained by another.
fn is_consequence((sort, block): (Sort, u64), reads: &[(Sort, u64)]) -> bool {
    let has = |sort, block| reads.contains(&(sort, block));
    match sort {
        Sort::Stale => has(Sort::Unwritten, block),
        // A read that runs far past one block enters the next ones from below.
        Sort::Before | Sort::After => {
            let is_origin = |&(sort, below): &(Sort, u64)| {
                sort == Sort::After && below < block && !has(Sort::Before, below)
            };
            has(Sort::Before, block) && reads.iter().any(is_origin)
        }
        Sort::Freed | Sort::Unwritten => false,
    }
}

impl Locked<'_> {
    /// Makes a dry run if one is due. Returns whether this launch, or one like it, has had one.
    pub(super) fn dry_run(&mut self, given: &Given<'_>) -> bool {
        let (run, kernel) = (given.run, given.launch.kernel.handle);
        // Only an OpenMP region is known to have nothing before it in its queue that could wait for
        // this thread.
        let is_region = crate::current().is_some_and(|call| call.name == "target");
        if !(self.device.facts().runs_on_host && settings().check_forks && is_region)
            || self.state.dry_runs.failures.get(&kernel) >= Some(&MOST_FAILURES)
            || self.checked.runs.lock().is_busy(run.queue)
        {
            return false;
        }
        let log = &self.state.log;
        let blocks = Vec::from_iter(run.reach.iter().filter_map(|key| log.blocks.get(&key.0)));
        // A sum, because the order of the blocks changes with their addresses.
        let traits = blocks.iter().map(|it| {
            FxBuildHasher.hash_one((it.origin(), it.is_live(), it.fill == Fill::Untried))
        });
        let stale = given.stale.iter().filter_map(|it| log.holder(it.address));
        let traits = traits.chain(stale.map(|it| FxBuildHasher.hash_one(it.origin())));
        let situation =
            FxBuildHasher.hash_one((kernel, &run.unmatched, traits.fold(0, u64::wrapping_add)));
        let task = Task::forking(situation, 8 * blocks.iter().map(|it| it.body.len()).sum::<u64>());
        let Some(_spending) = self.checked.budget.admit(task.of(run.selection)) else {
            return self.state.dry_runs.tried.contains(&situation);
        };
        let limit = if run.selection == Selection::Chosen { LIMIT_IF_CHOSEN } else { LIMIT };
        // SAFETY: the queue is the launching thread's. It holds the region's uploads.
        let uploaded = unsafe { self.device.executor().settle(run.queue, false) }.ok();
        let experiment = |copy: &_| trials::experiment(copy, self, given, limit);
        let Some(verdict) = uploaded
            .and_then(|()| sandbox::trials::in_copy(limit, || self.device.ledger(), experiment))
        else {
            *self.state.dry_runs.failures.entry(kernel).or_default() += 1;
            return false;
        };
        self.state.dry_runs.tried.insert(situation);
        for address in run.reach.iter().map(|key| key.0).chain(given.indirect.iter().copied()) {
            let block = self.state.log.holder_mut(address).filter(|it| it.fill == Fill::Untried);
            block.into_iter().for_each(|block| block.fill = Fill::Tried);
        }
        let reads = Vec::from_iter(verdict.reads.into_iter().flatten());
        for &(sort, address) in reads.iter().filter(|it| !is_consequence(**it, &reads)) {
            self.report_read(given, sort, address);
        }
        let pointers = verdict.pointers.into_iter().flatten();
        let findings = Vec::from_iter(pointers.filter_map(|it| self.describe_pointer(given, it)));
        self.findings.extend(findings);
        true
    }

    fn report_read(&mut self, given: &Given<'_>, sort: Sort, address: u64) -> Option<()> {
        let (run, block) = (given.run, self.state.log.holder_mut(address)?);
        let (kind, what, mend) = match sort {
            Sort::Stale => {
                let chunks = &given.stale.iter().find(|it| it.address == address)?.chunks;
                return self.warn_of_stale(
                    run,
                    address,
                    chunks.first()?.start..chunks.last()?.end,
                    Evidence::Reads,
                );
            }
            Sort::Before => ("stray read", format!("before the start of {block}"), block.widen()),
            Sort::After => ("stray read", format!("past the end of {block}"), block.widen()),
            Sort::Freed => {
                let mend = "free or unmap it only after this kernel".to_owned();
                ("read after free", format!("{block} after it was freed"), mend)
            }
            Sort::Unwritten => {
                block.fill = Fill::Reported;
                ("unwritten", format!("bytes of {block} that nothing has written"), block.upload())
            }
        };
        let finding = Finding::error(kind, format_args!("kernel {} reads {what}", run.kernel));
        self.findings.push(block.history(finding.act("launched", &run.act)).mend(mend));
        Some(())
    }

    fn describe_pointer(&self, given: &Given<'_>, followed: Followed) -> Option<Finding> {
        let (run, Followed { place, value, code, is_kernels }) = (given.run, followed);
        let member = |holder: Option<&str>, len: u64| {
            let clause = match holder.unwrap_or("VARIABLE") {
                section if let Some((array, _)) = section.split_once('[') => format!(
                    "`map(to: {array}[I][0:COUNT])` or `map(to: {array}[I].MEMBER[0:COUNT])`, for each element"
                ),
                pointer if len == 8 => format!("`map(to: {pointer}[0:COUNT])`"),
                structure => format!("`map(to: {structure}.MEMBER[0:COUNT])`"),
            };
            format!("map what it points to, as in {clause}")
        };
        let (pointer, mend, block) = match place {
            Place::Argument(_) => {
                let name =
                    run.unmatched.iter().find(|it| it.0 == value).and_then(|it| it.1.as_deref());
                let mend = format!(
                    "add `map(to: {}[0:COUNT])`, or `tofrom` if the kernel writes there",
                    name.map_or("POINTER", |it| it.split('[').next().unwrap_or(it))
                );
                (name.map_or_else(|| format!("{value:#x}"), str::to_owned), mend, None)
            }
            Place::Memory(address) => match given.privates.iter().find(|it| it.0.holds(address)) {
                Some((span, name)) => {
                    let (offset, holder) =
                        (address - span.start(), name.as_deref().unwrap_or("a private variable"));
                    (
                        format!("the pointer at byte {offset} of {holder}"),
                        member(name.as_deref(), span.len()),
                        None,
                    )
                }
                None => {
                    let block = self.state.log.holder(address)?;
                    let offset = address - block.body.start();
                    (
                        format!("the pointer at byte {offset} of {block}"),
                        member(block.name(), block.body.len()),
                        Some(block),
                    )
                }
            },
        };
        // A function of the host's, such as `fprintf`, may have a way to be given it on a GPU too.
        let make = if is_kernels { Finding::error } else { Finding::warning };
        let title = format_args!(
            "kernel {} follows {pointer}, which points to host memory that is not mapped",
            run.kernel
        );
        let finding = make("host pointer", title.to_string()).act("launched", &run.act);
        let finding = Site::of_code(code)
            .filter(|site| site.source().line != 0)
            .into_iter()
            .fold(finding, |it, site| it.at("followed", site.line()));
        let finding = block.into_iter().fold(finding, |finding, block| block.history(finding));
        Some(finding.note("that works on the CPU device, and faults on most GPUs").mend(mend))
    }
}

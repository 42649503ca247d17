//! The recent launches of one device, and which of them to blame for damaged memory.
//!
//! A kernel is a suspect if it may have run since the memory was last seen intact. If any suspects
//! were given the damaged block, only those are named.

use super::findings::{Act, Finding};
use super::now;
use super::selection::Selection;
use crate::Site;
use core::sync::atomic::AtomicBool;
use outboard_core::driver::{Event, Queue};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;

/// How many launches are remembered, unless the settings ask for more.
const REMEMBERED: usize = 256;
const MOST_NAMED: usize = 5;

/// A block's address and id. The id tells it from a later block at the same address.
pub(super) type BlockKey = (u64, u64);
/// What a block has in common with those that the same clause or call makes at other times.
pub(super) type Origin = (Site, usize);

/// One launch.
pub(super) struct Run {
    pub(super) id: u64,
    pub(super) kernel: String,
    pub(super) act: Act,
    pub(super) queue: Queue,
    /// The address and id of each block that it was given, sorted.
    pub(super) reach: Vec<BlockKey>,
    /// Those of them that had been freed.
    pub(super) dangling: Vec<BlockKey>,
    /// The pointers that it was given and that have no device copy, with their names.
    pub(super) unmatched: Vec<(u64, Option<String>)>,
    /// Each mapping that it names starts at one of its arguments.
    pub(super) has_plain_arguments: bool,
    /// Which of its kernel's launches it is, from 1.
    pub(super) launch: u64,
    pub(super) selection: Selection,
    /// A dry run has shown what it reads, or what a launch like it does.
    pub(super) was_tried: AtomicBool,
}

#[derive(Default)]
pub(super) struct Runs {
    /// Oldest first, each with when it was seen to have ended.
    recent: VecDeque<(Arc<Run>, Option<u64>)>,
    running: usize,
    /// By event: its queue, and when it was recorded. Events are pooled, so these are few.
    marks: FxHashMap<u64, (Queue, u64)>,
    /// The latest logical time at which a launch that has left `recent` may have been running.
    forgotten_until: u64,
    /// How often each kernel has been launched, by its handle.
    launches: FxHashMap<u64, u64>,
    /// When a launch was last seen to have ended.
    last_end: u64,
    /// One has left `recent` before it was seen to end.
    has_lost_one: bool,
    /// The launch sites that have been named alone: for which kind of finding, and which blocks.
    blamed: FxHashSet<(Site, &'static str, Origin)>,
}

impl Runs {
    /// Counts a launch of a kernel, and returns its number.
    pub(super) fn count(&mut self, kernel: u64) -> u64 {
        let launches = self.launches.entry(kernel).or_default();
        *launches += 1;
        *launches
    }

    pub(super) fn begin(&mut self, run: Arc<Run>, wanted: usize) {
        if self.recent.len() >= REMEMBERED.max(wanted)
            && let Some((_, ended)) = self.recent.pop_front()
        {
            self.running -= usize::from(ended.is_none());
            self.has_lost_one |= ended.is_none();
            self.forgotten_until = self.forgotten_until.max(ended.unwrap_or_else(now));
        }
        self.recent.push_back((run, None));
        self.running += 1;
    }

    pub(super) fn mark(&mut self, queue: Queue, event: Event) {
        self.marks.insert(event.0, (queue, now()));
    }

    /// Returns the runs that are over if the event has been reached.
    pub(super) fn reach(&mut self, event: Event) -> Vec<Arc<Run>> {
        self.marks.remove(&event.0).map_or_else(Vec::new, |(queue, at)| self.end(queue, at))
    }

    /// Notes that the work submitted to `queue` before the time `before` is over, and returns the
    /// runs that have ended with it.
    pub(super) fn end(&mut self, queue: Queue, before: u64) -> Vec<Arc<Run>> {
        let open = self.recent.iter_mut().rev().filter(|(_, ended)| ended.is_none());
        let on_queue =
            open.take(self.running).filter(|(run, _)| run.queue == queue && run.id < before);
        let end = |(run, ended): &mut (Arc<Run>, _)| {
            *ended = Some(now());
            Arc::clone(run)
        };
        let ended: Vec<_> = on_queue.map(end).collect();
        self.running -= ended.len();
        if !ended.is_empty() {
            self.last_end = now();
        }
        ended
    }

    /// Newest first, each with whether it may still be running.
    pub(super) fn newest(&self) -> impl Iterator<Item = (&Arc<Run>, bool)> {
        self.recent.iter().rev().map(|(run, ended)| (run, ended.is_none()))
    }

    /// Whether a kernel that was given the block may still be running.
    pub(super) fn may_use(&self, block: BlockKey) -> bool {
        self.unfinished().any(|run| run.was_given(block))
    }

    /// Whether any kernel may have run since this time.
    pub(super) fn any_since(&self, time: u64) -> bool {
        self.running != 0 || self.last_end > time || self.has_lost_one
    }

    /// Whether a kernel in this queue may still be running.
    pub(super) fn is_busy(&self, queue: Queue) -> bool {
        self.unfinished().any(|run| run.queue == queue)
    }

    pub(super) fn unfinished(&self) -> impl Iterator<Item = &Arc<Run>> {
        self.newest().filter_map(|(run, running)| running.then_some(run)).take(self.running)
    }

    /// An error that says who did `action` to a block that was intact at the time `intact`. There is
    /// none if a suspect is known to do that to such blocks.
    pub(super) fn blame(
        &mut self,
        kind: &'static str,
        action: &str,
        block: BlockKey,
        origin: Origin,
        intact: u64,
    ) -> Option<Finding> {
        let charge = |run: &Run| (run.act.site, kind, origin);
        let since =
            self.recent.iter().rev().filter(|(_, ended)| ended.is_none_or(|at| at > intact));
        let mut suspects: Vec<&Run> = since.map(|(run, _)| &**run).collect();
        let given = suspects.iter().any(|run| run.was_given(block));
        let mut seen = FxHashSet::default();
        suspects.retain(|run| {
            (!given || run.was_given(block)) && seen.insert((&run.kernel, run.act.site))
        });
        let unsure = !given && self.forgotten_until > intact;
        if suspects.iter().any(|run| self.blamed.contains(&charge(run))) {
            return None;
        }
        Some(match suspects[..] {
            [] if !unsure => Finding::error(kind, format_args!("something {action}")).note(
                "no kernel of Outboard's ran meanwhile, so it was the host or another library",
            ),
            [run] if !unsure => {
                self.blamed.insert(charge(run));
                Finding::error(kind, format_args!("kernel {} {action}", run.kernel))
                    .act("launched", &run.act)
            }
            _ => {
                let finding = Finding::error(kind, format_args!("one of several kernels {action}"));
                let named = suspects.iter().take(MOST_NAMED).fold(finding, |finding, run| {
                    finding.act(format_args!("perhaps {}, launched", run.kernel), &run.act)
                });
                let more = unsure || suspects.len() > MOST_NAMED;
                if more { named.note("or an earlier one") } else { named }
            }
        })
    }
}

impl Run {
    pub(super) fn was_given(&self, block: BlockKey) -> bool {
        self.reach.binary_search(&block).is_ok()
    }
}

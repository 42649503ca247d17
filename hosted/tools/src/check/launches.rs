//! Works out what a kernel is given, and makes the checks that come before it runs.

use super::allocation_log::{Block, Sort};
use super::between;
use super::budget::Task;
use super::contents::Use;
use super::digests::read_host;
use super::dry_run::Given;
use super::runs::Run;
use super::state::Locked;
use crate::record::words;
use outboard_core::Span;
use outboard_core::driver::Launch;
use outboard_engine::observers::is_housekeeping;
use rustc_hash::FxHashSet;
use std::sync::Arc;

/// The most mappings that a kernel is followed to through attached pointers.
const MOST_INDIRECT: usize = 256;

impl Locked<'_> {
    /// `uses` and `uploads` are those of the kernel's construct.
    pub(super) fn check_launch(
        &mut self,
        mut run: Run,
        launch: &Launch<'_>,
        mut uses: Vec<Use>,
        uploads: &[Span],
        privates: &[(Span, Option<String>)],
    ) -> Arc<Run> {
        self.find_globals();
        self.find_reach(&mut run, &mut uses, &Vec::from_iter(launch.arguments.words()));
        let (run, log) = (Arc::new(run), &self.state.log);
        let is_whole = |span: &&Span| log.holder(span.start()).is_some_and(|it| it.body == **span);
        let new = FxHashSet::from_iter(uploads.iter().filter(is_whole).map(|span| span.start()));
        uses.sort_by_key(|one| one.address);
        let (mut direct, mut pointers) = (Vec::new(), Vec::new());
        for same in uses.chunk_by(|one, next| one.address == next.address) {
            let address = same[0].address;
            pointers.extend(self.note_attachments(address));
            self.note_use(&run, same, new.contains(&address));
            direct.push(address);
        }
        uploads.iter().for_each(|&span| _ = self.mark_in_sync(span));
        if !pointers.is_empty() {
            self.state.deferred.indirect = run.id;
        }
        if is_housekeeping() {
            return run;
        }
        let indirect = self.find_indirect(&run, &direct, pointers);
        let mut stale = Vec::new();
        for &address in direct.iter().chain(&indirect) {
            // An association with the program's own allocation has no shadow.
            if self.shadow(address).is_some() {
                self.state.host_view.changed.insert(address, Arc::clone(&run));
            }
            stale.extend(
                (!new.contains(&address)).then(|| self.find_stale(&run, address)).flatten(),
            );
        }
        let given = Given { run: &run, launch, indirect: &indirect, privates, stale: &stale };
        if self.dry_run(&given) {
            run.was_tried.store(true, core::sync::atomic::Ordering::Relaxed);
        } else {
            stale.iter().for_each(|stale| _ = self.suspect_stale(&run, stale, &uses));
        }
        run
    }

    /// Lists in `run` the blocks that its arguments and its construct name, and adds to `uses` the
    /// mappings that only an argument names.
    fn find_reach(&self, run: &mut Run, uses: &mut Vec<Use>, words: &[u64]) {
        let log = &self.state.log;
        // For a section such as `a[100:5]` the argument is the address of `a[0]`, which can lie in
        // an unrelated block. So arguments count as uses only if there is no such section.
        let are_plain = uses.iter().all(|one| words.contains(&one.address));
        for block in words.iter().filter_map(|word| log.blocks.get(word)).filter(|_| are_plain) {
            let address = block.body.start();
            if !block.is_live() {
                run.dangling.push(block.key());
            } else if block.sort == Sort::Mapping && uses.iter().all(|one| one.address != address) {
                uses.push(Use { address, host: between(0, 0), reads: true, maps_from: false });
            }
        }
        let given = words.iter().copied().chain(uses.iter().map(|one| one.address));
        run.reach = given.filter_map(|at| log.around(at)).map(Block::key).collect();
        run.reach.sort_unstable();
        run.reach.dedup();
        run.has_plain_arguments = are_plain;
    }

    /// The other mappings that a kernel can reach: the `declare target` variables, and the targets
    /// of attached pointers. `pointers` are the host addresses of those in its `direct` mappings.
    fn find_indirect(&mut self, run: &Run, direct: &[u64], mut pointers: Vec<u64>) -> Vec<u64> {
        let globals = self.state.log.globals.keys().copied().filter(|it| !direct.contains(it));
        let (mut found, mut bytes) = (Vec::from_iter(globals.take(MOST_INDIRECT)), Vec::new());
        if found.is_empty() && pointers.is_empty() {
            return found;
        }
        let task = Task::reading(("indirect", run.act.site), 0, 1).of(run.selection);
        let Some(_spending) = self.checked.budget.admit(task) else { return Vec::new() };
        for &address in &found {
            pointers.extend(self.note_attachments(address));
        }
        for _ in 0..MOST_INDIRECT {
            let Some(pointer) = pointers.pop() else { break };
            let value =
                read_host(between(pointer, pointer + 8), &mut bytes).then(|| words(&bytes).next());
            let target = value.flatten().and_then(|value| {
                let mapping = self.device.executor().mapping_from(value)?;
                (mapping.host.holds(value) || mapping.base == value).then_some(mapping.device)
            });
            if let Some(target) = target.filter(|it| !direct.contains(it) && !found.contains(it)) {
                found.push(target);
                pointers.extend(self.note_attachments(target));
            }
        }
        found
    }
}

//! What one call of the program names and copies, gathered until its kernel or its end.

use super::allocation_log::Sort;
use super::contents::Use;
use super::findings::Act;
use super::runs::Run;
use super::{Session, Watched, act, between, now, refusals};
use crate::names;
use core::cell::Cell;
use outboard_core::Span;
use outboard_core::driver::{Direction, Launch, Queue};
use outboard_core::internal::{Step, Work};
use outboard_core::mapping::MapFlags;
use outboard_core::observe::Happening;
use outboard_engine::settings;
use std::sync::Arc;

#[derive(Default)]
struct Construct {
    /// The device that the rest is about.
    watched: Option<&'static Watched>,
    uses: Vec<Use>,
    /// The device's side of copies between a mapping and its host memory.
    copies: Vec<Span>,
    unmatched: Vec<String>,
}

thread_local! {
    /// A plain pointer has no destructor, so it can still be used while the thread or process ends.
    static CURRENT: Cell<*mut Construct> = const { Cell::new(core::ptr::null_mut()) };
}

fn take() -> Box<Construct> {
    let current = CURRENT.replace(core::ptr::null_mut());
    // SAFETY: it is null, or from `Box::into_raw` in `note`, and has just been taken from its place.
    if current.is_null() { Box::default() } else { unsafe { Box::from_raw(current) } }
}

/// Adds to this thread's construct, and returns whether there is one that will be ended.
fn note(watched: &'static Watched, change: impl FnOnce(&mut Construct)) -> bool {
    if crate::current().is_none() {
        return false;
    }
    let mut construct = take();
    let is_its_device = core::ptr::eq(*construct.watched.get_or_insert(watched), watched);
    if is_its_device {
        change(&mut construct);
    }
    CURRENT.set(Box::into_raw(construct));
    is_its_device
}

/// Whether [`end`] will take in what this thread frees on the device.
pub(super) fn will_end(watched: &'static Watched) -> bool {
    note(watched, |_| {})
}

pub(super) fn observe(watched: &'static Watched, happening: &Happening<'_>) {
    let named = |address, host| {
        note(watched, |it| it.uses.push(Use { address, host, reads: true, promises: false }));
    };
    match *happening {
        Happening::Mapped { host, device, .. } => {
            named(device, host);
        }
        Happening::Step(Step::Found { host, .. }) => {
            let mapping = watched.device.ledger().table.mapping_from(host.start());
            mapping.into_iter().for_each(|mapping| named(mapping.device, host));
        }
        // It follows the `Found` of the same item.
        Happening::Step(Step::Bypassed { flags, mapped: true, .. }) => {
            note(watched, |construct| {
                if let Some(last) = construct.uses.last_mut() {
                    last.promises = flags.contains(MapFlags::FROM);
                    last.reads = flags.contains(MapFlags::TO) || !last.promises;
                }
            });
        }
        Happening::Step(Step::Aliased { host, handed_out: true }) => {
            let mapping = watched.device.ledger().table.mapping_from(host);
            mapping.into_iter().for_each(|it| watched.with(|session| session.expose(it.device)));
        }
        Happening::Step(Step::Unmatched { host, label }) if host != 0 => {
            let name =
                names::variable(label).map_or_else(|| format!("{host:#x}"), |it| it.name.clone());
            note(watched, |construct| construct.unmatched.push(name));
        }
        Happening::Copied { direction, to, from, len, .. } => {
            copied(watched, direction, to, from, len)
        }
        Happening::Step(Step::Submitting { work: Work::Fill(span), .. }) => {
            watched.with(|session| session.unsettle(span));
        }
        Happening::Step(Step::Submitting {
            work: Work::Rows { direction, to, from, shape },
            ..
        }) => {
            let (to_len, from_len) = shape.extents();
            let (start, len) =
                if direction == Direction::ToHost { (from, from_len) } else { (to, to_len) };
            note(watched, |construct| construct.copies.retain(|span| span.start() != start));
            watched.with(|session| session.unsettle(between(start, start + len)));
        }
        _ => {}
    }
}

fn copied(watched: &'static Watched, direction: Direction, to: u64, from: u64, len: u64) {
    let ([to, from], act) =
        ([to, from].map(|start| between(start, start.saturating_add(len))), act());
    watched.with(|session| {
        if direction == Direction::OnDevice {
            session.note_copy(from, None, false, &act);
            session.note_copy(to, None, true, &act);
            return;
        }
        let upwards = direction == Direction::ToDevice;
        let (device, host) = if upwards { (to, from) } else { (from, to) };
        session.findings.extend(refusals::host_side(&mut session.state.log, host, &act));
        if session.note_copy(device, Some(host.start()), upwards, &act) {
            note(watched, |construct| construct.copies.push(device));
        }
    });
}

/// Before a kernel is queued.
pub(super) fn launch(watched: &'static Watched, queue: Queue, launch: &Launch<'_>) {
    let traces = settings().launch_traces as usize;
    let name = names::kernel(watched.device, &launch.kernel);
    let kernel =
        name.map_or_else(|| format!("{:#x}", launch.kernel.handle), |it| it.readable.clone());
    let Construct { uses, copies, unmatched, .. } = *take();
    let (reach, dangling) = (Vec::new(), Vec::new());
    let run =
        Run { id: now(), kernel, act: Act::now(traces != 0), queue, reach, dangling, unmatched };
    if !settings().check {
        return watched.runs.lock().begin(Arc::new(run), traces);
    }
    watched.with(|session| {
        // What was freed behind a queue, or by no call, is painted before a kernel can write to it.
        session.quarantine(watched.room());
        let run = session.give(run, uses, &Vec::from_iter(launch.arguments.words()), &copies);
        watched.runs.lock().begin(run, traces);
    });
}

impl Session<'_> {
    /// Works out what a kernel is given, from its construct and from its arguments.
    fn give(
        &mut self,
        mut run: Run,
        mut uses: Vec<Use>,
        words: &[u64],
        uploads: &[Span],
    ) -> Arc<Run> {
        let log = &self.state.log;
        // The argument for a section is the address of element 0, which can lie in any other block.
        let are_plain = uses.iter().all(|one| words.contains(&one.address));
        for block in words.iter().filter_map(|word| log.blocks.get(word)).filter(|_| are_plain) {
            let address = block.body.start();
            if !block.is_live() {
                run.dangling.push((address, block.id));
            } else if block.sort == Sort::Mapping && uses.iter().all(|one| one.address != address) {
                uses.push(Use { address, host: between(0, 0), reads: true, promises: false });
            }
        }
        let given = words.iter().copied().chain(uses.iter().map(|one| one.address));
        run.reach =
            given.filter_map(|at| log.around(at)).map(|it| (it.body.start(), it.id)).collect();
        run.reach.sort_unstable();
        run.reach.dedup();

        let run = Arc::new(run);
        let whole =
            |span: &&Span| log.blocks.get(&span.start()).is_some_and(|it| it.body == **span);
        let new: rustc_hash::FxHashSet<u64> =
            uploads.iter().filter(whole).map(|span| span.start()).collect();
        uses.sort_by_key(|one| one.address);
        for same in uses.chunk_by(|one, next| one.address == next.address) {
            self.note_use(&run, same, new.contains(&same[0].address));
        }
        uploads.iter().for_each(|&span| self.settle(span));
        run
    }
}

/// When the thread returns to the program.
pub(super) fn end() {
    if CURRENT.get().is_null() {
        return;
    }
    let Construct { watched, copies, .. } = *take();
    let Some(watched) = watched.filter(|_| settings().check) else { return };
    watched.with(|session| {
        session.quarantine(watched.room());
        copies.into_iter().for_each(|span| session.settle(span));
    });
}

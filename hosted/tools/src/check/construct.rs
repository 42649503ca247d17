//! Gathers what one construct or call of the program maps and copies, until it launches its kernel
//! or returns. From that and the launch's arguments, the checker learns which blocks a kernel is
//! given.

use super::allocation_log::{Block, Sort};
use super::contents::Use;
use super::findings::Act;
use super::runs::Run;
use super::state::{CheckedDevice, Locked};
use super::{act, between, now, refusals};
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
    checked: Option<&'static CheckedDevice>,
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
fn note(checked: &'static CheckedDevice, change: impl FnOnce(&mut Construct)) -> bool {
    if crate::current().is_none() {
        return false;
    }
    let mut construct = take();
    let is_its_device = core::ptr::eq(*construct.checked.get_or_insert(checked), checked);
    if is_its_device {
        change(&mut construct);
    }
    CURRENT.set(Box::into_raw(construct));
    is_its_device
}

/// Whether [`end`] will quarantine what this thread frees on the device.
pub(super) fn will_end(checked: &'static CheckedDevice) -> bool {
    note(checked, |_| {})
}

pub(super) fn observe(checked: &'static CheckedDevice, happening: &Happening<'_>) {
    let named = |address, host| {
        note(checked, |it| it.uses.push(Use { address, host, reads: true, maps_from: false }));
    };
    match *happening {
        Happening::Mapped { host, device, .. } => {
            named(device, host);
        }
        Happening::Step(Step::Found { host, .. }) => {
            let mapping = checked.device.ledger().table.mapping_from(host.start());
            mapping.into_iter().for_each(|mapping| named(mapping.device, host));
        }
        // It follows the `Found` of the same item.
        Happening::Step(Step::Bypassed { flags, mapped: true, .. }) => {
            note(checked, |construct| {
                if let Some(last) = construct.uses.last_mut() {
                    last.maps_from = flags.contains(MapFlags::FROM);
                    last.reads = flags.contains(MapFlags::TO) || !last.maps_from;
                }
            });
        }
        Happening::Step(Step::Aliased { host, handed_out: true }) => {
            let mapping = checked.device.ledger().table.mapping_from(host);
            mapping.into_iter().for_each(|it| checked.with(|locked| locked.expose(it.device)));
        }
        Happening::Step(Step::Unmatched { host, label }) if host != 0 => {
            let name =
                names::variable(label).map_or_else(|| format!("{host:#x}"), |it| it.name.clone());
            note(checked, |construct| construct.unmatched.push(name));
        }
        Happening::Copied { direction, to, from, len, .. } => {
            copied(checked, direction, to, from, len)
        }
        Happening::Step(Step::Submitting { work: Work::Fill(span), .. }) => {
            checked.with(|locked| locked.invalidate(span));
        }
        Happening::Step(Step::Submitting {
            work: Work::Rows { direction, to, from, shape },
            ..
        }) => {
            let (to_len, from_len) = shape.extents();
            let (start, len) =
                if direction == Direction::ToHost { (from, from_len) } else { (to, to_len) };
            note(checked, |construct| construct.copies.retain(|span| span.start() != start));
            checked.with(|locked| locked.invalidate(between(start, start + len)));
        }
        _ => {}
    }
}

fn copied(checked: &'static CheckedDevice, direction: Direction, to: u64, from: u64, len: u64) {
    let ([to, from], act) =
        ([to, from].map(|start| between(start, start.saturating_add(len))), act());
    checked.with(|locked| {
        if direction == Direction::OnDevice {
            locked.note_copy(from, None, false, &act);
            locked.note_copy(to, None, true, &act);
            return;
        }
        let is_upload = direction == Direction::ToDevice;
        let (device, host) = if is_upload { (to, from) } else { (from, to) };
        locked.findings.extend(refusals::host_side(&mut locked.state.log, host, &act));
        if locked.note_copy(device, Some(host.start()), is_upload, &act) {
            note(checked, |construct| construct.copies.push(device));
        }
    });
}

/// Before a kernel is queued.
pub(super) fn launch(checked: &'static CheckedDevice, queue: Queue, launch: &Launch<'_>) {
    let traces = settings().launch_traces as usize;
    let name = names::kernel(checked.device, &launch.kernel);
    let kernel =
        name.map_or_else(|| format!("{:#x}", launch.kernel.handle), |it| it.readable.clone());
    let Construct { uses, copies, unmatched, .. } = *take();
    let (reach, dangling) = (Vec::new(), Vec::new());
    let run =
        Run { id: now(), kernel, act: Act::now(traces != 0), queue, reach, dangling, unmatched };
    if !settings().check {
        return checked.runs.lock().begin(Arc::new(run), traces);
    }
    checked.with(|locked| {
        // What was freed behind a queue, or by no call, is painted before a kernel can write to it.
        locked.quarantine(checked.capacity());
        let run = locked.give(run, uses, &Vec::from_iter(launch.arguments.words()), &copies);
        checked.runs.lock().begin(run, traces);
    });
}

impl Locked<'_> {
    /// Works out what a kernel is given, from its construct and from its arguments.
    fn give(
        &mut self,
        mut run: Run,
        mut uses: Vec<Use>,
        words: &[u64],
        uploads: &[Span],
    ) -> Arc<Run> {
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

        let run = Arc::new(run);
        let whole =
            |span: &&Span| log.blocks.get(&span.start()).is_some_and(|it| it.body == **span);
        let new: rustc_hash::FxHashSet<u64> =
            uploads.iter().filter(whole).map(|span| span.start()).collect();
        uses.sort_by_key(|one| one.address);
        for same in uses.chunk_by(|one, next| one.address == next.address) {
            self.note_use(&run, same, new.contains(&same[0].address));
        }
        uploads.iter().for_each(|&span| self.mark_in_sync(span));
        run
    }
}

/// When the thread returns to the program.
pub(super) fn end() {
    if CURRENT.get().is_null() {
        return;
    }
    let Construct { checked, copies, .. } = *take();
    let Some(checked) = checked.filter(|_| settings().check) else { return };
    checked.with(|locked| {
        locked.quarantine(checked.capacity());
        copies.into_iter().for_each(|span| locked.mark_in_sync(span));
    });
}

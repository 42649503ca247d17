//! Gathers what one construct or call of the program maps and copies, until it launches its kernel
//! or returns.

use super::contents::Use;
use super::downloads::Download;
use super::findings::Act;
use super::runs::Run;
use super::selection::{self, Selection};
use super::state::{CheckedDevice, all_checked};
use super::{act, between, now, refusals};
use crate::names;
use core::cell::Cell;
use outboard_core::Span;
use outboard_core::driver::{Direction, Launch, Queue};
use outboard_core::internal::{Step, Work};
use outboard_core::mapping::MapFlags;
use outboard_core::observe::Happening;
use outboard_engine::observers::is_housekeeping;
use outboard_engine::settings;
use std::sync::Arc;

#[derive(Default)]
struct Construct {
    /// The device that the rest is about.
    checked: Option<&'static CheckedDevice>,
    uses: Vec<Use>,
    /// The device's side of copies between a mapping and its host memory.
    copies: Vec<Span>,
    downloads: Vec<Download>,
    /// The device addresses of its new mappings.
    fresh: Vec<u64>,
    privates: Vec<(Span, Option<String>)>,
    unmatched: Vec<(u64, Option<String>)>,
    /// The user's choice for the kernel that it has launched.
    launched: Option<Selection>,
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
    let name = |label| names::variable(label).map(|it| it.name.clone());
    match *happening {
        Happening::Mapped { host, device, .. } => {
            named(device, host);
            note(checked, |construct| construct.fresh.push(device));
        }
        Happening::Step(Step::Private { host, device, label }) => {
            let private = (between(device, device + host.len()), name(label));
            note(checked, |construct| construct.privates.push(private));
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
            let unmatched = (host, name(label));
            note(checked, |construct| construct.unmatched.push(unmatched));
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
            note(checked, |construct| {
                construct.copies.retain(|span| span.start() != start);
                construct.downloads.retain(|it| it.device.start() != start);
            });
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
        if is_upload && !is_housekeeping() {
            locked.check_upload(device, host.start(), &act);
        } else if !is_housekeeping() {
            let download = Download { device, host: host.start(), act };
            note(checked, |construct| construct.downloads.push(download));
        }
    });
    if direction == Direction::ToHost {
        let others = all_checked().into_iter().filter(|&other| !core::ptr::eq(other, checked));
        others.for_each(|other| other.with(|locked| locked.note_foreign_download(to)));
    }
}

/// Before a kernel is queued.
pub(super) fn launch(checked: &'static CheckedDevice, queue: Queue, launch: &Launch<'_>) {
    let traces = settings().launch_traces as usize;
    let name = names::kernel(checked.device, &launch.kernel);
    let kernel = name
        .as_ref()
        .map_or_else(|| format!("{:#x}", launch.kernel.handle), |it| it.readable.clone());
    let symbol = name.as_ref().map(|it| it.symbol.to_string_lossy()).unwrap_or_default();
    let number = checked.runs.lock().count(launch.kernel.handle);
    let selection = selection::of(&symbol, &kernel, number);
    let Construct { uses, copies, unmatched, privates, fresh, downloads, .. } = *take();
    let run = Run {
        id: now(),
        kernel,
        act: Act::now(traces != 0),
        queue,
        reach: Vec::new(),
        dangling: Vec::new(),
        unmatched,
        has_plain_arguments: false,
        launch: number,
        selection,
        was_tried: false.into(),
    };
    if !settings().check {
        return checked.runs.lock().begin(Arc::new(run), traces);
    }
    note(checked, |it| (it.fresh, it.downloads, it.launched) = (fresh, downloads, Some(selection)));
    checked.with(|locked| {
        // What was freed behind a queue, or by no call, is painted before a kernel can write to it.
        locked.quarantine(checked.capacity());
        let run = locked.check_launch(run, launch, uses, &copies, &privates);
        checked.runs.lock().begin(run, traces);
    });
}

/// When the thread returns to the program. Returns the user's choice for the call's kernel.
pub(super) fn end() -> Selection {
    if CURRENT.get().is_null() {
        return Selection::Default;
    }
    let Construct { checked, copies, downloads, fresh, launched, .. } = *take();
    if let Some(checked) = checked.filter(|_| settings().check) {
        checked.with(|locked| {
            for download in downloads {
                locked.check_download(download);
            }
            locked.quarantine(checked.capacity());
            copies.into_iter().for_each(|span| _ = locked.mark_in_sync(span));
            fresh.into_iter().for_each(|address| _ = locked.learn_host(address));
        });
    }
    launched.unwrap_or(Selection::Default)
}

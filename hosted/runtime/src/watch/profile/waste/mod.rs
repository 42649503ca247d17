//! Finds copies and mappings that the program could do without.
//!
//! Each copy is hashed, and compared with the last between the same host memory and device. Equal
//! bytes are not yet waste: the upload may reset what a kernel has changed. [`verdicts`] decides that.

mod buffers;
mod digest;
mod findings;
mod verdicts;

pub(super) use buffers::Buffer;

use super::Transfer;
use super::rows::Row;
use crate::device::Device;
use crate::watch::{Ending, names};
use buffers::{Buffers, Reach};
use core::cell::RefCell;
use findings::{Case, Culprit, Fault, Findings};
use outboard_core::Span;
use outboard_core::driver::{Direction, Launch, Queue};
use outboard_core::observe::Work;
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::collections::BTreeMap;
use verdicts::{Route, Verdicts};

/// Anything smaller is a scalar or two, which cost nothing to pack and are often equal by chance.
pub(super) const SMALLEST_JUDGED: u64 = 64;
/// A table of past copies that reaches this size starts again, which can only miss waste.
const MOST_RECORDS: usize = 64 << 10;

pub(super) fn span(start: u64, len: u64) -> Span {
    // The executor has refused any range that wraps.
    Span::new(start, len).or(Span::new(0, 0)).expect("an empty range at 0 is valid")
}

/// Where work is being queued, and for whom.
pub(super) struct Step {
    pub(super) device: &'static Device,
    pub(super) queue: Queue,
    pub(super) row: &'static Row,
    pub(super) queue_is_idle: bool,
}

/// The last copy between some host memory and the device.
#[derive(Clone, Copy)]
struct Past {
    hash: u64,
    glance: u64,
    /// Its device address.
    device: u64,
    route: Route,
    /// The call that fetched these bytes, if they came from the device and have not gone back.
    fetched_by: Option<&'static Row>,
    /// Results have come back to this memory at some time.
    holds_results: bool,
}

/// Some device memory, as the last copy to or from it left it.
struct Contents {
    end: u64,
    hash: u64,
    route: Route,
    /// The upload that wrote it and the count of kernels then, until it is known to have been read.
    unread: Option<(Culprit, u64)>,
}

/// What is known of one device.
#[derive(Default)]
struct Side {
    buffers: Buffers,
    /// By host address and length.
    past: FxHashMap<(u64, u64), Past>,
    /// By device address.
    contents: BTreeMap<u64, Contents>,
    verdicts: Verdicts,
}

#[derive(Default)]
struct State {
    sides: FxHashMap<usize, Side>,
    findings: Findings,
}

/// A download whose bytes have not landed, and what the host had there.
struct Download {
    device: &'static Device,
    queue: Queue,
    row: &'static Row,
    copy: Transfer,
    before: Option<Past>,
}

thread_local! {
    /// Only those of this call: once it returns, the program may free their memory unseen.
    static DOWNLOADS: RefCell<Vec<Download>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn forget_downloads() {
    let _ = DOWNLOADS.try_with(|downloads| downloads.borrow_mut().clear());
}

pub(super) fn awaits_downloads(queue: Queue) -> bool {
    DOWNLOADS.try_with(|downloads| downloads.borrow().iter().any(|one| one.queue == queue))
        == Ok(true)
}

fn judged(copies: &[Transfer]) -> impl Iterator<Item = Transfer> {
    copies.iter().copied().filter(|copy| copy.len >= SMALLEST_JUDGED)
}

fn culprit(row: &'static Row, label: usize) -> Culprit {
    Culprit { row, variable: names::variable(label) }
}

impl Side {
    fn overlapping(&self, range: Span) -> impl Iterator<Item = u64> {
        let below = self.contents.range(..range.end()).rev();
        below.take_while(move |(_, contents)| contents.end > range.start()).map(|(&start, _)| start)
    }

    /// Notes that a copy reads this device memory.
    fn read(&mut self, range: Span) {
        let below = self.contents.range_mut(..range.end()).rev();
        below
            .take_while(|(_, contents)| contents.end > range.start())
            .for_each(|(_, contents)| contents.unread = None);
    }

    /// Forgets what this device memory holds. An upload that lay wholly in it may have been for nothing.
    fn overwrite(&mut self, range: Span, findings: &mut Findings) {
        while let Some(start) = { self.overlapping(range).next() } {
            let Some(Contents { end, unread: Some((culprit, launches)), .. }) =
                self.contents.remove(&start)
            else {
                continue;
            };
            let fault = self
                .buffers
                .fault_of_upload(start, launches)
                .filter(|_| range.covers(span(start, end - start)));
            fault
                .into_iter()
                .for_each(|fault| findings.add(Case::new(fault, culprit.clone(), end - start)));
        }
    }

    fn remember(&mut self, past: Past, contents: Contents) {
        if self.past.len().max(self.contents.len()) >= MOST_RECORDS {
            self.past.clear();
            self.contents.clear();
        }
        self.past.insert(contents.route.host, past);
        self.contents.insert(past.device, contents);
    }
}

#[derive(Default)]
pub(super) struct Waste(Mutex<State>);

impl Waste {
    /// Nothing slow is done under the lock, and no name is looked up.
    fn with<T>(&self, device: &Device, work: impl FnOnce(&mut Side, &mut Findings) -> T) -> T {
        let State { sides, findings } = &mut *self.0.lock();
        work(sides.entry(core::ptr::from_ref(device).addr()).or_default(), findings)
    }

    /// The source of a copy on a device may be a peer's.
    fn read_anywhere(&self, range: Span) {
        self.0.lock().sides.values_mut().for_each(|side| side.read(range));
    }

    fn overwrite(&self, device: &Device, range: Span) {
        self.with(device, |side, findings| side.overwrite(range, findings));
    }

    pub(super) fn launched(&self, device: &Device, launch: &Launch<'_>) {
        self.with(device, |side, _| side.buffers.launch(launch.arguments.words()));
    }

    /// Returns whether the copy is large enough to judge. Any other is noted at once.
    pub(super) fn will_judge(&self, device: &Device, copy: Transfer) -> bool {
        if copy.len < SMALLEST_JUDGED {
            self.note(device, copy);
        }
        copy.len >= SMALLEST_JUDGED
    }

    /// Notes what a copy reads and writes on devices.
    fn note(&self, device: &Device, copy: Transfer) {
        if copy.direction != Direction::ToDevice {
            self.read_anywhere(span(copy.from, copy.len));
        }
        if copy.direction != Direction::ToHost {
            self.overwrite(device, span(copy.to, copy.len));
        }
    }

    pub(super) fn submitting(&self, step: &Step, work: Work<'_>, copies: &[Transfer]) {
        match work {
            Work::Fill(range) => self.overwrite(step.device, range),
            // Rows are not judged, and nor is what they touch.
            Work::Rows { to, from, shape, .. } => {
                let (to, from) = (span(to, shape.extents().0), span(from, shape.extents().1));
                [to, from].into_iter().for_each(|range| self.read_anywhere(range));
                self.overwrite(step.device, to);
            }
            _ => judged(copies).for_each(|copy| self.copy(step, copy)),
        }
    }

    fn copy(&self, step: &Step, copy: Transfer) {
        let (to, from) = (span(copy.to, copy.len), span(copy.from, copy.len));
        match copy.direction {
            Direction::ToDevice => self.upload(step, from, to, copy.label),
            Direction::ToHost => {
                // SAFETY: the copy is about to write that memory.
                let glance = digest::glance(unsafe { digest::host_bytes(to) });
                let before =
                    self.begin_download(step.device, copy).filter(|past| past.glance == glance);
                let download = Download {
                    device: step.device,
                    queue: step.queue,
                    row: step.row,
                    copy,
                    before,
                };
                let _ = DOWNLOADS.try_with(|downloads| downloads.borrow_mut().push(download));
            }
            Direction::OnDevice => self.note(step.device, copy),
        }
    }

    fn upload(&self, step: &Step, host: Span, to: Span, label: usize) {
        // SAFETY: the copy is about to read that memory.
        let bytes = unsafe { digest::host_bytes(host) };
        let (hash, glance) = (digest::whole(bytes), digest::glance(bytes));
        let (culprit, route) = (culprit(step.row, label), Route::new(step.row, label, host));
        let (last, is_still_there, is_due) = self.with(step.device, |side, _| {
            // Filling a second buffer from the same host memory repeats nothing.
            let is_elsewhere = |last: &Past| {
                last.device != to.start()
                    && side
                        .contents
                        .get(&last.device)
                        .is_some_and(|there| there.route.host == route.host)
            };
            let last = side.past.get(&route.host).copied().filter(|last| !is_elsewhere(last));
            let there = side
                .contents
                .get(&to.start())
                .is_some_and(|there| (there.end, there.hash) == (to.end(), hash));
            let doubted =
                last.filter(|last| last.hash == hash && (there || last.fetched_by.is_none()));
            (last, there, doubted.is_some_and(|last| side.verdicts.doubt(last.route)))
        });
        let found = (is_due && is_still_there && step.queue_is_idle)
            .then(|| digest::on_device(step.device, to));
        self.with(step.device, |side, findings| {
            let holds_results = last.is_some_and(|last| last.holds_results);
            if let Some(last) = last.filter(|last| last.hash == hash) {
                if let Some(found) = found.flatten() {
                    side.verdicts.settle(last.route, found == hash, findings);
                }
                let fault = if last.fetched_by.is_some() {
                    Fault::RoundTrip
                } else {
                    Fault::UnchangedUpload
                };
                let case = Case {
                    partner: last.fetched_by,
                    holds_results,
                    ..Case::new(fault, culprit.clone(), to.len())
                };
                match fault == Fault::RoundTrip && !is_still_there {
                    // What was fetched as its device copy went is what that copy last held.
                    true => findings.add(Case { verified: true, ..case }),
                    false => side.verdicts.charge(last.route, case, findings),
                }
            }
            side.overwrite(to, findings);
            let past =
                Past { hash, glance, device: to.start(), route, fetched_by: None, holds_results };
            let unread = Some((culprit, side.buffers.launches));
            side.remember(past, Contents { end: to.end(), hash, route, unread });
        });
    }

    /// Takes the last copy out of the record, since the host's bytes are about to change.
    fn begin_download(&self, device: &Device, copy: Transfer) -> Option<Past> {
        self.with(device, |side, _| {
            side.read(span(copy.from, copy.len));
            side.past.remove(&(copy.to, copy.len))
        })
    }

    /// `before` is the last copy, if the host still had its bytes.
    fn end_download(
        &self,
        device: &Device,
        row: &'static Row,
        copy: Transfer,
        before: Option<Past>,
    ) {
        let (host, from) = (span(copy.to, copy.len), span(copy.from, copy.len));
        // SAFETY: the copy has just written that memory, and its call has not returned.
        let bytes = unsafe { digest::host_bytes(host) };
        let (hash, glance, culprit) =
            (digest::whole(bytes), digest::glance(bytes), culprit(row, copy.label));
        let (route, same) =
            (Route::new(row, copy.label, host), before.filter(|before| before.hash == hash));
        self.with(device, |side, findings| {
            // Results that were computed afresh can be equal too, but then they are in a new copy.
            let there = side.contents.get(&from.start());
            let needless = same.filter(|_| {
                there.is_some_and(|there| (there.end, there.hash) == (from.end(), hash))
            });
            let fetched = Past {
                hash,
                glance,
                device: from.start(),
                route,
                fetched_by: Some(row),
                holds_results: true,
            };
            if let Some(earlier) = needless {
                side.verdicts.settle(earlier.route, true, findings);
                findings.add(Case::new(Fault::UnchangedDownload, culprit, from.len()));
            }
            let past = needless.map_or(fetched, |earlier| Past { device: from.start(), ..earlier });
            side.overwrite(from, findings);
            side.remember(
                past,
                Contents { end: from.end(), hash, route: past.route, unread: None },
            );
        });
    }

    pub(super) fn downloads_landed(&self, queue: Queue) {
        let take = |all: &RefCell<Vec<Download>>| {
            Vec::from_iter(all.borrow_mut().extract_if(.., |one| one.queue == queue))
        };
        for Download { device, row, copy, before, .. } in
            DOWNLOADS.try_with(take).unwrap_or_default()
        {
            self.end_download(device, row, copy, before);
        }
    }

    /// For the downloads at a region's end, during which the host left the memory alone.
    pub(super) fn delivered(&self, device: &Device, row: &'static Row, copies: &[Transfer]) {
        for copy in judged(copies) {
            self.end_download(device, row, copy, self.begin_download(device, copy));
        }
    }

    /// Reads those copies in a buffer whose verdicts are due.
    pub(super) fn dropping(&self, device: &Device, address: u64) {
        let due =
            self.with(device, |side, _| {
                let inside = side.contents.range(address..side.buffers.end_of(address)?);
                let due = inside.filter(|(_, there)| side.verdicts.is_due(there.route));
                Some(Vec::from_iter(due.map(|(&start, there)| {
                    (span(start, there.end - start), there.hash, there.route)
                })))
            });
        for (range, hash, route) in due.into_iter().flatten() {
            if let Some(found) = digest::on_device(device, range) {
                self.with(device, |side, findings| {
                    side.verdicts.settle(route, found == hash, findings)
                });
            }
        }
    }

    /// `took` is how long the call had been at it.
    pub(super) fn gained(&self, device: &Device, row: &'static Row, buffer: Buffer, took: u64) {
        let culprit = culprit(row, buffer.label);
        self.with(device, |side, findings| side.buffers.add(buffer, culprit, took, findings));
    }

    pub(super) fn lost(&self, device: &Device, range: Span) {
        if range.len() >= SMALLEST_JUDGED {
            self.with(device, |side, findings| {
                side.overwrite(range, findings);
                side.buffers.remove(range.start());
            });
        }
    }

    pub(super) fn aliased(&self, device: &Device, host: u64, handed_out: bool) {
        let reach = if handed_out { Reach::Libraries } else { Reach::Kernels };
        self.with(device, |side, _| side.buffers.alias(host, reach));
    }

    pub(super) fn closed(&self, device: &Device) {
        self.with(device, |side, _| *side = Side::default());
    }

    /// The findings, the costliest first. At an exit, uploads that are still unread are among them.
    pub(super) fn findings(&self, ending: Ending) -> Vec<serde_json::Value> {
        let mut state = self.0.lock();
        let State { sides, findings } = &mut *state;
        if ending == Ending::Exit {
            sides.values_mut().for_each(|side| side.overwrite(span(0, u64::MAX), findings));
        }
        let cases = findings.cases();
        drop(state);
        findings::ranked(cases)
    }
}

//! Judges each upload and download against the last copy of the same host memory.

use super::findings::{Case, Fault};
use super::history::{Contents, LastCopy};
use super::verdicts::Route;
use super::{Step, Waste, culprit, digest, judged, span};
use crate::profile::Transfer;
use crate::profile::rows::Row;
use core::cell::RefCell;
use outboard_core::Span;
use outboard_core::driver::{Direction, Queue};
use outboard_engine::Device;

/// A download whose bytes have not landed, and what the host had there.
struct Download {
    device: &'static Device,
    queue: Queue,
    row: &'static Row,
    copy: Transfer,
    before: Option<LastCopy>,
}

thread_local! {
    /// The pending downloads of this thread's call. They are forgotten when it returns, since the
    /// program may then free their host memory without our knowing.
    static DOWNLOADS: RefCell<Vec<Download>> = const { RefCell::new(Vec::new()) };
}

pub(in crate::profile) fn forget_downloads() {
    let _ = DOWNLOADS.try_with(|downloads| downloads.borrow_mut().clear());
}

pub(in crate::profile) fn awaits_downloads(queue: Queue) -> bool {
    DOWNLOADS.try_with(|downloads| downloads.borrow().iter().any(|one| one.queue == queue))
        == Ok(true)
}

impl Waste {
    pub(super) fn copy(&self, step: &Step, copy: Transfer) {
        let (to, from) = (span(copy.to, copy.len), span(copy.from, copy.len));
        match copy.direction {
            Direction::ToDevice => self.upload(step, from, to, copy.label),
            Direction::ToHost => {
                // SAFETY: the copy is about to write that memory.
                let sparse_hash = digest::sparse_hash(unsafe { digest::host_bytes(to) });
                let before = self
                    .begin_download(step.device, copy)
                    .filter(|last_copy| last_copy.sparse_hash == sparse_hash);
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
        let (hash, sparse_hash) = (digest::whole(bytes), digest::sparse_hash(bytes));
        let (culprit, route) = (culprit(step.row, label), Route::new(step.row, label, host));
        let (last, is_still_there, is_due) = self.with(step.device, |history, _| {
            // Filling a second buffer from the same host memory repeats nothing.
            let is_elsewhere = |last: &LastCopy| {
                last.device != to.start()
                    && history
                        .contents
                        .get(&last.device)
                        .is_some_and(|there| there.route.host == route.host)
            };
            let last =
                history.last_copies.get(&route.host).copied().filter(|last| !is_elsewhere(last));
            let there = history
                .contents
                .get(&to.start())
                .is_some_and(|there| (there.end, there.hash) == (to.end(), hash));
            let doubted =
                last.filter(|last| last.hash == hash && (there || last.fetched_by.is_none()));
            (last, there, doubted.is_some_and(|last| history.verdicts.note_repeat(last.route)))
        });
        let found = (is_due && is_still_there && step.queue_is_idle)
            .then(|| digest::on_device(step.device, to));
        self.with(step.device, |history, findings| {
            let holds_results = last.is_some_and(|last| last.holds_results);
            if let Some(last) = last.filter(|last| last.hash == hash) {
                if let Some(found) = found.flatten() {
                    history.verdicts.settle(last.route, found == hash, findings);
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
                    // The bytes were downloaded as their device copy was dropped, so no kernel
                    // changed them afterwards, and no verdict is needed.
                    true => findings.add(Case { verified: true, ..case }),
                    false => history.verdicts.charge(last.route, case, findings),
                }
            }
            history.overwrite(to, findings);
            let last_copy = LastCopy {
                hash,
                sparse_hash,
                device: to.start(),
                route,
                fetched_by: None,
                holds_results,
            };
            let unread = Some((culprit, history.buffers.launches));
            history.remember(last_copy, Contents { end: to.end(), hash, route, unread });
        });
    }

    /// Takes the last copy out of the record, since the host's bytes are about to change.
    fn begin_download(&self, device: &Device, copy: Transfer) -> Option<LastCopy> {
        self.with(device, |history, _| {
            history.read(span(copy.from, copy.len));
            history.last_copies.remove(&(copy.to, copy.len))
        })
    }

    /// Judges a download whose bytes have arrived. `before` is the previous copy of that host
    /// memory, if the host still had its bytes.
    fn end_download(
        &self,
        device: &Device,
        row: &'static Row,
        copy: Transfer,
        before: Option<LastCopy>,
    ) {
        let (host, from) = (span(copy.to, copy.len), span(copy.from, copy.len));
        // SAFETY: the copy has just written that memory, and its call has not returned.
        let bytes = unsafe { digest::host_bytes(host) };
        let (hash, sparse_hash, culprit) =
            (digest::whole(bytes), digest::sparse_hash(bytes), culprit(row, copy.label));
        let (route, same) =
            (Route::new(row, copy.label, host), before.filter(|before| before.hash == hash));
        self.with(device, |history, findings| {
            // Results that were computed afresh can be equal too, but then they are in a new copy.
            let there = history.contents.get(&from.start());
            let needless = same.filter(|_| {
                there.is_some_and(|there| (there.end, there.hash) == (from.end(), hash))
            });
            let fetched = LastCopy {
                hash,
                sparse_hash,
                device: from.start(),
                route,
                fetched_by: Some(row),
                holds_results: true,
            };
            if let Some(earlier) = needless {
                history.verdicts.settle(earlier.route, true, findings);
                findings.add(Case::new(Fault::UnchangedDownload, culprit, from.len()));
            }
            let last_copy =
                needless.map_or(fetched, |earlier| LastCopy { device: from.start(), ..earlier });
            history.overwrite(from, findings);
            history.remember(
                last_copy,
                Contents { end: from.end(), hash, route: last_copy.route, unread: None },
            );
        });
    }

    pub(in crate::profile) fn downloads_landed(&self, queue: Queue) {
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
    pub(in crate::profile) fn delivered(
        &self,
        device: &Device,
        row: &'static Row,
        copies: &[Transfer],
    ) {
        for copy in judged(copies) {
            self.end_download(device, row, copy, self.begin_download(device, copy));
        }
    }

    /// Before a buffer is dropped, reads the parts of it whose verdicts are due.
    pub(in crate::profile) fn dropping(&self, device: &Device, address: u64) {
        let due =
            self.with(device, |history, _| {
                let inside = history.contents.range(address..history.buffers.end_of(address)?);
                let due = inside.filter(|(_, there)| history.verdicts.is_due(there.route));
                Some(Vec::from_iter(due.map(|(&start, there)| {
                    (span(start, there.end - start), there.hash, there.route)
                })))
            });
        for (range, hash, route) in due.into_iter().flatten() {
            if let Some(found) = digest::on_device(device, range) {
                self.with(device, |history, findings| {
                    history.verdicts.settle(route, found == hash, findings)
                });
            }
        }
    }
}

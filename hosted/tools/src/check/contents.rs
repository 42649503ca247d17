//! Keeps each mapping's [`Shadow`] up to date as the program copies it and launches kernels on it.

use super::allocation_log::{Block, Fill};
use super::between;
use super::budget::Task;
use super::digests::{ATTACHED, Digest, clear, read_host, set};
use super::findings::Act;
use super::runs::Run;
use super::shadow::{Shadow, Tie};
use super::state::Locked;
use core::ops::Range;
use outboard_core::Span;
use outboard_core::internal::prelude::*;
use std::sync::Arc;

/// The device copy of a mapping that is larger than this is not read whole before a kernel.
const LARGEST_FETCHED: u64 = 64 << 20;

/// How a construct names a mapping.
#[derive(Clone, Copy)]
pub(super) struct Use {
    /// The start of the device copy.
    pub(super) address: u64,
    /// Empty if only a pointer into it is named.
    pub(super) host: Span,
    pub(super) reads: bool,
    pub(super) maps_from: bool,
}

impl Locked<'_> {
    /// The shadow of the mapping at this device address, with its device and its host memory.
    pub(super) fn shadow(&mut self, address: u64) -> Option<(&mut Shadow, Span, Span)> {
        let block = self.state.log.holder_mut(address)?;
        Some((block.shadow.as_deref_mut()?, block.body, block.host?))
    }

    /// Forgets the digests of the device's `span`, because a copy or fill writes to it or to its
    /// host memory.
    pub(super) fn invalidate(&mut self, span: Span) {
        if let Some((shadow, body, _)) = self.shadow(span.start()) {
            shadow.forget(shadow.grid.touching(body.start(), span));
        }
    }

    /// Notes a copy from or to the device's `span`. Returns whether the other end, `host`, is the
    /// host memory that `span` maps. If so, call [`Self::mark_in_sync`] once the host's bytes are
    /// in place.
    pub(super) fn note_copy(
        &mut self,
        span: Span,
        host: Option<u64>,
        is_upload: bool,
        act: &Act,
    ) -> bool {
        self.find_globals();
        if !is_upload {
            self.state.deferred.note_fetch(span.len());
        } else if let Some(block) = self.state.log.holder_mut(span.start()) {
            if span.covers(block.body) {
                block.fill = Fill::Gone;
            }
            let key = block.key();
            self.state.deferred.maybe_stale.remove(&key);
        }
        let edges = is_upload.then(|| self.edges_after_upload(span, host?)).flatten();
        let Some((shadow, body, original)) = self.shadow(span.start()) else { return false };
        let is_own =
            host == Some(original.start().wrapping_add(span.start().wrapping_sub(body.start())));
        let chunks = shadow.grid.touching(body.start(), span);
        shadow.uploaded |= is_upload;
        if is_upload {
            shadow.updated = (span != body).then(|| shadow.grid.inside(body.start(), span));
        } else {
            shadow.fetched = Some((act.clone(), span));
        }
        if is_own {
            shadow.last_copy = Some(act.clone());
        }
        if is_own || is_upload {
            shadow.forget(chunks);
        }
        for (chunk, digest) in edges.into_iter().flatten().filter(|_| is_own) {
            shadow.on_host[chunk] = digest;
        }
        if is_own && span == body {
            self.state.host_view.changed.remove(&body.start());
        }
        is_own
    }

    /// Notes that the host has fetched these bytes from another device. If it reads them, it is not
    /// asking for this device's copy.
    pub(super) fn note_foreign_download(&mut self, mut host: Span) {
        let device = self.device;
        let next = |rest: Span| {
            let mapping = device.ledger().table.mapping_from(rest.start());
            mapping.filter(|it| !rest.is_empty() && it.host.start() < rest.end())
        };
        while let Some(mapping) = next(host) {
            if let Some((shadow, ..)) = self.shadow(mapping.device) {
                let chunks = shadow.grid.touching(mapping.host.start(), host);
                shadow.ties[chunks].fill(Tie::Unsure);
            }
            host = between(mapping.host.end().max(host.start() + 1), host.end());
        }
    }

    /// An upload from `source` may fill only a part of the chunks at its ends, and the host may have
    /// changed the rest too. These are the digests that such chunks should have if it has not. Only a
    /// dry run can tell whether a kernel reads that rest, so a GPU is not asked.
    fn edges_after_upload(&self, span: Span, source: u64) -> Option<Vec<(usize, Digest)>> {
        let block = self.state.log.holder(span.start()).filter(|it| it.body != span)?;
        let shadow = block.shadow.as_ref().filter(|_| self.device.facts().runs_on_host)?;
        let (grid, start) = (&shadow.grid, block.body.start());
        let (touched, inside) = (grid.touching(start, span), grid.inside(start, span));
        let expect = |chunk: usize| {
            // If a kernel has changed the chunk, the device no longer has the host's old bytes.
            (self.device_digests(block, shadow, chunk..chunk + 1) == [shadow.on_host[chunk]])
                .then_some(())?;
            let digests = grid.digests(start, chunk..chunk + 1, |whole, bytes| {
                let new = between(whole.start().max(span.start()), whole.end().min(span.end()));
                let (from, mut part) = (source + (new.start() - span.start()), Vec::new());
                bytes.resize(whole.len() as usize, 0);
                let are_read = self.read(block.pool, whole, bytes).is_ok()
                    && read_host(between(from, from + new.len()), &mut part);
                let rest = bytes.iter_mut().skip((new.start() - whole.start()) as usize);
                rest.zip(part).for_each(|(old, new)| *old = new);
                are_read
            });
            Some((chunk, *digests.first()?))
        };
        let ends = [touched.clone().next()?, touched.end - 1];
        Some(ends.into_iter().filter(|chunk| !inside.contains(chunk)).filter_map(expect).collect())
    }

    /// Notes that the device's `span` and its host memory both hold the bytes that the host has
    /// now.
    pub(super) fn mark_in_sync(&mut self, span: Span) -> Option<()> {
        let task =
            Task::reading(("copy", self.state.log.holder(span.start())?.origin()), span.len(), 0);
        let _spending = self.checked.budget.admit(task)?;
        let (shadow, body, host) = self.shadow(span.start())?;
        let chunks = shadow.grid.inside(body.start(), span);
        let digests = shadow.grid.digests(host.start(), chunks.clone(), read_host);
        shadow.ties[chunks.clone()][..digests.len()].fill(Tie::Copied);
        set(&mut shadow.on_host[chunks.clone()], digests.iter().copied());
        set(&mut shadow.on_device[chunks], digests);
        // The chunks at its ends, which were copied only in part.
        shadow.learn_host(host, shadow.grid.touching(body.start(), span));
        Some(())
    }

    /// Takes digests of the host memory of a new mapping, as far as it has not been uploaded.
    pub(super) fn learn_host(&mut self, address: u64) -> Option<()> {
        let block = self.state.log.holder(address).filter(|it| it.fill != Fill::Gone)?;
        let task = Task::reading(("host", block.origin()), block.shadow.as_ref()?.grid.len, 0);
        let _spending = self.checked.budget.admit(task)?;
        let (shadow, _, host) = self.shadow(address)?;
        shadow.learn_host(host, 0..shadow.grid.count());
        Some(())
    }

    /// Notes that the program has asked for a mapping's device address, perhaps for a library.
    pub(super) fn expose(&mut self, address: u64) {
        if let Some((shadow, ..)) = self.shadow(address) {
            shadow.exposed = true;
        }
    }

    pub(super) fn device_digests(
        &self,
        block: &Block,
        shadow: &Shadow,
        chunks: Range<usize>,
    ) -> Vec<Digest> {
        shadow.grid.digests(block.body.start(), chunks, |span, bytes| {
            bytes.resize(span.len() as usize, 0);
            self.read(block.pool, span, bytes).is_ok()
        })
    }

    /// Notes that `run` names one mapping by `uses`, and takes digests of its device copy. `is_new`
    /// says that all of it is being uploaded, so those are known.
    pub(super) fn note_use(&mut self, run: &Arc<Run>, uses: &[Use], is_new: bool) -> Option<()> {
        let address = uses.first()?.address;
        let mut shadow = self.state.log.holder_mut(address)?.shadow.take()?;
        if let Some(last) = shadow.last_run.replace(Arc::clone(run)) {
            *shadow.users.entry(last.act.site).or_default() |= last.act.site != run.act.site;
        }
        (shadow.fetched, shadow.mapped_from) = (None, uses.iter().any(|one| one.maps_from));
        let block = self.state.log.holder(address)?;
        if !is_new {
            clear(&mut shadow.on_device);
            let whole = (shadow.grid.len <= LARGEST_FETCHED).then(|| 0..shadow.grid.count());
            let is_busy = self.checked.runs.lock().may_use(block.key());
            let choices = whole.into_iter().chain([shadow.grid.middle()]).filter(|_| !is_busy);
            let admit = |chunks: Range<usize>| {
                let key = ("device", run.act.site, block.origin(), chunks.len());
                let task = Task::reading(key, shadow.grid.span(0, chunks.clone()).len(), 1);
                Some((self.checked.budget.admit(task.of(run.selection))?, chunks))
            };
            if let Some((_spending, chunks)) = choices.into_iter().find_map(admit) {
                let digests = self.device_digests(block, &shadow, chunks.clone());
                set(&mut shadow.on_device[chunks], digests);
            }
        }
        self.state.log.holder_mut(address)?.shadow = Some(shadow);
        Some(())
    }

    /// Marks the chunks of a mapping that hold attached pointers, which differ between the two sides
    /// by design. Returns the host address of the first pointer in each.
    pub(super) fn note_attachments(&mut self, address: u64) -> Vec<u64> {
        let (device, mut pointers) = (self.device, Vec::new());
        let Some((shadow, _, host)) = self.shadow(address) else { return pointers };
        let (ledger, mut rest) = (device.ledger(), host);
        while let Some(pointer) = ledger.table.attachment_in(rest) {
            let chunks = shadow.grid.touching(host.start(), pointer);
            rest = between(shadow.grid.span(host.start(), chunks.clone()).end(), host.end());
            shadow.on_host[chunks.clone()].fill(ATTACHED);
            shadow.on_device[chunks].fill(ATTACHED);
            pointers.push(pointer.start());
        }
        pointers
    }
}

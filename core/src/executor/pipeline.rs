//! Stages a large copy of pageable memory through a ring of pinned buffers.
//!
//! The calling thread makes every driver call, and also copies between the ring and the user's
//! memory whenever it has nothing else to do. Helpers do only that copying, a small piece at a
//! time. So a helper that loses its core holds up one piece, and never a lock of the driver.

use super::hooks::Help;
use super::{Executor, Hooks, Shell, ends, pointer};
use crate::driver::{Direction, Event};
use crate::queues::Lease;
use crate::transfer::pieces::{Cut, MOST_SLOTS, Pieces};
use crate::{Error, Result};

/// While this many are copying, the caller only looks after the device, which would otherwise run
/// out of work during the caller's piece.
const ENOUGH_HELPERS: usize = 4;

/// One large copy.
#[derive(Clone, Copy)]
pub(super) struct Bulk {
    pub(super) direction: Direction,
    pub(super) host: u64,
    pub(super) device: u64,
    pub(super) len: u64,
}

/// The halves of several queues' staging buffers, each with its event.
type Ring = heapless::Vec<(u64, Event), MOST_SLOTS>;
/// The queues whose buffers are in the ring, beside the one that carries the copy.
type Lenders = heapless::Vec<Lease, { MOST_SLOTS / 2 }>;

/// How many chunks have passed each step. An upload's are copied, submitted and completed in that
/// order. A download's are submitted, completed and copied.
#[derive(Default)]
struct Progress {
    copied: usize,
    submitted: usize,
    completed: usize,
}

impl<H: Shell> Executor<'_, H> {
    /// Copies behind the queue's work, and waits. The queue has a staging buffer, which is unused.
    pub(super) unsafe fn copy_through_ring(&self, lease: &mut Lease, bulk: Bulk) -> Result<()> {
        let (room, threads) = (self.stage(lease, bulk.direction)?.room, self.shell.threads());
        let cut = Cut::new(bulk.len, room, threads);
        // Helpers would spin for as long as the earlier work takes.
        if bulk.direction == Direction::ToHost {
            self.shell.hooks().prepare_download(bulk.host, bulk.len);
            self.drain(lease)?;
        }
        let mut lenders = Lenders::new();
        let copied = self.make_ring(lease, &mut lenders, cut.chunks()).and_then(|ring| {
            // SAFETY: the caller's promise, and the ring is unused until the wait below.
            unsafe { self.run_ring(lease, bulk, cut, &ring) }
        });
        // After a download the queue is idle, and asking is quicker than waiting.
        let is_over =
            if bulk.direction == Direction::ToHost { self.poll(lease) } else { Ok(false) };
        let waited = is_over.and(self.drain(lease));
        copied.and(waited).and(self.release_lenders(lenders))
    }

    /// Makes the buffers of a whole ring now. Pinning them takes longer than a copy of their size,
    /// so the first large copy would otherwise be slower than the driver's own.
    pub(super) fn prepare_ring(&self) -> Result<()> {
        let mut lenders = Lenders::new();
        let made = self.with_queue(|lease| self.make_ring(lease, &mut lenders, MOST_SLOTS));
        made.and(self.release_lenders(lenders))
    }

    /// Gathers up to `wanted` slots: fewer if staging buffers or queues run out.
    fn make_ring(&self, lease: &mut Lease, lenders: &mut Lenders, wanted: usize) -> Result<Ring> {
        let mut ring = Ring::new();
        let mut has_buffer = self.add_slots(lease, &mut ring)?;
        while has_buffer && ring.len() < wanted.min(MOST_SLOTS) {
            let mut lender = match self.lease() {
                Err(Error::Full) => break,
                leased => leased?,
            };
            let added = self.add_slots(&mut lender, &mut ring);
            if let Err(lender) = lenders.push(lender) {
                self.release(lender)?;
            }
            has_buffer = added?;
        }
        Ok(ring)
    }

    /// Adds the halves of the queue's staging buffer, and returns whether it has one.
    fn add_slots(&self, lease: &mut Lease, ring: &mut Ring) -> Result<bool> {
        let stage = self.stage(lease, Direction::ToDevice)?;
        if stage.room != 0 {
            let _ = ring.push((stage.address, self.own_event(lease, false)?));
            let _ = ring.push((stage.second_half().address, self.own_event(lease, true)?));
        }
        Ok(stage.room != 0)
    }

    /// Last first, so that the next copy gets the same buffers.
    fn release_lenders(&self, mut lenders: Lenders) -> Result<()> {
        core::iter::from_fn(|| lenders.pop()).map(|it| self.release(it)).fold(Ok(()), Result::and)
    }

    unsafe fn run_ring(&self, lease: &mut Lease, bulk: Bulk, cut: Cut, ring: &Ring) -> Result<()> {
        let Bulk { direction, host, len: total, .. } = bulk;
        let pieces = Pieces::new(cut, ring.len());
        let help = || {
            let Some((piece, &(slot, _))) =
                pieces.claim().and_then(|piece| Some((piece, ring.get(piece.slot)?)))
            else {
                return if pieces.any_left() { Help::Later } else { Help::Over };
            };
            let (to, from) = ends(direction, host + piece.offset, slot + piece.in_slot);
            // SAFETY: one side is a part of the caller's memory, and the other is in a slot that was
            // offered because no queued work uses it. Each piece is claimed once.
            unsafe {
                let (to, from, len) = (pointer(to), pointer(from), piece.len as usize);
                self.shell.copy_host(direction, to, from, len, total);
            }
            pieces.finish(piece);
            Help::Given
        };
        if direction == Direction::ToDevice {
            pieces.offer(ring.len());
        }
        let threads = self.shell.threads().min(cut.pieces());
        self.shell.hooks().with_helpers(self.shell, threads, total, &help, &mut || {
            // SAFETY: the caller's promise.
            let led = unsafe { self.lead(lease, bulk, cut.chunks(), &pieces, ring, &help) };
            pieces.withdraw();
            led
        })
    }

    /// Runs the copy until the host's part is done and the device's part is queued.
    unsafe fn lead(
        &self,
        lease: &mut Lease,
        Bulk { direction, device, .. }: Bulk,
        chunks: usize,
        pieces: &Pieces,
        ring: &Ring,
        help: &dyn Fn() -> Help,
    ) -> Result<()> {
        let is_upload = direction == Direction::ToDevice;
        let slot_of = |chunk| ring.get(pieces.chunk(chunk).slot).ok_or(Error::Full);
        // An upload waits for a chunk only to use its slot again.
        let awaited = if is_upload { chunks.saturating_sub(ring.len()) } else { chunks };
        let ahead = if is_upload { ring.len() } else { 0 };
        let (mut at, mut stalls) = (Progress::default(), 0u32);
        while at.copied < chunks || at.submitted < chunks {
            let offered = (at.completed + ahead).min(chunks);
            let submittable = if is_upload { at.copied } else { at.copied + ring.len() };
            let is_pending = at.completed < at.submitted.min(awaited);
            let stalled = core::mem::take(&mut stalls);
            if at.submitted < submittable.min(chunks) {
                let (chunk, &(slot, event)) = (pieces.chunk(at.submitted), slot_of(at.submitted)?);
                let (to, from) = ends(direction, slot, device + chunk.offset);
                // SAFETY: a chunk of the caller's device memory, and a slot that no thread uses
                // until this event has completed or the queue has been waited for.
                unsafe {
                    self.copy_straight(lease, direction, to, from, chunk.len)?;
                    if at.submitted < awaited {
                        self.submit(lease, |queue| self.driver().record(queue, event))?;
                    }
                }
                at.submitted += 1;
            } else if at.copied < offered && pieces.take_copied(at.copied) {
                at.copied += 1;
            } else if is_pending
                && self.has_completed(slot_of(at.completed)?.1, at.copied == offered)?
            {
                at.completed += 1;
                pieces.offer(at.completed + ahead);
            } else if pieces.in_progress() >= ENOUGH_HELPERS || help() != Help::Given {
                self.shell.hooks().await_helpers(self.shell, stalled);
                stalls = stalled.saturating_add(1);
            }
        }
        Ok(())
    }

    /// Whether a ring's event has completed. It waits for that if there is nothing else to do.
    fn has_completed(&self, event: Event, waits: bool) -> Result<bool> {
        // SAFETY: the event is in the resources of a leased queue, and has been recorded.
        unsafe {
            match waits {
                true => self.wait_event(event, self.deadline()).map(|()| true),
                false => self.checked(self.driver().query_event(event)),
            }
        }
    }
}

//! Large copies between host and device.
//!
//! Pinned memory is copied directly. Pageable memory is split into chunks, and several threads each
//! carry chunks through a pinned staging buffer on a queue of their own.

use super::{Executor, Shell, pointer};
use crate::Result;
use crate::driver::{Capabilities, Direction, Event};
use crate::queues::Lease;
use crate::transfer::Chunks;

/// One large copy of pageable memory.
struct Bulk {
    direction: Direction,
    host: u64,
    device: u64,
    len: u64,
    chunks: Chunks,
}

impl<H: Shell> Executor<'_, H> {
    /// Copies behind the queue's work. The copy has completed or is queued when this returns. A
    /// staged copy runs on other queues, so an upload must not depend on work that is still on this
    /// one.
    pub(super) unsafe fn copy_large(
        &self,
        lease: &mut Lease,
        direction: Direction,
        host: u64,
        device: u64,
        len: u64,
    ) -> Result<()> {
        let (to, from) = ends(direction, host, device);
        // SAFETY: the caller's promise.
        let done = unsafe { self.copy_locked_start(lease, direction, to, from, len) }?;
        let (host, device, len) = (host + done, device + done, len - done);
        if len == 0 {
            return Ok(());
        }
        let threads = Chunks::threads_for(direction, len, self.shell.threads());
        let room = self.stage(lease, direction)?.room;
        if room == 0 || !self.staging_pays(len) {
            // SAFETY: the rest of the caller's copy.
            return unsafe { self.copy_straight(lease, direction, to + done, from + done, len) };
        }
        if direction == Direction::ToHost {
            self.drain(lease)?;
        }
        let bulk = Bulk { direction, host, device, len, chunks: Chunks::new(len, room, threads) };
        self.fan_out(threads.min(bulk.chunks.count()), &|| {
            if !bulk.chunks.any_left() {
                return Ok(());
            }
            // SAFETY: chunks are disjoint parts of the caller's copy, each waited for by its
            // thread.
            self.with_queue(|lease| unsafe { self.pump(lease, &bulk) })
        })
    }

    /// Queues the leading part of a copy that lies in pinned memory, and returns its length. Each
    /// locked range gets its own driver copy, because one that starts in a locked range must end in
    /// it.
    unsafe fn copy_locked_start(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<u64> {
        let host = match direction {
            Direction::ToDevice => from,
            Direction::ToHost => to,
            Direction::OnDevice => return Ok(0),
        };
        let mut done = 0;
        // Asked every time: the owner of pinned memory can release it without notice.
        while let Some(locked) = (done < len).then(|| self.driver().locked(host + done)).flatten() {
            let part =
                (locked.host + locked.len).saturating_sub(host + done).max(1).min(len - done);
            // SAFETY: a part of the caller's copy.
            unsafe { self.copy_straight(lease, direction, to + done, from + done, part) }?;
            done += part;
        }
        Ok(done)
    }

    /// Queues a copy without staging it. It may start in a locked range and end outside it.
    pub(super) unsafe fn copy_unstaged(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        // SAFETY: the two parts of the caller's copy.
        unsafe {
            let done = self.copy_locked_start(lease, direction, to, from, len)?;
            if done == len {
                return Ok(());
            }
            self.copy_straight(lease, direction, to + done, from + done, len - done)
        }
    }

    /// Whether staging a large copy of `len` bytes ourselves is allowed, and beats the driver's own
    /// staging. With one thread it does not.
    pub(super) fn staging_pays(&self, len: u64) -> bool {
        let info = self.info();
        self.shell.threads() >= 2
            && len <= self.shell.tuning().largest_staged
            && !info.has(Capabilities::FAST_PAGEABLE_COPY)
            && info.has(Capabilities::EVENTS)
            // Otherwise the second half of each staging buffer is its queue's bounce buffer.
            && !info.needs_bouncing()
    }

    /// Copies chunks until none is left. It is double-buffered: the host works on one half of the
    /// staging buffer while the device works on the other.
    unsafe fn pump(&self, lease: &mut Lease, bulk: &Bulk) -> Result<()> {
        let &Bulk { direction, host, device, len: total, .. } = bulk;
        let halves = self.stage(lease, direction).map(|first| [first, first.second_half()])?;
        let shuttle = |to: u64, from: u64, len: u64| {
            // SAFETY: one side is a chunk of the caller's memory, the other a half that no queued
            // work uses.
            unsafe {
                self.shell.copy_host(direction, pointer(to), pointer(from), len as usize, total)
            }
        };
        // For each half: the chunk in flight through it, and the event behind that.
        let mut flying: [Option<(u64, u64, Option<Event>)>; 2] = [None; 2];
        let land =
            |lease: &mut Lease, half: bool, (offset, len, event): (u64, u64, Option<Event>)| {
                match event {
                    // SAFETY: the event is in the queue's resources.
                    Some(event) => unsafe { self.wait_event(event, self.deadline()) }?,
                    None => self.drain(lease)?,
                }
                if direction == Direction::ToHost {
                    shuttle(host + offset, halves[usize::from(half)].address, len);
                }
                Ok::<_, crate::Error>(())
            };
        let mut half = false;
        loop {
            if let Some(chunk) = flying[usize::from(half)].take() {
                land(lease, half, chunk)?;
            }
            let Some((offset, len)) = bulk.chunks.claim() else { break };
            let stage = &halves[usize::from(half)];
            if stage.room == 0 {
                let (to, from) = ends(direction, host + offset, device + offset);
                // SAFETY: a chunk of the caller's copy.
                unsafe { self.copy_unstaged(lease, direction, to, from, len) }?;
                continue;
            }
            if direction == Direction::ToDevice {
                shuttle(stage.address, host + offset, len);
            }
            let (to, from) = ends(direction, stage.address, device + offset);
            // SAFETY: a chunk of the caller's device memory, and a half that stays with the queue.
            unsafe { self.copy_straight(lease, direction, to, from, len) }?;
            // The last chunk needs no event, since waiting for the queue does the same.
            let event = if bulk.chunks.any_left() { Some(self.record(lease, half)?) } else { None };
            flying[usize::from(half)] = Some((offset, len, event));
            half = !half;
        }
        flying[usize::from(!half)].map_or(Ok(()), |chunk| land(lease, !half, chunk))
    }
}

/// The destination and the source of a copy between the host and the device.
pub(super) fn ends(direction: Direction, host: u64, device: u64) -> (u64, u64) {
    if direction == Direction::ToHost { (host, device) } else { (device, host) }
}

//! Fits a copy or a fill to a DMA engine that has a largest transfer or an alignment, or that does
//! not snoop the host's cache.
//!
//! The aligned middle of a copy goes straight to the driver, in pieces that are small enough. Its
//! two ends go through an aligned *bounce buffer*, and are waited for. So does all of a copy whose
//! source and destination are aligned differently.

use super::{Executor, Shell, pointer};
use crate::driver::{Direction, LARGEST_UNIT};
use crate::heap::Pool;
use crate::queues::Lease;
use crate::ranges::Span;
use crate::{Error, Result};
use core::mem::MaybeUninit;

/// The bounce buffers of a queue that has no staging buffer.
#[repr(align(128))]
struct OnStack(#[allow(dead_code, reason = "used by address")] [u8; 2 * LARGEST_UNIT as usize]);

const _: () = assert!(align_of::<OnStack>() as u64 == LARGEST_UNIT);

/// The whole units that hold `len` bytes at `start`.
fn whole_units(start: u64, len: u64, unit: u64) -> Span {
    Span::between(start & !(unit - 1), (start + len + unit - 1) & !(unit - 1))
}

/// Cuts `len` bytes at `start` into a head and a body of whole units, and returns their lengths.
/// What is left is the tail.
fn head_and_body(start: u64, len: u64, unit: u64) -> (u64, u64) {
    let head = (start.wrapping_neg() & (unit - 1)).min(len);
    (head, (len - head) & !(unit - 1))
}

impl<H: Shell> Executor<'_, H> {
    /// Queues a copy that the driver cannot take as it is.
    #[cold]
    pub(super) unsafe fn copy_fitted(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> Result<()> {
        for (address, on_host) in [(to, Direction::ToHost), (from, Direction::ToDevice)] {
            if direction != on_host {
                self.refuse_cached(address)?;
            }
        }
        let info = self.info();
        // A staging buffer shares its cache lines with nothing, so a download may end inside one.
        let unit = match self.staging_buffer(lease).holds(to) {
            true => info.transfer_alignment,
            false => info.destination_unit(direction),
        };
        let (head, body) = match (to ^ from) & (info.transfer_alignment - 1) {
            0 => head_and_body(to, len, unit),
            _ => (len, 0),
        };
        let tail = head + body;
        // SAFETY: three parts of the caller's copy. The body is last, so that nobody waits for it.
        unsafe {
            self.bounce(lease, direction, to, from, head)?;
            self.bounce(lease, direction, to + tail, from + tail, len - tail)?;
            self.copy_in_pieces(lease, direction, to + head, from + head, body)
        }
    }

    /// Queues a fill that the driver cannot take as it is.
    #[cold]
    pub(super) unsafe fn fill_fitted(
        &self,
        lease: &mut Lease,
        address: u64,
        pattern: &[u8],
        len: u64,
    ) -> Result<()> {
        self.refuse_cached(address)?;
        let info = self.info();
        let (head, body) = head_and_body(address, len, info.transfer_alignment);
        let (mut at, end) = (address + head, address + head + body);
        // SAFETY: parts of the caller's range, each of which starts with the pattern's first byte.
        // The ends are shorter than a unit, so they are bounced and waited for.
        unsafe {
            let seed = super::copies::Seed::of(pattern);
            self.fill_by_copies(lease, address, &seed, head)?;
            self.fill_by_copies(lease, end, &seed, len - head - body)?;
            while at < end {
                let part = info.largest_piece().min(end - at);
                self.submit(lease, |queue| self.driver().fill(queue, at, pattern, part))?;
                at += part;
            }
        }
        Ok(())
    }

    /// Refuses pinned host memory where device memory is meant, if the cache would then go stale.
    fn refuse_cached(&self, address: u64) -> Result<()> {
        let is_cached = self.info().cache_line().is_some()
            && self.with(|it| it.heap.find(address).is_some_and(|found| found.pool == Pool::Host));
        if is_cached { Err(Error::Unsupported("host memory as device memory")) } else { Ok(()) }
    }

    /// Queues an aligned copy. The cache lines of a download hold nothing else.
    unsafe fn copy_in_pieces(
        &self,
        lease: &mut Lease,
        direction: Direction,
        mut to: u64,
        mut from: u64,
        mut len: u64,
    ) -> Result<()> {
        let info = self.info();
        while len != 0 {
            let part = info.largest_piece().min(len);
            if let Some(line) = info.cache_line().filter(|_| direction != Direction::OnDevice) {
                let host = if direction == Direction::ToHost { to } else { from };
                // SAFETY: the caller's promise.
                unsafe { self.hand_to_dma(lease, direction, whole_units(host, part, line)) }?;
            }
            // SAFETY: a part of the caller's copy.
            self.submit(lease, |queue| unsafe {
                self.driver().copy(queue, direction, to, from, part)
            })?;
            (to, from, len) = (to + part, from + part, len - part);
        }
        Ok(())
    }

    /// Copies whole units between the device and a bounce buffer. It waits even after a failure,
    /// since the buffer may be on the stack.
    unsafe fn exchange(
        &self,
        lease: &mut Lease,
        direction: Direction,
        buffer: u64,
        units: Span,
    ) -> Result<()> {
        let (to, from) = super::ends(direction, buffer, units.start());
        // SAFETY: the caller's promise.
        let queued = unsafe { self.copy_in_pieces(lease, direction, to, from, units.len()) };
        queued.and(self.wait(lease))
    }

    /// Copies bytes of any alignment behind the queue's work, and waits.
    #[inline(never)]
    unsafe fn bounce(
        &self,
        lease: &mut Lease,
        direction: Direction,
        mut to: u64,
        mut from: u64,
        mut len: u64,
    ) -> Result<()> {
        if len == 0 {
            return Ok(());
        }
        // The processor is about to touch memory that the queue's earlier work may be using.
        self.wait(lease)?;
        // A long copy is worth a staging buffer. An observer may be our caller, though, and an
        // allocation could call it again.
        if len > LARGEST_UNIT && self.has_host_pool() && self.shell.observer().is_none() {
            self.stage(lease, direction)?;
        }
        let mut on_stack = MaybeUninit::<OnStack>::zeroed();
        // Packed copies use only the first half of a staging buffer, which leaves two quarters.
        let staging = self.staging_buffer(lease);
        let (incoming, room) = match (staging.len() / 4) & !(LARGEST_UNIT - 1) {
            0 => (on_stack.as_mut_ptr().expose_provenance() as u64, LARGEST_UNIT),
            room => (staging.end() - 2 * room, room),
        };
        let (outgoing, unit) = (incoming + room, self.info().transfer_alignment);
        while len != 0 {
            let skew =
                |address, on_host| if direction == on_host { 0 } else { address & (unit - 1) };
            let (to_skew, from_skew) =
                (skew(to, Direction::ToHost), skew(from, Direction::ToDevice));
            let part = len.min(room - to_skew.max(from_skew));
            let put = |to: u64, from: u64| {
                // SAFETY: each side is a part of the caller's copy, or an idle bounce buffer.
                unsafe { pointer(to).copy_from_nonoverlapping(pointer(from), part as usize) }
            };
            // SAFETY: the units lie in the caller's allocations, which consist of whole units, and
            // they fit a bounce buffer.
            unsafe {
                let mut source = from;
                if direction != Direction::ToDevice {
                    let units = whole_units(from, part, unit);
                    self.exchange(lease, Direction::ToHost, incoming, units)?;
                    source = incoming + from_skew;
                }
                if direction == Direction::ToHost {
                    put(to, source);
                } else {
                    let units = whole_units(to, part, unit);
                    // The rest of a partly written unit is read first and written back. Threads
                    // take turns, or one could write back old values of the other's bytes.
                    self.one_at_a_time(
                        |ledger| &mut ledger.patching,
                        || {
                            if units.len() != part {
                                self.exchange(lease, Direction::ToHost, outgoing, units)?;
                            }
                            put(outgoing + to_skew, source);
                            self.exchange(lease, Direction::ToDevice, outgoing, units)
                        },
                    )?;
                }
            }
            (to, from, len) = (to + part, from + part, len - part);
        }
        Ok(())
    }
}

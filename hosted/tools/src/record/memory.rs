//! Lists and reads a device's memory, while a recorder has exclusive use of the device.

use super::format::{PIECE, Region, Sort};
use outboard_core::driver::Launch;
use outboard_core::events::Lease;
use outboard_core::heap::{Owner, Pool};
use outboard_core::internal::prelude::*;
use outboard_core::{Error, Span};
use outboard_engine::Device;

/// How much is fetched at a time.
const WINDOW: usize = 16 * PIECE;

/// The aligned words of `bytes`.
pub fn words(bytes: &[u8]) -> impl Iterator<Item = u64> {
    bytes.as_chunks().0.iter().map(|&word| u64::from_le_bytes(word))
}

/// Every allocation that the launch could use, in rising order. Following pointers would leave out
/// too much: for `a[100:5]` a kernel gets `a`, which lies before what was allocated.
pub fn allocations(device: &Device, launch: &Launch<'_>) -> Vec<Region> {
    let arguments = launch.arguments.bytes();
    let (mut regions, mut next) = (Vec::new(), 0);
    while let Some(found) = { device.ledger().heap.find_from(next) } {
        next = found.span.end();
        let sort = match (found.pool, found.owner) {
            // Most of these are other queues' buffers.
            (Pool::Scratch, Owner::Runtime) | (Pool::Host, Owner::Runtime) => Sort::Scratch,
            (Pool::Host, _) => Sort::Host,
            (Pool::Shared, _) => Sort::Shared,
            _ => Sort::Device,
        };
        if sort != Sort::Scratch || words(arguments).any(|word| found.span.holds(word)) {
            regions.push(Region { span: found.span, sort, name: String::new() });
        }
    }
    regions
}

/// Reads device memory on a queue of its own.
///
/// Its reads skip the executor's bounds checks, because another thread may free an allocation after
/// it was listed. The heap's block around that allocation stays until the exclusive use ends,
/// provided that this is kept until then.
pub struct Peephole<'a> {
    device: &'a Device,
    lease: Option<Lease>,
    window: Vec<u8>,
    /// The offset in `window` of a boundary of the driver's unit of page-locking. A copy must not
    /// start in a unit that is pinned for some neighbouring allocation.
    start: usize,
}

impl<'a> Peephole<'a> {
    /// Leases its queue.
    pub fn new(device: &'a Device) -> Result<Self, Error> {
        let unit = device.info().lock_size.max(1) as usize;
        let window = vec![0; WINDOW + unit];
        let start = window.as_ptr().addr().wrapping_neg() % unit;
        Ok(Self { device, lease: Some(device.executor().lease()?), window, start })
    }

    /// Gives `visit` each recorded piece of the region, with its offset.
    ///
    /// # Safety
    ///
    /// The region's memory exists meanwhile.
    pub unsafe fn read<E: From<Error>>(
        &mut self,
        region: &Region,
        mut visit: impl FnMut(u64, &[u8]) -> Result<(), E>,
    ) -> Result<(), E> {
        for start in (0..region.recorded_len()).step_by(WINDOW) {
            let len = (region.recorded_len() - start).min(WINDOW as u64);
            let part = Span::new(region.span.start() + start, len).ok_or(Error::BadSize(len))?;
            // SAFETY: the caller's promise.
            let bytes = unsafe { self.fetch(part, region.sort) }?;
            for (offset, piece) in (start..).step_by(PIECE).zip(bytes.chunks(PIECE)) {
                visit(offset, piece)?;
            }
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Peephole::read`].
    unsafe fn fetch(&mut self, part: Span, sort: Sort) -> Result<&[u8], Error> {
        let window = &mut self.window[self.start..][..part.len() as usize];
        let executor = self.device.executor();
        let on_host = match sort {
            Sort::Device | Sort::Variable => false,
            Sort::Host => true,
            _ => executor.is_on_host(part.start()),
        };
        // SAFETY: the caller's promise.
        unsafe {
            executor.peek(self.lease.as_ref().ok_or(Error::InUse)?, window, part.start(), on_host)
        }?;
        Ok(window)
    }
}

impl Drop for Peephole<'_> {
    fn drop(&mut self) {
        // Every copy has been waited for, and its failure returned.
        let _ = self.lease.take().map(|lease| self.device.executor().release(lease));
    }
}

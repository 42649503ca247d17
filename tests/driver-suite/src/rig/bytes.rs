//! A check's buffers, and the copies between them.
//!
//! The rig plays the core's part in the contract: it keeps the largest transfer, and maintains a
//! cache that DMA does not snoop. It cleans all that it writes, and invalidates all that it reads.

use outboard_core::driver::{
    Capabilities, Direction, Driver, DriverResult, LARGEST_UNIT, MemoryKind, Queue,
};

use super::{Owned, Rig};
use crate::arena::{pointer, round_up};
use crate::verdict::{Fault, Outcome, Verdict, ensure};

/// Contents, as the byte at each offset.
pub(crate) type Bytes<'a> = &'a dyn Fn(u64) -> u8;

/// Bytes without a short period, which differ for each seed.
pub(crate) fn noise(seed: u64) -> impl Fn(u64) -> u8 + Copy {
    move |offset| {
        let mixed =
            (offset as u32 ^ (seed as u32).wrapping_mul(0x85eb_ca6b)).wrapping_mul(0x9e37_79b9);
        ((mixed ^ mixed >> 15).wrapping_mul(0x2c1b_3c6d) >> 24) as u8
    }
}

/// Bytes that live as long as the rig, or as the part of the check that made them.
#[derive(Clone, Copy)]
pub(crate) struct Span {
    pub address: u64,
    pub len: u64,
    /// Whether it is the host's side of a copy, so that its cache lines need maintaining.
    on_host: bool,
}

impl Span {
    pub(crate) fn on_device(address: u64, len: u64) -> Self {
        Self { address, len, on_host: false }
    }

    pub(crate) fn part(self, offset: u64, len: u64) -> Self {
        debug_assert!(offset + len <= self.len);
        Self { address: self.address + offset, len, ..self }
    }

    /// Cleans or invalidates its cache lines, if the driver needs that.
    fn maintain(self, driver: &dyn Driver, invalidates: bool) -> DriverResult<()> {
        let Some(line) = driver.info().cache_line().filter(|_| self.on_host) else { return Ok(()) };
        let start = self.address & !(line - 1);
        let len = round_up(self.address + self.len, line) - start;
        // SAFETY: a buffer shares its lines with nothing, and they are cleaned once written.
        unsafe {
            if invalidates { driver.invalidate(start, len) } else { driver.clean(start, len) }
        }
    }

    /// Writes memory that the host can reach, and that no running work uses.
    #[track_caller]
    pub(crate) fn write(self, driver: &dyn Driver, bytes: Bytes<'_>) -> Outcome<Self> {
        self.maintain(driver, false)?;
        self.maintain(driver, true)?;
        for offset in 0..self.len {
            // SAFETY: the span is live, and the host can reach it.
            unsafe { *pointer(self.address + offset) = bytes(offset) };
        }
        self.maintain(driver, false)?;
        Ok(self)
    }

    /// Compares memory that the host can reach with what it should hold.
    #[track_caller]
    pub(crate) fn holds(
        self,
        driver: &dyn Driver,
        bytes: Bytes<'_>,
        what: &'static str,
    ) -> Outcome {
        self.maintain(driver, true)?;
        for offset in 0..self.len {
            // SAFETY: the span is live, and checks read only what no running work should write.
            if unsafe { *pointer(self.address + offset) } != bytes(offset) {
                return Err(Verdict::Failed(Fault {
                    byte: Some(offset as u32),
                    ..Fault::new(what)
                }));
            }
        }
        Ok(())
    }
}

impl Rig<'_> {
    /// Memory of any kind. As far as copies go, it is on the device.
    #[track_caller]
    pub(crate) fn allocate(&self, kind: MemoryKind, len: u64) -> Outcome<Span> {
        let address = self.driver.allocate(kind, len)?;
        self.own(Owned::Memory(kind, address))?;
        ensure(address != 0, "an allocation is at address 0")
            .map(|()| Span::on_device(address, len))
    }

    /// Frees an allocation that the check no longer uses.
    #[track_caller]
    pub(crate) fn free(&self, kind: MemoryKind, span: Span) -> Outcome {
        self.release(Owned::Memory(kind, span.address))
    }

    /// The unit in which the host really locks memory, as far as the suite can afford it.
    pub(crate) fn page(&self) -> u64 {
        self.info().lock_size.max(if self.is_large() { 4096 } else { 2 * LARGEST_UNIT })
    }

    /// Ordinary host memory that starts a page, and shares none.
    pub(crate) fn pages(&self, len: u64, bytes: Bytes<'_>) -> Outcome<Span> {
        let address = self.arena.take(len, self.page())?;
        Span { address, len, on_host: true }.write(self.driver, bytes)
    }

    /// Ordinary host memory.
    pub(crate) fn pageable(&self, len: u64, bytes: Bytes<'_>) -> Outcome<Span> {
        let unit = if self.is_large() { self.page() } else { LARGEST_UNIT };
        Span { address: self.arena.take(len, unit)?, len, on_host: true }.write(self.driver, bytes)
    }

    /// Host memory that a driver can copy without waiting for the queue.
    #[track_caller]
    pub(crate) fn pinned(&self, len: u64, bytes: Bytes<'_>) -> Outcome<Span> {
        if !self.info().has(Capabilities::HOST_MEMORY) {
            return self.pageable(len, bytes);
        }
        let line = self.info().cache_line().unwrap_or(1);
        let block = self.allocate(MemoryKind::Host, round_up(len, line) + line - 1)?;
        Span { address: round_up(block.address, line), len, on_host: true }
            .write(self.driver, bytes)
    }

    /// Gives device memory these contents, and waits.
    #[track_caller]
    pub(crate) fn store(&self, queue: Queue, span: Span, bytes: Bytes<'_>) -> Outcome<Span> {
        self.scoped(&mut || {
            self.copy(queue, span, self.pageable(span.len, bytes)?)?;
            self.wait(queue)
        })?;
        Ok(span)
    }

    /// New device memory with these contents.
    #[track_caller]
    pub(crate) fn upload(&self, queue: Queue, len: u64, bytes: Bytes<'_>) -> Outcome<Span> {
        self.store(queue, self.allocate(MemoryKind::Device, len)?, bytes)
    }

    /// Compares a buffer with what it should hold. One on the device is downloaded behind the
    /// queue's work.
    #[track_caller]
    pub(crate) fn expect(
        &self,
        queue: Queue,
        span: Span,
        bytes: Bytes<'_>,
        what: &'static str,
    ) -> Outcome {
        if span.on_host {
            return span.holds(self.driver, bytes, what);
        }
        let start = self.arena.start.get();
        let host = self.pageable(span.len, &|_| 0xEE)?;
        self.copy(queue, host, span)?;
        self.wait(queue)?;
        host.holds(self.driver, bytes, what).map(|()| self.arena.start.set(start))
    }

    /// Checks that the device works, by a copy each way.
    pub(crate) fn round_trip(&self, seed: u64) -> Outcome {
        let queue = self.queue()?;
        let span = self.upload(queue, self.size(1000), &noise(seed))?;
        self.expect(queue, span, &noise(seed), "bytes changed on their way there and back")
    }

    #[track_caller]
    pub(crate) fn copy(&self, queue: Queue, to: Span, from: Span) -> Outcome {
        let (way, mut done) = (direction(to, from), 0);
        while done < to.len {
            let part = self.info().largest_piece().min(to.len - done);
            // SAFETY: the rig keeps the queue and both spans alive until the queue has drained.
            unsafe { self.driver.copy(queue, way, to.address + done, from.address + done, part) }?;
            done += part;
        }
        Ok(())
    }

    /// Locks pages, and returns the address at which kernels see them.
    #[track_caller]
    pub(crate) fn lock(&self, span: Span) -> Outcome<u64> {
        // SAFETY: the rig unlocks the span before the suite returns.
        let device = unsafe { self.driver.lock_pages(span.address, span.len) }?;
        self.own(Owned::Lock(span.address, span.len)).map(|()| device)
    }

    #[track_caller]
    pub(crate) fn unlock(&self, span: Span) -> Outcome {
        self.release(Owned::Lock(span.address, span.len))
    }
}

pub(crate) fn direction(to: Span, from: Span) -> Direction {
    match (to.on_host, from.on_host) {
        (true, _) => Direction::ToHost,
        (false, true) => Direction::ToDevice,
        (false, false) => Direction::OnDevice,
    }
}

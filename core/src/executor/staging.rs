//! Packs small copies into a queue's pinned staging buffer, so that one driver call carries many.
//!
//! Only the first half of the buffer is used here, and for both directions. That is safe because
//! the queue runs in order. It is also quick: unpacking a download brings into the processor's
//! cache the very lines that the next upload is packed into.

use super::{Executor, Shell, pointer};
use crate::driver::{Capabilities, DeviceInfo, Direction, LARGEST_UNIT};
use crate::heap::{Allocation, Pool, Request};
use crate::observe::Happening;
use crate::queues::Lease;
use crate::ranges::Span;
use crate::steps::{Step, Work};
use crate::transfer::{LARGEST_GAP, Move, Run};
use crate::{Error, Result};
use core::ptr::copy_nonoverlapping;

/// The largest move that is packed. For a larger one it pays to ask whether the memory is pinned,
/// and to share the copy between threads.
pub(super) const LARGEST_STAGED: u64 = 128 << 10;
/// The same where the driver copies pageable memory as fast as we do.
const LARGEST_STAGED_IF_FAST: u64 = 16 << 10;
/// The cache line of a host whose driver names none.
const LINE: u64 = 64;

/// One half of a staging buffer.
#[derive(Clone, Copy)]
pub(super) struct Stage {
    pub(super) address: u64,
    pub(super) room: u64,
    /// The largest move that is packed; 0 if there is no buffer.
    pub(super) largest: u64,
    /// Each run starts a cache line, at an address that DMA takes.
    line: u64,
    direction: Direction,
}

impl Stage {
    #[cfg(target_has_atomic = "ptr")]
    pub(super) fn second_half(self) -> Self {
        Self { address: self.address + self.room, ..self }
    }

    /// What is left of it after its first `used` bytes.
    #[cfg(all(feature = "alloc", feature = "mapping"))]
    pub(super) fn after(self, used: u64) -> Self {
        Self { address: self.address + used, room: self.room.saturating_sub(used), ..self }
    }

    /// At most how many bytes the moves take, in whole lines. It is `None` unless they can all be
    /// packed at once.
    #[cfg(all(feature = "alloc", feature = "mapping"))]
    pub(super) fn bytes_to_pack(&self, mut moves: &[Move]) -> Option<u64> {
        let mut end = self.address;
        let are_small = moves.iter().all(|one| one.len <= self.largest);
        let packed = self.batch(&mut moves, |run, staged| {
            end = staged + run.len;
            Ok(())
        });
        (are_small && packed.is_ok() && moves.is_empty())
            .then(|| (end - self.address).next_multiple_of(LINE))
    }

    /// Whether one batch takes all of the moves.
    #[inline]
    fn holds(&self, mut moves: &[Move]) -> bool {
        let longest = moves.iter().map(|one| one.len).max().unwrap_or(0);
        let at_worst = (longest + LARGEST_GAP + self.line).saturating_mul(moves.len() as u64);
        longest <= self.largest
            && (at_worst <= self.room
                || self.batch(&mut moves, |_, _| Ok(())).is_ok() && moves.is_empty())
    }

    /// Takes from `moves` as many runs as fit in the buffer together, and calls `each` with every
    /// run and its address in the buffer.
    #[inline]
    fn batch<'m>(
        &self,
        moves: &mut &'m [Move],
        mut each: impl FnMut(&Run<'m>, u64) -> Result<()>,
    ) -> Result<()> {
        let mut used = 0;
        loop {
            let mut rest = *moves;
            let Some(run) = Run::take(&mut rest, self.direction, self.largest, self.room) else {
                *moves = &[];
                return Ok(());
            };
            if used + run.len > self.room {
                return Ok(());
            }
            each(&run, self.address + used)?;
            (*moves, used) = (rest, (used + run.len + self.line - 1) & !(self.line - 1));
        }
    }
}

impl<H: Shell> Executor<'_, H> {
    /// The first half of the queue's staging buffer, which is allocated on first use. Its `room` is
    /// 0 if the queue cannot have one.
    #[inline]
    pub(super) fn stage(&self, lease: &mut Lease, direction: Direction) -> Result<Stage> {
        if lease.resources.staging.is_none() {
            self.equip(lease)?;
        }
        let Some(buffer) = lease.resources.staging else {
            return Ok(Stage { address: 0, room: 0, largest: 0, line: LINE, direction });
        };
        let info = self.info();
        let line = info.cache_line().unwrap_or(LINE).max(info.transfer_alignment);
        let room = self.staging_bytes(info) / 2;
        let fast = info.has(Capabilities::FAST_PAGEABLE_COPY);
        let largest = room.min(if fast { LARGEST_STAGED_IF_FAST } else { LARGEST_STAGED });
        Ok(Stage { address: buffer.address(), room, largest, line, direction })
    }

    /// The size of a staging buffer. The host of a small device has little memory to spare too.
    #[inline]
    fn staging_bytes(&self, info: &DeviceInfo) -> u64 {
        let bytes = u64::from(self.shell.tuning().staging_bytes).min(info.memory / 16);
        // Each half is then whole cache lines, and whole units of the transfer alignment.
        if info.needs_bouncing() { bytes & !(2 * LARGEST_UNIT - 1) } else { bytes }
    }

    /// The queue's staging buffer, if it has one already.
    pub(super) fn staging_buffer(&self, lease: &Lease) -> Span {
        let len = self.staging_bytes(self.info());
        let start = lease.resources.staging.map(|buffer| buffer.address());
        start.map_or(Span::NOWHERE, |start| Span::between(start, start + len))
    }

    #[cold]
    fn equip(&self, lease: &mut Lease) -> Result<()> {
        let (tuning, bytes) = (self.shell.tuning(), self.staging_bytes(self.info()));
        if bytes < 2 || !self.has_host_pool() {
            return Ok(());
        }
        let granted = self.with(|ledger| {
            let granted = ledger.staging_buffers < tuning.staging_buffers;
            ledger.staging_buffers += u32::from(granted);
            granted
        });
        if granted {
            let request = Request::new(Pool::Host, bytes).for_runtime();
            let buffer = self.try_pinned(&request.aligned(request.align.max(LARGEST_UNIT)));
            lease.resources.staging = buffer.unwrap_or(None);
            if lease.resources.staging.is_none() {
                self.with(|ledger| ledger.staging_buffers -= 1);
            }
            buffer?;
        }
        Ok(())
    }

    /// Allocates pinned host memory, if there is any, for a copy that is only slower without it.
    pub(super) fn try_pinned(&self, request: &Request) -> Result<Option<Allocation>> {
        if !self.has_host_pool() {
            return Ok(None);
        }
        match self.allocate(request) {
            Err(Error::OutOfMemory { .. } | Error::Full) => Ok(None),
            allocated => allocated.map(Some),
        }
    }

    /// Queues uploads. Small ones read host memory now; large ones may borrow it, and `moves`
    /// itself, until the queue is waited for. The staging buffer must be unused.
    pub(super) unsafe fn upload(&self, lease: &mut Lease, moves: &[Move]) -> Result<()> {
        if moves.is_empty() {
            return Ok(());
        }
        let stage = self.stage(lease, Direction::ToDevice)?;
        // SAFETY: the caller's promise.
        unsafe { self.upload_through(lease, stage, moves) }
    }

    /// The same through this part of the staging buffer.
    #[inline]
    pub(super) unsafe fn upload_through(
        &self,
        lease: &mut Lease,
        stage: Stage,
        moves: &[Move],
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.observed(lease, Work::Copies(Direction::ToDevice), |lease| unsafe {
            self.carry_up(lease, stage, moves)
        })
    }

    #[inline]
    unsafe fn carry_up(&self, lease: &mut Lease, stage: Stage, mut moves: &[Move]) -> Result<()> {
        // SAFETY: the caller vouches for the moves.
        unsafe { self.move_large(lease, &stage, moves) }?;
        loop {
            stage.batch(&mut moves, |run, staged| {
                for one in run.moves {
                    let to = pointer(staged + (one.device - run.device));
                    // SAFETY: the run lies inside the stage, which no queued work uses.
                    unsafe { copy_nonoverlapping(pointer(source(one)), to, one.len as usize) };
                }
                // SAFETY: the run is inside one allocation, and the stage stays with the queue.
                unsafe {
                    self.copy_straight(lease, Direction::ToDevice, run.device, staged, run.len)
                }
            })?;
            if moves.is_empty() {
                return Ok(());
            }
            self.wait(lease)?;
        }
    }

    /// Carries out downloads behind the queue's work, and waits for them.
    pub(super) unsafe fn download(&self, lease: &mut Lease, moves: &[Move]) -> Result<()> {
        if moves.is_empty() {
            return Ok(());
        }
        let stage = self.stage(lease, Direction::ToHost)?;
        // SAFETY: the caller's promise.
        self.observed(lease, Work::Copies(Direction::ToHost), |lease| unsafe {
            self.carry_down(lease, stage, moves)
        })
    }

    #[inline]
    unsafe fn carry_down(&self, lease: &mut Lease, stage: Stage, mut moves: &[Move]) -> Result<()> {
        // SAFETY: the caller vouches for the moves, and each batch is waited for before it is read.
        unsafe {
            self.move_large(lease, &stage, moves)?;
            while !moves.is_empty() {
                self.fetch(lease, &stage, moves)?;
                self.drain(lease)?;
                unpack(&stage, &mut moves)?;
            }
        }
        Ok(())
    }

    /// Queues the downloads into the staging buffer if they all fit, and returns whether they did.
    /// Host memory is not touched until [`Self::deliver`].
    pub(super) unsafe fn fetch_ahead(&self, lease: &mut Lease, moves: &[Move]) -> Result<bool> {
        if moves.is_empty() {
            return Ok(true);
        }
        let stage = self.stage(lease, Direction::ToHost)?;
        if !stage.holds(moves) {
            return Ok(false);
        }
        self.observed(lease, Work::Copies(Direction::ToHost), |lease| {
            // SAFETY: the caller vouches for the moves.
            unsafe { self.fetch(lease, &stage, moves) }.map(|()| true)
        })
    }

    /// Copies to the host what [`Self::fetch_ahead`] fetched, once the queue has been waited for.
    pub(super) unsafe fn deliver(&self, lease: &mut Lease, mut moves: &[Move]) -> Result<()> {
        if moves.is_empty() {
            return Ok(());
        }
        // SAFETY: the caller's promise.
        unsafe { unpack(&self.stage(lease, Direction::ToHost)?, &mut moves) }?;
        self.notify(|| Happening::Step(Step::Delivered));
        Ok(())
    }

    unsafe fn fetch(&self, lease: &mut Lease, stage: &Stage, mut moves: &[Move]) -> Result<()> {
        stage.batch(&mut moves, |run, staged| {
            // SAFETY: the run is inside one allocation, and the stage stays with the queue.
            unsafe { self.copy_straight(lease, Direction::ToHost, staged, run.device, run.len) }
        })
    }

    unsafe fn move_large(&self, lease: &mut Lease, stage: &Stage, moves: &[Move]) -> Result<()> {
        let mut large = moves.iter().filter(|one| one.len > stage.largest);
        // SAFETY: the caller vouches for the moves.
        large.try_for_each(|one| unsafe {
            self.copy_large(lease, stage.direction, source(one), one.device, one.len)
        })
    }
}

/// The host address of a move's bytes. For a patch, the bytes are the `host` field itself.
#[inline]
fn source(one: &Move) -> u64 {
    if one.patch { core::ptr::from_ref(&one.host).expose_provenance() as u64 } else { one.host }
}

/// Scatters one fetched batch, and takes it from `moves`.
unsafe fn unpack(stage: &Stage, moves: &mut &[Move]) -> Result<()> {
    stage.batch(moves, |run, staged| {
        for one in run.moves {
            let from = pointer(staged + (one.device - run.device));
            // SAFETY: the batch has arrived, and the caller vouches for the host memory.
            unsafe { copy_nonoverlapping(from, pointer(one.host), one.len as usize) };
        }
        Ok(())
    })
}

//! Strided copies.
//!
//! Rows in pageable memory are usually packed into a staging buffer, by several threads if the copy
//! is large. Otherwise they go to the driver as rectangle copies.

use super::staging::LARGEST_STAGED;
use super::{Executor, Shell, pointer};
use crate::driver::{Capabilities, Direction, Rect};
use crate::observe::Happening;
use crate::queues::Lease;
use crate::steps::Work;
use crate::transfer::{Slabs, Strided};
use crate::{Error, Result};

const WIDE_ROW: u64 = 512;

impl<H: Shell> Executor<'_, H> {
    /// Copies the rows of `shape` and waits.
    ///
    /// # Safety
    ///
    /// As for [`Executor::copy`].
    pub unsafe fn copy_strided(
        &self,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<()> {
        if !self.admit_rows(direction, to, from, shape)? {
            return Ok(());
        }
        // SAFETY: the caller's promise, and the copy is waited for before it ends.
        self.with_queue(|lease| unsafe { self.copy_rows(lease, direction, to, from, shape) })
    }

    /// Checks a strided copy and notifies the observer. Returns whether there is anything to copy.
    #[inline]
    pub(super) fn admit_rows(
        &self,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<bool> {
        if shape.is_empty() {
            return Ok(false);
        }
        let (to_len, from_len) = shape.extents();
        self.check_copy(direction, (to, to_len), (from, from_len))?;
        self.notify(|| Happening::Copied { direction, to, from, len: shape.volume(), label: 0 });
        Ok(true)
    }

    pub(super) unsafe fn copy_rows(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<()> {
        if shape.volume() == shape.row_len() {
            // SAFETY: the caller's promise.
            return unsafe { self.copy_row(lease, direction, to, from, shape.row_len()) };
        }
        self.observed(lease, Work::Rows { direction, to, from, shape }, |lease| {
            // SAFETY: the caller's promise.
            unsafe { self.copy_many_rows(lease, direction, to, from, shape) }
        })
    }

    #[inline]
    unsafe fn copy_many_rows(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<()> {
        let (info, driver) = (self.info(), self.driver());
        let (to_len, from_len) = shape.extents();
        let (host, host_len) =
            if direction == Direction::ToHost { (to, to_len) } else { (from, from_len) };
        // A driver's copy that starts in a locked range must end in it.
        let locked = (direction != Direction::OnDevice).then(|| driver.locked(host)).flatten();
        let straddles = locked.is_some_and(|at| at.host + at.len < host + host_len);
        let stages = direction != Direction::OnDevice
            && locked.is_none()
            && !info.has(Capabilities::FAST_PAGEABLE_COPY);
        let room = if stages { self.stage(lease, direction)?.room } else { 0 };
        let shares =
            room != 0 && shape.weight() > LARGEST_STAGED && self.staging_pays(shape.volume());
        if straddles || shares && shape.row_len() > room {
            return shape.rows(|to_offset, from_offset| {
                let (to, from) = (to + to_offset, from + from_offset);
                // SAFETY: one row of the caller's copy. The wait frees the staging buffer for the
                // next.
                unsafe { self.copy_row(lease, direction, to, from, shape.row_len()) }?;
                self.drain(lease)
            });
        }
        // Packing the rows ourselves saves the driver's own staging and its wait. The exception is
        // an upload of wide rows, which the driver does as fast as one thread of ours could.
        let packs = direction == Direction::ToHost || shape.row_len() < WIDE_ROW;
        // SAFETY: the caller's promise.
        unsafe {
            if shares {
                self.drain(lease)?;
                self.share_rows(direction, to, from, &Slabs::new(shape, room, self.shell.threads()))
            } else if stages && packs {
                self.pack_rows(lease, direction, to, from, shape)
            } else {
                self.copy_rects(lease, direction, to, from, shape)
            }
        }
    }

    /// Copies the slabs on several threads, each with a queue of its own, and waits.
    unsafe fn share_rows(
        &self,
        direction: Direction,
        to: u64,
        from: u64,
        slabs: &Slabs<'_>,
    ) -> Result<()> {
        self.fan_out(self.shell.threads().min(slabs.count()), &|| {
            while let Some((slab, to_offset, from_offset)) = slabs.claim() {
                let (to, from) = (to + to_offset, from + from_offset);
                // SAFETY: slabs are disjoint parts of the caller's copy, and this one is waited
                // for.
                self.with_queue(|lease| unsafe {
                    match self.stage(lease, direction)?.room {
                        // This queue has no staging buffer. The driver then gets the program's own
                        // address, so the checks for locked ranges are needed again.
                        0 => self.copy_many_rows(lease, direction, to, from, &slab),
                        _ => self.pack_rows(lease, direction, to, from, &slab),
                    }
                })?;
            }
            Ok(())
        })
    }

    /// Copies through the queue's staging buffer, which must be unused. Rows that do not fit in it
    /// go to the driver as rectangles.
    unsafe fn pack_rows(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<()> {
        let stage = self.stage(lease, direction)?;
        let (gathered, scattered) = (shape.dense_destination(), shape.dense_source());
        // SAFETY: the caller's promise; the stage stays with the queue, and has room.
        unsafe {
            if shape.volume() > stage.room {
                self.copy_rects(lease, direction, to, from, shape)
            } else if direction == Direction::ToDevice {
                copy_on_host(stage.address, from, &gathered)?;
                self.copy_rects(lease, direction, to, stage.address, &scattered)
            } else {
                self.copy_rects(lease, direction, stage.address, from, &gathered)?;
                self.drain(lease)?;
                copy_on_host(to, stage.address, &scattered)
            }
        }
    }

    /// Queues the rows as rectangle copies, without staging. If the first row is in a locked range,
    /// all must be.
    pub(super) unsafe fn copy_rects(
        &self,
        lease: &mut Lease,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
    ) -> Result<()> {
        let (info, driver) = (self.info(), self.driver());
        let max_pitch = if info.has(Capabilities::RECT_COPY) { info.max_pitch } else { 0 };
        shape.rects(to, from, max_pitch, |rect| {
            if !info.takes_rect(rect)
                || rect.to.address != to && self.leaves_locked_range(direction, rect)
            {
                // SAFETY: a part of the caller's copy.
                return unsafe { self.copy_row_by_row(lease, direction, rect) };
            }
            // SAFETY: a part of the caller's copy.
            self.submit(lease, |queue| unsafe {
                match rect.height {
                    1 => driver.copy(
                        queue,
                        direction,
                        rect.to.address,
                        rect.from.address,
                        rect.width,
                    ),
                    _ => driver.copy_rect(queue, direction, rect),
                }
            })
        })
    }

    fn leaves_locked_range(&self, direction: Direction, rect: &Rect) -> bool {
        let host = match direction {
            Direction::ToDevice => rect.from,
            Direction::ToHost => rect.to,
            Direction::OnDevice => return false,
        };
        let end = host.row_address(rect.depth - 1, rect.height - 1) + rect.width;
        self.driver().locked(host.address).is_some_and(|at| at.host + at.len < end)
    }

    #[cold]
    unsafe fn copy_row_by_row(
        &self,
        lease: &mut Lease,
        direction: Direction,
        rect: &Rect,
    ) -> Result<()> {
        for slice in 0..rect.depth {
            for row in 0..rect.height {
                let [to, from] = [rect.to, rect.from].map(|side| side.row_address(slice, row));
                // SAFETY: one row of the caller's copy.
                unsafe { self.copy_unstaged(lease, direction, to, from, rect.width) }?;
            }
        }
        Ok(())
    }
}

/// # Safety
///
/// Both sides are host memory with room for the shape, and do not overlap.
unsafe fn copy_on_host(to: u64, from: u64, shape: &Strided) -> Result<()> {
    #[inline(always)]
    unsafe fn each_row(to: u64, from: u64, shape: &Strided, len: usize) -> Result<()> {
        shape.rows(|to_offset, from_offset| {
            // SAFETY: the caller's promise.
            unsafe {
                pointer(to + to_offset).copy_from_nonoverlapping(pointer(from + from_offset), len)
            };
            Ok::<_, Error>(())
        })
    }
    // SAFETY: the caller's promise. With a constant length of 4 or 8, each row compiles to one load
    // and one store.
    unsafe {
        match shape.row_len() {
            4 => each_row(to, from, shape, 4),
            8 => each_row(to, from, shape, 8),
            len => each_row(to, from, shape, len as usize),
        }
    }
}

//! Large copies between host and device.
//!
//! Pinned memory is copied directly. Pageable memory is staged by [the pipeline](super::pipeline)
//! where that is faster than leaving it to the driver.

#[cfg(target_has_atomic = "ptr")]
use super::Hooks;
use super::{Executor, Shell, ends};
use crate::Result;
use crate::driver::{Capabilities, Direction};
use crate::queues::Lease;

impl<H: Shell> Executor<'_, H> {
    /// Copies behind the queue's work. The copy has completed or is queued when this returns. The
    /// queue's staging buffer must be unused.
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
        // One thread stages a download twice as fast as the driver does, but an upload no faster.
        #[cfg(target_has_atomic = "ptr")]
        if self.staging_pays(len)
            && (direction == Direction::ToHost || self.shell.hooks().expects_helpers(len))
            && self.stage(lease, direction)?.room != 0
        {
            let bulk = super::pipeline::Bulk { direction, host, device, len };
            // SAFETY: the rest of the caller's copy.
            return unsafe { self.copy_through_ring(lease, bulk) };
        }
        let (to, from) = ends(direction, host, device);
        // SAFETY: the rest of the caller's copy.
        unsafe { self.copy_straight(lease, direction, to, from, len) }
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
}

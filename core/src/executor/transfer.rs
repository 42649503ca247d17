//! The single entry point for the front ends' copies. It takes a direction, two addresses, a shape
//! and an [`Order`].

use super::ordered::UploadRing;
use super::{Executor, Shell};
use crate::Result;
use crate::driver::Direction;
use crate::queues::Lease;
use crate::transfer::Strided;

/// When a copy runs, and whether its caller waits for it.
pub enum Order<'a> {
    /// On a queue of its own, beside all other work. The caller waits.
    Alone,
    /// Behind the queue's work. The caller waits only for a copy that is faster when it is staged.
    Queued(&'a mut Lease),
    /// Behind the queue's work, and the caller waits for both. The queue is then idle, unless the
    /// ranges were refused.
    Last(&'a mut Lease),
    /// Behind the queue's work and all that the queue is ordered with. The caller waits.
    Ordered(&'a mut Lease),
    /// The same, but an upload that fits the upload ring is only queued. Host memory has been read
    /// by the time the call returns.
    Posted(&'a mut Lease, &'a mut UploadRing),
}

impl<H: Shell> Executor<'_, H> {
    /// Copies the rows of `shape`.
    ///
    /// # Safety
    ///
    /// As for [`Executor::copy`], until the copy has completed. A ring serves no other lease.
    #[inline]
    pub(crate) unsafe fn transfer(
        &self,
        direction: Direction,
        to: u64,
        from: u64,
        shape: &Strided,
        order: Order<'_>,
    ) -> Result<()> {
        let len = shape.volume();
        let is_row = |wanted| direction == wanted && len != 0 && len == shape.row_len();
        // SAFETY: the caller's promise.
        unsafe {
            match order {
                Order::Alone => self.copy_strided(direction, to, from, shape),
                // A stream's work is waited for without its lease, which alone could invalidate.
                Order::Queued(lease) => self
                    .queue_transfer(lease, direction, to, from, shape)
                    .and_then(|()| self.land(lease)),
                Order::Last(lease) if is_row(Direction::ToHost) => {
                    self.download_behind(lease, to, from, len)
                }
                Order::Last(lease) => {
                    self.queue_transfer(lease, direction, to, from, shape).and(self.wait(lease))
                }
                Order::Posted(lease, ring) if is_row(Direction::ToDevice) => {
                    self.post(lease, ring, to, from, len)
                }
                Order::Ordered(lease) | Order::Posted(lease, _) => {
                    self.copy_in_order(lease, direction, to, from, shape)
                }
            }
        }
    }
}

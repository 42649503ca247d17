//! Times queued work by events on the device, and places it on the host's clock.

use outboard_core::driver::Queue;
use outboard_core::events::Loan;
use outboard_core::internal::prelude::*;
use outboard_engine::Device;

/// Nanoseconds, by a clock that all processes of the machine share.
#[inline]
pub fn now() -> u64 {
    let time = rustix::time::clock_gettime(rustix::time::ClockId::Monotonic);
    time.tv_sec as u64 * 1_000_000_000 + time.tv_nsec as u64
}

/// The events before and after some work on a queue. Either is missing if the device could not
/// record it. Dropping them returns them to the pool, which must be done before the device closes.
pub struct Stamps {
    device: &'static Device,
    queue: Queue,
    start: Option<Loan>,
    end: Option<Loan>,
}

impl Stamps {
    /// For work that is not to be timed.
    #[inline]
    pub(crate) fn none(device: &'static Device, queue: Queue) -> Self {
        Self { device, queue, start: None, end: None }
    }

    /// Records the event before the work.
    ///
    /// # Safety
    ///
    /// This thread holds the queue's lease.
    pub unsafe fn begin(device: &'static Device, queue: Queue) -> Self {
        // SAFETY: the caller's promise.
        Self { device, queue, start: unsafe { device.executor().stamp(queue) }, end: None }
    }

    /// Records the event after the work, if there is one before it.
    ///
    /// # Safety
    ///
    /// This thread still holds the queue's lease.
    #[inline]
    pub unsafe fn end(&mut self) {
        if self.start.is_some() && self.end.is_none() {
            // SAFETY: the caller's promise.
            self.end = unsafe { self.device.executor().stamp(self.queue) };
        }
    }

    /// The queue that the work is on.
    pub fn queue(&self) -> Queue {
        self.queue
    }

    /// Whether there is an event before the work.
    #[inline]
    pub fn has_begun(&self) -> bool {
        self.start.is_some()
    }

    /// Whether the work has completed, if an event can tell. It does not wait.
    pub fn has_passed(&self) -> Option<bool> {
        // SAFETY: the event is lent to us.
        self.end.map(|end| unsafe { self.device.executor().has_reached(end.event()) })
    }

    /// Waits for the work, and returns how many nanoseconds it took.
    #[inline]
    pub fn length(&self) -> Option<u64> {
        // SAFETY: both are lent to us, and were recorded in this order.
        unsafe { self.device.executor().time_between(self.start?.event(), self.end?.event()) }
    }
}

impl Drop for Stamps {
    #[inline]
    fn drop(&mut self) {
        for event in [self.start, self.end].into_iter().flatten() {
            let _ = self.device.executor().return_event(true, event);
        }
    }
}

/// An event whose time on the host's clock is known. Drivers only tell the time between two events,
/// so this is what gives earlier ones their place. They come out late by the latency of one wait.
pub struct Anchor {
    stamps: Stamps,
    at: u64,
}

impl Anchor {
    /// Records one on an idle queue, and waits for it.
    ///
    /// # Safety
    ///
    /// This thread holds the queue's lease.
    pub unsafe fn set(device: &'static Device, queue: Queue) -> Option<Self> {
        // SAFETY: the caller's promise, and the event is lent to us.
        unsafe {
            let stamps = Stamps::begin(device, queue);
            device.executor().time_between(stamps.start?.event(), stamps.start?.event())?;
            Some(Self { stamps, at: now() })
        }
    }

    /// When work began, by [`now`]. It is work of the same device that had completed before the
    /// anchor was set.
    pub fn start_of(&self, work: &Stamps) -> Option<u64> {
        let device = Some(work.device).filter(|&it| core::ptr::eq(it, self.stamps.device))?;
        // SAFETY: both are lent to us by this device, and the anchor's was recorded last.
        let ago = unsafe {
            device.executor().time_between(work.start?.event(), self.stamps.start?.event())
        }?;
        self.at.checked_sub(ago)
    }
}

//! Events: recording, waiting, awaiting, timing, and ordering one queue behind another.

use crate::entry::check_process;
use crate::error::{Error, ErrorKind, Result};
use crate::queue::Queue;
use crate::recorded_event::RecordedEvent;
use crate::timeout::poll_for;
use crate::wake;
use core::fmt;
use core::pin::Pin;
use core::task::Poll;
use core::time::Duration;
use std::sync::Arc;

/// A point in the work of a [`Queue`], to ask about, wait for, time, or make another queue follow.
///
/// It is also a [`Future`] that needs no particular executor, and wakes its task soon after short
/// work too: it is polled for its first millisecond, and then no thread spins. Dropping it cancels nothing.
///
/// ```
/// # let queue = outboard::Device::cpu()?.queue()?;
/// let mut buffer = queue.alloc_pinned::<u8>(1 << 20)?;
/// let start = queue.record_timed()?;
/// queue.fill(&mut buffer, 1)?;
/// let end = queue.record_timed()?;
/// pollster::block_on(async { end.clone().await })?;
/// assert_eq!(buffer.as_slice()?[0], 1); // does not wait
/// println!("the fill took {:?}", end.since(&start)?);
/// # outboard::Result::Ok(())
/// ```
pub struct Event {
    recorded: Arc<RecordedEvent>,
    /// Set once this handle has returned `Pending`.
    slot: Option<Arc<wake::WakerSlot>>,
}

impl Event {
    /// Whether the work before it has completed. It fails if its queue has failed.
    pub fn is_done(&self) -> Result<bool> {
        self.recorded.is_done()
    }

    /// Waits until the work before it has completed. A driver may spin for all that time.
    pub fn wait(&self) -> Result<()> {
        self.recorded.wait()
    }

    /// The same, but it fails with [`TimedOut`](ErrorKind::TimedOut) after `timeout`. The work then
    /// goes on, and can be waited for again.
    pub fn wait_timeout(&self, timeout: Duration) -> Result<()> {
        poll_for(timeout, || self.is_done())
    }

    /// Waits for both events, and returns the device's time from `start` to this one: zero if this one
    /// came first. Both are from [`Queue::record_timed`] on one device.
    pub fn since(&self, start: &Self) -> Result<Duration> {
        let (first, last) = (&*start.recorded, &*self.recorded);
        if first.device != last.device {
            let message = "the events to time are of two devices";
            return Err(Error::new(ErrorKind::WrongDevice, message));
        }
        if !(first.timed && last.timed) {
            return Err(Error::invalid("an event to time must come from `Queue::record_timed`"));
        }
        start.wait()?;
        self.wait()?;
        Ok(Duration::from_nanos(last.device.0.executor().elapsed(&first.mark, &last.mark)?))
    }
}

impl Future for Event {
    type Output = Result<()>;

    fn poll(mut self: Pin<&mut Self>, task: &mut core::task::Context<'_>) -> Poll<Result<()>> {
        // The waker is stored before the event is queried. In the other order the event could
        // complete between the two, and this task would never be woken.
        if let Some(slot) = self.slot.as_ref().filter(|_| check_process().is_ok()) {
            slot.set(task.waker());
        }
        if self.is_done()? || self.slot.is_none() && wake::is_done_soon(&self.recorded)? {
            return Poll::Ready(Ok(()));
        }
        if self.slot.is_none() {
            self.slot = Some(wake::when_done(&self.recorded, task.waker())?);
        }
        Poll::Pending
    }
}

impl Clone for Event {
    fn clone(&self) -> Self {
        Self { recorded: Arc::clone(&self.recorded), slot: None }
    }
}

impl fmt::Debug for Event {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Event").field(&self.recorded.device).finish()
    }
}

impl Queue {
    /// An event behind all work given so far.
    pub fn record(&self) -> Result<Event> {
        self.record_event(false)
    }

    /// The same with a time, for [`Event::since`]. It costs the device a little more.
    pub fn record_timed(&self) -> Result<Event> {
        self.record_event(true)
    }

    fn record_event(&self, timed: bool) -> Result<Event> {
        Ok(Event { recorded: self.0.record(timed)?, slot: None })
    }

    /// Holds back this queue's later work until an event of any queue has passed. If the driver cannot
    /// order the two devices, this waits for the event. If that queue fails before this one is next
    /// waited for, so does this one.
    ///
    /// ```
    /// # let (first, second) = (outboard::Device::cpu()?.queue()?, outboard::Device::cpu()?.queue()?);
    /// let (sender, order) = std::sync::mpsc::channel();
    /// let also = sender.clone();
    /// first.call(move || sender.send("first").unwrap())?;
    /// second.follow(&first.record()?)?;
    /// second.call(move || also.send("second").unwrap())?;
    /// assert_eq!(order.iter().collect::<Vec<_>>(), ["first", "second"]);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn follow(&self, event: &Event) -> Result<()> {
        self.0.follow_event(&event.recorded)
    }
}

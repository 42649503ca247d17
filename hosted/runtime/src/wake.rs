//! Wakes the async tasks that await events. One thread does that for the whole process. It sleeps
//! while events are pending, and ends when it has been idle for a while.
//!
//! A sleep and a wake-up take longer than a short kernel, so an event is watched in three stages. The
//! task first polls it for a few microseconds, and then the thread does for a millisecond. Each stage
//! lasts until the next one's delay is small beside the time that has passed.
//!
//! After that the thread learns of a completion from a [`Notifier`]: a spare queue that waits for the event
//! and then runs a host callback. Only the earliest awaited event of each queue needs one.
//!
//! The callback only notifies the thread, and wakers run on the thread. Some executors poll a task
//! inside `wake`, and a driver must not be called from its own callback.
//!
//! A lost device runs no callbacks, so the thread also polls at intervals.

use crate::error::{Error, ErrorKind, Result};
use crate::recorded_event::RecordedEvent;
use core::cell::Cell;
use core::task::Waker;
use core::time::Duration;
use outboard_core::driver::Capabilities;
use outboard_core::events::Lease;
use outboard_engine::observers::unobserved;
use outboard_process::threads::{self, Stack};
use parking_lot::{Condvar, Mutex};
use std::sync::{Arc, Weak};
use std::time::Instant;

/// How long a task polls an event itself. Executors ask that a task yield within about 100 µs.
const TASK_SPIN: Duration = Duration::from_micros(60);
/// How long the thread polls a new event without sleeping.
const THREAD_SPIN: Duration = Duration::from_millis(1);
/// The time between polls while a callback is expected.
const SLOW_POLL: Duration = Duration::from_millis(100);
/// The time between polls if the driver has no callbacks, or a notifier is just finishing.
const FAST_POLL: Duration = Duration::from_millis(1);

/// The waker of a pending future. When the future drops this, the thread stops polling for it.
pub(crate) struct WakerSlot(Mutex<Option<Waker>>);

impl WakerSlot {
    pub(crate) fn set(&self, waker: &Waker) {
        let earlier = self.0.lock().replace(waker.clone());
        drop(earlier);
    }
}

struct Waiter {
    recorded: Arc<RecordedEvent>,
    slot: Weak<WakerSlot>,
    since: Instant,
}

/// A spare queue that calls the host when an event has passed.
struct Notifier {
    recorded: Arc<RecordedEvent>,
    lease: Lease,
}

struct Inbox {
    waiters: Vec<Waiter>,
    notified: bool,
    has_thread: bool,
}

static INBOX: Mutex<Inbox> =
    Mutex::new(Inbox { waiters: Vec::new(), notified: false, has_thread: false });
static NOTIFIED: Condvar = Condvar::new();

fn notify() {
    INBOX.lock().notified = true;
    NOTIFIED.notify_one();
}

/// Polls the event briefly, and returns whether it completed meanwhile.
pub(crate) fn is_done_soon(recorded: &RecordedEvent) -> Result<bool> {
    thread_local!(static LAST_IN_VAIN: Cell<Option<Instant>> = const { Cell::new(None) });
    // A thread that awaits many slow events must not spin for each, while other tasks wait.
    if LAST_IN_VAIN.get().is_some_and(|last| last.elapsed() < THREAD_SPIN) {
        return Ok(false);
    }
    let start = Instant::now();
    while start.elapsed() < TASK_SPIN {
        if recorded.is_done()? {
            return Ok(true);
        }
    }
    LAST_IN_VAIN.set(Some(Instant::now()));
    Ok(false)
}

/// Has the waker in the returned slot woken once the event has completed or failed.
pub(crate) fn when_done(recorded: &Arc<RecordedEvent>, waker: &Waker) -> Result<Arc<WakerSlot>> {
    let slot = Arc::new(WakerSlot(Mutex::new(Some(waker.clone()))));
    let mut inbox = INBOX.lock();
    if !inbox.has_thread {
        threads::spawn("wake", Stack::Program, serve).map_err(|why| {
            Error::new(ErrorKind::Other, format_args!("no thread to await events on: {why}"))
        })?;
        inbox.has_thread = true;
    }
    let (recorded, since) = (Arc::clone(recorded), Instant::now());
    inbox.waiters.push(Waiter { recorded, slot: Arc::downgrade(&slot), since });
    drop(inbox);
    notify();
    Ok(slot)
}

fn serve() {
    let (mut waiters, mut notifiers, mut timeout) = (Vec::new(), Vec::new(), None);
    loop {
        if timeout == Some(Duration::ZERO) {
            std::thread::yield_now();
        }
        let mut inbox = INBOX.lock();
        match timeout {
            _ if inbox.notified => {}
            Some(Duration::ZERO) => {}
            Some(timeout) => _ = NOTIFIED.wait_for(&mut inbox, timeout),
            None if NOTIFIED.wait_for(&mut inbox, threads::IDLE).timed_out()
                && inbox.waiters.is_empty() =>
            {
                inbox.has_thread = false;
                return;
            }
            None => {}
        }
        inbox.notified = false;
        waiters.append(&mut inbox.waiters);
        drop(inbox);
        // Before the events are polled, so that they show any failure that is seen here.
        let (over, mut due) = (unobserved(|| take_finished(&mut notifiers)), Vec::new());
        let for_waiters = unobserved(|| poll_events(&mut waiters, &mut notifiers, &mut due));
        for waker in due.iter().filter_map(|slot| slot.upgrade()?.0.lock().take()) {
            // One task's panic must not leave the others asleep.
            let _ = Error::catch("a waker", || waker.wake());
        }
        // Last, because releasing a queue that has failed waits for it.
        unobserved(|| over.into_iter().for_each(Notifier::release));
        timeout = for_waiters.into_iter().chain(notifiers.iter().map(Notifier::interval)).min();
    }
}

fn queue_of(recorded: &RecordedEvent) -> usize {
    Arc::as_ptr(&recorded.progress).addr()
}

/// Moves the slots of the events that are over to `due`. Returns how long the thread may sleep
/// before it polls the others again.
fn poll_events(
    waiters: &mut Vec<Waiter>,
    notifiers: &mut Vec<Notifier>,
    due: &mut Vec<Weak<WakerSlot>>,
) -> Option<Duration> {
    waiters.sort_by_key(|waiter| (queue_of(&waiter.recorded), waiter.recorded.index));
    let (mut busy_queue, mut timeout) = (None, None::<Duration>);
    waiters.retain(|Waiter { recorded, slot, since }| {
        if slot.strong_count() == 0 {
            return false;
        }
        // A queue passes its events in order.
        if busy_queue == Some(queue_of(recorded)) {
            return true;
        }
        if !matches!(recorded.is_done(), Ok(false)) {
            due.push(Weak::clone(slot));
            return false;
        }
        busy_queue = Some(queue_of(recorded));
        if since.elapsed() < THREAD_SPIN {
            timeout = Some(Duration::ZERO);
            return true;
        }
        let has_notifier =
            notifiers.iter().any(|notifier| Arc::ptr_eq(&notifier.recorded, recorded))
                || start_notifier(recorded).map(|notifier| notifiers.push(notifier)).is_some();
        timeout =
            timeout.into_iter().chain([if has_notifier { SLOW_POLL } else { FAST_POLL }]).min();
        true
    });
    timeout
}

fn start_notifier(recorded: &Arc<RecordedEvent>) -> Option<Notifier> {
    let (device, executor) = (recorded.device.0, recorded.device.0.executor());
    // Without callbacks, or in synchronous mode, the calls below would block this thread.
    let can_call = device.info().has(Capabilities::CALLBACKS) && !device.tuning().synchronous;
    let mut lease = can_call.then(|| executor.lease().ok()).flatten()?;
    let started = outboard_engine::place::follow(device, &mut lease, device, &recorded.mark)
        .and_then(|()| device.call_host(&mut lease, notify))
        .and_then(|()| executor.flush(&mut lease));
    // After a failure the slow poll still finds the event, and the lease is still released.
    started.unwrap_or_else(|error| log::debug!("awaiting an event: {error}"));
    Some(Notifier { recorded: Arc::clone(recorded), lease })
}

/// Removes the notifiers whose queues are idle or have failed.
fn take_finished(notifiers: &mut Vec<Notifier>) -> Vec<Notifier> {
    let is_over = |notifier: &mut Notifier| {
        notifier.recorded.device.0.executor().poll(&mut notifier.lease) != Ok(false)
    };
    notifiers.extract_if(.., is_over).collect()
}

impl Notifier {
    fn release(self) {
        // Its failure is the event's too, and is reported there.
        let _ = self.recorded.device.0.executor().release(self.lease);
    }

    /// How long the thread may sleep before it polls this one again.
    fn interval(&self) -> Duration {
        if self.recorded.progress.has_passed(self.recorded.index) { FAST_POLL } else { SLOW_POLL }
    }
}

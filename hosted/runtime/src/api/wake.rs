//! Wakes the tasks that await events, from one thread that sleeps meanwhile and ends when idle.
//!
//! For the earliest awaited event of each queue, a spare queue follows the event and then calls the
//! host, which rouses the thread. Wakers run there and not in the driver's callback, because some
//! executors poll at once. A lost device makes no call, so the thread also looks now and then.

use super::event::Point;
use super::{Error, ErrorKind, Result};
use core::task::Waker;
use core::time::Duration;
use outboard_core::driver::Capabilities;
use outboard_core::events::Lease;
use outboard_engine::observers::unobserved;
use outboard_process::threads::{self, Stack};
use parking_lot::{Condvar, Mutex};
use std::sync::{Arc, Weak};

/// Between looks when the driver will call, and when it cannot or is just returning from its call.
const LONG_NAP: Duration = Duration::from_millis(100);
const SHORT_NAP: Duration = Duration::from_millis(1);

/// The waker of a pending future. The thread loses interest when the future drops it.
pub(super) struct Alarm(Mutex<Option<Waker>>);

impl Alarm {
    pub(super) fn set(&self, waker: &Waker) {
        let earlier = self.0.lock().replace(waker.clone());
        drop(earlier);
    }
}

struct Watch {
    point: Arc<Point>,
    alarm: Weak<Alarm>,
}

/// A spare queue that calls the host when an event has passed.
struct Bell {
    point: Arc<Point>,
    lease: Lease,
}

struct Inbox {
    watches: Vec<Watch>,
    roused: bool,
    has_thread: bool,
}

static INBOX: Mutex<Inbox> =
    Mutex::new(Inbox { watches: Vec::new(), roused: false, has_thread: false });
static ROUSED: Condvar = Condvar::new();

fn rouse() {
    INBOX.lock().roused = true;
    ROUSED.notify_one();
}

/// Wakes the alarm's waker once the event has passed or failed.
pub(super) fn when_done(point: &Arc<Point>, waker: &Waker) -> Result<Arc<Alarm>> {
    let alarm = Arc::new(Alarm(Mutex::new(Some(waker.clone()))));
    let mut inbox = INBOX.lock();
    if !inbox.has_thread {
        threads::spawn("wake", Stack::Program, serve).map_err(|why| {
            Error::new(ErrorKind::Other, format_args!("no thread to await events on: {why}"))
        })?;
        inbox.has_thread = true;
    }
    inbox.watches.push(Watch { point: Arc::clone(point), alarm: Arc::downgrade(&alarm) });
    drop(inbox);
    rouse();
    Ok(alarm)
}

fn serve() {
    let (mut watches, mut bells, mut nap) = (Vec::new(), Vec::new(), None);
    loop {
        let mut inbox = INBOX.lock();
        match nap {
            _ if inbox.roused => {}
            Some(nap) => _ = ROUSED.wait_for(&mut inbox, nap),
            None if ROUSED.wait_for(&mut inbox, threads::IDLE).timed_out()
                && inbox.watches.is_empty() =>
            {
                inbox.has_thread = false;
                return;
            }
            None => {}
        }
        inbox.roused = false;
        watches.append(&mut inbox.watches);
        drop(inbox);
        let mut due = Vec::new();
        let for_watches = unobserved(|| look(&mut watches, &mut bells, &mut due));
        for waker in due.iter().filter_map(|alarm| alarm.upgrade()?.0.lock().take()) {
            // One task's panic must not leave the others asleep.
            let _ = Error::catch("a waker", || waker.wake());
        }
        // Last, because releasing a queue that has failed waits for it.
        nap = for_watches.into_iter().chain(unobserved(|| put_away(&mut bells))).min();
    }
}

fn queue_of(point: &Point) -> usize {
    Arc::as_ptr(&point.progress).addr()
}

/// Moves the alarms of events that are over to `due`, and returns how long the others can be left.
fn look(
    watches: &mut Vec<Watch>,
    bells: &mut Vec<Bell>,
    due: &mut Vec<Weak<Alarm>>,
) -> Option<Duration> {
    watches.sort_by_key(|watch| (queue_of(&watch.point), watch.point.index));
    let (mut busy_queue, mut nap) = (None, None::<Duration>);
    watches.retain(|Watch { point, alarm }| {
        if alarm.strong_count() == 0 {
            return false;
        }
        // A queue passes its events in order.
        if busy_queue == Some(queue_of(point)) {
            return true;
        }
        if !matches!(point.is_done(), Ok(false)) {
            due.push(Weak::clone(alarm));
            return false;
        }
        busy_queue = Some(queue_of(point));
        let has_bell = bells.iter().any(|bell| Arc::ptr_eq(&bell.point, point))
            || hang_bell(point).map(|bell| bells.push(bell)).is_some();
        nap = nap.into_iter().chain([if has_bell { LONG_NAP } else { SHORT_NAP }]).min();
        true
    });
    nap
}

fn hang_bell(point: &Arc<Point>) -> Option<Bell> {
    let (device, executor) = (point.device.0, point.device.0.executor());
    // Otherwise the calls below would wait.
    let can_call = device.info().has(Capabilities::CALLBACKS) && !device.tuning().synchronous;
    let mut lease = can_call.then(|| executor.lease().ok()).flatten()?;
    let hung = outboard_engine::place::follow(device, &mut lease, device, &point.mark)
        .and_then(|()| device.call_host(&mut lease, rouse))
        .and_then(|()| executor.flush(&mut lease));
    // After a failure the event is still found by the long nap, and the lease still put away.
    hung.unwrap_or_else(|error| log::debug!("awaiting an event: {error}"));
    Some(Bell { point: Arc::clone(point), lease })
}

/// Releases the spare queues that are idle, and returns how long the others can be left.
fn put_away(bells: &mut Vec<Bell>) -> Option<Duration> {
    let is_over =
        |bell: &mut Bell| bell.point.device.0.executor().poll(&mut bell.lease) != Ok(false);
    for Bell { point, lease } in bells.extract_if(.., is_over) {
        // Its failure is the event's too, and is reported there.
        let _ = point.device.0.executor().release(lease);
    }
    let has_rung = |bell: &Bell| bell.point.progress.has_passed(bell.point.index);
    bells.iter().map(|bell| if has_rung(bell) { SHORT_NAP } else { LONG_NAP }).min()
}

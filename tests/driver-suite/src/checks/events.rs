//! Events: points in a queue.
//!
//! The sharpest checks hold a queue with a callback. The others need only copies, and leave it to
//! the time that those take, or to the driver's laziness, to show work that ran too early.

use outboard_core::driver::{Capabilities, Event};

use super::queues::ones_and_zeros;
use crate::rig::{FEW_EVENTS, MANY_EVENTS, Owned, Rig, noise};
use crate::verdict::{Outcome, ensure, optional};

checks!("events":
    a_new_event_is_complete,
    destroyed_events_can_be_made_again,
    asking_an_event_starts_its_queue,
    an_event_stands_for_earlier_work_only,
    an_event_can_be_recorded_again_and_again,
    many_events_are_distinct,
    a_follower_sees_what_its_leader_wrote,
    follow_orders_two_queues,
    recording_again_holds_no_earlier_follower,
    elapsed_time_is_in_nanoseconds,
    a_fence_covers_the_copies_of_every_queue,
    a_fence_stands_for_earlier_work_of_every_queue,
    a_wait_for_the_device_covers_the_copies_of_every_queue,
);

fn a_new_event_is_complete(rig: &Rig) -> Outcome {
    need!(rig, EVENTS);
    let queue = rig.queue()?;
    for event in [rig.event(false)?, rig.event(true)?] {
        ensure(rig.query_event(event)?, "an event that was never recorded is pending")?;
        rig.wait_event(event)?;
        rig.follow(queue, event)?;
        rig.poll_queue(queue)?;
    }
    Ok(())
}

fn destroyed_events_can_be_made_again(rig: &Rig) -> Outcome {
    need!(rig, EVENTS);
    (0..200).try_for_each(|round| rig.release(Owned::Event(rig.event(round % 2 == 0)?)))
}

fn asking_an_event_starts_its_queue(rig: &Rig) -> Outcome {
    need!(rig, EVENTS);
    let (queue, event, len) = (rig.queue()?, rig.event(false)?, rig.size(1 << 20));
    let device = rig.upload(queue, len, &noise(1))?;
    for polled in [false, true] {
        let host = rig.pinned(len, &noise(2))?;
        rig.copy(queue, host, device)?;
        rig.record(queue, event)?;
        if polled { rig.poll_event(event) } else { rig.wait_event(event) }?;
        rig.expect(queue, host, &noise(1), "an event completed before the copy in front of it")?;
    }
    Ok(())
}

fn an_event_stands_for_earlier_work_only(rig: &Rig) -> Outcome {
    need!(rig, EVENTS | CALLBACKS);
    let (queue, before, after) = (rig.queue()?, rig.event(false)?, rig.event(false)?);
    rig.record(queue, before)?;
    let gate = rig.hold(queue)?;
    rig.record(queue, after)?;
    rig.wait_event(before)?;
    rig.target.linger();
    ensure(rig.query_event(before)?, "an event is pending after a wait for it")?;
    ensure(!rig.query_event(after)?, "an event completed behind a held queue")?;
    gate.open()?;
    rig.wait(queue)?;
    ensure(rig.query_event(after)?, "an event is pending after a wait for its queue")
}

fn an_event_can_be_recorded_again_and_again(rig: &Rig) -> Outcome {
    need!(rig, EVENTS | CALLBACKS);
    let (first, second) = (rig.queue()?, rig.queue()?);
    for event in [rig.event(false)?, rig.event(true)?] {
        for round in 0..rig.rounds(100) as u32 {
            let queue = if round % 6 < 3 { first } else { second };
            // The first recording is still pending, or just done, when the second replaces it.
            rig.record(queue, event)?;
            let gate = rig.hold(queue)?;
            rig.record(queue, event)?;
            ensure(!rig.query_event(event)?, "an event stands for its earlier recording")?;
            gate.await_arrival()?;
            ensure(!rig.query_event(event)?, "its earlier recording completed an event")?;
            gate.open()?;
            rig.wait_event(event)?;
            ensure(rig.query_event(event)?, "an event is pending after a wait for it")?;
        }
    }
    Ok(())
}

fn many_events_are_distinct(rig: &Rig) -> Outcome {
    need!(rig, EVENTS | CALLBACKS);
    let (queue, mut pairs) = (rig.queue()?, [[Event(0); 2]; MANY_EVENTS / 2]);
    let count = if rig.is_large() { MANY_EVENTS } else { FEW_EVENTS } / 2;
    for (index, event) in pairs.iter_mut().take(count).flatten().enumerate() {
        *event = rig.event(index % 3 == 0)?;
    }
    let pairs = || pairs.iter().take(count);
    pairs().try_for_each(|&[early, _]| rig.record(queue, early))?;
    let gate = rig.hold(queue)?;
    pairs().try_for_each(|&[_, late]| rig.record(queue, late))?;
    pairs().next_back().map_or(Ok(()), |&[early, _]| rig.wait_event(early))?;
    for &[early, late] in pairs() {
        ensure(rig.query_event(early)? && !rig.query_event(late)?, "two events are confused")?;
    }
    gate.open()
}

fn a_follower_sees_what_its_leader_wrote(rig: &Rig) -> Outcome {
    need!(rig, EVENTS);
    let (leader, follower, event) = (rig.queue()?, rig.queue()?, rig.event(false)?);
    let len = rig.size(1 << 20);
    let (device, result) = ones_and_zeros(rig, leader)?;
    let (ballast, source) = (rig.upload(leader, 2 * len, &|_| 0)?, rig.pinned(256, &noise(1))?);
    for _ in 0..5 {
        rig.copy(leader, ballast.part(0, len), ballast.part(len, len))?;
    }
    rig.copy(leader, device, source)?;
    rig.record(leader, event)?;
    rig.follow(follower, event)?;
    rig.copy(follower, result, device)?;
    // The follower gets every chance to run first.
    rig.flush(follower)?;
    (0..4).try_for_each(|_| rig.query(follower).map(drop))?;
    rig.flush(leader)?;
    rig.wait(follower)?;
    rig.expect(follower, result, &noise(1), "a queue did not wait for the event that it follows")
}

fn follow_orders_two_queues(rig: &Rig) -> Outcome {
    need!(rig, EVENTS | CALLBACKS);
    let (leader, follower, event) = (rig.queue()?, rig.queue()?, rig.event(false)?);
    let ((device, result), source) = (ones_and_zeros(rig, leader)?, rig.pinned(256, &|_| 2)?);
    let gate = rig.hold(leader)?;
    rig.copy(leader, device, source)?;
    rig.record(leader, event)?;
    rig.follow(follower, event)?;
    rig.copy(follower, result, device)?;
    rig.flush(leader)?;
    rig.flush(follower)?;
    rig.target.linger();
    ensure(!rig.query(follower)?, "a queue did not wait for the event that it follows")?;
    gate.open()?;
    rig.wait(follower)?;
    rig.expect(follower, result, &|_| 2, "the follower did not see what its leader wrote")
}

fn recording_again_holds_no_earlier_follower(rig: &Rig) -> Outcome {
    need!(rig, EVENTS);
    let (leader, follower, event) = (rig.queue()?, rig.queue()?, rig.event(false)?);
    let (device, result) = ones_and_zeros(rig, leader)?;
    // The follower meets its wait only once the event has moved behind that very wait.
    let gate = super::queues::hold_if_possible(rig, follower)?;
    rig.record(leader, event)?;
    rig.follow(follower, event)?;
    rig.copy(follower, result, device)?;
    rig.wait(leader)?;
    rig.record(follower, event)?;
    gate.map_or(Ok(()), |gate| gate.open())?;
    rig.poll_event(event)?;
    rig.expect(follower, result, &|_| 1, "the follower's copy is wrong")
}

fn elapsed_time_is_in_nanoseconds(rig: &Rig) -> Outcome {
    need!(rig, EVENTS);
    let (queue, start, end) = (rig.queue()?, rig.event(true)?, rig.event(true)?);
    let (target, in_queue) = (rig.target, super::has(rig, Capabilities::CALLBACKS));
    for pause in [80, 20] {
        let passed = target.stopwatch();
        rig.record(queue, start)?;
        if in_queue {
            rig.call(queue, move || target.sleep(pause))?;
        } else {
            rig.wait_event(start)?;
            target.sleep(pause);
        }
        rig.record(queue, end)?;
        rig.wait_event(end)?;
        let most = passed() + 1;
        // SAFETY: the rig keeps the events, which are timed and have completed.
        let got =
            optional(unsafe { rig.driver.elapsed(start, end) }, "the driver lacks `elapsed`")?;
        // The device has a clock of its own, and on a small board either may tick only every 10 ms.
        let tick = if rig.is_large() { 0 } else { 10 };
        ensure(
            got >= u64::from(pause - tick) * 900_000,
            "the time between two events is too short",
        )?;
        ensure(
            got <= u64::from(most + tick) * 1_100_000,
            "the time between two events is too long",
        )?;
    }
    Ok(())
}

/// Starts a download on each of two queues, and checks that `wait` waits for both.
fn covers_every_queue(rig: &Rig, wait: &dyn Fn() -> Outcome) -> Outcome {
    let (first, second, len) = (rig.queue()?, rig.queue()?, rig.size(1 << 20));
    let device = rig.upload(first, len, &noise(1))?;
    let downloads = [(first, rig.pinned(len, &|_| 0)?), (second, rig.pinned(len, &|_| 0)?)];
    for (queue, host) in downloads {
        rig.copy(queue, host, device)?;
        rig.flush(queue)?;
    }
    wait()?;
    let arrived = |(queue, host)| rig.expect(queue, host, &noise(1), "a queue was not waited for");
    downloads.into_iter().try_for_each(arrived)
}

fn a_fence_covers_the_copies_of_every_queue(rig: &Rig) -> Outcome {
    need!(rig, EVENTS | FENCE);
    let event = rig.event(false)?;
    covers_every_queue(rig, &|| rig.fence(event).and_then(|()| rig.wait_event(event)))
}

fn a_fence_stands_for_earlier_work_of_every_queue(rig: &Rig) -> Outcome {
    need!(rig, EVENTS | CALLBACKS | FENCE);
    let (first, second, event) = (rig.queue()?, rig.queue()?, rig.event(false)?);
    for (earlier, later) in [(first, second), (second, first)] {
        let gate = rig.hold(earlier)?;
        rig.fence(event)?;
        rig.target.linger();
        ensure(!rig.query_event(event)?, "a fence passed a held queue")?;
        gate.open()?;
        let gate = rig.hold(later)?;
        rig.poll_event(event)?;
        gate.open()?;
        rig.wait(later)?;
    }
    Ok(())
}

fn a_wait_for_the_device_covers_the_copies_of_every_queue(rig: &Rig) -> Outcome {
    need!(rig, FOREIGN_WORK);
    covers_every_queue(rig, &|| Ok(rig.driver.wait_idle(false)?))
}

//! Events: points in a queue.

use std::thread;
use std::time::{Duration, Instant};

use outboard_core::driver::Capabilities;

use super::queues::poll;
use crate::gate::linger;
use crate::rig::{Outcome, Rig, assert_bytes, noise};

checks!("events":
    a_new_event_is_complete,
    asking_an_event_starts_its_queue,
    an_event_stands_for_earlier_work_only,
    an_event_can_be_recorded_again_and_again,
    many_events_are_distinct,
    follow_orders_two_queues,
    recording_again_frees_no_earlier_waiter,
    recording_again_holds_no_earlier_follower,
    elapsed_time_is_in_nanoseconds,
    a_fence_stands_for_earlier_work_of_every_queue,
    a_wait_for_the_device_is_one_for_every_queue,
);

const WITH_GATES: Capabilities = Capabilities::EVENTS.union(Capabilities::CALLBACKS);

fn a_new_event_is_complete(rig: &Rig) -> Outcome {
    rig.need(Capabilities::EVENTS)?;
    let queue = rig.queue();
    for event in [rig.event(false), rig.event(true)] {
        assert!(rig.query_event(event));
        rig.wait_event(event);
        rig.follow(queue, event);
        poll(|| rig.query(queue));
    }
    Ok(())
}

fn asking_an_event_starts_its_queue(rig: &Rig) -> Outcome {
    rig.need(Capabilities::EVENTS)?;
    let (queue, event, bytes) = (rig.queue(), rig.event(false), noise(1, 1 << 20));
    let device = rig.upload(queue, &bytes);
    for polled in [false, true] {
        let host = rig.pinned(&noise(2, 1 << 20));
        rig.copy(queue, host, device);
        rig.record(queue, event);
        if polled {
            poll(|| rig.query_event(event))
        } else {
            rig.wait_event(event)
        }
        assert_bytes(&host.read(), &bytes, polled);
    }
    Ok(())
}

fn an_event_stands_for_earlier_work_only(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES)?;
    let (queue, before, after) = (rig.queue(), rig.event(false), rig.event(false));
    rig.record(queue, before);
    let gate = rig.hold(queue);
    rig.record(queue, after);
    rig.wait_event(before);
    linger();
    assert!(rig.query_event(before) && !rig.query_event(after));
    gate.open();
    rig.wait(queue);
    assert!(rig.query_event(after));
    Ok(())
}

fn an_event_can_be_recorded_again_and_again(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES)?;
    let queues = [rig.queue(), rig.queue()];
    for event in [rig.event(false), rig.event(true)] {
        for round in 0..100 {
            let queue = queues[round / 3 % 2];
            // The first recording is still pending, or just done, when the second replaces it.
            rig.record(queue, event);
            let gate = rig.hold(queue);
            rig.record(queue, event);
            assert!(!rig.query_event(event), "round {round}");
            gate.await_arrival();
            assert!(!rig.query_event(event), "round {round}");
            gate.open();
            rig.wait_event(event);
            assert!(rig.query_event(event), "round {round}");
        }
    }
    Ok(())
}

fn many_events_are_distinct(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES)?;
    let queue = rig.queue();
    let events: Vec<_> = (0..300).map(|i| rig.event(i % 3 == 0)).collect();
    events.iter().step_by(2).for_each(|&event| rig.record(queue, event));
    let gate = rig.hold(queue);
    events.iter().skip(1).step_by(2).for_each(|&event| rig.record(queue, event));
    rig.wait_event(events[298]);
    for (i, &event) in events.iter().enumerate() {
        assert_eq!(rig.query_event(event), i % 2 == 0, "event {i}");
    }
    gate.open();
    Ok(())
}

fn follow_orders_two_queues(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES)?;
    let (leader, follower, event) = (rig.queue(), rig.queue(), rig.event(false));
    let device = rig.upload(leader, &[0; 256]);
    let (source, result) = (rig.pinned(&[1; 256]), rig.pinned(&[2; 256]));
    let gate = rig.hold(leader);
    rig.copy(leader, device, source);
    rig.record(leader, event);
    rig.follow(follower, event);
    rig.copy(follower, result, device);
    rig.flush(leader);
    rig.flush(follower);
    linger();
    assert!(!rig.query(follower));
    gate.open();
    rig.wait(follower);
    assert_bytes(&result.read(), &[1; 256], "what the leader wrote");
    Ok(())
}

fn recording_again_frees_no_earlier_waiter(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES)?;
    let [held, follower, idle] = [(); 3].map(|()| rig.queue());
    let event = rig.event(false);
    let (device, result) = (rig.upload(idle, &[1; 256]), rig.pinned(&[0; 256]));
    thread::scope(|scope| {
        let gate = rig.hold(held);
        rig.record(held, event);
        rig.follow(follower, event);
        rig.copy(follower, result, device);
        rig.flush(follower);
        let waiter = scope.spawn(|| rig.wait_event(event));
        gate.await_arrival();
        // Nothing shows when the wait has begun, so give it ample time.
        thread::sleep(Duration::from_millis(500));
        rig.record(idle, event);
        rig.wait(idle);
        assert!(rig.query_event(event), "the event still stands for its earlier point");
        linger();
        assert!(!rig.query(follower), "the queue went on before the earlier point");
        assert!(!waiter.is_finished(), "the host went on before the earlier point");
        gate.open();
    });
    rig.wait(follower);
    assert_bytes(&result.read(), &[1; 256], "the follower's copy");
    Ok(())
}

fn recording_again_holds_no_earlier_follower(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES)?;
    let (leader, follower, event) = (rig.queue(), rig.queue(), rig.event(false));
    let (device, result) = (rig.upload(leader, &[1; 256]), rig.pinned(&[0; 256]));
    // The follower meets its wait only once the event has moved behind that very wait.
    let gate = rig.hold(follower);
    rig.record(leader, event);
    rig.follow(follower, event);
    rig.copy(follower, result, device);
    rig.wait(leader);
    rig.record(follower, event);
    gate.open();
    poll(|| rig.query_event(event));
    assert_bytes(&result.read(), &[1; 256], "the follower's copy");
    Ok(())
}

fn elapsed_time_is_in_nanoseconds(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES)?;
    let (queue, start, end) = (rig.queue(), rig.event(true), rig.event(true));
    for pause in [80, 20].map(Duration::from_millis) {
        let clock = Instant::now();
        rig.record(queue, start);
        rig.call(queue, move || thread::sleep(pause));
        rig.record(queue, end);
        rig.wait_event(end);
        let (most, got) = (clock.elapsed(), Duration::from_nanos(rig.elapsed(start, end)));
        // The device has a clock of its own.
        assert!(pause * 9 / 10 <= got && got <= most * 11 / 10, "{got:?}, not {pause:?}..{most:?}");
    }
    Ok(())
}

fn a_fence_stands_for_earlier_work_of_every_queue(rig: &Rig) -> Outcome {
    rig.need(WITH_GATES | Capabilities::FENCE)?;
    let (queues, event) = ([rig.queue(), rig.queue()], rig.event(false));
    for (earlier, later) in [(0, 1), (1, 0)] {
        let gate = rig.hold(queues[earlier]);
        rig.fence(event);
        linger();
        assert!(!rig.query_event(event));
        gate.open();
        let gate = rig.hold(queues[later]);
        poll(|| rig.query_event(event));
        gate.open();
        rig.wait(queues[later]);
    }
    Ok(())
}

fn a_wait_for_the_device_is_one_for_every_queue(rig: &Rig) -> Outcome {
    rig.need(Capabilities::CALLBACKS | Capabilities::FOREIGN_WORK)?;
    let queues = [rig.queue(), rig.queue()];
    for (queue, spare_captures) in queues.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        let gate = rig.hold(queue);
        thread::scope(|scope| {
            let waiter = scope.spawn(|| rig.wait_idle(spare_captures));
            gate.await_arrival();
            linger();
            assert!(!waiter.is_finished());
            gate.open();
        });
        assert!(rig.query(queue));
    }
    Ok(())
}

//! Several threads on one device.

use std::prelude::rust_2024::*;
use std::thread::{self, ScopedJoinHandle};

use outboard_core::driver::{Capabilities, MemoryKind};

use super::queues::ones_and_zeros;
use crate::rig::{Rig, noise};
use crate::verdict::{Outcome, ensure};

checks!("threads":
    another_thread_can_wait,
    threads_work_at_once,
    a_queue_can_change_threads,
    recording_again_frees_no_earlier_waiter,
    a_wait_for_the_device_is_one_for_every_queue,
);

fn join(thread: ScopedJoinHandle<'_, Outcome>) -> Outcome {
    thread.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic))
}

/// Runs `work` on `count` threads at once, each with its number and a rig of its own.
pub(super) fn on_threads(
    rig: &Rig,
    count: u64,
    work: &(dyn Fn(&Rig, u64) -> Outcome + Sync),
) -> Outcome {
    thread::scope(|scope| {
        let start = |number| {
            let rig = rig.fork(rig.driver);
            scope.spawn(move || work(&rig, number).and(rig.close()))
        };
        (0..count).map(start).collect::<Vec<_>>().into_iter().try_for_each(join)
    })
}

fn another_thread_can_wait(rig: &Rig) -> Outcome {
    need!(rig, CALLBACKS);
    let (queue, other) = (rig.queue()?, rig.fork(rig.driver));
    let (device, host) = ones_and_zeros(rig, queue)?;
    let (early, late) = (host.part(0, 128), host.part(128, 128));
    thread::scope(|scope| {
        let gate = rig.hold(queue)?;
        rig.copy(queue, early, device.part(0, 128))?;
        let waiter = scope.spawn(move || {
            other.wait(queue)?;
            other.expect(queue, early, &|_| 1, "a wait ended before the copy")
        });
        gate.await_arrival()?;
        rig.target.linger();
        // The waiter must not keep the queue's owner out.
        rig.copy(queue, late, device.part(128, 128))?;
        ensure(!rig.query(queue)? && !waiter.is_finished(), "a held queue reported completion")?;
        gate.open()?;
        join(waiter)
    })?;
    rig.wait(queue)?;
    rig.expect(queue, late, &|_| 1, "a copy that was queued during a wait is wrong")
}

fn threads_work_at_once(rig: &Rig) -> Outcome {
    on_threads(rig, if rig.is_large() { 4 } else { 2 }, &|rig, thread| {
        let queue = rig.queue()?;
        (0..25).try_for_each(|round| {
            rig.scoped(&mut || {
                let bytes = noise(thread * 100 + round);
                let span = rig.upload(queue, rig.size(1000 + 997 * round), &bytes)?;
                if rig.info().has(Capabilities::EVENTS) {
                    let event = rig.event(round % 2 == 0)?;
                    rig.record(queue, event)?;
                    rig.wait_event(event)?;
                }
                rig.expect(queue, span, &bytes, "a thread's bytes are wrong")
            })
        })
    })
}

fn a_queue_can_change_threads(rig: &Rig) -> Outcome {
    let (queue, len) = (rig.queue()?, rig.size(10_000));
    let (host, device) = (rig.pinned(len, &noise(1))?, rig.allocate(MemoryKind::Device, len)?);
    on_threads(rig, 1, &|rig, _| rig.copy(queue, device, host))?;
    on_threads(rig, 1, &|rig, _| {
        rig.expect(queue, device, &noise(1), "the other's upload is wrong")
    })
}

fn recording_again_frees_no_earlier_waiter(rig: &Rig) -> Outcome {
    need!(rig, EVENTS | CALLBACKS);
    let (held, follower, idle) = (rig.queue()?, rig.queue()?, rig.queue()?);
    let (event, other) = (rig.event(false)?, rig.fork(rig.driver));
    let (device, result) = ones_and_zeros(rig, idle)?;
    thread::scope(|scope| {
        let gate = rig.hold(held)?;
        rig.record(held, event)?;
        rig.follow(follower, event)?;
        rig.copy(follower, result, device)?;
        rig.flush(follower)?;
        let waiter = scope.spawn(move || other.wait_event(event));
        gate.await_arrival()?;
        // Nothing shows when the wait has begun, so give it ample time.
        rig.target.sleep(500);
        rig.record(idle, event)?;
        rig.wait(idle)?;
        ensure(rig.query_event(event)?, "the event still stands for its earlier point")?;
        rig.target.linger();
        ensure(!rig.query(follower)?, "the queue went on before the earlier point")?;
        ensure(!waiter.is_finished(), "the host went on before the earlier point")?;
        gate.open()?;
        join(waiter)
    })?;
    rig.wait(follower)?;
    rig.expect(follower, result, &|_| 1, "the follower's copy is wrong")
}

fn a_wait_for_the_device_is_one_for_every_queue(rig: &Rig) -> Outcome {
    need!(rig, CALLBACKS | FOREIGN_WORK);
    let (queues, driver) = ([rig.queue()?, rig.queue()?], rig.driver);
    for (queue, spare_captures) in queues.into_iter().flat_map(|it| [(it, false), (it, true)]) {
        thread::scope(|scope| {
            let gate = rig.hold(queue)?;
            let waiter = scope.spawn(move || Ok(driver.wait_idle(spare_captures)?));
            gate.await_arrival()?;
            rig.target.linger();
            ensure(!waiter.is_finished(), "a wait for the device passed a held queue")?;
            gate.open()?;
            join(waiter)
        })?;
        ensure(rig.query(queue)?, "a queue is busy after a wait for the device")?;
    }
    Ok(())
}

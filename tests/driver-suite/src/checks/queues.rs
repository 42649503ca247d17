//! Order, asynchrony and callbacks.

use core::sync::atomic::{AtomicU8, Ordering::SeqCst};

use outboard_core::driver::{Capabilities, ForeignQueue, MemoryKind, Queue};

use crate::arena::pointer;
use crate::gate::Gate;
use crate::rig::{Condition, Owned, Rig, Span, noise};
use crate::verdict::{Outcome, Verdict, ensure, optional};

checks!("queues":
    a_new_queue_is_idle,
    destroyed_queues_can_be_made_again,
    work_runs_in_order,
    a_download_waits_for_an_upload_from_the_same_bytes,
    polling_alone_completes_work,
    flushed_work_runs_while_the_caller_goes_on,
    a_held_queue_holds_no_other,
    ordered_queues_take_turns_with_the_default_one,
    each_queue_has_an_id_of_its_own,
    callbacks_run_once_and_in_order,
);

pub(super) fn hold_if_possible<'a>(rig: &Rig<'a>, queue: Queue) -> Outcome<Option<Gate<'a>>> {
    super::has(rig, Capabilities::CALLBACKS).then(|| rig.hold(queue)).transpose()
}

/// Device memory that holds ones, and pinned memory that holds zeros.
pub(super) fn ones_and_zeros(rig: &Rig, queue: Queue) -> Outcome<(Span, Span)> {
    Ok((rig.upload(queue, 256, &|_| 1)?, rig.pinned(256, &|_| 0)?))
}

fn ordered_queues_take_turns_with_the_default_one(rig: &Rig) -> Outcome {
    let default = optional(rig.driver.default_queue(), "the driver lacks `default_queue`")?;
    need!(rig, EVENTS | CALLBACKS);
    let ordered = rig.driver.create_ordered_queue()?;
    rig.own(Owned::Queue(ordered))?;
    let (plain, behind, beside) = (rig.queue()?, rig.event(false)?, rig.event(false)?);
    let take_turns = |(held, other)| {
        let gate = rig.hold(held)?;
        rig.record(other, behind)?;
        rig.record(plain, beside)?;
        rig.poll_event(beside)?;
        rig.target.linger();
        ensure(!rig.query_event(behind)?, "work overtook a queue that it is ordered with")?;
        gate.open()?;
        rig.wait_event(behind)
    };
    let outcome = [(default, ordered), (ordered, default)].into_iter().try_for_each(take_turns);
    // The rig does not own the default queue, and so would not wait for it.
    outcome.and(rig.wait(default))
}

fn each_queue_has_an_id_of_its_own(rig: &Rig) -> Outcome {
    let identify = |queue| {
        // SAFETY: the rig has made the queue, and destroys it only after the check.
        optional(unsafe { rig.driver.identify(queue) }, "the driver lacks `identify`")
    };
    let (one, other) = (rig.queue()?, rig.queue()?);
    let id = identify(one)?;
    ensure(id != ForeignQueue::Capturing, "a new queue is said to be capturing")?;
    ensure(id == identify(one)?, "a queue's id has changed")?;
    ensure(id == ForeignQueue::Unknown || id != identify(other)?, "two queues have the same id")
}

fn a_new_queue_is_idle(rig: &Rig) -> Outcome {
    let queue = rig.queue()?;
    ensure(rig.query(queue)?, "a new queue is busy")?;
    rig.flush(queue)?;
    rig.wait(queue)?;
    ensure(rig.query(queue)?, "a queue that had no work is busy")
}

fn destroyed_queues_can_be_made_again(rig: &Rig) -> Outcome {
    (0..100).try_for_each(|_| rig.release(Owned::Queue(rig.queue()?)))
}

/// Each round overwrites what the one before has read, and reads on the host what it has written.
fn work_runs_in_order(rig: &Rig) -> Outcome {
    let (queue, rounds) = (rig.queue()?, rig.rounds(100));
    let len = if rig.is_large() { 4096 } else { 128 };
    let (a, b) = (rig.allocate(MemoryKind::Device, len)?, rig.allocate(MemoryKind::Device, len)?);
    let (zeros, relay) = (rig.pinned(len, &|_| 0)?, rig.pinned((rounds + 1) * len, &noise(1))?);
    for round in 0..rounds {
        rig.copy(queue, a, relay.part(round * len, len))?;
        rig.copy(queue, b, a)?;
        rig.copy(queue, a, zeros)?;
        rig.copy(queue, relay.part((round + 1) * len, len), b)?;
        rig.copy(queue, b, a)?;
    }
    rig.wait(queue)?;
    rig.expect(queue, relay, &|at| noise(1)(at & (len - 1)), "work ran out of order")
}

/// The two copies share no device memory, so only the queue's order keeps two engines apart.
fn a_download_waits_for_an_upload_from_the_same_bytes(rig: &Rig) -> Outcome {
    let (queue, last) = (rig.queue()?, rig.size(64));
    for wanted in [64, 4096, 1 << 20] {
        let len = rig.size(wanted);
        rig.scoped(&mut || {
            let to = rig.allocate(MemoryKind::Device, len)?;
            let (from, stage) = (rig.upload(queue, last, &noise(2))?, rig.pinned(len, &noise(1))?);
            // The end, which the upload reads last.
            let end = stage.part(len - last, last);
            rig.copy(queue, to, stage)?;
            rig.copy(queue, end, from)?;
            rig.expect(queue, to, &noise(1), "a download overtook an upload")?;
            rig.expect(queue, end, &noise(2), "the download is wrong")
        })?;
    }
    Ok(())
}

fn polling_alone_completes_work(rig: &Rig) -> Outcome {
    let (queue, len) = (rig.queue()?, rig.size(1 << 20));
    let (device, host) = (rig.upload(queue, len, &noise(1))?, rig.pageable(len, &noise(2))?);
    rig.copy(queue, host, device)?;
    rig.poll_queue(queue)?;
    rig.expect(queue, host, &noise(1), "`query` reported work as complete that was not")
}

fn flushed_work_runs_while_the_caller_goes_on(rig: &Rig) -> Outcome {
    need!(rig, CALLBACKS);
    let queue = rig.queue()?;
    let (device, host) = ones_and_zeros(rig, queue)?;
    let gate = rig.hold(queue)?;
    rig.copy(queue, host, device)?;
    rig.flush(queue)?;
    gate.await_arrival()?;
    rig.target.linger();
    ensure(!rig.query(queue)?, "a held queue reported completion")?;
    rig.expect(queue, host, &|_| 0, "a copy overtook a callback")?;
    gate.open()?;
    rig.wait(queue)?;
    ensure(rig.query(queue)?, "a queue is busy after a wait")?;
    rig.expect(queue, host, &|_| 1, "the copy behind a callback is wrong")
}

fn a_held_queue_holds_no_other(rig: &Rig) -> Outcome {
    need!(rig, CALLBACKS);
    let (held, free) = (rig.queue()?, rig.queue()?);
    let (device, host) = ones_and_zeros(rig, free)?;
    let gate = rig.hold(held)?;
    rig.flush(held)?;
    gate.await_arrival()?;
    rig.copy(free, host, device)?;
    rig.wait(free)?;
    rig.expect(free, host, &|_| 1, "the other queue's copy is wrong")?;
    gate.open()
}

/// A counter goes back and forth between the device and the callbacks, each of which adds 1.
fn callbacks_run_once_and_in_order(rig: &Rig) -> Outcome {
    need!(rig, CALLBACKS);
    let (queue, len, rounds) = (rig.queue()?, rig.size(1), rig.rounds(100) as u8);
    let (device, host) = (rig.upload(queue, len, &|_| 0)?, rig.pinned(len, &|_| 0xFF)?);
    let in_turn = rig.arena.keep(AtomicU8::new(0))?;
    for round in 0..rounds {
        rig.copy(queue, host, device)?;
        rig.call(queue, move || {
            // SAFETY: the memory is the host's, and the queue uses it only before and after this.
            let counter = unsafe { &mut *pointer(host.address) };
            if *counter == round && in_turn.load(SeqCst) == round {
                in_turn.store(round + 1, SeqCst);
            }
            *counter = counter.wrapping_add(1);
        })?;
        rig.copy(queue, device, host)?;
        rig.copy(queue, host, device)?;
    }
    rig.wait(queue)?;
    ensure(in_turn.load(SeqCst) == rounds, "a callback ran out of turn, twice or never")?;
    rig.expect(queue, host.part(0, 1), &|_| rounds, "the last callback ran twice")
}

pub(super) fn failed_work_is_reported(rig: &Rig) -> Outcome {
    let fault = rig.target.fault.ok_or(Verdict::Skipped("the driver gave no fault"))?;
    let queue = rig.queue()?;
    let (device, host) = (rig.upload(queue, 256, &|_| 1)?, rig.pageable(256, &|_| 0)?);
    rig.condition.set(Condition::Broken);
    fault(rig.driver, queue);
    // A driver that already knows of the fault may refuse this.
    let _ = rig.copy(queue, host, device);
    // SAFETY: the rig keeps the queue alive.
    let error = unsafe { rig.driver.wait(queue) }.err();
    ensure(error.is_some(), "the fault was not reported")?;
    let has_text = error.is_some_and(|it| !it.call.is_empty() && !it.text.is_empty());
    ensure(has_text, "an error has no text")?;
    host.write(rig.driver, &|_| 2)?;
    rig.target.linger();
    rig.expect(queue, host, &|_| 2, "host memory was written after a failed wait")
}

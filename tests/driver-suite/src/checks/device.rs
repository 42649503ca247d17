//! A device's facts, its life and its peers.

use outboard_core::driver::{Capabilities, Limit, MemoryKind};

use crate::rig::{Condition, Rig, noise};
use crate::verdict::{Outcome, ensure, skip_unless};

checks!("device":
    facts_are_consistent,
    some_calls_work_while_it_is_closed,
    works_after_reopening,
    an_abort_stops_all_work,
    limits_can_be_set,
    native_handles_are_stable,
    closing_a_peer_leaves_this_one_open,
    copies_reach_a_peer,
);

fn facts_are_consistent(rig: &Rig) -> Outcome {
    let info = rig.info();
    for unit in [info.alignment, info.page_size, info.shared_page_size, info.lock_size] {
        ensure(unit.is_power_of_two(), "an alignment or a page size is not a power of two")?;
    }
    ensure(info.memory > 0 && info.max_pitch > 0, "the memory or the largest pitch is 0")?;
    let limits = info.max_block.iter().chain(&info.max_grid).chain([&info.compute_units]);
    ensure(limits.copied().all(|limit| limit > 0), "a limit of launches is 0")?;
    let most = info.max_block_threads.min(info.threads_per_unit);
    ensure((1..=most).contains(&info.warp_size), "a warp fits no block or compute unit")?;
    let has_fence_alone = info.has(Capabilities::FENCE) && !info.has(Capabilities::EVENTS);
    ensure(!has_fence_alone, "FENCE is announced without EVENTS")?;
    let free = rig.driver.free_memory().unwrap_or(0);
    ensure(free <= info.memory, "more memory is free than the device has")
}

fn some_calls_work_while_it_is_closed(rig: &Rig) -> Outcome {
    let version = rig.driver.nameplate().driver_version;
    for _ in 0..2 {
        rig.driver.attach_thread()?;
        ensure(!rig.driver.in_callback(), "it sees a callback where there is none")?;
        ensure(rig.driver.nameplate().driver_version == version, "the nameplate changed")?;
        rig.close()?;
    }
    Ok(())
}

fn works_after_reopening(rig: &Rig) -> Outcome {
    let facts = rig.info().clone();
    for round in 0..3 {
        rig.round_trip(round)?;
        if rig.info().has(Capabilities::EVENTS) {
            let event = rig.event(true)?;
            rig.record(rig.queue()?, event)?;
            rig.wait_event(event)?;
        }
        rig.close()?;
        rig.open()?;
        ensure(*rig.info() == facts, "its facts changed")?;
    }
    Ok(())
}

fn an_abort_stops_all_work(rig: &Rig) -> Outcome {
    need!(rig, ABORT);
    let (queues, len) = ([rig.queue()?, rig.queue()?], rig.size(1 << 20));
    let (device, host) = (rig.upload(queues[0], len, &noise(1))?, rig.pinned(2 * len, &|_| 0)?);
    for (queue, offset) in queues.into_iter().zip([0, len]) {
        (0..3).try_for_each(|_| rig.copy(queue, host.part(offset, len), device))?;
        rig.flush(queue)?;
    }
    rig.condition.set(Condition::Aborted);
    // SAFETY: the device is open.
    (0..2).for_each(|_| unsafe { rig.driver.abort() });
    host.write(rig.driver, &noise(2))?;
    // Other threads go on polling for a while. Any answer will do, but it must start nothing.
    let (passed, mut polls) = (rig.target.stopwatch(), 0);
    while passed() <= 30 || polls < 16 {
        queues.into_iter().for_each(|queue| _ = rig.query(queue));
        (rig.target.relax)();
        polls += 1;
    }
    host.holds(rig.driver, &noise(2), "host memory was written after the abort")?;
    rig.close()?;
    rig.open()?;
    rig.round_trip(3)
}

fn limits_can_be_set(rig: &Rig) -> Outcome {
    rig.driver.set_limit(Limit::Stack, 2048)?;
    Ok(rig.driver.set_limit(Limit::Heap, (rig.info().memory / 16).min(16 << 20))?)
}

fn native_handles_are_stable(rig: &Rig) -> Outcome {
    let before = rig.driver.native();
    let (a, b) = (rig.queue()?, rig.queue()?);
    // SAFETY: the rig keeps the queues alive.
    let native = |queue| unsafe { rig.driver.native_queue(queue) };
    ensure(native(a) == native(a), "a queue's native handle changed")?;
    ensure(a == b || native(a) != native(b), "two queues have one native handle")?;
    ensure(rig.driver.native() == before, "the device's native handles changed")
}

fn closing_a_peer_leaves_this_one_open(rig: &Rig) -> Outcome {
    let (peer, queue) = (rig.peer()?, rig.queue()?);
    let ours = rig.upload(queue, rig.size(5000), &noise(1))?;
    peer.open()?;
    peer.round_trip(2)?;
    peer.close()?;
    rig.expect(queue, ours, &noise(1), "closing the peer changed our memory")
}

fn copies_reach_a_peer(rig: &Rig) -> Outcome {
    let peer = rig.peer()?;
    peer.open()?;
    // SAFETY: the peer is an open device of the same driver.
    let reach = || unsafe { rig.driver.reach_peer(peer.driver.native()) };
    skip_unless(reach()?, "the device does not reach its peer")?;
    ensure(reach()?, "asking again gave another answer")?;
    let (queue, their_queue, len) = (rig.queue()?, peer.queue()?, rig.size(70_001));
    let ours = rig.upload(queue, len, &noise(1))?;
    let theirs = peer.upload(their_queue, len, &noise(2))?;
    let pulled = rig.allocate(MemoryKind::Device, len)?;
    let copied = rig.copy(queue, pulled, theirs).and_then(|()| rig.copy(queue, theirs, ours));
    // Even after a failure, our queue must be done with the peer's memory before that is freed.
    copied.and(rig.wait(queue))?;
    rig.expect(queue, pulled, &noise(2), "a copy from the peer is wrong")?;
    peer.expect(their_queue, theirs, &noise(1), "a copy to the peer is wrong")?;
    peer.close()
}

//! Order, asynchrony, callbacks and threads.

use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Instant;

use outboard_core::driver::{Capabilities, MemoryKind};

use crate::gate::{PATIENCE, linger};
use crate::rig::{Outcome, Rig, Skip, assert_bytes, noise};

checks!("queues":
    a_new_queue_is_idle,
    work_runs_in_order,
    a_download_waits_for_an_upload_from_the_same_bytes,
    polling_alone_completes_work,
    flushed_work_runs_while_the_caller_goes_on,
    a_held_queue_holds_no_other,
    ordered_queues_take_turns_with_the_default_one,
    callbacks_run_once_and_in_order,
    another_thread_can_wait,
    threads_work_at_once,
    a_queue_can_change_threads,
);

pub(super) fn poll(mut done: impl FnMut() -> bool) {
    let start = Instant::now();
    while !done() {
        assert!(start.elapsed() < PATIENCE, "the work never completed");
        thread::yield_now();
    }
}

fn ordered_queues_take_turns_with_the_default_one(rig: &Rig) -> Outcome {
    let default = rig.driver.default_queue().map_err(|error| Skip(error.to_string()))?;
    let (ordered, plain) = (rig.ordered_queue(), rig.queue());
    let [behind, beside] = [(); 2].map(|()| rig.event(false));
    for (held, other) in [(default, ordered), (ordered, default)] {
        let gate = rig.hold(held);
        rig.record(other, behind);
        rig.record(plain, beside);
        poll(|| rig.query_event(beside));
        linger();
        assert!(!rig.query_event(behind), "work overtook a queue that it is ordered with");
        gate.open();
        rig.wait_event(behind);
    }
    Ok(())
}

fn a_new_queue_is_idle(rig: &Rig) -> Outcome {
    let queue = rig.queue();
    assert!(rig.query(queue));
    rig.flush(queue);
    rig.wait(queue);
    assert!(rig.query(queue));
    Ok(())
}

/// Each round overwrites what the one before has read, and reads on the host what it has written.
fn work_runs_in_order(rig: &Rig) -> Outcome {
    const ROUNDS: u64 = 100;
    let (queue, len) = (rig.queue(), 4096);
    let [a, b] = [(); 2].map(|()| rig.allocate(MemoryKind::Device, len));
    let (bytes, zeros) = (noise(1, len), rig.pinned(&[0; 4096]));
    let relay = rig.pinned(&noise(2, (ROUNDS + 1) * len));
    relay.part(0, len).write(&bytes);
    for round in 0..ROUNDS {
        rig.copy(queue, a, relay.part(round * len, len));
        rig.copy(queue, b, a);
        rig.copy(queue, a, zeros);
        rig.copy(queue, relay.part((round + 1) * len, len), b);
        rig.copy(queue, b, a);
    }
    rig.wait(queue);
    assert_bytes(&relay.read(), &bytes.repeat(ROUNDS as usize + 1), "the relay");
    Ok(())
}

/// The two copies share no device memory, so only the queue's order keeps two engines apart.
fn a_download_waits_for_an_upload_from_the_same_bytes(rig: &Rig) -> Outcome {
    let queue = rig.queue();
    for len in [64, 4096, 1 << 20] {
        let (sent, fetched) = (noise(1, len), noise(2, len));
        let (to, from) = (rig.allocate(MemoryKind::Device, len), rig.upload(queue, &fetched));
        let stage = rig.pinned(&sent);
        rig.copy(queue, to, stage);
        // The end, which the upload reads last.
        rig.copy(queue, stage.part(len - 64, 64), from.part(0, 64));
        assert_bytes(&rig.download(queue, to), &sent, ("the upload", len));
        assert_bytes(&stage.part(len - 64, 64).read(), &fetched[..64], ("the download", len));
    }
    Ok(())
}

fn polling_alone_completes_work(rig: &Rig) -> Outcome {
    let (queue, bytes) = (rig.queue(), noise(1, 1 << 20));
    let (device, host) = (rig.upload(queue, &bytes), rig.pageable(&noise(2, 1 << 20)));
    rig.copy(queue, host, device);
    poll(|| rig.query(queue));
    assert_bytes(&host.read(), &bytes, "the download");
    Ok(())
}

fn flushed_work_runs_while_the_caller_goes_on(rig: &Rig) -> Outcome {
    rig.need(Capabilities::CALLBACKS)?;
    let queue = rig.queue();
    let (device, host) = (rig.upload(queue, &[1; 256]), rig.pinned(&[0; 256]));
    let gate = rig.hold(queue);
    rig.copy(queue, host, device);
    rig.flush(queue);
    gate.await_arrival();
    linger();
    assert!(!rig.query(queue), "a held queue reported completion");
    assert_bytes(&host.read(), &[0; 256], "behind the callback");
    gate.open();
    rig.wait(queue);
    assert!(rig.query(queue));
    assert_bytes(&host.read(), &[1; 256], "after the wait");
    Ok(())
}

fn a_held_queue_holds_no_other(rig: &Rig) -> Outcome {
    rig.need(Capabilities::CALLBACKS)?;
    let (held, free) = (rig.queue(), rig.queue());
    let (device, host) = (rig.upload(free, &[1; 256]), rig.pinned(&[0; 256]));
    let gate = rig.hold(held);
    rig.flush(held);
    gate.await_arrival();
    rig.copy(free, host, device);
    rig.wait(free);
    assert_bytes(&host.read(), &[1; 256], "the other queue's copy");
    gate.open();
    Ok(())
}

fn callbacks_run_once_and_in_order(rig: &Rig) -> Outcome {
    rig.need(Capabilities::CALLBACKS)?;
    let queue = rig.queue();
    let (device, host) = (rig.upload(queue, &[0]), rig.pinned(&[0xFF]));
    let seen = Arc::new(Mutex::new(Vec::new()));
    for _ in 0..100 {
        let seen = Arc::clone(&seen);
        rig.copy(queue, host, device);
        rig.call(queue, move || {
            let value = host.read()[0];
            seen.lock().unwrap().push(value);
            host.write(&[value.wrapping_add(1)]);
        });
        rig.copy(queue, device, host);
        rig.copy(queue, host, device);
    }
    rig.wait(queue);
    assert_eq!(*seen.lock().unwrap(), Vec::from_iter(0..100));
    Ok(())
}

fn another_thread_can_wait(rig: &Rig) -> Outcome {
    rig.need(Capabilities::CALLBACKS)?;
    let queue = rig.queue();
    let (device, host) = (rig.upload(queue, &[1; 256]), rig.pinned(&[0; 256]));
    let (early, late) = (host.part(0, 128), host.part(128, 128));
    thread::scope(|scope| {
        let gate = rig.hold(queue);
        rig.copy(queue, early, device.part(0, 128));
        let waiter = scope.spawn(|| {
            rig.wait(queue);
            early.read()
        });
        gate.await_arrival();
        linger();
        // The waiter must not keep the queue's owner out.
        rig.copy(queue, late, device.part(128, 128));
        assert!(!rig.query(queue) && !waiter.is_finished());
        gate.open();
        assert_bytes(&waiter.join().unwrap(), &[1; 128], "when the wait ended");
    });
    rig.wait(queue);
    assert_bytes(&late.read(), &[1; 128], "queued during the wait");
    Ok(())
}

fn threads_work_at_once(rig: &Rig) -> Outcome {
    let work = |thread: u64| {
        let queue = rig.queue();
        for round in 0..25 {
            let bytes = noise(thread * 100 + round, 1000 + 997 * round);
            let span = rig.upload(queue, &bytes);
            if rig.info().has(Capabilities::EVENTS) {
                let event = rig.event(round % 2 == 0);
                rig.record(queue, event);
                rig.wait_event(event);
            }
            assert_bytes(&rig.download(queue, span), &bytes, (thread, round));
            rig.free(MemoryKind::Device, span);
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    Ok(())
}

fn a_queue_can_change_threads(rig: &Rig) -> Outcome {
    let (queue, bytes) = (rig.queue(), noise(1, 10_000));
    let (host, device) = (rig.pinned(&bytes), rig.allocate(MemoryKind::Device, 10_000));
    thread::scope(|scope| drop(scope.spawn(|| rig.copy(queue, device, host))));
    let got = thread::scope(|scope| scope.spawn(|| rig.download(queue, device)).join().unwrap());
    assert_bytes(&got, &bytes, "the other thread's upload");
    Ok(())
}

pub(super) fn failed_work_is_reported(rig: &Rig) -> Outcome {
    let fault = rig.suite.fault.ok_or_else(|| Skip("the driver gave no fault".to_owned()))?;
    let queue = rig.queue();
    let (device, host) = (rig.upload(queue, &[1; 256]), rig.pageable(&[0; 256]));
    rig.expect_breakage();
    fault(rig.driver, queue);
    // A driver that already knows of the fault may refuse this.
    let _ = rig.try_copy(queue, host, device);
    // SAFETY: the rig keeps the queue alive.
    let error = unsafe { rig.driver.wait(queue) }.expect_err("the fault was not reported");
    assert!(!error.call.is_empty() && !error.text.is_empty());
    host.write(&[2; 256]);
    linger();
    assert_bytes(&host.read(), &[2; 256], "host memory after the failed wait");
    Ok(())
}

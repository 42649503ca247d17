//! Waits with a timeout, and waits beside other threads.

use crate::events::PATIENCE;
use crate::rig::{ONE, Rig, alone, kind, pattern};
use outboard::{Device, ErrorKind, Program, Result};
use outboard_faults::Simulated;
use std::time::{Duration, Instant};

on_each_device! {
    a_timeout_leaves_the_work_running_and_the_queue_usable,
    a_thread_that_waits_holds_up_no_other,
    threads_that_wait_side_by_side_each_see_their_own_work,
}

fn a_timeout_leaves_the_work_running_and_the_queue_usable(rig: &Rig) -> Result<()> {
    let (queue, brief) = (&rig.queue, Duration::from_millis(10));
    let (mut result, gate) = (queue.alloc_pinned::<u8>(2)?, rig.hold(queue)?);
    queue.fill(&mut result, 1)?;
    let (event, start) = (queue.record()?, Instant::now());
    let waits =
        [queue.wait_timeout(brief), event.wait_timeout(brief), queue.wait_timeout(Duration::ZERO)];
    assert!(waits.map(kind) == [ErrorKind::TimedOut; 3] && start.elapsed() >= 2 * brief);
    queue.fill(result.slice_mut(1..)?, 2)?;
    let _opening = gate.open_soon();
    queue.wait_timeout(Duration::MAX)?;
    event.wait_timeout(Duration::ZERO)?;
    assert_eq!(result.as_slice()?, [1, 2]);
    Ok(())
}

#[test]
fn a_wait_with_a_timeout_reports_a_failure_of_a_registered_driver() -> Result<()> {
    let (_alone, driver) = (alone(), Box::new(Simulated::new(Simulated::EVERYTHING)));
    let queue = Device::register("Simulated", driver)?.queue()?;
    let fail = unsafe { Program::load(queue.device(), b"any") }?.kernel("fail")?;
    queue.fill(&mut queue.alloc::<u8>(1)?, 1)?;
    queue.wait_timeout(PATIENCE)?;
    unsafe { queue.launch(&fail, ONE, ()) }?;
    for waited in [queue.wait_timeout(PATIENCE), queue.wait()] {
        assert_eq!(waited.unwrap_err().driver_error(), Some(Simulated::KERNEL_FAILURE));
    }
    Ok(())
}

fn a_thread_that_waits_holds_up_no_other(rig: &Rig) -> Result<()> {
    let (queue, data) = (&rig.queue, pattern(500_000));
    let (large, mut small) = (queue.upload(&data)?, queue.alloc::<u32>(1)?);
    let waits: [&(dyn Fn() -> Result<bool> + Sync); 6] = [
        &|| queue.wait().map(|()| true),
        &|| queue.wait_timeout(PATIENCE).map(|()| true),
        &|| Ok(queue.download(large.slice(..9)?)? == data[..9]),
        &|| Ok(queue.download(&large)? == data),
        &|| Ok(queue.download(&queue.upload(&data)?)? == data),
        &|| queue.map(&data[..9], |view| Ok(queue.download(view)? == data[..9])),
    ];
    for (number, wait) in (0..).zip(waits) {
        // Once before, since on a GPU a first allocation may wait for running kernels.
        queue.fill(&mut small, 0)?;
        assert!(wait()?);
        let (gate, held) = (rig.hold(queue)?, queue.record()?);
        std::thread::scope(|threads| {
            let waiter = threads.spawn(wait);
            std::thread::sleep(Duration::from_millis(30));
            queue.fill(&mut small, number)?;
            // Had this thread been held up, the gate would have given way by itself.
            assert!(!held.is_done()? && !waiter.is_finished(), "wait {number}");
            drop(gate);
            waiter.join().unwrap().map(|is_right| assert!(is_right, "wait {number}"))
        })?;
        assert_eq!(queue.download(&small)?, [number]);
    }
    Ok(())
}

fn threads_that_wait_side_by_side_each_see_their_own_work(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    let work = |thread: u32| {
        let mut pinned = queue.alloc_pinned::<u32>(3)?;
        for value in thread * 1000..thread * 1000 + 200 {
            let mut buffer = queue.alloc(if value % 10 == 0 { 50_000 } else { 3 })?;
            queue.fill(buffer.slice_mut(1..)?, value)?;
            queue.copy(&mut pinned, buffer.slice(..3)?)?;
            if value % 2 == 0 {
                assert_eq!(queue.download(&buffer)?[..3], [0, value, value]);
            }
            drop(buffer);
            assert_eq!(pinned.as_slice()?, [0, value, value]);
        }
        Ok(())
    };
    std::thread::scope(|threads| {
        let all = [1, 2, 3, 4].map(|thread| threads.spawn(move || work(thread)));
        all.into_iter().try_for_each(|thread| thread.join().unwrap())
    })
}

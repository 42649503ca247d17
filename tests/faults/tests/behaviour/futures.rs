//! `async` waits. The test plays the executor of tasks, and the device's interrupt.

use crate::timeouts::{ABORTS, reset_and_use, with_clock};
use crate::{allocate, launch};
use outboard_core::driver::Direction::ToHost;
use outboard_core::{Error, Result};
use outboard_faults::{HostBuffer, Rig, Simulated};
use std::pin::{Pin, pin};
use std::sync::Arc;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};
use std::task::{Context, Poll, Wake, Waker};

#[derive(Default)]
struct Task {
    wakes: AtomicU32,
}

impl Wake for Task {
    fn wake(self: Arc<Self>) {
        self.wakes.fetch_add(1, Relaxed);
    }
}

fn poll(task: &Arc<Task>, future: Pin<&mut impl Future<Output = Result<()>>>) -> Poll<Result<()>> {
    future.poll(&mut Context::from_waker(&Waker::from(Arc::clone(task))))
}

/// Wakes the sleepers, and returns the time that each asked to be woken within.
fn interrupt(rig: &Rig<'_>) -> Vec<Option<u32>> {
    let sleepers = std::mem::take(&mut *rig.sleepers.lock().unwrap());
    sleepers.into_iter().map(|(waker, within)| (waker.wake(), within).1).collect()
}

#[test]
fn tasks_sleep_until_the_interrupt_and_then_see_their_data() {
    let device = Simulated::new(Simulated::EVERYTHING).with_cache(32);
    let (rig, host) = (Rig::new(&device), HostBuffer::new(64, 1));
    let (executor, at) = (rig.executor(), allocate(&rig, 64));
    let mut lease = executor.lease().unwrap();
    (0..4).for_each(|byte| unsafe { executor.queue_fill(&mut lease, at, &[byte], 64) }.unwrap());
    let mark = executor.mark(&mut lease, false).unwrap();
    unsafe { executor.queue_copy(&mut lease, ToHost, host.at(0), at, 64) }.unwrap();
    let tasks: [Arc<Task>; 2] = Default::default();
    let wakes = || tasks.each_ref().map(|task| task.wakes.load(Relaxed));
    {
        let mut for_queue = pin!(executor.wait_async(&mut lease));
        let mut for_mark = pin!(executor.wait_mark_async(&mark));
        let mut both = || [poll(&tasks[0], for_queue.as_mut()), poll(&tasks[1], for_mark.as_mut())];
        assert_eq!((both(), wakes()), ([Poll::Pending; 2], [0, 0]));
        device.run_all();
        assert_eq!((interrupt(&rig), wakes()), (vec![None; 2], [1, 1]));
        assert_eq!(both(), [Poll::Ready(Ok(())); 2]);
    }
    assert_eq!(host[..64], [3; 64]);
    executor.release_mark(mark);
    assert_eq!((executor.release(lease), rig.faults.count("wait")), (Ok(()), 0));
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn the_waker_is_registered_before_the_device_is_asked() {
    crate::on_device(|rig, _| {
        let mut lease = rig.executor().lease().unwrap();
        let polled = poll(&Arc::default(), pin!(rig.executor().wait_async(&mut lease)));
        // The queue was idle, so only a waker that was registered first is there at all.
        assert_eq!((polled, interrupt(rig).len()), (Poll::Ready(Ok(())), 1));
        rig.executor().release(lease).unwrap();
    });
}

#[test]
fn a_cancelled_wait_loses_nothing_and_a_failure_leaves_the_queue_idle() {
    crate::on_device(|rig, device| {
        let (executor, at, task) = (rig.executor(), allocate(rig, 8), Arc::default());
        let mut lease = executor.lease().unwrap();
        unsafe { executor.queue_fill(&mut lease, at, &[1], 8) }.unwrap();
        unsafe { executor.launch(&mut lease, &launch(rig, c"fail", &[])) }.unwrap();
        unsafe { executor.queue_fill(&mut lease, at, &[2], 8) }.unwrap();
        assert_eq!(poll(&task, pin!(executor.wait_async(&mut lease))), Poll::Pending);
        let failed = Poll::Ready(Err(Error::Driver(Simulated::KERNEL_FAILURE)));
        assert_eq!(poll(&task, pin!(executor.wait_async(&mut lease))), failed);
        assert_eq!((device.peek(at, 8), executor.release(lease)), (vec![2; 8], Ok(())));
    });
}

#[test]
fn a_task_that_no_interrupt_wakes_asks_for_a_timer_and_times_out() {
    let device = Simulated::new(ABORTS);
    let rig = with_clock(&device, Some(50));
    let (executor, task) = (rig.executor(), Arc::default());
    let mut lease = executor.lease().unwrap();
    drop(executor.mark(&mut lease, false));
    device.hang();
    let mut wait = pin!(executor.wait_async(&mut lease));
    for (left, sleep) in [(51, 30), (21, 20), (1, 1)] {
        assert_eq!(
            (poll(&task, wait.as_mut()), interrupt(&rig)),
            (Poll::Pending, vec![Some(left)])
        );
        rig.clock.as_ref().unwrap().fetch_add(sleep, Relaxed);
    }
    assert_eq!((poll(&task, wait), device.pending()), (Poll::Ready(Err(Error::TimedOut)), 0));
    reset_and_use(&rig, &device);
}

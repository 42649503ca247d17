//! The event pool, and the loss of a device.

use std::ffi::c_void;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::thread;
use std::time::{Duration, Instant};

use outboard_core::driver::{Failure, MemoryKind};
use outboard_level_zero::discover;
use outboard_level_zero_sys::*;

use crate::control::{self, calls};
use crate::gpu::{DISCRETE, Gpu, INTEGRATED};

checks!(
    events_come_in_batches,
    a_queue_that_is_never_waited_for_recycles_events,
    a_wait_frees_no_event_of_later_work,
    a_batch_may_fail_in_part_or_whole,
    a_queue_follows_another_devices_event,
    callbacks_work_where_appends_block.on("blocking"),
    an_event_without_a_time_is_refused,
    times_are_right_beyond_the_counters_period.on("short-clock"),
    a_lost_device_says_so_and_opens_again,
    a_failed_wait_outlasts_a_running_callback,
    a_wait_that_keeps_failing_loses_the_device,
    a_loader_that_has_shut_down_loses_the_device,
);

static CALLED: AtomicU32 = AtomicU32::new(0);

fn record_new(gpu: &Gpu, timed: bool) -> Result<(), Failure> {
    // SAFETY: the queue and the event are live.
    unsafe { gpu.record(gpu.queue, gpu.event(timed).unwrap()) }.map_err(|error| error.failure)
}

fn events_come_in_batches() {
    let gpu = Gpu::open(DISCRETE);
    for (count, timed, batches) in [(64, false, 1), (1, false, 1), (63, false, 0), (1, true, 1)] {
        (0..count).for_each(|_| record_new(&gpu, timed).unwrap());
        assert_eq!(calls("zeEventPoolCreate").len(), batches);
    }
}

fn a_queue_that_is_never_waited_for_recycles_events() {
    let gpu = Gpu::open(DISCRETE);
    let event = gpu.event(false).unwrap();
    for _ in 0..1000 {
        gpu.count(gpu.queue, &CALLED).unwrap();
        // SAFETY: the queue and the event are live.
        unsafe { gpu.record(gpu.queue, event).and(gpu.wait_event(event)) }.unwrap();
    }
    assert_eq!((CALLED.load(SeqCst), calls("zeEventPoolCreate").len()), (1000, 1));
}

fn pause() {
    thread::sleep(Duration::from_millis(15));
}

/// Queues a callback that counts, and then returns only once `CALLED` is twice `turn`.
fn hold(gpu: &Gpu, turn: usize) {
    extern "C" fn stay(turn: *mut c_void) {
        CALLED.fetch_add(1, SeqCst);
        while (CALLED.load(SeqCst) as usize) < 2 * turn.addr() {
            thread::sleep(Duration::from_millis(1));
        }
    }
    // SAFETY: the queue is live, and the argument is only a number.
    unsafe { gpu.call_host(gpu.queue, stay, turn as _) }.unwrap();
}

fn await_calls(count: u32) {
    while CALLED.load(SeqCst) < count {
        pause();
    }
}

fn times_are_right_beyond_the_counters_period() {
    const PERIOD: Duration = Duration::from_nanos((1_000_000_000 << 25) / 12_000_000);
    let gpu = Gpu::open(INTEGRATED);
    let [first, second, last] = [(); 3].map(|()| gpu.event(true).unwrap());
    let began = Instant::now();
    // SAFETY: the queue and the events are live.
    let record = |event| unsafe { gpu.record(gpu.queue, event) }.unwrap();
    // All are recorded at once and waited for at once, so those times tell nothing.
    record(first);
    record(second);
    hold(&gpu, 1);
    record(last);
    await_calls(1);
    let before_hold = began.elapsed();
    thread::sleep(PERIOD);
    CALLED.store(2, SeqCst);
    gpu.finish().unwrap();
    // SAFETY: the events are live, timed and complete.
    let until = |event| Duration::from_nanos(unsafe { gpu.elapsed(first, event) }.unwrap());
    assert!(until(second) <= before_hold, "{:?}", until(second));
    assert!((PERIOD..began.elapsed()).contains(&until(last)), "{:?}", until(last));
}

fn a_wait_frees_no_event_of_later_work() {
    let gpu = Gpu::open(DISCRETE);
    let (driver, queue, other) = (&*gpu, gpu.queue, gpu.new_queue().unwrap());
    hold(&gpu, 1);
    thread::scope(|scope| {
        // SAFETY: the queue is live.
        scope.spawn(|| unsafe { driver.wait(queue) }.unwrap());
        await_calls(1);
        pause();
        hold(&gpu, 2);
        // Only the queue now holds the first recording.
        let event = gpu.event(false).unwrap();
        // SAFETY: the queue and the event are live.
        unsafe { gpu.record(queue, event).and(gpu.record(queue, event)) }.unwrap();
        CALLED.store(2, SeqCst);
        await_calls(3);
        pause();
        // This resets every free event, and the test driver aborts if the held queue names one.
        for _ in 0..64 {
            // SAFETY: the queue and the event are live.
            unsafe { gpu.record(other, gpu.event(false).unwrap()) }.unwrap();
        }
        CALLED.store(4, SeqCst);
    });
    gpu.finish().unwrap();
}

fn a_failed_wait_outlasts_a_running_callback() {
    let gpu = Gpu::open(DISCRETE);
    hold(&gpu, 1);
    await_calls(1);
    control::fail(c"zeCommandListHostSynchronize", 0, 1, ZE_RESULT_ERROR_DEVICE_LOST);
    thread::spawn(|| {
        (0..10).for_each(|_| pause());
        CALLED.store(2, SeqCst);
    });
    assert_eq!(gpu.finish().unwrap_err().failure, Failure::DeviceLost);
    assert_eq!(CALLED.load(SeqCst), 2);
}

fn a_batch_may_fail_in_part_or_whole() {
    let gpu = Gpu::open(DISCRETE);
    let before = control::live_objects();
    for call in [c"zeEventPoolCreate", c"zeEventCreate"] {
        control::fail(call, 0, 1, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
        assert_eq!(record_new(&gpu, false), Err(Failure::OutOfMemory));
        assert_eq!(control::live_objects(), before);
    }
    control::fail(c"zeEventCreate", 3, u64::MAX, ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY);
    let recorded = [(); 4].map(|()| record_new(&gpu, false));
    assert_eq!(recorded, [Ok(()), Ok(()), Ok(()), Err(Failure::OutOfMemory)]);
    control::recover();
    record_new(&gpu, false).unwrap();
}

fn a_queue_follows_another_devices_event() {
    let found = discover().unwrap();
    let [leader, follower] = [0, 1].map(|index| Gpu::try_open(&*found[index].driver).unwrap());
    let event = leader.event(false).unwrap();
    (0..100).for_each(|_| leader.count(leader.queue, &CALLED).unwrap());
    // SAFETY: the queues and the event are live.
    unsafe { leader.record(leader.queue, event).and(follower.follow(follower.queue, event)) }
        .unwrap();
    follower.finish().unwrap();
    assert_eq!(CALLED.load(SeqCst), 100);
}

fn callbacks_work_where_appends_block() {
    let gpu = Gpu::open(DISCRETE);
    gpu.count(gpu.queue, &CALLED).unwrap();
    assert_eq!(CALLED.load(SeqCst), 1);
}

fn an_event_without_a_time_is_refused() {
    let gpu = Gpu::open(DISCRETE);
    let [timed, untimed, unrecorded] = [true, false, true].map(|timed| gpu.event(timed).unwrap());
    // SAFETY: the queue and the events are live.
    unsafe {
        gpu.record(gpu.queue, timed).and(gpu.record(gpu.queue, untimed)).and(gpu.finish()).unwrap();
        assert_eq!(gpu.elapsed(timed, timed), Ok(0));
        assert!(gpu.elapsed(timed, untimed).is_err() && gpu.elapsed(unrecorded, timed).is_err());
    }
}

fn a_lost_device_says_so_and_opens_again() {
    let found = discover().unwrap();
    let [gpu, other] = [DISCRETE, INTEGRATED].map(|it| Gpu::try_open(&*found[it].driver).unwrap());
    let (event, kept) = (gpu.event(false).unwrap(), other.upload(&[7]).unwrap());
    control::hang_next_command();
    // The device may be lost before the rest is queued.
    // SAFETY: the queue and the event are live.
    let _ = gpu.count(gpu.queue, &CALLED).and(unsafe { gpu.record(gpu.queue, event) });
    let lost = Some(Failure::DeviceLost);
    assert_eq!(gpu.finish().err().map(|it| it.failure), lost);
    // SAFETY: as above.
    let later = unsafe {
        [
            gpu.query(gpu.queue).err(),
            gpu.query_event(event).err(),
            gpu.memory(MemoryKind::Host, 1).err(),
        ]
    };
    assert_eq!(later.map(|it| it.map(|error| error.failure)), [lost; 3]);
    drop(gpu);
    assert_eq!(CALLED.load(SeqCst), 0, "a callback ran behind work that failed");

    let driver = &*found[DISCRETE].driver;
    assert_eq!(driver.open().err().map(|it| it.failure), lost);
    control::recover();
    let gpu = Gpu::try_open(driver).unwrap();
    assert_ne!(gpu.native().context, other.native().context, "the invalid context is used again");
    // SAFETY: the other device is open.
    assert_eq!(unsafe { gpu.reach_peer(other.native()) }, Ok(false));
    assert_eq!(gpu.download(gpu.upload(&[8]).unwrap(), 1).unwrap(), [8]);
    assert_eq!(other.download(kept, 1).unwrap(), [7]);
}

fn a_wait_that_keeps_failing_loses_the_device() {
    let gpu = Gpu::open(DISCRETE);
    control::fail(c"zeCommandListHostSynchronize", 0, 3, ZE_RESULT_ERROR_UNKNOWN);
    gpu.count(gpu.queue, &CALLED).unwrap();
    assert_eq!(gpu.finish().unwrap_err().failure, Failure::Other);
    assert_eq!(CALLED.load(SeqCst), 1, "the failed wait did not drain the queue");
    gpu.finish().unwrap();

    control::fail(c"zeCommandListHostSynchronize", 0, u64::MAX, ZE_RESULT_ERROR_UNKNOWN);
    assert_eq!(gpu.finish().unwrap_err().failure, Failure::DeviceLost);
}

fn a_loader_that_has_shut_down_loses_the_device() {
    let gpu = Gpu::open(DISCRETE);
    control::fail(c"others", 0, u64::MAX, ZE_RESULT_ERROR_UNINITIALIZED);
    assert_eq!(gpu.finish().unwrap_err().failure, Failure::DeviceLost);
    assert_eq!(calls("zeCommandListHostSynchronize").len(), 1);
}

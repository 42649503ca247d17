//! Fails each Level Zero call of a workload in turn. The workload must give right results or the
//! injected error, break no rule, and leave nothing behind.

use std::ffi::CStr;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};

use outboard_core::driver::MemoryKind::{Host, Shared};
use outboard_core::driver::{Advice, Direction, Driver, DriverResult, Failure};
use outboard_level_zero_sys::*;

use crate::Ending::Leak;
use crate::control;
use crate::gpu::{DISCRETE, Gpu, INTEGRATED, device, single};
use crate::support::images;

checks!(
    any_call_for_memory_may_fail,
    any_call_for_events_may_fail,
    any_call_for_kernels_may_fail,
    // This also shows that the leak checker can see a leak.
    a_failed_release_stops_no_other.ends(Leak),
);

type Workload = fn(&Gpu) -> DriverResult<()>;

pub const FAILURES: [(ze_result_t, Failure); 3] = [
    (ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY, Failure::OutOfMemory),
    (ZE_RESULT_ERROR_UNKNOWN, Failure::Other),
    (ZE_RESULT_ERROR_DEVICE_LOST, Failure::DeviceLost),
];

/// Calls whose failure costs a log, the rest of a batch or a second attempt, and is not an error.
const OPTIONAL: [&str; 3] = ["zeModuleBuildLog", "zeEventCreate", "zeEventHostSignal"];

/// Returns the number of calls that it failed.
fn sweep(
    index: usize,
    calls: &CStr,
    (result, failure): (ze_result_t, Failure),
    workload: Workload,
) -> u64 {
    let attempt = |driver: &dyn Driver| {
        let gpu = Gpu::try_open(driver)?;
        workload(&gpu).and(gpu.shut())
    };
    for skip in 0.. {
        let driver = device(index);
        control::calls("");
        control::fail(calls, skip, 1, result);
        let outcome = attempt(&*driver);
        control::recover();
        let trace = control::calls("");
        let failed = trace.iter().position(|call| call.ends_with("FAILED"));
        assert_eq!(control::live_objects(), 0, "after {trace:?}");
        let Some(position) = failed else { return outcome.map(|()| skip).unwrap() };
        match outcome {
            Err(error) => {
                assert_eq!((error.failure, error.code), (failure, result as i32), "{error}")
            }
            Ok(()) => {
                let call = &trace[position];
                assert!(OPTIONAL.iter().any(|it| call.starts_with(it)), "{call} went unreported");
            }
        }
        if skip % 16 == 0 {
            attempt(&*driver).expect("the device does not work afterwards");
        }
    }
    unreachable!()
}

fn memory(gpu: &Gpu) -> DriverResult<()> {
    let (host, shared) = (gpu.memory(Host, 16)?, gpu.memory(Shared, 16)?);
    let device = gpu.upload(&[1, 2])?;
    // SAFETY: the ranges lie in the allocations.
    unsafe {
        gpu.advise(shared, 16, Advice::PreferHost)?;
        gpu.prefetch(gpu.queue, Direction::ToDevice, shared, 16)?;
        gpu.fill(gpu.queue, device, &[1, 2, 3, 4], 8)?;
        gpu.copy(gpu.queue, Direction::ToHost, host, device, 16)?;
        gpu.copy(gpu.queue, Direction::ToDevice, shared, host, 16)?;
    }
    assert_eq!(gpu.download(shared, 2)?, [0x0403_0201_0403_0201, 2]);
    Ok(())
}

fn events(gpu: &Gpu) -> DriverResult<()> {
    static CALLED: AtomicU32 = AtomicU32::new(0);
    let (other, start, end) = (gpu.new_queue()?, gpu.event(true)?, gpu.event(true)?);
    for _ in 0..2 {
        let before = CALLED.load(SeqCst);
        // SAFETY: the queues and the events are live.
        unsafe {
            gpu.record(gpu.queue, start)?;
            gpu.count(gpu.queue, &CALLED)?;
            gpu.record(gpu.queue, end)?;
            gpu.follow(other, end)?;
            gpu.wait(other)?;
            assert!(CALLED.load(SeqCst) == before + 1 && gpu.query_event(end)?);
            assert!(gpu.elapsed(start, end)? < 60_000_000_000 && gpu.query(gpu.queue)?);
        }
    }
    Ok(())
}

fn kernels(gpu: &Gpu) -> DriverResult<()> {
    let module = gpu.module(&images::spirv("suite").unwrap(), &mut String::new())?;
    // SAFETY: the module is loaded.
    let (scale, counters) =
        unsafe { (gpu.kernel(module, c"suite_scale")?, gpu.global(module, c"suite_counters")?) };
    gpu.run(&single(scale, &[counters.address, 10, counters.address, 2]))?;
    assert_eq!(gpu.download(counters.address, 1)?, [21 << 32 | 10]);
    Ok(())
}

fn each_failure(index: usize, workload: Workload, at_least: u64) {
    for failure in FAILURES {
        let failed = sweep(index, c"others", failure, workload);
        assert!(failed >= at_least, "only {failed} calls were failed");
    }
}

fn any_call_for_memory_may_fail() {
    each_failure(INTEGRATED, memory, 25);
}

fn any_call_for_events_may_fail() {
    each_failure(DISCRETE, events, 150);
}

fn any_call_for_kernels_may_fail() {
    each_failure(DISCRETE, kernels, 20);
}

fn a_failed_release_stops_no_other() {
    for workload in [memory, events, kernels] {
        assert!(sweep(DISCRETE, c"releases", FAILURES[1], workload) >= 7);
    }
}

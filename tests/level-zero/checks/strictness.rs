//! The test driver and the validation layer do catch mistakes: else the other checks would say little.

use std::ptr::null_mut;

use outboard_core::driver::{Direction, MemoryKind};
use outboard_level_zero_sys::*;

use crate::Ending::Violation;
use crate::control::calls;
use crate::gpu::{DISCRETE, Gpu, INTEGRATED, api, single};
use crate::support::images;

checks!(
    freeing_without_a_wait.ends(Violation("may still run")),
    copying_past_the_end.ends(Violation("leaves its allocation")),
    closing_too_early.ends(Violation("still has")),
    too_large_a_block.ends(Violation("beyond the limits")),
    too_long_a_pattern.ends(Violation("no pattern of 2 bytes")),
    signalling_twice.ends(Violation("has not been reset")),
    resetting_an_awaited_event.ends(Violation("may still run")),
    using_a_destroyed_event.ends(Violation("is not a live")),
    the_validation_layer_is_on,
);

fn freeing_without_a_wait() {
    let gpu = Gpu::open(DISCRETE);
    let memory = gpu.allocate(MemoryKind::Device, 8).unwrap();
    // SAFETY: the test driver aborts before any harm is done, here and in the checks below.
    let _ =
        unsafe { gpu.fill(gpu.queue, memory, &[0], 8).and(gpu.free(MemoryKind::Device, memory)) };
}

fn copying_past_the_end() {
    let gpu = Gpu::open(DISCRETE);
    let [a, b] = [&[0; 2][..], &[0]].map(|words| gpu.upload(words).unwrap());
    // SAFETY: the test driver aborts.
    let _ = unsafe { gpu.copy(gpu.queue, Direction::OnDevice, a, b, 9) };
}

fn closing_too_early() {
    // SAFETY: the test driver aborts.
    let _ = unsafe { Gpu::open(DISCRETE).close() };
}

fn too_large_a_block() {
    let gpu = Gpu::open(DISCRETE);
    let kernel = gpu.kernel_of(&images::spirv("suite").unwrap(), c"suite_bump").unwrap();
    let mut launch = single(kernel, &[]);
    launch.block[0] = kernel.max_threads + 1;
    let _ = gpu.run(&launch);
}

fn list(gpu: &Gpu) -> ze_command_list_handle_t {
    // SAFETY: the queue is live.
    unsafe { gpu.native_queue(gpu.queue) as _ }
}

fn too_long_a_pattern() {
    let gpu = Gpu::open(INTEGRATED);
    let (memory, pattern) = (gpu.upload(&[0]).unwrap() as _, c"ab".as_ptr().cast());
    // SAFETY: the test driver aborts.
    unsafe {
        api().zeCommandListAppendMemoryFill(
            list(&gpu),
            memory,
            pattern,
            2,
            8,
            null_mut(),
            0,
            null_mut(),
        )
    };
}

/// An event that has signalled, as the host has seen.
fn signalled(gpu: &Gpu) -> ze_event_handle_t {
    let (api, mut pool, mut event) = (api(), null_mut(), null_mut());
    let (stype, flags) = (ZE_STRUCTURE_TYPE_EVENT_POOL_DESC, ZE_EVENT_POOL_FLAG_HOST_VISIBLE);
    let of_pool = ze_event_pool_desc_t { stype, flags, count: 1, ..Default::default() };
    let of_event = ze_event_desc_t { stype: ZE_STRUCTURE_TYPE_EVENT_DESC, ..Default::default() };
    // SAFETY: the context and the list are live, and the pointers are to locals.
    unsafe {
        assert_eq!(
            api.zeEventPoolCreate(gpu.native().context as _, &of_pool, 0, null_mut(), &mut pool),
            0
        );
        assert_eq!(api.zeEventCreate(pool, &of_event, &mut event), 0);
        assert_eq!(api.zeCommandListAppendBarrier(list(gpu), event, 0, null_mut()), 0);
    }
    gpu.finish().unwrap();
    event
}

fn signalling_twice() {
    let gpu = Gpu::open(DISCRETE);
    // SAFETY: the test driver aborts.
    unsafe { api().zeCommandListAppendBarrier(list(&gpu), signalled(&gpu), 0, null_mut()) };
}

fn resetting_an_awaited_event() {
    let gpu = Gpu::open(DISCRETE);
    let mut event = signalled(&gpu);
    // SAFETY: the test driver aborts.
    unsafe {
        api().zeCommandListAppendWaitOnEvents(list(&gpu), 1, &mut event);
        api().zeEventHostReset(event);
    }
}

fn using_a_destroyed_event() {
    let gpu = Gpu::open(DISCRETE);
    let event = signalled(&gpu);
    // SAFETY: the test driver aborts.
    unsafe {
        api().zeEventDestroy(event);
        api().zeEventHostSignal(event);
    }
}

fn the_validation_layer_is_on() {
    let gpu = Gpu::open(DISCRETE);
    // SAFETY: the layer refuses the call.
    let result = unsafe { api().zeMemFree(gpu.native().context as _, null_mut()) };
    assert_eq!(result, ZE_RESULT_ERROR_INVALID_NULL_POINTER);
    assert!(calls("").last().is_some_and(|call| call != "zeMemFree"));
}

//! Page sizes, limits, residency, foreign memory, hints, and the limits of copy commands.

use std::ptr::null_mut;

use outboard_core::driver::MemoryKind::{Device, Host, Shared};
use outboard_core::driver::{Advice, Direction, Failure, Locked, Pitched, Rect};
use outboard_level_zero_sys::*;

use crate::control::calls;
use crate::gpu::{DISCRETE, Gpu, INTEGRATED, api};

checks!(
    page_sizes_are_the_drivers_unless_it_says_0,
    limits_are_relaxed_only_above_the_largest_allocation,
    a_full_device_fails_at_allocation,
    foreign_host_memory_is_known_as_locked,
    hints_reach_the_driver,
    a_rectangle_is_one_command_while_its_pitches_fit,
    a_long_pattern_takes_few_commands,
);

const GIB: u64 = 1 << 30;

fn page_sizes_are_the_drivers_unless_it_says_0() {
    for (index, wanted) in [(DISCRETE, (2 << 20, 256 << 10)), (INTEGRATED, (4096, 4096))] {
        let gpu = Gpu::open(index);
        assert_eq!((gpu.info().page_size, gpu.info().shared_page_size), wanted);
    }
}

fn limits_are_relaxed_only_above_the_largest_allocation() {
    let gpu = Gpu::open(DISCRETE);
    // Host memory is held to the limit of the integrated GPU, which is not even open.
    for (kind, largest) in [(Device, GIB), (Shared, GIB), (Host, GIB / 4)] {
        for size in [largest, largest + 1] {
            calls("");
            gpu.memory(kind, size).unwrap();
            assert_eq!(calls("zeMemAlloc")[0].ends_with("relaxed"), size > largest, "{kind:?}");
        }
    }
}

fn a_full_device_fails_at_allocation() {
    let gpu = Gpu::open(DISCRETE);
    gpu.memory(Device, 7 * GIB).unwrap();
    assert_eq!(gpu.free_memory(), Some(GIB));
    let error = gpu.memory(Device, GIB + 1).unwrap_err();
    assert_eq!((error.failure, error.call), (Failure::OutOfMemory, "zeContextMakeMemoryResident"));
    gpu.memory(Device, GIB).unwrap();
    assert_eq!(gpu.free_memory(), Some(0));
}

fn foreign_host_memory_is_known_as_locked() {
    let (gpu, api, mut start) = (Gpu::open(DISCRETE), api(), null_mut());
    let context = gpu.native().context as ze_context_handle_t;
    let plain = ze_host_mem_alloc_desc_t {
        stype: ZE_STRUCTURE_TYPE_HOST_MEM_ALLOC_DESC,
        ..Default::default()
    };
    // SAFETY: the context is open, and the memory is freed once.
    unsafe {
        assert_eq!(api.zeMemAllocHost(context, &plain, 5000, 64, &mut start), 0);
        let host = start as u64;
        assert_eq!(gpu.locked(host + 4999), Some(Locked { host, len: 5000, device: host }));
        assert_eq!(gpu.locked(host + 5000), None);
        assert_eq!(api.zeMemFree(context, start), 0);
        assert_eq!(gpu.locked(host), None);
    }
    assert_eq!(gpu.locked(gpu.memory(Shared, 64).unwrap()), None);
}

fn hints_reach_the_driver() {
    let gpu = Gpu::open(DISCRETE);
    let shared = gpu.memory(Shared, 4096).unwrap();
    for (advice, last) in [
        (Advice::ReadMostly, ZE_MEMORY_ADVICE_SET_READ_MOSTLY),
        (Advice::PreferDevice, ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION),
        (Advice::PreferHost, ZE_MEMORY_ADVICE_SET_SYSTEM_MEMORY_PREFERRED_LOCATION),
    ] {
        // SAFETY: the memory is live.
        unsafe { gpu.advise(shared, 4096, advice) }.unwrap();
        assert!(
            calls("zeCommandListAppendMemAdvise").pop().unwrap().ends_with(&format!(" {last}"))
        );
    }
    for (direction, commands) in [(Direction::ToDevice, 1), (Direction::ToHost, 0)] {
        // SAFETY: the queue and the memory are live.
        unsafe { gpu.prefetch(gpu.queue, direction, shared, 4096) }.unwrap();
        assert_eq!(calls("zeCommandListAppendMemoryPrefetch").len(), commands);
    }
}

fn a_rectangle_is_one_command_while_its_pitches_fit() {
    let gpu = Gpu::open(DISCRETE);
    let large = gpu.memory(Device, 5 * GIB).unwrap();
    for (slice_pitch, commands) in [(4 * GIB - 16, 1), (4 * GIB + 16, 2)] {
        let words = [1, 2, 3, 4].map(|word| word + slice_pitch);
        let from = Pitched { address: gpu.upload(&words).unwrap(), row_pitch: 8, slice_pitch: 16 };
        let to = Pitched { address: large, row_pitch: 16, slice_pitch };
        let rect = Rect { to, from, width: 8, height: 2, depth: 2 };
        // SAFETY: the rectangle lies in both allocations.
        unsafe { gpu.copy_rect(gpu.queue, Direction::OnDevice, &rect) }.unwrap();
        assert_eq!(calls("zeCommandListAppendMemoryCopyRegion").len(), commands);
        let rows = [0, 16, slice_pitch, slice_pitch + 16];
        assert_eq!(rows.map(|row| gpu.download(large + row, 1).unwrap()[0]), words);
    }
}

fn a_long_pattern_takes_few_commands() {
    // The integrated GPU fills with single bytes only: four of them, then 18 doublings.
    for (index, pattern, commands) in
        [(DISCRETE, [1, 2, 3, 4], 1), (INTEGRATED, [1, 2, 3, 4], 22), (INTEGRATED, [9; 4], 1)]
    {
        let gpu = Gpu::open(index);
        let address = gpu.memory(Device, 1 << 20).unwrap();
        calls("");
        // SAFETY: the range is the allocation.
        unsafe { gpu.fill(gpu.queue, address, &pattern, 1 << 20) }.unwrap();
        assert_eq!(calls("zeCommandListAppend").len(), commands);
        let word = u64::from(u32::from_ne_bytes(pattern)) * 0x1_0000_0001;
        assert!(gpu.download(address, 1 << 17).unwrap().iter().all(|&it| it == word));
    }
}

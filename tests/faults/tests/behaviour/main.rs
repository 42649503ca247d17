//! What the executor promises of memory, pins, queues, regions and the life of a device, case by case.
#![allow(clippy::undocumented_unsafe_blocks, reason = "the simulated device checks each call")]

mod deferred_frees;
mod dma;
mod extents;
mod for_kernels;
mod futures;
mod guards;
mod memory;
mod pins;
mod properties;
mod queued;
mod queues;
mod regions;
mod rows;
mod sharing;
mod stale_handles;
mod threads;
mod timeouts;
mod unmapping;
mod unwaited;

use outboard_core::Result;
use outboard_core::driver::{Arguments, Launch, MemoryKind};
use outboard_core::heap::{Pool, Request};
use outboard_faults::{Rig, Simulated};

/// Runs `test` on a new device, of which nothing may be left after a shutdown.
fn on_device(test: impl FnOnce(&Rig<'_>, &Simulated)) {
    let device = Simulated::new(Simulated::EVERYTHING);
    let rig = Rig::new(&device);
    test(&rig, &device);
    assert_eq!(rig.shut_down(), Ok(()));
}

fn allocate(rig: &Rig<'_>, size: u64) -> u64 {
    rig.executor().allocate(&Request::new(Pool::Device, size)).unwrap().address()
}

fn free(rig: &Rig<'_>, address: u64) -> Result<()> {
    unsafe { rig.executor().free(address, MemoryKind::Device) }
}

fn launch<'a>(rig: &Rig<'_>, name: &std::ffi::CStr, words: &'a [u64]) -> Launch<'a> {
    let program = unsafe { rig.executor().load(b"any", &mut String::new()) }.unwrap();
    let kernel = rig.executor().kernel(program, name).unwrap().unwrap();
    Launch::single(kernel, Arguments::Words(words))
}

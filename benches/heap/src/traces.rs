//! Replays the allocations that PyTorch made on a GPU. `record_traces.py` has the format, and
//! `frameworks.py` replays them on a real card beside other allocators.

use crate::device::Device;
use outboard_core::driver::MemoryKind;
use outboard_core::executor::Executor;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use std::sync::atomic::Ordering::Relaxed;

const REPLAYS: u32 = 5;

/// Frees at its end what the trace left live. Returns the most bytes that were live at once.
fn replay(trace: &str, allocate: impl Fn(&Request) -> u64, free: impl Fn(u64)) -> u64 {
    let (mut made, mut live, mut peak) = (Vec::new(), 0, 0);
    for line in trace.lines() {
        if let Some(size) = line.strip_prefix('+').map(|size| size.parse::<u64>().unwrap()) {
            let request = Request::new(Pool::Device, size.next_multiple_of(512));
            made.push(Some((allocate(&request), size)));
            live += size;
            peak = peak.max(live);
        } else if let Some(back) = line.strip_prefix('-').map(|back| back.parse().unwrap()) {
            let (address, size) = made.iter_mut().nth_back(back).unwrap().take().unwrap();
            free(address);
            live -= size;
        }
    }
    made.into_iter().flatten().for_each(|(address, _)| free(address));
    peak
}

/// The cells of one trace, as a framework's stream or as `omp_target_alloc` would allocate it.
fn cells(trace: &str, on_stream: bool) -> String {
    let device = Device::new();
    let executor = Executor::new(&device);
    if on_stream {
        executor.pack_for_streams(None);
    }
    let allocate = |request: &Request| match on_stream {
        true => executor.allocate_on_stream(0, request).unwrap().address(),
        false => executor.allocate(request).unwrap().address(),
    };
    // SAFETY: nothing uses the memory.
    let free = |address| unsafe {
        match on_stream {
            true => executor.free_on_stream(0, address).unwrap(),
            false => executor.free_exposed(address, MemoryKind::Device).unwrap(),
        }
    };
    let once = || {
        let counts = || (executor.pool_stats(Pool::Device).misses, device.fences.load(Relaxed));
        let (before, live, after) = (counts(), replay(trace, allocate, free), counts());
        let share = executor.pool_stats(Pool::Device).peak_reserved as f64 / live as f64;
        format!("{share:.3} | {} | {}", after.0 - before.0, after.1 - before.1)
    };
    let first = once();
    format!("{first} | {}", (1..REPLAYS).fold(String::new(), |_, _| once()))
}

pub fn memory() {
    let folder = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/traces")).unwrap();
    let mut paths: Vec<_> = folder.map(|entry| entry.unwrap().path()).collect();
    paths.sort();
    for (title, on_stream) in [("On a stream", true), ("By `omp_target_alloc`", false)] {
        println!(
            "\n| {title} | Peak reserved over live | Blocks | Fences | Peak after {REPLAYS} replays | Blocks in the last | Fences in the last |"
        );
        println!("|---|{}", "---:|".repeat(6));
        for path in &paths {
            let (name, trace) = (path.file_stem().unwrap(), std::fs::read_to_string(path).unwrap());
            println!("| {} | {} |", name.display(), cells(&trace, on_stream));
        }
    }
}

//! Replays the allocations that PyTorch made on a GPU. `record_traces.py` has the format.

use crate::device::Device;
use outboard_core::driver::MemoryKind;
use outboard_core::executor::{Executor, Shell};
use outboard_core::heap::{Pool, Request};

const TRACES: [(&str, &str); 2] = [
    ("training", include_str!("../traces/training.trace")),
    ("decoding", include_str!("../traces/decoding.trace")),
];
const MOST_REPLAYS: u32 = 100;

/// Frees at its end what the trace left live. Returns the most bytes that were live at once.
fn replay(device: &Device, trace: &str) -> u64 {
    let executor = Executor::new(device);
    // SAFETY: nothing uses the memory.
    let free = |address| unsafe { executor.free(address, MemoryKind::Device) }.unwrap();
    let (mut made, mut live, mut peak) = (Vec::new(), 0, 0);
    for line in trace.lines() {
        if let Some(size) = line.strip_prefix('+').map(|size| size.parse().unwrap()) {
            let request = Request::new(Pool::Device, size);
            made.push(Some((executor.allocate(&request).unwrap().address(), size)));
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

pub fn memory() {
    println!(
        "\n| Trace | Peak live | PyTorch reserved | Outboard reserved | Driver allocations | Replays until none | Reserved by then |"
    );
    println!("|---|---:|---:|---:|---:|---:|---:|");
    for (name, trace) in TRACES {
        let theirs = trace.lines().find_map(|line| line.strip_prefix("# reserved ")?.parse().ok());
        let device = Device::new();
        let stats = || device.ledger().heap.stats(Pool::Device);
        let (live, first) = (replay(&device, trace), stats());
        let settled = (1..MOST_REPLAYS).find(|_| {
            let before = stats().misses;
            replay(&device, trace);
            stats().misses == before
        });
        let share = |bytes: u64| format!("{} MiB, {:.3}x", bytes >> 20, bytes as f64 / live as f64);
        println!(
            "| {name} | {} MiB | {} | {} | {} of {} | {} | {} |",
            live >> 20,
            share(theirs.unwrap()),
            share(first.peak_reserved),
            first.misses,
            first.pooled + first.direct,
            settled.map_or_else(|| format!("over {MOST_REPLAYS}"), |replays| replays.to_string()),
            share(stats().peak_reserved),
        );
    }
}

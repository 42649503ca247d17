//! What a [`Machine`](super::Machine) can do, and the strategy that picks among it.

use super::strategies::{self, Change, Name, Setting, names};
use crate::driver::DeviceInfo;
use crate::heap::{Heap, Pool, Request};
use crate::lists::Storage;
use proptest::prelude::*;
use proptest::sample::select;
use std::vec::Vec;

/// How many queues the steps name.
pub(super) const QUEUES: usize = 2;
/// How many pages of host memory the steps pin, and how many parts of a page they count in.
pub(super) const PAGES: u64 = 6;
pub(super) const PARTS: u64 = 4;

/// One thing that a program does. A step that the device cannot do, or that names something absent,
/// does nothing. A queue is leased by the first step that names it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
#[allow(missing_docs, reason = "each variant explains its fields")]
pub enum Step {
    /// Makes the request so many times, and writes a tag at both ends of each allocation.
    Allocate { name: Name, request: Request, times: usize },
    /// Repeats the request of the allocation that was freed last, with a change.
    Repeat { name: Name, change: Change },
    /// Checks the tags of the allocations of this name, and frees them.
    Free(Name),
    /// The same, but queues copies that overwrite the tags, and defers the frees behind those.
    FreeAfterQueue { name: Name, queue: usize },
    /// The same, but the frees wait for a fence. Without `alloc` they wait for the queue.
    FreeAfterFence { name: Name, queue: usize },
    /// Polls the queue once.
    Poll { queue: usize },
    /// Waits for the queue.
    Wait { queue: usize },
    /// Waits for an event that is recorded on the queue for that purpose.
    WaitForEvent { queue: usize },
    /// Ends the queue's lease.
    Release { queue: usize },
    /// Records an event on the queue.
    Mark { queue: usize },
    /// Gives back the oldest such event, after waiting for it or not.
    ReleaseMark { wait: bool },
    /// Pins host memory. Both numbers count quarters of a page.
    Pin { start: u64, len: u64 },
    /// Unpins the range that holds this quarter of a page.
    Unpin(u64),
    /// Gives every empty block back to the driver.
    Trim,
    /// Changes a setting.
    Configure(Pool, Setting),
    /// Shuts the device down with whatever is live. The next step opens it again.
    ShutDown,
}

/// Steps for this device, with the pools of storage `S`. A few requests are for half its memory, so
/// that a small one runs out. None is for more than 4 MiB.
pub fn steps<S: Storage>(info: &DeviceInfo) -> BoxedStrategy<Step> {
    let exists = |pool: &Pool| {
        info.has_memory(pool.kind()) && (pool.bank() == 0 || info.bank_size(pool.bank()) != 0)
    };
    let pools: Vec<_> = Heap::<S>::pools().filter(exists).collect();
    let largest = (info.memory / 2).clamp(1, 4 << 20);
    let times = prop_oneof![12 => Just(1), 1 => 2..10usize];
    let queue = || 0..QUEUES;
    prop_oneof![
        30 => (names(), strategies::requests(&pools, largest), times)
            .prop_map(|(name, request, times)| Step::Allocate { name, request, times }),
        14 => (names(), strategies::changes(&pools, largest))
            .prop_map(|(name, change)| Step::Repeat { name, change }),
        30 => (0..3usize, names(), queue()).prop_map(|(which, name, queue)| match which {
            0 => Step::Free(name),
            1 => Step::FreeAfterQueue { name, queue },
            _ => Step::FreeAfterFence { name, queue },
        }),
        14 => (0..5usize, queue()).prop_map(|(which, queue)| match which {
            0 => Step::Wait { queue },
            1 => Step::WaitForEvent { queue },
            2 => Step::Poll { queue },
            3 => Step::Release { queue },
            _ => Step::Mark { queue },
        }),
        3 => any::<bool>().prop_map(|wait| Step::ReleaseMark { wait }),
        5 => (0..PAGES * PARTS, 1..3 * PARTS).prop_map(|(start, len)| Step::Pin { start, len }),
        5 => (0..PAGES * PARTS).prop_map(Step::Unpin),
        3 => Just(Step::Trim),
        3 => (select(pools), strategies::settings(largest / 4))
            .prop_map(|(pool, setting)| Step::Configure(pool, setting)),
        1 => Just(Step::ShutDown),
    ]
    .boxed()
}

//! Device copies of the arguments of OpenACC kernels, which libgomp 12 leaves to its plugin.
//!
//! A kernel only reads its argument block, and usually gets the same arguments as last time. So
//! each stream caches a block for each kernel, and uploads it only when the arguments change.

use crate::boundary::{Result, address};
use outboard_core::driver::Direction;
use outboard_core::events::Lease;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::internal::{Order, UploadRing};
use outboard_core::transfer::Strided;
use outboard_engine::Executor;
use outboard_engine::observers::housekeeping;
use rustc_hash::FxHashMap;

pub(super) struct Block {
    key: Key,
    memory: Allocation,
    /// What the block holds once the stream's queued uploads have run. Empty if that is unknown.
    words: Vec<u64>,
}

/// The address of the `Kernel`, and the number of argument words.
type Key = (u64, usize);

/// The blocks of one stream that no synchronous launch is using.
#[derive(Default)]
pub(super) struct ArgumentBlocks(FxHashMap<Key, Vec<Block>>);

impl Block {
    pub(super) fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Makes the block hold `words` for the stream's later work.
    pub(super) fn fill(
        &mut self,
        executor: Executor<'_>,
        (lease, ring): (&mut Lease, &mut UploadRing),
        words: &[u64],
    ) -> Result<()> {
        if self.words != words {
            self.words.clear();
            let (from, len) = (address(words.as_ptr()), size_of_val(words) as u64);
            // SAFETY: the block was made for this many words, and only this stream's earlier work
            // can be reading it.
            housekeeping(|| unsafe {
                let order = Order::Posted(lease, ring);
                executor.transfer(
                    Direction::ToDevice,
                    self.address(),
                    from,
                    &Strided::row(len),
                    order,
                )
            })?;
            self.words.extend_from_slice(words);
        }
        Ok(())
    }
}

impl ArgumentBlocks {
    /// Takes a cached block of `count` words for the kernel at this address, or allocates one.
    pub(super) fn take(
        &mut self,
        executor: Executor<'_>,
        kernel: u64,
        count: usize,
    ) -> Result<Block> {
        let key = (kernel, count);
        if let Some(block) = self.0.get_mut(&key).and_then(Vec::pop) {
            return Ok(block);
        }
        let request = Request::new(Pool::Device, count as u64 * 8).for_runtime();
        Ok(Block { key, memory: executor.allocate(&request)?, words: Vec::new() })
    }

    /// Takes back a block that nothing but this stream's work uses.
    pub(super) fn put_back(&mut self, block: Block) {
        self.0.entry(block.key).or_default().push(block);
    }

    /// # Safety
    ///
    /// The stream is idle.
    pub(super) unsafe fn release(self, executor: Executor<'_>) -> outboard_core::Result<()> {
        // SAFETY: the caller's promise.
        let free = |block: Block| unsafe { executor.free_allocation(block.memory) };
        self.0.into_values().flatten().map(free).fold(Ok(()), outboard_core::Result::and)
    }
}

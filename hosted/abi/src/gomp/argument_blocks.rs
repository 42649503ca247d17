//! Device copies of kernels' arguments: those that libgomp 12 leaves to its plugin for OpenACC, and
//! those whose upload a [region](super::region) has held back.
//!
//! A kernel only reads its argument block, and usually gets arguments that it has had before. So each
//! stream caches a few blocks for each kernel, and uploads only arguments that none of them holds.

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

/// The most blocks that are kept for a kernel, which may be called on different arrays or by different
/// threads.
const MOST_KEPT: usize = 16;

pub(super) struct Block {
    key: Key,
    memory: Allocation,
    /// What the block holds once the stream's queued uploads have run. Empty if that is unknown.
    words: Vec<u64>,
}

/// The address of the `Kernel`, and the number of argument words.
type Key = (u64, usize);

/// The blocks of one stream that no launch is about to use. A kernel's most recently used is last.
#[derive(Default)]
pub(super) struct ArgumentBlocks(FxHashMap<Key, Vec<Block>>);

impl Block {
    pub(super) fn address(&self) -> u64 {
        self.memory.address()
    }

    pub(super) fn holds(&self, words: &[u64]) -> bool {
        self.words == words
    }

    /// Makes the block hold `words` for the stream's later work.
    pub(super) fn fill(
        &mut self,
        executor: Executor<'_>,
        (lease, ring): (&mut Lease, &mut UploadRing),
        words: &[u64],
    ) -> Result<()> {
        self.words.clear();
        let (from, row) = (address(words.as_ptr()), Strided::row(size_of_val(words) as u64));
        let order = Order::Posted(lease, ring);
        // SAFETY: the block was made for this many words, and only this stream's earlier work can
        // be reading it.
        housekeeping(|| unsafe {
            executor.transfer(Direction::ToDevice, self.address(), from, &row, order)
        })?;
        self.words.extend_from_slice(words);
        Ok(())
    }
}

impl ArgumentBlocks {
    /// Takes a block for the kernel at this address, if possible one that holds `words` already.
    pub(super) fn take(
        &mut self,
        executor: Executor<'_>,
        kernel: u64,
        words: &[u64],
    ) -> Result<Block> {
        let key = (kernel, words.len());
        if let Some(kept) = self.0.get_mut(&key) {
            let oldest = (kept.len() >= MOST_KEPT).then_some(0);
            if let Some(index) = kept.iter().rposition(|block| block.holds(words)).or(oldest) {
                return Ok(kept.remove(index));
            }
        }
        let request = Request::new(Pool::Device, size_of_val(words) as u64).for_runtime();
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

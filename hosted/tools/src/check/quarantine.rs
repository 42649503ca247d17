//! Keeps freed blocks from reuse for a while, so that a write after free can be found.
//!
//! A block is filled with its pattern as it enters the quarantine, and inspected before it leaves.

use super::allocation_log::Block;
use super::budget::Task;
use super::selection;
use super::state::Locked;
use outboard_core::internal::Guarded;
use outboard_core::internal::prelude::*;

/// The most blocks in quarantine.
const MOST_QUARANTINED: usize = 4096;
/// How many more are released when there are too many.
const RELEASE_BATCH: usize = 64;

impl Locked<'_> {
    /// Quarantines the blocks that have been freed, and releases the oldest until at most
    /// `capacity` bytes are held.
    pub(super) fn quarantine(&mut self, capacity: u64) {
        if self.device.in_callback() {
            return;
        }
        let freed: Vec<_> =
            core::iter::from_fn(|| self.device.ledger().heap.take_quarantined()).collect();
        let exposed = self.blocks_of(&freed).filter(|block| self.may_be_damaged(block));
        self.inspect(exposed.map(|block| (block.body.start(), true)).collect());
        // The heap gives the last freed first.
        for guarded in freed.into_iter().rev() {
            let address = guarded.body.start();
            self.state.quarantine.live.remove(&address);
            self.check_dropped(address);
            match self.state.log.blocks.get_mut(&address).filter(|_| guarded.taken <= capacity) {
                Some(block) => block.quarantined = true,
                None => {
                    self.release(guarded);
                    continue;
                }
            }
            self.paint(address);
            self.state.quarantine.blocks.push_back(guarded);
            self.state.quarantine.bytes += guarded.taken;
        }
        let (quarantine, mut oldest) = (&mut self.state.quarantine, Vec::new());
        // Blocks leave in batches, because neighbours can then be inspected with one copy.
        let most = MOST_QUARANTINED
            - if quarantine.blocks.len() > MOST_QUARANTINED { RELEASE_BATCH } else { 0 };
        while (quarantine.bytes > capacity || quarantine.blocks.len() > most)
            && let Some(guarded) = quarantine.blocks.pop_front()
        {
            quarantine.bytes -= guarded.taken;
            oldest.push(guarded);
        }
        self.inspect_leaving(&oldest);
        oldest.into_iter().for_each(|guarded| self.release(guarded));
    }

    fn blocks_of<'a>(&'a self, all: &'a [Guarded]) -> impl Iterator<Item = &'a Block> {
        all.iter().filter_map(|guarded| self.state.log.blocks.get(&guarded.body.start()))
    }

    /// Only kernels can reach a mapping whose address the program has not asked for.
    fn may_be_damaged(&self, block: &Block) -> bool {
        block.shadow.as_ref().is_none_or(|shadow| shadow.exposed)
            || self.checked.runs.lock().any_since(block.intact[0])
    }

    /// Reading each block back takes a GPU longer than a program that maps it at every step does.
    fn inspect_leaving(&mut self, leaving: &[Guarded]) {
        let Some(first) = self.blocks_of(leaving).next() else { return };
        let bytes = leaving.iter().map(|guarded| guarded.whole.len()).sum();
        let task = Task::reading(("leaving", first.origin()), bytes, 1).owed_at_any_size();
        let spending = self.checked.budget.admit(task);
        if spending.is_some() || self.device.facts().runs_on_host || selection::has_choice() {
            self.inspect(leaving.iter().map(|guarded| (guarded.body.start(), true)).collect());
        }
    }

    fn release(&mut self, guarded: Guarded) {
        self.state.log.retire(guarded.body.start());
        self.released.push(guarded);
    }
}

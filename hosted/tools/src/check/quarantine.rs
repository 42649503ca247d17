//! Keeps freed blocks from reuse for a while, so that a write after free can be found.
//!
//! A block is filled with its pattern as it enters the quarantine, and inspected before it leaves.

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
        self.inspect(freed.iter().map(|guarded| (guarded.body.start(), true)).collect());
        // The heap gives the last freed first.
        for guarded in freed.into_iter().rev() {
            let address = guarded.body.start();
            self.state.quarantine.live.remove(&address);
            self.check_dropped(address);
            match self
                .state
                .log
                .blocks
                .get_mut(&address)
                .filter(|_| guarded.whole.len() <= capacity)
            {
                Some(block) => block.quarantined = true,
                None => {
                    self.release(guarded);
                    continue;
                }
            }
            self.paint(address);
            self.state.quarantine.blocks.push_back(guarded);
            self.state.quarantine.bytes += guarded.whole.len();
        }
        let (quarantine, mut oldest) = (&mut self.state.quarantine, Vec::new());
        // Blocks leave in batches, because neighbours can then be inspected with one copy.
        let most = MOST_QUARANTINED
            - if quarantine.blocks.len() > MOST_QUARANTINED { RELEASE_BATCH } else { 0 };
        while (quarantine.bytes > capacity || quarantine.blocks.len() > most)
            && let Some(guarded) = quarantine.blocks.pop_front()
        {
            quarantine.bytes -= guarded.whole.len();
            oldest.push(guarded);
        }
        self.inspect(oldest.iter().map(|guarded| (guarded.body.start(), true)).collect());
        oldest.into_iter().for_each(|guarded| self.release(guarded));
    }

    fn release(&mut self, guarded: Guarded) {
        self.state.log.retire(guarded.body.start());
        self.released.push(guarded);
    }
}

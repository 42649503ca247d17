//! The stacks of OpenMP kernels, which GCC keeps in global memory.
//!
//! They are freed after each launch, and the heap keeps them for the next until memory runs short.

use crate::boundary::Result;
use outboard_core::Error;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// For each warp, which is one OpenMP thread.
pub(super) const STACK_BYTES: u64 = 128 << 10;

/// Kept by each launch that uses them, until its kernel has ended.
pub(super) struct Stacks {
    device: &'static Device,
    memory: Allocation,
    size: u64,
}

/// The stacks that launches on one stream are using. Their kernels run in turn, so they can share.
#[derive(Default)]
pub(super) struct StacksInUse(Mutex<Weak<Stacks>>);

/// The heap's usual cap on scratch memory is less than the stacks of a full device.
pub(super) fn make_room(device: &Device) {
    let info = device.info();
    let warps = u64::from(info.compute_units) * u64::from(info.threads_per_unit / info.warp_size);
    device.executor().expect_scratch(warps * STACK_BYTES);
}

impl StacksInUse {
    /// Stacks for up to `teams` teams, and for how many. Any number of teams can run a region, so
    /// there are fewer when memory is short.
    pub(super) fn get(
        &self,
        device: &'static Device,
        mut teams: u32,
        warps: u32,
    ) -> Result<(Arc<Stacks>, u32)> {
        loop {
            let size = u64::from(teams) * u64::from(warps) * STACK_BYTES;
            let in_use = self.0.lock().upgrade();
            if let Some(stacks) = in_use.filter(|stacks| stacks.size >= size) {
                return Ok((stacks, teams));
            }
            match device.executor().allocate(&Request::new(Pool::Scratch, size).for_runtime()) {
                Err(Error::OutOfMemory { .. }) if teams > 1 => teams /= 2,
                Err(error) => fail!("its stacks: {error}"),
                Ok(memory) => {
                    let stacks = Arc::new(Stacks { device, memory, size });
                    *self.0.lock() = Arc::downgrade(&stacks);
                    return Ok((stacks, teams));
                }
            }
        }
    }
}

impl Stacks {
    pub(super) fn address(&self) -> u64 {
        self.memory.address()
    }
}

impl Drop for Stacks {
    fn drop(&mut self) {
        // SAFETY: every kernel that was given them has ended. A failure here is a lost device, which
        // the next call reports.
        let _ = unsafe { self.device.executor().free_allocation(self.memory) };
    }
}

//! The stacks of OpenMP kernels, which GCC keeps in global memory.
//!
//! The stacks are freed after each launch. The heap caches that memory for the next launch, until
//! memory runs short.

use crate::boundary::Result;
use outboard_core::Error;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use outboard_engine::stream::Progress;
use parking_lot::Mutex;
use std::sync::{Arc, Weak};

/// The stack size of one warp. GCC runs each OpenMP thread as a warp.
pub(super) const STACK_BYTES: u64 = 128 << 10;

/// One allocation of stacks. Each launch that uses it holds a reference until its kernel has ended.
pub(super) struct Stacks {
    device: &'static Device,
    memory: Allocation,
    size: u64,
}

/// The stacks that launches on one stream are using. A stream runs one kernel at a time, so its
/// launches can share them.
#[derive(Default)]
pub(super) struct StacksInUse {
    latest: Mutex<Weak<Stacks>>,
    /// Those of kernels that nobody is waiting for, with the last submission that uses each.
    queued: Mutex<Vec<(Arc<Stacks>, u64)>>,
}

/// Lets the heap cache the stacks of a fully occupied device, which exceed its usual cap on scratch
/// memory.
pub(super) fn raise_scratch_cap(device: &Device) {
    let info = device.info();
    let warps = u64::from(info.compute_units) * u64::from(info.threads_per_unit / info.warp_size);
    device.executor().expect_scratch(warps * STACK_BYTES);
}

impl StacksInUse {
    /// Keeps stacks until the stream has passed this submission.
    pub(super) fn keep(&self, stacks: Arc<Stacks>, index: u64) {
        let mut queued = self.queued.lock();
        match queued.iter_mut().find(|(kept, _)| Arc::ptr_eq(kept, &stacks)) {
            Some((_, last_use)) => *last_use = index.max(*last_use),
            None => queued.push((stacks, index)),
        }
    }

    /// Lets go of the kept stacks whose kernels have ended.
    pub(super) fn release_finished(&self, progress: &Progress<Error>) {
        let is_finished = |(_, last_use): &mut (_, u64)| progress.has_passed(*last_use);
        // They are freed without the lock, since that may wait for the device.
        let finished: Vec<_> = self.queued.lock().extract_if(.., is_finished).collect();
        drop(finished);
    }

    /// Returns stacks, and the number of teams that they are for. That is less than `teams` when
    /// memory is short, which is allowed because any number of teams can run a region.
    pub(super) fn get(
        &self,
        device: &'static Device,
        mut teams: u32,
        warps: u32,
    ) -> Result<(Arc<Stacks>, u32)> {
        loop {
            let size = u64::from(teams) * u64::from(warps) * STACK_BYTES;
            let in_use = self.latest.lock().upgrade();
            if let Some(stacks) = in_use.filter(|stacks| stacks.size >= size) {
                return Ok((stacks, teams));
            }
            match device.executor().allocate(&Request::new(Pool::Scratch, size).for_runtime()) {
                Err(Error::OutOfMemory { .. }) if teams > 1 => teams /= 2,
                Err(error) => fail!("its stacks: {error}"),
                Ok(memory) => {
                    let stacks = Arc::new(Stacks { device, memory, size });
                    *self.latest.lock() = Arc::downgrade(&stacks);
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

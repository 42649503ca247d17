//! What the checker knows of each device, and the lock around it.
//!
//! Threads reach the state through [`CheckedDevice::with`], which lends them a [`Locked`]. Findings
//! are printed, and memory is released, only after the lock has been dropped.

use super::allocation_log::{AllocationLog, Block};
use super::budget::Budget;
use super::deferred_warnings::DeferredWarnings;
use super::doubtful::HostView;
use super::findings::{Act, Finding};
use super::runs::Runs;
use memmap2::MmapMut;
use outboard_core::Span;
use outboard_core::driver::Direction;
use outboard_core::heap::Pool;
use outboard_core::internal::Guarded;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::ProgramId;
use outboard_engine::{Device, settings};
use parking_lot::{Mutex, MutexGuard, RwLock};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::{BTreeSet, VecDeque};
use std::sync::Arc;

const LARGEST_SNAPSHOT: u64 = 64 << 20;

/// Freed blocks that are kept from reuse.
#[derive(Default)]
pub(super) struct Quarantine {
    /// Oldest first.
    pub(super) blocks: VecDeque<Guarded>,
    pub(super) bytes: u64,
    /// The addresses of the live blocks whose guards are painted.
    pub(super) live: BTreeSet<u64>,
    /// The address at which the round-robin inspection of `live` goes on.
    pub(super) cursor: u64,
}

/// The variables that images have been asked for, by their device addresses.
#[derive(Default)]
pub(super) struct Globals {
    /// Those that have not been looked for in the mapping table yet, with their symbols.
    pub(super) new: FxHashMap<u64, (ProgramId, String, Act)>,
    pub(super) programs: FxHashMap<u64, ProgramId>,
}

/// What the dry runs of one device have shown so far.
#[derive(Default)]
pub(super) struct DryRuns {
    /// The situations that have been tried.
    pub(super) tried: FxHashSet<u64>,
    /// For each kernel, how many dry runs have come to no verdict.
    pub(super) failures: FxHashMap<u64, u32>,
    /// The program has asked whether kernels can use its ordinary memory, and was told that they can.
    pub(super) may_use_host: bool,
}

#[derive(Default)]
pub(super) struct State {
    pub(super) log: AllocationLog,
    pub(super) quarantine: Quarantine,
    pub(super) deferred: DeferredWarnings,
    pub(super) globals: Globals,
    pub(super) host_view: HostView,
    pub(super) dry_runs: DryRuns,
}

/// What is known of one device.
pub(super) struct CheckedDevice {
    pub(super) device: &'static Device,
    /// Held while the device's memory is painted and read.
    pub(super) state: Mutex<State>,
    /// Locked after `state`. It is never held across a driver call, because the report of a fault
    /// needs it while another thread may be stuck in one.
    pub(super) runs: Mutex<Runs>,
    pub(super) budget: Budget,
}

static CHECKED: RwLock<Vec<&'static CheckedDevice>> = RwLock::new(Vec::new());

pub(super) fn all_checked() -> Vec<&'static CheckedDevice> {
    CHECKED.read().clone()
}

/// A device's state while one thread holds its lock, and what that thread will do after unlocking.
pub(super) struct Locked<'a> {
    pub(super) device: &'static Device,
    pub(super) checked: &'a CheckedDevice,
    pub(super) state: MutexGuard<'a, State>,
    /// To be reported.
    pub(super) findings: Vec<Finding>,
    /// To be given back to the heap.
    pub(super) released: Vec<Guarded>,
}

impl CheckedDevice {
    pub(super) fn of(device: &'static Device) -> &'static Self {
        let find =
            |all: &[&'static Self]| all.iter().copied().find(|it| core::ptr::eq(it.device, device));
        let known = find(&CHECKED.read());
        known.unwrap_or_else(|| {
            let mut all = CHECKED.write();
            find(&all).unwrap_or_else(|| {
                let on_host = device.facts().runs_on_host;
                let shared = all.first().map(|other| other.budget.shared(on_host));
                let new = Box::leak(Box::new(Self {
                    device,
                    state: Mutex::default(),
                    runs: Mutex::default(),
                    budget: shared.unwrap_or_else(|| Budget::new(on_host)),
                }));
                all.push(new);
                new
            })
        })
    }

    pub(super) fn with(&self, work: impl FnOnce(&mut Locked<'_>)) {
        self.with_state(self.state.lock(), work);
    }

    pub(super) fn with_state<'a>(
        &'a self,
        state: MutexGuard<'a, State>,
        work: impl FnOnce(&mut Locked<'_>),
    ) {
        let (findings, released, _pause) = (Vec::new(), Vec::new(), self.budget.pause());
        let mut locked = Locked { device: self.device, checked: self, state, findings, released };
        work(&mut locked);
        let Locked { state, findings, released, .. } = locked;
        // Unlock first: the driver's free waits for the device, whose kernels may be waiting for
        // other threads that need this lock.
        drop(state);
        for guarded in released {
            // SAFETY: the block was taken from the heap's quarantine, and the allocation log has
            // retired it. If the driver fails, the program's next call will say so.
            let _ = unsafe { self.device.executor().release_quarantined(guarded) };
        }
        findings.into_iter().for_each(Finding::report);
    }

    /// The most bytes to keep in quarantine.
    pub(super) fn capacity(&self) -> u64 {
        settings().quarantine.unwrap_or((256 << 20).min(self.device.info().memory / 8))
    }
}

impl Locked<'_> {
    /// Reads `span` into `bytes`, which are as many. It lies in one of the driver's allocations, and
    /// the log has a block there.
    pub(super) fn read(
        &self,
        pool: Pool,
        span: Span,
        bytes: &mut [u8],
    ) -> outboard_core::Result<()> {
        assert_eq!(span.len(), bytes.len() as u64);
        let piece = (span, bytes.as_mut_ptr().expose_provenance() as u64);
        // SAFETY: the driver's allocation stays until we release the block, and `bytes` has room.
        unsafe {
            self.device.executor().copy_unchecked(pool, Direction::ToHost, [piece].into_iter())
        }
    }

    /// A block's body, in pages that it shares with nothing of the program's.
    pub(super) fn snapshot(&self, block: &Block) -> Option<Arc<MmapMut>> {
        let len = Some(block.body.len()).filter(|&len| len <= LARGEST_SNAPSHOT)?;
        let mut bytes = MmapMut::map_anon(len as usize).ok()?;
        self.read(block.pool, block.body, &mut bytes).ok().map(|()| Arc::new(bytes))
    }
}

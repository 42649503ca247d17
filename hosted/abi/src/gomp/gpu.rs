//! An open GPU: its streams, and the fences that its deferred frees need.

use super::stream::{Stream, is_calling_back};
use super::stream_list::StreamList;
use crate::boundary::Result;
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use outboard_core::driver::Nameplate;
use outboard_core::internal::WatchedQueues;
use outboard_core::internal::prelude::*;
use outboard_engine::{Device, Executor};

/// How many running kernels may call the host by reverse offload.
///
/// While there is one, no fence is taken. The fence would wait for that kernel, and would hold back
/// the copies that the host needs to answer it.
pub(super) static REVERSE_OFFLOAD_KERNELS: AtomicUsize = AtomicUsize::new(0);

/// A device from libgomp's `init_device` to its `fini_device`.
pub(super) struct Gpu {
    pub(super) device: &'static Device,
    pub(super) nameplate: Nameplate,
    /// The program is given a pointer to this `CUdevice`.
    pub(super) handle: c_int,
    /// CUDA's default stream, which carries synchronous work as it does with GCC's own plugin.
    /// Programs rely on that order when they call other libraries.
    pub(super) main: Stream,
    pub(super) queues: StreamList,
    /// A free has filled the batch of deferred frees, and the fence for it has not been taken yet.
    /// A free inside a callback leaves this set, because it must not wait.
    pub(super) fence_is_due: AtomicBool,
}

impl Gpu {
    /// Makes the device's context current on this thread, except inside a libgomp callback. GCC's
    /// plugin runs callbacks on the driver's thread, so they never change the context of the
    /// program's.
    #[inline]
    pub(super) fn attach_thread(&self) {
        if !is_calling_back() {
            self.executor().attach_thread();
        }
    }

    #[inline]
    pub(super) fn executor(&self) -> Executor<'static> {
        self.device.executor()
    }

    /// Takes the fence for a full batch of deferred frees, if one is due and waiting is safe here.
    /// Programs already expect this wait, since GCC's plugin also waits in its next allocation.
    #[inline]
    pub(super) fn fence_if_due(&self) -> Result<()> {
        if self.fence_is_due.load(Ordering::Relaxed)
            && !self.device.in_callback()
            && REVERSE_OFFLOAD_KERNELS.load(Ordering::Relaxed) == 0
        {
            self.fence_is_due.store(false, Ordering::Relaxed);
            self.executor().process_frees(WatchedQueues::Unknown)?;
        }
        Ok(())
    }

    /// Waits for the work on all our streams, and runs the callbacks queued behind it.
    #[inline]
    pub(super) fn synchronize(&self) -> Result<()> {
        self.queues.synchronize()?;
        self.main.synchronize()
    }

    /// How many bytes the program could still allocate.
    pub(super) fn free_memory(&self) -> Result<u64> {
        self.queues.run_tasks()?;
        Ok(self.executor().available_memory()?)
    }
}

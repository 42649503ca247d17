//! A small allocation that lives as long as the device is open. It does two jobs for which CUDA has
//! no call without side effects.
//!
//! **Waiting for all work.** `cuCtxSynchronize` and `cuCtxRecordEvent` invalidate every graph that
//! any thread is capturing, in any capture mode. `cuMemFree` waits for the same work and leaves
//! captures intact, and it is what the stock runtimes wait with. So to wait, we allocate and free a
//! second small buffer. The sentinel keeps the driver's page for that buffer mapped, which cuts the
//! cost from 70 µs to 3.
//!
//! **Detecting `cudaDeviceReset`.** After a reset the context's handle becomes valid again, and the
//! program's new allocations get our old addresses. But CUDA never reuses a buffer id, so we check
//! the sentinel's.

use crate::api::{Api, CONTEXT_DESTROYED, out};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use cudarc::driver::sys::CUpointer_attribute::CU_POINTER_ATTRIBUTE_BUFFER_ID;
use outboard_core::driver::{DriverError, DriverResult, Failure};

const BYTES: usize = 256;

/// The core orders `open` and `close` with every other call, so relaxed accesses are enough.
#[derive(Default)]
pub(crate) struct Sentinel {
    address: AtomicU64,
    id: AtomicU64,
}

/// The id of the buffer at this address, or 0 if there is none.
fn buffer_id(api: &Api, address: u64) -> DriverResult<u64> {
    out(|id: *mut u64| {
        // SAFETY: there is room for the one answer.
        unsafe {
            api.cuPointerGetAttributes(1, &CU_POINTER_ATTRIBUTE_BUFFER_ID, &id.cast(), address)
        }
    })
}

// Every method needs the device's context to be current.
impl Sentinel {
    pub(crate) fn open(&self, api: &Api) -> DriverResult<()> {
        // SAFETY: `out` gives room for the answer.
        let address = out(|address| unsafe { api.cuMemAlloc(address, BYTES) })?;
        self.address.store(address, Relaxed);
        buffer_id(api, address).map(|id| self.id.store(id, Relaxed))
    }

    pub(crate) fn close(&self, api: &Api) -> DriverResult<()> {
        let checked = self.check(api);
        let address = self.address.swap(0, Relaxed);
        // SAFETY: it is still our allocation, and no work ever uses it.
        checked.and_then(|()| unsafe { api.cuMemFree(address) })
    }

    /// Fails if the program has reset the device. Our old addresses may belong to the program's own
    /// allocations by then.
    pub(crate) fn check(&self, api: &Api) -> DriverResult<()> {
        if buffer_id(api, self.address.load(Relaxed))? == self.id.load(Relaxed) {
            return Ok(());
        }
        let text = "the program has reset the device, which ended all that Outboard had on it";
        let error = DriverError::new(Failure::DeviceLost, "cuPointerGetAttributes", text);
        Err(error.with_code(CONTEXT_DESTROYED))
    }

    /// Waits for all work in the context. This thread's capture mode must be relaxed.
    pub(crate) fn wait_idle(&self, api: &Api) -> DriverResult<()> {
        self.check(api)?;
        // SAFETY: `out` gives room for the answer, and nothing uses the allocation.
        unsafe {
            match out(|address| api.cuMemAlloc(address, BYTES)) {
                // Out of memory, so fall back on the wait that may invalidate captures.
                Err(error) if error.failure == Failure::OutOfMemory => api.cuCtxSynchronize(),
                allocated => api.cuMemFree(allocated?),
            }
        }
    }
}

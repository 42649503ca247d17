//! Allocations, page locks and hints on shared memory.

use super::{Gpu, raw};
use crate::api::{Api, out};
use core::ffi::c_int;
use cudarc::driver::sys::{self, CUpointer_attribute::*};
use outboard_core::driver::{
    Advice, Direction, Driver, DriverError, DriverResult, Failure, Locked, MemoryKind, Queue,
};

/// `CU_DEVICE_CPU`, the device number that means the host.
const HOST: c_int = -1;
/// Visible to every context, and to kernels.
const PORTABLE_AND_MAPPED: u32 = sys::CU_MEMHOSTALLOC_PORTABLE | sys::CU_MEMHOSTALLOC_DEVICEMAP;

// SAFETY: each unsafe method here implements the `Driver` method that calls it, and relies on that
// method's safety contract. Every CUDA call is made with the device's context current, and with
// valid output pointers.
#[allow(clippy::undocumented_unsafe_blocks, reason = "the one reason is given above")]
impl Gpu {
    /// Runs `free`, unless the program has reset the device and the address may no longer be ours.
    fn free_with(&self, free: impl FnOnce(&Api) -> DriverResult<()>) -> DriverResult<()> {
        self.context.enter_capture_safe(|api| self.sentinel.check(api).and_then(|()| free(api)))
    }

    pub(super) fn allocate_memory(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let (size, everywhere) =
            (size as usize, sys::CUmemAttach_flags::CU_MEM_ATTACH_GLOBAL as u32);
        self.context.enter_capture_safe(|api| {
            out(|address| match kind {
                MemoryKind::Device => unsafe { api.cuMemAlloc(address, size) },
                MemoryKind::Host => unsafe {
                    api.cuMemHostAlloc(address, size, PORTABLE_AND_MAPPED)
                },
                MemoryKind::Shared => unsafe { api.cuMemAllocManaged(address, size, everywhere) },
                _ => Err(DriverError::unsupported("allocate")),
            })
        })
    }

    pub(super) unsafe fn release(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        self.free_with(|api| match kind {
            MemoryKind::Host => unsafe { api.cuMemFreeHost(address) },
            _ => match self.fixed.forget(address) {
                Some(size) => unsafe { api.cuMemUnmap(address, size) },
                None => unsafe { api.cuMemFree(address) },
            },
        })
    }

    /// Frees idle memory without waiting for the device. `cuMemFree` blocks every thread's CUDA
    /// calls until all kernels have ended. `cuMemFreeAsync` on a new stream does not, and takes
    /// effect when that stream is synchronized.
    pub(super) unsafe fn free_in_own_stream(
        &self,
        kind: MemoryKind,
        address: u64,
    ) -> DriverResult<()> {
        // After a reset, making a stream would call into a context that the program has ended.
        self.free_with(|_| Ok(()))?;
        let Some(queue) = (kind == MemoryKind::Device).then(|| self.create_queue().ok()).flatten()
        else {
            return unsafe { self.free(kind, address) };
        };
        let freed = self.free_with(|api| unsafe {
            api.cuMemFreeAsync(address, raw(queue.0))?;
            api.cuStreamSynchronize(raw(queue.0))
        });
        let destroyed = unsafe { self.destroy_queue(queue) };
        match freed {
            Err(error) if error.failure == Failure::Unsupported => unsafe {
                self.free(kind, address)
            },
            freed => freed.and(destroyed),
        }
    }

    pub(super) unsafe fn register(&self, host: u64, len: u64) -> DriverResult<u64> {
        self.context.enter(|api| unsafe {
            api.cuMemHostRegister(host, len as usize, PORTABLE_AND_MAPPED)?;
            out(|device| api.cuMemHostGetDevicePointer(device, host, 0))
                .inspect_err(|_| _ = api.cuMemHostUnregister(host))
        })
    }

    /// The start and size of the range that holds an address, and its device and host forms. All are
    /// 0 if the driver does not know it.
    pub(super) fn range_attributes(&self, address: u64) -> Option<[u64; 4]> {
        let asked = [
            CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
            CU_POINTER_ATTRIBUTE_RANGE_SIZE,
            CU_POINTER_ATTRIBUTE_DEVICE_POINTER,
            CU_POINTER_ATTRIBUTE_HOST_POINTER,
        ];
        let mut answers = [0u64; 4];
        let places = answers.each_mut().map(|answer| core::ptr::from_mut(answer).cast());
        self.context
            .enter(|api| unsafe {
                api.cuPointerGetAttributes(4, asked.as_ptr(), places.as_ptr(), address)
            })
            .ok()?;
        Some(answers)
    }

    pub(super) fn registered_range(&self, host: u64) -> Option<Locked> {
        let [start, len, device, on_host] = self.range_attributes(host)?;
        // The driver gives the range's start as either a host or a device address, so try both.
        let offset = [host, device]
            .into_iter()
            .map(|at| at.wrapping_sub(start))
            .find(|&offset| offset < len)?;
        (on_host == host).then(|| Locked {
            host: host - offset,
            len,
            device: device.wrapping_sub(offset),
        })
    }

    pub(super) unsafe fn migrate(
        &self,
        queue: Queue,
        direction: Direction,
        address: u64,
        len: u64,
    ) -> DriverResult<()> {
        let to = if direction == Direction::ToHost { HOST } else { self.context.device };
        hint(self.context.enter(|api| unsafe {
            api.cuMemPrefetchAsync(address, len as usize, to, raw(queue.0))
        }))
    }

    pub(super) unsafe fn give_advice(
        &self,
        address: u64,
        len: u64,
        advice: Advice,
    ) -> DriverResult<()> {
        use sys::CUmem_advise::{
            CU_MEM_ADVISE_SET_PREFERRED_LOCATION as PREFER, CU_MEM_ADVISE_SET_READ_MOSTLY,
        };
        let (advice, device) = match advice {
            Advice::ReadMostly => (CU_MEM_ADVISE_SET_READ_MOSTLY, self.context.device),
            Advice::PreferDevice => (PREFER, self.context.device),
            Advice::PreferHost => (PREFER, HOST),
            _ => return Ok(()),
        };
        hint(
            self.context
                .enter(|api| unsafe { api.cuMemAdvise(address, len as usize, advice, device) }),
        )
    }
}

/// A device that cannot migrate memory on demand refuses hints, which changes no result.
fn hint(result: DriverResult<()>) -> DriverResult<()> {
    result.or_else(|error| if error.failure == Failure::DeviceLost { Err(error) } else { Ok(()) })
}

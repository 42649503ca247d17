//! Device memory at addresses of the caller's choice, by CUDA's virtual memory calls.

use crate::api::{Api, out};
use core::ffi::c_int;
use cudarc::driver::sys::{self, CUdevice_attribute::*};
use outboard_core::driver::{DriverError, DriverResult, Failure, MemoryKind};
use parking_lot::Mutex;
use std::collections::BTreeMap;

/// The most address space that [`reserve`] takes temporarily, in bytes.
const MOST_SPARE: usize = 16 << 30;

/// Reserves `len` bytes of address space at `address`.
///
/// CUDA treats the address as a hint, and ignores it while it has spare address space of its own.
/// So this keeps reserving until the spare space is used up, and then frees the unwanted ranges.
pub(crate) fn reserve(api: &Api, address: u64, len: usize) -> DriverResult<()> {
    let why = "the addresses are not available";
    let mut outcome = Err(DriverError::new(Failure::Other, "cuMemAddressReserve", why));
    let mut spare = Vec::new();
    while spare.len() <= MOST_SPARE / len {
        // SAFETY: `out` gives room for the answer, and a reservation replaces nothing.
        match out(|given| unsafe { api.cuMemAddressReserve(given, len, 0, address, 0) }) {
            Ok(given) if given != address => spare.push(given),
            answered => {
                outcome = answered.map(drop);
                break;
            }
        }
    }
    // SAFETY: each was just reserved. One that stays so only wastes addresses.
    spare.into_iter().for_each(|given| _ = unsafe { api.cuMemAddressFree(given, len) });
    outcome
}

fn location(device: c_int) -> sys::CUmemLocation {
    sys::CUmemLocation { type_: sys::CUmemLocationType::CU_MEM_LOCATION_TYPE_DEVICE, id: device }
}

fn properties(api: &Api, device: c_int) -> sys::CUmemAllocationProp {
    let asked = CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WITH_CUDA_VMM_SUPPORTED;
    // SAFETY: `out` gives room for the answer.
    let rdma = out(|value| unsafe { api.cuDeviceGetAttribute(value, asked, device) });
    sys::CUmemAllocationProp {
        type_: sys::CUmemAllocationType::CU_MEM_ALLOCATION_TYPE_PINNED,
        requestedHandleTypes: sys::CUmemAllocationHandleType::CU_MEM_HANDLE_TYPE_NONE,
        location: location(device),
        win32HandleMetaData: core::ptr::null_mut(),
        allocFlags: sys::CUmemAllocationProp_st__bindgen_ty_1 {
            compressionType: 0,
            // Ordinary allocations allow GPUDirect RDMA, so these must too.
            gpuDirectRDMACapable: (rdma == Ok(1)).into(),
            usage: 0,
            reserved: [0; 4],
        },
    }
}

/// The size of each fixed-address allocation, by address.
#[derive(Default)]
pub(crate) struct FixedAllocations(Mutex<BTreeMap<u64, usize>>);

impl FixedAllocations {
    /// # Safety
    ///
    /// The addresses are whole pages of one reservation, and hold no allocation.
    pub(crate) unsafe fn allocate(
        &self,
        api: &Api,
        device: c_int,
        kind: MemoryKind,
        address: u64,
        size: usize,
    ) -> DriverResult<()> {
        if kind != MemoryKind::Device {
            let why = "only device memory can be given an address";
            return Err(DriverError::new(Failure::Unsupported, "cuMemCreate", why));
        }
        let flags = sys::CUmemAccess_flags::CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        let access = |device| sys::CUmemAccessDesc { location: location(device), flags };
        // SAFETY: the caller's promise, and each call gets room for its answer.
        unsafe {
            let memory = out(|memory| api.cuMemCreate(memory, size, &properties(api, device), 0))?;
            let mapped = api.cuMemMap(address, size, 0, memory, 0);
            // From here the mapping alone keeps the memory.
            let _ = api.cuMemRelease(memory);
            mapped?;
            api.cuMemSetAccess(address, size, &access(device), 1)
                .inspect_err(|_| _ = api.cuMemUnmap(address, size))?;
            // Enabling peer access does not cover such memory.
            for peer in 0..out(|count| api.cuDeviceGetCount(count)).unwrap_or(0) {
                if out(|can| api.cuDeviceCanAccessPeer(can, peer, device)) == Ok(1) {
                    let _ = api.cuMemSetAccess(address, size, &access(peer), 1);
                }
            }
        }
        self.0.lock().insert(address, size);
        Ok(())
    }

    /// Returns the size to unmap, if this is a fixed-address allocation.
    pub(crate) fn forget(&self, address: u64) -> Option<usize> {
        self.0.lock().remove(&address)
    }
}

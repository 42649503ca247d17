//! Lists the GPUs and reads their limits, without creating a context.

use crate::api::{Api, out};
use crate::device::Gpu;
use core::ffi::{CStr, c_int};
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use outboard_backend::Discovered;
use outboard_core::driver::{Capabilities, DeviceInfo, DriverResult};

/// The GPUs that CUDA shows this process, or why there are none. It opens none of them.
pub fn discover() -> Result<Vec<Discovered>, String> {
    let api = Api::get()?;
    // SAFETY: `out` gives room for the answer.
    let count = out(|count| unsafe { api.cuDeviceGetCount(count) });
    match count.and_then(|count| {
        (0..count).map(|ordinal| describe(api, ordinal)).collect::<DriverResult<Vec<_>>>()
    }) {
        Ok(devices) if devices.is_empty() => Err("NVIDIA's driver shows no GPU".to_owned()),
        found => found.map_err(|error| error.to_string()),
    }
}

fn describe(api: &'static Api, ordinal: c_int) -> DriverResult<Discovered> {
    let mut name = [0u8; 256];
    // SAFETY: each call gets room for its answer.
    let (device, memory, uuid) = unsafe {
        let device = out(|device| api.cuDeviceGet(device, ordinal))?;
        api.cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as c_int - 1, device)?;
        (
            device,
            out(|bytes| api.cuDeviceTotalMem(bytes, device))?,
            out(|uuid| api.cuDeviceGetUuid(uuid, device))?,
        )
    };
    let get = |attribute: CUdevice_attribute| {
        // SAFETY: `out` gives room for the answer.
        out(|value| unsafe { api.cuDeviceGetAttribute(value, attribute, device) })
            .map(|value| value as u32)
    };

    let mut info = DeviceInfo::MINIMAL;
    info.host_cache = outboard_core::driver::HostCache::Coherent;
    info.capabilities = Capabilities::HOST_MEMORY
        | Capabilities::EVENTS
        | Capabilities::RECT_COPY
        | Capabilities::FILL
        | Capabilities::CALLBACKS
        | Capabilities::FOREIGN_WORK;
    info.capabilities.set(Capabilities::FENCE, api.has_fence());
    for (capability, attribute) in [
        (Capabilities::SHARED_MEMORY, CU_DEVICE_ATTRIBUTE_MANAGED_MEMORY),
        (Capabilities::PINNING, CU_DEVICE_ATTRIBUTE_HOST_REGISTER_SUPPORTED),
        (Capabilities::PAGEABLE_ACCESS, CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS),
        (
            Capabilities::FAST_PAGEABLE_COPY,
            CU_DEVICE_ATTRIBUTE_PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES,
        ),
        (Capabilities::INTEGRATED, CU_DEVICE_ATTRIBUTE_INTEGRATED),
    ] {
        info.capabilities.set(capability, get(attribute)? != 0);
    }
    let concurrent = get(CU_DEVICE_ATTRIBUTE_CONCURRENT_MANAGED_ACCESS)? != 0;
    info.capabilities.set(Capabilities::EXCLUSIVE_SHARED_MEMORY, !concurrent);
    (info.memory, info.alignment) = (memory as u64, 256);
    // The driver maps device memory 2 MiB at a time, and migrates managed memory 64 KiB at a time.
    // Pinning needs no rounding, because the driver itself counts the pages that registered ranges
    // share.
    (info.page_size, info.shared_page_size, info.lock_size) = (2 << 20, 64 << 10, 1);
    info.max_pitch = get(CU_DEVICE_ATTRIBUTE_MAX_PITCH)?.into();
    info.compute_units = get(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT)?;
    info.threads_per_unit = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_MULTIPROCESSOR)?;
    info.warp_size = get(CU_DEVICE_ATTRIBUTE_WARP_SIZE)?;
    info.max_block_threads = get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?;
    info.max_block = [
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
    ];
    info.max_grid = [
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
        get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
    ];
    info.max_shared_bytes = get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?;

    let hex = |bytes: &[u8]| bytes.iter().map(|byte| format!("{byte:02x}")).collect::<String>();
    let groups = [0..4, 4..6, 6..8, 8..10, 10..16].map(|group| hex(&uuid[group]));
    Ok(Discovered {
        name: CStr::from_bytes_until_nul(&name).unwrap_or_default().to_string_lossy().into_owned(),
        architecture: format!(
            "sm_{}{}",
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?,
            get(CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?
        ),
        uid: format!("GPU-{}", groups.join("-")),
        driver: Box::new(Gpu::new(api, device, info)),
    })
}

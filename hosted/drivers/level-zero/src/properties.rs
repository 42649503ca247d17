//! The properties of a GPU that can be queried without a context.

use outboard_core::driver::{Capabilities, DeviceInfo, DriverResult, Nameplate};
use outboard_level_zero_sys::*;

use crate::clock::Counter;
use crate::error::{list, text};
use crate::extensions::Extensions;

pub(crate) struct Properties {
    pub handle: ze_device_handle_t,
    pub name: String,
    pub uuid: String,
    /// The page sizes in it are the usual ones for this kind of device. The real ones take a
    /// context to learn.
    pub info: DeviceInfo,
    /// A larger allocation needs the relaxed-limits extension.
    pub largest_allocation: u64,
    /// The group of engines that both runs kernels and copies.
    pub queue_group: u32,
    pub largest_fill_pattern: usize,
    pub counter: Counter,
    /// Lacks the driver's version, which comes from the platform.
    pub nameplate: Nameplate,
}

// SAFETY: a device handle may be used from any thread.
unsafe impl Send for Properties {}
// SAFETY: several threads may use a device handle at once.
unsafe impl Sync for Properties {}

impl Properties {
    /// `None` if the device is not a GPU that runs kernels.
    pub(crate) fn query(
        api: &Api,
        handle: ze_device_handle_t,
        extensions: Extensions,
    ) -> DriverResult<Option<Self>> {
        // This tag asks for the timer's resolution as a frequency, which is not rounded.
        let mut device = tagged!(ze_device_properties_t, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2);
        // SAFETY: the driver gave the handle, and the pointer is to a local.
        unsafe { ze!(api, zeDeviceGetProperties(handle, &mut device)) }?;
        if device.type_ != ZE_DEVICE_TYPE_GPU {
            return Ok(None);
        }

        let mut compute =
            tagged!(ze_device_compute_properties_t, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES);
        let mut access = tagged!(
            ze_device_memory_access_properties_t,
            ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES
        );
        let memory =
            tagged!(ze_device_memory_properties_t, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES);
        let group = tagged!(
            ze_command_queue_group_properties_t,
            ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES
        );
        // SAFETY: as above, and `list` gives room for `n` items.
        let (memories, groups) = unsafe {
            ze!(api, zeDeviceGetComputeProperties(handle, &mut compute))?;
            ze!(api, zeDeviceGetMemoryAccessProperties(handle, &mut access))?;
            (
                list(memory, |n, to| ze!(api, zeDeviceGetMemoryProperties(handle, n, to)))?,
                list(group, |n, to| {
                    ze!(api, zeDeviceGetCommandQueueGroupProperties(handle, n, to))
                })?,
            )
        };
        let both = ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE
            | ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY;
        let Some((queue_group, group)) = (0..).zip(groups).find(|(_, it)| it.flags & both == both)
        else {
            return Ok(None);
        };

        let integrated = device.flags & ZE_DEVICE_PROPERTY_FLAG_INTEGRATED != 0;
        let usable = |flags| flags & ZE_MEMORY_ACCESS_CAP_FLAG_RW != 0;
        let mut info = launch_limits(&device, &compute);
        info.capabilities =
            Capabilities::EVENTS | Capabilities::CALLBACKS | Capabilities::RECT_COPY;
        for (capability, present) in [
            (Capabilities::HOST_MEMORY, usable(access.hostAllocCapabilities)),
            (Capabilities::SHARED_MEMORY, usable(access.sharedSingleDeviceAllocCapabilities)),
            (Capabilities::PAGEABLE_ACCESS, usable(access.sharedSystemAllocCapabilities)),
            (Capabilities::PINNING, extensions.page_locks),
            (Capabilities::FILL, group.maxMemoryFillPatternSize > 0),
            (Capabilities::INTEGRATED | Capabilities::FAST_PAGEABLE_COPY, integrated),
        ] {
            info.capabilities.set(capability, present);
        }
        // Allocations go to the first memory listed. A device that lists none uses host memory.
        info.memory = memories.first().map_or(0, |it| it.totalSize).max(device.maxMemAllocSize);
        info.lock_size = rustix::param::page_size() as u64;
        info.page_size = if integrated { info.lock_size } else { 64 << 10 };
        info.shared_page_size = info.page_size;
        info.max_pitch = u32::MAX.into();

        let mut nameplate = Nameplate::default();
        nameplate.clock_mhz = device.coreClockRate;
        nameplate.memory_clock_mhz = memories.first().map_or(0, |it| it.maxClockRate);

        Ok(Some(Self {
            handle,
            name: text(&device.name),
            uuid: uuid(device.uuid.id),
            info,
            largest_allocation: device.maxMemAllocSize,
            queue_group,
            largest_fill_pattern: group.maxMemoryFillPatternSize,
            counter: Counter {
                bits: device.kernelTimestampValidBits,
                ticks_per_second: device.timerResolution,
            },
            nameplate,
        }))
    }
}

/// The limits of a launch. A block runs on one subslice, and a hardware thread runs one subgroup.
fn launch_limits(
    device: &ze_device_properties_t,
    compute: &ze_device_compute_properties_t,
) -> DeviceInfo {
    let mut info = DeviceInfo::MINIMAL;
    info.host_cache = outboard_core::driver::HostCache::Coherent;
    let subgroups = compute.subGroupSizes.into_iter().take(compute.numSubGroupSizes as usize);
    info.warp_size = subgroups.max().unwrap_or(device.physicalEUSimdWidth).max(1);
    info.compute_units = device.numSlices.saturating_mul(device.numSubslicesPerSlice).max(1);
    let hardware_threads = device.numEUsPerSubslice.saturating_mul(device.numThreadsPerEU);
    info.max_block_threads = compute.maxTotalGroupSize;
    info.threads_per_unit =
        hardware_threads.saturating_mul(info.warp_size).max(info.max_block_threads);
    info.max_block = [compute.maxGroupSizeX, compute.maxGroupSizeY, compute.maxGroupSizeZ];
    info.max_grid = [compute.maxGroupCountX, compute.maxGroupCountY, compute.maxGroupCountZ];
    info.max_shared_bytes = compute.maxSharedLocalMemory;
    info
}

fn uuid(bytes: [u8; 16]) -> String {
    let hex = format!("{:032x}", u128::from_be_bytes(bytes));
    [&hex[..8], &hex[8..12], &hex[12..16], &hex[16..20], &hex[20..]].join("-")
}

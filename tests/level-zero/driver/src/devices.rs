//! The driver, its two devices and its contexts.
//!
//! `ZE_TEST_DRIVER` picks an older driver: `basic` has no extension, no `zeInitDrivers`, no peer
//! access and no access to pageable memory; `ancient` has no in-order lists either; `blocking`
//! returns from an append only when the command is done; `no-gpu` has only devices of another type;
//! and `short-clock` has a counter that wraps every few seconds.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use outboard_level_zero_sys::*;

use crate::state::{Context, Handle, Outcome, State, answer, chain, enumerate, require_tag};

const DRIVER: Handle = 0x100;
pub(crate) const DEVICES: [Handle; 2] = [0x200, 0x201];

pub(crate) struct Model {
    name: &'static CStr,
    integrated: bool,
    pub memory: u64,
    pub largest_allocation: u64,
    pub page_size: u64,
    pub largest_fill_pattern: usize,
    pub ticks_per_second: u64,
    timestamp_bits: u32,
}

impl Model {
    pub(crate) fn timestamp_bits(&self) -> u32 {
        if profile().short_clock { 25 } else { self.timestamp_bits }
    }
}

pub(crate) const MODELS: [Model; 2] = [
    Model {
        name: c"Test GPU (discrete)",
        integrated: false,
        memory: 8 << 30,
        largest_allocation: 1 << 30,
        page_size: 2 << 20,
        largest_fill_pattern: 128,
        ticks_per_second: 19_200_000,
        timestamp_bits: 64,
    },
    Model {
        name: c"Test GPU (integrated)",
        integrated: true,
        memory: 2 << 30,
        largest_allocation: 256 << 20,
        page_size: 0,
        largest_fill_pattern: 1,
        ticks_per_second: 12_000_000,
        timestamp_bits: 32,
    },
];

pub(crate) const MAX_GROUP: [u32; 3] = [512, 256, 64];
pub(crate) const MAX_GROUP_COUNT: [u32; 3] = [1 << 20, 65535, 65535];
pub(crate) const LOCAL_MEMORY: u32 = 64 << 10;
/// The first group only copies.
pub(crate) const COMPUTE_GROUP: u32 = 1;

pub(crate) struct Profile {
    pub extensions: bool,
    pub in_order: bool,
    pub appends_block: bool,
    gpus: bool,
    short_clock: bool,
}

pub(crate) fn profile() -> &'static Profile {
    static PROFILE: LazyLock<Profile> = LazyLock::new(|| {
        let name = std::env::var("ZE_TEST_DRIVER").unwrap_or_default();
        assert!(
            ["", "basic", "ancient", "blocking", "no-gpu", "short-clock"].contains(&&*name),
            "no such test driver: {name}"
        );
        Profile {
            extensions: name.is_empty(),
            in_order: name != "ancient",
            appends_block: name == "blocking",
            gpus: name != "no-gpu",
            short_clock: name == "short-clock",
        }
    });
    &PROFILE
}

pub(crate) fn exports(entry_point: &str) -> bool {
    entry_point != "zeInitDrivers" || profile().extensions
}

pub(crate) fn index(device: Handle) -> Outcome<usize> {
    require!(DEVICES.contains(&device), "{device:#x} is not a device");
    Ok((device - DEVICES[0]) as usize)
}

fn set_text(array: &mut [c_char], text: &CStr) {
    array.iter_mut().zip(text.to_bytes_with_nul()).for_each(|(to, &byte)| *to = byte as c_char);
}

fn give_driver(state: &State, count: &mut u32, to: *mut Handle) -> Outcome {
    if !state.initialised {
        return answer(ZE_RESULT_ERROR_UNINITIALIZED);
    }
    enumerate(count, to, 1, |_, to| {
        *to = DRIVER;
        Ok(())
    })
}

fn require_driver(driver: Handle) -> Outcome {
    require!(driver == DRIVER, "{driver:#x} is not a driver");
    Ok(())
}

entry_points! {
    fn zeInit(state, _flags: u32) {
        state.initialised = true;
        Ok(())
    }

    fn zeInitDrivers(state, count: &mut u32, to: *mut Handle, kinds: &ze_init_driver_type_desc_t) {
        require_tag(kinds.stype, ZE_STRUCTURE_TYPE_INIT_DRIVER_TYPE_DESC)?;
        state.initialised = true;
        give_driver(state, count, to)
    }

    fn zeDriverGet(state, count: &mut u32, to: *mut Handle) {
        give_driver(state, count, to)
    }

    fn zeDriverGetApiVersion(_, driver: Handle, version: &mut u32) {
        *version = if profile().extensions { ZE_API_VERSION_1_14 } else { ZE_API_VERSION_1_3 };
        require_driver(driver)
    }

    fn zeDriverGetProperties(_, driver: Handle, it: &mut ze_driver_properties_t) {
        it.driverVersion = 0x0103_0000 + if profile().in_order { 30049 } else { 24595 };
        require_driver(driver).and(require_tag(it.stype, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES))
    }

    fn zeDriverGetExtensionProperties(_, driver: Handle, count: &mut u32, to: *mut ze_driver_extension_properties_t) {
        require_driver(driver)?;
        let names = [
            ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME,
            ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME,
            ZE_MEMORY_FREE_POLICIES_EXT_NAME,
            ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME,
            ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME,
        ];
        enumerate(count, to, if profile().extensions { names.len() } else { 0 }, |i, it| {
            set_text(&mut it.name, names[i]);
            it.version = ZE_API_VERSION_1_0;
            Ok(())
        })
    }

    fn zeDeviceGet(_, driver: Handle, count: &mut u32, to: *mut Handle) {
        require_driver(driver)?;
        enumerate(count, to, DEVICES.len(), |i, to| {
            *to = DEVICES[i];
            Ok(())
        })
    }

    fn zeDeviceGetProperties(state, device: Handle, it: &mut ze_device_properties_t) {
        let device = index(device)?;
        let model = &MODELS[device];
        it.timerResolution = if it.stype == ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES {
            1_000_000_000 / model.ticks_per_second
        } else {
            require_tag(it.stype, ZE_STRUCTURE_TYPE_DEVICE_PROPERTIES_1_2)?;
            model.ticks_per_second
        };
        it.type_ = if profile().gpus { ZE_DEVICE_TYPE_GPU } else { ZE_DEVICE_TYPE_VPU };
        it.flags = if model.integrated { ZE_DEVICE_PROPERTY_FLAG_INTEGRATED } else { 0 };
        it.maxMemAllocSize = model.largest_allocation;
        (it.numSlices, it.numSubslicesPerSlice, it.numEUsPerSubslice) = (2, 3, 16);
        (it.numThreadsPerEU, it.physicalEUSimdWidth) = (7, 8);
        (it.timestampValidBits, it.kernelTimestampValidBits) = (64, model.timestamp_bits());
        it.uuid.id = std::array::from_fn(|i| (16 * device + i) as u8);
        set_text(&mut it.name, model.name);
        for usable in chain(it.pNext, &[ZE_STRUCTURE_TYPE_DEVICE_USABLEMEM_SIZE_EXT_PROPERTIES])?.into_values() {
            // SAFETY: its tag says what it is.
            let usable = unsafe { &mut *usable.cast::<ze_device_usablemem_size_ext_properties_t>() };
            usable.currUsableMemSize = model.memory - state.resident_bytes(device);
        }
        Ok(())
    }

    fn zeDeviceGetComputeProperties(_, device: Handle, it: &mut ze_device_compute_properties_t) {
        index(device)?;
        [it.maxGroupSizeX, it.maxGroupSizeY, it.maxGroupSizeZ] = MAX_GROUP;
        [it.maxGroupCountX, it.maxGroupCountY, it.maxGroupCountZ] = MAX_GROUP_COUNT;
        (it.maxTotalGroupSize, it.maxSharedLocalMemory) = (MAX_GROUP[0], LOCAL_MEMORY);
        (it.numSubGroupSizes, it.subGroupSizes) = (3, [8, 16, 32, 999, 999, 999, 999, 999]);
        require_tag(it.stype, ZE_STRUCTURE_TYPE_DEVICE_COMPUTE_PROPERTIES)
    }

    fn zeDeviceGetMemoryProperties(_, device: Handle, count: &mut u32, to: *mut ze_device_memory_properties_t) {
        let model = &MODELS[index(device)?];
        enumerate(count, to, 1, |_, it| {
            it.totalSize = model.memory;
            require_tag(it.stype, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_PROPERTIES)
        })
    }

    fn zeDeviceGetMemoryAccessProperties(_, device: Handle, it: &mut ze_device_memory_access_properties_t) {
        index(device)?;
        let usable = ZE_MEMORY_ACCESS_CAP_FLAG_RW | ZE_MEMORY_ACCESS_CAP_FLAG_ATOMIC;
        (it.hostAllocCapabilities, it.deviceAllocCapabilities) = (usable, usable);
        (it.sharedSingleDeviceAllocCapabilities, it.sharedCrossDeviceAllocCapabilities) = (usable, 0);
        it.sharedSystemAllocCapabilities = if profile().extensions { usable } else { 0 };
        require_tag(it.stype, ZE_STRUCTURE_TYPE_DEVICE_MEMORY_ACCESS_PROPERTIES)
    }

    fn zeDeviceGetCommandQueueGroupProperties(_, device: Handle, count: &mut u32, to: *mut ze_command_queue_group_properties_t) {
        let model = &MODELS[index(device)?];
        enumerate(count, to, 2, |group, it| {
            (it.flags, it.maxMemoryFillPatternSize, it.numQueues) = (ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COPY, 4, 1);
            if group as u32 == COMPUTE_GROUP {
                it.flags |= ZE_COMMAND_QUEUE_GROUP_PROPERTY_FLAG_COMPUTE;
                it.maxMemoryFillPatternSize = model.largest_fill_pattern;
            }
            require_tag(it.stype, ZE_STRUCTURE_TYPE_COMMAND_QUEUE_GROUP_PROPERTIES)
        })
    }

    fn zeDeviceCanAccessPeer(_, device: Handle, peer: Handle, can: &mut ze_bool_t) {
        *can = (index(device)? == index(peer)? || profile().extensions).into();
        Ok(())
    }

    fn zeDeviceGetStatus(state, device: Handle) {
        if state.lost[index(device)?] { answer(ZE_RESULT_ERROR_DEVICE_LOST) } else { Ok(()) }
    }

    fn zeContextCreate(state, driver: Handle, it: &ze_context_desc_t, context: &mut Handle) {
        require_driver(driver).and(require_tag(it.stype, ZE_STRUCTURE_TYPE_CONTEXT_DESC))?;
        *context = state.contexts.add(Context { invalid: false });
        Ok(())
    }

    fn zeContextGetStatus(state, context: Handle) {
        if state.contexts.get(context)?.invalid { answer(ZE_RESULT_ERROR_DEVICE_LOST) } else { Ok(()) }
    }

    fn zeContextDestroy[context](state, context: Handle) {
        state.contexts.get(context)?;
        require!(!state.lists.any(|it| it.context == context), "the context still has a command list");
        require!(!state.pools.any(|it| it.context == context), "the context still has an event pool");
        require!(!state.modules.any(|it| it.context == context), "the context still has a module");
        require!(state.allocations.values().all(|it| it.context != context), "the context still has memory");
        state.contexts.0.remove(&context);
        Ok(())
    }
}

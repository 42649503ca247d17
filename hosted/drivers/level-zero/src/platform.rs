//! One Level Zero driver: its extensions, and the context that its open devices share.
//!
//! Memory can be named only in the context that allocated it, so copies between devices, and host
//! memory that all of them see, need one context for all.

use std::ffi::CStr;
use std::ptr::null_mut;

use outboard_core::driver::{DriverResult, Failure};
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::error::list;
use crate::facts::{self, Facts};

/// In-order command lists came with this version of the specification.
const IN_ORDER_API: ze_api_version_t = ZE_API_VERSION_1_7;
/// Intel's driver had them while it still claimed an older version. This is its release 24.22.
const IN_ORDER_INTEL_DRIVER: u32 = 0x0103_0000 + 29735;

#[derive(Clone, Copy)]
pub(crate) struct Extensions {
    /// The tag of the structure that lifts the limit on one allocation.
    pub relaxed_limits: Option<ze_structure_type_t>,
    pub page_locks: bool,
    pub free_memory: bool,
    pub kernel_group_size: bool,
}

pub(crate) struct Platform {
    pub api: &'static Api,
    pub handle: ze_driver_handle_t,
    pub extensions: Extensions,
    /// Host memory is visible to every device, so it is held to the least of their limits.
    pub largest_host_allocation: u64,
    /// Each context with its users. Only the last is handed out: earlier ones were lost.
    contexts: Mutex<Vec<(ze_context_handle_t, usize)>>,
}

// SAFETY: Level Zero's driver and context handles may be used from any thread.
unsafe impl Send for Platform {}
// SAFETY: as above; a context is destroyed under the lock, by its last user.
unsafe impl Sync for Platform {}

impl Platform {
    /// Describes a driver and its GPUs, or says why it is of no use.
    pub(crate) fn survey(
        api: &'static Api,
        handle: ze_driver_handle_t,
    ) -> Result<(Self, Vec<Facts>), String> {
        let survey = || {
            if !keeps_order(api, handle)? {
                return Ok(Err("has no in-order command lists: Intel's needs release 24.22"));
            }
            let extensions = extensions(api, handle)?;
            // SAFETY: the loader gave the handle, and `list` gives room for `count` devices.
            let devices =
                list(null_mut(), |n, to| unsafe { ze!(api, zeDeviceGet(handle, n, to)) })?;
            let gpus =
                devices.into_iter().filter_map(|it| Facts::ask(api, it, extensions).transpose());
            let gpus = gpus.collect::<DriverResult<Vec<_>>>()?;
            let Some(least) = gpus.iter().map(|gpu| gpu.largest_allocation).min() else {
                return Ok(Err("has no GPU that runs kernels"));
            };
            let contexts = Mutex::default();
            let platform =
                Self { api, handle, extensions, largest_host_allocation: least, contexts };
            DriverResult::Ok(Ok((platform, gpus)))
        };
        let surveyed =
            survey().map_err(|error| format!("the Level Zero driver fails ({error})"))?;
        surveyed.map_err(|lack| format!("the Level Zero driver {lack}"))
    }

    pub(crate) fn retain_context(&self) -> DriverResult<ze_context_handle_t> {
        let mut contexts = self.contexts.lock();
        if let Some((context, users)) = contexts.last_mut() {
            // SAFETY: a context lives as long as it is in the list.
            match unsafe { ze!(self.api, zeContextGetStatus(*context)) } {
                Err(error) if error.failure == Failure::DeviceLost => {}
                status => return status.map(|()| *context).inspect(|_| *users += 1),
            }
        }
        let description = tagged!(ze_context_desc_t, ZE_STRUCTURE_TYPE_CONTEXT_DESC);
        let mut context = null_mut();
        // SAFETY: the loader gave the handle, and the pointers are to locals.
        unsafe { ze!(self.api, zeContextCreate(self.handle, &description, &mut context)) }?;
        contexts.push((context, 1));
        Ok(context)
    }

    /// # Safety
    ///
    /// The caller retained the context, and has destroyed what it made there.
    pub(crate) unsafe fn release_context(&self, context: ze_context_handle_t) -> DriverResult<()> {
        let mut contexts = self.contexts.lock();
        contexts.iter_mut().filter(|it| it.0 == context).for_each(|it| it.1 -= 1);
        if contexts.extract_if(.., |it| it.1 == 0).count() == 0 {
            return Ok(());
        }
        // SAFETY: that was its last user.
        unsafe { ze!(self.api, zeContextDestroy(context)) }
    }
}

/// An older driver may ignore the request for order, and give wrong results.
fn keeps_order(api: &Api, driver: ze_driver_handle_t) -> DriverResult<bool> {
    let mut version = 0;
    // SAFETY: the loader gave the handle, and the pointer is to a local.
    unsafe { ze!(api, zeDriverGetApiVersion(driver, &mut version)) }?;
    Ok(driver_version(api, driver)? >= IN_ORDER_INTEL_DRIVER || version >= IN_ORDER_API)
}

pub(crate) fn driver_version(api: &Api, driver: ze_driver_handle_t) -> DriverResult<u32> {
    let mut properties = tagged!(ze_driver_properties_t, ZE_STRUCTURE_TYPE_DRIVER_PROPERTIES);
    // SAFETY: the loader gave the handle, and the pointer is to a local.
    unsafe { ze!(api, zeDriverGetProperties(driver, &mut properties)) }?;
    Ok(properties.driverVersion)
}

fn extensions(api: &Api, driver: ze_driver_handle_t) -> DriverResult<Extensions> {
    let offered = list(ze_driver_extension_properties_t::default(), |count, to| {
        // SAFETY: the loader gave the handle, and `list` gives room for `count` items.
        unsafe { ze!(api, zeDriverGetExtensionProperties(driver, count, to)) }
    })?;
    let has =
        |name: &CStr| offered.iter().any(|it| facts::text(&it.name) == name.to_string_lossy());
    // The experiment became an extension with the same layout and another tag.
    let relaxed = [
        (
            ZE_RELAXED_ALLOCATION_LIMITS_EXT_NAME,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXT_DESC,
        ),
        (
            ZE_RELAXED_ALLOCATION_LIMITS_EXP_NAME,
            ZE_STRUCTURE_TYPE_RELAXED_ALLOCATION_LIMITS_EXP_DESC,
        ),
    ];
    Ok(Extensions {
        relaxed_limits: relaxed.into_iter().find(|(name, _)| has(name)).map(|(_, tag)| tag),
        page_locks: has(ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME)
            && has(ZE_MEMORY_FREE_POLICIES_EXT_NAME),
        free_memory: has(ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME),
        kernel_group_size: has(ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME),
    })
}

//! One Level Zero driver: its extensions, and the context that its open devices share.
//!
//! An allocation is valid only in the context that made it. So all devices must share one context,
//! to copy between them and to see the same host memory.

use std::ptr::null_mut;

use outboard_core::driver::{DriverResult, Failure};
use outboard_level_zero_sys::*;
use parking_lot::Mutex;

use crate::error::list;
use crate::extensions::Extensions;
use crate::properties::Properties;

/// In-order command lists came with this version of the specification.
const IN_ORDER_API: ze_api_version_t = ZE_API_VERSION_1_7;
/// Intel's driver had them while it still claimed an older version. This is its release 24.22.
const IN_ORDER_INTEL_DRIVER: u32 = 0x0103_0000 + 29735;

pub(crate) struct Platform {
    pub api: &'static Api,
    pub handle: ze_driver_handle_t,
    pub extensions: Extensions,
    /// Host memory is visible to every device, so it is held to the least of their limits.
    pub largest_host_allocation: u64,
    /// What the user adds to the options of every build.
    pub build_options: String,
    /// Each context with its reference count. Only the last is handed out, since the earlier ones
    /// were lost.
    contexts: Mutex<Vec<(ze_context_handle_t, usize)>>,
}

// SAFETY: Level Zero's driver and context handles may be used from any thread.
unsafe impl Send for Platform {}
// SAFETY: as above; a context is destroyed under the lock, by its last user.
unsafe impl Sync for Platform {}

impl Platform {
    /// Describes a driver and its GPUs, or says why it is of no use.
    pub(crate) fn probe(
        api: &'static Api,
        handle: ze_driver_handle_t,
        build_options: &str,
    ) -> Result<(Self, Vec<Properties>), String> {
        let probe = || {
            if !has_in_order_lists(api, handle)? {
                return Ok(Err("has no in-order command lists: Intel's needs release 24.22"));
            }
            let extensions = Extensions::query(api, handle)?;
            // SAFETY: the loader gave the handle, and `list` gives room for `count` devices.
            let devices =
                list(null_mut(), |n, to| unsafe { ze!(api, zeDeviceGet(handle, n, to)) })?;
            let gpus = devices
                .into_iter()
                .filter_map(|it| Properties::query(api, it, extensions).transpose());
            let gpus = gpus.collect::<DriverResult<Vec<_>>>()?;
            let Some(least) = gpus.iter().map(|gpu| gpu.largest_allocation).min() else {
                return Ok(Err("has no GPU that runs kernels"));
            };
            let contexts = Mutex::default();
            let (largest_host_allocation, build_options) = (least, build_options.to_owned());
            let platform =
                Self { api, handle, extensions, largest_host_allocation, build_options, contexts };
            DriverResult::Ok(Ok((platform, gpus)))
        };
        let probed = probe().map_err(|error| format!("the Level Zero driver fails ({error})"))?;
        probed.map_err(|lack| format!("the Level Zero driver {lack}"))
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

/// Whether the driver has in-order command lists. An older one may silently ignore the flag, and
/// give wrong results.
fn has_in_order_lists(api: &Api, driver: ze_driver_handle_t) -> DriverResult<bool> {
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

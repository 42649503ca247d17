//! The optional Level Zero extensions that we use, and which of them a driver has.

use std::ffi::CStr;

use outboard_core::driver::DriverResult;
use outboard_level_zero_sys::*;

use crate::error::{list, text};

#[derive(Clone, Copy)]
pub(crate) struct Extensions {
    /// The `stype` of the structure that lifts the limit on the size of one allocation.
    pub relaxed_limits: Option<ze_structure_type_t>,
    pub page_locks: bool,
    pub free_memory: bool,
    pub kernel_group_size: bool,
}

impl Extensions {
    pub(crate) fn query(api: &Api, driver: ze_driver_handle_t) -> DriverResult<Self> {
        let offered = list(ze_driver_extension_properties_t::default(), |count, to| {
            // SAFETY: the loader gave the handle, and `list` gives room for `count` items.
            unsafe { ze!(api, zeDriverGetExtensionProperties(driver, count, to)) }
        })?;
        let has = |name: &CStr| offered.iter().any(|it| text(&it.name) == name.to_string_lossy());
        // The experimental extension became a standard one, with the same layout and another
        // `stype`.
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
        Ok(Self {
            relaxed_limits: relaxed.into_iter().find(|(name, _)| has(name)).map(|(_, tag)| tag),
            page_locks: has(ZE_EXTERNAL_MEMORY_MAPPING_EXT_NAME)
                && has(ZE_MEMORY_FREE_POLICIES_EXT_NAME),
            free_memory: has(ZE_DEVICE_USABLEMEM_SIZE_PROPERTIES_EXT_NAME),
            kernel_group_size: has(ZE_KERNEL_MAX_GROUP_SIZE_PROPERTIES_EXT_NAME),
        })
    }
}

//! Listing and describing devices.

use super::call::call;
use super::pointers::{output, text, write_sized};
use super::status::ob_status;
use super::types::{ob_device, to_c};
use crate::objects::error::refuse;
use core::ffi::c_char;
use outboard_engine::{backends, discovery};

/// What a device is, and its limits. The texts last as long as the process.
#[repr(C)]
pub struct ob_device_info {
    /// The product's name.
    pub name: *const c_char,
    /// Names this very device in every process, as omp_get_uid_from_device does.
    pub uid: *const c_char,
    /// "cuda", "level-zero" or "cpu".
    pub driver: *const c_char,
    /// What images must be built for, such as "sm_90".
    pub architecture: *const c_char,
    /// Bytes of device memory.
    pub memory: u64,
    /// Multiprocessors, subslices or cores.
    pub compute_units: u32,
    /// Threads that run in lockstep.
    pub warp_size: u32,
    /// The most threads in a block.
    pub max_block_threads: u32,
    /// The most bytes of shared memory for a block.
    pub max_shared_bytes: u32,
    /// The largest block, by dimension.
    pub max_block: [u32; 3],
    /// The largest grid, by dimension.
    pub max_grid: [u32; 3],
}

/// Counts the devices. The GPUs come first, and the CPU devices last.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_device_count(count: *mut usize) -> ob_status {
    call("ob_device_count", |runtime| {
        // SAFETY: the header's terms.
        unsafe { output(count, "count") }?.write(runtime.devices.len());
        Ok(())
    })
}

/// Gives the device with this index, counted from 0. It is opened when it is first used.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_device_get(index: usize, device: *mut *mut ob_device) -> ob_status {
    call("ob_device_get", |runtime| {
        // SAFETY: the header's terms.
        let out = unsafe { output(device, "device") }?;
        let Some(listed) = runtime.devices.get(index) else {
            let (count, reasons) = (runtime.devices.len(), why_no_more());
            refuse!(NotFound, "there is no device {index}: there are {count} devices{reasons}")
        };
        out.write(to_c(listed.handle));
        Ok(())
    })
}

/// Gives the device with this UID.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_device_find(
    uid: *const c_char,
    device: *mut *mut ob_device,
) -> ob_status {
    call("ob_device_find", |runtime| {
        // SAFETY: the header's terms.
        let (uid, out) = unsafe { (text(uid, "uid")?, output(device, "device")?) };
        let Some(listed) =
            runtime.devices.iter().find(|it| it.device.uid().as_bytes() == uid.to_bytes())
        else {
            refuse!(NotFound, "no device has the UID {uid:?}{}", why_no_more())
        };
        out.write(to_c(listed.handle));
        Ok(())
    })
}

/// Describes a device without opening it. `size` is sizeof *info.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_device_describe(
    device: *mut ob_device,
    info: *mut ob_device_info,
    size: usize,
) -> ob_status {
    call("ob_device_describe", |runtime| {
        let listed = runtime.device(device)?;
        let [name, uid, driver, architecture] = listed.texts.each_ref().map(|text| text.as_ptr());
        let limits = listed.device.info();
        let described = ob_device_info {
            name,
            uid,
            driver,
            architecture,
            memory: limits.memory,
            compute_units: limits.compute_units,
            warp_size: limits.warp_size,
            max_block_threads: limits.max_block_threads,
            max_shared_bytes: limits.max_shared_bytes,
            max_block: limits.max_block,
            max_grid: limits.max_grid,
        };
        // SAFETY: the header's terms.
        unsafe { write_sized(info, size, "info", described) }
    })
}

/// The reason of each driver that has found no device, to be appended to a message.
fn why_no_more() -> String {
    let reason = |&backend| {
        let why = discovery::devices(backend).err()?;
        Some(format!("; the {} driver has none: {why}", backend.facts().name))
    };
    backends::all().iter().filter_map(reason).collect()
}

versioned!(ob_device_count ob_device_get ob_device_find ob_device_describe);

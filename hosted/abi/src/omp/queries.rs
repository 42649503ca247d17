//! The routines that ask about devices and mappings, and the one that pauses devices.

use super::memory::{FAILED, span};
use super::{deferred_waits, devices, diagnostics, libomp, loading};
use crate::boundary::{Result, address, or_report, pointer};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use outboard_core::internal::prelude::*;
use outboard_engine::Executor;
use outboard_tools as tools;

const HOST_UID: &CStr = c"HOST";
const INVALID_DEVICE: c_int = -2;
const HARD_PAUSE: c_int = 2;
/// What libomp passes for `omp_pause_resource_all`.
const ALL_DEVICES: c_int = -11;

fn host_number() -> c_int {
    devices::all().len() as c_int
}

/// What `look_up` finds for a host address on a device. On the host, that is the address itself.
#[inline]
fn translate(
    host: *const c_void,
    device: c_int,
    look_up: impl FnOnce(&Executor<'static>, u64) -> Option<u64>,
) -> Result<Option<u64>> {
    let host = Some(address(host)).filter(|&host| host != 0);
    let Some((target, host)) = devices::loaded(device.into())?.zip(host) else { return Ok(host) };
    Ok(look_up(&target.executor(), host))
}

export! {@quick
    fn omp_target_is_present(host: *const c_void, device: c_int) -> c_int {
        or_report("omp_target_is_present", 0, || Ok(translate(host, device, Executor::translate)?.is_some().into()))
    }
}

export! {
    fn omp_get_num_devices() -> c_int {
        host_number()
    }

    /// libomp asks this first, and finds it wherever we are in the search order.
    fn __tgt_get_num_devices() -> c_int {
        host_number()
    }

    fn omp_get_initial_device() -> c_int {
        host_number()
    }

    fn omp_get_device_num() -> c_int {
        host_number()
    }

    fn omp_get_uid_from_device(device: c_int) -> *const c_char {
        or_report("omp_get_uid_from_device", null(), || match device {
            INVALID_DEVICE => Ok(null()),
            _ => Ok(devices::by_number(device.into())?.map_or(HOST_UID, |target| &target.uid).as_ptr()),
        })
    }

    fn omp_get_device_from_uid(uid: *const c_char) -> c_int {
        // SAFETY: the program gives null or a C string.
        let uid = (!uid.is_null()).then(|| unsafe { CStr::from_ptr(uid) });
        let mut uids = devices::all().iter().map(|target| &*target.uid).chain([HOST_UID]);
        uids.position(|known| Some(known) == uid).map_or(INVALID_DEVICE, |number| number as c_int)
    }

    /// The most memory that a team can have to itself. OpenMP has one access group, so that is ignored.
    fn omp_get_gprivate_limit(device: c_int, _access: c_int) -> usize {
        or_report("omp_get_gprivate_limit", 0, || Ok(devices::by_number(device.into())?.map_or(0, |target| target.device.info().max_shared_bytes as usize)))
    }

    fn omp_get_mapped_ptr(host: *const c_void, device: c_int) -> *mut c_void {
        or_report("omp_get_mapped_ptr", null_mut(), || {
            let found = translate(host, device, Executor::address_in_kernels)?;
            deferred_waits::hand_out();
            if tools::is_on() && let Some(target) = found.and(devices::by_number(device.into())?) {
                tools::hand_out(target.device, address(host));
            }
            Ok(pointer(found.unwrap_or(0)))
        })
    }

    fn omp_target_is_accessible(host: *const c_void, len: usize, device: c_int) -> c_int {
        or_report("omp_target_is_accessible", 0, || match devices::by_number(device.into())? {
            _ if host.is_null() => Ok(0),
            Some(target) => {
                let range = span(host, len)?;
                let is_accessible = target.executor().is_accessible(range)?;
                if is_accessible {
                    tools::check::note_accessible(target.device, range.start());
                }
                Ok(is_accessible.into())
            }
            None => Ok(1),
        })
    }

    /// A soft pause gives back cached memory. A hard one gives back everything, the context too.
    fn tgt_pause_resource(kind: c_int, device: c_int) -> c_int {
        or_report("omp_pause_resource", FAILED, || {
            let targets = if device == ALL_DEVICES { Vec::from_iter(loading::usable()) } else { Vec::from_iter(devices::by_number(device.into())?) };
            libomp::wait_for_tasks();
            deferred_waits::wait();
            for target in targets {
                // SAFETY: OpenMP lets a program pause only outside every region, and drops its data.
                if kind == HARD_PAUSE { unsafe { loading::reset(target) }? } else { target.executor().trim()? }
            }
            Ok(0)
        })
    }
}

export! {
    fn __tgt_set_info_flag(topics: u32) {
        diagnostics::set_topics(topics);
    }

    fn ompx_dump_mapping_tables() {
        devices::all().iter().copied().for_each(diagnostics::show_table);
    }

    /// Returns whether it printed anything.
    fn __tgt_print_device_info(device: i64) -> c_int {
        or_report("__tgt_print_device_info", 0, || {
            let Some(target) = devices::by_number(device)? else { return Ok(0) };
            let (device, info) = (target.device, target.device.info());
            diagnostics::inform(target, format_args!("{}, {}, {}, {} bytes of memory, {} compute units", device.name(), device.architecture(), device.uid(), info.memory, info.compute_units));
            Ok(1)
        })
    }
}

also_as_libomp! { omp_get_uid_from_device omp_get_device_from_uid }

//! Identifying the plugin, counting, opening and closing GPUs, and OpenACC's device queries.

use crate::boundary::{or_report, pointer};
use crate::gomp::devices::{attached, close, gpu, of_this_thread, open, opened, slot, slots};
use crate::gomp::gpu::Gpu;
use crate::gomp::{libgomp, stop, succeeds};
use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ptr::{from_ref, null, null_mut};
use outboard_core::driver::Capabilities;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::say;
use outboard_process::files;

const CAN_OPENMP: c_uint = 1 << 2;
const CAN_OPENACC: c_uint = 1 << 3;
const NVIDIA_PTX: c_int = 5;

const UNIFIED_ADDRESS: c_uint = 0x10;
const UNIFIED_SHARED_MEMORY: c_uint = 0x20;
const REVERSE_OFFLOAD: c_uint = 0x80;
const SELF_MAPS: c_uint = 0x400;

const MEMORY: c_int = 1;
const FREE_MEMORY: c_int = 2;
const NAME: c_int = 0x10001;
const VENDOR: c_int = 0x10002;
const DRIVER: c_int = 0x10003;

/// Why the GPUs cannot serve a program with these `requires` clauses.
fn unmet_requirement(required: c_uint) -> Option<String> {
    let unknown =
        required & !(UNIFIED_ADDRESS | UNIFIED_SHARED_MEMORY | REVERSE_OFFLOAD | SELF_MAPS);
    if unknown != 0 {
        return Some(format!("the program requires something unknown ({unknown:#x})"));
    }
    let clauses = [(SELF_MAPS, "self_maps"), (UNIFIED_SHARED_MEMORY, "unified_shared_memory")];
    let (_, clause) = clauses.into_iter().find(|(bit, _)| required & bit != 0)?;
    let release = &libgomp::get().release;
    if !release.can_share_memory {
        // libgomp asks whether a device shares memory before it tells us what the program requires.
        // So it would go on making copies, and a copy back to the host would undo what kernels
        // wrote through host pointers.
        let number = release.number;
        return Some(format!(
            "the program requires {clause}, which libgomp {number} cannot give on a GPU"
        ));
    }
    // libgomp takes all of a plugin's devices or none.
    let mut devices = slots().iter().map(|slot| slot.device);
    let unable = devices.find(|device| !device.info().has(Capabilities::PAGEABLE_ACCESS))?;
    Some(format!(
        "the program requires {clause}, and {} cannot reach pageable memory",
        unable.name()
    ))
}

entry_points! {
    /// libgomp's first call, which asks for the version of the plugin interface.
    ///
    /// An unknown libgomp ends the program here. If we returned a version that it does not expect,
    /// it would go on without us and run every region on the host.
    fn GOMP_OFFLOAD_version() -> c_uint {
        // libgomp is found by the caller's address, not by file name: packages rename their copies,
        // and LLVM has a `libgomp.so.1` too.
        let Some(file) = files::caller().and_then(files::at) else {
            stop(format_args!("cannot tell which libgomp loaded GCC's plugin"))
        };
        let libgomp = libgomp::register(&file.addresses, file.path().as_os_str());
        #[cfg(target_arch = "x86_64")]
        crate::gomp::wrappers::prepare();
        libgomp.release.interface
    }

    fn GOMP_OFFLOAD_get_name() -> *const c_char {
        c"nvptx".as_ptr()
    }

    /// libgomp keeps the string, and never frees it.
    fn GOMP_OFFLOAD_get_uid(ordinal: c_int) -> *const c_char {
        or_report("omp_get_uid_from_device", null(), || Ok(slot(ordinal)?.properties().uid.as_ptr()))
    }

    fn GOMP_OFFLOAD_get_caps() -> c_uint {
        CAN_OPENMP | CAN_OPENACC
    }

    fn GOMP_OFFLOAD_get_type() -> c_int {
        NVIDIA_PTX
    }

    /// Returns -1 if there are devices, but they do not meet the program's `requires` clauses.
    /// Not every release passes the argument.
    fn GOMP_OFFLOAD_get_num_devices(required: c_uint) -> c_int {
        let required = if libgomp::get().release.tells_requirements { required } else { 0 };
        let Some(why) = unmet_requirement(required).filter(|_| !slots().is_empty()) else {
            return slots().len() as c_int;
        };
        say(format_args!("warning: the GPUs are left out: {why}"));
        -1
    }

    fn GOMP_OFFLOAD_init_device(ordinal: c_int) -> bool {
        succeeds("opening a device", || open(ordinal))
    }

    fn GOMP_OFFLOAD_fini_device(ordinal: c_int) -> bool {
        if outboard_process::state::is_exiting() {
            // At exit there is no need to free anything, but queued kernels must finish and print, and
            // destructors must run. A fault that nobody has waited for still fails the program.
            let working = opened(ordinal).ok().filter(|open| open.gpu.executor().state() == DeviceState::Ready);
            return working.is_none_or(|open| {
                succeeds("work that was queued at exit", || open.gpu.synchronize())
                    && succeeds("finishing an image at exit", || open.run_destructors())
            });
        }
        // libgomp has unloaded the images, which ran their destructors.
        succeeds("closing a device", || close(slot(ordinal)?))
    }

    /// Returns libgomp's union of a number and a string pointer.
    fn GOMP_OFFLOAD_openacc_get_property(ordinal: c_int, property: c_int) -> *const c_char {
        or_report("acc_get_property", null(), || {
            let slot = slot(ordinal)?;
            Ok(match property {
                MEMORY => pointer(slot.device.info().memory),
                FREE_MEMORY => pointer(gpu(ordinal)?.free_memory()?),
                NAME => slot.properties().name.as_ptr(),
                VENDOR => c"Nvidia".as_ptr(),
                DRIVER => slot.properties().driver.as_ptr(),
                _ => null(),
            })
        })
    }

    /// Called when a thread first uses a device, or changes to it.
    fn GOMP_OFFLOAD_openacc_create_thread_data(ordinal: c_int) -> *const Gpu {
        or_report("attaching a thread", null(), || {
            attached(ordinal).map(from_ref)
        })
    }

    fn GOMP_OFFLOAD_openacc_destroy_thread_data(_gpu: *const Gpu) {}

    fn GOMP_OFFLOAD_openacc_cuda_get_current_device() -> *const c_int {
        of_this_thread().map_or(null(), |gpu| &gpu.handle)
    }

    fn GOMP_OFFLOAD_openacc_cuda_get_current_context() -> *mut c_void {
        or_report("acc_get_current_cuda_context", null_mut(), || {
            of_this_thread().map_or(Ok(null_mut()), |gpu| Ok(pointer(gpu.executor().native()?.context)))
        })
    }
}

//! The libgomp that loaded us: its release, and the functions that it exports for plugins.

use super::places::Places;
use super::releases::{self, NEWEST, OLDEST, Release, ReverseCopies};
use super::stop;
use crate::boundary::{Failure, Result};
use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::ops::Range;
use libloading::os::unix::Library;
use std::ffi::OsStr;
use std::sync::OnceLock;

/// The start of libgomp's record of an OpenACC thread.
#[repr(C)]
pub(super) struct Thread {
    devices_and_mappings: [*const c_void; 4],
    /// Set while the thread is in a construct or routine that is being profiled.
    pub(super) profile: *mut ProfileInfo,
    pub(super) api: *mut ApiInfo,
}

/// The start of `acc_prof_info`.
#[repr(C)]
pub(super) struct ProfileInfo {
    pub(super) event: c_int,
}

/// The start of `acc_api_info`.
#[repr(C)]
pub(super) struct ApiInfo {
    pub(super) api: c_int,
}

/// Copies bytes for libgomp and waits. It takes the destination, the source, the length and a token.
type Copier = unsafe extern "C" fn(u64, u64, u64, *const c_void);

/// `GOMP_PLUGIN_target_rev`, which runs a reverse-offload region. It takes the function, the number
/// of mappings, their addresses, sizes and kinds, the device, and the means for its copies.
#[derive(Clone, Copy)]
pub(super) enum RunOnHost {
    /// The means are a copier to the host, one to the device, and their token.
    ByCallbacks(
        unsafe extern "C" fn(u64, u64, u64, u64, u64, c_int, Copier, Copier, *const c_void),
    ),
    /// The means are an `AsyncQueue`.
    OnQueue(unsafe extern "C" fn(u64, u64, u64, u64, u64, c_int, *const c_void)),
}

/// The routines of OpenMP that our wrappers call.
pub(super) struct Routines {
    pub(super) default_device: extern "C" fn() -> c_int,
    pub(super) is_present: extern "C" fn(u64, c_int) -> c_int,
    pub(super) level: extern "C" fn() -> c_int,
    pub(super) in_final: extern "C" fn() -> c_int,
    pub(super) can_cancel: extern "C" fn() -> c_int,
    pub(super) wait_for_dependences: unsafe extern "C" fn(u64),
}

pub(super) struct Libgomp {
    pub(super) release: Release,
    /// Where the library is loaded.
    pub(super) addresses: Range<u64>,
    pub(super) routines: Routines,
    pub(super) debug: unsafe extern "C" fn(c_int, *const c_char, ...),
    pub(super) default_dimension: extern "C" fn(c_uint) -> c_int,
    /// What `create_thread_data` gave for this thread.
    pub(super) thread_data: extern "C" fn() -> *const c_void,
    pub(super) thread: extern "C" fn() -> *const Thread,
    pub(super) dispatch: unsafe extern "C" fn(*mut ProfileInfo, *mut c_void, *mut ApiInfo),
    pub(super) run_on_host: Option<RunOnHost>,
    pub(super) places: Places,
}

static LIBGOMP: OnceLock<Libgomp> = OnceLock::new();

// libgomp loads its plugin with `dlopen`, which searches the program's RPATH before LD_LIBRARY_PATH
// and may find GCC's own plugin there. But `dlopen` first checks the names by which loaded
// libraries have already been opened. So we open ourselves by the plugin's name as soon as we are
// loaded.
outboard_process::on_load!(ON_LOAD, take_the_name());

fn take_the_name() {
    // SAFETY: this loads nothing. If the name leads elsewhere, the error is cleared.
    unsafe {
        libc::dlopen(c"libgomp-plugin-nvptx.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror();
    }
}

/// The libgomp that has loaded us, if one has yet.
#[inline]
pub(super) fn registered() -> Option<&'static Libgomp> {
    LIBGOMP.get()
}

#[inline]
pub(super) fn get() -> &'static Libgomp {
    LIBGOMP.get().unwrap_or_else(|| stop(format_args!("GCC's plugin was not loaded by libgomp")))
}

/// Binds the libgomp that is loaded at these addresses, or ends the program if we cannot be its plugin.
pub(super) fn register(addresses: &Range<u64>, path: &OsStr) -> &'static Libgomp {
    let bound = Libgomp::bind(addresses, path).unwrap_or_else(|why| {
        stop(format_args!(
            "cannot be the plugin of {}: {why}. Outboard serves the shared libgomp of GCC {OLDEST} to {NEWEST}; run the program with one of those, or without Outboard",
            path.display()
        ))
    });
    let first = LIBGOMP.get_or_init(|| bound);
    if first.addresses != *addresses {
        stop(format_args!(
            "cannot be the plugin of {}: another copy of libgomp in this program has loaded it already",
            path.display()
        ));
    }
    first
}

impl Libgomp {
    fn bind(addresses: &Range<u64>, path: &OsStr) -> Result<Self> {
        // SAFETY: the library is loaded already, so this runs none of it.
        let library = unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
            .map_err(|_| {
                Failure::new("it is linked into the program, and lends plugins nothing")
            })?;
        // SAFETY: only whether the symbol exists is used.
        let has = |name: &CStr| unsafe { library.get::<*const c_void>(name) }.is_ok();
        let release = releases::identify(has, || std::fs::read(path).ok()).map_err(Failure::new)?;
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: each field has the type that this release gives that function.
                *unsafe { library.get($name) }
                    .map_err(|_| Failure::new(format_args!("it has no function {:?}", $name)))?
            };
        }
        let bound = Self {
            release,
            addresses: addresses.clone(),
            routines: Routines {
                default_device: find!(c"omp_get_default_device"),
                is_present: find!(c"omp_target_is_present"),
                level: find!(c"omp_get_level"),
                in_final: find!(c"omp_in_final"),
                can_cancel: find!(c"omp_get_cancellation"),
                wait_for_dependences: find!(c"GOMP_taskwait_depend"),
            },
            debug: find!(c"GOMP_PLUGIN_debug"),
            default_dimension: find!(c"GOMP_PLUGIN_acc_default_dim"),
            thread_data: find!(c"GOMP_PLUGIN_acc_thread"),
            thread: find!(c"GOMP_PLUGIN_goacc_thread"),
            dispatch: find!(c"GOMP_PLUGIN_goacc_profiling_dispatch"),
            run_on_host: match release.reverse_offload {
                Some(ReverseCopies::ByCallbacks) => {
                    Some(RunOnHost::ByCallbacks(find!(c"GOMP_PLUGIN_target_rev")))
                }
                Some(ReverseCopies::OnQueue) => {
                    Some(RunOnHost::OnQueue(find!(c"GOMP_PLUGIN_target_rev")))
                }
                None => None,
            },
            // SAFETY: it is libgomp, and is never closed.
            places: unsafe { Places::find(&library) }
                .ok_or_else(|| Failure::new("it has no functions for places"))?,
        };
        // The function pointers are used until exit, so the library is never closed.
        library.into_raw();
        Ok(bound)
    }
}

//! The libgomp that loaded us: which ABI it speaks, and the functions that it lends its plugins.

use super::profiling::{ApiInfo, ProfileInfo, Thread};
use super::queues::AsyncQueue;
use super::stop;
use crate::boundary::{Failure, Result};
use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use libloading::os::unix::Library;
use outboard_process::files;
use std::ffi::OsStr;
use std::sync::OnceLock;

/// A release whose plugin interface we know.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Abi {
    Gcc12,
    Gcc14,
}

/// Runs a reverse-offload request: function, count, addresses, sizes, kinds, device and queue.
type RunOnHost = unsafe extern "C" fn(u64, u64, u64, u64, u64, c_int, *const AsyncQueue);

pub(super) struct Libgomp {
    pub(super) abi: Abi,
    /// Where it is loaded.
    base: u64,
    pub(super) debug: unsafe extern "C" fn(c_int, *const c_char, ...),
    pub(super) default_dimension: extern "C" fn(c_uint) -> c_int,
    /// What `create_thread_data` gave for this thread.
    pub(super) thread_data: extern "C" fn() -> *const c_void,
    pub(super) thread: extern "C" fn() -> *const Thread,
    pub(super) dispatch: unsafe extern "C" fn(*mut ProfileInfo, *mut c_void, *mut ApiInfo),
    pub(super) run_on_host: Option<RunOnHost>,
    places: extern "C" fn() -> c_int,
    place_size: extern "C" fn(c_int) -> c_int,
    place_cores: unsafe extern "C" fn(c_int, *mut c_int),
}

static LIBGOMP: OnceLock<Libgomp> = OnceLock::new();

// libgomp's `dlopen` searches the program's RPATH before LD_LIBRARY_PATH, and may find GCC's own
// plugin there. But first it looks at the names that loaded libraries have been asked for by.
outboard_process::on_load!(ON_LOAD, take_the_name());

fn take_the_name() {
    // SAFETY: this loads nothing. If the name leads elsewhere, the error is cleared.
    unsafe {
        libc::dlopen(c"libgomp-plugin-nvptx.so.1".as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
        libc::dlerror();
    }
}

#[inline]
pub(super) fn get() -> &'static Libgomp {
    LIBGOMP.get().unwrap_or_else(|| stop(format_args!("GCC's plugin was not loaded by libgomp")))
}

impl Libgomp {
    fn bind(base: u64, path: &OsStr) -> Result<Self> {
        // SAFETY: the library is loaded already, so this runs none of it.
        let library = unsafe { Library::open(Some(path), libc::RTLD_LAZY | libc::RTLD_NOLOAD) }
            .map_err(|_| {
                Failure::new("it is linked into the program, and lends plugins nothing")
            })?;
        // SAFETY: only whether the symbol exists is used.
        let has = |name: &CStr| unsafe { library.get::<*const c_void>(name) }.is_ok();
        // It keeps its version to itself, but each release added functions.
        let abi = match () {
            _ if has(c"omp_get_uid_from_device") => fail!("it is from GCC 15 or later"),
            _ if has(c"GOMP_target_map_indirect_ptr") => Abi::Gcc14,
            _ if has(c"GOMP_PLUGIN_target_rev") => fail!("it is from GCC 13"),
            _ if has(c"GOMP_teams4") => Abi::Gcc12,
            _ => fail!("it is from GCC 11 or earlier"),
        };
        macro_rules! find {
            ($name:literal) => {
                // SAFETY: each field has the type that libgomp 12 and 14 give that function.
                *unsafe { library.get($name) }
                    .map_err(|_| Failure::new(format_args!("it has no function {:?}", $name)))?
            };
        }
        let bound = Self {
            abi,
            base,
            debug: find!(c"GOMP_PLUGIN_debug"),
            default_dimension: find!(c"GOMP_PLUGIN_acc_default_dim"),
            thread_data: find!(c"GOMP_PLUGIN_acc_thread"),
            thread: find!(c"GOMP_PLUGIN_goacc_thread"),
            dispatch: find!(c"GOMP_PLUGIN_goacc_profiling_dispatch"),
            run_on_host: if abi == Abi::Gcc14 {
                Some(find!(c"GOMP_PLUGIN_target_rev"))
            } else {
                None
            },
            places: find!(c"omp_get_num_places"),
            place_size: find!(c"omp_get_place_num_procs"),
            place_cores: find!(c"omp_get_place_proc_ids"),
        };
        // The functions are kept for good, and so is the library.
        library.into_raw();
        Ok(bound)
    }

    /// The cores of OpenMP's places. There are none unless threads are bound.
    pub(super) fn cores(&self) -> impl Iterator<Item = usize> {
        (0..(self.places)()).flat_map(|place| {
            let mut cores = vec![0; (self.place_size)(place).max(0) as usize];
            // SAFETY: it writes as many numbers as the place has cores.
            unsafe { (self.place_cores)(place, cores.as_mut_ptr()) };
            cores.into_iter().map(|core| core as usize)
        })
    }
}

entry_points! {
    /// libgomp's first call. Given a number that it does not expect, it would go on without us
    /// and run every region on the host.
    fn GOMP_OFFLOAD_version() -> c_uint {
        // Its name proves nothing: packages rename their copies, and LLVM has a `libgomp.so.1` too.
        let Some(file) = files::caller().and_then(files::at) else {
            stop(format_args!("cannot tell which libgomp loaded GCC's plugin"))
        };
        let (base, path) = (file.addresses.start, &file.path().into_os_string());
        let bound = Libgomp::bind(base, path).unwrap_or_else(|why| {
            stop(format_args!(
                "cannot be the plugin of {}: {why}. Outboard serves the shared libgomp of GCC 12 and 14; run the program with one of those, or without Outboard",
                path.display()
            ))
        });
        match LIBGOMP.get_or_init(|| bound) {
            first if first.base != base => stop(format_args!(
                "cannot be the plugin of {}: another copy of libgomp in this program has loaded it already",
                path.display()
            )),
            Libgomp { abi: Abi::Gcc12, .. } => 1,
            Libgomp { abi: Abi::Gcc14, .. } => 3,
        }
    }
}

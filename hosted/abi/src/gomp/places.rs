//! OpenMP's places, which tell what cores the process had before libgomp bound its main thread.
//!
//! With `OMP_PROC_BIND`, libgomp does that in its constructor, before we can read the thread's affinity.

use core::ffi::c_int;
use libloading::os::unix::Library;

pub(super) struct Places {
    count: extern "C" fn() -> c_int,
    size: extern "C" fn(c_int) -> c_int,
    cores: unsafe extern "C" fn(c_int, *mut c_int),
}

impl Places {
    /// # Safety
    ///
    /// The library's functions of these names are OpenMP's, and stay loaded.
    pub(super) unsafe fn find(library: &Library) -> Option<Self> {
        // SAFETY: the caller's promise.
        unsafe {
            Some(Self {
                count: *library.get(c"omp_get_num_places").ok()?,
                size: *library.get(c"omp_get_place_num_procs").ok()?,
                cores: *library.get(c"omp_get_place_proc_ids").ok()?,
            })
        }
    }

    /// Lets Outboard's threads use their cores. There are none unless threads are bound.
    pub(super) fn allow(&self) {
        outboard_process::cores::allow((0..(self.count)()).flat_map(|place| {
            let mut cores = vec![0; (self.size)(place).max(0) as usize];
            // SAFETY: it writes as many numbers as the place has cores.
            unsafe { (self.cores)(place, cores.as_mut_ptr()) };
            cores.into_iter().map(|core| core as usize)
        }));
    }
}

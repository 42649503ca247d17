//! The events of OpenACC's profiling interface that libgomp leaves to its plugin.

use super::libgomp::{self, Thread};
use crate::boundary::pointer;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};

const ALLOC: c_int = 8;
const FREE: c_int = 9;
pub(super) const LAUNCH_START: c_int = 18;
pub(super) const LAUNCH_END: c_int = 19;
pub(super) const UPLOAD_START: c_int = 20;
pub(super) const UPLOAD_END: c_int = 21;

const PARALLEL_CONSTRUCT: c_int = 0;
const CUDA_API: c_int = 1;

/// `acc_data_event_info` or `acc_launch_event_info`. They differ only in the meaning of `name` and
/// `details`.
#[repr(C)]
pub(super) struct Event {
    event: c_int,
    valid_bytes: c_int,
    construct: c_int,
    implicit: c_int,
    /// Belongs to the profiling tool, and must be kept from a start event to its end event.
    tool: *mut c_void,
    name: *const c_char,
    details: [*const c_void; 3],
}

impl Event {
    #[inline]
    fn new(name: *const c_char, details: [u64; 3]) -> Self {
        Self {
            event: 0,
            valid_bytes: size_of::<Self>() as c_int,
            construct: PARALLEL_CONSTRUCT,
            implicit: 1,
            tool: null_mut(),
            name,
            details: details.map(|detail| pointer::<c_void>(detail).cast_const()),
        }
    }

    #[inline]
    pub(super) fn data(bytes: u64, host: u64, device: u64) -> Self {
        Self::new(null(), [bytes, host, device])
    }

    #[inline]
    pub(super) fn launch(kernel: &CStr, gangs_workers_vector: [u32; 3]) -> Self {
        Self::new(kernel.as_ptr(), gangs_workers_vector.map(u64::from))
    }

    /// Calls the program's profiling callbacks, if this thread is being profiled. The callbacks may
    /// call back into the plugin.
    #[inline]
    pub(super) fn send(&mut self, event: c_int) {
        let libgomp = libgomp::get();
        // SAFETY: the thread's record is null or its own, and libgomp sets both pointers together.
        unsafe {
            let Some(&Thread { profile, api, .. }) = (libgomp.thread)().as_ref() else { return };
            if !profile.is_null() {
                (self.event, (*profile).event, (*api).api) = (event, event, CUDA_API);
                (libgomp.dispatch)(profile, core::ptr::from_mut(self).cast(), api);
            }
        }
    }
}

/// Whether this thread is in a construct or routine that is being profiled.
#[inline]
pub(super) fn is_on() -> bool {
    // SAFETY: the thread's record is null or its own.
    unsafe { (libgomp::get().thread)().as_ref() }.is_some_and(|thread| !thread.profile.is_null())
}

#[inline]
pub(super) fn allocated(memory: u64, size: u64) {
    Event::data(size, 0, memory).send(ALLOC);
}

#[inline]
pub(super) fn freed(memory: u64) {
    // The size is given as unknown.
    Event::data(u64::MAX, 0, memory).send(FREE);
}

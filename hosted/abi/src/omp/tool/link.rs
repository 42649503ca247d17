//! The link to an OMPT tool. libomp starts the tool and keeps its callbacks; we ask it for them.

use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, Ordering};
use std::sync::OnceLock;

/// `ompt_data_t`.
pub(super) type Data = u64;
pub(super) type Lookup = unsafe extern "C" fn(*const c_char) -> *mut c_void;
pub(super) type Finalize = unsafe extern "C" fn(*mut Data);

/// `ompt_start_tool_result_t`.
#[repr(C)]
pub(crate) struct Client {
    pub(super) initialize: Option<unsafe extern "C" fn(Option<Lookup>, c_int, *mut Data) -> c_int>,
    pub(super) finalize: Option<Finalize>,
    pub(super) data: Data,
}

pub(super) struct Link {
    pub(super) lookup: Lookup,
    get_callback: unsafe extern "C" fn(c_int, *mut *mut c_void) -> c_int,
    pub(super) task_data: unsafe extern "C" fn() -> *mut Data,
    pub(super) target_task_data: unsafe extern "C" fn() -> *mut Data,
}

static LINK: OnceLock<Link> = OnceLock::new();
pub(super) static ACTIVE: AtomicBool = AtomicBool::new(false);

#[inline]
pub(in crate::omp) fn is_active() -> bool {
    ACTIVE.load(Ordering::Relaxed)
}

pub(super) fn link() -> Option<&'static Link> {
    LINK.get().filter(|_| is_active())
}

/// A function for each event, which gives the tool's callback if it has one at present.
macro_rules! callbacks {
    ($($name:ident = $event:literal: fn($($type:ty),*);)*) => {$(
        #[allow(clippy::type_complexity, reason = "the signatures are OpenMP's")]
        pub(super) fn $name() -> Option<unsafe extern "C" fn($($type),*)> {
            let mut callback = null_mut();
            // SAFETY: libomp gives null or what the tool set for this event, which has this signature.
            unsafe {
                (link()?.get_callback)($event, &mut callback);
                core::mem::transmute::<*mut c_void, Option<unsafe extern "C" fn($($type),*)>>(callback)
            }
        }
    )*};
}

callbacks! {
    target = 8: fn(c_int, c_int, c_int, *mut Data, u64, u64);
    data_op = 9: fn(u64, u64, c_int, u64, c_int, u64, c_int, u64, u64);
    submit = 10: fn(u64, u64, c_uint);
    device_initialize = 12: fn(c_int, *const c_char, *const c_void, Lookup, *const c_char);
    device_finalize = 13: fn(c_int);
    device_load = 14: fn(c_int, *const c_char, i64, *const c_void, usize, *const u8, *const c_void, u64);
    device_unload = 15: fn(c_int, u64);
    target_emi = 33: fn(c_int, c_int, c_int, *mut Data, *mut Data, *mut Data, u64);
    data_op_emi = 34: fn(c_int, *mut Data, *mut Data, *mut u64, c_int, u64, c_int, u64, c_int, u64, u64);
    submit_emi = 35: fn(c_int, *mut Data, *mut u64, c_uint);
}

/// libomp calls this only if there is a tool.
pub(super) unsafe extern "C" fn initialize(
    lookup: Option<Lookup>,
    _host: c_int,
    _data: *mut Data,
) -> c_int {
    /// # Safety
    ///
    /// `T` is the type of libomp's function of that name.
    unsafe fn entry<T>(lookup: Lookup, name: &CStr) -> Option<T> {
        // SAFETY: the caller's promise.
        unsafe {
            Some(lookup(name.as_ptr()))
                .filter(|found| !found.is_null())
                .map(|found| core::mem::transmute_copy(&found))
        }
    }
    // SAFETY: the fields have the types of the functions that they name.
    let found = lookup.and_then(|lookup| unsafe {
        Some(Link {
            lookup,
            get_callback: entry(lookup, c"ompt_get_callback")?,
            task_data: entry(lookup, c"ompt_get_task_data")?,
            target_task_data: entry(lookup, c"ompt_get_target_task_data")?,
        })
    });
    let linked = found.is_some_and(|found| LINK.set(found).is_ok());
    ACTIVE.store(linked, Ordering::Release);
    linked.into()
}

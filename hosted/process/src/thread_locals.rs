//! Destructors of `liboutboard.so`'s thread-local values.
//!
//! Rust registers each with the C library, which takes the dynamic loader's lock for that. A thread's
//! first region would then hang if a library's constructor were waiting for that thread. And the values
//! would be gone before the program's own thread-local objects, whose destructors may run regions.
//! So the library keeps its own list under a pthread key, whose destructor runs after those.

use core::ffi::{c_int, c_void};
use std::sync::LazyLock;

type Destructor = unsafe extern "C" fn(*mut c_void);

struct Link {
    destructor: Destructor,
    value: *mut c_void,
    earlier: *mut Link,
}

static KEY: LazyLock<Option<libc::pthread_key_t>> = LazyLock::new(|| {
    let mut key = 0;
    // SAFETY: there is room for the key, whose values are all lists.
    (unsafe { libc::pthread_key_create(&mut key, Some(destroy)) } == 0).then_some(key)
});

/// A destructor that registers another sets the key again, and the C library then calls this again.
unsafe extern "C" fn destroy(list: *mut c_void) {
    let mut next = list.cast::<Link>();
    while !next.is_null() {
        // SAFETY: `register` leaked the box, and its caller vouched for the call.
        unsafe {
            let Link { destructor, value, earlier } = *Box::from_raw(next);
            destructor(value);
            next = earlier;
        }
    }
}

/// What [`own_thread_locals!`](crate::own_thread_locals) puts in place of `__cxa_thread_atexit_impl`.
///
/// # Safety
///
/// `destructor` may be called with `value` when this thread ends, and is never unloaded.
pub unsafe extern "C" fn register(
    destructor: Destructor,
    value: *mut c_void,
    _library: *mut c_void,
) -> c_int {
    // With no key left, the value is never destroyed, which is sound.
    let Some(key) = *KEY else { return 0 };
    // SAFETY: the key has been made, and holds null or a list.
    unsafe {
        let link = Link { destructor, value, earlier: libc::pthread_getspecific(key).cast() };
        libc::pthread_setspecific(key, Box::into_raw(Box::new(link)).cast())
    }
}

/// Makes the shared library that holds this use [its own list](mod@crate::thread_locals).
#[macro_export]
macro_rules! own_thread_locals {
    () => {
        unsafe extern "C" fn register_thread_local(
            destructor: unsafe extern "C" fn(*mut core::ffi::c_void),
            value: *mut core::ffi::c_void,
            library: *mut core::ffi::c_void,
        ) -> core::ffi::c_int {
            // SAFETY: the standard library makes the same promise to the function that this replaces.
            unsafe { $crate::thread_locals::register(destructor, value, library) }
        }
        core::arch::global_asm!(
            // As the standard library declares it. It still wins over the C library's.
            ".weak __cxa_thread_atexit_impl",
            ".hidden __cxa_thread_atexit_impl",
            ".set __cxa_thread_atexit_impl, {}",
            sym register_thread_local,
        );
    };
}

//! The test driver's controls.

use std::ffi::{CStr, c_char};
use std::sync::LazyLock;

use libloading::Library;

/// Whether `run` has put the test driver under the loader.
pub fn present() -> Result<(), String> {
    let absent = "the test driver is not set up: use tests/run level-zero";
    std::env::var_os("OUTBOARD_TEST_ZE_DRIVER").map(drop).ok_or_else(|| absent.to_owned())
}

macro_rules! call {
    ($name:ident($($argument:expr => $type:ty),*) -> $result:ty) => {
        // SAFETY: this is the function's signature in the test driver.
        unsafe { DRIVER.get::<unsafe extern "C" fn($($type),*) -> $result>(stringify!($name)).unwrap()($($argument),*) }
    };
}

static DRIVER: LazyLock<Library> = LazyLock::new(|| {
    // SAFETY: the test driver does nothing when it is loaded.
    unsafe { Library::new(std::env::var_os("OUTBOARD_TEST_ZE_DRIVER").unwrap()) }.unwrap()
});

/// Lets `skip` of the `calls` pass and fails the next `times`. They are one function's, or all
/// "releases", or all "others".
pub fn fail(calls: &CStr, skip: u64, times: u64, result: u32) {
    call!(ze_test_fail(calls.as_ptr() => *const c_char, skip => u64, times => u64, result => u32) -> ())
}

pub fn hang_next_command() {
    call!(ze_test_hang_next_command() -> ())
}

pub fn recover() {
    call!(ze_test_recover() -> ())
}

pub fn live_objects() -> usize {
    call!(ze_test_live_objects() -> usize)
}

/// The calls since the last time whose name starts with `prefix`, each with its details.
pub fn calls(prefix: &str) -> Vec<String> {
    let trace = call!(ze_test_take_trace() -> *mut c_char);
    // SAFETY: it is a C string from `malloc`, and ours.
    let text = unsafe {
        let text = CStr::from_ptr(trace).to_string_lossy().into_owned();
        libc::free(trace.cast());
        text
    };
    text.lines().skip(1).filter(|call| call.starts_with(prefix)).map(str::to_owned).collect()
}

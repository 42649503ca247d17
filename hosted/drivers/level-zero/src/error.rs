//! Helpers for calling Level Zero, and the translation of its results into the core's errors.

use std::ffi::c_char;

use outboard_core::driver::{DriverError, DriverResult, Failure};
use outboard_level_zero_sys::*;

/// Makes a call through an [`Api`] or a session, and checks its result.
macro_rules! ze {
    ($caller:expr, $function:ident($($argument:expr),* $(,)?)) => {{
        #[allow(unused_imports, reason = "a generic caller has the trait in scope already")]
        use $crate::error::Caller as _;
        $caller.check(stringify!($function), $caller.api().$function($($argument),*))
    }};
}

/// Makes a structure of the given `stype`, in which every field not named is zero.
macro_rules! tagged {
    ($type:ident, $stype:expr $(, $field:ident: $value:expr)* $(,)?) => {{
        #[allow(clippy::needless_update)]
        let structure = $type { stype: $stype, $($field: $value,)* ..Default::default() };
        structure
    }};
}

/// What [`ze!`] calls through.
pub(crate) trait Caller {
    fn api(&self) -> &Api;

    fn check(&self, call: &'static str, result: ze_result_t) -> DriverResult<()> {
        translate(call, result)
    }
}

impl Caller for Api {
    fn api(&self) -> &Api {
        self
    }
}

pub(crate) fn translate(call: &'static str, result: ze_result_t) -> DriverResult<()> {
    use Failure::*;
    let (failure, text) = match result {
        ZE_RESULT_SUCCESS => return Ok(()),
        ZE_RESULT_NOT_READY => (Other, "the work has not completed"),
        ZE_RESULT_ERROR_DEVICE_LOST => (DeviceLost, "the device hung, was reset or was removed"),
        ZE_RESULT_ERROR_DEVICE_REQUIRES_RESET => (DeviceLost, "the device requires a reset"),
        ZE_RESULT_ERROR_OUT_OF_HOST_MEMORY => (OutOfMemory, "out of host memory"),
        ZE_RESULT_ERROR_OUT_OF_DEVICE_MEMORY => (OutOfMemory, "out of device memory"),
        ZE_RESULT_ERROR_UNSUPPORTED_SIZE => (OutOfMemory, "the size is more than the device takes"),
        ZE_RESULT_ERROR_UNSUPPORTED_FEATURE
        | ZE_RESULT_ERROR_UNSUPPORTED_VERSION
        | ZE_RESULT_ERROR_UNSUPPORTED_ENUMERATION => {
            (Unsupported, "the driver does not support it")
        }
        ZE_RESULT_ERROR_INVALID_KERNEL_NAME => (NotFound, "the module has no such kernel"),
        ZE_RESULT_ERROR_INVALID_GLOBAL_NAME => (NotFound, "the module has no such variable"),
        ZE_RESULT_ERROR_MODULE_BUILD_FAILURE => (Other, "the module does not compile"),
        ZE_RESULT_ERROR_MODULE_LINK_FAILURE | ZE_RESULT_ERROR_INVALID_MODULE_UNLINKED => {
            (Other, "the module imports something that is not defined")
        }
        ZE_RESULT_ERROR_INVALID_NATIVE_BINARY => {
            (Other, "the image is neither SPIR-V nor a native binary for this device")
        }
        ZE_RESULT_ERROR_UNINITIALIZED => (Other, "no driver is initialised"),
        ZE_RESULT_ERROR_INSUFFICIENT_PERMISSIONS => (Other, "permission denied"),
        ZE_RESULT_ERROR_DEPENDENCY_UNAVAILABLE => {
            (Other, "a library that the driver needs is absent")
        }
        ZE_RESULT_ERROR_NOT_AVAILABLE => (Other, "the resource is in use elsewhere"),
        ZE_RESULT_ERROR_DEVICE_IN_LOW_POWER_STATE => (Other, "the device is in a low-power state"),
        ZE_RESULT_ERROR_HANDLE_OBJECT_IN_USE => (Other, "the object is still in use"),
        ZE_RESULT_ERROR_INVALID_ARGUMENT => (Other, "invalid argument"),
        ZE_RESULT_ERROR_INVALID_SIZE => (Other, "invalid size"),
        ZE_RESULT_ERROR_UNSUPPORTED_ALIGNMENT => (Other, "unsupported alignment"),
        ZE_RESULT_ERROR_OVERLAPPING_REGIONS => (Other, "the regions overlap"),
        ZE_RESULT_ERROR_INVALID_GROUP_SIZE_DIMENSION => {
            (Other, "the kernel cannot have this block")
        }
        ZE_RESULT_ERROR_INVALID_GLOBAL_WIDTH_DIMENSION => {
            (Other, "the kernel cannot have this grid")
        }
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_INDEX => {
            (Other, "the kernel has no such parameter")
        }
        ZE_RESULT_ERROR_INVALID_KERNEL_ARGUMENT_SIZE => (Other, "the parameter has another size"),
        _ => (Other, "the Level Zero driver reports an error"),
    };
    Err(DriverError::new(failure, call, text).with_code(result as i32))
}

/// Whether Level Zero failed with this result.
pub(crate) fn is(error: &DriverError, result: ze_result_t) -> bool {
    error.code == result as i32
}

/// Turns the result of a query or a timed wait into whether the work has completed.
pub(crate) fn completed(result: DriverResult<()>) -> DriverResult<bool> {
    match result {
        Err(error) if is(&error, ZE_RESULT_NOT_READY) => Ok(false),
        other => other.map(|()| true),
    }
}

/// Takes every step, and returns the first failure.
pub(crate) fn all(steps: impl Iterator<Item = DriverResult<()>>) -> DriverResult<()> {
    #[allow(clippy::manual_try_fold, reason = "a failure must not end the teardown")]
    steps.fold(Ok(()), Result::and)
}

/// Level Zero's two-call enumeration: asks for a count, and then for that many items.
pub(crate) fn list<T: Clone>(
    blank: T,
    mut ask: impl FnMut(&mut u32, *mut T) -> DriverResult<()>,
) -> DriverResult<Vec<T>> {
    let mut count = 0;
    ask(&mut count, std::ptr::null_mut())?;
    let mut items = vec![blank; count as usize];
    if count > 0 {
        ask(&mut count, items.as_mut_ptr())?;
        items.truncate(count as usize);
    }
    Ok(items)
}

/// The text in a C array, which need not hold a terminator.
pub(crate) fn text(array: &[c_char]) -> String {
    let bytes: Vec<u8> = array.iter().map(|&c| c as u8).take_while(|&byte| byte != 0).collect();
    String::from_utf8_lossy(&bytes).into_owned()
}

//! The header's structures and numbers, as the newest release has them.

use crate::objects::error::{Code, Result};
use core::ffi::{c_char, c_void};
use core::fmt;
use core::mem::MaybeUninit;

pub(super) const VERSION: &str = "v0.0.1";

pub(super) type DeviceVisitor =
    unsafe extern "C" fn(crate::objects::handles::Handle, *mut c_void) -> bool;
pub(super) type HostFunction = unsafe extern "C" fn(*mut c_void);

#[repr(C)]
#[derive(Debug)]
pub(crate) struct CodeLocation {
    pub(super) function: *const c_char,
    pub(super) file: *const c_char,
    pub(super) line: u32,
    pub(super) column: u32,
}

#[repr(C)]
#[derive(Debug)]
pub(crate) struct LaunchSize {
    /// Unused, as in LLVM: all three dimensions always count.
    dimensions: usize,
    pub(super) groups: [u32; 3],
    pub(super) group_size: [u32; 3],
    pub(super) shared_bytes: usize,
}

/// `ol_init_args_t`. A later release may add members, which its `size` then counts.
#[repr(C)]
pub(crate) struct InitArguments {
    pub(super) size: usize,
    pub(super) platform_count: u32,
    pub(super) platforms: *const u32,
}

/// `ol_kernel_launch_prop_t`.
#[repr(C)]
pub(crate) struct LaunchProperty {
    pub(super) kind: u32,
    pub(super) data: *const c_void,
}

/// An output parameter, which may be null.
#[repr(transparent)]
pub(crate) struct Out<'a, T>(Option<&'a mut MaybeUninit<T>>);

impl<'a, T> Out<'a, T> {
    pub(super) fn required(self, name: &str) -> Result<&'a mut MaybeUninit<T>> {
        required(self.0, name)
    }

    pub(super) fn optional(self) -> Option<&'a mut MaybeUninit<T>> {
        self.0
    }

    /// # Safety
    ///
    /// The address is 0, or that of a `T` which may be written for `'a`.
    pub(super) unsafe fn at(address: u64) -> Self {
        // SAFETY: the caller's promise.
        Self(unsafe { crate::boundary::pointer::<MaybeUninit<T>>(address).as_mut() })
    }
}

impl<T> fmt::Debug for Out<'_, T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.as_ref().map_or(core::ptr::null(), |place| place.as_ptr()).fmt(f)
    }
}

/// Refuses a null pointer argument. `name` is the argument's name in the header.
#[inline]
pub(super) fn required<T>(pointer: Option<T>, name: &str) -> Result<T> {
    pointer.ok_or_else(|| Code::InvalidNullPointer.because(format_args!("{name} is null")))
}

/// The same for a raw pointer, as an address.
#[inline]
pub(super) fn non_null<T>(pointer: *const T, name: &str) -> Result<u64> {
    required(Some(crate::boundary::address(pointer)).filter(|&address| address != 0), name)
}

/// Defines each group of numbers as a module.
macro_rules! numbers {
    ($($group:ident { $($name:ident = $value:literal,)* })*) => {$(
        pub(super) mod $group {
            $(pub(in crate::ol) const $name: u32 = $value;)*
        }
    )*};
}

numbers! {
    backend { UNKNOWN = 0, CUDA = 1, AMDGPU = 2, LEVEL_ZERO = 3, HOST = 4, }
    device_type { GPU = 2, CPU = 3, HOST = 4, }
    platform { NAME = 0, VENDOR_NAME = 1, VERSION = 2, BACKEND = 3, }
    device {
        TYPE = 0, PLATFORM = 1, NAME = 2, PRODUCT_NAME = 3, UID = 4, VENDOR = 5, DRIVER_VERSION = 6,
        MAX_WORK_GROUP_SIZE = 7, MAX_WORK_GROUP_SIZE_PER_DIMENSION = 8,
        MAX_WORK_SIZE = 9, MAX_WORK_SIZE_PER_DIMENSION = 10,
        VENDOR_ID = 11, NUM_COMPUTE_UNITS = 12, MAX_CLOCK_FREQUENCY = 13, MEMORY_CLOCK_RATE = 14,
        ADDRESS_BITS = 15, MAX_MEM_ALLOC_SIZE = 16, GLOBAL_MEM_SIZE = 17, WORK_GROUP_LOCAL_MEM_SIZE = 18,
        SINGLE_FP_CONFIG = 19, DOUBLE_FP_CONFIG = 20, HALF_FP_CONFIG = 21,
        NATIVE_VECTOR_WIDTH_CHAR = 22, NATIVE_VECTOR_WIDTH_DOUBLE = 27, NATIVE_VECTOR_WIDTH_HALF = 28,
        SINGLE_FP_SUPPORT = 29, DOUBLE_FP_SUPPORT = 30, HALF_FP_SUPPORT = 31, COOPERATIVE_LAUNCH_SUPPORT = 32,
    }
    memory { DEVICE = 0, BASE = 1, SIZE = 2, TYPE = 3, }
    memory_type { HOST = 0, DEVICE = 1, MANAGED = 2, }
    queue { DEVICE = 0, EMPTY = 1, }
    event { QUEUE = 0, IS_COMPLETE = 1, }
    event_flags { ENABLE_PROFILING = 1, }
    migration { TO_DEVICE = 1, TO_HOST = 2, }
    launch_property { NONE = 0, IS_COOPERATIVE = 1, }
    context { NUM_DEVICES = 0, DEVICES = 1, PLATFORM = 2, }
    symbol { KIND = 0, ADDRESS = 1, SIZE = 2, }
    symbol_kind { KERNEL = 0, GLOBAL_VARIABLE = 1, }
}

//! The routines that ask an interop object for its handles.

use super::interop::{CUDA_DRIVER, EMPTY, Interop, OTHER, SUCCESS};
use crate::boundary::pointer;
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};

const NO_VALUE: c_int = 1;
const OUT_OF_RANGE: c_int = -2;
const IS_INTEGER: c_int = -3;
const IS_POINTER: c_int = -4;
const IS_STRING: c_int = -5;

/// OpenMP's numbers for vendors.
const VENDOR_UNKNOWN: isize = 0;
const VENDOR_NVIDIA: isize = 11;

#[derive(Clone, Copy)]
enum Value {
    Integer(isize),
    Pointer(u64),
    String(&'static CStr),
    /// An integer to CUDA, which programs written for LLVM ask for as a pointer.
    Device(u64),
}

struct Property {
    name: &'static CStr,
    /// With its C type.
    value: Option<(Value, &'static CStr)>,
}

/// # Safety
///
/// `interop` is null or a live object of ours.
unsafe fn property(interop: *const Interop, id: c_int) -> Result<Property, c_int> {
    // SAFETY: the caller's promise.
    let interop = unsafe { interop.as_ref() }.ok_or(EMPTY)?;
    let (cuda, driver) = (interop.runtime.is_some(), interop.runtime == Some(CUDA_DRIVER));
    let integer = |value| Some((Value::Integer(value), c"int"));
    let string = |value| Some((Value::String(value), c"const char *"));
    let (name, value) = match id {
        -1 => (
            c"fr_id",
            interop.runtime.map(|runtime| (Value::Integer(runtime as isize), c"omp_interop_fr_t")),
        ),
        -2 => (c"fr_name", string(if driver { c"cuda_driver" } else { c"cuda" }).filter(|_| cuda)),
        -3 => (c"vendor", integer(if cuda { VENDOR_NVIDIA } else { VENDOR_UNKNOWN })),
        -4 => (c"vendor_name", string(if cuda { c"nvidia" } else { c"unknown" })),
        -5 => (c"device_num", integer(interop.target.number as isize)),
        -6 => (c"platform", None),
        -7 => (
            c"device",
            cuda.then_some((
                Value::Device(interop.native.device),
                if driver { c"CUdevice" } else { c"int" },
            )),
        ),
        -8 => (
            c"device_context",
            cuda.then_some((Value::Pointer(interop.native.context), c"CUcontext")),
        ),
        -9 => {
            let stream = interop.stream.filter(|_| cuda);
            (
                c"targetsync",
                stream.map(|stream| {
                    (Value::Pointer(stream), if driver { c"CUstream" } else { c"cudaStream_t" })
                }),
            )
        }
        _ => return Err(OUT_OF_RANGE),
    };
    Ok(Property { name, value })
}

/// The property's value if `pick` takes it, with the return code in `code`.
///
/// # Safety
///
/// As for [`property`], and `code` is null or can be written.
unsafe fn get<T>(
    interop: *const Interop,
    id: c_int,
    code: *mut c_int,
    pick: impl Fn(Value) -> Option<T>,
) -> Option<T> {
    // SAFETY: the caller's promise.
    let (property, code) = unsafe { (property(interop, id), code.as_mut()) };
    let picked = property.and_then(|property| {
        let (value, _) = property.value.ok_or(NO_VALUE)?;
        pick(value).ok_or(match value {
            Value::Integer(_) | Value::Device(_) => IS_INTEGER,
            Value::Pointer(_) => IS_POINTER,
            Value::String(_) => IS_STRING,
        })
    });
    if let Some(code) = code {
        *code = *picked.as_ref().err().unwrap_or(&SUCCESS);
    }
    picked.ok()
}

export! {
    /// Outboard defines none beyond OpenMP's.
    fn omp_get_num_interop_properties(_interop: *const Interop) -> c_int {
        0
    }

    fn omp_get_interop_int(interop: *const Interop, id: c_int, code: *mut c_int) -> isize {
        let pick = |value| match value {
            Value::Integer(integer) => Some(integer),
            Value::Device(device) => Some(device as isize),
            _ => None,
        };
        // SAFETY: OpenMP asks for a live object or none, and for room for any code.
        unsafe { get(interop, id, code, pick) }.unwrap_or(0)
    }

    fn omp_get_interop_ptr(interop: *const Interop, id: c_int, code: *mut c_int) -> *mut c_void {
        let pick = |value| match value {
            Value::Pointer(handle) | Value::Device(handle) => Some(pointer(handle)),
            _ => None,
        };
        // SAFETY: OpenMP asks for a live object or none, and for room for any code.
        unsafe { get(interop, id, code, pick) }.unwrap_or(null_mut())
    }

    fn omp_get_interop_str(interop: *const Interop, id: c_int, code: *mut c_int) -> *const c_char {
        let pick = |value| if let Value::String(text) = value { Some(text.as_ptr()) } else { None };
        // SAFETY: OpenMP asks for a live object or none, and for room for any code.
        unsafe { get(interop, id, code, pick) }.unwrap_or(null())
    }

    fn omp_get_interop_name(interop: *const Interop, id: c_int) -> *const c_char {
        // SAFETY: OpenMP asks for a live object or none, and for room for any code.
        unsafe { property(interop, id) }.map_or(null(), |property| property.name.as_ptr())
    }

    fn omp_get_interop_type_desc(interop: *const Interop, id: c_int) -> *const c_char {
        // SAFETY: OpenMP asks for a live object or none, and for room for any code.
        unsafe { property(interop, id) }.ok().and_then(|property| property.value).map_or(null(), |(_, name)| name.as_ptr())
    }

    /// The spelling that libomp looks for.
    fn omp_get_interop_rec_desc(interop: *const Interop, code: c_int) -> *const c_char {
        // SAFETY: the same parameters.
        unsafe { omp_get_interop_rc_desc(interop, code) }
    }

    fn omp_get_interop_rc_desc(_interop: *const Interop, code: c_int) -> *const c_char {
        match code {
            NO_VALUE => c"the object has no value for this property".as_ptr(),
            SUCCESS => c"success".as_ptr(),
            EMPTY => c"the object is omp_interop_none".as_ptr(),
            OUT_OF_RANGE => c"there is no such property".as_ptr(),
            IS_INTEGER => c"the property is an integer: use omp_get_interop_int".as_ptr(),
            IS_POINTER => c"the property is a pointer: use omp_get_interop_ptr".as_ptr(),
            IS_STRING => c"the property is a string: use omp_get_interop_str".as_ptr(),
            OTHER => c"the request is not valid".as_ptr(),
            _ => null(),
        }
    }
}

also_as_libomp! {
    omp_get_num_interop_properties omp_get_interop_int omp_get_interop_ptr omp_get_interop_str
    omp_get_interop_name omp_get_interop_type_desc omp_get_interop_rc_desc
}

//! OpenMP's interop objects, which lend the program CUDA's handles and a stream.

use crate::boundary::{Failure, Result, pointer};
use crate::gomp::stream::Stream;
use crate::gomp::{devices, stop};
use core::ffi::{CStr, c_char, c_int, c_void};
use core::ptr::{null, null_mut};
use outboard_core::driver::Native;
use outboard_process::state::check_fork;
use std::sync::{Arc, Weak};

// What an `interop` construct does with an object.
const INIT: c_int = 0;
const USE: c_int = 1;
const DESTROY: c_int = 2;

// Values of `omp_interop_property_t`.
const RUNTIME_ID: c_int = -1;
const RUNTIME_NAME: c_int = -2;
const VENDOR: c_int = -3;
const VENDOR_NAME: c_int = -4;
const DEVICE_NUMBER: c_int = -5;
const DEVICE: c_int = -7;
const CONTEXT: c_int = -8;
const STREAM: c_int = -9;

// Values of `omp_interop_rc_t`.
const SUCCESS: c_int = 0;
const NO_VALUE: c_int = 1;
const IS_INTEGER: c_int = -3;
const IS_POINTER: c_int = -4;
const IS_STRING: c_int = -5;

const NVIDIA: isize = 11;
/// Stands before and after the runtimes of each entry of a `prefer_type` list.
const SEPARATOR: u8 = 0x80;

/// A foreign runtime, with its C types for a device, a context if it has any, and a stream.
struct Runtime {
    id: u8,
    name: &'static CStr,
    device: &'static CStr,
    context: Option<&'static CStr>,
    stream: &'static CStr,
}

/// The first is the default. On NVIDIA's GPUs, HIP's handles are CUDA's.
static RUNTIMES: [Runtime; 3] = [
    Runtime { id: 1, name: c"cuda", device: c"int", context: None, stream: c"cudaStream_t" },
    Runtime {
        id: 2,
        name: c"cuda_driver",
        device: c"CUdevice",
        context: Some(c"CUcontext"),
        stream: c"CUstream",
    },
    Runtime {
        id: 5,
        name: c"hip",
        device: c"hipDevice_t",
        context: Some(c"hipCtx_t"),
        stream: c"hipStream_t",
    },
];

/// What an `omp_interop_t` points to. libgomp allocates it as zeros, and sets `device_number`.
#[repr(C)]
struct Object {
    stream: u64,
    ours: Option<Box<Lent>>,
    runtime: c_int,
    device_number: c_int,
}

struct Lent {
    runtime: &'static Runtime,
    native: Native,
    /// The device's list owns the stream, which ends with the device if the object outlasts that.
    stream: Weak<Stream>,
}

enum Value {
    Integer(isize),
    Pointer(u64),
    String(&'static CStr),
}

/// The first runtime of a `prefer_type` list that we have.
///
/// # Safety
///
/// The list is null or the compiler's. After its runtimes each entry has its attributes, which are
/// C strings up to an empty one.
unsafe fn preferred(mut list: *const u8) -> Option<&'static Runtime> {
    let mut next = || {
        // SAFETY: the caller's promise, and nothing is read after the end.
        let byte = unsafe { list.as_ref() }.copied().unwrap_or(0);
        list = list.wrapping_add(1);
        byte
    };
    while next() == SEPARATOR {
        let mut named = core::iter::repeat_with(&mut next).take_while(|&id| id != SEPARATOR);
        if let Some(found) = named.find_map(|id| RUNTIMES.iter().find(|known| known.id == id)) {
            return Some(found);
        }
        while next() != 0 {
            while next() != 0 {}
        }
    }
    None
}

impl Object {
    fn init(&mut self, ordinal: c_int, runtime: &'static Runtime, with_stream: bool) -> Result<()> {
        let gpu = devices::gpu(ordinal)?;
        let mut lent = Lent { runtime, native: gpu.executor().native()?, stream: Weak::new() };
        if with_stream {
            let stream = gpu.queues.add(Stream::ordered(gpu.device)?);
            (self.stream, lent.stream) = (stream.expose(), Arc::downgrade(&stream));
        }
        (self.runtime, self.ours) = (runtime.id.into(), Some(Box::new(lent)));
        Ok(())
    }

    fn wait(&self) -> Result<()> {
        check_fork().map_err(Failure::new)?;
        let stream = self.ours.as_ref().and_then(|lent| lent.stream.upgrade());
        Ok(stream.map_or(Ok(()), |stream| stream.wait())?)
    }

    fn destroy(&mut self, ordinal: c_int) -> Result<()> {
        self.wait()?;
        let stream = self.ours.take().and_then(|lent| lent.stream.upgrade());
        stream.map_or(Ok(()), |stream| devices::gpu(ordinal)?.queues.remove(stream))
    }

    fn value(&self, property: c_int) -> Option<Value> {
        let Lent { runtime, native, .. } = &**self.ours.as_ref()?;
        Some(match property {
            RUNTIME_ID => Value::Integer(runtime.id.into()),
            RUNTIME_NAME => Value::String(runtime.name),
            VENDOR => Value::Integer(NVIDIA),
            VENDOR_NAME => Value::String(c"nvidia"),
            DEVICE_NUMBER => Value::Integer(self.device_number as isize),
            DEVICE => Value::Integer(native.device as isize),
            CONTEXT if runtime.context.is_some() => Value::Pointer(native.context),
            STREAM if self.stream != 0 => Value::Pointer(self.stream),
            _ => return None,
        })
    }

    /// The property's value if `pick` takes it. `code` is told why not.
    fn get<T>(
        &self,
        property: c_int,
        code: Option<&mut c_int>,
        pick: impl FnOnce(&Value) -> Option<T>,
    ) -> Option<T> {
        let value = self.value(property);
        let picked = value.as_ref().and_then(pick);
        if let Some(code) = code {
            *code = match value {
                _ if picked.is_some() => SUCCESS,
                Some(Value::Integer(_)) => IS_INTEGER,
                Some(Value::Pointer(_)) => IS_POINTER,
                Some(Value::String(_)) => IS_STRING,
                None => NO_VALUE,
            };
        }
        picked
    }
}

entry_points! {
    /// It cannot return an error, and libgomp holds no lock, so a failure ends the program.
    fn GOMP_OFFLOAD_interop(object: *mut Object, ordinal: c_int, action: c_int, with_stream: bool, preferences: *const u8) {
        // SAFETY: the object is libgomp's and the list is the compiler's. Threads may use an object
        // together, but not while one of them makes or destroys it.
        let done = unsafe {
            match action {
                INIT => (*object).init(ordinal, preferred(preferences).unwrap_or(&RUNTIMES[0]), with_stream),
                USE => (*object).wait(),
                DESTROY => (*object).destroy(ordinal),
                _ => Err(Failure::new(format_args!("libgomp asks for an unknown action, {action}"))),
            }
        };
        done.unwrap_or_else(|failure| stop(format_args!("an interop object on device {ordinal}: {failure}")));
    }

    fn GOMP_OFFLOAD_get_interop_int(object: &Object, property: c_int, code: Option<&mut c_int>) -> isize {
        let pick = |value: &Value| match *value {
            Value::Integer(integer) => Some(integer),
            // GCC's plugin gives the stream in this form too.
            Value::Pointer(stream) if property == STREAM => Some(stream as isize),
            _ => None,
        };
        object.get(property, code, pick).unwrap_or(0)
    }

    fn GOMP_OFFLOAD_get_interop_ptr(object: &Object, property: c_int, code: Option<&mut c_int>) -> *mut c_void {
        let pick = |value: &Value| if let Value::Pointer(handle) = *value { Some(pointer(handle)) } else { None };
        object.get(property, code, pick).unwrap_or(null_mut())
    }

    fn GOMP_OFFLOAD_get_interop_str(object: &Object, property: c_int, code: Option<&mut c_int>) -> *const c_char {
        let pick = |value: &Value| if let Value::String(text) = *value { Some(text.as_ptr()) } else { None };
        object.get(property, code, pick).unwrap_or(null())
    }

    /// libgomp itself describes the properties that are not handles.
    fn GOMP_OFFLOAD_get_interop_type_desc(object: &Object, property: c_int) -> *const c_char {
        let described = object.ours.as_ref().and_then(|lent| match property {
            DEVICE => Some(lent.runtime.device),
            CONTEXT => lent.runtime.context,
            STREAM => Some(lent.runtime.stream),
            _ => None,
        });
        described.unwrap_or(c"N/A").as_ptr()
    }
}

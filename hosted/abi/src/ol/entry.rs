//! The exported functions, each with its `WithCodeLoc` form.

#![allow(non_snake_case, reason = "the header's names")]

use super::devices::{DeviceOrHost, Platform};
use super::error::Outcome;
use super::event::Event;
use super::ffi::{CodeLocation, DeviceVisitor, HostFunction, LaunchSize, Out};
use super::functions::info::{size, value};
use super::functions::properties::Pointer;
use super::functions::{devices, events, launch, memory, programs, queues, transfers};
use super::handles::Handle;
use super::program::Symbol;
use super::queue::Queue;
use super::site::Site;
use super::{call, session};
use core::ffi::{c_char, c_void};
use std::sync::Arc;

/// Exports two functions that evaluate `$body`, in which `$site` is where they were called from.
macro_rules! both_forms {
    ($plain:ident $located:ident $(#$guard:ident)? ($($argument:ident: $type:ty),*) |$site:ident| $body:expr) => {
        export! {$(@$guard)?
            fn $plain($($argument: $type),*) -> Outcome {
                both_forms!(@run $plain, None, ($($argument),*), $site, $body)
            }

            fn $located($($argument: $type,)* location: Option<&CodeLocation>) -> Outcome {
                both_forms!(@run $plain, location, ($($argument),*), $site, $body)
            }
        }
    };
    (@run $name:ident, $location:expr, ($($argument:ident),*), $site:ident, $body:expr) => {{
        let traced = call::traced(&[$((stringify!($argument), &$argument)),*]);
        // SAFETY: the program's pointers are as the header asks, and it vouches for its kernels.
        unsafe {
            let $site = Site::new($location);
            call::run(stringify!($name), $site, traced, || $body)
        }
    }};
}

/// Exports functions that call `$function` with the session, then the call site if the entry says
/// `with site`, and then their own arguments.
macro_rules! in_session {
    ($($plain:ident $located:ident $(#$guard:ident)? ($($argument:ident: $type:ty),*) = $function:path $(, with $site:ident)?;)*) => {$(
        in_session!(@one $plain $located $(#$guard)? ($($argument: $type),*) $function $(, $site)?);
    )*};
    (@one $plain:ident $located:ident $(#$guard:ident)? ($($argument:ident: $type:ty),*) $function:path) => {
        both_forms!($plain $located $(#$guard)? ($($argument: $type),*) |site| session::with(|session| $function(session, $($argument),*)));
    };
    (@one $plain:ident $located:ident ($($argument:ident: $type:ty),*) $function:path, $site:ident) => {
        both_forms!($plain $located ($($argument: $type),*) |$site| session::with(|session| $function(session, $site, $($argument),*)));
    };
}

/// Exports the pair of functions that ask for a property and for its size.
macro_rules! properties {
    ($($subject:ty: $value:ident $value_located:ident $size:ident $size_located:ident;)*) => {
        in_session! {$(
            $value $value_located (subject: Handle, property: u32, room: usize, out: *mut c_void) = value::<$subject>;
            $size $size_located (subject: Handle, property: u32, out: Out<'_, usize>) = size::<$subject>;
        )*}
    };
}

both_forms!(olInit olInitWithCodeLoc () |site| session::init());
both_forms!(olShutDown olShutDownWithCodeLoc () |site| session::shut_down());
both_forms!(olIterateDevices olIterateDevicesWithCodeLoc (visit: Option<DeviceVisitor>, data: *mut c_void) |site| devices::iterate(visit, data));

properties! {
    &Platform: olGetPlatformInfo olGetPlatformInfoWithCodeLoc olGetPlatformInfoSize olGetPlatformInfoSizeWithCodeLoc;
    DeviceOrHost: olGetDeviceInfo olGetDeviceInfoWithCodeLoc olGetDeviceInfoSize olGetDeviceInfoSizeWithCodeLoc;
    Pointer: olGetMemInfo olGetMemInfoWithCodeLoc olGetMemInfoSize olGetMemInfoSizeWithCodeLoc;
    Arc<Queue>: olGetQueueInfo olGetQueueInfoWithCodeLoc olGetQueueInfoSize olGetQueueInfoSizeWithCodeLoc;
    Arc<Event>: olGetEventInfo olGetEventInfoWithCodeLoc olGetEventInfoSize olGetEventInfoSizeWithCodeLoc;
    Arc<Symbol>: olGetSymbolInfo olGetSymbolInfoWithCodeLoc olGetSymbolInfoSize olGetSymbolInfoSizeWithCodeLoc;
}

in_session! {
    olMemAlloc olMemAllocWithCodeLoc #quick (device: Handle, kind: u32, size: usize, out: Out<'_, u64>) = memory::allocate;
    olMemFree olMemFreeWithCodeLoc #quick (memory: *const c_void) = memory::free;
    olMemRegister olMemRegisterWithCodeLoc (device: Handle, host: *const c_void, size: usize, flags: u32, out: Out<'_, u64>) = memory::register;
    olMemUnregister olMemUnregisterWithCodeLoc (device: Handle, memory: *const c_void) = memory::unregister;

    olMemcpy olMemcpyWithCodeLoc (queue: Handle, to: *const c_void, to_device: Handle, from: *const c_void, from_device: Handle, size: usize) = transfers::copy;
    olMemFill olMemFillWithCodeLoc (queue: Handle, to: *const c_void, pattern_size: usize, pattern: *const u8, size: usize) = transfers::fill;

    olCreateQueue olCreateQueueWithCodeLoc (device: Handle, out: Out<'_, Handle>) = queues::create;
    olDestroyQueue olDestroyQueueWithCodeLoc (queue: Handle) = queues::destroy;
    olSyncQueue olSyncQueueWithCodeLoc (queue: Handle) = queues::sync;
    olLaunchHostFunction olLaunchHostFunctionWithCodeLoc (queue: Handle, function: Option<HostFunction>, data: *mut c_void) = queues::call_host;

    olCreateEvent olCreateEventWithCodeLoc (queue: Handle, out: Out<'_, Handle>) = events::create;
    olDestroyEvent olDestroyEventWithCodeLoc (event: Handle) = events::destroy;
    olSyncEvent olSyncEventWithCodeLoc (event: Handle) = events::sync;
    olWaitEvents olWaitEventsWithCodeLoc (queue: Handle, events: *const Handle, count: usize) = events::follow_all;

    olCreateProgram olCreateProgramWithCodeLoc (device: Handle, image: *const u8, size: usize, out: Out<'_, Handle>) = programs::create;
    olIsValidBinary olIsValidBinaryWithCodeLoc (device: Handle, image: *const u8, size: usize, out: Out<'_, bool>) = programs::is_valid;
    olDestroyProgram olDestroyProgramWithCodeLoc (program: Handle) = programs::destroy;
    olGetSymbol olGetSymbolWithCodeLoc (program: Handle, name: *const c_char, kind: u32, out: Out<'_, Handle>) = programs::symbol;

    olCalculateOptimalOccupancy olCalculateOptimalOccupancyWithCodeLoc (device: Handle, kernel: Handle, shared_bytes: usize, out: Out<'_, usize>) = launch::best_group_size;
    olLaunchKernel olLaunchKernelWithCodeLoc (queue: Handle, device: Handle, kernel: Handle, arguments: *const u8, size: usize, shape: Option<&LaunchSize>) = launch::launch, with site;
}

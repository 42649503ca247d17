//! The exported functions, each with its `WithCodeLoc` form.

#![allow(non_snake_case, reason = "the header's names")]

use super::devices::{DeviceOrHost, Platform};
use super::error::Outcome;
use super::ffi::{
    CodeLocation, DeviceVisitor, HostFunction, InitArguments, LaunchProperty, LaunchSize, Out,
};
use super::functions::info::{size, value};
use super::functions::launch::Asked;
use super::functions::listed_arguments::Listed;
use super::functions::properties::Pointer;
use super::functions::{contexts, devices, events, launch, memory, programs, queues, transfers};
use super::releases::{KernelArguments, Release};
use super::site::Site;
use super::{call, caller, session};
use crate::boundary::pointer;
use crate::objects::event::Event;
use crate::objects::handles::Handle;
use crate::objects::program::Symbol;
use crate::objects::queue::Queue;
use core::ffi::{c_char, c_void};
use outboard_engine::contexts::Context;
use std::sync::Arc;

/// Exports the pair of functions that ask for a property and for its size.
macro_rules! properties {
    ($($subject:ty: $value:ident $value_located:ident $size:ident $size_located:ident;)*) => {
        in_session! {$(
            $value $value_located (subject: Handle, property: u32, room: usize, out: *mut c_void) = value::<$subject>;
            $size $size_located (subject: Handle, property: u32, out: Out<'_, usize>) = size::<$subject>;
        )*}
    };
}

// These are declared with their longest signatures. That is sound because all their arguments are in
// registers, and a word is used only once it is known to have been passed.
export! {
    fn olInit(first: u64) -> Outcome {
        init(first, None)
    }

    fn olInitWithCodeLoc(first: u64, second: u64) -> Outcome {
        init(first, Some(second))
    }

    fn olCreateQueue(first: u64, second: u64, third: u64) -> Outcome {
        create_queue([first, second, third], None)
    }

    fn olCreateQueueWithCodeLoc(first: u64, second: u64, third: u64, fourth: u64) -> Outcome {
        create_queue([first, second, third], Some(fourth))
    }
}

/// `second` is there in the `WithCodeLoc` form.
fn init(first: u64, second: Option<u64>) -> Outcome {
    // The search for the release takes the loader's locks, which in a forked child may be held.
    if let Err(refusal) = call::may_call() {
        return call::run("olInit", Site::UNKNOWN, call::traced(&[]), || Err(refusal));
    }
    // Each call looks again, because the program may have loaded more of itself since the last.
    let release = caller::release();
    bind(release);
    let (arguments, location) = match release.init_takes_platforms {
        true => (first, second),
        false => (0, second.and(Some(first))),
    };
    let arguments = pointer::<InitArguments>(arguments);
    let location = pointer::<CodeLocation>(location.unwrap_or(0));
    as_call!(olInit, location.as_ref(), (arguments), site, devices::init(release, arguments))
}

/// Every release passes a device and an output. LLVM's main branch passes a context before them, and
/// the second word tells which it is, since no pointer looks like a handle. `fourth` is there in the
/// `WithCodeLoc` form.
fn create_queue([first, second, third]: [u64; 3], fourth: Option<u64>) -> Outcome {
    let is_context = || session::with(|session| session.contexts.get(Handle(first))).is_ok();
    if Handle(second).is_tagged() || second == 0 && is_context() {
        let (context, device, out) = (Handle(first), Handle(second), pointer::<Handle>(third));
        let location = pointer::<CodeLocation>(fourth.unwrap_or(0));
        return as_call!(olCreateQueue, location.as_ref(), (context, device, out), site, {
            session::with(|session| {
                contexts::create_queue(session, context, device, Out::at(third))
            })
        });
    }
    let (device, out) = (Handle(first), pointer::<Handle>(second));
    // A null second word fails in both forms and tells neither, so the third may be no location.
    let location = pointer::<CodeLocation>(if fourth.is_some() && second != 0 { third } else { 0 });
    as_call!(olCreateQueue, location.as_ref(), (device, out), site, {
        session::with(|session| queues::create(session, device, Out::at(second)))
    })
}

both_forms!(olShutDown olShutDownWithCodeLoc () |site| session::shut_down());
both_forms!(olIterateDevices olIterateDevicesWithCodeLoc (visit: Option<DeviceVisitor>, data: *mut c_void) |site| devices::iterate(visit, data));

properties! {
    &Platform: olGetPlatformInfo olGetPlatformInfoWithCodeLoc olGetPlatformInfoSize olGetPlatformInfoSizeWithCodeLoc;
    DeviceOrHost: olGetDeviceInfo olGetDeviceInfoWithCodeLoc olGetDeviceInfoSize olGetDeviceInfoSizeWithCodeLoc;
    Pointer: olGetMemInfo olGetMemInfoWithCodeLoc olGetMemInfoSize olGetMemInfoSizeWithCodeLoc;
    Arc<Queue>: olGetQueueInfo olGetQueueInfoWithCodeLoc olGetQueueInfoSize olGetQueueInfoSizeWithCodeLoc;
    Arc<Event>: olGetEventInfo olGetEventInfoWithCodeLoc olGetEventInfoSize olGetEventInfoSizeWithCodeLoc;
    Arc<Context>: olGetContextInfo olGetContextInfoWithCodeLoc olGetContextInfoSize olGetContextInfoSizeWithCodeLoc;
    Arc<Symbol>: olGetSymbolInfo olGetSymbolInfoWithCodeLoc olGetSymbolInfoSize olGetSymbolInfoSizeWithCodeLoc;
}

in_session! {
    olMemAlloc olMemAllocWithCodeLoc #quick (device: Handle, kind: u32, size: usize, out: Out<'_, u64>) = memory::allocate;
    olMemFree olMemFreeWithCodeLoc #quick (memory: *const c_void) = memory::free;
    olMemRegister olMemRegisterWithCodeLoc (device: Handle, host: *const c_void, size: usize, flags: u32, out: Out<'_, u64>) = memory::register;
    olMemAllocAligned olMemAllocAlignedWithCodeLoc #quick (device: Handle, kind: u32, size: usize, align: usize, out: Out<'_, u64>) = memory::allocate_aligned;

    olMemPrefetch olMemPrefetchWithCodeLoc (queue: Handle, count: usize, starts: *const u64, sizes: *const u64, flags: u32) = transfers::prefetch;
    olMemFill olMemFillWithCodeLoc (queue: Handle, to: *const c_void, pattern_size: usize, pattern: *const u8, size: usize) = transfers::fill;

    olCreateContext olCreateContextWithCodeLoc (count: usize, devices: *const Handle, out: Out<'_, Handle>) = contexts::create;
    olDestroyContext olDestroyContextWithCodeLoc (context: Handle) = contexts::destroy;

    olQueryQueue olQueryQueueWithCodeLoc (queue: Handle, out: Out<'_, bool>) = queues::query;
    olWaitQueue olWaitQueueWithCodeLoc (queue: Handle) = queues::sync;
    olDestroyQueue olDestroyQueueWithCodeLoc (queue: Handle) = queues::destroy;
    olSyncQueue olSyncQueueWithCodeLoc (queue: Handle) = queues::sync;
    olLaunchHostFunction olLaunchHostFunctionWithCodeLoc (queue: Handle, function: Option<HostFunction>, data: *mut c_void) = queues::call_host;

    olGetEventElapsedTime olGetEventElapsedTimeWithCodeLoc (start: Handle, end: Handle, out: Out<'_, f32>) = events::elapsed;
    olWaitEvent olWaitEventWithCodeLoc (event: Handle) = events::sync;
    olDestroyEvent olDestroyEventWithCodeLoc (event: Handle) = events::destroy;
    olSyncEvent olSyncEventWithCodeLoc (event: Handle) = events::sync;
    olWaitEvents olWaitEventsWithCodeLoc (queue: Handle, events: *const Handle, count: usize) = events::follow_all;

    olCreateProgram olCreateProgramWithCodeLoc (device: Handle, image: *const u8, size: usize, out: Out<'_, Handle>) = programs::create;
    olIsValidBinary olIsValidBinaryWithCodeLoc (device: Handle, image: *const u8, size: usize, out: Out<'_, bool>) = programs::is_valid;
    olDestroyProgram olDestroyProgramWithCodeLoc (program: Handle) = programs::destroy;
    olGetSymbol olGetSymbolWithCodeLoc (program: Handle, name: *const c_char, kind: u32, out: Out<'_, Handle>) = programs::symbol;

    olCalculateOptimalOccupancy olCalculateOptimalOccupancyWithCodeLoc (device: Handle, kernel: Handle, shared_bytes: usize, out: Out<'_, usize>) = launch::best_group_size;
    olGetKernelMaxCooperativeGroupCount olGetKernelMaxCooperativeGroupCountWithCodeLoc (device: Handle, kernel: Handle, shape: Option<&LaunchSize>, out: Out<'_, u32>) = launch::most_cooperative_groups;
    olPlatformRegisterRPCCallback olPlatformRegisterRPCCallbackWithCodeLoc (platform: Handle, callback: Option<outboard_engine::loader::RpcCallback>) = devices::register_rpc_callback;
}

by_release! {
    olMemUnregister olMemUnregisterWithCodeLoc {
        Release { takes_flags: true, .. } => (device: Handle, memory: *const c_void, flags: u32)
            |session, site| memory::unregister(session, device, memory);
        _ => (device: Handle, memory: *const c_void)
            |session, site| memory::unregister(session, device, memory);
    }
    olMemcpy olMemcpyWithCodeLoc {
        Release { work_gives_events: true, .. } => (queue: Handle, to: *const c_void, to_device: Handle, from: *const c_void, from_device: Handle, size: usize, event: Out<'_, Handle>)
            |session, site| events::after(session, queue, event, || transfers::copy(session, queue, to, to_device, from, from_device, size));
        _ => (queue: Handle, to: *const c_void, to_device: Handle, from: *const c_void, from_device: Handle, size: usize)
            |session, site| transfers::copy(session, queue, to, to_device, from, from_device, size);
    }
    olCreateEvent olCreateEventWithCodeLoc {
        Release { takes_flags: true, .. } => (queue: Handle, flags: u32, out: Out<'_, Handle>)
            |session, site| events::create(session, queue, flags, out);
        _ => (queue: Handle, out: Out<'_, Handle>)
            |session, site| events::create(session, queue, 0, out);
    }
    olLaunchKernel olLaunchKernelWithCodeLoc {
        Release { kernel_arguments: KernelArguments::Listed, .. } => (queue: Handle, device: Handle, kernel: Handle, shape: Option<&LaunchSize>, properties: *const LaunchProperty, count: usize, values: *const *const u8, sizes: *const usize)
            |session, site| launch::listed(session, Asked { site, queue, device, kernel, shape }, properties, Listed { count, values, sizes });
        Release { work_gives_events: true, .. } => (queue: Handle, device: Handle, kernel: Handle, arguments: *const u8, size: usize, shape: Option<&LaunchSize>, event: Out<'_, Handle>)
            |session, site| events::after(session, queue, event, || launch::packed(session, Asked { site, queue, device, kernel, shape }, arguments, size));
        _ => (queue: Handle, device: Handle, kernel: Handle, arguments: *const u8, size: usize, shape: Option<&LaunchSize>)
            |session, site| launch::packed(session, Asked { site, queue, device, kernel, shape }, arguments, size);
    }
}

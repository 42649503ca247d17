//! Contexts, and the host memory that is pinned for their devices.

use super::call::call;
use super::pointers::{array, check_mapped, checked, output};
use super::runtime::Context;
use super::status::ob_status;
use super::types::{from_c, ob_context, ob_device, to_c};
use crate::boundary::pointer;
use crate::objects::error::{Result, refuse};
use core::ffi::c_void;
use outboard_core::driver::MemoryKind;
use outboard_core::{Error, Span};
use outboard_engine::contexts;
use parking_lot::Mutex;
use std::sync::Arc;

/// Opens `count` devices, and makes a context of them. A device has one heap, whichever contexts it is in.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_context_create(
    devices: *const *mut ob_device,
    count: usize,
    context: *mut *mut ob_context,
) -> ob_status {
    call("ob_context_create", |runtime| {
        // SAFETY: the header's terms.
        let (handles, out) =
            unsafe { (array(devices, count, "devices")?, output(context, "context")?) };
        if count == 0 {
            refuse!(InvalidSize, "`count` is 0, and a context needs a device");
        }
        // All handles are looked up first, so that a bad one opens no device.
        let listed = handles.iter().map(|&it| runtime.device(it)).collect::<Result<Vec<_>>>()?;
        let opened = listed.iter().map(|it| it.open()).collect::<Result<Vec<_>>>()?;
        let made = Context { members: contexts::Context::open(opened)?, pins: Mutex::default() };
        out.write(to_c(runtime.contexts.add(Arc::new(made))));
        Ok(())
    })
}

/// Undoes the context's pins, as ob_unpin does, and destroys it. Memory and streams are not affected.
#[unsafe(no_mangle)]
pub extern "C" fn ob_context_destroy(context: *mut ob_context) -> ob_status {
    call("ob_context_destroy", |runtime| {
        let Context { members, pins } = runtime.contexts.take(from_c(context))?;
        let pins = pins.into_inner();
        if !pins.is_empty() {
            runtime.live_streams.drain();
        }
        // SAFETY: the work that was queued has completed.
        let unpin = |host: &Span| unsafe { members.unpin(host.start()) };
        Ok(pins.iter().rev().map(unpin).fold(Ok(()), outboard_core::Result::and)?)
    })
}

/// Calls ob_stream_wait on every stream of the context's devices, and returns the first failure.
#[unsafe(no_mangle)]
pub extern "C" fn ob_context_wait(context: *mut ob_context) -> ob_status {
    call("ob_context_wait", |runtime| {
        let members = runtime.contexts.with(from_c(context), |it| it.members.clone())?;
        let streams = runtime.live_streams.matching(|stream| members.contains(stream.device));
        streams.iter().map(|stream| stream.sync()).fold(Ok(()), Result::and)?;
        runtime.live_streams.flush_deferred_frees()
    })
}

/// Page-locks host memory for all the context's devices, or else for none, so that copies need no
/// staging. Pins may nest, but not overlap in part. Undo each before the memory is freed.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_pin(
    context: *mut ob_context,
    host: *const c_void,
    size: usize,
) -> ob_status {
    call("ob_pin", |runtime| {
        let (context, start) = (runtime.contexts.get(from_c(context))?, checked(host, "host")?);
        let host = Span::new(start, size as u64).ok_or(Error::BadSize(size as u64))?;
        if let Some((owner, Some(found))) = runtime.locate(start)
            && found.pool.kind() == MemoryKind::Device
        {
            refuse!(InvalidArgument, "`host` is memory of {}, not of the host", owner.uid());
        }
        check_mapped(start, host.len(), "host")?;
        // SAFETY: the header asks that the memory stays until it is unpinned.
        unsafe { context.members.pin(host) }?;
        context.pins.lock().push(host);
        Ok(())
    })
}

/// Waits for all streams, and undoes the context's newest pin that starts at `host`.
#[unsafe(no_mangle)]
pub extern "C" fn ob_unpin(context: *mut ob_context, host: *const c_void) -> ob_status {
    call("ob_unpin", |runtime| {
        let (context, start) = (runtime.contexts.get(from_c(context))?, checked(host, "host")?);
        let mut pins = context.pins.lock();
        let Some(index) = pins.iter().rposition(|pin| pin.start() == start) else {
            refuse!(InvalidArgument, "no pin of this context starts at {start:#x}")
        };
        pins.remove(index);
        drop(pins);
        runtime.live_streams.drain();
        // SAFETY: the work that was queued has completed.
        Ok(unsafe { context.members.unpin(start) }?)
    })
}

/// Gives the address at which a device's kernels see a byte that the context has pinned.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_pinned_address(
    context: *mut ob_context,
    device: *mut ob_device,
    host: *const c_void,
    address: *mut *mut c_void,
) -> ob_status {
    call("ob_pinned_address", |runtime| {
        let (context, device) =
            (runtime.contexts.get(from_c(context))?, runtime.device(device)?.device);
        // SAFETY: the header's terms.
        let (start, out) = (checked(host, "host")?, unsafe { output(address, "address") }?);
        if !context.members.contains(device) {
            refuse!(InvalidDevice, "{} is not in the context", device.uid());
        }
        let pins = context.pins.lock();
        let Some(byte) =
            Span::new(start, 1).filter(|&byte| pins.iter().any(|pin| pin.covers(byte)))
        else {
            refuse!(InvalidArgument, "{start:#x} is in no pin of this context")
        };
        // SAFETY: the lock keeps the pin around this byte, so the pair of calls only reads its address.
        let seen_at = unsafe {
            let seen_at = device.executor().pin(byte)?;
            device.executor().unpin(start).map(|()| seen_at)?
        };
        out.write(pointer(seen_at));
        Ok(())
    })
}

versioned!(ob_context_create ob_context_destroy ob_context_wait ob_pin ob_unpin ob_pinned_address);

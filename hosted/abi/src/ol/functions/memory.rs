//! Allocating, freeing and registering memory.
//!
//! The devices' heaps are the only record of allocations, so memory from the other front ends is
//! known here too.

use crate::objects::error::{Result, refuse};
use crate::objects::handles::Handle;
use crate::objects::memory;
use crate::ol::devices;
use crate::ol::ffi::{Out, memory_type, non_null};
use crate::ol::registrations::Registration;
use crate::ol::session::Session;
use core::ffi::c_void;
use outboard_core::heap::{Found, Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::{Error, Span};
use outboard_engine::Device;

/// The device whose heap `address` is in, and the allocation there unless it has been freed.
#[inline]
pub(super) fn locate(address: u64) -> Option<(&'static Device, Option<Found>)> {
    memory::locate(devices::all(), address)
}

#[inline]
pub(in crate::ol) fn allocate(
    session: &Session,
    device: Handle,
    kind: u32,
    size: usize,
    out: Out<'_, u64>,
) -> Result<()> {
    allocate_aligned(session, device, kind, size, 1, out)
}

#[inline(always)]
pub(in crate::ol) fn allocate_aligned(
    _: &Session,
    device: Handle,
    kind: u32,
    size: usize,
    align: usize,
    out: Out<'_, u64>,
) -> Result<()> {
    if size == 0 {
        refuse!(InvalidSize, "Size is 0");
    }
    if !align.is_power_of_two() {
        refuse!(InvalidArgument, "an Alignment of {align} is not a power of two");
    }
    let (executor, out) = (devices::real(device)?.executor(), out.required("AllocationOut")?);
    let pool = match kind {
        memory_type::HOST => Pool::Host,
        memory_type::DEVICE => Pool::Device,
        memory_type::MANAGED => Pool::Shared,
        _ => refuse!(InvalidEnumeration, "there is no type {kind} of allocation"),
    };
    let request = Request::new(pool, size as u64);
    out.write(executor.allocate(&request.aligned(request.align.max(align as u64)))?.address());
    executor.attach_thread();
    Ok(())
}

/// # Safety
///
/// Nothing but the work that is queued now uses the memory any more.
#[inline]
pub(in crate::ol) unsafe fn free(session: &Session, memory: *const c_void) -> Result<()> {
    let address = non_null(memory, "Address")?;
    // SAFETY: the caller's promise.
    unsafe { session.live_queues.free(address) }
}

/// # Safety
///
/// The memory stays mapped until it is unregistered.
pub(in crate::ol) unsafe fn register(
    session: &Session,
    device: Handle,
    host: *const c_void,
    size: usize,
    _flags: u32,
    out: Out<'_, u64>,
) -> Result<()> {
    if size == 0 {
        refuse!(InvalidSize, "Size is 0");
    }
    let (device, start) = (devices::real(device)?, non_null(host, "Ptr")?);
    let out = out.required("PinnedPtr")?;
    let host = Span::new(start, size as u64).ok_or(Error::BadSize(size as u64))?;
    // SAFETY: the caller's promise.
    let pinned = *out.write(unsafe { device.executor().pin(host) }?);
    session.registrations.add(Registration { device, host, pinned });
    Ok(())
}

pub(in crate::ol) fn unregister(
    session: &Session,
    device: Handle,
    memory: *const c_void,
) -> Result<()> {
    let (device, address) = (devices::real(device)?, non_null(memory, "Ptr")?);
    let ours = session.registrations.take(device, address);
    session.live_queues.drain();
    // SAFETY: the work that was queued has completed.
    let unpinned =
        unsafe { device.executor().unpin(ours.as_ref().map_or(address, |it| it.host.start())) };
    if let (Err(Error::Driver(_)), Some(ours)) = (&unpinned, ours) {
        session.registrations.add(ours);
    }
    Ok(unpinned?)
}

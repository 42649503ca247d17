//! Allocating and registering memory. The devices' heaps are the only record of allocations, so
//! those of the other front ends are known here too.

use super::devices;
use super::error::{Result, refuse};
use super::ffi::{self, Out, memory_type, non_null};
use super::handles::Handle;
use super::info::{Subject, Value, no_such};
use super::session::Session;
use crate::boundary::pointer;
use core::ffi::c_void;
use outboard_core::driver::MemoryKind;
use outboard_core::heap::{Found, Owner, Pool, Request};
use outboard_core::internal::WatchedQueues;
use outboard_core::internal::prelude::*;
use outboard_core::{Error, Span};
use outboard_engine::Device;
use parking_lot::Mutex;

/// The device whose heap `address` is in, and the allocation there unless it has been freed.
#[inline]
pub(super) fn locate(address: u64) -> Option<(&'static Device, Option<Found>)> {
    devices::all().find_map(|device| Some((device, device.executor().locate(address)?)))
}

#[inline]
pub(super) fn allocate(
    _: &Session,
    device: Handle,
    kind: u32,
    size: usize,
    out: Out<'_, u64>,
) -> Result<()> {
    if size == 0 {
        refuse!(InvalidSize, "Size is 0");
    }
    let (executor, out) = (devices::real(device)?.executor(), out.required("AllocationOut")?);
    let pool = match kind {
        memory_type::HOST => Pool::Host,
        memory_type::DEVICE => Pool::Device,
        memory_type::MANAGED => Pool::Shared,
        _ => refuse!(InvalidEnumeration, "there is no type {kind} of allocation"),
    };
    out.write(executor.allocate(&Request::new(pool, size as u64))?.address());
    executor.attach_thread();
    Ok(())
}

/// # Safety
///
/// Nothing but the work that is queued now uses the memory any more.
#[inline]
pub(super) unsafe fn free(session: &Session, memory: *const c_void) -> Result<()> {
    let address = non_null(memory, "Address")?;
    // Any device will refuse an address that is in no heap, and tell the tools of it.
    let anywhere = || Some((devices::all().next()?, None));
    let (device, found) = locate(address).or_else(anywhere).ok_or(Error::NotAllocated(address))?;
    let (executor, kind) =
        (device.executor(), found.map_or(MemoryKind::Device, |it| it.pool.kind()));
    // SAFETY: the caller's promise, and fences wait for every queue of the session.
    unsafe {
        if session.live_queues.are_idle() {
            session.live_queues.end_frees()?;
            executor.free_exposed(address, kind)?;
        } else {
            let is_due = executor.free_fenced(address, kind)?;
            session.live_queues.note_free();
            if is_due {
                executor.relieve(WatchedQueues::Busy)?;
            }
        }
    }
    executor.attach_thread();
    Ok(())
}

/// An address that is asked about.
pub(super) struct Pointer(u64);

impl Subject for Pointer {
    fn find(_: &Session, address: Handle) -> Result<Self> {
        non_null(pointer::<c_void>(address.0), "Ptr").map(Self)
    }

    fn property(&self, property: u32) -> Result<Value> {
        let Some((device, Some(found @ Found { owner: Owner::User, .. }))) = locate(self.0) else {
            refuse!(NotFound, "{:#x} is not in an allocation of the program's", self.0)
        };
        Ok(match property {
            ffi::memory::DEVICE => devices::handle_of(device).into(),
            ffi::memory::BASE => found.span.start().into(),
            ffi::memory::SIZE => found.span.len().into(),
            ffi::memory::TYPE => Value::from(match found.pool.kind() {
                MemoryKind::Host => memory_type::HOST,
                MemoryKind::Shared => memory_type::MANAGED,
                _ => memory_type::DEVICE,
            }),
            _ => return no_such("an allocation", property),
        })
    }
}

/// One call of `olMemRegister`.
struct Registration {
    device: &'static Device,
    host: Span,
    /// Where kernels see it, which the program may name it by.
    pinned: u64,
}

/// They end with the session, even on a device that stays open: the program then frees the memory.
#[derive(Default)]
pub(super) struct Registrations(Mutex<Vec<Registration>>);

impl Registrations {
    /// Takes out the newest that starts at the address, or else the newest that holds it.
    fn take(&self, device: &Device, address: u64) -> Option<Registration> {
        let mut all = self.0.lock();
        let offset = |it: &Registration| {
            let offsets = [it.host.start(), it.pinned].map(|start| address.wrapping_sub(start));
            let inside = offsets.into_iter().find(|&offset| offset < it.host.len());
            inside.filter(|_| core::ptr::eq(it.device, device))
        };
        let starting = all.iter().rposition(|it| offset(it) == Some(0));
        let index = starting.or_else(|| all.iter().rposition(|it| offset(it).is_some()))?;
        Some(all.remove(index))
    }

    /// The queues must be idle.
    pub(super) fn release_all(&self) {
        for Registration { device, host, .. } in core::mem::take(&mut *self.0.lock()) {
            // SAFETY: no work is queued. It fails if another front end has unpinned it, which is as good.
            let _ = unsafe { device.executor().unpin(host.start()) };
        }
    }
}

/// # Safety
///
/// The memory stays mapped until it is unregistered.
pub(super) unsafe fn register(
    session: &Session,
    device: Handle,
    host: *const c_void,
    size: usize,
    _reserved_flags: u32,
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
    session.registrations.0.lock().push(Registration { device, host, pinned });
    Ok(())
}

pub(super) fn unregister(session: &Session, device: Handle, memory: *const c_void) -> Result<()> {
    let (device, address) = (devices::real(device)?, non_null(memory, "Ptr")?);
    let ours = session.registrations.take(device, address);
    session.live_queues.drain();
    // SAFETY: the work that was queued has completed.
    let unpinned =
        unsafe { device.executor().unpin(ours.as_ref().map_or(address, |it| it.host.start())) };
    if matches!(unpinned, Err(Error::Driver(_))) {
        session.registrations.0.lock().extend(ours);
    }
    Ok(unpinned?)
}

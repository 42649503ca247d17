//! The routines that allocate, pin and associate memory.

mod spaces;
mod zeroed;

use super::{deferred_waits, devices};
use crate::boundary::{Result, address, or_report, pointer};
use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::mapping::Origin;
use outboard_core::{Error, Span};
use outboard_tools as tools;
use outboard_tools::Site;

pub(super) const FAILED: c_int = -1;

pub(super) fn span(start: *const c_void, len: usize) -> Result<Span> {
    Ok(Span::new(address(start), len as u64).ok_or(Error::BadSize(len as u64))?)
}

#[inline]
fn allocate(
    routine: &'static str,
    request: impl FnOnce(u64) -> Request,
    size: usize,
    device: c_int,
) -> *mut c_void {
    let _call = tools::call(routine, Site::caller);
    or_report(routine, null_mut(), || match devices::by_number(device.into())? {
        _ if size == 0 => Ok(null_mut()),
        Some(target) => {
            target.open()?;
            let request = request(size as u64);
            deferred_waits::before_allocating(request.pool);
            let allocation = target.executor().allocate(&request)?;
            target.executor().attach_thread();
            Ok(pointer(allocation.address()))
        }
        // SAFETY: `malloc` has no preconditions.
        None => Ok(unsafe { libc::malloc(size) }),
    })
}

/// # Safety
///
/// Nothing uses the memory any more, but work that other libraries have given the device. If the
/// device is the host, it is from `malloc`.
#[inline]
unsafe fn free(routine: &'static str, pool: Pool, memory: *mut c_void, device: c_int) {
    if memory.is_null() {
        return;
    }
    let _call = tools::call(routine, Site::caller);
    // SAFETY: the caller's promise.
    or_report(routine, (), || unsafe {
        match devices::by_number(device.into())? {
            Some(target) => {
                deferred_waits::wait();
                target.executor().free_exposed(address(memory), pool.kind())?;
                target.executor().attach_thread();
            }
            None if tools::check::refuses_host_free(address(memory)) => {}
            None => libc::free(memory),
        }
        Ok(())
    });
}

macro_rules! allocators {
    ($($allocate:ident, $free:ident: $pool:ident $(then $amend:path)?,)*) => {
        export! {@quick $(
            fn $allocate(size: usize, device: c_int) -> *mut c_void {
                let request = |size| {
                    let request = Request::new(Pool::$pool, size);
                    $(let request = $amend(request);)?
                    request
                };
                allocate(stringify!($allocate), request, size, device)
            }

            fn $free(memory: *mut c_void, device: c_int) {
                // SAFETY: OpenMP lets a program free only what it has finished with.
                unsafe { free(stringify!($free), Pool::$pool, memory, device) }
            }
        )*}
    };
}

allocators! {
    omp_target_alloc, omp_target_free: Device,
    llvm_omp_target_alloc_device, llvm_omp_target_free_device: Device then zeroed::if_wanted,
    llvm_omp_target_alloc_host, llvm_omp_target_free_host: Host,
    llvm_omp_target_alloc_shared, llvm_omp_target_free_shared: Shared,
}

export! {
    /// Only a GPU's own runtime has such memory to give.
    fn llvm_omp_target_dynamic_shared_alloc() -> *mut c_void {
        null_mut()
    }

    fn llvm_omp_target_lock_mem(host: *mut c_void, len: usize, device: c_int) -> *mut c_void {
        or_report("llvm_omp_target_lock_mem", null_mut(), || match devices::by_number(device.into())? {
            _ if len == 0 || host.is_null() => Ok(null_mut()),
            Some(target) => {
                deferred_waits::stop();
                // SAFETY: the program keeps the memory until it unlocks it.
                Ok(pointer(unsafe { target.executor().pin(span(host, len)?) }?))
            }
            None => Ok(host),
        })
    }

    fn llvm_omp_target_unlock_mem(host: *mut c_void, device: c_int) {
        or_report("llvm_omp_target_unlock_mem", (), || match devices::by_number(device.into())? {
            // SAFETY: the program says that it has finished with the lock.
            Some(target) if !host.is_null() => Ok(unsafe { target.executor().unpin(address(host)) }?),
            _ => Ok(()),
        });
    }

    fn omp_target_associate_ptr(host: *const c_void, memory: *const c_void, len: usize, offset: usize, device: c_int) -> c_int {
        or_report("omp_target_associate_ptr", FAILED, || {
            let Some(target) = devices::loaded(device.into())? else { fail!("nothing can be associated on the host") };
            if host.is_null() || memory.is_null() {
                fail!("a pointer is null");
            }
            deferred_waits::hand_out();
            let (host, start) = (span(host, len)?, span(memory, offset)?.end());
            target.executor().check_range(start, host.len())?;
            target.executor().associate(host, start, Origin::Association)?;
            super::tool::associated(target, host, start);
            Ok(0)
        })
    }

    fn omp_target_disassociate_ptr(host: *const c_void, device: c_int) -> c_int {
        or_report("omp_target_disassociate_ptr", FAILED, || {
            let Some(target) = devices::loaded(device.into())? else { fail!("nothing is associated on the host") };
            target.executor().dissociate(address(host), Origin::Association)?;
            super::tool::disassociated(target, address(host));
            Ok(0)
        })
    }
}

//! OpenMP 6.0's memory spaces of a device, as from `omp_get_device_memspace`. libomp keeps the spaces
//! and their allocators, and calls these for the memory.

use super::zeroed;
use crate::boundary::{Result, address, array, fatal, or_report, pointer};
use crate::omp::target::Target;
use crate::omp::{deferred_waits, devices};
use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use outboard_core::driver::{Advice, Capabilities};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_tools::{self as tools, Site};

/// Memory spaces and values of the `fallback` trait, as `omp.h` numbers them.
const CONST_SPACE: usize = 2;
const LOW_LATENCY_SPACE: usize = 4;
const FIRST_OF_LLVMS_SPACES: usize = 100;
const ABORT: c_int = 13;
const OTHER_ALLOCATOR: c_int = 14;

/// The start of libomp's record of a memory space.
#[repr(C)]
struct Space {
    /// The predefined space that it was made from.
    kind: usize,
    count: c_int,
    /// Each is twice a device's number, plus one if the host has access too.
    resources: *const c_int,
}

/// The start of libomp's record of an allocator, which has its traits.
#[repr(C)]
struct Allocator {
    space: *const Space,
    _memkind: usize,
    alignment: usize,
    fallback: c_int,
    _fallback_allocator: usize,
    pool_size: u64,
    _pool_used: u64,
    pinned: bool,
    _partition: c_int,
    _pin_device: c_int,
    /// -1 if there is none.
    preferred_device: c_int,
}

impl Allocator {
    /// The device and pool of its memory, and the kind of its space.
    ///
    /// # Safety
    ///
    /// Its space is one for which we listed the resources.
    unsafe fn source(&self) -> Result<(&'static Target, Pool, usize)> {
        // SAFETY: libomp keeps a space and its list until it shuts down.
        let (kind, resources) = unsafe {
            let space = &*self.space;
            (space.kind, array(space.resources, space.count as usize))
        };
        let &[resource] = resources else { fail!("its memory space is not that of one device") };
        let Some(target) = devices::by_number((resource / 2).into())? else {
            fail!("its memory space is not that of a device")
        };
        let pool = match (resource % 2, self.pinned) {
            (0, _) => Pool::Device,
            (_, true) => Pool::Host,
            (_, false) => Pool::Shared,
        };
        Ok((target, pool, kind))
    }

    /// # Safety
    ///
    /// As for [`Allocator::source`].
    unsafe fn allocate(&self, size: u64) -> Result<u64> {
        // SAFETY: the caller's promise.
        let (target, pool, kind) = unsafe { self.source() }?;
        if self.pool_size != 0 || self.fallback == OTHER_ALLOCATOR {
            fail!("the traits pool_size and allocator_fb are not served for a device's memory");
        }
        let advice = match usize::try_from(self.preferred_device) {
            Err(_) => (kind == CONST_SPACE).then_some(Advice::ReadMostly),
            Ok(number) if number == target.number => Some(Advice::PreferDevice),
            Ok(number) if number == devices::all().len() && pool != Pool::Device => {
                Some(Advice::PreferHost)
            }
            Ok(number) => {
                fail!("its preferred_device, {number}, has no access to its memory space")
            }
        };
        let request = Request::new(pool, size);
        let request = zeroed::if_wanted(request.aligned(request.align.max(self.alignment as u64)));
        target.open()?;
        deferred_waits::before_allocating(pool);
        // Only shared memory moves, so only that takes advice.
        let allocation = match advice.filter(|_| pool == Pool::Shared) {
            Some(advice) => target.executor().allocate_advised_as(&request, advice),
            None => target.executor().allocate(&request),
        }?;
        target.executor().attach_thread();
        Ok(allocation.address())
    }
}

export! {
    /// Returns how many resources the space has, and lists them unless `resources` is null. With none,
    /// the program gets `omp_null_mem_space`, as it does for several devices at once.
    fn __tgt_get_mem_resources(count: c_int, numbers: *const c_int, with_host: c_int, kind: usize, resources: *mut c_int) -> c_int {
        or_report("omp_get_device_memspace", 0, || {
            // SAFETY: libomp passes that many numbers.
            let &[number] = (unsafe { array(numbers, count.max(0) as usize) }) else { return Ok(0) };
            let Some(target) = devices::by_number(number.into())? else { return Ok(0) };
            let can_share = target.device.info().has(Capabilities::SHARED_MEMORY);
            if kind == LOW_LATENCY_SPACE || kind >= FIRST_OF_LLVMS_SPACES || with_host != 0 && !can_share {
                return Ok(0);
            }
            // SAFETY: it is null, or has room for as many as we said.
            if let Some(resource) = unsafe { resources.as_mut() } {
                *resource = 2 * number + c_int::from(with_host != 0);
            }
            Ok(1)
        })
    }

    fn __tgt_omp_alloc(size: usize, allocator: *const c_void) -> *mut c_void {
        let _call = tools::call("omp_alloc", Site::caller);
        // SAFETY: libomp passes its record of an allocator for one of our spaces.
        let allocator = unsafe { &*allocator.cast::<Allocator>() };
        // SAFETY: as above.
        let memory: *mut c_void = or_report("omp_alloc", null_mut(), || unsafe { allocator.allocate(size as u64) }.map(pointer));
        if memory.is_null() && allocator.fallback == ABORT {
            fatal(format_args!("omp_alloc failed, and its allocator's fallback is abort_fb"));
        }
        memory
    }

    fn __tgt_omp_free(memory: *mut c_void, allocator: *const c_void) {
        let _call = tools::call("omp_free", Site::caller);
        // SAFETY: the allocator is as for `__tgt_omp_alloc`, and OpenMP lets a program free only what
        // it has finished with.
        or_report("omp_free", (), || unsafe {
            let (target, pool, _) = (*allocator.cast::<Allocator>()).source()?;
            deferred_waits::wait();
            target.executor().free_exposed(address(memory), pool.kind())?;
            target.executor().attach_thread();
            Ok(())
        });
    }
}

//! Allocating, freeing, filling and copying memory.

use crate::boundary::{Result, address, or_report, pointer};
use crate::gomp::async_queue::AsyncQueue;
use crate::gomp::gpu::Gpu;
use crate::gomp::region::{self, Region};
use crate::gomp::{devices, profiling, rectangle, stream, succeeds};
use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::Ordering;
use outboard_core::driver::{Direction, MemoryKind};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;
use outboard_core::{Error, Span};
use outboard_tools as tools;
use outboard_tools::Site;

/// The alignment of `cuMemAlloc`, which libraries that are handed the memory expect.
const ALIGNMENT: u64 = 256;
/// The device number that means the host.
const HOST: c_int = -1;
/// libgomp opens this device before it asks for page-locked memory, which every device can use.
const PAGE_LOCKER: c_int = 0;

/// The inner result is the heap's, so that a caller can tell a lack of memory from other failures.
#[inline(always)]
fn allocate(gpu: &Gpu, pool: Pool, size: u64) -> Result<outboard_core::Result<u64>> {
    gpu.queues.run_tasks()?;
    gpu.fence_if_due()?;
    let request = Request::new(pool, size).aligned(ALIGNMENT);
    let allocation = match gpu.executor().allocate(&request) {
        // Queued callbacks may be about to free memory.
        Err(Error::OutOfMemory { .. }) => {
            gpu.synchronize()?;
            gpu.executor().allocate(&request)
        }
        other => other,
    };
    Ok(allocation.map(|allocation| allocation.address()))
}

/// Returns 0 without a word if there is no room, because an OpenMP allocator has a fallback for that.
fn allocate_if_room(gpu: &Gpu, pool: Pool, size: u64) -> Result<u64> {
    match allocate(gpu, pool, size)? {
        Err(Error::OutOfMemory { .. } | Error::BadSize(_)) => Ok(0),
        other => Ok(other?),
    }
}

/// # Safety
///
/// Nothing uses the memory but work that the device has been given.
#[inline(always)]
unsafe fn free(gpu: &Gpu, memory: u64, kind: MemoryKind) -> Result<()> {
    // libgomp frees memory that queues are still using, and counts on `cuMemFree` to wait for them.
    // SAFETY: the caller's promise. A fence on a GPU waits for every stream.
    if unsafe { gpu.executor().free_fenced(memory, kind) }? {
        gpu.fence_is_due.store(true, Ordering::Relaxed);
        // libgomp's callbacks run inside calls that must not wait, such as `acc_async_test`.
        if !stream::is_calling_back() {
            gpu.fence_if_due()?;
        }
    }
    Ok(())
}

#[inline]
fn addresses(to: *mut c_void, from: *const c_void, len: u64) -> Result<(u64, u64)> {
    match (address(to), address(from)) {
        (0, _) if len != 0 => fail!("the destination is a null pointer"),
        (_, 0) if len != 0 => fail!("the source is a null pointer"),
        both => Ok(both),
    }
}

fn name(direction: Direction) -> &'static str {
    match direction {
        Direction::ToDevice => "copy to the device",
        Direction::ToHost => "copy to the host",
        Direction::OnDevice => "copy on the device",
    }
}

/// # Safety
///
/// As for `Executor::copy`.
#[inline]
unsafe fn copy(
    ordinal: c_int,
    direction: Direction,
    to: *mut c_void,
    from: *const c_void,
    len: u64,
) -> bool {
    let _call = tools::call(name(direction), Site::caller);
    succeeds(name(direction), || {
        let (gpu, (to, from)) = (devices::attached(ordinal)?, addresses(to, from, len)?);
        // SAFETY: the caller's promise, which for a rectangle the program has given for every row.
        unsafe {
            let in_region = |region: &mut Region| match direction {
                Direction::ToDevice => region.upload(gpu, to, from, len),
                Direction::ToHost => region.download(gpu, to, from, len),
                Direction::OnDevice => {
                    region.copies.note_write();
                    gpu.copy(direction, to, from, &Strided::row(len))
                }
            };
            region::with(in_region).unwrap_or_else(|| {
                let shape = rectangle::take(to, from).unwrap_or(Strided::row(len));
                gpu.copy(direction, to, from, &shape)
            })
        }
    })
}

/// # Safety
///
/// As for `Executor::queue_copy`.
unsafe fn queue_copy(
    queue: &AsyncQueue,
    direction: Direction,
    to: *mut c_void,
    from: *const c_void,
    len: u64,
) -> bool {
    let _call = tools::call(name(direction), Site::caller);
    succeeds(name(direction), || {
        let (to, from) = addresses(to, from, len)?;
        queue.gpu.attach_thread();
        // SAFETY: the caller's promise.
        unsafe { queue.copy(direction, to, from, len) }
    })
}

/// The source or destination of a 3D copy: its device, its array, the offsets of the region, and
/// the array's two inner sizes. Offsets and sizes are listed innermost first, and the innermost is
/// in bytes.
type Side = (c_int, *const c_void, [u64; 3], [u64; 2]);

/// # Safety
///
/// As for `Executor::copy`.
unsafe fn copy_box(volume: [u64; 3], to: Side, from: Side) -> c_int {
    let _call = tools::call("omp_target_memcpy_rect", Site::caller);
    let copied = succeeds("omp_target_memcpy_rect", || {
        let (ordinal, direction) = match (to.0, from.0) {
            (device, HOST) => (device, Direction::ToDevice),
            (HOST, device) => (device, Direction::ToHost),
            (device, _) => (device, Direction::OnDevice),
        };
        let outermost_first = |[inner, middle, outer]: [u64; 3]| [outer, middle, inner];
        // libgomp does not pass the outermost size.
        let [(to_sizes, to_offsets), (from_sizes, from_offsets)] =
            [to, from].map(|(_, _, offsets, sizes)| {
                (
                    [offsets[2].saturating_add(volume[2]), sizes[1], sizes[0]],
                    outermost_first(offsets),
                )
            });
        let (shape, to_start, from_start) = Strided::of_box(
            1,
            &outermost_first(volume),
            (&to_sizes, &to_offsets),
            (&from_sizes, &from_offsets),
        )
        .inspect_err(tools::check::report_bad_shape)?;
        let (to, from) = addresses(to.1.cast_mut(), from.1, shape.volume())?;
        let start = |array: u64, offset| array.checked_add(offset).ok_or(Error::BadSize(offset));
        // SAFETY: the caller's promise.
        unsafe {
            devices::attached(ordinal)?.copy(
                direction,
                start(to, to_start)?,
                start(from, from_start)?,
                &shape,
            )
        }
    });
    copied.into()
}

entry_points! {@quick
    fn GOMP_OFFLOAD_alloc(ordinal: c_int, size: u64) -> *mut c_void {
        if size == 0 {
            return null_mut();
        }
        let _call = tools::call("allocate", Site::caller);
        or_report("allocating device memory", null_mut(), || {
            let gpu = devices::attached(ordinal)?;
            let memory = allocate(gpu, Pool::Device, size)??;
            region::with(|region| Span::new(memory, size).map(|it| region.copies.note_block(it)));
            profiling::allocated(memory, size);
            Ok(pointer(memory))
        })
    }

    fn GOMP_OFFLOAD_free(ordinal: c_int, memory: *mut c_void) -> bool {
        let _call = tools::call("free", Site::caller);
        succeeds("freeing device memory", || {
            // SAFETY: the program starts no more work on memory that it frees.
            unsafe { free(devices::attached(ordinal)?, address(memory), MemoryKind::Device) }?;
            profiling::freed(address(memory));
            Ok(())
        })
    }
}

entry_points! {
    fn GOMP_OFFLOAD_managed_alloc(ordinal: c_int, size: u64) -> *mut c_void {
        if size == 0 {
            return null_mut();
        }
        let _call = tools::call("allocate", Site::caller);
        or_report("allocating managed memory", null_mut(), || {
            Ok(pointer(allocate_if_room(devices::attached(ordinal)?, Pool::Shared, size)?))
        })
    }

    /// libgomp names the default device, which need not be the one that the memory came from.
    fn GOMP_OFFLOAD_managed_free(ordinal: c_int, memory: *mut c_void) -> bool {
        let _call = tools::call("free", Site::caller);
        succeeds("freeing managed memory", || {
            let (named, memory) = (devices::attached(ordinal)?, address(memory));
            let mut open = (0..devices::slots().len() as c_int).flat_map(devices::gpu);
            let owner = open.find(|gpu| gpu.executor().allocation_at(memory).is_some()).unwrap_or(named);
            // SAFETY: the program starts no more work on memory that it frees.
            unsafe { free(owner, memory, MemoryKind::Shared) }
        })
    }

    /// On `false` libgomp ends the program, so a lack of memory only sets `memory` to null.
    fn GOMP_OFFLOAD_page_locked_host_alloc(memory: &mut *mut c_void, size: u64) -> bool {
        *memory = null_mut();
        let _call = tools::call("allocate", Site::caller);
        size == 0 || succeeds("allocating page-locked memory", || {
            *memory = pointer(allocate_if_room(devices::gpu(PAGE_LOCKER)?, Pool::Host, size)?);
            Ok(())
        })
    }

    fn GOMP_OFFLOAD_page_locked_host_free(memory: *mut c_void) -> bool {
        let _call = tools::call("free", Site::caller);
        // SAFETY: the program starts no more work on memory that it frees.
        succeeds("freeing page-locked memory", || unsafe {
            free(devices::gpu(PAGE_LOCKER)?, address(memory), MemoryKind::Host)
        })
    }

    fn GOMP_OFFLOAD_is_accessible_ptr(ordinal: c_int, start: *const c_void, len: u64) -> c_int {
        or_report("omp_target_is_accessible", 0, || {
            let Some(span) = Span::new(address(start), len) else { return Ok(0) };
            Ok(devices::gpu(ordinal)?.executor().is_accessible(span)?.into())
        })
    }

    /// Like an upload, the fill has completed when this returns.
    fn GOMP_OFFLOAD_memset(ordinal: c_int, memory: *mut c_void, value: c_int, len: u64) -> bool {
        let _call = tools::call("omp_target_memset", Site::caller);
        succeeds("omp_target_memset", || {
            let (gpu, (to, _)) = (devices::attached(ordinal)?, addresses(memory, memory, len)?);
            gpu.main.submit_with(|submitter| {
                // SAFETY: the program vouches for what it fills, and the fill is waited for.
                Ok(unsafe { gpu.executor().queue_fill(&mut submitter.lease, to, &[value as u8], len) }?)
            })?;
            Ok(gpu.main.wait()?)
        })
    }

    fn GOMP_OFFLOAD_host2dev(ordinal: c_int, to: *mut c_void, from: *const c_void, len: u64) -> bool {
        // SAFETY: the program vouches for what it copies.
        unsafe { copy(ordinal, Direction::ToDevice, to, from, len) }
    }

    fn GOMP_OFFLOAD_dev2host(ordinal: c_int, to: *mut c_void, from: *const c_void, len: u64) -> bool {
        // SAFETY: the program vouches for both ranges, until the copy has completed.
        unsafe { copy(ordinal, Direction::ToHost, to, from, len) }
    }

    fn GOMP_OFFLOAD_dev2dev(ordinal: c_int, to: *mut c_void, from: *const c_void, len: u64) -> bool {
        // SAFETY: the program vouches for both ranges, until the copy has completed.
        unsafe { copy(ordinal, Direction::OnDevice, to, from, len) }
    }

    fn GOMP_OFFLOAD_openacc_async_host2dev(_ordinal: c_int, to: *mut c_void, from: *const c_void, len: u64, queue: &AsyncQueue) -> bool {
        // SAFETY: the program vouches for both ranges, until the copy has completed.
        unsafe { queue_copy(queue, Direction::ToDevice, to, from, len) }
    }

    fn GOMP_OFFLOAD_openacc_async_dev2host(_ordinal: c_int, to: *mut c_void, from: *const c_void, len: u64, queue: &AsyncQueue) -> bool {
        // SAFETY: the program vouches for both ranges, until the copy has completed.
        unsafe { queue_copy(queue, Direction::ToHost, to, from, len) }
    }

    fn GOMP_OFFLOAD_openacc_async_dev2dev(_ordinal: c_int, to: *mut c_void, from: *const c_void, len: u64, queue: &AsyncQueue) -> bool {
        // SAFETY: the program vouches for both ranges, until the copy has completed.
        unsafe { queue_copy(queue, Direction::OnDevice, to, from, len) }
    }

    fn GOMP_OFFLOAD_memcpy2d(
        to_device: c_int, from_device: c_int, width: u64, height: u64,
        to: *const c_void, to_x: u64, to_y: u64, to_pitch: u64,
        from: *const c_void, from_x: u64, from_y: u64, from_pitch: u64,
    ) -> c_int {
        let to = (to_device, to, [to_x, to_y, 0], [to_pitch, to_y.saturating_add(height)]);
        let from = (from_device, from, [from_x, from_y, 0], [from_pitch, from_y.saturating_add(height)]);
        // SAFETY: the program vouches for what it copies.
        unsafe { copy_box([width, height, 1], to, from) }
    }

    fn GOMP_OFFLOAD_memcpy3d(
        to_device: c_int, from_device: c_int, width: u64, height: u64, depth: u64,
        to: *const c_void, to_x: u64, to_y: u64, to_z: u64, to_pitch: u64, to_rows: u64,
        from: *const c_void, from_x: u64, from_y: u64, from_z: u64, from_pitch: u64, from_rows: u64,
    ) -> c_int {
        let to = (to_device, to, [to_x, to_y, to_z], [to_pitch, to_rows]);
        let from = (from_device, from, [from_x, from_y, from_z], [from_pitch, from_rows]);
        // SAFETY: the program vouches for both ranges, until the copy has completed.
        unsafe { copy_box([width, height, depth], to, from) }
    }
}

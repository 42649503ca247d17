//! The heap: allocating, freeing and statistics.

use super::call::{call, quick};
use super::pointers::{checked, output, write_sized};
use super::status::ob_status;
use super::types::{from_c, ob_device, ob_stream, to_c};
use crate::boundary::pointer;
use crate::objects::error::{Result, refuse};
use core::ffi::c_void;
use outboard_core::Error;
use outboard_core::driver::MemoryKind;
use outboard_core::heap::{Found, Owner, Pool, Request};
use outboard_core::internal::prelude::*;

/// One of the OB_MEMORY_ constants.
pub type ob_memory_kind = u32;

/// The device's own memory, which the host must not touch.
pub const OB_MEMORY_DEVICE: ob_memory_kind = 0;
/// Page-locked host memory, which kernels can use too.
pub const OB_MEMORY_PINNED: ob_memory_kind = 1;
/// Memory that migrates between the host and the device, like CUDA's managed memory.
pub const OB_MEMORY_SHARED: ob_memory_kind = 2;

/// A live allocation.
#[repr(C)]
pub struct ob_memory_info {
    /// The device whose heap it is from.
    pub device: *mut ob_device,
    /// Its first byte.
    pub start: *mut c_void,
    /// The bytes that were asked for.
    pub size: usize,
    /// Its kind.
    pub kind: ob_memory_kind,
}

/// The figures of one kind of memory on one device, from all of Outboard's interfaces together.
#[repr(C)]
pub struct ob_heap_stats {
    /// Bytes that live allocations asked for.
    pub requested: u64,
    /// Bytes that they take, after rounding.
    pub in_use: u64,
    /// The most that `in_use` has been.
    pub peak_in_use: u64,
    /// Bytes that are freed, but that work on the device may still be using.
    pub deferred: u64,
    /// Bytes held from the driver.
    pub reserved: u64,
    /// The most that `reserved` has been.
    pub peak_reserved: u64,
    /// Bytes of `reserved` in blocks that hold no allocation.
    pub cached: u64,
    /// Allocations made so far.
    pub allocations: u64,
    /// Those of them that needed a new block from the driver.
    pub misses: u64,
}

#[inline]
fn pool(kind: ob_memory_kind) -> Result<Pool> {
    Ok(match kind {
        OB_MEMORY_DEVICE => Pool::Device,
        OB_MEMORY_PINNED => Pool::Host,
        OB_MEMORY_SHARED => Pool::Shared,
        _ => refuse!(InvalidEnumeration, "there is no kind {kind} of memory"),
    })
}

#[inline]
fn request(pool: Pool, size: usize, alignment: usize) -> Result<Request> {
    if size == 0 {
        refuse!(InvalidSize, "`size` is 0");
    }
    if alignment != 0 && !alignment.is_power_of_two() {
        return Err(Error::BadAlignment(alignment as u64).into());
    }
    let request = Request::new(pool, size as u64);
    Ok(request.aligned(request.align.max(alignment as u64)))
}

/// Allocates memory, whose contents are undefined. `size` is not 0. `alignment` is a power of two, or
/// 0 for the default: the largest power of two within the size, from 16 to 256.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_allocate(
    device: *mut ob_device,
    kind: ob_memory_kind,
    size: usize,
    alignment: usize,
    memory: *mut *mut c_void,
) -> ob_status {
    quick("ob_allocate", |runtime| {
        let (listed, request) = (runtime.device(device)?, request(pool(kind)?, size, alignment)?);
        // SAFETY: the header's terms.
        let out = unsafe { output(memory, "memory") }?;
        let executor = listed.open()?.executor();
        out.write(pointer(executor.allocate(&request)?.address()));
        executor.attach_thread();
        Ok(())
    })
}

/// Frees memory of any kind and device, also that from omp_target_alloc. It is not reused while work
/// that has been started can touch it, even another library's. Few calls wait for that work.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_free(memory: *mut c_void) -> ob_status {
    // SAFETY: the program has finished with memory that it frees, but for the work that it has queued.
    quick("ob_free", |runtime| unsafe { runtime.live_streams.free(checked(memory, "memory")?) })
}

/// Allocates device memory in a stream's order. It may be memory that the stream's earlier work is still
/// using, so anything else must wait for that work before using it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_allocate_async(
    stream: *mut ob_stream,
    size: usize,
    alignment: usize,
    memory: *mut *mut c_void,
) -> ob_status {
    call("ob_allocate_async", |runtime| {
        let (stream, request) =
            (runtime.streams.get(from_c(stream))?, request(Pool::Device, size, alignment)?);
        // SAFETY: the header's terms.
        let out = unsafe { output(memory, "memory") }?;
        let (executor, mut locked) = (stream.device.executor(), stream.stream().lock());
        let reused = executor.reuse(&mut locked.lease, &request);
        let is_ahead = reused.is_none() && executor.is_too_far_ahead(&locked.lease, request.pool);
        drop(locked);
        if is_ahead {
            stream.drain();
        }
        out.write(pointer(reused.map_or_else(|| executor.allocate(&request), Ok)?.address()));
        executor.attach_thread();
        Ok(())
    })
}

/// Frees memory of the stream's device once the stream's work so far has completed. Nothing else may
/// still be using it. ob_allocate_async on the same stream can reuse it at once.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_free_async(stream: *mut ob_stream, memory: *mut c_void) -> ob_status {
    call("ob_free_async", |runtime| {
        let (stream, address) = (runtime.streams.get(from_c(stream))?, checked(memory, "memory")?);
        let executor = stream.device.executor();
        let kind = executor.allocation_at(address).map_or(MemoryKind::Device, |it| it.pool.kind());
        // SAFETY: the header asks that only this stream's work uses the memory.
        Ok(stream.submit(|lease| unsafe { executor.free_after(lease, address, kind) })?)
    })
}

/// Describes the allocation that holds `address`. `size` is sizeof *info.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_memory_find(
    address: *const c_void,
    info: *mut ob_memory_info,
    size: usize,
) -> ob_status {
    call("ob_memory_find", |runtime| {
        let address = checked(address, "address")?;
        let Some((device, Some(Found { owner: Owner::User, span, pool, .. }))) =
            runtime.locate(address)
        else {
            refuse!(NotFound, "{address:#x} is not in an allocation of the program's")
        };
        let found = ob_memory_info {
            device: to_c(runtime.handle_of(device)),
            start: pointer(span.start()),
            size: span.len() as usize,
            kind: match pool.kind() {
                MemoryKind::Host => OB_MEMORY_PINNED,
                MemoryKind::Shared => OB_MEMORY_SHARED,
                _ => OB_MEMORY_DEVICE,
            },
        };
        // SAFETY: the header's terms.
        unsafe { write_sized(info, size, "info", found) }
    })
}

/// Gives the figures of a device's heap. `size` is sizeof *stats.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn ob_heap_describe(
    device: *mut ob_device,
    kind: ob_memory_kind,
    stats: *mut ob_heap_stats,
    size: usize,
) -> ob_status {
    call("ob_heap_describe", |runtime| {
        let now = runtime.device(device)?.device.executor().pool_stats(pool(kind)?);
        let figures = ob_heap_stats {
            requested: now.requested,
            in_use: now.in_use,
            peak_in_use: now.peak,
            deferred: now.deferred,
            reserved: now.reserved,
            peak_reserved: now.peak_reserved,
            cached: now.cached,
            allocations: now.pooled + now.direct,
            misses: now.misses,
        };
        // SAFETY: the header's terms.
        unsafe { write_sized(stats, size, "stats", figures) }
    })
}

/// Gives a device's unused blocks back to the driver. It waits for the device if memory from ob_free is
/// waiting for that.
#[unsafe(no_mangle)]
pub extern "C" fn ob_heap_trim(device: *mut ob_device) -> ob_status {
    call("ob_heap_trim", |runtime| Ok(runtime.device(device)?.device.executor().trim()?))
}

versioned!(ob_allocate ob_free ob_allocate_async ob_free_async ob_memory_find ob_heap_describe ob_heap_trim);

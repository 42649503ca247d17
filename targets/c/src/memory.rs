//! The heap and pinned ranges.

use crate::device::{OutboardDevice, on};
use crate::records::Records;
use crate::status::*;
use outboard_core::executor::Shell;
use outboard_core::heap::{Allocation, Heap, Pool, Request};
use outboard_core::{Error, Span};

/// A pool is one of the three kinds of memory, or this: device memory for one operation.
pub const OUTBOARD_SCRATCH: u32 = 3;
/// Or this: device memory that is handed out zeroed.
pub const OUTBOARD_ZEROED: u32 = 4;
/// Or one of the further banks of device memory. `OUTBOARD_POOLS` in the environment of the
/// library's build says how many of these eight pools exist: by default, the first five.
pub const OUTBOARD_BANK_1: u32 = 5;
pub const OUTBOARD_BANK_2: u32 = 6;
pub const OUTBOARD_BANK_3: u32 = 7;

const _: () = assert!(
    Pool::Scratch as u32 == OUTBOARD_SCRATCH
        && Pool::Zeroed as u32 == OUTBOARD_ZEROED
        && Pool::Bank1 as u32 == OUTBOARD_BANK_1
        && Pool::Bank2 as u32 == OUTBOARD_BANK_2
        && Pool::Bank3 as u32 == OUTBOARD_BANK_3
);

pub(crate) fn pool_of(pool: u32) -> Result<Pool, Failed> {
    let missing = if pool <= OUTBOARD_BANK_3 { Failed(OUTBOARD_UNSUPPORTED) } else { BAD_ARGUMENT };
    Heap::<Records>::pools().find(|&it| it as u32 == pool).ok_or(missing)
}

pub(crate) fn span_of(start: u64, len: u64) -> Result<Span, Failed> {
    Span::new(start, len).ok_or(Failed(OUTBOARD_BAD_SIZE))
}

fn request_of(pool: u32, size: u64, alignment: u64) -> Result<Request, Failed> {
    let request = Request::new(pool_of(pool)?, size);
    Ok(if alignment == 0 { request } else { request.aligned(alignment) })
}

/// A live allocation.
#[repr(C)]
pub struct OutboardAllocation {
    pub address: u64,
    pub size: u64,
    pub pool: u32,
}

/// An allocation with a handle. Unlike an address, the handle does not come to name the memory's
/// next owner, so a second free is refused. It may be copied.
#[repr(C)]
pub struct OutboardBuffer {
    pub address: u64,
    handle: u64,
}

/// The figures of one pool.
#[repr(C)]
pub struct OutboardStats {
    /// Bytes that live allocations asked for.
    pub requested: u64,
    /// Bytes that they take, after rounding, and the most that has been.
    pub in_use: u64,
    pub peak: u64,
    /// Bytes held from the driver, and the most that has been.
    pub reserved: u64,
    pub peak_reserved: u64,
    /// Bytes in blocks that hold no allocation.
    pub cached: u64,
    /// Allocations in pooled blocks, in blocks of their own, and that needed a new block.
    pub pooled: u64,
    pub direct: u64,
    pub misses: u64,
}

/// Sets a pool's largest pooled size (0 turns pooling off), the size of the blocks that allocations
/// share, and the most bytes that it keeps in empty blocks.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_configure(
    device: Option<&OutboardDevice>,
    pool: u32,
    largest_pooled: u64,
    block_capacity: u64,
    cache_cap: u64,
) -> OutboardStatus {
    status_of(|| {
        let (mut ledger, pool) = (device.ok_or(BAD_ARGUMENT)?.ledger(), pool_of(pool)?);
        let mut settings = ledger.heap.settings(pool);
        (settings.largest_pooled, settings.block_capacity, settings.cache_cap) =
            (largest_pooled, block_capacity, cache_cap);
        ledger.heap.configure(pool, settings);
        Ok(())
    })
}

/// Allocates. `alignment` is a power of two, or 0 for what the size could need.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_allocate(
    device: Option<&OutboardDevice>,
    pool: u32,
    size: u64,
    alignment: u64,
    address: Option<&mut u64>,
) -> OutboardStatus {
    on(device, |executor| {
        let address = address.ok_or(BAD_ARGUMENT)?;
        *address = executor.allocate(&request_of(pool, size, alignment)?)?.address();
        Ok(())
    })
}

/// Like `outboard_allocate`, but also gives a handle.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_allocate_buffer(
    device: Option<&OutboardDevice>,
    pool: u32,
    size: u64,
    alignment: u64,
    buffer: Option<&mut OutboardBuffer>,
) -> OutboardStatus {
    on(device, |executor| {
        let buffer = buffer.ok_or(BAD_ARGUMENT)?;
        let made = executor.allocate(&request_of(pool, size, alignment)?)?;
        [buffer.address, buffer.handle] = made.to_bits();
        Ok(())
    })
}

/// Frees a buffer, or returns `OUTBOARD_STALE` if it was freed already.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_free_buffer(
    device: Option<&OutboardDevice>,
    buffer: Option<&OutboardBuffer>,
) -> OutboardStatus {
    on(device, |executor| {
        let allocation = buffer.and_then(|it| Allocation::from_bits([it.address, it.handle]));
        // SAFETY: the caller's promise.
        match unsafe { executor.free_allocation(allocation.ok_or(BAD_ARGUMENT)?) } {
            Err(Error::NotAllocated(_)) => Err(Failed(OUTBOARD_STALE)),
            freed => Ok(freed?),
        }
    })
}

/// Frees the allocation that starts at `address`, if it is of the same kind of memory as `pool`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_free(
    device: Option<&OutboardDevice>,
    pool: u32,
    address: u64,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| Ok(unsafe { executor.free(address, pool_of(pool)?.kind()) }?))
}

/// Gives every cached block back to the driver.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_trim(device: Option<&OutboardDevice>) -> OutboardStatus {
    on(device, |executor| Ok(executor.trim()?))
}

/// Finds the allocation that holds `address`.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_find(
    device: Option<&OutboardDevice>,
    address: u64,
    allocation: Option<&mut OutboardAllocation>,
) -> OutboardStatus {
    status_of(|| {
        let (device, allocation) = device.zip(allocation).ok_or(BAD_ARGUMENT)?;
        let found = device.ledger().heap.find(address).ok_or(Failed(OUTBOARD_NOT_ALLOCATED))?;
        let (address, size) = (found.span.start(), found.span.len());
        *allocation = OutboardAllocation { address, size, pool: found.pool as u32 };
        Ok(())
    })
}

/// Reads a pool's figures.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_stats(
    device: Option<&OutboardDevice>,
    pool: u32,
    stats: Option<&mut OutboardStats>,
) -> OutboardStatus {
    status_of(|| {
        let (device, stats) = device.zip(stats).ok_or(BAD_ARGUMENT)?;
        let now = device.ledger().heap.stats(pool_of(pool)?);
        *stats = OutboardStats {
            requested: now.requested,
            in_use: now.in_use,
            peak: now.peak,
            reserved: now.reserved,
            peak_reserved: now.peak_reserved,
            cached: now.cached,
            pooled: now.pooled,
            direct: now.direct,
            misses: now.misses,
        };
        Ok(())
    })
}

/// Takes a reference to a page-locked range, and gives the address at which the device sees it.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_pin(
    device: Option<&OutboardDevice>,
    host: u64,
    len: u64,
    address: Option<&mut u64>,
) -> OutboardStatus {
    on(device, |executor| {
        let address = address.ok_or(BAD_ARGUMENT)?;
        // SAFETY: the caller's promise.
        *address = unsafe { executor.pin(span_of(host, len)?) }?;
        Ok(())
    })
}

/// Drops a reference to the pinned range that holds `host`.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_unpin(
    device: Option<&OutboardDevice>,
    host: u64,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| Ok(unsafe { executor.unpin(host) }?))
}

//! Copies, fills and prefetches. With a queue they are asynchronous, and with none they complete before the
//! call returns.

use super::memory::locate;
use crate::boundary::array;
use crate::objects::error::{Result, refuse};
use crate::objects::handles::Handle;
use crate::objects::memory::place;
use crate::ol::devices;
use crate::ol::ffi::{migration, non_null};
use crate::ol::session::Session;
use core::ffi::c_void;
use outboard_core::driver::Direction;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;
use outboard_engine::place;

/// # Safety
///
/// Both ranges are valid, and not otherwise in use, until the copy has completed.
pub(in crate::ol) unsafe fn copy(
    session: &Session,
    queue: Handle,
    to: *const c_void,
    to_device: Handle,
    from: *const c_void,
    from_device: Handle,
    size: usize,
) -> Result<()> {
    let to_device = devices::or_host(to_device)?.device;
    let from_device = devices::or_host(from_device)?.device;
    let (to, from, len) = (non_null(to, "DstPtr")?, non_null(from, "SrcPtr")?, size as u64);
    let queue = session.queues.get_optional(queue)?;
    if queue.is_some() && to_device.or(from_device).is_none() {
        refuse!(InvalidArgument, "a copy from the host to the host cannot be queued");
    }
    if len == 0 {
        return Ok(());
    }
    let (to, from) = (
        place(locate(to), to_device, to, len, "DstPtr")?,
        place(locate(from), from_device, from, len, "SrcPtr")?,
    );
    from.device.or(to.device).inspect(|device| device.executor().attach_thread());
    // SAFETY: the caller's promise.
    unsafe {
        match queue {
            Some(queue) => queue.copy(to, from, &Strided::row(len)),
            None => Ok(place::copy(to, from, len)?),
        }
    }
}

/// # Safety
///
/// As for [`copy`], and `pattern` is null or has `pattern_size` bytes.
pub(in crate::ol) unsafe fn fill(
    session: &Session,
    queue: Handle,
    to: *const c_void,
    pattern_size: usize,
    pattern: *const u8,
    size: usize,
) -> Result<()> {
    if size.checked_rem(pattern_size) != Some(0) {
        refuse!(InvalidSize, "a pattern of {pattern_size} bytes cannot fill {size} bytes");
    }
    let (to, len) = (non_null(to, "Ptr")?, size as u64);
    non_null(pattern, "PatternPtr")?;
    let queue = session.queues.get_optional(queue)?;
    if len == 0 {
        return Ok(());
    }
    let owner = || {
        let allocated = locate(to).map(|(device, _)| device);
        allocated.or_else(|| session.symbols.find(|symbol| symbol.device_if_it_holds(to)))
    };
    let Some(device) = queue.as_ref().map(|queue| queue.device).or_else(owner) else {
        refuse!(
            InvalidArgument,
            "Ptr is in no allocation or variable, so a queue must give the device"
        )
    };
    place(locate(to), Some(device), to, len, "Ptr")?;
    let executor = device.executor();
    // SAFETY: the caller's promise.
    let fill = |lease: &mut _| unsafe {
        executor.queue_fill(lease, to, array(pattern, pattern_size), len)
    };
    match queue {
        Some(queue) => queue.submit(fill).map_err(|error| queue.with_last_kernel(error)),
        None => Ok(executor.with_queue(fill)?),
    }
}

/// A hint: memory that is not managed memory of the queue's device stays where it is.
///
/// # Safety
///
/// Each array is null, or has `count` elements.
pub(in crate::ol) unsafe fn prefetch(
    session: &Session,
    queue: Handle,
    count: usize,
    starts: *const u64,
    sizes: *const u64,
    flags: u32,
) -> Result<()> {
    if count != 0 {
        non_null(starts, "Mems")?;
        non_null(sizes, "Sizes")?;
    }
    if flags & !(migration::TO_DEVICE | migration::TO_HOST) != 0 {
        refuse!(InvalidEnumeration, "a prefetch has no flags {flags:#x}");
    }
    let queue = session.queues.get(queue)?;
    let direction =
        if flags & migration::TO_HOST != 0 { Direction::ToHost } else { Direction::ToDevice };
    // SAFETY: the caller's promise.
    let mut ranges = unsafe { array(starts, count).iter().zip(array(sizes, count)) };
    let executor = queue.device.executor();
    queue
        .submit(|lease| {
            ranges.try_for_each(|(&start, &len)| executor.prefetch(lease, direction, start, len))
        })
        .map_err(|error| queue.with_last_kernel(error))
}

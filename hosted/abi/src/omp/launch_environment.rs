//! The argument that a kernel takes beside the program's: where teams leave their parts of a
//! reduction, and from clang 23 what became of its dynamic shared memory.
//!
//! It lives in the scratch memory of the region's queue, in front of the reduction's buffer. The last
//! team sets its counters back to zero, so it is written only when that memory is new.

use super::ffi::KernelArguments;
use super::kernel::Kernel;
use crate::boundary::Result;
use outboard_core::driver::{Global, Launch};
use outboard_core::events::Lease;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::internal::prelude::*;

/// Tells a kernel that it has none.
const NONE: u64 = u64::MAX;

// Where things are in the scratch memory. Kernels of several releases may take turns with a queue.
const OF_FIRST_FORM: u64 = 0;
const OF_LAST_FORM: u64 = 16;
/// The last form again, written for each launch that has dynamic shared memory.
const OF_ONE_LAUNCH: u64 = 128;
const BUFFER: u64 = 256;

// What a kernel gets if its dynamic shared memory does not fit. With 0 the launch fails.
const FALLBACK_NULL: u64 = 1;
const FALLBACK_GLOBAL: u64 = 2;

#[inline]
fn scratch(kernel: &Kernel, lease: &mut Lease, buffer_bytes: u64) -> Result<u64> {
    let (address, is_new) =
        kernel.module.device.executor().scratch(lease, BUFFER + buffer_bytes)?;
    if is_new {
        // The first form is two counters and the buffer. The last starts with the buffer.
        let both = [0, address + BUFFER, address + BUFFER, 0, 0, 0];
        kernel.module.write(Global { address, len: BUFFER }, &both)?;
    }
    Ok(address)
}

/// For a kernel that takes it first.
#[inline]
pub(super) fn first(kernel: &Kernel, lease: &mut Lease) -> Result<u64> {
    match kernel.reduction()? {
        (_, 0) => Ok(NONE),
        (bytes, slots) => {
            Ok(scratch(kernel, lease, u64::from(bytes) * u64::from(slots))? + OF_FIRST_FORM)
        }
    }
}

/// For a kernel that takes it last. If global memory stands in for the launch's shared memory, that is
/// left in `stand_in`, for the caller to free after the kernel.
#[inline]
pub(super) fn last(
    kernel: &Kernel,
    lease: &mut Lease,
    asked: &KernelArguments,
    launch: &mut Launch<'_>,
    stand_in: &mut Option<Allocation>,
) -> Result<u64> {
    let (reduction_bytes, _) = kernel.reduction()?;
    if reduction_bytes == 0 && launch.shared_bytes == 0 {
        return Ok(NONE);
    }
    let teams = launch.grid.into_iter().fold(1u64, |all, side| all.saturating_mul(side.into()));
    let address = scratch(kernel, lease, u64::from(reduction_bytes) * u64::from(launch.grid[0]))?;
    if launch.shared_bytes == 0 {
        return Ok(address + OF_LAST_FORM);
    }
    let (device, mut bytes) = (kernel.module.device, u64::from(launch.shared_bytes));
    let room = device.info().max_shared_bytes.saturating_sub(launch.kernel.static_shared_bytes);
    let fallback = if launch.shared_bytes <= room { 0 } else { asked.fallback() };
    match fallback {
        FALLBACK_NULL => (launch.shared_bytes, bytes) = (0, 0),
        FALLBACK_GLOBAL => {
            let request = Request::new(Pool::Device, bytes.saturating_mul(teams)).for_runtime();
            (launch.shared_bytes, *stand_in) = (0, Some(device.executor().allocate(&request)?));
        }
        _ => {}
    }
    // The count of finished teams shares a word with the size.
    let environment =
        [address + BUFFER, stand_in.map_or(0, |it| it.address()), bytes << 32, fallback];
    let place = Global { address: address + OF_ONE_LAUNCH, len: BUFFER - OF_ONE_LAUNCH };
    kernel.module.write(place, &environment).map(|()| place.address)
}

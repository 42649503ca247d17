//! Finds out which device's heap an address is in. The heaps are the only record of allocations, so
//! the memory of every front end is found.

use super::error::{Result, refuse};
use core::fmt::Display;
use outboard_core::driver::MemoryKind;
use outboard_core::heap::Found;
use outboard_core::internal::prelude::*;
use outboard_engine::Device;
use outboard_engine::place::Place;

/// The device whose heap an address is in, and the allocation there unless it has been freed.
pub(crate) type Located = Option<(&'static Device, Option<Found>)>;

#[inline]
pub(crate) fn locate(mut devices: impl Iterator<Item = &'static Device>, address: u64) -> Located {
    devices.find_map(|device| Some((device, device.executor().locate(address)?)))
}

/// Refuses a range that leaves its allocation, or is not on the device that the program names.
/// Memory from elsewhere cannot be checked.
pub(crate) fn place(
    located: Located,
    device: Option<&'static Device>,
    address: u64,
    len: u64,
    name: impl Display,
) -> Result<Place> {
    if let Some((owner, found)) = located {
        if found.is_some_and(|found| found.pool.kind() == MemoryKind::Device)
            && !device.is_some_and(|device| core::ptr::eq(device, owner))
        {
            let named = device.map_or("the host", Device::uid);
            refuse!(InvalidArgument, "{name} is memory of {}, not of {named}", owner.uid());
        }
        if found.is_none_or(|found| len > found.span.end() - address) {
            owner.executor().check_range(address, len)?;
        }
    }
    Ok(Place { device, address })
}

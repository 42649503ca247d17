//! Device copies of host memory, with OpenMP's rules.

use crate::device::OutboardDevice;
use crate::memory::span_of;
use crate::records::Records;
use crate::status::*;
use outboard_core::Error;
use outboard_core::executor::{Executor, Shell};
use outboard_core::mapping::{Item, MapFlags, Plan};

/// Copy to the device when it is first mapped, or in an update.
pub const OUTBOARD_MAP_TO: u16 = 1;
/// Copy back when it is last unmapped, or in an update.
pub const OUTBOARD_MAP_FROM: u16 = 2;
/// Copy whether or not it is the first or the last.
pub const OUTBOARD_MAP_ALWAYS: u16 = 4;
/// On exit, drop every reference.
pub const OUTBOARD_MAP_DELETE: u16 = 8;
/// It is an error if it is not mapped already.
pub const OUTBOARD_MAP_PRESENT: u16 = 16;

const _: () = assert!(
    MapFlags::TO.bits() == OUTBOARD_MAP_TO
        && MapFlags::FROM.bits() == OUTBOARD_MAP_FROM
        && MapFlags::ALWAYS.bits() == OUTBOARD_MAP_ALWAYS
        && MapFlags::DELETE.bits() == OUTBOARD_MAP_DELETE
        && MapFlags::PRESENT.bits() == OUTBOARD_MAP_PRESENT
);

/// Host memory, and the `OUTBOARD_MAP_` flags for it.
#[repr(C)]
pub struct OutboardMap {
    pub host: u64,
    pub len: u64,
    pub flags: u16,
}

type Construct<'a> =
    unsafe fn(&Executor<'a, OutboardDevice>, &mut Plan<Records>) -> outboard_core::Result<()>;

unsafe fn construct<'a>(
    device: Option<&'a OutboardDevice>,
    maps: *const OutboardMap,
    count: usize,
    run: Construct<'a>,
) -> OutboardStatus {
    status_of(|| {
        let device = device.filter(|_| count == 0 || !maps.is_null()).ok_or(BAD_ARGUMENT)?;
        // SAFETY: it is the device's table.
        let mut plan = unsafe { device.plans.take(&device.driver.table) }?;
        plan.clear();
        for index in 0..count {
            // SAFETY: the caller gives `count` maps.
            let map = unsafe { &*maps.add(index) };
            let flags =
                MapFlags::from_bits(map.flags).filter(|_| map.flags < 2 * OUTBOARD_MAP_PRESENT);
            let item =
                Item::data(map.host, span_of(map.host, map.len)?, flags.ok_or(BAD_ARGUMENT)?);
            plan.push(item).map_err(Error::from)?;
        }
        // SAFETY: the caller vouches for the host memory.
        Ok(unsafe { run(&Executor::new(device), &mut plan) }?)
    })
}

/// Maps the ranges, or counts another reference, and waits for the copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_map_enter(
    device: Option<&OutboardDevice>,
    maps: *const OutboardMap,
    count: usize,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    unsafe { construct(device, maps, count, Executor::enter) }
}

/// Drops a reference to each range, and waits for the copies.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_map_exit(
    device: Option<&OutboardDevice>,
    maps: *const OutboardMap,
    count: usize,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    unsafe { construct(device, maps, count, Executor::exit) }
}

/// Copies the ranges that are mapped, and waits.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_map_update(
    device: Option<&OutboardDevice>,
    maps: *const OutboardMap,
    count: usize,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    unsafe { construct(device, maps, count, Executor::update) }
}

/// Gives the device address of a mapped host address.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_translate(
    device: Option<&OutboardDevice>,
    host: u64,
    address: Option<&mut u64>,
) -> OutboardStatus {
    status_of(|| {
        let (device, address) = device.zip(address).ok_or(BAD_ARGUMENT)?;
        *address = device.ledger().table.translate(host).ok_or(Failed(OUTBOARD_NOT_PRESENT))?;
        Ok(())
    })
}

//! One copy operation for any pair of places, the host among them.

use crate::device::Device;
use outboard_core::driver::Direction;
use outboard_core::events::Lease;
use outboard_core::executor::Mark;
use outboard_core::internal::Order;
use outboard_core::internal::prelude::*;
use outboard_core::transfer::Strided;
use outboard_core::{Error, Result};

/// The most host memory that a copy between two devices takes.
const BOUNCE: u64 = 16 << 20;

/// An address on a device, or on the host.
#[derive(Clone, Copy)]
pub struct Place {
    /// `None` for the host.
    pub device: Option<&'static Device>,
    /// The address there.
    pub address: u64,
}

impl Place {
    /// The place `bytes` further on.
    pub fn plus(self, bytes: u64) -> Result<Self> {
        Ok(Self { address: self.address.checked_add(bytes).ok_or(Error::BadSize(bytes))?, ..self })
    }
}

enum Route {
    Host,
    One(&'static Device, Direction),
    Bounce,
}

fn route(to: Place, from: Place, from_len: u64) -> Result<Route> {
    Ok(match (to.device, from.device) {
        (None, None) => Route::Host,
        (Some(device), None) => Route::One(device, Direction::ToDevice),
        (None, Some(device)) => Route::One(device, Direction::ToHost),
        (Some(to), Some(from)) if core::ptr::eq(to, from) => Route::One(to, Direction::OnDevice),
        (Some(to), Some(source)) => {
            source.executor().check_range(from.address, from_len)?;
            // SAFETY: the check above opened the source, and it is of the same driver.
            let peers = to.is_like(source)
                && to.facts().has_peers
                && unsafe { to.executor().reach_peer(source.executor().native()?) }?;
            source.has_peers.fetch_or(peers, core::sync::atomic::Ordering::Relaxed);
            if peers { Route::One(to, Direction::OnDevice) } else { Route::Bounce }
        }
    })
}

/// Copies `len` bytes and waits.
///
/// # Safety
///
/// As for [`Executor::copy`](outboard_core::executor::Executor::copy).
#[inline]
pub unsafe fn copy(to: Place, from: Place, len: u64) -> Result<()> {
    // SAFETY: the caller's promise.
    unsafe {
        match route(to, from, len)? {
            Route::One(device, direction) => {
                device.executor().copy(direction, to.address, from.address, len)
            }
            Route::Host | Route::Bounce => copy_strided(to, from, &Strided::row(len)),
        }
    }
}

/// Copies the rows of `shape` and waits.
///
/// # Safety
///
/// As for [`copy`].
pub unsafe fn copy_strided(to: Place, from: Place, shape: &Strided) -> Result<()> {
    let (to_len, from_len) = shape.extents();
    to.plus(to_len).and(from.plus(from_len))?;
    // SAFETY: the caller's promise.
    unsafe {
        match route(to, from, from_len)? {
            Route::One(device, direction) => {
                device.executor().transfer(direction, to.address, from.address, shape, Order::Alone)
            }
            Route::Host => shape.rows(|to_offset, from_offset| {
                let [to, from] = [to.address + to_offset, from.address + from_offset]
                    .map(|at| core::ptr::with_exposed_provenance_mut::<u8>(at as usize));
                to.copy_from(from, shape.row_len() as usize);
                Ok(())
            }),
            Route::Bounce => {
                // Checked whole, so that a bad copy moves no part.
                to.device
                    .map_or(Ok(()), |device| device.executor().check_range(to.address, to_len))?;
                bounce(to, from, shape, &mut vec![0; shape.volume().min(BOUNCE) as usize])
            }
        }
    }
}

/// Copies the rows of `shape` behind the work of a queue of `device`. A copy that the device cannot
/// make by itself, or that is faster when staged, waits for the queue and is over on return.
///
/// # Safety
///
/// As for [`copy`], until the copy has completed.
pub unsafe fn queue_copy(
    device: &Device,
    lease: &mut Lease,
    to: Place,
    from: Place,
    shape: &Strided,
) -> Result<()> {
    if shape.is_empty() {
        return Ok(());
    }
    let (executor, (to_len, from_len)) = (device.executor(), shape.extents());
    let is_ours = |other: &Device| core::ptr::eq(other, device);
    let route = match to.device.zip(from.device) {
        // Only whether our device reaches the other matters, whichever way the bytes go.
        Some((target, source)) if is_ours(source) && !is_ours(target) => route(from, to, to_len)?,
        _ => route(to, from, from_len)?,
    };
    // SAFETY: the caller's promise.
    unsafe {
        match route {
            Route::One(copier, direction) if is_ours(copier) => {
                executor.transfer(direction, to.address, from.address, shape, Order::Queued(lease))
            }
            _ => executor.wait(lease).and_then(|()| copy_strided(to, from, shape)),
        }
    }
}

/// Whether a queue of `device` can wait for a mark that `owner` made, without the host.
pub fn can_follow(device: &Device, owner: &Device) -> bool {
    core::ptr::eq(device, owner) || device.is_like(owner) && device.facts().shares_events
}

/// Holds back later work of a queue of `device` until a mark that `owner` made has passed. Where the
/// driver cannot order the two devices, this waits for the mark.
pub fn follow(device: &Device, lease: &mut Lease, owner: &Device, mark: &Mark) -> Result<()> {
    if !can_follow(device, owner) {
        return owner.executor().wait_mark(mark);
    }
    // SAFETY: the event is this device's, or of a driver whose queues take those of any of its devices.
    unsafe { device.executor().follow(lease, mark.event()) }
}

/// Copies through `buffer`, halving the shape until it fits.
unsafe fn bounce(to: Place, from: Place, shape: &Strided, buffer: &mut [u8]) -> Result<()> {
    let host = Place { device: None, address: buffer.as_mut_ptr().expose_provenance() as u64 };
    // SAFETY: parts of the caller's copy, through a buffer that holds them.
    unsafe {
        if shape.volume() <= buffer.len() as u64 {
            copy_strided(host, from, &shape.dense_destination())?;
            return copy_strided(to, host, &shape.dense_source());
        }
        let (first, second, to_offset, from_offset) = shape.halves();
        bounce(to, from, &first, buffer)?;
        bounce(to.plus(to_offset)?, from.plus(from_offset)?, &second, buffer)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use outboard_core::heap::{Pool, Request};

    #[test]
    fn a_box_crosses_between_strangers_through_a_buffer_smaller_than_a_row() {
        // Said to be of two drivers, so that they are not peers.
        let mut found = outboard_cpu::discover(&outboard_backend::Options::default()).unwrap();
        let [from, to] = ["cpu", "cuda"].map(|name| {
            let device = Device::add(crate::backends::named(name).unwrap(), found.remove(0));
            Place {
                device: Some(device),
                address: device
                    .executor()
                    .allocate(&Request::new(Pool::Zeroed, 1000))
                    .unwrap()
                    .address(),
            }
        });
        let pattern: Vec<u8> = (0..1000).map(|at| (at % 250 + 1) as u8).collect();
        let mut back = vec![0u8; 1000];
        let host =
            |bytes: *const u8| Place { device: None, address: bytes.expose_provenance() as u64 };
        let side = (&[10, 10, 10][..], &[1, 2, 3][..]);
        let (shape, start, _) = Strided::of_box(1, &[5, 3, 7], side, side).unwrap();
        for room in [0, 5, 30] {
            // SAFETY: every range is inside its buffer.
            unsafe {
                to.device.unwrap().executor().fill(to.address, &[0], 1000).unwrap();
                copy(from, host(pattern.as_ptr()), 1000).unwrap();
                let (to_box, from_box) = (to.plus(start).unwrap(), from.plus(start).unwrap());
                match room {
                    0 => copy_strided(to_box, from_box, &shape).unwrap(),
                    _ => bounce(to_box, from_box, &shape, &mut vec![0; room]).unwrap(),
                }
                copy(host(back.as_mut_ptr()), to, 1000).unwrap();
            }
            let inside = |at: usize| {
                (1..6).contains(&(at / 100)) && (2..5).contains(&(at / 10 % 10)) && at % 10 >= 3
            };
            assert!(
                (0..1000).all(|at| back[at] == if inside(at) { pattern[at] } else { 0 }),
                "{room}"
            );
        }
    }
}

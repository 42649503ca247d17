//! Queues and copies.

use crate::device::{OutboardDevice, on};
use crate::memory::pool_of;
use crate::status::*;
use core::mem::MaybeUninit;
use outboard_core::driver::Direction;
use outboard_core::events::Lease;
use outboard_core::executor::Executor;

/// The sole right to give work to a queue, from `outboard_lease` until `outboard_release`.
/// It must not be copied.
#[repr(C)]
pub struct OutboardLease {
    /// The driver's handle, for work that the program gives the queue itself.
    pub queue: u64,
    /// Says whether `opaque` holds a lease, so that a second release is refused.
    seal: u64,
    opaque: [MaybeUninit<u64>; 16],
}

const SEAL: u64 = u64::from_be_bytes(*b"outboard");
const _: () = assert!(size_of::<Lease>() <= 16 * 8 && align_of::<Lease>() <= align_of::<u64>());

/// Each device has a seal of its own, so that it refuses another's leases.
fn seal_of(device: Option<&OutboardDevice>) -> u64 {
    SEAL ^ device.map_or(0, |device| core::ptr::from_ref(device).addr() as u64)
}

pub(crate) fn held<'a>(
    device: Option<&OutboardDevice>,
    lease: Option<&'a mut OutboardLease>,
) -> Result<&'a mut Lease, Failed> {
    let lease = lease.filter(|lease| lease.seal == seal_of(device)).ok_or(BAD_ARGUMENT)?;
    // SAFETY: only `outboard_lease` sets the seal, after it has written a lease there.
    let lease = unsafe { &mut *lease.opaque.as_mut_ptr().cast::<Lease>() };
    match Executor::new(device.ok_or(BAD_ARGUMENT)?).holds(lease) {
        true => Ok(lease),
        false => Err(Failed(OUTBOARD_STALE)),
    }
}

fn direction_of(direction: u32) -> Result<Direction, Failed> {
    let all = [Direction::ToDevice, Direction::ToHost, Direction::OnDevice];
    all.get(direction as usize).copied().ok_or(BAD_ARGUMENT)
}

/// Leases a queue, making one if none is idle.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_lease(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
) -> OutboardStatus {
    on(device, |executor| {
        let (lease, new) = (lease.ok_or(BAD_ARGUMENT)?, executor.lease()?);
        (lease.queue, lease.seal) = (new.queue().0, seal_of(device));
        // SAFETY: it fits, as asserted above.
        unsafe { lease.opaque.as_mut_ptr().cast::<Lease>().write(new) };
        Ok(())
    })
}

/// Waits for the queue's work and ends the lease, which it does even if the work failed.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_release(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
) -> OutboardStatus {
    on(device, |executor| {
        let lease = lease.ok_or(BAD_ARGUMENT)?;
        // SAFETY: the seal is broken at once, so the lease is moved and not copied.
        let mut taken = unsafe { core::ptr::read(held(device, Some(lease))?) };
        lease.seal = 0;
        // The program may have given the queue work that the executor does not know of.
        let waited = executor.wait(&mut taken);
        Ok(waited.and(executor.release(taken))?)
    })
}

/// Waits for the queue's work, which releases the frees that are deferred on it.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_wait(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
) -> OutboardStatus {
    on(device, |executor| Ok(executor.wait(held(device, lease)?)?))
}

/// Like `outboard_wait`, with a timeout of its own. The table must have a clock.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_wait_timeout(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
    milliseconds: u32,
) -> OutboardStatus {
    on(device, |executor| Ok(executor.wait_timeout(held(device, lease)?, milliseconds)?))
}

/// Says whether the queue's work has completed. If so, this is as good as a wait.
#[unsafe(no_mangle)]
pub extern "C" fn outboard_poll(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
    done: Option<&mut bool>,
) -> OutboardStatus {
    on(device, |executor| {
        let done = done.ok_or(BAD_ARGUMENT)?;
        *done = executor.poll(held(device, lease)?)?;
        Ok(())
    })
}

/// Copies: behind the queue's work, or at once, with a wait, if `lease` is null.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_copy(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
    direction: u32,
    to: u64,
    from: u64,
    len: u64,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| unsafe {
        let direction = direction_of(direction)?;
        Ok(match lease {
            None => executor.copy(direction, to, from, len),
            lease => executor.queue_copy(held(device, lease)?, direction, to, from, len),
        }?)
    })
}

/// Like `outboard_free`, but the memory is reused only after the queue's work so far.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn outboard_free_after(
    device: Option<&OutboardDevice>,
    lease: Option<&mut OutboardLease>,
    pool: u32,
    address: u64,
) -> OutboardStatus {
    // SAFETY: the caller's promise.
    on(device, |executor| unsafe {
        Ok(executor.free_after(held(device, lease)?, address, pool_of(pool)?.kind())?)
    })
}

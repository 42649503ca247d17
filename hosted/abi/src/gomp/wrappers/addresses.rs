//! The functions that tell the program the device address of mapped data.
//!
//! A region only queues its uploads, and another thread can find the data mapped before they have
//! run. If that thread gave the address to MPI or a non-blocking stream, they would read old bytes.

use super::Call;
use crate::gomp::{devices, stop};

/// Makes the call, and then waits for the uploads that regions have queued.
///
/// # Safety
///
/// The function takes only arguments in registers.
pub(super) unsafe fn hand_out(call: &Call) -> Option<u64> {
    type Function = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64) -> u64;
    // SAFETY: it gets its caller's registers, and its caller gets its result, if it has one.
    let result = unsafe {
        let [a, b, c, d, e, f] = call.arguments();
        core::mem::transmute::<*const (), Function>(call.function)(a, b, c, d, e, f)
    };
    for gpu in devices::open_gpus() {
        gpu.land_uploads().unwrap_or_else(|why| stop(format_args!("a region's upload: {why}")));
    }
    Some(result)
}

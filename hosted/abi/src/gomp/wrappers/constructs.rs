//! Tells the tools where an OpenACC construct begins and ends.
//!
//! libgomp makes many calls of its plugin for one construct: an `async` region uploads each of its
//! scalars with a call of its own. Finding the source line of each would take longer than the call.

use super::{Call, regions};
use crate::gomp::devices;
use outboard_tools as tools;

/// The most arguments that are passed on. A construct that waits for so many queues that it has more
/// goes to libgomp as it is.
const MOST_ARGUMENTS: usize = 24;

// The arguments of a region end in tags. Each has a code in its top four bits, and an operand in its
// lower half.
const FIRST_TAG: usize = 6;
const DIMENSIONS: u32 = 1;
const ASYNC: u32 = 2;
const WAIT: u32 = 3;
/// As the operand of `ASYNC`, it says that the queue's number follows.
const LARGEST_OPERAND: u32 = 0xffff;

/// Whether the tools want to hear of a construct that this thread runs now.
#[inline]
fn is_wanted() -> bool {
    // A thread whose device is the host has no GPU.
    tools::wants_constructs() && devices::of_this_thread().is_some()
}

/// Calls libgomp's function.
///
/// # Safety
///
/// The call has `count` arguments, which is at most `MOST_ARGUMENTS`, and no result.
unsafe fn pass_on(call: &Call, count: usize) -> u64 {
    // SAFETY: the caller's promise. A variadic function ignores arguments beyond its own.
    unsafe {
        let [a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x]: [u64;
            MOST_ARGUMENTS] =
            core::array::from_fn(|at| if at < count { call.argument(at) } else { 0 });
        let function =
            core::mem::transmute::<*const (), unsafe extern "C" fn(u64, ...)>(call.function);
        function(a, b, c, d, e, f, g, h, i, j, k, l, m, n, o, p, q, r, s, t, u, v, w, x);
    }
    0
}

/// # Safety
///
/// It is a call of `GOACC_parallel_keyed`.
unsafe fn count_of_region(call: &Call) -> Option<usize> {
    let mut at = FIRST_TAG;
    while at < MOST_ARGUMENTS {
        // SAFETY: the tags go on until one is 0, and each is followed by the arguments that it announces.
        let tag = unsafe { call.argument(at) } as u32;
        let operand = tag & LARGEST_OPERAND;
        at += 1 + match tag >> 28 {
            _ if tag == 0 => return Some(at + 1),
            DIMENSIONS => (operand & 7).count_ones() as usize,
            ASYNC => usize::from(operand == LARGEST_OPERAND),
            WAIT => operand as usize,
            _ => return None,
        };
    }
    None
}

/// # Safety
///
/// It is a call of `GOACC_parallel_keyed`.
pub(super) unsafe fn compute(call: &Call) -> Option<u64> {
    // SAFETY: the caller's promise.
    unsafe {
        let runs_on_gpu = is_wanted() && call.argument(0) as i32 == regions::NO_FLAGS;
        let Some(count) = runs_on_gpu.then(|| count_of_region(call)).flatten() else {
            return regions::openacc(call);
        };
        let _construct = tools::construct("acc compute", call.return_address());
        Some(regions::openacc(call).unwrap_or_else(|| pass_on(call, count)))
    }
}

/// # Safety
///
/// The last of the call's `fixed` arguments is the number of queues that follow it.
unsafe fn with_waits(call: &Call, name: &'static str, fixed: usize) -> Option<u64> {
    if !is_wanted() {
        return None;
    }
    // SAFETY: the caller's promise.
    unsafe {
        let waits = usize::try_from(call.argument(fixed - 1) as i32).ok()?;
        let count = Some(fixed + waits).filter(|&count| count <= MOST_ARGUMENTS)?;
        let _construct = tools::construct(name, call.return_address());
        Some(pass_on(call, count))
    }
}

macro_rules! with_waits {
    ($($wrapper:ident = $name:literal, $fixed:literal;)*) => {$(
        /// # Safety
        ///
        /// It is a call of libgomp's function for this construct.
        pub(super) unsafe fn $wrapper(call: &Call) -> Option<u64> {
            // SAFETY: that function has so many fixed arguments, and ends with the queues to wait for.
            unsafe { with_waits(call, $name, $fixed) }
        }
    )*};
}

with_waits! {
    update = "acc update", 7;
    enter_data = "acc enter data", 7;
    exit_data = "acc exit data", 7;
    wait = "acc wait", 2;
}

//! `omp_target_memcpy_rect`, under a libgomp that would copy each row by itself.

use super::Call;
use crate::boundary::{address, array, pointer};
use crate::gomp::rectangle::Rectangle;
use core::ffi::c_int;
use outboard_core::transfer::Strided;

/// # Safety
///
/// It is a call of that function.
pub(super) unsafe fn copy(call: &Call) -> Option<u64> {
    type Function =
        unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, u64, u64, u64, u64, u64) -> c_int;
    // SAFETY: the caller's promise.
    let [
        to,
        from,
        element,
        count,
        volume,
        to_offsets,
        from_offsets,
        to_sizes,
        from_sizes,
        to_device,
        from_device,
    ] = unsafe { call.arguments() };
    let dimensions = count as c_int as usize;
    let lists = [volume, to_offsets, from_offsets, to_sizes, from_sizes];
    if call.libgomp.release.passes_rectangles
        || !(2..=Strided::MAX_AXES).contains(&dimensions)
        || [to, from].iter().chain(&lists).any(|&pointer| pointer == 0)
    {
        return None;
    }
    // SAFETY: the program gives a number for each dimension in each list.
    let lists = lists.map(|list| unsafe { array(pointer::<u64>(list), dimensions) });
    // A box that we refuse is left to libgomp, which checks less.
    let (shape, to_start, from_start) =
        Strided::of_box(element, lists[0], (lists[3], lists[1]), (lists[4], lists[2])).ok()?;
    if shape.is_empty() {
        return None;
    }
    let whole =
        Rectangle { to: to.checked_add(to_start)?, from: from.checked_add(from_start)?, shape };
    let mut row = [1; Strided::MAX_AXES];
    row[dimensions - 1] = lists[0][dimensions - 1];
    // SAFETY: these are the program's arguments, for a part of its box.
    let (status, is_copied) = whole.offer(|| unsafe {
        core::mem::transmute::<*const (), Function>(call.function)(
            to,
            from,
            element,
            count,
            address(row.as_ptr()),
            to_offsets,
            from_offsets,
            to_sizes,
            from_sizes,
            to_device,
            from_device,
        )
    });
    // A copy within the host never reaches the plugin.
    (is_copied || status != 0).then_some(status as u64)
}

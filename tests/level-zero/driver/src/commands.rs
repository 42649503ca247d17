//! Commands that move memory or order others.

use std::ptr;

use outboard_level_zero_sys::*;

use crate::devices::{DEVICES, MODELS};
use crate::lists::Links;
use crate::state::{Handle, Outcome, State};

/// The address of each row of a region.
fn rows(start: u64, it: &ze_copy_region_t, pitch: u32, slice_pitch: u32) -> Outcome<Vec<u64>> {
    let (pitch, slice_pitch) =
        (u64::from(pitch), if it.depth == 0 { 0 } else { slice_pitch.into() });
    let span = |origin: u32, len: u32| u64::from(origin)..u64::from(origin) + u64::from(len);
    let (xs, ys, zs) = (
        span(it.originX, it.width),
        span(it.originY, it.height),
        span(it.originZ, it.depth.max(1)),
    );
    require!(
        it.width > 0 && it.height > 0 && xs.end <= pitch,
        "the region is empty, or wider than its pitch"
    );
    require!(
        it.depth == 0 || ys.end * pitch <= slice_pitch,
        "the region is higher than its slices"
    );
    Ok(zs
        .flat_map(|z| ys.clone().map(move |y| start + z * slice_pitch + y * pitch + xs.start))
        .collect())
}

impl State {
    fn append_copy(
        &mut self,
        list: Handle,
        links: Links,
        to: Vec<u64>,
        from: Vec<u64>,
        width: u64,
    ) -> Outcome {
        let overlaps = |row: &u64| {
            from.get(from.partition_point(|it| it + width <= *row))
                .is_some_and(|&it| it < row + width)
        };
        require!(!to.iter().any(overlaps), "the source and the destination overlap");
        let mut reach =
            |rows: &[u64]| self.reach(list, rows[0], rows[rows.len() - 1] + width - rows[0]);
        let names = [reach(&to)?, reach(&from)?];
        self.append(list, links, names.into_iter().flatten(), move || {
            for (to, from) in to.into_iter().zip(from) {
                // SAFETY: the rows are apart, and in live allocations or the caller's own memory.
                unsafe {
                    ptr::copy_nonoverlapping(from as *const u8, to as *mut u8, width as usize)
                };
            }
        })
    }

    fn append_hint(&mut self, list: Handle, address: u64, len: u64) -> Outcome {
        let name = self.reach(list, address, len)?;
        require!(
            name.is_some_and(|it| self.allocations[&it].kind == ZE_MEMORY_TYPE_SHARED),
            "the memory is not shared"
        );
        self.append(list, Links::NONE, name, || ())
    }
}

entry_points! {
    fn zeCommandListAppendMemoryCopy[list](
        state, list: Handle, to: u64, from: u64, len: u64, signal: Handle, count: u32, waits: *const Handle,
    ) {
        state.append_copy(list, Links(signal, count, waits), vec![to], vec![from], len)
    }

    fn zeCommandListAppendMemoryCopyRegion[list](
        state, list: Handle,
        to: u64, a: &ze_copy_region_t, to_pitch: u32, to_slice: u32,
        from: u64, b: &ze_copy_region_t, from_pitch: u32, from_slice: u32,
        signal: Handle, count: u32, waits: *const Handle,
    ) {
        require!((a.width, a.height, a.depth) == (b.width, b.height, b.depth), "the regions differ in size");
        let (to, from) = (rows(to, a, to_pitch, to_slice)?, rows(from, b, from_pitch, from_slice)?);
        state.append_copy(list, Links(signal, count, waits), to, from, a.width.into())
    }

    fn zeCommandListAppendMemoryFill[list](
        state, list: Handle, address: u64, pattern: *const u8, size: usize, len: usize,
        signal: Handle, count: u32, waits: *const Handle,
    ) {
        let most = MODELS[state.lists.get(list)?.device].largest_fill_pattern;
        require!(size.is_power_of_two() && size <= most, "the engine takes no pattern of {size} bytes");
        require!((address as usize | len).is_multiple_of(size), "the range is not whole patterns");
        let name = state.reach(list, address, len as u64)?;
        // SAFETY: the caller passes a pattern of this size.
        let pattern = unsafe { std::slice::from_raw_parts(pattern, size) }.to_vec();
        state.append(list, Links(signal, count, waits), name, move || {
            // SAFETY: the range is in a live allocation or the caller's own memory.
            let range = unsafe { std::slice::from_raw_parts_mut(address as *mut u8, len) };
            range.iter_mut().zip(pattern.iter().cycle()).for_each(|(to, &byte)| *to = byte);
        })
    }

    fn zeCommandListAppendMemoryPrefetch[list](state, list: Handle, address: u64, len: u64) {
        state.append_hint(list, address, len)
    }

    fn zeCommandListAppendMemAdvise[list](state, list: Handle, device: Handle, address: u64, len: u64, advice: u32) {
        require!(device == DEVICES[state.lists.get(list)?.device], "the advice is for another device");
        state.control.note(advice);
        state.append_hint(list, address, len)
    }

    fn zeCommandListAppendBarrier[list](state, list: Handle, signal: Handle, count: u32, waits: *const Handle) {
        state.append(list, Links(signal, count, waits), [], || ())
    }

    fn zeCommandListAppendWaitOnEvents[list](state, list: Handle, count: u32, waits: *const Handle) {
        state.append(list, Links(0, count, waits), [], || ())
    }
}

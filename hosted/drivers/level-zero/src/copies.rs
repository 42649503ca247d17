//! Copies, fills and migration hints, within the limits of Level Zero's commands.
//!
//! Every unsafe function here has the `Driver` trait's requirements: one thread at a time appends
//! to the list, and the memory stays valid until the command has completed.

use outboard_core::driver::{Advice, DriverError, DriverResult, Failure, Pitched, Rect};
use outboard_level_zero_sys::*;

use crate::memory::pointer;
use crate::queue::{List, append};

/// A region's sizes and pitches have 32 bits.
const REGION_LIMIT: u64 = u32::MAX as u64;

impl List {
    pub(crate) unsafe fn copy(&self, to: u64, from: u64, len: u64) -> DriverResult<()> {
        // SAFETY: the caller vouches for the list and the memory.
        unsafe {
            append!(self, zeCommandListAppendMemoryCopy(pointer(to), pointer(from), len as usize))
        }
    }

    pub(crate) unsafe fn copy_rect(&self, rect: &Rect) -> DriverResult<()> {
        if rect.to.row_pitch.max(rect.from.row_pitch) > REGION_LIMIT {
            return Err(DriverError::new(
                Failure::Unsupported,
                "copy_rect",
                "the pitch is too large",
            ));
        }
        pieces(*rect, REGION_LIMIT).try_for_each(|Rect { to, from, width, height, depth }| {
            let [width, height, depth] = [width, height, depth].map(|size| size as u32);
            // Level Zero calls a single slice a region of depth 0, and then ignores the slice pitch.
            let depth = if depth == 1 { 0 } else { depth };
            let slice = |side: Pitched| if depth == 0 { 0 } else { side.slice_pitch as u32 };
            let region = ze_copy_region_t { width, height, depth, ..Default::default() };
            // SAFETY: the caller vouches for the list and the rectangle, of which this is a piece.
            unsafe {
                append!(
                    self,
                    zeCommandListAppendMemoryCopyRegion(
                        pointer(to.address),
                        &region,
                        to.row_pitch as u32,
                        slice(to),
                        pointer(from.address),
                        &region,
                        from.row_pitch as u32,
                        slice(from),
                    )
                )
            }
        })
    }

    pub(crate) unsafe fn fill(&self, address: u64, pattern: &[u8], len: u64) -> DriverResult<()> {
        let fill = |at: u64, pattern: &[u8], len: u64| {
            let (bytes, size) = (pattern.as_ptr().cast(), pattern.len());
            // SAFETY: the caller vouches for the list and the range, in which this one lies.
            unsafe {
                append!(self, zeCommandListAppendMemoryFill(pointer(at), bytes, size, len as usize))
            }
        };
        let pattern = shortest_period(pattern);
        if pattern.len() <= self.session.properties.largest_fill_pattern {
            return fill(address, pattern, len);
        }
        // The pattern is too long for the device: write it once byte by byte, then keep doubling
        // the filled part with copies.
        (address..).zip(pattern.chunks(1)).try_for_each(|(at, byte)| fill(at, byte, 1))?;
        let mut done = pattern.len() as u64;
        while done < len {
            let more = done.min(len - done);
            // SAFETY: both halves lie in the caller's range, and do not overlap.
            unsafe { self.copy(address + done, address, more) }?;
            done += more;
        }
        Ok(())
    }

    pub(crate) unsafe fn prefetch(&self, address: u64, len: u64) -> DriverResult<()> {
        self.session.alive()?;
        // SAFETY: the caller vouches for the list and the memory.
        unsafe {
            ze!(
                self.session,
                zeCommandListAppendMemoryPrefetch(self.handle, pointer(address), len as usize)
            )
        }
    }

    pub(crate) unsafe fn advise(&self, address: u64, len: u64, advice: Advice) -> DriverResult<()> {
        // The two preferences are separate flags, and the newer preference replaces the older.
        let steps: &[_] = match advice {
            Advice::ReadMostly => &[ZE_MEMORY_ADVICE_SET_READ_MOSTLY],
            Advice::PreferDevice => &[
                ZE_MEMORY_ADVICE_CLEAR_SYSTEM_MEMORY_PREFERRED_LOCATION,
                ZE_MEMORY_ADVICE_SET_PREFERRED_LOCATION,
            ],
            Advice::PreferHost => &[
                ZE_MEMORY_ADVICE_CLEAR_PREFERRED_LOCATION,
                ZE_MEMORY_ADVICE_SET_SYSTEM_MEMORY_PREFERRED_LOCATION,
            ],
            _ => &[],
        };
        let (device, start, len) = (self.session.properties.handle, pointer(address), len as usize);
        steps.iter().try_for_each(|&step| {
            // SAFETY: the caller vouches for the list and the memory.
            unsafe {
                ze!(
                    self.session,
                    zeCommandListAppendMemAdvise(self.handle, device, start, len, step)
                )
            }
        })
    }
}

fn shortest_period(mut pattern: &[u8]) -> &[u8] {
    while let (low @ [_, ..], high) = pattern.split_at(pattern.len() / 2)
        && low == high
    {
        pattern = low;
    }
    pattern
}

/// Cuts a rectangle so that no piece needs a height, depth or slice pitch above `limit`.
fn pieces(rect: Rect, limit: u64) -> impl Iterator<Item = Rect> {
    let slices_fit = rect.to.slice_pitch.max(rect.from.slice_pitch) <= limit;
    let slices = if slices_fit { limit } else { 1 };
    let steps =
        |len, step: u64| (0..len).step_by(step as usize).map(move |at| (at, step.min(len - at)));
    steps(rect.depth, slices).flat_map(move |(z, depth)| {
        steps(rect.height, limit).map(move |(y, height)| {
            let moved = |it: Pitched| Pitched { address: it.row_address(z, y), ..it };
            Rect { to: moved(rect.to), from: moved(rect.from), height, depth, ..rect }
        })
    })
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn rows(rect: Rect) -> impl Iterator<Item = [u64; 2]> {
        let at = |it: Pitched, y, z| it.address + y * it.row_pitch + z * it.slice_pitch;
        (0..rect.depth).flat_map(move |z| {
            (0..rect.height).map(move |y| [at(rect.to, y, z), at(rect.from, y, z)])
        })
    }

    proptest! {
        #[test]
        fn pieces_fit_and_cover_each_row_once(
            [height, depth, pitch, spare] in [1..12u64, 1..12, 1..4, 0..3],
            limit in 4..40u64,
        ) {
            let to = Pitched { address: 7, row_pitch: pitch, slice_pitch: pitch * (height + spare) };
            let from = Pitched { address: 900, row_pitch: 1, slice_pitch: height };
            let rect = Rect { to, from, width: 1, height, depth };
            for piece in pieces(rect, limit) {
                prop_assert!(piece.height <= limit && piece.depth <= limit);
                prop_assert!(piece.depth == 1 || piece.to.slice_pitch <= limit);
            }
            prop_assert!(pieces(rect, limit).flat_map(rows).eq(rows(rect)));
            prop_assert_eq!(pieces(rect, REGION_LIMIT).count(), 1);
        }
    }

    #[test]
    fn a_pattern_shrinks_to_its_period() {
        assert_eq!(shortest_period(&[7, 7, 7, 7]), [7]);
        assert_eq!(shortest_period(&[1, 2, 1, 2]), [1, 2]);
        assert_eq!(shortest_period(&[1, 1, 2, 2]), [1, 1, 2, 2]);
    }
}

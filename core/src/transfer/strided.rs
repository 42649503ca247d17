//! Strided copies, such as a sub-box of a 3D array.
//!
//! Contiguous dimensions are folded together. For example, ten whole rows of a matrix become one
//! plain copy.

use crate::driver::{Pitched, Rect};
use crate::{Error, Result};
use core::cmp::Ordering;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
struct Axis {
    count: u64,
    to: u64,
    from: u64,
}

/// A way to cut a shape into slabs: each has all of the inner axes, and some steps of the next.
#[derive(Clone, Copy)]
pub(super) struct Cut {
    inner: usize,
    steps: u64,
    pub(super) slabs: u64,
}

const LIGHTEST_ROW: u64 = 32;
const OVERFLOW: Error = Error::BadShape("its size overflows");

/// The shape of a strided copy: a contiguous row, repeated along axes from the innermost outwards.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Strided {
    row: u64,
    axes: [Axis; Self::MAX_AXES],
    used: usize,
    /// Bytes from the first to the last one touched, on each side.
    to_extent: u64,
    from_extent: u64,
}

impl Strided {
    /// The most axes that remain after contiguous ones and those of one step have been folded away.
    pub const MAX_AXES: usize = 16;

    /// One row of `len` bytes.
    pub const fn row(len: u64) -> Self {
        let axes = [Axis { count: 1, to: 0, from: 0 }; Self::MAX_AXES];
        Self { row: len, axes, used: 0, to_extent: len, from_extent: len }
    }

    /// Repeats the shape `count` times, `to` and `from` bytes apart on the two sides.
    pub fn repeat(&mut self, count: u64, to: u64, from: u64) -> Result<()> {
        if count == 0 || self.is_empty() {
            *self = Self::row(0);
            return Ok(());
        }
        let grown = |extent: u64, stride: u64| stride.checked_mul(count - 1)?.checked_add(extent);
        let to_extent = grown(self.to_extent, to).ok_or(OVERFLOW)?;
        let from_extent = grown(self.from_extent, from).ok_or(OVERFLOW)?;
        if count > 1 && (to < self.to_extent || from < self.from_extent) {
            return Err(Error::BadShape("its rows overlap"));
        }
        let continues = |last: &Axis| {
            last.to.checked_mul(last.count) == Some(to)
                && last.from.checked_mul(last.count) == Some(from)
        };
        match self.axes.get_mut(self.used.wrapping_sub(1)) {
            _ if count == 1 => {}
            None if to == self.row && from == self.row => self.row = to_extent,
            Some(last) if continues(last) => last.count *= count,
            _ => {
                let place = self
                    .axes
                    .get_mut(self.used)
                    .ok_or(Error::BadShape("it has more than 16 dimensions"))?;
                *place = Axis { count, to, from };
                self.used += 1;
            }
        }
        (self.to_extent, self.from_extent) = (to_extent, from_extent);
        Ok(())
    }

    /// The shape of a box of `volume` elements in two row-major arrays, each given as its
    /// dimensions and the box's offsets. Also returns where the box starts in each, in bytes.
    pub fn of_box(
        element: u64,
        volume: &[u64],
        to: (&[u64], &[u64]),
        from: (&[u64], &[u64]),
    ) -> Result<(Self, u64, u64)> {
        let mut shape = Self::row(element);
        // For each side: the bytes of one step in this dimension, and the start so far.
        let mut sides = [(element, 0u64); 2];
        for (dimension, &count) in volume.iter().enumerate().rev() {
            let strides = sides.map(|side| side.0);
            for ((stride, start), (sizes, offsets)) in sides.iter_mut().zip([to, from]) {
                let (&size, &offset) =
                    sizes.get(dimension).zip(offsets.get(dimension)).ok_or(OVERFLOW)?;
                if count != 0 && offset.checked_add(count).is_none_or(|end| end > size) {
                    return Err(Error::BadShape("it leaves its array"));
                }
                *start = stride
                    .checked_mul(offset)
                    .and_then(|bytes| start.checked_add(bytes))
                    .ok_or(OVERFLOW)?;
                *stride = stride.checked_mul(size).ok_or(OVERFLOW)?;
            }
            shape.repeat(count, strides[0], strides[1])?;
        }
        Ok((shape, sides[0].1, sides[1].1))
    }

    /// Whether it copies nothing.
    pub const fn is_empty(&self) -> bool {
        self.row == 0
    }

    /// The bytes of one row.
    pub const fn row_len(&self) -> u64 {
        self.row
    }

    /// The bytes copied.
    pub fn volume(&self) -> u64 {
        self.axes.iter().fold(self.row, |bytes, axis| bytes * axis.count)
    }

    /// The cost of packing these rows on the host, as the bytes of a plain copy that takes as long.
    pub(crate) fn weight(&self) -> u64 {
        self.volume().saturating_mul(self.weight_of_byte())
    }

    /// The cost of each byte relative to a plain copy. A narrow row costs a cache miss, however few
    /// bytes it has.
    pub(super) fn weight_of_byte(&self) -> u64 {
        LIGHTEST_ROW.checked_div(self.row).unwrap_or(1).max(1)
    }

    /// Bytes from the first to the last one touched, in the destination and in the source.
    pub const fn extents(&self) -> (u64, u64) {
        (self.to_extent, self.from_extent)
    }

    /// The same shape with its rows back to back in the source.
    pub(crate) fn dense_source(&self) -> Self {
        self.with_dense(|axis| &mut axis.from, Self { from_extent: self.volume(), ..*self })
    }

    /// The same shape with its rows back to back in the destination.
    pub(crate) fn dense_destination(&self) -> Self {
        self.with_dense(|axis| &mut axis.to, Self { to_extent: self.volume(), ..*self })
    }

    fn with_dense(&self, side: fn(&mut Axis) -> &mut u64, mut shape: Self) -> Self {
        let mut stride = self.row;
        for axis in shape.axes.iter_mut().take(self.used) {
            *side(axis) = stride;
            stride *= axis.count;
        }
        shape
    }

    /// Cuts it in two along its outermost axis. Also returns where the second part starts on each
    /// side. A single row is cut in the middle.
    pub(crate) fn halves(&self) -> (Self, Self, u64, u64) {
        let last = self.used.wrapping_sub(1);
        let Some(&axis) = self.axes.get(last) else {
            let first = self.row / 2;
            return (Self::row(first), Self::row(self.row - first), first, first);
        };
        let part = |count: u64| {
            let mut part = *self;
            part.axes[last % Self::MAX_AXES].count = count;
            part.used -= usize::from(count == 1);
            part.to_extent -= (axis.count - count) * axis.to;
            part.from_extent -= (axis.count - count) * axis.from;
            part
        };
        let first = axis.count / 2;
        (part(first), part(axis.count - first), first * axis.to, first * axis.from)
    }

    /// The cut into the fewest slabs of at most `most` bytes, or of one row if that is more.
    pub(super) fn cut(&self, most: u64) -> Cut {
        let (mut cut, mut bytes) = (Cut { inner: 0, steps: 1, slabs: 1 }, self.row);
        let mut axes = self.axes.iter().take(self.used);
        for axis in axes.by_ref() {
            cut.steps = most.checked_div(bytes).unwrap_or(0).max(1);
            if cut.steps < axis.count {
                cut.slabs = axis.count.div_ceil(cut.steps);
                break;
            }
            (cut.inner, bytes) = (cut.inner + 1, bytes * axis.count);
        }
        Cut { slabs: axes.fold(cut.slabs, |slabs, outer| slabs * outer.count), ..cut }
    }

    /// The slab of that index, and where it starts on each side.
    pub(super) fn slab(&self, cut: Cut, mut index: u64) -> Option<(Self, u64, u64)> {
        let (mut slab, mut to, mut from) = (Self::row(self.row), 0, 0);
        for (at, axis) in self.axes.iter().enumerate().take(self.used) {
            let steps = match at.cmp(&cut.inner) {
                Ordering::Less => axis.count,
                Ordering::Equal => cut.steps,
                Ordering::Greater => 1,
            };
            let parts = axis.count.div_ceil(steps.max(1));
            let first = index.checked_rem(parts)? * steps;
            slab.repeat(steps.min(axis.count - first), axis.to, axis.from).ok()?;
            (index, to, from) = (index / parts, to + first * axis.to, from + first * axis.from);
        }
        (index == 0).then_some((slab, to, from))
    }

    /// Calls `each` with the destination and source offset of every row.
    #[inline]
    pub fn rows<E>(
        &self,
        each: impl FnMut(u64, u64) -> core::result::Result<(), E>,
    ) -> core::result::Result<(), E> {
        if self.is_empty() { Ok(()) } else { self.walk(each) }
    }

    #[inline]
    fn walk<E>(
        &self,
        mut each: impl FnMut(u64, u64) -> core::result::Result<(), E>,
    ) -> core::result::Result<(), E> {
        let mut position = [0; Self::MAX_AXES];
        let (mut to, mut from) = (0, 0);
        'rows: loop {
            let [innermost, outer @ ..] = &self.axes;
            for at in 0..innermost.count {
                each(to + at * innermost.to, from + at * innermost.from)?;
            }
            for (axis, at) in outer.iter().zip(&mut position).take(self.used.saturating_sub(1)) {
                if *at + 1 < axis.count {
                    (*at, to, from) = (*at + 1, to + axis.to, from + axis.from);
                    continue 'rows;
                }
                (to, from) = (to - *at * axis.to, from - *at * axis.from);
                *at = 0;
            }
            return Ok(());
        }
    }

    /// Calls `each` with rectangles that make up the copy. The two axes that save the most calls go
    /// to the driver, so up to three dimensions of an array take one call.
    pub(crate) fn rects(
        &self,
        to: u64,
        from: u64,
        max_pitch: u64,
        mut each: impl FnMut(&Rect) -> Result<()>,
    ) -> Result<()> {
        let axes = || self.axes.iter().copied().enumerate().take(self.used);
        let mut best = (0, None, None);
        for (inner, rows) in axes().filter(|(_, rows)| rows.to.max(rows.from) <= max_pitch) {
            let stacks = |slices: &Axis| {
                slices.to.checked_rem(rows.to) == Some(0)
                    && slices.from.checked_rem(rows.from) == Some(0)
            };
            let outer = axes()
                .skip(inner + 1)
                .filter(|(_, slices)| stacks(slices))
                .max_by_key(|(_, slices)| slices.count);
            let saved = rows.count * outer.map_or(1, |(_, slices)| slices.count);
            if saved > best.0 {
                best = (saved, Some(inner), outer.map(|(index, _)| index));
            }
        }
        let mut rest = *self;
        let mut take = |index: Option<usize>| {
            let axis = rest.axes.get_mut(index?)?;
            Some(Axis { count: core::mem::replace(&mut axis.count, 1), ..*axis })
        };
        let rows = take(best.1).unwrap_or(Axis { count: 1, to: self.row, from: self.row });
        let whole = |pitch: u64| pitch.saturating_mul(rows.count);
        let slices =
            take(best.2).unwrap_or(Axis { count: 1, to: whole(rows.to), from: whole(rows.from) });
        rest.rows(|to_offset, from_offset| {
            each(&Rect {
                to: Pitched { address: to + to_offset, row_pitch: rows.to, slice_pitch: slices.to },
                from: Pitched {
                    address: from + from_offset,
                    row_pitch: rows.from,
                    slice_pitch: slices.from,
                },
                width: self.row,
                height: rows.count,
                depth: slices.count,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::vec::Vec;

    fn bytes_of(shape: &Strided, to: u64, from: u64) -> Vec<(u64, u64)> {
        let mut pairs = Vec::new();
        let row = |t, f| {
            pairs.extend((0..shape.row).map(|byte| (to + t + byte, from + f + byte)));
            Ok::<_, ()>(())
        };
        shape.rows(row).unwrap();
        pairs
    }

    proptest! {
        #[test]
        fn rectangles_move_the_bytes_of_a_reference_loop(
            element in 1..5u64,
            dimensions in prop::collection::vec((0..5u64, 0..2u64, 0..2u64, 0..2u64, 0..2u64), 1..6),
            most in 0..200u64,
            max_pitch in prop::sample::select(&[0, 40, u64::MAX][..]),
        ) {
            let column = |of: fn(&(u64, u64, u64, u64, u64)) -> u64| dimensions.iter().map(of).collect::<Vec<_>>();
            let (volume, to_offsets, from_offsets) = (column(|d| d.0), column(|d| d.1), column(|d| d.2));
            let (to_sizes, from_sizes) = (column(|d| d.0 + d.1 + d.3), column(|d| d.0 + d.2 + d.4));
            let mut cells = std::vec![(0, 0)];
            for k in 0..volume.len() {
                let step = |(to, from): (u64, u64), i| (to * to_sizes[k] + to_offsets[k] + i, from * from_sizes[k] + from_offsets[k] + i);
                cells = cells.iter().flat_map(|&cell| (0..volume[k]).map(move |i| step(cell, i))).collect();
            }
            let wanted: Vec<_> = cells.iter().flat_map(|&(to, from)| (0..element).map(move |b| (to * element + b, from * element + b))).collect();

            let (shape, to, from) = Strided::of_box(element, &volume, (&to_sizes, &to_offsets), (&from_sizes, &from_offsets)).unwrap();
            let (mut moved, mut calls) = (Vec::new(), 0);
            shape.rects(to, from, max_pitch, |rect| {
                calls += 1;
                for side in [rect.to, rect.from] {
                    assert!(side.row_pitch >= rect.width && side.slice_pitch % side.row_pitch == 0);
                    assert!(side.slice_pitch >= side.row_pitch * rect.height && (rect.height == 1 || side.row_pitch <= max_pitch));
                }
                for (z, y, x) in (0..rect.depth).flat_map(|z| (0..rect.height).flat_map(move |y| (0..rect.width).map(move |x| (z, y, x)))) {
                    let at = |side: Pitched| side.address + z * side.slice_pitch + y * side.row_pitch + x;
                    moved.push((at(rect.to), at(rect.from)));
                }
                Ok(())
            }).unwrap();
            moved.sort_unstable();
            prop_assert_eq!(&moved, &wanted);
            prop_assert_eq!(&bytes_of(&shape, to, from), &wanted);
            prop_assert!(volume.len() > 3 || max_pitch != u64::MAX || calls <= 1);
            let cut = shape.cut(most);
            let slabs: Vec<_> = (0..).map_while(|index| shape.slab(cut, index)).collect();
            prop_assert!(slabs.len() as u64 == cut.slabs && slabs.iter().all(|it| it.0.volume() <= most.max(shape.row)));
            prop_assert!(cut.slabs == 1 || shape.volume() > most && 2 * slabs[0].0.volume() > most);
            prop_assert_eq!(&slabs.iter().flat_map(|(slab, t, f)| bytes_of(slab, to + t, from + f)).collect::<Vec<_>>(), &wanted);
            let (first, second, t, f) = shape.halves();
            prop_assert_eq!([bytes_of(&first, to, from), bytes_of(&second, to + t, from + f)].concat(), wanted);
        }
    }

    #[test]
    fn a_box_that_overflows_or_leaves_its_array_is_refused() {
        let fits = (&[8, 8][..], &[0, 0][..]);
        assert_eq!(
            Strided::of_box(4, &[2, 4], (&[8, 8], &[0, 6]), fits),
            Err(Error::BadShape("it leaves its array"))
        );
        assert_eq!(
            Strided::of_box(4, &[2, 4], fits, (&[8, 8], &[u64::MAX, 0])),
            Err(Error::BadShape("it leaves its array"))
        );
        assert_eq!(Strided::of_box(u64::MAX / 9, &[2, 4], fits, fits), Err(OVERFLOW));
    }
}

//! The list of dimensions that clang makes for a strided section, and the ways to read it.
//!
//! For `a[1:2:2][3:4]` of an `int[7][8]` the list is, as (first, count, stride in bytes):
//!
//! ```text
//! (1, 2, 64)  (3, 4, 4)  (0, 1, 4)
//! ```
//!
//! The last entry is the element. Two things are missing. A stride is the step times the size of a
//! row, and neither is given, though the first index counts rows: `a[1:2][3:4]` of an `int[4][16]`
//! has the same list and starts 32 bytes later. And the argument's size is the length of the list
//! only if the innermost length is a constant; otherwise it is that length in bytes.
//!
//! Clang 23 leaves out neither. Its list is `(32, 2, 64) (12, 4, 4) (0, 4, 1)`, with offsets in bytes.

use super::super::ffi::Dimension;
use super::clause::{MOST_DIMENSIONS, Section};
use outboard_core::transfer::Strided;

/// One way to split the strides into steps and rows.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Reading {
    /// The bytes from the array's start to the first element named.
    pub(super) start: u64,
    /// The bytes from one index of the outermost dimension to the next.
    pub(super) row: u64,
}

/// A section's dimensions, outermost first, with the steps that are known.
#[derive(Clone, Copy)]
pub(super) struct Descriptor {
    dimensions: [(Dimension, Option<u64>); MOST_DIMENSIONS],
    used: usize,
    pub(super) element: u64,
    /// The offset of the first element, if the list gives its offsets in bytes.
    pub(super) start: Option<u64>,
}

impl Descriptor {
    const EMPTY: Self = Self {
        dimensions: [(Dimension { first: 0, count: 0, stride: 0 }, None); MOST_DIMENSIONS],
        used: 0,
        element: 0,
        start: None,
    };

    /// The list of `len` entries with offsets in bytes, if clang could have made it.
    pub(super) fn in_bytes(len: u64, entry: impl Fn(usize) -> Dimension) -> Option<Self> {
        let used =
            (len as usize).checked_sub(1).filter(|used| (1..=MOST_DIMENSIONS).contains(used))?;
        let Dimension { first: 0, count: element @ 1.., stride: 1 } = entry(used) else {
            return None;
        };
        let (mut list, mut start) = (Self { used, element, ..Self::EMPTY }, 0u64);
        for (index, place) in list.dimensions[..used].iter_mut().enumerate() {
            let step = Some(entry(index).stride / element).filter(|&step| step != 0);
            *place = (entry(index), step.filter(|_| index + 1 == used));
            start = start.checked_add(place.0.first)?;
        }
        Some(Self { start: Some(start), ..list })
    }

    /// Every list that the entries could be, shortest first. An entry that names index 0 alone looks
    /// like the element, so `entry` is asked until it gives something that no list could hold.
    pub(super) fn candidates(
        size: u64,
        entry: impl Fn(usize) -> Dimension,
    ) -> impl Iterator<Item = Self> {
        let mut list = Self::EMPTY;
        let lists = (0..=MOST_DIMENSIONS).map_while(move |index| {
            let next = entry(index);
            let reach = next.stride.checked_mul(next.count.saturating_sub(1))?;
            let outer = list.dimensions().last().map_or(u64::MAX, |(outer, _)| outer.stride);
            if next.stride == 0 || reach >= outer {
                return None;
            }
            let ends = (next.first, next.count) == (0, 1);
            let ended = ends.then(|| list.ended_by(next.stride, size)).flatten();
            if let Some(place) = list.dimensions.get_mut(index) {
                (*place, list.used) = ((next, None), index + 1);
            }
            Some(ended)
        });
        lists.flatten()
    }

    /// The list that ends here with an element of that size, if clang could have made it.
    fn ended_by(mut self, element: u64, size: u64) -> Option<Self> {
        self.element = element;
        let is_sized = self.has_length(size);
        let (innermost, step) = self.dimensions[..self.used].last_mut()?;
        *step = Some(innermost.stride / element).filter(|&step| step != 0);
        let is_sound = (is_sized || innermost.count.checked_mul(element) == Some(size))
            && innermost.stride % element == 0;
        (is_sound && (self.is_empty() || self.find(|_| true).is_some())).then_some(self)
    }

    pub(super) fn dimensions(&self) -> &[(Dimension, Option<u64>)] {
        &self.dimensions[..self.used]
    }

    /// Whether the list has that many entries, with the element's.
    pub(super) fn has_length(&self, entries: u64) -> bool {
        self.used as u64 + 1 == entries
    }

    pub(super) fn is_empty(&self) -> bool {
        self.dimensions().iter().any(|(dimension, _)| dimension.count == 0)
    }

    /// Whether some dimension starts above index 0.
    pub(super) fn has_offset(&self) -> bool {
        self.dimensions().iter().any(|(dimension, _)| dimension.first != 0)
    }

    /// Whether readings can differ in where they start.
    pub(super) fn lacks_steps(&self) -> bool {
        self.dimensions().iter().any(|(dimension, step)| dimension.first != 0 && step.is_none())
    }

    /// The same, with a step of 1 wherever an unknown one matters.
    pub(super) fn with_unit_steps(mut self) -> Self {
        for (dimension, step) in &mut self.dimensions[..self.used] {
            *step = step.or((dimension.first != 0).then_some(1));
        }
        self
    }

    /// Takes the steps from the clause's text.
    ///
    /// Where a section has a step and no length, clang rounds its length down and loses the last
    /// element. That is put right, and `None` says that the size of its dimension is not known.
    pub(super) fn with_text(mut self, sections: &[Section]) -> Option<Self> {
        let (mut row, dimensions) = (None, &mut self.dimensions[..self.used]);
        for ((dimension, step), section) in dimensions.iter_mut().zip(sections) {
            *step = step.or(section.step.filter(|&step| step != 0));
            let unit = step.map(|step| dimension.stride / step);
            if section.is_open && *step != Some(1) {
                let indices = u64::checked_div(row?, unit?)?;
                let first = dimension.first / if self.start.is_some() { unit? } else { 1 };
                dimension.count = indices.saturating_sub(first).div_ceil((*step)?);
            }
            row = unit;
        }
        Some(self)
    }

    /// The bytes named, from the first of them. All readings agree on this.
    pub(super) fn shape(&self) -> outboard_core::Result<Strided> {
        let mut shape = Strided::row(if self.is_empty() { 0 } else { self.element });
        for (dimension, _) in self.dimensions().iter().rev() {
            shape.repeat(dimension.count, dimension.stride, dimension.stride)?;
        }
        Ok(shape)
    }

    /// The first reading that is `wanted`, trying small steps before large ones.
    pub(super) fn find(&self, mut wanted: impl FnMut(Reading) -> bool) -> Option<Reading> {
        let element = Reading { start: 0, row: self.element };
        search(self.dimensions(), element, self.element, &mut wanted)
    }
}

/// Extends a reading of the `inner` dimensions by the `outer` ones. A row is a whole number of inner
/// rows, and holds the `reach` bytes up to the last one that the section names in it.
fn search(
    outer: &[(Dimension, Option<u64>)],
    inner: Reading,
    reach: u64,
    wanted: &mut dyn FnMut(Reading) -> bool,
) -> Option<Reading> {
    let Some((&(Dimension { first, count, stride }, step), outer)) = outer.split_last() else {
        return wanted(inner).then_some(inner);
    };
    let inner_rows = (stride % inner.row == 0).then_some(stride / inner.row)?;
    let mut extend = |step: u64| {
        let row = Some(stride / step).filter(|&row| inner_rows % step == 0 && row >= reach)?;
        let skipped = first.checked_mul(row)?;
        let reach = stride.checked_mul(count.checked_sub(1)?)?.checked_add(skipped)?;
        let reading = Reading { start: inner.start.checked_add(skipped)?, row };
        search(outer, reading, reach.checked_add(row)?, wanted)
    };
    match step {
        Some(step) => extend(step),
        None => divisors(inner_rows, stride / reach).find_map(extend),
    }
}

/// The divisors of `number` up to `most`, in rising order.
fn divisors(number: u64, most: u64) -> impl Iterator<Item = u64> {
    let root = number.isqrt();
    let low = (1..=root.min(most)).filter(move |&divisor| number.is_multiple_of(divisor));
    let least_partner = number.div_ceil(most.max(1)).max(1);
    let partners =
        (least_partner..=root).rev().filter(move |&partner| number.is_multiple_of(partner));
    low.chain(partners.map(move |partner| number / partner).filter(move |&high| high > root))
}

#[cfg(test)]
pub(super) mod tests {
    use super::*;

    /// The lists in `entries`, behind which lie zeros.
    pub fn lists(size: u64, entries: &[(u64, u64, u64)]) -> Vec<Descriptor> {
        let entry = |index: usize| {
            let (first, count, stride) = entries.get(index).copied().unwrap_or_default();
            Dimension { first, count, stride }
        };
        Descriptor::candidates(size, entry).collect()
    }

    #[test]
    fn divisors_are_those_of_trial_division() {
        for (number, most) in
            (1..150u64).flat_map(|number| (0..160).map(move |most| (number, most)))
        {
            let tried = (1..=most).filter(|&divisor| number.is_multiple_of(divisor));
            assert!(divisors(number, most).eq(tried), "{number} up to {most}");
        }
    }

    #[test]
    fn the_size_tells_a_length_of_one_from_the_element() {
        let depths = |size, entries: &[_]| -> Vec<_> {
            lists(size, entries).iter().map(|list| list.dimensions().len()).collect()
        };
        // int[6][8]: [1:3][0:one:2]
        assert_eq!(depths(4, &[(1, 3, 32), (0, 1, 8), (0, 1, 4)]), [2]);
        // float[6][5][4]: [0:3:2][0:one][1:two]
        assert_eq!(depths(8, &[(0, 3, 160), (0, 1, 16), (1, 2, 4), (0, 1, 4)]), [3]);
        // int[100]: [1:three:2], with another section's list behind it
        assert_eq!(depths(12, &[(1, 3, 8), (0, 1, 4), (1, 3, 8), (0, 1, 4)]), [1]);
        // Data in place of a list
        assert_eq!(depths(1, &[(1, 2, 3), (4, 5, 6)]), [0; 0]);
    }

    #[test]
    fn every_row_size_that_holds_the_inner_section_is_a_reading() {
        let mut starts = Vec::new();
        lists(3, &[(1, 2, 96), (2, 4, 4), (0, 1, 4)])[0].find(|reading| {
            starts.push(reading.start);
            false
        });
        assert_eq!(starts, [96 + 8, 48 + 8, 32 + 8, 24 + 8]);
    }
}

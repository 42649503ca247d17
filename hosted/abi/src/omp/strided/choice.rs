//! Chooses between the readings of a descriptor, by what is mapped of the array.

use super::descriptor::{Descriptor, Reading};
use outboard_core::Span;

/// What is known of a mapping.
#[derive(Clone, Copy)]
pub(super) struct Mapped {
    pub(super) host: Span,
    /// The start of the array that it was mapped as a part of.
    pub(super) base: u64,
}

/// The array that a section is of.
pub(super) struct Array<F> {
    base: u64,
    /// The bytes from the section's first to its last.
    extent: u64,
    /// The array's first mapping.
    home: Option<Mapped>,
    /// Gives the first mapping that holds an address or lies above it.
    mapping_from: F,
}

impl<F: Fn(u64) -> Option<Mapped>> Array<F> {
    pub(super) fn new(base: u64, extent: u64, mapping_from: F) -> Self {
        let home = mapping_from(base).filter(|it| it.host.holds(base) || it.base == base);
        Self { base, extent, home, mapping_from }
    }

    /// Whether that byte is in a mapping of this array, and not in none or in a neighbour's.
    fn maps(&self, offset: u64) -> bool {
        let Some((home, address)) = self.home.zip(self.base.checked_add(offset)) else {
            return false;
        };
        let is_its_own = |it: Mapped| it.host.holds(address) && it.base == self.base;
        home.host.holds(address) || (self.mapping_from)(address).is_some_and(is_its_own)
    }

    fn holds(&self, reading: Reading) -> bool {
        self.maps(reading.start) && self.maps(reading.start.saturating_add(self.extent - 1))
    }

    /// False if the array was mapped from the same start, and not as whole rows of that size.
    fn has_rows_of(&self, reading: Reading) -> bool {
        let is_cut = |it: Mapped| {
            it.base == self.base && !(it.host.end() - it.base).is_multiple_of(reading.row)
        };
        !self.home.is_some_and(is_cut)
    }

    fn suits(&self, reading: Reading) -> bool {
        self.has_rows_of(reading) && self.holds(reading)
    }

    /// Whether the reading, or any that starts earlier, could name a mapped byte.
    fn may_touch(&self, reading: Reading) -> bool {
        let end = self.base.saturating_add(reading.start).saturating_add(self.extent);
        (self.mapping_from)(self.base).is_some_and(|it| it.host.start() < end)
    }

    /// The reading to go by, or `None` if it would be a guess.
    ///
    /// Steps of 1 are what nearly all programs mean, and what the stock runtime assumes. They are
    /// taken unless the mapping speaks against them and for another reading.
    pub(super) fn choose(&self, descriptor: &Descriptor) -> Option<Reading> {
        let plain = descriptor.with_unit_steps();
        if let Some(reading) = plain.find(|reading| self.suits(reading)) {
            return Some(reading);
        }
        let mapped = descriptor
            .find(|reading| self.suits(reading))
            .map(|reading| (reading, false))
            .or_else(|| plain.find(|reading| self.holds(reading)).map(|reading| (reading, true)))
            .or_else(|| descriptor.find(|reading| self.holds(reading)).map(|it| (it, false)));
        match mapped {
            Some((reading, true)) => Some(reading),
            Some((reading, false)) => {
                // A program may also update rows that it has not mapped, which does nothing.
                let is_possible =
                    |it: Reading| self.holds(it) || self.has_rows_of(it) && !self.maps(it.start);
                let other = descriptor.find(|it| it.start != reading.start && is_possible(it));
                other.is_none().then_some(reading)
            }
            None => plain.find(|_| true).or_else(|| {
                let any = descriptor.find(|_| true)?;
                let differs = |it: Reading| {
                    it.start != any.start && (self.may_touch(it) || self.may_touch(any))
                };
                descriptor.find(differs).is_none().then_some(any)
            }),
        }
    }

    /// Another reading that the mapping allows as well as the `chosen` one.
    pub(super) fn rival(&self, descriptor: &Descriptor, chosen: Reading) -> Option<Reading> {
        let is_as_good = |it: Reading| match (self.suits(chosen), self.holds(chosen)) {
            (true, _) => self.suits(it),
            (false, true) => self.holds(it),
            (false, false) => self.may_touch(it) || self.may_touch(chosen),
        };
        descriptor.find(|it| it.start != chosen.start && is_as_good(it))
    }
}

#[cfg(test)]
mod tests {
    use super::super::descriptor::tests::lists;
    use super::*;

    const BASE: u64 = 10_000;

    /// Where a section of `int`s starts, and where its rival does. A mapping is (base, start, end).
    fn starts(
        sections: &[(u64, u64, u64)],
        mappings: &[(u64, u64, u64)],
    ) -> Option<(u64, Option<u64>)> {
        let entries = [sections, &[(0, 1, 4)]].concat();
        let descriptor = *lists(entries.len() as u64, &entries).last().unwrap();
        let array = Array::new(BASE, descriptor.shape().unwrap().extents().0, |address| {
            let &(base, start, end) = mappings.iter().find(|it| address < it.2)?;
            Some(Mapped { host: Span::new(start, end - start)?, base })
        });
        let chosen = array.choose(&descriptor)?;
        Some((chosen.start, array.rival(&descriptor, chosen).map(|rival| rival.start)))
    }

    fn whole(len: u64) -> [(u64, u64, u64); 1] {
        [(BASE, BASE, BASE + len)]
    }

    #[test]
    fn a_step_of_one_is_taken_where_the_mapping_allows_it() {
        // [1:2][0:2] of an int[4][16], which is also [1:2:2][0:2] of an int[8][8]
        let section = [(1, 2, 64), (0, 2, 4)];
        assert_eq!(starts(&section, &whole(256)), Some((64, Some(32))));
        // The array lies somewhere in a pool, whose end says nothing.
        assert_eq!(starts(&section, &[(BASE - 8, BASE - 8, BASE + 224)]), Some((64, Some(32))));
        // It is mapped in two parts.
        let parts = [(BASE, BASE, BASE + 128), (BASE, BASE + 128, BASE + 256)];
        assert_eq!(starts(&section, &parts), Some((64, Some(32))));
        assert_eq!(starts(&section, &[]), Some((64, None)));
        // Nothing shorter holds [9:2].
        assert_eq!(starts(&[(1, 2, 64), (9, 2, 4)], &whole(256)), Some((100, None)));
    }

    #[test]
    fn another_step_is_taken_only_if_nothing_else_is_possible() {
        // Of an int[7][8]: [3:2:3][2:2:4], also with a neighbour behind it, and [1:2:2][0:2]
        let neighbour = (BASE + 224, BASE + 224, BASE + 1000);
        let section = [(3, 2, 96), (2, 2, 16)];
        assert_eq!(starts(&section, &whole(224)), Some((104, None)));
        assert_eq!(starts(&section, &[whole(224)[0], neighbour]), Some((104, None)));
        assert_eq!(starts(&[(1, 2, 64), (0, 2, 4)], &whole(224)), None);
        // [3:1:2][0:8] of an int[4][8], or the unmapped [3:1][0:8] of an int[][16]
        assert_eq!(starts(&[(3, 1, 64), (0, 8, 4)], &whole(128)), None);
    }
}

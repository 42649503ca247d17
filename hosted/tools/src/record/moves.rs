//! Relocates pointers to memory that has another address in the replay.

use outboard_core::Span;
use std::collections::BTreeMap;

/// Where addresses have gone. Nothing says which words are pointers, so any aligned word that
/// equals one of these addresses is taken for one.
#[derive(Default)]
pub struct Moves {
    /// By the old start: the old end and the new start.
    ranges: BTreeMap<u64, (u64, u64)>,
    single: BTreeMap<u64, u64>,
    /// The least and the greatest address that moves.
    bounds: Option<(u64, u64)>,
}

impl Moves {
    fn widen(&mut self, low: u64, high: u64) {
        let (least, greatest) = self.bounds.unwrap_or((low, high));
        self.bounds = Some((least.min(low), greatest.max(high)));
    }

    /// Adds a range that overlaps no other. A pointer just past its end goes with it, unless
    /// another range starts there.
    pub fn add(&mut self, from: Span, to: u64) {
        self.widen(from.start(), from.end());
        self.ranges.insert(from.start(), (from.end(), to));
    }

    /// Adds one address, such as a function's.
    pub fn add_single(&mut self, from: u64, to: u64) {
        self.widen(from, from);
        self.single.insert(from, to);
    }

    /// The address now, which is the same unless it has moved.
    pub fn moved(&self, address: u64) -> u64 {
        if self.bounds.is_none_or(|(least, greatest)| address < least || address > greatest) {
            return address;
        }
        let range =
            self.ranges.range(..=address).next_back().filter(|(_, (end, _))| address <= *end);
        let by_range = range.map(|(start, (_, to))| to + (address - start));
        self.single.get(&address).copied().or(by_range).unwrap_or(address)
    }

    /// Mends the pointers in `bytes`, which start at a multiple of eight.
    pub fn apply(&self, bytes: &mut [u8]) {
        if self.bounds.is_some() {
            for word in bytes.as_chunks_mut().0 {
                *word = self.moved(u64::from_le_bytes(*word)).to_le_bytes();
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_what_points_into_a_range_or_just_past_it_moves() {
        let mut moves = Moves::default();
        assert_eq!(moves.moved(100), 100);
        for (start, to) in [(100, 1000), (110, 2000), (200, 3000)] {
            moves.add(Span::new(start, 10).unwrap(), to);
        }
        moves.add_single(150, 7);
        let before = [99, 100, 109, 110, 120, 121, 150, 151, 210, 211];
        let mut bytes = [before.map(u64::to_le_bytes).as_flattened(), &[100]].concat();
        moves.apply(&mut bytes);
        let after = [99, 1000, 1009, 2000, 2010, 121, 7, 151, 3010, 211];
        assert_eq!(bytes, [after.map(u64::to_le_bytes).as_flattened(), &[100]].concat());
    }
}

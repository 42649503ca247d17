//! Joins small copies so that one driver call carries many.
//!
//! A [`Move`] is one piece to copy. A [`Run`] is a group of moves that lie close together on the
//! device, and go through the staging buffer as one copy.

use crate::driver::Direction;
use crate::lists::{Id, List};

/// The widest gap inside a run. Copying this many unwanted bytes is cheaper than another driver
/// call.
pub(crate) const LARGEST_GAP: u64 = 8 << 10;

/// Bytes to copy between host and device.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Move {
    /// The host address, or the value to write if this is a `patch`.
    pub(crate) host: u64,
    pub(crate) device: u64,
    pub(crate) len: u64,
    /// Identifies the driver allocation that it is in. Only moves with the same value may share a
    /// copy.
    pub(crate) block: u64,
    /// Its extent, if that is wholly new, so that an upload may overwrite any byte of it. Otherwise
    /// [`Id::NONE`]. Adjacent new extents may share one id.
    pub(crate) fresh: Id,
    /// Writes a device pointer where the host has a host pointer.
    pub(crate) patch: bool,
}

impl Move {
    #[inline]
    pub(crate) fn plain(host: u64, device: u64, len: u64) -> Self {
        Self { host, device, len, block: device, fresh: Id::NONE, patch: false }
    }

    #[inline]
    fn end(&self) -> u64 {
        self.device + self.len
    }
}

/// Orders moves by device address, drops what is named twice, and joins what is contiguous on
/// both sides.
pub(crate) fn arrange(moves: &mut impl List<Move>) {
    let apart = |[one, next]: &[Move; 2]| {
        one.end() <= next.device && one.host.wrapping_add(one.len) != next.host
    };
    if moves.array_windows().all(apart) {
        return;
    }
    if !moves.is_sorted_by_key(|one| one.device) {
        heap_sort(moves);
    }
    let mut kept = 0usize;
    for index in 0..moves.len() {
        let Some(mut next) = moves.get(index).copied() else { break };
        if let Some(last) = moves.get_mut(kept.wrapping_sub(1)) {
            let repeated = last.end().saturating_sub(next.device);
            if repeated >= next.len {
                continue;
            }
            if !next.patch {
                (next.host, next.device, next.len) =
                    (next.host + repeated, next.device + repeated, next.len - repeated);
            }
            let plain =
                !last.patch && !next.patch && last.block == next.block && last.fresh == next.fresh;
            if plain && last.end() == next.device && last.host + last.len == next.host {
                last.len += next.len;
                continue;
            }
        }
        if let Some(place) = moves.get_mut(kept) {
            *place = next;
        }
        kept += 1;
    }
    while moves.len() > kept {
        moves.pop();
    }
}

/// Sorts by device address. The standard sorts contain panics, and the firmware build proves at
/// link time that the core has none.
fn heap_sort(moves: &mut [Move]) -> Option<()> {
    fn sift(heap: &mut [Move], mut at: usize) -> Option<()> {
        let sinking = *heap.get(at)?;
        loop {
            let children = [2 * at + 1, 2 * at + 2]
                .into_iter()
                .filter_map(|child| Some((child, *heap.get(child)?)));
            match children.max_by_key(|(_, child)| child.device) {
                Some((index, child)) if child.device > sinking.device => {
                    *heap.get_mut(at)? = child;
                    at = index;
                }
                _ => return heap.get_mut(at).map(|place| *place = sinking),
            }
        }
    }
    for at in (0..moves.len() / 2).rev() {
        sift(moves, at)?;
    }
    for end in (1..moves.len()).rev() {
        let (last, heap) = moves.get_mut(..=end)?.split_last_mut()?;
        core::mem::swap(heap.first_mut()?, last);
        sift(heap, 0)?;
    }
    Some(())
}

/// Moves that one driver copy carries, with the gaps between them.
pub(crate) struct Run<'a> {
    pub(crate) moves: &'a [Move],
    pub(crate) device: u64,
    pub(crate) len: u64,
}

impl<'a> Run<'a> {
    /// Takes the longest run of at most `room` bytes from the front of `moves`, which [`arrange`]
    /// has sorted. Moves longer than `largest` are skipped, since they are copied on their own.
    pub(crate) fn take(
        moves: &mut &'a [Move],
        direction: Direction,
        largest: u64,
        room: u64,
    ) -> Option<Self> {
        let start = moves.iter().position(|one| one.len <= largest)?;
        let rest = moves.get(start..)?;
        let first = rest.first()?;
        let (mut end, mut extent, mut count) = (first.end(), first.fresh, 1);
        let limit = first.device.saturating_add(room);
        while let Some(next) = rest.get(count) {
            // An upload overwrites the gaps, so it may cross one only inside a new extent. A
            // download only reads them.
            let may_skip =
                || direction == Direction::ToHost || next.fresh != Id::NONE && next.fresh == extent;
            let reaches = next.device <= end || next.device - end <= LARGEST_GAP && may_skip();
            if !reaches || next.block != first.block || next.len > largest || next.end() > limit {
                break;
            }
            (end, extent, count) = (end.max(next.end()), next.fresh, count + 1);
        }
        let (run, later) = rest.split_at_checked(count)?;
        *moves = later;
        Some(Self { moves: run, device: first.device, len: end - first.device })
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use std::{vec, vec::Vec};

    const SIZE: u64 = 60_000;

    #[test]
    fn a_gap_is_crossed_only_if_it_is_short_and_an_upload_stays_in_one_new_extent() {
        let joins = |direction, gap, extents: [Id; 2]| {
            let at = |device, fresh| Move { block: 0, fresh, ..Move::plain(device, device, 8) };
            let moves = [at(0, extents[0]), at(8 + gap, extents[1])];
            Run::take(&mut &moves[..], direction, 8, SIZE).unwrap().moves.len() == 2
        };
        for direction in [Direction::ToDevice, Direction::ToHost] {
            assert!(joins(direction, LARGEST_GAP, [Id(0); 2]));
            assert!(!joins(direction, LARGEST_GAP + 1, [Id(0); 2]));
            for extents in [[Id(0), Id(1)], [Id(0), Id::NONE], [Id::NONE, Id(0)], [Id::NONE; 2]] {
                assert!(joins(direction, 0, extents));
                assert_eq!(joins(direction, 1, extents), direction == Direction::ToHost);
            }
        }
    }

    proptest! {
        #[test]
        fn runs_carry_each_byte_once_and_uploads_spare_live_neighbours(
            pieces in prop::collection::vec((0..SIZE, 1..1500u64), 0..60),
            upload in any::<bool>(),
        ) {
            // Three allocations back to back, of which only the first is fresh.
            let allocation = |at: u64| at / (SIZE / 3);
            let mut moves: Vec<_> = pieces.iter().map(|&(at, len)| Move {
                block: allocation(at),
                fresh: if allocation(at) == 0 { Id(0) } else { Id::NONE },
                ..Move::plain(at + 7, at, len.min((allocation(at) + 1) * (SIZE / 3) - at))
            }).collect();
            let mut wanted = vec![0; SIZE as usize];
            moves.iter().for_each(|one| wanted[one.device as usize..one.end() as usize].fill(1));

            arrange(&mut moves);
            let mut carried = vec![0; SIZE as usize];
            let mut carry = |one: &Move| (one.device..one.end()).for_each(|at| carried[at as usize] += 1);
            let alone: Vec<_> = moves.iter().filter(|one| one.len > 2000).collect();
            alone.iter().copied().for_each(&mut carry);
            let direction = if upload { Direction::ToDevice } else { Direction::ToHost };
            let mut rest = &moves[..];
            while let Some(run) = Run::take(&mut rest, direction, 2000, 5000) {
                prop_assert!(run.len <= 5000 && allocation(run.device) == allocation(run.device + run.len - 1));
                prop_assert!(alone.iter().all(|one| one.end() <= run.device || run.device + run.len <= one.device));
                let exact = run.moves.iter().map(|one| one.len).sum::<u64>() == run.len;
                prop_assert!(exact || !upload || allocation(run.device) == 0);
                run.moves.iter().for_each(&mut carry);
            }
            prop_assert!(moves.iter().all(|one| one.host == one.device + 7));
            prop_assert_eq!(carried, wanted);
        }
    }
}

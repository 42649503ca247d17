//! The state machine of the range map, beside a `BTreeMap`.

use super::no_setup;
use crate::lists::{Compact, Fixed, Full, Growable, Id, Storage};
use crate::ranges::{Layered, ManyRanges, Ranged, Rejected, Span};
use crate::testing::Runner;
use core::cell::Cell;
use proptest::prelude::*;
use std::collections::BTreeMap;

#[derive(Clone, Copy, Debug)]
enum Step {
    /// Inserts `count` ranges, each `stride` bytes after the one before.
    Insert { start: u64, len: u64, stride: i64, count: i64, is_brief: bool },
    /// Removes the first `count` ranges from this address on.
    Remove { from: u64, count: usize },
}

fn steps() -> BoxedStrategy<Step> {
    let (address, count) = (|| 1000..2500u64, || prop_oneof![4 => 1..3i64, 1 => 1..60i64]);
    prop_oneof![
        3 => (address(), 0..6u64, -16..16i64, count(), prop::bool::weighted(0.2)).prop_map(
            |(start, len, stride, count, is_brief)| Step::Insert { start, len, stride, count, is_brief }
        ),
        2 => (address(), count()).prop_map(|(from, count)| Step::Remove { from, count: count as usize }),
    ]
    .boxed()
}

struct Machine<S: Storage> {
    map: Layered<u64, S>,
    /// Each range and its id, by the range's end.
    model: BTreeMap<u64, (Id, Span)>,
    refused: usize,
}

impl<S: Storage> Machine<S> {
    /// Compares the map's answers about `span`. Returns the first range at or above its start.
    fn look_up(&self, span: Span) -> Option<(Id, Span)> {
        let plain = |found: Option<(Id, &Ranged<u64>)>| found.map(|(id, it)| (id, it.span));
        let above = self.model.range(span.start() + 1..).next().map(|(_, &it)| it);
        assert_eq!(plain(self.map.at_or_above(span.start())), above);
        assert_eq!(
            plain(self.map.at(span.start())),
            above.filter(|it| it.1.start() <= span.start())
        );
        let first = above.filter(|it| it.1.start() < span.end() && span.start() < span.end());
        assert_eq!(plain(self.map.first_in(span)), first);
        above
    }

    fn insert(&mut self, span: Span, is_brief: bool) {
        let in_the_way = self.look_up(span).map(|it| it.1).filter(|it| it.start() < span.end());
        let refusal = if span.is_empty() {
            Some(Rejected::Empty)
        } else {
            in_the_way.map(Rejected::Overlaps)
        };
        let inserted = match is_brief && refusal.is_none() {
            true => self.map.insert_vacant(span, span.start(), true).map_err(|Full| Rejected::Full),
            false => self.map.insert(span, span.start()),
        };
        match (inserted, refusal) {
            (Ok(id), None) => _ = self.model.insert(span.end(), (id, span)),
            (Err(Rejected::Full), None) => self.refused += 1,
            _ => assert_eq!(inserted.err(), refusal),
        }
    }

    fn apply(&mut self, step: Step) {
        match step {
            Step::Insert { start, len, stride, count, is_brief } => {
                for start in (0..count).map(|n| start.saturating_add_signed(n * stride)) {
                    self.insert(Span::between(start, start + len), is_brief);
                }
            }
            Step::Remove { from, count } => {
                for _ in 0..count {
                    let Some((id, span)) = self.look_up(Span::between(from, from + 9)) else {
                        break;
                    };
                    assert_eq!(
                        self.map.remove(id).map(|it| (it.span, it.value)),
                        Some((span, span.start()))
                    );
                    self.model.remove(&span.end());
                }
            }
        }
        assert_eq!(self.map.len(), self.model.len());
        assert!(S::IS_COMPACT || self.map.check() == self.model.len());
    }

    /// Returns how many insertions found the storage full.
    fn run(steps: &[Step]) -> usize {
        let mut machine = Self { map: Layered::new(), model: BTreeMap::new(), refused: 0 };
        steps.iter().for_each(|&step| machine.apply(step));
        machine.apply(Step::Remove { from: 0, count: usize::MAX });
        machine.refused
    }
}

#[test]
fn in_growable_storage() {
    Runner::new(24, 200).check(no_setup(), steps(), &|(), steps| {
        assert_eq!(Machine::<Growable>::run(steps), 0);
    });
}

#[test]
fn in_fixed_storage() {
    let refused = Cell::new(0);
    Runner::new(24, 100).check(no_setup(), steps(), &|(), steps| {
        refused.update(|count| count + Machine::<Fixed<90, 6>>::run(steps));
    });
    assert!(refused.get() > 0, "the storage was never full");
}

#[test]
fn in_compact_storage() {
    Runner::new(24, 60).check(no_setup(), steps(), &|(), steps| {
        Machine::<Compact<40, 6>>::run(steps);
    });
}

#[test]
fn rising_and_falling_runs_grow_and_shrink_a_tall_tree() {
    let run = |start, stride| Step::Insert { start, len: 2, stride, count: 2000, is_brief: false };
    let mut steps = std::vec![run(100_000, 2), run(50_000, -3)];
    steps.extend([0, 101_000].repeat(15).into_iter().map(|from| Step::Remove { from, count: 100 }));
    assert_eq!(Machine::<Growable>::run(&steps), 0);
    assert!(Machine::<Fixed<400, 24>>::run(&steps) > 0);
}

#[test]
fn spans_agree_with_sets_of_bytes() {
    let spans = || (0..5).flat_map(|start| (start..5).map(move |end| Span::between(start, end)));
    let bytes = |span: Span| (0..5).filter(|&at| span.holds(at)).fold(0u8, |set, at| set | 1 << at);
    for (a, b) in spans().flat_map(|a| spans().map(move |b| (a, b))) {
        assert_eq!(bytes(a), (1 << a.end()) - (1 << a.start()));
        assert_eq!((a.len(), a.is_empty()), (bytes(a).count_ones().into(), bytes(a) == 0));
        assert_eq!(bytes(a.intersection(b)), bytes(a) & bytes(b));
        assert_eq!(a.covers(b), a.hull(b) == a);
        assert!(b.is_empty() || a.covers(b) == (bytes(b) & !bytes(a) == 0));
    }
    assert_eq!(std::format!("{}", Span::between(16, 19)), "3 bytes at 0x10");
}

#[test]
fn a_cleared_map_is_empty_and_works() {
    let mut map = Layered::<(), Fixed<40, 6>>::new();
    for _ in 0..3 {
        for at in 0..40 {
            map.insert_vacant(Span::between(at, at + 1), (), at % 2 == 0).unwrap();
        }
        assert_eq!(map.at(7).map(|(id, _)| id).and_then(|id| map.value_mut(id)), Some(&mut ()));
        map.clear();
        assert!(map.len() == 0 && map.check() == 0 && map.at_or_above(0).is_none());
    }
}

#[test]
fn a_span_cannot_wrap_and_the_last_address_can_be_sought() {
    assert_eq!(Span::new(u64::MAX, 1), None);
    let mut map = ManyRanges::<(), Growable>::new();
    map.insert(Span::new(u64::MAX - 1, 1).unwrap(), ()).unwrap();
    assert!(map.at(u64::MAX - 1).is_some() && map.at_or_above(u64::MAX).is_none());
}

/// How many ranges go in, one after another, before the storage is full.
fn capacity<S: Storage>(starts: impl Iterator<Item = u64>) -> usize {
    let mut machine = Machine::<S> { map: Layered::new(), model: BTreeMap::new(), refused: 0 };
    starts.for_each(|start| {
        machine.apply(Step::Insert { start, len: 1, stride: 0, count: 1, is_brief: false })
    });
    machine.model.len()
}

#[test]
fn a_full_tree_has_used_its_nodes_well_and_refuses_without_harm() {
    // Splitting the root takes two more nodes, and splitting another leaf takes one.
    assert_eq!(capacity::<Fixed<99, 2>>(0..60), 16);
    // Rising addresses leave three quarters of each node full, and falling ones half.
    assert_eq!(capacity::<Fixed<99, 4>>(0..60), 12 + 12 + 16);
    assert_eq!(capacity::<Fixed<99, 4>>((0..60).rev()), 16 + 8 + 8);
}

#[test]
fn only_the_first_64_brief_ranges_stay_out_of_the_tree() {
    let mut map = Layered::<(), Growable>::new();
    (0..70).for_each(|at| _ = map.insert_vacant(Span::between(at, at + 1), (), true).unwrap());
    assert_eq!((map.check(), map.keys()), (70, 6));
}

#[test]
fn a_plain_map_gives_back_what_it_removes() {
    let (mut map, span) = (ManyRanges::<u8, Growable>::new(), Span::between(3, 5));
    let id = map.insert(span, 7).unwrap();
    assert_eq!(map.remove(id).map(|it| (it.span, it.value)), Some((span, 7)));
    assert!(map.remove(id).is_none() && map.at_or_above(0).is_none());
}

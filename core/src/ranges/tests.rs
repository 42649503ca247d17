use super::*;
use crate::lists::{Fixed, Growable};
use proptest::prelude::*;
use std::collections::BTreeMap;

/// Inserts, or removes what is in the way, and compares every answer with a `BTreeMap`.
/// Returns how many insertions found the storage full.
fn agrees_with_model<S: Storage>(steps: &[(u64, u64, bool)]) -> usize {
    let mut map = Layered::<u64, S>::new();
    let mut model = BTreeMap::<u64, Span>::new();
    let mut refused = 0;
    for (step, &(start, len, removing)) in steps.iter().enumerate() {
        assert!(step % 16 != 0 || map.check() == model.len());
        let span = Span::new(start, len).unwrap();
        let next = model.range(start + 1..).next().map(|(_, next)| *next);
        let above = model.get(&(start + 1)).copied().filter(|s| s.holds(start)).or(next);
        let first = model.values().copied().find(|other| !other.intersection(span).is_empty());
        assert_eq!(map.first_in(span).map(|(_, item)| item.span), first);
        assert_eq!(map.at_or_above(start).map(|(_, item)| item.span), above);
        assert_eq!(map.at(start).map(|(_, item)| item.span), above.filter(|s| s.holds(start)));

        if let (true, Some(victim)) = (removing, above) {
            let id = map.at(victim.start).unwrap().0;
            assert_eq!(map.remove(id).map(|item| item.value), Some(victim.start));
            model.remove(&victim.end);
            continue;
        }
        let inserted = match step % 3 == 0 && first.is_none() && len != 0 {
            true => map.insert_vacant(span, start, true).map_err(|Full| Rejected::Full),
            false => map.insert(span, start),
        };
        match (inserted, first) {
            (Ok(_), None) => drop(model.insert(span.end, span)),
            (Err(Rejected::Full), None) => refused += 1,
            (Err(Rejected::Empty), _) => assert_eq!(len, 0),
            (result, first) => assert_eq!(result, Err(Rejected::Overlaps(first.unwrap()))),
        }
        assert_eq!(map.len(), model.len());
    }
    for span in model.values() {
        let id = map.at(span.end - 1).unwrap().0;
        assert_eq!(map.remove(id).unwrap().span, *span);
    }
    assert!(map.at_or_above(0).is_none() && map.check() == 0);
    refused
}

proptest! {
    #![proptest_config(ProptestConfig::with_cases(48))]
    #[test]
    fn random_steps_agree_with_a_btree_map(
        steps in prop::collection::vec((0..20_000u64, 0..12u64, prop::bool::weighted(0.3)), 0..4000),
    ) {
        prop_assert_eq!(agrees_with_model::<Growable>(&steps), 0);
        agrees_with_model::<Fixed<400, 24>>(&steps);
    }
}

#[test]
fn rising_and_falling_runs_grow_and_shrink_a_tall_tree() {
    let rising = (0..6000).map(|n| (100_000 + 2 * n, 2, false));
    let falling = (0..6000).rev().map(|n| (3 * n, 1, false));
    let draining = (0..9000).map(|n| (if n % 2 == 0 { 0 } else { 104_000 }, 1, true));
    let steps: std::vec::Vec<_> = rising.chain(falling).chain(draining).collect();
    assert_eq!(agrees_with_model::<Growable>(&steps), 0);
    assert!(agrees_with_model::<Fixed<400, 24>>(&steps) > 0);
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

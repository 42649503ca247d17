//! On a device that others use too, the heap's memory follows what is live.

mod adversaries;
mod card;

use crate::adversaries::ADVERSARIES;
use crate::card::{Card, GIB, KIB, MEMORY, MIB, Memory, PAGE, Packing, Pages};
use outboard_core::executor::{Executor, Shell};
use outboard_core::heap::{Pool, PoolStats, Request};
use outboard_core::internal::prelude::*;
use outboard_core::testing::Runner;
use outboard_core::testing::proptest::prelude::*;
use std::ops::Range;

const KEEP: u64 = MEMORY / 256;

fn bound(driver_alone: u64) -> u64 {
    driver_alone + driver_alone / 4 + KEEP
}

fn stats(card: &Card) -> PoolStats {
    card.ledger().heap.stats(Pool::Device)
}

/// Allocates them all, then frees them all.
fn use_together(card: &mut Card, sizes: &[u64]) {
    let made: Vec<_> = sizes.iter().map(|&size| card.allocate(size)).collect();
    made.into_iter().for_each(|address| card.free(address));
}

/// The driver's allocations and frees in each of six steps.
fn calls_in_steps(card: &mut Card, step: impl Fn(&mut Card)) -> [u64; 6] {
    [(); 6].map(|()| {
        card.pages().calls = 0;
        step(card);
        card.pages().calls
    })
}

#[test]
fn no_adversary_makes_it_hold_much_more_than_the_driver_alone() {
    for (name, adversary) in ADVERSARIES {
        let (mut card, mut alone) = (Card::cuda(), Pages::new(Packing::BySize));
        assert_eq!(adversary(&mut card), adversary(&mut alone));
        let (ours, theirs) = (card.held_when_idle(), alone.held_when_idle());
        assert!(ours <= bound(theirs), "{name}: {} MiB, not {}", ours / MIB, theirs / MIB);
    }
}

/// A step of a program. It names its allocations by the group that they belong to.
#[derive(Clone, Debug)]
enum Step {
    /// Allocates each of the sizes in turn for its group, so many times over.
    Allocate {
        sizes: Vec<(u64, usize)>,
        times: usize,
    },
    /// Allocates and frees at once, three times, so that the cache may take it.
    Temporary(u64),
    /// Frees all of a group but the last of every so many.
    Thin {
        group: usize,
        one_in: usize,
    },
    Idle,
}

const GROUPS: usize = 4;

fn steps() -> BoxedStrategy<Step> {
    let size =
        |bits: Range<u32>| (bits, 0..256u64).prop_map(|(bits, more)| (256 + more) << bits >> 8);
    let allocate = |bits, times| {
        (prop::collection::vec((size(bits), 0..GROUPS), 1..4), times)
            .prop_map(|(sizes, times)| Step::Allocate { sizes, times })
    };
    let thin = (0..GROUPS, prop_oneof![Just(usize::MAX), 2..100usize]);
    prop_oneof![
        2 => allocate(4..22, 1..2000usize),
        3 => allocate(20..31, 1..6usize),
        3 => size(20..33).prop_map(Step::Temporary),
        3 => thin.prop_map(|(group, one_in)| Step::Thin { group, one_in }),
        1 => Just(Step::Idle),
    ]
    .boxed()
}

// The model packs small allocations in its own way, so with another seed a rare program may favour
// it by luck.
#[test]
fn whatever_the_calls_memory_follows_what_is_live() {
    Runner::new(128, 40).check(Just(()).boxed(), steps(), &|(), steps| {
        let (mut card, mut alone) = (Card::cuda(), Pages::new(Packing::BySize));
        let mut groups: [Vec<_>; GROUPS] = Default::default();
        for step in steps.iter().cloned().chain([Step::Idle]) {
            match step {
                Step::Allocate { sizes, times } => {
                    for &(size, group) in sizes.iter().cycle().take(sizes.len() * times) {
                        if alone.held + size < MEMORY * 7 / 8 {
                            groups[group].push((card.allocate(size), alone.allocate(size)));
                        }
                    }
                }
                Step::Temporary(size) => (0..3).for_each(|_| use_together(&mut card, &[size])),
                Step::Thin { group, one_in } => {
                    for (index, made) in std::mem::take(&mut groups[group]).into_iter().enumerate()
                    {
                        if (index + 1) % one_in == 0 {
                            groups[group].push(made);
                        } else {
                            card.free(made.0);
                            alone.free(made.1);
                        }
                    }
                }
                Step::Idle => assert!(card.held_when_idle() <= bound(alone.held)),
            }
            let PoolStats { cached, reserved, .. } = stats(&card);
            let unused = cached + card.ledger().heap.held_by_retired(Pool::Device);
            let limit = KEEP.max((MEMORY - (reserved - unused)) / 24);
            assert!(unused <= limit + limit / 8);
        }
    });
}

#[test]
fn what_a_program_has_freed_a_library_can_allocate_at_once() {
    for room in [MEMORY, 20 * GIB, 3 * GIB, 400 * MIB, 100 * MIB] {
        for (arrays, percent) in [(1, 55), (1, 90), (3, 70), (19, 95), (40, 80)] {
            let mut card = Card::cuda();
            (room < MEMORY).then(|| card.pages().allocate(MEMORY - room));
            let each = room * percent / 100 / arrays / PAGE * PAGE;
            // In a loop the cache has every reason to grow.
            for _ in 0..4 {
                use_together(&mut card, &vec![each; arrays as usize]);
                let theirs = card.pages().try_allocate(arrays * each);
                card.pages().free(theirs.unwrap_or_else(|| panic!("{arrays} of {each} in {room}")));
            }
        }
    }
}

#[test]
fn memory_that_waits_for_a_fence_counts_as_available() {
    let mut card = Card::cuda();
    card.allocate(6 * MIB);
    use_together(&mut card, &[256, 64 * KIB, 40 * MIB]);
    assert!(card.ledger().heap.held_by_retired(Pool::Device) >= 40 * MIB);
    assert_eq!(Executor::new(&card).available_memory().unwrap(), MEMORY - 6 * MIB);
}

#[test]
fn memory_that_waits_for_a_fence_counts_against_the_keep() {
    let mut card = Card::cuda();
    (0..3).for_each(|_| use_together(&mut card, &[100 * MIB; 8]));
    Executor::new(&card).finish_fenced().unwrap();
    use_together(&mut card, &[100 * MIB; 2]);
    let retired = card.ledger().heap.held_by_retired(Pool::Device);
    assert_eq!((retired, stats(&card).cached), (200 * MIB, 600 * MIB));
    assert_eq!(card.held_when_idle(), 300 * MIB);
}

#[test]
fn memory_that_was_used_once_goes_back_when_it_is_freed() {
    let mut card = Card::shared();
    use_together(&mut card, &[4 * MIB, 2 * GIB, 300 * MIB, 200 * MIB]);
    assert!(card.pages().held <= KEEP);
}

#[test]
fn a_loop_over_one_size_calls_the_driver_once() {
    for size in (8..=28).map(|bits| 1 << bits).chain([3000, MIB + 1, 255 * MIB]) {
        let calls = calls_in_steps(&mut Card::shared(), |card| use_together(card, &[size]));
        assert_eq!(calls, [1, 0, 0, 0, 0, 0], "{size}");
    }
}

#[test]
fn a_loop_whose_frees_wait_for_a_fence_settles_too() {
    let loops = (8..=28).map(|bits| vec![1 << bits]);
    for sizes in loops.chain([vec![MIB + 1], vec![100, 3 * MIB, 70 * MIB, 900 * MIB, 5000]]) {
        let rounds = if sizes[0] <= 8 * KIB && sizes.len() == 1 { 90_000 } else { 300 };
        let calls = calls_in_steps(&mut Card::cuda(), |card| {
            (0..rounds).for_each(|_| use_together(card, &sizes))
        });
        assert_eq!(calls[2..], [0; 4], "{sizes:?}");
    }
}

#[test]
fn a_time_loop_over_large_arrays_is_soon_served_from_the_cache() {
    let sizes = [100 * MIB, 1100 * MIB, 90 * MIB, 700 * MIB, 900 * MIB, 5000, 3 * MIB];
    let together = calls_in_steps(&mut Card::shared(), |card| use_together(card, &sizes));
    let in_turn = calls_in_steps(&mut Card::shared(), |card| {
        sizes.iter().for_each(|&size| use_together(card, &[size]))
    });
    assert_eq!((&together[2..], &in_turn[3..]), (&[0; 4][..], &[0; 3][..]));
}

#[test]
fn survivors_that_waste_all_they_may_do_not_slow_a_loop() {
    let mut card = Card::shared();
    for _ in 0..100 {
        use_together(&mut card, &[100 * MIB]);
        card.allocate(80 * MIB);
    }
    let PoolStats { reserved, cached, in_use, .. } = stats(&card);
    assert_eq!(reserved - cached - in_use, KEEP / 4);
    assert_eq!(calls_in_steps(&mut card, |card| use_together(card, &[256 * MIB]))[1..], [0; 5]);
}

#[test]
fn small_allocations_are_cached_on_a_full_card() {
    let mut card = Card::shared();
    card.allocate(MEMORY - 8 * MIB);
    let calls = calls_in_steps(&mut card, |card| use_together(card, &[100, 64 * KIB, 3 * MIB]));
    assert_eq!(calls, [3, 0, 0, 0, 0, 0]);
}

#[test]
fn the_tightest_cached_block_serves_a_request_that_nearly_fills_it() {
    let mut card = Card::shared();
    let blocks = [50, 44, 48].map(|size| card.allocate(size * MIB));
    blocks.into_iter().for_each(|address| card.free(address));
    let [least, next, too_small, last] = [42, 42, 38, 40].map(|size| card.allocate(size * MIB));
    assert_eq!([last, least, next], blocks);
    assert!(!blocks.contains(&too_small));
}

#[test]
fn a_growing_buffer_leaves_no_trail_of_blocks() {
    let mut card = Card::shared();
    let mut buffer = card.allocate(100 * MIB);
    for size in 101..600 {
        let outgrown = std::mem::replace(&mut buffer, card.allocate(size * MIB));
        card.free(outgrown);
    }
    assert!(stats(&card).peak_reserved <= 2 * 600 * MIB);
}

#[test]
fn a_block_that_is_too_large_to_stay_does_not_empty_the_cache() {
    let mut card = Card::shared();
    use_together(&mut card, &[8 * MIB, 2 * GIB]);
    assert_eq!(stats(&card).cached, 8 * MIB);
}

#[test]
fn a_cache_that_lay_unused_has_to_be_earned_again() {
    let mut card = Card::shared();
    (0..2).for_each(|_| use_together(&mut card, &[2 * GIB]));
    assert_eq!((stats(&card).cached, card.held_when_idle()), (2 * GIB, 0));
    use_together(&mut card, &[2 * GIB]);
    assert_eq!(stats(&card).cached, 0);
}

#[test]
fn a_cap_that_was_raised_is_taken_as_it_is() {
    let mut card = Card::shared();
    Executor::new(&card).configure_pool(Pool::Device, |it| it.cache_cap = 70 * GIB);
    use_together(&mut card, &[60 * GIB]);
    assert_eq!(stats(&card).cached, 60 * GIB);
}

#[test]
fn an_aligned_array_takes_no_further_page() {
    let card = Card::shared();
    Executor::new(&card).allocate(&Request::new(Pool::Device, PAGE).aligned(4096)).unwrap();
    assert_eq!(card.pages().held, PAGE);
}

#[test]
fn the_whole_card_can_be_used() {
    for mut card in [Card::cuda(), Card::shared(), Card::exclusive()] {
        (0..3).for_each(|_| use_together(&mut card, &[GIB, 300 * MIB, 100, MIB]));
        use_together(&mut card, &[MEMORY]);
        use_together(&mut card, &[MEMORY / 64; 64]);
    }
}

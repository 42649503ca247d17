//! The state machine of guarded allocations and their quarantine.

use super::model::allocate;
use crate::heap::guards::{Guarded, MOST_WITH_GUARD_PAGES, Side};
use crate::heap::{Allocation, Heap, Owner, Pool, Refusal, Request};
use crate::lists::Growable;
use crate::ranges::Span;
use crate::testing::{Runner, strategies};
use crate::tests::no_setup;
use proptest::prelude::*;
use std::boxed::Box;
use std::vec::Vec;

const WIDTH: u64 = 512;

/// The number picks one of the allocations.
#[derive(Clone, Copy, Debug)]
enum Step {
    Allocate(Request),
    Free(usize),
    Retire(usize),
    Reclaim(usize),
    TakeQuarantined,
    Release(usize),
    TearDown,
}

#[derive(Clone, Copy, Debug, PartialEq)]
enum State {
    Live,
    Retired,
    /// With the turn in which it was freed.
    Quarantined(usize),
    Taken,
}

struct Body {
    allocation: Allocation,
    outer: Allocation,
    guarded: Guarded,
    state: State,
}

#[derive(Default)]
struct Machine {
    heap: Box<Heap<Growable>>,
    bodies: Vec<Body>,
}

impl Machine {
    fn allocate(&mut self, request: Request) {
        let (padded, front) = self.heap.with_guards(&request).unwrap();
        assert!(padded.owner == Owner::Runtime && padded.align >= 16);
        let outer = allocate(&mut self.heap, padded);
        let whole = Span::new(outer.address(), padded.size).unwrap();
        let body = Span::new(whole.start() + front, request.size).unwrap();
        // An eighth of the size, in multiples of 256 bytes, from the narrowest to 32 times that.
        let width = (request.size / 8).next_multiple_of(256).clamp(WIDTH, 32 * WIDTH);
        assert!((width..width + request.align).contains(&front));
        assert!((width..width + 16).contains(&(whole.end() - body.end())));
        assert_eq!([body.start() % request.align, whole.start() % 16, whole.len() % 16], [0; 3]);
        assert!(self.bodies.iter().all(|it| it.guarded.whole.intersection(whole).is_empty()));

        let allocation = self.heap.enclose(outer, body, Owner::User).unwrap();
        let guarded = self.heap.guarded(body.start()).unwrap();
        assert_eq!((guarded.pool, guarded.body, guarded.whole), (request.pool, body, whole));
        assert!(guarded.block <= whole.start() && self.heap.manages(guarded.block));
        assert!(!self.heap.manages(guarded.block - 1), "not the start of a block");
        self.bodies.push(Body { allocation, outer, guarded, state: State::Live });
    }

    /// Calls `change` on a body, which must be refused unless the body's state is `from`.
    fn change(
        &mut self,
        at: usize,
        from: State,
        to: State,
        change: fn(&mut Heap<Growable>, Allocation) -> Result<(), Refusal>,
    ) {
        let count = self.bodies.len().max(1);
        let Some(body) = self.bodies.get_mut(at % count) else { return };
        let expected = if body.state == from { Ok(()) } else { Err(Refusal::NotAllocated) };
        let [address, place] = body.allocation.to_bits();
        for bits in [[address + 1, place], [address, place ^ 1 << 8], [address, place ^ 1 << 40]] {
            assert_eq!(
                change(&mut self.heap, Allocation::from_bits(bits).unwrap()),
                Err(Refusal::NotAllocated)
            );
        }
        assert_eq!(change(&mut self.heap, body.allocation), expected);
        body.state = if expected.is_ok() { to } else { body.state };
    }

    fn apply(&mut self, step: Step, turn: usize) {
        match step {
            Step::Allocate(request) => self.allocate(request),
            Step::Free(at) => self.change(at, State::Live, State::Quarantined(turn), Heap::free),
            Step::Retire(at) => self.change(at, State::Live, State::Retired, Heap::retire),
            Step::Reclaim(at) => {
                self.change(at, State::Retired, State::Quarantined(turn), Heap::reclaim)
            }
            Step::TakeQuarantined => {
                let freed = |it: &Body| {
                    if let State::Quarantined(turn) = it.state { Some(turn) } else { None }
                };
                let newest = self
                    .bodies
                    .iter_mut()
                    .filter(|it| freed(it).is_some())
                    .max_by_key(|it| freed(it));
                assert_eq!(self.heap.take_quarantined(), newest.as_ref().map(|it| it.guarded));
                newest.into_iter().for_each(|it| it.state = State::Taken);
            }
            Step::Release(at) if !self.bodies.is_empty() => {
                let at = at % self.bodies.len();
                let Body { guarded, state, .. } = self.bodies[at];
                if state == State::Taken {
                    let in_use = self.heap.stats(guarded.pool).in_use;
                    assert_eq!(
                        self.heap.release_quarantined(self.bodies.remove(at).guarded),
                        Ok(())
                    );
                    assert!(self.heap.stats(guarded.pool).in_use <= in_use - guarded.whole.len());
                }
                if !matches!(state, State::Quarantined(_)) {
                    assert_eq!(self.heap.release_quarantined(guarded), Err(Refusal::NotAllocated));
                }
            }
            Step::Release(_) => {}
            Step::TearDown => {
                while self.heap.take_any().is_some() {}
                self.bodies
                    .drain(..)
                    .for_each(|it| assert_eq!(self.heap.guarded(it.guarded.body.start()), None));
            }
        }
    }

    /// Searches find the live bodies, and neither their guards nor the allocations around them.
    fn check(&mut self) {
        self.bodies.sort_by_key(|it| it.guarded.body.start());
        let mut from = 0;
        for &Body { allocation, outer, guarded, state } in &self.bodies {
            let (Guarded { pool, body, .. }, is_live) = (guarded, state == State::Live);
            let found = self.heap.find(body.end() - 1);
            assert_eq!(
                found.map(|it| (it.allocation, it.span, it.pool)),
                is_live.then_some((allocation, body, pool))
            );
            assert_eq!(
                self.heap.recall(body.start(), pool.kind()),
                is_live.then_some((allocation, pool, body.len()))
            );
            assert_eq!([self.heap.find(body.start() - 1), self.heap.find(body.end())], [None; 2]);
            assert_eq!(self.heap.free(outer), Err(Refusal::NotAllocated));
            if is_live {
                assert_eq!(self.heap.find_from(from), found);
                from = body.end();
            }
        }
        assert_eq!(self.heap.find_from(from), None);
    }
}

#[test]
fn a_guarded_allocation_is_not_reused_until_it_is_released() {
    let changes = [Step::Free, Step::Retire, Step::Reclaim, Step::Release];
    let steps = prop_oneof![
        12 => strategies::requests(&[Pool::Device, Pool::Host], 1 << 20).prop_map(Step::Allocate),
        32 => (0..4usize, 0..8usize).prop_map(move |(which, at)| changes[which](at)),
        8 => Just(Step::TakeQuarantined),
        1 => Just(Step::TearDown),
    ];
    Runner::new(32, 60).check(no_setup(), steps.boxed(), &|(), steps| {
        let mut machine = Machine::default();
        assert!(!machine.heap.is_guarding());
        machine.heap.guard_with(WIDTH as u16 - 100);
        assert!(machine.heap.is_guarding());
        for (turn, &step) in steps.iter().enumerate() {
            machine.apply(step, turn);
            machine.check();
        }
    });
}

#[test]
fn beside_a_guard_page_a_body_lies_at_the_edge_of_a_block_of_its_own() {
    let mut heap = Box::<Heap<Growable>>::default();
    heap.guard_with(WIDTH as u16);
    let page = heap.settings(Pool::Device).page_size;
    for (size, align) in [(1, 1), (400, 16), (400, 256), (page, 4), (3 * page - 8, 8)] {
        let request = Request::new(Pool::Device, size).aligned(align);
        heap.guard_with_pages(Some(Side::After));
        let (padded, front) = heap.with_guards(&request).unwrap();
        assert!(padded.own_block && padded.size % page == 0 && front >= WIDTH);
        assert!(front % align == 0 && (0..align).contains(&(padded.size - front - size)));
        let outer = allocate(&mut heap, padded);
        let body = Span::new(outer.address() + front, size).unwrap();
        heap.enclose(outer, body, Owner::User).unwrap();
        let Guarded { whole, taken, .. } = heap.guarded(body.start()).unwrap();
        assert_eq!((whole.end(), taken), (outer.address() + padded.size, padded.size));
        assert!((WIDTH..4 * WIDTH).contains(&(body.start() - whole.start())), "{whole}");
        heap.guard_with_pages(Some(Side::Before));
        assert_eq!(heap.with_guards(&request), Ok((padded, 0)));
    }
    assert!(!heap.with_guards(&Request::new(Pool::Host, 8)).unwrap().0.own_block);
}

#[test]
fn only_so_many_live_bodies_have_guard_pages() {
    let (mut heap, request) = (Box::<Heap<Growable>>::default(), Request::new(Pool::Device, 8));
    heap.guard_with(WIDTH as u16);
    heap.guard_with_pages(Some(Side::Before));
    let bodies = Vec::from_iter((0..=MOST_WITH_GUARD_PAGES).map(|count| {
        let (padded, front) = heap.with_guards(&request).unwrap();
        assert_eq!(padded.own_block, count < MOST_WITH_GUARD_PAGES);
        let outer = allocate(&mut heap, padded);
        heap.enclose(outer, Span::new(outer.address() + front, 8).unwrap(), Owner::User).unwrap()
    }));
    for (body, makes_room) in [(bodies[bodies.len() - 1], false), (bodies[0], true)] {
        heap.free(body).unwrap();
        assert_eq!(heap.has_guard_pages(), makes_room);
    }
}

#[cfg(feature = "mapping")]
#[test]
fn a_body_fits_its_allocation_if_the_guards_have_grown_meanwhile() {
    let (mut heap, request) = (Box::<Heap<Growable>>::default(), Request::new(Pool::Device, 400));
    heap.guard_with(WIDTH as u16);
    let (padded, front) = heap.with_guards(&request).unwrap();
    let outer = allocate(&mut heap, padded);
    assert_eq!(heap.front_in(outer, &request), front);
    heap.guard_with(16 << 10);
    let front = heap.front_in(outer, &request);
    assert!(front % request.align == 0 && front + request.size <= padded.size, "{front}");
}

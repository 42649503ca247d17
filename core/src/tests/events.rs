//! The state machine of the event pool, beside two plain lists.

use super::no_setup;
use crate::Error;
use crate::driver::Event;
use crate::events::{Events, Loan};
use crate::lists::{Fixed, Growable, Storage};
use crate::testing::Runner;
use proptest::prelude::*;
use std::vec::Vec;

#[derive(Clone, Copy, Debug)]
enum Step {
    Add,
    Take,
    /// Gives back one of the lent events.
    GiveBack(usize),
    /// The same for a caller that has kept only the event.
    GiveBackEvent(usize),
    TearDown,
}

fn check<S: Storage>(capacity: usize) {
    let steps = prop_oneof![
        9 => Just(Step::Add),
        12 => Just(Step::Take),
        6 => (0..8usize).prop_map(Step::GiveBack),
        3 => (0..8usize).prop_map(Step::GiveBackEvent),
        1 => Just(Step::TearDown),
    ];
    Runner::new(64, 60).check(no_setup(), steps.boxed(), &|(), steps| {
        let mut events = Events::<S>::new();
        let (mut idle, mut lent, mut ended) = (Vec::new(), Vec::<Loan>::new(), Vec::new());
        for (&step, new) in steps.iter().zip((0..).map(Event)) {
            match step {
                Step::Add => {
                    let has_room = idle.len() + lent.len() < capacity;
                    assert_eq!(events.add(new).is_ok(), has_room);
                    idle.extend(has_room.then_some(new));
                }
                Step::Take => {
                    let loan = events.take();
                    assert_eq!(loan.map(Loan::event), idle.pop());
                    lent.extend(loan);
                }
                Step::GiveBack(_) | Step::GiveBackEvent(_) if lent.is_empty() => {
                    events.give_back_event(idle.last().copied().unwrap_or(new));
                }
                Step::GiveBack(at) | Step::GiveBackEvent(at) => {
                    let loan = lent.remove(at % lent.len());
                    match step {
                        Step::GiveBack(_) => assert_eq!(events.give_back(loan), Ok(())),
                        _ => events.give_back_event(loan.event()),
                    }
                    idle.push(loan.event());
                    ended.push(loan);
                }
                Step::TearDown => {
                    let mut all: Vec<_> = core::iter::from_fn(|| events.take_any()).collect();
                    idle.extend(lent.iter().map(|loan| loan.event()));
                    all.sort_by_key(|event| event.0);
                    idle.sort_by_key(|event| event.0);
                    assert_eq!(all, core::mem::take(&mut idle));
                    ended.append(&mut lent);
                }
            }
            for &loan in &ended {
                assert_eq!(events.give_back(loan), Err(Error::Stale));
            }
            for &loan in &lent {
                let [event, rest] = loan.to_bits();
                assert!(events.is_lent(loan) && Loan::from_bits([event, rest]) == Some(loan));
                assert!(!events.is_lent(Loan::from_bits([event + 1, rest]).unwrap()));
            }
            assert_eq!(events.counts(), (idle.len() + lent.len(), lent.len()));
        }
    });
}

#[test]
fn in_growable_storage() {
    check::<Growable>(usize::MAX);
}

#[test]
fn in_fixed_storage() {
    check::<Fixed<0, 4>>(4);
}

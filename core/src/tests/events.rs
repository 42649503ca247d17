//! The state machine of the event pool, beside two plain lists.

use super::no_setup;
use crate::driver::Event;
use crate::lists::{Fixed, Growable, Storage};
use crate::queues::Events;
use crate::testing::Runner;
use proptest::prelude::*;
use std::vec::Vec;

#[derive(Clone, Copy, Debug)]
enum Step {
    Add,
    Take,
    /// Gives back one of the lent events, or an unknown one if none is lent.
    GiveBack(usize),
    TakeIdle,
}

fn check<S: Storage>(capacity: usize) {
    let steps = prop_oneof![
        3 => Just(Step::Add),
        4 => Just(Step::Take),
        3 => (0..8usize).prop_map(Step::GiveBack),
        1 => Just(Step::TakeIdle),
    ];
    Runner::new(64, 60).check(no_setup(), steps.boxed(), &|(), steps| {
        let mut events = Events::<S>::new();
        let (mut idle, mut lent) = (Vec::new(), Vec::new());
        for (&step, new) in steps.iter().zip((0..).map(Event)) {
            match step {
                Step::Add => {
                    let has_room = idle.len() + lent.len() < capacity;
                    assert_eq!(events.add(new).is_ok(), has_room);
                    idle.extend(has_room.then_some(new));
                }
                Step::Take => assert_eq!(events.take(), idle.pop().inspect(|&it| lent.push(it))),
                Step::GiveBack(_) if lent.is_empty() => events.give_back(new),
                Step::GiveBack(at) => {
                    let event = lent.remove(at % lent.len());
                    events.give_back(event);
                    idle.push(event);
                }
                Step::TakeIdle => assert_eq!(events.take_idle(), idle.pop()),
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

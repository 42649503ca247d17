//! The states of devices and programs beside tables of what is legal.

use crate::seeds::for_seeds;
use fastrand::Rng;
use outboard_core::driver::{DriverError, Failure, Module};
use outboard_core::internal::prelude::*;
use outboard_core::internal::{DeviceStep, Programs};
use outboard_core::lifecycle::{DeviceState, ProgramId};
use outboard_core::storage::{Fixed, Growable, Storage};

#[test]
fn a_device_takes_exactly_the_legal_steps_and_keeps_the_first_cause_of_its_loss() {
    use DeviceState::{Closed, Closing, Lost, Opening, Ready};
    let [first, second] =
        ["first", "second"].map(|it| DriverError::new(Failure::DeviceLost, it, ""));
    let steps = [
        DeviceStep::Open,
        DeviceStep::Opened,
        DeviceStep::Lose(second),
        DeviceStep::Close,
        DeviceStep::Closed,
    ];
    let table = [
        (Closed, [Some(Opening), None, None, None, None]),
        (Opening, [None, Some(Ready), None, None, Some(Closed)]),
        (Ready, [None, None, Some(Lost(second)), Some(Closing), None]),
        (Lost(first), [None, None, None, Some(Closing), None]),
        (Closing, [None, None, None, None, Some(Closed)]),
    ];
    for (before, row) in table {
        for (step, after) in steps.into_iter().zip(row) {
            let mut state = before;
            assert_eq!((state.step(step), state), (after.is_some(), after.unwrap_or(before)));
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Known {
    Loading,
    Loaded(Module),
    Gone,
}

fn run<S: Storage>(mut random: Rng, steps: u64, capacity: usize) {
    let mut programs = Programs::<S>::new();
    let mut known = Vec::<(ProgramId, Known)>::new();
    let module = |state| if let Known::Loaded(module) = state { Some(module) } else { None };
    for step in 0..steps {
        let at = random.usize(..=known.len());
        match (random.u8(..5), known.get_mut(at)) {
            (1 | 2, Some((id, state))) => {
                assert_eq!(programs.loaded(*id, Module(step)), *state == Known::Loading);
                if *state == Known::Loading {
                    *state = Known::Loaded(Module(step));
                }
            }
            (3 | 4, Some((id, state))) => {
                assert_eq!(programs.remove(*id), module(std::mem::replace(state, Known::Gone)));
            }
            _ => {
                let live = known.iter().filter(|(_, state)| *state != Known::Gone).count();
                let begun = programs.begin();
                assert_eq!(begun.is_ok(), live < capacity);
                assert!(begun.is_err() || begun.unwrap().serial() == known.len() as u64 + 1);
                known.extend(begun.map(|id| (id, Known::Loading)));
            }
        }
        assert!(known.iter().all(|&(id, state)| programs.module(id) == module(state)));
    }
}

#[test]
fn programs_in_growable_storage() {
    for_seeds(50, 200, |random, steps| run::<Growable>(random, steps, usize::MAX));
}

#[test]
fn programs_in_fixed_storage() {
    for_seeds(50, 200, |random, steps| run::<Fixed<0, 3>>(random, steps, 3));
}

//! The states of devices and programs beside tables of what is legal.

use super::no_setup;
use crate::driver::{DriverError, Failure, Module};
use crate::lists::{Fixed, Growable, Storage};
use crate::states::{DeviceState, DeviceStep, ProgramId, Programs};
use crate::testing::Runner;
use proptest::prelude::*;
use std::vec::Vec;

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

/// The number picks one of the programs that were ever begun.
#[derive(Clone, Copy, Debug)]
enum Step {
    Begin,
    Loaded(usize),
    Remove(usize),
}

fn run<S: Storage>(steps: &[Step], capacity: usize) {
    let mut programs = Programs::<S>::new();
    let mut known = Vec::<(ProgramId, Known)>::new();
    let module = |state| if let Known::Loaded(module) = state { Some(module) } else { None };
    for (&step, new) in steps.iter().zip((0..).map(Module)) {
        let count = known.len();
        match step {
            Step::Loaded(at) if count != 0 => {
                let (id, state) = &mut known[at % count];
                assert_eq!(programs.loaded(*id, new), *state == Known::Loading);
                if *state == Known::Loading {
                    *state = Known::Loaded(new);
                }
            }
            Step::Remove(at) if count != 0 => {
                let (id, state) = &mut known[at % count];
                assert_eq!(programs.remove(*id), module(core::mem::replace(state, Known::Gone)));
            }
            _ => {
                let live = known.iter().filter(|(_, state)| *state != Known::Gone).count();
                let begun = programs.begin();
                assert_eq!(begun.is_ok(), live < capacity);
                assert!(begun.is_err() || begun.unwrap().serial() == count as u64 + 1);
                known.extend(begun.map(|id| (id, Known::Loading)));
            }
        }
        assert!(known.iter().all(|&(id, state)| programs.module(id) == module(state)));
    }
}

#[test]
fn a_program_is_visible_only_while_it_is_loaded_and_its_id_is_never_reused() {
    let (loaded, remove) =
        ((0..20usize).prop_map(Step::Loaded), (0..20usize).prop_map(Step::Remove));
    let steps = prop_oneof![Just(Step::Begin), loaded, remove].boxed();
    Runner::new(64, 60).check(no_setup(), steps, &|(), steps| {
        run::<Growable>(steps, usize::MAX);
        run::<Fixed<0, 3>>(steps, 3);
    });
}

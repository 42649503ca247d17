//! The core's structures as state machines: random steps on each, beside a naive model.
//!
//! These tests call only methods, so they hold however a structure keeps its records.

mod events;
mod heap;
mod pins;
mod queues;
mod ranges;
mod states;

use proptest::prelude::*;

/// For a machine that always starts from the same state.
fn no_setup() -> BoxedStrategy<()> {
    Just(()).boxed()
}

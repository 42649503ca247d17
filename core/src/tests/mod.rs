//! The core's structures as state machines: random steps on each, beside a naive model.
//!
//! These tests call only methods, so they hold however a structure keeps its records.

mod events;
mod heap;
mod heap_cases;
#[cfg(feature = "alloc")]
mod heap_guards;
mod heap_model;
mod heap_reuse;
#[cfg(feature = "alloc")]
mod heap_sharing;
mod heap_storage;
mod pins;
mod queues;
mod states;

use proptest::prelude::*;

/// For a machine that always starts from the same state.
fn no_setup() -> BoxedStrategy<()> {
    Just(()).boxed()
}

//! Property tests that a port can run on its own driver. They need the `testing` feature and `std`.
//!
//! [`check_driver`] runs the core on the driver with random allocations, frees, deferred frees,
//! events, pins and trims. It checks the invariants after each step, and shrinks a failure to a few
//! steps.
//!
//! ```no_run
//! use outboard_core::{driver::Driver, storage::Fixed, testing::check_driver};
//! # fn my_driver() -> Box<dyn Driver> { unimplemented!() }
//!
//! check_driver::<Fixed<64, 16>>(&*my_driver());
//! ```
//!
//! To build a test of your own, use its parts: the [`strategies`], the [`Shadow`] that checks a
//! heap's invariants, the [`Machine`] that applies a [`Step`], and the [`Runner`] that shrinks.
//! Unlike the rest of the crate, they report by panicking.

mod machine;
mod runner;
mod shadow;
mod shell;
mod steps;
pub mod strategies;

pub use machine::{Machine, check_driver, run_driver};
pub use runner::{Counterexample, Runner};
pub use shadow::Shadow;
pub use steps::{Step, steps};

/// The release of proptest that the strategies are made with.
pub use proptest;

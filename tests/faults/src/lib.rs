//! Fault injection for any driver, and a strict simulated device to test the core on.
//!
//! [`Faulty`] wraps a driver: it counts calls by name, knows what is still live, and fails the calls
//! that it is told to. Each of the [`SCENARIOS`] can be run with its 1st, 2nd, ... nth driver call
//! failing, on any driver that is closed:
//!
//! ```
//! # let driver = outboard_faults::Simulated::new(outboard_faults::Simulated::EVERYTHING);
//! for scenario in &outboard_faults::SCENARIOS[..1] {
//!     let runs = scenario.fail_each_call(&driver, None);
//!     println!("{}: {runs} faults", scenario.name);
//! }
//! ```

mod backend;
mod cache;
mod injector;
mod rig;
mod scenarios;
mod simulated;
mod sweep;

pub use backend::Mock;
pub use injector::{Faulty, INJECTED};
pub use rig::{HostBuffer, Rig};
pub use scenarios::SCENARIOS;
pub use simulated::Simulated;
pub use sweep::{Program, Scenario};

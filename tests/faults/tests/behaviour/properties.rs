//! The core's published state machine, on the strict simulated device.

use outboard_core::driver::Capabilities;
use outboard_core::storage::Growable;
use outboard_core::testing::check_driver;
use outboard_faults::Simulated;

#[test]
fn random_programs_keep_the_cores_invariants() {
    for capabilities in [Simulated::EVERYTHING, Capabilities::empty()] {
        check_driver::<Growable>(&Simulated::new(capabilities));
    }
}

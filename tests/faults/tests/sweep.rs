//! Every scenario on the simulated device, with each of its driver calls failing in turn.

use outboard_core::driver::Capabilities;
use outboard_faults::{Program, SCENARIOS, Simulated};

const PROGRAM: Program<'_> = Program { image: b"any", kernel: c"add" };
const EVERYTHING: Capabilities =
    Simulated::EVERYTHING.union(Capabilities::FOREIGN_WORK).union(Capabilities::FENCE);

#[test]
fn each_call_fails_in_turn_on_a_device_with_every_capability() {
    let device = Simulated::new(EVERYTHING);
    for scenario in &SCENARIOS {
        let faults = scenario.fail_each_call(&device, Some(PROGRAM));
        println!("{}: {faults} faults", scenario.name);
        assert!(faults >= 3 * 5);
    }
}

#[test]
fn each_call_fails_in_turn_on_a_device_with_none() {
    let device = Simulated::new(Capabilities::empty());
    let ran = SCENARIOS.iter().filter(|scenario| scenario.fail_each_call(&device, None) != 0);
    assert_eq!(ran.count(), 8);
}

#[test]
fn many_calls_fail_at_random() {
    let device = Simulated::new(EVERYTHING);
    for scenario in &SCENARIOS {
        let faults = (0..8).map(|seed| scenario.fail_randomly(&device, seed, 2 << (seed / 2), 20));
        assert!(faults.sum::<u64>() > 0, "{}", scenario.name);
    }
}

#[test]
fn each_call_fails_in_turn_on_a_device_with_dma_limits_and_a_cache_that_it_does_not_snoop() {
    let device = Simulated::new(Simulated::EVERYTHING).with_cache(64).with_limits(16 << 10, 4);
    let wanted = ["pools", "deferred frees", "events", "regions"];
    for scenario in SCENARIOS.iter().filter(|it| wanted.contains(&it.name)) {
        assert!(scenario.fail_each_call(&device, Some(PROGRAM)) >= 3 * 5, "{}", scenario.name);
    }
}

//! The core's heap and executor over this driver, with each of their driver calls failing in turn.

use outboard_core::driver::Capabilities;
use outboard_core::executor::Shell;
use outboard_core::heap::Pool;
use outboard_faults::{Program, Rig, SCENARIOS, Scenario};

use crate::control;
use crate::gpu::{DISCRETE, INTEGRATED, device};
use crate::support::images;

checks!(
    each_call_may_fail_on_the_discrete_gpu,
    each_call_may_fail_on_the_integrated_gpu,
    calls_may_fail_at_random,
    pools_are_tuned_to_the_gpu_once_it_is_open,
);

/// All but those that need a fence behind other libraries' work, which Level Zero lacks.
fn scenarios() -> impl Iterator<Item = &'static Scenario> {
    SCENARIOS.iter().filter(|scenario| !scenario.needs.contains(Capabilities::FENCE))
}

fn each_call_may_fail(index: usize, program: Option<Program<'_>>) {
    let driver = device(index);
    for scenario in scenarios() {
        assert!(scenario.fail_each_call(&*driver, program) > 0, "{} was skipped", scenario.name);
        assert_eq!(control::live_objects(), 0, "after {}", scenario.name);
        control::calls("");
    }
}

fn each_call_may_fail_on_the_discrete_gpu() {
    let image = images::spirv("features").unwrap();
    each_call_may_fail(DISCRETE, Some(Program { image: &image, kernel: c"nothing" }));
}

fn each_call_may_fail_on_the_integrated_gpu() {
    each_call_may_fail(INTEGRATED, None);
}

fn calls_may_fail_at_random() {
    let driver = device(DISCRETE);
    for scenario in scenarios() {
        let faults = (0..4).map(|seed| scenario.fail_randomly(&*driver, seed, 4 << seed, 10));
        assert!(faults.sum::<u64>() > 0, "{} was skipped", scenario.name);
    }
}

fn pools_are_tuned_to_the_gpu_once_it_is_open() {
    // Shared memory migrates, page by page, on a discrete GPU only.
    for (index, wanted) in [(DISCRETE, (2 << 20, 256 << 10)), (INTEGRATED, (4096, 1))] {
        let driver = device(index);
        let rig: Rig = Rig::new(&*driver);
        rig.executor().open().unwrap();
        let [device, shared] =
            [Pool::Device, Pool::Shared].map(|it| rig.ledger().heap.settings(it));
        assert_eq!((device.page_size, shared.isolation), wanted);
        rig.shut_down().unwrap();
    }
}

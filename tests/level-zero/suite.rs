//! The shared driver suite, on the test driver or on Intel hardware.

mod support;

use outboard_core::driver::{Direction, Driver, Queue};
use outboard_driver_suite::Suite;
use support::{control, images};

fn hang(driver: &dyn Driver, queue: Queue) {
    control::hang_next_command();
    // SAFETY: the queue is live, and the command hangs before it touches anything.
    unsafe { driver.copy(queue, Direction::OnDevice, 8, 16, 1) }.unwrap();
}

fn main() -> std::process::ExitCode {
    let suite = Suite::new(outboard_level_zero::discover)
        .packed_arguments()
        .image("spirv", |_| images::spirv("suite"))
        .image("openmp", |_| {
            Ok(images::container("1.0", &[("1\0\0", &[&images::spirv("suite")?])]))
        });
    if control::present().is_err() {
        return suite.run();
    }
    suite.image("native", |_| Ok(images::native(&images::spirv("suite")?, true))).fault(hang).run()
}

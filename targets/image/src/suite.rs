//! The driver suite, run on the target.

use crate::driver::EngineDriver;
use crate::{board, engine};
use outboard_driver_suite::{Target, Verdict};

/// Panics unless the driver passes.
pub fn run() {
    let milliseconds = || engine::with(|engine| engine.ticks);
    let mut target = Target::new(&EngineDriver, &milliseconds);
    target.relax = &board::sleep;
    let summary = target.run(&mut [0; 64 << 10], &mut |name, verdict| {
        if matches!(verdict, Verdict::Failed(_)) {
            defmt::error!("{=str}: {}", name, defmt::Display2Format(verdict));
        }
    });
    let (passed, skipped, failed) = (summary.passed, summary.skipped, summary.failed);
    defmt::info!("the driver suite: {} passed, {} skipped, {} failed", passed, skipped, failed);
    assert!(failed == 0 && passed >= 20);
}

//! What the suite is told of a driver, and of the machine that it runs on.

use outboard_core::driver::{Driver, Queue};

use crate::verdict::{Outcome, ensure};

/// Gives an open device's queue some work that will fail there.
pub type QueueFault = fn(&dyn Driver, Queue);

/// A driver to check. Set what else it has in the public fields.
#[derive(Clone, Copy)]
#[non_exhaustive]
pub struct Target<'a> {
    pub(crate) driver: &'a dyn Driver,
    pub(crate) milliseconds: &'a (dyn Fn() -> u32 + Sync),
    /// Another closed device of the same driver.
    pub peer: Option<&'a dyn Driver>,
    /// An [image](crate#images), for the checks of modules and launches.
    pub image: Option<&'a [u8]>,
    /// The driver takes packed kernel arguments.
    pub packed_arguments: bool,
    /// For the check of how failed work is reported. That runs last, since it may lose the device.
    pub fault: Option<QueueFault>,
    /// Called between two looks at the clock or the device. It may let other tasks run.
    pub relax: &'a (dyn Fn() + Sync),
    /// How long the driver may take over something that must happen. Only a failing check waits so
    /// long.
    pub patience_ms: u32,
}

impl<'a> Target<'a> {
    /// A closed device, and a clock that counts milliseconds and may wrap around.
    pub fn new(driver: &'a dyn Driver, milliseconds: &'a (dyn Fn() -> u32 + Sync)) -> Self {
        Self {
            driver,
            milliseconds,
            peer: None,
            image: None,
            packed_arguments: false,
            fault: None,
            relax: &core::hint::spin_loop,
            patience_ms: 20_000,
        }
    }

    /// A stopwatch that starts now.
    pub(crate) fn stopwatch(&self) -> impl Fn() -> u32 {
        let start = (self.milliseconds)();
        move || (self.milliseconds)().wrapping_sub(start)
    }

    pub(crate) fn sleep(&self, milliseconds: u32) {
        let passed = self.stopwatch();
        while passed() <= milliseconds {
            (self.relax)();
        }
    }

    /// Gives work that must not run the time to run all the same.
    pub(crate) fn linger(&self) {
        self.sleep(30);
    }

    #[track_caller]
    pub(crate) fn poll(&self, done: &mut dyn FnMut() -> Outcome<bool>) -> Outcome {
        let passed = self.stopwatch();
        while !done()? {
            ensure(passed() < self.patience_ms, "what had to happen never did")?;
            (self.relax)();
        }
        Ok(())
    }
}

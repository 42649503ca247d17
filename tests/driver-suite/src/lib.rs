//! The one test suite that every driver passes, written against [`Driver`] and its contract.
//!
//! A driver's `tests/suite.rs`, with `harness = false`, is:
//!
//! ```no_run
//! use outboard_driver_suite::Suite;
//! # fn discover() -> Result<Vec<outboard_backend::Discovered>, String> { Ok(vec![]) }
//! # fn build() -> Vec<u8> { vec![] }
//!
//! fn main() -> std::process::ExitCode {
//!     Suite::new(discover).image("ptx", |_device| Ok(build())).packed_arguments().run()
//! }
//! ```
//!
//! Every check runs on every device, one at a time, between an `open` and a `close` of its own. A
//! check that needs something absent, a device included, is reported as ignored, with the reason.
//!
//! # Images
//!
//! Each image holds these, with unmangled names. `first` is the thread's index in the whole grid
//! along x, and `stride` the grid's threads along x; a device that runs a kernel as one call has 0
//! and 1.
//!
//! ```c
//! uint32_t suite_counters[4] = {1, 2, 3, 4};
//!
//! void suite_scale(uint32_t *out, uint32_t factor, const uint32_t *in, uint64_t count) {
//!     for (uint64_t i = first; i < count; i += stride) out[i] = in[i] * factor + (uint32_t)i;
//! }
//!
//! // Launched with one thread.
//! void suite_bump(void) {
//!     for (int i = 0; i < 4; i++) suite_counters[i] += 1;
//! }
//!
//! // Any or every thread stores the blocks of the grid (x, y, z), then the threads of a block.
//! void suite_shape(uint32_t out[6]);
//! ```

mod checks;
mod gate;
mod rig;

use std::process::ExitCode;
use std::sync::Arc;

use libtest_mimic::{Arguments, Completion, Trial};
use outboard_backend::Discovered;
use outboard_core::driver::{Driver, Queue};

use checks::Check;
use rig::{Rig, Skip};

/// Builds an image for a device, or says why it cannot.
pub type BuildImage = fn(&Discovered) -> Result<Vec<u8>, String>;

/// Gives an open device's queue some work that will fail there.
pub type QueueFault = fn(&dyn Driver, Queue);

/// The suite, and what it must be told of one driver.
#[must_use]
pub struct Suite {
    devices: Result<Vec<Discovered>, String>,
    images: Vec<(&'static str, BuildImage)>,
    packed_arguments: bool,
    fault: Option<QueueFault>,
}

impl Suite {
    /// A suite for the devices that `discover` finds. Its error says why there are none.
    pub fn new(discover: impl FnOnce() -> Result<Vec<Discovered>, String>) -> Self {
        let devices = discover().and_then(|found| {
            if found.is_empty() { Err("the driver found no device".to_owned()) } else { Ok(found) }
        });
        Self { devices, images: Vec::new(), packed_arguments: false, fault: None }
    }

    /// Runs the module and launch checks on an [image](self#images), once for each format given.
    pub fn image(mut self, format: &'static str, build: BuildImage) -> Self {
        self.images.push((format, build));
        self
    }

    /// Says that the driver takes packed kernel arguments.
    pub fn packed_arguments(mut self) -> Self {
        self.packed_arguments = true;
        self
    }

    /// Checks how a failure of queued work is reported. This runs last: it may lose the device.
    pub fn fault(mut self, fault: QueueFault) -> Self {
        self.fault = Some(fault);
        self
    }

    /// Runs the checks that the command line selects.
    pub fn run(self) -> ExitCode {
        let mut arguments = Arguments::from_args();
        arguments.test_threads = Some(1);
        let suite = Arc::new(self);
        let devices = 0..suite.devices.as_ref().map_or(1, Vec::len);
        let mut images: Vec<_> = suite.images.iter().map(|&(name, it)| (name, Some(it))).collect();
        if images.is_empty() {
            images.push(("image", None));
        }

        let mut trials = Vec::new();
        for device in devices.clone() {
            trials.extend(checks::plain().map(|check| suite.trial(device, check, None)));
            for &image in &images {
                trials.extend(checks::on_image().map(|it| suite.trial(device, it, Some(image))));
            }
        }
        trials.push(suite.trial(0, checks::LAST, None));
        libtest_mimic::run(&arguments, trials).exit_code()
    }

    fn trial(
        self: &Arc<Self>,
        device: usize,
        (name, check): Check,
        image: Option<(&str, Option<BuildImage>)>,
    ) -> Trial {
        let name = match image {
            Some((format, _)) => format!("device{device}::{format}::{name}"),
            None => format!("device{device}::{name}"),
        };
        let (suite, build) = (Arc::clone(self), image.and_then(|(_, build)| build));
        Trial::ignorable_test(name, move || {
            let outcome = match &suite.devices {
                Ok(devices) => check(&Rig::open(&suite, devices, device, build)),
                Err(reason) => Err(Skip(reason.clone())),
            };
            Ok(outcome
                .map_or_else(|skip| Completion::ignored_with(skip.0), |()| Completion::Completed))
        })
    }
}

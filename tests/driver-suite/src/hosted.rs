//! The suite as a test program, for all the devices of a hosted driver.

use std::prelude::rust_2024::*;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};
use std::{format, thread, vec};

use libtest_mimic::{Arguments, Completion, Failed, Trial};
use outboard_backend::Discovered;

use crate::checks::{self, Check};
use crate::target::{QueueFault, Target};
use crate::verdict::Verdict;

/// Enough for every check to have its full size. Pages that are not touched cost nothing.
const MEMORY: usize = 64 << 20;

/// Builds an image for a device, or says why it cannot.
pub type BuildImage = fn(&Discovered) -> Result<Vec<u8>, String>;

/// The suite, and what it must be told of one driver. A check that is skipped, as all are when there
/// is no device, is reported as ignored.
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

    /// Runs the module and launch checks on an [image](crate#images), once for each format given.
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
        let mut images: Vec<_> = suite.images.iter().map(|&(name, it)| (name, Some(it))).collect();
        if images.is_empty() {
            images.push(("image", None));
        }

        let each = |groups: &'static [&'static [Check]]| groups.iter().copied().flatten().copied();
        let mut trials = vec![suite.trial("identity_is_given_and_unique".to_owned(), identity)];
        for device in 0..suite.devices.as_ref().map_or(1, Vec::len) {
            trials.extend(each(checks::PLAIN).map(|check| suite.check(device, check, None)));
            for &image in &images {
                trials
                    .extend(each(checks::ON_IMAGE).map(|it| suite.check(device, it, Some(image))));
            }
        }
        trials.extend(each(checks::LAST).map(|check| suite.check(0, check, None)));
        libtest_mimic::run(&arguments, trials).exit_code()
    }

    fn trial(
        self: &Arc<Self>,
        name: String,
        run: impl FnOnce(&[Discovered]) -> Result<Completion, Failed> + Send + 'static,
    ) -> Trial {
        let suite = Arc::clone(self);
        Trial::ignorable_test(name, move || match &suite.devices {
            Ok(devices) => run(devices),
            Err(reason) => Ok(Completion::ignored_with(reason)),
        })
    }

    fn check(
        self: &Arc<Self>,
        index: usize,
        check: Check,
        image: Option<(&str, Option<BuildImage>)>,
    ) -> Trial {
        let format = image.map_or(String::new(), |(format, _)| format!("{format}::"));
        let (packed_arguments, fault) = (self.packed_arguments, self.fault);
        let build = image.and_then(|(_, build)| build);
        self.trial(format!("device{index}::{format}{}", check.0), move |devices| {
            let image = match build.map(|build| build(&devices[index])).transpose() {
                Ok(image) => image,
                Err(reason) => return Ok(Completion::ignored_with(reason)),
            };
            let (start, peer) = (Instant::now(), (index + 1) % devices.len());
            let milliseconds = || start.elapsed().as_millis() as u32;
            let target = Target {
                peer: (peer != index).then(|| &*devices[peer].driver as _),
                image: image.as_deref(),
                packed_arguments,
                fault,
                relax: &|| thread::sleep(Duration::from_micros(100)),
                ..Target::new(&*devices[index].driver, &milliseconds)
            };
            match target.check(check, &mut vec![0; MEMORY]) {
                Ok(()) => Ok(Completion::Completed),
                Err(Verdict::Skipped(reason)) => Ok(Completion::ignored_with(reason)),
                Err(failed) => Err(failed.into()),
            }
        })
    }
}

/// The devices are closed, so this also asks them for their facts while they are.
fn identity(devices: &[Discovered]) -> Result<Completion, Failed> {
    for device in devices {
        assert!(!device.name.is_empty() && !device.architecture.is_empty());
        assert!(!device.uid.is_empty() && device.driver.info().memory > 0);
        assert_eq!(devices.iter().filter(|other| other.uid == device.uid).count(), 1);
    }
    Ok(Completion::Completed)
}

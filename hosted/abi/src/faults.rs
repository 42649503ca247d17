//! Fails one driver call of a real program, for `tests/faults/sweep_programs.py`.
//!
//! `FAULT="N KIND"` lets N calls of each device through and fails the next, as `memory`, `lost` or
//! `other`. Without it, the calls of the busiest device are counted and printed at exit.

use outboard_backend::{Backend, Discovered, Facts, Format, Options};
use outboard_core::driver::{Driver, Failure};
use outboard_engine::{backends, say};
use outboard_faults::Faulty;
use outboard_process::exit;
use parking_lot::Mutex;

static WRAPPERS: Mutex<Vec<&Faulty<'_>>> = Mutex::new(Vec::new());

outboard_process::on_load!(ON_LOAD, install());

fn install() {
    backends::change(|all| all.iter_mut().for_each(|it| *it = Box::leak(Box::new(Wrapped(*it)))));
    exit::at_end(exit::Stage::Drivers, || {
        let calls = |wrapper: &&Faulty<'_>| wrapper.take_counts().values().sum::<u64>();
        if let Some(most) = WRAPPERS.lock().iter().map(calls).max() {
            say(format_args!("{most} driver calls"));
        }
    });
}

struct Wrapped(&'static dyn Backend);

impl Backend for Wrapped {
    fn facts(&self) -> &'static Facts {
        self.0.facts()
    }

    fn discover(&self, options: &Options) -> Result<Vec<Discovered>, String> {
        let found = self.0.discover(options)?.into_iter();
        Ok(found.map(|one| Discovered { driver: wrap(one.driver), ..one }).collect())
    }

    fn fit(&self, format: Format, image_architecture: &str, architecture: &str) -> Option<u32> {
        self.0.fit(format, image_architecture, architecture)
    }
}

fn wrap(driver: Box<dyn Driver>) -> Box<dyn Driver> {
    let wrapper = Box::new(Faulty::new(Box::leak(driver)));
    if let Ok(fault) = std::env::var("FAULT") {
        let (calls, kind) = fault.split_once(' ').expect("FAULT is N KIND");
        let failure = match kind {
            "memory" => Failure::OutOfMemory,
            "lost" => Failure::DeviceLost,
            _ => Failure::Other,
        };
        wrapper.fail_after(calls.parse().expect("FAULT is N KIND"), failure);
    }
    // SAFETY: the devices of a process are never dropped, and a box does not move what it holds.
    WRAPPERS.lock().push(unsafe { &*core::ptr::from_ref(&*wrapper) });
    wrapper
}

//! Turns the tools on, passes on to them what the engine tells, and has them report at the end.

use crate::calls::{self, Scope};
use crate::profile::sampling;
use crate::site::Site;
use crate::tool::{Ending, Needs, TOOLS, Tool, needs, tools};
use crate::{check, delivery, names, nvtx, profile, record};
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use core::time::Duration;
use outboard_core::driver::{DriverError, Kernel};
use outboard_core::internal::Step;
use outboard_core::observe::{Happening, Observer};
use outboard_engine::observers::{is_unobserved, unobserved};
use outboard_engine::{Device, Monitor};
use outboard_process::{exit, faults, last_report, state, threads};
use parking_lot::ReentrantMutex;

/// Cleared once it is known that no tool is on.
static MAY_BE_ON: AtomicBool = AtomicBool::new(true);

/// Starts the tools that the settings turn on, and has them told of each device that is found.
#[cold]
pub fn install() {
    <dyn Monitor>::install(&Tools);
    let tools = TOOLS.get_or_init(|| {
        let mut tools: Vec<&'static dyn Tool> = Vec::new();
        tools.extend(nvtx::start());
        tools.extend(profile::start());
        tools.extend(record::start());
        tools.extend(check::start());
        exit::at_end(exit::Stage::Tools, at_exit);
        tools
    });
    MAY_BE_ON.store(!tools.is_empty(), Relaxed);
    if profile::is_wanted() {
        last_report::start(|| finish(Ending::Fatal));
    }
}

/// Whether the settings turn on a tool that observes devices. Unlike [`is_on`], this starts none.
pub fn are_wanted() -> bool {
    profile::is_wanted() || check::is_wanted() || outboard_engine::settings().record_to.is_some()
}

/// Whether any tool is on.
#[inline]
pub fn is_on() -> bool {
    #[cold]
    fn any() -> bool {
        if TOOLS.get().is_none() {
            outboard_process::calls::with_deep_stack(install);
        }
        !tools().is_empty()
    }
    MAY_BE_ON.load(Relaxed) && any()
}

/// Tells the tools, if any is on, that this thread serves a call until the scope is dropped.
#[inline]
pub fn call(name: &'static str, site: impl FnOnce() -> Site) -> Scope {
    if is_on() { calls::begin(name, site, false) } else { Scope::NONE }
}

/// The same for the rest of a call that has returned already, which is not counted again.
#[inline]
pub fn resume(name: &'static str, site: impl FnOnce() -> Site) -> Scope {
    if is_on() { calls::begin(name, site, true) } else { Scope::NONE }
}

/// Whether the tools that are on take a whole construct of libgomp's as one call.
#[inline]
pub fn wants_constructs() -> bool {
    is_on() && needs() < Some(Needs::PluginCalls)
}

/// Begins such a call, which returns to this address. That saves a walk of the stack for each of the
/// calls that libgomp makes inside it.
pub fn construct(name: &'static str, return_address: u64) -> Scope {
    // The byte before a return address is in the call instruction.
    let site = || Site::of_code(return_address as usize - 1).unwrap_or_else(Site::caller);
    call(name, site).around_other_code()
}

/// Says that the program was given the device address for a mapped host address.
#[inline]
pub fn hand_out(device: &Device, host: u64) {
    if let Some(observer) = device.observer() {
        observer.observe(&Happening::Step(Step::Aliased { host, handed_out: true }));
    }
}

struct Tools;

impl Monitor for Tools {
    fn device_added(&self, device: &'static Device) {
        if needs() > Some(Needs::Calls) && !state::is_forked() {
            check::prepare(device);
            device.observe_with(Box::leak(Box::new(DeviceObserver(device))));
        }
    }

    fn kernel_found(&self, device: &'static Device, kernel: &Kernel) {
        check::watch_for_faults(device, kernel);
    }

    fn device_lost(&self, device: &'static Device, error: &DriverError) {
        check::report_loss(device, error);
    }

    fn wants_each_item(&self) -> bool {
        !sampling::is_alone()
    }

    fn aborting(&self) {
        finish(Ending::Fatal);
    }
}

/// Passes one device's happenings on to the tools, which do not follow a forked child.
struct DeviceObserver(&'static Device);

impl Observer for DeviceObserver {
    fn observe(&self, happening: &Happening<'_>) {
        if self.0.has_one_observer() && sampling::absorbs_early(self.0, happening)
            || state::is_forked()
        {
            return;
        }
        if let Happening::Opened = happening {
            delivery::announce();
        }
        unobserved(|| {
            names::observe(self.0, happening);
            tools().iter().for_each(|tool| tool.observe(self.0, happening));
        });
    }
}

/// Has the tools report, unless they have. A child forked from a user of devices reports nothing.
fn finish(ending: Ending) {
    static FINISHED: ReentrantMutex<Cell<bool>> = ReentrantMutex::new(Cell::new(false));
    if state::is_forked() {
        return;
    }
    // A second thread waits, or it would end the process under the first one's report.
    let finished = FINISHED.try_lock_for(last_report::PATIENCE);
    let Some(_finished) = finished.filter(|finished| !finished.replace(true)) else { return };
    faults::await_report();
    check::await_report();
    for tool in tools() {
        // One tool's panic must not cost the others their reports.
        let report = std::panic::AssertUnwindSafe(|| tool.finish(ending));
        let _ = unobserved(|| std::panic::catch_unwind(report));
    }
    delivery::conclude();
}

fn at_exit() {
    if !outboard_process::calls::is_inside() {
        // After `main`, the exit runs on whichever thread ends last. Its thread-local values are gone
        // by then, and the standard library needs them, so a new thread writes the reports.
        let report = || finish(Ending::Exit);
        if !threads::main_has_ended() || threads::run_during_exit("exit", report).is_err() {
            report();
        }
    } else {
        // A signal handler or a kernel has called `exit` in the middle of a call. If the report then
        // needs a lock that this thread holds, it will never come.
        let may_hold_locks = is_unobserved() || Device::all().any(Device::is_locked);
        let patience =
            if may_hold_locks { Duration::from_millis(500) } else { last_report::PATIENCE };
        if !last_report::write_for_stuck_thread(patience) && !may_hold_locks {
            finish(Ending::Fatal);
        }
    }
    last_report::die_if_interrupted();
    delivery::fail_if_unheard();
}

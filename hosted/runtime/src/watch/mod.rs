//! What the tools share. All of it hangs on the core's one hook, and costs a branch when no tool is on.
//!
//! # For a front end
//!
//! Tools are attached to every device and hear of all that its executor does. A front end adds who
//! asked, by holding a [`Scope`] for the length of each entry point:
//!
//! ```text
//! let _call = watch::call("acc_malloc", Site::caller);                    // by the return address
//! let _call = watch::call("olMemcpy", || Site::of([file, line], || ..));  // by text that it was given
//! let _call = watch::call("Queue::copy", || Site::of_rust(location));     // by `#[track_caller]`
//! ```
//!
//! The closure runs only while a tool is on. Inside another scope, the outer one stands. Copies that
//! the program did not ask for go inside [`housekeeping`]. Before it aborts, it calls [`finish`].
//!
//! # For a tool
//!
//! Implement [`Tool`] in a folder here, turn it on by a setting, and list it in [`tools`].
//!
//! | For | Use |
//! |---|---|
//! | Who asked | [`current`] and [`site()`]. A [`Site`] is one word, and finds its line when printed. |
//! | Names | [`names::kernel`] for a launch, [`names::variable`] for a label |
//! | Memory before and after a kernel | On `Submitting` or `Submitted`, `Executor::settle` the queue, then copy. |
//! | The device | Its executor. Nobody is told of what a tool does inside its own methods. |
//! | Results | [`delivery::deliver`] to the command, and [`output::AtomicFile`] at [`output::own_path`] |
//! | The terminal | [`terminal::Paint`] and [`terminal::Progress`] |
//!
//! Sites and names ask the loader, so get them before taking a lock: a thread in a library's
//! constructor holds the loader's lock, and may want the tool's. The command runs a program with a
//! tool on, and collects what was delivered, in its module `watched`.

mod calls;
mod check;
mod debug_info;
mod delivery;
mod names;
mod observers;
mod output;
mod profile;
pub(crate) mod record;
mod signals;
mod site;
mod terminal;

pub(crate) use check::Launches;
pub(crate) use exported::*;
pub(crate) use observers::Observers;

/// What front ends and the command use.
pub(crate) mod exported {
    pub use super::calls::{
        Call, Scope, call, current, housekeeping, is_housekeeping, resume, site,
    };
    pub use super::check::{
        has_explained_failure, refuses_host_free, report_bad_shape, report_two_readings,
    };
    pub use super::delivery::{LOST, OUR_FAILURE, RESULT, UNFINISHED, process_of};
    pub use super::names::{Variable, clang_fields, demangle, part_label, read_label, region};
    pub use super::observers::unobserved;
    pub use super::output::{AtomicFile, destination, own_path, rank};
    pub use super::profile::{START_UP, TRACE_HEAD, TRACE_TAIL, render as render_profile};
    pub use super::site::{Site, Source};
    pub use super::terminal::{Paint, Progress, Tint, counted, duration, size};
    pub use super::{Ending, finish, hand_out, is_on};
    pub use crate::report::printable;
}

use crate::device::Device;
use core::cell::Cell;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::observe::{Happening, Observer};
use parking_lot::{Mutex, ReentrantMutex};
use std::sync::OnceLock;

/// Why the process is ending.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It is exiting, and its destructors have run. The drivers still work.
    Exit,
    /// It is about to abort. A device may be lost, and other threads are still at work.
    Fatal,
}

/// Watches every device. It is called on the thread that does the work, with no lock held.
pub(crate) trait Tool: Sync {
    /// Told of each happening in turn.
    fn observe(&self, device: &'static Device, happening: &Happening<'_>);

    /// This thread has entered a front end.
    fn call_began(&self, _call: &Call) {}

    /// This thread is about to return to the program. Its work may still be queued.
    fn call_ended(&self, _call: &Call) {}

    /// Called once, to report. Happenings may still follow.
    fn finish(&self, _ending: Ending) {}
}

/// Cleared once it is known that no tool is on.
static MAY_BE_ON: AtomicBool = AtomicBool::new(true);
static DEVICES: Mutex<Vec<&'static Device>> = Mutex::new(Vec::new());
static TOOLS: OnceLock<Vec<&'static dyn Tool>> = OnceLock::new();

/// The tools that the settings turn on, in the order in which they are told.
fn tools() -> &'static [&'static dyn Tool] {
    TOOLS.get_or_init(|| {
        let mut tools: Vec<&'static dyn Tool> = Vec::new();
        tools.extend(profile::start());
        tools.extend(record::start());
        tools.extend(check::start());
        MAY_BE_ON.store(!tools.is_empty(), Relaxed);
        core::hint::black_box(&AT_EXIT);
        tools
    })
}

/// Whether any tool is on.
#[inline]
pub fn is_on() -> bool {
    #[cold]
    fn any() -> bool {
        !tools().is_empty()
    }
    MAY_BE_ON.load(Relaxed) && any()
}

/// The devices that the tools watch, open or not.
pub(crate) fn devices() -> Vec<&'static Device> {
    DEVICES.lock().clone()
}

/// Passes one device's happenings on to the tools.
struct Watcher(&'static Device);

impl Observer for Watcher {
    fn observe(&self, happening: &Happening<'_>) {
        if let Happening::Opened = happening {
            delivery::announce();
        }
        names::observe(self.0, happening);
        unobserved(|| tools().iter().for_each(|tool| tool.observe(self.0, happening)));
    }
}

/// Lets the tools watch a new device.
pub(crate) fn attach(device: &'static Device) {
    if is_on() {
        DEVICES.lock().push(device);
        check::prepare(device);
        device.watch(Box::leak(Box::new(Watcher(device))));
    }
}

/// Says that the program was given the device address for a mapped host address.
#[inline]
pub fn hand_out(device: &Device, host: u64) {
    if let Some(observer) = device.observer() {
        observer.observe(&Happening::Aliased { host, handed_out: true });
    }
}

/// Has the tools report, unless they have. A child forked from a user of devices reports nothing.
pub fn finish(ending: Ending) {
    static FINISHED: ReentrantMutex<Cell<bool>> = ReentrantMutex::new(Cell::new(false));
    if crate::fork::check().is_err() {
        return;
    }
    // A second thread waits, or it would end the process under the first one's report.
    let turn = FINISHED.try_lock_for(signals::PATIENCE);
    let Some(_turn) = turn.filter(|finished| !finished.replace(true)) else { return };
    check::await_report();
    for tool in TOOLS.get().into_iter().flatten() {
        // One tool's panic must not cross into the loader, or cost the others their reports.
        let report = std::panic::AssertUnwindSafe(|| tool.finish(ending));
        let _ = unobserved(|| std::panic::catch_unwind(report));
    }
    if TOOLS.get().is_some() {
        delivery::conclude();
    }
}

// A low number runs last: this comes after the front ends' finalisers and before CUDA's.
#[used]
#[unsafe(link_section = ".fini_array.00150")]
static AT_EXIT: extern "C" fn() = {
    extern "C" fn at_exit() {
        finish(Ending::Exit);
        signals::die_if_interrupted();
        #[cfg(target_env = "gnu")]
        delivery::fail_if_unheard();
    }
    at_exit
};

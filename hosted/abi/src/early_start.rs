//! Starts the GPU on a thread of its own, while the program reads its input and sets itself up.
//!
//! A driver takes a fifth of a second to start. But once it has, a forked child cannot use it, and it
//! has read the environment. So by default this is done only for a program that [cannot
//! tell](outboard_process::program). With several GPUs none is opened, since a rank wants only its own.

use crate::boundary::guard;
use crate::loader_lock;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_backend::Backend;
use outboard_engine::settings::{EarlyStart, Offload};
use outboard_engine::{Device, discovery, settings};
use outboard_process::state::PerProcess;
use outboard_process::threads::{self, Stack};
use outboard_process::{exit, program, state};
use parking_lot::Mutex;
use std::thread::JoinHandle;

static THREAD: PerProcess<Mutex<Option<JoinHandle<()>>>> = PerProcess::new();

/// Whether the settings and the program allow it.
pub(crate) fn is_wanted() -> bool {
    let is_allowed = match outboard_engine::settings::early_start() {
        EarlyStart::Off => false,
        EarlyStart::IfSafe => program::limits().allows_early_start,
        EarlyStart::On => true,
    };
    // The tools show the start where the program causes it.
    is_allowed && settings().offload != Offload::Disabled && !outboard_tools::are_wanted()
}

/// Loads the back end's driver in the background. If it has one device, opens that and gives it to `then`.
/// A failure is dropped here, since the program's first use meets it again.
pub(crate) fn begin(backend: &'static dyn Backend, then: fn(&'static Device)) {
    // An executable can have images from both clang and GCC.
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    let facts = backend.facts();
    if facts.runs_on_host || !facts.works_inside_loader || HAS_BEGUN.swap(true, Relaxed) {
        return;
    }
    // An exit must tell the thread to stop, and wait for it, before any of the libraries shuts down.
    static AT_EXIT: exit::Point =
        exit::Point::new(|| _ = THREAD.get().lock().take().map(threads::join));
    AT_EXIT.renew();
    exit::watch();
    // Both must know what there was before the driver.
    program::limits();
    outboard_tools::install();
    let start = move || {
        let found = state::in_background(|| discovery::devices(backend));
        let Some(Ok(&[device])) = found else { return };
        let open = || loader_lock::hold_during(|| device.executor().open());
        if let Some(Ok(())) = state::in_background(open) {
            state::in_background(|| then(device));
        }
    };
    *THREAD.get().lock() =
        threads::spawn("start", Stack::Program, move || guard("the early start", start)).ok();
}

//! Starts the GPU on a thread of its own, while the program reads its input and sets itself up.
//!
//! A driver takes a fifth of a second to start. But once it has, a forked child cannot use it, and it
//! has read the environment. So by default this is done only for a program that [cannot
//! tell](outboard_process::program). With several GPUs none is opened, since a rank wants only its own.
//!
//! The thread never takes the dynamic loader's lock ahead of the driver. The program may be in the
//! driver at the same time, holding a lock that the thread needs and about to load a library.

use crate::boundary::guard;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_backend::Backend;
use outboard_engine::settings::{EarlyStart, Offload};
use outboard_engine::{discovery, settings};
use outboard_process::state::PerProcess;
use outboard_process::threads::{self, Stack};
use outboard_process::{exit, program, state};
use std::sync::{Mutex, PoisonError};
use std::thread::JoinHandle;

static THREAD: PerProcess<Mutex<Option<JoinHandle<()>>>> = PerProcess::new();

/// Whether the back end, the settings and the program allow it.
pub(crate) fn is_wanted(backend: &dyn Backend) -> bool {
    let facts = backend.facts();
    if facts.runs_on_host || !facts.works_inside_loader {
        return false;
    }
    let is_allowed = match outboard_engine::settings::early_start() {
        EarlyStart::Off => false,
        EarlyStart::IfSafe => program::limits().allows_early_start,
        EarlyStart::On => true,
    };
    outboard_tools::profile::note_early_start(is_allowed);
    // The tools show the start where the program causes it.
    is_allowed && settings().offload != Offload::Disabled && !outboard_tools::are_wanted()
}

/// Loads the back end's driver in the background, and opens its device if it has just one. A failure is
/// dropped here, since the program's first use meets it again.
pub(crate) fn begin(backend: &'static dyn Backend) {
    // An executable can have images from both clang and GCC.
    static HAS_BEGUN: AtomicBool = AtomicBool::new(false);
    if HAS_BEGUN.swap(true, Relaxed) {
        return;
    }
    // An exit must tell the thread to stop, and wait for it, before any of the libraries shuts down.
    static AT_EXIT: exit::Point = exit::Point::new(wait);
    AT_EXIT.renew();
    exit::watch();
    // Both must know what there was before the driver.
    program::limits();
    outboard_tools::install();
    let start = move || {
        if let Some(Ok([device])) = state::in_background(|| discovery::devices(backend)) {
            state::in_background(|| device.executor().open());
        }
    };
    let thread = threads::spawn("start", Stack::Program, move || guard("the early start", start));
    *THREAD.get().lock().unwrap_or_else(PoisonError::into_inner) = thread.ok();
}

/// Waits until the thread has ended. Call it before taking the dynamic loader's lock to open a device,
/// since the driver may need that lock on the thread.
pub(crate) fn wait() {
    // The lock stays held, so that other callers wait too.
    let mut thread = THREAD.get().lock().unwrap_or_else(PoisonError::into_inner);
    thread.take().into_iter().for_each(threads::join);
}

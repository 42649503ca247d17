//! A thread that answers kernels while the program waits for them outside Outboard, as it does in
//! `cudaDeviceSynchronize` or by watching memory. It lasts as long as any image has a client.

use super::{SERVERS, servers};
use crate::device::{Device, fatal};
use crate::failure::Result;
use crate::report::say;
use core::time::Duration;
use outboard_core::internal::prelude::*;
use outboard_process::threads::{self, Stack};
use outboard_process::{exit, state};
use parking_lot::{Mutex, Once};

/// How long it sleeps when there was no call. Threads that wait in Outboard answer sooner.
const PAUSE: Duration = Duration::from_millis(1);

static RUNNING: Mutex<bool> = Mutex::new(false);

/// Starts the thread unless it is running, for an image with a client that is now on the device.
///
/// If no thread can be had, as under `ulimit -u`, a GPU's calls are still answered whenever the program
/// waits in Outboard. A CPU kernel would then run on the waiting thread, and nobody would answer it.
pub(super) fn start(device: &Device) -> Result<()> {
    static WARNED: Once = Once::new();
    let mut running = RUNNING.lock();
    if *running {
        return Ok(());
    }
    // The ports go when their driver shuts down, so the thread must stop before that.
    exit::watch();
    let guarded = || {
        if std::panic::catch_unwind(run).is_err() {
            fatal(format_args!("internal error in a call from a kernel; please report it"));
        }
    };
    match threads::spawn("rpc", Stack::Program, guarded) {
        Ok(_) => *running = true,
        Err(error) if device.facts().runs_on_host => {
            crate::fail!("cannot start a thread to answer its kernels: {error}")
        }
        Err(error) => WARNED.call_once(|| {
            say(format_args!(
                "warning: kernels' calls to the host are answered only while the program waits for \
                 the device, because no thread can be started for them: {error}"
            ));
        }),
    }
    Ok(())
}

fn is_needed(round: u32) -> bool {
    let mut running = RUNNING.lock();
    let has_ended = round.is_multiple_of(256) && threads::program_has_ended();
    *running = !has_ended && !SERVERS.read().is_empty();
    *running && !state::is_exiting()
}

fn run() {
    for _ in (1..=u32::MAX).cycle().take_while(|&round| is_needed(round)) {
        // With no queue in use there is no kernel, and the program may reset the device, ports and all.
        let in_use = servers().filter(|server| server.module.device.executor().is_in_use());
        if state::in_background(|| in_use.filter(|server| server.answer()).count()).unwrap_or(0)
            == 0
        {
            std::thread::sleep(PAUSE);
        }
    }
}

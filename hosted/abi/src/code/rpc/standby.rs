//! A thread that answers kernels while the program waits for them outside Outboard, as it does in
//! `cudaDeviceSynchronize` or by watching memory. It lasts as long as any image has a client.

use super::{SERVERS, servers};
use crate::boundary::{Failure, Result, guard};
use core::sync::atomic::{AtomicBool, Ordering::SeqCst};
use core::time::Duration;
use outboard::internal::{block_signals, check_fork, unbind_thread};
use parking_lot::{Mutex, ReentrantMutex};
use std::sync::Once;

/// How long it sleeps when there was no call. Threads that wait in Outboard answer sooner.
const PAUSE: Duration = Duration::from_millis(1);

static RUNNING: Mutex<bool> = Mutex::new(false);
static EXITING: AtomicBool = AtomicBool::new(false);
/// Held while it reads the ports, which go when their driver shuts down. A call may itself exit.
static READING: ReentrantMutex<()> = ReentrantMutex::new(());

/// Starts the thread, if some image has a client and it is not running.
pub(crate) fn start() -> Result<()> {
    extern "C" fn stop() {
        EXITING.store(true, SeqCst);
        // A call that never returns must not keep the process from ending.
        if check_fork().is_ok() {
            drop(READING.try_lock_for(Duration::from_secs(2)));
        }
    }
    static AT_EXIT: Once = Once::new();
    let mut running = RUNNING.lock();
    if !*running && !SERVERS.read().is_empty() {
        // SAFETY: the handler only sets a flag and takes a lock, and this library is never unloaded.
        AT_EXIT.call_once(|| _ = unsafe { libc::atexit(stop) });
        let thread = std::thread::Builder::new().name("outboard-rpc".to_owned());
        // A call runs the program's own functions, which expect a stack of the usual size.
        let started = thread.stack_size(8 << 20).spawn(|| guard("a call from a kernel", run));
        started.map_err(|error| {
            Failure::new(format_args!("cannot start a thread to answer its kernels: {error}"))
        })?;
        *running = true;
    }
    Ok(())
}

fn is_needed() -> bool {
    let mut running = RUNNING.lock();
    *running = !SERVERS.read().is_empty();
    *running
}

fn run() {
    unbind_thread();
    block_signals();
    while is_needed() {
        let reading = READING.lock();
        if EXITING.load(SeqCst) {
            return;
        }
        // With no queue in use there is no kernel, and the program may reset the device, ports and all.
        let in_use = servers().filter(|server| server.module.device.executor().is_in_use());
        let answered = in_use.filter(|server| server.answer()).count();
        drop(reading);
        if answered == 0 {
            std::thread::sleep(PAUSE);
        }
    }
}

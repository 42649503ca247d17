//! Outboard's own threads.
//!
//! Each starts when it is first needed and ends after [`IDLE`] with nothing to do, so that an idle
//! process has none. The few that must stay longer end once [`program_has_ended`], because a process
//! whose `main` calls `pthread_exit` lasts as long as any of its threads.

use crate::state::PerProcess;
use crate::{cores, signals};
use core::sync::atomic::{AtomicU64, Ordering::SeqCst};
use rustix::process::{Resource, getrlimit};
use rustix::time::Timespec;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::os::unix::thread::JoinHandleExt;
use std::sync::{Arc, Once};
use std::thread::JoinHandle;
use std::time::Duration;

/// How long a thread waits for more work before it ends.
pub const IDLE: Duration = Duration::from_secs(1);

static LIVE: PerProcess<AtomicU64> = PerProcess::new();

/// What a thread's stack must hold.
#[derive(Clone, Copy)]
pub enum Stack {
    /// Calls of Outboard and of the drivers.
    Own,
    /// Also functions of the program, which expect as much as its main thread has.
    Program,
    /// Also kernels, which keep large arrays there.
    Kernel,
}

impl Stack {
    fn bytes(self) -> usize {
        const USUAL: u64 = 8 << 20;
        const LARGEST: u64 = 256 << 20;
        let limit = |resource| getrlimit(resource).current;
        let bytes = match self {
            Self::Own => 2 << 20,
            // Untouched pages cost nothing, unless the address space is limited.
            Self::Kernel if limit(Resource::As).is_none() => LARGEST,
            _ => limit(Resource::Stack).map_or(USUAL, |bytes| bytes.clamp(USUAL, LARGEST)),
        };
        bytes as usize
    }
}

/// Starts a thread named `outboard-NAME`. It takes none of the program's signals, and may run on all
/// the cores that the process started with. Callers must cope with a failure, as under `ulimit -u`.
pub fn spawn(
    name: &str,
    stack: Stack,
    work: impl FnOnce() + Send + 'static,
) -> io::Result<JoinHandle<()>> {
    struct Counted(&'static AtomicU64);
    impl Drop for Counted {
        fn drop(&mut self) {
            self.0.fetch_sub(1, SeqCst);
        }
    }
    LIVE.get().fetch_add(1, SeqCst);
    let counted = Counted(LIVE.get());
    let thread = std::thread::Builder::new().name(format!("outboard-{name}"));
    let run = move || {
        let _counted = counted;
        cores::unbind();
        work();
    };
    signals::blocked_during(|| thread.stack_size(stack.bytes()).spawn(run))
}

/// Waits for one of our threads to end, unless it is this one. The last thread of a process runs its exit
/// handlers, and that may be any of ours.
pub fn join(thread: JoinHandle<()>) {
    // SAFETY: `pthread_self` has no preconditions.
    if thread.as_pthread_t() != unsafe { libc::pthread_self() } {
        // A panic has been printed, and the thread has ended either way.
        let _ = thread.join();
    }
}

/// Runs `work` on a new thread and waits for it, inside an `exit` that the last thread's end has begun.
///
/// The new thread then stays until the process is gone. If it ended, the C library would take it for the
/// last thread too, and call `exit` again: that races with this call, and from glibc 2.41 on waits for it.
pub fn run_during_exit(name: &str, work: fn()) -> io::Result<()> {
    let done = Arc::new(Once::new());
    let signal = Arc::clone(&done);
    spawn(name, Stack::Program, move || {
        // A panic has been printed, and must not keep the process from ending.
        signal.call_once(|| _ = std::panic::catch_unwind(work));
        loop {
            std::thread::park();
        }
    })?;
    done.wait();
    Ok(())
}

/// Whether this is the process's first thread.
#[inline]
pub fn is_main() -> bool {
    thread_local! {
        static IS_MAIN: bool = rustix::thread::gettid() == rustix::process::getpid();
    }
    IS_MAIN.with(|&is_main| is_main)
}

/// Whether the process's first thread has ended, by `pthread_exit` or by being cancelled.
pub fn main_has_ended() -> bool {
    // From then on Linux no longer says which file the process runs. Asking takes no descriptor.
    rustix::fs::stat("/proc/self/exe").is_err() && rustix::fs::stat("/proc/self").is_ok()
}

/// Whether only our own threads are left.
pub fn program_has_ended() -> bool {
    // The folder has two links of its own, and one for each thread, the ended first one included.
    let threads = || std::fs::metadata("/proc/self/task").map_or(0, |folder| folder.nlink());
    main_has_ended() && threads() <= LIVE.get().load(SeqCst) + 3
}

/// Sleeps. Unlike the C library's sleep it is no cancellation point, and a signal handler may call it.
pub fn sleep(time: Duration) {
    let time = Timespec { tv_sec: time.as_secs() as _, tv_nsec: time.subsec_nanos().into() };
    // A signal that cuts it short does no harm: every caller is in a loop.
    let _ = rustix::thread::nanosleep(&time);
}

/// Lets another thread get on: by spinning, then by yielding, then by ever longer sleeps.
/// `attempt` counts the calls in one wait, from 0.
pub fn relax(attempt: u32) {
    match attempt {
        0..64 => (0..1 << attempt.min(3)).for_each(|_| core::hint::spin_loop()),
        64..256 => std::thread::yield_now(),
        _ => sleep(Duration::from_micros(u64::from(attempt - 255).min(200))),
    }
}

//! Ties a program to this process, so that a signal to the command has its effect on the program.

use std::ffi::{c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The program's process.
static CHILD: AtomicI32 = AtomicI32::new(0);

const PASSED_ON: [c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

/// Returns what the signal did before.
fn pass_on(signal: c_int) -> libc::sigaction {
    extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
        // SAFETY: the kernel gives the information, and `kill` is safe in a handler.
        unsafe {
            // The terminal's keys have reached the program already.
            if (*info).si_code != libc::SI_KERNEL || signal == libc::SIGHUP {
                libc::kill(CHILD.load(Relaxed), signal);
            }
        }
    }
    // SAFETY: all zeros is an action with an empty mask, and the handler has the form that the flags say.
    unsafe {
        let [mut action, mut before]: [libc::sigaction; 2] = core::mem::zeroed();
        action.sa_sigaction = handle as *const () as usize;
        action.sa_flags = libc::SA_SIGINFO | libc::SA_RESTART;
        libc::sigaction(signal, &action, &mut before);
        before
    }
}

/// Makes sure that the program can be waited for, and that it does not keep its devices after a
/// `SIGKILL` to this process, which cannot be passed on.
pub(crate) fn tie(program: &mut Command) {
    // SAFETY: this sets no handler, and the calls in the closure are safe after a fork.
    unsafe {
        let (inherited, us) = (libc::signal(libc::SIGCHLD, libc::SIG_DFL), libc::getpid());
        program.pre_exec(move || {
            libc::signal(libc::SIGCHLD, inherited);
            libc::prctl(libc::PR_SET_PDEATHSIG, libc::SIGKILL as libc::c_ulong);
            if libc::getppid() != us {
                libc::raise(libc::SIGKILL);
            }
            Ok(())
        });
    }
}

/// Outlives the signals that end the program, so that there is still a report.
pub(crate) fn wait_passing_on_signals(mut child: Child) -> std::io::Result<ExitStatus> {
    CHILD.store(child.id().cast_signed(), Relaxed);
    let inherited = PASSED_ON.map(|signal| (signal, pass_on(signal)));
    let status = child.wait();
    // One that was ignored, as under `nohup`, must not cut the report short.
    for (signal, action) in inherited {
        // SAFETY: the kernel gave this action for this signal.
        unsafe { libc::sigaction(signal, &action, core::ptr::null_mut()) };
    }
    status
}

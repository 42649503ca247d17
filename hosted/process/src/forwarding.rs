//! For the command: makes a signal to this process have its effect on the program that it runs.

use crate::signals;
use std::ffi::{c_int, c_void};
use std::os::unix::process::CommandExt;
use std::process::{Child, Command, ExitStatus};
use std::sync::atomic::{AtomicI32, Ordering::Relaxed};

/// The program's process.
static CHILD: AtomicI32 = AtomicI32::new(0);

const FORWARDED: [c_int; 6] =
    [libc::SIGHUP, libc::SIGINT, libc::SIGQUIT, libc::SIGTERM, libc::SIGUSR1, libc::SIGUSR2];

extern "C" fn forward(signal: c_int, info: *mut libc::siginfo_t, _: *mut c_void) {
    // SAFETY: the kernel gives the information, and `kill` is safe in a handler.
    signals::keeping_errno(|| unsafe {
        // The terminal's keys have reached the program already.
        if (*info).si_code != libc::SI_KERNEL || signal == libc::SIGHUP {
            libc::kill(CHILD.load(Relaxed), signal);
        }
    });
}

/// Makes sure that the program can be waited for, and that it does not keep its devices after a
/// `SIGKILL` to this process, which cannot be passed on.
pub fn prepare(program: &mut Command) {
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
pub fn wait(mut child: Child) -> std::io::Result<ExitStatus> {
    CHILD.store(child.id().cast_signed(), Relaxed);
    let inherited = FORWARDED.map(|signal| (signal, signals::action(signal)));
    FORWARDED.into_iter().for_each(|signal| signals::handle(signal, forward, libc::SA_RESTART));
    let status = child.wait();
    // One that was ignored, as under `nohup`, must not cut the report short.
    inherited.iter().for_each(|(signal, action)| signals::restore(*signal, action));
    status
}

//! Signal masks and actions. A handler may call everything here.

use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};

/// The signals that a thread brings on itself, with what each means.
pub(crate) const FAULTS: [(c_int, &str); 6] = [
    (libc::SIGSEGV, "an illegal memory access"),
    (libc::SIGBUS, "a bus error"),
    (libc::SIGILL, "a trap or an illegal instruction"),
    (libc::SIGTRAP, "a trap"),
    (libc::SIGFPE, "an arithmetic error"),
    (libc::SIGABRT, "an abort"),
];

pub(crate) type Handler = extern "C" fn(c_int, *mut libc::siginfo_t, *mut c_void);

/// What a signal does now.
pub(crate) fn action(signal: c_int) -> libc::sigaction {
    // SAFETY: all zeros is an action, and this only reads the present one.
    unsafe {
        let mut action = core::mem::zeroed();
        libc::sigaction(signal, null(), &mut action);
        action
    }
}

/// Goes back to what [`action`] gave.
pub(crate) fn restore(signal: c_int, action: &libc::sigaction) {
    // SAFETY: the kernel gave this action, or this module has made it.
    unsafe { libc::sigaction(signal, action, null_mut()) };
}

/// Sets a handler. The signal's mask and flags stay, so that an earlier handler that it calls runs as
/// it would have.
pub(crate) fn handle(signal: c_int, handler: Handler, flags: c_int) {
    let mut action = action(signal);
    action.sa_sigaction = handler as usize;
    action.sa_flags |= libc::SA_SIGINFO | flags;
    restore(signal, &action);
}

/// Gives a signal its default effect again, with no mask and no flags. `libc::signal` would leave the
/// signal in its own mask, where [`handle`] would keep it.
pub(crate) fn reset(signal: c_int) {
    // SAFETY: all zeros is that action.
    restore(signal, &unsafe { core::mem::zeroed() });
}

/// Runs `work` with all signals blocked but faults. A thread that it starts inherits that.
pub(crate) fn blocked_during<T>(work: impl FnOnce() -> T) -> T {
    // SAFETY: both sets are filled in before they are read.
    unsafe {
        let [mut blocked, mut before] = core::mem::zeroed();
        libc::sigfillset(&mut blocked);
        FAULTS.iter().for_each(|&(fault, _)| _ = libc::sigdelset(&mut blocked, fault));
        libc::pthread_sigmask(libc::SIG_SETMASK, &blocked, &mut before);
        let done = work();
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, null_mut());
        done
    }
}

/// Runs a handler's work, and leaves `errno` as the interrupted code had it.
pub(crate) fn keeping_errno(work: impl FnOnce()) {
    // SAFETY: it is this thread's own variable.
    let errno = unsafe { *libc::__errno_location() };
    work();
    // SAFETY: as above.
    unsafe { *libc::__errno_location() = errno };
}

/// Lets a signal through to this thread.
#[cfg(feature = "sandbox")]
pub(crate) fn unblock(signal: c_int) {
    // SAFETY: all zeros is the empty set.
    unsafe {
        let mut set = core::mem::zeroed();
        libc::sigaddset(&mut set, signal);
        libc::pthread_sigmask(libc::SIG_UNBLOCK, &set, null_mut());
    }
}

/// The instruction that a signal has interrupted.
///
/// # Safety
///
/// `context` is the one that the running handler was given.
pub(crate) unsafe fn program_counter(context: *mut c_void) -> usize {
    // SAFETY: the caller's promise.
    let registers = unsafe { &(*context.cast::<libc::ucontext_t>()).uc_mcontext };
    cfg_select! {
        target_arch = "x86_64" => registers.gregs[libc::REG_RIP as usize] as usize,
        target_arch = "aarch64" => registers.pc as usize,
    }
}

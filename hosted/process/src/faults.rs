//! On the CPU device a kernel's fault is a signal. It is reported, and then takes its usual course.
//!
//! A report reads files, takes locks and allocates, none of which a handler may do. So the handler
//! only notes the stack, and makes a copy of the process that writes the report. If the copy hangs
//! on a lock that the fault left held, it is killed, and the program still ends by its own signal.

use crate::signals::{self, FAULTS, Handler};
use crate::{allocator, files, last_report, threads};
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU8, AtomicU32, Ordering::SeqCst};
use std::sync::OnceLock;
use std::time::Duration;

const DEEPEST_STACK: usize = 32;
const COPY_STACK: usize = 8 << 20;
/// A report gets this many steps, which is five seconds.
const STEPS: u32 = 2500;
const STEP: Duration = Duration::from_millis(2);

const NOT_REPORTED: u8 = 0;
const REPORTING: u8 = 1;
const REPORTED: u8 = 2;

static PROGRESS: AtomicU8 = AtomicU8::new(NOT_REPORTED);
/// In the copy, the process that it was made from.
static ORIGINAL: AtomicU32 = AtomicU32::new(0);
static REPORTER: OnceLock<Reporter> = OnceLock::new();
/// The actions that we took the place of.
static EARLIER: [OnceLock<libc::sigaction>; FAULTS.len()] = [const { OnceLock::new() }; _];

/// A fault of this process.
pub struct Fault {
    /// What happened, such as "a bus error".
    pub cause: &'static str,
    /// The memory that could not be reached.
    pub address: Option<u64>,
    /// The faulting instruction, then an address in each call that led to it, then zeros.
    pub code: [usize; DEEPEST_STACK],
}

/// Who reports faults.
#[derive(Clone, Copy)]
pub struct Reporter {
    /// Whether an instruction is a kernel's. It runs in the handler, so it must not wait or allocate.
    pub is_kernel: fn(usize) -> bool,
    /// Writes the report of a fault with a kernel on its stack. It runs in the copy, so it changes
    /// nothing in the process.
    pub report: fn(&Fault),
}

/// From now on, the first fault in a kernel is reported. Only the first call counts.
pub fn watch(reporter: Reporter) {
    if REPORTER.set(reporter).is_err() {
        return;
    }
    for ((signal, _), earlier) in FAULTS.into_iter().zip(&EARLIER) {
        if earlier.get_or_init(|| signals::action(signal)).sa_sigaction != libc::SIG_IGN {
            signals::handle(signal, handle, 0);
        }
    }
}

/// Whether a fault has been reported, or is being reported.
pub fn has_reported() -> bool {
    PROGRESS.load(SeqCst) != NOT_REPORTED
}

/// Lets a report that is under way come to its end.
pub fn await_report() {
    let is_under_way = |_: &u32| PROGRESS.load(SeqCst) == REPORTING;
    (0..2 * STEPS).take_while(is_under_way).for_each(|_| threads::sleep(STEP));
}

/// The process that a report is about. The copy that writes one answers for its original.
pub fn reported_process() -> u32 {
    Some(ORIGINAL.load(SeqCst)).filter(|&id| id != 0).unwrap_or_else(std::process::id)
}

extern "C" fn handle(signal: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    let Some(index) = FAULTS.iter().position(|&(known, _)| known == signal) else { return };
    let Some(earlier) = EARLIER[index].get() else { return };
    let is_fatal = last_report::only_dies(earlier);
    // SAFETY: the kernel gives the information and the context, and the earlier handler is called
    // in the form that its flags say.
    unsafe {
        let by_instruction = (*info).si_code > 0;
        if by_instruction || signal == libc::SIGABRT && (*info).si_pid() == libc::getpid() {
            let names_memory = matches!(signal, libc::SIGSEGV | libc::SIGBUS)
                && (*info).si_code != libc::SI_KERNEL;
            let address = names_memory.then(|| (*info).si_addr().addr() as u64);
            let mut fault = Fault { cause: FAULTS[index].1, address, code: [0; _] };
            fault.code[0] = signals::program_counter(context);
            signals::keeping_errno(|| fault.examine(is_fatal));
        }
        if is_fatal {
            // An instruction faults again, so that a core dump shows it. A trap on x86-64 does not.
            signals::restore(signal, earlier);
            if !by_instruction || signal == libc::SIGTRAP {
                libc::raise(signal);
            }
        } else if earlier.sa_flags & libc::SA_SIGINFO != 0 {
            core::mem::transmute::<usize, Handler>(earlier.sa_sigaction)(signal, info, context);
        } else {
            core::mem::transmute::<usize, extern "C" fn(c_int)>(earlier.sa_sigaction)(signal);
        }
    }
}

impl Fault {
    /// Has it reported if it is a kernel's, and the first.
    fn examine(&mut self, is_fatal: bool) {
        let Some(&Reporter { is_kernel, .. }) = REPORTER.get() else { return };
        // A program with a handler of its own may fault on purpose, and often.
        if !is_fatal && !is_kernel(self.code[0]) {
            return;
        }
        let mut depth = 0;
        files::walk_stack(|address| {
            if depth != 0 {
                self.code[depth] = address - 1;
            }
            depth += usize::from(depth != 0 || address == self.code[0]);
            depth < DEEPEST_STACK
        });
        if !self.code.into_iter().any(is_kernel) {
            return;
        }
        // The other threads of the team are likely to fault too, and must not end the process yet.
        if PROGRESS.compare_exchange(NOT_REPORTED, REPORTING, SeqCst, SeqCst).is_err() {
            return await_report();
        }
        self.report_in_copy();
        PROGRESS.store(REPORTED, SeqCst);
    }

    fn report_in_copy(&self) {
        extern "C" fn report(given: *mut c_void) -> c_int {
            // SAFETY: the copy has its own copy of what was given below.
            let &(fault, original) = unsafe { &*given.cast::<(&Fault, u32)>() };
            ORIGINAL.store(original, SeqCst);
            allocator::avoid_malloc();
            FAULTS.iter().for_each(|&(signal, _)| signals::reset(signal));
            let _ = REPORTER.get().map(|it| std::panic::catch_unwind(|| (it.report)(fault)));
            0
        }
        let _inside = crate::calls::enter();
        let Some(stack) = allocator::fresh_pages(COPY_STACK) else { return };
        let mut given = (self, std::process::id());
        // SAFETY: with no flags this is a fork that runs no fork handlers, on the stack that it is
        // given. Its end sends no SIGCHLD, and a usual wait does not see it, so the program does not
        // notice it.
        unsafe {
            let top = stack.add(COPY_STACK).cast();
            let mut fork = |signal| libc::clone(report, top, signal, (&raw mut given).cast());
            // qemu-user makes only children that do send the signal.
            let copy = signals::blocked_during(|| match fork(0) {
                -1 if *libc::__errno_location() == libc::EINVAL => fork(libc::SIGCHLD),
                copy => copy,
            });
            let reap = |flags| libc::waitpid(copy, core::ptr::null_mut(), libc::__WALL | flags);
            let has_ended = |_| {
                threads::sleep(STEP);
                reap(libc::WNOHANG) != 0
            };
            if copy > 0 && !(0..STEPS).any(has_ended) {
                libc::kill(copy, libc::SIGKILL);
                reap(0);
            }
        }
    }
}

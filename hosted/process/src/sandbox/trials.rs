//! Runs a function several times from the same state, each time in a process of its own.
//!
//! The first copy only holds that state, and forks once for each trial. Those forks are the C
//! library's, so libomp starts afresh in each and can make threads.

use super::filter::{self, Conditional};
use super::{Shared, Side, leave, protect};
use crate::memory_map::MemoryMap;
use crate::signals;
use core::cell::{Cell, RefCell};
use core::cmp::Reverse;
use core::ffi::{c_int, c_void};
use core::ops::Range;
use core::sync::atomic::{AtomicBool, AtomicPtr, AtomicU32, Ordering::SeqCst};
use rustix::mm::{Advice, MapFlags, MprotectFlags, ProtFlags, madvise, mmap_anonymous};
use rustix::process::{Signal, set_parent_process_death_signal};
use seccompiler::SeccompAction;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::time::{Duration, Instant};

/// As large as that of a thread which runs kernels.
const STACK: usize = 64 << 20;
/// The most pages that a trial is given for stray accesses.
const MOST_STRAY_PAGES: u32 = 1 << 15;
/// Each range that is left out costs a few system calls, and two of the areas that a process may have.
const LEAST_LEFT_OUT: u64 = 1 << 20;
const MOST_LEFT_OUT: usize = 1024;

/// What threads and child processes need.
const ALLOWED: &[i64] = &[
    libc::SYS_clock_nanosleep,
    libc::SYS_clone,
    libc::SYS_clock_getres,
    libc::SYS_exit,
    libc::SYS_futex,
    libc::SYS_getuid,
    libc::SYS_mremap,
    libc::SYS_munmap,
    libc::SYS_nanosleep,
    libc::SYS_prctl,
    libc::SYS_prlimit64,
    libc::SYS_restart_syscall,
    libc::SYS_rseq,
    libc::SYS_rt_sigaction,
    libc::SYS_rt_sigprocmask,
    libc::SYS_sched_setaffinity,
    libc::SYS_sched_yield,
    libc::SYS_set_robust_list,
    libc::SYS_setitimer,
    libc::SYS_sigaltstack,
    libc::SYS_wait4,
];

/// Lets the first copy start trials.
pub struct Trials {
    /// The areas that the program has.
    pub map: MemoryMap,
    /// How long the first fork may take.
    patience: Cell<Duration>,
    /// The pages that trials do without, until one needs them.
    left_out: RefCell<Vec<Range<u64>>>,
}

/// Runs `work` in a copy, and returns its answer. There is none if the system allows no such copy,
/// or if `work` takes longer than `limit`, not counting its trials.
///
/// `lock` takes the locks that `work` needs. Both sides release them once the copy is made. Those of
/// libomp and `malloc` cannot be taken in this way, and a copy that finds one held cannot fork. So
/// it gives up after a moment, and another is made.
pub fn in_copy<T: Copy, G>(
    limit: Duration,
    lock: impl Fn() -> G,
    work: impl Fn(&Trials) -> Option<T>,
) -> Option<T> {
    let answer = Shared::new(None)?;
    for moment in [20, 80, 320, 1280].map(Duration::from_millis) {
        let (began, guard) = (Instant::now(), lock());
        let side = super::fork(&answer)?;
        drop(guard);
        match side {
            Side::Original(copy)
                if super::wait(copy, limit, Duration::MAX) == Some(libc::SIGALRM) => {}
            Side::Original(_) => break,
            Side::Copy(map) => {
                let patience = Cell::new(moment + 4 * began.elapsed());
                let trials = Trials { map, patience, left_out: RefCell::default() };
                signals::unblock(libc::SIGALRM);
                let kill = Conditional {
                    call: libc::SYS_kill,
                    argument: 1,
                    mask: !0,
                    bits: libc::SIGKILL,
                };
                if filter::install(ALLOWED, kill, SeccompAction::Errno(libc::ENOSYS as u32))
                    .is_some()
                {
                    let _ = catch_unwind(AssertUnwindSafe(|| answer.set(work(&trials))));
                }
                leave()
            }
        }
    }
    answer.get()
}

/// Ends this process after that time, or never if it is zero. A child does not inherit this.
fn set_alarm(time: Duration) {
    let after = |time: Duration| libc::timeval {
        tv_sec: time.as_secs() as _,
        tv_usec: time.subsec_micros().into(),
    };
    let timer = libc::itimerval { it_interval: after(Duration::ZERO), it_value: after(time) };
    // SAFETY: the earlier timer need not be asked for.
    unsafe { libc::setitimer(libc::ITIMER_REAL, &timer, core::ptr::null_mut()) };
}

/// Says whether forks get these pages. Only anonymous memory can be withheld.
fn advise(pages: &Range<u64>, advice: Advice) {
    let start = core::ptr::without_provenance_mut(pages.start as usize);
    // SAFETY: advice on forks changes nothing in this process.
    let _ = unsafe { madvise(start, (pages.end - pages.start) as usize, advice) };
}

impl Trials {
    /// Names bytes that trials are unlikely to use. A fork takes time for each page, so trials do
    /// without these. That changes no answer: a trial that touches them is run again with them.
    pub fn leave_out(&self, unlikely: impl Iterator<Item = Range<u64>>) {
        let page = rustix::param::page_size() as u64;
        let pages = unlikely.map(|it| it.start.next_multiple_of(page)..it.end & !(page - 1));
        let mut pages = Vec::from_iter(pages.filter(|it| it.start + LEAST_LEFT_OUT <= it.end));
        pages.sort_unstable_by_key(|it| Reverse(it.end - it.start));
        pages.truncate(MOST_LEFT_OUT);
        pages.iter().for_each(|it| advise(it, Advice::LinuxWipeOnFork));
        self.left_out.borrow_mut().extend(pages);
    }

    /// Runs `trial` in a fresh fork, and returns its answer, unless it crashes or exceeds `limit`.
    /// Where it reads or writes an address with nothing mapped, it finds a page of zeros.
    pub fn run<T: Copy>(&self, limit: Duration, trial: impl Fn() -> Option<T>) -> Option<T> {
        let answer = Shared::new(None)?;
        set_alarm(self.patience.take());
        // SAFETY: this process has one thread.
        let child = unsafe { libc::fork() };
        set_alarm(Duration::ZERO);
        let signal = match child {
            0 => {
                let _ = set_parent_process_death_signal(Some(Signal::KILL));
                signals::handle(libc::SIGSEGV, on_stray_access, 0);
                let forbid = |pages: &Range<u64>| protect(pages.clone(), MprotectFlags::empty());
                if self.left_out.borrow().iter().all(forbid) {
                    let run = || stacker::grow(STACK, || answer.set(trial()));
                    let _ = catch_unwind(AssertUnwindSafe(run));
                }
                leave()
            }
            ..0 => return None,
            child => super::wait(child, limit, limit + super::GRACE),
        };
        let has_crashed = answer.get().is_none() && signal != Some(libc::SIGKILL);
        if !has_crashed || self.left_out.borrow().is_empty() {
            return answer.get();
        }
        self.left_out.take().iter().for_each(|it| advise(it, Advice::LinuxKeepOnFork));
        self.run(limit, trial)
    }

    /// Runs `trial` until it first touches one of the `traps`, where nothing must be mapped. Returns
    /// that address, and the instruction.
    pub fn trap(
        &self,
        limit: Duration,
        traps: Range<u64>,
        trial: impl Fn(),
    ) -> Option<(u64, usize)> {
        let sprung = Shared::new(None)?;
        self.run(limit, || {
            let trap = Trap { traps: traps.clone(), sprung: &sprung };
            TRAP.store(Box::into_raw(Box::new(trap)).cast(), SeqCst);
            trial();
            Some(())
        });
        sprung.get()
    }

    /// Sets a variable of the environment for the trials that follow.
    pub fn set_variable(&self, name: &core::ffi::CStr, value: Option<&core::ffi::CStr>) {
        // SAFETY: this process has one thread. The standard library's lock may be held, so its
        // functions cannot be used.
        unsafe {
            match value {
                Some(value) => libc::setenv(name.as_ptr(), value.as_ptr(), 1),
                None => libc::unsetenv(name.as_ptr()),
            }
        };
    }
}

struct Trap<'a> {
    traps: Range<u64>,
    sprung: &'a Shared<Option<(u64, usize)>>,
}

/// Null, or the trap of this trial. The trial ends before what it borrows.
static TRAP: AtomicPtr<Trap<'static>> = AtomicPtr::new(core::ptr::null_mut());

extern "C" fn on_stray_access(_: c_int, info: *mut libc::siginfo_t, context: *mut c_void) {
    const NOT_MAPPED: c_int = 1;
    static PAGES: AtomicU32 = AtomicU32::new(0);
    static IS_SPRUNG: AtomicBool = AtomicBool::new(false);
    // SAFETY: the kernel gives the information and the context, and the trap is never freed.
    let (cause, place, code, trap) = unsafe {
        let code = signals::program_counter(context);
        ((*info).si_code, (*info).si_addr(), code, TRAP.load(SeqCst).as_ref())
    };
    if let Some(trap) = trap.filter(|it| it.traps.contains(&(place.addr() as u64))) {
        // Any other thread comes back here until the first has ended the trial.
        if !IS_SPRUNG.swap(true, SeqCst) {
            trap.sprung.set(Some((place.addr() as u64, code)));
            leave();
        }
    } else if cause != NOT_MAPPED || PAGES.fetch_add(1, SeqCst) > MOST_STRAY_PAGES {
        leave();
    } else {
        let (page, access) = (rustix::param::page_size(), ProtFlags::READ | ProtFlags::WRITE);
        let start = place.map_addr(|address| address & !(page - 1));
        let flags = MapFlags::PRIVATE | MapFlags::FIXED_NOREPLACE;
        // SAFETY: the mapping replaces nothing.
        let made = unsafe { mmap_anonymous(start, page, access, flags) };
        // Another thread may have been first.
        if made != Ok(start) && made != Err(rustix::io::Errno::EXIST) {
            leave();
        }
    }
}

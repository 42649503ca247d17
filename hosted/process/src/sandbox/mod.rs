//! Runs code in a copy of the process that can change nothing outside itself.
//!
//! `outboard check` makes its experiments in such copies, so the program itself runs undisturbed.
//! A copy has only the thread that made it. It has no shared memory but one [`Shared`] value for its
//! answer, and a seccomp filter keeps it from files, devices and other processes.
//!
//! The program does not notice a copy: none of its fork handlers run, it gets no `SIGCHLD`, and a
//! usual `wait` does not see one. A copy may find a lock held by a thread that it does not have. So
//! whoever waits for a copy kills it once it stands still.
//!
//! | To | Use |
//! |---|---|
//! | Run a function several times from the same state | [`trials`] |
//! | Let the program go on, and see what memory it touches | `run_ahead`, on x86-64 only |

mod filter;
#[cfg(target_arch = "x86_64")]
pub mod run_ahead;
pub mod trials;

use crate::memory_map::MemoryMap;
use crate::signals::{self, FAULTS};
use crate::{allocator, threads};
use core::ffi::c_int;
use core::ops::Range;
use core::ptr::{NonNull, null_mut, without_provenance_mut};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use rustix::mm::{MapFlags, MprotectFlags, ProtFlags, mmap_anonymous, mprotect, munmap};
use rustix::process::{self, DumpableBehavior, Signal};
use std::time::{Duration, Instant};

/// A copy that uses no processor time for this long is waiting for something that it does not have.
const STANDSTILL: Duration = Duration::from_secs(1);

/// How much longer than its limit a copy that runs the program's code may take by the clock.
const GRACE: Duration = Duration::from_secs(2);

static IS_COPY: AtomicBool = AtomicBool::new(false);

/// Whether this process is such a copy.
#[inline]
pub fn is_copy() -> bool {
    IS_COPY.load(Relaxed)
}

/// A value that a process shares with the copies that it makes afterwards.
pub struct Shared<T: Copy>(NonNull<T>);

impl<T: Copy> Shared<T> {
    /// `None` if there is no memory for it.
    pub fn new(value: T) -> Option<Self> {
        let access = ProtFlags::READ | ProtFlags::WRITE;
        // SAFETY: a new mapping touches no existing memory.
        let pages = unsafe { mmap_anonymous(null_mut(), size_of::<T>(), access, MapFlags::SHARED) };
        Some(Self(NonNull::new(pages.ok()?.cast())?)).inspect(|shared| shared.set(value))
    }

    /// The value that was set last.
    pub fn get(&self) -> T {
        // SAFETY: the pages hold a `T`, and the original waits while a copy runs.
        unsafe { self.0.read_volatile() }
    }

    /// Replaces the value.
    pub fn set(&self, value: T) {
        // SAFETY: as in `get`.
        unsafe { self.0.write_volatile(value) }
    }
}

impl<T: Copy> Drop for Shared<T> {
    fn drop(&mut self) {
        // SAFETY: it is our own mapping, and nothing borrows from it.
        let _ = unsafe { munmap(self.0.as_ptr().cast(), size_of::<T>()) };
    }
}

/// Ends a copy, and runs nothing of the program's on the way.
pub fn leave() -> ! {
    // SAFETY: it has no precondition.
    unsafe { libc::_exit(0) }
}

/// For a copy, whose handler of faults either opens a closed page or ends it.
fn protect(pages: Range<u64>, access: MprotectFlags) -> bool {
    let (start, len) = (without_provenance_mut(pages.start as usize), pages.end - pages.start);
    // SAFETY: no access to a closed page comes about, and no other process is affected.
    unsafe { mprotect(start, len as usize, access) }.is_ok()
}

/// Which of the two processes this is.
enum Side {
    /// With the id of the copy.
    Original(libc::pid_t),
    /// With the areas that it had at the start, which it cannot ask for once it has a filter.
    Copy(MemoryMap),
}

/// Makes a copy, which must install a filter before it runs any code of the program's. `answer` is
/// the only memory that the two share.
fn fork<T: Copy>(answer: &Shared<T>) -> Option<Side> {
    let _inside = crate::calls::enter();
    let copy = signals::blocked_during(|| {
        // SAFETY: with no flags this is a fork that runs no handlers and sends no signal at its end.
        let copy = unsafe { libc::syscall(libc::SYS_clone, 0, 0, 0, 0, 0) } as libc::pid_t;
        if copy == 0 {
            // A Ctrl-C reaches the whole process group, and must not run the program's handler twice.
            (1..=libc::SIGRTMAX()).for_each(signals::reset);
        }
        copy
    });
    match copy {
        0 => Some(Side::Copy(isolate(answer.0.addr().get() as u64).unwrap_or_else(|| leave()))),
        copy => (copy > 0).then_some(Side::Original(copy)),
    }
}

fn isolate(kept: u64) -> Option<MemoryMap> {
    IS_COPY.store(true, Relaxed);
    allocator::avoid_malloc();
    // If memory runs short, the copy is to be killed and not the program.
    let _ = std::fs::write("/proc/self/oom_score_adj", "1000");
    let map = MemoryMap::read();
    map.at(kept)?;
    for area in map.0.iter().filter(|it| it.is_shared && it.is_writable) {
        let (start, len) = (area.addresses.start, area.addresses.end - area.addresses.start);
        if !area.addresses.contains(&kept) {
            // SAFETY: code that still uses these pages faults, which only ends the copy.
            unsafe { munmap(without_provenance_mut(start as usize), len as usize) }.ok()?;
        }
    }
    FAULTS.iter().for_each(|&(fault, _)| signals::unblock(fault));
    process::set_dumpable_behavior(DumpableBehavior::NotDumpable).ok()?;
    process::set_parent_process_death_signal(Some(Signal::KILL)).ok().map(|()| map)
}

fn processor_time(process: libc::pid_t) -> Option<Duration> {
    let (mut clock, mut time) = (0, libc::timespec { tv_sec: 0, tv_nsec: 0 });
    // SAFETY: there is room for both answers.
    let is_known = unsafe {
        libc::clock_getcpuclockid(process, &mut clock) == 0
            && libc::clock_gettime(clock, &mut time) == 0
    };
    is_known.then(|| Duration::new(time.tv_sec as u64, time.tv_nsec as u32))
}

/// Waits for a copy to end. It is killed if it stands still, or if it has taken `limit` both by the
/// clock and in processor time. So neither a busy machine nor one with many cores cuts it short.
/// One that sleeps in a loop is killed at `deadline`. Returns the signal that ended it, if one did.
fn wait(copy: libc::pid_t, limit: Duration, deadline: Duration) -> Option<c_int> {
    let _inside = crate::calls::enter();
    let (began, mut status) = (Instant::now(), 0);
    let (mut used, mut moved) = (None, began);
    // SAFETY: there is room for the status.
    while unsafe { libc::waitpid(copy, &mut status, libc::__WALL | libc::WNOHANG) } == 0 {
        let now = processor_time(copy);
        if core::mem::replace(&mut used, now) != now {
            moved = Instant::now();
        }
        let is_overdue = began.elapsed() > if used > Some(limit) { limit } else { deadline };
        if moved.elapsed() > STANDSTILL || is_overdue {
            // SAFETY: the copy has not been reaped, so the id is still its own.
            unsafe { libc::kill(copy, libc::SIGKILL) };
        }
        threads::sleep((began.elapsed() / 16).min(Duration::from_millis(5)));
    }
    libc::WIFSIGNALED(status).then(|| libc::WTERMSIG(status))
}

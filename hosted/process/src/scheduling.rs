//! Keeps short jobs on helper threads quick when the program's own threads occupy every core.
//!
//! Linux lets a thread that is ready wait for a whole time slice, which is some milliseconds. Idle
//! OpenMP workers spin on their cores, so that is the usual case and not a rare one. Every call here
//! is only a hint, and nothing is lost if the system refuses it.

use crate::cores;
use rustix::process::Pid;
use rustix::thread::{CpuSet, gettid, sched_setaffinity};

pub use rustix::thread::sched_getcpu as current_core;

/// Asks for the shortest time slices for this thread. From Linux 6.12, such a thread takes a busy
/// core as soon as it is woken. Its share of the core stays the same.
pub fn prefer_short_slices() {
    const NANOSECONDS: u64 = 100_000;
    // SAFETY: the record is plain numbers, and both calls are given its size.
    unsafe {
        let mut record: libc::sched_attr = core::mem::zeroed();
        let size = size_of_val(&record);
        let is_read = libc::syscall(libc::SYS_sched_getattr, 0, &raw mut record, size, 0) == 0;
        if is_read && record.sched_policy == libc::SCHED_OTHER as u32 {
            record.sched_runtime = NANOSECONDS;
            libc::syscall(libc::SYS_sched_setattr, 0, &raw const record, 0);
        }
    }
}

/// Moves this thread off a core, and lets it run on any other that the process started with.
pub fn avoid(core: usize) {
    if let Some(mut others) = cores::at_start().copied().filter(|_| core < CpuSet::MAX_CPU) {
        others.unset(core);
        let _ = sched_setaffinity(None, &others);
    }
}

/// One thread, as others see it. Use it only while that thread lives, since its number is reused.
#[derive(Clone, Copy)]
pub struct Thread {
    id: Pid,
    clock: Option<libc::clockid_t>,
}

impl Thread {
    /// The calling thread.
    pub fn current() -> Self {
        let mut clock = 0;
        // SAFETY: the thread is alive, and there is room for the answer.
        let has_clock =
            unsafe { libc::pthread_getcpuclockid(libc::pthread_self(), &mut clock) } == 0;
        let thread = Self { id: gettid(), clock: has_clock.then_some(clock) };
        // Some sandboxes count a thread's time in ticks, and there even this one seems to stand still.
        if thread.is_off_core() { Self { clock: None, ..thread } } else { thread }
    }

    /// Whether it is known not to be running at this moment.
    pub fn is_off_core(self) -> bool {
        let time_used = || {
            let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
            // SAFETY: there is room for the answer.
            (unsafe { libc::clock_gettime(self.clock?, &mut time) } == 0).then_some(time.tv_nsec)
        };
        time_used().is_some_and(|before| time_used() == Some(before))
    }

    /// Confines it to one core, and returns whether that was allowed.
    pub fn move_to(self, core: usize) -> bool {
        let mut only = CpuSet::new();
        core < CpuSet::MAX_CPU && {
            only.set(core);
            sched_setaffinity(Some(self.id), &only).is_ok()
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use std::sync::mpsc;

    #[test]
    fn a_thread_that_is_off_its_core_can_be_moved_to_the_callers() {
        let ((report, reports), (resume, resumes)) = (mpsc::channel(), mpsc::channel());
        let other = std::thread::spawn(move || {
            report.send(Thread::current()).unwrap();
            resumes.recv().map(|()| current_core())
        });
        let (thread, core) = (reports.recv().unwrap(), current_core());
        assert!(!Thread::current().is_off_core());
        while thread.clock.is_some() && !thread.is_off_core() {
            std::thread::yield_now();
        }
        assert!(thread.move_to(core));
        resume.send(()).unwrap();
        assert_eq!(other.join().unwrap(), Ok(core));
    }
}

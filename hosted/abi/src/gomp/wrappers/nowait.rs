//! Lets a `target nowait` region return while its kernel is queued.
//!
//! libgomp runs the region at once, as it does with GCC's plugin, but we do not wait for the kernel.
//! The wait must then come wherever the program would wait for the region's task:
//!
//! - In a parallel region we give libgomp a host task that waits. It has the parent that the region's
//!   own task would have had, so `taskwait`, a barrier or the end of a task group runs it.
//! - Outside one, libgomp would make a team for that task, which is not safe. For example, the thread's
//!   next parallel region is then freed while its other threads still use it. So there we wait in
//!   wrappers of `taskwait` and of a task group's end, and only in programs that have no other way to
//!   wait. Barriers are not wrapped, because every parallel loop on the host would pay for that.
//!
//! libgomp also has an interface for asynchronous regions, `GOMP_OFFLOAD_async_run`. That makes the same
//! team. It also keeps every region's data on the device until the next `taskwait`, so a loop over more
//! data than the device holds would fail.

use super::Call;
use crate::boundary::{address, guard};
use crate::gomp::gpu::Gpu;
use crate::gomp::libgomp::Libgomp;
use crate::gomp::{devices, stop};
use core::ffi::{CStr, c_int};
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};
use outboard_process::files;
use outboard_process::threads::is_main;

/// `GOMP_target_ext`, and one of its flags.
pub(super) type Target = unsafe extern "C" fn(c_int, u64, u64, u64, u64, u64, u64, u64, u64);
pub(super) const NOWAIT: u64 = 1;

/// With this many tasks left, regions are waited for again. A thread that does not wait for its tasks
/// would otherwise fill the memory with them.
const MOST_TASKS: u32 = 4096;
const HOST_FALLBACK: c_int = -2;
const BY_VALUE: u16 = 0x0d;

static TASKS: AtomicU32 = AtomicU32::new(0);

/// The functions other than those that we wrap which wait for tasks, even outside a parallel region.
const OTHER_WAITS: [&CStr; 5] = [
    c"GOMP_barrier",
    c"GOMP_loop_end",
    c"GOMP_sections_end",
    c"GOMP_taskloop",
    c"GOMP_taskloop_ull",
];

/// Who waits for a kernel that stays queued.
#[derive(Clone, Copy)]
pub(super) enum Waiter {
    Task,
    MainThread,
}

/// Whether any file calls one of those, or is another OpenMP runtime and so defines them.
fn has_other_waits(libgomp: &Libgomp) -> bool {
    // The number of files loaded when they were last searched, doubled, plus 1 if one was found.
    static SEARCHED: AtomicU64 = AtomicU64::new(0);
    let names_one = |file: &files::Mapped<'_>| {
        !file.holds(libgomp.addresses.start)
            && OTHER_WAITS.iter().any(|name| file.names_symbol(name))
    };
    let loads = files::loads();
    if SEARCHED.load(Relaxed) / 2 != loads {
        let is_found = files::find_mapped(|file| names_one(file).then_some(())).is_some();
        SEARCHED.store(2 * loads + u64::from(is_found), Relaxed);
    }
    SEARCHED.load(Relaxed) % 2 == 1
}

impl Waiter {
    /// One that is sure to wait for a kernel that this thread queues now, if there is any.
    pub(super) fn find(libgomp: &Libgomp) -> Option<Self> {
        if (libgomp.routines.in_final)() != 0 {
            // The children of a final task have completed when their construct returns.
            None
        } else if (libgomp.routines.level)() > 0 {
            // A cancelled task is never run.
            (TASKS.load(Relaxed) < MOST_TASKS && (libgomp.routines.can_cancel)() == 0)
                .then_some(Self::Task)
        } else {
            // Another thread can end with no call that we see. At exit the device is waited for.
            (is_main() && !has_other_waits(libgomp)).then_some(Self::MainThread)
        }
    }

    /// Has it wait for this submission to the GPU's main stream.
    pub(super) fn assign(self, target: Target, gpu: &Gpu, index: u64) {
        match self {
            Self::Task => leave_task(target, gpu, index),
            Self::MainThread => gpu.queued_by_main_thread.store(index, Relaxed),
        }
    }
}

fn leave_task(target: Target, gpu: &Gpu, index: u64) {
    TASKS.fetch_add(1, Relaxed);
    let (values, sizes, kinds, clauses) =
        ([gpu.ordinal as u64, index], [0u64; 2], [BY_VALUE; 2], 0u64);
    let [body, values, sizes, kinds, clauses] = [
        address(task as *const ()),
        address(&values),
        address(&sizes),
        address(&kinds),
        address(&clauses),
    ];
    // SAFETY: this is what the compiler makes of a `target nowait if(0)`, and libgomp copies the lists.
    unsafe { target(HOST_FALLBACK, body, 2, values, sizes, kinds, NOWAIT, 0, clauses) }
}

extern "C" fn task(&[ordinal, index]: &[u64; 2]) {
    TASKS.fetch_sub(1, Relaxed);
    // If the device has been closed, that has waited for the kernel.
    if let Some(gpu) = devices::open_gpus().find(|gpu| gpu.ordinal as u64 == ordinal) {
        finish(gpu, index);
    }
}

fn finish(gpu: &Gpu, index: u64) {
    guard("target nowait", || {
        gpu.finish_queued(index).unwrap_or_else(|why| stop(format_args!("a nowait region: {why}")));
    });
}

/// Waits for what the main thread has queued outside parallel regions, and lets the call go on.
pub(super) fn wait_for_tasks(_: &Call) -> Option<u64> {
    if is_main() {
        for gpu in devices::open_gpus() {
            match gpu.queued_by_main_thread.swap(0, Relaxed) {
                0 => {}
                index => finish(gpu, index),
            }
        }
    }
    None
}

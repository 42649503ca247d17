//! `nowait` regions. libomp runs each in a task on one of a few helper threads; a region that takes
//! long is parked in its task, so that the thread can start others.

use super::libomp;
use super::running::Running;
use core::ffi::c_void;
use outboard_process::threads::relax;
use std::time::{Duration, Instant};

/// Parking costs a trip through libomp's queues, which is not worth it for a region this short.
const PATIENCE: Duration = Duration::from_micros(60);

struct Parked {
    running: Running,
    queries: u32,
}

/// Where libomp keeps the current task's pending work. It runs the task again while that is set.
fn task_handle() -> Option<&'static mut *mut c_void> {
    let thread = libomp::thread()?;
    // SAFETY: the number is this thread's, and the place lives as long as the task that we are in.
    unsafe {
        libomp::__kmpc_omp_has_task_team(thread).filter(|&can_requeue| can_requeue)?;
        libomp::__kmpc_omp_get_target_async_handle_ptr(thread)?
            .as_mut()
            .filter(|handle| handle.is_null())
    }
}

pub(super) fn finish_soon(mut running: Running) {
    let Some(handle) = task_handle() else { return running.finish() };
    let start = Instant::now();
    let mut attempt = 0;
    while !running.is_done() {
        if start.elapsed() > PATIENCE {
            *handle = Box::into_raw(Box::new(Parked { running, queries: 0 })).cast();
            return;
        }
        relax(attempt);
        attempt += 1;
    }
    running.finish();
}

export! {
    fn __tgt_target_nowait_query(handle: *mut *mut c_void) {
        // SAFETY: libomp hands back the task's handle, on one thread at a time, and only we set it.
        unsafe {
            let Some(parked) = handle.as_ref().and_then(|handle| handle.cast::<Parked>().as_mut()) else { return };
            if parked.running.is_done() {
                let _call = parked.running.resume();
                Box::from_raw(handle.replace(core::ptr::null_mut()).cast::<Parked>()).running.finish();
            } else {
                // libomp asks again at once, so the waiting has to be done here.
                relax(parked.queries.min(300));
                parked.queries = parked.queries.saturating_add(1);
            }
        }
    }
}

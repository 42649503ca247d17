//! `nowait` regions. libomp runs each in a task on one of a few helper threads; a region that takes
//! long is parked in its task, so that the thread can start others.

use super::libomp;
use super::running::Running;
use core::ffi::c_void;
use core::sync::atomic::{
    AtomicBool, AtomicUsize,
    Ordering::{Acquire, Relaxed, Release},
};
use outboard_process::threads::relax;
use parking_lot::Mutex;
use std::collections::BTreeSet;
use std::time::{Duration, Instant};

/// Parking costs a trip through libomp's queues, which is not worth it for a region this short.
const PATIENCE: Duration = Duration::from_micros(60);
/// While a task is parked, libomp's helper threads all spin, on the cores that a CPU kernel needs.
/// So such a task is parked only if this many wait, which is all that libomp runs at once.
const HELPERS: usize = 7;
/// Or after this long, since the program may have asked for fewer.
const PATIENCE_ON_HOST: Duration = Duration::from_secs(1);

/// What came of a look at a task's work.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Look {
    /// It still waits for the same work on the device.
    Waiting {
        on_host: bool,
    },
    /// It has got further, and now waits for other work.
    Further,
    Over,
}

/// Does what it can of a task's work without waiting.
type Advance = Box<dyn FnMut() -> Look>;

struct Parked {
    advance: Advance,
    queries: u32,
}

/// The addresses of the target tasks that have private C++ objects. libomp destroys those each time that
/// it has run the task, so such a task is never parked.
static WITH_DESTRUCTORS: Mutex<BTreeSet<usize>> = Mutex::new(BTreeSet::new());
static HAS_SEEN_DESTRUCTORS: AtomicBool = AtomicBool::new(false);

/// Call it for each target task that is allocated. An address stays listed until another has it.
#[inline]
pub(super) fn note_task(task: usize, has_destructors: bool) {
    if has_destructors {
        WITH_DESTRUCTORS.lock().insert(task);
        HAS_SEEN_DESTRUCTORS.store(true, Release);
    } else if HAS_SEEN_DESTRUCTORS.load(Acquire) {
        WITH_DESTRUCTORS.lock().remove(&task);
    }
}

fn can_be_parked(handle: *const *mut c_void) -> bool {
    /// libomp's record of a task lies right before the task, and is longer than this. The handle is near its end.
    const NEAR: usize = 256;
    !HAS_SEEN_DESTRUCTORS.load(Acquire)
        || WITH_DESTRUCTORS.lock().range(handle.addr()..handle.addr() + NEAR).next().is_none()
}

/// Where libomp keeps the current task's pending work. It runs the task again while that is set.
fn task_handle() -> Option<&'static mut *mut c_void> {
    let thread = libomp::thread()?;
    // SAFETY: the number is this thread's, and the place lives as long as the task that we are in.
    unsafe {
        libomp::__kmpc_omp_has_task_team(thread).filter(|&can_requeue| can_requeue)?;
        libomp::__kmpc_omp_get_target_async_handle_ptr(thread)?
            .as_mut()
            .filter(|handle| handle.is_null() && can_be_parked(&**handle))
    }
}

/// Calls `advance` until the work is over, or has not got further for `patience`. Returns whether it is over.
fn poll(patience: Duration, mut advance: impl FnMut() -> Look) -> bool {
    static WAITING: AtomicUsize = AtomicUsize::new(0);
    let mut is_counted = false;
    let (mut since, mut attempt) = (Instant::now(), 0u32);
    let is_over = loop {
        match advance() {
            Look::Over => break true,
            Look::Further => (since, attempt) = (Instant::now(), 0),
            Look::Waiting { .. } if since.elapsed() <= patience => {}
            Look::Waiting { on_host: true } if !is_counted => {
                is_counted = true;
                WAITING.fetch_add(1, Relaxed);
            }
            Look::Waiting { on_host: true }
                if WAITING.load(Relaxed) < HELPERS && since.elapsed() < PATIENCE_ON_HOST => {}
            Look::Waiting { .. } => break false,
        }
        relax(attempt);
        attempt = attempt.saturating_add(1);
    };
    is_counted.then(|| WAITING.fetch_sub(1, Relaxed));
    is_over
}

fn park(handle: &mut *mut c_void, advance: Advance) {
    *handle = Box::into_raw(Box::new(Parked { advance, queries: 0 })).cast();
}

/// Finishes the current task's region, or parks it.
pub(super) fn finish_region(mut running: Running) {
    let on_host = running.runs_on_host();
    let look = move |is_over| if is_over { Look::Over } else { Look::Waiting { on_host } };
    match task_handle() {
        Some(handle) if !poll(PATIENCE, || look(running.is_done())) => {
            let mut running = Some(running);
            park(handle, Box::new(move || look(Running::finish_if_done(&mut running))));
        }
        _ => drop(running.finish()),
    }
}

/// The same for any other work of the current task.
pub(super) fn finish_work(mut advance: Advance) {
    match task_handle() {
        Some(handle) if !poll(PATIENCE, &mut advance) => park(handle, advance),
        Some(_) => {}
        None => _ = poll(Duration::MAX, advance),
    }
}

export! {
    fn __tgt_target_nowait_query(handle: *mut *mut c_void) {
        // SAFETY: libomp hands back the task's handle, on one thread at a time, and only we set it.
        unsafe {
            let Some(parked) = handle.as_ref().and_then(|handle| handle.cast::<Parked>().as_mut()) else { return };
            let is_over = match (parked.advance)() {
                Look::Over => true,
                Look::Further => {
                    parked.queries = 0;
                    poll(PATIENCE, &mut parked.advance)
                }
                Look::Waiting { .. } => {
                    // libomp asks again at once, so the waiting has to be done here.
                    relax(parked.queries.min(300));
                    parked.queries = parked.queries.saturating_add(1);
                    false
                }
            };
            if is_over {
                drop(Box::from_raw(handle.replace(core::ptr::null_mut()).cast::<Parked>()));
            }
        }
    }
}

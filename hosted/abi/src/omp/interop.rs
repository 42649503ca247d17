//! Interop objects: a queue of ours, lent to the program as the vendor's stream.

use super::devices;
use super::ffi::Ident;
use super::libomp::{self, Dependence};
use super::memory::FAILED;
use super::target::Target;
use crate::boundary::{Result, array, fatal, or_report};
use core::ffi::{c_int, c_void};
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use outboard_core::driver::Native;
use outboard_core::internal::prelude::*;
use outboard_engine::stream::Stream;
use parking_lot::Mutex;
use std::sync::Arc;

// Values of `omp_interop_rc_t`.
pub(super) const SUCCESS: c_int = 0;
pub(super) const EMPTY: c_int = -1;
pub(super) const OTHER: c_int = -6;

pub(super) const CUDA: i32 = 1;
pub(super) const CUDA_DRIVER: i32 = 2;

const WITH_QUEUE: i32 = 1;
/// The object is for a `dispatch` construct, and the runtime keeps it.
const IMPLICIT: u32 = 1;
const NOWAIT: u32 = 2;

/// One entry of `prefer_type`.
#[repr(C)]
struct Preference {
    runtime: i32,
    attributes: u32,
    own_attributes: i64,
}

#[repr(C)]
struct Context {
    version: u32,
    flags: u32,
    thread: c_int,
}

#[repr(C)]
struct Dependences {
    counts: [c_int; 2],
    lists: [*mut Dependence; 2],
}

type Callback = unsafe extern "C" fn(*const Interop, *mut c_void);

/// What an `omp_interop_t` points to: the inside of an `Arc`.
pub(crate) struct Interop {
    pub(super) target: &'static Target,
    /// The foreign runtime. The CPU device has none.
    pub(super) runtime: Option<i32>,
    pub(super) native: Native,
    pub(super) stream: Option<u64>,
    queue: Mutex<Option<Stream>>,
    callbacks: Mutex<Vec<(Callback, usize)>>,
    /// The thread that an implicit object is kept for.
    owner: Option<c_int>,
    /// It is implicit, and has been handed out since its last barrier.
    pending: AtomicBool,
}

static IMPLICIT_OBJECTS: Mutex<Vec<Arc<Interop>>> = Mutex::new(Vec::new());
/// How many objects are pending. libomp asks at every barrier, so that must cost next to nothing.
static PENDING: AtomicUsize = AtomicUsize::new(0);

impl Interop {
    fn get(
        device: i64,
        with_queue: bool,
        preferences: &[Preference],
        owner: Option<c_int>,
    ) -> Result<*const Self> {
        let Some(target) = devices::for_construct(device)? else { return Ok(core::ptr::null()) };
        super::deferred_waits::stop();
        let preferred = preferences
            .iter()
            .map(|preference| preference.runtime)
            .find(|runtime| [CUDA, CUDA_DRIVER].contains(runtime));
        let runtime = (target.device.facts().interop == Some(outboard_backend::Interop::Cuda))
            .then(|| preferred.unwrap_or(CUDA));
        let suits = |kept: &&Arc<Self>| {
            (kept.owner, kept.target.number, kept.runtime, kept.stream.is_some())
                == (owner, target.number, runtime, with_queue)
        };
        if let Some(kept) = IMPLICIT_OBJECTS.lock().iter().find(suits) {
            kept.set_pending(true);
            return Ok(Arc::as_ptr(kept));
        }
        let native = target.executor().native()?;
        let lease = with_queue.then(|| target.executor().lease()).transpose()?;
        let queue = lease.map(|lease| Stream::new(target.device, lease, ()));
        target.executor().attach_thread();
        let interop = Arc::new(Self {
            target,
            runtime,
            native,
            stream: queue.as_ref().map(Stream::expose),
            queue: Mutex::new(queue),
            callbacks: Mutex::default(),
            owner,
            pending: AtomicBool::new(false),
        });
        if owner.is_some() {
            interop.set_pending(true);
            IMPLICIT_OBJECTS.lock().push(Arc::clone(&interop));
        }
        Ok(Arc::into_raw(interop))
    }

    fn set_pending(&self, pending: bool) {
        match (self.pending.swap(pending, Relaxed), pending) {
            (false, true) => _ = PENDING.fetch_add(1, Relaxed),
            (true, false) => _ = PENDING.fetch_sub(1, Relaxed),
            _ => {}
        }
    }

    /// Waits for what the program has put in the stream, and then runs the callbacks. If that work
    /// failed, so would whatever relies on it, and a construct cannot report that.
    fn barrier(&self) {
        self.set_pending(false);
        if let Err(error) = self.target.device.check_fork() {
            fatal(format_args!("an interop object on device {}: {error}", self.target.number));
        }
        let waited = self.queue.lock().as_ref().map(Stream::wait);
        if let Some(Err(error)) = waited {
            fatal(format_args!(
                "work in an interop object's stream on device {}: {error}",
                self.target.number
            ));
        }
        let callbacks = core::mem::take(&mut *self.callbacks.lock());
        for (callback, data) in callbacks {
            // SAFETY: the program gave the two together.
            unsafe { callback(self, core::ptr::with_exposed_provenance_mut(data)) };
        }
    }

    /// # Safety
    ///
    /// `interop` is from [`Interop::get`], and is not used again.
    unsafe fn destroy(interop: *const Self) -> Result<()> {
        // SAFETY: the caller's promise.
        let interop = unsafe { Arc::from_raw(interop) };
        IMPLICIT_OBJECTS.lock().retain(|kept| !Arc::ptr_eq(kept, &interop));
        interop.barrier();
        let queue = interop.queue.lock().take();
        Ok(queue.map_or(Ok(()), |queue| queue.close().0)?)
    }
}

/// Waits for the tasks that a construct depends on. Doing so even with `nowait` is allowed, and
/// orders the tasks that follow.
///
/// # Safety
///
/// The lists are the compiler's, and the number is this thread's.
unsafe fn meet(location: *const Ident, thread: c_int, dependences: Option<&Dependences>) {
    if let Some(&Dependences { counts, lists }) = dependences.filter(|given| given.counts != [0; 2])
    {
        // SAFETY: the caller's promise.
        unsafe {
            libomp::__kmpc_omp_wait_deps(
                location.cast(),
                thread,
                counts[0],
                lists[0],
                counts[1],
                lists[1],
            )
        };
    }
}

fn listed(count: c_int, list: *mut Dependence) -> Dependences {
    Dependences { counts: [count, 0], lists: [list, null_mut()] }
}

export! {
    fn __tgt_interop_get(
        location: *const Ident, kind: i32, device: i64, count: i32, preferences: *const c_void, context: *const c_void, dependences: *const c_void,
    ) -> *const c_void {
        // SAFETY: these are the compiler's.
        let (context, preferences) = unsafe {
            let context = &*context.cast::<Context>();
            meet(location, context.thread, dependences.cast::<Dependences>().as_ref());
            (context, array(preferences.cast(), count.max(0) as usize))
        };
        let owner = (context.flags & IMPLICIT != 0).then_some(context.thread);
        or_report("interop init", core::ptr::null(), || Interop::get(device, kind == WITH_QUEUE, preferences, owner)).cast()
    }

    fn __tgt_interop_use60(location: *const Ident, interop: *const Interop, context: *const c_void, dependences: *const c_void) -> c_int {
        // SAFETY: these are the compiler's, and the object is null or ours.
        unsafe {
            let (context, dependences) = (&*context.cast::<Context>(), dependences.cast::<Dependences>().as_ref());
            meet(location, context.thread, dependences);
            let Some(interop) = interop.as_ref() else { return FAILED };
            // The stream keeps its own order, and the owner's next barrier waits for it.
            if context.flags & NOWAIT != 0 && dependences.is_none() && interop.owner.is_some() {
                interop.set_pending(true);
            } else {
                interop.barrier();
            }
        }
        0
    }

    fn __tgt_interop_release(location: *const Ident, interop: *const Interop, context: *const c_void, dependences: *const c_void) -> c_int {
        // SAFETY: these are the compiler's, and the object is null or ours.
        unsafe {
            meet(location, (*context.cast::<Context>()).thread, dependences.cast::<Dependences>().as_ref());
            if interop.is_null() { FAILED } else { or_report("interop destroy", FAILED, || Interop::destroy(interop).map(|()| 0)) }
        }
    }

    /// clang passes the same kind for `target` as for `target, targetsync`, so each object has a queue.
    fn __tgt_interop_init(location: *const Ident, thread: c_int, variable: *mut *const Interop, _kind: i32, device: i32, count: c_int, list: *mut Dependence, _nowait: i32) {
        // SAFETY: these are the compiler's.
        unsafe {
            meet(location, thread, Some(&listed(count, list)));
            variable.write(or_report("interop init", core::ptr::null(), || Interop::get(device.into(), true, &[], None)));
        }
    }

    fn __tgt_interop_use(location: *const Ident, thread: c_int, variable: *mut *const Interop, _device: i32, count: c_int, list: *mut Dependence, _nowait: i32) {
        // SAFETY: these are the compiler's, and the object is null or ours.
        unsafe {
            meet(location, thread, Some(&listed(count, list)));
            variable.read().as_ref().inspect(|interop| interop.barrier());
        }
    }

    fn __tgt_interop_destroy(location: *const Ident, thread: c_int, variable: *mut *const Interop, _device: i32, count: c_int, list: *mut Dependence, _nowait: i32) {
        // SAFETY: these are the compiler's, and the object is null or ours.
        unsafe {
            meet(location, thread, Some(&listed(count, list)));
            if !variable.read().is_null() {
                or_report("interop destroy", (), || Interop::destroy(variable.read()));
                variable.write(core::ptr::null());
            }
        }
    }

    /// libomp calls this where a thread synchronises.
    fn __tgt_target_sync(_location: *const Ident, thread: c_int, _task: *mut c_void, _event: *mut c_void) {
        if PENDING.load(Relaxed) != 0 {
            let is_due = |kept: &&Arc<Interop>| kept.owner == Some(thread) && kept.pending.load(Relaxed);
            let due: Vec<_> = IMPLICIT_OBJECTS.lock().iter().filter(is_due).cloned().collect();
            due.iter().for_each(|interop| interop.barrier());
        }
    }

    /// The callback runs once, at the object's next barrier.
    fn ompx_interop_add_completion_callback(interop: *const Interop, callback: Option<Callback>, data: *mut c_void) -> c_int {
        // SAFETY: the object is null or ours.
        let Some(interop) = (unsafe { interop.as_ref() }) else { return EMPTY };
        let Some(callback) = callback else { return OTHER };
        interop.callbacks.lock().push((callback, data.expose_provenance()));
        SUCCESS
    }
}

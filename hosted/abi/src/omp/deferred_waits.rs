//! `OUTBOARD_DEFER_WAITS`: a construct that returns nothing to the host is only queued.
//!
//! The wait comes when the program could first see a result. Every routine through which it could
//! calls [`wait`]. Where it gains a way to see results without calling us, such as pinned memory,
//! [`stop`] ends the deferring for good.
//!
//! Only the main thread defers, and only until another thread uses a device. So all deferred work is
//! on one queue, and one thread's kernel never waits behind another's.
//!
//! Under a profile nothing is deferred, but the same rules tell it which constructs could be.

use super::arguments::Arguments;
use super::ffi::map;
use super::kernel::Kernel;
use super::target::Target;
use crate::boundary::fatal;
use core::fmt::Display;
use core::sync::atomic::{
    AtomicBool,
    Ordering::{Acquire, Release},
};
use outboard_core::driver::{Capabilities, MemoryKind};
use outboard_core::executor::PinMapped;
use outboard_core::heap::Pool;
use outboard_core::internal::Unwaited;
use outboard_core::internal::prelude::*;
use outboard_engine::lock::{DEFERRED_WAITS, Mutex, MutexGuard};
use outboard_engine::{Plan, Trail, settings};
use outboard_process::{calls, program, state, threads};
use outboard_tools::profile;
use std::sync::Arc;

struct Deferred {
    target: &'static Target,
    /// `None` while a construct's plan has it.
    work: Option<Box<Unwaited>>,
    trail: Option<Trail>,
}

/// False once deferring has stopped and its work has been waited for.
static IS_ON: AtomicBool = AtomicBool::new(false);
/// Whether the program can reach a device other than through OpenMP's routines.
static HAS_OTHER_WAYS: AtomicBool = AtomicBool::new(true);
static DEFERRED: Mutex<DEFERRED_WAITS, Option<Deferred>> = Mutex::new(None);

/// Call it before the first device is used.
pub(super) fn start() {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        if settings().defer_waits || profile::is_wanted() {
            // Each call of `outboard.h` that can touch a device needs one of these before it.
            let other_front_ends = [
                c"olInit",
                c"GOMP_offload_register_ver",
                c"ob_device_get",
                c"ob_device_find",
                c"ob_memory_find",
                c"ob_free",
            ];
            let is_closed = program::limits().is_closed && !program::names_any(&other_front_ends);
            HAS_OTHER_WAYS.store(!is_closed, Release);
            IS_ON.store(true, Release);
        }
    });
}

#[inline]
pub(super) fn is_on() -> bool {
    IS_ON.load(Acquire)
}

fn finish(deferred: &mut Option<Deferred>) {
    let Some(Deferred { target, work, trail }) = deferred.take() else { return };
    let waited = work.map_or(Ok(()), |work| target.executor().finish_unwaited(work));
    // SAFETY: its queue has been waited for.
    if let Err(error) = waited.and_then(|()| trail.map_or(Ok(()), |trail| unsafe { trail.end() })) {
        blame_earlier(target, None, &error);
        fatal(format_args!("an earlier construct on device {}: {error}", target.number));
    }
}

/// Ends the program if the failure is the fault of a kernel that nobody had waited for, unless that is
/// the `current` one.
#[cold]
pub(super) fn blame_earlier(target: &Target, current: Option<&Kernel>, failure: &dyn Display) {
    let is_earlier = |kernel: &Arc<Kernel>| current.is_none_or(|it| !core::ptr::eq(it, &**kernel));
    if let Some(kernel) = target.faulted_kernel().filter(is_earlier) {
        fatal(format_args!(
            "an earlier target region on device {}: {kernel}: {failure}",
            target.number
        ));
    }
}

#[cold]
fn finish_now(stops: bool) {
    // A forked child cannot use the queue, and may have inherited the lock.
    if !state::is_forked() {
        let _inside = calls::enter();
        let mut deferred = DEFERRED.lock();
        finish(&mut deferred);
        if stops {
            IS_ON.store(false, Release);
        }
    }
}

/// Waits for the constructs that were only queued, or ends the program if one has failed.
#[inline]
pub(super) fn wait() {
    if is_on() {
        finish_now(!threads::is_main());
    }
}

/// The same, whichever thread loads or unloads a library's images.
pub(super) fn wait_for_loading() {
    if is_on() {
        finish_now(false);
    }
}

/// The same, and no later construct is deferred.
#[inline]
pub(super) fn stop() {
    if is_on() {
        finish_now(true);
    }
}

/// Call it before the program gets or gives the address of device memory. It could pass that to
/// another library at any later time, unless it has none.
#[inline]
pub(super) fn hand_out() {
    if is_on() {
        finish_now(HAS_OTHER_WAYS.load(Acquire) || !threads::is_main());
    }
}

/// Call it before the program gets memory of this pool.
#[inline]
pub(super) fn before_allocating(pool: Pool) {
    if pool.kind() == MemoryKind::Device { hand_out() } else { stop() }
}

/// The right to queue one construct behind the deferred ones.
pub(super) struct Turn(MutexGuard<'static, DEFERRED_WAITS, Option<Deferred>>);

/// Gives a construct its turn if `may_defer` says so. Otherwise it waits for the deferred ones.
#[inline]
pub(super) fn turn(target: &'static Target, may_defer: impl FnOnce() -> bool) -> Option<Turn> {
    if is_on() { take_turn(target, may_defer()) } else { None }
}

fn take_turn(target: &'static Target, may_defer: bool) -> Option<Turn> {
    let (device, executor) = (target.device, target.executor());
    let may_defer = may_defer
        && threads::is_main()
        && !super::libomp::in_parallel()
        && !target.shows_results.load(Acquire)
        && device.tuning().pin_mapped == PinMapped::Never
        && !device.serve_kernels()
        && device.info().has(Capabilities::HOST_MEMORY)
        && !executor.uses_host_memory();
    if !may_defer || !settings().defer_waits || device.observer().is_some() {
        if may_defer && !settings().defer_waits {
            profile::note_deferrable();
        }
        wait();
        return None;
    }
    let mut deferred = DEFERRED.lock();
    // One device's kernel may read another's memory.
    if deferred.as_ref().is_some_and(|it| !core::ptr::eq(it.target, target)) {
        finish(&mut deferred);
    }
    is_on().then(|| {
        deferred.get_or_insert_with(|| Deferred {
            target,
            work: Some(Unwaited::deferring()),
            trail: None,
        });
        Turn(deferred)
    })
}

impl Turn {
    fn deferred(&mut self) -> &mut Deferred {
        self.0.as_mut().expect("a turn has one")
    }

    /// Makes the plan's construct follow the deferred ones.
    pub(super) fn begin(&mut self, plan: &mut Plan) {
        self.deferred().work.take().into_iter().for_each(|work| plan.follow(work));
    }

    pub(super) fn trail(&mut self) -> outboard_core::Result<&mut Trail> {
        let Deferred { target, trail, .. } = self.deferred();
        let made = trail.take().map_or_else(|| Trail::new(target.device), Ok)?;
        Ok(trail.insert(made))
    }

    /// Takes the work back from a construct that has ended. A region gives its `arguments`.
    ///
    /// # Safety
    ///
    /// The memory that the construct has uploaded is still valid.
    pub(super) unsafe fn end(mut self, plan: &mut Plan, arguments: Option<Arguments>) {
        let deferred = self.deferred();
        let executor = deferred.target.executor();
        deferred.work = plan.take_unwaited();
        if !deferred.work.as_ref().is_some_and(|work| work.has_work()) {
            deferred.trail.iter_mut().for_each(Trail::clear);
        }
        // Another library's pointer may now be in a kernel's hands, and stay in device memory.
        let literals =
            arguments.into_iter().flat_map(Arguments::iter).filter(|it| it.is(map::LITERAL));
        let mut words = literals.map(|it| it.base);
        // SAFETY: the caller's promise.
        let has_foreign = HAS_OTHER_WAYS.load(Acquire)
            && unsafe { executor.gives_foreign_pointer(plan, &mut words) };
        // Such a device can use a host pointer that was never mapped.
        let reaches_host = arguments.is_some()
            && deferred.target.device.info().has(Capabilities::PAGEABLE_ACCESS)
            && plan.has_unmapped();
        if has_foreign || reaches_host {
            finish(&mut self.0);
            IS_ON.store(false, Release);
        }
    }
}

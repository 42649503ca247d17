//! Runs the members of a chain in its head's task.

use crate::omp::libomp::{self, Task, TaskBody};
use crate::omp::nowait::Look;
use crate::omp::running::Running;
use core::cell::Cell;
use core::ffi::c_int;
use outboard_process::state::PerProcess;
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::VecDeque;
use std::sync::Arc;

/// A target task that has not completed, with its own code.
#[derive(Clone, Copy)]
pub(super) struct Member {
    task: *mut Task,
    body: TaskBody,
}

// SAFETY: libomp lets any thread run a task.
unsafe impl Send for Member {}

impl Member {
    /// # Safety
    ///
    /// The task has been allocated, and libomp will not run it before its body has been replaced.
    pub(super) unsafe fn new(task: *mut Task) -> Self {
        // SAFETY: the caller's promise.
        Self { task, body: unsafe { (*task).body } }
    }

    pub(super) fn address(self) -> usize {
        self.task.addr()
    }

    /// Makes libomp run this in place of the task's own code.
    pub(super) fn replace_body(self, body: TaskBody) {
        // SAFETY: the promise made to `new`.
        unsafe { (*self.task).body = body };
    }

    /// Gives libomp a member whose work is over, to run `body` and then complete it.
    fn release(self, thread: c_int, body: TaskBody) {
        self.replace_body(body);
        // SAFETY: the task has not been given to libomp, and the number is this thread's.
        unsafe { libomp::__kmpc_omp_task(core::ptr::null(), thread, self.task) };
    }
}

/// Has libomp complete these members, which frees them and tells their parent. That takes as long as
/// their launches did, so the last of them does it for the others, on another thread.
fn complete(thread: c_int, mut members: Vec<Member>) {
    static OTHERS: PerProcess<Mutex<FxHashMap<usize, Vec<Member>>>> = PerProcess::new();
    unsafe extern "C" fn nothing(_: c_int, _: *mut Task) -> c_int {
        0
    }
    unsafe extern "C" fn release_others(thread: c_int, task: *mut Task) -> c_int {
        let others = OTHERS.get().lock().remove(&task.addr());
        others.into_iter().flatten().for_each(|member| member.release(thread, nothing));
        0
    }
    if let Some(last) = members.pop() {
        OTHERS.get().lock().insert(last.address(), members);
        last.release(thread, release_others);
    }
}

/// The members that have joined a chain since its head last looked. It is `None` once the chain is over.
pub(super) struct Waiting(Mutex<Option<VecDeque<Member>>>);

impl Default for Waiting {
    fn default() -> Self {
        Self(Mutex::new(Some(VecDeque::new())))
    }
}

impl Waiting {
    /// Returns false if the chain is over.
    pub(super) fn push(&self, member: Member) -> bool {
        self.0.lock().as_mut().map(|members| members.push_back(member)).is_some()
    }
}

/// The tasks' code that has been seen to launch a region. Other code may be a data construct, or a
/// region that runs on the host, and must not start before the kernels in front of it have ended.
static REGIONS: PerProcess<Mutex<FxHashSet<usize>>> = PerProcess::new();

/// Call it when a library is unloaded, since other code may come to lie at its addresses.
pub(super) fn forget_code() {
    REGIONS.get().lock().clear();
}

thread_local! {
    /// While a member's code runs: its head's task, and the place for the member's region.
    static CURRENT: Cell<(usize, *mut Option<Running>)> = const { Cell::new((0, core::ptr::null_mut())) };
}

/// If a member's code is making this call: the place that holds the region which it is to follow, if
/// there is one, and in which it is to leave its own.
pub(in crate::omp) fn place<'a>() -> Option<&'a mut Option<Running>> {
    let (task, place) = CURRENT.get();
    // A region on the host may run other tasks on this thread, whose regions are not the member's.
    let is_member = task != 0 && libomp::thread().and_then(libomp::current_task) == Some(task);
    // SAFETY: `Head::run` keeps the place while the member's code runs, which makes one such call at a time.
    is_member.then(|| unsafe { &mut *place })
}

pub(super) struct Head {
    /// The address of its own task, which libomp completes by itself.
    own: usize,
    waiting: Arc<Waiting>,
    /// The members that it has taken and not run, oldest first.
    next: VecDeque<Member>,
    /// The last region, if that has not been waited for, and the members that complete when it has.
    region: Option<Running>,
    queued: Vec<Member>,
    /// The last region that it ran was on a CPU device.
    on_host: bool,
}

impl Head {
    pub(super) fn new(first: Member, waiting: Arc<Waiting>) -> Self {
        Self {
            own: first.address(),
            waiting,
            next: [first].into(),
            region: None,
            queued: Vec::new(),
            on_host: false,
        }
    }

    /// Does all that needs no wait for the device. Call it in the head's task.
    pub(super) fn advance(&mut self) -> Look {
        let (thread, mut is_further) = (libomp::thread().unwrap_or(0), false);
        loop {
            if self.next.is_empty() {
                let mut waiting = self.waiting.0.lock();
                self.next = waiting.as_mut().map(core::mem::take).unwrap_or_default();
                if self.next.is_empty() && self.region.is_none() {
                    *waiting = None;
                    return Look::Over;
                }
            }
            let is_region = |next: &Member| REGIONS.get().lock().contains(&(next.body as usize));
            let can_follow = |next: &mut Member| {
                self.region.as_ref().is_none_or(|it| it.can_pass_on() && is_region(next))
            };
            if let Some(member) = self.next.pop_front_if(can_follow) {
                self.run(thread, member);
                self.on_host = self.region.as_ref().map_or(self.on_host, Running::runs_on_host);
            } else if !Running::finish_if_done(&mut self.region) {
                let on_host = self.on_host;
                return if is_further { Look::Further } else { Look::Waiting { on_host } };
            }
            is_further = true;
            // Completing them wakes every helper thread, which would take the next CPU kernels' cores.
            if self.region.is_none() && (!self.on_host || self.next.is_empty()) {
                complete(thread, core::mem::take(&mut self.queued));
            }
        }
    }

    fn run(&mut self, thread: c_int, member: Member) {
        let follows = self.region.is_some();
        let outer =
            CURRENT.replace((libomp::current_task(thread).unwrap_or(0), &raw mut self.region));
        // SAFETY: this is the task's own code, and all that it depends on has completed or is queued
        // where its kernel will follow.
        unsafe { (member.body)(thread, member.task) };
        CURRENT.set(outer);
        if !follows && self.region.is_some() {
            REGIONS.get().lock().insert(member.body as usize);
        }
        if member.address() != self.own {
            self.queued.push(member);
        }
    }
}

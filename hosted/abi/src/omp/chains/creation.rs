//! Gathers target tasks into chains as the program creates them.
//!
//! libomp does not tell us of dependences. So we see the program's calls through its import slots.

use super::head::{self, Head, Member, Waiting};
use crate::boundary::{array, fatal, guard, quick};
use crate::omp::libomp::{self, Dependence, Task, TaskBody};
use crate::omp::nowait::{self, Look};
use core::cell::Cell;
use core::ffi::{CStr, c_int, c_void};
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use core::sync::atomic::{AtomicBool, AtomicU64};
use outboard_process::files::{self, Mapped, find_mapped};
use outboard_process::state::PerProcess;
use outboard_process::{imports, program};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use smallvec::SmallVec;
use std::sync::Arc;

const ALLOCATE: &CStr = c"__kmpc_omp_target_task_alloc";
const SUBMIT: &CStr = c"__kmpc_omp_task_with_deps";
/// A flag of a task with private C++ objects.
const HAS_DESTRUCTORS: c_int = 8;
/// How code from GCC, which libomp also serves, creates tasks with dependences.
const OF_GCC: [&CStr; 2] = [c"GOMP_task", c"GOMP_target_ext"];

/// What the members of a chain have in common.
#[derive(PartialEq)]
struct Clauses {
    dependences: SmallVec<[Dependence; 4]>,
    device: i64,
    /// All members run in the head's task, and so with its default device.
    default_device: i64,
}

#[derive(Default)]
struct Chains {
    /// By [task](libomp::current_task): the chain that its next child can join.
    open: FxHashMap<usize, (Clauses, Arc<Waiting>)>,
    /// By address: the heads that libomp has not started, each with its parent.
    heads: FxHashMap<usize, (usize, Member, Arc<Waiting>)>,
}

static CHAINS: PerProcess<Mutex<Chains>> = PerProcess::new();
/// Whether any chain is open. While none is, host tasks need no lock.
static HAS_OPEN: AtomicBool = AtomicBool::new(false);
/// An address in each file whose calls we see.
static SEEN: Mutex<Vec<u64>> = Mutex::new(Vec::new());

thread_local! {
    /// The address of the target task that this thread has just allocated, with its code and its device.
    /// It stays behind if the task has no dependences, and a host task may then get the same address.
    static ALLOCATED: Cell<(usize, usize, i64)> = const { Cell::new((0, 0, 0)) };
}

/// Starts seeing the tasks of the library that holds `address`, as it registers.
pub(in crate::omp) fn library_added(address: u64) {
    let ours = [(ALLOCATE, allocate as *const () as usize), (SUBMIT, submit as *const () as usize)];
    let slots = find_mapped(|file| {
        let has_tasks =
            file.holds(address) && (file.names_symbol(ALLOCATE) || file.names_symbol(SUBMIT));
        has_tasks.then(|| ours.map(|(name, function)| (imports::slots(file, name), function)))
    });
    let Some(slots) = slots.filter(|_| libomp::is_alone()) else { return };
    let mut seen = SEEN.lock();
    let divert = |(slots, ours): &(Vec<imports::Slot>, _)| {
        // SAFETY: the library is loaded, the lock is held, and our functions pass their calls on to libomp.
        slots.iter().all(|it| unsafe { it.replace(*ours) }.is_some())
    };
    if slots.iter().all(divert) {
        seen.push(address);
    }
}

pub(in crate::omp) fn library_removed(address: u64) {
    SEEN.lock().retain(|&seen| seen != address);
    head::forget_code();
}

/// Whether no loaded file can create a task with dependences behind our back.
fn sees_every_task() -> bool {
    /// Twice the loader's count of loads when we last looked, plus the answer.
    static KNOWN: AtomicU64 = AtomicU64::new(0);
    let (loads, known) = (files::loads(), KNOWN.load(Relaxed));
    if known >> 1 == loads {
        return known & 1 == 1;
    }
    let seen = SEEN.lock().clone();
    let is_unseen = |file: &Mapped<'_>| {
        let names_unseen = file.names_symbol(SUBMIT) && !seen.iter().any(|&it| file.holds(it));
        !program::is_runtime(file)
            && (names_unseen || OF_GCC.iter().any(|it| file.names_symbol(it)))
    };
    let answer = find_mapped(|file| is_unseen(file).then_some(())).is_none();
    KNOWN.store(loads << 1 | u64::from(answer), Relaxed);
    answer
}

unsafe extern "C" fn allocate(
    location: *const c_void,
    thread: c_int,
    flags: c_int,
    size: usize,
    shared: usize,
    body: TaskBody,
    device: i64,
) -> *mut Task {
    // SAFETY: these are the program's arguments for this very function.
    let task = unsafe {
        libomp::__kmpc_omp_target_task_alloc(location, thread, flags, size, shared, body, device)
    };
    let task = task.unwrap_or_default();
    let has_destructors = flags & HAS_DESTRUCTORS != 0;
    nowait::note_task(task.addr(), has_destructors);
    // Its private objects must be destroyed before the tasks that depend on it start.
    ALLOCATED.set(if has_destructors { (0, 0, 0) } else { (task.addr(), body as usize, device) });
    task
}

unsafe extern "C" fn submit(
    location: *const c_void,
    thread: c_int,
    task: *mut Task,
    count: c_int,
    list: *mut Dependence,
    more: c_int,
    more_list: *mut Dependence,
) -> c_int {
    let has_joined = quick("creating a task", || {
        let (allocated, body, device) = ALLOCATED.take();
        // SAFETY: the program gives that many dependences.
        let dependences = unsafe { array(list, count.max(0) as usize) };
        // SAFETY: the task is the program's, and libomp has not been told to run it.
        let is_target = allocated == task.addr() && unsafe { (*task).body } as usize == body;
        let is_member = is_target
            && more == 0
            && Dependence::order_tasks(dependences)
            && libomp::runs_every_task();
        let Some(parent) = libomp::current_task(thread).filter(|_| is_member && sees_every_task())
        else {
            interrupt();
            return false;
        };
        let default_device = libomp::default_device();
        let clauses = Clauses { dependences: dependences.into(), device, default_device };
        // SAFETY: the task is the program's, and libomp has not been told to run it.
        CHAINS.get().lock().add(parent, clauses, unsafe { Member::new(task) })
    });
    if has_joined {
        return 0;
    }
    // SAFETY: as in `allocate`. It is outside the guard, since libomp may run any of the program's tasks here.
    unsafe {
        libomp::__kmpc_omp_task_with_deps(location, thread, task, count, list, more, more_list)
    }
    .unwrap_or(0)
}

/// Call it before the current task creates a task with dependences that is no member of a chain.
pub(in crate::omp) fn interrupt() {
    if HAS_OPEN.load(Acquire)
        && let Some(parent) = libomp::thread().and_then(libomp::current_task)
    {
        CHAINS.get().lock().close(parent);
    }
}

impl Chains {
    /// Returns whether the task has joined a chain. If not, it is the head of a new one.
    fn add(&mut self, parent: usize, clauses: Clauses, member: Member) -> bool {
        let open = self.open.get(&parent).filter(|(theirs, _)| *theirs == clauses);
        if open.is_some_and(|(_, waiting)| waiting.push(member)) {
            return true;
        }
        let waiting = Arc::new(Waiting::default());
        member.replace_body(run_head);
        self.heads.insert(member.address(), (parent, member, Arc::clone(&waiting)));
        self.open.insert(parent, (clauses, waiting));
        HAS_OPEN.store(true, Release);
        false
    }

    fn close(&mut self, parent: usize) {
        self.open.remove(&parent);
        HAS_OPEN.store(!self.open.is_empty(), Release);
    }
}

/// What libomp runs for a head.
unsafe extern "C" fn run_head(_thread: c_int, task: *mut Task) -> c_int {
    let Some((parent, first, waiting)) = CHAINS.get().lock().heads.remove(&task.addr()) else {
        fatal(format_args!("a target task that was created before a fork was started after it"));
    };
    let mut head = Head::new(first, Arc::clone(&waiting));
    let advance = move || {
        let look = head.advance();
        if look == Look::Over {
            let mut chains = CHAINS.get().lock();
            if chains.open.get(&parent).is_some_and(|(_, open)| Arc::ptr_eq(open, &waiting)) {
                chains.close(parent);
            }
        }
        look
    };
    guard("a target task", || nowait::finish_work(Box::new(advance)));
    0
}

//! The host OpenMP runtime's functions, found at run time so that we link to no version of it.

use crate::boundary::{array, guard};
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::ptr::{null, null_mut};
use core::sync::atomic::{
    AtomicPtr,
    Ordering::{Acquire, Release},
};
use outboard_process::{exports, files, state};

/// Looks a function up until it is found. The name ends in a zero byte.
/// It also finds a libomp that was not loaded globally, such as a Python extension's.
/// No lock is held, because `dlsym` takes the loader's.
fn find(cache: &AtomicPtr<c_void>, name: &str) -> *mut c_void {
    if cache.load(Acquire).is_null() {
        // SAFETY: a plain look-up.
        let mut found = unsafe { libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr().cast()) };
        if found.is_null()
            && let Some(path) = files::libomp()
        {
            // SAFETY: this loads nothing. The handle is kept, so that the function stays.
            found = unsafe {
                let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD);
                if library.is_null() { library } else { libc::dlsym(library, name.as_ptr().cast()) }
            };
        }
        cache.store(found, Release);
    }
    cache.load(Acquire)
}

/// Each function returns `None` if there is no libomp.
macro_rules! imports {
    ($(fn $name:ident($($argument:ident: $type:ty),*) -> $returned:ty;)*) => {
    /// Where each is, or null.
    #[allow(non_upper_case_globals, reason = "they have the functions' names")]
    mod found {
        use super::*;
        $(pub(super) static $name: AtomicPtr<c_void> = AtomicPtr::new(null_mut());)*
    }

    /// Call it when a library registers. A region that a constructor is waiting for could not look a
    /// function up, because the constructor's thread holds the loader's lock.
    pub(super) fn look_up_all() {
        $(find(&found::$name, concat!(stringify!($name), "\0"));)*
        // SAFETY: this only clears the error of a look-up that failed.
        unsafe { libc::dlerror() };
    }

    $(
        #[inline]
        pub(super) unsafe fn $name($($argument: $type),*) -> Option<$returned> {
            let name = concat!(stringify!($name), "\0");
            // SAFETY: the signature is libomp's, and the caller keeps its rules.
            unsafe {
                let function: Option<unsafe extern "C" fn($($type),*) -> $returned> = core::mem::transmute(find(&found::$name, name));
                Some(function?($($argument),*))
            }
        }
    )*};
}

/// One dependence of a task.
#[repr(C)]
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Dependence {
    address: usize,
    len: usize,
    flags: u8,
}

impl Dependence {
    /// Whether tasks that all have these dependences run one after another, in the order of their creation.
    pub(super) fn order_tasks(list: &[Self]) -> bool {
        const IN: u8 = 1;
        const OUT: u8 = 2;
        list.iter().all(|it| it.flags & !(IN | OUT) == 0 && it.address != usize::MAX)
            && list.iter().any(|it| it.flags & OUT != 0 && it.address != 0)
    }
}

/// The part of a task that compiled code sees.
#[repr(C)]
pub(super) struct Task {
    shared: *mut c_void,
    pub(super) body: TaskBody,
    rest: [usize; 3],
}

pub(super) type TaskBody = unsafe extern "C" fn(c_int, *mut Task) -> c_int;

imports! {
    fn omp_get_default_device() -> c_int;
    fn omp_in_parallel() -> c_int;
    fn omp_get_cancellation() -> c_int;
    fn omp_get_thread_num() -> c_int;
    fn __kmpc_global_thread_num(location: *const c_void) -> c_int;
    fn __kmpc_aligned_alloc(thread: c_int, align: usize, size: usize, allocator: usize) -> *mut c_void;
    fn __kmpc_calloc(thread: c_int, count: usize, size: usize, allocator: usize) -> *mut c_void;
    fn __kmpc_omp_has_task_team(thread: c_int) -> bool;
    fn __kmpc_omp_get_target_async_handle_ptr(thread: c_int) -> *mut *mut c_void;
    fn __kmpc_omp_target_task_alloc(location: *const c_void, thread: c_int, flags: c_int, size: usize, shared_size: usize, body: TaskBody, device: i64) -> *mut Task;
    fn __kmpc_omp_task_with_deps(location: *const c_void, thread: c_int, task: *mut Task, count: c_int, list: *mut Dependence, more: c_int, more_list: *mut Dependence) -> c_int;
    fn __kmpc_omp_task(location: *const c_void, thread: c_int, task: *mut Task) -> c_int;
    fn __kmpc_omp_taskwait(location: *const c_void, thread: c_int) -> c_int;
    fn __kmpc_omp_wait_deps(location: *const c_void, thread: c_int, count: c_int, list: *mut Dependence, more: c_int, more_list: *mut Dependence) -> ();
    fn ompt_libomp_connect(client: *const c_void) -> ();
}

/// Whether this is a thread of a team that libomp is ending at exit. The destructors of its thread-local
/// objects may run regions, but libomp has taken its state apart, and would crash if it were asked.
#[inline]
fn is_dismissed() -> bool {
    #[cold]
    fn is_outside_its_team() -> bool {
        let libomp = files::at(found::omp_get_thread_num.load(Acquire).addr() as u64);
        // SAFETY: this much of a thread's state lasts.
        let is_worker = unsafe { omp_get_thread_num() }.is_some_and(|number| number != 0);
        let Some(libomp) = libomp.filter(|_| is_worker) else { return false };
        let mut is_called_by_libomp = false;
        files::walk_stack(|address| {
            is_called_by_libomp = libomp.addresses.contains(&(address as u64));
            !is_called_by_libomp
        });
        !is_called_by_libomp
    }
    state::is_exiting() && is_outside_its_team()
}

pub(super) fn default_device() -> i64 {
    thread_local! {
        static LAST: Cell<c_int> = const { Cell::new(0) };
    }
    if !is_dismissed() {
        // SAFETY: it has no preconditions.
        LAST.set(unsafe { omp_get_default_device() }.unwrap_or(0));
    }
    LAST.get().into()
}

/// Whether libomp could not start teams on this thread.
pub(super) fn in_parallel() -> bool {
    // SAFETY: it has no preconditions.
    is_dismissed() || unsafe { omp_in_parallel() }.is_some_and(|inside| inside != 0)
}

/// libomp's number for this thread.
pub(super) fn thread() -> Option<c_int> {
    // SAFETY: the location may be null.
    unsafe { __kmpc_global_thread_num(null()) }
}

/// A number that stands for the task which this thread of libomp's is running, as long as that task or
/// any of its children lives.
pub(super) fn current_task(thread: c_int) -> Option<usize> {
    // SAFETY: the number is this thread's. The answer is an address inside the task's record.
    unsafe { __kmpc_omp_get_target_async_handle_ptr(thread) }
        .map(|it| it.addr())
        .filter(|&it| it != 0)
}

/// Whether the process has just one libomp, so that a call which any file makes can be passed on to it.
pub(super) fn is_alone() -> bool {
    let (ours, mut count) = (found::__kmpc_omp_task_with_deps.load(Acquire).addr() as u64, 0);
    let other = files::find_mapped(|file| {
        let function = exports::function(file, c"__kmpc_omp_task_with_deps")?;
        count += 1;
        (function != ours).then_some(())
    });
    other.is_none() && count == 1 && !found::__kmpc_omp_target_task_alloc.load(Acquire).is_null()
}

/// Whether no task can be cancelled, which would keep its code from running.
pub(super) fn runs_every_task() -> bool {
    // SAFETY: it has no preconditions.
    unsafe { omp_get_cancellation() == Some(0) }
}

/// Waits for the current task's children.
pub(super) fn wait_for_tasks() {
    // SAFETY: the location may be null, and the number is this thread's.
    thread().and_then(|thread| unsafe { __kmpc_omp_taskwait(null(), thread) });
}

/// Runs `work` as a deferred task, ordered by the depend objects.
///
/// # Safety
///
/// Each of `objects` is an initialised `omp_depend_t`.
pub(super) unsafe fn spawn(objects: &[*const Dependence], work: impl FnOnce() + Send + 'static) {
    type Work = Box<dyn FnOnce() + Send>;
    unsafe extern "C" fn run(_thread: c_int, task: *mut Task) -> c_int {
        // SAFETY: `spawn` left a `Work` there, and a task runs once.
        guard("a task", unsafe { (*task).shared.cast::<Work>().read() });
        0
    }
    // SAFETY: the caller's promise. A depend object points behind a record that holds its count.
    let listed = |&object: &*const Dependence| unsafe { array(object, (*object.sub(1)).address) };
    let mut list: Vec<Dependence> =
        objects.iter().filter(|object| !object.is_null()).flat_map(listed).copied().collect();
    let Some(thread) = thread() else { return work() };
    let (size, shared, count) = (size_of::<Task>(), size_of::<Work>(), list.len() as c_int);
    // SAFETY: the location may be null, the number is this thread's, and libomp gives the task as much
    // shared room as is asked for.
    unsafe {
        let task = __kmpc_omp_target_task_alloc(null(), thread, 0, size, shared, run, -1);
        let Some(task) = task else { return work() };
        (*task).shared.cast::<Work>().write(Box::new(work));
        __kmpc_omp_task_with_deps(null(), thread, task, count, list.as_mut_ptr(), 0, null_mut());
    }
}

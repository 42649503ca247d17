//! Reverse offload: regions that a kernel runs on the host.
//!
//! The kernel posts a request in pinned memory and spins. There is no server thread: a host thread
//! that waits for one of the image's kernels polls for requests and runs them.

use super::async_queue::AsyncQueue;
use super::gpu::{Gpu, REVERSE_OFFLOAD_KERNELS};
use super::libgomp::{self, RunOnHost};
use super::stacks::StacksInUse;
use super::stream::Stream;
use crate::boundary::{Result, fatal, guard, pointer};
use core::cell::Cell;
use core::ffi::{c_int, c_void};
use core::sync::atomic::{AtomicU64, Ordering};
use outboard_core::driver::{Direction, Launch};
use outboard_core::events::Lease;
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_engine::lock::{self, REVERSE_OFFLOAD};
use parking_lot::Mutex;
use std::sync::Arc;

/// A kernel's request, in pinned memory. The kernel sets `function` last, and spins until we clear
/// it.
#[repr(C)]
struct HostCall {
    function: AtomicU64,
    count: u64,
    addresses: u64,
    sizes: u64,
    kinds: u64,
    device: c_int,
}

/// Where an image's kernels post requests. Each image has its own mailbox, because the lock that
/// kernels take to use it is a variable of the image.
pub(super) struct Mailbox {
    memory: Allocation,
    gpu: &'static Gpu,
    /// The non-blocking queue for the image's kernels. On the main stream, a kernel that waits for
    /// the host would block the host's own copies. It is no `Stream`, because a launch may wait and
    /// serve requests, whose copies then take the locks of streams.
    kernels: lock::Mutex<REVERSE_OFFLOAD, Lease>,
    pub(super) stacks: StacksInUse,
    /// The queue for libgomp's copies. The thread that holds this lock serves the request.
    queue: Mutex<AsyncQueue>,
    /// The non-blocking CUDA stream behind `queue`.
    copies: Lease,
}

thread_local! {
    static SERVED: Cell<*const Mailbox> = const { Cell::new(core::ptr::null()) };
}

/// The device's progress hook, which the engine calls while a thread waits. Returns whether this
/// thread has a mailbox to poll.
fn serve() -> bool {
    // SAFETY: it is set only while `serve_during` borrows the mailbox.
    unsafe { SERVED.get().as_ref() }.map(Mailbox::answer).is_some()
}

/// Makes one of a region's copies and waits, for a libgomp that asks by callback.
///
/// # Safety
///
/// As for `Executor::copy`, and `queue` is the `AsyncQueue` that libgomp was given as the token.
unsafe extern "C" fn copy<const TO_HOST: bool>(to: u64, from: u64, len: u64, queue: *const c_void) {
    guard("a copy for reverse offload", || {
        let direction = if TO_HOST { Direction::ToHost } else { Direction::ToDevice };
        // SAFETY: the caller's promise, and the copy is waited for.
        let copied = unsafe {
            let queue = &*queue.cast::<AsyncQueue>();
            queue.copy(direction, to, from, len).and_then(|()| queue.wait())
        };
        // This cannot return an error, nor call `exit`, since libgomp may hold its lock.
        copied
            .unwrap_or_else(|failure| fatal(format_args!("a copy for reverse offload: {failure}")));
    });
}

impl Mailbox {
    pub(super) fn new(gpu: &'static Gpu) -> Result<Self> {
        let (executor, size) = (gpu.executor(), size_of::<HostCall>());
        let memory = executor.allocate(&Request::new(Pool::Host, size as u64).for_runtime())?;
        let (kernels, copies) = (lock::Mutex::new(executor.lease()?), executor.lease()?);
        gpu.device.serve_with(serve);
        // SAFETY: it is host memory of that size, and the lease outlasts the stream.
        let stream = unsafe {
            pointer::<u8>(memory.address()).write_bytes(0, size);
            Stream::borrowed(gpu.device, copies.queue())
        }?;
        let queue = Mutex::new(AsyncQueue::new(gpu, Arc::new(stream), true));
        Ok(Self { memory, gpu, kernels, stacks: StacksInUse::default(), queue, copies })
    }

    /// The address at which kernels post their requests.
    pub(super) fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Launches a kernel behind the main stream's work, calls `queued`, and serves the kernel until it
    /// has ended.
    ///
    /// # Safety
    ///
    /// The kernel is one of the image's, and is sound with this launch.
    pub(super) unsafe fn run(&self, launch: &Launch<'_>, queued: impl FnOnce()) -> Result<()> {
        let (executor, main) = (self.gpu.executor(), &self.gpu.main);
        let (index, mark) = (main.submitted(), executor.mark(&mut main.lock().lease, false)?);
        let ran = self.serve_during(|| {
            let mut lease = self.kernels.lock();
            let queue = lease.queue();
            // SAFETY: the caller's promise. The mark is this device's, and the lease outlasts the wait.
            unsafe {
                executor.follow(&mut lease, mark.event())?;
                executor.launch(&mut lease, launch)?;
                drop(lease);
                queued();
                executor.wait_beside(queue, None)
            }
        });
        executor.release_mark(mark);
        ran?;
        main.progress().pass(index);
        // The wait above polled. The driver flushes device `printf` only in a blocking wait.
        Ok(executor.with_queue(|idle| executor.wait(idle))?)
    }

    /// Makes this thread serve requests whenever it waits for the device inside `work`. Its other
    /// waits must not, because libgomp may then hold the lock that serving a request needs.
    fn serve_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = SERVED.replace(self);
        REVERSE_OFFLOAD_KERNELS.fetch_add(1, Ordering::Relaxed);
        let result = work();
        REVERSE_OFFLOAD_KERNELS.fetch_sub(1, Ordering::Relaxed);
        SERVED.set(outer);
        result
    }

    fn answer(&self) {
        let call = pointer::<HostCall>(self.address());
        let Some((queue, run)) = self.queue.try_lock().zip(libgomp::get().run_on_host) else {
            return;
        };
        // SAFETY: the memory is ours. While `function` is set the kernel leaves the rest alone, and
        // libgomp waits for each of its copies.
        unsafe {
            let function = (*call).function.load(Ordering::Acquire);
            if function != 0 {
                let HostCall { count, addresses, sizes, kinds, device, .. } = call.read_volatile();
                let queue = core::ptr::from_ref::<AsyncQueue>(&queue).cast();
                match run {
                    RunOnHost::ByCallbacks(run) => {
                        let (down, up) = (copy::<true>, copy::<false>);
                        run(function, count, addresses, sizes, kinds, device, down, up, queue);
                    }
                    RunOnHost::OnQueue(run) => {
                        run(function, count, addresses, sizes, kinds, device, queue);
                    }
                }
                (*call).function.store(0, Ordering::Release);
            }
        }
    }

    /// # Safety
    ///
    /// No kernel of the image runs any more.
    pub(super) unsafe fn close(self) -> Result<()> {
        let queue = self.queue.into_inner();
        let executor = self.gpu.executor();
        let closed = Arc::into_inner(queue.into_stream()).map_or(Ok(()), Stream::close);
        let [first, second] =
            [self.kernels.into_inner(), self.copies].map(|lease| executor.release(lease));
        // SAFETY: the caller's promise.
        let freed = unsafe { executor.free_allocation(self.memory) };
        closed.and(first.and(second).and(freed).map_err(Into::into))
    }
}

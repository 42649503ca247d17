//! Reverse offload: regions that a kernel runs on the host.
//!
//! There is no server thread: whoever waits for one of the image's kernels answers meanwhile.

use super::devices::Gpu;
use super::libgomp;
use super::queues::AsyncQueue;
use super::stream::Stream;
use crate::boundary::{Result, pointer};
use core::cell::Cell;
use core::ffi::c_int;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering};
use outboard_core::events::Lease;
use outboard_core::heap::{Allocation, Pool, Request};
use parking_lot::Mutex;
use std::sync::Arc;

/// In pinned memory. The kernel sets `function` last, and spins until we clear it.
#[repr(C)]
struct Letter {
    function: AtomicU64,
    count: u64,
    addresses: u64,
    sizes: u64,
    kinds: u64,
    device: c_int,
}

/// Each image has its own, because the lock that kernels take for it is in the image.
pub(super) struct Mailbox {
    memory: Allocation,
    /// For the image's kernels. On the main stream they would hold back the host's own copies.
    pub(super) kernels: Stream,
    /// For libgomp's copies. Whoever locks it answers.
    queue: Mutex<AsyncQueue>,
    /// The pooled queues, which are ordered with no other, under those two.
    leases: [Lease; 2],
}

thread_local! {
    static SERVED: Cell<*const Mailbox> = const { Cell::new(core::ptr::null()) };
}

/// How many kernels that can call the host are running.
static CALLERS: AtomicUsize = AtomicUsize::new(0);

/// Whether a kernel may be waiting for the host. A wait for the whole device would then hold back
/// the copies that its answer needs.
pub(super) fn has_callers() -> bool {
    CALLERS.load(Ordering::Relaxed) != 0
}

/// The device's progress hook.
fn serve() -> bool {
    // SAFETY: it is set only while `serve_during` borrows the mailbox.
    unsafe { SERVED.get().as_ref() }.map(Mailbox::answer).is_some()
}

impl Mailbox {
    pub(super) fn new(gpu: &'static Gpu) -> Result<Self> {
        let (executor, size) = (gpu.executor(), size_of::<Letter>());
        let memory = executor.allocate(&Request::new(Pool::Host, size as u64).for_runtime())?;
        let leases = [executor.lease()?, executor.lease()?];
        gpu.device.serve_with(serve);
        // SAFETY: it is host memory of that size, and the leases outlast the streams.
        let [kernels, copies] = unsafe {
            pointer::<u8>(memory.address()).write_bytes(0, size);
            leases.each_ref().map(|lease| Stream::borrowed(gpu.device, lease.queue()))
        };
        let queue = Mutex::new(AsyncQueue::new(gpu, Arc::new(copies?), true));
        Ok(Self { memory, kernels: kernels?, queue, leases })
    }

    /// What the image is told.
    pub(super) fn address(&self) -> u64 {
        self.memory.address()
    }

    /// Has this thread answer whenever it waits for the device inside `work`. Its other waits
    /// must not, because libgomp may be holding the lock that an answer needs.
    pub(super) fn serve_during<T>(&self, work: impl FnOnce() -> T) -> T {
        let outer = SERVED.replace(self);
        CALLERS.fetch_add(1, Ordering::Relaxed);
        let result = work();
        CALLERS.fetch_sub(1, Ordering::Relaxed);
        SERVED.set(outer);
        result
    }

    fn answer(&self) {
        let letter = pointer::<Letter>(self.address());
        let Some((queue, run)) = self.queue.try_lock().zip(libgomp::get().run_on_host) else {
            return;
        };
        // SAFETY: the memory is ours. While `function` is set the kernel leaves the rest alone, and
        // libgomp waits for each of its copies.
        unsafe {
            let function = (*letter).function.load(Ordering::Acquire);
            if function != 0 {
                let Letter { count, addresses, sizes, kinds, device, .. } = letter.read_volatile();
                run(function, count, addresses, sizes, kinds, device, &*queue);
                (*letter).function.store(0, Ordering::Release);
            }
        }
    }

    /// # Safety
    ///
    /// No kernel of the image runs any more.
    pub(super) unsafe fn close(self) -> Result<()> {
        let queue = self.queue.into_inner();
        let executor = queue.gpu.executor();
        let closed = Arc::into_inner(queue.into_stream()).map_or(Ok(()), Stream::close);
        let closed = closed.and(self.kernels.close());
        let [first, second] = self.leases.map(|lease| executor.release(lease));
        // SAFETY: the caller's promise.
        let freed = unsafe { executor.free_allocation(self.memory) };
        closed.and(first.and(second).and(freed).map_err(Into::into))
    }
}

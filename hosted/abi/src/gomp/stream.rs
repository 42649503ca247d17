//! A CUDA stream that several threads give work to and wait for, with what is due behind that work.
//!
//! libgomp's callbacks only free memory. So they do not run on the driver's thread, which would
//! stall the stream for each: they run on a thread of the program, once it sees that their turn
//! has passed.

use super::argument_blocks::ArgumentBlocks;
use super::stacks::StacksInUse;
use crate::boundary::{Failure, Result};
use core::cell::Cell;
use core::ffi::c_void;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use outboard::internal::{Device, Executor};
use outboard_core::driver::Queue;
use outboard_core::events::Lease;
use outboard_core::executor::{Mark, Outbox};
use outboard_core::launch::tuner::{Choice, Tuner};
use parking_lot::Mutex;
use std::collections::VecDeque;
use std::sync::Arc;

/// The main stream's outbox carries the program's uploads of up to 2 MiB, and the others only argument blocks.
const MAIN_OUTBOX: Outbox = Outbox::new(512 << 10, 8 << 20);
const OTHER_OUTBOX: Outbox = Outbox::new(64 << 10, 64 << 10);

thread_local! {
    static CALLING_BACK: Cell<bool> = const { Cell::new(false) };
}

/// Whether this thread is running one of libgomp's callbacks.
#[inline]
pub(super) fn is_calling_back() -> bool {
    CALLING_BACK.get()
}

/// What to do once the stream has passed a point.
pub(super) enum Task {
    Call(unsafe extern "C" fn(*mut c_void), *mut c_void),
    /// Tell a kernel's tuner the time since a mark.
    Time(Arc<Mutex<Tuner>>, Choice, Mark),
}

// SAFETY: libgomp expects its callbacks on any thread.
unsafe impl Send for Task {}

struct Due {
    turn: u64,
    mark: Mark,
    task: Task,
}

/// What the thread that is giving work has to itself.
pub(super) struct Feed {
    pub(super) lease: Lease,
    pub(super) outbox: Outbox,
    pub(super) blocks: ArgumentBlocks,
    due: VecDeque<Due>,
}

pub(super) struct Stream {
    device: &'static Device,
    queue: Queue,
    /// We made it, and destroy it.
    owned: bool,
    /// The program has its handle, so there may be work on it that we know nothing of.
    exposed: AtomicBool,
    /// How many turns at giving work there have been, and how many are known to have completed.
    given: AtomicU64,
    passed: AtomicU64,
    feed: Mutex<Feed>,
    pub(super) stacks: StacksInUse,
}

impl Stream {
    pub(super) fn main(device: &'static Device) -> Result<Self> {
        // SAFETY: the default queue lasts as long as the device is open.
        unsafe { Self::new(device, device.executor().default_queue()?, false, MAIN_OUTBOX) }
    }

    /// A new one, which is ordered with the main one.
    pub(super) fn ordered(device: &'static Device) -> Result<Self> {
        // SAFETY: the queue is ours until `close`.
        unsafe { Self::new(device, device.executor().create_ordered_queue()?, true, OTHER_OUTBOX) }
    }

    /// Someone else's.
    ///
    /// # Safety
    ///
    /// The queue is of this device, and lasts until the stream is closed.
    pub(super) unsafe fn borrowed(device: &'static Device, queue: Queue) -> Result<Self> {
        // SAFETY: the caller's promise.
        unsafe { Self::new(device, queue, false, OTHER_OUTBOX) }
    }

    /// # Safety
    ///
    /// As for [`Stream::borrowed`].
    unsafe fn new(
        device: &'static Device,
        queue: Queue,
        owned: bool,
        outbox: Outbox,
    ) -> Result<Self> {
        // SAFETY: the caller's promise.
        let lease = unsafe { device.executor().adopt(queue) }?;
        let blocks = ArgumentBlocks::default();
        Ok(Self {
            device,
            queue,
            owned,
            exposed: AtomicBool::new(false),
            given: AtomicU64::new(0),
            passed: AtomicU64::new(0),
            feed: Mutex::new(Feed { lease, outbox, blocks, due: VecDeque::new() }),
            stacks: StacksInUse::default(),
        })
    }

    #[inline]
    fn executor(&self) -> Executor<'static> {
        self.device.executor()
    }

    pub(super) fn is_owned(&self) -> bool {
        self.owned
    }

    pub(super) fn queue(&self) -> Queue {
        self.queue
    }

    /// The handle, for the program.
    pub(super) fn expose(&self) -> u64 {
        self.exposed.store(true, Relaxed);
        self.hold(|feed| self.executor().native_queue(&feed.lease))
    }

    /// Takes a turn at giving work that may still be queued afterwards.
    #[inline]
    pub(super) fn give<T>(&self, work: impl FnOnce(&mut Feed) -> Result<T>) -> Result<T> {
        let mut feed = self.feed.lock();
        let given = work(&mut feed);
        // Counted only now, so that a wait that began meanwhile does not pass for it.
        self.given.store(self.given.load(Relaxed) + 1, Relaxed);
        given
    }

    /// Takes a turn that leaves no work behind that touches memory.
    #[inline]
    pub(super) fn hold<T>(&self, work: impl FnOnce(&mut Feed) -> T) -> T {
        work(&mut self.feed.lock())
    }

    /// Takes a turn at work that ends with a wait for the stream.
    #[inline]
    pub(super) fn finish(&self, work: impl FnOnce(&mut Feed) -> Result<()>) -> Result<()> {
        let mut feed = self.feed.lock();
        work(&mut feed).map(|()| self.pass(self.turn()))
    }

    /// Holds back later work until the other stream, of the same device, has done what it has now.
    pub(super) fn follow(&self, earlier: &Self) -> Result<()> {
        let executor = self.executor();
        let mark = earlier.hold(|feed| executor.mark(&mut feed.lease, false))?;
        // SAFETY: the mark is of this device.
        let followed =
            self.give(|feed| Ok(unsafe { executor.follow(&mut feed.lease, mark.event()) }?));
        executor.release_mark(mark);
        followed
    }

    /// The last turn so far.
    #[inline]
    pub(super) fn turn(&self) -> u64 {
        self.given.load(Relaxed)
    }

    /// Notes that the work up to this turn has completed.
    #[inline]
    pub(super) fn pass(&self, turn: u64) {
        self.passed.fetch_max(turn, Relaxed);
    }

    /// Waits for the work given so far, while other threads can give more.
    #[inline]
    pub(super) fn wait(&self) -> Result<()> {
        let (executor, turn) = (self.executor(), self.turn());
        // SAFETY: the queue lasts as long as `self`, and this lease is given no work.
        executor.release(unsafe { executor.adopt(self.queue) }?)?;
        self.pass(turn);
        Ok(())
    }

    /// Whether it is known to have no work.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.passed.load(Relaxed) >= self.turn() && !self.exposed.load(Relaxed)
    }

    /// Waits if there may be work, and does what is due.
    #[inline]
    pub(super) fn settle(&self) -> Result<()> {
        if self.is_idle() { Ok(()) } else { self.wait().and_then(|()| self.reap()) }
    }

    /// Whether all work has completed.
    pub(super) fn poll(&self) -> Result<bool> {
        let (turn, done) = self.hold(|feed| (self.turn(), self.executor().poll(&mut feed.lease)));
        if done? {
            self.pass(turn);
        }
        Ok(done?)
    }

    /// Has `task` done once the work so far has completed.
    pub(super) fn defer(&self, feed: &mut Feed, task: Task) -> Result<()> {
        let mark = self.executor().mark(&mut feed.lease, matches!(task, Task::Time(..)))?;
        feed.due.push_back(Due { turn: self.turn() + 1, mark, task });
        Ok(())
    }

    /// Does what is due, without waiting for the device or for a thread that is giving work.
    pub(super) fn reap(&self) -> Result<()> {
        let executor = self.executor();
        loop {
            let Some(mut feed) = self.feed.try_lock() else { return Ok(()) };
            let Some(next) = feed.due.front() else { return Ok(()) };
            if next.turn > self.passed.load(Relaxed) && !executor.poll_mark(&next.mark)? {
                return Ok(());
            }
            let Some(Due { mark, task, .. }) = feed.due.pop_front() else { return Ok(()) };
            drop(feed);
            match task {
                Task::Call(function, argument) => {
                    let outer = CALLING_BACK.replace(true);
                    // SAFETY: libgomp asked for this call, once its turn had passed.
                    unsafe { function(argument) };
                    CALLING_BACK.set(outer);
                }
                Task::Time(tuner, choice, start) => {
                    if let Ok(time) = executor.elapsed(&start, &mark) {
                        tuner.lock().report(choice, time);
                    }
                    executor.release_mark(start);
                }
            }
            executor.release_mark(mark);
        }
    }

    /// Waits, does what is due, and releases all that it can. A lost device's callbacks are dropped.
    pub(super) fn close(self) -> Result<()> {
        let settled = self.settle().and_then(|()| self.reap());
        let executor = self.executor();
        let Feed { lease, outbox, blocks, due } = self.feed.into_inner();
        for Due { mark, task, .. } in due {
            executor.release_mark(mark);
            if let Task::Time(_, _, start) = task {
                executor.release_mark(start);
            }
        }
        let idle = executor.release(lease);
        // SAFETY: the queue is idle, even after a failed wait, and nobody else knows of these.
        let released = unsafe {
            let freed = executor.release_outbox(outbox).and(blocks.release(executor));
            freed.and(if self.owned { executor.destroy_ordered_queue(self.queue) } else { Ok(()) })
        };
        settled.and(idle.and(released).map_err(Failure::from))
    }
}

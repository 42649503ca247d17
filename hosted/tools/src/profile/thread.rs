//! What the profile keeps of each thread.

use super::now;
use super::queue_timers::{Operation, QueueTimer};
use super::rows::{Kind, Row};
use super::trace::Slice;
use core::cell::RefCell;
use core::mem::ManuallyDrop;

/// The call that a thread is serving.
pub(super) struct ActiveCall {
    pub(super) row: &'static Row,
    pub(super) began: u64,
    /// The end of the last interval that was attributed to something, or else the start of the
    /// call.
    pub(super) mark: u64,
    /// The part of its time that is not overhead: its own work, waits, start-up and the search for waste.
    pub(super) accounted: u64,
    /// How many operations it has queued that have not been seen to complete.
    pub(super) in_flight: usize,
    /// The time spent in submitting those copies, and in timing those operations. It is not
    /// overhead if the call returns before they end.
    pub(super) submit_time: u64,
    pub(super) waiting_since: Option<u64>,
    /// Whether its operations are timed with events, once that has been decided.
    pub(super) timed: Option<bool>,
    pub(super) bytes: [u64; Kind::COPIES],
    /// The handle of the last kernel that it launched.
    pub(super) kernel: Option<u64>,
    pub(super) is_tallied: bool,
}

impl ActiveCall {
    pub(super) fn new(row: &'static Row) -> Self {
        let began = now();
        Self {
            row,
            began,
            mark: began,
            accounted: 0,
            in_flight: 0,
            submit_time: 0,
            waiting_since: None,
            timed: None,
            bytes: [0; _],
            kernel: None,
            is_tallied: false,
        }
    }
}

/// One thread's state. It has no destructor, so regions that run in other thread-local destructors
/// are still profiled.
pub(super) struct Thread {
    pub(super) id: u32,
    pub(super) call: Option<ActiveCall>,
    /// How many `Submitting` steps await their `Submitted`, and the operation of the outermost.
    pub(super) depth: u32,
    pub(super) open: ManuallyDrop<Option<Operation>>,
    pub(super) timer: Option<&'static QueueTimer>,
    /// The rows of its last few calls, the newest first.
    pub(super) recent: [Option<&'static Row>; 4],
    /// A download that was fetched behind its kernel, whose variables are not known yet.
    pub(super) unnamed: Option<Slice>,
}

thread_local! {
    static THREAD: RefCell<Thread> = const {
        RefCell::new(Thread { id: 0, call: None, depth: 0, open: ManuallyDrop::new(None), timer: None, recent: [None; _], unnamed: None })
    };
}

#[inline]
pub(super) fn with_thread(work: impl FnOnce(&mut Thread)) {
    THREAD.with_borrow_mut(|thread| {
        if thread.id == 0 {
            thread.id = rustix::thread::gettid().as_raw_pid().cast_unsigned();
        }
        work(thread);
    });
}

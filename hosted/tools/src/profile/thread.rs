//! What the profile keeps of each thread.

use super::now;
use super::queue_timers::{Operation, QueueTimer};
use super::rows::{Kind, Row};
use super::trace::Slice;
use core::cell::RefCell;
use core::mem::ManuallyDrop;
use core::sync::atomic::Ordering::Relaxed;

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
    /// It is expected to return with work in flight, as its last run did.
    pub(super) returns_early: bool,
    /// The queue that it last submitted to.
    pub(super) timer: Option<&'static QueueTimer>,
    pub(super) small_copies: SmallCopies,
    pub(super) bytes: [u64; Kind::COPIES],
    /// Those of the bytes that have been announced, and not yet submitted.
    pub(super) unsubmitted: [u64; Kind::COPIES],
    /// It would not wait with `OUTBOARD_DEFER_WAITS`, unless it copies something to the host.
    pub(super) is_deferrable: bool,
    /// The handle of the last kernel that it launched.
    pub(super) kernel: Option<u64>,
    pub(super) is_tallied: bool,
}

/// The small copies of a call that returns early. Queueing one takes the host longer than the copy
/// takes the device, so the host's clock times them. A row of them needs only two readings of it.
#[derive(Default)]
pub(super) struct SmallCopies {
    /// By [`Kind`].
    pub(super) time: [u64; Kind::COPIES],
    /// The kind of the last one, until it is known to have completed.
    pub(super) in_flight: Option<Kind>,
    /// The start of the row of them that the call is in.
    since: Option<u64>,
}

impl SmallCopies {
    /// Notes that one is about to be queued.
    #[inline]
    pub(super) fn add(&mut self, kind: Kind) {
        if self.since.is_none() || self.in_flight != Some(kind) {
            let start = now();
            self.pause(start);
            (self.since, self.in_flight) = (Some(start), Some(kind));
        }
    }

    /// Notes that the call does something else from `time` on.
    #[inline]
    pub(super) fn pause(&mut self, time: u64) {
        if let Some((since, kind)) = self.since.take().zip(self.in_flight) {
            self.time[kind as usize] += time - since;
        }
    }
}

impl ActiveCall {
    pub(super) fn new(row: &'static Row, is_resumed: bool) -> Self {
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
            returns_early: !is_resumed && row.returns_early.load(Relaxed),
            timer: None,
            small_copies: SmallCopies::default(),
            bytes: [0; _],
            unsubmitted: [0; _],
            is_deferrable: false,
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
    /// For the trace, the small copy that is being queued in place of that operation.
    pub(super) small_copy: Option<Slice>,
    pub(super) timer: Option<&'static QueueTimer>,
    /// The rows of its last few calls, the newest first.
    pub(super) recent: [Option<&'static Row>; 4],
    /// A download that was fetched behind its kernel, whose variables are not known yet.
    pub(super) unnamed: Option<Slice>,
}

thread_local! {
    static THREAD: RefCell<Thread> = const {
        RefCell::new(Thread { id: 0, call: None, depth: 0, open: ManuallyDrop::new(None), small_copy: None, timer: None, recent: [None; _], unnamed: None })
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

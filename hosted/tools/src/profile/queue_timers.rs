//! Tracks the kernels and copies in flight on each queue, and measures how long they took.
//!
//! A copy that is waited for at once is timed by the host's clock. Anything else needs a pair of
//! events on the device, which cost about as much as a small kernel.
//!
//! So a call that waits for its kernel gets events only now and then. Its other runs are estimated
//! from those samples and from the host's clock. Work that outlives its call is sampled too, as
//! `queued_samples` decides.

use super::now;
use super::overlap::{Layout, QueuedCall, scaled};
use super::rows::{Kind, Row, Run};
use super::trace::{Payload, Slice, Trace, What};
use crate::stamps::{Anchor, Stamps};
use core::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use outboard_core::driver::Queue;
use outboard_engine::Device;
use parking_lot::{Mutex, RwLock};
use rustc_hash::FxHashMap;
use std::collections::VecDeque;

/// Each time this many more operations are pending, the finished ones are collected. A queue that
/// is never waited for would otherwise pile them up.
const COLLECT_EVERY: usize = 256;
/// With this many pending, further operations are counted at once with an estimated time, and are
/// left out of the trace.
const MOST_PENDING: usize = 16 << 10;
/// The trace numbers a queue's track like a thread's, so queues start above Linux's largest thread
/// id.
const FIRST_TRACK: u32 = 1 << 23;

/// A kernel, or the copies that a call makes in one direction.
#[derive(Clone, Copy)]
pub(super) struct Subject {
    pub(super) row: &'static Row,
    pub(super) thread: u32,
    pub(super) call_began: u64,
    pub(super) kind: Kind,
    /// Its index among the row's kernels.
    pub(super) kernel: u32,
    /// The bytes of a copy, or 0 if they are not known yet. It is 1 for a kernel.
    pub(super) size: u64,
    pub(super) payload: Payload,
}

/// Work that has been submitted, and has not been counted.
pub(super) struct Operation {
    pub(super) subject: Subject,
    pub(super) began: u64,
    stamps: Stamps,
    /// How long the host took to record the first event.
    cost: u64,
    /// How long the host took from the first event to the second.
    submission: u64,
}

impl Operation {
    /// How long it took, and whether that was measured. It has completed, unless `is_readable` is false.
    fn time(&self, is_readable: bool) -> (u64, bool) {
        let Subject { row, kind, kernel, size, .. } = self.subject;
        let measured = is_readable.then(|| self.stamps.length()).flatten();
        let mut totals = row.totals();
        if let Some(time) = measured.filter(|_| size != 0) {
            totals.queued_samples(kind, kernel).learn(time, size, self.submission);
        }
        (measured.unwrap_or_else(|| totals.guess(kind, kernel, size)), measured.is_some())
    }
}

#[derive(Default)]
struct State {
    operations: VecDeque<Operation>,
    /// The calls that returned with work in flight. Each is counted after the operations that were
    /// submitted before its end.
    calls: VecDeque<QueuedCall>,
    layout: Layout,
    /// The end of the last slice that went to the trace.
    shown_until: u64,
}

impl State {
    /// Counts the calls that had ended before the first pending operation was submitted.
    fn count_calls(&mut self) {
        let next = self.operations.front().map_or(u64::MAX, |operation| operation.began);
        while let Some(call) = self.calls.pop_front_if(|call| call.ended <= next) {
            call.charge(self.layout.add_call(call.began, call.ended));
        }
    }
}

/// The operations that are pending on one queue.
pub(super) struct QueueTimer {
    pub(super) device: &'static Device,
    queue: Queue,
    pub(super) track: u32,
    pending: AtomicUsize,
    /// Small copies may be in flight, which are not among the pending operations.
    has_small_copies: AtomicBool,
    state: Mutex<State>,
}

/// What the completion of a queue means for the call that saw it.
pub(super) struct Settled {
    /// How many of the completed operations the call had submitted itself.
    pub(super) own: usize,
    /// If any were, how much of its time they account for.
    pub(super) busy: Option<u64>,
    /// When the events had been read.
    pub(super) over: u64,
}

type Show<'a> = Option<&'a mut dyn FnMut(Slice)>;

impl QueueTimer {
    #[inline]
    pub(super) fn is(&self, device: &Device, queue: Queue) -> bool {
        core::ptr::eq(self.device, device) && self.queue == queue
    }

    #[inline]
    pub(super) fn pending(&self) -> usize {
        self.pending.load(Relaxed)
    }

    /// Whether all that was submitted is known to have completed.
    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.pending() == 0 && !self.has_small_copies.load(Relaxed)
    }

    #[inline]
    pub(super) fn note_small_copy(&self) {
        self.has_small_copies.store(true, Relaxed);
    }

    /// Starts timing an operation that is about to be queued.
    #[inline]
    pub(super) fn open(&self, subject: Subject, asked: u64, timed: bool) -> Operation {
        let stamps = match timed && self.pending() < MOST_PENDING {
            // SAFETY: the thread that is notifying us holds the queue's lease.
            true => unsafe { Stamps::begin(self.device, self.queue) },
            false => Stamps::none(self.device, self.queue),
        };
        let began = if stamps.has_begun() { now() } else { asked };
        Operation { subject, began, stamps, cost: began - asked, submission: 0 }
    }

    /// Keeps a queued operation until it completes. Returns the host's time that went into timing
    /// it.
    #[inline]
    pub(super) fn close(&self, mut operation: Operation, trace: Option<&Trace>) -> u64 {
        let asked = operation.stamps.has_begun().then(now);
        // SAFETY: the thread that is notifying us holds the queue's lease.
        unsafe { operation.stamps.end() };
        operation.submission = asked.map_or(0, |_| now() - operation.began);
        let (cost, pending) = (operation.cost, self.pending());
        if pending >= MOST_PENDING {
            let (Subject { row, kind, kernel, .. }, (time, _)) =
                (operation.subject, operation.time(false));
            row.totals().add(kind, kernel, time, false);
        } else {
            let mut state = self.state.lock();
            state.operations.push_back(operation);
            self.pending.store(state.operations.len(), Relaxed);
        }
        if pending != 0 && pending.is_multiple_of(COLLECT_EVERY) {
            self.collect_finished(trace);
        }
        cost + asked.map_or(0, |asked| now() - asked)
    }

    /// Takes the host's time in a call that left work on this queue.
    pub(super) fn add_call(&self, call: QueuedCall) {
        let mut state = self.state.lock();
        if state.calls.len() < MOST_PENDING {
            state.calls.push_back(call);
            state.count_calls();
        } else {
            call.charge(0);
        }
    }

    /// The trace's slice for an operation. It begins at `start`, or where the previous slice ended
    /// if that is later.
    fn slice(
        &self,
        state: &mut State,
        operation: &Operation,
        start: u64,
        len: u64,
        estimated: bool,
    ) -> Slice {
        let start = start.max(state.shown_until);
        state.shown_until = start + len;
        let Subject { row, kind, kernel, payload, .. } = operation.subject;
        let what = if kind == Kind::Kernel { What::Kernel(kernel) } else { What::Work(kind) };
        Slice { track: self.track, start, len, row, what, payload, estimated }
    }

    /// Counts the first `count` operations, which were over by `end`, each by its own events or by an
    /// estimate. `anchor` places them in the trace.
    fn count_each(
        &self,
        state: &mut State,
        (count, end): (usize, u64),
        is_readable: bool,
        anchor: Option<Anchor>,
        mut show: Show<'_>,
    ) {
        let (mut trial, mut estimated) = (state.layout, 0);
        let times = Vec::from_iter(state.operations.iter().take(count).map(|operation| {
            let (time, is_measured) = operation.time(is_readable);
            trial.add_work(operation.began, operation.began, time);
            estimated += if is_measured { 0 } else { time };
            (time, is_measured)
        }));
        // Events slow short work down, so the estimates may claim more time than there was.
        let fitting = estimated.saturating_sub(trial.end.saturating_sub(end));
        for (mut time, is_measured) in times {
            let Some(operation) = state.operations.pop_front() else { break };
            let Subject { row, call_began, kind, kernel, .. } = operation.subject;
            if !is_measured {
                let room = end.saturating_sub(state.layout.end.max(operation.began));
                time = scaled(time, fitting, estimated).min(room);
            }
            state.layout.add_work(call_began, operation.began, time);
            row.totals().add(kind, kernel, time, is_measured);
            state.count_calls();
            if let Some(show) = &mut show {
                let start = anchor.as_ref().and_then(|anchor| anchor.start_of(&operation.stamps));
                let start = start.unwrap_or(0).max(operation.began);
                show(self.slice(state, &operation, start, time, !is_measured));
            }
        }
    }

    /// Counts the operations of one call that waited for them until `end`, and returns their time.
    #[inline]
    fn count_run(&self, state: &mut State, end: u64, mut show: Show<'_>) -> u64 {
        let Some(&Operation { subject: Subject { row, .. }, began, .. }) = state.operations.front()
        else {
            return 0;
        };
        let (span, mut counts) = (end - began, [0; Kind::COUNT]);
        state.operations.iter().for_each(|operation| counts[operation.subject.kind as usize] += 1);
        let has_kernel = counts[Kind::Kernel as usize] != 0;
        let mut run = Run { span, ..Run::default() };
        let mut measured = Vec::new();
        for operation in state.operations.iter().filter(|_| has_kernel) {
            let Some(time) = operation.stamps.length() else { break };
            run.work[operation.subject.kind as usize] += time;
            measured.push(time);
        }
        let is_timed = measured.len() == state.operations.len();
        let mut totals = row.totals();
        match (has_kernel, is_timed) {
            (false, _) => totals.note_only_copies(),
            (true, true) => totals.learn(run),
            (true, false) => run.work = totals.estimate(span),
        }
        let (mut busy, mut measured) = (0, measured.into_iter().filter(|_| is_timed));
        while let Some(operation) = state.operations.pop_front() {
            let Subject { kind, kernel, .. } = operation.subject;
            let time = match has_kernel {
                true => measured.next().unwrap_or(run.work[kind as usize] / counts[kind as usize]),
                false => state.operations.front().map_or(end, |next| next.began) - operation.began,
            };
            busy += time;
            totals.add(kind, kernel, time, is_timed);
            if let Some(show) = &mut show {
                show(self.slice(state, &operation, operation.began, time, has_kernel && !is_timed));
            }
        }
        busy
    }

    /// Counts all that is pending, since the queue was seen to be idle at `end`. `owner` is the
    /// thread that saw it, and the start of its call.
    #[inline]
    pub(super) fn settle(
        &self,
        end: u64,
        owner: Option<(u32, u64)>,
        failed: bool,
        show: Show<'_>,
    ) -> Settled {
        self.has_small_copies.store(false, Relaxed);
        if self.pending() == 0 {
            return Settled { own: 0, busy: None, over: end };
        }
        let state = &mut *self.state.lock();
        let is_own = |operation: &&Operation| {
            owner.is_some_and(|(thread, began)| {
                operation.subject.thread == thread && operation.began >= began
            })
        };
        let (all, own) = (state.operations.len(), state.operations.iter().filter(is_own).count());
        let has_events = state.operations.iter().any(|operation| operation.stamps.has_begun());
        let is_slow = has_events || show.is_some();
        let busy = if own == all && !failed {
            let busy = self.count_run(state, end, show);
            state.count_calls();
            Some(busy)
        } else {
            let busy = state.operations.iter().find(is_own).map(|first| end - first.began);
            // The wait may have come long after the work, so its place in time is read off the device.
            let anchor = (show.is_some() && has_events && !failed)
                // SAFETY: the thread that is notifying us holds the queue's lease.
                .then(|| unsafe { Anchor::set(self.device, self.queue) });
            self.count_each(state, (all, end), !failed, anchor.flatten(), show);
            busy
        };
        self.pending.store(0, Relaxed);
        Settled { own, busy, over: if is_slow { now() } else { end } }
    }

    /// Counts all that is pending without waiting for it, since nothing may report its completion
    /// any more. What is not known to have finished is estimated.
    pub(super) fn collect_all(&self, trace: Option<&Trace>) {
        self.collect_finished(trace);
        let state = &mut *self.state.lock();
        self.count_each(state, (usize::MAX, now()), false, None, None);
        self.pending.store(0, Relaxed);
    }

    /// Counts the operations that the device has finished, without waiting for the others.
    fn collect_finished(&self, trace: Option<&Trace>) {
        let state = &mut *self.state.lock();
        let mut finished = 0;
        for (index, operation) in state.operations.iter().enumerate() {
            match operation.stamps.has_passed() {
                Some(true) => finished = index + 1,
                Some(false) => break,
                None => {}
            }
        }
        let mut show = trace.map(|trace| |slice| trace.add(slice));
        self.count_each(state, (finished, now()), true, None, show.as_mut().map(|show| show as _));
        self.pending.store(state.operations.len(), Relaxed);
    }
}

#[derive(Default)]
pub(super) struct QueueTimers(RwLock<FxHashMap<(usize, u64), &'static QueueTimer>>);

impl QueueTimers {
    pub(super) fn get(&self, device: &'static Device, queue: Queue) -> &'static QueueTimer {
        let key = (core::ptr::from_ref(device).addr(), queue.0);
        let known = self.0.read().get(&key).copied();
        known.unwrap_or_else(|| {
            let mut timers = self.0.write();
            let (track, pending) = (FIRST_TRACK + timers.len() as u32, AtomicUsize::new(0));
            let new = || {
                &*Box::leak(Box::new(QueueTimer {
                    device,
                    queue,
                    track,
                    pending,
                    has_small_copies: AtomicBool::new(false),
                    state: Mutex::default(),
                }))
            };
            *timers.entry(key).or_insert_with(new)
        })
    }

    /// In the order of their first use.
    pub(super) fn all(&self) -> Vec<&'static QueueTimer> {
        let mut timers: Vec<_> = self.0.read().values().copied().collect();
        timers.sort_by_key(|timer| timer.track);
        timers
    }
}

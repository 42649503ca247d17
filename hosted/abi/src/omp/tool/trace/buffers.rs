//! Asks the tool for buffers, fills them with finished records, and hands them back.
//!
//! One thread at a time does this for all devices, because tools keep state from one record to the
//! next. A thread that finds another at it leaves its records to that one, and does not wait: it may
//! hold the loader's lock, which the tool wants when it looks up an address.

use super::record::{NO_MORE, Record};
use super::state::{Complete, Phase, Trace};
use core::cell::{Cell, RefCell};
use core::ffi::{c_int, c_void};
use core::ptr::{null_mut, with_exposed_provenance_mut};
use outboard_engine::say;
use parking_lot::{Mutex, ReentrantMutex};
use std::collections::VecDeque;

/// With this many jobs waiting, threads do wait for the tool, so that memory stays bounded.
const MOST_WAITING: usize = 64 << 10;
const SIZE: usize = size_of::<Record>();

enum Job {
    Write(&'static Trace, Record),
    HandBack(&'static Trace),
}

static JOBS: Mutex<VecDeque<Job>> = Mutex::new(VecDeque::new());

/// A buffer of the tool's. A cursor is the address of a record in it.
struct Buffer {
    device: c_int,
    complete: Complete,
    start: usize,
    len: usize,
    first: usize,
    next: usize,
}

impl Buffer {
    /// Asks the tool for one that holds a record. If it gives none, the trace is over.
    fn request(trace: &Trace) -> Option<Self> {
        let (request, complete) = trace.state().callbacks?;
        let (device, mut memory, mut len) = (trace.target.number as c_int, null_mut(), 0);
        // SAFETY: the arguments are as OpenMP describes them.
        unsafe { request(device, &mut memory, &mut len) };
        let start = memory.expose_provenance();
        let first = start.next_multiple_of(align_of::<Record>());
        let buffer = Self { device, complete, start, len, first, next: first };
        if start != 0 && buffer.has_room() {
            return Some(buffer);
        }
        let mut state = trace.state();
        state.enter(Phase::Stopped);
        state.callbacks = None;
        drop(state);
        if start != 0 && len != 0 {
            say(format_args!(
                "warning: the trace of device {device} stops: the tool's buffer of {len} bytes cannot hold a record of {SIZE}"
            ));
            // SAFETY: the buffer is the tool's again, and is said to hold nothing.
            unsafe { complete(device, memory, 0, 0, 1) };
        }
        None
    }

    fn has_room(&self) -> bool {
        fits(self.start, self.len, self.next)
    }

    fn write(&mut self, record: Record) {
        // SAFETY: a buffer is kept only while it has room, and `next` is aligned.
        unsafe { with_exposed_provenance_mut::<Record>(self.next).write(record) };
        self.next += SIZE;
    }

    fn hand_back(self) {
        let memory = with_exposed_provenance_mut::<c_void>(self.start);
        // SAFETY: the mark is written only where there is room. The buffer is not used again.
        unsafe {
            if self.has_room() {
                with_exposed_provenance_mut::<c_int>(self.next).write(NO_MORE);
            }
            (self.complete)(self.device, memory, self.len, self.first as u64, 1);
        }
    }
}

/// Whether a whole record at `cursor` lies in the buffer.
pub(super) fn fits(buffer: usize, len: usize, cursor: usize) -> bool {
    cursor.checked_sub(buffer).and_then(|at| len.checked_sub(at)).is_some_and(|left| left >= SIZE)
}

struct Writer {
    is_at_work: Cell<bool>,
    /// The buffers that are partly filled. There is at most one for each device.
    buffers: RefCell<Vec<Buffer>>,
}

/// Reentrant, because the tool may flush or stop from its buffer callbacks.
static WRITER: ReentrantMutex<Writer> =
    ReentrantMutex::new(Writer { is_at_work: Cell::new(false), buffers: RefCell::new(Vec::new()) });

impl Writer {
    fn take(&self, trace: &Trace) -> Option<Buffer> {
        let mut buffers = self.buffers.borrow_mut();
        let index = buffers.iter().position(|it| it.device == trace.target.number as c_int)?;
        Some(buffers.swap_remove(index))
    }

    fn run(&self, job: Job) {
        match job {
            Job::HandBack(trace) => self.take(trace).into_iter().for_each(Buffer::hand_back),
            Job::Write(trace, record) => {
                let Some(mut buffer) = self.take(trace).or_else(|| Buffer::request(trace)) else {
                    return;
                };
                buffer.write(record);
                if buffer.has_room() {
                    self.buffers.borrow_mut().push(buffer);
                } else {
                    buffer.hand_back();
                }
            }
        }
    }

    /// Does the jobs that are waiting. Inside a buffer callback it leaves them to the call further
    /// up the stack, which keeps the records in order, and returns false.
    fn work(&self) -> bool {
        if self.is_at_work.replace(true) {
            return false;
        }
        let next = || JOBS.lock().pop_front();
        while let Some(job) = next() {
            self.run(job);
        }
        self.is_at_work.set(false);
        true
    }
}

/// Queues records, which stay together. Call [`write`] afterwards.
pub(super) fn queue(trace: &'static Trace, records: Vec<Record>) {
    let mut jobs = JOBS.lock();
    jobs.extend(records.into_iter().map(|record| Job::Write(trace, record)));
    // After a stop no flush may come any more.
    if trace.state().phase() == Phase::Stopped {
        jobs.push_back(Job::HandBack(trace));
    }
}

/// Sees to it that the queued records are written, by this thread or by the one that is at it.
pub(super) fn write() {
    // A job may be queued just as the writer leaves, so the writer looks again.
    loop {
        let waiting = JOBS.lock().len();
        let writer = match waiting {
            0 => None,
            1..MOST_WAITING => WRITER.try_lock(),
            _ => Some(WRITER.lock()),
        };
        if !writer.is_some_and(|writer| writer.work()) {
            return;
        }
    }
}

/// Returns when the tool has been handed all of the trace's records that were queued.
pub(super) fn flush(trace: &'static Trace) {
    JOBS.lock().push_back(Job::HandBack(trace));
    WRITER.lock().work();
    write();
}

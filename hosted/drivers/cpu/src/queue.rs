//! In-order queues and their events.
//!
//! Jobs that are flushed or queried run on a [worker thread](workers). A thread that waits for any
//! others runs them itself, so that a synchronous region costs no thread switch.

use crate::call::call;
use crate::workers::{self, Work};
use outboard_core::driver::Rect;
use parking_lot::{Condvar, Mutex, MutexGuard};
use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

pub(crate) enum Job {
    Copy { to: u64, from: u64, len: u64 },
    Rect(Rect),
    Fill { address: u64, word: [u8; 4], len: u64 },
    Call { function: usize, words: Vec<u64>, by_pointers: bool },
    CallPacked { function: usize, structure: Vec<Line> },
    Stamp(Arc<Mutex<Option<Instant>>>),
    Follow(Arc<Lane>, u64),
}

/// Aligned for any member that a structure may have.
#[repr(C, align(64))]
pub(crate) struct Line([u8; 64]);

fn bytes(address: u64) -> *mut u8 {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

impl Job {
    pub(crate) fn packed(function: usize, arguments: &[u8]) -> Self {
        let line = |part: &[u8]| {
            let mut line = Line([0; _]);
            line.0[..part.len()].copy_from_slice(part);
            line
        };
        let structure = arguments.chunks(size_of::<Line>()).map(line).collect();
        Self::CallPacked { function, structure }
    }

    /// # Safety
    ///
    /// The memory and function that it names are valid.
    unsafe fn run(&mut self) {
        // SAFETY: the caller's promise.
        unsafe {
            match self {
                &mut Self::Copy { to, from, len } => bytes(to).copy_from(bytes(from), len as usize),
                &mut Self::Rect(Rect { to, from, width, height, depth }) => {
                    for (z, y) in (0..depth).flat_map(|z| (0..height).map(move |y| (z, y))) {
                        let [to, from] = [to, from].map(|side| bytes(side.row_address(z, y)));
                        to.copy_from(from, width as usize);
                    }
                }
                &mut Self::Fill { address, word, len } if word == [word[0]; 4] => {
                    bytes(address).write_bytes(word[0], len as usize)
                }
                &mut Self::Fill { address, word, len } => {
                    let all = core::slice::from_raw_parts_mut(bytes(address), len as usize);
                    let (words, rest) = all.as_chunks_mut();
                    words.fill(word);
                    rest.copy_from_slice(&word[..rest.len()]);
                }
                Self::Call { function, words, by_pointers: false } => call(*function, words),
                Self::Call { function, words, by_pointers: true } => {
                    // The pointers go behind the words, so that a warm launch allocates nothing.
                    let count = words.len();
                    words.reserve(count);
                    let start = words.as_mut_ptr().expose_provenance() as u64;
                    words.extend((0..count as u64).map(|index| start + 8 * index));
                    call(*function, &[start + 8 * count as u64])
                }
                Self::CallPacked { function, structure } => {
                    call(*function, &[structure.as_mut_ptr().expose_provenance() as u64])
                }
                Self::Stamp(time) => *time.lock() = Some(Instant::now()),
                Self::Follow(lane, job) => lane.finish(Some(*job)),
            }
        }
    }
}

/// One queue. Jobs are numbered from 1.
#[derive(Default)]
pub(crate) struct Lane {
    state: Mutex<State>,
    /// Wakes those who wait for a job that another thread is running.
    progressed: Condvar,
}

#[derive(Default)]
struct State {
    jobs: VecDeque<Job>,
    /// Argument lists to reuse.
    spare: Vec<Vec<u64>>,
    submitted: u64,
    completed: u64,
    /// A worker runs jobs up to this one.
    flushed: u64,
    running: bool,
    /// The lane is with the workers: one has it, or it waits for one.
    is_scheduled: bool,
}

impl State {
    fn push(&mut self, job: Job) -> u64 {
        self.jobs.push_back(job);
        self.submitted += 1;
        self.submitted
    }
}

impl Lane {
    /// # Safety
    ///
    /// What the job names stays valid until it has run.
    pub(crate) unsafe fn push(&self, job: Job) {
        self.state.lock().push(job);
    }

    /// # Safety
    ///
    /// As for [`call`], until the job has run.
    pub(crate) unsafe fn push_call(&self, function: usize, arguments: &[u64], by_pointers: bool) {
        let mut state = self.state.lock();
        let mut words = state.spare.pop().unwrap_or_default();
        arguments.clone_into(&mut words);
        state.push(Job::Call { function, words, by_pointers });
    }

    /// Has a worker run up to `job`, or all there is, and returns whether that is done already.
    pub(crate) fn start(self: &Arc<Self>, job: Option<u64>) -> bool {
        let mut state = self.state.lock();
        let job = job.unwrap_or(state.submitted);
        if state.completed >= job {
            return true;
        }
        state.flushed = state.flushed.max(job);
        if !core::mem::replace(&mut state.is_scheduled, true) {
            drop(state);
            workers::schedule(Arc::<Self>::clone(self));
        }
        false
    }

    /// Returns when `job`, or all there is, has completed.
    pub(crate) fn finish(&self, job: Option<u64>) {
        // A kernel may run here, and reach a cancellation point.
        let _inside = outboard_process::calls::enter();
        let mut state = self.state.lock();
        let job = job.unwrap_or(state.submitted);
        while state.completed < job {
            if state.completed >= state.flushed || state.running {
                self.run_next(&mut state);
                continue;
            }
            // The workers may all be busy with kernels that wait for this very lane.
            MutexGuard::unlocked(&mut state, || workers::hurry(self));
            if state.completed < job.min(state.flushed) {
                self.progressed.wait_for(&mut state, workers::PATIENCE);
            }
        }
    }

    /// Runs the next job, or waits for the one that another thread is running.
    fn run_next(&self, state: &mut MutexGuard<'_, State>) {
        let Some(mut job) = (!state.running).then(|| state.jobs.pop_front()).flatten() else {
            return self.progressed.wait(state);
        };
        state.running = true;
        // SAFETY: whoever pushed the job vouched for it.
        MutexGuard::unlocked(state, || unsafe { job.run() });
        (state.running, state.completed) = (false, state.completed + 1);
        if let Job::Call { words, .. } = job {
            state.spare.push(words);
        }
        self.progressed.notify_all();
    }
}

impl Work for Lane {
    fn run(&self) {
        let mut state = self.state.lock();
        while state.completed < state.flushed {
            self.run_next(&mut state);
        }
        state.is_scheduled = false;
    }
}

/// An event: a job of a lane, and when it was reached if it is timed.
pub(crate) struct Marker {
    point: Mutex<Option<(Arc<Lane>, u64)>>,
    /// Made anew for each record, so that an earlier one that is still queued cannot overwrite it.
    time: Option<Mutex<Arc<Mutex<Option<Instant>>>>>,
}

impl Marker {
    pub(crate) fn new(timed: bool) -> Self {
        Self { point: Mutex::new(None), time: timed.then(Mutex::default) }
    }

    pub(crate) fn record(&self, lane: &Arc<Lane>) {
        let mut state = lane.state.lock();
        let job = match &self.time {
            Some(time) => {
                let stamp = Arc::default();
                *time.lock() = Arc::clone(&stamp);
                state.push(Job::Stamp(stamp))
            }
            None => state.submitted,
        };
        *self.point.lock() = Some((Arc::clone(lane), job));
    }

    pub(crate) fn point(&self) -> Option<(Arc<Lane>, u64)> {
        self.point.lock().clone()
    }

    pub(crate) fn time(&self) -> Option<Instant> {
        *self.time.as_ref()?.lock().lock()
    }
}

//! Collects the operations that belong to no construct, such as those of `omp_target_memcpy`.
//!
//! No scope tells when such a copy is over, and one that came through liboffload may outlast its
//! call. So it waits here until any thread sees its queue complete, or until the tool flushes.

use super::batch::{Batch, Subject};
use super::buffers;
use super::state::{Trace, this_thread};
use crate::omp::target::Target;
use core::cell::Cell;
use core::mem::ManuallyDrop;
use core::sync::atomic::{AtomicUsize, Ordering};
use outboard_core::internal::Step;
use outboard_core::observe::Happening;
use parking_lot::Mutex;

thread_local! {
    /// The copies that this thread is about to submit. It has no destructor, so it can still be used
    /// while the thread ends.
    static ANNOUNCED: Cell<ManuallyDrop<Option<Batch>>> = const { Cell::new(ManuallyDrop::new(None)) };
}

/// The lock is held until the records of those that leave are queued, so that no flush misses them.
static SUBMITTED: Mutex<Vec<Batch>> = Mutex::new(Vec::new());
/// How many there are, for the threads that need not take the lock.
static COUNT: AtomicUsize = AtomicUsize::new(0);

fn swap(batch: Option<Batch>) -> Option<Batch> {
    ManuallyDrop::into_inner(ANNOUNCED.replace(ManuallyDrop::new(batch)))
}

/// This thread's batch for the device. One for another device has failed before its submission.
fn take(target: &Target) -> Option<Batch> {
    let batch = swap(None)?;
    if batch.trace().target.number == target.number {
        return Some(batch);
    }
    batch.deliver();
    None
}

/// Moves a batch on as far as it can go.
fn pass_on(batch: Batch) {
    if !batch.is_submitted() {
        swap(Some(batch));
    } else if batch.is_timed() {
        let mut submitted = SUBMITTED.lock();
        submitted.push(batch);
        COUNT.store(submitted.len(), Ordering::Release);
    } else {
        batch.deliver();
    }
}

pub(in crate::omp::tool) fn add(target: &Target, construct: u64, subject: Subject) {
    if let Some(mut batch) = take(target).or_else(|| Batch::begin(target, false)) {
        batch.add(construct, subject);
        pass_on(batch);
    }
}

/// Takes note of a step that this thread makes outside any construct on the device.
pub(in crate::omp::tool) fn follow(target: &Target, happening: &Happening<'_>) {
    if let Happening::Step(Step::Submitting { .. } | Step::Submitted { .. } | Step::Delivered) =
        happening
        && let Some(mut batch) = take(target)
    {
        batch.follow(happening);
        pass_on(batch);
    }
}

/// Delivers the copies that a happening shows to be over, whichever thread submitted them.
pub(in crate::omp::tool) fn notice(target: &Target, happening: &Happening<'_>) {
    match *happening {
        // Another thread's wait may have begun before the copy was submitted.
        Happening::Completed { queue, failure } => collect(target, |batch| {
            batch.uses(queue)
                && (failure.is_some() || batch.thread() == this_thread() || batch.is_over())
        }),
        // The events must go back before the device closes.
        Happening::Step(Step::Closing) => collect(target, |_| true),
        _ => {}
    }
}

/// Delivers the copies that are over, and returns whether that was all of them.
pub(super) fn collect_finished(trace: &Trace) -> bool {
    collect(trace.target, Batch::is_over);
    !SUBMITTED.lock().iter().any(|batch| core::ptr::eq(batch.trace(), trace))
}

fn collect(target: &Target, is_over: impl Fn(&Batch) -> bool) {
    if COUNT.load(Ordering::Acquire) == 0 {
        return;
    }
    let mut submitted = SUBMITTED.lock();
    let leaves = |batch: &mut Batch| batch.trace().target.number == target.number && is_over(batch);
    for mut batch in submitted.extract_if(.., leaves) {
        batch.read_times();
        batch.queue();
    }
    COUNT.store(submitted.len(), Ordering::Release);
    drop(submitted);
    buffers::write();
}

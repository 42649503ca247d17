//! Flushes and stops a trace, and ends it with its device.

use super::state::{Phase, Trace, Wanted, this_thread};
use super::{buffers, loose};
use outboard_engine::say;
use outboard_process::threads;
use std::time::{Duration, Instant};

/// How long a stop waits for the constructs that are under way. It cannot wait for ever, because a
/// kernel may be waiting for the thread that stops.
const PATIENCE: Duration = Duration::from_secs(5);

/// Hands the tool the records of all constructs and copies that are over.
pub(super) fn flush(trace: &'static Trace) {
    loose::collect_finished(trace);
    buffers::flush(trace);
}

pub(super) fn stop(trace: &'static Trace) {
    let earlier = {
        let mut state = trace.state();
        let earlier = state.phase();
        state.enter(Phase::Stopped);
        earlier
    };
    if earlier != Phase::Stopped {
        await_others(trace);
    }
    flush(trace);
}

/// Waits for the records that other threads and the device's queues still owe.
fn await_others(trace: &Trace) {
    let (began, us) = (Instant::now(), Some(this_thread()));
    while !(loose::collect_finished(trace) && trace.state().unfinished(us) == 0)
        && began.elapsed() < PATIENCE
    {
        threads::sleep(Duration::from_micros(100));
    }
}

/// Hands over all records before the tool hears of the device's end, and none afterwards.
pub(in crate::omp::tool) fn close(device: usize) {
    let Some(trace) = Trace::of(device).filter(|trace| trace.state().is_open) else { return };
    trace.state().enter(Phase::Stopped);
    await_others(trace);
    flush(trace);
    let mut state = trace.state();
    let lost = state.callbacks.take().map_or(0, |_| state.unfinished(None));
    (state.is_open, state.wanted) = (false, Wanted::default());
    drop(state);
    // Another thread may have got a buffer just before the callbacks were taken away.
    buffers::flush(trace);
    if lost != 0 {
        say(format_args!(
            "warning: the trace of device {device} lacks the constructs that were still running at its end: {lost}"
        ));
    }
}

//! How tests make the driver fail, and see what it was asked.

use std::collections::HashSet;
use std::ffi::{CStr, CString, c_char};

use outboard_level_zero_sys::*;

use crate::state::{Handle, Locked, Outcome, Stop, answer, lock};

#[derive(Default)]
struct Fault {
    calls: String,
    skip: u64,
    times: u64,
    result: ze_result_t,
}

#[derive(Default)]
pub(crate) struct Control {
    fault: Fault,
    /// Objects whose release was made to fail. They are gone, but may be released once more.
    refused: HashSet<Handle>,
    pub next_command_hangs: bool,
    trace: String,
}

impl Control {
    /// Adds a detail to the trace's line for this call.
    pub(crate) fn note(&mut self, detail: impl std::fmt::Display) {
        self.trace += &format!(" {detail}");
    }

    fn fault_for(&mut self, name: &str, releases: bool) -> Option<ze_result_t> {
        let fault = &mut self.fault;
        let kind = if releases { "releases" } else { "others" };
        if fault.times == 0 || (fault.calls != name && fault.calls != kind) {
            return None;
        }
        if fault.skip > 0 {
            fault.skip -= 1;
            return None;
        }
        fault.times -= 1;
        Some(fault.result)
    }
}

/// Runs a call, or fails it in its place.
pub(crate) fn run(
    state: &mut Locked,
    name: &'static str,
    subject: Option<Handle>,
    body: impl FnOnce(&mut Locked) -> Outcome,
) -> Outcome {
    state.control.trace.extend(["\n", name]);
    let released = subject.filter(|_| name.ends_with("Destroy") || name == "zeMemFree");
    let retried =
        |it: &Handle| !state.allocations.contains_key(it) && state.control.refused.contains(it);
    if let Some(handle) = released.filter(retried) {
        state.control.refused.remove(&handle);
        return Ok(());
    }
    let Some(result) = state.control.fault_for(name, released.is_some()) else {
        return body(state);
    };
    state.control.note("FAILED");
    if let Some(handle) = released {
        // Else the object would turn the release of its parent into a violation.
        if let violation @ Err(Stop::Violation(_)) = body(state) {
            return violation;
        }
        state.control.refused.insert(handle);
    }
    if result == ZE_RESULT_ERROR_DEVICE_LOST {
        (0..state.lost.len()).for_each(|device| crate::lists::lose(state, device));
    }
    answer(result)
}

/// Lets `skip` of the `calls` pass and fails the next `times`. They are one function's, or all
/// "releases", or all "others".
#[unsafe(no_mangle)]
unsafe extern "C" fn ze_test_fail(
    calls: *const c_char,
    skip: u64,
    times: u64,
    result: ze_result_t,
) {
    // SAFETY: the test passes a C string.
    let calls = unsafe { CStr::from_ptr(calls) }.to_string_lossy().into_owned();
    lock().control.fault = Fault { calls, skip, times, result };
}

/// Makes the next command that is appended lose its device when it runs.
#[unsafe(no_mangle)]
extern "C" fn ze_test_hang_next_command() {
    lock().control.next_command_hangs = true;
}

/// Ends all faults, and resets lost devices. Their contexts and lists stay invalid.
#[unsafe(no_mangle)]
extern "C" fn ze_test_recover() {
    let mut state = lock();
    state.control.fault = Fault::default();
    state.lost = [false; 2];
}

/// Counts the objects that have not been released.
#[unsafe(no_mangle)]
extern "C" fn ze_test_live_objects() -> usize {
    let it = lock();
    let tables = [it.contexts.0.len(), it.lists.0.len(), it.pools.0.len(), it.events.0.len()];
    let code = [it.modules.0.len(), it.logs.0.len(), it.kernels.0.len()];
    tables.into_iter().chain(code).sum::<usize>() + it.allocations.len()
}

/// The calls since the last time, one a line, in a string from `malloc`.
#[unsafe(no_mangle)]
extern "C" fn ze_test_take_trace() -> *mut c_char {
    let trace = CString::new(std::mem::take(&mut lock().control.trace)).unwrap();
    // SAFETY: it is a C string.
    unsafe { libc::strdup(trace.as_ptr()) }
}

//! The tracing functions that a tool finds through the `lookup` of `device_initialize`.
//!
//! A device's handle is only ever compared. TAU gives null, which stands for every device, and
//! Score-P asks for the time with a pointer of its own.

use super::super::link;
use super::record::{self, Forms, Native, Record, device_time};
use super::state::{Complete, Phase, Request, Trace};
use super::{buffers, control};
use crate::boundary::guard;
use core::ffi::{CStr, c_char, c_int, c_uint, c_void};
use core::ptr::{null_mut, with_exposed_provenance_mut};
use outboard_process::state::is_forked;

type Handle = *const c_void;

/// `ompt_set_result_t`.
const ERROR: c_int = 0;
const NEVER: c_int = 1;
const SOMETIMES: c_int = 3;
const ALWAYS: c_int = 5;

/// The highest value of `ompt_callbacks_t` in OpenMP 5.2.
const LAST_EVENT: c_int = 37;

/// The traces that a handle names. A forked child has none: the records are its parent's.
fn named(device: Handle) -> Vec<&'static Trace> {
    let mut traces = if is_forked() { Vec::new() } else { Trace::all() };
    traces.retain(|trace| device.is_null() || core::ptr::addr_eq(trace.target, device));
    traces
}

/// Runs `work` on each of them, and returns 1 if it succeeded on any.
fn for_each(name: &str, device: Handle, work: impl Fn(&'static Trace) -> bool) -> c_int {
    guard(name, || named(device).into_iter().fold(false, |any, trace| work(trace) | any).into())
}

extern "C" fn get_device_num_procs(device: Handle) -> c_int {
    guard("ompt_get_device_num_procs", || {
        named(device).first().map_or(0, |trace| trace.target.device.info().compute_units as c_int)
    })
}

extern "C" fn get_device_time(_device: Handle) -> u64 {
    device_time(outboard_tools::now())
}

/// libomp's `omp_get_wtime` counts from 1970 too.
extern "C" fn translate_time(_device: Handle, time: u64) -> f64 {
    core::time::Duration::from_nanos(time).as_secs_f64()
}

extern "C" fn set_trace_ompt(device: Handle, enable: c_uint, event: c_uint) -> c_int {
    const TRACED: [Forms; 3] = [record::TARGET, record::DATA_OPERATION, record::SUBMIT];
    let event = event as c_int;
    let is_meant = |candidate: c_int| event == 0 || event == candidate;
    let chosen = || TRACED.into_iter().filter(|forms| is_meant(forms.plain) || is_meant(forms.emi));
    let found = for_each("ompt_set_trace_ompt", device, |trace| {
        let mut state = trace.state();
        if !state.is_open {
            return false;
        }
        for forms in chosen() {
            let meant = [forms.plain, forms.emi].into_iter().filter(|&form| is_meant(form));
            match enable {
                0 => state.wanted.remove(forms),
                _ => meant.for_each(|form| state.wanted.add(form)),
            }
        }
        true
    });
    match chosen().next() {
        _ if found == 0 || !(0..=LAST_EVENT).contains(&event) => ERROR,
        Some(_) => ALWAYS,
        None => NEVER,
    }
}

extern "C" fn set_trace_native(device: Handle, enable: c_int, flags: c_int) -> c_int {
    let served = flags & (record::EXPLICIT_COPIES | record::IMPLICIT_COPIES | record::KERNELS);
    let found = for_each("ompt_set_trace_native", device, |trace| {
        let mut state = trace.state();
        if state.is_open {
            state.wanted.native =
                state.wanted.native & !served | if enable == 0 { 0 } else { served };
        }
        state.is_open
    });
    match served {
        _ if found == 0 => ERROR,
        0 => NEVER,
        _ if served == flags => ALWAYS,
        _ => SOMETIMES,
    }
}

extern "C" fn start_trace(
    device: Handle,
    request: Option<Request>,
    complete: Option<Complete>,
) -> c_int {
    let Some(callbacks) = request.zip(complete) else { return 0 };
    for_each("ompt_start_trace", device, |trace| {
        let mut state = trace.state();
        if state.is_open {
            state.callbacks = Some(callbacks);
            state.enter(Phase::Running);
        }
        state.is_open
    })
}

extern "C" fn pause_trace(device: Handle, begins: c_int) -> c_int {
    for_each("ompt_pause_trace", device, |trace| {
        let mut state = trace.state();
        let is_started = state.phase() != Phase::Stopped;
        if is_started {
            state.enter(if begins == 0 { Phase::Running } else { Phase::Paused });
        }
        // Pausing what records nothing is redundant, which OpenMP counts as a success.
        is_started || begins != 0
    })
}

extern "C" fn flush_trace(device: Handle) -> c_int {
    for_each("ompt_flush_trace", device, |trace| {
        control::flush(trace);
        true
    })
}

extern "C" fn stop_trace(device: Handle) -> c_int {
    for_each("ompt_stop_trace", device, |trace| {
        control::stop(trace);
        true
    })
}

/// The record at a cursor, and its event.
///
/// # Safety
///
/// The cursor is 0, or one that the tool was given for this buffer, which it has not freed.
unsafe fn record_at(buffer: *const c_void, cursor: u64) -> Option<(*mut Record, c_int)> {
    let record = with_exposed_provenance_mut::<Record>(cursor as usize);
    if buffer.is_null() || record.addr() < buffer.addr() || !record.is_aligned() {
        return None;
    }
    // SAFETY: the caller's promise.
    Some((record, unsafe { (*record).event })).filter(|&(_, event)| event != record::NO_MORE)
}

unsafe extern "C" fn advance_buffer_cursor(
    _device: Handle,
    buffer: *const c_void,
    len: usize,
    current: u64,
    next: *mut u64,
) -> c_int {
    let after = current.saturating_add(size_of::<Record>() as u64);
    let fits = |cursor: u64| buffers::fits(buffer.addr(), len, cursor as usize);
    // SAFETY: the place lies in the buffer right behind a record, so we wrote a record or the end's
    // mark there. The tool gives room for the answer.
    unsafe {
        let found = fits(current) && fits(after) && record_at(buffer, after).is_some();
        next.as_mut().filter(|_| found).map(|next| *next = after).is_some().into()
    }
}

unsafe extern "C" fn get_record_type(buffer: *const c_void, cursor: u64) -> c_int {
    // `ompt_record_t`.
    let (ompt, native, invalid) = (1, 2, 3);
    // SAFETY: the tool gives a buffer and a cursor of ours.
    match unsafe { record_at(buffer, cursor) } {
        Some((_, record::NATIVE)) => native,
        Some(_) => ompt,
        None => invalid,
    }
}

unsafe extern "C" fn get_record_ompt(buffer: *const c_void, cursor: u64) -> *mut Record {
    // SAFETY: the tool gives a buffer and a cursor of ours.
    let found = unsafe { record_at(buffer, cursor) };
    found.filter(|&(_, event)| event != record::NATIVE).map_or(null_mut(), |(record, _)| record)
}

unsafe extern "C" fn get_record_native(
    buffer: *const c_void,
    cursor: u64,
    id: *mut u64,
) -> *mut Native {
    // SAFETY: the tool gives a buffer and a cursor of ours, and null or room for the id. The event
    // says which body the record has.
    unsafe {
        let Some((record, record::NATIVE)) = record_at(buffer, cursor) else { return null_mut() };
        let native = &raw mut (*record).body.native;
        if let Some(id) = id.as_mut() {
            *id = (*native).id;
        }
        native
    }
}

/// A native record starts with its abstract.
extern "C" fn get_record_abstract(native: *mut Native) -> *mut Native {
    native
}

/// `ompt_function_lookup_t`. Other names are libomp's to answer, as with LLVM's runtime.
pub(in crate::omp::tool) unsafe extern "C" fn lookup(name: *const c_char) -> *mut c_void {
    if name.is_null() {
        return null_mut();
    }
    // SAFETY: the tool gives a string.
    match unsafe { CStr::from_ptr(name) }.to_bytes() {
        b"ompt_get_device_num_procs" => get_device_num_procs as _,
        b"ompt_get_device_time" => get_device_time as _,
        b"ompt_translate_time" => translate_time as _,
        b"ompt_set_trace_ompt" => set_trace_ompt as _,
        b"ompt_set_trace_native" => set_trace_native as _,
        b"ompt_start_trace" => start_trace as _,
        b"ompt_pause_trace" => pause_trace as _,
        b"ompt_flush_trace" => flush_trace as _,
        b"ompt_stop_trace" => stop_trace as _,
        b"ompt_advance_buffer_cursor" => advance_buffer_cursor as _,
        b"ompt_get_record_type" => get_record_type as _,
        b"ompt_get_record_ompt" => get_record_ompt as _,
        b"ompt_get_record_native" => get_record_native as _,
        b"ompt_get_record_abstract" => get_record_abstract as _,
        // SAFETY: libomp's function takes any string.
        _ => link::link().map_or(null_mut(), |link| unsafe { (link.lookup)(name) }),
    }
}

//! Tells the tool when devices open and close, and when images are loaded and unloaded.

use super::super::target::Target;
use super::{link, new_id, trace};
use crate::loader_lock;
use core::ffi::c_int;
use core::ptr::{from_ref, null};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::lifecycle::ProgramId;
use parking_lot::Mutex;
use std::ffi::CString;

/// An image that the tool knows of.
struct Module {
    device: usize,
    program: ProgramId,
    /// The tool's number for it.
    id: u64,
}

/// The devices that the tool knows to be open.
static OPEN: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// Those among them whose `device_initialize` has returned.
static READY: Mutex<Vec<usize>> = Mutex::new(Vec::new());
/// The tool has heard of every device's end. Threads that are still at work must not open one again.
static HAS_ENDED: AtomicBool = AtomicBool::new(false);
static MODULES: Mutex<Vec<Module>> = Mutex::new(Vec::new());

/// Does nothing if the tool knows already.
///
/// Other threads wait until the tool is ready, or their first constructs would miss its trace. They
/// wait for the loader's lock, since the tool may load libraries and they may hold that lock.
pub(super) fn open(target: &'static Target) {
    if !READY.lock().contains(&target.number) && !HAS_ENDED.load(Relaxed) {
        loader_lock::hold_during(|| initialize(target));
    }
}

fn initialize(target: &'static Target) {
    let mut open = OPEN.lock();
    if open.contains(&target.number) {
        return;
    }
    open.push(target.number);
    drop(open);
    if let Some(callback) = link::device_initialize() {
        trace::open(target);
        // Tools keep the string.
        let kind = CString::new(target.device.architecture()).unwrap_or_default().into_raw();
        let (number, handle) = (target.number as c_int, from_ref(target).cast());
        // SAFETY: the arguments are as OpenMP describes them.
        unsafe { callback(number, kind, handle, trace::lookup, null()) };
    }
    READY.lock().push(target.number);
}

pub(super) fn load(device: usize, program: ProgramId, image: &[u8]) {
    let id = new_id();
    MODULES.lock().push(Module { device, program, id });
    if let Some(callback) = link::device_load() {
        let (number, start) = (device as c_int, image.as_ptr());
        // SAFETY: the arguments are as OpenMP describes them for code that is not in a file.
        unsafe { callback(number, null(), -1, null(), image.len(), start, null(), id) };
    }
}

pub(super) fn unload(device: usize, which: impl Fn(ProgramId) -> bool) {
    let gone: Vec<_> =
        MODULES.lock().extract_if(.., |it| it.device == device && which(it.program)).collect();
    for Module { id, .. } in gone {
        if let Some(callback) = link::device_unload() {
            // SAFETY: the arguments are as OpenMP describes them.
            unsafe { callback(device as c_int, id) };
        }
    }
}

pub(super) fn close(device: usize) {
    trace::close(device);
    unload(device, |_| true);
    READY.lock().retain(|&ready| ready != device);
    let was_open = OPEN.lock().extract_if(.., |open| *open == device).count() != 0;
    if was_open && let Some(callback) = link::device_finalize() {
        // SAFETY: the argument is as OpenMP describes it.
        unsafe { callback(device as c_int) };
    }
}

pub(super) fn close_all() {
    HAS_ENDED.store(true, Relaxed);
    let open = OPEN.lock().clone();
    open.into_iter().for_each(close);
}

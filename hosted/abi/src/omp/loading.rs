//! Keeps the registered libraries loaded on the devices that are in use.

use super::library::{self, Library};
use super::program::Program;
use super::target::{self, KNOWN, Target};
use super::{deferred_waits, ffi};
use crate::boundary::{Failure, Result};
use crate::loader_lock;
use core::cell::RefCell;
use core::sync::atomic::Ordering::{Acquire, Relaxed, Release};
use outboard_core::driver::Capabilities;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::lock::{PROGRAMS, ReentrantMutex};
use outboard_engine::observers::housekeeping;
use outboard_engine::{say, settings};
use outboard_process::{calls, exit};
use outboard_tools::{self as tools, Site};
use std::sync::Arc;

struct Loaded {
    /// Oldest first, with the numbers of their devices.
    programs: Vec<(usize, Program)>,
    /// The devices on which the holder of the lock is loading a library.
    busy: Vec<usize>,
}

/// Reentrant, because loading runs constructors and tools that may call us.
type Lock = ReentrantMutex<PROGRAMS, RefCell<Loaded>>;
const EMPTY: Loaded = Loaded { programs: Vec::new(), busy: Vec::new() };

/// For the devices whose drivers work inside the dynamic loader's lock, which then comes first.
static INSIDE_LOADER: Lock = Lock::new(RefCell::new(EMPTY));
/// For the others. It is apart, so that waiting for it never keeps their drivers from that lock.
static OUTSIDE_LOADER: Lock = Lock::new(RefCell::new(EMPTY));

fn with_loaded<T>(target: &Target, work: impl FnOnce(&RefCell<Loaded>) -> T) -> T {
    calls::with_deep_stack(|| match target.device.facts().works_inside_loader {
        true => loader_lock::hold_during(|| work(&INSIDE_LOADER.lock())),
        false => work(&OUTSIDE_LOADER.lock()),
    })
}

fn next_library(target: &Target) -> Option<Arc<Library>> {
    library::after(target.newest_library.load(Acquire)).next()
}

/// Readies a stale device for a construct.
#[cold]
pub(super) fn refresh(target: &'static Target) -> Result<()> {
    let _inside = calls::enter();
    while load_missing(target)? {
        // A library registers its exit handler only after itself. Coming before that handler, we
        // can tell an exit from a `dlclose`.
        exit::watch();
        // Registering sets the flag under this lock, so no library is missed.
        let _known = KNOWN.lock();
        if next_library(target).is_none() {
            target.is_stale.store(false, Release);
            break;
        }
    }
    Ok(())
}

/// Loads the libraries that the device lacks. Returns false if a constructor or a tool is calling from
/// inside a load on this device, which goes on afterwards.
pub(super) fn load_missing(target: &'static Target) -> Result<bool> {
    if next_library(target).is_none() {
        return Ok(true);
    }
    let _call = tools::resume(tools::profile::START_UP, Site::unknown);
    // The new images' constructors may use what earlier kernels have written.
    deferred_waits::wait_for_loading();
    target.open()?;
    with_loaded(target, |loaded| {
        if loaded.borrow().busy.contains(&target.number) {
            return Ok(false);
        }
        loaded.borrow_mut().busy.push(target.number);
        let outcome = load_each(target, loaded);
        loaded.borrow_mut().busy.pop();
        outcome.map(|()| true)
    })
}

fn load_each(target: &'static Target, loaded: &RefCell<Loaded>) -> Result<()> {
    let info = target.device.info();
    let automatic = settings().zero_copy.unwrap_or(info.has(Capabilities::INTEGRATED));
    if info.has(Capabilities::PAGEABLE_ACCESS)
        && (automatic || library::requires(ffi::REQUIRES_UNIFIED_SHARED_MEMORY))
    {
        target.executor().use_host_memory();
    }
    while let Some(library) = next_library(target) {
        let program = Program::load(target, Arc::clone(&library)).map_err(|failure| {
            let (path, number) = (&library.path, target.number);
            Failure::new(format_args!("loading {path} on device {number}: {failure}"))
        })?;
        loaded.borrow_mut().programs.push((target.number, program));
        target.newest_library.store(library.serial, Release);
    }
    Ok(())
}

/// The devices on which this process may still work, which after a fork are not all.
pub(super) fn usable() -> impl Iterator<Item = &'static Target> {
    target::known().into_iter().filter(|target| target.device.check_fork().is_ok())
}

pub(super) fn unload(library: &Arc<Library>) {
    usable()
        .for_each(|it| end_programs(it, |program| Arc::ptr_eq(&program.library, library), true));
}

/// At exit: runs the devices' destructors. Their memory goes with the process, which is faster, and
/// safe while other threads are still at work.
pub(super) fn finish() {
    // A signal handler that calls `exit` may have interrupted this thread under any of our locks.
    if !calls::is_inside() {
        usable().for_each(|target| end_programs(target, |_| true, false));
    }
}

/// Runs the destructors of the programs that `which` picks, newest first, and perhaps unloads them.
fn end_programs(target: &'static Target, which: impl Fn(&Program) -> bool, unloading: bool) {
    deferred_waits::wait_for_loading();
    with_loaded(target, |loaded| {
        let goes = |(number, program): &mut (_, _)| *number == target.number && which(program);
        let gone: Vec<_> = loaded.borrow_mut().programs.extract_if(.., goes).collect();
        for (number, program) in gone.into_iter().rev() {
            let finished = program.finish();
            let finished = if unloading { finished.and(program.unload(target)) } else { finished };
            // At exit the driver itself may be gone, which is nothing to tell of.
            let is_gone = || matches!(target.executor().state(), DeviceState::Lost(_));
            if let Err(failure) = finished
                && (unloading || !is_gone())
            {
                let path = &program.library.path;
                say(format_args!("error: unloading {path} from device {number}: {failure}"));
            }
        }
    })
}

/// Gives back everything that the device holds. The next use starts it again.
///
/// # Safety
///
/// No other thread is using the device, and its memory and mappings are not used afterwards.
pub(super) unsafe fn reset(target: &'static Target) -> Result<()> {
    if target.device.is_shared() {
        fail!("the program also uses the device through another interface, such as liboffload");
    }
    if target.executor().is_in_use() {
        return Err(outboard_core::Error::InUse.into());
    }
    end_programs(target, |_| true, true);
    target.is_open.store(false, Relaxed);
    target.newest_library.store(0, Release);
    target.is_stale.store(true, Release);
    // What it frees is no leak: that is what a pause is for.
    // SAFETY: the caller's promise.
    Ok(housekeeping(|| unsafe { target.executor().shut_down() })?)
}

//! OpenMP's devices: those that can run an image of the program, numbered in the order found.

use super::ffi::{self, DEVICE_MINUS_ONE};
use super::kernel::Kernel;
use super::library::{self, Library};
use super::program::Program;
use super::{diagnostics, loader_lock};
use crate::boundary::{Failure, Result};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use outboard_backend::Backend;
use outboard_core::driver::Capabilities;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::lock::{
    DEVICES, KERNELS, Mutex, MutexGuard, PROGRAMS, ReentrantMutex, RwLock,
};
use outboard_engine::observers::housekeeping;
use outboard_engine::settings::Offload;
use outboard_engine::{Device, Executor, backends, discovery, say, settings};
use outboard_process::state::note_use;
use outboard_process::{calls, exit};
use outboard_tools as tools;
use outboard_tools::Site;
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ffi::CString;
use std::sync::Arc;

/// A device with an OpenMP number.
pub(super) struct Target {
    pub(super) number: usize,
    pub(super) device: &'static Device,
    pub(super) uid: CString,
    is_open: AtomicBool,
    /// Some library may not be loaded on it.
    stale: AtomicBool,
    /// Reentrant, because loading runs constructors and tools that may call us.
    programs: ReentrantMutex<PROGRAMS, RefCell<Vec<Program>>>,
    pub(super) kernels: RwLock<KERNELS, FxHashMap<u64, Arc<Kernel>>>,
}

type Targets = Vec<&'static Target>;

struct Known {
    /// Every device numbered so far. Numbers never change, and a list is never freed.
    targets: &'static Targets,
    /// The earlier lists, which other threads may still be reading.
    outdated: Vec<&'static Targets>,
    /// The serial of the last library whose devices are among them.
    examined: u64,
    /// The libraries that have been warned of.
    warned: Vec<String>,
}

static NONE: Targets = Vec::new();
static KNOWN: Mutex<DEVICES, Known> =
    Mutex::new(Known { targets: &NONE, outdated: Vec::new(), examined: 0, warned: Vec::new() });
/// That list, for reading with no lock; null if it is outdated.
static CURRENT: AtomicPtr<Targets> = AtomicPtr::new(core::ptr::null_mut());

/// A library has registered. It is loaded at once on the devices that are in use, since its constructors
/// may wait for a thread that runs a region, and that thread could not take the loader's lock.
pub(super) fn library_added() {
    let known = KNOWN.lock();
    CURRENT.store(core::ptr::null_mut(), Ordering::Release);
    let was_loaded = |target: &&Target| !target.stale.swap(true, Ordering::AcqRel);
    let in_use: Targets = known.targets.iter().copied().filter(was_loaded).collect();
    drop(known);
    // After a failure the device stays stale, and its next construct reports that.
    in_use.into_iter().for_each(|target| _ = loaded(target.number as i64));
}

/// The devices numbered so far, without looking for more.
pub(super) fn known() -> Targets {
    KNOWN.lock().targets.clone()
}

/// Every device. The host's number is their count.
#[inline]
pub(super) fn all() -> &'static [&'static Target] {
    // SAFETY: it is null, or a list that is never changed or freed.
    unsafe { CURRENT.load(Ordering::Acquire).as_ref() }.unwrap_or_else(discover)
}

/// Why the program cannot use the device, whatever its images.
fn unfit(device: &Device) -> Option<&'static str> {
    if library::requires(ffi::REQUIRES_UNIFIED_SHARED_MEMORY)
        && !device.info().has(Capabilities::PAGEABLE_ACCESS)
    {
        return Some(
            "it cannot reach pageable host memory, which `requires unified_shared_memory` needs",
        );
    }
    None
}

/// The back ends that a library has images for.
fn backends_of(library: &Library) -> impl Iterator<Item = &'static dyn Backend> {
    backends::all().iter().copied().filter(|backend| {
        library.images.iter().flatten().any(|image| image.machine == backend.facts().machine)
    })
}

#[cold]
fn discover() -> &'static Targets {
    calls::with_deep_stack(number_devices)
}

fn number_devices() -> &'static Targets {
    tools::install();
    // It runs after the destructors of everything that is linked to us, any of which may hold a region.
    exit::at_end(exit::Stage::FrontEnds, finish);
    let _call = tools::resume(tools::profile::START_UP, Site::unknown);
    let enabled = settings().offload != Offload::Disabled;
    loop {
        let mut known = KNOWN.lock();
        let Some(library) = library::after(known.examined).next() else {
            CURRENT.store(core::ptr::from_ref(known.targets).cast_mut(), Ordering::Release);
            return known.targets;
        };
        // Drivers are loaded with no lock held: a library that is registering holds the loader's.
        let usable: Vec<_> = MutexGuard::unlocked(&mut known, || {
            backends_of(&library)
                .filter(|_| enabled)
                .flat_map(|backend| discovery::devices(backend).unwrap_or_default().iter().copied())
                .filter(|device| library.image_for(device).is_some() && unfit(device).is_none())
                .collect()
        });
        known.examined = known.examined.max(library.serial);
        if usable.is_empty()
            && settings().offload == Offload::Default
            && !known.warned.contains(&library.path)
        {
            known.warned.push(library.path.clone());
            say(format_args!(
                "warning: no device can run this code, so it runs on the host: {}",
                why_no_device(&library)
            ));
        }
        let mut targets = known.targets.clone();
        for device in usable {
            if !targets.iter().any(|target| core::ptr::eq(target.device, device)) {
                targets.push(Target::new(targets.len(), device));
            }
        }
        if targets.len() != known.targets.len() {
            let earlier = core::mem::replace(&mut known.targets, Box::leak(Box::new(targets)));
            known.outdated.push(earlier);
        }
    }
}

pub(super) fn why_no_device(library: &Library) -> String {
    let mut reasons = vec![library.describe_images()];
    for backend in backends_of(library) {
        match discovery::devices(backend) {
            Err(why) => {
                reasons.push(format!("the {} driver has no device: {why}", backend.facts().name))
            }
            Ok(devices) => reasons.extend(devices.iter().map(|device| match unfit(device) {
                Some(why) => format!("{} is left out: {why}", device.name()),
                None => format!("{} is {}", device.name(), device.architecture()),
            })),
        }
    }
    if !backends_of(library).any(|backend| backend.facts().runs_on_host)
        && let Ok([cpu, ..]) = discovery::devices_of("cpu")
    {
        reasons.push(format!("the CPU device is {}", cpu.architecture()));
    }
    reasons.dedup();
    reasons.join("; ")
}

/// The device that a routine names, or `None` for the host.
#[inline]
pub(super) fn by_number(number: i64) -> Result<Option<&'static Target>> {
    let targets = all();
    match usize::try_from(number).ok().and_then(|number| targets.get(number)) {
        Some(target) => target.device.check_fork().map(|()| Some(*target)).map_err(Failure::new),
        None if number == DEVICE_MINUS_ONE || number == targets.len() as i64 => Ok(None),
        None => fail!(
            "there is no device {number}: there are {} devices, and the host is number {0}",
            targets.len()
        ),
    }
}

/// The same, with every library loaded on it.
#[inline]
pub(super) fn loaded(number: i64) -> Result<Option<&'static Target>> {
    let target = by_number(number)?;
    if let Some(target) = target.filter(|target| target.stale.load(Ordering::Acquire)) {
        target.load_libraries()?;
    }
    Ok(target)
}

/// The device that a construct runs on, or `None` for the host.
#[inline]
pub(super) fn for_construct(number: i64) -> Result<Option<&'static Target>> {
    if all().is_empty() {
        if settings().offload == Offload::Mandatory && number != 0 {
            let reasons: Vec<_> =
                library::all().iter().map(|library| why_no_device(library)).collect();
            fail!(
                "OMP_TARGET_OFFLOAD is mandatory, and there is no device: {}",
                reasons.join("; ")
            );
        }
        return Ok(None);
    }
    loaded(if number == DEVICE_MINUS_ONE { super::libomp::default_device() } else { number })
}

pub(super) fn unload(library: &Arc<Library>) {
    for target in known().into_iter().filter(|target| target.device.check_fork().is_ok()) {
        target.drop_programs(|program| Arc::ptr_eq(&program.library, library), true);
    }
}

/// At exit: runs the device's destructors. Its memory goes with the process, which is faster, and
/// safe while other threads are still at work.
fn finish() {
    // A signal handler that calls `exit` may have interrupted this thread under any of our locks.
    if calls::is_inside() {
        return;
    }
    let _inside = calls::enter();
    for target in known().into_iter().filter(|target| target.device.check_fork().is_ok()) {
        target.drop_programs(|_| true, false);
    }
}

impl Target {
    fn new(number: usize, device: &'static Device) -> &'static Self {
        device.hold();
        let target = Box::leak(Box::new(Self {
            number,
            device,
            uid: CString::new(device.uid()).unwrap_or_default(),
            is_open: AtomicBool::new(false),
            stale: AtomicBool::new(true),
            programs: ReentrantMutex::default(),
            kernels: RwLock::default(),
        }));
        diagnostics::watch_if_wanted(target);
        super::replay::record_if_wanted(target);
        target
    }

    #[inline]
    pub(super) fn executor(&self) -> Executor<'static> {
        self.device.executor()
    }

    #[cold]
    fn load_libraries(&'static self) -> Result<()> {
        if self.programs.is_owned_by_current_thread() {
            // A constructor or tool is calling from inside a load, which goes on afterwards.
            return Ok(());
        }
        let _call = tools::resume(tools::profile::START_UP, Site::unknown);
        self.open()?;
        calls::with_deep_stack(|| self.with_programs(|programs| self.load_missing(programs)))
    }

    /// Any operation would open the device, and others then wait for that. But a driver may load
    /// libraries as it opens, and one who waits may be a constructor that holds the loader's lock.
    #[inline]
    pub(super) fn open(&self) -> Result<()> {
        #[cold]
        fn open_now(target: &Target) -> Result<()> {
            note_use();
            let open = || calls::with_deep_stack(|| target.executor().open());
            if target.device.facts().runs_on_host {
                open()
            } else {
                loader_lock::hold_during(open)
            }?;
            target.is_open.store(true, Ordering::Relaxed);
            Ok(())
        }
        if self.is_open.load(Ordering::Relaxed) { Ok(()) } else { open_now(self) }
    }

    fn with_programs<T>(&self, work: impl FnOnce(&RefCell<Vec<Program>>) -> T) -> T {
        loader_lock::hold_during(|| work(&self.programs.lock()))
    }

    fn load_missing(&'static self, programs: &RefCell<Vec<Program>>) -> Result<()> {
        let info = self.device.info();
        let automatic = settings().zero_copy.unwrap_or(info.has(Capabilities::INTEGRATED));
        if info.has(Capabilities::PAGEABLE_ACCESS)
            && (automatic || library::requires(ffi::REQUIRES_UNIFIED_SHARED_MEMORY))
        {
            self.executor().use_host_memory();
        }
        loop {
            // They are loaded in order, and one that has been unloaded is not registered any more.
            let newest = programs.borrow().last().map_or(0, |program| program.library.serial);
            // Under the lock that registering takes to set the flag, so that no library is missed.
            let known = KNOWN.lock();
            let Some(library) = library::after(newest).next() else {
                self.stale.store(false, Ordering::Release);
                return Ok(());
            };
            drop(known);
            let loaded = Program::load(self, Arc::clone(&library));
            let failed = |failure| {
                Failure::new(format_args!(
                    "loading {} on device {}: {failure}",
                    library.path, self.number
                ))
            };
            programs.borrow_mut().push(loaded.map_err(failed)?);
            // Before the library's own exit handler, which can then tell an exit from a `dlclose`.
            exit::watch();
        }
    }

    /// Finishes the programs that `which` picks, newest first, and perhaps unloads them.
    fn drop_programs(&'static self, which: impl Fn(&Program) -> bool, unloading: bool) {
        self.with_programs(|programs| {
            let gone: Vec<_> =
                programs.borrow_mut().extract_if(.., |program| which(program)).collect();
            for program in gone.into_iter().rev() {
                let finished = program.finish(self);
                let finished =
                    if unloading { finished.and(program.unload(self)) } else { finished };
                // At exit the driver itself may be gone, which is nothing to tell of.
                let is_gone = || matches!(self.executor().state(), DeviceState::Lost(_));
                if let Err(failure) = finished
                    && (unloading || !is_gone())
                {
                    say(format_args!(
                        "error: unloading {} from device {}: {failure}",
                        program.library.path, self.number
                    ));
                }
            }
        })
    }

    /// Gives back everything that it holds. The next use starts it again.
    ///
    /// # Safety
    ///
    /// No other thread is using the device, and its memory and mappings are not used afterwards.
    pub(super) unsafe fn reset(&'static self) -> Result<()> {
        if self.device.is_shared() {
            fail!("the program also uses the device through another interface, such as liboffload");
        }
        if self.executor().is_in_use() {
            return Err(outboard_core::Error::InUse.into());
        }
        self.drop_programs(|_| true, true);
        self.is_open.store(false, Ordering::Relaxed);
        self.stale.store(true, Ordering::Release);
        // What it frees is no leak: that is what a pause is for.
        // SAFETY: the caller's promise.
        Ok(housekeeping(|| unsafe { self.executor().shut_down() })?)
    }

    /// The kernel that the host knows by this address.
    #[inline]
    pub(super) fn kernel(&self, host: u64) -> Result<Arc<Kernel>> {
        if let Some(kernel) = self.kernels.read().get(&host) {
            return Ok(Arc::clone(kernel));
        }
        match library::all()
            .iter()
            .find(|library| library.entries.iter().any(|entry| entry.host == host))
        {
            Some(library) => fail!(
                "{}, and device {} is {}",
                library.describe_images(),
                self.number,
                self.device.architecture()
            ),
            None => fail!("no library has registered the region at {host:#x}"),
        }
    }
}

//! OpenMP's devices: those that can run an image of the program, numbered in the order found.

use super::diagnostics;
use super::ffi::{self, DEVICE_MINUS_ONE};
use super::kernel::Kernel;
use super::library::{self, Library};
use super::loader_lock;
use super::program::Program;
use crate::boundary::{Failure, Result};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use outboard::internal::watch::{self, Site};
use outboard::internal::{
    Device, Executor, Offload, Platform, check_fork, note_use, say, settings,
};
use outboard_core::driver::Capabilities;
use outboard_core::lifecycle::DeviceState;
use parking_lot::{Mutex, MutexGuard, ReentrantMutex, RwLock};
use rustc_hash::FxHashMap;
use std::cell::RefCell;
use std::ffi::CString;
use std::sync::Arc;

/// A device with an OpenMP number.
pub(super) struct Target {
    pub(super) number: usize,
    pub(super) device: &'static Device,
    pub(super) uid: CString,
    /// Some library may not be loaded on it.
    stale: AtomicBool,
    /// Reentrant, because loading runs constructors and tools that may call us.
    programs: ReentrantMutex<RefCell<Vec<Program>>>,
    pub(super) kernels: RwLock<FxHashMap<u64, Arc<Kernel>>>,
}

type Targets = Vec<&'static Target>;

struct Known {
    /// Every device numbered so far. Numbers never change, and a list is never freed.
    targets: &'static Targets,
    /// The serial of the last library whose devices are among them.
    examined: u64,
    /// The libraries that have been warned of.
    warned: Vec<String>,
}

static NONE: Targets = Vec::new();
static KNOWN: Mutex<Known> = Mutex::new(Known { targets: &NONE, examined: 0, warned: Vec::new() });
/// That list, for reading with no lock; null if it is outdated.
static CURRENT: AtomicPtr<Targets> = AtomicPtr::new(core::ptr::null_mut());

pub(super) fn libraries_changed() {
    let known = KNOWN.lock();
    CURRENT.store(core::ptr::null_mut(), Ordering::Release);
    known.targets.iter().for_each(|target| target.stale.store(true, Ordering::Release));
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

/// The drivers that a library has images for.
fn platforms(library: &Library) -> impl Iterator<Item = Platform> {
    Platform::ALL.into_iter().filter(|&platform| {
        library.images.iter().flatten().any(|image| image.platform == Some(platform))
    })
}

#[cold]
fn discover() -> &'static Targets {
    let _call = watch::resume(watch::START_UP, Site::unknown);
    let enabled = settings().offload != Offload::Disabled;
    loop {
        let mut known = KNOWN.lock();
        let Some(library) = library::after(known.examined).next() else {
            CURRENT.store(core::ptr::from_ref(known.targets).cast_mut(), Ordering::Release);
            return known.targets;
        };
        // Drivers are loaded with no lock held: a library that is registering holds the loader's.
        let usable: Vec<_> = MutexGuard::unlocked(&mut known, || {
            platforms(&library)
                .filter(|_| enabled)
                .flat_map(|platform| platform.devices().unwrap_or_default())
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
        for device in usable {
            if !known.targets.iter().any(|target| core::ptr::eq(target.device, device)) {
                let new = Target::new(known.targets.len(), device);
                known.targets = Box::leak(Box::new([known.targets, &[new][..]].concat()));
            }
        }
    }
}

pub(super) fn why_no_device(library: &Library) -> String {
    let mut reasons = vec![library.describe_images()];
    for platform in platforms(library) {
        match platform.devices() {
            Err(why) => {
                reasons.push(format!("the {} driver has no device: {why}", platform.name()))
            }
            Ok(devices) => reasons.extend(devices.iter().map(|device| match unfit(device) {
                Some(why) => format!("{} is left out: {why}", device.name()),
                None => format!("{} is {}", device.name(), device.architecture()),
            })),
        }
    }
    if let (None, Ok([cpu, ..])) =
        (platforms(library).find(|&platform| platform == Platform::Cpu), Platform::Cpu.devices())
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
        Some(target) => check_fork().map(|()| Some(*target)).map_err(Failure::new),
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
    for target in known() {
        target.drop_programs(|program| Arc::ptr_eq(&program.library, library), true);
    }
}

/// At exit: runs the device's destructors. Its memory goes with the process, which is faster, and
/// safe while other threads are still at work.
pub(super) fn finish() {
    for target in known() {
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
        note_use();
        if self.programs.is_owned_by_current_thread() {
            // A constructor or tool is calling from inside a load, which goes on afterwards.
            return Ok(());
        }
        let _call = watch::resume(watch::START_UP, Site::unknown);
        // A driver may load libraries of its own as it opens, which it must not do under our lock.
        self.executor().open()?;
        self.with_programs(|programs| self.load_missing(programs))
    }

    fn with_programs<T>(&self, work: impl FnOnce(&RefCell<Vec<Program>>) -> T) -> T {
        let locked = || work(&self.programs.lock());
        match self.device.platform() {
            Platform::Cpu => loader_lock::hold_during(locked),
            _ => locked(),
        }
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
            library::watch_for_exit();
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
        self.stale.store(true, Ordering::Release);
        // What it frees is no leak: that is what a pause is for.
        // SAFETY: the caller's promise.
        Ok(watch::housekeeping(|| unsafe { self.executor().shut_down() })?)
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

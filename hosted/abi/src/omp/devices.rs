//! OpenMP's devices: those that can run an image of the program, numbered in the order found.

use super::ffi::{self, DEVICE_MINUS_ONE};
use super::library::{self, Library};
use super::target::{KNOWN, Target, Targets};
use super::{deferred_waits, diagnostics, loading, record, tool};
use crate::boundary::{Failure, Result};
use core::sync::atomic::{AtomicPtr, Ordering};
use outboard_backend::Backend;
use outboard_core::driver::Capabilities;
use outboard_engine::lock::MutexGuard;
use outboard_engine::settings::Offload;
use outboard_engine::{Device, backends, discovery, say, settings};
use outboard_process::{calls, exit};
use outboard_tools::{self as tools, Site};

/// The numbered devices, for reading with no lock; null if a library has registered since.
static CURRENT: AtomicPtr<Targets> = AtomicPtr::new(core::ptr::null_mut());

/// A library has registered. It is loaded at once on the devices that are in use, since its constructors
/// may wait for a thread that runs a region, and that thread could not take the loader's lock.
pub(super) fn library_added() {
    let known = KNOWN.lock();
    CURRENT.store(core::ptr::null_mut(), Ordering::Release);
    known.targets.iter().for_each(|target| target.is_stale.store(true, Ordering::Release));
    drop(known);
    let in_use = loading::usable().filter(|it| it.newest_library.load(Ordering::Acquire) != 0);
    for target in in_use.filter(|it| it.device.facts().works_inside_loader) {
        // The image is told how many devices there are. After a failure, the next construct reports it.
        all();
        let _ = loading::load_missing(target);
    }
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
pub(super) fn backends_of(library: &Library) -> impl Iterator<Item = &'static dyn Backend> {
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
    deferred_waits::start();
    // It runs after the destructors of everything that is linked to us, any of which may hold a region.
    exit::at_end(exit::Stage::FrontEnds, loading::finish);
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
                let target = Target::new(targets.len(), device);
                tool::observe_if_active(target);
                diagnostics::observe_if_wanted(target);
                record::start_if_wanted(target);
                targets.push(target);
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
    if let Some(target) = target.filter(|target| target.is_stale.load(Ordering::Acquire)) {
        loading::refresh(target)?;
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

//! The platforms and devices that a program sees, and their handles.

use super::ffi::{backend, device_type};
use crate::objects::error::{Code, Result, refuse};
use crate::objects::handles::{Handle, HandleKind};
use outboard_backend::{Facts, Interop};
use outboard_engine::{Device, backends, discovery};
use std::sync::LazyLock;

/// A platform, and what all its devices have in common.
pub(super) struct Platform {
    pub(super) handle: Handle,
    pub(super) name: String,
    pub(super) backend: u32,
    pub(super) vendor: &'static str,
    pub(super) pci_id: u32,
    pub(super) device_type: u32,
}

impl Platform {
    /// The platform of a back end, or the host's platform for `None`.
    fn new(facts: Option<&Facts>) -> Self {
        let (backend, device_type) = match facts.map(|facts| (facts.interop, facts.runs_on_host)) {
            Some((Some(Interop::Cuda), _)) => (backend::CUDA, device_type::GPU),
            Some((Some(Interop::LevelZero), _)) => (backend::LEVEL_ZERO, device_type::GPU),
            // The CPU device must not report `HOST`: programs look for that backend to find the
            // device that stands for host memory.
            Some((None, true)) => (backend::UNKNOWN, device_type::CPU),
            Some((None, false)) => (backend::UNKNOWN, device_type::GPU),
            None => (backend::HOST, device_type::HOST),
        };
        let name = facts.map_or("Host".to_owned(), |it| it.name.to_uppercase().replace('-', "_"));
        let (vendor, pci_id) = facts.map_or(("Outboard", 0), |facts| (facts.vendor, facts.pci_id));
        Self { handle: Handle::new(), name, backend, vendor, pci_id, device_type }
    }
}

/// A device, or the host.
#[derive(Clone, Copy)]
pub(super) struct DeviceOrHost {
    pub(super) handle: Handle,
    pub(super) platform: &'static Platform,
    pub(super) device: Option<&'static Device>,
}

/// The host comes last. The handles stay the same from one session to the next.
static LISTED: LazyLock<Vec<DeviceOrHost>> = LazyLock::new(|| {
    let mut listed = Vec::new();
    let mut list = |driver, devices: &mut dyn Iterator<Item = Option<&'static Device>>| {
        let mut devices = devices.peekable();
        if devices.peek().is_some() {
            let platform = &*Box::leak(Box::new(Platform::new(driver)));
            listed.extend(devices.map(|device| DeviceOrHost {
                handle: Handle::new(),
                platform,
                device,
            }));
        }
        !listed.is_empty()
    };
    let mut has_gpu = false;
    outboard_tools::install();
    for &backend in backends::all() {
        // Beside a GPU, the CPU device is listed only on request. LLVM lists none, so a program
        // that uses every device has no image for it.
        if !backend.facts().runs_on_host || !has_gpu || discovery::is_asked_for(backend) {
            let found = discovery::devices(backend).unwrap_or_default();
            has_gpu = list(Some(backend.facts()), &mut found.iter().copied().map(Some));
        }
    }
    list(None, &mut [None].into_iter());
    listed
});

/// Every device but the host.
pub(super) fn all() -> impl Iterator<Item = &'static Device> {
    LISTED.iter().filter_map(|listed| listed.device)
}

/// The handles of the devices of these back ends, or of all if there are none. The host's is always
/// among them, since copies need it.
pub(super) fn handles(backends: &[u32]) -> Vec<Handle> {
    let is_wanted = |it: &&DeviceOrHost| {
        backends.is_empty() || it.device.is_none() || backends.contains(&it.platform.backend)
    };
    LISTED.iter().filter(is_wanted).map(|listed| listed.handle).collect()
}

pub(super) fn handle_of(device: &Device) -> Handle {
    let is_it = |listed: &&DeviceOrHost| listed.device.is_some_and(|it| core::ptr::eq(it, device));
    LISTED.iter().find(is_it).map_or(Handle(0), |listed| listed.handle)
}

#[inline]
pub(super) fn or_host(handle: Handle) -> Result<DeviceOrHost> {
    let found = LISTED.iter().find(|listed| listed.handle == handle).copied();
    handle.or_invalid(found, &HandleKind { name: "device", invalid: Code::InvalidDevice })
}

/// A device that can do work, which the host cannot.
#[inline]
pub(super) fn real(handle: Handle) -> Result<&'static Device> {
    match or_host(handle)?.device {
        Some(device) => Ok(device),
        None => refuse!(InvalidDevice, "the host device only stands for host memory in olMemcpy"),
    }
}

pub(super) fn platform(handle: Handle) -> Result<&'static Platform> {
    let found = LISTED.iter().map(|listed| listed.platform).find(|it| it.handle == handle);
    handle.or_invalid(found, &HandleKind { name: "platform", invalid: Code::InvalidPlatform })
}

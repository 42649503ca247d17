//! The platforms and devices that a program sees, and their properties.

use super::error::{Code, Result, refuse};
use super::ffi::{self, DeviceVisitor, backend, device_type, required};
use super::handles::{Handle, Sort};
use super::info::{Subject, Value, no_such};
use super::session::{self, Session};
use core::ffi::c_void;
use outboard_backend::{Facts, Interop};
use outboard_core::driver::{DeviceInfo, Nameplate};
use outboard_engine::{Device, backends, discovery};
use std::sync::LazyLock;

/// Correct rounding of division and roots, three rounding modes, infinities, subnormals and FMA.
const IEEE_754: u32 = 0x7f;

/// A platform, and what all its devices have in common.
pub(super) struct Vendor {
    handle: Handle,
    platform: String,
    backend: u32,
    name: &'static str,
    pci_id: u32,
    device_type: u32,
}

impl Vendor {
    /// That of a back end, or else the host's.
    fn new(facts: Option<&Facts>) -> Self {
        let (backend, device_type) = match facts.map(|facts| (facts.interop, facts.runs_on_host)) {
            Some((Some(Interop::Cuda), _)) => (backend::CUDA, device_type::GPU),
            Some((Some(Interop::LevelZero), _)) => (backend::LEVEL_ZERO, device_type::GPU),
            // Not the host's backend, by which programs find the device that stands for host memory.
            Some((None, true)) => (backend::UNKNOWN, device_type::CPU),
            Some((None, false)) => (backend::UNKNOWN, device_type::GPU),
            None => (backend::HOST, device_type::HOST),
        };
        let platform =
            facts.map_or("Host".to_owned(), |it| it.name.to_uppercase().replace('-', "_"));
        let (name, pci_id) = facts.map_or(("Outboard", 0), |facts| (facts.vendor, facts.pci_id));
        Self { handle: Handle::new(), platform, backend, name, pci_id, device_type }
    }
}

/// A device, or the host.
#[derive(Clone, Copy)]
pub(super) struct Where {
    handle: Handle,
    vendor: &'static Vendor,
    pub(super) device: Option<&'static Device>,
}

/// The host comes last. The handles stay the same from one session to the next.
static LISTED: LazyLock<Vec<Where>> = LazyLock::new(|| {
    let mut listed = Vec::new();
    let mut list = |driver, devices: &mut dyn Iterator<Item = Option<&'static Device>>| {
        let mut devices = devices.peekable();
        if devices.peek().is_some() {
            let vendor = &*Box::leak(Box::new(Vendor::new(driver)));
            listed.extend(devices.map(|device| Where { handle: Handle::new(), vendor, device }));
        }
        !listed.is_empty()
    };
    let mut has_gpu = false;
    outboard_tools::install();
    for &backend in backends::all() {
        // LLVM lists no CPU device, so a program that uses every device has no image for one.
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

pub(super) fn handle_of(device: &Device) -> Handle {
    let is_it = |listed: &&Where| listed.device.is_some_and(|it| core::ptr::eq(it, device));
    LISTED.iter().find(is_it).map_or(Handle(0), |listed| listed.handle)
}

#[inline]
pub(super) fn or_host(handle: Handle) -> Result<Where> {
    let found = LISTED.iter().find(|listed| listed.handle == handle).copied();
    handle.gave(found, &Sort { name: "device", invalid: Code::InvalidDevice })
}

/// A device that can do work, which the host cannot.
#[inline]
pub(super) fn real(handle: Handle) -> Result<&'static Device> {
    match or_host(handle)?.device {
        Some(device) => Ok(device),
        None => refuse!(InvalidDevice, "the host device only stands for host memory in olMemcpy"),
    }
}

/// # Safety
///
/// `visit` is sound to call with `data`.
pub(super) unsafe fn iterate(visit: Option<DeviceVisitor>, data: *mut c_void) -> Result<()> {
    // The session is left first, because the callback may end it.
    let visit = session::with(|_| required(visit, "Callback"))?;
    // SAFETY: the caller's promise.
    LISTED.iter().all(|listed| unsafe { visit(listed.handle, data) });
    Ok(())
}

impl Subject for &'static Vendor {
    fn find(_: &Session, handle: Handle) -> Result<Self> {
        let found = LISTED.iter().map(|listed| listed.vendor).find(|it| it.handle == handle);
        handle.gave(found, &Sort { name: "platform", invalid: Code::InvalidPlatform })
    }

    fn property(&self, property: u32) -> Result<Value> {
        Ok(match property {
            ffi::platform::NAME => self.platform.as_str().into(),
            ffi::platform::VENDOR_NAME => self.name.into(),
            ffi::platform::VERSION => ffi::VERSION.into(),
            ffi::platform::BACKEND => self.backend.into(),
            _ => return no_such("a platform", property),
        })
    }
}

impl Subject for Where {
    fn find(_: &Session, handle: Handle) -> Result<Self> {
        or_host(handle)
    }

    fn property(&self, property: u32) -> Result<Value> {
        use ffi::device::*;
        let Self { vendor, device, .. } = *self;
        let info = device.map_or(&DeviceInfo::MINIMAL, Device::info);
        let plate = || {
            let processor = device
                .or_else(|| outboard_engine::discovery::devices_of("cpu").ok()?.first().copied());
            processor.map_or_else(Nameplate::default, |it| it.executor().nameplate())
        };
        let is_gpu = vendor.device_type == device_type::GPU;
        Ok(match property {
            TYPE => vendor.device_type.into(),
            PLATFORM => vendor.handle.into(),
            NAME | PRODUCT_NAME => device.map_or("Virtual Host Device", Device::name).into(),
            UID => device.map_or("HOST", Device::uid).into(),
            VENDOR => vendor.name.into(),
            VENDOR_ID => vendor.pci_id.into(),
            DRIVER_VERSION if is_gpu => plate().driver_version.to_string().as_str().into(),
            DRIVER_VERSION => env!("CARGO_PKG_VERSION").into(),
            MAX_WORK_GROUP_SIZE => info.max_block_threads.into(),
            MAX_WORK_GROUP_SIZE_PER_DIMENSION => info.max_block.into(),
            MAX_WORK_SIZE if device.is_none() => u32::MAX.into(),
            MAX_WORK_SIZE => {
                info.max_grid.into_iter().fold(info.max_block_threads, u32::saturating_mul).into()
            }
            // In groups, as LLVM counts, which is also a safe number of items.
            MAX_WORK_SIZE_PER_DIMENSION => device.map_or([u32::MAX; 3], |_| info.max_grid).into(),
            NUM_COMPUTE_UNITS => info.compute_units.into(),
            MAX_CLOCK_FREQUENCY => plate().clock_mhz.into(),
            MEMORY_CLOCK_RATE => plate().memory_clock_mhz.into(),
            ADDRESS_BITS => usize::BITS.into(),
            MAX_MEM_ALLOC_SIZE | GLOBAL_MEM_SIZE => info.memory.into(),
            WORK_GROUP_LOCAL_MEM_SIZE => u64::from(info.max_shared_bytes).into(),
            SINGLE_FP_CONFIG | DOUBLE_FP_CONFIG => IEEE_754.into(),
            NATIVE_VECTOR_WIDTH_CHAR..=NATIVE_VECTOR_WIDTH_DOUBLE => 1u32.into(),
            HALF_FP_CONFIG | NATIVE_VECTOR_WIDTH_HALF => 0u32.into(),
            _ => return no_such("a device", property),
        })
    }
}

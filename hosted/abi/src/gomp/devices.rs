//! The table of GPUs by libgomp's device number, and opening and closing them.

use super::gpu::Gpu;
use super::image::Image;
use super::stream::Stream;
use super::stream_list::StreamList;
use super::{libgomp, stacks};
use crate::boundary::{Failure, Result};
use core::ffi::c_int;
use core::ptr::null_mut;
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use outboard_core::driver::Nameplate;
use outboard_core::internal::prelude::*;
use outboard_engine::{Device, say};
use outboard_process::state::check_fork;
use outboard_tools as tools;
use outboard_tools::Site;
use parking_lot::Mutex;
use std::ffi::CString;
use std::sync::{Once, OnceLock};

/// A device's entry in the table. It lasts for the whole process, whether the device is open or
/// not.
pub(super) struct Slot {
    pub(super) device: &'static Device,
    properties: OnceLock<Properties>,
    open: AtomicPtr<OpenDevice>,
}

/// What exists from libgomp's `init_device` to its `fini_device`.
pub(super) struct OpenDevice {
    pub(super) gpu: Gpu,
    pub(super) images: Mutex<Vec<Image>>,
}

/// Cached for good, because the program may keep the string pointers from
/// `acc_get_property_string` and `omp_get_uid_from_device`.
pub(super) struct Properties {
    nameplate: Nameplate,
    pub(super) name: CString,
    pub(super) driver: CString,
    pub(super) uid: CString,
}

impl OpenDevice {
    /// Runs the destructors of the images that are still loaded, the newest first.
    pub(super) fn run_destructors(&'static self) -> Result<()> {
        self.images.lock().iter().rev().try_for_each(|image| image.run_destructors(&self.gpu))
    }
}

impl Slot {
    pub(super) fn properties(&self) -> &Properties {
        self.properties.get_or_init(|| {
            let nameplate = self.device.executor().nameplate();
            let version = nameplate.driver_version;
            let driver = format!("CUDA Driver {}.{}", version / 1000, version % 1000 / 10);
            let [name, driver, uid] = [self.device.name(), &driver, self.device.uid()]
                .map(|text| CString::new(text).unwrap_or_default());
            Properties { nameplate, name, driver, uid }
        })
    }
}

static SLOTS: OnceLock<Vec<Slot>> = OnceLock::new();

#[inline]
pub(super) fn slots() -> &'static [Slot] {
    outboard_process::calls::get_or_race::<Vec<_>>(&SLOTS, || {
        tools::install();
        let _call = tools::resume(tools::profile::START_UP, Site::unknown);
        let devices = outboard_engine::discovery::devices_of("cuda").unwrap_or_else(|why| {
            say(format_args!("warning: GCC's offload regions run on the host: {why}"));
            &[]
        });
        let slot =
            |device| Slot { device, properties: OnceLock::new(), open: AtomicPtr::default() };
        devices.iter().copied().map(slot).collect()
    })
}

#[inline]
pub(super) fn slot(ordinal: c_int) -> Result<&'static Slot> {
    check_fork().map_err(Failure::new)?;
    let found = slots().get(ordinal as usize);
    found.ok_or_else(|| Failure::new(format_args!("there is no device {ordinal}")))
}

/// Looks up an open device. It really lives only until [`close`], but libgomp makes no call for a
/// device after closing it.
#[inline]
pub(super) fn opened(ordinal: c_int) -> Result<&'static OpenDevice> {
    // SAFETY: it is null, or was leaked by `open` and has not been closed.
    let open = unsafe { slot(ordinal)?.open.load(Ordering::Acquire).as_ref() };
    open.ok_or_else(|| Failure::new(format_args!("device {ordinal} has been shut down")))
}

#[inline]
pub(super) fn gpu(ordinal: c_int) -> Result<&'static Gpu> {
    opened(ordinal).map(|open| &open.gpu)
}

/// The GPUs that this process has open. It does not look for devices.
#[inline]
pub(super) fn open_gpus() -> impl Iterator<Item = &'static Gpu> {
    let slots = SLOTS.get().filter(|_| check_fork().is_ok()).into_iter().flatten();
    // SAFETY: as in `opened`.
    slots.filter_map(|slot| unsafe { slot.open.load(Ordering::Acquire).as_ref() }).map(|it| &it.gpu)
}

/// The device of this OpenACC thread.
pub(super) fn of_this_thread() -> Option<&'static Gpu> {
    // SAFETY: it is null or from `create_thread_data`, and libgomp clears it before a shutdown.
    unsafe { (libgomp::get().thread_data)().cast::<Gpu>().as_ref() }
}

/// Looks up an open device and makes its context current on this thread, as GCC's plugin does.
#[inline]
pub(super) fn attached(ordinal: c_int) -> Result<&'static Gpu> {
    gpu(ordinal).inspect(|gpu| gpu.attach_thread())
}

pub(super) fn open(ordinal: c_int) -> Result<()> {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| {
        // This exit handler is registered after libgomp's, so it runs first. That is how we know
        // that a later call comes from libgomp's exit handler.
        outboard_process::exit::watch();
        libgomp::get().places.allow();
    });
    let slot = slot(ordinal)?;
    let _call = tools::resume(tools::profile::START_UP, Site::unknown);
    let (device, executor) = (slot.device, slot.device.executor());
    device.hold();
    executor.open()?;
    executor.attach_thread();
    stacks::raise_scratch_cap(device);
    let gpu = Gpu {
        device,
        ordinal,
        nameplate: slot.properties().nameplate,
        handle: executor.native()?.device as c_int,
        main: Stream::main(device)?,
        queues: StreamList::default(),
        fence_is_due: AtomicBool::new(false),
        device_wait: Default::default(),
        queued_uploads: Default::default(),
        queued_by_main_thread: Default::default(),
    };
    let open = OpenDevice { gpu, images: Mutex::default() };
    slot.open.store(Box::into_raw(Box::new(open)), Ordering::Release);
    Ok(())
}

/// Releases all that it can, and then reports the first failure.
pub(super) fn close(slot: &Slot) -> Result<()> {
    let open = slot.open.swap(null_mut(), Ordering::AcqRel);
    if open.is_null() {
        return Ok(());
    }
    // SAFETY: `open` leaked it, and libgomp has ended every use of the device.
    let open = unsafe { Box::from_raw(open) };
    let OpenDevice { gpu: Gpu { device, main, queues, queued_uploads, .. }, images } = *open;
    queued_uploads.release(device.executor());
    let streams = queues.close().and(main.close());
    let unloaded = images.into_inner().into_iter().map(Image::unload).fold(streams, Result::and);
    // SAFETY: all of ours is released. What the program still holds on the device is gone after
    // `acc_shutdown` with any runtime.
    let released = unsafe { device.let_go() };
    unloaded.and(released.map_err(Failure::from))
}

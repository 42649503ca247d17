//! Counting, opening and closing GPUs, and what OpenACC asks about them.

use super::images::Image;
use super::libgomp::{self, Abi};
use super::queues::Queues;
use super::stream::{Stream, is_calling_back};
use super::{reverse, stacks, succeeds};
use crate::boundary::{Failure, Result, or_report, pointer};
use core::ffi::{c_char, c_int, c_uint, c_void};
use core::ptr::{from_ref, null, null_mut};
use core::sync::atomic::{AtomicBool, AtomicPtr, Ordering};
use outboard_core::driver::Nameplate;
use outboard_core::internal::WatchedQueues;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::{Device, Executor, say};
use outboard_process::cores::allow as allow_cores;
use outboard_process::state::check_fork;
use parking_lot::Mutex;
use std::ffi::CString;
use std::sync::{Once, OnceLock};

const CAN_OPENMP: c_uint = 1 << 2;
const CAN_OPENACC: c_uint = 1 << 3;
const NVIDIA_PTX: c_int = 5;

const UNIFIED_ADDRESS: c_uint = 0x10;
const UNIFIED_SHARED_MEMORY: c_uint = 0x20;
const REVERSE_OFFLOAD: c_uint = 0x80;

const MEMORY: c_int = 1;
const FREE_MEMORY: c_int = 2;
const NAME: c_int = 0x10001;
const VENDOR: c_int = 0x10002;
const DRIVER: c_int = 0x10003;

/// A device from libgomp's `init_device` to its `fini_device`.
pub(super) struct Gpu {
    pub(super) device: &'static Device,
    pub(super) plate: Nameplate,
    /// The program is given a pointer to this `CUdevice`.
    handle: c_int,
    /// CUDA's default stream, which carries synchronous work as it does with GCC's own plugin.
    /// Programs rely on that order when they call other libraries.
    pub(super) main: Stream,
    pub(super) queues: Queues,
    /// A free in a callback filled the batch of deferred frees, and could not wait there.
    pub(super) owes_fence: AtomicBool,
    pub(super) images: Mutex<Vec<Image>>,
}

/// A device for the life of the process.
struct Slot {
    device: &'static Device,
    facts: OnceLock<Facts>,
    open: AtomicPtr<Gpu>,
}

/// The program may keep pointers to the strings.
struct Facts {
    plate: Nameplate,
    name: CString,
    driver: CString,
}

impl Slot {
    fn facts(&self) -> &Facts {
        self.facts.get_or_init(|| {
            let plate = self.device.executor().nameplate();
            let version = plate.driver_version;
            let driver = format!("CUDA Driver {}.{}", version / 1000, version % 1000 / 10);
            let [name, driver] =
                [self.device.name(), &driver].map(|text| CString::new(text).unwrap_or_default());
            Facts { plate, name, driver }
        })
    }
}

#[inline]
fn slots() -> &'static [Slot] {
    static SLOTS: OnceLock<Vec<Slot>> = OnceLock::new();
    outboard_process::calls::get_or_race::<Vec<_>>(&SLOTS, || {
        outboard_tools::install();
        let devices = outboard_engine::discovery::devices_of("cuda").unwrap_or_else(|why| {
            say(format_args!("warning: GCC's offload regions run on the host: {why}"));
            &[]
        });
        let slot = |device| Slot { device, facts: OnceLock::new(), open: AtomicPtr::default() };
        devices.iter().copied().map(slot).collect()
    })
}

#[inline]
fn slot(ordinal: c_int) -> Result<&'static Slot> {
    check_fork().map_err(Failure::new)?;
    let found = slots().get(ordinal as usize);
    found.ok_or_else(|| Failure::new(format_args!("there is no device {ordinal}")))
}

/// An open device. libgomp makes no call for one after closing it, so it lasts long enough.
#[inline]
pub(super) fn gpu(ordinal: c_int) -> Result<&'static Gpu> {
    // SAFETY: it is null, or was leaked by `open` and has not been closed.
    let open = unsafe { slot(ordinal)?.open.load(Ordering::Acquire).as_ref() };
    open.ok_or_else(|| Failure::new(format_args!("device {ordinal} has been shut down")))
}

/// An open device, which becomes the thread's current one as it does with GCC's plugin.
#[inline]
pub(super) fn attached(ordinal: c_int) -> Result<&'static Gpu> {
    gpu(ordinal).inspect(|gpu| gpu.attach_thread())
}

impl Gpu {
    /// libgomp's callbacks would run on the driver's thread with GCC's plugin, so they change nothing.
    #[inline]
    pub(super) fn attach_thread(&self) {
        if !is_calling_back() {
            self.executor().attach_thread();
        }
    }

    #[inline]
    pub(super) fn executor(&self) -> Executor<'static> {
        self.device.executor()
    }

    /// Takes the fence that a callback could not. GCC's plugin waits in its next allocation too.
    #[inline]
    pub(super) fn pay_fence(&self) -> Result<()> {
        if self.owes_fence.load(Ordering::Relaxed)
            && !self.device.in_callback()
            && !reverse::has_callers()
        {
            self.owes_fence.store(false, Ordering::Relaxed);
            self.executor().relieve(WatchedQueues::Unknown)?;
        }
        Ok(())
    }

    /// Waits for all that we have queued, and runs the callbacks behind it.
    #[inline]
    pub(super) fn settle(&self) -> Result<()> {
        self.queues.settle()?;
        self.main.settle()
    }

    /// What the program could still allocate.
    fn free_memory(&self) -> Result<u64> {
        self.queues.run_tasks()?;
        Ok(self.executor().available_memory()?)
    }
}

/// Why the GPUs cannot serve a program with these `requires` clauses.
fn unmet(required: c_uint) -> Option<String> {
    let unknown = required & !(UNIFIED_ADDRESS | UNIFIED_SHARED_MEMORY | REVERSE_OFFLOAD);
    if required & UNIFIED_SHARED_MEMORY != 0 {
        // It asks whether a device shares memory before it tells what the program requires. So it
        // would go on making copies, and a copy back would undo writes through the host's pointers.
        return Some(
            "the program requires unified_shared_memory, which libgomp 14 cannot give on a GPU"
                .to_owned(),
        );
    }
    (unknown != 0).then(|| format!("the program requires something unknown ({unknown:#x})"))
}

fn open(slot: &Slot) -> Result<()> {
    static FIRST: Once = Once::new();
    FIRST.call_once(|| {
        // It is later than libgomp's exit handler, so we know when libgomp's calls come from that.
        outboard_process::exit::watch();
        // With OMP_PROC_BIND, libgomp bound this thread before we could read its affinity.
        allow_cores(libgomp::get().cores());
    });
    let (device, executor) = (slot.device, slot.device.executor());
    device.hold();
    executor.open()?;
    executor.attach_thread();
    stacks::make_room(device);
    let gpu = Gpu {
        device,
        plate: slot.facts().plate,
        handle: executor.native()?.device as c_int,
        main: Stream::main(device)?,
        queues: Queues::default(),
        owes_fence: AtomicBool::new(false),
        images: Mutex::default(),
    };
    slot.open.store(Box::into_raw(Box::new(gpu)), Ordering::Release);
    Ok(())
}

/// Releases all that it can, and then reports the first failure.
fn close(slot: &Slot) -> Result<()> {
    let open = slot.open.swap(null_mut(), Ordering::AcqRel);
    if open.is_null() {
        return Ok(());
    }
    // SAFETY: `open` leaked it, and libgomp has ended every use of the device.
    let gpu = unsafe { Box::from_raw(open) };
    let Gpu { device, main, queues, images, .. } = *gpu;
    let streams = queues.close().and(main.close());
    let unloaded = images.into_inner().into_iter().map(Image::unload).fold(streams, Result::and);
    // SAFETY: all of ours is released. What the program still holds on the device is gone after
    // `acc_shutdown` with any runtime.
    let released = unsafe { device.let_go() };
    unloaded.and(released.map_err(Failure::from))
}

/// The device of this OpenACC thread.
fn current() -> Option<&'static Gpu> {
    // SAFETY: it is null or from `create_thread_data`, and libgomp clears it before a shutdown.
    unsafe { (libgomp::get().thread_data)().cast::<Gpu>().as_ref() }
}

entry_points! {
    fn GOMP_OFFLOAD_get_name() -> *const c_char {
        c"nvptx".as_ptr()
    }

    fn GOMP_OFFLOAD_get_caps() -> c_uint {
        CAN_OPENMP | CAN_OPENACC
    }

    fn GOMP_OFFLOAD_get_type() -> c_int {
        NVIDIA_PTX
    }

    /// -1 if there are devices that do not meet the program's `requires`. libgomp 12 passes none.
    fn GOMP_OFFLOAD_get_num_devices(required: c_uint) -> c_int {
        let required = if libgomp::get().abi == Abi::Gcc14 { required } else { 0 };
        let Some(why) = unmet(required).filter(|_| !slots().is_empty()) else {
            return slots().len() as c_int;
        };
        say(format_args!("warning: the GPUs are left out: {why}"));
        -1
    }

    fn GOMP_OFFLOAD_init_device(ordinal: c_int) -> bool {
        succeeds("opening a device", || open(slot(ordinal)?))
    }

    fn GOMP_OFFLOAD_fini_device(ordinal: c_int) -> bool {
        if outboard_process::state::is_exiting() {
            // The device's memory goes with the process, but its kernels get to finish and print. A
            // fault that nobody has waited for still fails the program.
            let working = gpu(ordinal).ok().filter(|gpu| gpu.executor().state() == DeviceState::Ready);
            return working.is_none_or(|gpu| succeeds("work that was queued at exit", || gpu.settle()));
        }
        succeeds("closing a device", || close(slot(ordinal)?))
    }

    /// A number or a string, in one word.
    fn GOMP_OFFLOAD_openacc_get_property(ordinal: c_int, property: c_int) -> *const c_char {
        or_report("acc_get_property", null(), || {
            let slot = slot(ordinal)?;
            Ok(match property {
                MEMORY => pointer(slot.device.info().memory),
                FREE_MEMORY => pointer(gpu(ordinal)?.free_memory()?),
                NAME => slot.facts().name.as_ptr(),
                VENDOR => c"Nvidia".as_ptr(),
                DRIVER => slot.facts().driver.as_ptr(),
                _ => null(),
            })
        })
    }

    /// Called when a thread first uses a device, or changes to it.
    fn GOMP_OFFLOAD_openacc_create_thread_data(ordinal: c_int) -> *const Gpu {
        or_report("attaching a thread", null(), || {
            attached(ordinal).map(from_ref)
        })
    }

    fn GOMP_OFFLOAD_openacc_destroy_thread_data(_gpu: *const Gpu) {}

    fn GOMP_OFFLOAD_openacc_cuda_get_current_device() -> *const c_int {
        current().map_or(null(), |gpu| &gpu.handle)
    }

    fn GOMP_OFFLOAD_openacc_cuda_get_current_context() -> *mut c_void {
        or_report("acc_get_current_cuda_context", null_mut(), || {
            current().map_or(Ok(null_mut()), |gpu| Ok(pointer(gpu.executor().native()?.context)))
        })
    }
}

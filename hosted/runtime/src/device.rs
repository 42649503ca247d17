//! Finding devices, and what belongs to a whole device: its properties and its heap.

use crate::entry::{check_process, check_thread};
use crate::error::{Error, ErrorKind, Result};
use core::fmt;
use outboard_backend::{Backend, Discovered};
use outboard_core::driver::{DeviceInfo, Driver, MemoryKind, Native};
use outboard_core::heap::{Pool, PoolStats};
use outboard_engine::backends::{self, Custom};
use outboard_engine::discovery;
use parking_lot::Mutex;

static REGISTERED: Mutex<Vec<Device>> = Mutex::new(Vec::new());

fn all_backends() -> impl Iterator<Item = &'static dyn Backend> {
    backends::all().iter().copied().chain([&Custom as _])
}

/// Prepares the process. It must run before any device is found, so that the tools see them all.
fn start() -> Result<()> {
    check_process()?;
    outboard_process::files::stay_loaded();
    #[cfg(feature = "tools")]
    outboard_tools::install();
    Ok(())
}

/// A GPU, or the host's processor acting as one. This is a handle: a process has one heap for each
/// device, whichever context or queue uses it.
///
/// ```
/// for device in outboard::Device::all() {
///     println!("{} ({}), {} MiB", device.name(), device.driver(), device.info().memory >> 20);
/// }
/// ```
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Device(pub(crate) &'static outboard_engine::Device);

/// How one of a device's heaps keeps memory. Get it from [`Device::heap_settings`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct HeapSettings {
    /// A request of more bytes goes straight to the driver and back. 0 turns pooling off.
    pub largest_pooled: u64,
    /// The bytes of the blocks that small allocations share.
    pub block_size: u64,
    /// The most bytes kept in blocks that hold no allocation.
    pub cache_cap: u64,
}

impl Device {
    /// Every device: GPUs, then CPU devices, then registered ones. This loads the drivers, and opens
    /// no device.
    pub fn all() -> Vec<Self> {
        all_backends().flat_map(|backend| Self::found_by(backend).unwrap_or_default()).collect()
    }

    /// The first GPU, or else the first CPU device.
    pub fn best() -> Result<Self> {
        check_process()?;
        let mut reasons = Vec::new();
        for &backend in backends::all() {
            match Self::found_by(backend) {
                Ok(devices) => return Ok(devices[0]),
                Err(reason) => reasons.push(reason.to_string()),
            }
        }
        if reasons.is_empty() {
            reasons.push("outboard was built without any driver's feature".to_owned());
        }
        Err(Error::new(ErrorKind::NotFound, reasons.join("; ")))
    }

    /// The first CPU device. It has memory apart from the program's, and queues that run on their own.
    pub fn cpu() -> Result<Self> {
        Ok(Self::of_driver("cpu")?[0])
    }

    /// The devices, at least one, of the [driver](Self::driver) with this name. The error says why it
    /// has none.
    pub fn of_driver(name: &str) -> Result<Vec<Self>> {
        let unknown = || {
            let message = match name {
                "cpu" | "cuda" | "level-zero" => {
                    format!("outboard was built without its feature {name:?}")
                }
                _ => format!("no driver is named {name:?}"),
            };
            Error::new(ErrorKind::NotFound, message)
        };
        Self::found_by(
            all_backends().find(|backend| backend.facts().name == name).ok_or_else(unknown)?,
        )
    }

    fn found_by(backend: &dyn Backend) -> Result<Vec<Self>> {
        start()?;
        let found = match backend.facts().is_programs_own {
            true => Ok(REGISTERED.lock().clone()),
            false => {
                discovery::devices(backend).map(|found| found.iter().copied().map(Self).collect())
            }
        };
        let why = match found {
            Ok(devices) if !devices.is_empty() => return Ok(devices),
            other => other.err().unwrap_or("it has none"),
        };
        let message = format!("no {} device: {why}", backend.facts().name);
        log::debug!("{message}");
        Err(Error::new(ErrorKind::NotFound, message))
    }

    /// Adds a device that your own [driver](crate::driver) runs, for the rest of the process. It gets
    /// the same heap, queues and checks as the others. The driver's methods must not panic.
    ///
    /// The driver contract requires a failure to be reported only by the queue that ran the work.
    /// So on a registered device, reaching an event or a callback does not prove that earlier work
    /// succeeded. Taking the host's slice of a buffer that the queue has used, or moving that
    /// buffer to another queue, therefore waits for the queue.
    ///
    /// Events, pinning, and pinned and shared memory are [`Unsupported`](ErrorKind::Unsupported) unless
    /// the driver has their [capabilities](crate::driver::Capabilities). Without that for callbacks,
    /// [`Queue::call`](crate::Queue::call) waits for the queue and runs the callback itself.
    ///
    /// `examples/own_driver.rs` is a whole driver.
    pub fn register(name: &str, driver: Box<dyn Driver>) -> Result<Self> {
        start()?;
        outboard_process::state::note_use();
        let mut registered = REGISTERED.lock();
        let found = Discovered {
            name: name.to_owned(),
            architecture: Custom.facts().name.to_owned(),
            uid: format!("CUSTOM-{}", registered.len()),
            driver,
        };
        let device = outboard_engine::Device::add(&Custom, found);
        registered.push(Self(device));
        Ok(Self(device))
    }

    /// The product's name.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    /// The name of its driver: `cuda`, `level-zero`, `cpu`, or `custom` if it was registered.
    pub fn driver(self) -> &'static str {
        self.0.facts().name
    }

    /// What images must be built for, such as `sm_90`.
    pub fn architecture(self) -> &'static str {
        self.0.architecture()
    }

    /// A name for this very device, which stays the same from run to run.
    pub fn uid(self) -> &'static str {
        self.0.uid()
    }

    /// Its memory, limits and capabilities.
    pub fn info(self) -> &'static DeviceInfo {
        self.0.info()
    }

    /// The vendor's handles: on CUDA, the `CUdevice` and the `CUcontext`. That context is the one
    /// that was current when the device was first used, or else the primary one.
    pub fn raw(self) -> Result<Native> {
        self.open()?;
        Ok(self.0.executor().native()?)
    }

    /// Bytes of device memory that nobody holds, if the driver can tell.
    pub fn free_memory(self) -> Result<Option<u64>> {
        self.open()?;
        Ok(self.0.executor().free_memory()?)
    }

    /// The figures of its heap for one kind of memory. A dropped buffer counts as in use until its
    /// queue is known to have finished with it.
    ///
    /// ```
    /// # use outboard::{Device, MemoryKind};
    /// let device = Device::cpu()?;
    /// let buffer = device.queue()?.alloc::<f32>(1000)?;
    /// assert_eq!(device.heap_stats(MemoryKind::Device)?.requested, 4000);
    /// drop(buffer);
    /// device.trim()?;
    /// assert_eq!(device.heap_stats(MemoryKind::Device)?.reserved, 0);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn heap_stats(self, kind: MemoryKind) -> Result<PoolStats> {
        check_process()?;
        Ok(self.0.executor().pool_stats(Pool::of(kind)))
    }

    /// The settings of its heap for one kind of memory.
    pub fn heap_settings(self, kind: MemoryKind) -> Result<HeapSettings> {
        check_process()?;
        let now = self.0.executor().pool_settings(Pool::of(kind));
        Ok(HeapSettings {
            largest_pooled: now.largest_pooled,
            block_size: now.block_capacity,
            cache_cap: now.cache_cap,
        })
    }

    /// Changes those settings. The block size is rounded up to whole pages. Live buffers stay where
    /// they are, and what exceeds a lower cap is released at the next free.
    ///
    /// ```
    /// # use outboard::{Device, MemoryKind};
    /// let device = Device::cpu()?;
    /// let mut settings = device.heap_settings(MemoryKind::Device)?;
    /// settings.cache_cap = 0;
    /// device.set_heap_settings(MemoryKind::Device, settings)?;
    /// drop(device.queue()?.alloc::<u8>(1 << 20)?);
    /// assert_eq!(device.heap_stats(MemoryKind::Device)?.cached, 0);
    /// # outboard::Result::Ok(())
    /// ```
    pub fn set_heap_settings(self, kind: MemoryKind, settings: HeapSettings) -> Result<()> {
        check_process()?;
        self.0.executor().configure_pool(Pool::of(kind), |pool| {
            (pool.largest_pooled, pool.block_capacity, pool.cache_cap) =
                (settings.largest_pooled, settings.block_size, settings.cache_cap);
        });
        Ok(())
    }

    /// Gives all cached memory back to the driver, for other libraries and processes to use. The pinned
    /// buffers that stage copies stay, and count as in use.
    pub fn trim(self) -> Result<()> {
        check_thread()?;
        Ok(self.0.executor().trim()?)
    }

    /// Whether reaching an event or a callback proves that the work before it succeeded. It does
    /// for the built-in drivers, whose work fails only by losing the device, which stops events and
    /// callbacks too. The driver contract does not require that of a registered driver.
    pub(crate) fn events_prove_success(self) -> bool {
        !self.0.facts().is_programs_own
    }

    pub(crate) fn open(self) -> Result<()> {
        check_thread()?;
        outboard_process::state::note_use();
        Ok(self.0.executor().open()?)
    }
}

impl PartialEq for Device {
    fn eq(&self, other: &Self) -> bool {
        core::ptr::eq(self.0, other.0)
    }
}

impl Eq for Device {}

impl core::hash::Hash for Device {
    fn hash<H: core::hash::Hasher>(&self, state: &mut H) {
        core::ptr::hash(self.0, state);
    }
}

impl fmt::Debug for Device {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{} ({})", self.name(), self.uid())
    }
}

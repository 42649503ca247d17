//! A device with an OpenMP number, and the list of those that have been numbered so far.

use super::kernel::Kernel;
use super::library;
use crate::boundary::Result;
use crate::early_start;
use crate::loader_lock;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use outboard_core::lifecycle::DeviceState;
use outboard_engine::lock::{DEVICES, KERNELS, Mutex, RwLock};
use outboard_engine::{Device, Executor};
use outboard_process::calls;
use outboard_process::state::note_use;
use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;

pub(super) struct Target {
    pub(super) number: usize,
    pub(super) device: &'static Device,
    pub(super) uid: CString,
    pub(super) is_open: AtomicBool,
    /// The serial of the newest library that is loaded on it, or 0.
    pub(super) newest_library: AtomicU64,
    /// A library has registered since its last construct.
    pub(super) is_stale: AtomicBool,
    /// An image on it may print, so the program can see that a kernel has run.
    pub(super) shows_results: AtomicBool,
    /// By host address. It lasts until exit, when valgrind would call a hash table possibly lost.
    pub(super) kernels: RwLock<KERNELS, BTreeMap<u64, Arc<Kernel>>>,
}

pub(super) type Targets = Vec<&'static Target>;

pub(super) struct Known {
    /// Every device numbered so far. Numbers never change, and a list is never freed.
    pub(super) targets: &'static Targets,
    /// The earlier lists, which other threads may still be reading.
    pub(super) outdated: Vec<&'static Targets>,
    /// The serial of the last library whose devices are among them.
    pub(super) examined: u64,
    /// The libraries that have been warned of.
    pub(super) warned: Vec<String>,
}

static NONE: Targets = Vec::new();
pub(super) static KNOWN: Mutex<DEVICES, Known> =
    Mutex::new(Known { targets: &NONE, outdated: Vec::new(), examined: 0, warned: Vec::new() });

/// The devices numbered so far, without looking for more.
pub(super) fn known() -> Targets {
    KNOWN.lock().targets.clone()
}

impl Target {
    /// One that lasts as long as the process.
    pub(super) fn new(number: usize, device: &'static Device) -> &'static Self {
        device.hold();
        Box::leak(Box::new(Self {
            number,
            device,
            uid: CString::new(device.uid()).unwrap_or_default(),
            is_open: AtomicBool::new(false),
            newest_library: AtomicU64::new(0),
            is_stale: AtomicBool::new(true),
            shows_results: AtomicBool::new(false),
            kernels: RwLock::default(),
        }))
    }

    #[inline]
    pub(super) fn executor(&self) -> Executor<'static> {
        self.device.executor()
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
                early_start::wait();
                loader_lock::hold_during(open)
            }?;
            target.is_open.store(true, Ordering::Release);
            Ok(())
        }
        if self.is_open.load(Ordering::Acquire) { Ok(()) } else { open_now(self) }
    }

    /// If the device was lost while kernels were queued without waits, the one that it had reached.
    pub(super) fn faulted_kernel(&self) -> Option<Arc<Kernel>> {
        let is_lost = matches!(self.executor().state(), DeviceState::Lost(_));
        let symbol = is_lost.then(|| self.device.launches().running())??;
        self.kernels.read().values().find(|it| it.name.to_bytes() == symbol.as_bytes()).cloned()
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

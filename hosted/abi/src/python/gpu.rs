//! A GPU as frameworks use it: which stream each allocation belongs to, and so how it is freed.

use super::graphs::{Graphs, PoolId};
use crate::boundary::{Result, guard};
use crate::loader_lock;
use core::ffi::c_int;
use core::fmt::Display;
use outboard_core::Error;
use outboard_core::driver::{ForeignQueue, MemoryKind, Queue};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_engine::{Device, discovery, say, settings};
use outboard_process::state;
use outboard_tools::{self as tools, Site};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::OnceLock;

/// Both frameworks' own allocators round sizes up to this. Addresses are then multiples of it too,
/// as a texture's must be, unless other code has allocated an odd size in the same block.
const SIZE_UNIT: u64 = 512;

/// Why a call failed. Frameworks raise another exception when memory has run out.
pub(super) struct Refusal {
    pub(super) cause: String,
    pub(super) is_out_of_memory: bool,
}

impl Refusal {
    #[cold]
    fn new(cause: impl Display) -> Self {
        Self { cause: cause.to_string(), is_out_of_memory: false }
    }
}

impl From<Error> for Refusal {
    fn from(error: Error) -> Self {
        let is_out_of_memory = matches!(error, Error::OutOfMemory { .. } | Error::BadSize(_));
        Self { is_out_of_memory, ..Self::new(error) }
    }
}

/// What may still be using an allocation when the framework frees it.
#[derive(Clone, Copy)]
enum Users {
    /// The stream with this id.
    Stream(u64),
    /// Any work on the device.
    Any,
    /// The graphs of a pool. `stream` is the handle of the one capturing stream that has used it.
    Graphs { pool: PoolId, stream: Option<u64>, size: u64 },
}

pub(super) struct Gpu {
    device: &'static Device,
    /// By address. The stream's id is kept from the allocation, since the stream may be gone by the free.
    live: Mutex<FxHashMap<u64, Users>>,
    pub(super) graphs: Mutex<Graphs>,
}

/// By CUDA's number for the device, which is also the frameworks'.
static GPUS: OnceLock<Box<[OnceLock<Gpu>]>> = OnceLock::new();

pub(super) fn all_open() -> impl Iterator<Item = &'static Gpu> {
    let all = GPUS.get().into_iter().flatten().filter_map(OnceLock::get);
    all.filter(|gpu| gpu.device.check_fork().is_ok())
}

#[inline]
pub(super) fn if_open(number: c_int) -> Option<&'static Gpu> {
    GPUS.get()?.get(number as usize)?.get().filter(|gpu| gpu.device.check_fork().is_ok())
}

fn devices() -> Result<&'static [&'static Device], Refusal> {
    tools::install();
    discovery::devices_of("cuda")
        .map_err(|why| Refusal::new(format_args!("there is no GPU: {why}")))
}

/// The device of this number, open or not.
pub(super) fn find(number: c_int) -> Result<&'static Device, Refusal> {
    let all = devices()?;
    let missing = || Refusal::new(format_args!("there is no GPU {number}, only {}", all.len()));
    let device = all.get(number as usize).ok_or_else(missing)?;
    device.check_fork().map(|()| *device).map_err(Refusal::new)
}

#[inline]
pub(super) fn open(number: c_int) -> Result<&'static Gpu, Refusal> {
    if_open(number).map_or_else(|| guard("opening a GPU", || open_first(number)), Ok)
}

#[cold]
fn open_first(number: c_int) -> Result<&'static Gpu, Refusal> {
    let (device, all) = (find(number)?, devices()?);
    loader_lock::hold_during(|| {
        let gpus = GPUS.get_or_init(|| all.iter().map(|_| OnceLock::new()).collect());
        let gpu = gpus[number as usize].get_or_init(|| {
            // For good: a framework never says that it has finished.
            device.hold();
            device.executor().pack_for_streams(settings().cache_cap);
            Gpu { device, live: Mutex::default(), graphs: Mutex::default() }
        });
        Ok(device.executor().open().map(|()| gpu)?)
    })
}

pub(super) fn trim_all() -> Result<(), Refusal> {
    all_open().try_for_each(|gpu| Ok(gpu.device.executor().trim()?))
}

/// A framework cannot take a failure from a free, so the user is told here.
///
/// # Safety
///
/// Only the allocation's own stream, and those that were recorded for it, may still be using it.
pub(super) unsafe fn free(address: u64, number: c_int) {
    // A forked child, and a process whose exit has ended the driver, have nothing left to free.
    let Some(gpu) = if_open(number).filter(|_| address != 0 && !state::is_exiting()) else {
        return;
    };
    let _call = tools::call("outboard.free", Site::caller);
    let Some(users) = gpu.live.lock().remove(&address) else {
        return say(format_args!(
            "error: {address:#x} was freed, but is no framework's allocation"
        ));
    };
    match users {
        Users::Stream(id) => {
            // SAFETY: the caller's promise.
            report(unsafe { gpu.device.executor().free_on_stream(id, address) });
        }
        Users::Graphs { pool, stream, size }
            if gpu.graphs.lock().keep(pool, stream, size, address) => {}
        // SAFETY: no graph is left that could start new work on it.
        Users::Graphs { .. } | Users::Any => unsafe { gpu.free_after_fence(address) },
    }
}

fn report(freed: outboard_core::Result<()>) {
    // A kernel's fault is the framework's to report, and would otherwise be told once for each tensor.
    match freed {
        Ok(()) | Err(Error::DeviceLost(_)) => {}
        Err(error) => say(format_args!("error: freeing a framework's memory: {error}")),
    }
}

impl Gpu {
    /// # Safety
    ///
    /// The stream exists.
    pub(super) unsafe fn allocate(&self, size: u64, stream: u64) -> Result<u64, Refusal> {
        let _call = tools::call("outboard.allocate", Site::caller);
        let size = size.checked_next_multiple_of(SIZE_UNIT).ok_or(Error::BadSize(size))?;
        let (executor, request) = (self.device.executor(), Request::new(Pool::Device, size));
        // SAFETY: the caller's promise.
        let (address, users) = match unsafe { executor.identify(Queue(stream)) }? {
            ForeignQueue::Running(id) => {
                (executor.allocate_on_stream(id, &request)?.address(), Users::Stream(id))
            }
            ForeignQueue::Unknown => (executor.allocate(&request)?.address(), Users::Any),
            ForeignQueue::Capturing => {
                let (pool, kept) = self.graphs.lock().reuse(stream, size).map_err(Refusal::new)?;
                let fresh = || executor.allocate(&request).map(|it| it.address());
                (kept.map_or_else(fresh, Ok)?, Users::Graphs { pool, stream: Some(stream), size })
            }
        };
        self.live.lock().insert(address, users);
        Ok(address)
    }

    /// Notes that another stream may use the allocation, if there is one at this address.
    pub(super) fn record_stream(&self, address: u64, other: u64) {
        let mut live = self.live.lock();
        let Some(users) = live.get_mut(&address) else { return };
        *users = match *users {
            Users::Graphs { pool, stream, size } => {
                Users::Graphs { pool, stream: stream.filter(|&own| own == other), size }
            }
            Users::Stream(_) | Users::Any => Users::Any,
        };
        drop(live);
        // The stream may be another GPU's, as when a tensor is copied there.
        if all_open().nth(1).is_some() {
            self.device.note_peers();
        }
    }

    /// # Safety
    ///
    /// Only work that has already been submitted may still be using the memory.
    pub(super) unsafe fn free_after_fence(&self, address: u64) {
        // SAFETY: the caller's promise.
        report(unsafe { self.device.executor().free_exposed(address, MemoryKind::Device) });
    }
}

//! The kernels that a device was last given, from which a fault is explained with no tool on.

use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, AtomicU64, AtomicUsize, Ordering::Relaxed};
use outboard_core::driver::Kernel;
use parking_lot::Mutex;
use std::collections::BTreeMap;

const KEPT: usize = RecentLaunches::KEPT;

#[derive(Default)]
#[repr(align(64))]
struct Ring {
    next: AtomicUsize,
    handles: [AtomicU64; KEPT],
}

/// The last few launches of one device, and the symbols of its kernels.
#[derive(Default)]
pub struct RecentLaunches {
    ring: Ring,
    symbols: Mutex<BTreeMap<u64, String>>,
    /// The addresses of the words of its [trails](super::Trail).
    pub(super) trails: Mutex<Vec<u64>>,
}

/// A kernel's handle as a word that is not 0. Handles are aligned addresses that lie close together.
pub(super) fn tag(handle: u64) -> u32 {
    ((handle >> 2) as u32).max(1)
}

impl RecentLaunches {
    /// How many. With their count they fill one cache line.
    pub const KEPT: usize = 7;

    pub(super) fn name(&self, kernel: &Kernel, symbol: &CStr) {
        self.symbols.lock().insert(kernel.handle, symbol.to_string_lossy().into_owned());
    }

    /// Plain loads and stores: of two launches at the same instant, one may be left out.
    #[inline]
    pub(super) fn note(&self, kernel: &Kernel) {
        let at = self.ring.next.load(Relaxed).min(KEPT - 1);
        self.ring.next.store(if at == KEPT - 1 { 0 } else { at + 1 }, Relaxed);
        self.ring.handles[at].store(kernel.handle, Relaxed);
    }

    /// Their symbols, newest first.
    pub fn newest(&self) -> Vec<String> {
        let next = self.ring.next.load(Relaxed);
        let handles =
            (1..=KEPT).map(|back| self.ring.handles[(next + KEPT - back) % KEPT].load(Relaxed));
        let symbols = self.symbols.lock();
        let symbol =
            |handle| symbols.get(&handle).cloned().unwrap_or_else(|| format!("{handle:#x}"));
        handles.filter(|&handle| handle != 0).map(symbol).collect()
    }

    /// The symbol of the kernel that the device had reached, if kernels were queued without waits on
    /// one queue alone.
    pub fn running(&self) -> Option<String> {
        let trails = self.trails.lock();
        // SAFETY: a trail's word stays allocated while it is on the list.
        let read = |&word: &u64| unsafe { &*crate::raw::pointer::<AtomicU32>(word) }.load(Relaxed);
        let mut tags = trails.iter().map(read).filter(|&tag| tag != 0);
        let reached = tags.next().filter(|&first| tags.all(|other| other == first))?;
        self.symbols
            .lock()
            .iter()
            .find(|(handle, _)| tag(**handle) == reached)
            .map(|(_, it)| it.clone())
    }

    /// The symbols of all kernels that have been looked up.
    pub fn symbols(&self) -> Vec<String> {
        self.symbols.lock().values().cloned().collect()
    }
}

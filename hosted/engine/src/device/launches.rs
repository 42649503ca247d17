//! The kernels that a device was last given, from which a fault is explained with no tool on.

use core::ffi::CStr;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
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

    /// The symbols of all kernels that have been looked up.
    pub fn symbols(&self) -> Vec<String> {
        self.symbols.lock().values().cloned().collect()
    }
}

//! The report of a kernel's fault. It is made with no tool on too, from the last few launches.

use super::findings::Finding;
use super::{PATIENCE, all_watched, signals};
use crate::platform::Platform;
use crate::settings::settings;
use crate::watch::{Site, demangle, names, printable, region};
use core::ffi::CStr;
use core::fmt::Write;
use core::sync::atomic::{AtomicU64, AtomicUsize, Ordering::Relaxed};
use outboard_core::driver::{DriverError, Kernel};
use parking_lot::Mutex;
use rustc_hash::FxHashMap;
use std::sync::Arc;

/// With their count they fill one cache line.
const KEPT: usize = 7;
/// CUDA has shut down, or the program has reset the device. Neither is a kernel's fault.
const CUDA_ENDED: [i32; 2] = [4, 709];

/// Held while a fault is being reported.
pub(super) static REPORTING: Mutex<()> = Mutex::new(());

/// Lets another thread finish the report of a fault, before the process ends.
pub(in crate::watch) fn await_report() {
    drop(REPORTING.try_lock_for(PATIENCE));
}

#[derive(Default)]
#[repr(align(64))]
struct Ring {
    next: AtomicUsize,
    handles: [AtomicU64; KEPT],
}

/// The kernels that one device was last given.
pub(crate) struct Launches {
    ring: Ring,
    platform: Platform,
    device: String,
    symbols: Mutex<FxHashMap<u64, String>>,
}

/// A kernel's symbol, with what that says of its place in the source.
fn describe(symbol: &str) -> String {
    let text = match (region(symbol), names::readable_kernel(symbol)) {
        (Some((function, line)), _) => format!("{symbol} (line {line} of {})", demangle(function)),
        (None, readable) => readable,
    };
    printable(&text).into_owned()
}

impl Launches {
    pub(crate) fn new(platform: Platform, uid: &str) -> Arc<Self> {
        let (ring, symbols) = Default::default();
        Arc::new(Self { ring, platform, device: uid.to_owned(), symbols })
    }

    #[cold]
    pub(crate) fn name(self: &Arc<Self>, kernel: &Kernel, symbol: &CStr) {
        self.symbols.lock().insert(kernel.handle, symbol.to_string_lossy().into_owned());
        if self.platform == Platform::Cpu {
            signals::watch_image(kernel.handle as usize, self);
        }
    }

    /// Plain loads and stores: of two launches at the same instant, one may be left out.
    #[inline]
    pub(crate) fn note(&self, kernel: &Kernel) {
        let at = self.ring.next.load(Relaxed).min(KEPT - 1);
        self.ring.next.store(if at == KEPT - 1 { 0 } else { at + 1 }, Relaxed);
        self.ring.handles[at].store(kernel.handle, Relaxed);
    }

    /// Their symbols, newest first.
    fn newest(&self) -> Vec<String> {
        let next = self.ring.next.load(Relaxed);
        let handles =
            (1..=KEPT).map(|back| self.ring.handles[(next + KEPT - back) % KEPT].load(Relaxed));
        let symbols = self.symbols.lock();
        let symbol =
            |handle| symbols.get(&handle).cloned().unwrap_or_else(|| format!("{handle:#x}"));
        handles.filter(|&handle| handle != 0).map(symbol).collect()
    }

    /// The kernel that one of these functions is, or was outlined from; else the last launched.
    pub(super) fn owner(&self, functions: &[&str]) -> String {
        let symbols = self.symbols.lock().values().cloned().collect::<Vec<_>>();
        let is_of = |function: &str, symbol: &str| {
            function
                .strip_prefix(symbol)
                .is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
        };
        let named =
            symbols.into_iter().filter(|symbol| functions.iter().any(|it| is_of(it, symbol)));
        let symbol = named.max_by_key(String::len).or_else(|| self.newest().into_iter().next());
        symbol
            .map_or_else(|| "a kernel".to_owned(), |symbol| format!("kernel {}", describe(&symbol)))
    }

    pub(super) fn device(&self) -> &str {
        &self.device
    }

    /// Reports the driver's error that lost the device, if a kernel may have caused it.
    #[cold]
    pub(crate) fn report_loss(&self, error: &DriverError) {
        let launched = self.newest();
        if launched.is_empty()
            || self.platform == Platform::Cuda && CUDA_ENDED.contains(&error.code)
        {
            return;
        }
        let _reporting = REPORTING.try_lock_for(PATIENCE);
        let title =
            format_args!("a fault on {}, after kernel {}", self.device, describe(&launched[0]));
        let mut finding = Finding::error("fault", title).note(error);
        finding = self.explain(finding.note(format_args!("noticed at {}", Site::caller())), None);
        if launched.iter().any(|symbol| *symbol != launched[0]) && !settings().tuning.synchronous {
            finding = finding
                .note("if several were queued, OUTBOARD_SYNCHRONOUS=on shows which one faults");
        }
        finding.about(Some(&self.device)).report();
    }

    /// Adds the last launches to the report of a fault, and what is known of the faulting address.
    pub(super) fn explain(&self, mut finding: Finding, address: Option<u64>) -> Finding {
        let watched =
            all_watched().into_iter().find(|it| core::ptr::eq(it.device.launches(), self));
        if let Some((address, state)) =
            address.zip(watched.and_then(|it| it.state.try_lock_for(PATIENCE)))
            && let Some(block) = state.books.near(address)
        {
            let offset = address.wrapping_sub(block.body.start()).cast_signed();
            let freed = if block.is_live() { "" } else { ", which has been freed" };
            finding = block.history(finding.note(format_args!(
                "that is byte {offset} of {}{freed}",
                printable(&block.to_string())
            )));
        }
        let mut lines = Vec::new();
        if let Some(runs) = watched.and_then(|watched| watched.runs.try_lock_for(PATIENCE)) {
            let wanted = if settings().launch_traces == 0 {
                KEPT
            } else {
                settings().launch_traces as usize
            };
            for (run, running) in runs.newest().take(wanted) {
                let (kernel, state) =
                    (printable(&run.kernel), if running { "unfinished" } else { "finished" });
                let mut line = format!("{kernel}, {state}, launched {}", run.act);
                for name in run.unmatched.iter().filter(|_| running) {
                    let _ = write!(
                        line,
                        "\n        it was given {}, which is not mapped",
                        printable(name)
                    );
                }
                lines.push(line);
            }
        } else {
            lines.extend(self.newest().iter().map(|symbol| describe(symbol)));
        }
        let mut list = "the last launches, newest first:".to_owned();
        for same in lines.chunk_by(String::eq) {
            let times =
                if same.len() == 1 { String::new() } else { format!("{} times ", same.len()) };
            let _ = write!(list, "\n      {times}{}", same[0]);
        }
        finding.note(list)
    }
}

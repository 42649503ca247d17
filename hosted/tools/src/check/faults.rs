//! The report of a kernel's fault. It is made with no tool on too, from the last few launches.

use super::PATIENCE;
use super::findings::{Finding, Stack};
use super::guard_pages;
use super::state::all_checked;
use crate::site::Site;
use crate::symbols::{demangle, readable_kernel, region};
use core::fmt::Write;
use outboard_core::driver::{DriverError, Kernel};
use outboard_engine::report::printable;
use outboard_engine::{Device, RecentLaunches, settings};
use outboard_process::faults::{self, Fault, Reporter};
use outboard_process::files::{self, File};
use parking_lot::{Mutex, RwLock};

/// The images of the CPU devices, and whose each is.
static IMAGES: RwLock<Vec<(File, &Device)>> = RwLock::new(Vec::new());

/// Held while a fault is being reported.
static REPORTING: Mutex<()> = Mutex::new(());

/// Lets another thread finish the report of a fault, before the process ends.
pub(crate) fn await_report() {
    drop(REPORTING.try_lock_for(PATIENCE));
}

/// A kernel's symbol, with what that says of its place in the source.
fn describe(symbol: &str) -> String {
    let text = match (region(symbol), readable_kernel(symbol)) {
        (Some((function, line)), _) => format!("{symbol} (line {line} of {})", demangle(function)),
        (None, readable) => readable,
    };
    printable(&text).into_owned()
}

/// The kernel that one of these functions is, or was outlined from; else the last launched.
fn owner(device: &Device, functions: &[&str]) -> String {
    let symbols = device.launches().symbols();
    let is_of = |function: &str, symbol: &str| {
        function.strip_prefix(symbol).is_some_and(|rest| !rest.starts_with(char::is_alphanumeric))
    };
    let named = symbols.into_iter().filter(|symbol| functions.iter().any(|it| is_of(it, symbol)));
    let symbol =
        named.max_by_key(String::len).or_else(|| device.launches().newest().into_iter().next());
    symbol.map_or_else(|| "a kernel".to_owned(), |symbol| format!("kernel {}", describe(&symbol)))
}

/// Reports the driver's error that lost the device, if a kernel may have caused it.
#[cold]
pub(crate) fn report_loss(device: &Device, error: &DriverError) {
    let launched = device.launches().newest();
    if launched.is_empty() || !device.backend().may_be_fault(error) {
        return;
    }
    let _reporting = REPORTING.try_lock_for(PATIENCE);
    let running = device.launches().running();
    let kernel = describe(running.as_ref().unwrap_or(&launched[0]));
    let title = format_args!("a fault on {}, after kernel {kernel}", device.uid());
    let mut finding = Finding::error("fault", title).note(error);
    finding = explain(device, finding.note(format_args!("noticed at {}", Site::caller())), None);
    let is_sure = running.is_some() || device.tuning().synchronous;
    if !is_sure && launched.iter().any(|symbol| *symbol != launched[0]) {
        finding =
            finding.note("if several were queued, OUTBOARD_SYNCHRONOUS=on shows which one faults");
    }
    finding.about(Some(device.uid())).report();
}

/// Adds the last launches to the report of a fault, and what is known of the faulting address.
fn explain(device: &Device, mut finding: Finding, address: Option<u64>) -> Finding {
    let watched = all_checked().into_iter().find(|it| core::ptr::eq(it.device, device));
    let is_needed = address.is_some() || settings().guard_pages.is_some();
    let state = watched.filter(|_| is_needed).and_then(|it| it.state.try_lock_for(PATIENCE));
    if let Some((address, state)) = address.zip(state.as_ref())
        && let Some(block) = state.log.near(address)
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
        if let Some(state) = state.filter(|_| address.is_none()) {
            finding =
                guard_pages::explain(finding, &state.log, runs.unfinished().map(|run| &**run));
        }
        let wanted = if settings().launch_traces == 0 {
            RecentLaunches::KEPT
        } else {
            settings().launch_traces as usize
        };
        for (run, running) in runs.newest().take(wanted) {
            let (kernel, state) =
                (printable(&run.kernel), if running { "unfinished" } else { "finished" });
            let mut line = format!("{kernel}, {state}, launched {}", run.act);
            for (address, name) in run.unmatched.iter().filter(|_| running) {
                let name = name.clone().unwrap_or_else(|| format!("{address:#x}"));
                let _ = write!(
                    line,
                    "\n        it was given {}, which is not mapped",
                    printable(&name)
                );
            }
            lines.push(line);
        }
    } else {
        lines.extend(device.launches().newest().iter().map(|symbol| describe(symbol)));
    }
    let mut list = "the last launches, newest first:".to_owned();
    for same in lines.chunk_by(String::eq) {
        let times = if same.len() == 1 { String::new() } else { format!("{} times ", same.len()) };
        let _ = write!(list, "\n      {times}{}", same[0]);
    }
    finding.note(list)
}

/// From now on, a fault in the image that holds a kernel of a CPU device is reported.
pub(crate) fn watch_for_faults(device: &'static Device, kernel: &Kernel) {
    let Some(image) = device.facts().runs_on_host.then(|| files::at(kernel.handle)).flatten()
    else {
        return;
    };
    let (mut images, new) = (IMAGES.write(), &image.addresses);
    images.retain(|(old, _)| old.addresses.end <= new.start || new.end <= old.addresses.start);
    images.push((image, device));
    drop(images);
    faults::watch(Reporter { is_kernel, report });
}

fn is_kernel(code: usize) -> bool {
    let holds_it = |(image, _): &(File, _)| image.addresses.contains(&(code as u64));
    IMAGES.try_read().is_some_and(|images| images.iter().any(holds_it))
}

fn report(fault: &Fault) {
    let Some(end) = fault.code.iter().rposition(|&code| is_kernel(code)) else { return };
    // The image may have been unloaded, and other code put in its place.
    let (loaded, images) = (files::at(fault.code[end] as u64), IMAGES.read());
    let Some(&(_, device)) = images.iter().find(|(image, _)| Some(image) == loaded.as_ref()) else {
        return;
    };
    let stack: Vec<_> = fault.code[..=end].iter().filter_map(|&code| Site::of_code(code)).collect();
    let functions: Vec<_> = stack.iter().map(|site| &*site.source().function).collect();
    let title = format_args!("a fault on {} in {}", device.uid(), owner(device, &functions));
    let at = fault.address.map_or_else(String::new, |address| format!(" at {address:#x}"));
    let cause = format_args!("{}{at}, in{}", fault.cause, Stack(&stack));
    explain(device, Finding::error("fault", title).note(cause), fault.address).report();
}

//! The `target` construct: finds its device and kernel, and runs it now or in its task.

use super::ffi::{self, Ident, KernelArguments};
use super::kernel::Kernel;
use super::running::{self, Behind, Running, blame};
use super::source::Location;
use super::{chains, deferred_waits, devices, nowait, tool};
use crate::boundary::fatal;
use core::ffi::c_int;
use outboard_engine::llvm_releases::LlvmRelease;
use outboard_engine::settings;
use outboard_tools as tools;

/// Tells the compiled code to run the region on the host.
const RUN_ON_HOST: c_int = -1;

/// A kernel's first launch is waited for, since it may be one that waits for another thread. Dynamic
/// shared memory is described in a place that the queue's next such kernel would overwrite.
fn may_defer(kernel: &Kernel, asked: &KernelArguments) -> bool {
    kernel.is_known() && asked.shared_bytes == 0 && settings().shared_bytes == 0
}

/// Runs a region, or ends the program. Returns whether the host must run it instead.
///
/// # Safety
///
/// `asked` is as the compiler made it for the region that the host knows as `host`.
pub(super) unsafe fn run(
    location: Location,
    device: i64,
    host: u64,
    asked: &KernelArguments,
) -> c_int {
    let found = devices::for_construct(device)
        .and_then(|target| target.map(|target| Ok((target, target.kernel(host)?))).transpose());
    let Some((target, kernel)) = found
        .unwrap_or_else(|failure| fatal(format_args!("target region{}: {failure}", location.at())))
    else {
        return RUN_ON_HOST;
    };
    let _call = tools::call("target", || location.site().unwrap_or_else(|| kernel.site()));
    let told = tool::region(target, asked.teams[0]);
    let is_nowait = asked.flags & ffi::KERNEL_NOWAIT != 0;
    let start = |behind| {
        // SAFETY: the caller's promise.
        unsafe { Running::start(target, &kernel, location, asked, behind) }
            .unwrap_or_else(|failure| blame(target, &kernel, location, failure))
    };
    if let Some(mut turn) = deferred_waits::turn(target, || !is_nowait && may_defer(&kernel, asked))
    {
        let mut workspace = start(Behind::Deferred(&mut turn)).finish();
        // SAFETY: the caller's promise, which lasts until the region returns.
        unsafe { turn.end(&mut workspace.plan, Some(running::arguments_of(asked))) };
    } else if !is_nowait || told.is_some() {
        // A tool hears of a region's start and end on one thread, so it is not parked then.
        start(Behind::Nothing).finish();
    } else if let Some(place) = chains::place().filter(|_| target.device.observer().is_none()) {
        *place = Some(start(Behind::Chain(place.take())));
    } else if let Some(place) = chains::place() {
        // Observers are to see each region end before the next begins.
        place.take().map(Running::finish);
        *place = Some(start(Behind::Nothing));
    } else {
        nowait::finish_region(start(Behind::Nothing));
    }
    0
}

export! {
    fn __tgt_target_kernel(location: *const Ident, device: i64, teams: i32, threads: i32, host: u64, given: *const KernelArguments) -> c_int {
        // SAFETY: these are the compiler's, and only the fields of their version are read.
        unsafe {
            let mut asked = match (*given).version {
                0 | 1 => KernelArguments::version_1((*given).count, (*given).arrays, (*given).trips, teams, threads),
                version if LlvmRelease::find(|it| it.kernel_arguments == version).is_some() => *given,
                version => {
                    crate::unserved::refuse_kernel_arguments(version);
                    return RUN_ON_HOST;
                }
            };
            if teams == -1 {
                asked.teams[0] = 1;
            }
            run(Location::new(location), device, host, &asked)
        }
    }
}

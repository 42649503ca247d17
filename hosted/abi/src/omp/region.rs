//! The `target` construct: finds its device and kernel, and runs it now or in its task.

use super::ffi::{self, Ident, KernelArguments};
use super::running::{Running, blame};
use super::source::Location;
use super::{devices, nowait, tool};
use crate::boundary::fatal;
use core::ffi::c_int;
use outboard_engine::llvm_releases::LlvmRelease;
use outboard_tools as tools;

/// Tells the compiled code to run the region on the host.
const RUN_ON_HOST: c_int = -1;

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
    // SAFETY: the caller's promise.
    let running = unsafe { Running::start(target, &kernel, location, asked) }
        .unwrap_or_else(|failure| blame(target, &kernel, location, failure));
    // A tool hears of a region's start and end on one thread, so it is not parked then.
    if asked.flags & ffi::KERNEL_NOWAIT != 0 && told.is_none() {
        nowait::finish_soon(running)
    } else {
        running.finish()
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

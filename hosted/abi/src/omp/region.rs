//! `target`: map, launch, wait and unmap.

use super::arguments::{Arguments, Borrowed, Phase};
use super::devices::{self, Target};
use super::ffi::{self, Ident, KernelArguments};
use super::kernel::Kernel;
use super::source::Location;
use super::{diagnostics, libomp, nowait, tool};
use crate::boundary::{Failure, Result, fatal};
use core::ffi::c_int;
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::driver;
use outboard_core::executor::Region;
use outboard_core::internal::prelude::*;
use outboard_process::threads;
use outboard_tools as tools;
use std::sync::Arc;

/// Tells the compiled code to run the region on the host.
const RUN_ON_HOST: c_int = -1;

/// A region whose kernel has been queued.
pub(super) struct Running {
    target: &'static Target,
    kernel: Arc<Kernel>,
    location: Location,
    region: Region,
    workspace: Borrowed,
    _shown: diagnostics::Shown,
}

fn blame(kernel: &Kernel, location: Location, failure: Failure) -> ! {
    let target = kernel.program.target;
    fatal(format_args!(
        "target region{} on device {}: {kernel}: {}",
        location.at(),
        target.number,
        diagnostics::failed(target, failure)
    ))
}

/// Whether a region outside any parallel one may run beside that of a plain pthread.
///
/// The other region may map the same data, and this kernel may be waiting for it. That works only if an
/// event shows when this one's uploads have arrived. On a GPU the event costs a tenth of a small region,
/// so it is left out for the main thread's later launches, for as long as no other thread has launched.
fn may_meet_plain_thread(kernel: &Kernel) -> bool {
    static HAS_OTHER_THREADS: AtomicBool = AtomicBool::new(false);
    if !HAS_OTHER_THREADS.load(Relaxed) && !threads::is_main() {
        HAS_OTHER_THREADS.store(true, Relaxed);
    }
    let is_first = !kernel.has_run.load(Relaxed) && !kernel.has_run.swap(true, Relaxed);
    is_first || HAS_OTHER_THREADS.load(Relaxed) || kernel.program.target.device.facts().runs_on_host
}

impl Running {
    #[inline]
    unsafe fn start(
        kernel: &Arc<Kernel>,
        location: Location,
        asked: &KernelArguments,
    ) -> Result<Self> {
        let target = kernel.program.target;
        let executor = target.executor();
        // SAFETY: the caller's promise.
        let arguments = unsafe { Arguments::new(asked.count.into(), asked.arrays) };
        let _shown = diagnostics::construct(target, "target", location, arguments);
        let shape = kernel.shape(asked)?;
        let mut workspace = Borrowed::take();
        workspace.decode(arguments, Phase::Enter)?;
        let in_parallel = || asked.flags & ffi::KERNEL_NOWAIT != 0 || libomp::in_parallel();
        let concurrent = || in_parallel() || may_meet_plain_thread(kernel);
        // SAFETY: the items are the program's own memory, as its map clauses name it.
        let region = unsafe { executor.begin_region(&mut workspace.plan, concurrent) };
        let mut region = region.map_err(|error| workspace.explain(error))?;

        executor.attach_thread();
        workspace.words.clear();
        if asked.version >= 3 {
            workspace.words.push(kernel.launch_environment(region.lease())?);
        }
        workspace.list_parameters(arguments);
        diagnostics::launching(target, kernel, &shape);
        let launch = shape.with_arguments(driver::Arguments::Words(&workspace.words));
        // libomp cannot start teams inside a parallel region, so the queue's thread runs the kernel.
        let hands_over = target.device.facts().runs_on_host && in_parallel();
        if hands_over {
            region.lease().start_next();
        }
        // While the region is parked this thread may take a fence, which must answer the kernel's calls.
        if asked.flags & ffi::KERNEL_NOWAIT != 0 && target.device.serve_kernels() {
            executor.watch(region.lease());
        }
        // SAFETY: the compiler made the kernel for these arguments. A failure ends the program.
        unsafe { executor.run_region(&mut region, &workspace.plan, &launch) }?;
        if hands_over {
            executor.poll(region.lease())?;
        }
        Ok(Self { target, kernel: Arc::clone(kernel), location, region, workspace, _shown })
    }

    /// Tells the tools that this thread takes the parked region up again.
    pub(super) fn resume(&self) -> tools::Scope {
        tools::resume("target", || self.location.site().unwrap_or_else(|| self.kernel.site()))
    }

    /// Whether the device has finished.
    pub(super) fn is_done(&mut self) -> bool {
        self.target
            .executor()
            .poll(self.region.lease())
            .unwrap_or_else(|error| blame(&self.kernel, self.location, error.into()))
    }

    #[inline]
    pub(super) fn finish(mut self) {
        if let Err(error) = self.target.executor().end_region(self.region, &mut self.workspace.plan)
        {
            blame(&self.kernel, self.location, error.into());
        }
    }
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
        .and_then(|target| target.map(|target| target.kernel(host)).transpose());
    let Some(kernel) = found
        .unwrap_or_else(|failure| fatal(format_args!("target region{}: {failure}", location.at())))
    else {
        return RUN_ON_HOST;
    };
    let _call = tools::call("target", || location.site().unwrap_or_else(|| kernel.site()));
    let told = tool::region(kernel.program.target, asked.teams[0]);
    // SAFETY: the caller's promise.
    let running = unsafe { Running::start(&kernel, location, asked) }
        .unwrap_or_else(|failure| blame(&kernel, location, failure));
    // A tool hears of a region's start and end on one thread, so it is not parked then.
    if asked.flags & ffi::KERNEL_NOWAIT != 0 && told.is_none() {
        nowait::finish_soon(running)
    } else {
        running.finish()
    }
    0
}

impl KernelArguments {
    /// What older compilers pass as separate parameters. `teams` is -1 for a region with no teams.
    pub(super) fn version_1(
        count: u32,
        arrays: ffi::ArgumentArrays,
        trips: u64,
        teams: i32,
        threads: i32,
    ) -> Self {
        let (teams, threads) = ([teams.unsigned_abs(), 1, 1], [threads as u32, 1, 1]);
        Self { version: 1, count, arrays, trips, flags: 0, teams, threads, shared_bytes: 0 }
    }
}

export! {
    fn __tgt_target_kernel(location: *const Ident, device: i64, teams: i32, threads: i32, host: u64, given: *const KernelArguments) -> c_int {
        // SAFETY: these are the compiler's, and only the fields of their version are read.
        unsafe {
            let mut asked = match (*given).version {
                0 | 1 => KernelArguments::version_1((*given).count, (*given).arrays, (*given).trips, teams, threads),
                ffi::KERNEL_ARGUMENTS => *given,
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

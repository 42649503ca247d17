//! The steps of a region: map, launch, wait and unmap.

use super::arguments::{Arguments, Borrowed, Phase};
use super::ffi::{self, KernelArguments};
use super::kernel::Kernel;
use super::source::Location;
use super::target::Target;
use super::{diagnostics, launch_environment, libomp};
use crate::boundary::{Failure, Result, fatal};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::driver;
use outboard_core::executor::Region;
use outboard_core::heap::Allocation;
use outboard_core::internal::prelude::*;
use outboard_engine::llvm_releases::LaunchEnvironment;
use outboard_process::threads;
use outboard_tools as tools;
use std::sync::Arc;

/// A region whose kernel has been queued.
pub(super) struct Running {
    target: &'static Target,
    kernel: Arc<Kernel>,
    location: Location,
    region: Region,
    workspace: Borrowed,
    /// Global memory in place of shared memory that did not fit.
    stand_in: Option<Allocation>,
    _shown: diagnostics::Shown,
}

pub(super) fn blame(
    target: &'static Target,
    kernel: &Kernel,
    location: Location,
    failure: Failure,
) -> ! {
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
    is_first || HAS_OTHER_THREADS.load(Relaxed) || kernel.module.device.facts().runs_on_host
}

impl Running {
    /// # Safety
    ///
    /// `asked` is as the compiler made it for this kernel.
    #[inline]
    pub(super) unsafe fn start(
        target: &'static Target,
        kernel: &Arc<Kernel>,
        location: Location,
        asked: &KernelArguments,
    ) -> Result<Self> {
        let executor = target.executor();
        let place = asked.release().map_or(LaunchEnvironment::Absent, |it| it.launch_environment);
        let count = i64::from(asked.count) - i64::from(place == LaunchEnvironment::Last);
        // SAFETY: the caller's promise.
        let arguments = unsafe { Arguments::new(count, asked.arrays) };
        let _shown = diagnostics::construct(target, "target", location, arguments);
        let mut shape = kernel.shape(asked)?;
        let mut workspace = Borrowed::take();
        workspace.decode(arguments, Phase::Enter)?;
        let in_parallel = || asked.flags & ffi::KERNEL_NOWAIT != 0 || libomp::in_parallel();
        let concurrent = || in_parallel() || may_meet_plain_thread(kernel);
        // SAFETY: the items are the program's own memory, as its map clauses name it.
        let region = unsafe { executor.begin_region(&mut workspace.plan, concurrent) };
        let mut region = region.map_err(|error| workspace.explain(error))?;

        executor.attach_thread();
        workspace.words.clear();
        if place == LaunchEnvironment::First {
            workspace.words.push(launch_environment::first(kernel, region.lease())?);
        }
        workspace.list_parameters(arguments);
        let mut stand_in = None;
        if place == LaunchEnvironment::Last && asked.count != 0 {
            let environment =
                launch_environment::last(kernel, region.lease(), asked, &mut shape, &mut stand_in);
            workspace.words.push(environment?);
        }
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
        Ok(Self {
            target,
            kernel: Arc::clone(kernel),
            location,
            region,
            workspace,
            stand_in,
            _shown,
        })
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
            .unwrap_or_else(|error| blame(self.target, &self.kernel, self.location, error.into()))
    }

    #[inline]
    pub(super) fn finish(mut self) {
        let executor = self.target.executor();
        // SAFETY: only the kernel used it, and the region has ended.
        let free = |()| self.stand_in.map_or(Ok(()), |it| unsafe { executor.free_allocation(it) });
        if let Err(error) =
            executor.end_region(self.region, &mut self.workspace.plan).and_then(free)
        {
            blame(self.target, &self.kernel, self.location, error.into());
        }
    }
}

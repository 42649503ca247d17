//! The steps of a region: map, launch, wait and unmap.

use super::arguments::{Arguments, Borrowed, Phase};
use super::deferred_waits::{self, Turn};
use super::ffi::{self, KernelArguments};
use super::kernel::Kernel;
use super::source::Location;
use super::target::Target;
use super::{diagnostics, host_sections, launch_environment, libomp};
use crate::boundary::{Failure, Result, fatal};
use core::sync::atomic::{AtomicBool, Ordering::Relaxed};
use outboard_core::driver;
use outboard_core::executor::Region;
use outboard_core::heap::Allocation;
use outboard_core::internal::Passed;
use outboard_core::internal::prelude::*;
use outboard_engine::llvm_releases::LaunchEnvironment;
use outboard_engine::{Plan, Trail};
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
    /// Its queue holds nothing that the next kernel could overwrite too early.
    can_be_followed: bool,
    earlier: Option<Box<Earlier>>,
    _shown: diagnostics::Shown,
}

/// The regions of a chain whose kernels are queued in front of a running one.
struct Earlier {
    regions: Vec<(Passed, Borrowed)>,
    trail: Trail,
}

/// The most regions of a chain that are queued between two waits. Each keeps its plan until then.
const LONGEST_CHAIN: usize = 128;

/// The work that a region runs behind, without a wait in between.
pub(super) enum Behind<'a> {
    Nothing,
    Deferred(&'a mut Turn),
    /// The region before it in its chain, if that has not been waited for.
    Chain(Option<Running>),
}

/// The program's own arguments of a region.
///
/// # Safety
///
/// `asked` is as the compiler made it, and valid while they are used.
#[inline]
pub(super) unsafe fn arguments_of(asked: &KernelArguments) -> Arguments {
    let is_last =
        asked.release().is_some_and(|it| it.launch_environment == LaunchEnvironment::Last);
    // SAFETY: the caller's promise.
    unsafe { Arguments::new(i64::from(asked.count) - i64::from(is_last), asked.arrays) }
}

pub(super) fn blame(
    target: &'static Target,
    kernel: &Kernel,
    location: Location,
    failure: Failure,
) -> ! {
    deferred_waits::blame_earlier(target, Some(kernel), &failure);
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
        behind: Behind<'_>,
    ) -> Result<Self> {
        let executor = target.executor();
        let place = asked.release().map_or(LaunchEnvironment::Absent, |it| it.launch_environment);
        // SAFETY: the caller's promise.
        let arguments = unsafe { arguments_of(asked) };
        let _shown = diagnostics::construct(target, "target", location, arguments);
        let mut shape = kernel.shape(asked)?;
        let mut workspace = Borrowed::take();
        let (mut earlier, mut turn) = (None, None);
        match behind {
            Behind::Nothing => {}
            Behind::Deferred(given) => turn = Some(given),
            // A mapper reads the program's memory, which the earlier kernels may be writing.
            Behind::Chain(Some(before))
                if core::ptr::eq(before.target, target)
                    && arguments.iter().all(|it| it.mapper.is_none()) =>
            {
                earlier = Some(before.pass_on(&mut workspace.plan)?);
            }
            Behind::Chain(before) => {
                before.map(Self::finish);
                workspace.plan.follow(Box::default());
            }
        }
        host_sections::check(target, arguments);
        workspace.decode(arguments, Phase::Enter)?;
        turn.iter_mut().for_each(|turn| turn.begin(&mut workspace.plan));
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
        let of_turn = turn.as_mut().map(|turn| turn.trail()).transpose()?;
        if let Some(trail) = of_turn.or(earlier.as_mut().map(|it| &mut it.trail)) {
            trail.note(region.lease(), &shape.kernel)?;
        }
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
            can_be_followed: stand_in.is_none() && shape.shared_bytes == 0,
            earlier,
            _shown,
        })
    }

    /// Whether the next region of its chain may take its queue over.
    pub(super) fn can_pass_on(&self) -> bool {
        self.can_be_followed
            && self.workspace.plan.can_pass_on()
            && self.earlier.as_ref().is_none_or(|it| it.regions.len() < LONGEST_CHAIN)
    }

    /// Makes the plan's region follow this one, which then ends with it.
    fn pass_on(mut self, next: &mut Plan) -> Result<Box<Earlier>> {
        let mut earlier = match self.earlier {
            Some(earlier) => earlier,
            None => {
                let mut trail = Trail::new(self.target.device)?;
                trail.note(self.region.lease(), &self.kernel.on_device()?)?;
                Box::new(Earlier { regions: Vec::with_capacity(LONGEST_CHAIN), trail })
            }
        };
        let (passed, work) = self.target.executor().pass_on(self.region, &mut self.workspace.plan);
        earlier.regions.push((passed, self.workspace));
        next.follow(work);
        Ok(earlier)
    }

    /// Finishes a parked region if the device has, and returns whether none is left.
    pub(super) fn finish_if_done(parked: &mut Option<Self>) -> bool {
        if let Some(done) = parked.take_if(Self::is_done) {
            // The tools hear that this thread has taken the region up again.
            let _call = tools::resume("target", || {
                done.location.site().unwrap_or_else(|| done.kernel.site())
            });
            done.finish();
        }
        parked.is_none()
    }

    pub(super) fn runs_on_host(&self) -> bool {
        self.target.device.facts().runs_on_host
    }

    /// Whether the device has finished.
    pub(super) fn is_done(&mut self) -> bool {
        self.target
            .executor()
            .poll(self.region.lease())
            .unwrap_or_else(|error| blame(self.target, &self.kernel, self.location, error.into()))
    }

    /// Waits for the queue, and ends the regions that were in front of this one.
    #[cold]
    fn finish_earlier(&mut self, Earlier { regions, trail }: Earlier) -> outboard_core::Result<()> {
        let executor = self.target.executor();
        executor.drain(self.region.lease())?;
        // SAFETY: the queue has just been waited for.
        unsafe {
            trail.end()?;
            regions
                .into_iter()
                .try_for_each(|(passed, mut it)| executor.end_passed(passed, &mut it.plan))
        }
    }

    /// Returns its workspace, whose plan has the work back if its wait was deferred.
    #[inline]
    pub(super) fn finish(mut self) -> Borrowed {
        let executor = self.target.executor();
        let before = self.earlier.take().map_or(Ok(()), |earlier| self.finish_earlier(*earlier));
        // SAFETY: only the kernel used it, and the region has ended.
        let free = |()| self.stand_in.map_or(Ok(()), |it| unsafe { executor.free_allocation(it) });
        let plan = &mut self.workspace.plan;
        if let Err(error) =
            before.and_then(|()| executor.end_region(self.region, plan)).and_then(free)
        {
            blame(self.target, &self.kernel, self.location, error.into());
        }
        self.workspace
    }
}

//! A kernel of a loaded image: its occupancy, its launch tuners, and its launches.

use super::argument_blocks::Block;
use super::gpu::Gpu;
use super::reverse::Mailbox;
use super::stacks::StacksInUse;
use super::stream::Stream;
use super::{libgomp, region};
use crate::boundary::{Failure, Result, address};
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use outboard_core::driver::{self, Arguments, Launch};
use outboard_core::internal::launch::tuner::{Choice, Range, Tuner};
use outboard_core::internal::launch::unhinted::MOST_WARPS;
use outboard_core::internal::prelude::*;
use outboard_core::lifecycle::DeviceState;
use outboard_engine::stream::Submitter;
use outboard_engine::{Trail, settings};
use outboard_tools::Site;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Instant;

/// The tuner uses fewer teams only if that saves at least this many nanoseconds.
const MIN_GAIN: u64 = 2_000;
/// What the two events that time a queued launch may cost, in nanoseconds.
const QUEUE_TIMING_COST: u64 = 20_000;
/// `CUDA_ERROR_LAUNCH_FAILED`, which is how `abort`, `exit` and `stop` end a kernel.
const TRAPPED: &str = "(driver error 719)";

/// libgomp keeps a pointer to this as the kernel's address on the device.
pub(super) struct Kernel {
    pub(super) gpu: &'static Gpu,
    pub(super) name: Box<CStr>,
    found: driver::Kernel,
    /// The gangs, workers and vector length that it was compiled for, or 0.
    pub(super) compiled_for: [u32; 3],
    pub(super) mailbox: Option<Arc<Mailbox>>,
    /// It has the entry of a [leaf kernel](super::leaf_kernels).
    pub(super) is_leaf: bool,
    /// Cached occupancy, indexed by warps per block. An entry is the number of resident blocks plus
    /// one, or 0 until the driver has been asked.
    occupancy: [AtomicU32; MOST_WARPS as usize],
    /// Tunes synchronous launches, which the host's clock times.
    blocking_tuner: Mutex<Tuner>,
    /// Tunes launches that are only queued, which events time.
    async_tuner: Arc<Mutex<Tuner>>,
}

/// The dimensions and dynamic shared memory of a launch.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) blocks: u32,
    pub(super) threads: [u32; 2],
    pub(super) shared_bytes: u32,
}

/// What a synchronous launch waits for.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Wait {
    Kernel,
    /// All work on the device, the program's other streams included.
    Device,
    /// The same, without invalidating a graph that the program is capturing.
    DeviceSparingCaptures,
}

impl Kernel {
    pub(super) fn new(
        gpu: &'static Gpu,
        name: &CStr,
        found: driver::Kernel,
        compiled_for: [u32; 3],
        mailbox: Option<Arc<Mailbox>>,
    ) -> Self {
        let (occupancy, blocking_tuner, async_tuner) = Default::default();
        Self {
            gpu,
            name: name.into(),
            found,
            compiled_for,
            mailbox,
            is_leaf: false,
            occupancy,
            blocking_tuner,
            async_tuner,
        }
    }

    pub(super) fn max_threads(&self) -> u32 {
        self.found.max_threads
    }

    /// How many blocks of this size fit on one multiprocessor. The cache ignores `shared_bytes`,
    /// which is the same for every launch of a kernel.
    #[inline]
    pub(super) fn occupancy(&self, warps: u32, shared_bytes: u32) -> outboard_core::Result<u32> {
        let known = &self.occupancy[warps as usize - 1];
        if let Some(blocks) = known.load(Relaxed).checked_sub(1) {
            return Ok(blocks);
        }
        let threads = warps * self.gpu.device.info().warp_size;
        // SAFETY: the kernel is loaded for as long as this record lives.
        let blocks = unsafe { self.gpu.executor().occupancy(&self.found, threads, shared_bytes) }?;
        known.store(blocks + 1, Relaxed);
        Ok(blocks)
    }

    /// Lets the tuner choose up to `most` blocks, or returns `None` if tuning is off. `overhead` is
    /// what timing a launch costs, in nanoseconds.
    #[inline]
    fn choose(&self, tuner: &Mutex<Tuner>, most: u32, overhead: u64) -> Option<Choice> {
        let range =
            Range { most, step: self.gpu.device.info().compute_units, worth: MIN_GAIN + overhead };
        settings().tune_launches.then(|| tuner.lock().choose(range))
    }

    #[inline]
    pub(super) fn launch<'a>(&self, shape: Shape, words: &'a [u64]) -> Launch<'a> {
        let Shape { blocks, threads: [x, y], shared_bytes } = shape;
        let line = c"  outboard: kernel %s: launch %u blocks of %u by %u threads\n";
        // SAFETY: the arguments are those that the format names.
        unsafe { (libgomp::get().debug)(0, line.as_ptr(), self.name.as_ptr(), blocks, x, y) };
        let (grid, block) = ([blocks, 1, 1], [x, y, 1]);
        Launch::new(self.found, grid, block, Arguments::Words(words))
            .with_shared_bytes(shared_bytes)
    }

    /// The stacks of its synchronous launches. All kernels of an image run on one queue because they
    /// must not overlap: GCC's device library keeps the numbers of teams and threads in globals.
    #[inline]
    pub(super) fn stacks(&self) -> &StacksInUse {
        self.mailbox.as_ref().map_or(&self.gpu.main.stacks, |mailbox| &mailbox.stacks)
    }

    /// Takes a block that holds `words` for the stream's later work. The caller must put it back.
    pub(super) fn argument_block(&self, stream: &Stream, words: &[u64]) -> Result<Block> {
        let mut block = stream.blocks.lock().take(self.gpu.executor(), address(self), words)?;
        stream.fill(&mut block, words).map(|()| block)
    }

    /// Launches the kernel behind the main stream's work, calls `queued`, and waits. No lock is held
    /// during the call or the wait.
    ///
    /// # Safety
    ///
    /// The kernel is sound with this launch.
    #[inline]
    pub(super) unsafe fn run(
        &self,
        launch: &Launch<'_>,
        choice: Option<Choice>,
        wait: Wait,
        queued: impl FnOnce(),
    ) -> Result<()> {
        let Gpu { device, main, device_wait, .. } = self.gpu;
        let start = choice.filter(|choice| choice.timed).map(|choice| (choice, Instant::now()));
        let stop_clock = || {
            if let Some((choice, start)) = start {
                self.blocking_tuner.lock().report(choice, start.elapsed().as_nanos() as u64);
            }
        };
        let expected_launch = region::with(|region| region.expected_launch.take());
        if let Some(mailbox) = &self.mailbox {
            drop(expected_launch);
            // The kernel's requests run the program's code on this thread.
            region::leave();
            // SAFETY: the caller's promise.
            unsafe { mailbox.run(launch, queued) }?;
            stop_clock();
            // With reverse offload GCC's plugin only frees memory, which leaves captures intact.
            return if wait == Wait::Kernel {
                Ok(())
            } else {
                Ok(main.executor().finish_device(true)?)
            };
        }
        // SAFETY: the caller's promise.
        let index = unsafe { self.queue(main, launch, None, false) }?;
        drop(expected_launch);
        queued();
        // One wait is quicker than two. But tools must see the kernel end, and the time of the wait
        // that spares captures varies too much for the tuner.
        let spares = wait == Wait::DeviceSparingCaptures;
        let waits_first =
            wait == Wait::Kernel || device.observer().is_some() || spares && start.is_some();
        if waits_first {
            main.wait()?;
            stop_clock();
        }
        if wait != Wait::Kernel {
            device_wait.finish(main, index, spares)?;
        }
        if !waits_first {
            stop_clock();
        }
        Ok(())
    }

    /// Lets the tuner choose for a launch that is only queued, which events must time.
    #[inline]
    pub(super) fn choose_queued(&self, most: u32) -> Option<Choice> {
        self.choose(&self.async_tuner, most, QUEUE_TIMING_COST)
    }

    /// Lets the tuner choose for a launch that is waited for.
    #[inline]
    pub(super) fn choose_blocking(&self, most: u32) -> Option<Choice> {
        self.choose(&self.blocking_tuner, most, 0)
    }

    /// Queues the kernel on a stream, and returns the submission's index. With `starts_trail`, a fault
    /// of this or a later kernel is traced to the right one.
    ///
    /// # Safety
    ///
    /// The kernel is sound with this launch, until it has ended.
    #[inline]
    pub(super) unsafe fn queue(
        &self,
        stream: &Stream,
        launch: &Launch<'_>,
        choice: Option<Choice>,
        starts_trail: bool,
    ) -> Result<u64> {
        let executor = self.gpu.executor();
        stream.submit_with(|submitter| {
            let Submitter { lease, resources, .. } = &mut **submitter;
            if starts_trail && resources.trail.is_none() {
                resources.trail = Some(Trail::new(self.gpu.device)?);
            }
            if let Some(trail) = &mut resources.trail {
                if stream.is_idle() {
                    trail.clear();
                }
                trail.note(lease, &self.found)?;
            }
            let timed = choice.filter(|choice| choice.timed);
            let start = timed.map(|_| executor.mark(&mut submitter.lease, true)).transpose()?;
            // SAFETY: the caller's promise.
            unsafe { executor.launch(&mut submitter.lease, launch) }?;
            if let Some((choice, start)) = timed.zip(start) {
                let tuner = self.async_tuner.clone();
                submitter.then(true, move |end| {
                    if let Some(Ok(time)) = end.map(|end| executor.elapsed(&start, end)) {
                        tuner.lock().report(choice, time);
                    }
                    executor.release_mark(start);
                })?;
            }
            Ok(submitter.index())
        })
    }

    /// Ends the program after a failed launch.
    #[cold]
    pub(super) fn stop(&self, failure: &Failure) -> ! {
        let (name, site, failure) =
            (self.name.to_string_lossy(), Site::caller(), failure.to_string());
        let hint = if failure.ends_with(TRAPPED) {
            "; abort, exit and stop end a kernel with this error"
        } else {
            ""
        };
        // The program's exit handlers are about to run.
        region::leave();
        let is_lost = matches!(self.gpu.executor().state(), DeviceState::Lost(_));
        if let Some(earlier) =
            self.gpu.device.launches().running().filter(|it| is_lost && *it != name)
        {
            super::stop(format_args!("kernel {earlier} of an earlier region: {failure}{hint}"));
        }
        super::stop(format_args!("kernel {name} at {site}: {failure}{hint}"))
    }
}

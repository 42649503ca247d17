//! A kernel of a loaded image: its occupancy, its launch tuners, and synchronous launches.

use super::gpu::Gpu;
use super::libgomp;
use super::reverse::Mailbox;
use super::stream::Stream;
use crate::boundary::{Failure, Result};
use core::ffi::CStr;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use outboard_core::driver::{self, Arguments, Launch};
use outboard_core::internal::launch::tuner::{Choice, Range, Tuner};
use outboard_core::internal::launch::unhinted::MOST_WARPS;
use outboard_engine::settings;
use outboard_tools::Site;
use parking_lot::Mutex;
use std::sync::Arc;
use std::time::Instant;

/// The tuner uses fewer teams only if that saves at least this many nanoseconds.
const MIN_GAIN: u64 = 2_000;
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
    /// Cached occupancy, indexed by warps per block. An entry is the number of resident blocks plus
    /// one, or 0 until the driver has been asked.
    occupancy: [AtomicU32; MOST_WARPS as usize],
    /// Tunes synchronous launches, which the host's clock times.
    pub(super) blocking_tuner: Mutex<Tuner>,
    /// Tunes launches on OpenACC queues, which events time.
    pub(super) async_tuner: Arc<Mutex<Tuner>>,
}

/// The dimensions and dynamic shared memory of a launch.
#[derive(Clone, Copy)]
pub(super) struct Shape {
    pub(super) blocks: u32,
    pub(super) threads: [u32; 2],
    pub(super) shared_bytes: u32,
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
    pub(super) fn choose(&self, tuner: &Mutex<Tuner>, most: u32, overhead: u64) -> Option<Choice> {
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

    /// The stream for synchronous launches. All kernels of an image use the same one because they
    /// must not overlap: GCC's device library keeps the numbers of teams and threads in globals.
    #[inline]
    pub(super) fn stream(&self) -> &Stream {
        self.mailbox.as_ref().map_or(&self.gpu.main, |mailbox| &mailbox.kernels)
    }

    /// Launches the kernel behind the main stream's work, calls `queued`, and waits for the kernel.
    /// No lock is held during the call or the wait.
    ///
    /// # Safety
    ///
    /// The kernel is sound with this launch.
    #[inline]
    pub(super) unsafe fn run(
        &self,
        launch: &Launch<'_>,
        choice: Option<Choice>,
        queued: impl FnOnce(),
    ) -> Result<()> {
        let (executor, main, stream) = (self.gpu.executor(), &self.gpu.main, self.stream());
        let start = choice.filter(|choice| choice.timed).map(|choice| (choice, Instant::now()));
        let run = || {
            let submitted = stream.submit_with(|submitter| {
                // SAFETY: the caller vouches for the kernel and its arguments.
                Ok(unsafe { executor.launch(&mut submitter.lease, launch) }?)
            });
            submitted.map(|()| queued()).and_then(|()| Ok(stream.wait()?))
        };
        if let Some(mailbox) = &self.mailbox {
            let index = main.submitted();
            mailbox
                .serve_during(|| stream.follow(main).map_err(Into::into).and_then(|()| run()))?;
            main.progress().pass(index);
            // The wait above polled. The driver flushes device `printf` only in a blocking wait.
            executor.with_queue(|idle| executor.wait(idle))?;
        } else {
            run()?;
        }
        if let Some((choice, start)) = start {
            self.blocking_tuner.lock().report(choice, start.elapsed().as_nanos() as u64);
        }
        Ok(())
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
        super::stop(format_args!("kernel {name} at {site}: {failure}{hint}"))
    }
}

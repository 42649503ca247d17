//! A kernel of a loaded image, and running one to its end.

use super::devices::Gpu;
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

/// The least gain in nanoseconds that is worth a launch with fewer teams.
const WORTH: u64 = 2_000;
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
    /// Resident blocks of each number of warps, plus one; 0 until the driver has been asked.
    occupancy: [AtomicU32; MOST_WARPS as usize],
    /// For launches that the host times, and for those on queues, which the device times.
    pub(super) waited: Mutex<Tuner>,
    pub(super) queued: Arc<Mutex<Tuner>>,
}

/// A launch but for its arguments.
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
        let (occupancy, waited, queued) = Default::default();
        Self { gpu, name: name.into(), found, compiled_for, mailbox, occupancy, waited, queued }
    }

    pub(super) fn max_threads(&self) -> u32 {
        self.found.max_threads
    }

    /// How many blocks of this size a compute unit holds. `shared_bytes` is always the same.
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

    /// Chooses up to `most` blocks, unless the setting forbids it. Timing them costs `overhead`.
    #[inline]
    pub(super) fn choose(&self, tuner: &Mutex<Tuner>, most: u32, overhead: u64) -> Option<Choice> {
        let range =
            Range { most, step: self.gpu.device.info().compute_units, worth: WORTH + overhead };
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

    /// Where it runs when it is waited for. That is one stream for all kernels of an image, which
    /// must not overlap: GCC's device library keeps the number of teams and threads in globals.
    #[inline]
    pub(super) fn stream(&self) -> &Stream {
        self.mailbox.as_ref().map_or(&self.gpu.main, |mailbox| &mailbox.kernels)
    }

    /// Runs it behind the main stream's work, calls `queued`, and waits. No lock is held meanwhile.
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
            // SAFETY: the caller's promise.
            let given = stream
                .give(|submitter| Ok(unsafe { executor.launch(&mut submitter.lease, launch) }?));
            given.map(|()| queued()).and_then(|()| Ok(stream.wait()?))
        };
        if let Some(mailbox) = &self.mailbox {
            let turn = main.submitted();
            mailbox
                .serve_during(|| stream.follow(main).map_err(Into::into).and_then(|()| run()))?;
            main.progress().pass(turn);
            // That wait polled. Only one that blocks makes the driver write out what was printed.
            executor.with_queue(|idle| executor.wait(idle))?;
        } else {
            run()?;
        }
        if let Some((choice, start)) = start {
            self.waited.lock().report(choice, start.elapsed().as_nanos() as u64);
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

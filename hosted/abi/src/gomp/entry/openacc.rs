//! OpenACC's compute regions.

use crate::boundary::{Failure, Result, address, array};
use crate::gomp::argument_blocks::Block;
use crate::gomp::async_queue::AsyncQueue;
use crate::gomp::kernel::{Kernel, Shape, Wait};
use crate::gomp::libgomp;
use crate::gomp::profiling::{self, Event, LAUNCH_END, LAUNCH_START, UPLOAD_END, UPLOAD_START};
use crate::gomp::region::{self, Words};
use crate::gomp::stream::Stream;
use core::ffi::c_void;
use outboard_core::internal::launch::tuner::Choice;
use outboard_core::internal::launch::unhinted::{self, MOST_WORKERS_WITH_BARRIERS};
use outboard_process::state::check_fork;
use outboard_tools as tools;
use outboard_tools::Site;

/// A region, as libgomp passes it.
struct Region<'a> {
    kernel: &'a Kernel,
    count: usize,
    on_host: *const u64,
    /// The device address of the kernel's argument block if libgomp uploads that, and otherwise a
    /// host array of device addresses.
    on_device: *const u64,
    /// The gangs, workers and vector length of the clauses, or 0.
    asked: &'a [u32; 3],
}

impl Region<'_> {
    /// Gangs, workers and vector length, and the tuner's choice if the gangs were left to it.
    fn dimensions(&self, is_queued: bool) -> Result<([u32; 3], Option<Choice>)> {
        let (kernel, info) = (self.kernel, self.kernel.gpu.device.info());
        let request =
            core::array::from_fn(|axis| match (kernel.compiled_for[axis], self.asked[axis]) {
                // The vector length is compiled into the kernel, so GOMP_OPENACC_DIM cannot set it.
                (0, 0) if axis < 2 => (libgomp::get().default_dimension)(axis as u32).max(0) as u32,
                (0, asked) => asked,
                (compiled, _) => compiled,
            });
        let limit = kernel.max_threads();
        let [most, workers, vector] =
            unhinted::gangs(info, limit, request, |warps| kernel.occupancy(warps, 0))?;
        if workers.saturating_mul(vector) > limit {
            fail!(
                "{workers} workers with vectors of {vector} are more than the {limit} threads that a gang of this kernel can have. Make the gang smaller and recompile: its size comes from the num_workers and vector_length clauses, and without them from -fopenacc-dim"
            );
        }
        if workers > MOST_WORKERS_WITH_BARRIERS && vector > info.warp_size {
            let (most, warp) = (MOST_WORKERS_WITH_BARRIERS, info.warp_size);
            fail!(
                "{workers} workers with vectors of {vector} need more barriers than a gang has. Lower one of the two and recompile: any number of workers can have vectors of {warp}, and only {most} can have longer ones. The num_workers and vector_length clauses set them, and so does -fopenacc-dim"
            );
        }
        let choose = if is_queued { Kernel::choose_queued } else { Kernel::choose_blocking };
        let choice = if request[0] == 0 { choose(kernel, most) } else { None };
        Ok(([choice.map_or(most, |choice| choice.teams), workers, vector], choice))
    }

    /// Returns the device address of the kernel's arguments. Unless libgomp has uploaded them, it
    /// does so on the stream, and also returns their block, which the caller must put back.
    ///
    /// # Safety
    ///
    /// The lists have `count` entries.
    unsafe fn arguments(&self, stream: &Stream) -> Result<(u64, Option<Block>)> {
        let held_back = region::with(|region| {
            region.note_launch();
            region.arguments.take()
        });
        if let Some(words) = held_back.flatten() {
            let block = self.kernel.argument_block(stream, &words)?;
            return Ok((block.address(), Some(block)));
        }
        if libgomp::get().release.uploads_arguments {
            return Ok((address(self.on_device), None));
        }
        if self.count == 0 {
            return Ok((0, None));
        }
        // SAFETY: the caller's promise.
        let lists = unsafe {
            array(self.on_device, self.count).iter().zip(array(self.on_host, self.count))
        };
        // An argument that is passed by value has no device address.
        let words: Words =
            lists.map(|(&device, &host)| if device == 0 { host } else { device }).collect();
        let bytes = size_of_val(&*words) as u64;
        let (executor, kernel) = (self.kernel.gpu.executor(), address(self.kernel));
        let mut block = stream.blocks.lock().take(executor, kernel, &words)?;
        profiling::allocated(block.address(), bytes);
        let mut upload = Event::data(bytes, address(words.as_ptr()), block.address());
        upload.send(UPLOAD_START);
        stream.fill(&mut block, &words)?;
        upload.send(UPLOAD_END);
        Ok((block.address(), Some(block)))
    }

    /// Launches the region on `queue`. With no queue, runs it to completion.
    ///
    /// # Safety
    ///
    /// The kernel is an OpenACC one, and these are its arguments.
    unsafe fn start(&self, queue: Option<&AsyncQueue>) -> Result<()> {
        check_fork().map_err(Failure::new)?;
        let kernel = self.kernel;
        let (dimensions, choice) = self.dimensions(queue.is_some())?;
        let own = queue.map(AsyncQueue::stream_for_work).transpose()?;
        let stream = own.as_deref().unwrap_or(&kernel.gpu.main);
        // SAFETY: the caller's promise.
        let (argument, block) = unsafe { self.arguments(stream) }?;
        let ([blocks, workers, vector], words) = (dimensions, [argument]);
        let launch =
            kernel.launch(Shape { blocks, threads: [vector, workers], shared_bytes: 0 }, &words);
        let mut event = Event::launch(&kernel.name, dimensions);
        event.send(LAUNCH_START);
        if queue.is_some() {
            // SAFETY: the caller's promise. libgomp keeps the memory until its callback.
            unsafe { kernel.queue(stream, &launch, choice, false) }?;
            event.send(LAUNCH_END);
        } else {
            // GCC's plugin ends a region by freeing its arguments with `cuMemFree`, which also
            // waits for the program's other streams. Programs may rely on that wait.
            let wait = if self.count == 0 { Wait::Kernel } else { Wait::DeviceSparingCaptures };
            // SAFETY: the caller's promise.
            unsafe { kernel.run(&launch, choice, wait, || event.send(LAUNCH_END)) }?;
        }
        if let Some(block) = block {
            stream.blocks.lock().put_back(block);
            profiling::freed(argument);
        }
        Ok(())
    }

    /// # Safety
    ///
    /// As for [`Region::start`].
    unsafe fn start_or_stop(&self, queue: Option<&AsyncQueue>) {
        let call = tools::call("acc compute", Site::caller);
        // SAFETY: the caller's promise.
        let started = unsafe { self.start(queue) };
        drop(call);
        started.unwrap_or_else(|failure| self.kernel.stop(&failure));
    }
}

entry_points! {
    fn GOMP_OFFLOAD_openacc_exec(
        kernel: &Kernel, count: usize, on_host: *const u64, on_device: *const u64,
        asked: &[u32; 3], _mappings: *const c_void,
    ) {
        // SAFETY: libgomp passes what the compiler made for this kernel.
        unsafe { Region { kernel, count, on_host, on_device, asked }.start_or_stop(None) }
    }

    fn GOMP_OFFLOAD_openacc_async_exec(
        kernel: &Kernel, count: usize, on_host: *const u64, on_device: *const u64,
        asked: &[u32; 3], _mappings: *const c_void, queue: &AsyncQueue,
    ) {
        // SAFETY: libgomp passes what the compiler made for this kernel.
        unsafe { Region { kernel, count, on_host, on_device, asked }.start_or_stop(Some(queue)) }
    }
}

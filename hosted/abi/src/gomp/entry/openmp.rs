//! OpenMP's target regions.

use crate::boundary::{Failure, Result, address};
use crate::gomp::kernel::{Kernel, Shape, Wait};
use crate::gomp::leaf_kernels::MOST_WORDS;
use crate::gomp::stacks::STACK_BYTES;
use crate::gomp::{libgomp, region};
use core::ffi::{c_int, c_void};
use outboard_core::internal::launch::unhinted;
use outboard_engine::settings;
use outboard_process::state::check_fork;
use outboard_tools as tools;
use outboard_tools::Site;

// libgomp packs each launch argument into a word with these fields. The value is in the bits above
// them, or in the next word if `VALUE_FOLLOWS` is set.
const DEVICE_BITS: isize = 0x7f;
const VALUE_FOLLOWS: isize = 0x80;
const ID_BITS: isize = 0xff00;
const VALUE_SHIFT: u32 = 16;
const NUM_TEAMS: isize = 0x100;
const THREAD_LIMIT: isize = 0x200;

/// The values of the `num_teams` and `thread_limit` clauses. Each is 0 if there is no clause, and
/// negative if only the kernel can evaluate it.
///
/// # Safety
///
/// `words` is null, or a list of launch arguments that ends in 0.
unsafe fn clauses(mut words: *const isize) -> (isize, isize) {
    let mut next = || {
        // SAFETY: the caller's promise, and nothing is read after the end.
        let word = unsafe { words.as_ref() }.copied().unwrap_or(0);
        words = words.wrapping_add(1);
        word
    };
    let (mut teams, mut threads) = (0, 0);
    loop {
        let word = next();
        let value = if word & VALUE_FOLLOWS != 0 { next() } else { word >> VALUE_SHIFT };
        // An argument for one kind of device has device bits set, so it is skipped.
        match word & (ID_BITS | DEVICE_BITS) {
            _ if word == 0 => return (teams, threads),
            NUM_TEAMS => teams = value,
            THREAD_LIMIT => threads = value,
            _ => {}
        }
    }
}

/// The most teams that the kernel can have, its threads and shared memory, and whether the number of
/// teams is left to us.
fn full_shape(kernel: &Kernel, (teams, threads): (isize, isize)) -> Result<(Shape, bool)> {
    let info = kernel.gpu.device.info();
    if kernel.is_leaf {
        return Ok((Shape { blocks: 1, threads: [info.warp_size, 1], shared_bytes: 0 }, false));
    }
    let has_pool = libgomp::get().release.has_low_latency_pool;
    let shared_bytes = if has_pool { settings().low_latency_pool } else { 0 };
    let count = |asked: isize| asked.clamp(0, u32::MAX as isize) as u32;
    let request = (count(teams), count(threads));
    let occupancy = |warps| kernel.occupancy(warps, shared_bytes);
    let (blocks, warps) = unhinted::teams(info, kernel.max_threads(), request, occupancy)?;
    Ok((Shape { blocks, threads: [info.warp_size, warps], shared_bytes }, teams == 0))
}

/// # Safety
///
/// The kernel is an OpenMP one, and `variables` is its argument.
unsafe fn run(kernel: &Kernel, variables: u64, clauses: (isize, isize)) -> Result<()> {
    check_fork().map_err(Failure::new)?;
    let gpu = kernel.gpu;
    let (arguments, may_stay_queued) = region::with(|region| {
        region.note_launch();
        (region.arguments.take(), region.may_stay_queued && region.copies.can_outlast_its_call())
    })
    .unwrap_or_default();
    let stays_queued =
        may_stay_queued && kernel.mailbox.is_none() && !gpu.device.tuning().synchronous;

    let (full, is_open) = full_shape(kernel, clauses)?;
    let choose = if stays_queued { Kernel::choose_queued } else { Kernel::choose_blocking };
    let choice = if is_open { choose(kernel, full.blocks) } else { None };
    let chosen = choice.map_or(full.blocks, |choice| choice.teams);
    let (stacks, blocks) = kernel.stacks().get(gpu.device, chosen, full.threads[1])?;

    // A leaf has further parameters, and takes its arguments from them if the first is 0.
    let mut parameters = [0; 3 + MOST_WORDS];
    parameters[..3].copy_from_slice(&[variables, stacks.address(), STACK_BYTES]);
    let mut block = None;
    match arguments {
        Some(words) if kernel.is_leaf && words.len() <= MOST_WORDS => {
            parameters[0] = 0;
            parameters[3..][..words.len()].copy_from_slice(&words);
        }
        Some(words) => {
            parameters[0] = block.insert(kernel.argument_block(&gpu.main, &words)?).address()
        }
        None => {}
    }
    let parameters = if kernel.is_leaf { &parameters } else { &parameters[..3] };
    let launch = kernel.launch(Shape { blocks, ..full }, parameters);

    if stays_queued {
        // SAFETY: the caller's promise. The stacks are kept, and what libgomp frees is not reused
        // until the kernel has ended.
        let index = unsafe { kernel.queue(&gpu.main, &launch, choice, true) }?;
        gpu.main.stacks.keep(stacks, index);
        region::with(|region| region.queued_kernel = Some(index));
    } else {
        // GCC's plugin ends a region with `cuCtxSynchronize`. So programs may rely on a wait for
        // their other streams, and cannot be capturing a graph.
        // SAFETY: the caller's promise, and each warp has a stack until the kernel has ended.
        unsafe { kernel.run(&launch, choice, Wait::Device, || {}) }?;
    }
    block.into_iter().for_each(|block| gpu.main.blocks.lock().put_back(block));
    Ok(())
}

entry_points! {
    fn GOMP_OFFLOAD_run(_ordinal: c_int, kernel: &Kernel, variables: *const c_void, arguments: *const isize) {
        let call = tools::call("target", Site::caller);
        // SAFETY: libgomp passes what the compiler made for this kernel.
        let ran = unsafe { run(kernel, address(variables), clauses(arguments)) };
        drop(call);
        ran.unwrap_or_else(|failure| kernel.stop(&failure));
    }
}

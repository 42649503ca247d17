//! OpenMP's target regions.

use crate::boundary::{Failure, Result, address};
use crate::gomp::kernel::{Kernel, Shape};
use crate::gomp::libgomp;
use crate::gomp::stacks::STACK_BYTES;
use core::ffi::{c_int, c_void};
use outboard_core::internal::launch::unhinted;
use outboard_core::internal::prelude::*;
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

/// # Safety
///
/// The kernel is an OpenMP one, and `variables` is its argument.
unsafe fn run(kernel: &Kernel, variables: u64, (teams, threads): (isize, isize)) -> Result<()> {
    check_fork().map_err(Failure::new)?;
    let info = kernel.gpu.device.info();
    let has_pool = libgomp::get().release.has_low_latency_pool;
    let shared_bytes = if has_pool { settings().low_latency_pool } else { 0 };
    let count = |asked: isize| asked.clamp(0, u32::MAX as isize) as u32;
    let request = (count(teams), count(threads));
    let occupancy = |warps| kernel.occupancy(warps, shared_bytes);
    let (most, warps) = unhinted::teams(info, kernel.max_threads(), request, occupancy)?;
    let choice = if teams == 0 { kernel.choose(&kernel.blocking_tuner, most, 0) } else { None };
    let chosen = choice.map_or(most, |choice| choice.teams);
    let (stacks, blocks) = kernel.stream().stacks.get(kernel.gpu.device, chosen, warps)?;
    let words = [variables, stacks.address(), STACK_BYTES];
    let launch =
        kernel.launch(Shape { blocks, threads: [info.warp_size, warps], shared_bytes }, &words);
    // SAFETY: the caller's promise, and each warp has a stack until the kernel has ended.
    unsafe { kernel.run(&launch, choice, || {}) }?;
    // GCC's plugin ends a region with `cuCtxSynchronize`. So programs may rely on a wait for their
    // other streams, and cannot be capturing a graph. With reverse offload that plugin only frees
    // memory, which leaves captures intact, so then we must too.
    Ok(kernel.gpu.executor().finish_device(kernel.mailbox.is_some())?)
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

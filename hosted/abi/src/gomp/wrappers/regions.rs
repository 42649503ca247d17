//! The functions that run an OpenMP or OpenACC region.
//!
//! A call counts as a [`Region`] only if none of the program's code can run inside it. A region that
//! falls back on the host is such code, and so are the tasks that libgomp runs while it waits for a
//! `depend` clause.

use super::Call;
use super::nowait::{NOWAIT, Target, Waiter};
use crate::boundary::{array, pointer};
use crate::gomp::gpu::Gpu;
use crate::gomp::region::Region;
use crate::gomp::{devices, stop};
use core::ffi::c_int;
use outboard_core::internal::region::Item;
use outboard_tools as tools;

const DEFAULT_DEVICE: c_int = -1;
/// OpenACC's flags are inverted. Each that there is so far sends the region to the host.
pub(super) const NO_FLAGS: c_int = !0;
/// A tag among OpenACC's variadic arguments. A size follows for each of its low three bits that is set.
const DIMENSIONS: u32 = 1 << 28;

// The low byte of an item's kind says how it is mapped.
const FROM: u8 = 0x02;
const SPECIAL: u8 = 0x0c;
const ALWAYS: u8 = 0x10;
const ATTACHED: u8 = 0x50;
const FIRSTPRIVATE: u8 = 0x0c;

/// # Safety
///
/// The lists have `count` entries, for as long as the iterator is used.
unsafe fn items(count: u64, sizes: u64, kinds: u64) -> impl Iterator<Item = Item> + Clone {
    // SAFETY: the caller's promise.
    let (sizes, kinds) = unsafe {
        (array(pointer::<u64>(sizes), count as usize), array(pointer::<u16>(kinds), count as usize))
    };
    sizes.iter().zip(kinds).map(|(&size, &kind)| match kind as u8 {
        FIRSTPRIVATE => Item::Private(size),
        kind if kind & (SPECIAL | FROM) != FROM || kind & ATTACHED == ATTACHED => Item::Other,
        kind if kind & ALWAYS != 0 => Item::AlwaysResult(size),
        _ => Item::Result(size),
    })
}

/// Whether no tool is on. A tool must see each copy as the program asked for it.
fn is_unobserved(gpu: &Gpu) -> bool {
    gpu.device.observer().is_none()
}

fn run(region: &mut Region, call: impl FnOnce()) {
    region.during(call).unwrap_or_else(|why| stop(format_args!("a region's upload: {why}")));
}

/// # Safety
///
/// It is a call of `GOMP_target_ext`.
pub(super) unsafe fn openmp(call: &Call) -> Option<u64> {
    let routines = &call.libgomp.routines;
    // SAFETY: the caller's promise.
    let [named, body, count, addresses, sizes, kinds, flags, depend, clauses] =
        unsafe { call.arguments() };
    let device = match named as c_int {
        DEFAULT_DEVICE => (routines.default_device)(),
        device => device,
    };
    // libgomp numbers our GPUs as we do, since it can have no others.
    let gpu = devices::open_gpus().find(|gpu| gpu.ordinal == device)?;
    let is_one_call = tools::wants_constructs();
    if !is_unobserved(gpu) && !is_one_call {
        return None;
    }
    // libgomp keeps the regions that a device can run in its table of mapped data.
    if (routines.is_present)(body, device) == 0 {
        return None;
    }
    // SAFETY: the compiler gives a size and a kind for each item.
    let items = unsafe { items(count, sizes, kinds) };
    if depend != 0 {
        // libgomp copies these items before it waits.
        if items.clone().any(|item| matches!(item, Item::Private(_))) {
            return None;
        }
        // SAFETY: it is the compiler's list, and libgomp would wait for it in the same way.
        unsafe { (routines.wait_for_dependences)(depend) };
    }
    // SAFETY: the caller's promise.
    let target = unsafe { core::mem::transmute::<*const (), Target>(call.function) };
    // libgomp ignores `nowait` for this plugin, and the dependences are met.
    // SAFETY: these are the program's arguments.
    let pass_on = || unsafe {
        target(named as c_int, body, count, addresses, sizes, kinds, flags & !NOWAIT, 0, clauses)
    };
    let construct = is_one_call.then(|| tools::construct("target", call.return_address()));
    if !is_unobserved(gpu) {
        pass_on();
        return Some(0);
    }
    let waiter = if flags & NOWAIT != 0 && depend == 0 { Waiter::find(call.libgomp) } else { None };
    let mut region = Region::new(gpu, items, true, waiter.is_some());
    run(&mut region, pass_on);
    drop(construct);
    if let Some((waiter, index)) = waiter.zip(region.queued_kernel) {
        waiter.assign(target, gpu, index);
    }
    Some(0)
}

/// # Safety
///
/// It is a call of `GOACC_parallel_keyed`.
pub(super) unsafe fn openacc(call: &Call) -> Option<u64> {
    type Parallel = unsafe extern "C" fn(u64, u64, u64, u64, u64, u64, ...);
    // SAFETY: the caller's promise. The variadic arguments end in a tag of 0.
    let [flags, body, count, addresses, sizes, kinds, tag] = unsafe { call.arguments() };
    let len = match tag as u32 {
        0 => 1,
        tag if tag & !7 == DIMENSIONS => 2 + (tag & 7).count_ones() as usize,
        _ => return None,
    };
    // SAFETY: they have at least that many words.
    let word = |at| if at < len { (unsafe { call.argument(6 + at) }) as u32 } else { 0 };
    let [a, b, c, d, e] = core::array::from_fn(word);
    // A thread whose device is the host has no GPU.
    let gpu = devices::of_this_thread().filter(|gpu| is_unobserved(gpu))?;
    // Any further tag is an `async` or `wait` clause.
    if word(len - 1) != 0 || flags as c_int != NO_FLAGS {
        return None;
    }
    // SAFETY: the caller's promise, and these are the program's arguments.
    unsafe {
        let parallel = core::mem::transmute::<*const (), Parallel>(call.function);
        run(
            &mut Region::new(
                gpu,
                items(count, sizes, kinds),
                call.libgomp.release.uploads_arguments,
                false,
            ),
            || {
                parallel(flags, body, count, addresses, sizes, kinds, a, b, c, d, e);
            },
        );
    }
    Some(0)
}

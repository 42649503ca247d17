//! `outboard demo`: heat spreading over a plate, through the heap, mapping table and queues.

use anyhow::{Context, Result, ensure};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use outboard_core::driver::{Arguments, Direction, Launch};
use outboard_core::heap::Pool;
use outboard_core::mapping::{Item, MapFlags};
use outboard_core::observe::{Happening, Observer};
use outboard_core::{Error, Span};
use outboard_engine::{Device, Executor, Plan, backends, discovery};
use outboard_tools::size;
use std::time::Instant;

const SIDE: usize = 512;
const ROUNDS: usize = 10;
/// Even, so that each round ends in the grid that it started from.
const STEPS: usize = 50;

#[derive(Default)]
struct Tally {
    uploaded: AtomicU64,
    downloaded: AtomicU64,
    launches: AtomicU64,
}

impl Observer for Tally {
    fn observe(&self, happening: &Happening<'_>) {
        match *happening {
            Happening::Copied { direction: Direction::ToDevice, len, .. } => {
                self.uploaded.fetch_add(len, Relaxed)
            }
            Happening::Copied { direction: Direction::ToHost, len, .. } => {
                self.downloaded.fetch_add(len, Relaxed)
            }
            Happening::Launched(_) => self.launches.fetch_add(1, Relaxed),
            _ => 0,
        };
    }
}

/// Adds in the same order as `stencil.ptx`, so that the results are equal to the bit.
fn diffuse(next: &mut [f32], last: &[f32], side: usize) {
    for row in (1..side - 1).map(|y| y * side) {
        for at in row + 1..row + side - 1 {
            next[at] = (last[at - 1] + last[at + 1] + last[at - side] + last[at + side]) * 0.25;
        }
    }
}

unsafe extern "C" fn diffuse_on_cpu(next: *mut f32, last: *const f32, side: usize) {
    // SAFETY: it is launched with two distinct grids of that side.
    unsafe {
        diffuse(
            core::slice::from_raw_parts_mut(next, side * side),
            core::slice::from_raw_parts(last, side * side),
            side,
        )
    }
}

/// One step, but for its arguments, if we have a kernel for the device.
fn step_for(device: &Device) -> Result<Option<Launch<'static>>> {
    let step = |kernel, grid, block| Launch::new(kernel, grid, block, Arguments::Words(&[]));
    if device.facts().runs_on_host {
        return Ok(Some(step(
            outboard_cpu::kernel(diffuse_on_cpu as *const (), Some(3)),
            [1; 3],
            [1; 3],
        )));
    }
    if device.facts().interop != Some(outboard_backend::Interop::Cuda) {
        return Ok(None);
    }
    let (executor, mut log, inner) = (device.executor(), String::new(), SIDE as u32 - 2);
    // SAFETY: the image is ours.
    let program = unsafe { executor.load(include_bytes!("stencil.ptx"), &mut log) }
        .with_context(|| format!("loading the kernel {log}"))?;
    let kernel = executor.kernel(program, c"diffuse")?.context("the kernel is missing")?;
    Ok(Some(step(kernel, [inner.div_ceil(128), inner, 1], [128, 1, 1])))
}

/// The host moves the heat source between rounds, which is why it needs the plate back each time.
fn heat(plate: &mut [f32], round: usize) {
    let centre = (SIDE / 4 + round * SIDE / (2 * ROUNDS)) * (SIDE + 1);
    plate[centre..centre + 8].fill(1000.0);
}

fn run_round(
    executor: Executor<'_>,
    shape: &Launch<'_>,
    plate: &mut [f32],
    spare: &mut [f32],
) -> Result<()> {
    let mut plan = Plan::new();
    for (grid, flags) in [(plate, MapFlags::TO | MapFlags::FROM), (spare, MapFlags::TO)] {
        let start = grid.as_mut_ptr().expose_provenance() as u64;
        plan.push(Item::data(
            start,
            Span::new(start, size_of_val(grid) as u64).context("a grid wraps around")?,
            flags,
        ))
        .map_err(Error::from)?;
    }
    // SAFETY: both grids stay borrowed until the region has ended, and the kernel stays inside them.
    unsafe {
        let mut region = executor.begin_region(&mut plan, || false)?;
        let grids = [0, 1].map(|item| plan.items()[item].device_base());
        let launched = (0..STEPS).try_for_each(|step| {
            let arguments = Arguments::Words(&[grids[1 - step % 2], grids[step % 2], SIDE as u64]);
            executor.launch(region.lease(), &shape.with_arguments(arguments))
        });
        match launched {
            Ok(()) => Ok(executor.end_region(region, &mut plan)?),
            Err(error) => Err(executor.abandon_region(region, &mut plan, error).into()),
        }
    }
}

pub(crate) fn run() -> Result<String> {
    outboard_tools::install();
    let mut devices =
        backends::all().iter().flat_map(|&it| discovery::devices(it).unwrap_or_default()).copied();
    let found = devices.find_map(|device| step_for(device).transpose().map(|step| (device, step)));
    let (device, step) = found.context("there is no device; `outboard info` says why")?;
    let shape = step?;
    let tally: &Tally = Box::leak(Box::default());
    device.observe_with(tally);

    let [mut plate, mut spare, mut expected] = [(); 3].map(|()| vec![0.0; SIDE * SIDE]);
    let start = Instant::now();
    for round in 0..ROUNDS {
        heat(&mut plate, round);
        run_round(device.executor(), &shape, &mut plate, &mut spare)?;
    }
    let elapsed = start.elapsed();
    for round in 0..ROUNDS {
        heat(&mut expected, round);
        for _ in 0..STEPS / 2 {
            diffuse(&mut spare, &expected, SIDE);
            diffuse(&mut expected, &spare, SIDE);
        }
    }
    let wrong = plate
        .iter()
        .zip(&expected)
        .filter(|(got, wanted)| got.to_bits() != wanted.to_bits())
        .count();
    ensure!(wrong == 0, "{wrong} cells differ from the host's result");

    let pool = device.executor().pool_stats(Pool::Device);
    let count = |counter: &AtomicU64| counter.load(Relaxed);
    Ok([
        format!("device    {} ({}, {})", device.name(), device.facts().name, device.architecture()),
        format!("work      heat on a {SIDE} x {SIDE} plate, {ROUNDS} rounds of {STEPS} steps, in {elapsed:.1?}"),
        format!("launched  {} kernels", count(&tally.launches)),
        format!("moved     {} to the device, {} back", size(count(&tally.uploaded)), size(count(&tally.downloaded))),
        format!("pooled    {} allocations from {} driver allocations, {} at the peak", pool.pooled + pool.direct, pool.misses, size(pool.peak_reserved)),
        format!("checked   all {} cells equal the host's result\n", SIDE * SIDE),
    ]
    .join("\n"))
}

//! Outboard's safe interface beside cudarc's and beside hand-written CUDA, in one process on one GPU.
//!
//!     cargo run --release -p outboard-cudarc-bench
//!
//! The contenders take turns within each round, and each figure is the median of the rounds. A round
//! ends with a wait for the queue. It exits with 1 if a goal is missed.

mod by_hand;
mod programs;

use cudarc::driver::{CudaContext, CudaFunction, CudaStream, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;
use outboard::{Device, Program, Shape};
use std::hint::black_box;
use std::process::ExitCode;
use std::sync::Arc;
use std::time::{Duration, Instant};

type Result<T = ()> = std::result::Result<T, Box<dyn std::error::Error>>;

const PTX: &str = include_str!("../../../hosted/runtime/examples/add.ptx");
const ROUNDS: usize = 25;
const LARGE: usize = 256 << 20;
const SMALL: usize = 256;
/// Launches count as level within this share of the peer's speed.
const LEVEL: f64 = 0.95;

/// The median microseconds of a call of each contender. In each round, each is called `count` times.
fn medians<const N: usize>(
    count: u32,
    mut contenders: [&mut dyn FnMut() -> Result; N],
) -> Result<[f64; N]> {
    let mut times = [const { Vec::new() }; N];
    for _ in 0..=ROUNDS {
        for (contender, times) in contenders.iter_mut().zip(&mut times) {
            let start = Instant::now();
            (0..count).try_for_each(|_| contender())?;
            times.push(start.elapsed());
        }
    }
    Ok(times.map(|times| median(times, count)))
}

/// The first round is left out, since it warms up.
fn median(mut rounds: Vec<Duration>, count: u32) -> f64 {
    rounds[1..].sort_unstable();
    rounds[1 + ROUNDS / 2].as_secs_f64() * 1e6 / f64::from(count)
}

/// cudarc as it comes, or with the tracking of buffers between streams turned off, which is `unsafe`.
struct Peer {
    stream: Arc<CudaStream>,
    add: CudaFunction,
}

impl Peer {
    fn new(tracks: bool) -> Result<Self> {
        let context = CudaContext::new(0)?;
        if !tracks {
            // SAFETY: each buffer is used on one stream.
            unsafe { context.disable_event_tracking() };
        }
        let add = context.load_module(Ptx::from_src(PTX))?.load_function("add")?;
        // With its default stream alone, it records no events: that is the fastest that is safe.
        let stream = if tracks { context.default_stream() } else { context.new_stream()? };
        Ok(Self { stream, add })
    }
}

/// What follows each launch.
enum Then {
    GoOn,
    Wait,
}

struct Table {
    queue: outboard::Queue,
    peers: [Peer; 2],
    missed: bool,
}

impl Table {
    /// Times `count` calls of ours, and of theirs on each peer. `goal` is a ratio to the safe peer.
    fn row(
        &mut self,
        (name, count, goal): (&str, u32, Option<f64>),
        mut ours: impl FnMut() -> Result,
        mut theirs: impl FnMut(usize, &Peer) -> Result,
    ) -> Result {
        let mut times = [const { Vec::new() }; 3];
        for _ in 0..=ROUNDS {
            let start = Instant::now();
            (0..count).try_for_each(|_| ours())?;
            self.queue.wait()?;
            times[0].push(start.elapsed());
            for (index, peer) in self.peers.iter().enumerate() {
                let start = Instant::now();
                (0..count).try_for_each(|_| theirs(index, peer))?;
                peer.stream.synchronize()?;
                times[index + 1].push(start.elapsed());
            }
        }
        let [ours, safe, untracked] = times.map(|times| median(times, count));
        let ratio = safe / ours;
        self.missed |= goal.is_some_and(|goal| ratio < goal);
        let verdict = |goal| format!("{goal}x {}", if ratio < goal { "MISSED" } else { "met" });
        let goal = goal.map(verdict).unwrap_or_default();
        println!("| {name} | {ours:.3} | {safe:.3} | {untracked:.3} | {ratio:.2}x | {goal} |");
        Ok(())
    }

    /// The same thing for each peer.
    fn each<T>(&self, make: impl Fn(&Arc<CudaStream>) -> Result<T>) -> Result<[T; 2]> {
        Ok([make(&self.peers[0].stream)?, make(&self.peers[1].stream)?])
    }

    fn allocations(&mut self) -> Result {
        let queue = self.queue.clone();
        for (name, len) in [("256 B", 256), ("4 MiB", 4 << 20)] {
            self.row(
                (&format!("Allocate and free {name}"), 5000, Some(5.0)),
                || Ok(black_box(queue.alloc::<u8>(len)).map(drop)?),
                // Its safe call also queues zeros, which ours does only at first use.
                // SAFETY: it is never read.
                |_, peer| Ok(black_box(unsafe { peer.stream.alloc::<u8>(len) }).map(drop)?),
            )?;
            self.row(
                (&format!("Allocate, zero and free {name}"), 1000, None),
                || Ok(queue.fill(&mut queue.alloc::<u8>(len)?, 0)?),
                |_, peer| Ok(peer.stream.alloc_zeros::<u8>(len).map(drop)?),
            )?;
        }
        Ok(())
    }

    fn copies(&mut self, name: &str, len: usize, count: u32, goal: Option<f64>) -> Result {
        let (queue, host) = (self.queue.clone(), (0..len).map(|at| (at % 251) as u8));
        let host: Vec<_> = host.collect();
        let (mut ours, mut theirs) = (queue.alloc(len)?, self.each(|it| Ok(it.alloc_zeros(len)?))?);
        self.row(
            (&format!("Upload {name}, pageable"), count, goal),
            || Ok(queue.copy(&mut ours, &host)?),
            |index, peer| Ok(peer.stream.memcpy_htod(&host, &mut theirs[index])?),
        )?;
        let (mut our_copy, mut their_copy) = (vec![1; len], vec![1; len]);
        self.row(
            (&format!("Download {name}, pageable"), count, None),
            || Ok(queue.copy(&mut our_copy, &ours)?),
            |index, peer| Ok(peer.stream.memcpy_dtoh(&theirs[index], &mut their_copy)?),
        )?;
        assert!(our_copy == host && their_copy == host);
        Ok(())
    }

    fn launches(&mut self) -> Result {
        let (queue, ones, len) = (self.queue.clone(), [1f32; SMALL], SMALL as u32);
        // SAFETY: it is our own kernel.
        let add = unsafe { Program::load(queue.device(), PTX.as_bytes()) }?.kernel("add")?;
        let (input, mut sum) = (queue.upload(&ones)?, queue.alloc::<f32>(SMALL)?);
        let mut theirs =
            self.each(|it| Ok((it.clone_htod(&ones)?, it.alloc_zeros::<f32>(SMALL)?)))?;
        let config =
            LaunchConfig { grid_dim: (1, 1, 1), block_dim: (len, 1, 1), shared_mem_bytes: 0 };
        for (name, then, count, goal) in [
            ("Launch", Then::GoOn, 2000, Some(LEVEL)),
            ("Launch and wait", Then::Wait, 2000, Some(LEVEL)),
        ] {
            let ours = || {
                // SAFETY: these are the kernel's parameters, and each buffer has `len` elements.
                unsafe {
                    queue.launch(&add, Shape::covering(SMALL), (&input, &input, &mut sum, len))
                }?;
                match then {
                    Then::GoOn => {}
                    Then::Wait => queue.wait()?,
                }
                Ok(())
            };
            self.row((name, count, goal), ours, |index, peer| {
                let (input, sum) = &mut theirs[index];
                let mut launch = peer.stream.launch_builder(&peer.add);
                // SAFETY: as above.
                unsafe { launch.arg(&*input).arg(&*input).arg(sum).arg(&len).launch(config) }?;
                if !matches!(then, Then::GoOn) {
                    peer.stream.synchronize()?;
                }
                Ok(())
            })?;
        }
        assert_eq!(queue.download(&sum)?, [2.0; SMALL]);
        assert_eq!(self.peers[0].stream.clone_dtoh(&theirs[0].1)?, [2.0; SMALL]);
        Ok(())
    }
}

fn main() -> Result<ExitCode> {
    let device = Device::of_driver("cuda")?[0];
    let peers = [Peer::new(true)?, Peer::new(false)?];
    let mut table = Table { queue: device.queue()?, peers, missed: false };
    println!("{}; microseconds a call\n", device.name());
    println!(
        "| | Outboard | cudarc | cudarc, untracked | Speed-up | Goal |\n|---|--:|--:|--:|--:|---|"
    );
    table.allocations()?;
    table.launches()?;
    table.copies("1 KiB", 1 << 10, 1000, None)?;
    table.copies("1 MiB", 1 << 20, 50, None)?;
    table.copies("256 MiB", LARGE, 1, Some(3.0))?;
    let programs = programs::Programs::run(device)?;
    Ok(ExitCode::from(u8::from(table.missed || programs.missed)))
}

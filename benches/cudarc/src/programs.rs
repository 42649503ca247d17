//! Whole patterns beside hand-written CUDA: a pipeline, a chain of short kernels, and awaiting.

use crate::by_hand::Cuda;
use crate::{Result, medians};
use outboard::{Device, Kernel, Program, Queue, Shape};

const PTX: &str = include_str!("busy.ptx");
const CHUNKS: usize = 32;
const CHAIN: usize = 100;
const ONE_BLOCK: Shape = Shape::new([1; 3], [256, 1, 1]);

pub struct Programs {
    queue: Queue,
    busy: Kernel,
    cuda: Cuda,
    pub missed: bool,
}

impl Programs {
    pub fn run(device: Device) -> Result<Self> {
        // SAFETY: it is our own kernel.
        let busy = unsafe { Program::load(device, PTX.as_bytes()) }?.kernel("busy")?;
        let mut all = Self { queue: device.queue()?, busy, cuda: Cuda::new(PTX)?, missed: false };
        println!(
            "\n| Pipeline of {CHUNKS} chunks | Outboard | CUDA | One queue | Outboard / CUDA |"
        );
        for (mebibytes, microseconds) in [(1, 20), (8, 160)] {
            all.pipeline(mebibytes, microseconds)?;
        }
        println!(
            "\n| Chain | Replay | Launches | CUDA graph | CUDA launches | Launches / replay |"
        );
        all.chain()?;
        println!("\n| Kernel | Await | Wait | CUDA's wait | Await / wait |");
        [0, 20, 100, 500, 3000]
            .into_iter()
            .try_for_each(|microseconds| all.awaiting(microseconds))?;
        Ok(all)
    }

    fn row(&mut self, name: &str, times: &[f64], ratio: f64, is_met: bool) {
        self.missed |= !is_met;
        let times: Vec<_> = times.iter().map(|time| format!("{time:.1}")).collect();
        println!(
            "| {name} | {} | {ratio:.2}x {} |",
            times.join(" | "),
            if is_met { "met" } else { "MISSED" }
        );
    }

    fn pipeline(&mut self, mebibytes: usize, microseconds: u64) -> Result {
        let (device, chunk) = (self.queue.device(), mebibytes << 18);
        let (len, blocks, nanoseconds) =
            (chunk * CHUNKS, device.info().compute_units * 4, microseconds * 1000);
        let data: Vec<_> = (0..len as u32).collect();
        let (kernel, shape) = (&self.busy, Shape::new([blocks, 1, 1], [256, 1, 1]));
        let ours = |[upload, compute, download]: [Queue; 3]| -> Result<_> {
            let (mut from, mut to) =
                (upload.alloc_pinned::<u32>(len)?, download.alloc_pinned::<u32>(len)?);
            from.as_mut_slice()?.copy_from_slice(&data);
            let slot = || -> Result<_> { Ok((compute.alloc(chunk)?, download.alloc(chunk)?)) };
            let mut slots = [slot()?, slot()?];
            Ok(move |is_checked: bool| -> Result {
                for number in 0..CHUNKS {
                    let ((input, output), part) =
                        (&mut slots[number % 2], number * chunk..(number + 1) * chunk);
                    upload.acquire(input)?;
                    upload.copy(&mut *input, from.slice(part.clone())?)?;
                    compute.acquire(input)?;
                    compute.acquire(output)?;
                    // SAFETY: these are its parameters, and each buffer has `chunk` elements.
                    unsafe {
                        compute.launch(
                            kernel,
                            shape,
                            (&mut *output, &*input, chunk as u32, nanoseconds),
                        )
                    }?;
                    download.acquire(output)?;
                    download.copy(to.slice_mut(part)?, &*output)?;
                }
                let result = to.as_slice()?;
                assert!(!is_checked || result.iter().copied().eq(1..=len as u32));
                Ok(())
            })
        };
        let mut overlapped = ours([device.queue()?, device.queue()?, device.queue()?])?;
        let mut in_turn = ours([(); 3].map(|()| self.queue.clone()))?;
        let mut theirs = self.cuda.pipeline(chunk, len)?;
        theirs.input.copy_from_slice(&data);
        overlapped(true).and(in_turn(true))?;
        let times = medians(
            1,
            [
                &mut || overlapped(false),
                &mut || self.cuda.run(&mut theirs, blocks, nanoseconds),
                &mut || in_turn(false),
            ],
        )?;
        assert!(theirs.output.iter().copied().eq(1..=len as u32));
        drop((overlapped, in_turn));
        let ratio = times[0] / times[1];
        self.row(
            &format!("{mebibytes} MiB, {microseconds} µs a kernel"),
            &times,
            ratio,
            ratio <= 1.1,
        );
        Ok(())
    }

    fn chain(&mut self) -> Result {
        let (queue, kernel, cuda) = (&self.queue, &self.busy, &self.cuda);
        let pair = || -> Result<_> { Ok([queue.alloc::<u32>(256)?, queue.alloc::<u32>(256)?]) };
        let ([mut a, mut b], [mut c, mut d], mut capture) =
            (pair()?, pair()?, queue.device().capture());
        for _ in 0..CHAIN / 2 {
            // SAFETY: these are its parameters, and each buffer has 256 elements.
            unsafe {
                capture.launch(kernel, ONE_BLOCK, (&mut b, &a, 256u32, 0u64))?;
                capture.launch(kernel, ONE_BLOCK, (&mut a, &b, 256u32, 0u64))?;
            }
        }
        let (graph, [e, f]) = (capture.finish()?, [cuda.zeros(256)?, cuda.zeros(256)?]);
        let by_hand = || {
            [[f, e], [e, f]]
                .into_iter()
                .cycle()
                .take(CHAIN)
                .try_for_each(|ends| cuda.launch(1, ends, 256, 0))
        };
        let their_graph = cuda.capture(by_hand)?;
        let mut launches = || {
            for _ in 0..CHAIN / 2 {
                // SAFETY: as above.
                unsafe {
                    queue.launch(kernel, ONE_BLOCK, (&mut d, &c, 256u32, 0u64))?;
                    queue.launch(kernel, ONE_BLOCK, (&mut c, &d, 256u32, 0u64))?;
                }
            }
            Ok(queue.wait()?)
        };
        let times = medians(
            10,
            [
                &mut || Ok(queue.replay(&graph, (&mut a, &mut b)).and_then(|()| queue.wait())?),
                &mut launches,
                &mut || cuda.replay(their_graph),
                &mut || by_hand().and_then(|()| cuda.wait()),
            ],
        )?;
        let steps = (10 * (crate::ROUNDS + 1) * CHAIN) as u32;
        assert_eq!([queue.download(&a)?, queue.download(&c)?], [[steps; 256]; 2]);
        assert_eq!(cuda.first_of(e)?, 2 * steps);
        let ratio = times[1] / times[0];
        self.row(&format!("{CHAIN} short kernels"), &times, ratio, ratio >= 2.0);
        Ok(())
    }

    fn awaiting(&mut self, microseconds: u64) -> Result {
        let (queue, nanoseconds) = (&self.queue, microseconds * 1000);
        // SAFETY: with a length of 0 it touches no memory.
        let launch =
            || unsafe { queue.launch(&self.busy, ONE_BLOCK, (0u64, 0u64, 0u32, nanoseconds)) };
        let times = medians(
            (8000 / (microseconds + 10)) as u32,
            [
                &mut || Ok(launch().and_then(|()| pollster::block_on(queue.record()?))?),
                &mut || Ok(launch().and_then(|()| queue.wait())?),
                &mut || self.cuda.launch(1, [0, 0], 0, nanoseconds).and_then(|()| self.cuda.wait()),
            ],
        )?;
        let ratio = times[0] / times[1];
        self.row(&format!("{microseconds} µs"), &times, ratio, ratio <= 1.2);
        Ok(())
    }
}

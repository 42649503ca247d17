//! Running kernels.

use std::thread;

use outboard_core::driver::{Arguments, Capabilities, Kernel, Launch, MemoryKind, Queue};

use crate::rig::{Outcome, Rig, Skip, Span, assert_bytes, noise};

checks!("launches":
    words_reach_the_kernel,
    packed_arguments_reach_the_kernel,
    arguments_are_read_at_once,
    the_shape_reaches_the_kernel,
    kernels_run_in_order,
    kernels_use_host_memory,
    kernels_use_shared_memory,
    kernels_use_locked_memory,
    kernels_use_pageable_memory,
    threads_share_a_kernel,
);

/// More elements than the grid has threads, and no multiple of anything.
const COUNT: u64 = 10_007;
const LEN: u64 = 4 * COUNT;

pub(super) fn bytes_of(words: impl IntoIterator<Item = u32>) -> Vec<u8> {
    words.into_iter().flat_map(u32::to_ne_bytes).collect()
}

/// What `suite_scale` makes of these bytes.
fn scaled(input: &[u8], factor: u32) -> Vec<u8> {
    let words = input.as_chunks().0.iter().map(|&word| u32::from_ne_bytes(word));
    bytes_of(words.zip(0..).map(|(word, i)| word.wrapping_mul(factor).wrapping_add(i)))
}

/// `suite_scale`, and a queue to run it on.
#[derive(Clone, Copy)]
struct Scale<'a> {
    rig: &'a Rig<'a>,
    kernel: Kernel,
    queue: Queue,
}

impl<'a> Scale<'a> {
    fn new(rig: &'a Rig<'a>) -> Result<Self, Skip> {
        let kernel = rig.kernel(rig.load()?, c"suite_scale").unwrap();
        Ok(Self { rig, kernel, queue: rig.queue() })
    }

    /// An output, and an input that holds the noise of `seed`.
    fn buffers(self, seed: u64) -> (Span, Span) {
        let [out, input] = [99, seed].map(|seed| self.rig.upload(self.queue, &noise(seed, LEN)));
        (out, input)
    }

    fn launch(self, arguments: Arguments<'_>) {
        let info = self.rig.info();
        let grid = [info.max_grid[0].min(7), 1, 1];
        let block = [self.kernel.max_threads.min(info.max_block[0]).min(64), 1, 1];
        self.rig.launch(self.queue, &Launch::new(self.kernel, grid, block, arguments));
    }

    fn run(self, out: u64, factor: u32, input: u64) {
        self.launch(Arguments::Words(&[out, factor.into(), input, COUNT]));
    }

    #[track_caller]
    fn expect(self, out: Span, seed: u64, factor: u32) {
        let wanted = scaled(&noise(seed, LEN), factor);
        assert_bytes(&self.rig.download(self.queue, out), &wanted, factor);
    }

    /// Scales in place memory that the host can read, and that kernels see at `seen_at`.
    fn in_place(self, span: Span, seen_at: u64) {
        span.write(&noise(1, LEN));
        self.run(seen_at, 3, seen_at);
        self.rig.wait(self.queue);
        assert_bytes(&span.read(), &scaled(&noise(1, LEN), 3), span);
    }
}

fn words_reach_the_kernel(rig: &Rig) -> Outcome {
    let scale = Scale::new(rig)?;
    let (out, input) = scale.buffers(1);
    scale.run(out.address, 3, input.address);
    scale.expect(out, 1, 3);
    // The factor takes the low half of its word, and the last two words are spare.
    scale.launch(Arguments::Words(&[out.address, 0xDEAD_0000_0005, input.address, COUNT, 1, 2]));
    scale.expect(out, 1, 5);
    Ok(())
}

fn packed_arguments_reach_the_kernel(rig: &Rig) -> Outcome {
    if !rig.suite.packed_arguments {
        return Err(Skip("the driver takes no packed arguments".to_owned()));
    }
    let scale = Scale::new(rig)?;
    let (out, input) = scale.buffers(1);
    let [to, from, count] = [out.address, input.address, COUNT].map(u64::to_ne_bytes);
    let packed = [&to[..], &7u32.to_ne_bytes(), &[0xCC; 4], &from, &count].concat();
    scale.launch(Arguments::Packed(&packed));
    scale.expect(out, 1, 7);
    Ok(())
}

fn arguments_are_read_at_once(rig: &Rig) -> Outcome {
    rig.need(Capabilities::CALLBACKS)?;
    let scale = Scale::new(rig)?;
    let ((first, input), (second, _)) = (scale.buffers(1), scale.buffers(1));
    // A first launch may have to load the kernel, and wait for the device to do so.
    scale.run(first.address, 1, input.address);
    let gate = rig.hold(scale.queue);
    let mut words = [0; 4];
    for (out, factor) in [(first, 3), (second, 5)] {
        words = [out.address, factor, input.address, COUNT];
        scale.launch(Arguments::Words(&words));
    }
    std::hint::black_box(&mut words).fill(0);
    gate.open();
    scale.expect(first, 1, 3);
    scale.expect(second, 1, 5);
    Ok(())
}

fn the_shape_reaches_the_kernel(rig: &Rig) -> Outcome {
    let (queue, info) = (rig.queue(), rig.info());
    let kernel = rig.kernel(rig.load()?, c"suite_shape").unwrap();
    let out = rig.upload(queue, &[0; 24]);
    let cap = |wanted: [u32; 3], most: [u32; 3]| [0, 1, 2].map(|i| wanted[i].min(most[i]));
    let small = if kernel.max_threads >= 24 { [4, 3, 2] } else { [1; 3] };
    for (grid, block) in
        [([1; 3], [1; 3]), ([5, 6, 7], small), ([3, 1, 1], [kernel.max_threads, 1, 1])]
    {
        let (grid, block) = (cap(grid, info.max_grid), cap(block, info.max_block));
        let words = [out.address];
        rig.launch(queue, &Launch::new(kernel, grid, block, Arguments::Words(&words)));
        assert_eq!(rig.download(queue, out), bytes_of(grid.into_iter().chain(block)));
    }
    Ok(())
}

fn kernels_run_in_order(rig: &Rig) -> Outcome {
    let scale = Scale::new(rig)?;
    let ((mut out, mut input), mut wanted) = (scale.buffers(2), noise(1, LEN));
    rig.copy(scale.queue, input, rig.pinned(&wanted));
    for factor in (3..100).step_by(2) {
        scale.run(out.address, factor, input.address);
        wanted = scaled(&wanted, factor);
        (out, input) = (input, out);
    }
    assert_bytes(&rig.download(scale.queue, input), &wanted, "the last output");
    Ok(())
}

fn kernels_use_allocated(rig: &Rig, kind: MemoryKind, capability: Capabilities) -> Outcome {
    rig.need(capability)?;
    let span = rig.allocate(kind, LEN + 8).part(8, LEN);
    Scale::new(rig).map(|scale| scale.in_place(span, span.address))
}

fn kernels_use_host_memory(rig: &Rig) -> Outcome {
    kernels_use_allocated(rig, MemoryKind::Host, Capabilities::HOST_MEMORY)
}

fn kernels_use_shared_memory(rig: &Rig) -> Outcome {
    kernels_use_allocated(rig, MemoryKind::Shared, Capabilities::SHARED_MEMORY)
}

fn kernels_use_locked_memory(rig: &Rig) -> Outcome {
    rig.need(Capabilities::PINNING)?;
    let pages = rig.pageable(&noise(0, LEN.next_multiple_of(rig.info().lock_size)));
    Scale::new(rig).map(|scale| scale.in_place(pages.part(0, LEN), rig.lock(pages)))
}

fn kernels_use_pageable_memory(rig: &Rig) -> Outcome {
    rig.need(Capabilities::PAGEABLE_ACCESS)?;
    let span = rig.pageable(&noise(0, LEN));
    Scale::new(rig).map(|scale| scale.in_place(span, span.address))
}

fn threads_share_a_kernel(rig: &Rig) -> Outcome {
    let shared = Scale::new(rig)?;
    let work = |thread: u32| {
        let scale = Scale { queue: rig.queue(), ..shared };
        let (out, input) = scale.buffers(thread.into());
        for factor in thread * 100..thread * 100 + 25 {
            scale.run(out.address, factor, input.address);
            scale.expect(out, thread.into(), factor);
        }
    };
    thread::scope(|scope| (0..4).for_each(|thread| drop(scope.spawn(move || work(thread)))));
    Ok(())
}

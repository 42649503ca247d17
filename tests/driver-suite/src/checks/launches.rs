//! Running kernels.

use outboard_core::driver::{Arguments, Kernel, Launch, MemoryKind, Queue};
#[cfg(feature = "std")]
use outboard_core::driver::{Command, Direction};

use crate::arena::round_up;
use crate::rig::{Rig, Span};
use crate::verdict::{Outcome, skip_unless};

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
    #[cfg(feature = "std")]
    threads_share_a_kernel,
    #[cfg(feature = "std")]
    parameters_have_their_places,
    #[cfg(feature = "std")]
    a_graph_runs_its_commands_in_order_at_each_launch,
    #[cfg(feature = "std")]
    destroyed_graphs_can_be_made_again,
);

/// More elements than the grid has threads, and no multiple of anything.
const COUNT: u64 = 10_007;

/// The bytes of an array, from the element at each index.
fn bytes_of(element: impl Fn(u32) -> u32) -> impl Fn(u64) -> u8 {
    move |offset| element((offset / 4) as u32).to_ne_bytes()[(offset % 4) as usize]
}

/// The bytes of these words, and then zeros.
pub(super) fn words(words: &[u32]) -> impl Fn(u64) -> u8 {
    bytes_of(|index| words.get(index as usize).copied().unwrap_or(0))
}

/// An array that differs for each seed.
fn input(seed: u32) -> impl Fn(u32) -> u32 + Copy {
    move |index| (index ^ seed << 20 | 1 << 31).wrapping_mul(0x9e37_79b9)
}

/// What `suite_scale` makes of an element.
fn scaled(element: u32, factor: u32, index: u32) -> u32 {
    element.wrapping_mul(factor).wrapping_add(index)
}

/// `suite_scale`, and a queue to run it on.
#[derive(Clone, Copy)]
struct Scale<'r, 'a> {
    rig: &'r Rig<'a>,
    kernel: Kernel,
    queue: Queue,
    /// The bytes of each array.
    len: u64,
}

impl<'r, 'a> Scale<'r, 'a> {
    fn new(rig: &'r Rig<'a>) -> Outcome<Self> {
        let kernel = rig.kernel(rig.load()?, c"suite_scale")?;
        Ok(Self { rig, kernel, queue: rig.queue()?, len: rig.size(4 * COUNT) })
    }

    fn array(self, seed: u32) -> Outcome<Span> {
        self.rig.upload(self.queue, self.len, &bytes_of(input(seed)))
    }

    fn launch(self, arguments: Arguments<'_>) -> Outcome {
        let info = self.rig.info();
        let grid = [info.max_grid[0].min(7), 1, 1];
        let block = [self.kernel.max_threads.min(info.max_block[0]).min(64), 1, 1];
        self.rig.launch(self.queue, &Launch::new(self.kernel, grid, block, arguments))
    }

    fn run(self, out: u64, factor: u32, input: u64) -> Outcome {
        self.launch(Arguments::Words(&[out, factor.into(), input, self.len / 4]))
    }

    #[track_caller]
    fn expect(self, out: Span, seed: u32, factor: u32) -> Outcome {
        let wanted = bytes_of(|index| scaled(input(seed)(index), factor, index));
        self.rig.expect(self.queue, out, &wanted, "a kernel's output is wrong")
    }

    /// Scales in place memory that the host can reach, and that kernels see at `seen_at`.
    fn in_place(self, span: Span, seen_at: u64) -> Outcome {
        span.write(self.rig.driver, &bytes_of(input(1)))?;
        self.run(seen_at, 3, seen_at)?;
        self.rig.wait(self.queue)?;
        let wanted = bytes_of(|index| scaled(input(1)(index), 3, index));
        span.holds(self.rig.driver, &wanted, "a kernel's output in host memory is wrong")
    }
}

fn words_reach_the_kernel(rig: &Rig) -> Outcome {
    let scale = Scale::new(rig)?;
    let (out, input) = (scale.array(99)?, scale.array(1)?.address);
    scale.run(out.address, 3, input)?;
    scale.expect(out, 1, 3)?;
    // The factor takes the low half of its word, and the last two words are spare.
    scale.launch(Arguments::Words(&[out.address, 0xDEAD_0000_0005, input, scale.len / 4, 1, 2]))?;
    scale.expect(out, 1, 5)
}

fn packed_arguments_reach_the_kernel(rig: &Rig) -> Outcome {
    skip_unless(rig.target.packed_arguments, "the driver takes no packed arguments")?;
    let scale = Scale::new(rig)?;
    let (out, input) = (scale.array(99)?, scale.array(1)?);
    let [a, b, c, d] = 7u32.to_ne_bytes();
    let factor_and_padding = u64::from_ne_bytes([a, b, c, d, 0xCC, 0xCC, 0xCC, 0xCC]);
    let packed = [out.address, factor_and_padding, input.address, scale.len / 4];
    scale.launch(Arguments::Packed(Arguments::Words(&packed).bytes()))?;
    scale.expect(out, 1, 7)
}

fn arguments_are_read_at_once(rig: &Rig) -> Outcome {
    let scale = Scale::new(rig)?;
    let (first, second, input) = (scale.array(99)?, scale.array(99)?, scale.array(1)?.address);
    // A first launch may have to load the kernel, and wait for the device to do so.
    scale.run(first.address, 1, input)?;
    let gate = super::queues::hold_if_possible(rig, scale.queue)?;
    let mut words = [0; 4];
    for (out, factor) in [(first, 3), (second, 5)] {
        words = [out.address, factor, input, scale.len / 4];
        scale.launch(Arguments::Words(&words))?;
    }
    core::hint::black_box(&mut words).fill(0);
    core::hint::black_box(&words);
    gate.map_or(Ok(()), |gate| gate.open())?;
    scale.expect(first, 1, 3)?;
    scale.expect(second, 1, 5)
}

fn the_shape_reaches_the_kernel(rig: &Rig) -> Outcome {
    let (kernel, info) = (rig.kernel(rig.load()?, c"suite_shape")?, rig.info());
    let queue = rig.queue()?;
    let out = rig.upload(queue, rig.size(24), &|_| 0)?;
    let cap =
        |[x, y, z]: [u32; 3], most: [u32; 3]| [x.min(most[0]), y.min(most[1]), z.min(most[2])];
    let small = if kernel.max_threads >= 24 { [4, 3, 2] } else { [1; 3] };
    for (grid, block) in
        [([1; 3], [1; 3]), ([5, 6, 7], small), ([3, 1, 1], [kernel.max_threads, 1, 1])]
    {
        let (grid, block) = (cap(grid, info.max_grid), cap(block, info.max_block));
        rig.launch(queue, &Launch::new(kernel, grid, block, Arguments::Words(&[out.address])))?;
        rig.expect(queue, out, &words([grid, block].as_flattened()), "a kernel saw another shape")?;
    }
    Ok(())
}

fn kernels_run_in_order(rig: &Rig) -> Outcome {
    let scale = Scale::new(rig)?;
    let (mut to, mut from) = (scale.array(99)?, scale.array(2)?);
    rig.copy(scale.queue, from, rig.pinned(scale.len, &bytes_of(input(1)))?)?;
    // Together the launches make `element * product + index * sum` of each element.
    let (mut product, mut sum) = (1u32, 0);
    for factor in (0..rig.rounds(49) as u32).map(|round| 2 * round + 3) {
        scale.run(to.address, factor, from.address)?;
        (product, sum, to, from) = (product.wrapping_mul(factor), scaled(sum, factor, 1), from, to);
    }
    let wanted = bytes_of(|index| scaled(input(1)(index), product, index.wrapping_mul(sum)));
    rig.expect(scale.queue, from, &wanted, "kernels ran out of order")
}

fn kernels_use_host_memory(rig: &Rig) -> Outcome {
    need!(rig, HOST_MEMORY);
    let scale = Scale::new(rig)?;
    let span = rig.pinned(scale.len + 8, &|_| 0)?.part(8, scale.len);
    scale.in_place(span, span.address)
}

fn kernels_use_shared_memory(rig: &Rig) -> Outcome {
    need!(rig, SHARED_MEMORY);
    let scale = Scale::new(rig)?;
    let span = rig.allocate(MemoryKind::Shared, scale.len + 8)?.part(8, scale.len);
    scale.in_place(span, span.address)
}

fn kernels_use_locked_memory(rig: &Rig) -> Outcome {
    need!(rig, PINNING);
    let scale = Scale::new(rig)?;
    let pages = rig.pages(round_up(scale.len, rig.info().lock_size), &|_| 0)?;
    scale.in_place(pages.part(0, scale.len), rig.lock(pages)?)
}

fn kernels_use_pageable_memory(rig: &Rig) -> Outcome {
    need!(rig, PAGEABLE_ACCESS);
    let scale = Scale::new(rig)?;
    let span = rig.pageable(scale.len, &|_| 0)?;
    scale.in_place(span, span.address)
}

#[cfg(feature = "std")]
fn threads_share_a_kernel(rig: &Rig) -> Outcome {
    let Scale { kernel, len, .. } = Scale::new(rig)?;
    super::threads::on_threads(rig, if rig.is_large() { 4 } else { 2 }, &|rig, thread| {
        let (scale, thread) = (Scale { rig, kernel, queue: rig.queue()?, len }, thread as u32);
        let (out, input) = (scale.array(99)?, scale.array(thread)?);
        for factor in thread * 100..thread * 100 + 25 {
            scale.run(out.address, factor, input.address)?;
            scale.expect(out, thread, factor)?;
        }
        Ok(())
    })
}

#[cfg(feature = "std")]
fn parameters_have_their_places(rig: &Rig) -> Outcome {
    let kernel = rig.kernel(rig.load()?, c"suite_scale")?;
    skip_unless(kernel.parameters == Some(4), "the driver does not count parameters")?;
    // SAFETY: the rig keeps the module loaded.
    let places = [0, 1, 2, 3].map(|index| unsafe { rig.driver.parameter(&kernel, index) });
    skip_unless(
        places.iter().any(Option::is_some),
        "the driver does not tell where parameters are",
    )?;
    let are_right = places == [0..8, 8..12, 16..24, 24..32].map(Some);
    crate::verdict::ensure(are_right, "a parameter has the wrong offset or size")
}

#[cfg(feature = "std")]
fn a_graph_runs_its_commands_in_order_at_each_launch(rig: &Rig) -> Outcome {
    need!(rig, HOST_MEMORY | FILL);
    let scale = Scale::new(rig)?;
    let (len, host) = (scale.len, rig.pinned(scale.len, &|_| 0)?);
    let (first, second, third) = (scale.array(99)?, scale.array(98)?, scale.array(97)?);
    let copy = |direction, to: Span, from: Span| Command::Copy {
        direction,
        to: to.address,
        from: from.address,
        len,
    };
    let (mut words, mut pattern) = ([second.address, 3, first.address, len / 4], [1, 2, 3, 4]);
    let graph = rig.graph(&[
        copy(Direction::ToDevice, first, host),
        Command::Launch(Launch::single(scale.kernel, Arguments::Words(&words))),
        copy(Direction::OnDevice, third, second),
        Command::Fill { address: second.address, pattern: &pattern, len },
        copy(Direction::ToHost, host, third),
    ])?;
    core::hint::black_box(&mut words).fill(0);
    core::hint::black_box(&mut pattern).fill(0);
    rig.expect(scale.queue, first, &bytes_of(input(99)), "a graph ran as it was made")?;
    for seed in 1..4 {
        host.write(rig.driver, &bytes_of(input(seed)))?;
        rig.launch_graph(scale.queue, graph)?;
        rig.wait(scale.queue)?;
        let wanted = bytes_of(|index| scaled(input(seed)(index), 3, index));
        host.holds(rig.driver, &wanted, "a graph's output is wrong")?;
        rig.expect(scale.queue, second, &|offset| offset as u8 % 4 + 1, "a graph's fill is wrong")?;
    }
    Ok(())
}

#[cfg(feature = "std")]
fn destroyed_graphs_can_be_made_again(rig: &Rig) -> Outcome {
    let bump = Launch::single(rig.kernel(rig.load()?, c"suite_bump")?, Arguments::Words(&[]));
    (0..10).try_for_each(|_| {
        rig.release(crate::rig::Owned::Graph(rig.graph(&[Command::Launch(bump)])?))
    })
}

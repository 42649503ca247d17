//! Prints what one allocator costs on a Cortex-M4. `./run` builds it once for each, so that the size
//! of the program shows the size of the allocator.
#![no_std]
#![no_main]

mod meter;
mod ours;
mod peers;

use core::hint::black_box;
use meter::{instructions, stack_depth};
use outboard_core::storage::{Compact, Fixed};

const fn setting(text: Option<&str>) -> usize {
    let Some(text) = text else { return 0 };
    let Ok(value) = usize::from_str_radix(text, 10) else { panic!("a setting is not a number") };
    value
}

/// Which allocator to measure; see `start`.
const CONTENDER: usize = setting(option_env!("CONTENDER"));
/// The most allocations that are live at once.
const LIVE: usize = if setting(option_env!("LARGE")) == 0 { 15 } else { 127 };
/// Enough records for a gap beside each of them.
const MANY: usize = 2 * LIVE + 2;
const FEW: usize = MANY / 8;
const LARGEST: u32 = 2048;
const ALIGN: usize = 16;
const STEPS: u32 = 5000;
/// The bytes that each allocator manages.
const ARENA: usize = 2 * (LIVE + 1) * LARGEST as usize;

/// An allocator that starts as a constant, as a `static` of firmware does.
trait Contender {
    /// What it needs to free an allocation.
    type Handle;
    const NEW: Self;

    /// Gives it the arena.
    fn start(&mut self, arena: usize);
    fn allocate(&mut self, size: usize, align: usize) -> Option<Self::Handle>;
    fn free(&mut self, handle: Self::Handle);
}

/// The rest of the program, whose size `./run` subtracts.
impl Contender for () {
    type Handle = usize;
    const NEW: Self = ();

    fn start(&mut self, _: usize) {}

    fn allocate(&mut self, size: usize, _: usize) -> Option<usize> {
        black_box(Some(size))
    }

    fn free(&mut self, handle: usize) {
        black_box(handle);
    }
}

/// The most instructions that any call has taken, and the sum over the allocations.
#[derive(Default)]
struct Costs {
    allocate: u32,
    free: u32,
    sum: u32,
    allocations: u32,
    stack: usize,
}

struct Run<'a, C: Contender> {
    contender: &'a mut C,
    live: [Option<C::Handle>; LIVE],
    costs: Costs,
}

impl<C: Contender> Run<'_, C> {
    /// Returns the instructions that `call` takes, and notes its stack.
    fn measure(&mut self, call: &mut dyn FnMut(&mut C)) -> u32 {
        let mut count = 0;
        let stack = stack_depth(&mut || count = instructions(&mut || call(self.contender)));
        self.costs.stack = self.costs.stack.max(stack);
        count
    }

    /// Frees what is in a place, and allocates `size` bytes there unless that is 0.
    fn replace(&mut self, place: usize, size: u32) {
        if let mut old @ Some(_) = self.live[place].take() {
            let count = self.measure(&mut |it| old.take().into_iter().for_each(|old| it.free(old)));
            self.costs.free = self.costs.free.max(count);
        }
        if size != 0 {
            let mut new = None;
            let count = self.measure(&mut |it| new = it.allocate(size as usize, black_box(ALIGN)));
            assert!(new.is_some());
            self.live[place] = new;
            self.costs.allocate = self.costs.allocate.max(count);
            self.costs.sum += count;
            self.costs.allocations += 1;
        }
    }

    /// The worst for a search: as many gaps as there can be, and none that fits.
    fn fragment(&mut self, size: u32) {
        (0..LIVE).for_each(|place| self.replace(place, 0));
        (0..LIVE).for_each(|place| self.replace(place, size));
        (0..LIVE).step_by(2).for_each(|place| self.replace(place, 0));
        (0..LIVE).step_by(2).for_each(|place| self.replace(place, 2 * size));
    }
}

fn run<C: Contender>() -> (usize, Costs) {
    #[repr(align(4096))]
    struct Arena(core::mem::MaybeUninit<[u8; ARENA]>);
    let mut arena = Arena(core::mem::MaybeUninit::uninit());
    let arena = black_box(arena.0.as_mut_ptr().expose_provenance());
    let mut contender = C::NEW;
    let contender = black_box(&mut contender);
    let mut run = Run { contender, live: [const { None }; LIVE], costs: Costs::default() };
    run.measure(&mut |it| it.start(arena));
    (4..LARGEST.ilog2()).for_each(|bits| run.fragment(1 << bits));
    let mut random = fastrand::Rng::with_seed(1);
    for _ in 0..STEPS {
        let most = 1 << random.u32(5..=LARGEST.ilog2());
        run.replace(random.usize(..LIVE), random.u32(most / 2..most).next_multiple_of(16));
    }
    (size_of::<C>(), run.costs)
}

#[cortex_m_rt::entry]
fn start() -> ! {
    meter::start();
    let (ram, costs) = match CONTENDER {
        0 => run::<()>(),
        1 => run::<ours::Bare<Compact<MANY, FEW>>>(),
        2 => run::<ours::Bare<Fixed<MANY, FEW, 1>>>(),
        3 => run::<ours::Board<Compact<MANY, FEW>>>(),
        4 => run::<peers::Rlsf>(),
        5 => run::<embedded_alloc::TlsfHeap>(),
        _ => run::<embedded_alloc::LlffHeap>(),
    };
    let Costs { allocate, free, sum, allocations, stack } = costs;
    semihosting::println!("{ram} {stack} {} {allocate} {free}", sum / allocations);
    semihosting::process::exit(0)
}

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    semihosting::process::exit(1)
}

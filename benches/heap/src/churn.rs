//! The one loop that every contender runs: free a random live block, and allocate another.

/// An allocator. Sizes are multiples of 16, and so are the addresses that it gives.
pub trait Contender: Sized {
    /// What it needs to free a block.
    type Handle;

    /// `None` if it cannot run this workload here.
    fn new(workload: &Workload) -> Option<Self>;
    fn allocate(&mut self, size: u32) -> Self::Handle;
    fn free(&mut self, handle: Self::Handle);
}

/// So many live blocks, with sizes spread evenly over the doublings from `least` to `most`.
#[derive(Clone, Copy)]
pub struct Workload {
    pub name: &'static str,
    pub live: usize,
    pub least: u32,
    pub most: u32,
}

impl Workload {
    fn size(&self, random: &mut fastrand::Rng) -> u32 {
        let ratio = f64::from(self.most) / f64::from(self.least);
        ((f64::from(self.least) * ratio.powf(random.f64())) as u32).next_multiple_of(16)
    }

    /// Ample room for an allocator that cannot grow.
    pub fn arena_bytes(&self) -> u64 {
        let mut random = fastrand::Rng::with_seed(0);
        let mean = (0..4096).map(|_| u64::from(self.size(&mut random))).sum::<u64>() / 4096;
        2 * (mean + 32) * self.live as u64 + 8 * u64::from(self.most)
    }

    /// For each step, the block to replace and its new size.
    pub fn steps(&self, seed: u64, count: usize) -> Vec<(u32, u32)> {
        let mut random = fastrand::Rng::with_seed(seed);
        (0..count).map(|_| (random.u32(..self.live as u32), self.size(&mut random))).collect()
    }
}

/// A contender with its live blocks, ready to take steps.
pub type Loop = Box<dyn FnMut(&[(u32, u32)])>;

pub fn prepare<C: Contender + 'static>(workload: &Workload) -> Option<Loop> {
    let mut contender = Box::new(C::new(workload)?);
    let sizes = workload.steps(u64::MAX, workload.live).into_iter();
    let mut live: Vec<_> = sizes.map(|(_, size)| Some(contender.allocate(size))).collect();
    Some(Box::new(move |steps| replace(&mut *contender, &mut live, steps)))
}

#[inline(never)]
fn replace<C: Contender>(contender: &mut C, live: &mut [Option<C::Handle>], steps: &[(u32, u32)]) {
    for &(index, size) in steps {
        let place = &mut live[index as usize];
        contender.free(place.take().unwrap());
        *place = Some(contender.allocate(size));
    }
}

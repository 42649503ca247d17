//! Programs that try to make an allocator hold much more than is live. `benches/heap` uses them too.

use crate::card::{GIB, KIB, MIB, Memory};
use fastrand::Rng;

/// Makes its calls, and returns the bytes that it leaves live.
pub type Adversary = fn(&mut dyn Memory) -> u64;

pub const ADVERSARIES: [(&str, Adversary); 12] = [
    ("2 MiB kept after each free of 3 GiB", |it| after_each_free(it, 20, 3 * GIB, 2 * MIB)),
    ("1 MiB + 4 KiB kept after each free of 76 MiB", |it| {
        after_each_free(it, 200, 76 * MIB, MIB + 4 * KIB)
    }),
    ("80 MiB kept after each free of 100 MiB", |it| after_each_free(it, 200, 100 * MIB, 80 * MIB)),
    ("A few MiB kept among temporaries of up to 2 GiB", among_large_temporaries),
    ("4 KiB kept beside each 1 MiB, freed at the end", |it| beside(it, 4000, MIB, 4 * KIB)),
    ("16 KiB kept beside each 512 KiB, likewise", |it| beside(it, 8000, 512 * KIB, 16 * KIB)),
    ("One in 32 of 64 KiB kept", |it| thinned(it, 40_000, 32, [64 * KIB; 2])),
    ("One in 50 of 256 B to 1 MiB kept", |it| thinned(it, 40_000, 50, [256, MIB])),
    ("One in 10 of 1 to 64 MiB kept", |it| thinned(it, 2000, 10, [MIB, 64 * MIB])),
    ("256 B to 1 MiB, replaced while they dwindle", |it| dwindling(it, 40_000, [256, MIB])),
    ("4 KiB, all freed in random order", |it| shuffled(it, 200_000, 4 * KIB)),
    ("64 KiB, likewise", |it| shuffled(it, 40_190, 64 * KIB)),
];

/// A size from `least` to `most`, with each doubling as likely as any other.
fn spread(random: &mut Rng, [least, most]: [u64; 2]) -> u64 {
    (least as f64 * (most as f64 / least as f64).powf(random.f64())) as u64
}

fn after_each_free(memory: &mut dyn Memory, rounds: u64, temporary: u64, kept: u64) -> u64 {
    for _ in 0..rounds {
        let address = memory.allocate(temporary);
        memory.free(address);
        memory.allocate(kept);
    }
    rounds * kept
}

fn among_large_temporaries(memory: &mut dyn Memory) -> u64 {
    let (mut random, mut temporaries, mut live) = (Rng::with_seed(1), [None; 6], 0);
    for _ in 0..64 {
        let (slot, kept) = (&mut temporaries[random.usize(..6)], random.u64(2..9) * MIB);
        slot.take().inspect(|&address| memory.free(address));
        memory.allocate(kept);
        live += kept;
        *slot = Some(memory.allocate(random.u64(256..2048) * MIB));
    }
    temporaries.into_iter().flatten().for_each(|address| memory.free(address));
    live
}

fn beside(memory: &mut dyn Memory, pairs: u64, temporary: u64, kept: u64) -> u64 {
    let made: Vec<_> =
        (0..pairs).map(|_| [kept, temporary].map(|it| memory.allocate(it))).collect();
    made.into_iter().for_each(|[_, temporary]| memory.free(temporary));
    pairs * kept
}

/// Returns the address and size of each.
fn fill(memory: &mut dyn Memory, count: usize, sizes: [u64; 2]) -> Vec<(u64, u64)> {
    let mut random = Rng::with_seed(2);
    let sizes = (0..count).map(|_| spread(&mut random, sizes));
    sizes.map(|size| (memory.allocate(size), size)).collect()
}

fn thinned(memory: &mut dyn Memory, count: usize, one_in: usize, sizes: [u64; 2]) -> u64 {
    let made = fill(memory, count, sizes);
    let groups = made.chunks(one_in);
    groups.clone().flat_map(|group| &group[1..]).for_each(|&(address, _)| memory.free(address));
    groups.map(|group| group[0].1).sum()
}

/// The last frees are spread over many blocks, and may still be waiting for a fence at the end.
fn shuffled(memory: &mut dyn Memory, count: usize, size: u64) -> u64 {
    let mut made = fill(memory, count, [size; 2]);
    Rng::with_seed(4).shuffle(&mut made);
    made.into_iter().for_each(|(address, _)| memory.free(address));
    0
}

/// Frees five for every four that it allocates, until a twentieth are left.
fn dwindling(memory: &mut dyn Memory, count: usize, sizes: [u64; 2]) -> u64 {
    let (mut random, mut live) = (Rng::with_seed(3), fill(memory, count, sizes));
    while live.len() > count / 20 {
        memory.free(live.swap_remove(random.usize(..live.len())).0);
        if random.u8(..5) != 0 {
            let size = spread(&mut random, sizes);
            live.push((memory.allocate(size), size));
        }
    }
    live.iter().map(|&(_, size)| size).sum()
}

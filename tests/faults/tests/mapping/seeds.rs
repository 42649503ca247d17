//! Runs a model test once for each of many seeds.
//!
//! `OUTBOARD_TEST_SCALE=N` runs N times as many seeds, and `OUTBOARD_TEST_SEED=N` starts at that one.

use fastrand::Rng;

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|text| text.parse().expect("a whole number"))
}

/// The seed to start at.
pub fn first() -> u64 {
    setting("OUTBOARD_TEST_SEED").unwrap_or(0)
}

/// How many times as many cases as usual to run.
pub fn scale() -> u64 {
    setting("OUTBOARD_TEST_SCALE").unwrap_or(1)
}

struct Running(u64);

impl Drop for Running {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("repeat with OUTBOARD_TEST_SEED={}", self.0);
        }
    }
}

/// Calls `run` for each seed. It is to take `steps` steps, whose total is printed.
pub fn for_seeds(seeds: u64, steps: u64, mut run: impl FnMut(Rng, u64)) {
    let first = first();
    let seeds = seeds * scale();
    for seed in first..first + seeds {
        let _running = Running(seed);
        run(Rng::with_seed(seed), steps);
    }
    println!("{} operations", seeds * steps);
}

/// One of `choices`.
pub fn pick<T: Copy>(random: &mut Rng, choices: &[T]) -> T {
    choices[random.usize(..choices.len())]
}

//! Times and instruction counts for one free and one allocation.

use crate::churn::{Loop, Workload, prepare};
use crate::{device, ours, peers, umf};
use std::process::Command;
use std::time::Instant;

type Prepare = fn(&Workload) -> Option<Loop>;

const CONTENDERS: [(&str, Prepare); 6] = [
    ("Heap", prepare::<ours::Bare>),
    ("offset-allocator", prepare::<peers::Offsets>),
    ("rlsf", prepare::<peers::Rlsf>),
    ("xalloc", prepare::<peers::Xalloc>),
    ("Executor", prepare::<device::Device>),
    ("UMF", prepare::<umf::Umf>),
];

const fn workload(name: &'static str, live: usize, least: u32, most: u32) -> Workload {
    Workload { name, live, least, most }
}

const SPEED: [Workload; 7] = [
    workload("small: 16 B to 4 KiB, 4096 live", 4096, 16, 4 << 10),
    workload("mixed: 16 B to 4 MiB, 4096 live", 4096, 16, 4 << 20),
    workload("large: 8 KiB to 16 MiB, 256 live", 256, 8 << 10, 16 << 20),
    workload("one block of 256 B", 1, 256, 256),
    workload("one block of 64 KiB", 1, 64 << 10, 64 << 10),
    workload("one block of 4 MiB", 1, 4 << 20, 4 << 20),
    workload("one block of 256 MiB", 1, 256 << 20, 256 << 20),
];

const SCALE: [Workload; 5] = [
    workload("16 to 256 B, 1 thousand live", 1_000, 16, 256),
    workload("16 to 256 B, 10 thousand live", 10_000, 16, 256),
    workload("16 to 256 B, 100 thousand live", 100_000, 16, 256),
    workload("16 to 256 B, 1 million live", 1_000_000, 16, 256),
    workload("16 to 256 B, 10 million live", 10_000_000, 16, 256),
];

/// Short enough that most rounds are not interrupted on a busy machine.
const STEPS: usize = 20_000;
const ROUNDS: u64 = 301;

fn table<'w>(
    title: &str,
    workloads: impl IntoIterator<Item = &'w Workload>,
    row: fn(&Workload) -> [Option<String>; 6],
) {
    println!("\n| {title} | {} |", CONTENDERS.map(|contender| contender.0).join(" | "));
    println!("|---{}|", "|---:".repeat(CONTENDERS.len()));
    for workload in workloads {
        let cells = row(workload).map(|cell| cell.unwrap_or_else(|| "skipped".to_owned()));
        println!("| {} | {} |", workload.name, cells.join(" | "));
    }
}

fn warmed(prepare: Prepare, workload: &Workload) -> Option<Loop> {
    let mut run = prepare(workload)?;
    run(&workload.steps(0, (4 * workload.live).clamp(STEPS, 1_000_000)));
    Some(run)
}

/// In each round every contender takes the same new steps, and a different one goes first. Other
/// work on the machine only ever adds time, so the round at the tenth percentile is reported.
fn quiet_times(workload: &Workload) -> [Option<String>; 6] {
    let mut runs = CONTENDERS.map(|(_, prepare)| Some((warmed(prepare, workload)?, Vec::new())));
    for round in 1..=ROUNDS {
        let steps = workload.steps(round, 2 * STEPS);
        for turn in 0..runs.len() {
            let Some((run, times)) = &mut runs[(turn + round as usize) % CONTENDERS.len()] else {
                continue;
            };
            // The others have just had the caches.
            run(&steps[..STEPS]);
            let start = Instant::now();
            run(&steps[STEPS..]);
            times.push(start.elapsed());
        }
    }
    runs.map(|run| {
        let (_, mut times) = run?;
        times.sort_unstable();
        Some(format!("{:.1}", times[times.len() / 10].as_secs_f64() * 1e9 / STEPS as f64))
    })
}

pub fn speed() {
    table("ns for a free and an allocation", &SPEED, quiet_times);
}

pub fn scale() {
    table("ns for a free and an allocation", &SCALE, quiet_times);
}

pub fn instructions() {
    table("Instructions for a free and an allocation", SPEED.iter().chain(&SCALE), |workload| {
        CONTENDERS.map(|(name, _)| count(name, workload))
    });
}

fn count(contender: &str, workload: &Workload) -> Option<String> {
    let output = Command::new("valgrind")
        .args([
            "--tool=callgrind",
            "--toggle-collect=*counted_steps*",
            "--callgrind-out-file=/dev/null",
        ])
        .arg(std::env::current_exe().ok()?)
        .args(["--counted", contender, workload.name])
        .output()
        .ok()?;
    let report = String::from_utf8(output.stderr).ok()?;
    let total =
        report.split_once("Collected :")?.1.split_whitespace().next()?.parse::<usize>().ok()?;
    (output.status.success() && total != 0).then(|| (total / STEPS).to_string())
}

/// What callgrind runs.
pub fn counted(contender: &str, workload: &str) {
    #[inline(never)]
    fn counted_steps(run: &mut Loop, steps: &[(u32, u32)]) {
        run(steps);
        std::hint::black_box(run);
    }
    let (_, prepare) = CONTENDERS.iter().find(|known| known.0 == contender).unwrap();
    let workload = SPEED.iter().chain(&SCALE).find(|known| known.name == workload).unwrap();
    if let Some(mut run) = warmed(*prepare, workload) {
        counted_steps(&mut run, &workload.steps(1, STEPS));
        // Taking ten million blocks apart would take longer than the rest.
        std::mem::forget(run);
    }
}

//! Adds up the profiles of a job's processes, which may have run on different machines.

use super::advice;
use super::schema::{Kernel, Line, Merged, Report, Waste};
use core::cmp::Reverse;
use std::collections::BTreeMap;

/// Joins the items that have the same key, and puts the costliest first.
fn joined<'a, T: Clone + 'a, K: Ord>(
    items: impl Iterator<Item = &'a T>,
    key: impl Fn(&'a T) -> K,
    add: fn(&mut T, &T),
    cost: fn(&T) -> u64,
) -> Vec<T> {
    let mut sums = BTreeMap::new();
    for item in items {
        sums.entry(key(item)).and_modify(|sum| add(sum, item)).or_insert_with(|| item.clone());
    }
    let mut sums = Vec::from_iter(sums.into_values());
    sums.sort_by_key(|sum| Reverse(cost(sum)));
    sums
}

fn add_kernel(sum: &mut Kernel, kernel: &Kernel) {
    sum.launches += kernel.launches;
    sum.timed_launches += kernel.timed_launches;
    sum.kernel_ns += kernel.kernel_ns;
}

fn add_line(sum: &mut Line, line: &Line) {
    for (name, calls) in &line.constructs {
        *sum.constructs.entry(name.clone()).or_default() += calls;
    }
    let kernels = sum.kernels.iter().chain(&line.kernels);
    sum.kernels = joined(kernels, |it| &it.name, add_kernel, |it| it.kernel_ns);
    sum.calls += line.calls;
    sum.deferrable_calls += line.deferrable_calls;
    sum.kernel_ns += line.kernel_ns;
    sum.transfer_ns += line.transfer_ns;
    sum.to_host_ns += line.to_host_ns;
    sum.overhead_ns += line.overhead_ns;
    sum.to_device_bytes += line.to_device_bytes;
    sum.to_host_bytes += line.to_host_bytes;
    sum.on_device_bytes += line.on_device_bytes;
}

fn add_waste(sum: &mut Waste, waste: &Waste) {
    sum.count += waste.count;
    sum.bytes += waste.bytes;
    sum.lost_ns += waste.lost_ns;
}

fn merge_program(program: &str, processes: &[&Report]) -> Merged {
    let sum = |of: fn(&Report) -> u64| processes.iter().map(|process| of(process)).sum();
    let lines = || processes.iter().flat_map(|process| &process.lines);
    let findings = processes.iter().flat_map(|process| process.waste.iter().flatten());
    let waste = processes.iter().any(|process| process.waste.is_some()).then(|| {
        joined(findings, |it| (&it.place, &it.variable, &it.problem), add_waste, |it| it.lost_ns)
    });
    let mut sum = Report {
        program: program.to_owned(),
        exited: processes.iter().all(|process| process.exited),
        wall_ns: sum(|process| process.wall_ns),
        search_ns: sum(|process| process.search_ns),
        early_start_ns: sum(|process| process.early_start_ns),
        starts_early: processes.iter().all(|process| process.starts_early),
        lines: joined(lines(), |line| &line.place, add_line, Line::total_ns),
        waste,
        ..Report::default()
    };
    sum.advice = advice::ranked(&sum);
    let mut slowest_ns = BTreeMap::new();
    for line in lines() {
        let slowest: &mut u64 = slowest_ns.entry(line.place.clone()).or_default();
        *slowest = line.total_ns().max(*slowest);
    }
    Merged { processes: processes.len() as u64, slowest_ns, sum }
}

/// One merged profile for each program among the processes.
pub fn merge(processes: &[Report]) -> Vec<Merged> {
    let mut programs = BTreeMap::<_, Vec<_>>::new();
    processes.iter().for_each(|it| programs.entry(&it.program).or_default().push(it));
    programs.into_iter().map(|(program, processes)| merge_program(program, &processes)).collect()
}

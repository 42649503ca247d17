//! Finds the ways to save time that a finished profile shows, and ranks them with its waste.
//!
//! Each saving is the most that the change could gain by itself. Two pieces of advice may be about the
//! same time, so savings cannot be added.

use super::START_UP;
use super::overlap::scaled;
use super::schema::{Advice, Line, Report, Waste};
use crate::terminal::{duration, grouped, size};
use core::cmp::Reverse;
use std::collections::BTreeMap;

/// A line's calls are a pattern from this many on. With fewer, the slow first call sets their mean.
const REPEATED: u64 = 10;
/// Advice about launches or read-backs needs this many on all its lines together.
const MANY: u64 = 100;
/// A copy of up to this many bytes takes as long as one of a single byte.
const SMALL_COPY: u64 = 4 << 10;
/// The most that a kernel which does nothing is taken to read, in nanoseconds.
const LONGEST_LATENCY: u64 = 10_000;

/// One line's part in a piece of advice.
struct Part<'a> {
    line: &'a Line,
    count: u64,
    saves: u64,
}

/// One piece of advice for all the lines with the same pattern, since each alone may save little.
/// `problem` is given their count.
fn pattern<'a>(
    kind: &str,
    parts: impl Iterator<Item = Part<'a>>,
    problem: impl FnOnce(u64, u64) -> String,
    fix: &str,
) -> Option<Advice> {
    let mut parts = Vec::from_iter(parts.filter(|part| part.count >= REPEATED));
    parts.sort_by_key(|part| Reverse(part.saves));
    let count = parts.iter().map(|part| part.count).sum();
    let saves_ns = parts.iter().map(|part| part.saves).sum();
    (count >= MANY).then(|| Advice {
        kind: kind.to_owned(),
        saves_ns,
        places: parts.iter().map(|part| part.line.place.clone()).collect(),
        variable: None,
        count,
        problem: problem(count, saves_ns / count),
        fix: fix.to_owned(),
    })
}

fn launches(line: &Line) -> u64 {
    line.kernels.iter().map(|kernel| kernel.launches).sum()
}

/// How much of a kernel's time is the latency of its launch. No kernel can take less than that.
fn latency(lines: &[Line]) -> u64 {
    let repeated = lines.iter().filter(|line| launches(line) >= REPEATED);
    repeated.map(|line| line.kernel_ns / launches(line)).fold(LONGEST_LATENCY, u64::min)
}

/// Splits a line's time into the cost of launching and the work of its kernels.
fn launching_and_work(line: &Line, latency: u64) -> (u64, u64) {
    let work = line.kernel_ns.saturating_sub(latency.saturating_mul(launches(line)));
    (line.overhead_ns + line.kernel_ns - work, work)
}

fn uploads_little(line: &Line) -> bool {
    line.to_device_bytes / line.calls.max(1) <= SMALL_COPY && line.on_device_bytes == 0
}

fn tiny_launches(lines: &[Line], latency: u64) -> Option<Advice> {
    let parts = lines.iter().filter_map(|line| {
        let (launching, work) = launching_and_work(line, latency);
        // Scalars that go with each launch are a part of its cost.
        let has_only_scalars = uploads_little(line) && line.to_host_bytes == 0;
        let saves = launching + if has_only_scalars { line.transfer_ns } else { 0 };
        (saves / 2 >= work).then(|| Part { line, count: launches(line), saves })
    });
    let problem = |count, each| {
        let (count, each) = (grouped(count), duration(each));
        format!("{count} tiny kernels take longer to launch than to run ({each} for each launch)")
    };
    let fix = "fuse neighbouring kernels into one, or move the loop around them into the kernel";
    pattern("tiny_launches", parts, problem, fix)
}

fn small_read_backs(lines: &[Line]) -> Option<Advice> {
    let reads_little = |line: &&Line| {
        line.to_host_bytes != 0 && line.to_host_bytes / line.calls.max(1) <= SMALL_COPY
    };
    let parts = lines.iter().filter(reads_little).map(|line| {
        // A reduction's variable is uploaded too, and a call that only copies would go altogether.
        let saves = match (uploads_little(line), line.kernels.is_empty()) {
            (false, _) => line.to_host_ns,
            (true, false) => line.transfer_ns,
            (true, true) => line.transfer_ns + line.overhead_ns,
        };
        Part { line, count: line.calls, saves }
    });
    let problem = |count, each| {
        format!("{} calls each read back a few bytes ({} each)", grouped(count), duration(each))
    };
    let fix = "keep such values on the device for the next kernel, and read them back together or only every few steps";
    pattern("small_read_backs", parts, problem, fix)
}

fn deferred_waits(lines: &[Line], latency: u64) -> Option<Advice> {
    let parts = lines.iter().filter(|line| !line.kernels.is_empty()).map(|line| {
        // Queueing a region costs about half as much as launching it and waiting for it, as the
        // benchmark `deferred_chain_per_region` shows. The previous kernel's work hides that half too.
        let (launching, work) = launching_and_work(line, latency);
        let saves = launching - (launching / 2).saturating_sub(work);
        let count = line.deferrable_calls.min(line.calls);
        Part { line, count, saves: scaled(saves, count, line.calls) }
    });
    let problem = |count, _| {
        format!("{} regions wait for kernels that return nothing to the host", grouped(count))
    };
    let fix = "set OUTBOARD_DEFER_WAITS=on; the program's own timers then see only how long a region takes to queue";
    pattern("deferred_waits", parts, problem, fix)
}

fn device_start(report: &Report) -> impl Iterator<Item = Advice> {
    let start_up = report.lines.iter().filter(|line| line.construct == START_UP);
    let whole: u64 = start_up.map(|line| line.overhead_ns).sum();
    let hidden = report.early_start_ns.min(whole);
    let advice = |kind: &str, saves_ns, problem, fix: &str| Advice {
        kind: kind.to_owned(),
        saves_ns,
        places: Vec::new(),
        variable: None,
        count: 1,
        problem,
        fix: fix.to_owned(),
    };
    let early = (!report.starts_early).then(|| {
        advice(
            "early_start",
            hidden,
            "the device starts at its first use, and could start during the host's set-up".into(),
            "set OUTBOARD_EARLY_START=on, unless the program forks children that use the GPU, chooses its GPU by setting a variable, or makes its own CUDA context",
        )
    });
    let mut problem = format!("starting devices and loading images takes {}", duration(whole));
    if report.starts_early && hidden != 0 {
        problem += &format!(", of which the early start hides {} in a plain run", duration(hidden));
    }
    let fix = match report.starts_early {
        true => {
            "do more of the host's set-up before the first construct, or run several inputs in one process"
        }
        false => "run several inputs in one process, which starts only once",
    };
    early.into_iter().chain([advice("device_start", whole - hidden, problem, fix)])
}

/// A finding of the search for waste, as advice.
pub(super) fn of_waste(waste: &Waste) -> Advice {
    let (variable, bytes) = (waste.variable.as_deref().unwrap_or("data"), size(waste.bytes));
    let times = if waste.count == 1 {
        "once".to_owned()
    } else {
        format!("{} times", grouped(waste.count))
    };
    Advice {
        kind: waste.kind.clone(),
        saves_ns: waste.lost_ns,
        places: vec![waste.place.clone()],
        variable: waste.variable.clone(),
        count: waste.count,
        problem: format!("{variable} {} ({times}, {bytes})", waste.problem),
        fix: waste.fix.clone(),
    }
}

/// One piece of advice for each kind among findings that are each too small to be advice. They are
/// given the costliest first.
fn pooled<'a>(findings: impl Iterator<Item = &'a Waste>) -> impl Iterator<Item = Advice> {
    let mut kinds = BTreeMap::<_, Vec<_>>::new();
    findings.for_each(|waste| kinds.entry(&waste.kind).or_default().push(waste));
    kinds.into_values().map(|findings| {
        let (first, mut places) = (of_waste(findings[0]), Vec::new());
        for waste in &findings {
            if !places.contains(&waste.place) {
                places.push(waste.place.clone());
            }
        }
        Advice {
            saves_ns: findings.iter().map(|waste| waste.lost_ns).sum(),
            places,
            count: findings.iter().map(|waste| waste.count).sum(),
            problem: format!("{}, and {} more like it", first.problem, findings.len() - 1),
            ..first
        }
    })
}

/// Whether a saving is at least 1% of the run.
pub(super) fn is_worthwhile(report: &Report, saves: u64) -> bool {
    saves != 0 && saves >= report.own_ns().div_ceil(100)
}

/// What would save at least 1% of the run, the most first.
pub(super) fn ranked(report: &Report) -> Vec<Advice> {
    let (lines, latency) = (&report.lines, latency(&report.lines));
    let findings = report.waste.iter().flatten();
    let (large, small): (Vec<_>, Vec<_>) =
        findings.partition(|waste| is_worthwhile(report, waste.lost_ns));
    let mut advice = Vec::from_iter(large.into_iter().map(of_waste));
    advice.extend(pooled(small.into_iter()));
    advice.extend(tiny_launches(lines, latency));
    advice.extend(small_read_backs(lines));
    advice.extend(deferred_waits(lines, latency));
    advice.extend(device_start(report));
    advice.retain(|advice| is_worthwhile(report, advice.saves_ns));
    advice.sort_by_key(|advice| Reverse(advice.saves_ns));
    advice
}

#[cfg(test)]
mod tests {
    use super::super::schema::Kernel;
    use super::*;

    /// A region that runs 1,000 times. Its times are the microseconds of each run.
    fn region(place: &str, kernel: u64, transfer: u64, overhead: u64) -> Line {
        let (kernel_ns, name) = (kernel * 1_000_000, place.to_owned());
        Line {
            place: place.to_owned(),
            calls: 1000,
            kernels: vec![Kernel { name, launches: 1000, timed_launches: 8, kernel_ns }],
            kernel_ns,
            transfer_ns: transfer * 1_000_000,
            overhead_ns: overhead * 1_000_000,
            ..Line::default()
        }
    }

    fn savings(report: &Report) -> Vec<String> {
        let brief = |it: Advice| format!("{} {} {:?}", it.kind, it.saves_ns / 1000, it.places);
        ranked(report).into_iter().map(brief).collect()
    }

    #[test]
    fn each_pattern_saves_its_own_part_of_the_time() {
        let start = Line { construct: START_UP.into(), overhead_ns: 30_000_000, ..Line::default() };
        let lines = vec![
            Line { deferrable_calls: 1000, ..region("halo", 6, 0, 4) },
            Line { deferrable_calls: 500, ..region("sweep", 100, 0, 4) },
            Line { to_device_bytes: 8000, to_host_bytes: 8000, ..region("dot", 50, 12, 4) },
            start,
        ];
        let report =
            Report { wall_ns: 210_000_000, early_start_ns: 9_000_000, lines, ..Report::default() };
        let expected = [
            "device_start 21000 []",
            r#"small_read_backs 12000 ["dot"]"#,
            r#"tiny_launches 10000 ["halo"]"#,
            r#"deferred_waits 10000 ["halo", "sweep"]"#,
            "early_start 9000 []",
        ];
        assert_eq!(savings(&report), expected);
        let report = Report { starts_early: true, ..report };
        assert_eq!(savings(&report), expected[..4]);
        assert_eq!(savings(&Report { wall_ns: 1_100_000_000, ..report }), expected[..2]);
    }

    #[test]
    fn small_findings_count_only_together() {
        let finding = |kind: &str, lost_ns| Waste {
            kind: kind.into(),
            place: "a".into(),
            lost_ns,
            ..Waste::default()
        };
        let waste = Some(vec![finding("x", 9000), finding("y", 8000), finding("x", 7000)]);
        let report = Report { wall_ns: 1_000_000, waste, ..Report::default() };
        assert_eq!(savings(&report), [r#"x 16 ["a"]"#]);
    }
}

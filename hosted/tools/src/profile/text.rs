//! A profile for people to read.

use super::schema::{Advice, DeviceMemory, Line, Merged, Report, TraceSize};
use super::{START_UP, advice};
use crate::terminal::{Paint, Tint, counted, duration, grouped, size};
use core::cmp::Reverse;
use outboard_engine::report::printable;
use std::collections::{BTreeMap, BTreeSet};

const MOST_LINES: usize = 30;
const MOST_KERNELS: usize = 8;
const MOST_ADVICE: usize = 10;
const MOST_PLACES: usize = 3;
const MOST_PROCESSES: usize = 16;
/// Names of C++ templates can fill a screen.
const WIDEST_NAME: usize = 60;

/// How much of a profile is shown.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Detail {
    /// The costliest items of each list.
    Costliest,
    /// Every line, kernel, finding and process.
    All,
}

impl Detail {
    /// The items that are shown, and the rest.
    fn split<T>(self, items: &[T], most: usize) -> (&[T], &[T]) {
        items.split_at(if self == Self::All { items.len() } else { items.len().min(most) })
    }
}

fn or_dash(value: u64, show: fn(u64) -> String) -> String {
    if value == 0 { "-".to_owned() } else { show(value) }
}

/// Keeps both ends, since a path is known by its end and a function by its start.
fn shortened(name: &str) -> String {
    let name = printable(name).into_owned();
    let letters: Vec<char> = name.chars().collect();
    if letters.len() <= WIDEST_NAME {
        return name;
    }
    let (start, end) =
        (&letters[..WIDEST_NAME / 2 - 3], &letters[letters.len() - WIDEST_NAME / 2..]);
    format!("{}...{}", String::from_iter(start), String::from_iter(end))
}

/// Columns with the first row as their heading. The first `words` of them are flush left.
fn table(rows: &[Vec<String>], words: usize, paint: Paint) -> String {
    let width =
        |column: usize| rows.iter().filter_map(|row| Some(row.get(column)?.chars().count())).max();
    let widths: Vec<usize> = (0..).map_while(width).collect();
    let line = |(index, row): (usize, &Vec<String>)| {
        let cell = |(column, (cell, &width)): (usize, (&String, &usize))| {
            if column < words { format!("  {cell:width$}") } else { format!("  {cell:>width$}") }
        };
        let line: String = row.iter().zip(&widths).enumerate().map(cell).collect();
        if index == 0 {
            paint.tint(Tint::Faint, line) + "\n"
        } else {
            format!("{}\n", line.trim_end())
        }
    };
    rows.iter().enumerate().map(line).collect()
}

/// What the run's time went to beside the table's lines.
fn remainder(report: &Report) -> String {
    let start_up = report.lines.iter().filter(|line| line.construct == START_UP);
    let start_up: u64 = start_up.map(|line| line.overhead_ns).sum();
    let counted = report.lines.iter().map(Line::total_ns).sum::<u64>() + report.search_ns;
    let mut out = String::new();
    if start_up != 0 {
        out +=
            &format!("  Starting devices and loading images took {} more.\n", duration(start_up));
    }
    out += &match report.wall_ns.checked_sub(counted) {
        Some(rest) => format!("  The other {} went to the host's own work", duration(rest)),
        None => format!(
            "  Concurrent work makes these times overlap by {}",
            duration(counted - report.wall_ns)
        ),
    };
    if report.search_ns != 0 {
        out += &format!(", and the search for waste took {}", duration(report.search_ns));
    }
    out + ".\n"
}

/// The table of lines. A merged profile has the time of the `slowest` process on each.
fn times(
    report: &Report,
    slowest: Option<&BTreeMap<String, u64>>,
    detail: Detail,
    paint: Paint,
) -> String {
    let lines = &report.lines;
    let moves_on_device = lines.iter().any(|line| line.on_device_bytes != 0);
    let row = |place: String, construct: String, lines: &[&Line]| {
        let cell =
            |of: fn(&Line) -> u64, show| or_dash(lines.iter().map(|line| of(line)).sum(), show);
        let mut row = vec![
            place,
            construct,
            cell(|line| line.calls, grouped),
            cell(|line| line.kernel_ns, duration),
            cell(|line| line.transfer_ns, duration),
            cell(|line| line.to_device_bytes, size),
            cell(|line| line.to_host_bytes, size),
        ];
        row.extend(moves_on_device.then(|| cell(|line| line.on_device_bytes, size)));
        row.push(cell(|line| line.overhead_ns, duration));
        if let (Some(slowest), [line]) = (slowest, lines) {
            row.extend(slowest.get(&line.place).map(|&time| duration(time)));
        }
        row
    };
    let heading = [
        "line",
        "construct",
        "calls",
        "kernel",
        "transfer",
        "to device",
        "to host",
        "on device",
        "overhead",
    ];
    let heading = heading.into_iter().filter(|&title| moves_on_device || title != "on device");
    let mut rows = vec![heading.chain(slowest.map(|_| "slowest")).map(str::to_owned).collect()];
    let lines = Vec::from_iter(lines.iter().filter(|line| line.construct != START_UP));
    let (shown, rest) = detail.split(&lines, MOST_LINES);
    let mut hides = !rest.is_empty();
    for &line in shown {
        rows.push(row(shortened(&line.place), printable(&line.construct).into_owned(), &[line]));
        // A region's kernel is named by its line already.
        let kernels = &line.kernels;
        if kernels.len() > 1 || line.construct != "target" {
            let (kernels, more) = detail.split(kernels, MOST_KERNELS);
            hides |= !more.is_empty();
            rows.extend(kernels.iter().map(|kernel| {
                let (launches, time) = (kernel.launches, kernel.kernel_ns);
                vec![
                    format!("  {}", shortened(&kernel.name)),
                    "kernel".to_owned(),
                    grouped(launches),
                    duration(time),
                ]
            }));
        }
    }
    rows.extend(
        (!rest.is_empty()).then(|| row(format!("{} more lines", rest.len()), String::new(), rest)),
    );
    rows.push(row("total".to_owned(), String::new(), &lines));
    let mut out = table(&rows, 2, paint) + &remainder(report);
    if hides {
        out += "  `outboard profile --all` shows every line and kernel.\n";
    }
    if !lines.is_empty() && lines.iter().all(|line| line.file.is_empty()) {
        out +=
            "  Build with -g or -gline-tables-only for source lines and the names of variables.\n";
    }
    out
}

fn memory(device: &DeviceMemory, paint: Paint) -> String {
    let mut rows = vec![
        ["pool", "allocations", "from cache", "peak in use", "peak reserved", "in use at end"]
            .map(str::to_owned)
            .to_vec(),
    ];
    rows.extend(device.pools.iter().map(|pool| {
        let (all, misses) = (pool.allocations, pool.driver_allocations);
        let cached =
            format!("{:.1}%", all.saturating_sub(misses) as f64 * 100.0 / all.max(1) as f64);
        let sizes = [pool.peak_in_use_bytes, pool.peak_reserved_bytes, pool.in_use_bytes].map(size);
        [printable(&pool.name).into_owned(), grouped(all), cached]
            .into_iter()
            .chain(sizes)
            .collect()
    }));
    let title = paint.tint(
        Tint::Strong,
        format!("Memory of {}, {}", printable(&device.device), printable(&device.name)),
    );
    let peak = match device.peak_bytes {
        0 => String::new(),
        bytes => format!(
            "  The program's data peaked at {}, at {}.\n",
            size(bytes),
            printable(device.peak_place.as_deref().unwrap_or_default())
        ),
    };
    format!("\n{title}\n{}{peak}", table(&rows, 1, paint))
}

fn one_advice(advice: &Advice, report: &Report, detail: Detail, paint: Paint) -> String {
    let share = advice.saves_ns as f64 * 100.0 / report.own_ns().max(1) as f64;
    let saves = paint.tint(Tint::Warning, format!("{:>7} {share:3.0}%", duration(advice.saves_ns)));
    let (problem, indent) = (printable(&advice.problem), " ".repeat(16));
    let mut out = match &*advice.places {
        [place] => format!("  {saves}  {}: {problem}\n", shortened(place)),
        _ => format!("  {saves}  {problem}\n"),
    };
    if advice.places.len() > 1 {
        let (shown, rest) = detail.split(&advice.places, MOST_PLACES);
        out.extend(shown.iter().map(|place| format!("{indent}at {}\n", shortened(place))));
        if !rest.is_empty() {
            out += &format!("{indent}and {}\n", counted(rest.len() as u64, "more line"));
        }
    }
    out + &format!("{indent}{} {}\n", paint.tint(Tint::Good, "fix:"), printable(&advice.fix))
}

/// The advice, and with `Detail::All` the waste that is too small to be advice.
fn all_advice(report: &Report, detail: Detail, paint: Paint) -> String {
    let mut out = match report.advice.is_empty() {
        true => {
            paint.tint(Tint::Good, "No advice: nothing was found that would save 1% of the time.")
        }
        false => paint.tint(Tint::Strong, "Advice, by the most time that it would save"),
    };
    out = format!("\n{out}\n");
    let (shown, rest) = detail.split(&report.advice, MOST_ADVICE);
    out.extend(shown.iter().map(|advice| one_advice(advice, report, detail, paint)));
    if !rest.is_empty() {
        out += &format!("  and {} more, which --all shows\n", rest.len());
    }
    let Some(waste) = &report.waste else { return out };
    let small =
        Vec::from_iter(waste.iter().filter(|it| !advice::is_worthwhile(report, it.lost_ns)));
    if waste.is_empty() {
        out += &format!("{}\n", paint.tint(Tint::Good, "No waste found."));
    } else if detail == Detail::All && !small.is_empty() {
        out += &format!("\n{}\n", paint.tint(Tint::Strong, "Waste that loses under 1% each"));
        out.extend(small.iter().map(|it| one_advice(&advice::of_waste(it), report, detail, paint)));
    }
    out
}

/// A row for each process, the one that spent longest on devices first.
fn processes(processes: &[&Report], detail: Detail, paint: Paint) -> String {
    let sum = |process: &Report, of: fn(&Line) -> u64| {
        process.lines.iter().filter(|line| line.construct != START_UP).map(of).sum::<u64>()
    };
    let mut processes = processes.to_vec();
    processes.sort_by_key(|process| Reverse(sum(process, Line::total_ns)));
    let (shown, rest) = detail.split(&processes, MOST_PROCESSES);
    let heading = ["process", "host", "run", "kernel", "transfer", "overhead", "peak memory"];
    let mut rows = vec![heading.map(str::to_owned).to_vec()];
    rows.extend(shown.iter().map(|process| {
        let name =
            process.rank.map_or_else(|| format!("pid {}", process.pid), |it| format!("rank {it}"));
        let peak = process.devices.iter().map(|device| device.peak_bytes).max();
        vec![
            name + if process.exited { "" } else { ", cut short" },
            shortened(&process.host),
            duration(process.wall_ns),
            or_dash(sum(process, |line| line.kernel_ns), duration),
            or_dash(sum(process, |line| line.transfer_ns), duration),
            or_dash(sum(process, |line| line.overhead_ns), duration),
            or_dash(peak.unwrap_or(0), size),
        ]
    }));
    let mut out =
        format!("\n{}\n", paint.tint(Tint::Strong, "Processes, by their time in offloading"));
    out += &table(&rows, 2, paint);
    if !rest.is_empty() {
        out += &format!("  and {} more, which --all shows\n", rest.len());
    }
    out
}

/// The text for one program's merged profile. `all` has its processes, and may have others.
pub fn render_merged(merged: &Merged, all: &[Report], detail: Detail, paint: Paint) -> String {
    let sum = &merged.sum;
    let own = Vec::from_iter(all.iter().filter(|process| process.program == sum.program));
    let hosts = BTreeSet::from_iter(own.iter().map(|process| &process.host)).len() as u64;
    let title = paint.tint(Tint::Strong, format!("Profile of {}", printable(&sum.program)));
    let noun = if own.len() == 1 { "process" } else { "processes" };
    let (hosts, wall) = (counted(hosts, "host"), duration(sum.wall_ns));
    format!("\n{title}: {} {noun} on {hosts}, {wall} added up\n", own.len())
        + &times(sum, Some(&merged.slowest_ns), detail, paint)
        + &processes(&own, detail, paint)
        + &all_advice(sum, detail, paint)
}

/// The text for one process's profile.
pub fn render(report: &Report, detail: Detail, paint: Paint) -> String {
    let rank = report.rank.map_or_else(String::new, |rank| format!(", rank {rank}"));
    let title =
        paint.tint(Tint::Strong, format!("Profile of {}{rank}", printable(&report.program)));
    let ending = if report.exited { "" } else { ", until it was cut short" };
    let mut out =
        format!("\n{title}: {} from its first use of a device{ending}\n", duration(report.wall_ns));
    out += &times(report, None, detail, paint);
    out.extend(report.devices.iter().map(|device| memory(device, paint)));
    out += &all_advice(report, detail, paint);
    if let Some(TraceSize { slices: kept, left_out: left_out @ 1.. }) = report.trace {
        out += &format!(
            "\nThe trace has the first and the longest {} of {} slices; OUTBOARD_TRACE_SLICES sets how many.\n",
            grouped(kept),
            grouped(kept + left_out)
        );
    }
    out
}

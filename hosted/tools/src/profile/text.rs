//! A profile for people to read.

use super::START_UP;
use super::schema::{DeviceMemory, Line, Report, TraceSize, Waste};
use crate::terminal::{Paint, Tint, duration, size};
use outboard_engine::report::printable;

const MOST_LINES: usize = 30;
const MOST_KERNELS: usize = 8;
const MOST_FINDINGS: usize = 10;
/// Names of C++ templates can fill a screen.
const WIDEST_NAME: usize = 60;

fn or_dash(value: u64, show: fn(u64) -> String) -> String {
    if value == 0 { "-".to_owned() } else { show(value) }
}

fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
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

fn times(lines: &[Line], paint: Paint) -> String {
    let moves_on_device = lines.iter().any(|line| line.on_device_bytes != 0);
    let row = |place: String, construct: String, lines: &[&Line]| {
        let cell =
            |of: fn(&Line) -> u64, show| or_dash(lines.iter().map(|line| of(line)).sum(), show);
        let mut row = vec![
            place,
            construct,
            cell(|line| line.calls, count),
            cell(|line| line.kernel_ns, duration),
            cell(|line| line.transfer_ns, duration),
            cell(|line| line.to_device_bytes, size),
            cell(|line| line.to_host_bytes, size),
        ];
        row.extend(moves_on_device.then(|| cell(|line| line.on_device_bytes, size)));
        row.push(cell(|line| line.overhead_ns, duration));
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
    let mut rows = vec![heading.map(str::to_owned).collect()];
    let (start_up, lines): (Vec<&Line>, Vec<_>) =
        lines.iter().partition(|line| line.construct == START_UP);
    let (shown, rest) = lines.split_at(lines.len().min(MOST_LINES));
    for &line in shown {
        rows.push(row(shortened(&line.place), printable(&line.construct).into_owned(), &[line]));
        // A region's kernel is named by its line already.
        let kernels = &line.kernels;
        if kernels.len() > 1 || line.construct != "target" {
            rows.extend(kernels.iter().take(MOST_KERNELS).map(|kernel| {
                let (launches, time) = (kernel.launches, kernel.kernel_ns);
                vec![
                    format!("  {}", shortened(&kernel.name)),
                    "kernel".to_owned(),
                    count(launches),
                    duration(time),
                ]
            }));
        }
    }
    rows.extend(
        (!rest.is_empty()).then(|| row(format!("{} more lines", rest.len()), String::new(), rest)),
    );
    rows.push(row("total".to_owned(), String::new(), &lines));
    let start_up = start_up.first().map_or_else(String::new, |line| {
        format!("  Starting devices and loading images took {} more.\n", duration(line.overhead_ns))
    });
    table(&rows, 2, paint) + &start_up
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
        [printable(&pool.name).into_owned(), count(all), cached].into_iter().chain(sizes).collect()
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

fn waste(findings: &[Waste], paint: Paint) -> String {
    if findings.is_empty() {
        return format!("\n{}\n", paint.tint(Tint::Good, "No waste found."));
    }
    let mut out = format!("\n{}\n", paint.tint(Tint::Strong, "Waste, by time lost"));
    for finding in findings.iter().take(MOST_FINDINGS) {
        let lost = paint.tint(Tint::Warning, format!("{:>7}", duration(finding.lost_ns)));
        let (times, bytes) = (finding.count, size(finding.bytes));
        let times = if times == 1 { "once".to_owned() } else { format!("{} times", count(times)) };
        let variable = finding.variable.as_deref().map_or("data".into(), printable);
        let (variable, place) = (paint.tint(Tint::Strong, variable), printable(&finding.place));
        out += &format!(
            "  {lost}  {place}: {variable} {} ({times}, {bytes})\n",
            printable(&finding.problem)
        );
        out +=
            &format!("           {} {}\n", paint.tint(Tint::Good, "fix:"), printable(&finding.fix));
    }
    if let Some(more @ 1..) = findings.len().checked_sub(MOST_FINDINGS) {
        out += &format!("  and {more} smaller, which --json lists\n");
    }
    out
}

/// The text for one process's profile.
pub fn render(report: &Report, paint: Paint) -> String {
    let rank = report.rank.map_or_else(String::new, |rank| format!(", rank {rank}"));
    let title =
        paint.tint(Tint::Strong, format!("Profile of {}{rank}", printable(&report.program)));
    let ending = if report.exited { "" } else { ", until it was cut short" };
    let mut out =
        format!("\n{title}: {} from its first use of a device{ending}\n", duration(report.wall_ns));
    let lines = &report.lines;
    out += &times(lines, paint);
    if lines.iter().all(|line| line.file.is_empty())
        && lines.iter().any(|line| line.construct != START_UP)
    {
        out +=
            "  Build with -g or -gline-tables-only for source lines and the names of variables.\n";
    }
    out.extend(report.devices.iter().map(|device| memory(device, paint)));
    out.extend(report.waste.as_ref().map(|findings| waste(findings, paint)));
    if let Some(TraceSize { slices: kept, left_out: left_out @ 1.. }) = report.trace {
        out += &format!(
            "\nThe trace has the first and the longest {} of {} slices; OUTBOARD_TRACE_SLICES sets how many.\n",
            count(kept),
            count(kept + left_out)
        );
    }
    out
}

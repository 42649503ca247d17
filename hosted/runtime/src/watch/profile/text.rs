//! A profile for people to read.

use super::START_UP;
use crate::report::printable;
use crate::watch::terminal::{Paint, Tint, duration, size};
use serde_json::Value;

const MOST_LINES: usize = 30;
const MOST_KERNELS: usize = 8;
const MOST_FINDINGS: usize = 10;
/// Names of C++ templates can fill a screen.
const WIDEST_NAME: usize = 60;

fn number(value: &Value, key: &str) -> u64 {
    value[key].as_u64().unwrap_or(0)
}

fn text(value: &Value, key: &str) -> String {
    printable(value[key].as_str().unwrap_or_default()).into_owned()
}

fn list<'a>(value: &'a Value, key: &str) -> &'a [Value] {
    value[key].as_array().map_or(&[], Vec::as_slice)
}

fn or_dash(value: u64, show: fn(u64) -> String) -> String {
    if value == 0 { "-".to_owned() } else { show(value) }
}

fn count(value: u64) -> String {
    let digits = value.to_string();
    let groups = digits.as_bytes().rchunks(3).rev().map(String::from_utf8_lossy);
    groups.collect::<Vec<_>>().join(",")
}

/// Keeps both ends, since a path is known by its end and a function by its start.
fn shortened(name: String) -> String {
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

fn times(lines: &[Value], paint: Paint) -> String {
    let moves_on_device = lines.iter().any(|line| number(line, "on_device_bytes") != 0);
    let row = |place: String, construct: String, lines: &[&Value]| {
        let sum = |key| lines.iter().map(|line| number(line, key)).sum();
        let mut row = vec![place, construct, or_dash(sum("calls"), count)];
        row.extend(["kernel_ns", "transfer_ns"].map(|key| or_dash(sum(key), duration)));
        row.extend(["to_device_bytes", "to_host_bytes"].map(|key| or_dash(sum(key), size)));
        row.extend(moves_on_device.then(|| or_dash(sum("on_device_bytes"), size)));
        row.push(or_dash(sum("overhead_ns"), duration));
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
    let (start_up, lines): (Vec<&Value>, Vec<_>) =
        lines.iter().partition(|line| line["construct"] == START_UP);
    let (shown, rest) = lines.split_at(lines.len().min(MOST_LINES));
    for &line in shown {
        rows.push(row(shortened(text(line, "place")), text(line, "construct"), &[line]));
        // A region's kernel is named by its line already.
        let kernels = list(line, "kernels");
        if kernels.len() > 1 || line["construct"] != "target" {
            rows.extend(kernels.iter().take(MOST_KERNELS).map(|kernel| {
                let (launches, time) = (number(kernel, "launches"), number(kernel, "kernel_ns"));
                vec![
                    format!("  {}", shortened(text(kernel, "name"))),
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
        format!(
            "  Starting devices and loading images took {} more.\n",
            duration(number(line, "overhead_ns"))
        )
    });
    table(&rows, 2, paint) + &start_up
}

fn memory(device: &Value, paint: Paint) -> String {
    let mut rows = vec![
        ["pool", "allocations", "from cache", "peak in use", "peak reserved", "in use at end"]
            .map(str::to_owned)
            .to_vec(),
    ];
    rows.extend(list(device, "pools").iter().map(|pool| {
        let (all, misses) = (number(pool, "allocations"), number(pool, "driver_allocations"));
        let cached =
            format!("{:.1}%", all.saturating_sub(misses) as f64 * 100.0 / all.max(1) as f64);
        let sizes = ["peak_in_use_bytes", "peak_reserved_bytes", "in_use_bytes"]
            .map(|key| size(number(pool, key)));
        [text(pool, "name"), count(all), cached].into_iter().chain(sizes).collect()
    }));
    let title = paint.tint(
        Tint::Strong,
        format!("Memory of {}, {}", text(device, "device"), text(device, "name")),
    );
    let peak = match number(device, "peak_bytes") {
        0 => String::new(),
        bytes => format!(
            "  The program's data peaked at {}, at {}.\n",
            size(bytes),
            text(device, "peak_place")
        ),
    };
    format!("\n{title}\n{}{peak}", table(&rows, 1, paint))
}

fn waste(findings: &[Value], paint: Paint) -> String {
    if findings.is_empty() {
        return format!("\n{}\n", paint.tint(Tint::Good, "No waste found."));
    }
    let mut out = format!("\n{}\n", paint.tint(Tint::Strong, "Waste, by time lost"));
    for finding in findings.iter().take(MOST_FINDINGS) {
        let lost =
            paint.tint(Tint::Warning, format!("{:>7}", duration(number(finding, "lost_ns"))));
        let (times, bytes) = (number(finding, "count"), size(number(finding, "bytes")));
        let times = if times == 1 { "once".to_owned() } else { format!("{} times", count(times)) };
        let variable = finding["variable"].as_str().map_or("data".into(), printable);
        let (variable, place) = (paint.tint(Tint::Strong, variable), text(finding, "place"));
        out += &format!(
            "  {lost}  {place}: {variable} {} ({times}, {bytes})\n",
            text(finding, "problem")
        );
        out += &format!("           {} {}\n", paint.tint(Tint::Good, "fix:"), text(finding, "fix"));
    }
    if let Some(more @ 1..) = findings.len().checked_sub(MOST_FINDINGS) {
        out += &format!("  and {more} smaller, which --json lists\n");
    }
    out
}

/// The text for one process's profile.
pub fn render(report: &Value, paint: Paint) -> String {
    let rank = report["rank"].as_u64().map_or_else(String::new, |rank| format!(", rank {rank}"));
    let title = paint.tint(Tint::Strong, format!("Profile of {}{rank}", text(report, "program")));
    let ending = if report["exited"] == true { "" } else { ", until it was cut short" };
    let mut out = format!(
        "\n{title}: {} from its first use of a device{ending}\n",
        duration(number(report, "wall_ns"))
    );
    let lines = list(report, "lines");
    out += &times(lines, paint);
    if lines.iter().all(|line| line["file"] == "")
        && lines.iter().any(|line| line["construct"] != START_UP)
    {
        out +=
            "  Build with -g or -gline-tables-only for source lines and the names of variables.\n";
    }
    out.extend(list(report, "devices").iter().map(|device| memory(device, paint)));
    out.extend(report["waste"].as_array().map(|findings| waste(findings, paint)));
    if let (kept, left_out @ 1..) =
        (number(&report["trace"], "slices"), number(&report["trace"], "left_out"))
    {
        out += &format!(
            "\nThe trace has the first and the longest {} of {} slices; OUTBOARD_TRACE_SLICES sets how many.\n",
            count(kept),
            count(kept + left_out)
        );
    }
    out
}

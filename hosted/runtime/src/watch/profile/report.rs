//! One process's profile, as JSON. `docs/profiling.md` describes it.

use super::memory::PoolFigures;
use super::rows::{Kind, Row, Totals};
use super::{Profile, START_UP, now, render};
use crate::device::Device;
use crate::report::say;
use crate::settings::{Profiling, settings};
use crate::watch::terminal::Paint;
use crate::watch::{Ending, delivery, devices, output};
use core::cmp::Reverse;
use outboard_core::heap::Pool;
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::Write;

pub(super) fn program() -> String {
    let path = std::env::current_exe().unwrap_or_default();
    path.file_name().unwrap_or_default().to_string_lossy().into_owned()
}

pub(super) fn place(row: &Row) -> String {
    if row.name == START_UP { START_UP.to_owned() } else { row.site.to_string() }
}

/// What the call is, and its place without the folders.
pub(super) fn title(row: &Row) -> String {
    let source = row.site.source();
    match source.file.rsplit('/').next() {
        _ if row.name == START_UP => START_UP.to_owned(),
        None | Some("") => format!("{} {}", row.name, row.site),
        Some(file) => format!("{} {file}:{}", row.name, source.line),
    }
}

/// Its driver, and its number among that driver's devices.
pub(super) fn device_label(device: &Device) -> String {
    let siblings = devices().into_iter().filter(|other| other.platform() == device.platform());
    let number = siblings.take_while(|&other| !core::ptr::eq(other, device)).count();
    format!("{}:{number}", device.platform().name())
}

fn cost(totals: &Totals) -> u64 {
    totals.time.iter().sum::<u64>() + totals.overhead
}

/// The calls on one line, the first of which stands for it.
fn line(calls: &[(&Row, Totals)]) -> Value {
    let sum = |of: &dyn Fn(&Totals) -> u64| calls.iter().map(|(_, totals)| of(totals)).sum::<u64>();
    let bytes = |kind: Kind| sum(&|totals| totals.bytes[kind as usize]);
    let (mut kernels, mut constructs) = (BTreeMap::<_, [u64; 3]>::new(), BTreeMap::<_, u64>::new());
    for (row, totals) in calls {
        *constructs.entry(row.name).or_default() += totals.calls;
        for kernel in &totals.kernels {
            let [time, launches, timed] = kernels.entry(kernel.name()).or_default();
            (*time, *launches, *timed) =
                (*time + kernel.time, *launches + kernel.launches, *timed + kernel.timed);
        }
    }
    let mut kernels = Vec::from_iter(kernels);
    kernels.sort_by_key(|&(_, figures)| Reverse(figures));
    let kernels = kernels.into_iter().map(|(name, [time, launches, timed])| {
        json!({"name": name, "launches": launches, "timed_launches": timed, "kernel_ns": time})
    });
    let (row, source) = (calls[0].0, calls[0].0.site.source());
    let is_structured =
        ["target enter data", "target exit data"].iter().all(|name| constructs.contains_key(name));
    json!({
        "place": place(row),
        "file": source.file,
        "line": source.line,
        "function": source.function,
        "construct": if is_structured && row.name.ends_with(" data") { "target data" } else { row.name },
        "calls": constructs[row.name],
        "constructs": constructs,
        "kernels": Vec::from_iter(kernels),
        "kernel_ns": sum(&|totals| totals.time[Kind::Kernel as usize]),
        "transfer_ns": sum(&|totals| totals.time[..Kind::COPIES].iter().sum()),
        "overhead_ns": sum(&|totals| totals.overhead),
        "to_device_bytes": bytes(Kind::ToDevice),
        "to_host_bytes": bytes(Kind::ToHost),
        "on_device_bytes": bytes(Kind::OnDevice),
    })
}

/// The costliest first.
fn lines(rows: &[(&Row, Totals)]) -> Vec<Value> {
    let mut places = BTreeMap::<_, Vec<_>>::new();
    rows.iter().for_each(|(row, totals)| {
        places.entry(place(row)).or_default().push((*row, totals.clone()))
    });
    let mut lines = Vec::from_iter(places.into_values());
    for calls in &mut lines {
        calls.sort_by_key(|(row, totals)| {
            (totals.kernels.is_empty(), Reverse(cost(totals)), row.name)
        });
    }
    lines.sort_by_key(|calls| Reverse(calls.iter().map(|(_, totals)| cost(totals)).sum::<u64>()));
    lines.iter().map(|calls| line(calls)).collect()
}

/// `None` if it was never used.
fn device(profile: &Profile, device: &Device) -> Option<Value> {
    let pool = |(pool, figures): (Pool, PoolFigures)| {
        json!({
            "name": format!("{pool:?}").to_lowercase(),
            "allocations": figures.allocations,
            "driver_allocations": figures.from_driver,
            "peak_in_use_bytes": figures.peak_in_use,
            "peak_reserved_bytes": figures.peak_reserved,
            "in_use_bytes": figures.in_use,
        })
    };
    let pools = Pool::ALL.into_iter().zip(profile.memory.pools(device));
    let pools = Vec::from_iter(pools.filter(|(_, figures)| figures.allocations != 0).map(pool));
    let usage = profile.memory.of(device);
    (!pools.is_empty()).then(|| {
        json!({
            "device": device_label(device),
            "name": device.name(),
            "peak_bytes": usage.as_ref().map_or(0, |usage| usage.peak),
            "peak_place": usage.and_then(|usage| usage.peak_at).map(place),
            "pools": pools,
        })
    })
}

/// Writes the trace, and hands the profile to the command or prints it.
pub(super) fn publish(profile: &Profile, ending: Ending) {
    let wall = now() - profile.began;
    // Taken first and together, since other threads may still be at work.
    let rows =
        Vec::from_iter(profile.rows.all().into_iter().map(|row| (row, row.totals().clone())));
    let waste = profile.waste.as_ref().map(|waste| waste.findings(ending));
    let trace = profile.trace.as_ref().and_then(|trace| {
        trace.write(profile).inspect_err(|why| say(format_args!("error: {why}"))).ok()
    });
    if settings().profile == Profiling::Off {
        return;
    }
    let report = json!({
        "program": program(),
        "pid": std::process::id(),
        "rank": output::rank(),
        "exited": ending == Ending::Exit,
        "wall_ns": wall,
        "lines": lines(&rows),
        "devices": Vec::from_iter(devices().into_iter().filter_map(|one| device(profile, one))),
        "waste": waste,
        "trace": trace,
    });
    if !delivery::deliver("profile", &report) {
        let mut stream = std::io::stderr();
        let text = render(&report, Paint::of(&stream));
        // A closed or full stream must not change how the program ends.
        let _ = stream.write_all(text.as_bytes());
    }
}

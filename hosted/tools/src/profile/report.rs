//! Adds up one process's profile, and hands it over.

use super::labels::{device_label, place, program};
use super::memory::PoolFigures;
use super::rows::{Kind, Row, Totals};
use super::schema::{self, DeviceMemory, Kernel, Line, Report};
use super::{Detail, EARLY_START, Profile, advice, now, render};
use crate::terminal::Paint;
use crate::tool::Ending;
use crate::{delivery, output};
use core::cmp::Reverse;
use core::sync::atomic::Ordering::Relaxed;
use outboard_core::heap::Pool;
use outboard_engine::settings::Profiling;
use outboard_engine::{Device, say, settings};
use std::collections::BTreeMap;
use std::io::Write;

fn cost(totals: &Totals) -> u64 {
    totals.time.iter().sum::<u64>() + totals.overhead
}

/// The calls on one line, the first of which stands for it.
fn line(calls: &[(&Row, Totals)]) -> Line {
    let sum = |of: &dyn Fn(&Totals) -> u64| calls.iter().map(|(_, totals)| of(totals)).sum::<u64>();
    let bytes = |kind: Kind| sum(&|totals| totals.bytes[kind as usize]);
    let (mut kernels, mut constructs) = (BTreeMap::<_, [u64; 3]>::new(), BTreeMap::<_, u64>::new());
    for (row, totals) in calls {
        *constructs.entry(row.name).or_default() += totals.calls;
        for kernel in totals.kernels.iter().filter(|kernel| kernel.launches != 0) {
            let [time, launches, timed] = kernels.entry(kernel.name()).or_default();
            (*time, *launches, *timed) =
                (*time + kernel.time, *launches + kernel.launches, *timed + kernel.timed);
        }
    }
    let mut kernels = Vec::from_iter(kernels);
    kernels.sort_by_key(|&(_, figures)| Reverse(figures));
    let kernels = kernels.into_iter().map(|(name, [time, launches, timed])| Kernel {
        name: name.to_owned(),
        launches,
        timed_launches: timed,
        kernel_ns: time,
    });
    let (row, source) = (calls[0].0, calls[0].0.site.source());
    let is_structured =
        ["target enter data", "target exit data"].iter().all(|name| constructs.contains_key(name));
    Line {
        place: place(row),
        file: source.file.clone(),
        line: source.line,
        function: source.function.clone(),
        construct: if is_structured && row.name.ends_with(" data") {
            "target data"
        } else {
            row.name
        }
        .to_owned(),
        calls: constructs[row.name],
        deferrable_calls: sum(&|totals| totals.deferrable),
        constructs: constructs.into_iter().map(|(name, calls)| (name.to_owned(), calls)).collect(),
        kernels: Vec::from_iter(kernels),
        kernel_ns: sum(&|totals| totals.time[Kind::Kernel as usize]),
        transfer_ns: sum(&|totals| totals.time[..Kind::COPIES].iter().sum()),
        to_host_ns: sum(&|totals| totals.time[Kind::ToHost as usize]),
        overhead_ns: sum(&|totals| totals.overhead),
        to_device_bytes: bytes(Kind::ToDevice),
        to_host_bytes: bytes(Kind::ToHost),
        on_device_bytes: bytes(Kind::OnDevice),
    }
}

/// The costliest first.
fn lines(rows: &[(&Row, Totals)]) -> Vec<Line> {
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
fn device(profile: &Profile, device: &Device) -> Option<DeviceMemory> {
    let pool = |(pool, figures): (Pool, PoolFigures)| schema::Pool {
        name: format!("{pool:?}").to_lowercase(),
        allocations: figures.allocations,
        driver_allocations: figures.from_driver,
        peak_in_use_bytes: figures.peak_in_use,
        peak_reserved_bytes: figures.peak_reserved,
        in_use_bytes: figures.in_use,
    };
    let pools = Pool::ALL.into_iter().zip(profile.memory.pools(device));
    let pools = Vec::from_iter(pools.filter(|(_, figures)| figures.allocations != 0).map(pool));
    let usage = profile.memory.of(device);
    (!pools.is_empty()).then(|| DeviceMemory {
        device: device_label(device),
        name: device.name().to_owned(),
        peak_bytes: usage.as_ref().map_or(0, |usage| usage.peak),
        peak_place: usage.and_then(|usage| usage.peak_at).map(place),
        pools,
    })
}

/// Writes the trace, and hands the profile to the command or prints it.
pub(super) fn publish(profile: &Profile, ending: Ending) {
    let wall = now() - profile.began;
    // Taken first and together, since other threads may still be at work.
    let all = profile.rows.all();
    let rows = Vec::from_iter(all.iter().map(|&row| (row, row.totals().clone())));
    let waste = profile.waste.as_ref().map(|waste| waste.findings(ending, &all));
    let trace = profile.trace.as_ref().and_then(|trace| {
        trace.write(profile).inspect_err(|why| say(format_args!("error: {why}"))).ok()
    });
    if settings().profile == Profiling::Off {
        return;
    }
    // The early start opens the device while the program does what came before its first use.
    let (possible_from, starts_early) = EARLY_START.get().copied().unwrap_or((u64::MAX, false));
    let opening = profile.first_opened.get().copied().unwrap_or(0);
    let mut report = Report {
        program: program(),
        host: rustix::system::uname().nodename().to_string_lossy().into_owned(),
        pid: std::process::id(),
        rank: output::rank(),
        exited: ending == Ending::Exit,
        wall_ns: wall,
        search_ns: profile.searched.load(Relaxed),
        early_start_ns: profile.began.saturating_sub(possible_from).min(opening),
        starts_early,
        lines: lines(&rows),
        devices: Vec::from_iter(Device::all().filter_map(|one| device(profile, one))),
        waste,
        advice: Vec::new(),
        trace,
    };
    report.advice = advice::ranked(&report);
    if !delivery::deliver("profile", &report) {
        let mut stream = std::io::stderr();
        let detail =
            if settings().profile == Profiling::All { Detail::All } else { Detail::Costliest };
        let text = render(&report, detail, Paint::of(&stream));
        // A closed or full stream must not change how the program ends.
        let _ = stream.write_all(text.as_bytes());
    }
}

//! Checks, describes and replays one recording, in this process.

use super::compare::{Comparison, compare};
use super::shape::Shape;
use super::stage::Stage;
use super::{Options, Verdict, print, row, tinted};
use anyhow::{Context, Result};
use outboard_core::Error;
use outboard_core::driver::Failure;
use outboard_engine::report::printable;
use outboard_tools::record::{INPUT, OUTPUT, Pieces, Recording, Refusal, Sort};
use outboard_tools::{Progress, Tint, duration, size};
use std::io::ErrorKind;
use std::path::Path;

/// How many variables that differ are named.
const MOST_NAMED: usize = 20;
const NO_OUTPUT: &str = "none was recorded, as when a kernel does not finish";

fn checked<T>(
    path: &Path,
    open: impl FnOnce(&Path, &mut dyn FnMut(u64)) -> Result<T, Refusal>,
) -> Result<T, Refusal> {
    let mut progress =
        Progress::new(format_args!("checking {}", path.display()), path.metadata()?.len());
    open(path, &mut |done| progress.reach(done))
}

/// Both files, checked to their last byte before anything of them is used.
fn open(folder: &Path) -> Result<(Recording, Option<Pieces>)> {
    let recording = checked(&folder.join(INPUT), Recording::open).context(INPUT)?;
    let after =
        match checked(&folder.join(OUTPUT), |path, progress| recording.open_output(path, progress))
        {
            Err(Refusal::Io(error)) if error.kind() == ErrorKind::NotFound => None,
            opened => Some(opened.context(OUTPUT)?),
        };
    Ok((recording, after))
}

fn describe(folder: &Path, recording: &Recording) {
    let subject = &recording.subject;
    print(tinted(Tint::Strong, printable(&folder.to_string_lossy())));
    let device = format!("{} ({}, {})", subject.device, subject.platform, subject.architecture);
    row(
        "kernel",
        format_args!(
            "{}, launch {}, on {}",
            printable(&subject.name),
            subject.number,
            printable(&device)
        ),
    );
    let variables = recording.regions.iter().filter(|region| region.sort == Sort::Variable).count();
    let (allocations, bytes) =
        (recording.regions.len() - variables, bytes_in(recording, 0..recording.regions.len()));
    row(
        "memory",
        format_args!("{} (allocations: {allocations}, variables: {variables})", size(bytes)),
    );
    for (name, value) in &recording.settings {
        row("setting", format_args!("{name}={}", printable(&value.to_string_lossy())));
    }
    recording.notes.iter().for_each(|note| row("note", tinted(Tint::Warning, printable(note))));
}

fn bytes_in(recording: &Recording, regions: impl IntoIterator<Item = usize>) -> u64 {
    regions.into_iter().map(|number| recording.regions[number].recorded_len()).sum()
}

pub(super) fn list(folder: &Path) -> Result<Verdict> {
    let (recording, after) = open(folder)?;
    describe(folder, &recording);
    row("shape", Shape::recorded(&recording.subject));
    row("output", if after.is_some() { "recorded" } else { NO_OUTPUT });
    Ok(Verdict::Good)
}

fn report(comparison: &Comparison<'_>) -> Verdict {
    let found = &comparison.differences.found;
    if found.is_empty() {
        row(
            "output",
            format_args!("{}, in all {} bytes", tinted(Tint::Good, "matches"), comparison.compared),
        );
        return Verdict::Good;
    }
    let bytes: u64 = found.values().map(|difference| difference.bytes).sum();
    row(
        "output",
        format_args!(
            "{} in {bytes} of {} bytes",
            tinted(Tint::Error, "differs"),
            comparison.compared
        ),
    );
    found.values().take(MOST_NAMED).for_each(|difference| row("", difference));
    if found.len() > MOST_NAMED {
        row("", format_args!("and {} more", found.len() - MOST_NAMED));
    }
    Verdict::Wrong
}

/// The kernel's time, or `None` after saying how it failed.
fn run(stage: &Stage<'_>) -> Result<Option<u64>> {
    match stage.run() {
        Err(Error::Driver(cause) | Error::DeviceLost(cause))
            if cause.failure == Failure::DeviceLost =>
        {
            row("output", tinted(Tint::Error, format_args!("none: the kernel failed: {cause}")));
            Ok(None)
        }
        ran => Ok(Some(ran?)),
    }
}

pub(super) fn replay(folder: &Path, options: &Options) -> Result<Verdict> {
    let (recording, after) = open(folder)?;
    let recorded = Shape::recorded(&recording.subject);
    let shape = recorded.changed(options.teams, options.threads)?;
    let recorded_settings = recording
        .settings
        .iter()
        .map(|(name, value)| (*name, value.to_string_lossy().into_owned()));
    for (name, value) in recorded_settings.chain(shape.host_settings()) {
        // SAFETY: no device has been looked for yet, so this is the only thread.
        unsafe { std::env::set_var(name, value) };
    }

    // SAFETY: running it is what the user asks for, and the help says what that means.
    let stage = unsafe { Stage::new(&recording, shape) }?;
    describe(folder, &recording);
    match shape.launched() == recorded.launched() {
        true => row("shape", shape),
        false => row("shape", format_args!("{shape}; recorded with {recorded}")),
    }
    if stage.device.name() != recording.subject.device {
        row("note", format_args!("this replay is on {}", stage.device.name()));
    }
    let all: Vec<_> = (0..recording.regions.len()).collect();
    stage.restore(
        &all,
        &mut Progress::new("loading memory", bytes_in(&recording, 0..all.len())),
        0,
    )?;
    let Some(first) = run(&stage)? else { return Ok(Verdict::Wrong) };
    let comparison = compare(&stage, &recording, after.as_ref())?;
    let verdict = if after.is_some() {
        report(&comparison)
    } else {
        row("output", tinted(Tint::Warning, format_args!("not compared: {NO_OUTPUT}")));
        Verdict::Refused
    };

    let each = bytes_in(&recording, comparison.written.iter().copied()).max(1);
    let mut progress = Progress::new("timing", each.saturating_mul(options.repeat.into()));
    let mut times = Vec::new();
    for repeat in 0..u64::from(options.repeat) {
        progress.reach(each.saturating_mul(repeat));
        stage.restore(&comparison.written, &mut progress, each.saturating_mul(repeat))?;
        let Some(time) = run(&stage)? else { return Ok(Verdict::Wrong) };
        times.push(time);
    }
    drop(progress);
    times.sort_unstable();
    let first = duration(first);
    match times[..] {
        [] => row("time", format_args!("{first} for the first run")),
        [least, .., _] | [least] => {
            let [median, least, most] =
                [times[times.len() / 2], least, times[times.len() - 1]].map(duration);
            row(
                "time",
                format_args!(
                    "{median}, the median of {} ({least} to {most}); the first run took {first}",
                    times.len()
                ),
            );
        }
    }
    Ok(verdict)
}

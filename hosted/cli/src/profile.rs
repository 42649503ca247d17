//! `outboard profile`: runs a program with the profile on, and shows what its processes found.

use crate::reports::Reports;
use crate::status::{OUR_FAILURE, complain};
use crate::supervised::{Outcome, Program};
use anyhow::{Context, Result, ensure};
use outboard_engine::report::printable_json;
use outboard_engine::say;
use outboard_tools::profile::schema::{Merged, Report, VERSION};
use outboard_tools::profile::{Detail, TRACE_HEAD, TRACE_TAIL, merge, render, render_merged};
use outboard_tools::{AtomicFile, Paint, Progress, RESULT, destination, own_path};
use serde::Serialize;
use std::ffi::OsStr;
use std::fs::File;
use std::io::{ErrorKind, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

/// What each process leaves for this command.
const KINDS: &[&str] = &["profile", "trace"];

#[derive(clap::Args, Default)]
pub(crate) struct Options {
    /// Write a timeline that Perfetto and Chrome open
    #[arg(long, value_name = "FILE")]
    trace: Option<PathBuf>,
    /// Print JSON on standard output, and send the program's output to standard error
    #[arg(long)]
    json: bool,
    /// Write the profile to a file, and leave the program's streams alone
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    /// Only take times, which disturbs the program least
    #[arg(long)]
    no_waste: bool,
    /// Show every line, kernel and finding, and not only the costliest
    #[arg(long)]
    all: bool,
    /// Run nothing, and add up profiles that were written with --json, such as those of MPI ranks
    #[arg(long, value_name = "FILE", num_args = 1..)]
    #[arg(conflicts_with_all = ["command", "allow_empty", "trace", "no_waste"])]
    merge: Vec<PathBuf>,
    #[command(flatten)]
    program: Program,
}

#[derive(Serialize)]
struct Profiles<'a> {
    version: u64,
    processes: &'a [Report],
    #[serde(skip_serializing_if = "Option::is_none")]
    merged: Option<&'a [Merged]>,
}

fn cannot_write(path: &Path) -> String {
    format!("cannot write {}", path.display())
}

/// This process's name for a file, once it is known that it can be written: the run may be long.
pub(crate) fn writable(given: Option<&Path>) -> Result<Option<PathBuf>> {
    let check = |path: PathBuf| {
        AtomicFile::create(&path).with_context(|| cannot_write(&path)).map(|_| path)
    };
    given.map(own_path).map(check).transpose()
}

pub(crate) fn write_file(
    path: &Path,
    fill: impl FnOnce(&mut AtomicFile) -> Result<()>,
) -> Result<()> {
    let write = || {
        let mut file = AtomicFile::create(path)?;
        fill(&mut file)?;
        anyhow::Ok(file.commit()?)
    };
    write().with_context(|| cannot_write(path))
}

/// Writes the events of all the traces as one.
fn join_traces(parts: &[PathBuf], joined: &mut AtomicFile) -> Result<()> {
    const STEP: u64 = 4 << 20;
    let total = parts.iter().filter_map(|part| Some(part.metadata().ok()?.len())).sum();
    let (mut progress, mut done) = (Progress::new("joining the traces", total), 0);
    joined.write_all(TRACE_HEAD.as_bytes())?;
    for (index, part) in parts.iter().enumerate() {
        let mut file = File::open(part)?;
        let mut left =
            file.metadata()?.len().saturating_sub((TRACE_HEAD.len() + TRACE_TAIL.len()) as u64);
        file.seek(SeekFrom::Start(TRACE_HEAD.len() as u64))?;
        joined.write_all(if index == 0 { b"" } else { b",\n" })?;
        while left != 0 {
            let copied = std::io::copy(&mut (&file).take(left.min(STEP)), joined)?;
            ensure!(copied != 0, "{} was cut short", part.display());
            (left, done) = (left - copied, done + copied);
            progress.reach(done);
        }
    }
    Ok(joined.write_all(TRACE_TAIL.as_bytes())?)
}

fn show(options: &Options, output: Option<&Path>, processes: &[Report]) -> Result<()> {
    let merged = (!options.merge.is_empty()).then(|| merge(processes));
    let detail = if options.all { Detail::All } else { Detail::Costliest };
    let text = |paint| match (options.json, merged.as_deref()) {
        (true, merged) => {
            let profiles = Profiles { version: VERSION, processes, merged };
            printable_json(&serde_json::to_string_pretty(&profiles).unwrap_or_default()) + "\n"
        }
        (false, None) => processes.iter().map(|process| render(process, detail, paint)).collect(),
        (false, Some(merged)) => {
            merged.iter().map(|it| render_merged(it, processes, detail, paint)).collect()
        }
    };
    let printed = match output {
        // An earlier profile is worth more than an empty file.
        Some(_) if processes.is_empty() && !options.json => return Ok(()),
        Some(path) => {
            return write_file(path, |file| Ok(file.write_all(text(Paint::PLAIN).as_bytes())?));
        }
        // With no program to run, standard output is free for the text too.
        None if options.json || merged.is_some() => {
            std::io::stdout().write_all(text(Paint::of(&std::io::stdout())).as_bytes())
        }
        None => std::io::stderr().write_all(text(Paint::of(&std::io::stderr())).as_bytes()),
    };
    printed.or_else(
        |error| if error.kind() == ErrorKind::BrokenPipe { Ok(()) } else { Err(error.into()) },
    )
}

/// Whether the process did more than find devices, or run its regions on the host.
fn used_a_device(process: &Report) -> bool {
    !process.devices.is_empty()
        || process.lines.iter().any(|line| !line.kernels.is_empty() || line.transfer_ns != 0)
}

fn report(
    options: &Options,
    trace: Option<&Path>,
    output: Option<&Path>,
    reports: &Reports,
) -> Result<Outcome> {
    let mut processes = reports.results("profile")?;
    if !processes.iter().any(used_a_device) {
        processes.clear();
    }
    let shown = show(options, output, &processes);
    if processes.is_empty() {
        let why = "there is no profile: the program used no device through Outboard";
        return shown.map(|()| Outcome::Empty(why.to_owned()));
    }
    if let Some(path) = trace {
        let parts = reports.files("trace", RESULT)?;
        ensure!(!parts.is_empty(), "no process could write its trace");
        write_file(path, |file| join_traces(&parts, file))?;
        say(format_args!(
            "the trace is in {}; Perfetto (ui.perfetto.dev) opens it",
            path.display()
        ));
        let lacking = processes.iter().filter(|process| process.trace.is_none()).count();
        ensure!(
            lacking == 0,
            "it lacks {lacking} of the processes, which could not write their parts"
        );
    }
    shown.map(|()| Outcome::Done)
}

/// Shows the profiles that the settings asked for while another tool's command ran the program.
pub(crate) fn report_if_any(reports: &Reports) -> Result<()> {
    let trace = outboard_engine::settings().trace.as_deref().map(own_path);
    report(&Options::default(), trace.as_deref(), None, reports)?;
    reports.check_complete(KINDS)
}

fn destinations(options: &Options) -> Result<[Option<PathBuf>; 2]> {
    let trace = options.trace.as_deref().or(outboard_engine::settings().trace.as_deref());
    let paths = [writable(trace)?, writable(options.out.as_deref())?];
    if let [Some(trace), Some(output)] = &paths {
        ensure!(
            destination(trace)? != destination(output)?,
            "cannot write both the profile and the trace to {}",
            output.display()
        );
    }
    Ok(paths)
}

fn show_merged(options: &Options) -> Result<()> {
    let output = writable(options.out.as_deref())?;
    show(options, output.as_deref(), &crate::merge::read(&options.merge, output.as_deref())?)
}

pub(crate) fn run(options: &Options) -> ExitCode {
    if !options.merge.is_empty() {
        let failed = |error| complain(&error, OUR_FAILURE);
        return show_merged(options).map_or_else(failed, |()| ExitCode::SUCCESS);
    }
    let [trace, output] = match destinations(options) {
        Ok(paths) => paths,
        Err(error) => return complain(&error, OUR_FAILURE),
    };
    let mut settings =
        vec![("OUTBOARD_PROFILE", OsStr::new(if options.no_waste { "time" } else { "on" }))];
    // A bare name such as `off` would be read as a switch.
    let as_setting = trace.as_ref().map(|path| Path::new(".").join(path));
    settings.extend(as_setting.iter().map(|path| ("LIBOMPTARGET_PROFILE", path.as_os_str())));
    let stdout =
        if options.json && output.is_none() { std::io::stderr().into() } else { Stdio::inherit() };
    options.program.supervise(
        KINDS,
        &settings,
        stdout,
        |_| Ok(()),
        |reports| report(options, trace.as_deref(), output.as_deref(), reports),
    )
}

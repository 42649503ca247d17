//! `outboard check`: each process prints what it finds, and this adds it up.

use crate::profile::{writable, write_file};
use crate::reports::Reports;
use crate::status::{OUR_FAILURE, complain};
use crate::supervised::{Outcome, Program};
use anyhow::{Context, Result, anyhow};
use outboard_engine::report::{printable_json, say_painted};
use outboard_engine::settings::LaunchRange;
use outboard_engine::{say, settings};
use outboard_tools::check::schema::Finding;
use outboard_tools::check::{Counts, FINDING, Seen, Suppression};
use outboard_tools::{Paint, Tint, counted};
use serde::Serialize;
use std::io::{ErrorKind, Write};
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};
use tempfile::NamedTempFile;

/// The version of the JSON. New members do not change it.
const VERSION: u32 = 1;
/// What each process leaves for this command.
const KINDS: &[&str] = &["check", FINDING];

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only kernels with this in their name, such as `solve` or `solve:120`. It can be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ';', value_parser = kernel_name)]
    kernel: Vec<String>,
    /// Only this launch of each kernel, or these, counted from 1
    #[arg(long, value_name = "N[-M]")]
    launch: Option<LaunchRange>,
    /// Leave the pages on this side of device data unmapped, so that any access there faults
    #[arg(long, value_name = "SIDE", value_parser = ["after", "before"], ignore_case = true)]
    guard_pages: Option<String>,
    /// Leave out findings that name this line, or only those of one kind. It can be repeated
    #[arg(long, value_name = "FILE:LINE[-LINE][ KIND]")]
    suppress: Vec<Suppression>,
    /// Read such places from a file, one on each line. It can be repeated
    #[arg(long, value_name = "FILE")]
    suppressions: Vec<PathBuf>,
    /// Print the findings as JSON on standard output, and send the program's output to standard error
    #[arg(long)]
    json: bool,
    /// Write that JSON to a file, and leave the program's streams alone
    #[arg(long, short, value_name = "FILE")]
    out: Option<PathBuf>,
    #[command(flatten)]
    program: Program,
}

fn kernel_name(given: &str) -> Result<String, &'static str> {
    Some(given.trim().to_owned()).filter(|name| !name.is_empty()).ok_or("the name is empty")
}

impl Options {
    fn kernels(&self) -> &[String] {
        if self.kernel.is_empty() { &settings().check_kernels } else { &self.kernel }
    }

    fn launches(&self) -> Option<LaunchRange> {
        self.launch.or(settings().check_launches)
    }

    /// One file with all that is suppressed, for the program's processes to read. The user's files are
    /// read now, so that a bad line is found before the run.
    fn gather_suppressions(&self) -> Result<Option<NamedTempFile>> {
        let mut all = self.suppress.clone();
        for path in self.suppressions.iter().chain(&settings().suppressions) {
            all.extend(Suppression::read_all(path).map_err(|why| anyhow!("{why}"))?);
        }
        let write = || {
            let mut file = NamedTempFile::with_prefix("outboard-")?;
            all.iter().try_for_each(|one| writeln!(file, "{one}")).map(|()| file)
        };
        let written = (!all.is_empty()).then(write).transpose();
        written.context("cannot make a temporary file for the suppressions")
    }
}

/// What `--json` prints.
#[derive(Serialize)]
struct Document<'a> {
    version: u32,
    errors: u64,
    warnings: u64,
    suppressed: u64,
    processes: usize,
    is_complete: bool,
    findings: &'a [Finding],
}

/// Prints the document, or writes it to `output`.
fn show(document: &Document<'_>, output: Option<&Path>) -> Result<()> {
    let text = printable_json(&serde_json::to_string_pretty(document)?) + "\n";
    match output {
        Some(path) => write_file(path, |file| Ok(file.write_all(text.as_bytes())?)),
        None => match std::io::stdout().write_all(text.as_bytes()) {
            Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
            _ => Ok(()),
        },
    }
}

fn sum_up(reports: &Reports, options: &Options, output: Option<&Path>) -> Result<Outcome> {
    let results: Vec<Counts> = reports.results("check")?;
    let sum = |count: fn(&Counts) -> u64| results.iter().map(count).sum::<u64>();
    let (errors, warnings) = (sum(|it| it.errors), sum(|it| it.warnings));
    if errors + warnings != 0 {
        let found = format!("{} and {}", counted(errors, "error"), counted(warnings, "warning"));
        let tint = if errors == 0 { Tint::Warning } else { Tint::Error };
        say_painted(&format!("check found {}", Paint::of(&std::io::stderr()).tint(tint, found)));
    }
    if options.json || output.is_some() {
        let document = Document {
            version: VERSION,
            errors,
            warnings,
            suppressed: sum(|it| it.suppressed),
            processes: results.len(),
            is_complete: reports.check_complete(KINDS).is_ok()
                && reports.cut_short(KINDS) == 0
                && results.iter().all(|it| it.has_reached_exit),
            findings: &reports.results(FINDING)?,
        };
        show(&document, output)?;
    }
    if results.is_empty() {
        let why = "nothing was checked: the program used no device through Outboard";
        return Ok(Outcome::Empty(why.to_owned()));
    }
    let seen: Vec<_> = results.iter().map(|counts| &counts.seen).collect();
    Ok(match (errors, Seen::unmet(&seen, options.kernels(), options.launches())) {
        (0, None) => Outcome::Done,
        (0, Some(why)) => Outcome::Empty(why),
        (_, unmet) => {
            unmet.inspect(|why| say(format_args!("warning: {why}")));
            Outcome::FoundErrors
        }
    })
}

pub(crate) fn run(options: &Options) -> ExitCode {
    let prepare =
        || anyhow::Ok((writable(options.out.as_deref())?, options.gather_suppressions()?));
    let (output, suppressions) = match prepare() {
        Ok(prepared) => prepared,
        Err(error) => return complain(&error, OUR_FAILURE),
    };
    let kernels = options.kernels().join(";");
    let launches = options.launches().map_or_else(String::new, |range| range.to_string());
    let suppressions = suppressions.as_ref().map(|file| file.path().as_os_str());
    let stdout =
        if options.json && output.is_none() { std::io::stderr().into() } else { Stdio::inherit() };
    let mut variables = vec![
        ("OUTBOARD_CHECK", "on".as_ref()),
        ("OUTBOARD_CHECK_KERNEL", kernels.as_ref()),
        ("OUTBOARD_CHECK_LAUNCH", launches.as_ref()),
        ("OUTBOARD_SUPPRESSIONS", suppressions.unwrap_or_default()),
    ];
    variables
        .extend(options.guard_pages.iter().map(|side| ("OUTBOARD_GUARD_PAGES", side.as_ref())));
    options.program.supervise(KINDS, &variables, stdout, crate::profile::report_if_any, |reports| {
        sum_up(reports, options, output.as_deref())
    })
}

//! `outboard record`: runs a program with the recorder on, and says if that came to nothing.

use crate::reports::Reports;
use crate::status::{OUR_FAILURE, complain};
use crate::supervised::{Outcome, Program};
use anyhow::{Context, Result, ensure};
use outboard_tools::record::Tally;
use outboard_tools::why_no_launch;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// The folder for the recordings. Those that are in it already are kept
    #[arg(long, short, value_name = "DIR")]
    out: PathBuf,
    /// Only kernels with this in their name, such as `solve` or `solve:120` for a region's line
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    kernel: Option<String>,
    /// Which launch of each kernel to record
    #[arg(long, value_name = "N", default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    launch: u32,
    #[command(flatten)]
    program: Program,
}

/// The folder as the setting takes it. It is tried now, and not an hour into the program.
fn writable(folder: &Path) -> Result<PathBuf> {
    std::fs::create_dir_all(folder)?;
    tempfile::tempfile_in(folder)?;
    // The slash keeps any space at the end of the name.
    Ok(folder.canonicalize()?.join(""))
}

fn sum_up(reports: &Reports, options: &Options) -> Result<Outcome> {
    let results: Vec<Tally> = reports.results("record")?;
    let failed: u64 = results.iter().map(|tally| tally.failed).sum();
    ensure!(failed == 0, "{failed} of the recordings could not be written");
    Ok(match results.iter().map(|tally| tally.recorded).sum::<u64>() {
        0 => Outcome::Empty(format!("nothing was recorded: {}", why_none(&results, options))),
        _ => Outcome::Done,
    })
}

fn why_none(results: &[Tally], options: &Options) -> String {
    let launches = results.iter().map(|tally| &tally.launches);
    why_no_launch(options.launch.into(), options.kernel.as_deref().as_slice(), launches)
}

pub(crate) fn run(options: &Options) -> ExitCode {
    let folder = match writable(&options.out)
        .with_context(|| format!("cannot record in {}", options.out.display()))
    {
        Ok(folder) => folder,
        Err(error) => return complain(&error, OUR_FAILURE),
    };
    let launch = options.launch.to_string();
    let settings: [(_, &OsStr); _] = [
        ("OUTBOARD_RECORD", folder.as_ref()),
        ("OUTBOARD_RECORD_KERNEL", options.kernel.as_deref().unwrap_or_default().as_ref()),
        ("OUTBOARD_RECORD_LAUNCH", launch.as_ref()),
    ];
    options.program.supervise(
        &["record"],
        &settings,
        Stdio::inherit(),
        crate::profile::report_if_any,
        |reports| sum_up(reports, options),
    )
}

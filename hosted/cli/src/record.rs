//! `outboard record`: runs a program with the recorder on, and says if that came to nothing.

use crate::reports::Reports;
use crate::status::{OUR_FAILURE, complain};
use crate::supervised::{Outcome, Program};
use anyhow::{Context, Result, ensure};
use outboard_engine::report::printable;
use outboard_tools::record::Tally;
use std::collections::BTreeMap;
use std::ffi::OsStr;
use std::path::{Path, PathBuf};
use std::process::{ExitCode, Stdio};

/// How many kernels are named when none was recorded.
const MOST_LISTED: usize = 40;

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
    let mut launches = BTreeMap::new();
    for (name, count) in results.iter().flat_map(|tally| &tally.launches) {
        let most: &mut u64 = launches.entry(name).or_default();
        *most = (*most).max(*count);
    }
    if launches.is_empty() {
        return "no kernel was seen to run on Outboard".to_owned();
    }
    let line =
        |(name, count): (&&String, _)| format!("\n    {} (launches: {count})", printable(name));
    let mut list: String = launches.iter().take(MOST_LISTED).map(line).collect();
    if launches.len() > MOST_LISTED {
        list += &format!("\n    and {} more", launches.len() - MOST_LISTED);
    }
    let which = options
        .kernel
        .as_ref()
        .map_or_else(|| "any kernel".to_owned(), |name| format!("a kernel named {name:?}"));
    format!("there was no launch {} of {which}. These ran:{list}", options.launch)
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

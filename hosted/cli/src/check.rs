//! `outboard check`: each process prints what it finds, and this adds it up.

use crate::reports::Reports;
use crate::supervised::{Outcome, Program};
use anyhow::Result;
use outboard_engine::report::say_painted;
use outboard_engine::settings::LaunchRange;
use outboard_engine::{say, settings};
use outboard_tools::check::{Counts, Seen};
use outboard_tools::{Paint, Tint, counted};
use std::process::{ExitCode, Stdio};

#[derive(clap::Args)]
pub(crate) struct Options {
    /// Only kernels with this in their name, such as `solve` or `solve:120`. It can be repeated
    #[arg(long, value_name = "NAME", value_delimiter = ';', value_parser = kernel_name)]
    kernel: Vec<String>,
    /// Only this launch of each kernel, or these, counted from 1
    #[arg(long, value_name = "N[-M]")]
    launch: Option<LaunchRange>,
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
}

fn sum_up(reports: &Reports, options: &Options) -> Result<Outcome> {
    let results: Vec<Counts> = reports.results("check")?;
    if results.is_empty() {
        let why = "nothing was checked: the program used no device through Outboard";
        return Ok(Outcome::Empty(why.to_owned()));
    }
    let errors: u64 = results.iter().map(|counts| counts.errors).sum();
    let warnings: u64 = results.iter().map(|counts| counts.warnings).sum();
    if errors + warnings != 0 {
        let found = format!("{} and {}", counted(errors, "error"), counted(warnings, "warning"));
        let tint = if errors == 0 { Tint::Warning } else { Tint::Error };
        say_painted(&format!("check found {}", Paint::of(&std::io::stderr()).tint(tint, found)));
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
    let kernels = options.kernels().join(";");
    let launches = options.launches().map_or_else(String::new, |range| range.to_string());
    options.program.supervise(
        &["check"],
        &[
            ("OUTBOARD_CHECK", "on".as_ref()),
            ("OUTBOARD_CHECK_KERNEL", kernels.as_ref()),
            ("OUTBOARD_CHECK_LAUNCH", launches.as_ref()),
        ],
        Stdio::inherit(),
        crate::profile::report_if_any,
        |reports| sum_up(reports, options),
    )
}

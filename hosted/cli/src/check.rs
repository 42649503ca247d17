//! `outboard check`: each process prints what it finds, and this adds it up.

use crate::reports::Reports;
use crate::supervised::{Outcome, Program};
use anyhow::Result;
use outboard_engine::report::say_painted;
use outboard_tools::check::Counts;
use outboard_tools::{Paint, Tint, counted};
use std::process::{ExitCode, Stdio};

fn sum_up(reports: &Reports) -> Result<Outcome> {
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
    Ok(if errors == 0 { Outcome::Done } else { Outcome::FoundErrors })
}

pub(crate) fn run(program: &Program) -> ExitCode {
    program.supervise(
        &["check"],
        &[("OUTBOARD_CHECK", "on".as_ref())],
        Stdio::inherit(),
        crate::profile::report_if_any,
        sum_up,
    )
}

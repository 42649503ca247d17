//! `outboard check`: each process prints what it finds, and this adds it up.

use crate::reports::{Reports, total};
use crate::watched::{Outcome, Program};
use anyhow::Result;
use outboard::internal::say_painted;
use outboard::internal::watch::{Paint, Tint, counted};
use std::process::{ExitCode, Stdio};

fn sum_up(reports: &Reports) -> Result<Outcome> {
    let results = reports.results("check")?;
    if results.is_empty() {
        let why = "nothing was checked: the program used no device through Outboard";
        return Ok(Outcome::Empty(why.to_owned()));
    }
    let (errors, warnings) = (total(&results, "errors"), total(&results, "warnings"));
    if errors + warnings != 0 {
        let found = format!("{} and {}", counted(errors, "error"), counted(warnings, "warning"));
        let tint = if errors == 0 { Tint::Warning } else { Tint::Error };
        say_painted(&format!("check found {}", Paint::of(&std::io::stderr()).tint(tint, found)));
    }
    Ok(if errors == 0 { Outcome::Done } else { Outcome::FoundErrors })
}

pub(crate) fn run(program: &Program) -> ExitCode {
    program.watch(&["check"], &[("OUTBOARD_CHECK", "on".as_ref())], Stdio::inherit(), sum_up)
}

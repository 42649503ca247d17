//! Runs a program with a tool on, and collects what its processes deliver.

use crate::reports::Reports;
use crate::run::prepare;
use crate::status::{FAILURE, OUR_FAILURE, cannot_run, complain};
use anyhow::{Context, Result, anyhow};
use outboard_engine::say;
use outboard_process::forwarding;
use std::ffi::{OsStr, OsString};
use std::os::unix::process::ExitStatusExt;
use std::process::{ExitCode, ExitStatus, Stdio};

// What the tools' command lines share.
#[derive(clap::Args, Default)]
pub(crate) struct Program {
    /// Do not fail if the program gives the tool nothing to do, as an idle MPI rank may
    #[arg(long)]
    allow_empty: bool,
    /// The program and its arguments
    #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
    command: Vec<OsString>,
}

/// What a tool makes of the results of a run.
pub(crate) enum Outcome {
    Done,
    FoundErrors,
    /// There are none, for this reason.
    Empty(String),
}

/// Shows a profile that the settings asked for beside the command's own tool.
pub(crate) type ShowProfile = fn(&Reports) -> Result<()>;

/// A program that has ended.
struct Finished {
    status: ExitStatus,
    reports: Reports,
}

fn our_failure(error: anyhow::Error) -> ExitCode {
    complain(&error, OUR_FAILURE)
}

impl Program {
    /// Runs it on Outboard with these settings and standard output, and then has `report` read
    /// these `kinds` of result. The status is the program's, unless that is 0.
    pub(crate) fn supervise(
        &self,
        kinds: &[&str],
        settings: &[(&str, &OsStr)],
        output: Stdio,
        show_profile: ShowProfile,
        report: impl FnOnce(&Reports) -> Result<Outcome>,
    ) -> ExitCode {
        let finished = match self.run(settings, output) {
            Ok(finished) => finished,
            Err(status) => return status,
        };
        if finished.status.code().is_none() {
            // The shell would have said so.
            say(format_args!("the program ended with {}", finished.status));
        }
        let handed_on = finished
            .hand_on_all_but(kinds, show_profile)
            .context("another tool's results are lost");
        let succeeded = finished.status.success();
        // What did arrive is shown, even if more is missing.
        let outcome = report(&finished.reports);
        let losses = [finished.reports.check_complete(kinds), handed_on];
        let lost =
            losses.into_iter().filter_map(Result::err).map(our_failure).reduce(|first, _| first);
        if succeeded
            && lost.is_none()
            && let count @ 1.. = finished.reports.cut_short(kinds)
        {
            say(format_args!(
                "warning: {count} of the processes did not reach `exit`, so their reports end early"
            ));
        }
        let ours = match (outcome, lost) {
            (Ok(Outcome::FoundErrors), _) => ExitCode::from(FAILURE),
            (Err(error), _) => our_failure(error),
            (Ok(_), Some(failure)) => failure,
            (Ok(Outcome::Done), None) => ExitCode::SUCCESS,
            (Ok(Outcome::Empty(why)), None) if self.allow_empty || !succeeded => {
                say(format_args!("warning: {why}"));
                ExitCode::SUCCESS
            }
            (Ok(Outcome::Empty(why)), None) => {
                our_failure(anyhow!("{why}\n    if that is as it should be, add --allow-empty"))
            }
        };
        if succeeded { ours } else { finished.exit_code() }
    }

    /// An error has been printed, and is the status to exit with.
    fn run(&self, settings: &[(&str, &OsStr)], output: Stdio) -> Result<Finished, ExitCode> {
        let reports = Reports::new().map_err(our_failure)?;
        let checks = settings.iter().any(|&(name, _)| name == "OUTBOARD_CHECK");
        let mut prepared = prepare(&self.command, checks).map_err(our_failure)?;
        prepared
            .envs(settings.iter().copied())
            .env("OUTBOARD_REPORTS", reports.path())
            .env("OUTBOARD_COMMAND_FOLDER", reports.path())
            .stdout(output);
        forwarding::prepare(&mut prepared);
        let child = prepared.spawn().map_err(|error| cannot_run(&self.command[0], &error))?;
        let status = forwarding::wait(child).context("cannot wait for the program");
        Ok(Finished { status: status.map_err(our_failure)?, reports })
    }
}

impl Finished {
    /// Other tools may be on too, by a command around this one or by the settings.
    fn hand_on_all_but(&self, kinds: &[&str], show_profile: ShowProfile) -> Result<()> {
        match &outboard_engine::settings().reports {
            Some(outer) => self.reports.copy_all_but(kinds, outer),
            None => show_profile(&self.reports),
        }
    }

    /// The program's status, as a shell has it.
    fn exit_code(&self) -> ExitCode {
        let code = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        ExitCode::from(code.map_or(OUR_FAILURE, |code| code as u8))
    }
}

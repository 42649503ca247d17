//! Runs a program with a tool on, and collects what its processes deliver.

use crate::run::prepare;
use crate::status::{FAILURE, OUR_FAILURE, cannot_run, complain};
use crate::tie::{tie, wait_passing_on_signals};
use anyhow::{Context, Result, anyhow};
use outboard::internal::say;
use serde_json::Value;
use std::ffi::{OsStr, OsString};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::process::ExitStatusExt;
use std::path::PathBuf;
use std::process::{ExitCode, ExitStatus, Stdio};
use tempfile::TempDir;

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

/// A program that has ended.
pub(crate) struct Finished {
    status: ExitStatus,
    reports: TempDir,
}

/// The sum of one count in the results of all processes.
pub(crate) fn total(results: &[Value], count: &str) -> u64 {
    results.iter().filter_map(|result| result[count].as_u64()).sum()
}

fn our_failure(error: anyhow::Error) -> ExitCode {
    complain(&error, OUR_FAILURE)
}

impl Program {
    /// Runs it on Outboard with these settings and standard output, and then has `report` read
    /// these `kinds` of result. The status is the program's, unless that is 0.
    pub(crate) fn watch(
        &self,
        kinds: &[&str],
        settings: &[(&str, &OsStr)],
        output: Stdio,
        report: impl FnOnce(&Finished) -> Result<Outcome>,
    ) -> ExitCode {
        let finished = match self.run(settings, output) {
            Ok(finished) => finished,
            Err(status) => return status,
        };
        if finished.status.code().is_none() {
            // The shell would have said so.
            say(format_args!("the program ended with {}", finished.status));
        }
        if let Err(error) = finished.hand_on_all_but(kinds) {
            say(format_args!("warning: another tool's results are lost: {error:#}"));
        }
        let succeeded = finished.status.success();
        let ours = match report(&finished) {
            Ok(Outcome::Done) => ExitCode::SUCCESS,
            Ok(Outcome::FoundErrors) => ExitCode::from(FAILURE),
            Ok(Outcome::Empty(why)) if self.allow_empty || !succeeded => {
                say(format_args!("warning: {why}"));
                ExitCode::SUCCESS
            }
            Ok(Outcome::Empty(why)) => {
                our_failure(anyhow!("{why}\n    if that is as it should be, add --allow-empty"))
            }
            Err(error) => our_failure(error),
        };
        if succeeded { ours } else { finished.exit_code() }
    }

    /// An error has been printed, and is the status to exit with.
    fn run(&self, settings: &[(&str, &OsStr)], output: Stdio) -> Result<Finished, ExitCode> {
        let reports = tempfile::Builder::new()
            .prefix("outboard-")
            .permissions(std::fs::Permissions::from_mode(0o700))
            .tempdir()
            .context("cannot make a temporary folder for the results")
            .map_err(our_failure)?;
        let mut prepared = prepare(&self.command).map_err(our_failure)?;
        prepared
            .envs(settings.iter().copied())
            .env("OUTBOARD_REPORTS", reports.path())
            .stdout(output);
        tie(&mut prepared);
        let child = prepared.spawn().map_err(|error| cannot_run(&self.command[0], &error))?;
        let status = wait_passing_on_signals(child).context("cannot wait for the program");
        Ok(Finished { status: status.map_err(our_failure)?, reports })
    }
}

impl Finished {
    /// Other tools may be on too, by a command around this one or by the settings.
    fn hand_on_all_but(&self, kinds: &[&str]) -> Result<()> {
        let Some(outer) = &outboard::internal::settings().reports else {
            return if kinds.contains(&"profile") {
                Ok(())
            } else {
                crate::profile::report_if_any(self)
            };
        };
        for entry in self.reports.path().read_dir()? {
            let name = entry?.file_name().to_string_lossy().into_owned();
            if name
                .split_once('.')
                .is_some_and(|(kind, _)| !kind.is_empty() && !kinds.contains(&kind))
            {
                std::fs::copy(self.reports.path().join(&name), outer.join(&name))
                    .with_context(|| format!("cannot write in {}", outer.display()))?;
            }
        }
        Ok(())
    }

    /// The program's status, as a shell has it.
    fn exit_code(&self) -> ExitCode {
        let code = self.status.code().or(self.status.signal().map(|signal| 128 + signal));
        ExitCode::from(code.map_or(OUR_FAILURE, |code| code as u8))
    }

    /// The files of this kind that its processes left, by rank and then by process.
    pub(crate) fn files(&self, kind: &str) -> Result<Vec<PathBuf>> {
        let (mut files, prefix) = (Vec::new(), format!("{kind}."));
        for entry in self.reports.path().read_dir().context("cannot list the results")? {
            let entry = entry?;
            files.extend(
                entry.file_name().to_string_lossy().starts_with(&prefix).then(|| entry.path()),
            );
        }
        files.sort();
        Ok(files)
    }

    /// What the tool delivered in each process. There is nothing if no process used Outboard.
    pub(crate) fn results(&self, tool: &str) -> Result<Vec<Value>> {
        let read = |path: &PathBuf| anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        let named = |path| read(&path).with_context(|| format!("cannot read {}", path.display()));
        self.files(tool)?.into_iter().map(named).collect()
    }
}

//! `outboard replay`: finds recordings, and gives each a process of its own, so that its addresses
//! are free and its crash costs the others nothing.

mod compare;
mod one;
mod shape;
mod stage;

use crate::status::{complain, say_error};
use anyhow::{Context, Result, bail, ensure};
use outboard_tools::record::{INPUT, OUTPUT};
use outboard_tools::{Paint, Tint};
use shape::Dimensions;
use stage::Unplaced;
use std::ffi::OsString;
use std::io::Write;
use std::os::unix::ffi::OsStrExt;
use std::os::unix::process::ExitStatusExt;
use std::path::{Path, PathBuf};
use std::process::ExitCode;

#[derive(clap::Args)]
#[command(
    after_help = "A recording holds machine code, which this runs with your rights. Replay only what you would run.\n\
    The status is 0 if every output matches, 1 if one differs or its kernel fails, and 2 if one cannot be replayed or compared."
)]
pub(crate) struct Options {
    /// A recording, or a folder of them
    #[arg(value_name = "DIR")]
    folder: PathBuf,
    /// Teams (blocks) in place of those recorded
    #[arg(long, value_name = "X[,Y[,Z]]")]
    teams: Option<Dimensions>,
    /// Threads in each team, in place of those recorded
    #[arg(long, value_name = "X[,Y[,Z]]")]
    threads: Option<Dimensions>,
    /// Timed runs after the one that is compared, each from the recorded memory
    #[arg(long, value_name = "N", default_value_t = 5)]
    repeat: u32,
    /// Check the files and describe them, and run nothing
    #[arg(long, conflicts_with_all = ["teams", "threads", "repeat"])]
    list: bool,
    /// Run one recording in this very process, for a debugger or profiler
    #[arg(long, conflicts_with = "list")]
    in_process: bool,
    /// Say nothing, and end with a status of its own, if the recorded addresses are taken
    #[arg(long, hide = true, requires = "in_process")]
    may_retry: bool,
}

/// The status that `--may-retry` asks for.
const TRY_AGAIN: u8 = 75;
/// How many processes a recording gets. Memory from CUDA's own allocator was where the driver now
/// may be by chance.
const TRIES: u32 = 4;

/// How a replay went, the worst last. Each is an exit status.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
enum Verdict {
    Good = 0,
    Wrong = 1,
    Refused = 2,
}

/// Prints a line at once, since the next thing may crash. A reader that has gone is no error.
fn print(line: impl core::fmt::Display) {
    let _ = writeln!(std::io::stdout(), "{line}");
}

fn row(name: &str, text: impl core::fmt::Display) {
    print(format_args!("  {name:<8}  {text}"));
}

fn tinted(tint: Tint, text: impl core::fmt::Display) -> String {
    Paint::of(&std::io::stdout()).tint(tint, text)
}

/// `folder` if it is a recording, or else those in it. Hidden ones are unfinished drafts.
fn recordings(folder: &Path) -> Result<Vec<PathBuf>> {
    let has_files = |folder: &Path| [INPUT, OUTPUT].iter().any(|name| folder.join(name).is_file());
    if has_files(folder) {
        return Ok(vec![folder.to_owned()]);
    }
    let mut found = Vec::new();
    for entry in folder.read_dir().with_context(|| format!("cannot list {}", folder.display()))? {
        let entry = entry?;
        let is_draft = entry.file_name().as_bytes().starts_with(b".");
        found.extend(Some(entry.path()).filter(|path| !is_draft && has_files(path)));
    }
    ensure!(!found.is_empty(), "there is no recording in {}", folder.display());
    found.sort();
    Ok(found)
}

/// Under `outboard run`, since an image for the CPU device names `libomptarget` as a library.
fn in_child(recording: &Path, options: &Options, tries: u32) -> Result<Verdict> {
    let mut command: Vec<OsString> = vec![std::env::current_exe()?.into()];
    command.extend(
        ["replay", "--in-process", &format!("--repeat={}", options.repeat)].map(Into::into),
    );
    command.extend(options.teams.map(|teams| format!("--teams={teams}").into()));
    command.extend(options.threads.map(|threads| format!("--threads={threads}").into()));
    command.extend((tries > 1).then(|| "--may-retry".into()));
    command.extend(["--".into(), recording.into()]);
    let status = crate::run::prepare(&command, false)?.status()?;
    Ok(match (status.code(), status.signal()) {
        (Some(0), _) => Verdict::Good,
        (Some(1), _) => Verdict::Wrong,
        (Some(2), _) => Verdict::Refused,
        (Some(code), _) if code == i32::from(TRY_AGAIN) && tries > 1 => {
            in_child(recording, options, tries - 1)?
        }
        (_, Some(libc::SIGKILL | libc::SIGTERM | libc::SIGINT)) => {
            bail!("it was ended by {status}")
        }
        _ => {
            row(
                "output",
                tinted(
                    Tint::Error,
                    format_args!("none: the kernel ended the process, with {status}"),
                ),
            );
            Verdict::Wrong
        }
    })
}

pub(crate) fn run(options: &Options) -> ExitCode {
    let found = recordings(&options.folder).and_then(|found| {
        ensure!(
            !options.in_process || found.len() == 1,
            "--in-process takes one recording, and there are {}",
            found.len()
        );
        Ok(found)
    });
    let found = match found {
        Ok(found) => found,
        Err(error) => return complain(&error, Verdict::Refused as u8),
    };
    let replay = |recording: &PathBuf| {
        let verdict = match (options.list, options.in_process) {
            (true, _) => one::list(recording),
            (_, true) => one::replay(recording, options),
            _ => in_child(recording, options, TRIES),
        };
        verdict.unwrap_or_else(|error| {
            if options.may_retry && error.downcast_ref().is_some_and(Unplaced::is_chance) {
                std::process::exit(TRY_AGAIN.into());
            }
            say_error(&error.context(format!("cannot replay {}", recording.display())));
            Verdict::Refused
        })
    };
    let verdicts: Vec<_> = found.iter().map(replay).collect();
    let count = |verdict| verdicts.iter().filter(|&&it| it == verdict).count();
    if verdicts.len() > 1 && !options.list {
        let [good, wrong, refused] = [Verdict::Good, Verdict::Wrong, Verdict::Refused].map(count);
        print(format_args!(
            "{} recordings: {good} matched, {wrong} did not, {refused} could not be compared",
            verdicts.len()
        ));
    }
    let worst = verdicts.into_iter().max().unwrap_or(Verdict::Refused);
    if options.in_process {
        stage::leave(worst as u8);
    }
    ExitCode::from(worst as u8)
}

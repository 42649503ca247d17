//! The `outboard` command.

mod check;
mod demo;
mod info;
mod inspect;
mod library;
mod manual;
mod merge;
mod profile;
mod record;
mod replay;
mod reports;
mod run;
mod status;
mod supervised;

use clap::{CommandFactory, Parser, Subcommand};
use status::{FAILURE, OUR_FAILURE, complain};
use std::ffi::OsString;
use std::io::{ErrorKind, Write};
use std::path::PathBuf;
use std::process::ExitCode;

/// A GPU offload runtime for unchanged OpenMP and OpenACC programs.
#[derive(Parser)]
#[command(name = "outboard", version)]
struct Cli {
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Run a program on Outboard in place of its compiler's offload runtime
    Run {
        /// The program and its arguments
        #[arg(required = true, trailing_var_arg = true, value_name = "PROGRAM")]
        command: Vec<OsString>,
    },
    /// Run a program, and save its kernels with their memory for `outboard replay`
    Record(record::Options),
    /// Run recorded kernels alone, compare their output and time them. This runs the code in them
    Replay(replay::Options),
    /// Run a program, and show where its offloading takes time and where it wastes it
    Profile(profile::Options),
    /// Run a program, and report bad frees, overruns and mapping mistakes
    Check(check::Options),
    /// Print a folder that puts programs on Outboard when it is first in LD_LIBRARY_PATH
    LibDir,
    /// List the devices, or say what a program needs and whether this machine will serve it
    Info {
        /// A program or shared library, which is not run
        program: Option<OsString>,
        /// Print JSON
        #[arg(long)]
        json: bool,
    },
    /// Run a heat stencil on the best device, and check it against the host
    Demo,
    /// Print a script that completes this command in a shell
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write the manual pages, for a package
    #[command(hide = true)]
    ManPages { folder: PathBuf },
}

/// Prints the help, or what is wrong with the command line. clap's own status for that is 2, which
/// would pass for the program's.
fn usage(error: &clap::Error) -> ExitCode {
    let runs_a_program =
        |name: OsString| ["run", "check", "profile", "record"].iter().any(|it| name == *it);
    if !error.use_stderr() || !std::env::args_os().nth(1).is_some_and(runs_a_program) {
        error.exit();
    }
    let _ = error.print();
    ExitCode::from(OUR_FAILURE)
}

fn main() -> ExitCode {
    let command = match Cli::try_parse() {
        Ok(cli) => cli.command,
        Err(error) => return usage(&error),
    };
    if !matches!(command, Command::LibDir | Command::Completions { .. } | Command::ManPages { .. })
        && let Some((name, value)) = outboard_engine::settings::warn_for_children()
    {
        // SAFETY: there is no other thread yet.
        unsafe { std::env::set_var(name, value) };
    }
    let mut status = ExitCode::SUCCESS;
    let output = match command {
        Command::Run { command } => return run::run(&command),
        Command::Record(options) => return record::run(&options),
        Command::Replay(options) => return replay::run(&options),
        Command::Profile(options) => return profile::run(&options),
        Command::Check(options) => return check::run(&options),
        Command::LibDir => library::link_folder().map(|folder| format!("{}\n", folder.display())),
        Command::Info { program: Some(program), json } => {
            inspect::Report::of(&program).and_then(|report| {
                status = ExitCode::from(if report.is_served { 0 } else { FAILURE });
                Ok(if json { serde_json::to_string_pretty(&report)? + "\n" } else { report.text() })
            })
        }
        Command::Info { program: None, json } => Ok(if json { info::json() } else { info::text() }),
        Command::Demo => demo::run(),
        Command::Completions { shell } => manual::completions(shell, &Cli::command()),
        Command::ManPages { folder } => {
            manual::write_pages(Cli::command(), &folder).map(|()| String::new())
        }
    };
    let printed = output.and_then(|text| match std::io::stdout().write_all(text.as_bytes()) {
        Err(error) if error.kind() != ErrorKind::BrokenPipe => Err(error.into()),
        _ => Ok(()),
    });
    printed.map_or_else(|error| complain(&error, FAILURE), |()| status)
}

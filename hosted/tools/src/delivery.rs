//! How a process hands its tools' results to the command around it, and how the command learns
//! that one is missing.
//!
//! Each tool of each process has a name, `TOOL.RANK.PID.TIME`, which takes these extensions:
//!
//! | Extension | Means |
//! |---|---|
//! | [`RESULT`] | The result, or as much as there is so far |
//! | [`UNFINISHED`] | The process has opened a device, and has not come to its last report |
//! | [`LOST`] | The newest result could not be written |
//!
//! The last two are markers. They are empty folders, because making one needs no file descriptor.
//! A process that cannot even make those, as on another machine, tells by its exit status.

use super::output::{AtomicFile, rank};
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use outboard_engine::settings::Profiling;
use outboard_engine::{say, settings};
use std::io::ErrorKind;
use std::path::{Path, PathBuf};
use std::sync::LazyLock;
use std::time::UNIX_EPOCH;

/// The extension of a result.
pub const RESULT: &str = "json";
/// The extension of the marker of a process that has more to report.
pub const UNFINISHED: &str = "unfinished";
/// The extension of the marker of a result that could not be written.
pub const LOST: &str = "lost";
/// The exit status for a failure of Outboard's and not the program's, as `env` has it.
pub const OUR_FAILURE: u8 = 125;

// These hold a process's id and not a flag, so that a forked child does not inherit them.
static ANNOUNCED: AtomicU32 = AtomicU32::new(0);
static UNHEARD: AtomicU32 = AtomicU32::new(0);

fn file_name(tool: &str, extension: &str) -> String {
    // The process id alone is not unique: it survives an `exec`, and other machines use the same
    // ids.
    static BEGAN: LazyLock<u128> =
        LazyLock::new(|| UNIX_EPOCH.elapsed().unwrap_or_default().as_nanos());
    let (rank, process) = (rank().unwrap_or(0), outboard_process::faults::reported_process());
    format!("{tool}.{rank:06}.{process:010}.{}.{extension}", *BEGAN)
}

/// The id of the process that left a file of this name.
pub fn process_of(file_name: &str) -> Option<u32> {
    file_name.split('.').nth(2)?.parse().ok()
}

/// This process's file in the folder of results, if there is one.
pub(crate) fn report_path(kind: &str) -> Option<PathBuf> {
    Some(settings().reports.as_ref()?.join(file_name(kind, RESULT)))
}

/// Markers go to the command's own folder, so it also notices results that were sent elsewhere.
fn marker(tool: &str, extension: &str) -> Option<PathBuf> {
    Some(settings().command_folder.as_ref()?.join(file_name(tool, extension)))
}

fn mark(tool: &str, extension: &str) {
    let made = marker(tool, extension).map(std::fs::create_dir);
    if matches!(made, Some(Err(error)) if error.kind() != ErrorKind::AlreadyExists) {
        UNHEARD.store(std::process::id(), Relaxed);
    }
}

fn unmark(tool: &str, extension: &str) {
    // If the marker cannot be removed, the command takes the result for lost, which is the safe
    // mistake.
    let _ = marker(tool, extension).map(std::fs::remove_dir);
}

fn tools_that_deliver() -> impl Iterator<Item = &'static str> {
    let settings = settings();
    let tools = [
        ("check", settings.check),
        ("profile", settings.profile != Profiling::Off),
        ("record", settings.record_to.is_some()),
    ];
    tools.into_iter().filter_map(|(tool, is_on)| is_on.then_some(tool))
}

/// Tells the command to expect results from this process, unless that has been done.
pub(super) fn announce() {
    if ANNOUNCED.swap(std::process::id(), Relaxed) != std::process::id() {
        tools_that_deliver().for_each(|tool| mark(tool, UNFINISHED));
    }
}

/// Tells the command that the tools have made their last reports. A result that was sent elsewhere
/// still counts as missing.
pub(super) fn conclude() {
    ANNOUNCED.store(std::process::id(), Relaxed);
    for tool in tools_that_deliver() {
        if marker(tool, RESULT).is_some_and(|result| result.exists()) {
            unmark(tool, UNFINISHED);
        }
    }
}

/// Leaves a tool's result for the command, in place of this process's earlier one. Returns whether
/// that was done; if not, the tool should print it.
pub(crate) fn deliver(tool: &str, result: &impl serde::Serialize) -> bool {
    let is_written = report_path(tool).is_some_and(|path| write(tool, &path, result));
    if is_written {
        unmark(tool, LOST);
    }
    is_written
}

/// Leaves one more of a list of results, in a file of its own. So the cost of each does not grow with
/// their number, and the copy of the process that reports a fault can add to them.
pub(crate) fn deliver_another(kind: &str, result: &impl serde::Serialize) {
    static COUNT: AtomicU32 = AtomicU32::new(0);
    let (number, writer) = (COUNT.fetch_add(1, Relaxed), std::process::id());
    let name = file_name(kind, &format!("{number:010}.{writer}.{RESULT}"));
    settings().reports.as_ref().inspect(|folder| _ = write(kind, &folder.join(name), result));
}

fn write(kind: &str, path: &Path, result: &impl serde::Serialize) -> bool {
    let written = AtomicFile::create(path).and_then(|mut file| {
        serde_json::to_writer(&mut file, result)?;
        file.commit()
    });
    if let Err(error) = &written {
        say(format_args!("warning: cannot write {}: {error}", path.display()));
        mark(kind, LOST);
    }
    written.is_ok()
}

/// At exit: if the command could not be reached at all, turns a status of 0 into a failure.
pub(super) fn fail_if_unheard() {
    if UNHEARD.load(Relaxed) == std::process::id() {
        outboard_process::exit::turn_success_into(OUR_FAILURE, || {
            say(format_args!(
                "error: this process's report is lost, because it cannot write in the command's folder; \
                 under a launcher or another user, start the command there too"
            ));
        });
    }
}

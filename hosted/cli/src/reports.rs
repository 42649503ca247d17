//! The folder in which a program's processes leave their tools' results. The runtime's module
//! `tools::delivery` describes its files.

use anyhow::{Context, Result, bail, ensure};
use outboard_tools::{LOST, RESULT, UNFINISHED, process_of};
use serde::de::DeserializeOwned;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};
use tempfile::TempDir;

/// A file that is put there first. If it has gone, then so may any result.
const SEAL: &str = "seal";

pub(crate) struct Reports(TempDir);

fn process(file: &Path) -> u32 {
    file.file_name().and_then(|name| process_of(name.to_str()?)).unwrap_or(0)
}

/// A zombie has ended, and only waits for a parent to ask how.
fn is_running(process: u32) -> bool {
    let status = std::fs::read(format!("/proc/{process}/stat")).unwrap_or_default();
    // The state follows the name, which is in brackets and may hold any byte.
    let state = status.rsplit(|&byte| byte == b')').next().and_then(|rest| rest.get(1));
    state.is_some_and(|state| !b"ZX".contains(state))
}

impl Reports {
    pub(crate) fn new() -> Result<Self> {
        let make = || {
            let private = std::fs::Permissions::from_mode(0o700);
            let folder =
                tempfile::Builder::new().prefix("outboard-").permissions(private).tempdir()?;
            std::fs::write(folder.path().join(SEAL), "").map(|()| Self(folder))
        };
        make().context("cannot make a temporary folder for the results")
    }

    pub(crate) fn path(&self) -> &Path {
        self.0.path()
    }

    /// Those of the kinds that `wanted` picks, by kind, rank and process. Drafts have no kind.
    fn entries(&self, wanted: impl Fn(&str) -> bool) -> Result<Vec<PathBuf>> {
        ensure!(
            self.path().join(SEAL).exists(),
            "reports may be lost: {} was emptied or removed while the program ran",
            self.path().display()
        );
        let mut entries = Vec::new();
        for entry in self.path().read_dir().context("cannot list the results")? {
            let entry = entry?;
            let name = entry.file_name().to_string_lossy().into_owned();
            if name.split_once('.').is_some_and(|(kind, _)| !kind.is_empty() && wanted(kind)) {
                entries.push(entry.path());
            }
        }
        entries.sort();
        Ok(entries)
    }

    /// The files or markers of one kind that have this extension.
    pub(crate) fn files(&self, kind: &str, extension: &str) -> Result<Vec<PathBuf>> {
        let mut files = self.entries(|found| found == kind)?;
        files.retain(|file| file.extension().is_some_and(|found| found == extension));
        Ok(files)
    }

    /// What the tool delivered in each process. There is nothing if no process used Outboard.
    pub(crate) fn results<T: DeserializeOwned>(&self, tool: &str) -> Result<Vec<T>> {
        let read = |path: &PathBuf| anyhow::Ok(serde_json::from_slice(&std::fs::read(path)?)?);
        let named = |path| read(&path).with_context(|| format!("cannot read {}", path.display()));
        self.files(tool, RESULT)?.into_iter().map(named).collect()
    }

    /// Fails if a process that used a device has not delivered its result of one of these tools.
    pub(crate) fn check_complete(&self, tools: &[&str]) -> Result<()> {
        // Reading the results has failed for the same reason, and said so.
        let Ok(entries) = self.entries(|kind| tools.contains(&kind)) else { return Ok(()) };
        let why_lost = |entry: &PathBuf| match entry.extension()?.to_str()? {
            LOST => Some("it could not be written"),
            UNFINISHED if is_running(process(entry)) => Some("the process is still running"),
            UNFINISHED if entry.with_extension(LOST).exists() => None,
            UNFINISHED if !entry.with_extension(RESULT).exists() => Some(
                "the process was killed, left by `_exit` or `exec`, or had OUTBOARD_REPORTS changed",
            ),
            _ => None,
        };
        let mut losses =
            entries.iter().filter_map(|entry| Some((process(entry), why_lost(entry)?)));
        let Some((process, why)) = losses.next() else { return Ok(()) };
        match losses.count() {
            0 => bail!("the report of process {process} is lost: {why}"),
            more => bail!("the reports of process {process} and {more} more are lost: {why}"),
        }
    }

    /// How many processes have not come to the last report of these tools.
    pub(crate) fn cut_short(&self, tools: &[&str]) -> usize {
        tools.iter().flat_map(|tool| self.files(tool, UNFINISHED)).flatten().count()
    }

    /// Hands what other tools left to the folder of a command around this one.
    pub(crate) fn copy_all_but(&self, kinds: &[&str], outer: &Path) -> Result<()> {
        for entry in self.entries(|kind| !kinds.contains(&kind))? {
            let copy = outer.join(entry.file_name().unwrap_or_default());
            let copied = match entry.is_dir() {
                true => std::fs::create_dir(copy),
                false => std::fs::copy(entry, copy).map(drop),
            };
            copied.with_context(|| format!("cannot write in {}", outer.display()))?;
        }
        Ok(())
    }
}

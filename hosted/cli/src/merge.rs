//! `outboard profile --merge`: reads the profiles that a job's ranks have written.

use anyhow::{Context, Result, ensure};
use outboard_tools::destination;
use outboard_tools::profile::schema::{Report, VERSION};
use serde::Deserialize;
use serde_json::Value;
use std::collections::HashMap;
use std::fs::File;
use std::io::BufReader;
use std::path::{Path, PathBuf};

#[derive(Deserialize)]
struct Profiles {
    processes: Vec<Report>,
}

/// The sum of all the counts in a value, unless it overflows.
fn total(value: &Value, start: u64) -> Option<u64> {
    match value {
        Value::Array(items) => items.iter().try_fold(start, |sum, item| total(item, sum)),
        Value::Object(members) => members.values().try_fold(start, |sum, item| total(item, sum)),
        other => start.checked_add(other.as_u64().unwrap_or(0)),
    }
}

/// `sum` is that of the numbers in all files so far. If it fits, so does any sum that merging makes.
fn read_one(path: &Path, sum: &mut u64) -> Result<Vec<Report>> {
    const NO_PROFILE: &str = "it is not a profile from `outboard profile --json`";
    let value: Value =
        serde_json::from_reader(BufReader::new(File::open(path)?)).map_err(|error| {
            let is_io = error.is_io();
            let error = anyhow::Error::new(error);
            if is_io { error } else { error.context(NO_PROFILE) }
        })?;
    let version = value.get("version").and_then(Value::as_u64).context(NO_PROFILE)?;
    ensure!(version == VERSION, "it has version {version}, and this release reads {VERSION}");
    *sum = total(&value["processes"], *sum).context("its numbers are too large to add up")?;
    Ok(Profiles::deserialize(value).context(NO_PROFILE)?.processes)
}

/// The processes in these files, by rank. None of the files may be the `output`.
pub(crate) fn read(paths: &[PathBuf], output: Option<&Path>) -> Result<Vec<Report>> {
    let output = output.map(destination).transpose()?;
    let (mut processes, mut found_in, mut sum) = (Vec::new(), HashMap::new(), 0);
    for path in paths {
        let name = path.display();
        for process in read_one(path, &mut sum).with_context(|| format!("cannot read {name}"))? {
            let identity = (process.host.clone(), process.pid, process.rank, process.wall_ns);
            if let Some(earlier) = found_in.insert(identity, path) {
                let (pid, earlier) = (process.pid, earlier.display());
                anyhow::bail!(
                    "process {pid} is in both {earlier} and {name}, and would count twice"
                );
            }
            processes.push(process);
        }
        ensure!(
            output.is_none() || output != destination(path).ok(),
            "cannot write the merged profile to {name}, which is one of its parts"
        );
    }
    ensure!(!processes.is_empty(), "there is no profile: none of the files has a process");
    processes.sort_by_key(|process| process.rank);
    Ok(processes)
}

//! A profile as it goes to the command, and from there to the user with `--json`.
//! `docs/profiling.md` says what each member means. A member with a default is missing from the files
//! of earlier releases, which can be merged too.

#![allow(missing_docs, reason = "the manual describes the members")]

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// The version of the JSON. New members do not change it.
pub const VERSION: u64 = 1;

/// One process's profile.
#[derive(Debug, Default, Deserialize, Serialize)]
pub struct Report {
    pub program: String,
    #[serde(default)]
    pub host: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub exited: bool,
    pub wall_ns: u64,
    #[serde(default)]
    pub search_ns: u64,
    #[serde(default)]
    pub early_start_ns: u64,
    #[serde(default)]
    pub starts_early: bool,
    pub lines: Vec<Line>,
    pub devices: Vec<DeviceMemory>,
    pub waste: Option<Vec<Waste>>,
    #[serde(default)]
    pub advice: Vec<Advice>,
    pub trace: Option<TraceSize>,
}

impl Report {
    /// The length of the run without the search for waste.
    pub(super) fn own_ns(&self) -> u64 {
        self.wall_ns.saturating_sub(self.search_ns)
    }
}

/// The profiles of one program's processes, added up.
#[derive(Debug, Serialize)]
pub struct Merged {
    pub processes: u64,
    pub sum: Report,
    pub slowest_ns: BTreeMap<String, u64>,
}

/// The calls on one source line.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Line {
    pub place: String,
    pub file: String,
    pub line: u32,
    pub function: String,
    pub construct: String,
    pub calls: u64,
    #[serde(default)]
    pub deferrable_calls: u64,
    pub constructs: BTreeMap<String, u64>,
    pub kernels: Vec<Kernel>,
    pub kernel_ns: u64,
    pub transfer_ns: u64,
    #[serde(default)]
    pub to_host_ns: u64,
    pub overhead_ns: u64,
    pub to_device_bytes: u64,
    pub to_host_bytes: u64,
    pub on_device_bytes: u64,
}

impl Line {
    pub(super) fn total_ns(&self) -> u64 {
        self.kernel_ns + self.transfer_ns + self.overhead_ns
    }
}

/// The launches of one kernel from one line.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Kernel {
    pub name: String,
    pub launches: u64,
    pub timed_launches: u64,
    pub kernel_ns: u64,
}

/// The memory of one device.
#[derive(Debug, Deserialize, Serialize)]
pub struct DeviceMemory {
    pub device: String,
    pub name: String,
    pub peak_bytes: u64,
    pub peak_place: Option<String>,
    pub pools: Vec<Pool>,
}

/// One of its pools.
#[derive(Debug, Deserialize, Serialize)]
pub struct Pool {
    pub name: String,
    pub allocations: u64,
    pub driver_allocations: u64,
    pub peak_in_use_bytes: u64,
    pub peak_reserved_bytes: u64,
    pub in_use_bytes: u64,
}

/// Time that one line loses in one way.
#[derive(Clone, Debug, Default, Deserialize, Serialize)]
pub struct Waste {
    pub kind: String,
    pub variable: Option<String>,
    pub place: String,
    pub file: String,
    pub line: u32,
    pub count: u64,
    pub bytes: u64,
    pub lost_ns: u64,
    pub problem: String,
    pub fix: String,
}

/// A change that would save time.
#[derive(Debug, Deserialize, Serialize)]
pub struct Advice {
    pub kind: String,
    pub saves_ns: u64,
    pub places: Vec<String>,
    pub variable: Option<String>,
    pub count: u64,
    pub problem: String,
    pub fix: String,
}

/// How much of the timeline was kept.
#[derive(Debug, Deserialize, Serialize)]
pub struct TraceSize {
    pub slices: u64,
    pub left_out: u64,
}

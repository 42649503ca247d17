//! A profile as it goes to the command, and from there to the user with `--json`.
//! `docs/profiling.md` says what each member means.

#![allow(missing_docs, reason = "the manual describes the members")]

use serde::{Deserialize, Serialize};
use std::collections::BTreeMap;

/// One process's profile.
#[derive(Debug, Deserialize, Serialize)]
pub struct Report {
    pub program: String,
    pub pid: u32,
    pub rank: Option<u32>,
    pub exited: bool,
    pub wall_ns: u64,
    pub lines: Vec<Line>,
    pub devices: Vec<DeviceMemory>,
    pub waste: Option<Vec<Waste>>,
    pub trace: Option<TraceSize>,
}

/// The calls on one source line.
#[derive(Debug, Deserialize, Serialize)]
pub struct Line {
    pub place: String,
    pub file: String,
    pub line: u32,
    pub function: String,
    pub construct: String,
    pub calls: u64,
    pub constructs: BTreeMap<String, u64>,
    pub kernels: Vec<Kernel>,
    pub kernel_ns: u64,
    pub transfer_ns: u64,
    pub overhead_ns: u64,
    pub to_device_bytes: u64,
    pub to_host_bytes: u64,
    pub on_device_bytes: u64,
}

/// The launches of one kernel from one line.
#[derive(Debug, Deserialize, Serialize)]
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
#[derive(Debug, Deserialize, Serialize)]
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

/// How much of the timeline was kept.
#[derive(Debug, Deserialize, Serialize)]
pub struct TraceSize {
    pub slices: u64,
    pub left_out: u64,
}

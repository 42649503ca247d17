//! The timeline, and its file in Chrome's trace format.

use super::rows::{Kind, Row};
use super::schema::TraceSize;
use super::{Profile, Transfer, labels};
use crate::delivery::report_path;
use crate::names;
use crate::output::{AtomicFile, own_path, rank};
use crate::terminal::Progress;
use core::cmp::{Ordering, Reverse};
use core::fmt;
use outboard_engine::report::printable_json;
use outboard_engine::{Device, settings};
use parking_lot::Mutex;
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;
use std::collections::BinaryHeap;
use std::io::{self, Write};
use std::path::{Path, PathBuf};

/// The first line of a trace. Each event has a line, so that traces can be joined without parsing.
pub const TRACE_HEAD: &str = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
/// Its last line.
pub const TRACE_TAIL: &str = "\n]}\n";

/// How many variables a slice names, and how many such lists are kept.
const MOST_NAMES: usize = 8;
const MOST_LISTS: usize = 16 << 10;

/// What a piece of work moves.
#[derive(Clone, Copy)]
pub(super) struct Cargo {
    pub(super) bytes: u64,
    pub(super) names: &'static str,
}

impl Cargo {
    pub(super) const NONE: Self = Self { bytes: 0, names: "" };
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) enum What {
    Call,
    /// The profile's own search for waste.
    Judging,
    Work(Kind),
    /// By its index among the row's kernels.
    Kernel(u32),
}

/// A stretch of time on a thread or a queue. They are ordered by length.
#[derive(Clone, Copy)]
pub(super) struct Slice {
    pub(super) track: u32,
    pub(super) start: u64,
    pub(super) len: u64,
    pub(super) row: &'static Row,
    pub(super) what: What,
    pub(super) cargo: Cargo,
    pub(super) estimated: bool,
}

impl Ord for Slice {
    fn cmp(&self, other: &Self) -> Ordering {
        self.len.cmp(&other.len)
    }
}

impl PartialOrd for Slice {
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Slice {
    fn eq(&self, other: &Self) -> bool {
        self.len == other.len
    }
}

impl Eq for Slice {}

/// Every slice until four fifths of the room is used, and then the longest.
#[derive(Default)]
struct Kept {
    first: Vec<Slice>,
    longest: BinaryHeap<Reverse<Slice>>,
    seen: u64,
}

pub(super) struct Trace {
    /// As the user gave it, but whole: the program may change its folder.
    path: PathBuf,
    room: usize,
    kept: Mutex<Kept>,
    lists: Mutex<FxHashSet<&'static str>>,
}

/// Nanoseconds, printed as the microseconds of the format.
struct Micro(u64);

impl fmt::Display for Micro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Slice {
    /// The members that it shares with others like it, escaped, and with `args` still open.
    fn description(&self) -> String {
        let named = |verb: &str| format!("{verb} {}", self.cargo.names).trim_end().to_owned();
        let (category, name) = match self.what {
            What::Call => ("host", labels::title(self.row)),
            What::Judging => ("profile", "finding waste".to_owned()),
            What::Kernel(index) => {
                ("kernel", self.row.totals().kernels[index as usize].name().to_owned())
            }
            What::Work(Kind::ToDevice) => ("transfer", named("upload")),
            What::Work(Kind::ToHost) => ("transfer", named("download")),
            What::Work(_) => ("transfer", named("on device")),
        };
        let (name, place) = (json!(name), json!(labels::place(self.row)));
        format!(r#""cat":"{category}","name":{name},"args":{{"place":{place}"#)
    }
}

impl Trace {
    pub(super) fn new(path: &Path, room: u32) -> Self {
        let path = std::path::absolute(path).unwrap_or_else(|_| path.to_owned());
        Self { path, room: room as usize, kept: Mutex::default(), lists: Mutex::default() }
    }

    pub(super) fn add(&self, slice: Slice) {
        let mut kept = self.kept.lock();
        kept.seen += 1;
        if kept.first.len() < self.room - self.room / 5 {
            kept.first.push(slice);
        } else if kept.longest.len() < self.room / 5 {
            kept.longest.push(Reverse(slice));
        } else if let Some(mut shortest) =
            kept.longest.peek_mut().filter(|shortest| shortest.0 < slice)
        {
            shortest.0 = slice;
        }
    }

    pub(super) fn cargo(&self, copies: &[Transfer]) -> Cargo {
        let mut list = String::new();
        let variables = copies.iter().filter_map(|copy| names::variable(copy.label));
        for (index, variable) in variables.take(MOST_NAMES + 1).enumerate() {
            list += if index == 0 { "" } else { ", " };
            list += if index == MOST_NAMES { "..." } else { &variable.name };
        }
        let mut lists = self.lists.lock();
        let names = lists.get(&*list).copied().or_else(|| {
            let list: &str = (lists.len() < MOST_LISTS).then(|| list.leak())?;
            lists.insert(list).then_some(list)
        });
        Cargo { bytes: copies.iter().map(|copy| copy.len).sum(), names: names.unwrap_or_default() }
    }

    fn write_tracks(profile: &Profile, slices: &[Slice], out: &mut AtomicFile) -> io::Result<()> {
        let pid = std::process::id();
        let name = rank()
            .map_or_else(labels::program, |rank| format!("{} (rank {rank})", labels::program()));
        let event = json!({"ph": "M", "name": "process_name", "pid": pid, "args": {"name": name}});
        out.write_all(printable_json(&event.to_string()).as_bytes())?;
        let mut name_track = |tid: u32, name: String| {
            let event = json!({"ph": "M", "name": "thread_name", "pid": pid, "tid": tid, "args": {"name": name}});
            write!(out, ",\n{event}")
        };
        let mut unnamed: FxHashSet<u32> = slices.iter().map(|slice| slice.track).collect();
        let lanes = profile.lanes.all();
        for device in Device::all() {
            let own = lanes
                .iter()
                .filter(|lane| core::ptr::eq(lane.device, device) && unnamed.remove(&lane.track));
            for (number, lane) in own.enumerate() {
                name_track(lane.track, format!("{} queue {number}", labels::device_label(device)))?;
            }
        }
        let thread = |tid| if tid == pid { "main thread" } else { "host thread" }.to_owned();
        unnamed.into_iter().try_for_each(|tid| name_track(tid, thread(tid)))
    }

    fn write_memory(profile: &Profile, out: &mut AtomicFile) -> io::Result<()> {
        let pid = std::process::id();
        for usage in Device::all().filter_map(|device| profile.memory.of(device)) {
            let name = json!(format!("{} memory", labels::device_label(usage.device)));
            for stretch in &usage.history.stretches {
                let points = [(stretch.start, stretch.most), (stretch.end, stretch.last)];
                for &(time, bytes) in &points[..1 + usize::from(stretch.most != stretch.last)] {
                    let time = Micro(time);
                    write!(
                        out,
                        ",\n{{\"ph\":\"C\",\"pid\":{pid},\"ts\":{time},\"name\":{name},\"args\":{{\"bytes\":{bytes}}}}}"
                    )?;
                }
            }
        }
        Ok(())
    }

    fn write_to(
        path: &Path,
        profile: &Profile,
        slices: &[Slice],
        thinned_from: Option<u64>,
    ) -> io::Result<()> {
        let (mut out, pid) = (AtomicFile::create(path)?, std::process::id());
        out.write_all(TRACE_HEAD.as_bytes())?;
        Self::write_tracks(profile, slices, &mut out)?;
        Self::write_memory(profile, &mut out)?;
        if let Some(time) = thinned_from.map(Micro) {
            let name = "only the longest slices are kept from here on";
            write!(
                out,
                ",\n{{\"ph\":\"i\",\"s\":\"p\",\"pid\":{pid},\"tid\":{pid},\"ts\":{time},\"name\":\"{name}\"}}"
            )?;
        }
        let mut progress = Progress::new("writing the trace", slices.len() as u64);
        let mut descriptions = FxHashMap::default();
        for (done, slice) in slices.iter().enumerate() {
            let key = (slice.row.id(), slice.what, slice.cargo.names.as_ptr());
            let description =
                descriptions.entry(key).or_insert_with(|| printable_json(&slice.description()));
            let (tid, start, len) = (slice.track, Micro(slice.start), Micro(slice.len));
            write!(
                out,
                ",\n{{\"ph\":\"X\",\"pid\":{pid},\"tid\":{tid},\"ts\":{start},\"dur\":{len},{description}"
            )?;
            if slice.cargo.bytes != 0 {
                write!(out, ",\"bytes\":{}", slice.cargo.bytes)?;
            }
            out.write_all(if slice.estimated { b",\"estimated\":true}}" } else { b"}}" })?;
            progress.reach(done as u64);
        }
        out.write_all(TRACE_TAIL.as_bytes())?;
        out.commit()
    }

    /// Writes the file, and returns how many slices it has and lacks, or what went wrong.
    pub(super) fn write(&self, profile: &Profile) -> Result<TraceSize, String> {
        let Kept { first: mut slices, longest, seen } = core::mem::take(&mut *self.kept.lock());
        let whole_until = slices.last().map(|last| last.start + last.len);
        slices.extend(longest.into_iter().map(|Reverse(slice)| slice));
        // Outer slices first, as viewers expect.
        slices.sort_unstable_by_key(|slice| (slice.start, Reverse(slice.len)));
        let left_out = seen - slices.len() as u64;
        // The command joins the traces of all its processes.
        let collected =
            report_path("trace").filter(|_| settings().profile != super::Profiling::Off);
        let path = collected.unwrap_or_else(|| own_path(&self.path));
        Self::write_to(&path, profile, &slices, whole_until.filter(|_| left_out != 0))
            .map_err(|error| format!("cannot write the trace {}: {error}", path.display()))?;
        Ok(TraceSize { slices: slices.len() as u64, left_out })
    }
}

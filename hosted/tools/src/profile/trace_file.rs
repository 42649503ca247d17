//! Writes the timeline to a file in Chrome's trace format.

use super::rows::Kind;
use super::schema::TraceSize;
use super::trace::{Kept, Slice, Trace, What};
use super::{Profile, labels};
use crate::delivery::report_path;
use crate::output::{AtomicFile, own_path, rank};
use crate::terminal::Progress;
use core::cmp::Reverse;
use core::fmt;
use outboard_engine::report::printable_json;
use outboard_engine::{Device, settings};
use rustc_hash::{FxHashMap, FxHashSet};
use serde_json::json;
use std::io::{self, Write};
use std::path::Path;

/// The first line of a trace. Each event has a line, so that traces can be joined without parsing.
pub const TRACE_HEAD: &str = "{\"displayTimeUnit\":\"ns\",\"traceEvents\":[\n";
/// Its last line.
pub const TRACE_TAIL: &str = "\n]}\n";

/// Nanoseconds, printed as the microseconds of the format.
struct Micro(u64);

impl fmt::Display for Micro {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}.{:03}", self.0 / 1000, self.0 % 1000)
    }
}

impl Slice {
    /// The JSON members that slices of the same row, kind and variables have in common. The object
    /// `args` is left open for more.
    fn description(&self) -> String {
        let named = |verb: &str| format!("{verb} {}", self.payload.names).trim_end().to_owned();
        let (category, name) = match self.what {
            What::Call => ("host", labels::title(self.row.name, self.row.site)),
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
        let timers = profile.timers.all();
        for device in Device::all() {
            let own = timers.iter().filter(|timer| {
                core::ptr::eq(timer.device, device) && unnamed.remove(&timer.track)
            });
            for (number, timer) in own.enumerate() {
                name_track(
                    timer.track,
                    format!("{} queue {number}", labels::device_label(device)),
                )?;
            }
        }
        let thread = |tid| if tid == pid { "main thread" } else { "host thread" }.to_owned();
        unnamed.into_iter().try_for_each(|tid| name_track(tid, thread(tid)))
    }

    fn write_memory(profile: &Profile, out: &mut AtomicFile) -> io::Result<()> {
        let pid = std::process::id();
        for usage in Device::all().filter_map(|device| profile.memory.of(device)) {
            let name = json!(format!("{} memory", labels::device_label(usage.device)));
            for interval in &usage.history.intervals {
                let points = [(interval.start, interval.most), (interval.end, interval.last)];
                for &(time, bytes) in &points[..1 + usize::from(interval.most != interval.last)] {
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
            let key = (slice.row.id(), slice.what, slice.payload.names.as_ptr());
            let description =
                descriptions.entry(key).or_insert_with(|| printable_json(&slice.description()));
            let (tid, start, len) = (slice.track, Micro(slice.start), Micro(slice.len));
            write!(
                out,
                ",\n{{\"ph\":\"X\",\"pid\":{pid},\"tid\":{tid},\"ts\":{start},\"dur\":{len},{description}"
            )?;
            if slice.payload.bytes != 0 {
                write!(out, ",\"bytes\":{}", slice.payload.bytes)?;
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

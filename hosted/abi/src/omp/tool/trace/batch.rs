//! Collects the records of one construct, and times its copies and its kernel on the device.
//!
//! They reach the tool together and in order. TAU lays an operation to the last construct that
//! began, and Score-P frees what it knows of a construct when it sees the end.

use super::super::link;
use super::buffers;
use super::record::{self, Body, DataOperation, Forms, Native, Record, device_time};
use super::state::{Collector, Trace};
use crate::omp::target::Target;
use core::ffi::c_int;
use outboard_core::driver::{Direction, Queue};
use outboard_core::internal::{Step, Work};
use outboard_core::observe::Happening;
use outboard_engine::observers::{is_housekeeping, unobserved};
use outboard_tools::{Anchor, Stamps, now};

/// What a record is about.
#[derive(Clone, Copy)]
pub(in crate::omp::tool) enum Subject {
    Construct {
        kind: c_int,
        endpoint: c_int,
        task: u64,
        caller: u64,
    },
    /// With its direction, if it is a copy.
    Data(DataOperation, Option<Direction>),
    Kernel {
        id: u64,
        requested: u32,
        granted: u32,
    },
}

/// The kinds of work that a queue is given.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Load {
    Copies(Direction),
    Kernel,
}

impl Subject {
    fn load(&self) -> Option<Load> {
        match *self {
            Self::Construct { .. } => None,
            Self::Data(_, direction) => direction.map(Load::Copies),
            Self::Kernel { .. } => Some(Load::Kernel),
        }
    }

    /// Its share in the time of a submission.
    fn weight(&self) -> u128 {
        if let Self::Data(operation, _) = self { operation.len.max(1).into() } else { 1 }
    }
}

struct Entry {
    construct: u64,
    subject: Subject,
    /// The type of its OMPT record, and whether it gets a native one.
    event: Option<c_int>,
    is_native: bool,
    /// When the tool was told of it, until the device's times are known.
    start: u64,
    end: u64,
    queue: u64,
}

/// Work that went to a queue in one piece.
struct Submission {
    stamps: Stamps,
    /// By the host's clock, it ran no earlier than this.
    began: u64,
    /// How long it took and when it was known to be over, once it is.
    outcome: Option<(u64, u64)>,
    /// The indices of the entries that it carries out.
    entries: Vec<usize>,
}

impl Submission {
    /// Call it as soon as the work is over. If the work was waited for before its second event was
    /// recorded, a driver that batches its queues would otherwise reach that event much later.
    fn settle(&mut self) {
        if self.outcome.is_none() {
            self.outcome = self.stamps.length().map(|len| (len, now()));
        }
    }
}

pub(in crate::omp::tool) struct Batch {
    /// Whether the copies come from a region's map clauses.
    is_region: bool,
    entries: Vec<Entry>,
    /// The entries whose work has not been submitted yet.
    announced: Vec<usize>,
    submissions: Vec<Submission>,
    /// How many `Submitting` steps await their `Submitted`, and whether the outermost is timed.
    depth: u32,
    is_timing: bool,
    /// It is dropped last, when the events are back in their pool.
    collector: Collector,
}

impl Batch {
    /// A new one, if the device's trace is running.
    pub(in crate::omp::tool) fn begin(target: &Target, is_region: bool) -> Option<Self> {
        Collector::new(target).map(|collector| Self {
            is_region,
            entries: Vec::new(),
            announced: Vec::new(),
            submissions: Vec::new(),
            depth: 0,
            is_timing: false,
            collector,
        })
    }

    pub(super) fn trace(&self) -> &'static Trace {
        self.collector.trace
    }

    /// The form that the tool enabled. If it enabled both, that of its callback.
    fn form(&self, forms: Forms, has_emi_callback: fn() -> bool) -> Option<c_int> {
        let wanted = self.collector.wanted;
        match (wanted.has(forms.plain), wanted.has(forms.emi)) {
            (false, false) => None,
            (true, true) if has_emi_callback() => Some(forms.emi),
            (true, _) => Some(forms.plain),
            (false, true) => Some(forms.emi),
        }
    }

    /// The flag that asks for native records of such work.
    fn native_flag(&self, load: Load) -> c_int {
        match load {
            Load::Kernel => record::KERNELS,
            Load::Copies(_) if self.is_region => record::IMPLICIT_COPIES,
            Load::Copies(_) => record::EXPLICIT_COPIES,
        }
    }

    pub(in crate::omp::tool) fn add(&mut self, construct: u64, subject: Subject) {
        let event = match subject {
            Subject::Construct { .. } => self.form(record::TARGET, || link::target_emi().is_some()),
            Subject::Data(..) => {
                self.form(record::DATA_OPERATION, || link::data_op_emi().is_some())
            }
            Subject::Kernel { .. } => self.form(record::SUBMIT, || link::submit_emi().is_some()),
        };
        let native = subject.load().map_or(0, |load| self.native_flag(load));
        let is_native = self.collector.wanted.native & native != 0;
        if event.is_some() || is_native {
            self.announced.extend(subject.load().map(|_| self.entries.len()));
            let start = now();
            self.entries.push(Entry {
                construct,
                subject,
                event,
                is_native,
                start,
                end: start,
                queue: 0,
            });
        }
    }

    fn take_announced(&mut self, load: Load) -> Vec<usize> {
        let is_such = |index: &mut usize| self.entries[*index].subject.load() == Some(load);
        self.announced.extract_if(.., is_such).collect()
    }

    fn submitting(&mut self, queue: Queue, work: Work<'_>) {
        let load = match work {
            Work::Kernel(_) => Load::Kernel,
            Work::Copies(direction) | Work::Rows { direction, .. } => Load::Copies(direction),
            _ => return,
        };
        let (entries, wanted) = (self.take_announced(load), self.collector.wanted);
        // A region's small downloads are queued behind its kernel, and announced once they are over.
        let is_ahead = self.is_region
            && load == Load::Copies(Direction::ToHost)
            && (wanted.has(record::DATA_OPERATION.plain)
                || wanted.has(record::DATA_OPERATION.emi)
                || wanted.native & self.native_flag(load) != 0);
        if is_ahead || !entries.is_empty() {
            let began = now();
            // SAFETY: the thread that is notifying us holds the queue's lease.
            let stamps = unsafe { Stamps::begin(self.trace().target.device, queue) };
            self.submissions.push(Submission { stamps, began, outcome: None, entries });
            self.is_timing = true;
        }
    }

    /// Takes note of a step that this thread makes on the batch's device.
    pub(in crate::omp::tool) fn follow(&mut self, happening: &Happening<'_>) {
        match *happening {
            _ if is_housekeeping() => {}
            Happening::Step(Step::Submitting { queue, work }) => {
                self.depth += 1;
                if self.depth == 1 {
                    self.submitting(queue, work);
                }
            }
            Happening::Step(Step::Submitted { .. }) => {
                self.depth = self.depth.saturating_sub(1);
                if self.depth == 0
                    && core::mem::take(&mut self.is_timing)
                    && let Some(last) = self.submissions.last_mut()
                {
                    // SAFETY: the thread that is notifying us holds the queue's lease.
                    unsafe { last.stamps.end() };
                }
            }
            Happening::Completed { queue, .. } if self.depth == 0 => {
                let on_it = self.submissions.iter_mut().filter(|it| it.stamps.queue() == queue);
                on_it.for_each(Submission::settle);
            }
            Happening::Step(Step::Delivered) => {
                let entries = self.take_announced(Load::Copies(Direction::ToHost));
                if let Some(ahead) = self.submissions.iter_mut().rfind(|it| it.entries.is_empty()) {
                    ahead.entries = entries;
                }
            }
            _ => {}
        }
    }

    /// Whether all the work that was announced has gone to a queue.
    pub(super) fn is_submitted(&self) -> bool {
        self.depth == 0 && self.announced.is_empty()
    }

    pub(super) fn thread(&self) -> u64 {
        self.collector.thread
    }

    pub(super) fn is_timed(&self) -> bool {
        !self.submissions.is_empty()
    }

    pub(super) fn uses(&self, queue: Queue) -> bool {
        self.submissions.iter().any(|it| it.stamps.queue() == queue)
    }

    /// Whether its work is over, so that reading its times would not wait.
    pub(super) fn is_over(&self) -> bool {
        self.submissions.iter().all(|it| it.stamps.has_passed() != Some(false))
    }

    /// Reads the times of its work, which is over. What the device cannot time keeps the instant at
    /// which it was issued.
    pub(in crate::omp::tool) fn read_times(&mut self) {
        let mut submissions = core::mem::take(&mut self.submissions);
        submissions.retain(|it| !it.entries.is_empty());
        if submissions.is_empty() {
            return;
        }
        submissions.iter_mut().for_each(Submission::settle);
        let device = self.trace().target.device;
        // SAFETY: the queue is leased to us.
        let set =
            || device.executor().with_queue(|it| Ok(unsafe { Anchor::set(device, it.queue()) }));
        let Ok(Some(anchor)) = unobserved(set) else { return };
        let place = |it: Submission| Some((anchor.start_of(&it.stamps)?, it.outcome?, it));
        let placed: Vec<_> = submissions.into_iter().filter_map(place).collect();
        // The anchor makes all of them late by the same amount, which is at least this.
        let lateness =
            placed.iter().map(|(start, (len, over), _)| (start + len).saturating_sub(*over));
        let (lateness, mut previous) = (lateness.max().unwrap_or(0), None);
        for (start, (len, over), Submission { stamps, began, entries, .. }) in placed {
            // Drivers round their times, which must not make the work of one queue overlap.
            let free = previous.filter(|&(queue, _)| queue == stamps.queue()).map_or(0, |it| it.1);
            let start = start.saturating_sub(lateness).max(began).max(free).min(over);
            let len = len.min(over - start);
            previous = Some((stamps.queue(), start + len));
            // Copies that were merged share their time by their sizes.
            let whole: u128 = entries.iter().map(|&it| self.entries[it].subject.weight()).sum();
            let after = |done: u128| start + (u128::from(len) * done / whole) as u64;
            let mut done = 0;
            for index in entries {
                let entry = &mut self.entries[index];
                entry.start = after(done);
                done += entry.subject.weight();
                (entry.end, entry.queue) = (after(done), stamps.queue().0);
            }
        }
    }

    fn records(&self) -> Vec<Record> {
        let (device, thread) = (self.trace().target.number as c_int, self.collector.thread);
        let mut records = Vec::with_capacity(self.entries.len());
        for &Entry { construct, subject, event, is_native, start, end, queue } in &self.entries {
            let (time, end) = (device_time(start), device_time(end));
            let (id, body) = match subject {
                Subject::Construct { kind, endpoint, task, caller } => {
                    let id = construct;
                    (
                        id,
                        Body {
                            construct: record::Construct {
                                kind,
                                endpoint,
                                device,
                                task,
                                id,
                                caller,
                            },
                        },
                    )
                }
                Subject::Data(mut data, _) => {
                    data.end = end;
                    (data.id, Body { data })
                }
                Subject::Kernel { id, requested, granted } => {
                    (id, Body { kernel: record::Kernel { id, requested, granted, end } })
                }
            };
            records.extend(event.map(|event| Record { event, time, thread, construct, body }));
            if let Some(load) = subject.load().filter(|_| is_native) {
                let name = match load {
                    Load::Kernel => c"kernel",
                    Load::Copies(Direction::ToDevice) => c"copy to device",
                    Load::Copies(Direction::ToHost) => c"copy to host",
                    Load::Copies(Direction::OnDevice) => c"copy on device",
                };
                let body = Body { native: Native::new(name, time, end, queue, id) };
                records.push(Record { event: record::NATIVE, time, thread, construct, body });
            }
        }
        records
    }

    /// Queues its records, without calling the tool.
    pub(super) fn queue(self) {
        buffers::queue(self.trace(), self.records());
    }

    /// Sends its records on their way. The tool may be called.
    pub(in crate::omp::tool) fn deliver(self) {
        self.queue();
        buffers::write();
    }
}

//! Follows a thread through each step of its call, and attributes time and bytes to the call's row.
//!
//! A call's overhead is what is left of its time after its device work, its waits, start-up and the
//! profile's own search for waste have been taken off.

use super::queue_timers::{QueueTimer, Settled, Subject};
use super::rows::{Kind, Row};
use super::thread::Thread;
use super::trace::{Payload, Slice, What};
use super::waste::Waste;
use super::{Profile, START_UP, Transfer, now, waste};
use crate::{Site, calls, names};
use core::cell::RefCell;
use core::sync::atomic::Ordering::Relaxed;
use outboard_core::driver::{Direction, MemoryKind, Queue};
use outboard_core::internal::{Step, Work};
use outboard_core::observe::Happening;
use outboard_engine::Device;

/// A call that uploads this much is always timed with events. They cost little beside such a copy,
/// and its time could not be estimated from other runs.
const ALWAYS_TIMED_BYTES: u64 = 32 << 20;
/// The sizes of [small copies](super::thread::SmallCopies). A size of 0 is not known yet.
const SMALL_COPIES: core::ops::Range<u64> = 1..64 << 10;

thread_local! {
    static NAMED: RefCell<Vec<Transfer>> = const { RefCell::new(Vec::new()) };
}

/// At the end of a call, drops the copies that it named and never finished.
pub(super) fn forget_copies() {
    let _ = NAMED.try_with(|named| named.borrow_mut().clear());
    waste::forget_downloads();
}

impl Profile {
    /// Whether it needs each copy, and not just their sum.
    pub(super) fn names_copies(&self) -> bool {
        self.trace.is_some() || self.waste.is_some()
    }

    /// Takes the named copies that go this way.
    fn take_named(&self, direction: Direction) -> Vec<Transfer> {
        let take = |named: &RefCell<Vec<Transfer>>| {
            named.borrow_mut().extract_if(.., |named| named.direction == direction).collect()
        };
        if self.names_copies() { NAMED.try_with(take).unwrap_or_default() } else { Vec::new() }
    }

    fn row(&self, thread: &Thread) -> &'static Row {
        let unnamed = || self.rows.get(calls::site(), "call");
        thread.call.as_ref().map_or_else(unnamed, |call| call.row)
    }

    fn timer(
        &self,
        thread: &mut Thread,
        device: &'static Device,
        queue: Queue,
    ) -> &'static QueueTimer {
        let last = thread.timer.filter(|timer| timer.is(device, queue));
        thread.timer.insert(last.unwrap_or_else(|| self.timers.get(device, queue)))
    }

    pub(super) fn on_host(
        &self,
        thread: &Thread,
        row: &'static Row,
        what: What,
        start: u64,
        end: u64,
    ) {
        if let Some(trace) = &self.trace {
            let (track, len) = (thread.id, end.saturating_sub(start));
            trace.add(Slice {
                track,
                start,
                len,
                row,
                what,
                payload: Payload::NONE,
                estimated: false,
            });
        }
    }

    /// Runs a step of the search for waste, whose time does not count as the call's overhead.
    fn judge(&self, thread: &mut Thread, work: impl FnOnce(&Waste)) {
        /// Anything shorter would only crowd the trace.
        const VISIBLE: u64 = 20_000;
        let Some(waste) = &self.waste else { return };
        let start = now();
        work(waste);
        let end = now();
        self.searched.fetch_add(end - start, Relaxed);
        let Some(call) = &mut thread.call else { return };
        call.small_copies.pause(start);
        // While an operation is in flight, this time is already counted as that operation's.
        call.accounted += if call.in_flight == 0 { end - start } else { 0 };
        call.mark = end;
        if let Some(row) = Some(call.row).filter(|_| end - start > VISIBLE) {
            self.on_host(thread, row, What::Judging, start, end);
        }
    }

    fn payload(&self, copies: &[Transfer]) -> Payload {
        self.trace.as_ref().map_or(Payload::NONE, |trace| trace.payload(copies))
    }

    fn copied(&self, thread: &mut Thread, device: &Device, copy: Transfer) {
        let kind = Kind::of(copy.direction) as usize;
        match &mut thread.call {
            Some(call) => {
                call.bytes[kind] += copy.len;
                call.unsubmitted[kind] += copy.len;
            }
            None => self.row(thread).totals().bytes[kind] += copy.len,
        }
        let is_judged = self.waste.as_ref().is_some_and(|waste| waste.will_judge(device, copy));
        if is_judged || self.trace.is_some() {
            let _ = NAMED.try_with(|named| named.borrow_mut().push(copy));
        }
    }

    fn submitting(
        &self,
        thread: &mut Thread,
        device: &'static Device,
        queue: Queue,
        work: Work<'_>,
    ) {
        let (row, timer) = (self.row(thread), self.timer(thread, device, queue));
        let (kind, copies) = match work {
            Work::Kernel(_) => (Kind::Kernel, Vec::new()),
            Work::Copies(direction) | Work::Rows { direction, .. } => {
                (Kind::of(direction), self.take_named(direction))
            }
            _ => (Kind::OnDevice, Vec::new()),
        };
        let (mut payload, mut kernel) = (self.payload(&copies), 0);
        let size = match work {
            Work::Kernel(launch) => {
                let name = names::kernel(device, &launch.kernel);
                kernel = row.totals().kernel(name);
                1
            }
            Work::Fill(span) => {
                payload = Payload { bytes: span.len(), names: "fill" };
                row.totals().bytes[kind as usize] += span.len();
                span.len()
            }
            _ => (thread.call.as_mut())
                .map_or(0, |call| core::mem::take(&mut call.unsubmitted[kind as usize])),
        };
        if !copies.is_empty() || matches!(work, Work::Fill(_) | Work::Rows { .. }) {
            let step = waste::Step { device, queue, row, queue_is_idle: timer.is_idle() };
            self.judge(thread, |waste| waste.submitting(&step, work, &copies));
        }
        let subject = |call_began| Subject {
            row,
            thread: thread.id,
            call_began,
            kind,
            kernel,
            size,
            payload,
        };
        let Some(call) = &mut thread.call else {
            let asked = now();
            *thread.open = Some(timer.open(subject(asked), asked, true));
            return;
        };
        call.timer = Some(timer);
        if call.returns_early && kind != Kind::Kernel && SMALL_COPIES.contains(&size) {
            call.small_copies.add(kind);
            timer.note_small_copy();
            if self.trace.is_some() {
                let (track, start, what) = (thread.id, now(), What::Work(kind));
                thread.small_copy =
                    Some(Slice { track, start, len: 0, row, what, payload, estimated: false });
            }
            return;
        }
        let timed = if call.returns_early {
            // A trace needs the place of each operation in time.
            self.trace.is_some()
                || size == 0
                || row.totals().queued_samples(kind, kernel).wants_events(size)
        } else {
            *call.timed.get_or_insert_with(|| row.totals().wants_events())
                // Only the device can tell when work starts that is queued behind another call's.
                || timer.pending() > call.in_flight
                || call.bytes[Kind::ToDevice as usize] >= ALWAYS_TIMED_BYTES
        };
        let asked = now();
        call.small_copies.pause(asked);
        *thread.open = Some(timer.open(subject(call.began), asked, timed));
    }

    fn submitted(&self, thread: &mut Thread, device: &'static Device, queue: Queue, failed: bool) {
        let (operation, small_copy) = (thread.open.take(), thread.small_copy.take());
        if failed {
            return waste::forget_downloads();
        }
        if let Some((trace, slice)) = self.trace.as_ref().zip(small_copy) {
            trace.add(Slice { len: now() - slice.start, ..slice });
        }
        let Some(operation) = operation else { return };
        let (Subject { row, kind, .. }, began) = (operation.subject, operation.began);
        let submit_time = self.timer(thread, device, queue).close(operation, self.trace.as_ref());
        match &mut thread.call {
            Some(call) => {
                call.in_flight += 1;
                call.submit_time +=
                    submit_time + if kind == Kind::Kernel { 0 } else { now() - began };
            }
            None => {
                row.totals().calls += 1;
                waste::forget_downloads();
            }
        }
    }

    fn completed(&self, thread: &mut Thread, device: &'static Device, queue: Queue, failed: bool) {
        let (timer, end) = (self.timer(thread, device, queue), now());
        let owner = thread.call.as_ref().map(|call| (thread.id, call.began));
        let mut show = |slice: Slice| {
            let is_unnamed = slice.what == What::Work(Kind::ToHost) && slice.payload.bytes == 0;
            let ready = if is_unnamed { thread.unnamed.replace(slice) } else { Some(slice) };
            self.trace.iter().zip(ready).for_each(|(trace, slice)| trace.add(slice));
        };
        let show = self.trace.is_some().then_some(&mut show as &mut dyn FnMut(Slice));
        let had_operations = timer.pending() != 0;
        let Settled { own, busy, over } = timer.settle(end, owner, failed, show);
        if let Some(call) = &mut thread.call {
            let waited = call.waiting_since.take().map_or(0, |since| end - since);
            call.small_copies.pause(end);
            let is_its_queue = call.timer.is_some_and(|own| core::ptr::eq(own, timer));
            match call.small_copies.in_flight.take_if(|_| is_its_queue) {
                Some(kind) if !had_operations => call.small_copies.time[kind as usize] += waited,
                _ => call.accounted += busy.unwrap_or(waited) + (over - end),
            }
            call.in_flight = call.in_flight.saturating_sub(own);
            call.mark = over;
            if call.in_flight == 0 {
                call.submit_time = 0;
            }
        }
        if failed {
            waste::forget_downloads();
        } else if self.waste.is_some() && waste::awaits_downloads(queue) {
            self.judge(thread, |waste| waste.downloads_landed(queue));
        }
    }

    fn delivered(&self, thread: &mut Thread, device: &'static Device) {
        let copies = self.take_named(Direction::ToHost);
        if let Some((trace, slice)) = self.trace.as_ref().zip(thread.unnamed.take()) {
            trace.add(Slice { payload: trace.payload(&copies), ..slice });
        }
        let row = self.row(thread);
        if !copies.is_empty() {
            self.judge(thread, |waste| waste.delivered(device, row, &copies));
        }
    }

    /// Attributes the call's time so far to start-up. Opening the device and loading images would
    /// otherwise swamp the first line that offloads.
    fn started_up(&self, thread: &mut Thread) {
        let Some(call) = thread.call.as_mut().filter(|call| call.row.name != START_UP) else {
            return;
        };
        let (row, end) = (self.rows.get(Site::unknown(), START_UP), now());
        let start = core::mem::replace(&mut call.mark, end);
        call.accounted += end - start;
        row.totals().overhead += end - start;
        self.on_host(thread, row, What::Call, start, end);
    }

    fn gained(&self, thread: &mut Thread, device: &'static Device, buffer: waste::Buffer) {
        let row = self.row(thread);
        self.memory.gain(device, buffer.device.len(), row);
        if self.waste.is_some() && buffer.is_judged() {
            let took = thread.call.as_ref().map_or(0, |call| now() - call.mark);
            self.judge(thread, |waste| waste.gained(device, row, buffer, took));
        }
    }

    fn lost(&self, device: &'static Device, address: u64, len: u64) {
        self.memory.lose(device, len);
        self.waste.iter().for_each(|waste| waste.lost(device, waste::span(address, len)));
    }

    pub(super) fn follow(
        &self,
        thread: &mut Thread,
        device: &'static Device,
        happening: &Happening<'_>,
    ) {
        match *happening {
            Happening::Step(Step::Submitting { queue, work }) => {
                thread.depth += 1;
                if thread.depth == 1 {
                    self.submitting(thread, device, queue, work);
                }
            }
            Happening::Step(Step::Submitted { queue, failed, .. }) => {
                thread.depth = thread.depth.saturating_sub(1);
                if thread.depth == 0 {
                    self.submitted(thread, device, queue, failed);
                }
            }
            // A wait inside an operation is a part of that operation.
            _ if thread.depth != 0 => {}
            Happening::Launched(launch) => {
                thread.call.iter_mut().for_each(|call| call.kernel = Some(launch.kernel.handle));
                self.waste.iter().for_each(|waste| waste.launched(device, launch));
            }
            Happening::Step(Step::Waiting { .. }) | Happening::Step(Step::Pending { .. }) => {
                if let Some(call) = &mut thread.call {
                    if call.waiting_since.is_none()
                        && matches!(happening, Happening::Step(Step::Pending { .. }))
                    {
                        call.row.totals().is_irregular = true;
                    }
                    call.small_copies.pause(*call.waiting_since.get_or_insert_with(now));
                }
            }
            Happening::Completed { queue, failure } => {
                self.completed(thread, device, queue, failure.is_some())
            }
            Happening::Copied { direction, to, from, len, label } => {
                self.copied(thread, device, Transfer { direction, to, from, len, label });
            }
            Happening::Step(Step::Delivered) => self.delivered(thread, device),
            Happening::Mapped { host, device: address, label } => {
                self.gained(thread, device, waste::Buffer::mapping(host, address, label));
            }
            Happening::Allocated { pool, span } if pool.kind() == MemoryKind::Device => {
                self.gained(thread, device, waste::Buffer::allocation(span));
            }
            Happening::Unmapped { host, device: address, .. } => {
                self.lost(device, address, host.len())
            }
            Happening::Freed { pool, span } if pool.kind() == MemoryKind::Device => {
                self.lost(device, span.start(), span.len());
            }
            Happening::Step(Step::Aliased { host, handed_out }) => {
                self.waste.iter().for_each(|waste| waste.aliased(device, host, handed_out));
            }
            Happening::Step(Step::Dropping { device: address }) => {
                self.judge(thread, |waste| waste.dropping(device, address))
            }
            Happening::Opened => {
                self.started_up(thread);
                let earlier = self.rows.get(Site::unknown(), START_UP).totals().overhead;
                let call = thread.call.as_ref().filter(|call| call.row.name == START_UP);
                self.first_opened.get_or_init(|| earlier + call.map_or(0, |it| now() - it.began));
            }
            Happening::Loaded { .. } | Happening::Step(Step::KernelFound { .. }) => {
                self.started_up(thread)
            }
            Happening::Step(Step::Closing) => {
                // The timers must return their events before the device closes, even for a queue
                // whose completion was never reported.
                let timers = self
                    .timers
                    .all()
                    .into_iter()
                    .filter(|timer| core::ptr::eq(timer.device, device));
                timers.for_each(|timer| timer.collect_all(self.trace.as_ref()));
                self.memory.closing(device);
                self.judge(thread, |waste| waste.closed(device));
            }
            _ => {}
        }
    }
}

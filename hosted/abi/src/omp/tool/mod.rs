//! OMPT's device and target callbacks, made from what the executor tells its observer.
//!
//! A tool that has the EMI form of a callback gets that, and else the plain form. While it
//! traces a device, each callback has a record with the same ids.

mod connection;
mod lifetimes;
mod link;
mod trace;

pub(super) use connection::connect;

use super::arguments::Phase;
use super::target::{self, Target};
use core::cell::{Cell, RefCell};
use core::ffi::c_int;
use core::ptr::{null, null_mut};
use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
use link::Data;
pub(super) use link::is_active;
use outboard_core::Span;
use outboard_core::driver::{Direction, Launch};
use outboard_core::internal::prelude::*;
use outboard_core::observe::{Happening, Observer};
use outboard_engine::observers::is_housekeeping;
use outboard_process::files;
use parking_lot::Mutex;
use std::rc::Rc;
use trace::{Batch, DataOperation, Subject};

const BEGIN: c_int = 1;
const END: c_int = 2;

/// `ompt_target_t`.
#[derive(Clone, Copy)]
enum Kind {
    Region = 1,
    Enter,
    Exit,
    Update,
}

/// `ompt_target_data_op_t`.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Operation {
    Allocate = 1,
    ToDevice,
    FromDevice,
    Delete,
    Associate,
    Disassociate,
}

/// An address and the number of the device that it is on.
type Place = (u64, c_int);
const NOWHERE: Place = (0, -1);

fn new_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// Constructs are numbered without gaps, because TAU keeps them in a ring by their ids.
fn new_construct_id() -> u64 {
    static NEXT: AtomicU64 = AtomicU64::new(1);
    NEXT.fetch_add(1, Relaxed)
}

/// `codeptr_ra`.
fn caller() -> u64 {
    files::caller().unwrap_or(0)
}

/// A construct that the tool has been told of.
struct Construct {
    kind: Kind,
    device: c_int,
    teams: u32,
    id: u64,
    caller: u64,
    task: *mut Data,
    target_task: *mut Data,
    /// The tool's own.
    data: Cell<Data>,
    /// Its trace records, if it is traced. It is never borrowed while the tool runs.
    batch: RefCell<Option<Batch>>,
}

thread_local! {
    // A plain pointer, which can still be used while the thread ends.
    static CURRENT: Cell<*const Construct> = const { Cell::new(null()) };
}

impl Construct {
    fn tell(&self, endpoint: c_int) {
        let kind = self.kind as c_int;
        // SAFETY: the arguments are as OpenMP describes them.
        unsafe {
            if let Some(callback) = link::target_emi() {
                callback(
                    kind,
                    endpoint,
                    self.device,
                    self.task,
                    self.target_task,
                    self.data.as_ptr(),
                    self.caller,
                );
            } else if let Some(callback) = link::target() {
                callback(kind, endpoint, self.device, self.task, self.id, self.caller);
            }
        }
    }

    /// What a plain callback gets: the tool's own value if it was told in the EMI form.
    fn id(&self) -> u64 {
        if link::target_emi().is_some() { self.data.get() } else { self.id }
    }

    /// What its records carry, which is whatever the tool's callbacks know it by.
    fn id_in_records(&self) -> u64 {
        Some(self.data.get()).filter(|&own| own != 0).unwrap_or_else(|| self.id())
    }

    fn subject(&self, endpoint: c_int) -> Subject {
        // SAFETY: it is null or libomp's, for a task that lasts as long as the construct.
        let task = unsafe { self.task.as_ref() }.copied().unwrap_or(0);
        Subject::Construct { kind: self.kind as c_int, endpoint, task, caller: self.caller }
    }

    fn submitted(&self, target: &Target, launch: &Launch<'_>) {
        let mut id = new_id();
        // SAFETY: the arguments are as OpenMP describes them.
        unsafe {
            if let Some(callback) = link::submit_emi() {
                callback(BEGIN, self.data.as_ptr(), &mut id, self.teams);
                callback(END, self.data.as_ptr(), &mut id, self.teams);
            } else if let Some(callback) = link::submit() {
                callback(self.id(), id, self.teams);
            }
        }
        with_batch(target, |batch| {
            // On a device without a grid the kernel makes its own teams, and we never learn how many.
            let has_grid = target.device.info().max_grid != [1; 3];
            let granted = launch.grid.into_iter().fold(has_grid.into(), u32::saturating_mul);
            batch.add(self.id_in_records(), Subject::Kernel { id, requested: self.teams, granted });
        });
    }
}

/// Runs `work` on the records of this thread's construct, if that is traced. Returns `None` if the
/// thread is in no construct on the device.
fn with_batch(target: &Target, work: impl FnOnce(&mut Batch)) -> Option<()> {
    with_current(|construct| {
        let construct = construct.filter(|it| it.device == target.number as c_int)?;
        // A construct that began before the trace, or in a pause, is left out whole.
        construct.batch.borrow_mut().as_mut().map(work);
        Some(())
    })
}

fn with_current<T>(work: impl FnOnce(Option<&Construct>) -> T) -> T {
    // SAFETY: it is null, or kept alive by a scope further up this thread's stack.
    work(unsafe { CURRENT.get().as_ref() })
}

/// Tells the tool of its construct's end when dropped. The construct must stay on this thread.
pub(super) struct Scope {
    construct: Rc<Construct>,
    outer: *const Construct,
}

impl Scope {
    #[cold]
    fn begin(target: &Target, kind: Kind, teams: u32) -> Option<Self> {
        let link = link::link()?;
        let listens = link::target().is_some()
            || link::target_emi().is_some()
            || link::data_op().is_some()
            || link::data_op_emi().is_some()
            || link::submit().is_some()
            || link::submit_emi().is_some()
            || trace::is_running(target);
        // A thread that libomp has not met has no task yet.
        super::libomp::thread().filter(|_| listens)?;
        // SAFETY: libomp knows this thread.
        let (task, target_task) = unsafe { ((link.task_data)(), (link.target_task_data)()) };
        let (device, data) = (target.number as c_int, Cell::new(0));
        let construct = Rc::new(Construct {
            kind,
            device,
            teams,
            id: new_construct_id(),
            caller: caller(),
            task,
            target_task,
            data,
            batch: RefCell::new(None),
        });
        construct.tell(BEGIN);
        if let Some(mut batch) = Batch::begin(target, matches!(kind, Kind::Region)) {
            batch.add(construct.id_in_records(), construct.subject(BEGIN));
            construct.batch.replace(Some(batch));
        }
        Some(Self { outer: CURRENT.replace(Rc::as_ptr(&construct)), construct })
    }
}

impl Drop for Scope {
    #[cold]
    fn drop(&mut self) {
        CURRENT.set(self.outer);
        let construct = &self.construct;
        let batch = construct.batch.take().map(|mut batch| {
            batch.read_times();
            batch.add(construct.id_in_records(), construct.subject(END));
            batch
        });
        construct.tell(END);
        // The records come after the callback, since a tool may free its data on seeing the last.
        if let Some(batch) = batch {
            batch.deliver();
        }
    }
}

#[inline]
pub(super) fn region(target: &Target, teams: u32) -> Option<Scope> {
    if is_active() { Scope::begin(target, Kind::Region, teams) } else { None }
}

#[inline]
pub(super) fn data_construct(target: &Target, phase: Phase) -> Option<Scope> {
    let kind = match phase {
        Phase::Enter => Kind::Enter,
        Phase::Exit => Kind::Exit,
        Phase::Update => Kind::Update,
    };
    if is_active() { Scope::begin(target, kind, 0) } else { None }
}

fn on_host(address: u64) -> Place {
    (address, target::KNOWN.lock().targets.len() as c_int)
}

fn on(target: &Target, address: u64) -> Place {
    (address, target.number as c_int)
}

/// Operations are queued and merged, so both ends are told at once, when one is issued.
fn operation(target: &Target, operation: Operation, from: Place, to: Place, len: u64) {
    let (emi, plain) = (link::data_op_emi(), link::data_op());
    let is_traced = trace::is_in_use();
    if is_housekeeping() || emi.is_none() && plain.is_none() && !is_traced {
        return;
    }
    with_current(|construct| {
        let (kind, mut id, mut outside) = (operation as c_int, new_id(), 0);
        let caller = construct.map_or_else(caller, |construct| construct.caller);
        // SAFETY: the arguments are as OpenMP describes them.
        unsafe {
            if let Some(callback) = emi {
                let (task, data) = construct.map_or((null_mut(), &raw mut outside), |construct| {
                    (construct.target_task, construct.data.as_ptr())
                });
                let at_first = if operation == Operation::Allocate { 0 } else { to.0 };
                callback(
                    BEGIN, task, data, &mut id, kind, from.0, from.1, at_first, to.1, len, caller,
                );
                callback(END, task, data, &mut id, kind, from.0, from.1, to.0, to.1, len, caller);
            } else if let Some(callback) = plain {
                callback(
                    construct.map_or(0, Construct::id),
                    id,
                    kind,
                    from.0,
                    from.1,
                    to.0,
                    to.1,
                    len,
                    caller,
                );
            }
        }
        if is_traced {
            let direction = match operation {
                Operation::ToDevice => Some(Direction::ToDevice),
                Operation::FromDevice if to.1 == target.number as c_int => {
                    Some(Direction::OnDevice)
                }
                Operation::FromDevice => Some(Direction::ToHost),
                _ => None,
            };
            let subject =
                Subject::Data(DataOperation::new(id, kind, from, to, len, caller), direction);
            let owner = construct.map_or(outside, Construct::id_in_records);
            with_batch(target, |batch| batch.add(owner, subject))
                .unwrap_or_else(|| trace::loose::add(target, owner, subject));
        }
    });
}

pub(super) fn associated(target: &Target, host: Span, device: u64) {
    if is_active() {
        operation(
            target,
            Operation::Associate,
            on_host(host.start()),
            on(target, device),
            host.len(),
        );
    }
}

pub(super) fn disassociated(target: &Target, host: u64) {
    if is_active() {
        operation(target, Operation::Disassociate, on_host(host), on(target, 0), 0);
    }
}

/// Tells the tool of one device's happenings.
struct Relay(&'static Target);

impl Observer for Relay {
    fn observe(&self, happening: &Happening<'_>) {
        observe(self.0, happening);
    }
}

/// From now on the tool, if there is one, hears of the device.
pub(super) fn observe_if_active(target: &'static Target) {
    static OBSERVED: Mutex<Vec<usize>> = Mutex::new(Vec::new());
    let mut observed = OBSERVED.lock();
    if is_active() && !observed.contains(&target.number) {
        observed.push(target.number);
        target.device.observe_with(Box::leak(Box::new(Relay(target))));
    }
}

fn observe(target: &'static Target, happening: &Happening<'_>) {
    if !is_active() {
        return;
    }
    // Another front end may have opened it before we watched.
    lifetimes::open(target);
    match *happening {
        Happening::Closed => lifetimes::close(target.number),
        Happening::Loaded { program, image } => lifetimes::load(target.number, program, image),
        Happening::Unloaded { program } => lifetimes::unload(target.number, |it| it == program),
        Happening::Allocated { span, .. } => {
            operation(target, Operation::Allocate, on_host(0), on(target, span.start()), span.len())
        }
        Happening::Mapped { host, device, .. } => operation(
            target,
            Operation::Allocate,
            on_host(host.start()),
            on(target, device),
            host.len(),
        ),
        Happening::Freed { span, .. } => {
            operation(target, Operation::Delete, on(target, span.start()), NOWHERE, 0)
        }
        Happening::Unmapped { device, .. } => {
            operation(target, Operation::Delete, on(target, device), NOWHERE, 0)
        }
        Happening::Copied { direction, to, from, len, .. } => match direction {
            Direction::ToDevice => {
                operation(target, Operation::ToDevice, on_host(from), on(target, to), len)
            }
            Direction::ToHost => {
                operation(target, Operation::FromDevice, on(target, from), on_host(to), len)
            }
            Direction::OnDevice => {
                let source =
                    target::known().into_iter().find(|peer| peer.executor().locate(from).is_some());
                operation(
                    target,
                    Operation::FromDevice,
                    on(source.unwrap_or(target), from),
                    on(target, to),
                    len,
                );
            }
        },
        Happening::Launched(launch) => with_current(|construct| {
            construct.into_iter().for_each(|it| it.submitted(target, launch))
        }),
        Happening::Step(_) | Happening::Completed { .. } if trace::is_in_use() => {
            with_batch(target, |batch| batch.follow(happening))
                .unwrap_or_else(|| trace::loose::follow(target, happening));
            trace::loose::notice(target, happening);
        }
        _ => {}
    }
}

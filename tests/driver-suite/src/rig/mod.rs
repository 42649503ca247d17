//! An open device and all that one check makes on it.
//!
//! The rig keeps every handle and every byte alive until its queues have drained, also when the
//! check fails. That is what makes its calls sound, and the checks nearly free of `unsafe`.

mod bytes;
mod code;

pub(crate) use bytes::{Bytes, Span, direction, noise};
pub(crate) use code::Log;

use core::cell::Cell;
use core::ffi::c_void;

use outboard_core::driver::{
    Advice, DeviceInfo, Direction, Driver, DriverError, DriverResult, Event, Failure, Kernel,
    LARGEST_UNIT, Launch, MemoryKind, Module, Queue, Rect,
};

use crate::arena::{Arena, round_up};
use crate::target::Target;
use crate::verdict::{Outcome, Verdict, ensure};

/// The most events of one check, on a large device and on a small one.
pub(crate) const MANY_EVENTS: usize = if cfg!(feature = "std") { 300 } else { FEW_EVENTS };
pub(crate) const FEW_EVENTS: usize = 8;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Owned {
    Queue(Queue),
    Event(Event),
    Module(Module),
    #[cfg(feature = "std")]
    Graph(outboard_core::driver::Graph),
    Memory(MemoryKind, u64),
    Lock(u64, u64),
}

/// What the check has done to the device.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Condition {
    /// It is closed, or another rig has opened it.
    NotOurs,
    Working,
    /// Its queues need not drain.
    Aborted,
    /// It was broken on purpose, so cleaning up may fail.
    Broken,
}

pub(crate) struct Rig<'a> {
    pub target: &'a Target<'a>,
    pub driver: &'a dyn Driver,
    pub arena: Arena<'a>,
    pub condition: Cell<Condition>,
    /// The most bytes of one buffer.
    pub room: u64,
    /// Oldest first, with holes.
    owned: [Cell<Option<Owned>>; MANY_EVENTS + 12],
}

/// Driver calls that must succeed, and need nothing but live handles.
macro_rules! forward {
    ($($name:ident($($argument:ident: $type:ty),*) -> $result:ty;)*) => {$(
        #[track_caller]
        pub(crate) fn $name(&self, $($argument: $type),*) -> Outcome<$result> {
            // SAFETY: checks name only what the rig keeps alive.
            Ok(unsafe { self.driver.$name($($argument),*) }?)
        }
    )*};
}

impl<'a> Rig<'a> {
    pub(crate) fn new(target: &'a Target<'a>, driver: &'a dyn Driver, arena: Arena<'a>) -> Self {
        let room = (arena.len() / 16).min(driver.info().memory / 32).max(256) & !(LARGEST_UNIT - 1);
        let (condition, owned) = (Cell::new(Condition::NotOurs), [const { Cell::new(None) }; _]);
        Self { target, driver, arena, condition, room, owned }
    }

    pub(crate) fn open(&self) -> Outcome {
        if let Some(what) = self.info().dma_fault() {
            Err(DriverError::new(Failure::Unsupported, "the core would not support", what))?;
        }
        self.driver.open()?;
        self.condition.set(Condition::Working);
        Ok(())
    }

    /// A rig for the driver's other device, which is still closed.
    pub(crate) fn peer(&self) -> Outcome<Self> {
        let peer = self.target.peer.ok_or(Verdict::Skipped("there is only one device"))?;
        Ok(self.fork(peer))
    }

    /// A rig with memory of its own, as for another thread.
    pub(crate) fn fork(&self, driver: &'a dyn Driver) -> Self {
        let mut fork = Self::new(self.target, driver, self.arena.split());
        fork.room = self.room;
        fork
    }

    pub(crate) fn info(&self) -> &'a DeviceInfo {
        self.driver.info()
    }

    /// Whether there is a computer's worth of memory, and so no need to be sparing.
    pub(crate) fn is_large(&self) -> bool {
        self.room >= 1 << 20
    }

    /// How often to repeat something that a computer would repeat `rounds` times.
    pub(crate) fn rounds(&self, rounds: u64) -> u64 {
        if self.is_large() { rounds } else { rounds.min(6) }
    }

    /// The nearest to `len` that there is room for, and that DMA takes as a length or an offset.
    pub(crate) fn size(&self, len: u64) -> u64 {
        round_up(len.min(self.room), self.info().transfer_alignment)
    }

    forward! {
        flush(queue: Queue) -> ();
        query(queue: Queue) -> bool;
        wait(queue: Queue) -> ();
        copy_rect(queue: Queue, direction: Direction, rect: &Rect) -> ();
        fill(queue: Queue, address: u64, pattern: &[u8], len: u64) -> ();
        record(queue: Queue, event: Event) -> ();
        fence(event: Event) -> ();
        query_event(event: Event) -> bool;
        wait_event(event: Event) -> ();
        follow(queue: Queue, event: Event) -> ();
        prefetch(queue: Queue, direction: Direction, address: u64, len: u64) -> ();
        advise(address: u64, len: u64, advice: Advice) -> ();
        occupancy(kernel: &Kernel, threads: u32, shared_bytes: u32) -> u32;
        launch(queue: Queue, launch: &Launch<'_>) -> ();
    }

    #[track_caller]
    pub(crate) fn poll_queue(&self, queue: Queue) -> Outcome {
        self.target.poll(&mut || self.query(queue))
    }

    #[track_caller]
    pub(crate) fn poll_event(&self, event: Event) -> Outcome {
        self.target.poll(&mut || self.query_event(event))
    }

    fn owned_len(&self) -> usize {
        self.owned.iter().rposition(|it| it.get().is_some()).map_or(0, |last| last + 1)
    }

    pub(crate) fn own(&self, thing: Owned) -> Outcome {
        let place = self.owned.get(self.owned_len()).map(|place| place.set(Some(thing)));
        ensure(place.is_some(), "the check made more than the suite can keep")
    }

    /// Leaves it to the check to destroy the thing.
    pub(crate) fn disown(&self, thing: Owned) {
        self.owned.iter().filter(|it| it.get() == Some(thing)).take(1).for_each(|it| it.set(None));
    }

    #[track_caller]
    pub(crate) fn queue(&self) -> Outcome<Queue> {
        let queue = self.driver.create_queue()?;
        self.own(Owned::Queue(queue)).map(|()| queue)
    }

    #[track_caller]
    pub(crate) fn event(&self, timed: bool) -> Outcome<Event> {
        let event = self.driver.create_event(timed)?;
        self.own(Owned::Event(event)).map(|()| event)
    }

    /// Queues a host callback.
    #[track_caller]
    pub(crate) fn call<F: Fn() + Copy + Sync + 'a>(&self, queue: Queue, work: F) -> Outcome {
        unsafe extern "C" fn trampoline<F: Fn()>(work: *mut c_void) {
            // SAFETY: this is what the arena keeps, below.
            unsafe { (*work.cast::<F>())() }
        }
        let work = core::ptr::from_ref(self.arena.keep(work)?).cast_mut().cast();
        // SAFETY: the queue is live, and drains before what the callback borrows is gone.
        Ok(unsafe { self.driver.call_host(queue, trampoline::<F>, work) }?)
    }

    /// Runs a part of a check, which waits for its work, and then destroys what that part made.
    pub(crate) fn scoped(&self, part: &mut dyn FnMut() -> Outcome) -> Outcome {
        let (start, kept) = (self.arena.start.get(), self.owned_len());
        part()?;
        self.arena.start.set(start);
        self.release_from(kept)
    }

    /// Destroys something that no queued work uses.
    #[track_caller]
    pub(crate) fn release(&self, thing: Owned) -> Outcome {
        self.disown(thing);
        Ok(self.destroy(thing)?)
    }

    fn release_from(&self, first: usize) -> Outcome {
        let things = self.owned.iter().skip(first).rev().filter_map(Cell::take);
        Ok(things.map(|thing| self.destroy(thing)).fold(Ok(()), Result::and)?)
    }

    fn destroy(&self, thing: Owned) -> DriverResult<()> {
        // SAFETY: the thing has left the list, so this happens once, and no queued work uses it.
        unsafe {
            match thing {
                Owned::Queue(queue) => self.driver.destroy_queue(queue),
                Owned::Event(event) => self.driver.destroy_event(event),
                Owned::Module(module) => self.driver.unload(module),
                #[cfg(feature = "std")]
                Owned::Graph(graph) => self.driver.destroy_graph(graph),
                Owned::Memory(kind, address) => self.driver.free(kind, address),
                Owned::Lock(host, len) => self.driver.unlock_pages(host, len),
            }
        }
    }

    /// Destroys all that the check has made, and closes the device if this rig opened it.
    pub(crate) fn close(&self) -> Outcome {
        let (condition, mut outcome) = (self.condition.replace(Condition::NotOurs), Ok(()));
        for thing in self.owned.iter().filter(|_| condition != Condition::Aborted) {
            if let Some(Owned::Queue(queue)) = thing.get() {
                // Both, since either method may be what is wrong with the driver.
                outcome = outcome.and(self.wait(queue)).and(self.poll_queue(queue));
            }
        }
        outcome = outcome.and(self.release_from(0));
        if condition != Condition::NotOurs {
            // SAFETY: all that was made has been destroyed.
            outcome = outcome.and(unsafe { self.driver.close() }.map_err(Verdict::from));
        }
        if condition == Condition::Broken { Ok(()) } else { outcome }
    }
}

impl Drop for Rig<'_> {
    fn drop(&mut self) {
        // A check that wants to know how this went has called it already.
        let _ = self.close();
    }
}

//! How a port runs the core's property tests on its own driver, and what they find in a faulty one.

use outboard_core::driver::*;
use outboard_core::storage::{Compact, Fixed};
use outboard_core::testing::{Runner, check_driver, run_driver};
use std::collections::{BTreeMap, VecDeque};
use std::sync::{Mutex, MutexGuard};

const MEMORY: u64 = 256 << 10;
const PAGE: u64 = 4096;

#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    /// Makes a large block one page too short.
    ShortBlocks,
    /// Says that a queue is idle when its last copy is to the device and has not run.
    HastyQuery,
    /// Says that an event has passed as soon as it is recorded.
    HastyEvent,
}

#[derive(Default)]
struct State {
    ram: Vec<u8>,
    /// The end of each block, by its start.
    blocks: BTreeMap<u64, u64>,
    queues: Vec<VecDeque<(Direction, u64, u64, u64)>>,
    /// The queue on which each event was recorded last.
    events: Vec<Option<Queue>>,
}

/// A DMA engine that does one copy each time that it is asked how far it has got.
struct Lazy {
    info: DeviceInfo,
    fault: Option<Fault>,
    state: Mutex<State>,
}

impl Lazy {
    fn new(fault: Option<Fault>) -> Self {
        let mut info = DeviceInfo::MINIMAL;
        (info.memory, info.capabilities) = (MEMORY, Capabilities::EVENTS | Capabilities::PINNING);
        Self { info, fault, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }
}

// SAFETY: blocks are disjoint, and a queue is idle only when its copies are done. A fault breaks
// that only for bytes of `ram`, whose indices are checked.
unsafe impl Driver for Lazy {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self) -> DriverResult<()> {
        *self.state() = State { ram: vec![0xcd; (MEMORY + 2 * PAGE) as usize], ..State::default() };
        Ok(())
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        let mut size = size.next_multiple_of(PAGE);
        if self.fault == Some(Fault::ShortBlocks) && size > 4 * PAGE {
            size -= PAGE;
        }
        let (blocks, mut start) = (&mut self.state().blocks, PAGE);
        for (&next, &end) in blocks.iter() {
            start = if next - start < size { end } else { break };
        }
        if start + size > PAGE + MEMORY {
            return Err(DriverError::new(Failure::OutOfMemory, "allocate", "no gap is that long"));
        }
        blocks.insert(start, start + size);
        Ok(start)
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        self.state().blocks.remove(&address);
        Ok(())
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        let queues = &mut self.state().queues;
        queues.push(VecDeque::new());
        Ok(Queue(queues.len() as u64 - 1))
    }

    unsafe fn destroy_queue(&self, _: Queue) -> DriverResult<()> {
        Ok(())
    }

    unsafe fn copy(
        &self,
        queue: Queue,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        self.state().queues[queue.0 as usize].push_back((direction, to, from, len));
        Ok(())
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        let State { ram, queues, .. } = &mut *self.state();
        let copies = &mut queues[queue.0 as usize];
        if let Some((direction, to, from, len)) = copies.pop_front() {
            let mut reach = |address: u64, on_host| match direction == on_host {
                true => std::ptr::with_exposed_provenance_mut(address as usize),
                false => ram[address as usize..][..len as usize].as_mut_ptr(),
            };
            let (to, from) = (reach(to, Direction::ToHost), reach(from, Direction::ToDevice));
            // SAFETY: the caller of `copy` vouches for the host's range.
            unsafe { to.copy_from(from, len as usize) };
        }
        let is_hasty = self.fault == Some(Fault::HastyQuery) && copies.len() == 1;
        Ok(copies.is_empty() || is_hasty && copies[0].0 == Direction::ToDevice)
    }

    fn create_event(&self, _: bool) -> DriverResult<Event> {
        let events = &mut self.state().events;
        events.push(None);
        Ok(Event(events.len() as u64 - 1))
    }

    unsafe fn destroy_event(&self, _: Event) -> DriverResult<()> {
        Ok(())
    }

    unsafe fn record(&self, queue: Queue, event: Event) -> DriverResult<()> {
        self.state().events[event.0 as usize] =
            Some(queue).filter(|_| self.fault != Some(Fault::HastyEvent));
        Ok(())
    }

    unsafe fn query_event(&self, event: Event) -> DriverResult<bool> {
        let queue = self.state().events[event.0 as usize];
        // SAFETY: the event was recorded on this queue.
        queue.map_or(Ok(true), |queue| unsafe { self.query(queue) })
    }

    unsafe fn lock_pages(&self, host: u64, _: u64) -> DriverResult<u64> {
        Ok(host)
    }

    unsafe fn unlock_pages(&self, _: u64, _: u64) -> DriverResult<()> {
        Ok(())
    }
}

type Records = Fixed<32, 8>;

#[test]
fn a_correct_driver_passes() {
    check_driver::<Records>(&Lazy::new(None));
    check_driver::<Compact<32, 4>>(&Lazy::new(None));
}

#[test]
fn a_fault_in_the_driver_shrinks_to_a_few_steps() {
    for fault in [Fault::ShortBlocks, Fault::HastyQuery, Fault::HastyEvent] {
        let found = run_driver::<Records>(Runner::new(2000, 60), &Lazy::new(Some(fault)));
        let least = found.expect_err("the fault was not found");
        println!("{fault:?}: {least:?}");
        assert!(least.steps.len() <= 6);
    }
}

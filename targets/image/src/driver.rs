//! The driver for the [engine](crate::engine).

use crate::engine::{self, Command, DEVICE_PAGES, Engine, PAGE, Signals, WINDOW};
use outboard_core::driver::*;

const LOST: DriverError = DriverError::new(Failure::DeviceLost, "engine", "it broke down");
const NO_ROOM: DriverError = DriverError::new(Failure::OutOfMemory, "engine", "no room");

static INFO: DeviceInfo = {
    let mut info = DeviceInfo::MINIMAL;
    info.capabilities =
        Capabilities::HOST_MEMORY.union(Capabilities::EVENTS).union(Capabilities::PINNING);
    (info.memory, info.alignment) = (DEVICE_PAGES as u64 * PAGE, PAGE);
    info.host_cache = HostCache::Coherent;
    info
};

/// The one kernel, in ROM. Its arguments are an address, a length and an amount to add to each byte.
pub const ADD: Kernel = Kernel::new(0, 1).with_parameters(Some(3));

pub struct EngineDriver;

fn working<T>(access: impl FnOnce(&mut Engine) -> DriverResult<T>) -> DriverResult<T> {
    engine::with(|engine| if engine.is_broken() { Err(LOST) } else { access(engine) })
}

fn sleep_until(done: impl Fn(&mut Engine) -> bool) -> DriverResult<()> {
    while !working(|engine| Ok(done(engine)))? {
        crate::board::sleep();
    }
    Ok(())
}

fn submit(queue: Queue, command: Command) -> DriverResult<()> {
    sleep_until(|engine| {
        engine.rings[queue.0 as usize].as_mut().unwrap().push_back(command).is_ok()
    })
}

fn is_idle(engine: &Engine, queue: Queue) -> bool {
    engine.rings[queue.0 as usize].as_ref().unwrap().is_empty()
}

fn signals(engine: &mut Engine, event: Event) -> &mut Signals {
    engine.events[event.0 as usize].as_mut().unwrap()
}

fn is_complete(engine: &mut Engine, event: Event) -> bool {
    let signals = signals(engine, event);
    signals.run == signals.queued
}

fn claim<T>(table: &mut [Option<T>], value: T) -> DriverResult<u64> {
    let vacant = table.iter().position(Option::is_none).ok_or(NO_ROOM)?;
    table[vacant] = Some(value);
    Ok(vacant as u64)
}

fn is_clear(ranges: &[(u64, u64)], start: u64, len: u64) -> bool {
    ranges.iter().all(|&(other, size)| other + size <= start || start + len <= other)
}

fn forget<const N: usize>(
    ranges: &mut heapless::Vec<(u64, u64), N>,
    start: u64,
) -> DriverResult<()> {
    ranges.swap_remove(ranges.iter().position(|range| range.0 == start).unwrap());
    Ok(())
}

// SAFETY: blocks are disjoint pages of static memory, and a ring that is empty, or whose engine has
// broken down, touches nothing.
unsafe impl Driver for EngineDriver {
    fn info(&self) -> &DeviceInfo {
        &INFO
    }

    fn open(&self) -> DriverResult<()> {
        engine::with(|engine| engine.lifetime = u32::MAX);
        Ok(())
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let (base, len) = engine::bank(kind == MemoryKind::Device);
        working(|engine| {
            let mut starts =
                (base..=base + len.checked_sub(size).ok_or(NO_ROOM)?).step_by(PAGE as usize);
            let start = starts.find(|&at| is_clear(&engine.blocks, at, size)).ok_or(NO_ROOM)?;
            engine.blocks.push((start, size)).map(|()| start).or(Err(NO_ROOM))
        })
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        engine::with(|engine| forget(&mut engine.blocks, address))
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        working(|engine| claim(&mut engine.rings, heapless::Deque::new())).map(Queue)
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        engine::with(|engine| engine.rings[queue.0 as usize] = None);
        Ok(())
    }

    unsafe fn copy(
        &self,
        queue: Queue,
        _: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        submit(queue, Command::Copy { to, from, len })
    }

    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        let Arguments::Words(&[to, len, amount]) = launch.arguments else {
            return Err(DriverError::new(Failure::Unsupported, "launch", "it takes three words"));
        };
        submit(queue, Command::Add { to, len, amount: amount as u8 })
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        working(|engine| Ok(is_idle(engine, queue)))
    }

    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        sleep_until(|engine| is_idle(engine, queue))
    }

    fn create_event(&self, _: bool) -> DriverResult<Event> {
        working(|engine| claim(&mut engine.events, Signals::default())).map(Event)
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        engine::with(|engine| engine.events[event.0 as usize] = None);
        Ok(())
    }

    unsafe fn record(&self, queue: Queue, event: Event) -> DriverResult<()> {
        engine::with(|engine| signals(engine, event).queued += 1);
        submit(queue, Command::Signal(event.0 as usize))
    }

    unsafe fn query_event(&self, event: Event) -> DriverResult<bool> {
        working(|engine| Ok(is_complete(engine, event)))
    }

    unsafe fn wait_event(&self, event: Event) -> DriverResult<()> {
        sleep_until(|engine| is_complete(engine, event))
    }

    unsafe fn follow(&self, queue: Queue, event: Event) -> DriverResult<()> {
        let count = engine::with(|engine| signals(engine, event).queued);
        submit(queue, Command::Await(event.0 as usize, count))
    }

    unsafe fn elapsed(&self, start: Event, end: Event) -> DriverResult<u64> {
        let [start, end] = engine::with(|engine| [start, end].map(|it| signals(engine, it).tick));
        Ok(u64::from(end.saturating_sub(start)) * 1_000_000)
    }

    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        working(|engine| {
            assert!(is_clear(&engine.locks, host, len), "a page was locked twice");
            engine.locks.push((host, len)).map(|()| host + WINDOW).or(Err(NO_ROOM))
        })
    }

    unsafe fn unlock_pages(&self, host: u64, _: u64) -> DriverResult<()> {
        engine::with(|engine| forget(&mut engine.locks, host))
    }
}

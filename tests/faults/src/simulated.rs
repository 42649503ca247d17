//! A device that is as lazy as the contract allows, and panics when its caller breaks it.
//!
//! Work runs only inside a query or wait, one piece for each query. The host cannot read device
//! memory, and new memory is not zero. It can have the limits of a DMA engine and a host cache that
//! it does not snoop, and it can hang.

use crate::cache::{self, Cache};
use outboard_core::driver::*;
use std::alloc::Layout;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::ffi::CStr;
use std::sync::{Mutex, MutexGuard, PoisonError};
use std::time::Instant;

const PAGE: u64 = 4096;
/// Set in the addresses of device memory, which makes them invalid on the host.
const DEVICE_BIT: u64 = 1 << 58;

enum Work {
    Copy { direction: Direction, to: u64, from: u64, len: u64 },
    Fill { to: u64, pattern: Vec<u8>, len: u64 },
    Add { to: u64, len: u64, amount: u8 },
    Mark(Event),
    Follow { leader: Queue, until: usize },
    Fail(DriverError),
}

#[derive(Default)]
struct Lane {
    work: VecDeque<Work>,
    /// How many pieces of work it has run.
    done: usize,
    failure: Option<DriverError>,
}

#[derive(Default)]
struct State {
    open: bool,
    handles: u64,
    blocks: BTreeMap<u64, (MemoryKind, u64)>,
    queues: BTreeMap<u64, Lane>,
    events: BTreeSet<u64>,
    /// When each event was last reached.
    times: BTreeMap<u64, Instant>,
    modules: BTreeSet<u64>,
    locks: BTreeMap<u64, u64>,
    advised: Vec<(u64, u64)>,
    cache: Option<Cache>,
    has_hung: bool,
}

fn bytes<'a>(address: u64, len: u64) -> &'a mut [u8] {
    cache::bytes(address & !DEVICE_BIT, len)
}

fn layout(size: u64) -> Layout {
    Layout::from_size_align(size as usize, 256).expect("within the device's memory")
}

impl State {
    fn handle(&mut self) -> u64 {
        self.handles += 1;
        self.handles
    }

    fn block_around(&self, address: u64) -> Option<(u64, MemoryKind, u64)> {
        let (&start, &(kind, len)) = self.blocks.range(..=address).next_back()?;
        (address - start < len).then_some((start, kind, len))
    }

    fn check_device(&self, address: u64, len: u64) {
        let (start, _, size) = self.block_around(address).expect("not device memory");
        assert!(len != 0 && address + len <= start + size, "empty, or leaves its allocation");
    }

    fn check_host(&self, address: u64, len: u64) {
        assert_eq!(address & DEVICE_BIT, 0, "not host memory");
        let lock_end = self.locks.range(..=address).next_back().map_or(0, |(at, len)| at + len);
        assert!(lock_end <= address || address + len <= lock_end, "it leaves its locked range");
    }

    fn users(&self, start: u64, size: u64) -> Vec<Queue> {
        let hit = |at: u64, len: u64| at < start + size && start < at + len;
        let uses = |work: &Work| match *work {
            Work::Copy { to, from, len, .. } => hit(to, len) || hit(from, len),
            Work::Fill { to, len, .. } | Work::Add { to, len, .. } => hit(to, len),
            Work::Mark(_) | Work::Follow { .. } | Work::Fail(_) => false,
        };
        let lanes = self.queues.iter().filter(|(_, lane)| lane.work.iter().any(uses));
        lanes.map(|(&id, _)| Queue(id)).collect()
    }

    fn check_unused(&self, start: u64, size: u64) {
        assert_eq!(self.users(start, size), [], "released memory that queued work uses");
    }

    fn lane(&mut self, queue: Queue) -> &mut Lane {
        self.queues.get_mut(&queue.0).expect("not a live queue")
    }

    /// Checks where each side of a copy starts, and how far it reaches.
    fn check_ends(&self, direction: Direction, to: (u64, u64), from: (u64, u64)) {
        for ((address, len), on_host) in [(to, Direction::ToHost), (from, Direction::ToDevice)] {
            match direction == on_host {
                true => self.check_host(address, len),
                false => self.check_device(address, len),
            }
        }
    }

    fn queue_row(&mut self, queue: Queue, direction: Direction, to: u64, from: u64, len: u64) {
        assert!(to + len <= from || from + len <= to, "the ranges of a copy overlap");
        self.lane(queue).work.push_back(Work::Copy { direction, to, from, len });
    }

    /// Runs one piece of work, and returns whether there was none.
    fn step(&mut self, queue: Queue) -> bool {
        if self.has_hung || self.lane(queue).work.is_empty() {
            return self.lane(queue).work.is_empty();
        }
        if let Some(&Work::Follow { leader, until }) = self.lane(queue).work.front()
            && self.queues.get(&leader.0).is_some_and(|lane| lane.done < until)
        {
            self.step(leader);
            return false;
        }
        let lane = self.lane(queue);
        lane.done += 1;
        match lane.work.pop_front() {
            Some(Work::Copy { direction, to, from, len }) => match (&mut self.cache, direction) {
                (Some(cache), Direction::ToDevice) => cache.dma_read(from, bytes(to, len)),
                (Some(cache), Direction::ToHost) => cache.dma_write(to, bytes(from, len)),
                _ => bytes(to, len).copy_from_slice(bytes(from, len)),
            },
            Some(Work::Fill { to, pattern, len }) => {
                bytes(to, len).iter_mut().zip(pattern.iter().cycle()).for_each(|(to, b)| *to = *b);
            }
            Some(Work::Add { to, len, amount }) => {
                bytes(to, len).iter_mut().for_each(|byte| *byte = byte.wrapping_add(amount));
            }
            Some(Work::Mark(event)) => _ = self.times.insert(event.0, Instant::now()),
            None | Some(Work::Follow { .. }) => {}
            Some(Work::Fail(error)) => lane.failure = Some(error),
        }
        false
    }

    fn finish(&mut self, queue: Queue) {
        while !self.step(queue) {
            assert!(!self.has_hung, "a wait without a timeout for a device that has hung");
        }
    }

    fn queue_awaiting(&self, event: Event) -> Option<Queue> {
        assert!(self.events.contains(&event.0), "not a live event");
        let marks = |work: &Work| matches!(work, Work::Mark(marked) if *marked == event);
        self.queues.iter().find(|(_, lane)| lane.work.iter().any(marks)).map(|(&id, _)| Queue(id))
    }

    fn used(&self, kind: MemoryKind) -> u64 {
        self.blocks.values().filter(|block| block.0 == kind).map(|block| block.1).sum()
    }
}

/// A strict simulated device with [`Simulated::MEMORY`] bytes of each kind of memory.
///
/// Any image but `b"bad"` loads, and has two kernels. `add` takes words in threes (address, length,
/// amount) and adds the amount to each byte; `fail` fails when it runs.
pub struct Simulated {
    info: DeviceInfo,
    state: Mutex<State>,
}

impl Simulated {
    /// Every capability that it can have, but for those of a device that other libraries use too.
    pub const EVERYTHING: Capabilities = Capabilities::HOST_MEMORY
        .union(Capabilities::SHARED_MEMORY)
        .union(Capabilities::EVENTS)
        .union(Capabilities::RECT_COPY)
        .union(Capabilities::FILL)
        .union(Capabilities::PINNING);
    /// The size of each of its memories.
    pub const MEMORY: u64 = 4 << 20;
    /// What kernels see of locked pages is this far above their host address.
    pub const LOCK_OFFSET: u64 = 1 << 57;
    /// What the kernel `fail` fails with.
    pub const KERNEL_FAILURE: DriverError =
        DriverError::new(Failure::Other, "kernel", "it tripped").with_code(700);

    /// A closed device.
    pub fn new(capabilities: Capabilities) -> Self {
        let mut info = DeviceInfo::MINIMAL;
        (info.capabilities, info.memory) = (capabilities, Self::MEMORY);
        Self { info, state: Mutex::default() }
    }

    /// The same with a DMA engine that refuses a larger transfer, or one that is not so aligned.
    pub fn with_limits(mut self, max_transfer: u64, alignment: u64) -> Self {
        (self.info.max_transfer, self.info.transfer_alignment) = (max_transfer, alignment);
        self
    }

    /// The same behind a host cache that it does not snoop, with lines of this size.
    pub fn with_cache(mut self, line: u32) -> Self {
        self.any_state().cache = Some(Cache::new(line.into()));
        self.info.host_cache = HostCache::NonCoherent { line };
        self
    }

    /// The same device, with a driver that says this of the host's cache, be it true or not.
    pub fn claiming(mut self, host_cache: HostCache) -> Self {
        self.info.host_cache = host_cache;
        self
    }

    /// From now on, another task counts up these host bytes at every step of DMA and of cache
    /// maintenance. Returns how often it counted up the bytes that were given before.
    pub fn count_in(&self, counters: &[u64]) -> u8 {
        self.any_state().cache.as_mut().map_or(0, |cache| {
            cache.counters = counters.to_vec();
            std::mem::take(&mut cache.count)
        })
    }

    /// Runs no more work until it recovers or is closed.
    pub fn hang(&self) {
        self.plain().has_hung = true;
    }

    /// Ends a hang.
    pub fn recover(&self) {
        self.plain().has_hung = false;
    }

    /// Runs all queued work, as a device does by itself before it raises its interrupt.
    pub fn run_all(&self) {
        let mut state = self.plain();
        for queue in state.queues.keys().copied().collect::<Vec<_>>() {
            state.finish(Queue(queue));
        }
    }

    fn check_limits(&self, aligned: &[u64], len: u64) {
        let unit = self.info.transfer_alignment;
        assert!(aligned.iter().all(|it| it.is_multiple_of(unit)), "DMA refuses {aligned:x?}");
        assert!(len <= self.info.max_transfer, "DMA refuses {len} bytes");
    }

    fn any_state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    fn state(&self, needs: Capabilities) -> MutexGuard<'_, State> {
        let state = self.any_state();
        assert!(state.open && self.info.has(needs), "closed, or lacks {needs:?}");
        state
    }

    fn plain(&self) -> MutexGuard<'_, State> {
        self.state(Capabilities::empty())
    }

    /// What its memory holds now, whatever is queued.
    pub fn peek(&self, address: u64, len: u64) -> Vec<u8> {
        let state = self.plain();
        state.check_device(address, len);
        bytes(address, len).to_vec()
    }

    /// The start and size of the driver's allocation that holds `address`.
    pub fn block_around(&self, address: u64) -> Option<(u64, u64)> {
        self.plain().block_around(address).map(|(start, _, len)| (start, len))
    }

    /// The ranges that have been given advice.
    pub fn advised(&self) -> Vec<(u64, u64)> {
        self.plain().advised.clone()
    }

    /// How many pieces of work have been queued and not run.
    pub fn pending(&self) -> usize {
        self.plain().queues.values().map(|lane| lane.work.len()).sum()
    }

    /// The queues whose work, queued and not yet run, uses any of these bytes.
    pub fn users(&self, address: u64, len: u64) -> Vec<Queue> {
        self.plain().users(address, len)
    }

    /// How many bytes are locked.
    pub fn locked_bytes(&self) -> u64 {
        self.any_state().locks.values().sum()
    }
}

// SAFETY: memory comes from the global allocator, and work runs only under the device's lock.
unsafe impl Driver for Simulated {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self) -> DriverResult<()> {
        assert!(!std::mem::replace(&mut self.any_state().open, true), "opened twice");
        Ok(())
    }

    unsafe fn close(&self) -> DriverResult<()> {
        let mut state = self.plain();
        (state.open, state.has_hung) = (false, false);
        Ok(())
    }

    fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let (needs, tag) = match kind {
            MemoryKind::Device => (Capabilities::empty(), DEVICE_BIT),
            MemoryKind::Host => (Capabilities::HOST_MEMORY, 0),
            MemoryKind::Shared => (Capabilities::SHARED_MEMORY, 0),
            _ => panic!("{kind:?} memory, which was not offered"),
        };
        let mut state = self.state(needs);
        assert_ne!(size, 0);
        if size > Self::MEMORY - state.used(kind) {
            return Err(DriverError::new(Failure::OutOfMemory, "allocate", "no room"));
        }
        // SAFETY: the size is not zero.
        let start = unsafe { std::alloc::alloc(layout(size)) };
        assert!(!start.is_null());
        // SAFETY: just allocated.
        unsafe { start.write_bytes(0xa5, size as usize) };
        let address = start.expose_provenance() as u64 | tag;
        state.blocks.insert(address, (kind, size));
        Ok(address)
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        let mut state = self.plain();
        let (actual, size) = state.blocks.remove(&address).expect("not a live allocation");
        assert_eq!(actual, kind);
        state.check_unused(address, size);
        // SAFETY: `allocate` made it with this layout.
        unsafe { std::alloc::dealloc(bytes(address, size).as_mut_ptr(), layout(size)) };
        Ok(())
    }

    fn free_memory(&self) -> Option<u64> {
        Some(Self::MEMORY - self.plain().used(MemoryKind::Device))
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        let mut state = self.plain();
        let handle = state.handle();
        state.queues.insert(handle, Lane::default());
        Ok(Queue(handle))
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        let lane = self.plain().queues.remove(&queue.0).expect("not a live queue");
        assert!(lane.work.is_empty(), "destroyed a busy queue");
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
        let mut state = self.plain();
        state.check_ends(direction, (to, len), (from, len));
        self.check_limits(&[to, from, len], len);
        state.queue_row(queue, direction, to, from, len);
        Ok(())
    }

    unsafe fn copy_rect(
        &self,
        queue: Queue,
        direction: Direction,
        rect: &Rect,
    ) -> DriverResult<()> {
        let mut state = self.state(Capabilities::RECT_COPY);
        let row = |side: Pitched, z, y| side.address + z * side.slice_pitch + y * side.row_pitch;
        let span = |side: Pitched| {
            (side.address, row(side, rect.depth - 1, rect.height - 1) + rect.width - side.address)
        };
        state.check_ends(direction, span(rect.to), span(rect.from));
        for (z, y) in (0..rect.depth).flat_map(|z| (0..rect.height).map(move |y| (z, y))) {
            let (to, from) = (row(rect.to, z, y), row(rect.from, z, y));
            self.check_limits(&[to, from, rect.width], rect.width * rect.height * rect.depth);
            state.queue_row(queue, direction, to, from, rect.width);
        }
        Ok(())
    }

    unsafe fn fill(&self, queue: Queue, to: u64, pattern: &[u8], len: u64) -> DriverResult<()> {
        let mut state = self.state(Capabilities::FILL);
        state.check_device(to, len);
        self.check_limits(&[to, len], len);
        assert!((to | len).is_multiple_of(pattern.len() as u64), "not whole patterns");
        state.lane(queue).work.push_back(Work::Fill { to, pattern: pattern.to_vec(), len });
        Ok(())
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        let mut state = self.plain();
        let idle = state.step(queue);
        state.lane(queue).failure.take().map_or(Ok(idle), Err)
    }

    unsafe fn wait(&self, queue: Queue) -> DriverResult<()> {
        let mut state = self.plain();
        state.finish(queue);
        state.lane(queue).failure.take().map_or(Ok(()), Err)
    }

    unsafe fn clean(&self, host: u64, len: u64) -> DriverResult<()> {
        self.plain().cache.as_mut().expect("there is no cache").clean(host, len);
        Ok(())
    }

    unsafe fn invalidate(&self, host: u64, len: u64) -> DriverResult<()> {
        self.plain().cache.as_mut().expect("there is no cache").invalidate(host, len);
        Ok(())
    }

    // Its queues then look as if their work had completed, which the contract allows.
    unsafe fn abort(&self) {
        self.state(Capabilities::ABORT)
            .queues
            .values_mut()
            .for_each(|lane| *lane = Lane::default());
    }

    fn create_event(&self, _timed: bool) -> DriverResult<Event> {
        let mut state = self.state(Capabilities::EVENTS);
        let handle = state.handle();
        state.events.insert(handle);
        Ok(Event(handle))
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        let mut state = self.plain();
        assert_eq!(state.queue_awaiting(event), None, "destroyed an event that is queued");
        state.events.remove(&event.0);
        Ok(())
    }

    unsafe fn record(&self, queue: Queue, event: Event) -> DriverResult<()> {
        let mut state = self.plain();
        assert!(state.events.contains(&event.0), "not a live event");
        state.lane(queue).work.push_back(Work::Mark(event));
        Ok(())
    }

    unsafe fn follow(&self, queue: Queue, event: Event) -> DriverResult<()> {
        let mut state = self.plain();
        let marks = |work: &Work| matches!(work, Work::Mark(marked) if *marked == event);
        let waits = state.queues.iter().filter_map(|(&leader, lane)| {
            let until = lane.done + lane.work.iter().rposition(marks)? + 1;
            Some(Work::Follow { leader: Queue(leader), until })
        });
        let waits: Vec<_> = waits.collect();
        state.lane(queue).work.extend(waits);
        Ok(())
    }

    unsafe fn elapsed(&self, start: Event, end: Event) -> DriverResult<u64> {
        let times = &self.plain().times;
        Ok(times[&end.0].duration_since(times[&start.0]).as_nanos() as u64)
    }

    unsafe fn fence(&self, event: Event) -> DriverResult<()> {
        let mut state = self.state(Capabilities::FENCE);
        assert!(state.events.contains(&event.0), "not a live event");
        let busy = state.queues.values_mut().filter(|lane| !lane.work.is_empty());
        busy.for_each(|lane| lane.work.push_back(Work::Mark(event)));
        Ok(())
    }

    fn wait_idle(&self, _spare_captures: bool) -> DriverResult<()> {
        drop(self.state(Capabilities::FOREIGN_WORK));
        self.run_all();
        Ok(())
    }

    unsafe fn query_event(&self, event: Event) -> DriverResult<bool> {
        let mut state = self.plain();
        Ok(state.queue_awaiting(event).is_none_or(|queue| state.step(queue)))
    }

    unsafe fn lock_pages(&self, host: u64, len: u64) -> DriverResult<u64> {
        let mut state = self.state(Capabilities::PINNING);
        assert!(len != 0 && (host | len).is_multiple_of(PAGE), "not whole pages");
        if state.locks.range(..host + len).next_back().is_some_and(|(at, len)| at + len > host) {
            return Err(DriverError::new(Failure::Other, "lock_pages", "already locked"));
        }
        state.locks.insert(host, len);
        Ok(host + Self::LOCK_OFFSET)
    }

    unsafe fn unlock_pages(&self, host: u64, len: u64) -> DriverResult<()> {
        let mut state = self.plain();
        assert_eq!(state.locks.remove(&host), Some(len), "not one whole lock");
        state.check_unused(host, len);
        Ok(())
    }

    fn locked(&self, address: u64) -> Option<Locked> {
        let state = self.plain();
        if let Some((host, MemoryKind::Host, len)) = state.block_around(address) {
            return Some(Locked { host, len, device: host });
        }
        let (&host, &len) = state.locks.range(..=address).next_back()?;
        (address - host < len).then_some(Locked { host, len, device: host + Self::LOCK_OFFSET })
    }

    unsafe fn advise(&self, address: u64, len: u64, _advice: Advice) -> DriverResult<()> {
        self.plain().advised.push((address, len));
        Ok(())
    }

    unsafe fn load(&self, image: &[u8], log: &mut dyn std::fmt::Write) -> DriverResult<Module> {
        let mut state = self.plain();
        assert!(!image.is_empty());
        if image == b"bad" {
            let _ = log.write_str("line 1: bad");
            return Err(DriverError::new(Failure::Other, "load", "not an image"));
        }
        let handle = state.handle();
        state.modules.insert(handle);
        Ok(Module(handle))
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        assert!(self.plain().modules.remove(&module.0), "not a live module");
        Ok(())
    }

    unsafe fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        assert!(self.plain().modules.contains(&module.0), "not a live module");
        let missing = DriverError::new(Failure::NotFound, "kernel", "no such kernel");
        let handle = [c"add", c"fail"].iter().position(|&known| known == name).ok_or(missing)?;
        Ok(Kernel::new(handle as u64, 1))
    }

    unsafe fn launch(&self, queue: Queue, launch: &Launch<'_>) -> DriverResult<()> {
        let mut state = self.plain();
        let Arguments::Words(words) = launch.arguments else { panic!("packed arguments") };
        if launch.kernel.handle == 1 {
            state.lane(queue).work.push_back(Work::Fail(Self::KERNEL_FAILURE));
        }
        for &[to, len, amount] in words.as_chunks().0 {
            state.check_device(to, len);
            state.lane(queue).work.push_back(Work::Add { to, len, amount: amount as u8 });
        }
        Ok(())
    }
}

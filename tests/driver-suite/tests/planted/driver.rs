//! A driver around a correct one, with a fault that can be planted in any one of its methods.
//!
//! It also adds what a fault needs in order to show: small tables of handles, a default queue, a bank, graphs,
//! the places of parameters, and a memory of whether it is open.

use outboard_core::driver::*;
use std::ffi::{CStr, c_void};
use std::fmt::Write;
use std::sync::{Mutex, MutexGuard};

const FAILED: DriverError = DriverError::new(Failure::Other, "planted", "it failed");
const HANDLES: usize = 8;

#[derive(Default)]
struct State {
    is_open: bool,
    /// How often the faulty method has been called.
    calls: u64,
    queues: Vec<Queue>,
    events: Vec<Event>,
    modules: usize,
    blocks: Vec<Global>,
    default_queue: Option<Queue>,
    /// By handle. A destroyed one is empty.
    graphs: Vec<Vec<Command<'static>>>,
}

/// A copy of the command that borrows nothing. Its few bytes are leaked.
fn kept(command: &Command<'_>) -> Command<'static> {
    match *command {
        Command::Copy { direction, to, from, len } => Command::Copy { direction, to, from, len },
        Command::Fill { address, pattern, len } => {
            Command::Fill { address, pattern: pattern.to_vec().leak(), len }
        }
        Command::Launch(launch) => {
            let words = Vec::from_iter(launch.arguments.words()).leak();
            Command::Launch(launch.with_arguments(Arguments::Words(words)))
        }
    }
}

pub struct Planted<'a> {
    inner: &'a dyn Driver,
    method: &'a str,
    info: DeviceInfo,
    state: Mutex<State>,
}

impl<'a> Planted<'a> {
    pub fn new(inner: &'a dyn Driver, method: &'a str) -> Self {
        let mut info = inner.info().clone();
        info.banks = [0, 1 << 10, 0];
        if method == "info" {
            info.alignment = 1 << 20;
        }
        Self { inner, method, info, state: Mutex::default() }
    }

    fn state(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap()
    }

    fn is(&self, method: &str) -> bool {
        self.method == method
    }

    /// Counts a call of the faulty method, and returns how many there were before.
    fn calls(&self) -> u64 {
        let mut state = self.state();
        state.calls += 1;
        state.calls - 1
    }

    fn the_default_queue(&self) -> DriverResult<Queue> {
        let mut state = self.state();
        let queue = state.default_queue.map_or_else(|| self.inner.create_queue(), Ok)?;
        Ok(*state.default_queue.insert(queue))
    }

    unsafe fn release(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        let mut state = self.state();
        let Some(at) = state.blocks.iter().position(|it| it.address == address) else {
            return Ok(());
        };
        state.blocks.remove(at);
        unsafe { self.inner.free(kind, address - if self.is("allocate") { 128 } else { 0 }) }
    }

    /// Makes a handle. With the fault in `maker`, it gives out the first one again.
    fn make<T: Copy>(
        &self,
        maker: &str,
        table: impl Fn(&mut State) -> &mut Vec<T>,
        make: impl FnOnce() -> DriverResult<T>,
    ) -> DriverResult<T> {
        let mut state = self.state();
        let table = table(&mut state);
        match table.first() {
            Some(&first) if self.is(maker) => Ok(first),
            _ if table.len() == HANDLES => Err(FAILED),
            _ => make().inspect(|&handle| table.push(handle)),
        }
    }
}

/// Takes a handle out of its table, and returns whether it was there.
fn remove<T: PartialEq>(table: &mut Vec<T>, handle: &T) -> bool {
    table.iter().position(|it| it == handle).map(|at| table.remove(at)).is_some()
}

unsafe fn spoil(address: u64) -> DriverResult<()> {
    unsafe { *(address as *mut u8) ^= 1 };
    Ok(())
}

/// Methods that call the inner driver, or else do what follows the arrow.
macro_rules! faulty {
    ($this:ident; $($([$unsafety:tt])? $name:ident($($argument:ident: $type:ty),*) -> $result:ty => $fault:expr;)*) => {$(
        #[allow(unused_unsafe, reason = "some methods are safe")]
        $($unsafety)? fn $name(&self, $($argument: $type),*) -> $result {
            let $this = self;
            unsafe { if $this.is(stringify!($name)) { $fault } else { $this.inner.$name($($argument),*) } }
        }
    )*};
}

// SAFETY: no fault makes it touch memory that the inner driver would not.
unsafe impl Driver for Planted<'_> {
    faulty! {
        this;
        [unsafe] write_word(queue: Queue, address: u64, value: u32) -> DriverResult<()>
            => this.inner.write_word(queue, address, value & 0xff);
        [unsafe] copy(queue: Queue, way: Direction, to: u64, from: u64, len: u64) -> DriverResult<()>
            => this.inner.copy(queue, way, to, from, len.min(128));
        [unsafe] copy_rect(queue: Queue, way: Direction, rect: &Rect) -> DriverResult<()>
            => this.inner.copy_rect(queue, way, &Rect { depth: 1, ..*rect });
        [unsafe] fill(queue: Queue, address: u64, pattern: &[u8], len: u64) -> DriverResult<()>
            => this.inner.fill(queue, address, &pattern[..1], len);
        [unsafe] query(queue: Queue) -> DriverResult<bool> => Ok(true);
        [unsafe] flush(queue: Queue) -> DriverResult<()> => Ok(());
        [unsafe] wait(queue: Queue) -> DriverResult<()> => Ok(());
        [unsafe] clean(host: u64, len: u64) -> DriverResult<()> => Ok(());
        [unsafe] invalidate(host: u64, len: u64) -> DriverResult<()> => Ok(());
        [unsafe] abort() -> () => ();
        free_memory() -> Option<u64> => Some(this.info.memory + 1);
        reserve(address: u64, len: u64) -> DriverResult<()> => this.inner.reserve(address, len).or(Ok(()));
        [unsafe] reach_peer(peer: Native) -> DriverResult<bool> => Ok(this.calls() == 0);
        [unsafe] record(queue: Queue, event: Event) -> DriverResult<()> => Ok(());
        [unsafe] query_event(event: Event) -> DriverResult<bool> => Ok(true);
        [unsafe] wait_event(event: Event) -> DriverResult<()> => Ok(());
        [unsafe] follow(queue: Queue, event: Event) -> DriverResult<()> => Ok(());
        [unsafe] fence(event: Event) -> DriverResult<()> => Ok(());
        wait_idle(spare_captures: bool) -> DriverResult<()> => Ok(());
        [unsafe] elapsed(start: Event, end: Event) -> DriverResult<u64>
            => this.inner.elapsed(start, end).map(|nanoseconds| nanoseconds / 1000);
        [unsafe] call_host(queue: Queue, function: unsafe extern "C" fn(*mut c_void), argument: *mut c_void) -> DriverResult<()>
            => { function(argument); Ok(()) };
        [unsafe] lock_pages(host: u64, len: u64) -> DriverResult<u64>
            => this.inner.lock_pages(host, len).map(|_| host);
        [unsafe] unlock_pages(host: u64, len: u64) -> DriverResult<()> => Ok(());
        locked(host: u64) -> Option<Locked> => this.inner.locked(host).filter(|it| it.host == host);
        [unsafe] prefetch(queue: Queue, way: Direction, address: u64, len: u64) -> DriverResult<()> => spoil(address);
        [unsafe] advise(address: u64, len: u64, advice: Advice) -> DriverResult<()> => spoil(address);
        set_limit(limit: Limit, bytes: u64) -> DriverResult<()> => Err(DriverError::unsupported("set_limit"));
        [unsafe] global(module: Module, name: &CStr) -> DriverResult<Global>
            => this.inner.global(module, name).map(|it| Global { len: 8, ..it });
        [unsafe] occupancy(kernel: &Kernel, threads: u32, shared_bytes: u32) -> DriverResult<u32> => Ok(0);
        [unsafe] launch(queue: Queue, launch: &Launch<'_>) -> DriverResult<()> => Ok(());
        attach_thread() -> DriverResult<()> => if this.state().is_open { Ok(()) } else { Err(FAILED) };
        nameplate() -> Nameplate => {
            let mut plate = Nameplate::default();
            plate.driver_version = this.state().is_open.into();
            plate
        };
        in_callback() -> bool => true;
        native() -> Native => Native::new(0, 0, this.calls());
        [unsafe] native_queue(queue: Queue) -> u64 => 0;
    }

    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn open(&self) -> DriverResult<()> {
        if self.state().is_open || self.is("open") && self.calls() != 0 {
            return Err(FAILED);
        }
        self.inner.open().map(|()| self.state().is_open = true)
    }

    unsafe fn close(&self) -> DriverResult<()> {
        if self.is("close") {
            return Ok(());
        }
        self.state().is_open = false;
        unsafe { self.inner.close() }
    }

    fn allocate(&self, kind: MemoryKind, len: u64) -> DriverResult<u64> {
        let header = if self.is("allocate") { 128 } else { 0 };
        let address = self.inner.allocate(kind, len + header)? + header;
        self.state().blocks.push(Global { address, len });
        Ok(address)
    }

    fn allocate_in_bank(&self, _: u32, len: u64) -> DriverResult<u64> {
        let in_bank_0 =
            self.state().blocks.first().filter(|_| self.is("allocate_in_bank")).copied();
        in_bank_0.map_or_else(|| self.allocate(MemoryKind::Device, len), |it| Ok(it.address))
    }

    unsafe fn allocate_at(&self, kind: MemoryKind, address: u64, len: u64) -> DriverResult<()> {
        // It forgets that freed addresses can be used again.
        if self.is("allocate_at") && self.calls() >= 2 {
            return Err(FAILED);
        }
        unsafe { self.inner.allocate_at(kind, address, len) }?;
        self.state().blocks.push(Global { address, len });
        Ok(())
    }

    unsafe fn free(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        if self.is("free") { Ok(()) } else { unsafe { self.release(kind, address) } }
    }

    unsafe fn free_idle(&self, kind: MemoryKind, address: u64) -> DriverResult<()> {
        if self.is("free_idle") { Ok(()) } else { unsafe { self.release(kind, address) } }
    }

    fn allocation_at(&self, address: u64) -> Option<Global> {
        let reach = |block: &Global| if self.is("allocation_at") { 1 } else { block.len };
        self.state().blocks.iter().copied().find(|it| address.wrapping_sub(it.address) < reach(it))
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        self.make("create_queue", |state| &mut state.queues, || self.inner.create_queue())
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        let is_live = !self.is("destroy_queue") && remove(&mut self.state().queues, &queue);
        if is_live { unsafe { self.inner.destroy_queue(queue) } } else { Ok(()) }
    }

    fn create_event(&self, timed: bool) -> DriverResult<Event> {
        self.make("create_event", |state| &mut state.events, || self.inner.create_event(timed))
    }

    unsafe fn destroy_event(&self, event: Event) -> DriverResult<()> {
        let is_live = !self.is("destroy_event") && remove(&mut self.state().events, &event);
        if is_live { unsafe { self.inner.destroy_event(event) } } else { Ok(()) }
    }

    unsafe fn kernel(&self, module: Module, name: &CStr) -> DriverResult<Kernel> {
        match unsafe { self.inner.kernel(module, name) } {
            Err(_) if self.is("kernel") => unsafe { self.inner.kernel(module, c"suite_bump") },
            Ok(kernel) if name == c"suite_scale" => Ok(kernel.with_parameters(Some(4))),
            found => found,
        }
    }

    unsafe fn parameter(&self, _: &Kernel, index: u32) -> Option<std::ops::Range<u32>> {
        Some(8 * index..8 * index + if index == 1 && !self.is("parameter") { 4 } else { 8 })
    }

    unsafe fn create_graph(&self, commands: &[Command<'_>]) -> DriverResult<Graph> {
        let mut commands: Vec<_> = commands.iter().map(kept).collect();
        if self.is("create_graph") {
            commands.reverse();
        }
        let graphs = &mut self.state().graphs;
        if graphs.iter().filter(|graph| !graph.is_empty()).count() == HANDLES {
            return Err(FAILED);
        }
        graphs.push(commands);
        Ok(Graph(graphs.len() as u64 - 1))
    }

    unsafe fn launch_graph(&self, queue: Queue, graph: Graph) -> DriverResult<()> {
        // It runs a graph only once.
        if self.is("launch_graph") && self.calls() != 0 {
            return Ok(());
        }
        let commands = self.state().graphs[graph.0 as usize].clone();
        commands.into_iter().try_for_each(|command| unsafe {
            match command {
                Command::Copy { direction, to, from, len } => {
                    self.copy(queue, direction, to, from, len)
                }
                Command::Fill { address, pattern, len } => self.fill(queue, address, pattern, len),
                Command::Launch(launch) => self.launch(queue, &launch),
            }
        })
    }

    unsafe fn destroy_graph(&self, graph: Graph) -> DriverResult<()> {
        if !self.is("destroy_graph") {
            self.state().graphs[graph.0 as usize].clear();
        }
        Ok(())
    }

    // One queue is trivially ordered with itself, so it serves as both kinds.
    fn default_queue(&self) -> DriverResult<Queue> {
        if self.is("default_queue") { self.create_queue() } else { self.the_default_queue() }
    }

    unsafe fn identify(&self, queue: Queue) -> DriverResult<ForeignQueue> {
        Ok(ForeignQueue::Running(if self.is("identify") { 0 } else { queue.0 }))
    }

    fn create_ordered_queue(&self) -> DriverResult<Queue> {
        if self.is("create_ordered_queue") { self.create_queue() } else { self.the_default_queue() }
    }

    unsafe fn load(&self, image: &[u8], log: &mut dyn Write) -> DriverResult<Module> {
        if self.state().modules == HANDLES {
            return Err(FAILED);
        }
        let failure = if self.is("load") { Failure::DeviceLost } else { Failure::Other };
        let loaded = unsafe { self.inner.load(image, log) }.map_err(|it| it.with_failure(failure));
        loaded.inspect(|_| self.state().modules += 1)
    }

    unsafe fn unload(&self, module: Module) -> DriverResult<()> {
        self.state().modules -= usize::from(!self.is("unload"));
        unsafe { self.inner.unload(module) }
    }

    unsafe fn link(
        &self,
        objects: &[&[u8]],
        _: Option<u8>,
        _: &mut dyn Write,
        linked: &mut dyn FnMut(&[u8]),
    ) -> DriverResult<()> {
        if !self.is("link") {
            return Err(FAILED);
        }
        linked(objects[0]);
        Ok(())
    }
}

//! The pretend hardware: memory above 4 GiB, and rings of commands that the timer's interrupt runs.

use core::cell::{RefCell, UnsafeCell};
use critical_section::Mutex;
use heapless::{Deque, Vec};

pub const PAGE: u64 = 4096;
pub const DEVICE_PAGES: usize = 128;
const HOST_PAGES: usize = 32;
/// Where the engine sees its own memory, and how far up it sees the host's locked pages.
pub const DEVICE_BASE: u64 = 0x9_0000_0000;
pub const WINDOW: u64 = 0x70_0000_0000;

#[repr(C, align(4096))]
struct Memory(UnsafeCell<[[u8; PAGE as usize]; DEVICE_PAGES + HOST_PAGES]>);

// SAFETY: it is reached only through raw pointers, by whoever the driver's contract allows.
unsafe impl Sync for Memory {}

static MEMORY: Memory = Memory(UnsafeCell::new([[0; _]; _]));

#[derive(Clone, Copy)]
pub enum Command {
    Copy {
        to: u64,
        from: u64,
        len: u64,
    },
    Add {
        to: u64,
        len: u64,
        amount: u8,
    },
    Signal(usize),
    /// Holds its ring back until the event has had this many signals.
    Await(usize, u32),
}

/// An event: how many of its signals were ever queued and have run, and the tick of the last.
#[derive(Clone, Copy, Default)]
pub struct Signals {
    pub queued: u32,
    pub run: u32,
    pub tick: u32,
}

pub struct Engine {
    pub rings: [Option<Deque<Command, 8>>; 4],
    pub events: [Option<Signals>; 24],
    /// The address and length of each block of memory, and of each range of locked pages.
    pub blocks: Vec<(u64, u64), 32>,
    pub locks: Vec<(u64, u64), 32>,
    /// It breaks down when this many more commands have run.
    pub lifetime: u32,
    pub commands_run: u32,
    /// Its clock. A tick stands for a millisecond, so that the pauses of the driver suite are short.
    pub ticks: u32,
}

static ENGINE: Mutex<RefCell<Engine>> = Mutex::new(RefCell::new(Engine {
    rings: [const { None }; _],
    events: [None; _],
    blocks: Vec::new(),
    locks: Vec::new(),
    lifetime: u32::MAX,
    commands_run: 0,
    ticks: 0,
}));

/// Reaches the engine with its interrupt masked.
pub fn with<T>(access: impl FnOnce(&mut Engine) -> T) -> T {
    critical_section::with(|masked| access(&mut ENGINE.borrow_ref_mut(masked)))
}

/// The start and length of the engine's own memory, or of what it keeps for host allocations.
pub fn bank(on_device: bool) -> (u64, u64) {
    let device = DEVICE_PAGES as u64 * PAGE;
    match on_device {
        true => (DEVICE_BASE, device),
        false => (MEMORY.0.get().expose_provenance() as u64 + device, HOST_PAGES as u64 * PAGE),
    }
}

impl Engine {
    /// An address that lost its upper half is caught here.
    fn pointer(&self, address: u64, len: u64) -> *mut u8 {
        let Some(offset) = address.checked_sub(DEVICE_BASE) else {
            assert!(address >= bank(true).1, "{address:#x} is a truncated device address");
            return core::ptr::with_exposed_provenance_mut(address as usize);
        };
        let inside =
            |&(start, size): &(u64, u64)| start <= address && address + len <= start + size;
        assert!(self.blocks.iter().any(inside), "{address:#x} is not allocated");
        MEMORY.0.get().cast::<u8>().wrapping_add(offset as usize)
    }

    fn run(&mut self, command: Command) {
        match command {
            // SAFETY: device ranges are checked, and the driver's caller vouches for host ranges.
            Command::Copy { to, from, len } => unsafe {
                self.pointer(to, len).copy_from(self.pointer(from, len), len as usize);
            },
            Command::Add { to, len, amount } => {
                // SAFETY: as above.
                let bytes =
                    unsafe { core::slice::from_raw_parts_mut(self.pointer(to, len), len as usize) };
                bytes.iter_mut().for_each(|byte| *byte = byte.wrapping_add(amount));
            }
            Command::Signal(event) => {
                let signals = self.events[event].as_mut().unwrap();
                (signals.run, signals.tick) = (signals.run + 1, self.ticks);
            }
            Command::Await(..) => {}
        }
        (self.lifetime, self.commands_run) = (self.lifetime - 1, self.commands_run + 1);
    }

    pub fn is_broken(&self) -> bool {
        self.lifetime == 0
    }
}

/// The timer's interrupt: runs one command of each ring. Nothing else runs any.
pub fn tick() {
    with(|engine| {
        engine.ticks += 1;
        for ring in 0..engine.rings.len() {
            if let Some(&Command::Await(event, count)) =
                engine.rings[ring].as_ref().and_then(Deque::front)
                && engine.events[event].unwrap().run < count
            {
                continue;
            }
            let command = engine.rings[ring].as_mut().and_then(Deque::pop_front);
            if let Some(command) = command.filter(|_| !engine.is_broken()) {
                engine.run(command);
            }
        }
    });
}

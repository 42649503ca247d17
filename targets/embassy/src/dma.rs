//! A pretend DMA engine and its driver. The board's first timer plays the hardware: each of its
//! interrupts completes one copy of each channel.

use crate::sleep;
use core::cell::{RefCell, UnsafeCell};
use core::mem::take;
use core::ptr::with_exposed_provenance_mut as pointer;
use critical_section::Mutex;
use heapless::Deque;
use outboard_core::driver::*;

const PAGE: u64 = 4096;
const PAGES: usize = 32;
const NO_ROOM: DriverError = DriverError::new(Failure::OutOfMemory, "dma", "no room");

/// The device's memory is a part of RAM, so that a device address is also a pointer.
#[repr(C, align(4096))]
struct Memory(UnsafeCell<[[u8; PAGE as usize]; PAGES]>);

// SAFETY: only copies reach it, through raw pointers.
unsafe impl Sync for Memory {}

static MEMORY: Memory = Memory(UnsafeCell::new([[0; _]; _]));

struct Engine {
    /// The destination, source and length of each copy that is queued.
    channels: [Option<Deque<[usize; 3], 8>>; 4],
    /// For each page, the address of the block that it is in, or 0.
    owners: [u64; PAGES],
    is_jammed: bool,
    interrupts: u32,
    queries: u32,
}

static ENGINE: Mutex<RefCell<Engine>> = Mutex::new(RefCell::new(Engine {
    channels: [const { None }; _],
    owners: [0; _],
    is_jammed: false,
    interrupts: 0,
    queries: 0,
}));

fn with<T>(access: impl FnOnce(&mut Engine) -> T) -> T {
    critical_section::with(|masked| access(&mut ENGINE.borrow_ref_mut(masked)))
}

const TIMER: *mut u32 = 0x4000_0000 as _;
const TIMER_IRQ: i16 = 8;
const ENABLE_IRQS: *mut u32 = 0xe000_e100_usize as _;

/// Starts an interrupt every 100 microseconds.
pub fn start() {
    // SAFETY: the board has these registers, and the handler is below.
    unsafe {
        TIMER.add(2).write_volatile(2500);
        TIMER.write_volatile(0x9);
        ENABLE_IRQS.write_volatile(1 << TIMER_IRQ);
    }
}

/// Makes the engine complete nothing until its work is aborted.
pub fn jam() {
    with(|engine| engine.is_jammed = true);
}

/// Since the last call: how many interrupts completed work, and how often a queue was polled.
pub fn take_counts() -> (u32, u32) {
    with(|engine| (take(&mut engine.interrupts), take(&mut engine.queries)))
}

// The board has no crate of peripherals that would give the handler a name.
#[cortex_m_rt::exception]
unsafe fn DefaultHandler(irq: i16) {
    assert_eq!(irq, TIMER_IRQ);
    // SAFETY: this register clears the interrupt.
    unsafe { TIMER.add(3).write_volatile(1) };
    let has_worked = with(|engine| {
        let mut has_worked = false;
        for channel in engine.channels.iter_mut().flatten().filter(|_| !engine.is_jammed) {
            if let Some([to, from, len]) = channel.pop_front() {
                // SAFETY: whoever queued the copy vouches for both ranges.
                unsafe { pointer::<u8>(to).copy_from(pointer(from), len) };
                has_worked = true;
            }
        }
        engine.interrupts += u32::from(has_worked);
        has_worked
    });
    if has_worked {
        sleep::wake();
    }
}

static INFO: DeviceInfo = {
    let mut info = DeviceInfo::MINIMAL;
    (info.memory, info.alignment) = (PAGES as u64 * PAGE, PAGE);
    info.host_cache = HostCache::Coherent;
    info.capabilities = Capabilities::ABORT;
    info
};

pub struct Dma;

// SAFETY: blocks are disjoint, and a channel that is empty touches nothing.
unsafe impl Driver for Dma {
    fn info(&self) -> &DeviceInfo {
        &INFO
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        let count = usize::try_from(size.div_ceil(PAGE)).or(Err(NO_ROOM))?;
        with(|engine| {
            let is_free = |run: &[u64]| run.iter().all(|&owner| owner == 0);
            let first = engine.owners.windows(count).position(is_free).ok_or(NO_ROOM)?;
            let address = MEMORY.0.get().expose_provenance() as u64 + first as u64 * PAGE;
            engine.owners[first..first + count].fill(address);
            Ok(address)
        })
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        with(|engine| engine.owners.iter_mut().filter(|it| **it == address).for_each(|it| *it = 0));
        Ok(())
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        with(|engine| {
            let channel = engine.channels.iter().position(Option::is_none).ok_or(NO_ROOM)?;
            engine.channels[channel] = Some(Deque::new());
            Ok(Queue(channel as u64))
        })
    }

    unsafe fn destroy_queue(&self, queue: Queue) -> DriverResult<()> {
        with(|engine| engine.channels[queue.0 as usize] = None);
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
        let (copy, start) = ([to as usize, from as usize, len as usize], sleep::now());
        // The core's timeouts do not cover this wait for room in the channel.
        while with(|engine| {
            engine.channels[queue.0 as usize].as_mut().unwrap().push_back(copy).is_err()
        }) {
            if sleep::now().wrapping_sub(start) > sleep::TIMEOUT_MS {
                return Err(DriverError::new(
                    Failure::DeviceLost,
                    "copy",
                    "the channel stays full",
                ));
            }
            cortex_m::asm::wfi();
        }
        Ok(())
    }

    unsafe fn query(&self, queue: Queue) -> DriverResult<bool> {
        with(|engine| {
            engine.queries += 1;
            Ok(engine.channels[queue.0 as usize].as_ref().is_none_or(Deque::is_empty))
        })
    }

    unsafe fn abort(&self) {
        with(|engine| {
            engine.channels.iter_mut().flatten().for_each(Deque::clear);
            engine.is_jammed = false;
        });
    }
}

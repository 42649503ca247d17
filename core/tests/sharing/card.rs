//! A model of an 80 GiB card's memory, to be used through the heap or through its driver alone.
//! `benches/heap` uses it too.

use outboard_core::driver::*;
use outboard_core::executor::{Executor, Ledger, Shell};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::storage::Growable;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::DerefMut;
use std::sync::{Mutex, MutexGuard};

pub const KIB: u64 = 1 << 10;
pub const MIB: u64 = 1 << 20;
pub const GIB: u64 = 1 << 30;
pub const MEMORY: u64 = 80 * GIB;
pub const PAGE: u64 = 2 * MIB;

/// Something that a program allocates from.
pub trait Memory {
    fn allocate(&mut self, size: u64) -> u64;
    fn free(&mut self, address: u64);
    /// The bytes of the card that it holds after an idle second.
    fn held_when_idle(&mut self) -> u64;
}

/// Which allocations of up to half a page may share one. NVIDIA does not say, so both are tried.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Packing {
    Mixed,
    /// Only those of one class of sizes: up to 1 KiB, up to 4 KiB, up to 16 KiB and so on.
    BySize,
}

/// The driver alone. It gives whole pages to a large allocation, and the tightest hole in a shared
/// page to a small one, in units of 512 bytes. A page is free again as soon as it is empty.
pub struct Pages {
    packing: Packing,
    /// The size and class of each allocation.
    live: BTreeMap<u64, (u64, u32)>,
    /// Holes by class, size and address.
    holes: BTreeSet<(u32, u64, u64)>,
    next: u64,
    pub held: u64,
    /// Allocations and frees.
    pub calls: u64,
}

impl Pages {
    pub fn new(packing: Packing) -> Self {
        let (live, holes, held, calls) = Default::default();
        Self { packing, live, holes, next: 1 << 40, held, calls }
    }

    pub fn try_allocate(&mut self, size: u64) -> Option<u64> {
        self.calls += 1;
        let size = size.next_multiple_of(if size > PAGE / 2 { PAGE } else { 512 });
        let class = (size.next_power_of_two().ilog2() - 9) / 2;
        let class = if self.packing == Packing::BySize { class } else { 0 };
        let hole = self.holes.range((class, size, 0)..(class + 1, 0, 0)).next().copied();
        let (_, len, address) = match hole {
            Some(hole) => self.holes.take(&hole)?,
            None => {
                let len = size.max(PAGE);
                self.held = Some(self.held + len).filter(|&held| held <= MEMORY)?;
                self.next += len;
                (class, len, self.next - len)
            }
        };
        if len > size {
            self.holes.insert((class, len - size, address + size));
        }
        self.live.insert(address, (size, class));
        Some(address)
    }
}

impl Memory for Pages {
    fn allocate(&mut self, size: u64) -> u64 {
        self.try_allocate(size).expect("the card is full")
    }

    fn free(&mut self, address: u64) {
        self.calls += 1;
        let (size, class) = self.live.remove(&address).expect("a live allocation");
        let (page, end) = (address / PAGE * PAGE, address + size);
        let page_end = end.next_multiple_of(PAGE);
        let from = self.live.range(page..address).next_back().map_or(page, |(at, it)| at + it.0);
        let to = self.live.range(end..page_end).next().map_or(page_end, |(&at, _)| at);
        self.holes.remove(&(class, address - from, from));
        self.holes.remove(&(class, to - end, end));
        if (from, to) == (page, page_end) {
            self.held -= to - from;
        } else {
            self.holes.insert((class, to - from, from));
        }
    }

    fn held_when_idle(&mut self) -> u64 {
        self.held
    }
}

/// The heap and its executor over such a driver.
pub struct Card {
    info: DeviceInfo,
    pages: Mutex<Pages>,
    ledger: Box<Mutex<Ledger<Growable>>>,
}

impl Card {
    /// As the hosted runtime sees an NVIDIA card: freed memory waits for other libraries' work.
    pub fn cuda() -> Self {
        let mut card = Self::shared();
        card.info.capabilities = Capabilities::FOREIGN_WORK;
        card
    }

    /// With the settings of the hosted runtime, and frees that take effect at once.
    pub fn shared() -> Self {
        let card = Self::exclusive();
        card.ledger().heap.share_device(MEMORY, None);
        card
    }

    /// With those of firmware, which has the device to itself.
    pub fn exclusive() -> Self {
        let (mut info, mut ledger) = (DeviceInfo::MINIMAL, Ledger::new());
        (info.memory, info.page_size, info.alignment) = (MEMORY, PAGE, 256);
        ledger.configure_for(&info);
        Self {
            info,
            pages: Mutex::new(Pages::new(Packing::Mixed)),
            ledger: Box::new(Mutex::new(ledger)),
        }
    }

    /// The driver, as another library in the process sees it.
    pub fn pages(&self) -> MutexGuard<'_, Pages> {
        self.pages.lock().unwrap()
    }
}

impl Memory for Card {
    fn allocate(&mut self, size: u64) -> u64 {
        Executor::new(self).allocate(&Request::new(Pool::Device, size)).unwrap().address()
    }

    fn free(&mut self, address: u64) {
        // SAFETY: nothing uses the memory.
        unsafe { Executor::new(self).free_exposed(address, MemoryKind::Device) }.unwrap();
    }

    fn held_when_idle(&mut self) -> u64 {
        // One period of the idle trim finds the unused blocks, and the next gives them back.
        (0..2).for_each(|_| Executor::new(self).trim_idle().unwrap());
        self.pages().held
    }
}

// SAFETY: blocks are disjoint, and nothing is ever copied.
unsafe impl Driver for Card {
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        let full = DriverError::new(Failure::OutOfMemory, "allocate", "the card is full");
        self.pages().try_allocate(size).ok_or(full)
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        Memory::free(&mut *self.pages(), address);
        Ok(())
    }

    fn free_memory(&self) -> Option<u64> {
        Some(MEMORY - self.pages().held)
    }

    fn wait_idle(&self, _: bool) -> DriverResult<()> {
        Ok(())
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        Err(DriverError::new(Failure::Unsupported, "create_queue", "it only allocates"))
    }

    unsafe fn destroy_queue(&self, _: Queue) -> DriverResult<()> {
        unreachable!("there are no queues")
    }

    unsafe fn copy(&self, _: Queue, _: Direction, _: u64, _: u64, _: u64) -> DriverResult<()> {
        unreachable!("there are no queues")
    }

    unsafe fn query(&self, _: Queue) -> DriverResult<bool> {
        unreachable!("there are no queues")
    }
}

// SAFETY: it owns its ledger behind a lock.
unsafe impl Shell for Card {
    type Storage = Growable;

    fn driver(&self) -> &dyn Driver {
        self
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Growable>> {
        self.ledger.lock().unwrap()
    }
}

//! Outboard, with its default settings. Its blocks come from the arena, and the calls that get one
//! are measured like the rest.

use crate::{ARENA, Contender};
use core::ops::DerefMut;
use core::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use outboard_core::driver::*;
use outboard_core::executor::{Executor, Ledger, Shell};
use outboard_core::heap::{Allocation, Heap, Pool, Refusal, Request};
use outboard_core::lock::CriticalSectionMutex;
use outboard_core::storage::Storage;

fn request(size: usize, align: usize) -> Request {
    Request::new(Pool::Device, size as u64).aligned(align as u64)
}

/// The heap alone, freeing by handle.
pub struct Bare<S: Storage> {
    heap: Heap<S>,
    blocks: Blocks,
}

impl<S: Storage> Contender for Bare<S> {
    type Handle = Allocation;
    const NEW: Self = Self { heap: Heap::new(), blocks: Blocks::NONE };

    fn start(&mut self, arena: usize) {
        self.heap.configure_for(&INFO);
        self.blocks.cover(arena);
    }

    fn allocate(&mut self, size: usize, align: usize) -> Option<Allocation> {
        let request = request(size, align);
        match self.heap.allocate(&request) {
            Err(Refusal::NeedBlock) => {
                let block = self.heap.block_for(&request, false).ok()?;
                let address = self.blocks.allocate(MemoryKind::Device, block.size()).ok()?;
                self.heap.allocate_in(block, address, &request).ok()
            }
            served => served.ok(),
        }
    }

    fn free(&mut self, allocation: Allocation) {
        assert!(self.heap.free(allocation).is_ok());
        // So small a device may cache all of its blocks.
        assert!(!self.heap.may_have_surplus() || self.heap.take_surplus().is_none());
    }
}

static INFO: DeviceInfo = {
    let mut info = DeviceInfo::MINIMAL;
    (info.memory, info.alignment, info.host_cache) = (ARENA as u64, 4096, HostCache::Coherent);
    info
};

/// A driver that hands out the arena from its start, and takes nothing back.
struct Blocks {
    next: AtomicUsize,
    end: usize,
}

impl Blocks {
    #[expect(clippy::declare_interior_mutable_const, reason = "it is only a value to start from")]
    const NONE: Self = Self { next: AtomicUsize::new(0), end: 0 };

    fn cover(&mut self, arena: usize) {
        *self = Self { next: AtomicUsize::new(arena), end: arena + ARENA };
    }
}

// SAFETY: blocks are disjoint, and nothing is ever copied.
unsafe impl Driver for Blocks {
    fn info(&self) -> &DeviceInfo {
        &INFO
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        let address = self.next.fetch_add(size as usize, Relaxed);
        assert!(address + size as usize <= self.end);
        Ok(address as u64)
    }

    unsafe fn free(&self, _: MemoryKind, _: u64) -> DriverResult<()> {
        Err(DriverError::unsupported("free"))
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        Err(DriverError::unsupported("create_queue"))
    }

    unsafe fn destroy_queue(&self, _: Queue) -> DriverResult<()> {
        Err(DriverError::unsupported("destroy_queue"))
    }

    unsafe fn copy(&self, _: Queue, _: Direction, _: u64, _: u64, _: u64) -> DriverResult<()> {
        Err(DriverError::unsupported("copy"))
    }

    unsafe fn query(&self, _: Queue) -> DriverResult<bool> {
        Err(DriverError::unsupported("query"))
    }
}

/// Through the executor, with a critical section and freeing by address.
pub struct Board<S: Storage> {
    driver: Blocks,
    ledger: CriticalSectionMutex<Ledger<S>>,
}

// SAFETY: it owns its ledger behind a lock.
unsafe impl<S: Storage> Shell for Board<S>
where
    Ledger<S>: Send,
{
    type Storage = S;

    fn driver(&self) -> &dyn Driver {
        &self.driver
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<S>> {
        self.ledger.lock()
    }
}

impl<S: Storage> Contender for Board<S>
where
    Ledger<S>: Send,
{
    type Handle = u64;
    const NEW: Self = Self {
        driver: Blocks::NONE,
        // SAFETY: only the executor locks it.
        ledger: unsafe { CriticalSectionMutex::new(Ledger::new()) },
    };

    fn start(&mut self, arena: usize) {
        self.driver.cover(arena);
        assert!(Executor::new(self).open().is_ok());
    }

    fn allocate(&mut self, size: usize, align: usize) -> Option<u64> {
        let allocation = Executor::new(self).allocate(&request(size, align));
        allocation.ok().map(|allocation| allocation.address())
    }

    fn free(&mut self, address: u64) {
        // SAFETY: nothing uses the memory.
        assert!(unsafe { Executor::new(self).free(address, MemoryKind::Device) }.is_ok());
    }
}

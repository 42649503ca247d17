//! A device with an H100's sizes, whose driver only counts out addresses.

use outboard_core::driver::*;
use outboard_core::executor::{Ledger, Shell};
use outboard_core::storage::Growable;
use parking_lot::Mutex;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

pub static INFO: DeviceInfo = {
    let mut info = DeviceInfo::MINIMAL;
    (info.memory, info.page_size) = (80 << 30, 2 << 20);
    info.capabilities = Capabilities::FOREIGN_WORK;
    info
};

/// Its lock wakes its waiters, and so costs more than the hosted runtime's.
pub struct Device {
    ledger: Mutex<Ledger<Growable>>,
    last_address: AtomicU64,
    pub fences: AtomicU64,
}

impl Device {
    pub fn new() -> Self {
        let mut ledger = Ledger::new();
        ledger.configure_for(&INFO);
        ledger.heap.share_device(INFO.memory, None);
        Self {
            ledger: Mutex::new(ledger),
            last_address: AtomicU64::new(0x7f00_0000_0000),
            fences: AtomicU64::new(0),
        }
    }
}

// SAFETY: blocks are disjoint, and nothing is ever copied.
unsafe impl Driver for Device {
    fn info(&self) -> &DeviceInfo {
        &INFO
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        let size = size.next_multiple_of(INFO.page_size);
        Ok(self.last_address.fetch_sub(size, Relaxed) - size)
    }

    unsafe fn free(&self, _: MemoryKind, _: u64) -> DriverResult<()> {
        Ok(())
    }

    fn wait_idle(&self, _: bool) -> DriverResult<()> {
        self.fences.fetch_add(1, Relaxed);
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
unsafe impl Shell for Device {
    type Storage = Growable;

    fn driver(&self) -> &dyn Driver {
        self
    }

    #[inline]
    fn ledger(&self) -> impl std::ops::DerefMut<Target = Ledger<Growable>> {
        self.ledger.lock()
    }
}

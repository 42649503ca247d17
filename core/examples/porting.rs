//! A whole port: the seven required methods of a driver, a shell around it, and a first mapping.
//!
//! The "device" is a window of RAM behind a DMA engine that copies at once.

use outboard_core::Span;
use outboard_core::driver::*;
use outboard_core::executor::{Executor, Ledger, Shell};
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::storage::Fixed;
use std::ops::DerefMut;
use std::sync::Mutex;

const PAGE: u64 = 4096;
const PAGES: usize = 64;
/// Where the device sees its memory. The core never reads or writes these addresses.
const BASE: u64 = 0x1_0000_0000;

static INFO: DeviceInfo = {
    let mut info = DeviceInfo::MINIMAL;
    (info.memory, info.alignment, info.page_size) = (PAGES as u64 * PAGE, PAGE, PAGE);
    // The processor does the copying here. Real DMA behind a data cache is `NonCoherent`, and has a
    // `max_transfer` and a `transfer_alignment` too.
    info.host_cache = HostCache::Coherent;
    info
};

struct Dma {
    ram: Mutex<[u8; PAGES * PAGE as usize]>,
    /// For each page, the address of the block that it is in, or 0.
    pages: Mutex<[u64; PAGES]>,
}

impl Dma {
    const fn new() -> Self {
        Self { ram: Mutex::new([0; _]), pages: Mutex::new([0; _]) }
    }
}

// SAFETY: blocks are disjoint pages, and a copy has completed when the call returns.
unsafe impl Driver for Dma {
    fn info(&self) -> &DeviceInfo {
        &INFO
    }

    // The heap asks for few, large blocks, so a slow search will do.
    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        let full = DriverError::new(Failure::OutOfMemory, "allocate", "no run of free pages");
        let count = usize::try_from(size.div_ceil(PAGE)).or(Err(full))?;
        let mut pages = self.pages.lock().unwrap();
        let is_free = |run: &[u64]| run.iter().all(|&block| block == 0);
        let first = pages.windows(count).position(is_free).ok_or(full)?;
        let address = BASE + first as u64 * PAGE;
        pages[first..first + count].fill(address);
        Ok(address)
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        let mut pages = self.pages.lock().unwrap();
        pages.iter_mut().filter(|block| **block == address).for_each(|block| *block = 0);
        Ok(())
    }

    // Real hardware would hand out a command ring here.
    fn create_queue(&self) -> DriverResult<Queue> {
        Ok(Queue(0))
    }

    unsafe fn destroy_queue(&self, _: Queue) -> DriverResult<()> {
        Ok(())
    }

    // It would only post a descriptor here, and `query` would compare the ring's head and tail.
    unsafe fn copy(
        &self,
        _: Queue,
        direction: Direction,
        to: u64,
        from: u64,
        len: u64,
    ) -> DriverResult<()> {
        let mut ram = self.ram.lock().unwrap();
        let ram = ram.as_mut_ptr();
        let reach = |address: u64, on_host: bool| match on_host {
            true => std::ptr::with_exposed_provenance_mut(address as usize),
            false => ram.wrapping_add((address - BASE) as usize),
        };
        let to = reach(to, direction == Direction::ToHost);
        // SAFETY: the core has checked the device's ranges, and its caller vouches for the host's.
        unsafe { to.copy_from(reach(from, direction == Direction::ToDevice), len as usize) };
        Ok(())
    }

    unsafe fn query(&self, _: Queue) -> DriverResult<bool> {
        Ok(true)
    }
}

/// Room for 64 segments and 64 mappings, and for 16 each of blocks, slabs, queues and the like.
type Records = Fixed<64, 16>;

struct Board {
    dma: Dma,
    ledger: Mutex<Ledger<Records>>,
}

// SAFETY: the board owns its ledger behind a lock.
unsafe impl Shell for Board {
    type Storage = Records;

    fn driver(&self) -> &dyn Driver {
        &self.dma
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Records>> {
        self.ledger.lock().unwrap()
    }
}

static BOARD: Board = Board { dma: Dma::new(), ledger: Mutex::new(Ledger::new()) };

fn main() -> outboard_core::Result<()> {
    let executor = Executor::new(&BOARD);

    let mut numbers = [1u32, 2, 3, 4];
    let host = Span::new(numbers.as_mut_ptr().expose_provenance() as u64, 16).unwrap();
    let mut plan = Plan::new();
    plan.push(Item::data(host.start(), host, MapFlags::TO | MapFlags::FROM))?;
    // SAFETY: `numbers` outlives its mapping, and the fill stays inside the device's copy.
    unsafe {
        executor.enter(&mut plan)?;
        executor.fill(plan.items()[0].device_base() + 8, &7u32.to_ne_bytes(), 8)?;
        executor.exit(&mut plan)?;
        executor.shut_down()?;
    }
    assert_eq!(numbers, [1, 2, 7, 7]);
    assert_eq!(*BOARD.dma.pages.lock().unwrap(), [0; PAGES]);
    println!("{numbers:?}");
    Ok(())
}

#[test]
fn runs() {
    assert_eq!(main(), Ok(()));
}

#[test]
fn passes_the_driver_suite() {
    let (dma, start) = (Dma::new(), std::time::Instant::now());
    let milliseconds = || start.elapsed().as_millis() as u32;
    let target = outboard_driver_suite::Target::new(&dma, &milliseconds);
    let summary =
        target.run(&mut [0; 16 << 10], &mut |name, verdict| println!("{name}: {verdict}"));
    assert!(summary.failed == 0 && summary.passed > 0, "{summary:?}");
}

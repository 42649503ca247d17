//! With its default settings, the heap suits a small device, few records and several banks.

use outboard_core::driver::*;
use outboard_core::executor::{Executor, Ledger, Shell};
use outboard_core::heap::{Allocation, Pool, Request};
use outboard_core::storage::{Compact, Fixed, Storage};
use outboard_core::{Error, Result};
use std::collections::BTreeMap;
use std::ops::DerefMut;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU32, Ordering::Relaxed};

const KIB: u64 = 1 << 10;
const PAGE: u64 = 4 * KIB;

/// A device whose driver only hands out pages. Bank `n` starts at `(n + 1) << 32`.
struct Board<S: Storage> {
    info: DeviceInfo,
    /// The end of each block, by its start.
    blocks: Mutex<BTreeMap<u64, u64>>,
    allocations: AtomicU32,
    ledger: Mutex<Ledger<S>>,
}

// SAFETY: blocks are disjoint, and no memory is ever touched.
unsafe impl<S: Storage> Driver for Board<S>
where
    Ledger<S>: Send,
{
    fn info(&self) -> &DeviceInfo {
        &self.info
    }

    fn allocate(&self, _: MemoryKind, size: u64) -> DriverResult<u64> {
        self.allocate_in_bank(0, size)
    }

    fn allocate_in_bank(&self, bank: u32, size: u64) -> DriverResult<u64> {
        self.allocations.fetch_add(1, Relaxed);
        let (mut blocks, size) = (self.blocks.lock().unwrap(), size.next_multiple_of(PAGE));
        let mut start = u64::from(bank + 1) << 32;
        let limit = start + self.info.bank_size(bank);
        for (&next, &end) in blocks.range(start..limit) {
            start = if next - start < size { end } else { break };
        }
        if start + size > limit {
            return Err(DriverError::new(Failure::OutOfMemory, "allocate", "no gap is that long"));
        }
        blocks.insert(start, start + size);
        Ok(start)
    }

    unsafe fn free(&self, _: MemoryKind, address: u64) -> DriverResult<()> {
        self.blocks.lock().unwrap().remove(&address).expect("a block");
        Ok(())
    }

    fn create_queue(&self) -> DriverResult<Queue> {
        Ok(Queue(0))
    }

    unsafe fn destroy_queue(&self, _: Queue) -> DriverResult<()> {
        Ok(())
    }

    unsafe fn copy(&self, _: Queue, _: Direction, _: u64, _: u64, _: u64) -> DriverResult<()> {
        Ok(())
    }

    unsafe fn query(&self, _: Queue) -> DriverResult<bool> {
        Ok(true)
    }
}

// SAFETY: it owns its ledger behind a lock.
unsafe impl<S: Storage> Shell for Board<S>
where
    Ledger<S>: Send,
{
    type Storage = S;

    fn driver(&self) -> &dyn Driver {
        self
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<S>> {
        self.ledger.lock().unwrap()
    }
}

impl<S: Storage> Board<S>
where
    Ledger<S>: Send,
{
    /// Nothing configures its heap.
    fn new(memory: u64, banks: [u64; 3]) -> Self {
        let mut info = DeviceInfo::MINIMAL;
        (info.memory, info.banks, info.alignment) = (memory, banks, PAGE);
        info.host_cache = HostCache::Coherent;
        let (blocks, allocations, ledger) = Default::default();
        Self { info, blocks, allocations, ledger }
    }

    fn take(&self, pool: Pool, size: u64) -> Result<Allocation> {
        Executor::new(self).allocate(&Request::new(pool, size))
    }

    fn give(&self, allocation: Allocation) {
        // SAFETY: nothing uses the memory.
        unsafe { Executor::new(self).free_allocation(allocation) }.unwrap();
    }

    /// Allocates until that fails. Returns the bytes that it got, and the error.
    fn fill(&self, pool: Pool, size: u64) -> (u64, Error) {
        (0..).find_map(|count| Some((count * size, self.take(pool, size).err()?))).unwrap()
    }
}

fn repeats_call_no_driver<S: Storage>(pools: &[Pool])
where
    Ledger<S>: Send,
{
    for memory in [16 * KIB, 64 * KIB, 256 * KIB, 1024 * KIB] {
        for size in [16, 300, 5000, memory / 8, memory / 2] {
            for &pool in pools {
                let board = Board::<S>::new(memory, [0; 3]);
                (0..10).for_each(|_| board.give(board.take(pool, size).unwrap()));
                assert_eq!(board.allocations.load(Relaxed), 1, "{size} of {memory} in {pool:?}");
            }
        }
    }
}

#[test]
fn a_repeated_request_is_served_from_the_cache_in_every_pool() {
    let pools = [Pool::Device, Pool::Scratch, Pool::Zeroed];
    repeats_call_no_driver::<Fixed<32, 8>>(&pools);
    repeats_call_no_driver::<Fixed<256, 32>>(&pools);
    repeats_call_no_driver::<Compact<32, 4, 5>>(&pools);
    repeats_call_no_driver::<Compact<32, 1>>(&[Pool::Device]);
}

#[test]
fn every_pool_gets_a_block_of_a_small_device() {
    let board = Board::<Fixed<32, 8>>::new(64 * KIB, [0; 3]);
    for _ in 0..3 {
        for pool in [Pool::Device, Pool::Scratch, Pool::Zeroed] {
            board.take(pool, 100).unwrap();
        }
    }
    assert_eq!(board.allocations.load(Relaxed), 3);
}

/// One size in each of the 28 classes of slab.
fn small_sizes() -> impl Iterator<Item = u64> {
    (1..=8).map(|n| 16 * n).chain((0..20).map(|n| (5 + n % 4) << (5 + n / 4)))
}

#[test]
fn more_sizes_than_there_are_records_for_slabs_can_be_live() {
    let board = Board::<Fixed<64, 4>>::new(1024 * KIB, [0; 3]);
    let request = |size| Request::new(Pool::Device, size).aligned(16);
    for size in small_sizes() {
        assert_eq!(Executor::new(&board).allocate(&request(size)).err(), None, "{size}");
    }
}

#[test]
fn an_empty_slab_gives_up_its_record_and_its_memory() {
    let board = Board::<Fixed<8, 4>>::new(1024 * KIB, [0; 3]);
    // This keeps the block from being given back, with its empty slabs.
    board.take(Pool::Device, 8 * KIB).unwrap();
    small_sizes().for_each(|size| board.give(board.take(Pool::Device, size).unwrap()));
    // Only a slab can hold more allocations than there are records for segments.
    (0..64).for_each(|_| _ = board.take(Pool::Device, 16).unwrap());

    let board = Board::<Fixed<64, 32>>::new(64 * KIB, [0; 3]);
    Executor::new(&board).configure_pool(Pool::Device, |it| it.block_capacity = 64 * KIB);
    board.take(Pool::Device, 8 * KIB).unwrap();
    small_sizes().for_each(|size| board.give(board.take(Pool::Device, size).unwrap()));
    assert_eq!(board.fill(Pool::Device, 8 * KIB).0, 56 * KIB);
}

#[test]
fn a_small_request_takes_a_gap_that_is_too_short_for_a_slab() {
    let board = Board::<Fixed<64, 4>>::new(64 * KIB, [0; 3]);
    for size in [16 * KIB, 16 * KIB, 16 * KIB, 15 * KIB] {
        board.take(Pool::Device, size).unwrap();
    }
    assert_eq!(board.fill(Pool::Device, 256).0, KIB);
}

#[test]
fn memory_runs_out_before_the_records_for_blocks() {
    fn check<S: Storage>()
    where
        Ledger<S>: Send,
    {
        for size in [8 * KIB, 32 * KIB, 64 * KIB, 128 * KIB, 256 * KIB] {
            let (bytes, error) = Board::<S>::new(1024 * KIB, [0; 3]).fill(Pool::Device, size);
            assert!(matches!(error, Error::OutOfMemory { .. }), "{size}: {error}");
            assert_eq!(bytes, 1024 * KIB, "{size}");
        }
    }
    check::<Fixed<160, 4>>();
    check::<Fixed<160, 16>>();
    check::<Compact<160, 1>>();
    check::<Compact<160, 5>>();
}

#[test]
fn what_the_driver_has_left_is_pooled_in_smaller_blocks() {
    let board = Board::<Compact<160, 6>>::new(1024 * KIB, [0; 3]);
    // The driver keeps a page for itself, so a fourth block of a quarter does not fit.
    Driver::allocate(&board, MemoryKind::Device, PAGE).unwrap();
    assert_eq!(board.fill(Pool::Device, 8 * KIB).0, (768 + 128 + 64 + 32) * KIB);
}

#[test]
fn each_bank_serves_its_own_requests_until_it_is_full() {
    fn check<S: Storage>()
    where
        Ledger<S>: Send,
    {
        let sizes = [1024 * KIB, 64 * KIB, 0, 256 * KIB];
        let board = Board::<S>::new(sizes[0], [sizes[1], sizes[2], sizes[3]]);
        let executor = Executor::new(&board);
        assert_eq!(board.take(Pool::Bank2, 16), Err(Error::Unsupported("this bank of memory")));
        for bank in [1, 0, 3] {
            let (pool, memory) = (Pool::BANKS[bank], sizes[bank]);
            let address = board.take(pool, 100).unwrap().address();
            assert_eq!(address >> 32, bank as u64 + 1);
            assert_eq!(executor.allocation_at(address + 99).map(|found| found.pool), Some(pool));
            // SAFETY: nothing uses the memory.
            assert_eq!(unsafe { executor.free(address, MemoryKind::Device) }, Ok(()));
            executor.trim().unwrap();

            let (bytes, error) = board.fill(pool, memory / 8);
            assert!(
                matches!(error, Error::OutOfMemory { in_use, .. } if in_use == memory),
                "{error}"
            );
            assert_eq!((bytes, executor.pool_stats(pool).reserved), (memory, memory));
        }
        // SAFETY: nothing uses the device any more.
        assert_eq!(unsafe { executor.shut_down() }, Ok(()));
        assert!(board.blocks.lock().unwrap().is_empty());
    }
    check::<Fixed<64, 16, 8>>();
    check::<Compact<40, 6, 8>>();
}

#[test]
fn a_pool_that_the_storage_lacks_is_refused_and_touches_no_other() {
    let board = Board::<Compact<8, 2>>::new(64 * KIB, [64 * KIB, 0, 0]);
    let executor = Executor::new(&board);
    board.give(board.take(Pool::Device, 100).unwrap());
    let before = (executor.pool_settings(Pool::Device), executor.pool_stats(Pool::Device));
    for pool in [Pool::Host, Pool::Scratch, Pool::Zeroed, Pool::Bank1] {
        assert_eq!(board.take(pool, 100), Err(Error::Unsupported("this pool with this storage")));
        executor.configure_pool(pool, |it| it.cache_cap = 0);
        assert_eq!(executor.pool_stats(pool), Default::default());
        assert_eq!(board.ledger().heap.take_cached(pool), None);
    }
    assert_eq!((executor.pool_settings(Pool::Device), executor.pool_stats(Pool::Device)), before);
}

#[test]
fn no_two_allocations_share_a_unit_of_the_transfer_alignment() {
    fn check<S: Storage>()
    where
        Ledger<S>: Send,
    {
        let mut board = Board::<S>::new(64 * KIB, [0; 3]);
        board.info.transfer_alignment = 64;
        // That holds even for a pool that was configured before the device opened.
        Executor::new(&board).configure_pool(Pool::Device, |it| it.block_capacity = 16 * KIB);
        let addresses = [0; 4].map(|_| board.take(Pool::Device, 8).unwrap().address() % PAGE);
        assert_eq!(addresses, [0, 64, 128, 192]);
    }
    check::<Fixed<8, 4>>();
    check::<Compact<8, 4>>();
}

//! One device's memory: anonymous mappings, within a budget.

use core::ffi::c_void;
use outboard_core::driver::{DriverError, DriverResult, Failure, Locked, MemoryKind};
use parking_lot::Mutex;
use rustix::mm::{MapFlags, ProtFlags, mmap_anonymous, munmap};
use std::collections::{BTreeMap, BTreeSet};

pub(crate) fn page_size() -> u64 {
    rustix::param::page_size() as u64
}

pub(crate) fn physical() -> u64 {
    let system = rustix::system::sysinfo();
    system.totalram * u64::from(system.mem_unit)
}

pub(crate) struct Memory(Mutex<Account>);

struct Account {
    left: u64,
    sizes: BTreeMap<u64, u64>,
    /// Host allocations and locked ranges. Nothing need really be locked for a CPU to reach it.
    locked: BTreeMap<u64, u64>,
    /// Allocations whose addresses stay reserved when they are freed.
    placed: BTreeSet<u64>,
}

/// # Safety
///
/// With `MAP_FIXED`, nothing uses what is at those addresses.
unsafe fn map(address: u64, len: u64, protection: ProtFlags, flags: MapFlags) -> Option<u64> {
    let (wanted, flags) = (pointer(address), flags | MapFlags::PRIVATE);
    // SAFETY: the caller's promise; any other anonymous mapping touches no existing memory.
    let mapping = unsafe { mmap_anonymous(wanted, len as usize, protection, flags) };
    mapping.ok().map(|mapping| mapping.expose_provenance() as u64)
}

fn pointer(address: u64) -> *mut c_void {
    core::ptr::with_exposed_provenance_mut(address as usize)
}

/// Takes whole pages at this very address for good, unless any of them is in use.
pub(crate) fn reserve(address: u64, len: u64) -> DriverResult<()> {
    // SAFETY: this flag replaces nothing.
    let given = unsafe { map(address, len, ProtFlags::empty(), MapFlags::FIXED_NOREPLACE) };
    if given == Some(address) {
        return Ok(());
    }
    // SAFETY: it was just mapped. Linux before 4.17 takes the address as a mere hint.
    given.inspect(|&given| _ = unsafe { munmap(pointer(given), len as usize) });
    Err(DriverError::new(Failure::Other, "mmap", "the addresses are not available"))
}

impl Memory {
    pub(crate) fn new(budget: u64) -> Self {
        let (sizes, locked, placed) = Default::default();
        Self(Mutex::new(Account { left: budget, sizes, locked, placed }))
    }

    pub(crate) fn left(&self) -> u64 {
        self.0.lock().left
    }

    /// # Safety
    ///
    /// If `at` is given, those addresses are reserved and hold no allocation.
    pub(crate) unsafe fn allocate(
        &self,
        kind: MemoryKind,
        size: u64,
        at: Option<u64>,
    ) -> DriverResult<u64> {
        let exhausted = DriverError::new(Failure::OutOfMemory, "mmap", "out of memory");
        let mut account = self.0.lock();
        let left = if kind == MemoryKind::Host {
            account.left
        } else {
            account.left.checked_sub(size).ok_or(exhausted)?
        };
        let (wanted, flags) =
            at.map_or((0, MapFlags::empty()), |address| (address, MapFlags::FIXED));
        // SAFETY: the caller's promise.
        let address = unsafe { map(wanted, size, ProtFlags::READ | ProtFlags::WRITE, flags) }
            .ok_or(exhausted)?;
        account.placed.extend(at);
        account.left = left;
        account.sizes.insert(address, size);
        if kind == MemoryKind::Host {
            account.locked.insert(address, size);
        }
        Ok(address)
    }

    /// # Safety
    ///
    /// Nothing uses the allocation any more.
    pub(crate) unsafe fn free(&self, address: u64) -> DriverResult<()> {
        let mut account = self.0.lock();
        let unknown =
            DriverError::new(Failure::Other, "munmap", "not an allocation of this device");
        let size = account.sizes.remove(&address).ok_or(unknown)?;
        if account.locked.remove(&address).is_none() {
            account.left += size;
        }
        // SAFETY: it is a whole mapping of ours, and the caller says that it is unused.
        unsafe {
            match account.placed.remove(&address) {
                true => _ = map(address, size, ProtFlags::empty(), MapFlags::FIXED),
                false => _ = munmap(pointer(address), size as usize),
            }
        }
        Ok(())
    }

    pub(crate) fn lock(&self, host: u64, len: u64) -> DriverResult<()> {
        let mut account = self.0.lock();
        if account
            .locked
            .range(..host + len)
            .next_back()
            .is_some_and(|(start, len)| start + len > host)
        {
            return Err(DriverError::new(
                Failure::Other,
                "lock_pages",
                "part of the range is locked already",
            ));
        }
        account.locked.insert(host, len);
        Ok(())
    }

    pub(crate) fn unlock(&self, host: u64) {
        self.0.lock().locked.remove(&host);
    }

    pub(crate) fn locked(&self, address: u64) -> Option<Locked> {
        let account = self.0.lock();
        let (&host, &len) = account.locked.range(..=address).next_back()?;
        (address - host < len).then_some(Locked { host, len, device: host })
    }
}

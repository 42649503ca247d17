//! One device's memory: anonymous mappings, within a budget.

use outboard_core::driver::{DriverError, DriverResult, Failure, Locked, MemoryKind};
use parking_lot::Mutex;
use std::collections::BTreeMap;

pub(crate) fn page_size() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    unsafe { libc::sysconf(libc::_SC_PAGESIZE) as u64 }
}

pub(crate) fn physical() -> u64 {
    // SAFETY: `sysconf` has no preconditions.
    page_size() * unsafe { libc::sysconf(libc::_SC_PHYS_PAGES) } as u64
}

pub(crate) struct Memory(Mutex<Books>);

struct Books {
    left: u64,
    sizes: BTreeMap<u64, u64>,
    /// Host allocations and locked ranges. Nothing need really be locked for a CPU to reach it.
    locked: BTreeMap<u64, u64>,
}

impl Memory {
    pub(crate) fn new(budget: u64) -> Self {
        Self(Mutex::new(Books { left: budget, sizes: BTreeMap::new(), locked: BTreeMap::new() }))
    }

    pub(crate) fn left(&self) -> u64 {
        self.0.lock().left
    }

    pub(crate) fn allocate(&self, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        let exhausted = DriverError::new(Failure::OutOfMemory, "mmap", "out of memory");
        let mut books = self.0.lock();
        let left = if kind == MemoryKind::Host {
            books.left
        } else {
            books.left.checked_sub(size).ok_or(exhausted)?
        };
        let (protection, flags) =
            (libc::PROT_READ | libc::PROT_WRITE, libc::MAP_PRIVATE | libc::MAP_ANONYMOUS);
        // SAFETY: a new anonymous mapping touches no existing memory.
        let mapping =
            unsafe { libc::mmap(core::ptr::null_mut(), size as usize, protection, flags, -1, 0) };
        if mapping == libc::MAP_FAILED {
            return Err(exhausted);
        }
        let address = mapping.expose_provenance() as u64;
        books.left = left;
        books.sizes.insert(address, size);
        if kind == MemoryKind::Host {
            books.locked.insert(address, size);
        }
        Ok(address)
    }

    /// # Safety
    ///
    /// Nothing uses the allocation any more.
    pub(crate) unsafe fn free(&self, address: u64) -> DriverResult<()> {
        let mut books = self.0.lock();
        let unknown =
            DriverError::new(Failure::Other, "munmap", "not an allocation of this device");
        let size = books.sizes.remove(&address).ok_or(unknown)?;
        if books.locked.remove(&address).is_none() {
            books.left += size;
        }
        // SAFETY: it is a whole mapping of ours, and the caller says that it is unused.
        unsafe {
            libc::munmap(core::ptr::with_exposed_provenance_mut(address as usize), size as usize)
        };
        Ok(())
    }

    pub(crate) fn lock(&self, host: u64, len: u64) -> DriverResult<()> {
        let mut books = self.0.lock();
        if books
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
        books.locked.insert(host, len);
        Ok(())
    }

    pub(crate) fn unlock(&self, host: u64) {
        self.0.lock().locked.remove(&host);
    }

    pub(crate) fn locked(&self, address: u64) -> Option<Locked> {
        let books = self.0.lock();
        let (&host, &len) = books.locked.range(..=address).next_back()?;
        (address - host < len).then_some(Locked { host, len, device: host })
    }
}

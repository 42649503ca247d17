//! Queries and changes of the mapping table outside any construct. None of them opens the device.

use super::{Executor, Ledger, Shell};
use crate::Result;
use crate::mapping::{Mapping, Origin};
use crate::ranges::Span;

impl<H: Shell> Executor<'_, H> {
    /// The device address for a mapped host address.
    #[inline]
    pub fn translate(&self, host: u64) -> Option<u64> {
        self.with(|ledger| ledger.table.translate(host))
    }

    /// The same, or else the address itself if kernels use host memory in place. The result goes to
    /// the program, which may pass it to other libraries, so the mapping's eventual free is
    /// deferred.
    #[inline]
    pub(crate) fn address_in_kernels(&self, host: u64) -> Option<u64> {
        self.with(|Ledger { table, .. }| {
            table.expose(host).or(table.uses_host_memory().then_some(host))
        })
    }

    /// The first mapping that holds `host` or lies above it.
    pub fn mapping_from(&self, host: u64) -> Option<Mapping> {
        self.with(|ledger| ledger.table.mapping_from(host))
    }

    /// Maps `host` to device memory that the caller keeps, until [`Executor::dissociate`]. Doing
    /// the same again is no error.
    pub fn associate(&self, host: Span, device: u64, origin: Origin) -> Result<()> {
        self.with(|ledger| ledger.table.associate(host, device, origin, 0))
    }

    /// Undoes the association of that origin which starts at `host`, unless a structured reference
    /// holds it.
    pub fn dissociate(&self, host: u64, origin: Origin) -> Result<()> {
        self.with(|ledger| ledger.table.dissociate(host, origin))
    }

    /// From now on, lets kernels use host memory in place of a copy unless an item is
    /// [`MapFlags::CLOSE`](crate::mapping::MapFlags::CLOSE).
    pub fn use_host_memory(&self) {
        self.with(|ledger| ledger.table.use_host_memory());
    }

    /// Whether [`Executor::use_host_memory`] was called.
    pub fn uses_host_memory(&self) -> bool {
        self.with(|ledger| ledger.table.uses_host_memory())
    }
}

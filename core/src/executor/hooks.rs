//! What the executor asks of Outboard's own hosted shell, beyond what every [`Shell`] does.

use super::Shell;
use crate::driver::{DriverResult, MemoryKind};
use crate::steps::Clue;

/// The defaults, which `()` has, are right for a shell with one device and no tools.
///
/// # Safety
///
/// Blocks are allocated and freed as the driver's own methods would.
pub unsafe trait Hooks<H: Shell + ?Sized> {
    /// Gets a block for the heap from the driver. A shell may choose its address.
    fn allocate_block(&self, shell: &H, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        shell.driver().allocate(kind, size)
    }

    /// Gives such a block back. The idle trim says `is_idle`, since it must not wait for the device.
    ///
    /// # Safety
    ///
    /// As for [`Driver::free`](crate::driver::Driver::free).
    unsafe fn free_block(
        &self,
        shell: &H,
        kind: MemoryKind,
        address: u64,
        _is_idle: bool,
    ) -> DriverResult<()> {
        // SAFETY: the caller's promise.
        unsafe { shell.driver().free(kind, address) }
    }

    /// Told of what it takes to explain a kernel's fault, whether or not anyone is observing.
    #[inline]
    fn note(&self, _clue: Clue<'_>) {}

    /// Whether the observer is to be told of each item of this construct that needed no new mapping.
    fn wants_each_item(&self) -> bool {
        true
    }

    /// Shows `visit` each other device whose work may use this one's device memory, or with
    /// `host_memory` its pinned and shared memory.
    fn each_peer(&self, _host_memory: bool, _visit: &mut dyn FnMut(&H)) {}

    /// Asks for `Executor::trim_idle` to be called at a steady pace, for as long as that says so.
    fn start_idle_trim(&self) {}

    /// Gives the device's other users a little time to free memory, or returns false if they have had
    /// enough. `attempt` counts the calls in one wait, from 0.
    fn await_memory(&self, _attempt: u32) -> bool {
        false
    }
}

// SAFETY: the defaults call the driver.
unsafe impl<H: Shell + ?Sized> Hooks<H> for () {}

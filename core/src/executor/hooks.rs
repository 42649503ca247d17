//! Extra callbacks that Outboard's own hosted shell provides, beyond those of every [`Shell`].

use super::Shell;
use crate::driver::{DriverResult, MemoryKind};
use crate::steps::Clue;
use crate::{Error, Result};
use core::cell::Cell;

/// What came of a helper's offer to copy one piece.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Help {
    /// It has copied one.
    Given,
    /// None is ready yet.
    Later,
    /// None is left.
    Over,
}

/// The defaults, which `()` has, are right for a shell with one device and no tools.
///
/// # Safety
///
/// Blocks are allocated and freed as the driver's own methods would. `with_helpers` returns only
/// after every call of `help` has returned.
pub unsafe trait Hooks<H: Shell + ?Sized> {
    /// Gets a block for the heap from the driver. A shell may choose its address.
    fn allocate_block(&self, shell: &H, kind: MemoryKind, size: u64) -> DriverResult<u64> {
        shell.driver().allocate(kind, size)
    }

    /// The same from a further bank of device memory.
    #[inline(always)]
    fn allocate_in_bank(&self, shell: &H, bank: u32, size: u64) -> DriverResult<u64> {
        shell.driver().allocate_in_bank(bank, size)
    }

    /// Gives such a block back. The idle trim sets `is_idle`, and the free must then not wait for
    /// the device.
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

    /// Receives what is needed to explain a kernel's fault, whether or not there is an observer.
    #[inline]
    fn note(&self, _clue: Clue<'_>) {}

    /// Whether the observer is to be notified of each item of this construct that needed no new
    /// mapping.
    fn wants_each_item(&self) -> bool {
        true
    }

    /// Calls `visit` for each other device whose work may use this one's device memory or, with
    /// `host_memory`, its pinned and shared memory.
    fn each_peer(&self, _host_memory: bool, _visit: &mut dyn FnMut(&H)) {}

    /// Calls `lead` once, while up to `threads - 1` other threads call `help` until it is over.
    /// Together they copy `bytes` bytes.
    fn with_helpers(
        &self,
        shell: &H,
        threads: usize,
        _bytes: u64,
        help: &(dyn Fn() -> Help + Sync),
        lead: &mut (dyn FnMut() -> Result<()> + Send),
    ) -> Result<()> {
        struct UnderLock<T>(Cell<Option<T>>);
        // SAFETY: the cell is touched only under the ledger's lock, and its value may change threads.
        unsafe impl<T: Send> Sync for UnderLock<T> {}
        // The threads of a fan-out all look alike, so the first to arrive leads.
        let lead = &UnderLock(Cell::new(Some(lead)));
        shell.fan_out(threads, &|| {
            let (guard, whole) = (shell.ledger(), lead);
            let taken = whole.0.take();
            drop(guard);
            if let Some(lead) = taken {
                return lead();
            }
            loop {
                match help() {
                    Help::Given => {}
                    Help::Later => shell.relax(u8::MAX.into()),
                    Help::Over => return Ok::<_, Error>(()),
                }
            }
        })
    }

    /// Whether any helper is likely to join a copy of `bytes` bytes that starts now.
    fn expects_helpers(&self, _bytes: u64) -> bool {
        true
    }

    /// Lets the shell get host memory ready that a large download is about to overwrite.
    fn prepare_download(&self, _host: u64, _len: u64) {}

    /// Backs off while `lead` waits for a helper. `attempt` counts the calls in one wait, from 0.
    fn await_helpers(&self, shell: &H, attempt: u32) {
        shell.relax(attempt);
    }

    /// Asks the shell to call `Executor::trim_idle` at regular intervals, for as long as
    /// `Executor::needs_idle_trim` returns true.
    fn start_idle_trim(&self) {}

    /// Waits briefly for the device's other users to free memory, or returns false when it is time
    /// to give up. `attempt` counts the calls in one wait, from 0.
    fn await_memory(&self, _attempt: u32) -> bool {
        false
    }
}

// SAFETY: the defaults call the driver.
unsafe impl<H: Shell + ?Sized> Hooks<H> for () {}

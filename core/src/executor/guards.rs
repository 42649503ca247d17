//! Guarded allocations for the checker, and its access to guard bytes and quarantined memory, which
//! ordinary copies refuse.

use super::ends;
use super::{Executor, Shell, pointer};
use crate::driver::Direction;
use crate::heap::guards::Guarded;
use crate::heap::{Allocation, Owner, Pool, Refusal, Request};
use crate::ranges::Span;
use crate::{Error, Result};

impl<H: Shell> Executor<'_, H> {
    /// Like `allocate_by_any_means`, and adds guards to a user's allocation if guards are on.
    pub(super) fn allocate_guarded(&self, request: &Request) -> Result<Allocation> {
        let padded = self.with(|ledger| {
            let heap = &ledger.heap;
            (heap.is_guarding() && request.owner == Owner::User).then(|| heap.with_guards(request))
        });
        let Some(Ok((padded, front))) = padded else { return self.allocate_by_any_means(request) };
        let outer =
            self.allocate_by_any_means(&padded).map_err(|error| as_asked(error, request.size))?;
        let start = outer.address() + front;
        let body = Span::between(start, start + request.size);
        self.with(|ledger| ledger.heap.enclose(outer, body, Owner::User)).map_err(|_| Error::Full)
    }

    /// Copies between host memory and any bytes of a pool, including guards and quarantined memory,
    /// and waits. Each piece is a range of the pool and a host address. The observer is not
    /// notified of a copy.
    ///
    /// # Safety
    ///
    /// Each piece lies in one of the pool's blocks, which is not freed meanwhile, and in valid host
    /// memory. Nothing else uses the bytes that are written.
    pub(crate) unsafe fn copy_unchecked(
        &self,
        pool: Pool,
        direction: Direction,
        mut pieces: impl Iterator<Item = (Span, u64)>,
    ) -> Result<()> {
        if pool == Pool::Host {
            for (span, host) in pieces {
                let (to, from) = ends(direction, host, span.start());
                // SAFETY: the caller's promise, and the host can reach this pool.
                unsafe { pointer(to).copy_from(pointer(from), span.len() as usize) };
            }
            return Ok(());
        }
        // Not staged, because staging may allocate. An allocation that runs short notifies the
        // observer so that it can make room, and the observer may be our caller.
        self.with_queue(|lease| {
            pieces.try_for_each(|(span, host)| {
                let (to, from) = ends(direction, host, span.start());
                // SAFETY: the caller's promise, and the copy is waited for before it ends.
                unsafe { self.copy_unstaged(lease, direction, to, from, span.len()) }
            })
        })
    }

    /// Fills an allocation and its guards with a pattern, and waits.
    ///
    /// # Safety
    ///
    /// It is live or in the caller's quarantine, and nothing else is using it.
    pub(crate) unsafe fn fill_guarded(&self, guarded: Guarded, pattern: [u8; 4]) -> Result<()> {
        let (start, len) = (guarded.whole.start(), guarded.whole.len());
        // SAFETY: the caller's promise; the host can reach its own pool.
        unsafe {
            if guarded.pool != Pool::Host {
                return self.fill_unchecked(start, &pattern, len);
            }
            core::slice::from_raw_parts_mut(pointer(start).cast(), len as usize / 4).fill(pattern);
        }
        Ok(())
    }

    /// Ends an allocation's quarantine.
    ///
    /// # Safety
    ///
    /// The caller took it from the heap, and has not released it.
    pub(crate) unsafe fn release_quarantined(&self, guarded: Guarded) -> Result<()> {
        self.with(|ledger| ledger.heap.release_quarantined(guarded))
            .map_err(|_: Refusal| Error::NotAllocated(guarded.body.start()))?;
        self.release_surplus()
    }
}

/// The same error, with the size that the user asked for in place of the one with guards.
fn as_asked(error: Error, size: u64) -> Error {
    match error {
        Error::OutOfMemory { kind, in_use, cached, free, .. } => {
            Error::OutOfMemory { kind, requested: size, in_use, cached, free }
        }
        Error::BadSize(_) => Error::BadSize(size),
        other => other,
    }
}

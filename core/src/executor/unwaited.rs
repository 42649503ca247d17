//! Runs constructs behind [work that nobody has waited for](crate::mapping::Unwaited).

use super::constructs::{Region, retire};
use super::{Executor, Shell, pointer};
use crate::Result;
use crate::driver::Direction;
use crate::mapping::{Plan, Unwaited};
use crate::queues::{Lease, Ticket};
use alloc::boxed::Box;

/// A region of a chain that has passed its queue on. End it with `Executor::end_passed`.
#[must_use = "a region that is not ended keeps its mappings for ever"]
pub struct Passed(Ticket);

impl<H: Shell> Executor<'_, H> {
    /// Queues the plan's uploads behind the earlier work. Small ones go through the part of the
    /// staging buffer which that work is not reading. For any others it waits first.
    ///
    /// # Safety
    ///
    /// As for [`Executor::enter`].
    pub(super) unsafe fn upload_behind(
        &self,
        lease: &mut Lease,
        plan: &mut Plan<H::Storage>,
    ) -> Result<()> {
        let Plan { unwaited: Some(earlier), uploads, items, .. } = plan else { return Ok(()) };
        if uploads.is_empty() {
            return Ok(());
        }
        let stage = self.stage(lease, Direction::ToDevice)?;
        let needed = stage.bytes_to_pack(uploads);
        // In a chain, an earlier kernel may be writing the very host memory that is to be read.
        // A private item has the value that it had when its task was created.
        let may_change = !earlier.defers && items.iter().any(|it| it.copied && it.is_data());
        if may_change || needed.is_none_or(|needed| earlier.staged + needed > stage.room) {
            self.drain(lease)?;
        }
        if !lease.busy {
            earlier.staged = 0;
        }
        let rest = stage.after(earlier.staged);
        earlier.borrows_host |= needed.is_none();
        earlier.staged += needed.unwrap_or(0);
        // SAFETY: the caller's promise, and no queued work reads this part of the buffer.
        unsafe { self.upload_through(lease, rest, uploads) }
    }

    /// Waits for deferred constructs, and frees what they have kept.
    pub(crate) fn finish_unwaited(&self, mut unwaited: Box<Unwaited>) -> Result<()> {
        let Some(lease) = unwaited.lease.take() else { return Ok(()) };
        unwaited.defers = false;
        let mut nothing = Plan::new();
        nothing.follow(unwaited);
        self.conclude(lease, &mut nothing, Ok(()), false, retire)
    }

    /// Takes the queue from a running region whose plan `can_pass_on`, for the next of its chain.
    pub(crate) fn pass_on(
        &self,
        region: Region,
        plan: &mut Plan<H::Storage>,
    ) -> (Passed, Box<Unwaited>) {
        let mut unwaited = plan.take_unwaited().unwrap_or_default();
        unwaited.lease = Some(region.lease);
        (Passed(region.entered), unwaited)
    }

    /// [`Executor::end_region`] for a region that has passed its queue on.
    ///
    /// # Safety
    ///
    /// That queue has been waited for since.
    pub(crate) unsafe fn end_passed(
        &self,
        passed: Passed,
        plan: &mut Plan<H::Storage>,
    ) -> Result<()> {
        self.end_region(Region { lease: self.lease()?, entered: passed.0, fetched: false }, plan)
    }

    /// Queues a write of `value` to the runtime's own pinned memory.
    ///
    /// # Safety
    ///
    /// The word is aligned, and stays allocated until the queue has been waited for.
    pub(crate) unsafe fn write_word(
        &self,
        lease: &mut Lease,
        address: u64,
        value: u32,
    ) -> Result<()> {
        // SAFETY: the caller's promise.
        self.submit(lease, |queue| unsafe { self.driver().write_word(queue, address, value) })
    }

    /// Whether the construct may have given the device a pointer to memory that the host, or another
    /// library, can read without us. It looks at `literals`, at the items that are not mapped, and at
    /// each word of the small uploads, such as a structure or a lambda.
    ///
    /// # Safety
    ///
    /// The construct has been planned, and the memory of its uploads is still valid.
    pub(crate) unsafe fn gives_foreign_pointer(
        &self,
        plan: &Plan<H::Storage>,
        literals: &mut dyn Iterator<Item = u64>,
    ) -> bool {
        const LARGEST_STRUCTURE: u64 = 1024;
        /// Counts and sizes are rarely this large, and floating-point numbers are larger.
        const ADDRESSES: core::ops::Range<u64> = 1 << 32..1 << 57;
        let small = plan.uploads.iter().filter(|it| !it.patch && it.len <= LARGEST_STRUCTURE);
        let places = small.flat_map(|it| {
            (it.host.next_multiple_of(8)..(it.host + it.len).saturating_sub(7)).step_by(8)
        });
        // SAFETY: each word is aligned, and lies in an upload.
        let words = places.map(|at| unsafe { pointer(at).cast::<u64>().read_volatile() });
        let driver = self.driver();
        let mut candidates =
            literals.chain(words).filter(|it| ADDRESSES.contains(it)).chain(plan.unmapped());
        candidates.any(|it| driver.allocation_at(it).is_some() || driver.locked(it).is_some())
    }
}

//! Gives device memory to a construct's new entries.
//!
//! A region's small entries share an extent, so that one allocation and one copy serve them all.
//!
//! The entries of a data construct can be unmapped in any order, and the last to stay would keep a
//! shared extent from being reused. So each gets its own extent, unless it is tiny. Their uploads
//! are still joined into one copy wherever the heap has put them side by side.

use super::plan::{Fresh, Placement};
use super::{Extent, Outcome, Plan, Table};
use crate::heap::{Allocation, Heap, Pool, Refusal, Request};
use crate::lists::{Full, Id, List, Storage};
use crate::transfer::Move;

/// The size limits for entries that share an extent.
#[derive(Clone, Copy)]
struct Packing {
    /// A larger entry gets an extent of its own.
    largest_entry: u64,
    largest_extent: u64,
    /// One less than the unit that no two entries share: see [`Table::keep_apart`].
    unit_mask: u64,
}

const IN_A_REGION: Packing =
    Packing { largest_entry: 16 << 10, largest_extent: 64 << 10, unit_mask: 0 };
/// With these limits, a lone remaining entry keeps at most 512 bytes alive, which CUDA's own
/// allocator takes for any allocation.
const IN_A_DATA_CONSTRUCT: Packing =
    Packing { largest_entry: 256, largest_extent: 512, unit_mask: 0 };

/// Lays out one extent: the first unplaced entry of `waiting`, and the small ones that fit behind
/// it. Calls `put` with the offset of each, and returns the request to allocate.
#[inline]
fn lay_out(
    waiting: &mut [Fresh],
    packing: Packing,
    mut put: impl FnMut(&mut Fresh, u64),
) -> Request {
    let (mut size, mut align) = (0u64, (packing.unit_mask + 1).max(16));
    for fresh in waiting.iter_mut().filter(|fresh| fresh.device == 0 && !fresh.host.is_empty()) {
        let len = fresh.host.len();
        // Alignment padding takes room in the extent too, so a highly aligned entry goes alone.
        let alone = len > packing.largest_entry || fresh.congruence > packing.largest_extent;
        if alone && size != 0 {
            continue;
        }
        // Arrays also get the alignment that the device loads fastest from.
        let modulus = fresh.congruence.max(Request::new(Pool::Device, len).align);
        let residue = fresh.host.start() & (fresh.congruence - 1);
        let free = size + (size.wrapping_neg() & packing.unit_mask);
        let offset = free + (residue.wrapping_sub(free) & (modulus - 1));
        if size != 0 && offset + len > packing.largest_extent {
            break;
        }
        put(fresh, offset);
        (size, align) = (offset.saturating_add(len), align.max(modulus));
        if alone {
            break;
        }
    }
    Request::new(Pool::Device, size).aligned(align).for_runtime()
}

/// The request for the body of the one entry, and the entry's offset in it.
#[cfg(feature = "alloc")]
#[cold]
fn body_for<S: Storage>(heap: &Heap<S>, entry: &mut [Fresh], packing: Packing) -> (Request, u64) {
    let (mut skipped, mut needed) = (0, 1);
    let request = lay_out(entry, packing, |fresh, offset| {
        (skipped, needed) = (offset, fresh.congruence.max(packing.unit_mask + 1));
    });
    // Alignment that is only for speed would keep the entry away from its guard page.
    (if heap.has_guard_pages() { request.aligned(needed) } else { request }, skipped)
}

/// `request` enlarged by guards, if they are on and its size is valid.
#[cfg(feature = "alloc")]
#[inline]
fn guarded<S: Storage>(heap: &Heap<S>, request: Request) -> Request {
    let padded = heap.is_guarding().then(|| heap.with_guards(&request).ok()).flatten();
    padded.map_or(request, |(padded, _)| padded)
}

/// Turns the bytes of `outer` around the one entry into guards. Returns the handle of the body, and
/// the address that the entry's offset is relative to.
#[cfg(feature = "alloc")]
#[cold]
fn enclose<S: Storage>(
    heap: &mut Heap<S>,
    entry: &mut [Fresh],
    packing: Packing,
    outer: Allocation,
) -> Result<(Allocation, u64), Full> {
    let (request, skipped) = body_for(heap, entry, packing);
    let start = outer.address() + heap.front_in(outer, &request);
    let body = crate::Span::between(start + skipped, start + request.size);
    Ok((heap.enclose(outer, body, request.owner).map_err(|_| Full)?, start))
}

impl<S: Storage> Table<S> {
    /// Lets no two entries share a unit of the device's transfer alignment. An upload to one
    /// rewrites whole units, which would undo what a running kernel writes to the other.
    pub(crate) fn keep_apart(&mut self, unit: u64) {
        self.unit_mask = (unit - 1) as u8;
    }

    /// Gives memory to as many entries as the heap can serve without a new block. If it returns a
    /// request, allocate that and call again with the allocation as `given`. This takes ownership
    /// of `given` even if it fails.
    pub(crate) fn place(
        &mut self,
        plan: &mut Plan<S>,
        heap: &mut Heap<S>,
        mut given: Option<Allocation>,
    ) -> Result<Option<Request>, Full> {
        let packing = if plan.is_region { IN_A_REGION } else { IN_A_DATA_CONSTRUCT };
        let packing = Packing { unit_mask: self.unit_mask.into(), ..packing };
        while let Some(first) = plan.fresh.get(plan.placed) {
            if first.device != 0 || first.host.is_empty() {
                plan.placed += 1;
                continue;
            }
            // With guards on, each entry gets an extent of its own.
            let end = if heap.is_guarding() { plan.placed + 1 } else { plan.fresh.len() };
            let waiting = plan.fresh.get_mut(plan.placed..end).ok_or(Full)?;
            let allocation = match given.take() {
                Some(allocation) => allocation,
                None => {
                    let request = lay_out(waiting, packing, |_, _| {});
                    #[cfg(feature = "alloc")]
                    let request = guarded(heap, request);
                    match heap.allocate(&request) {
                        Ok(allocation) => allocation,
                        Err(Refusal::Full) => return Err(Full),
                        Err(_) => return Ok(Some(request)),
                    }
                }
            };
            let start = allocation.address();
            #[cfg(feature = "alloc")]
            let (allocation, start) = match heap.is_guarding() {
                true => enclose(heap, waiting, packing, allocation)?,
                false => (allocation, start),
            };
            let block = heap.block_start(start).unwrap_or(start);
            let footprint =
                (!plan.is_region && !heap.is_guarding()).then(|| heap.footprint(allocation));
            let end = footprint.flatten().map_or(0, |len| start + len);
            let recorded = plan
                .held
                .reserve(1)
                .and_then(|()| self.extents.insert(Extent::new(allocation, block, end)));
            let Ok(extent) = recorded else {
                let _ = heap.free(allocation);
                return Err(Full);
            };
            plan.held.push(extent)?;
            let mut entries = 0;
            let laid_out = lay_out(waiting, packing, |fresh, offset| {
                fresh.device = start + offset;
                if let Some(entry) = self.entries.value_mut(fresh.entry) {
                    (entry.device, entry.extent) = (fresh.device, extent);
                    entries += 1;
                } else if let Some(item) = plan.items.get_mut(fresh.item) {
                    item.offset = fresh.device.wrapping_sub(fresh.host.start());
                    (item.outcome, item.storage) = (Outcome::New, Placement { block, extent });
                }
            });
            let extent = self.extents.get_mut(extent).ok_or(Full)?;
            (extent.users, extent.size) = (extent.users + entries, laid_out.size);
        }
        Ok(None)
    }

    /// Gives the sorted uploads of adjacent new extents the id of the first such extent, so that
    /// one copy can carry them. That copy may overwrite the gaps, because every byte between two
    /// such uploads is new, just as within one extent.
    pub(super) fn join_neighbours(&self, uploads: &mut [Move]) {
        let (mut first, mut last, mut end) = (Id::NONE, Id::NONE, 0);
        for upload in uploads {
            let Some(extent) = self.extents.get(upload.fresh) else { continue };
            if upload.fresh != last && extent.allocation.address() != end {
                first = upload.fresh;
            }
            (last, end, upload.fresh) = (upload.fresh, extent.end, first);
        }
    }
}

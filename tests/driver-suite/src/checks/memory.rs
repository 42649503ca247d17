//! Allocation, page locks and hints.

use outboard_core::driver::{Advice, Direction, Failure, Locked, MemoryKind, MemoryKind::*};

use crate::arena::round_up;
use crate::rig::{Owned, Rig, Span, noise};
use crate::verdict::{Outcome, Verdict, ensure, refusal};

checks!("memory":
    device_allocations_are_aligned_and_disjoint,
    host_allocations_are_aligned_and_disjoint,
    shared_allocations_are_aligned_and_disjoint,
    banks_are_disjoint_and_copies_reach_them,
    too_much_is_out_of_memory,
    freed_memory_can_be_allocated_again,
    #[cfg(feature = "std")]
    memory_that_the_idle_trim_frees_can_be_allocated_again,
    #[cfg(feature = "std")]
    memory_is_placed_where_asked,
    an_allocation_is_found_by_any_of_its_bytes,
    host_allocations_are_known_as_locked,
    other_memory_is_not_known_as_locked,
    pages_lock_and_unlock,
    neighbouring_locks_are_independent,
    a_queued_copy_survives_the_unlocking_of_its_page,
    hints_keep_the_contents,
);

const NO_LOCKED: Verdict = Verdict::Skipped("the driver lacks `locked`");

fn aligned_and_disjoint(rig: &Rig, kind: MemoryKind) -> Outcome {
    let queue = rig.queue()?;
    let filled = |wanted| {
        let (span, bytes) = (rig.allocate(kind, rig.size(wanted))?, noise(wanted));
        ensure(span.address & (rig.info().alignment - 1) == 0, "an allocation is not aligned")?;
        if kind == Device { rig.store(queue, span, &bytes) } else { span.write(rig.driver, &bytes) }
    };
    let mut spans =
        [1, 3, 65, 255, 256, 4097, 65_537, (2 << 20) + 1].map(|it| (it, Span::on_device(0, 0)));
    for (wanted, span) in &mut spans {
        *span = filled(*wanted)?;
    }
    spans.iter().skip(2).take(3).try_for_each(|&(_, span)| rig.free(kind, span))?;
    for (place, wanted) in spans.iter_mut().skip(2).zip([64, 257, 1000]) {
        *place = (wanted, filled(wanted)?);
    }

    for (wanted, span) in spans {
        let overlaps = |(_, other): &&(u64, Span)| {
            span.address < other.address + other.len && other.address < span.address + span.len
        };
        ensure(spans.iter().filter(overlaps).count() == 1, "two allocations overlap")?;
        match kind {
            Host => span.holds(rig.driver, &noise(wanted), "an allocation lost its contents"),
            _ => rig.expect(queue, span, &noise(wanted), "an allocation lost its contents"),
        }?;
    }
    Ok(())
}

fn device_allocations_are_aligned_and_disjoint(rig: &Rig) -> Outcome {
    aligned_and_disjoint(rig, Device)
}

fn host_allocations_are_aligned_and_disjoint(rig: &Rig) -> Outcome {
    need!(rig, HOST_MEMORY);
    aligned_and_disjoint(rig, Host)
}

fn shared_allocations_are_aligned_and_disjoint(rig: &Rig) -> Outcome {
    need!(rig, SHARED_MEMORY);
    aligned_and_disjoint(rig, Shared)
}

fn banks_are_disjoint_and_copies_reach_them(rig: &Rig) -> Outcome {
    let (queue, banks) = (rig.queue()?, rig.info().banks);
    let least = banks.into_iter().filter(|&bytes| bytes != 0).min();
    let len = rig.size(least.ok_or(Verdict::Skipped("the device lacks banks"))?.div_ceil(4));
    // Bank 0 comes first, so that the others are made while its memory is live.
    let mut spans = [Some(rig.upload(queue, len, &noise(0))?), None, None, None];
    for ((bank, bytes), span) in (1..).zip(banks).zip(spans.iter_mut().skip(1)) {
        if bytes != 0 {
            let address = rig.driver.allocate_in_bank(bank, len)?;
            rig.own(Owned::Memory(Device, address))?;
            let is_aligned = address != 0 && address & (rig.info().alignment - 1) == 0;
            ensure(is_aligned, "an allocation is not aligned")?;
            *span = Some(rig.store(queue, Span::on_device(address, len), &noise(bank.into()))?);
        }
    }
    let spare = rig.allocate(Device, len)?;
    for (bank, span) in (0..).zip(spans).filter_map(|(bank, span)| Some((bank, span?))) {
        rig.copy(queue, spare, span)?;
        rig.expect(queue, spare, &noise(bank), "banks overlap, or a copy between them is wrong")?;
    }
    Ok(())
}

fn too_much_is_out_of_memory(rig: &Rig) -> Outcome {
    let refused = |size| refusal(rig.driver.allocate(Device, size), "it gave more than it has");
    for size in [rig.info().memory.saturating_mul(64).min(1 << 59), 1 << 60] {
        ensure(refused(size)? == Failure::OutOfMemory, "the error is not `OutOfMemory`")?;
    }
    // Rounding this up wraps around to a size that would fit.
    refused(u64::MAX)?;
    rig.round_trip(1)
}

/// On a device of up to 64 MiB, the rounds together take more memory than there is.
fn allocate_again(rig: &Rig, free: &dyn Fn(Span) -> Outcome) -> Outcome {
    let size = (rig.info().memory / 8).clamp(1, 4 << 20);
    (0..20).try_for_each(|_| free(rig.allocate(Device, size)?))
}

fn freed_memory_can_be_allocated_again(rig: &Rig) -> Outcome {
    allocate_again(rig, &|span| rig.free(Device, span))
}

#[cfg(feature = "std")]
fn memory_that_the_idle_trim_frees_can_be_allocated_again(rig: &Rig) -> Outcome {
    allocate_again(rig, &|span| {
        rig.disown(Owned::Memory(Device, span.address));
        // SAFETY: it was just allocated, and the rig will not free it.
        Ok(unsafe { rig.driver.free_idle(Device, span.address) }?)
    })
}

#[cfg(feature = "std")]
fn memory_is_placed_where_asked(rig: &Rig) -> Outcome {
    use core::sync::atomic::{AtomicU64, Ordering::Relaxed};
    // A reservation is for good, so each device gets its own.
    static NEXT: AtomicU64 = AtomicU64::new(0x3000_0000_0000);
    let (start, page) = (NEXT.fetch_add(1 << 30, Relaxed), rig.info().page_size);
    crate::verdict::optional(rig.driver.reserve(start, 1 << 30), "the driver lacks `reserve`")?;
    let queue = rig.queue()?;
    for round in 0..2 {
        let spans =
            [(1, 2), (3, 1)].map(|(at, len)| Span::on_device(start + at * page, len * page));
        for span in spans {
            // SAFETY: these are whole pages of our reservation, which hold no allocation.
            unsafe { rig.driver.allocate_at(Device, span.address, span.len) }?;
            rig.own(Owned::Memory(Device, span.address))?;
            rig.store(queue, span, &noise(round + span.len))?;
        }
        for span in spans {
            rig.expect(queue, span, &noise(round + span.len), "placed memory lost its contents")?;
            rig.free(Device, span)?;
        }
        let again = refusal(rig.driver.reserve(start + page, page), "it reserved a range twice")?;
        ensure(again == Failure::Other, "the error for a range that is taken is not `Other`")?;
    }
    Ok(())
}

fn an_allocation_is_found_by_any_of_its_bytes(rig: &Rig) -> Outcome {
    let span = rig.allocate(Device, rig.size(100_000))?;
    let found = rig.driver.allocation_at(span.address);
    let found = found.ok_or(Verdict::Skipped("the driver lacks `allocation_at`"))?;
    ensure(found.address == span.address && found.len >= span.len, "it found another range")?;
    let by_last = rig.driver.allocation_at(span.address + span.len - 1);
    ensure(by_last == Some(found), "it found another range by the last byte")
}

/// What the driver says of the span, if anything, which must be the same for all of its bytes.
#[track_caller]
fn locked(rig: &Rig, span: Span) -> Outcome<Option<Locked>> {
    let found = rig.driver.locked(span.address);
    let is_right = found.is_none_or(|it| it.host == span.address && it.len >= span.len);
    ensure(is_right, "`locked` gives another range")?;
    for offset in [span.len / 2, span.len - 1] {
        ensure(rig.driver.locked(span.address + offset) == found, "`locked` gives two ranges")?;
    }
    Ok(found)
}

fn host_allocations_are_known_as_locked(rig: &Rig) -> Outcome {
    need!(rig, HOST_MEMORY);
    let span = rig.allocate(Host, rig.size(100_000))?;
    let found = locked(rig, span)?.ok_or(NO_LOCKED)?;
    ensure(found.device == span.address, "kernels see host memory at another address")?;
    rig.free(Host, span)?;
    ensure(rig.driver.locked(span.address).is_none(), "freed memory is known as locked")
}

fn other_memory_is_not_known_as_locked(rig: &Rig) -> Outcome {
    let len = rig.size(10_000);
    for span in [rig.pageable(len, &|_| 0)?, rig.allocate(Device, len)?] {
        ensure(rig.driver.locked(span.address + len / 2).is_none(), "it is known as locked")?;
    }
    Ok(())
}

fn pages_lock_and_unlock(rig: &Rig) -> Outcome {
    need!(rig, PINNING);
    let (queue, len) = (rig.queue()?, rig.page() * if rig.is_large() { 5 } else { 1 });
    let (host, used) = (rig.pages(len, &noise(0))?, rig.size(len));
    let (start, device) = (host.part(0, used), rig.allocate(Device, used)?);
    for round in 0..2 {
        let wanted = Locked { host: host.address, len, device: rig.lock(host)? };
        ensure(locked(rig, host)?.is_none_or(|it| it == wanted), "`locked` gives another range")?;
        rig.expect(queue, start, &noise(round), "locking changed the contents")?;
        rig.copy(queue, device, start)?;
        rig.expect(queue, device, &noise(round), "an upload of locked pages is wrong")?;
        rig.copy(queue, start, rig.upload(queue, used, &noise(round + 1))?)?;
        rig.wait(queue)?;
        rig.unlock(host)?;
        ensure(rig.driver.locked(host.address).is_none(), "unlocked pages are known as locked")?;
        rig.expect(queue, start, &noise(round + 1), "a download to locked pages is wrong")?;
    }
    Ok(())
}

fn neighbouring_locks_are_independent(rig: &Rig) -> Outcome {
    need!(rig, PINNING);
    let len = round_up(100, rig.info().lock_size);
    let both = rig.pages(2 * len, &noise(0))?;
    let (low, high) = (both.part(0, len), both.part(len, len));
    rig.lock(low)?;
    let seen_at = rig.lock(high)?;
    locked(rig, low)?.ok_or(NO_LOCKED)?;
    rig.unlock(low)?;
    let is_kept = locked(rig, high)?.is_some_and(|it| it.device == seen_at);
    ensure(is_kept, "unlocking a range unlocked or moved its neighbour")?;
    ensure(rig.driver.locked(low.address).is_none(), "unlocked pages are known as locked")
}

/// The user may have pinned only the start of the page.
fn a_queued_copy_survives_the_unlocking_of_its_page(rig: &Rig) -> Outcome {
    need!(rig, PINNING);
    let (queue, half) = (rig.queue()?, rig.page() / 2);
    let (device, host) = (rig.allocate(Device, rig.size(half))?, rig.pages(2 * half, &noise(0))?);
    let pinned = host.part(0, round_up(100, rig.info().lock_size));
    rig.lock(pinned)?;
    rig.copy(queue, device, host.part(half, device.len))?;
    rig.unlock(pinned)?;
    rig.expect(queue, device, &|at| noise(0)(half + at), "the upload is wrong")
}

fn hints_keep_the_contents(rig: &Rig) -> Outcome {
    need!(rig, SHARED_MEMORY);
    let (queue, len) = (rig.queue()?, rig.size(1 << 20));
    let span = rig.allocate(Shared, len)?;
    for (seed, advice) in
        [(0, Advice::ReadMostly), (1, Advice::PreferDevice), (2, Advice::PreferHost)]
    {
        span.write(rig.driver, &noise(seed))?;
        rig.advise(span.address, len, advice)?;
        rig.prefetch(queue, Direction::ToDevice, span.address, len)?;
        rig.expect(queue, span, &noise(seed), "a hint changed the contents on the device")?;
        rig.prefetch(queue, Direction::ToHost, span.address + 100, len - 200)?;
        rig.wait(queue)?;
        span.holds(rig.driver, &noise(seed), "a hint changed the contents on the host")?;
    }
    Ok(())
}

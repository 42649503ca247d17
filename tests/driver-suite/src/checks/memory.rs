//! Allocation, page locks and hints.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use outboard_core::driver::{
    Advice, Capabilities, Direction, Failure, Locked, MemoryKind, MemoryKind::*,
};

use crate::rig::{Outcome, Rig, Skip, Span, assert_bytes, noise};

checks!("memory":
    device_allocations_are_aligned_and_disjoint,
    host_allocations_are_aligned_and_disjoint,
    shared_allocations_are_aligned_and_disjoint,
    too_much_is_out_of_memory,
    memory_is_placed_where_asked,
    host_allocations_are_known_as_locked,
    other_memory_is_not_known_as_locked,
    pages_lock_and_unlock,
    neighbouring_locks_are_independent,
    a_queued_copy_survives_the_unlocking_of_its_page,
    hints_keep_the_contents,
);

fn aligned_and_disjoint(rig: &Rig, kind: MemoryKind) {
    let queue = rig.queue();
    let filled = |len| match kind {
        Device => rig.upload(queue, &noise(len, len)),
        _ => rig.allocate(kind, len).write(&noise(len, len)),
    };
    let mut spans = [1, 3, 65, 255, 256, 4097, 65_537, (2 << 20) + 1].map(filled).to_vec();
    for span in spans.drain(2..5) {
        rig.free(kind, span);
    }
    spans.extend([64, 257, 1000].map(filled));

    spans.sort_by_key(|span| span.address);
    assert!(spans.windows(2).all(|it| it[0].address + it[0].len <= it[1].address), "{spans:x?}");
    for span in spans {
        assert!(span.address != 0 && span.address % rig.info().alignment == 0, "{span:x?}");
        let got = if kind == Host { span.read() } else { rig.download(queue, span) };
        assert_bytes(&got, &noise(span.len, span.len), span);
    }
}

fn device_allocations_are_aligned_and_disjoint(rig: &Rig) -> Outcome {
    aligned_and_disjoint(rig, Device);
    Ok(())
}

fn host_allocations_are_aligned_and_disjoint(rig: &Rig) -> Outcome {
    rig.need(Capabilities::HOST_MEMORY).map(|()| aligned_and_disjoint(rig, Host))
}

fn shared_allocations_are_aligned_and_disjoint(rig: &Rig) -> Outcome {
    rig.need(Capabilities::SHARED_MEMORY).map(|()| aligned_and_disjoint(rig, Shared))
}

fn too_much_is_out_of_memory(rig: &Rig) -> Outcome {
    for size in [rig.info().memory.saturating_mul(64).min(1 << 59), 1 << 60] {
        let error = rig.driver.allocate(Device, size).unwrap_err();
        assert_eq!(error.failure, Failure::OutOfMemory, "{size} bytes: {error}");
        assert!(!error.call.is_empty() && !error.text.is_empty());
    }
    // Rounding this up wraps around to a size that would fit.
    let error = rig.driver.allocate(Device, u64::MAX).unwrap_err();
    assert_ne!(error.failure, Failure::DeviceLost);

    let (queue, bytes) = (rig.queue(), noise(1, 4096));
    assert_bytes(&rig.download(queue, rig.upload(queue, &bytes)), &bytes, "afterwards");
    Ok(())
}

fn memory_is_placed_where_asked(rig: &Rig) -> Outcome {
    // A reservation is for good, so each device gets its own.
    static NEXT: AtomicU64 = AtomicU64::new(0x3000_0000_0000);
    let (start, page) = (NEXT.fetch_add(1 << 30, Relaxed), rig.info().page_size);
    match rig.driver.reserve(start, 1 << 30) {
        Err(error) if error.failure == Failure::Unsupported => return Err(Skip(error.to_string())),
        reserved => reserved.unwrap(),
    }
    let queue = rig.queue();
    for round in 0..2 {
        let spans =
            [(1, 2), (3, 1)].map(|(at, len)| rig.allocate_at(start + at * page, len * page));
        let bytes = |span: Span| noise(round + span.len, span.len);
        spans.iter().for_each(|&span| rig.copy(queue, span, rig.pageable(&bytes(span))));
        for span in spans {
            assert_bytes(&rig.download(queue, span), &bytes(span), span);
            rig.free(Device, span);
        }
        let again = rig.driver.reserve(start + page, page);
        assert_eq!(again.unwrap_err().failure, Failure::Other, "the addresses are still reserved");
    }
    Ok(())
}

/// What the driver says of the span, which must be the same for all of its bytes.
#[track_caller]
fn locked(rig: &Rig, span: Span) -> Locked {
    let found = rig.driver.locked(span.address).expect("the memory is not known as locked");
    assert!(found.host == span.address && found.len >= span.len, "{found:x?} for {span:x?}");
    for offset in [span.len / 2, span.len - 1] {
        assert_eq!(rig.driver.locked(span.address + offset), Some(found));
    }
    found
}

fn host_allocations_are_known_as_locked(rig: &Rig) -> Outcome {
    rig.need(Capabilities::HOST_MEMORY)?;
    let span = rig.allocate(Host, 100_000);
    assert_eq!(locked(rig, span).device, span.address);
    rig.free(Host, span);
    assert_eq!(rig.driver.locked(span.address), None);
    Ok(())
}

fn other_memory_is_not_known_as_locked(rig: &Rig) -> Outcome {
    for span in [rig.pageable(&[0; 10_000]), rig.allocate(Device, 10_000)] {
        assert_eq!(rig.driver.locked(span.address + 5000), None, "{span:x?}");
    }
    Ok(())
}

fn pages_lock_and_unlock(rig: &Rig) -> Outcome {
    rig.need(Capabilities::PINNING)?;
    let (queue, len) = (rig.queue(), 5 * rig.info().lock_size.max(4096));
    let (host, device) = (rig.pageable(&noise(0, len)), rig.allocate(Device, len));
    for round in 0..2 {
        let seen_at = rig.lock(host);
        assert_eq!(locked(rig, host), Locked { host: host.address, len, device: seen_at });
        assert_bytes(&host.read(), &noise(round, len), "after locking");
        rig.copy(queue, device, host);
        assert_bytes(&rig.download(queue, device), &noise(round, len), "uploaded");
        rig.copy(queue, host, rig.upload(queue, &noise(round + 1, len)));
        rig.wait(queue);
        rig.unlock(host);
        assert_eq!(rig.driver.locked(host.address), None);
        assert_bytes(&host.read(), &noise(round + 1, len), "after unlocking");
    }
    Ok(())
}

fn neighbouring_locks_are_independent(rig: &Rig) -> Outcome {
    rig.need(Capabilities::PINNING)?;
    let unit = rig.info().lock_size;
    let len = 100u64.next_multiple_of(unit);
    let both = rig.pageable(&noise(0, 2 * len));
    let (low, high) = (both.part(0, len), both.part(len, len));
    rig.lock(low);
    let seen_at = rig.lock(high);
    rig.unlock(low);
    assert_eq!(locked(rig, high).device, seen_at);
    assert_eq!(rig.driver.locked(low.address), None);
    Ok(())
}

/// The user may have pinned only the start of the page.
fn a_queued_copy_survives_the_unlocking_of_its_page(rig: &Rig) -> Outcome {
    rig.need(Capabilities::PINNING)?;
    let (queue, page) = (rig.queue(), rig.info().lock_size.max(4096));
    let (bytes, device) = (noise(0, page), rig.allocate(Device, page / 2));
    let host = rig.pageable(&bytes);
    let pinned = host.part(0, 100u64.next_multiple_of(rig.info().lock_size));
    rig.lock(pinned);
    rig.copy(queue, device, host.part(page / 2, page / 2));
    rig.unlock(pinned);
    assert_bytes(&rig.download(queue, device), &bytes[page as usize / 2..], "uploaded");
    Ok(())
}

fn hints_keep_the_contents(rig: &Rig) -> Outcome {
    rig.need(Capabilities::SHARED_MEMORY)?;
    let (queue, len) = (rig.queue(), 1 << 20);
    let span = rig.allocate(Shared, len);
    for (seed, advice) in (0..).zip([Advice::ReadMostly, Advice::PreferDevice, Advice::PreferHost])
    {
        let bytes = noise(seed, len);
        span.write(&bytes);
        rig.advise(span.address, len, advice);
        rig.prefetch(queue, Direction::ToDevice, span.address, len);
        assert_bytes(&rig.download(queue, span), &bytes, advice);
        rig.prefetch(queue, Direction::ToHost, span.address + 100, len - 200);
        rig.wait(queue);
        assert_bytes(&span.read(), &bytes, advice);
    }
    Ok(())
}

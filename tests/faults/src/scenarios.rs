//! Work that reaches every driver call that the executor makes.

use crate::{HostBuffer, Program, Rig, Scenario};
use outboard_core::driver::{Advice, Arguments, Capabilities, Direction, Launch};
use outboard_core::executor::{PinMapped, Shell, Tuning};
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::prelude::*;
use outboard_core::mapping::{Item, MapFlags, Plan, Pointer};
use outboard_core::storage::Growable;
use outboard_core::transfer::Strided;
use outboard_core::{Result, Span};

type Run = fn(&Rig<'_>, Option<Program<'_>>) -> Result<()>;

const fn plain(name: &'static str, needs: Capabilities, run: Run) -> Scenario {
    Scenario { name, needs, tune: |_| {}, run }
}

const ANY: Capabilities = Capabilities::empty();

/// Every scenario.
pub const SCENARIOS: [Scenario; 13] = [
    plain("pools", ANY, pools),
    plain("advice", Capabilities::SHARED_MEMORY, advice),
    plain("copies", ANY, copies),
    plain("deferred frees", ANY, deferred_frees),
    plain("fences", ANY, fences),
    Scenario { tune: event_fences, ..plain("fences by event", Capabilities::FENCE, fences) },
    plain("events", Capabilities::EVENTS, events),
    plain("pins", Capabilities::PINNING, pins),
    plain("data constructs", ANY, data_constructs),
    plain("regions", ANY, regions),
    Scenario { tune: pin_mapped, ..plain("pinned regions", Capabilities::PINNING, regions) },
    Scenario { tune: synchronous, ..plain("synchronous regions", ANY, regions) },
    Scenario { tune: eager, ..plain("eager opening", ANY, deferred_frees) },
];

fn pin_mapped(tuning: &mut Tuning) {
    tuning.pin_mapped = PinMapped::Always;
}

fn event_fences(tuning: &mut Tuning) {
    tuning.spare_captures = false;
}

fn synchronous(tuning: &mut Tuning) {
    tuning.synchronous = true;
}

fn eager(tuning: &mut Tuning) {
    (tuning.initial_queues, tuning.initial_events, tuning.stack_bytes) = (2, 3, Some(1024));
}

/// Runs `work` on a new allocation, and frees it.
fn with_memory(
    rig: &Rig<'_>,
    request: Request,
    work: impl FnOnce(u64) -> Result<()>,
) -> Result<()> {
    let address = rig.executor().allocate(&request)?.address();
    let worked = work(address);
    // SAFETY: the work is over.
    worked.and(unsafe { rig.executor().free(address, request.pool.kind()) })
}

fn read(rig: &Rig<'_>, address: u64, len: u64) -> Result<Vec<u8>> {
    let back = HostBuffer::new(len as usize, 1);
    // SAFETY: the buffer is as long as the copy.
    unsafe { rig.executor().copy(Direction::ToHost, back.at(0), address, len) }?;
    Ok(back[..len as usize].to_vec())
}

fn pools(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    let info = rig.driver().info();
    let has = |pool: &Pool| match pool {
        Pool::Host => info.has(Capabilities::HOST_MEMORY),
        Pool::Shared => info.has(Capabilities::SHARED_MEMORY),
        _ => true,
    };
    for pool in Pool::ALL.into_iter().filter(has) {
        with_memory(rig, Request::new(pool, 100), |small| {
            with_memory(rig, Request::new(pool, 70_000).aligned(8192).in_own_block(), |large| {
                assert_eq!(large % 8192, 0);
                if pool == Pool::Zeroed {
                    assert_eq!(read(rig, small, 100)?, [0; 100]);
                    // SAFETY: our own allocation, dirtied for whoever gets it next.
                    unsafe { rig.executor().fill(small, &[7], 100) }?;
                }
                Ok(())
            })
        })?;
    }
    rig.executor().with_queue(|lease| rig.executor().scratch(lease, 5000))?;
    rig.executor().trim()
}

fn advice(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    let executor = rig.executor();
    let allocation = executor.allocate_advised(5000, Advice::PreferDevice)?;
    let at = allocation.address();
    let moved =
        executor.with_queue(|lease| executor.prefetch(lease, Direction::ToDevice, at, 5000));
    // SAFETY: the queue has been waited for.
    moved.and(unsafe { executor.free_allocation(allocation) })
}

fn copies(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    const LEN: u64 = 40_000;
    let (executor, data) = (rig.executor(), HostBuffer::new(LEN as usize, 2));
    with_memory(rig, Request::new(Pool::Device, 2 * LEN), |device| {
        let mut shape = Strided::row(10);
        shape.repeat(4, 100, 10)?;
        // SAFETY: every range is inside the allocation or the buffer.
        unsafe {
            executor.copy(Direction::ToDevice, device, data.at(0), LEN)?;
            executor.copy(Direction::OnDevice, device + LEN, device, LEN)?;
            assert!(read(rig, device + LEN, LEN)? == data[..LEN as usize]);
            executor.fill(device, &[1, 2], 400)?;
            executor.copy_strided(Direction::ToDevice, device, data.at(0), &shape)?;
        }
        for (row, seen) in read(rig, device, 400)?.chunks(100).enumerate() {
            assert_eq!((&seen[..10], &seen[98..]), (&data[10 * row..][..10], &[1, 2][..]));
        }
        Ok(())
    })
}

fn deferred_frees(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    let (executor, data) = (rig.executor(), HostBuffer::new(100, 3));
    executor.with_queue(|lease| {
        let small = Request::new(Pool::Device, 100);
        for request in [small, small.in_own_block(), small.in_own_block()] {
            let at = executor.allocate(&request)?.address();
            // SAFETY: `data` outlives the lease, and only this queue uses the allocation.
            unsafe {
                let queued = executor.queue_copy(lease, Direction::ToDevice, at, data.at(0), 100);
                executor.free_after(lease, at, request.pool.kind()).and(queued)?;
            }
        }
        // One poll, so that the count of calls does not depend on the device's speed.
        executor.poll(lease).map(drop)
    })
}

fn fences(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    let executor = rig.executor();
    let small = Request::new(Pool::Device, 100);
    let freed = [small, small.in_own_block(), small].iter().try_for_each(|request| {
        let at = executor.allocate(request)?.address();
        // SAFETY: nothing uses the allocation.
        unsafe { executor.free_exposed(at, request.pool.kind()) }?;
        executor.trim_idle()
    });
    // A wait that fails leaves the list as it is, and the next one covers the same frees.
    freed.and(executor.finish_fenced()).and(executor.finish_fenced())
}

fn events(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    let mut taken = Vec::new();
    let outcome = (0..11).map(|n| n % 10 == 0).try_for_each(|timed| {
        let event = rig.executor().take_event(timed)?;
        assert!(taken.iter().all(|&(_, other)| other != event), "an event was lent twice");
        taken.push((timed, event));
        Ok(())
    });
    taken.into_iter().for_each(|(timed, event)| rig.executor().give_event(timed, event));
    outcome
}

/// Memory that is never freed, because a failed unlock can keep its pages locked until the shutdown.
fn lasting_buffer(len: usize) -> &'static mut HostBuffer {
    Box::leak(Box::new(HostBuffer::new(len, 4)))
}

fn pins(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    let (executor, data) = (rig.executor(), lasting_buffer(5 * 4096));
    let mut held = Vec::new();
    // Two neighbours on one page, and a range inside the first.
    let spans = [data.span(100, 9000), data.span(9100, 8000), data.span(5000, 10)];
    let mut outcome = spans.into_iter().try_for_each(|span| {
        // SAFETY: the buffer is never freed.
        unsafe { executor.pin(span) }.map(|_| held.push(span.start()))
    });
    for address in held {
        let before = rig.ledger().pins().references(address);
        // SAFETY: no work uses the memory.
        let unpin = || unsafe { executor.unpin(address) };
        if let Err(error) = unpin() {
            assert_eq!(rig.ledger().pins().references(address), before);
            outcome = outcome.and(unpin()).and(Err(error));
        }
    }
    outcome
}

fn plan_of(items: impl IntoIterator<Item = Item>) -> Plan<Growable> {
    let mut plan = Plan::new();
    items.into_iter().for_each(|item| _ = plan.push(item).expect("storage is growable"));
    plan
}

/// A structure whose first member points at an array, a small array, and one too large to pack.
fn variables(data: &mut HostBuffer) -> [Span; 3] {
    let spans = [data.span(64, 40), data.span(1000, 500), data.span(8192, 20_000)];
    data[64..72].copy_from_slice(&spans[1].start().to_ne_bytes());
    spans
}

fn mapping(spans: [Span; 3], flags: MapFlags) -> Plan<Growable> {
    let (pointer, array) = (Span::new(spans[0].start(), 8).expect("mapped"), spans[1].start());
    let mut plan = plan_of(spans.into_iter().map(|span| Item::data(span.start(), span, flags)));
    plan.attach(Pointer::new(pointer, array, array, false)).expect("it can grow");
    plan
}

fn data_constructs(rig: &Rig<'_>, _: Option<Program<'_>>) -> Result<()> {
    let (executor, mut data) = (rig.executor(), HostBuffer::new(30_000, 5));
    let spans = variables(&mut data);
    let original = data.to_vec();
    // SAFETY: here and below, the items lie in `data`, which outlives their mappings' use.
    unsafe { executor.enter(&mut mapping(spans, MapFlags::TO)) }?;
    let mut work = || {
        data[1000..1500].fill(0);
        data[8192..28_192].fill(0);
        let mut shape = Strided::row(10);
        shape.repeat(3, 100, 100)?;
        // SAFETY: as above.
        unsafe {
            executor.update_strided(&mut Plan::new(), data.at(1000), &shape, MapFlags::FROM, 0)?;
            assert!(data[1200..1210] == original[1200..1210] && data[1210] == 0);
            executor.update(&mut mapping(spans, MapFlags::FROM))?;
            assert!(*data == original);
            data[1000..1500].fill(0);
            executor.exit(&mut mapping(spans, MapFlags::FROM))?;
        }
        assert!(*data == original);
        Ok(())
    };
    // SAFETY: as above.
    work().inspect_err(|_| _ = unsafe { executor.exit(&mut mapping(spans, MapFlags::DELETE)) })
}

fn regions(rig: &Rig<'_>, program: Option<Program<'_>>) -> Result<()> {
    let executor = rig.executor();
    let Some(program) = program else { return region(rig, None) };
    // SAFETY: the image is trusted.
    let id = unsafe { executor.load(program.image, &mut String::new()) }?;
    let ran = executor.kernel(id, program.kernel).and_then(|kernel| {
        let kernel = kernel.expect("the image has the kernel");
        let arguments = Arguments::Words(&[]);
        region(rig, Some(&Launch::single(kernel, arguments)))
    });
    // SAFETY: the region has ended.
    ran.and(unsafe { executor.unload(id) })
}

fn region(rig: &Rig<'_>, launch: Option<&Launch<'_>>) -> Result<()> {
    let (executor, data) = (rig.executor(), lasting_buffer(30_000));
    let spans = variables(data);
    let mut expected = data.to_vec();
    expected.copy_within(8192..8692, 1000);
    let mut plan = mapping(spans, MapFlags::TO | MapFlags::FROM);
    plan.push(Item::private(data.at(2000), data.span(2000, 24), true))?;
    // SAFETY: the buffer is never freed, the copy stays inside two mappings, and the kernel is sound
    // with no arguments.
    let outcome = unsafe {
        executor.begin_region(&mut plan, || true).and_then(|mut region| {
            let (to, from) = (plan.items()[1].device_base(), plan.items()[2].device_base());
            let queued = executor.queue_copy(region.lease(), Direction::OnDevice, to, from, 500);
            let run = |launch| executor.run_region(&mut region, &plan, launch);
            match queued.and_then(|()| launch.map_or(Ok(()), run)) {
                Ok(()) => executor.end_region(region, &mut plan),
                Err(error) => Err(executor.abandon_region(region, &mut plan, error)),
            }
        })
    };
    if outcome.is_ok() {
        assert!(**data == expected);
    } else if rig.faults.injected().contains(&"unlock_pages") {
        // A failed unlock leaves the count as it was, and so the range pinned.
        // SAFETY: no work uses the memory.
        spans.into_iter().for_each(|span| _ = unsafe { executor.unpin(span.start()) });
    }
    outcome
}

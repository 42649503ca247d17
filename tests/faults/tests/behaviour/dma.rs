//! Devices with a largest transfer, a transfer alignment, or a host cache that they do not snoop.

use crate::{allocate, free, launch};
use outboard_core::Error;
use outboard_core::driver::{Capabilities, Direction, Direction::*, HostCache, MemoryKind};
use outboard_core::executor::Shell;
use outboard_core::heap::{Pool, Request};
use outboard_core::internal::{Order, prelude::*};
use outboard_core::mapping::{Item, MapFlags, Plan};
use outboard_core::transfer::Strided;
use outboard_faults::{HostBuffer, Rig, Simulated};
use proptest::prelude::*;

const LEN: u64 = 4096;

fn cached(capabilities: Capabilities) -> Simulated {
    Simulated::new(capabilities).with_cache(32)
}

#[derive(Clone, Debug)]
struct Hardware {
    capabilities: Capabilities,
    max_transfer: u64,
    alignment: u64,
    line: Option<u32>,
    staging_bytes: u32,
    synchronous: bool,
}

fn hardware() -> impl Strategy<Value = Hardware> {
    let capabilities = any::<u32>().prop_map(Capabilities::from_bits_truncate);
    let limits = (prop::sample::select(&[128, 255, 1000, u64::MAX]), 0..8u32);
    let line = prop::option::weighted(0.7, prop::sample::select(&[16, 32, 64, 128]));
    let staging = prop::sample::select(&[0, 100, 300, 1100, 16 << 10]);
    (capabilities, limits, line, staging, prop::bool::weighted(0.1)).prop_map(
        |(capabilities, (max_transfer, shift), line, staging_bytes, synchronous)| Hardware {
            capabilities: capabilities & Simulated::EVERYTHING,
            max_transfer,
            alignment: 1 << shift,
            line,
            staging_bytes,
            synchronous,
        },
    )
}

#[derive(Clone, Copy, Debug)]
enum Work {
    Copy(Direction),
    Rows { direction: Direction, count: u64, gaps: [u64; 2] },
    Fill { pattern_len: u64 },
    Bytes,
}

#[derive(Clone, Copy, Debug)]
struct Step {
    work: Work,
    is_queued: bool,
    to: u64,
    from: u64,
    len: u64,
}

fn step() -> impl Strategy<Value = Step> {
    let direction = || prop::sample::select(&[ToDevice, ToHost, OnDevice]);
    let work = prop_oneof![
        3 => direction().prop_map(Work::Copy),
        2 => (direction(), 2..5u64, [0..40u64, 0..40u64])
            .prop_map(|(direction, count, gaps)| Work::Rows { direction, count, gaps }),
        2 => (1..6u64).prop_map(|pattern_len| Work::Fill { pattern_len }),
        1 => Just(Work::Bytes),
    ];
    // Numbers that share low bits reach the driver directly, and others are bounced.
    let numbers = ([0..600u64, 0..600u64, 1..1400u64], 0..8u32, any::<bool>());
    (work, any::<bool>(), numbers).prop_map(|(work, is_queued, (numbers, shift, is_alike))| {
        let [to, from, len] = numbers.map(|it| it.next_multiple_of(1 << shift));
        let from = if is_alike { from & !127 | to & 127 } else { from };
        let work = match work {
            Work::Rows { direction, count, gaps } => {
                Work::Rows { direction, count, gaps: gaps.map(|it| it >> shift << shift) }
            }
            other => other,
        };
        Step { work, is_queued, to, from, len }
    })
}

/// Runs the steps on one queue, and on two vectors that stand for the host and the device.
fn compare_with_memcpy(rig: &Rig<'_>, simulated: &Simulated, steps: &[Step]) {
    let (executor, host) = (rig.executor(), HostBuffer::new(LEN as usize, 1));
    let device = allocate(rig, LEN);
    unsafe { executor.copy(ToDevice, device, HostBuffer::new(LEN as usize, 2).at(0), LEN) }
        .unwrap();
    let mut model = [HostBuffer::new(LEN as usize, 2).to_vec(), host.to_vec()];
    let mut lease = executor.lease().unwrap();
    for &Step { work, is_queued, to, from, len } in steps {
        if !is_queued {
            executor.wait(&mut lease).unwrap();
        }
        let (direction, count, gaps) = match work {
            Work::Copy(direction) => (direction, 1, [0; 2]),
            Work::Rows { direction, count, gaps } => (direction, count, gaps),
            Work::Fill { .. } | Work::Bytes => {
                let unit = if let Work::Fill { pattern_len } = work { pattern_len } else { len };
                let (to, len) = (to - to % unit.min(4), len.next_multiple_of(unit));
                let pattern = HostBuffer::new(unit as usize, from);
                let pattern = &pattern[..unit as usize];
                match (work, is_queued || !matches!(unit, 1 | 2 | 4)) {
                    (Work::Bytes, _) => unsafe {
                        executor.queue_upload(&mut lease, device + to, pattern)
                    },
                    (_, true) => unsafe {
                        executor.queue_fill(&mut lease, device + to, pattern, len)
                    },
                    (_, false) => unsafe { executor.fill(device + to, pattern, len) },
                }
                .unwrap();
                let filled = &mut model[0][to as usize..][..len as usize];
                filled.copy_from_slice(&pattern.repeat((len / unit) as usize));
                continue;
            }
        };
        let from = if direction == OnDevice { from + LEN / 2 } else { from };
        let row = (len / count).saturating_sub(gaps[0].max(gaps[1])).max(1);
        let mut shape = Strided::row(row);
        shape.repeat(count, row + gaps[0], row + gaps[1]).unwrap();
        let sides = [direction == ToHost, direction == ToDevice].map(usize::from);
        let [to_at, from_at] =
            [[device, host.at(0)][sides[0]] + to, [device, host.at(0)][sides[1]] + from];
        match (is_queued, count) {
            (false, 1) => unsafe { executor.copy(direction, to_at, from_at, row) },
            (false, _) => unsafe { executor.copy_strided(direction, to_at, from_at, &shape) },
            (true, 1) => unsafe { executor.queue_copy(&mut lease, direction, to_at, from_at, row) },
            (true, _) => unsafe {
                executor.queue_transfer(&mut lease, direction, to_at, from_at, &shape)
            },
        }
        .unwrap();
        for nth in 0..count {
            let (to, from) = (to + nth * (row + gaps[0]), from + nth * (row + gaps[1]));
            let bytes = model[sides[1]][from as usize..][..row as usize].to_vec();
            model[sides[0]][to as usize..][..row as usize].copy_from_slice(&bytes);
        }
    }
    executor.release(lease).unwrap();
    assert!(simulated.peek(device, LEN) == model[0], "the device's bytes are wrong");
    assert!(*host == model[1], "the host's bytes are wrong");
}

fn on_hardware(hardware: &Hardware, test: impl FnOnce(&Rig<'_>, &Simulated)) {
    let mut device = Simulated::new(hardware.capabilities);
    if let Some(line) = hardware.line {
        device = device.with_cache(line);
    }
    let device = device.with_limits(hardware.max_transfer, hardware.alignment);
    let mut rig = Rig::new(&device);
    (rig.tuning.staging_bytes, rig.threads) = (hardware.staging_bytes, 2);
    rig.tuning.synchronous = hardware.synchronous;
    test(&rig, &device);
    assert_eq!(rig.shut_down(), Ok(()));
}

fn seeded(cases: u32) -> ProptestConfig {
    let usual = ProptestConfig::default();
    if std::env::var_os("PROPTEST_CASES").is_some() {
        return usual;
    }
    ProptestConfig { cases, rng_seed: prop::test_runner::RngSeed::Fixed(1), ..usual }
}

proptest! {
    #![proptest_config(seeded(400))]

    #[test]
    fn every_kind_of_copy_and_fill_moves_exactly_its_bytes(
        hardware in hardware(),
        steps in prop::collection::vec(step(), 1..8),
    ) {
        on_hardware(&hardware, |rig, device| compare_with_memcpy(rig, device, &steps));
    }

    #[test]
    fn a_region_moves_exactly_its_items_and_gives_each_its_own_units(
        hardware in hardware(),
        items in prop::collection::vec((0..9u64, prop_oneof![1..9u64, 1..700u64]), 1..6),
    ) {
        on_hardware(&hardware, |rig, _| {
            let (executor, host) = (rig.executor(), HostBuffer::new(LEN as usize, 1));
            let (mut plan, mut wanted, mut at) = (Plan::new(), host.to_vec(), 0);
            for &(gap, len) in &items {
                let span = host.span(at + gap, len);
                plan.push(Item::data(span.start(), span, MapFlags::TO | MapFlags::FROM)).unwrap();
                wanted[(at + gap) as usize..][..len as usize].iter_mut().for_each(|it| *it = it.wrapping_add(2));
                at += gap + len;
            }
            // The second round finds the lines of the staging buffer in the cache.
            for _ in 0..2 {
                let mut region = unsafe { executor.begin_region(&mut plan, || true) }.unwrap();
                let places = plan.items().iter().zip(&items).map(|(it, &(_, len))| [it.device_base(), len, 1]);
                let mut places: Vec<_> = places.collect();
                places.sort_unstable();
                let unit = |address| address / hardware.alignment;
                assert!(places.array_windows().all(|[low, high]| unit(low[0] + low[1] - 1) < unit(high[0])));
                let kernel = launch(rig, c"add", places.as_flattened());
                unsafe { executor.run_region(&mut region, &plan, &kernel) }.unwrap();
                executor.end_region(region, &mut plan).unwrap();
            }
            assert!(*host == wanted);
        });
    }
}

#[test]
fn an_aligned_copy_is_only_queued_and_in_as_few_pieces_as_the_limit_allows() {
    let device = cached(Simulated::EVERYTHING).with_limits(1030, 8);
    let (rig, host) = (Rig::new(&device), HostBuffer::new(LEN as usize, 1));
    let (executor, at) = (rig.executor(), allocate(&rig, LEN));
    let mut lease = executor.lease().unwrap();
    unsafe { executor.queue_copy(&mut lease, ToDevice, at, host.at(0), LEN) }.unwrap();
    unsafe { executor.queue_fill(&mut lease, at, &[7], LEN) }.unwrap();
    unsafe { executor.queue_copy(&mut lease, ToHost, host.at(0), at, LEN) }.unwrap();
    assert_eq!((device.pending(), rig.faults.count("wait")), (12, 0));
    while !executor.poll(&mut lease).unwrap() {}
    assert!(*host == [7; LEN as usize]);
    assert_eq!((executor.release(lease), rig.shut_down()), (Ok(()), Ok(())));
}

#[test]
fn a_long_misaligned_copy_is_bounced_through_a_staging_buffer() {
    let device = Simulated::new(Simulated::EVERYTHING).with_limits(u64::MAX, 4);
    let (rig, host) = (Rig::new(&device), HostBuffer::new(2 * LEN as usize, 1));
    let (executor, at) = (rig.executor(), allocate(&rig, LEN));
    let odd = |lease: &mut _| unsafe { executor.queue_copy(lease, ToDevice, at, host.at(1), LEN) };
    executor.with_queue(odd).unwrap();
    assert!(device.peek(at, LEN) == host[1..][..LEN as usize]);
    assert_eq!((rig.faults.count("copy"), rig.shut_down()), (1, Ok(())));
}

#[test]
fn a_coherent_device_is_asked_for_no_cache_maintenance_and_makes_one_copy() {
    crate::on_device(|rig, _| {
        let (host, at) = (HostBuffer::new(LEN as usize, 1), allocate(rig, LEN));
        rig.faults.take_counts();
        let executor = rig.executor();
        let odd =
            |lease: &mut _| unsafe { executor.queue_copy(lease, ToHost, host.at(3), at, 1001) };
        executor.with_queue(odd).unwrap();
        let calls = Vec::from_iter(rig.faults.take_counts());
        assert_eq!(calls, [("copy", 1), ("create_queue", 1), ("wait", 1)]);
    });
}

#[test]
fn what_another_task_writes_beside_a_copy_survives_it() {
    for (staging_bytes, is_pinned) in [(0, false), (0, true), (1024, false), (1024, true)] {
        let device = cached(Simulated::EVERYTHING);
        let mut rig = Rig::new(&device);
        rig.tuning.staging_bytes = staging_bytes;
        let (executor, at) = (rig.executor(), allocate(&rig, LEN));
        for (start, len) in [(5, 7), (5, 59), (32, 40), (33, 3000)] {
            let host = HostBuffer::new(LEN as usize, start);
            if is_pinned {
                unsafe { executor.pin(host.span(start, len)) }.unwrap();
            }
            let mut wanted = host.to_vec();
            let neighbours = [start - 1, start + len];
            device.count_in(&neighbours.map(|offset| host.at(offset)));
            unsafe { executor.copy(ToDevice, at, host.at(start), len) }.unwrap();
            assert!(device.peek(at, len) == wanted[start as usize..][..len as usize]);
            unsafe { executor.fill(at, &[9], len) }.unwrap();
            unsafe { executor.copy(ToHost, host.at(start), at, len) }.unwrap();
            let count = device.count_in(&[]);
            wanted[start as usize..][..len as usize].fill(9);
            for offset in neighbours {
                wanted[offset as usize] = wanted[offset as usize].wrapping_add(count);
            }
            assert!(count > 0 && *host == wanted, "{len} bytes at {start}");
            if is_pinned {
                unsafe { executor.unpin(host.at(start)) }.unwrap();
            }
        }
        assert_eq!(rig.shut_down(), Ok(()));
    }
}

#[test]
fn a_download_is_visible_however_its_end_is_learnt() {
    unsafe extern "C" fn copy_first_byte(host: *mut std::ffi::c_void) {
        unsafe { host.cast::<u8>().add(64).write(host.cast::<u8>().read()) };
    }
    let device = cached(Simulated::EVERYTHING | Capabilities::CALLBACKS);
    let rig = Rig::new(&device);
    let (executor, at) = (rig.executor(), allocate(&rig, 64));
    for way in 1..=3 {
        let (host, mut lease) = (HostBuffer::new(128, 1), executor.lease().unwrap());
        unsafe { executor.fill(at, &[way], 64) }.unwrap();
        if way == 1 {
            let order = Order::Queued(&mut lease);
            unsafe { executor.transfer(ToHost, host.at(0), at, &Strided::row(64), order) }.unwrap();
            unsafe { executor.wait_beside(lease.queue(), None) }.unwrap();
        } else {
            unsafe { executor.queue_copy(&mut lease, ToHost, host.at(0), at, 64) }.unwrap();
        }
        if way == 2 {
            let mark = executor.mark(&mut lease, false).unwrap();
            executor.wait_mark(&mark).unwrap();
            executor.release_mark(mark);
        } else if way == 3 {
            unsafe { executor.call_host(&mut lease, copy_first_byte, host.at(0) as *mut _) }
                .unwrap();
            assert_eq!(host[64], way);
        }
        assert_eq!(host[..64], [way; 64]);
        executor.release(lease).unwrap();
    }
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn memory_freed_behind_a_download_is_not_invalidated_under_its_next_owner() {
    let device = cached(Simulated::EVERYTHING);
    let rig = Rig::new(&device);
    let (executor, at) = (rig.executor(), allocate(&rig, 256));
    let host = executor.allocate(&Request::new(Pool::Host, 256)).unwrap().address();
    let mut lease = executor.lease().unwrap();
    unsafe { executor.queue_copy(&mut lease, ToHost, host, at, 256) }.unwrap();
    unsafe { executor.free_after(&mut lease, host, MemoryKind::Host) }.unwrap();
    assert_eq!(rig.faults.count("invalidate"), 1);
    executor.release(lease).unwrap();
    assert_eq!((rig.faults.count("invalidate"), rig.shut_down()), (1, Ok(())));
}

#[test]
fn cached_host_memory_is_refused_where_device_memory_is_meant() {
    let device = cached(Simulated::EVERYTHING);
    let rig = Rig::new(&device);
    let (executor, at) = (rig.executor(), allocate(&rig, 256));
    let host = executor.allocate(&Request::new(Pool::Host, 256)).unwrap().address();
    let refused = Err(Error::Unsupported("host memory as device memory"));
    assert_eq!(unsafe { executor.fill(host, &[1], 256) }, refused);
    assert_eq!(unsafe { executor.copy(OnDevice, at, host, 256) }, refused);
    assert_eq!(unsafe { executor.copy(OnDevice, host, at, 256) }, refused);
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn a_thread_that_writes_part_of_a_unit_waits_for_another_that_is_doing_so() {
    let device = Simulated::new(crate::timeouts::ABORTS).with_limits(u64::MAX, 16);
    let rig = crate::timeouts::with_clock(&device, Some(u32::MAX));
    let at = allocate(&rig, 16);
    let write =
        |byte: u8| unsafe { rig.executor().fill(at + u64::from(byte), &[byte], 1) }.unwrap();
    let await_calls = |name, count| {
        while rig.faults.count(name) < count {
            std::thread::yield_now();
        }
    };
    device.hang();
    std::thread::scope(|scope| {
        scope.spawn(|| write(0));
        await_calls("copy", 1);
        // The first thread is stuck reading the unit. The second gets a queue, and then ample time.
        scope.spawn(|| write(1));
        await_calls("create_queue", 2);
        std::thread::sleep(std::time::Duration::from_millis(50));
        let copies = rig.faults.count("copy");
        device.recover();
        assert_eq!(copies, 1, "both threads read the unit at once");
    });
    assert_eq!((device.peek(at, 3), rig.shut_down()), (vec![0, 1, 0xa5], Ok(())));
}

#[test]
fn allocations_share_no_unit_and_their_blocks_hold_whole_units() {
    let device = Simulated::new(Capabilities::empty()).with_limits(u64::MAX, 64);
    let rig = Rig::new(&device);
    let small = [1, 16, 20, 70].map(|size| allocate(&rig, size));
    assert!(small.iter().all(|at| at % 64 == 0), "{small:x?}");
    // The device panics at a copy that leaves the driver's allocation.
    let alone = rig.executor().allocate(&Request::new(Pool::Zeroed, 70).in_own_block()).unwrap();
    assert_eq!(device.peek(alone.address(), 70), [0; 70]);
    assert_eq!((free(&rig, small[0]), rig.shut_down()), (Ok(()), Ok(())));
}

#[test]
fn the_simulated_cache_loses_data_both_ways_for_a_driver_that_denies_it() {
    let device = cached(Capabilities::empty()).claiming(HostCache::Coherent);
    let (rig, host) = (Rig::new(&device), HostBuffer::new(64, 1));
    let at = allocate(&rig, 64);
    unsafe { rig.executor().copy(ToDevice, at, host.at(0), 64) }.unwrap();
    assert_ne!(device.peek(at, 64), host[..64]);
    unsafe { rig.executor().copy(ToHost, host.at(0), at, 64) }.unwrap();
    assert_ne!(device.peek(at, 64), host[..64]);
    assert_eq!(rig.shut_down(), Ok(()));
}

#[test]
fn a_device_whose_facts_are_missing_or_impossible_does_not_open() {
    let plain = || Simulated::new(Simulated::EVERYTHING);
    for (device, named) in [
        (cached(Simulated::EVERYTHING).claiming(HostCache::Unknown), "host_cache"),
        (plain().with_cache(0), "cache line"),
        (plain().with_cache(48), "cache line"),
        (plain().with_cache(256), "cache line"),
        (plain().with_limits(4096, 0), "transfer_alignment"),
        (plain().with_limits(4096, 12), "transfer_alignment"),
        (plain().with_limits(4096, 256), "transfer_alignment"),
        (plain().with_limits(3, 1), "max_transfer"),
        (plain().with_limits(31, 32), "max_transfer"),
    ] {
        let rig: Rig<'_> = Rig::new(&device);
        let error = rig.executor().allocate(&Request::new(Pool::Device, 8)).unwrap_err();
        assert!(error.to_string().contains(named), "{error}");
        assert_eq!(rig.faults.count("open"), 0);
    }
}

#[test]
fn a_small_device_gets_small_staging_buffers() {
    let device = Simulated::new(Simulated::EVERYTHING);
    let mut rig = Rig::new(&device);
    rig.tuning = outboard_core::executor::Tuning::DEFAULT;
    let (host, at) = (HostBuffer::new(8, 1), allocate(&rig, 8));
    unsafe { rig.executor().copy(ToDevice, at, host.at(0), 8) }.unwrap();
    assert_eq!(rig.ledger().heap.stats(Pool::Host).requested, Simulated::MEMORY / 16);
    assert_eq!(rig.shut_down(), Ok(()));
}

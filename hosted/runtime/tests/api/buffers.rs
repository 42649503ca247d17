use crate::rig::{Rig, kind, message, pattern};
use outboard::{Advice, Buffer, Context, Device, ErrorKind, MemoryKind, Result, Side};

on_each_device! {
    recycled_memory_of_every_kind_reads_as_zeros,
    advised_memory_starts_as_zeros_serves_both_sides_and_is_given_back,
    a_buffer_dropped_in_use_is_not_given_to_another_queue,
    a_forgotten_buffer_keeps_its_memory,
    a_busy_queue_reuses_its_own_memory_in_order,
    a_host_that_runs_ahead_holds_bounded_memory,
    the_host_waits_for_a_buffer_but_not_for_later_work,
    a_buffer_serves_one_queue_until_another_acquires_it,
    a_buffer_of_another_device_is_refused,
    a_buffer_outlives_its_queue,
    any_element_can_fill_any_memory,
    sizes_ranges_and_alignments_are_checked,
    the_heap_can_be_set_counted_and_trimmed,
    raw_handles_go_out_and_come_back_in,
    threads_share_a_queue,
}

fn recycled_memory_of_every_kind_reads_as_zeros(Rig { queue, .. }: &Rig) -> Result<()> {
    for len in [1, 100, 300_000] {
        for _ in 0..3 {
            let (mut device, mut pinned, mut shared) =
                (queue.alloc(len)?, queue.alloc_pinned(len)?, queue.alloc_shared(len)?);
            let (mut partly, mut read) = (queue.alloc(len)?, queue.alloc_pinned(len)?);
            let mut wanted = vec![0u32; len];
            assert_eq!([queue.download(&device)?, queue.download(&read)?], [&wanted[..]; 2]);
            assert_eq!([pinned.as_slice()?, shared.as_mut_slice()?], [&wanted; 2]);
            queue.copy(partly.slice_mut(len - 1..)?, &[5])?;
            wanted[len - 1] = 5;
            assert_eq!(queue.download(&partly)?, wanted);
            queue.fill(&mut device, !0)?;
            queue.fill(&mut partly, !0)?;
            queue.fill(&mut pinned, !0)?;
            queue.fill(&mut read, !0)?;
            queue.fill(&mut shared, !0)?;
            queue.wait()?;
        }
    }
    Ok(())
}

fn advised_memory_starts_as_zeros_serves_both_sides_and_is_given_back(rig: &Rig) -> Result<()> {
    let (queue, data, before) = (&rig.queue, pattern(5000), rig.taken(MemoryKind::Shared));
    for advice in [Advice::ReadMostly, Advice::PreferDevice, Advice::PreferHost] {
        let mut input = queue.alloc_advised::<u32>(5000, advice)?;
        let mut output = queue.alloc_advised::<u32>(5001, advice)?;
        assert_eq!(input.as_slice()?, [0; 5000]);
        input.as_mut_slice()?.copy_from_slice(&data);
        rig.scale(queue, &mut output, &input, 1)?;
        assert_eq!(output.as_slice()?, [&data[..], &[0]].concat());
        assert!(queue.alloc_advised::<u32>(0, advice)?.as_slice()?.is_empty());
        assert_eq!(kind(queue.alloc_advised::<u32>(usize::MAX, advice)), ErrorKind::InvalidInput);
    }
    assert_eq!(rig.taken(MemoryKind::Shared), before);
    Ok(())
}

fn a_buffer_dropped_in_use_is_not_given_to_another_queue(rig: &Rig) -> Result<()> {
    let (queue, other, data) = (&rig.queue, rig.device.queue()?, pattern(1000));
    let (input, mut output) = (queue.upload(&data)?, queue.alloc(1000)?);
    queue.wait()?;
    let (gate, before) = (rig.hold(queue)?, rig.taken(MemoryKind::Device));
    rig.scale(queue, &mut output, &input, 1)?;
    drop(input);
    assert!(!queue.record()?.is_done()?, "the drop waited");
    let mut intruder = other.alloc::<u32>(1000)?;
    other.fill(&mut intruder, 0)?;
    other.wait()?;
    drop((intruder, gate));
    assert_eq!(queue.download(&output)?, data);
    assert_eq!(rig.taken(MemoryKind::Device), before - 4096);
    Ok(())
}

fn a_forgotten_buffer_keeps_its_memory(rig: &Rig) -> Result<()> {
    let (queue, data) = (rig.device.queue()?, pattern(1000));
    let (input, mut output) = (queue.upload(&data)?, queue.alloc(1000)?);
    let (gate, before) = (rig.hold(&queue)?, rig.taken(MemoryKind::Device));
    rig.scale(&queue, &mut output, &input, 1)?;
    std::mem::forget((input, queue.record()?, queue.clone()));
    drop(gate);
    assert_eq!(queue.download(&output)?, data);
    assert_eq!(rig.taken(MemoryKind::Device), before);
    Ok(())
}

fn a_busy_queue_reuses_its_own_memory_in_order(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    for (len, taken) in [(10, 64), (50_000, 200_192)] {
        let mut results = queue.alloc::<u32>(40)?;
        let (gate, before) = (rig.hold(queue)?, rig.taken(MemoryKind::Device));
        for round in 0..20 {
            // Of two sizes, so that the one wanted is not always the oldest.
            let (mut first, second) = (queue.alloc::<u32>(len + round % 2)?, queue.alloc(len + 2)?);
            queue.fill(&mut first, round as u32 + 1)?;
            queue.copy(results.slice_mut(2 * round..=2 * round)?, first.slice(..1)?)?;
            queue.copy(results.slice_mut(2 * round + 1..=2 * round + 1)?, second.slice(..1)?)?;
            let mut second = second;
            queue.fill(&mut second, !0)?;
        }
        // One buffer of each of the three sizes, and not a fourth.
        assert_eq!(rig.taken(MemoryKind::Device) - before, 3 * taken);
        drop(gate);
        assert_eq!(queue.download(&results)?, (1..=20).flat_map(|n| [n, 0]).collect::<Vec<_>>());
        assert_eq!(rig.taken(MemoryKind::Device), before);
    }
    Ok(())
}

fn a_host_that_runs_ahead_holds_bounded_memory(rig: &Rig) -> Result<()> {
    let held = || [MemoryKind::Device, MemoryKind::Host].map(|kind| rig.taken(kind));
    let (before, data) = (held(), pattern(3000));
    for len in 1..3000 {
        rig.queue.upload(&data[..len])?;
        assert!(held().iter().zip(before).all(|(now, before)| now - before < 1024 * 4 * 3000 / 2));
    }
    Ok(())
}

fn the_host_waits_for_a_buffer_but_not_for_later_work(rig: &Rig) -> Result<()> {
    let (queue, data) = (&rig.queue, pattern(5000));
    let (input, mut pinned) = (queue.upload(&data)?, queue.alloc_pinned(5000)?);
    let mut shared = queue.alloc_shared(5000)?;
    let _opening = rig.hold(queue)?.open_soon();
    rig.scale(queue, &mut shared, &input, 1)?;
    queue.prefetch(&shared, Side::Host)?;
    assert_eq!(shared.as_slice()?, data);

    // A write by the host waits for work that only reads.
    pinned.as_mut_slice()?.fill(7);
    let (_opening, mut copy) = (rig.hold(queue)?.open_soon(), queue.alloc(5000)?);
    queue.copy(&mut copy, &pinned)?;
    pinned.as_mut_slice()?.fill(8);
    assert_eq!(queue.download(&copy)?, [7; 5000]);

    queue.copy(&mut pinned, &input)?;
    let (copied, _gate) = (queue.record()?, rig.hold(queue)?);
    copied.wait()?;
    assert_eq!(pinned.as_slice()?, data);
    assert!(!queue.record()?.is_done()?, "it waited for the whole queue");
    Ok(())
}

fn a_buffer_serves_one_queue_until_another_acquires_it(rig: &Rig) -> Result<()> {
    let (first, second, data) = (&rig.queue, &rig.device.queue()?, pattern(1000));
    let (input, mut buffer, mut own) =
        (first.upload(&data)?, first.alloc(1000)?, second.alloc(1000)?);
    let gate = rig.hold(first)?;
    rig.scale(first, &mut buffer, &input, 1)?;
    let refused = [
        second.copy(&mut own, &buffer),
        second.copy(&mut buffer, &data),
        second.scope(|scope| scope.copy(&mut buffer, &data)),
        second.fill(&mut buffer, 0),
        second.prefetch(&buffer, Side::Device),
        rig.scale(second, &mut own, &buffer, 1),
    ];
    assert_eq!(refused.map(kind), [ErrorKind::WrongQueue; 6]);
    second.acquire(&mut buffer)?;
    assert!(!second.record()?.is_done()?, "it does not follow the first queue");
    assert_eq!(kind(first.fill(&mut buffer, 0)), ErrorKind::WrongQueue);
    let _opening = gate.open_soon();
    assert_eq!(second.download(&buffer)?, data);
    Ok(())
}

fn a_buffer_of_another_device_is_refused(rig: &Rig) -> Result<()> {
    let stranger = Device::of_driver("cpu")?[1];
    let (mut theirs, mut ours) = (stranger.queue()?.alloc::<u32>(4)?, rig.queue.alloc(4)?);
    assert_eq!(kind(rig.queue.copy(&mut ours, &theirs)), ErrorKind::WrongDevice);
    assert_eq!(kind(rig.queue.context().queue(stranger)), ErrorKind::WrongDevice);
    // In one context it can be copied, but still not used in place.
    let queue = Context::new(&[rig.device, stranger, rig.device])?.queue(rig.device)?;
    assert_eq!(queue.context().devices(), [rig.device, stranger]);
    queue.acquire(&mut ours)?;
    queue.copy(&mut ours, &theirs)?;
    let refused = [
        rig.scale(&queue, &mut ours, &theirs, 1),
        queue.fill(&mut theirs, 1),
        queue.acquire(&mut theirs),
        rig.scale(&stranger.queue()?, &mut theirs, &ours, 1),
    ];
    assert!(message(refused[0].clone()).starts_with("the buffer is on Host CPU (CPU-1), and the"));
    assert_eq!(refused.map(kind), [ErrorKind::WrongDevice; 4]);
    assert_eq!(kind(Context::new(&[])), ErrorKind::InvalidInput);
    Ok(())
}

fn a_buffer_outlives_its_queue(rig: &Rig) -> Result<()> {
    let (queue, before) = (rig.device.queue()?, rig.taken(MemoryKind::Device));
    let (mut pinned, opening) = (queue.alloc_pinned(3)?, rig.hold(&queue)?.open_soon());
    queue.copy(&mut pinned, &queue.upload(&[1, 2, 3])?)?;
    let event = queue.record()?;
    drop(queue);
    assert_eq!(pinned.as_slice()?, [1, 2, 3]);
    drop((pinned, opening));
    assert!(event.is_done()?);
    assert_eq!(rig.taken(MemoryKind::Device), before);
    Ok(())
}

fn any_element_can_fill_any_memory(rig: &Rig) -> Result<()> {
    fn check<T: outboard::Pod + PartialEq>(rig: &Rig, value: T) -> Result<()> {
        let (queue, len) = (&rig.queue, 40_001);
        let (mut device, mut pinned) = (queue.alloc(len)?, queue.alloc_pinned(len)?);
        let (mut shared, mut wanted) = (queue.alloc_shared(len)?, vec![value; len]);
        (wanted[0], wanted[len - 1]) = (T::zeroed(), T::zeroed());
        let _opening = rig.hold(queue)?.open_soon();
        queue.fill(device.slice_mut(1..len - 1)?, value)?;
        queue.fill(pinned.slice_mut(1..len - 1)?, value)?;
        queue.fill(shared.slice_mut(1..len - 1)?, value)?;
        let name = std::any::type_name::<T>();
        assert!(pinned.as_slice()? == wanted && shared.as_slice()? == wanted, "{name}");
        assert!(queue.download(&device)? == wanted, "{name}");
        Ok(())
    }
    check(rig, 0xabu8)?;
    check(rig, 0x1234u16)?;
    check(rig, [1u8, 2, 3])?;
    check(rig, 1.5f32)?;
    check(rig, -0.1f64)?;
    check(rig, [1u32, 2, 3, 4, 5])
}

fn sizes_ranges_and_alignments_are_checked(Rig { queue, .. }: &Rig) -> Result<()> {
    #[derive(Clone, Copy)]
    #[repr(C, align(8192))]
    struct Wide([u8; 8192]);
    unsafe impl outboard::Zeroable for Wide {}
    unsafe impl outboard::Pod for Wide {}

    assert_eq!(kind(queue.alloc::<u64>(usize::MAX / 4)), ErrorKind::InvalidInput);
    assert_eq!(kind(queue.alloc::<u8>(1 << 55)), ErrorKind::OutOfMemory);
    let (_odd, wide) = (queue.alloc_pinned::<u8>(5000)?, queue.alloc_pinned::<Wide>(2)?);
    assert!(wide.as_slice()?.as_ptr().is_aligned());

    let mut buffer = queue.upload(&[1u32, 2, 3])?;
    assert_eq!(message(buffer.slice(2..4)), "2..4 is no part of 3 elements");
    assert_eq!(kind(buffer.slice(4..)), ErrorKind::InvalidInput);
    assert_eq!(kind(buffer.slice_mut(..=usize::MAX)), ErrorKind::InvalidInput);
    assert_eq!(kind(buffer.slice_mut(..)?.split_at(4)), ErrorKind::InvalidInput);
    queue.fill(buffer.slice_mut(3..)?, 9)?;
    assert_eq!(queue.download(&buffer)?, [1, 2, 3]);

    let (mut empty, mut units) = (queue.alloc_shared::<u64>(0)?, queue.alloc::<()>(5)?);
    queue.copy(&mut empty, &[])?;
    queue.prefetch(&empty, Side::Device)?;
    queue.fill(&mut units, ())?;
    assert_eq!((empty.as_slice()?, queue.download(&units)?), (&[][..], vec![(); 5]));
    Ok(())
}

fn the_heap_can_be_set_counted_and_trimmed(rig: &Rig) -> Result<()> {
    let (device, stats) = (rig.device, || rig.stats(MemoryKind::Device));
    drop(rig.queue.alloc::<u8>(40 << 20)?);
    let warm = stats();
    drop(rig.queue.alloc::<u8>(40 << 20)?);
    assert!(warm.cached >= 40 << 20);
    assert_eq!((stats().misses, stats().pooled), (warm.misses, warm.pooled + 1));
    device.trim()?;
    assert_eq!((stats().cached, stats().reserved), (0, warm.reserved - warm.cached));

    let usual = device.heap_settings(MemoryKind::Device)?;
    let mut settings = usual;
    settings.largest_pooled = 0;
    device.set_heap_settings(MemoryKind::Device, settings)?;
    drop(rig.queue.alloc::<u8>(100)?);
    assert_eq!((stats().direct, stats().cached), (warm.direct + 1, 0));
    assert!(device.free_memory()?.is_some_and(|free| free <= device.info().memory));
    device.set_heap_settings(MemoryKind::Device, usual)
}

fn raw_handles_go_out_and_come_back_in(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    let (pinned, device) = (queue.alloc_pinned::<u32>(100)?, queue.alloc::<u32>(100)?);
    // Stands for another library, whose work our queue knows nothing of.
    let foreign = unsafe { queue.context().queue_from_raw(rig.device, queue.raw()?) }?;
    let mut to =
        unsafe { Buffer::<u32, outboard::Pinned>::from_raw(&foreign, pinned.raw()?, 100) }?;
    let mut from = unsafe { Buffer::<u32>::from_raw(&foreign, device.raw()?, 100) }?;
    queue.wait()?;
    let (gate, before) = (rig.hold(&foreign)?, rig.taken(MemoryKind::Device));
    foreign.fill(from.slice_mut(1..)?, 4)?;
    foreign.copy(&mut to, &from)?;
    drop((to, from, device));
    assert_eq!(rig.taken(MemoryKind::Device), before, "it was freed under foreign work");
    let _opening = gate.open_soon();
    assert_eq!(pinned.as_slice()?[..3], [0, 4, 4]);
    assert_eq!(kind(unsafe { Buffer::<u32>::from_raw(queue, 2, 1) }), ErrorKind::InvalidInput);
    Ok(())
}

fn threads_share_a_queue(rig: &Rig) -> Result<()> {
    let (queue, before) = (&rig.queue, rig.taken(MemoryKind::Device));
    let work = |by: u8, common: &Buffer<u32>, blank: &Buffer<u32, outboard::Pinned>| {
        for round in 0..100 {
            let mut own = queue.alloc(500)?;
            rig.scale(queue, &mut own, common, by)?;
            if round % 3 == 0 {
                assert_eq!(queue.download(&own)?, [3 * u32::from(by); 500]);
                assert_eq!(blank.as_slice()?, queue.download(blank)?);
            }
        }
        Ok(())
    };
    let (common, blank) = (queue.upload(&[3; 500])?, queue.alloc_pinned(1000)?);
    std::thread::scope(|scope| {
        let (work, common, blank) = (&work, &common, &blank);
        let threads = [1, 2, 3, 4].map(|by| scope.spawn(move || work(by, common, blank)));
        threads.into_iter().try_for_each(|thread| -> Result<()> { thread.join().unwrap() })
    })?;
    drop(common);
    queue.wait()?;
    assert_eq!(rig.taken(MemoryKind::Device), before);
    Ok(())
}

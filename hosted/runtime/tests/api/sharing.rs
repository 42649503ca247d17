//! One buffer on several queues, and queues that overlap.

use crate::events::PATIENCE;
use crate::rig::{Rig, alone, kind, pattern};
use outboard::{Device, ErrorKind, MemoryKind, Result};
use outboard_faults::Simulated;

on_each_device! {
    queues_read_one_buffer_at_once,
    readers_wait_for_the_writes_and_the_memory_for_the_readers,
    a_read_only_buffer_is_written_again_only_after_its_readers,
    parts_are_written_by_two_queues_at_once,
    parts_keep_their_zeros_and_join_only_their_neighbours,
    dropped_parts_do_not_pile_up,
    a_moved_buffer_waits_for_its_last_use_and_no_later_work,
    the_host_waits_for_a_large_copy_and_no_later_work,
}

fn queues_read_one_buffer_at_once(rig: &Rig) -> Result<()> {
    let (first, second, data) = (&rig.queue, &rig.device.queue()?, pattern(1000));
    let weights = first.upload(&data)?.into_read_only()?;
    let (mut here, mut there) = (first.alloc(1000)?, second.alloc(1000)?);
    let gate = rig.hold(first)?;
    rig.scale(first, &mut here, &weights, 1)?;
    let (held, same) = (first.record()?, second.share(&weights)?);
    rig.scale(second, &mut there, &same, 1)?;
    assert!(second.download(&there)? == data && !held.is_done()?);
    drop(gate);
    assert_eq!(first.download(&here)?, data);
    assert_eq!(kind(second.download(&weights)), ErrorKind::WrongQueue);
    assert_eq!(kind(Device::of_driver("cpu")?[1].queue()?.share(&weights)), ErrorKind::WrongDevice);
    Ok(())
}

fn readers_wait_for_the_writes_and_the_memory_for_the_readers(rig: &Rig) -> Result<()> {
    let (first, second) = (&rig.queue, &rig.device.queue()?);
    let (mut copy, before) = (second.alloc::<u32>(1024)?, rig.taken(MemoryKind::Device));
    let (mut buffer, opening) = (first.alloc::<u32>(1024)?, rig.hold(first)?.open_soon());
    first.fill(buffer.slice_mut(1..)?, 7)?;
    let weights = buffer.into_read_only()?;
    let same = second.share(&weights)?;
    assert_eq!(second.download(same.slice(..2)?)?, [0, 7]);
    let gate = rig.hold(second)?;
    second.copy(&mut copy, &same)?;
    drop((weights, same, opening));
    first.wait()?;
    assert_eq!(rig.taken(MemoryKind::Device), before + 4096);
    drop(gate);
    second.wait()?;
    assert_eq!(rig.taken(MemoryKind::Device), before);
    assert_eq!(second.download(&copy)?[1..], [7; 1023]);
    Ok(())
}

fn a_read_only_buffer_is_written_again_only_after_its_readers(rig: &Rig) -> Result<()> {
    let (first, second) = (&rig.queue, &rig.device.queue()?);
    let (weights, mut copy) = (first.upload(&[1u32, 2])?.into_read_only()?, second.alloc(2)?);
    let (same, gate) = (second.share(&weights)?, rig.hold(second)?);
    let weights = weights.try_into_buffer().unwrap_err();
    second.copy(&mut copy, &same)?;
    drop(same);
    let weights = weights.try_into_buffer().unwrap_err();
    drop(gate);
    second.wait()?;
    let mut buffer = weights.try_into_buffer().unwrap();
    first.fill(&mut buffer, 3)?;
    assert_eq!([first.download(&buffer)?, second.download(&copy)?], [[3, 3], [1, 2]]);

    let weights = buffer.into_read_only()?;
    std::mem::forget(second.share(&weights)?);
    second.wait()?;
    assert!(weights.try_into_buffer().is_err());
    Ok(())
}

fn parts_are_written_by_two_queues_at_once(rig: &Rig) -> Result<()> {
    let (first, second, before) = (&rig.queue, &rig.device.queue()?, rig.taken(MemoryKind::Device));
    let mut buffer = first.alloc::<u8>(5)?;
    let mut back = buffer.split_off(2)?;
    second.acquire(&mut back)?;
    let gate = rig.hold(second)?;
    second.fill(&mut back, 2)?;
    let held = second.record()?;
    first.fill(&mut buffer, 1)?;
    assert!(first.download(&buffer)? == [1, 1] && !held.is_done()?);
    buffer.append(&mut back)?;
    let opening = gate.open_soon();
    assert!(first.download(&buffer)? == [1, 1, 2, 2, 2] && back.is_empty());
    drop((buffer, opening));
    first.wait()?;
    assert_eq!(rig.taken(MemoryKind::Device), before);
    Ok(())
}

fn parts_keep_their_zeros_and_join_only_their_neighbours(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    queue.fill(&mut queue.alloc::<u32>(6)?, 9)?;
    let (mut front, mut stranger) = (queue.alloc::<u32>(6)?, queue.alloc::<u32>(6)?);
    assert_eq!(kind(front.split_off(7)), ErrorKind::InvalidInput);
    let mut middle = front.split_off(2)?;
    let mut back = middle.split_off(2)?;
    queue.fill(&mut middle, 1)?;
    let refused = [front.append(&mut back), middle.append(&mut front), back.append(&mut stranger)];
    assert_eq!(refused.map(kind), [ErrorKind::InvalidInput; 3]);
    front.append(&mut middle)?;
    front.append(&mut back)?;
    assert_eq!(queue.download(&front)?, [0, 0, 1, 1, 0, 0]);
    Ok(())
}

fn dropped_parts_do_not_pile_up(rig: &Rig) -> Result<()> {
    let (queue, before) = (&rig.queue, rig.taken(MemoryKind::Device));
    for _ in 0..3000 {
        let mut buffer = queue.alloc::<u8>(1024)?;
        queue.fill(&mut buffer.split_off(1)?, 1)?;
        assert!(rig.taken(MemoryKind::Device) - before <= 1100 * 1024);
    }
    Ok(())
}

#[test]
fn a_buffer_is_not_split_inside_a_unit_that_the_device_writes_whole() -> Result<()> {
    let (_alone, driver) = (alone(), Simulated::new(Simulated::EVERYTHING).with_limits(1024, 16));
    let mut buffer = Device::register("Coarse", Box::new(driver))?.queue()?.alloc::<u32>(8)?;
    assert_eq!(kind(buffer.split_off(3)), ErrorKind::InvalidInput);
    assert_eq!((buffer.split_off(4)?.len(), buffer.len()), (4, 4));
    Ok(())
}

fn a_moved_buffer_waits_for_its_last_use_and_no_later_work(rig: &Rig) -> Result<()> {
    let (first, second) = (&rig.queue, &rig.device.queue()?);
    let mut buffer = second.alloc::<u32>(2)?;
    first.acquire(&mut buffer)?;
    let earlier = rig.hold(first)?;
    first.fill(&mut buffer, 5)?;
    let (later, held) = (rig.hold(first)?, first.record()?);
    second.acquire(&mut buffer)?;
    let _opening = earlier.open_soon();
    assert!(second.download(&buffer)? == [5, 5] && !held.is_done()?);
    drop(later);
    held.wait_timeout(PATIENCE)
}

fn the_host_waits_for_a_large_copy_and_no_later_work(rig: &Rig) -> Result<()> {
    let (queue, data) = (&rig.queue, pattern(100_000));
    let (buffer, mut pinned) = (queue.upload(&data)?, queue.alloc_pinned(data.len())?);
    let earlier = rig.hold(queue)?;
    queue.copy(&mut pinned, &buffer)?;
    let (later, held) = (rig.hold(queue)?, queue.record()?);
    let _opening = earlier.open_soon();
    assert!(pinned.as_slice()? == data && !held.is_done()?);
    drop(later);
    held.wait_timeout(PATIENCE)
}

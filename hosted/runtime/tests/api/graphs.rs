//! Capture and replay.

use crate::rig::{ONE, Rig, image, kind, message, pattern};
use outboard::{Device, ErrorKind, Program, Result, Shape};

on_each_device! {
    a_replay_runs_each_step_on_what_the_buffers_hold_now,
    a_graph_fills_with_any_pattern,
    a_replay_needs_the_captured_buffers,
    a_bad_step_is_refused_and_the_capture_goes_on,
    a_graph_and_its_program_live_while_a_queue_needs_them,
}

fn a_replay_runs_each_step_on_what_the_buffers_hold_now(rig: &Rig) -> Result<()> {
    let (queue, other, shape) = (&rig.queue, &rig.device.queue()?, Shape::covering(1000));
    let (mut host, mut weight) = (queue.alloc_pinned::<u32>(1000)?, queue.alloc::<f64>(1)?);
    let (mut first, mut second) = (queue.alloc::<u32>(1000)?, queue.alloc::<u32>(1001)?);
    let mut capture = rig.device.capture();
    capture.copy(&mut first, &host)?;
    unsafe {
        capture.launch(&rig.scale, shape, (&mut second, &first, 3u8, 1000u32))?;
        capture.launch(&rig.scale, shape, (&mut first, &second, 5u8, 1000u32))?;
        capture.launch(&rig.weigh, ONE, (3u8, [100.0f64, 20.0], 0.5f32, &mut weight))?;
    }
    capture.copy(&mut host, &first)?;
    let graph = capture.finish()?;
    assert_eq!(graph.is_native(), rig.device.driver() == "cuda");
    assert_eq!(queue.download(&weight)?, [0.0]);
    for (round, queue) in [(1, queue), (2, other), (3, queue)] {
        let data = &pattern(1003)[round..][..1000];
        host.as_mut_slice()?.copy_from_slice(data);
        queue.acquire(&mut host).and(queue.acquire(&mut weight))?;
        queue.acquire(&mut first).and(queue.acquire(&mut second))?;
        let _opening = rig.hold(queue)?.open_soon();
        queue.replay(&graph, (&mut weight, vec![&mut second, &mut first], &mut host))?;
        assert!(host.as_slice()?.iter().copied().eq(data.iter().map(|it| it.wrapping_mul(15))));
    }
    assert_eq!((queue.download(&weight)?[0], queue.download(&second)?[1000]), (320.5, 0));
    queue.replay(&rig.device.capture().finish()?, ())
}

fn a_graph_fills_with_any_pattern(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    let (mut wide, mut odd) = (queue.alloc::<f64>(37)?, queue.alloc::<[u8; 3]>(6)?);
    let (mut pinned, mut shared) = (queue.alloc_pinned::<u16>(3)?, queue.alloc_shared::<u64>(5)?);
    let mut capture = rig.device.capture();
    capture.fill(&mut wide, 1.5)?;
    capture.fill(odd.slice_mut(1..)?, [1, 2, 3])?;
    capture.fill(odd.slice_mut(..0)?, [4, 5, 6])?;
    capture.fill(pinned.slice_mut(1..)?, 0x102)?;
    capture.fill(&mut shared, 7)?;
    queue.replay(&capture.finish()?, (&mut wide, &mut odd, &mut pinned, &mut shared))?;
    assert_eq!(queue.download(&wide)?, [1.5; 37]);
    assert_eq!(queue.download(&odd)?, [&[[0; 3]][..], &[[1, 2, 3]; 5]].concat());
    assert_eq!((pinned.as_slice()?, shared.as_slice()?), (&[0, 0x102, 0x102][..], &[7; 5][..]));
    Ok(())
}

fn a_replay_needs_the_captured_buffers(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    let (from, mut to) = (queue.upload(&[1u32; 4])?.into_read_only()?, queue.alloc::<u32>(4)?);
    let mut capture = rig.device.capture();
    capture.copy(&mut to, &from)?;
    let graph = capture.finish()?;
    assert!(message(queue.replay(&graph, &mut to)).starts_with("the graph reads 16 bytes"));
    assert!(message(queue.replay(&graph, (&from, &to))).starts_with("the graph writes 16 bytes"));
    assert_eq!(kind(queue.replay(&graph, (&from, to.slice_mut(1..)?))), ErrorKind::InvalidInput);
    assert_eq!(kind(queue.replay(&graph, (&from, to.slice_mut(..3)?))), ErrorKind::InvalidInput);
    assert_eq!(kind(rig.device.queue()?.replay(&graph, (&from, &mut to))), ErrorKind::WrongQueue);
    let elsewhere = Device::of_driver("cpu")?[1].queue()?;
    assert_eq!(kind(elsewhere.replay(&graph, ())), ErrorKind::WrongDevice);
    assert_eq!(queue.download(&to)?, [0; 4]);
    queue.replay(&graph, (&queue.share(&from)?, &mut to))?;
    assert_eq!(queue.download(&to)?, [1; 4]);

    let address = to.raw()?;
    drop(to);
    let mut successor = queue.alloc::<u32>(4)?;
    assert_eq!(successor.raw()?, address);
    assert_eq!(kind(queue.replay(&graph, (&from, &mut successor))), ErrorKind::InvalidInput);
    Ok(())
}

fn a_bad_step_is_refused_and_the_capture_goes_on(rig: &Rig) -> Result<()> {
    let (queue, mut capture) = (&rig.queue, rig.device.capture());
    let (mut buffer, mut pinned) = (queue.alloc::<u32>(48)?, queue.alloc_pinned::<u32>(48)?);
    let invalid = unsafe {
        [
            capture.launch(&rig.places, Shape::new([1; 3], [64, 32, 1]), (&mut buffer,)),
            capture.launch(&rig.places, ONE, ()),
            capture.launch(&rig.places, ONE, (1u8,)),
            capture.copy(&mut buffer, pinned.slice(1..)?),
        ]
    };
    assert_eq!(invalid.map(kind), [ErrorKind::InvalidInput; 4]);
    assert_eq!(kind(capture.copy(&mut pinned, &queue.alloc_pinned(48)?)), ErrorKind::Unsupported);
    let elsewhere = Device::of_driver("cpu")?[1].queue()?.alloc(48)?;
    assert_eq!(kind(capture.copy(&mut pinned, &elsewhere)), ErrorKind::WrongDevice);
    capture.fill(&mut buffer, 1)?;
    queue.replay(&capture.finish()?, &mut buffer)?;
    assert_eq!(queue.download(&buffer)?, [1; 48]);
    Ok(())
}

fn a_graph_and_its_program_live_while_a_queue_needs_them(rig: &Rig) -> Result<()> {
    let (queue, mut copy) = (&rig.queue, rig.queue.alloc::<u32>(4)?);
    let program = unsafe { Program::load(rig.device, image(rig.device)) }?;
    let (counters, mut capture) = (program.global::<u32>(queue, "counters")?, rig.device.capture());
    unsafe { capture.launch(&program.kernel("bump")?, ONE, ()) }?;
    capture.copy(&mut copy, &counters)?;
    let graph = capture.finish()?;
    queue.replay(&graph, (&mut copy, &counters))?;
    let gate = rig.hold(queue)?;
    queue.replay(&graph, (&mut copy, &counters))?;
    drop((graph, program, counters));
    assert!(!queue.record()?.is_done()?, "a drop waited");
    drop(gate);
    assert_eq!(queue.download(&copy)?, [21, 2, 3, 4]);
    Ok(())
}

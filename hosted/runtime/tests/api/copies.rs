use crate::rig::{Rig, kind, message, pattern};
use outboard::{Context, Corner, Device, ErrorKind, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

on_each_device! {
    a_copy_goes_between_any_two_places,
    a_copy_has_finished_with_its_slice_when_it_returns,
    a_large_copy_keeps_its_place_in_the_queue,
    a_copy_between_devices_is_ordered_with_both_queues,
    a_rectangle_moves_exactly_its_elements,
    a_bad_copy_moves_nothing,
    a_scope_copies_beside_the_host_and_waits_also_in_a_panic,
    a_pin_ends_with_its_closure_also_in_a_panic,
}

fn a_copy_goes_between_any_two_places(rig: &Rig) -> Result<()> {
    let stranger = Device::of_driver("cpu")?[1];
    let context = Context::new(&[rig.device, stranger])?;
    let (queue, far) = (&context.queue(rig.device)?, &context.queue(stranger)?);
    macro_rules! each_place {
        ($place:ident, $len:ident => $body:expr) => {
            each_place!($place => $body; vec![0u32; $len], queue.alloc($len)?,
                queue.alloc_pinned($len)?, queue.alloc_shared($len)?, far.alloc($len)?,
                far.alloc_pinned($len)?)
        };
        ($place:ident => $body:expr; $($new:expr),*) => {{ $({ let mut $place = $new; $body; })* }};
    }
    for len in [1, 5000, 600_000] {
        let data = pattern(len);
        each_place!(from, len => {
            queue.copy(&mut from, &data)?;
            each_place!(to, len => {
                let mut back = vec![0; len];
                queue.copy(&mut to, &from)?;
                queue.copy(&mut back, &to)?;
                assert!(back == data, "{len} elements at line {}", line!());
            })
        });
    }
    Ok(())
}

fn a_copy_has_finished_with_its_slice_when_it_returns(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    for len in [100, 16 << 10, (16 << 10) + 1, 1 << 20] {
        let (mut data, mut buffer, gate) = (pattern(len), queue.alloc(len)?, rig.hold(queue)?);
        let _opening = if len <= 16 << 10 {
            queue.copy(&mut buffer, &data)?;
            assert!(!queue.record()?.is_done()?, "a small upload waited");
            gate.open_soon()
        } else {
            let opening = gate.open_soon();
            queue.copy(&mut buffer, &data)?;
            opening
        };
        data.fill(0);
        assert!(queue.download(&buffer)? == pattern(len), "{len}");
    }
    Ok(())
}

fn a_large_copy_keeps_its_place_in_the_queue(rig: &Rig) -> Result<()> {
    const LEN: usize = 3_000_001;
    let (queue, data, mut back) = (&rig.queue, pattern(LEN), vec![0; LEN]);
    let (mut buffer, mut earlier, mut later) =
        (queue.alloc(LEN)?, queue.alloc(LEN)?, queue.alloc(LEN)?);
    let _opening = rig.hold(queue)?.open_soon();
    queue.fill(&mut buffer, 7)?;
    queue.copy(&mut earlier, &buffer)?;
    let _opening = queue.scope(|scope| {
        scope.copy(&mut buffer, &data)?;
        let opening = rig.hold(queue)?.open_soon();
        rig.scale(queue, &mut later, &buffer, 3)?;
        scope.copy(&mut back, &later).map(|()| opening)
    })?;
    assert!(back.iter().zip(&data).all(|(&back, sent)| back == sent.wrapping_mul(3)));
    assert!(queue.download(&earlier)?.iter().all(|&element| element == 7));
    Ok(())
}

fn a_copy_between_devices_is_ordered_with_both_queues(rig: &Rig) -> Result<()> {
    let stranger = Device::of_driver("cpu")?[1];
    let context = Context::new(&[rig.device, stranger])?;
    let (near, far) = (&context.queue(rig.device)?, &context.queue(stranger)?);
    let (mut here, mut there) = (near.alloc::<u32>(1000)?, far.alloc(1000)?);
    // Behind the source's earlier work.
    let _opening = rig.hold(near)?.open_soon();
    near.fill(&mut here, 1)?;
    far.copy(&mut there, &here)?;
    assert_eq!(far.download(&there)?, [1; 1000]);
    // Before the source's later work.
    far.fill(&mut there, 2)?;
    let _opening = rig.hold(near)?.open_soon();
    near.copy(&mut here, &there)?;
    far.fill(&mut there, 3)?;
    far.wait()?;
    assert_eq!(near.download(&here)?, [2; 1000]);
    // Before the target's later work.
    let _opening = rig.hold(near)?.open_soon();
    near.copy(&mut there, &here)?;
    assert_eq!(far.download(&there)?, [2; 1000]);
    Ok(())
}

fn a_rectangle_moves_exactly_its_elements(Rig { queue, .. }: &Rig) -> Result<()> {
    for (array, at, size) in [
        ([4, 5, 6], [1, 2, 3], [2, 3, 2]),
        ([4, 5, 6], [0, 0, 0], [4, 5, 6]),
        ([4, 5, 6], [9, 9, 9], [0, 0, 0]),
        ([70, 80, 90], [3, 1, 2], [60, 70, 80]),
    ] {
        let (len, whole) = (array.iter().product(), Corner { array, at });
        let (data, tile) = (pattern(len), Corner { array: size, at: [0; 3] });
        let inside = |index: usize| {
            let place =
                [index / (array[1] * array[2]), index / array[2] % array[1], index % array[2]];
            (0..3).all(|axis| (at[axis]..at[axis] + size[axis]).contains(&place[axis]))
        };
        let wanted: Vec<_> =
            (0..len).map(|index| if inside(index) { data[index] } else { 0 }).collect();
        let (mut dense, mut spread) = (queue.alloc(size.iter().product())?, queue.alloc(len)?);
        let mut back = vec![0; len];
        queue.copy_rect(&mut dense, tile, &data, whole, size)?;
        queue.copy_rect(&mut spread, whole, &dense, tile, size)?;
        queue.scope(|scope| scope.copy_rect(&mut back, whole, &dense, tile, size))?;
        assert!(back == wanted && queue.download(&spread)? == wanted, "{size:?}");
    }
    Ok(())
}

fn a_bad_copy_moves_nothing(Rig { queue, .. }: &Rig) -> Result<()> {
    let (mut buffer, ones) = (queue.upload(&[7u8; 12])?, [1; 12]);
    assert_eq!(
        message(queue.copy(&mut buffer, &ones[1..])),
        "a copy's target has 12 elements, and its source 11"
    );
    let fits = Corner { array: [3, 4], at: [0, 0] };
    for (array, at) in [([4, 4], [0, 0]), ([3, 4], [2, 0]), ([3, 4], [0, !0]), ([!0, !0], [0, 0])] {
        let bad = Corner { array, at };
        for (to, from) in [(bad, fits), (fits, bad)] {
            let copied = queue.copy_rect(&mut buffer, to, &ones, from, [2, 2]);
            assert_eq!(kind(copied), ErrorKind::InvalidInput);
        }
    }
    assert_eq!(queue.download(&buffer)?, [7; 12]);

    let mut sizeless = queue.alloc::<()>(12)?;
    queue.copy_rect(&mut sizeless, fits, &[(); 12], fits, [2, 2])?;
    let short = &[(); 11];
    let copied = [
        queue.copy(&mut sizeless, short),
        queue.copy_rect(&mut sizeless, fits, short, fits, [2, 2]),
    ];
    assert_eq!(copied.map(kind), [ErrorKind::InvalidInput; 2]);
    Ok(())
}

fn a_scope_copies_beside_the_host_and_waits_also_in_a_panic(rig: &Rig) -> Result<()> {
    let (queue, data) = (&rig.queue, pattern(100_000));
    let buffer = queue.upload(&data)?;
    queue.context().pin(&mut vec![0; 100_000], |host| {
        let (gate, mut opening) = (rig.hold(queue)?, None);
        let unwound = catch_unwind(AssertUnwindSafe(|| {
            queue.scope(|scope| -> Result<()> {
                scope.copy(&mut *host, &buffer)?;
                if !queue.record()?.is_done()? {
                    opening = Some(gate.open_soon());
                }
                resume_unwind(Box::new(()))
            })
        }));
        assert!(unwound.is_err() && opening.is_some(), "the copy waited");
        assert!(host == data);
        Ok(())
    })
}

fn a_pin_ends_with_its_closure_also_in_a_panic(rig: &Rig) -> Result<()> {
    let context = Context::new(&[rig.device, Device::of_driver("cpu")?[1]])?;
    let (queue, mut host) = (&rig.queue, pattern(300_000));
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        context.pin(&mut host[..200_000], |_| -> Result<()> { resume_unwind(Box::new(())) })
    }));
    assert!(unwound.is_err());
    // A pin that was left would partly overlap this one.
    let buffer = context.pin(&mut host[100_000..], |outer| {
        context.pin(&mut outer[5..50], |inner| queue.upload(inner))?;
        queue.upload(outer)
    })?;
    assert!(queue.download(&buffer)? == host[100_000..]);
    context.pin(&mut host, |_| context.pin(&mut [0u8; 0], |_| Ok(())))?;
    context.pin(queue.alloc_pinned::<u8>(100)?.as_mut_slice()?, |_| Ok(()))
}

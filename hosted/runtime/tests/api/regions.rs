use crate::rig::{Rig, kind, pattern};
use outboard::{ErrorKind, MemoryKind, Output, Result};
use std::panic::{AssertUnwindSafe, catch_unwind, resume_unwind};

on_each_device! {
    a_region_copies_each_slice_its_own_way,
    many_slices_may_overlap_or_be_empty,
    a_failed_region_copies_nothing_back_and_leaves_nothing_mapped,
    a_closures_own_error_leaves_the_slices_as_they_were,
}

fn a_region_copies_each_slice_its_own_way(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    for len in [2, 3000, 500_000, 3000] {
        let (input, mut state, mut output) = (pattern(len), vec![5; len], vec![9; len + 2]);
        let slices = (&input, &mut state, Output(&mut output[1..=len]));
        let _opening = queue.map(slices, |(input, mut state, mut output)| {
            let opening = rig.hold(queue)?.open_soon();
            rig.scale(queue, output.slice_mut(1..)?, &state, 2)?;
            rig.scale(queue, &mut state, input, 1).map(|()| opening)
        })?;
        assert!(state == input && output[2..=len].iter().all(|&element| element == 10));
        assert_eq!((output[0], output[1], output[len + 1]), (9, 0, 9));
    }
    Ok(())
}

fn many_slices_may_overlap_or_be_empty(rig: &Rig) -> Result<()> {
    let (queue, data, mut rows) = (&rig.queue, pattern(100), vec![0; 32 * 10]);
    let windows: Vec<_> = data.windows(10).take(32).collect();
    let slices = (windows.clone(), rows.chunks_mut(10).collect::<Vec<_>>(), &mut [0u8; 0]);
    queue.map(slices, |(from, to, empty)| {
        assert!(empty.is_empty());
        assert_eq!(queue.map(&data[5..50], |inner| queue.download(inner))?, data[5..50]);
        assert_eq!(kind(rig.device.queue()?.download(from[0])), ErrorKind::WrongQueue);
        to.into_iter().zip(from).try_for_each(|(to, from)| rig.scale(queue, to, from, 1))
    })?;
    assert_eq!(rows, windows.concat());
    Ok(())
}

fn a_failed_region_copies_nothing_back_and_leaves_nothing_mapped(rig: &Rig) -> Result<()> {
    let (queue, mut host) = (&rig.queue, [1u32; 100]);
    let (before, mut opening) = (rig.taken(MemoryKind::Device), None);
    let failed = queue.map(&mut host, |mut view| {
        queue.fill(&mut view, 2)?;
        view.slice(..101).map(drop)
    });
    let mut event = None;
    let unwound = catch_unwind(AssertUnwindSafe(|| {
        queue.map(&mut host, |view| -> Result<()> {
            opening = Some(rig.hold(queue)?.open_soon());
            queue.fill(view, 3)?;
            event = Some(queue.record()?);
            resume_unwind(Box::new(()))
        })
    }));
    assert!(failed.is_err() && unwound.is_err() && event.unwrap().is_done()?);
    assert_eq!((host, rig.taken(MemoryKind::Device)), ([1; 100], before));
    host.fill(4);
    assert_eq!(queue.map(&mut host, |view| queue.download(&view))?, [4; 100]);
    Ok(())
}

#[derive(Debug, PartialEq)]
enum Own {
    Refused,
    Device(ErrorKind),
}

impl From<outboard::Error> for Own {
    fn from(error: outboard::Error) -> Self {
        Self::Device(error.kind())
    }
}

fn a_closures_own_error_leaves_the_slices_as_they_were(rig: &Rig) -> Result<()> {
    type End = fn() -> std::result::Result<(), Own>;
    let (queue, source) = (&rig.queue, rig.queue.upload(&[2u32; 50])?);
    let ends: [(End, _, u32); 3] = [
        (|| Err(Own::Refused), Some(Err(Own::Refused)), 1),
        (|| resume_unwind(Box::new(())), None, 1),
        (|| Ok(()), Some(Ok(())), 2),
    ];
    for (end, outcome, left) in ends {
        let map = |host: &mut [u32]| {
            queue.try_map(Output(host), |view| {
                queue.copy(view, &source).map_err(Own::from).and(end())
            })
        };
        let scope = |host: &mut [u32]| {
            let mut _opening = None;
            queue.try_scope(|scope| {
                _opening = Some(rig.hold(queue)?.open_soon());
                scope.copy(host, &source)?;
                end()
            })
        };
        let pin = |host: &mut [u32]| {
            queue
                .context()
                .try_pin(host, |host| queue.copy(host, &source).map_err(Own::from).and(end()))
        };
        for way in [&map as &dyn Fn(&mut [u32]) -> _, &scope, &pin] {
            let mut host = vec![1; 50];
            assert_eq!(catch_unwind(AssertUnwindSafe(|| way(&mut host))).ok(), outcome);
            assert_eq!(host, [left; 50]);
        }
    }
    let short = queue.try_map(&mut [0u32], |view| Ok(queue.copy(view, &source)?));
    assert_eq!(short, Err(Own::Device(ErrorKind::InvalidInput)));
    Ok(())
}

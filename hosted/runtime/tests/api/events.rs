use crate::rig::{Rig, kind, message};
use outboard::{Device, ErrorKind, Event, MemoryKind, Result};
use std::pin::Pin;
use std::sync::Arc;
use std::sync::mpsc::{Sender, channel};
use std::task::{Context, Poll, Wake, Waker};
use std::time::Duration;

on_each_device! {
    an_event_passes_after_its_work_and_times_it,
    a_queue_follows_an_event_of_any_queue,
    events_are_awaited_in_any_order_by_their_latest_waker,
    awaiting_takes_no_processor_time,
    callbacks_run_in_order_and_cannot_call_the_device,
    a_callback_can_drop_the_last_of_its_queue,
    a_panic_in_a_callback_fails_its_queue_alone,
    a_failure_reaches_the_queues_that_use_its_results,
}

pub const PATIENCE: Duration = Duration::from_secs(20);

struct Tell(usize, Sender<usize>);

impl Wake for Tell {
    fn wake(self: Arc<Self>) {
        let _ = self.1.send(self.0);
    }
}

pub fn poll(event: &mut Event, name: usize, sender: &Sender<usize>) -> Poll<Result<()>> {
    let waker = Waker::from(Arc::new(Tell(name, sender.clone())));
    Pin::new(event).poll(&mut Context::from_waker(&waker))
}

fn an_event_passes_after_its_work_and_times_it(rig: &Rig) -> Result<()> {
    let queue = &rig.queue;
    let start = queue.record_timed()?;
    start.wait()?;
    let (gate, end) = (rig.hold(queue)?, queue.record_timed()?);
    assert!(start.is_done()? && !end.is_done()?);
    let _opening = gate.open_soon();
    assert!((Duration::from_millis(15)..PATIENCE).contains(&end.since(&start)?));
    assert!(end.is_done()?);
    assert_eq!(start.since(&end)?, Duration::ZERO);
    assert_eq!(kind(queue.record()?.since(&start)), ErrorKind::InvalidInput);
    let elsewhere = Device::of_driver("cpu")?[1].queue()?.record_timed()?;
    assert_eq!(kind(elsewhere.since(&start)), ErrorKind::WrongDevice);
    Ok(())
}

fn a_queue_follows_an_event_of_any_queue(rig: &Rig) -> Result<()> {
    for follower in [rig.device.queue()?, Device::of_driver("cpu")?[1].queue()?] {
        let (_opening, event) = (rig.hold(&rig.queue)?.open_soon(), rig.queue.record()?);
        // The event's handle goes back to the pool, and is recorded again, while it is followed.
        follower.follow(&rig.queue.record()?)?;
        rig.device.queue()?.record()?;
        follower.wait()?;
        assert!(event.is_done()?);
    }
    Ok(())
}

fn events_are_awaited_in_any_order_by_their_latest_waker(rig: &Rig) -> Result<()> {
    let (queue, (sender, woken)) = (&rig.queue, channel());
    let (first_gate, mut first) = (rig.hold(queue)?, queue.record()?);
    let (second_gate, mut second) = (rig.hold(queue)?, queue.record()?);
    let mut cancelled = first.clone();
    assert!(poll(&mut second, 2, &sender).is_pending());
    assert!(poll(&mut first, 0, &sender).is_pending() && poll(&mut first, 1, &sender).is_pending());
    assert!(poll(&mut cancelled, 9, &sender).is_pending());
    drop((cancelled, first_gate));
    assert_eq!(woken.recv_timeout(PATIENCE), Ok(1));
    assert!(matches!(poll(&mut first, 1, &sender), Poll::Ready(Ok(()))));
    assert!(poll(&mut second, 2, &sender).is_pending());
    drop(second_gate);
    assert_eq!(woken.recv_timeout(PATIENCE), Ok(2));
    pollster::block_on(second)?;

    let gate = rig.hold(queue)?;
    let mut many = (0..300).map(|_| queue.record()).collect::<Result<Vec<_>>>()?;
    assert!(many.iter_mut().enumerate().rev().all(|(at, it)| poll(it, at, &sender).is_pending()));
    drop(gate);
    let mut names: Vec<_> = (0..300).map(|_| woken.recv_timeout(PATIENCE).unwrap()).collect();
    names.sort_unstable();
    assert!(names.into_iter().eq(0..300));
    Ok(())
}

fn awaiting_takes_no_processor_time(rig: &Rig) -> Result<()> {
    let used = || {
        let mut time = libc::timespec { tv_sec: 0, tv_nsec: 0 };
        unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut time) };
        Duration::new(time.tv_sec as u64, time.tv_nsec as u32)
    };
    let (gate, mut event, (sender, woken)) =
        (rig.hold(&rig.queue)?, rig.queue.record()?, channel());
    assert!(poll(&mut event, 0, &sender).is_pending());
    std::thread::sleep(Duration::from_millis(50));
    let before = used();
    assert!(woken.recv_timeout(Duration::from_millis(400)).is_err());
    let spent = used() - before;
    assert!(spent < Duration::from_millis(80), "{spent:?} in 400 ms");
    drop(gate);
    pollster::block_on(event)
}

fn callbacks_run_in_order_and_cannot_call_the_device(rig: &Rig) -> Result<()> {
    let (queue, (sender, told)) = (&rig.queue, channel());
    let (mut pinned, mut spare) = (queue.alloc_pinned::<u32>(3)?, queue.alloc::<u32>(3)?);
    let before = rig.taken(MemoryKind::Device);
    let _opening = rig.hold(queue)?.open_soon();
    queue.fill(&mut spare, 6)?;
    queue.copy(&mut pinned, &spare)?;
    let (inside, event, also) = (queue.clone(), queue.record()?, sender.clone());
    queue.call(move || {
        let refused = [
            inside.wait(),
            inside.fill(&mut spare, 0),
            inside.alloc::<u8>(1).map(drop),
            inside.scope(|_| Ok(())),
            inside.map(&[1], |_| Ok(())),
            event.wait(),
            inside.device().trim(),
        ];
        assert_eq!(refused.map(kind), [ErrorKind::InCallback; 7]);
        also.send(pinned.as_slice().unwrap()[2]).unwrap();
    })?;
    queue.call(move || sender.send(7).unwrap())?;
    queue.wait()?;
    assert_eq!(told.try_iter().collect::<Vec<_>>(), [6, 7]);
    assert_eq!(rig.taken(MemoryKind::Device), before - 16);
    Ok(())
}

fn a_callback_can_drop_the_last_of_its_queue(rig: &Rig) -> Result<()> {
    let (queue, before) = (rig.device.queue()?, rig.taken(MemoryKind::Device));
    let (buffer, (sender, dropped)) = (queue.upload(&[1u8; 100])?, channel::<()>());
    buffer.raw()?;
    queue.call(move || {
        let _ = dropped.recv();
        drop(buffer);
    })?;
    let event = queue.record()?;
    drop((queue, sender));
    event.wait()?;
    for _ in 0..10_000 {
        if rig.taken(MemoryKind::Device) == before {
            return Ok(());
        }
        std::thread::sleep(Duration::from_millis(1));
    }
    panic!("the buffer was never freed");
}

fn a_panic_in_a_callback_fails_its_queue_alone(rig: &Rig) -> Result<()> {
    let (queue, (sender, told)) = (rig.device.queue()?, channel());
    let (mut pinned, gate) = (queue.alloc_pinned::<u8>(1)?, rig.hold(&queue)?);
    queue.call(|| std::panic::resume_unwind(Box::new("on purpose")))?;
    queue.call(move || sender.send(()).unwrap())?;
    let event = queue.record()?;
    drop(gate);
    assert_eq!(message(queue.wait()), "a callback panicked: on purpose");
    let later = [
        queue.wait(),
        pollster::block_on(event),
        queue.fill(&mut pinned, 1),
        pinned.as_slice().map(drop),
        rig.queue.acquire(&mut pinned),
    ];
    assert_eq!(later.map(kind), [ErrorKind::Panicked; 5]);
    assert!(told.recv().is_err(), "the next callback ran");
    rig.queue.wait()
}

#[test]
fn a_panic_whose_payload_panics_too_only_fails_its_queue() -> Result<()> {
    struct Payload;
    impl Drop for Payload {
        fn drop(&mut self) {
            std::panic::resume_unwind(Box::new(Self));
        }
    }
    let (_alone, queue) = (crate::rig::alone(), Device::cpu()?.queue()?);
    queue.call(|| std::panic::resume_unwind(Box::new(Payload)))?;
    assert_eq!(message(queue.wait()), "a callback panicked: no message");
    Ok(())
}

fn a_failure_reaches_the_queues_that_use_its_results(rig: &Rig) -> Result<()> {
    let [first, second, third] = [rig.device.queue()?, rig.device.queue()?, rig.device.queue()?];
    let (mut buffer, gate) = (first.alloc::<u8>(1)?, rig.hold(&first)?);
    first.call(|| std::panic::resume_unwind(Box::new("on purpose")))?;
    first.fill(&mut buffer, 1)?;
    second.acquire(&mut buffer)?;
    third.follow(&second.record()?)?;
    drop(gate);
    assert_eq!(kind(third.record().and_then(|event| event.wait())), ErrorKind::Panicked);
    assert_eq!(kind(second.download(&buffer)), ErrorKind::Panicked);
    Ok(())
}

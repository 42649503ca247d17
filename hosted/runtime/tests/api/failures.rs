//! Forks, failed work and lost devices, some of them on registered drivers.

use crate::events::{PATIENCE, poll};
use crate::rig::{ONE, Rig, alone, image, kind, message};
use outboard::driver::{Capabilities, Driver, Failure};
use outboard::{Advice, Context, Device, ErrorKind, MemoryKind, Program, Result};
use outboard_faults::{Faulty, Simulated};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::process::Command;
use std::sync::mpsc::channel;

on_each_device!(a_forked_child_is_refused_and_leaves_the_parent_its_device);

fn a_forked_child_is_refused_and_leaves_the_parent_its_device(rig: &Rig) -> Result<()> {
    let queue = rig.device.queue()?;
    let program = unsafe { Program::load(rig.device, image(rig.device)) }?;
    let (mut pinned, gate) = (queue.alloc_pinned::<u8>(4)?, rig.hold(&queue)?);
    queue.fill(&mut pinned, 1)?;
    let event = queue.record()?;
    let child = unsafe { libc::fork() };
    if child == 0 {
        let refused = catch_unwind(AssertUnwindSafe(|| {
            let refused = [
                queue.wait(),
                queue.alloc::<u8>(1).map(drop),
                pinned.as_slice().map(drop),
                pollster::block_on(event.clone()),
                program.kernel("bump").map(drop),
                Device::best().map(drop),
            ];
            drop((pinned, event, program, queue));
            refused.map(kind) == [ErrorKind::Forked; 6]
        }));
        unsafe { libc::_exit(if matches!(refused, Ok(true)) { 0 } else { 1 }) };
    }
    let mut status = -1;
    unsafe { libc::waitpid(child, &mut status, 0) };
    drop(gate);
    assert_eq!((status, pinned.as_slice()?), (0, &[1; 4][..]));
    Ok(())
}

fn simulated() -> Result<Device> {
    Device::register("Simulated", Box::new(Simulated::new(Simulated::EVERYTHING)))
}

#[test]
fn registered_devices_are_listed_and_copy_between_them_through_the_host() -> Result<()> {
    let (_alone, devices) = (alone(), [simulated()?, simulated()?]);
    assert!(Device::all().ends_with(&devices) && Device::of_driver("custom")?.ends_with(&devices));
    assert_eq!(message(Device::of_driver("other")), "no driver is named \"other\"");
    let context = Context::new(&devices)?;
    let (left, right) = (context.queue(devices[0])?, context.queue(devices[1])?);
    let mut buffer = right.alloc(3)?;
    left.copy(&mut buffer, &left.upload(&[1u8, 2, 3])?)?;
    assert_eq!(right.download(&buffer)?, [1, 2, 3]);
    // This driver makes no callbacks, and works only when it is asked how it is doing.
    right.fill(&mut buffer, 4)?;
    right.fill(&mut buffer, 5)?;
    pollster::block_on(right.record()?)
}

#[test]
fn memory_that_waits_behind_a_queue_is_taken_back_when_none_is_left() -> Result<()> {
    let (_alone, device) = (alone(), simulated()?);
    let (first, second, most) =
        (device.queue()?, device.queue()?, Simulated::MEMORY as usize * 3 / 4);
    first.fill(&mut first.alloc::<u8>(most)?, 1)?;
    assert_eq!(device.heap_stats(MemoryKind::Device)?.deferred, most as u64);
    let buffer = second.alloc::<u8>(most)?;
    assert_eq!(kind(second.alloc::<u8>(most)), ErrorKind::OutOfMemory);
    assert!(second.download(&buffer)?.iter().all(|&byte| byte == 0));
    Ok(())
}

#[test]
fn a_failure_that_the_driver_reports_once_stays_with_its_queue() -> Result<()> {
    let (_alone, device) = (alone(), simulated()?);
    let fail = unsafe { Program::load(device, b"any") }?.kernel("fail")?;
    for by_copy in [false, true] {
        let queue = device.queue()?;
        let (mut to, from) = (queue.alloc_pinned::<u8>(1)?, queue.alloc_pinned(1)?);
        unsafe { queue.launch(&fail, ONE, ()) }?;
        let error = if by_copy { queue.copy(&mut to, &from) } else { queue.wait() }.unwrap_err();
        assert_eq!(error.driver_error(), Some(Simulated::KERNEL_FAILURE));
        assert_eq!(message(to.as_slice()), "kernel: it tripped (driver error 700)");
    }
    let refused = message(unsafe { Program::load(device, b"bad") });
    assert_eq!(refused, "load: not an image\nline 1: bad");
    device.queue()?.wait()
}

#[test]
fn an_event_that_passes_failed_work_does_not_give_out_its_results() -> Result<()> {
    let (_alone, device) = (alone(), simulated()?);
    let fail = unsafe { Program::load(device, b"any") }?.kernel("fail")?;
    for by_move in [false, true] {
        let (queue, other) = (device.queue()?, device.queue()?);
        let mut result = queue.alloc_pinned::<u8>(1)?;
        unsafe { queue.launch(&fail, ONE, (&mut result,)) }?;
        // This driver tells only who asks the queue.
        queue.record()?.wait()?;
        let used = if by_move { other.acquire(&mut result) } else { result.as_slice().map(drop) };
        assert_eq!(used.unwrap_err().driver_error(), Some(Simulated::KERNEL_FAILURE));
    }
    Ok(())
}

#[test]
fn shared_memory_is_refused_where_any_kernel_keeps_the_host_from_it() -> Result<()> {
    let (_alone, exclusive) = (alone(), Capabilities::EXCLUSIVE_SHARED_MEMORY);
    let driver = Box::new(Simulated::new(Simulated::EVERYTHING | exclusive));
    let queue = Device::register("Exclusive", driver)?.queue()?;
    assert_eq!(kind(queue.alloc_shared::<u8>(1)), ErrorKind::Unsupported);
    assert_eq!(kind(queue.alloc_advised::<u8>(1, Advice::ReadMostly)), ErrorKind::Unsupported);
    assert_eq!(simulated()?.queue()?.alloc_shared::<u8>(1)?.as_slice()?, [0]);
    Ok(())
}

#[test]
fn advice_reaches_the_driver_for_that_buffer_alone_and_a_refusal_keeps_no_memory() -> Result<()> {
    let _alone = alone();
    let driver: &Simulated = Box::leak(Box::new(Simulated::new(Simulated::EVERYTHING)));
    let faulty = Box::into_raw(Box::new(Faulty::new(driver)));
    // A registered driver is never dropped.
    let (device, faulty) =
        unsafe { (Device::register("Advised", Box::from_raw(faulty))?, &*faulty) };
    let queue = device.queue()?;
    let advised = queue.alloc_advised::<u32>(25, Advice::PreferDevice)?;
    let plain = queue.alloc_shared::<u32>(25)?;
    assert_eq!(driver.advised(), [(advised.raw()?, 100)]);
    assert_ne!(driver.block_around(advised.raw()?), driver.block_around(plain.raw()?));

    let before = device.heap_stats(MemoryKind::Shared)?.in_use;
    faulty.fail_named("advise", 0, Failure::Other);
    assert!(message(queue.alloc_advised::<u32>(25, Advice::PreferHost)).contains("advise"));
    assert_eq!(device.heap_stats(MemoryKind::Shared)?.in_use, before);
    Ok(())
}

#[test]
fn a_refused_callback_can_use_its_queue_as_it_is_dropped() -> Result<()> {
    struct Waits(outboard::Queue);
    impl Drop for Waits {
        fn drop(&mut self) {
            assert_eq!(kind(self.0.wait()), ErrorKind::Other);
        }
    }
    let (_alone, device, (sender, refused)) = (alone(), simulated()?, channel());
    let (queue, fail) =
        (device.queue()?, unsafe { Program::load(device, b"any") }?.kernel("fail")?);
    unsafe { queue.launch(&fail, ONE, ()) }?;
    let waits = Waits(queue.clone());
    std::thread::spawn(move || sender.send(kind(queue.call(move || drop(waits)))));
    assert_eq!(refused.recv_timeout(PATIENCE), Ok(ErrorKind::Other));
    Ok(())
}

#[test]
fn a_lost_device_wakes_who_awaits_it_and_refuses_every_queue() -> Result<()> {
    let (_alone, options) = (alone(), outboard_backend::Options::default());
    let cpu: &dyn Driver = Box::leak(outboard_cpu::discover(&options).unwrap().remove(0).driver);
    let faulty = Box::into_raw(Box::new(Faulty::new(cpu)));
    // A registered driver is never dropped.
    let (device, faulty) = unsafe { (Device::register("Lost", Box::from_raw(faulty))?, &*faulty) };
    let (queue, other) = (device.queue()?, device.queue()?);
    let ((release, held), (sender, woken)) = (channel::<()>(), channel());
    let pinned = other.alloc_pinned::<u8>(1)?;
    queue.call(move || _ = held.recv())?;
    let mut event = queue.record()?;
    assert!(poll(&mut event, 1, &sender).is_pending());
    // The second is the call that would have woken it.
    let is_asked = |_| {
        std::thread::sleep(std::time::Duration::from_millis(1));
        faulty.count("call_host") == 2
    };
    assert!((0..10_000).any(is_asked), "the driver was not asked to call back");
    faulty.fail_named("create_queue", 0, Failure::DeviceLost);
    let _queues: Vec<_> = std::iter::from_fn(|| device.queue().ok()).collect();
    assert_eq!(woken.recv_timeout(PATIENCE), Ok(1));
    drop(release);
    let refused = [
        pollster::block_on(event),
        other.wait(),
        other.alloc::<u8>(1).map(drop),
        pinned.as_slice().map(drop),
    ];
    assert_eq!(refused.map(kind), [ErrorKind::DeviceLost; 4]);
    Ok(())
}

#[test]
#[ignore = "needs an NVIDIA GPU"]
fn cuda_reports_a_kernel_fault_to_who_awaits_it() -> Result<()> {
    const IN_CHILD: &str = "OUTBOARD_TEST_MAY_LOSE_THE_GPU";
    if std::env::var_os(IN_CHILD).is_none() {
        let (_alone, mut again) = (alone(), Command::new(std::env::current_exe().unwrap()));
        let output =
            again.args(["--ignored", "a_kernel_fault"]).env(IN_CHILD, "1").output().unwrap();
        let said = String::from_utf8_lossy(&output.stdout);
        assert!(output.status.success() && said.contains("1 passed"), "{said}");
        return Ok(());
    }
    let (rig, (sender, woken)) = (Rig::new("cuda")?, channel());
    let fault = unsafe { Program::load(rig.device, image(rig.device)) }?.kernel("fault")?;
    let (queue, mut host) = (&rig.queue, [1u8; 4]);
    let (pinned, gate) = (queue.alloc_pinned::<u8>(1)?, rig.hold(queue)?);
    unsafe { queue.launch(&fault, ONE, ()) }?;
    let mut event = queue.record()?;
    assert!(poll(&mut event, 1, &sender).is_pending());
    let _opening = gate.open_soon();
    assert_eq!(woken.recv_timeout(PATIENCE), Ok(1));
    let error = pollster::block_on(event).unwrap_err();
    assert!(error.to_string().contains("an illegal memory access"), "{error}");
    let refused = [
        Err(error),
        queue.wait(),
        queue.map(&mut host, |_| Ok(())),
        pinned.as_slice().map(drop),
        rig.device.queue().map(drop),
    ];
    assert_eq!(refused.map(kind), [ErrorKind::DeviceLost; 5]);
    Ok(())
}

#[test]
fn messages_go_to_the_programs_logger() -> Result<()> {
    struct Logger(std::sync::Mutex<Vec<String>>);
    impl log::Log for Logger {
        fn enabled(&self, _: &log::Metadata<'_>) -> bool {
            true
        }
        fn log(&self, record: &log::Record<'_>) {
            self.0.lock().unwrap().push(record.args().to_string());
        }
        fn flush(&self) {}
    }
    static LOGGER: Logger = Logger(std::sync::Mutex::new(Vec::new()));
    let (_alone, device) = (alone(), simulated()?);
    log::set_logger(&LOGGER).unwrap();
    log::set_max_level(log::LevelFilter::Debug);
    let (queue, fail) =
        (device.queue()?, unsafe { Program::load(device, b"any") }?.kernel("fail")?);
    unsafe { queue.launch(&fail, ONE, ()) }?;
    drop(queue);
    log::set_max_level(log::LevelFilter::Off);
    let said = LOGGER.0.lock().unwrap();
    for line in ["device opened", "a queue that was dropped: kernel: it tripped (driver error 700)"]
    {
        assert!(said.iter().any(|logged| logged == line), "{said:?}");
    }
    Ok(())
}

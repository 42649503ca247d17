//! Embassy tasks that share a device, and sleep until its interrupt wakes them. It runs on QEMU's
//! `mps2-an386`.
//!
//! [`shell`] and [`sleep`] are the port to Embassy, and [`dma`] is the pretend hardware with its driver.
#![no_std]
#![no_main]

mod dma;
mod shell;
mod sleep;

use embassy_executor::Spawner;
use embassy_sync::blocking_mutex::raw::CriticalSectionRawMutex;
use embassy_sync::channel::Channel;
use outboard_core::driver::Direction;
use outboard_core::executor::Executor;
use outboard_core::heap::{Pool, Request};
use outboard_core::{Error, Result};
use outboard_driver_suite::{Target, Verdict};
use semihosting::println;
use shell::Board;
use sleep::TIMEOUT_MS;

const DEVICE: Executor<'static, Board> = Executor::new(&Board);
const TASKS: usize = 2;
const ROUNDS: u8 = 50;

static FINISHED: Channel<CriticalSectionRawMutex, (), TASKS> = Channel::new();

/// Sends bytes to the device and fetches them back.
async fn round_trip(value: u8) -> Result<()> {
    let (sent, mut received) = ([value; 100], [!value; 100]);
    let from = sent.as_ptr().expose_provenance() as u64;
    let to = received.as_mut_ptr().expose_provenance() as u64;
    let buffer = DEVICE.allocate(&Request::new(Pool::Device, 100))?;
    let mut lease = DEVICE.lease()?;
    // SAFETY: the arrays outlive the copies, because no task here drops this future. In one that
    // can be cancelled, as by `select`, they would have to be static.
    let queued = unsafe {
        DEVICE.queue_copy(&mut lease, Direction::ToDevice, buffer.address(), from, 100).and_then(
            |()| DEVICE.queue_copy(&mut lease, Direction::ToHost, to, buffer.address(), 100),
        )
    };
    let waited = DEVICE.wait_async(&mut lease).await;
    // The queue is idle now, so this does not block.
    let released = DEVICE.release(lease);
    // SAFETY: no work uses it.
    unsafe { DEVICE.free_allocation(buffer) }?;
    queued.and(waited).and(released)?;
    assert_eq!(received, sent);
    Ok(())
}

#[embassy_executor::task(pool_size = TASKS)]
async fn worker(first_value: u8) {
    for round in 0..ROUNDS {
        round_trip(first_value + round).await.unwrap();
    }
    FINISHED.send(()).await;
}

/// A port does this once, before it trusts its driver.
fn test_driver() {
    let mut target = Target::new(&dma::Dma, &sleep::now);
    target.relax = &cortex_m::asm::wfi;
    let summary = target.run(&mut [0; 16 << 10], &mut |name, verdict| {
        assert!(!matches!(verdict, Verdict::Failed(_)), "{name}: {verdict}");
    });
    println!("  the driver suite: {} passed, {} skipped", summary.passed, summary.skipped);
}

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    sleep::start_clock();
    dma::start();
    test_driver();
    dma::take_counts();

    for task in 0..TASKS {
        spawner.spawn(worker(task as u8 * ROUNDS).unwrap());
    }
    for _ in 0..TASKS {
        FINISHED.receive().await;
    }
    let (interrupts, queries) = dma::take_counts();
    println!("  {TASKS} tasks, {interrupts} interrupts, {queries} queries");
    // The tasks overlap, so that one interrupt completes a copy of each.
    assert!(interrupts <= 2 * u32::from(ROUNDS) + 2);
    // They also sleep. A wait that polled would ask thousands of times.
    assert!(queries <= 2 * TASKS as u32 * interrupts);

    dma::jam();
    let start = sleep::now();
    assert_eq!(round_trip(1).await, Err(Error::TimedOut));
    assert!((TIMEOUT_MS..=TIMEOUT_MS + 2).contains(&(sleep::now() - start)));
    // SAFETY: nothing from before is used again, and no other task is in a call.
    unsafe { DEVICE.reset() }.unwrap();
    round_trip(2).await.unwrap();
    println!("  a jammed device timed out, and works after a reset");
    semihosting::process::exit(0)
}

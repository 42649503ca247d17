//! Firmware with no allocator: the core in a `static`, a driver, and a workload that checks both.
#![no_std]
#![no_main]

#[cfg_attr(target_arch = "arm", path = "board/mps2.rs")]
#[cfg_attr(not(target_arch = "arm"), path = "board/virt.rs")]
mod board;
mod driver;
mod engine;
mod logger;
mod workload;

use core::ops::DerefMut;
use outboard_core::driver::Driver;
use outboard_core::executor::{Ledger, Shell, Tuning};
use outboard_core::storage::Fixed;
use spin::mutex::SpinMutex;

type Records = Fixed<96, 24>;

struct Device(SpinMutex<Ledger<Records>>);

/// The timer's interrupt touches only the engine, so a spin lock cannot deadlock.
static DEVICE: Device = Device(SpinMutex::new(Ledger::new()));

static TUNING: Tuning = {
    let mut tuning = Tuning::DEFAULT;
    (tuning.staging_bytes, tuning.staging_buffers) = (2048, 2);
    tuning
};

// SAFETY: there is one device, which owns its ledger behind a lock.
unsafe impl Shell for Device {
    type Storage = Records;

    fn driver(&self) -> &dyn Driver {
        &driver::EngineDriver
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Records>> {
        self.0.lock()
    }

    fn tuning(&self) -> &Tuning {
        &TUNING
    }
}

fn main() -> ! {
    DEVICE.ledger().configure_for(DEVICE.driver().info());
    defmt::info!(
        "{}-bit pointers, a ledger of {} bytes",
        usize::BITS,
        size_of::<Ledger<Records>>()
    );
    workload::run(1);
    semihosting::process::exit(0)
}

#[panic_handler]
fn fail(panic: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(panic));
    semihosting::process::exit(1)
}

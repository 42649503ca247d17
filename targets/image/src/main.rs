//! Firmware with no allocator: the core in a `static`, a driver, and a workload that checks both.
#![no_std]
#![no_main]

#[cfg_attr(target_arch = "arm", path = "board/cortex_m.rs")]
#[cfg_attr(not(target_arch = "arm"), path = "board/virt.rs")]
mod board;
mod driver;
mod engine;
mod logger;
mod suite;
mod timed;
mod workload;

use core::ops::DerefMut;
use outboard_core::driver::Driver;
use outboard_core::executor::{Ledger, Shell, Tuning};
use outboard_core::lock::CriticalSectionMutex;
use outboard_core::storage::Fixed;

type Records = Fixed<96, 24>;

struct Device(CriticalSectionMutex<Ledger<Records>>);

// SAFETY: every guard here ends with its scope.
static DEVICE: Device = Device(unsafe { CriticalSectionMutex::new(Ledger::new()) });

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
        timed::Timed::new(self.0.lock())
    }

    fn tuning(&self) -> &Tuning {
        &TUNING
    }
}

fn main() -> ! {
    defmt::info!(
        "{}-bit pointers, a ledger of {} bytes",
        usize::BITS,
        size_of::<Ledger<Records>>()
    );
    suite::run();
    workload::run(1);
    let longest = timed::LONGEST.load(core::sync::atomic::Ordering::Relaxed);
    if longest != 0 {
        defmt::info!("the lock was held for at most {} instructions", longest);
    }
    semihosting::process::exit(0)
}

#[panic_handler]
fn fail(panic: &core::panic::PanicInfo<'_>) -> ! {
    defmt::error!("{}", defmt::Display2Format(panic));
    semihosting::process::exit(1)
}

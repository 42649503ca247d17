//! The shell: the driver, a lock, a clock, and where wakers go.

use crate::sleep::{self, TIMEOUT_MS};
use core::ops::DerefMut;
use core::task::Waker;
use outboard_core::driver::Driver;
use outboard_core::executor::{Ledger, Shell, Tuning};
use outboard_core::lock::CriticalSectionMutex;
use outboard_core::storage::Compact;

type Records = Compact<16, 4>;

// SAFETY: every guard here ends with its statement.
static LEDGER: CriticalSectionMutex<Ledger<Records>> =
    unsafe { CriticalSectionMutex::new(Ledger::new()) };

static TUNING: Tuning = {
    let mut tuning = Tuning::DEFAULT;
    tuning.timeout_ms = Some(TIMEOUT_MS);
    tuning
};

pub struct Board;

// SAFETY: there is one device, whose ledger is behind a lock.
unsafe impl Shell for Board {
    type Storage = Records;

    fn driver(&self) -> &dyn Driver {
        &crate::dma::Dma
    }

    fn ledger(&self) -> impl DerefMut<Target = Ledger<Records>> {
        LEDGER.lock()
    }

    fn tuning(&self) -> &Tuning {
        &TUNING
    }

    fn milliseconds(&self) -> Option<u32> {
        Some(sleep::now())
    }

    fn register_waker(&self, waker: &Waker, within_ms: Option<u32>) {
        sleep::register(waker, within_ms);
    }
}

//! The port to Embassy: a lock, a clock, and the list of tasks that wait for the device.

use core::cell::RefCell;
use core::ops::DerefMut;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::task::Waker;
use cortex_m::peripheral::syst::SystClkSource;
use critical_section::Mutex;
use embassy_sync::waitqueue::MultiWakerRegistration;
use outboard_core::driver::Driver;
use outboard_core::executor::{Ledger, Shell, Tuning};
use outboard_core::lock::CriticalSectionMutex;
use outboard_core::storage::Compact;

pub const TIMEOUT_MS: u32 = 20;

type Records = Compact<16, 4>;

// SAFETY: every guard here ends with its statement.
static LEDGER: CriticalSectionMutex<Ledger<Records>> =
    unsafe { CriticalSectionMutex::new(Ledger::new()) };

static TUNING: Tuning = {
    let mut tuning = Tuning::DEFAULT;
    tuning.timeout_ms = Some(TIMEOUT_MS);
    tuning
};

struct Sleepers {
    wakers: MultiWakerRegistration<4>,
    /// The milliseconds until the first of them times out.
    alarm: Option<u32>,
}

static SLEEPERS: Mutex<RefCell<Sleepers>> =
    Mutex::new(RefCell::new(Sleepers { wakers: MultiWakerRegistration::new(), alarm: None }));

static MILLISECONDS: AtomicU32 = AtomicU32::new(0);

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
        Some(now())
    }

    // On a board with a time driver for Embassy, its `schedule_wake` can replace the alarm.
    fn register_waker(&self, waker: &Waker, within_ms: Option<u32>) {
        critical_section::with(|masked| {
            let mut sleepers = SLEEPERS.borrow_ref_mut(masked);
            sleepers.wakers.register(waker);
            sleepers.alarm = sleepers.alarm.into_iter().chain(within_ms).min();
        });
    }
}

/// Wakes every task that waits for the device. Its interrupt calls this.
pub fn wake() {
    critical_section::with(|masked| {
        let mut sleepers = SLEEPERS.borrow_ref_mut(masked);
        sleepers.wakers.wake();
        sleepers.alarm = None;
    });
}

pub fn now() -> u32 {
    MILLISECONDS.load(Relaxed)
}

pub fn start_clock() {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(25_000 - 1);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
}

#[cortex_m_rt::exception]
fn SysTick() {
    MILLISECONDS.fetch_add(1, Relaxed);
    let is_due = critical_section::with(|masked| {
        let alarm = &mut SLEEPERS.borrow_ref_mut(masked).alarm;
        *alarm = alarm.map(|left| left.saturating_sub(1));
        *alarm == Some(0)
    });
    if is_due {
        wake();
    }
}

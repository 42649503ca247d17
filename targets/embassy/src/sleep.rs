//! The clock, and the tasks that sleep until the device's interrupt or their timeout.

use core::cell::RefCell;
use core::sync::atomic::{AtomicU32, Ordering::Relaxed};
use core::task::Waker;
use cortex_m::peripheral::syst::SystClkSource;
use critical_section::Mutex;
use embassy_sync::waitqueue::MultiWakerRegistration;

pub const TIMEOUT_MS: u32 = 20;

struct Sleepers {
    wakers: MultiWakerRegistration<4>,
    /// The milliseconds until the first of them times out.
    alarm: Option<u32>,
}

static SLEEPERS: Mutex<RefCell<Sleepers>> =
    Mutex::new(RefCell::new(Sleepers { wakers: MultiWakerRegistration::new(), alarm: None }));

static MILLISECONDS: AtomicU32 = AtomicU32::new(0);

/// On a board with a time driver for Embassy, its `schedule_wake` can replace the alarm.
pub fn register(waker: &Waker, within_ms: Option<u32>) {
    critical_section::with(|masked| {
        let mut sleepers = SLEEPERS.borrow_ref_mut(masked);
        sleepers.wakers.register(waker);
        sleepers.alarm = sleepers.alarm.into_iter().chain(within_ms).min();
    });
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

//! Any Cortex-M with SysTick, such as QEMU's `mps2-an386` and `microbit`.

use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::{entry, exception};

pub use cortex_m::asm::wfi as sleep;

/// 20 microseconds at 25 MHz.
const PERIOD: u32 = 500;

/// QEMU's Cortex-M has no counter.
pub fn instructions() -> u32 {
    0
}

#[entry]
fn start() -> ! {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(PERIOD);
    timer.clear_current();
    timer.enable_interrupt();
    timer.enable_counter();
    crate::main()
}

#[exception]
fn SysTick() {
    crate::engine::tick();
}

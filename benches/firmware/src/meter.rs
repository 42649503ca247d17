//! Counts the instructions and the stack of a call, under QEMU.

use cortex_m::peripheral::{SYST, syst::SystClkSource};

const MASK: u32 = (1 << 24) - 1;

/// Starts the timer, and checks that it counts instructions.
pub fn start() {
    let mut timer = cortex_m::Peripherals::take().unwrap().SYST;
    timer.set_clock_source(SystClkSource::Core);
    timer.set_reload(MASK);
    timer.clear_current();
    timer.enable_counter();
    // SAFETY: these instructions do nothing.
    let hundred = instructions(&mut || unsafe { core::arch::asm!(".rept 100", "nop", ".endr") });
    assert_eq!(hundred - instructions(&mut || ()), 100);
}

/// With `-icount shift=10`, an instruction lasts 1024 ns. The timer ticks every 40 ns.
#[inline(never)]
pub fn instructions(call: &mut dyn FnMut()) -> u32 {
    let call = core::hint::black_box(call);
    let before = SYST::get_current();
    call();
    let ticks = before.wrapping_sub(SYST::get_current()) & MASK;
    (ticks * 40 + 512) / 1024
}

/// Fills the stack below this function with a pattern, and finds how much of it `call` overwrites.
#[inline(never)]
pub fn stack_depth(call: &mut dyn FnMut()) -> usize {
    const WORDS: usize = 512;
    const PATTERN: u32 = 0x5eed_f00d;
    let top: *mut u32;
    // SAFETY: no interrupt is enabled, so only `call` uses what lies below the stack pointer. The
    // loops here call no function.
    unsafe {
        core::arch::asm!("mov {}, sp", out(reg) top);
        let mut word = top.sub(WORDS);
        while word != top {
            word.write_volatile(PATTERN);
            word = word.add(1);
        }
        core::hint::black_box(call)();
        let mut unused = 0;
        while unused < WORDS && top.sub(WORDS - unused).read_volatile() == PATTERN {
            unused += 1;
        }
        assert!(unused != 0);
        4 * (WORDS - unused)
    }
}

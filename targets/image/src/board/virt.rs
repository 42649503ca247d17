//! QEMU's RISC-V `virt`, in machine mode, with the CLINT's timer.

use riscv::interrupt::Interrupt;

pub use riscv::asm::wfi as sleep;

/// The low halves are enough: they wrap after seven minutes.
const TIME: *const u32 = 0x0200_bff8 as _;
const ALARM: *mut u32 = 0x0200_4000 as _;
/// 20 microseconds at 10 MHz.
const PERIOD: u32 = 200;

pub fn instructions() -> u32 {
    riscv::register::minstret::read() as u32
}

#[riscv_rt::entry]
fn start() -> ! {
    // SAFETY: no critical section is open, and the handler below is installed.
    unsafe {
        riscv::interrupt::enable_interrupt(Interrupt::MachineTimer);
        riscv::interrupt::enable();
    }
    crate::main()
}

#[riscv_rt::core_interrupt(Interrupt::MachineTimer)]
fn timer() {
    crate::engine::tick();
    // SAFETY: the board has these registers.
    unsafe { ALARM.write_volatile(TIME.read_volatile() + PERIOD) };
}

//! The core as a C static library. It has no global state: the caller gives each device its bytes.
#![no_std]
#![allow(clippy::missing_safety_doc, reason = "stated once, on `OutboardDevice`")]

mod device;
mod driver;
mod events;
mod lock;
mod mapping;
mod memory;
mod plans;
mod programs;
mod queues;
mod records;
mod status;
mod suite;
mod table;

#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    unsafe extern "C" {
        safe fn outboard_can_panic() -> !;
    }
    // Defined nowhere: a program links only if no path leads here.
    outboard_can_panic()
}

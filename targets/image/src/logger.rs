//! Sends defmt's frames to the host's standard output by semihosting.

use outboard_core::lock::CriticalSectionMutex;
use semihosting::io::Write;

#[defmt::global_logger]
struct Logger;

// SAFETY: every guard here ends with its statement.
static ENCODER: CriticalSectionMutex<defmt::Encoder> =
    unsafe { CriticalSectionMutex::new(defmt::Encoder::new()) };

fn send(bytes: &[u8]) {
    // A log that cannot be written has nowhere to say so.
    let _ = semihosting::io::stdout().and_then(|mut host| host.write_all(bytes));
}

// SAFETY: there is one thread and the interrupt does not log, so frames cannot interleave.
unsafe impl defmt::Logger for Logger {
    fn acquire() {
        ENCODER.lock().start_frame(send);
    }

    unsafe fn write(bytes: &[u8]) {
        ENCODER.lock().write(bytes, send);
    }

    unsafe fn release() {
        ENCODER.lock().end_frame(send);
    }

    unsafe fn flush() {}
}

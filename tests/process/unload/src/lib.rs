//! A plugin that uses the `outboard` crate.

/// Copies a number to the best device and back, or returns 0.
#[unsafe(no_mangle)]
pub extern "C" fn round_trip(number: u32) -> u32 {
    let copy = || {
        let queue = outboard::Device::best()?.queue()?;
        queue.download(&queue.upload(&[number])?)
    };
    copy().map_or(0, |numbers| numbers[0])
}
